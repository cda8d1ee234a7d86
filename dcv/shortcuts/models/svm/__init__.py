"""Support vector machines, in one of two ways.

On wide data nearly all of a refit's time goes into the kernel. ``kernels`` computes it by matrix
products, and libsvm runs on it as it would have anyway. That is exact, and serves every value of C.
On other data the time goes into the solver, and ``duals`` starts from the fit on all the rows.
"""

import itertools
from copy import copy
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.svm import SVC, SVR
from sklearn.utils.class_weight import compute_sample_weight

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base.answers import Answer, margin_risk, number_risk
from dcv.shortcuts.base.costs import CALL, ELEMENT, FLOP, WIDE, Cost, Size
from dcv.shortcuts.base.family import Family, Variation
from dcv.shortcuts.base.parameters import (
    NoShortcut,
    ParamSpec,
    at_least,
    class_weights,
    count,
    either,
    free,
    one_of,
    positive,
)
from dcv.shortcuts.base.problem import Problem
from dcv.shortcuts.models.svm.duals import Dual
from dcv.shortcuts.models.svm.kernels import Kernel, Points

_TOLERANCE = 1e-3  # libsvm keeps the kernel in single precision
_Decisions = list[tuple[Array, float]]
"""For each estimator: the decisions as (rows, machines), and their error."""


class _Solver:
    def __init__(self, problem: Problem) -> None:
        self._problem, features = problem, problem.features
        if features.weights is not None:
            raise NoShortcut("sample weights for an SVM are not covered")
        if features.dtype is np.float32 and features.column_map:
            raise NoShortcut("an SVM follows a step that works in float32")
        if not problem.classifies and problem.numbers.shape[1] > 1:
            raise NoShortcut("y has several outputs")
        features.check_shifts()
        self._every = np.arange(len(features.shared.base))
        self._pairs = list(
            itertools.combinations(range(problem.n_classes if problem.classifies else 2), 2)
        )
        self._is_wide, self._duals = len(features.shared.index) >= WIDE, []
        if not self._is_wide:
            points = features.once(Points.shared)
            for estimator in problem.estimators:
                limits = self._limits(estimator, self._every)
                self._duals.append([Dual(estimator, points, y, limits) for y in self._targets()])

    def _targets(self) -> list[Array]:
        if not self._problem.classifies:
            return [self._problem.numbers[:, 0]]
        codes = self._problem.codes
        return [1.0 * (codes == second) - (codes == first) for first, second in self._pairs]

    def _limits(self, estimator: Any, train: IntArray) -> Array:
        limits = np.full(len(self._every), float(estimator.C))
        if class_weight := getattr(estimator, "class_weight", None):
            limits[train] *= compute_sample_weight(class_weight, self._problem.target.values[train])
        return limits

    def block_size(self, n_left_out: int) -> int:
        return 64

    def answer(self, left_out: IntArray) -> list[Answer]:
        by_estimator = zip(*map(self._decide, left_out), strict=True)
        arrays = (map(np.array, zip(*each, strict=True)) for each in by_estimator)
        return [self._answer(decisions, errors[:, None, None]) for decisions, errors in arrays]

    def _decide(self, left_out: IntArray) -> _Decisions:
        problem, train = self._problem, np.delete(self._every, left_out)
        kernel = Kernel(problem.estimator, Points.of_split(problem.features, left_out), train)
        lacks_a_class = (
            problem.classifies and len(np.unique(problem.codes[train])) < problem.n_classes
        )
        if lacks_a_class or not kernel.is_sure:
            return [(np.zeros((len(left_out), len(self._pairs))), np.nan)] * len(problem.estimators)
        return (self._by_libsvm if self._is_wide else self._by_duals)(kernel, train, left_out)

    def _by_libsvm(self, kernel: Kernel, train: IntArray, left_out: IntArray) -> _Decisions:
        problem, values, found = self._problem, kernel.rows(np.s_[:])[:, train], []
        y = problem.target.values if problem.classifies else problem.numbers[:, 0]
        for estimator in problem.estimators:
            machine = copy(estimator)
            vars(machine).update(kernel="precomputed", gamma=1, decision_function_shape="ovo")
            with config_context(assume_finite=True, skip_parameter_validation=True):
                machine.fit(values[train], y[train])
            respond = machine.decision_function if problem.classifies else machine.predict
            decisions = respond(values[left_out]).reshape(len(left_out), -1)
            # A kernel that is rounded otherwise may stop libsvm elsewhere within its tolerance.
            found.append((-decisions if len(self._pairs) > 1 else decisions, estimator.tol / 4))
        return found

    def _by_duals(self, kernel: Kernel, train: IntArray, left_out: IntArray) -> _Decisions:
        found = []
        for estimator, duals in zip(self._problem.estimators, self._duals, strict=True):
            limits = self._limits(estimator, train)
            decisions, errors = zip(
                *(d.decide(kernel, limits, left_out) for d in duals), strict=True
            )
            found.append((np.column_stack(decisions), float(np.max(errors))))
        return found

    def _answer(self, decisions: Array, errors: Array) -> Answer:
        problem = self._problem
        risk = number_risk(problem, decisions, errors * (not self._is_wide), _TOLERANCE / 4)
        if not problem.classifies:
            return Answer({"predict": decisions[..., 0]}, risk)
        first, second = (
            np.eye(problem.n_classes)[list(each)] for each in zip(*self._pairs, strict=True)
        )
        votes, sums = (
            (decisions > 0) @ second + (decisions <= 0) @ first,
            decisions @ (second - first),
        )
        if problem.n_classes == 2:
            scores = decisions[..., 0]
        elif problem.estimator.decision_function_shape == "ovo":
            scores = -decisions
        else:
            scores = votes + sums / (3 * (np.abs(sums) + 1))
        labels = problem.target.classes[votes.argmax(axis=2)]
        risk = np.maximum(risk, margin_risk(decisions, errors))
        return Answer({"predict": labels, "decision_function": scores}, risk)


def _cost(size: Size) -> Cost:
    n, p, is_combined = size.rows - size.left_out, size.columns, size.scaled or size.combined
    refit = CALL + n * p * 10 * ELEMENT + n**2 * (10 + p / 4) * ELEMENT
    products = size.rows * p * (4 * ELEMENT + size.rows * FLOP)
    if p >= WIDE:
        solve = size.models * (2 * CALL + n**2 * 8 * ELEMENT)
        return Cost(refit, products, solve + is_combined * products)
    n_machines, n_steps = max(1, size.outputs * (size.outputs - 1) / 2), 3 * size.left_out + 2
    solve = (
        n**2 * ELEMENT + is_combined * products / 2 + n_steps * (CALL / 6 + (n / 10) ** 3 * FLOP)
    )
    return Cost(refit, 4 * size.models * refit, size.models * n_machines * solve)


_COVERED: ParamSpec = {
    **dict.fromkeys(["C", "tol"], positive),
    "kernel": one_of("linear", "poly", "rbf"),
    "gamma": either(positive, one_of("scale", "auto")),
    "degree": count,
    "coef0": at_least(0),
    "max_iter": one_of(-1),
    **free("cache_size shrinking verbose"),
}

FAMILY = Family(
    "support vectors from one kernel",
    {
        SVC: {
            **_COVERED,
            "class_weight": class_weights,
            "probability": one_of(False, "deprecated"),
            "break_ties": one_of(False),
            "decision_function_shape": one_of("ovr", "ovo"),
            **free("random_state"),
        },
        SVR: {**_COVERED, "epsilon": at_least(0)},
    },
    _Solver,
    _cost,
    varies="C",
    accepts=Variation.LINEAR_MAPS,
    level="solver",
    wide_level="exact",
    reference=lambda estimator: estimator.set_params(tol=1e-8, max_iter=10**7),
    tolerance=lambda estimator: _TOLERANCE,
    balances=True,
    needs_row_order=True,
    fewest_splits=2,
)
