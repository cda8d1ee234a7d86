"""Support vector machines, in one of two ways.

On wide data nearly all of a refit's time goes into the kernel. ``kernels`` computes it by matrix
products, and libsvm runs on it as it would have anyway. That is exact, unless rounding breaks a
tie between rows otherwise, and serves every value of C.

On other data the time goes into the solver, and ``duals`` starts from the fit on all the rows. See
equations (14.1) to (14.3) of docs/internals/mathematics.md. ``path`` answers a grid on one split.

A *machine* is one dual problem: a regressor's, or a classifier's for one pair of classes.
"""

import itertools
from copy import copy
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.svm import SVC, SVR
from sklearn.utils.class_weight import compute_sample_weight

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base import (
    CALL,
    ELEMENT,
    FLOP,
    WIDE,
    Answer,
    Cost,
    Family,
    NoShortcut,
    ParamSpec,
    Problem,
    Size,
    Variation,
    at_least,
    class_weights,
    count,
    either,
    free,
    margin_risk,
    number_risk,
    one_of,
    positive,
)
from dcv.shortcuts.models.svm.duals import Dual
from dcv.shortcuts.models.svm.kernels import Kernel, Points
from dcv.shortcuts.models.svm.path import PATHS as PATHS

_TOLERANCE = 1e-3  # libsvm keeps the kernel in single precision
_Decisions = list[tuple[Array, float]]
"""For each estimator: decision values of shape (n_left_out, n_machines), and their error."""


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
        self._all_rows = np.arange(len(features.shared.base))
        n_classes = problem.n_classes if problem.classifies else 2  # a regressor is one machine
        self._pairs = list(itertools.combinations(range(n_classes), 2))
        self._is_wide, self._duals = len(features.shared.index) >= WIDE, []
        if not self._is_wide:
            points = features.once(Points.shared)
            for estimator in problem.estimators:
                bounds = self._bounds(estimator, self._all_rows)
                self._duals.append([Dual(estimator, points, y, bounds) for y in self._targets()])

    def _targets(self) -> list[Array]:
        """Return each machine's y: -1 and 1 for its pair of classes, and 0 for other rows."""
        if not self._problem.classifies:
            return [self._problem.numbers[:, 0]]
        codes = self._problem.codes
        return [1.0 * (codes == second) - (codes == first) for first, second in self._pairs]

    def _bounds(self, estimator: Any, train: IntArray) -> Array:
        """Return each row's C, with the class weights of a fit on ``train``."""
        bounds = np.full(len(self._all_rows), float(estimator.C))
        if class_weight := getattr(estimator, "class_weight", None):
            bounds[train] *= compute_sample_weight(class_weight, self._problem.target.values[train])
        return bounds

    def block_size(self, n_left_out: int) -> int:
        return 64

    def answer(self, left_out: IntArray) -> list[Answer]:
        answers = []
        for by_split in zip(*map(self._decide, left_out), strict=True):  # for each estimator
            decisions, errors = map(np.array, zip(*by_split, strict=True))
            answers.append(self._answer(decisions, errors[:, None, None]))
        return answers

    def _decide(self, left_out: IntArray) -> _Decisions:
        """Return the decision values of one split. An error of NaN asks for a refit."""
        problem, train = self._problem, np.delete(self._all_rows, left_out)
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
            if len(self._pairs) > 1:  # a positive value is then for the first class of a pair
                decisions = -decisions
            # A kernel that is rounded differently may stop libsvm elsewhere within its tolerance.
            found.append((decisions, estimator.tol / 4))
        return found

    def _by_duals(self, kernel: Kernel, train: IntArray, left_out: IntArray) -> _Decisions:
        found = []
        for estimator, duals in zip(self._problem.estimators, self._duals, strict=True):
            bounds = self._bounds(estimator, train)
            by_machine = [dual.decide(kernel, bounds, left_out) for dual in duals]
            decisions, errors = zip(*by_machine, strict=True)
            found.append((np.column_stack(decisions), float(np.max(errors))))
        return found

    def _answer(self, decisions: Array, errors: Array) -> Answer:
        """Answer from decision values of shape (n_splits, n_left_out, n_machines)."""
        problem = self._problem
        risk = number_risk(problem, decisions, errors * (not self._is_wide), _TOLERANCE / 4)
        if not problem.classifies:
            return Answer({"predict": decisions[..., 0]}, risk)
        # Each pair's first and second class, as indicators of shape (n_machines, n_classes).
        first, second = np.eye(problem.n_classes)[np.transpose(self._pairs)]
        votes = (decisions > 0) @ second + (decisions <= 0) @ first
        if problem.n_classes == 2:
            scores = decisions[..., 0]
        elif problem.estimator.decision_function_shape == "ovo":
            scores = -decisions
        else:  # as in scikit-learn: the votes, with ties broken by the summed decision values
            sums = decisions @ (second - first)
            scores = votes + sums / (3 * (np.abs(sums) + 1))
        labels = problem.target.classes[votes.argmax(axis=2)]
        risk = np.maximum(risk, margin_risk(decisions, errors))
        return Answer({"predict": labels, "decision_function": scores}, risk)


def _cost(size: Size) -> Cost:
    n, p, is_per_split = size.rows - size.left_out, size.columns, size.scaled or size.combined
    refit = CALL + n * p * 10 * ELEMENT + n**2 * (10 + p / 4) * ELEMENT
    products = size.rows * p * (4 * ELEMENT + size.rows * FLOP)
    if p >= WIDE:
        solve = size.models * (2 * CALL + n**2 * 8 * ELEMENT)
        return Cost(refit, products, solve + is_per_split * products)
    n_machines, n_steps = max(1, size.outputs * (size.outputs - 1) / 2), 3 * size.left_out + 2
    step = CALL / 6 + (n / 10) ** 3 * FLOP
    solve = n**2 * ELEMENT + is_per_split * products / 2 + n_steps * step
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
