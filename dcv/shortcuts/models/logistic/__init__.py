"""Logistic regression and ``LinearSVC``: steps from the full fit, for many splits at once.

``settings`` reads the penalty from the estimator, and ``objective`` has the loss. ``fits`` takes
the steps: those of ``descent`` if the penalty is smooth, and else those of an active set.
"""

from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base.answers import Answer, from_log_odds
from dcv.shortcuts.base.costs import CALL, ELEMENT, FLOP, Cost, Size
from dcv.shortcuts.base.family import Family, Variation
from dcv.shortcuts.base.parameters import (
    NoShortcut,
    ParamSpec,
    at_least,
    count,
    either,
    flag,
    free,
    one_of,
    positive,
)
from dcv.shortcuts.base.problem import Problem
from dcv.shortcuts.linalg.blocks import per_block
from dcv.shortcuts.linalg.column_maps import Scatter
from dcv.shortcuts.models.logistic.fits import Columns, Fits
from dcv.shortcuts.models.logistic.objective import ROWS_AT_ONCE
from dcv.shortcuts.models.logistic.settings import L1_L2_SOLVERS, Settings, converged, tolerance

_MOST_COEFFICIENTS = 4000


class _Solver:
    def __init__(self, problem: Problem) -> None:
        self._problem, self._settings = problem, Settings.of(problem.estimator)
        self._column_map, codes = problem.features.shared, [problem.codes]
        if len(self._column_map.index) * (problem.n_classes - 1) > _MOST_COEFFICIENTS:
            raise NoShortcut(f"there are more than {_MOST_COEFFICIENTS:,} coefficients")
        if not self._settings.has_free_intercept:
            problem.features.check_shifts()
        if problem.n_classes > 2:
            _check_many_classes(problem.estimator, self._settings)
        if problem.n_classes > 2 and self._settings.is_hinge:
            codes = [(problem.codes == code).astype(np.intp) for code in range(problem.n_classes)]
        self._X = self._with_constant(self._column_map.base)
        self._fits = [Fits(problem, self._settings, self._X, each) for each in codes]
        self._new = (
            None if self._column_map.new is None else self._with_constant(self._column_map.new)
        )
        self._probes = self._with_constant(Scatter(self._column_map).farthest_new_rows())

    def _with_constant(self, base: Array) -> Array:
        return np.column_stack([self._column_map.moments.deviations(base), np.ones(len(base))])

    def block_size(self, n_left_out: int) -> int:
        k, (n_rows, width) = self._problem.n_classes, self._X.shape
        n_new = 0 if self._new is None else len(self._new) // 4
        own = len(self._column_map.index)
        floats = (
            n_left_out * k * k * width
            + self._column_map.index.size
            + bool(self._settings.l1) * 8 * own**2
        )
        return min(per_block((min(n_rows, ROWS_AT_ONCE) + n_new) * (k - 1)), 16 * per_block(floats))

    def answer(self, left_out: IntArray) -> list[Answer]:
        columns, tested = Columns(self._column_map, left_out, self._settings), self._X[left_out]
        probes = np.broadcast_to(self._probes, (len(left_out), *self._probes.shape))
        rows = columns.own(np.hstack([tested, probes]))
        own, each = zip(*(fits.of(left_out, columns, rows) for fits in self._fits), strict=True)
        parameters, errors = columns.shared(np.hstack(own)), np.max(each, axis=0)[..., None]
        answer = self._answer(tested @ parameters.mT, errors[:, : left_out.shape[1]])
        if self._new is not None:
            answer = answer.with_new(
                self._answer(self._new @ parameters.mT, errors.max(1)[:, None])
            )
        return [answer] * len(self._problem.estimators)

    def _answer(self, scores: Array, errors: Array) -> Answer:
        if self._problem.n_classes > 2 and len(self._fits) == 1:
            scores = scores @ self._fits[0].shared.contrasts.T
        return from_log_odds(self._problem, scores, errors, tolerance(self._problem.estimator) / 10)


def _check_many_classes(estimator: Any, settings: Settings) -> None:
    if settings.is_hinge and estimator.class_weight is not None:
        raise NoShortcut("class weights for one class against the rest are not covered")
    if not settings.is_hinge and (settings.l1 or estimator.solver == "liblinear"):
        raise NoShortcut("an L1 penalty or liblinear is covered only for two classes")


def _cost(size: Size) -> Cost:
    n, contrasts = size.rows, max(1, size.outputs - 1)
    coefficients = (size.columns + 1) * contrasts
    gradient = n * (4 * coefficients * FLOP + 3 * contrasts * ELEMENT)
    newton = 10 * (CALL / 3 + n * contrasts * coefficients**2 * FLOP + coefficients**3 * FLOP)
    rows = size.left_out * contrasts
    guess = 2 * rows * coefficients**2 * FLOP + 20 * min(rows, coefficients) ** 3 * FLOP
    split = 8 * (gradient + 4 * coefficients**2 * FLOP) + guess + 2e-5
    split += (
        bool(Settings.of(size.estimator).l1)
        * 8
        * coefficients**2
        * (8 * ELEMENT + coefficients * FLOP)
    )
    # The setup includes the audit's converged refits, which cost far more than the user's.
    return Cost(3 * CALL + 100 * gradient, 4 * newton, size.models * split)


_COMMON: ParamSpec = {
    "fit_intercept": flag,
    "intercept_scaling": either(positive, one_of("deprecated")),
    "max_iter": count,
    "tol": at_least(0),
    **free("class_weight random_state verbose"),
}

FAMILY = Family(
    "Newton steps from the full fit",
    {
        LogisticRegression: {
            **_COMMON,
            "alpha": at_least(0),
            "C": either(positive, one_of("deprecated", np.inf)),
            "penalty": one_of("deprecated", "l1", "l2", "elasticnet", None),
            "l1_ratio": lambda ratio: ratio is None or (at_least(0)(ratio) and ratio <= 1),
            "dual": one_of(False, "deprecated"),
            "multi_class": one_of("deprecated"),
            "solver": one_of(
                "lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", *L1_L2_SOLVERS
            ),
            **free("warm_start n_jobs"),
        },
        LinearSVC: {
            **_COMMON,
            "C": positive,
            "penalty": one_of("l2"),
            "loss": one_of("squared_hinge"),
            "multi_class": one_of("ovr"),
            "dual": one_of(True, False, "auto"),
        },
    },
    _Solver,
    _cost,
    accepts=Variation.LINEAR_MAPS,
    level="solver",
    sparse_level="solver",
    reference=converged,
    tolerance=tolerance,
    balances=True,
    predicts_new=True,
    ignores_empty_columns=True,
)
