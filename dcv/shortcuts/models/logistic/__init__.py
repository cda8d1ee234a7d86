"""Logistic regression and ``LinearSVC``: steps from the fit on all the rows to each split's.

Leaving a few rows out moves the optimum only a little, and hardly changes the Hessian. So a few
quasi-Newton steps, taken for many splits at once, reach it. The result is the optimum itself, of
which scikit-learn's solvers stop short. See equations (13.1) to (13.4) of
docs/internals/mathematics.md.

``objective`` reads the penalty from the estimator, and has the loss, which ``newton`` minimises.
``split_optima`` takes the steps: BFGS if the penalty is smooth, and otherwise proximal Newton
steps. ``path`` answers a grid of penalties on one split.
"""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base import (
    CALL,
    ELEMENT,
    FLOP,
    Answer,
    Cost,
    Family,
    NoShortcut,
    Problem,
    Size,
    Variation,
    from_log_odds,
    one_of,
    positive,
)
from dcv.shortcuts.linalg.blocks import per_block
from dcv.shortcuts.linalg.column_maps import Scatter
from dcv.shortcuts.models.logistic.objective import (
    COMMON,
    COVERED,
    MAX_COEFFICIENTS,
    ROWS_AT_ONCE,
    Settings,
    converged,
    tolerance,
)
from dcv.shortcuts.models.logistic.path import PATHS as PATHS
from dcv.shortcuts.models.logistic.split_optima import SplitColumns, SplitOptima
from dcv.shortcuts.models.logistic.subsets import NewtonSubsets


class _Solver:
    """Holds one optimum on all the rows or, for ``LinearSVC``, one for each of many classes."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._settings = problem, Settings.of(problem.estimator)
        self._column_map = column_map = problem.features.shared
        _check_covered(problem, self._settings)
        targets = [problem.codes]
        if problem.n_classes > 2 and self._settings.is_hinge:  # each class against the rest
            targets = [(problem.codes == code).astype(np.intp) for code in range(problem.n_classes)]
        self._X = self._with_constant(column_map.base)
        self._optima = [SplitOptima(problem, self._settings, self._X, codes) for codes in targets]
        self._X_new = None if column_map.new is None else self._with_constant(column_map.new)
        # The error on X_new is bounded on only a few of its rows, which show it the most.
        self._farthest_new = self._with_constant(Scatter(column_map).farthest_new_rows())

    def _with_constant(self, rows: Array) -> Array:
        """Centre rows of the shared columns, and append a column of ones."""
        return np.column_stack([self._column_map.moments.deviations(rows), np.ones(len(rows))])

    def block_size(self, n_left_out: int) -> int:
        n_classes, (n_rows, width) = self._problem.n_classes, self._X.shape
        n_new = 0 if self._X_new is None else len(self._X_new) // 4
        scores = (min(n_rows, ROWS_AT_ONCE) + n_new) * (n_classes - 1)
        matrices = n_left_out * n_classes**2 * width + self._column_map.index.size
        if self._settings.l1:
            matrices += 8 * len(self._column_map.index) ** 2
        return min(per_block(scores), 16 * per_block(matrices))

    def answer(self, left_out: IntArray) -> list[Answer]:
        columns, X_test = (
            SplitColumns(self._column_map, left_out, self._settings),
            self._X[left_out],
        )
        farthest = np.broadcast_to(self._farthest_new, (len(left_out), *self._farthest_new.shape))
        checked = columns.from_shared(np.hstack([X_test, farthest]))
        found = [optima.solve(left_out, columns, checked) for optima in self._optima]
        parameters = columns.to_shared(np.hstack([each for each, _ in found]))
        errors = np.max([each for _, each in found], axis=0)[..., None]
        answer = self._answer(X_test @ parameters.mT, errors[:, : left_out.shape[1]])
        if self._X_new is not None:
            on_new = self._answer(self._X_new @ parameters.mT, errors.max(axis=1, keepdims=True))
            answer = answer.with_new(on_new)
        return [answer] * len(self._problem.estimators)

    def _answer(self, scores: Array, errors: Array) -> Answer:
        """Answer from scores of shape (n_splits, n_rows, n_contrasts or n_classes)."""
        if self._problem.n_classes > 2 and len(self._optima) == 1:
            scores = scores @ self._optima[0].contrasts.T
        return from_log_odds(self._problem, scores, errors, tolerance(self._problem.estimator) / 10)


def _check_covered(problem: Problem, settings: Settings) -> None:
    if len(problem.features.shared.index) * (problem.n_classes - 1) > MAX_COEFFICIENTS:
        raise NoShortcut(f"there are more than {MAX_COEFFICIENTS:,} coefficients")
    if not settings.has_free_intercept:
        problem.features.check_shifts()
    if problem.n_classes <= 2:
        return
    if settings.is_hinge and problem.estimator.class_weight is not None:
        raise NoShortcut("class weights for one class against the rest are not covered")
    if not settings.is_hinge and (settings.l1 or problem.estimator.solver == "liblinear"):
        raise NoShortcut("an L1 penalty or liblinear is covered only for two classes")


def _cost(size: Size) -> Cost:
    n, contrasts = size.rows, max(1, size.outputs - 1)
    coefficients = (size.columns + 1) * contrasts
    gradient = n * (4 * coefficients * FLOP + 3 * contrasts * ELEMENT)
    newton = 10 * (CALL / 3 + n * contrasts * coefficients**2 * FLOP + coefficients**3 * FLOP)
    rows = size.left_out * contrasts
    downdate = 2 * rows * coefficients**2 * FLOP + 20 * min(rows, coefficients) ** 3 * FLOP
    split = 8 * (gradient + 4 * coefficients**2 * FLOP) + downdate + 2e-5
    if Settings.of(size.estimator).l1:
        split += 8 * coefficients**2 * (8 * ELEMENT + coefficients * FLOP)
    # The setup includes the audit's converged refits, which cost far more than the user's.
    return Cost(3 * CALL + 100 * gradient, 4 * newton, size.models * split)


FAMILY = Family(
    "Newton steps from the full fit",
    {
        LogisticRegression: COVERED,
        LinearSVC: {
            **COMMON,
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
    subsets=NewtonSubsets,
    predicts_new=True,
    ignores_empty_columns=True,
)
