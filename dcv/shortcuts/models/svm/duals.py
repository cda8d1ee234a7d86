"""Solves a split's dual problem from the solution for all the rows.

With x the signed dual coefficients, both kinds of SVM minimise x'Kx / 2 - y'x + epsilon |x| within
bounds, with a sum of 0: equation (14.1) of docs/internals/mathematics.md. A left-out row has both
bounds at 0. The working set starts with the rows on or near the margin, and the others are held at
their bounds. Any of those that breaks the conditions for an optimum then joins it.
"""

from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from dcv.core.arrays import Array, IntArray
from dcv.core.notes import Code
from dcv.shortcuts.base import CALL, ELEMENT, FLOP, NoShortcut
from dcv.shortcuts.linalg.active_set import Programs, gains
from dcv.shortcuts.models.svm.kernels import Kernel, Points

_CONVERGED = 1e-9
_SPARE_ROWS = 16
_MAX_ROUNDS = 20


class Dual:
    """Holds the solution of one machine on all the rows.

    ``y`` is a regressor's target, or -1 and 1 for a pair of classes and 0 for the other rows.
    ``bounds`` has each row's C. The solution is kept as x / bounds, since a split may have its own
    class weights.
    """

    def __init__(self, estimator: Any, points: Points, y: Array, bounds: Array) -> None:
        self._y, self._classifies = y, is_classifier(estimator)
        self._epsilon = getattr(estimator, "epsilon", 0.0)
        self._tolerance = _CONVERGED * max(1, float(np.ptp(y)))
        kernel = Kernel(estimator, points, np.arange(len(y)))
        rows = np.flatnonzero(y) if self._classifies else np.arange(len(y))
        # libsvm gives a rough solution, which the active-set method then refines.
        libsvm = clone(estimator).set_params(gamma=kernel.gamma, C=1, max_iter=10**7)
        if self._classifies:
            libsvm.set_params(class_weight=None)  # they are in the bounds
        libsvm.fit(points.rows[rows], y[rows], bounds[rows])
        self._relative_x, self._is_near_margin = np.zeros(len(y)), np.zeros(len(y), bool)
        support, n_iterations = rows[libsvm.support_], np.sum(libsvm.n_iter_)
        self._relative_x[support] = libsvm.dual_coef_[0] / bounds[support]
        _check_that_it_pays(self._relative_x, len(rows), points.rows.shape[1], n_iterations)
        x, _, violations = self._solve(kernel, bounds)
        if not np.isfinite(x).all():
            raise NoShortcut("the fit on all the rows does not converge")
        self._relative_x = x / bounds
        n_near = np.count_nonzero(violations > -self._tolerance)
        self._is_near_margin[np.argsort(-violations)[: n_near + n_near // 4 + _SPARE_ROWS]] = True

    def decide(self, kernel: Kernel, bounds: Array, left_out: IntArray) -> tuple[Array, float]:
        """Return the decision values of the left-out rows, and their error by (14.3)."""
        bounds = bounds.copy()
        bounds[left_out] = 0
        x, decisions, _ = self._solve(kernel, bounds)
        if not np.any((x != 0) & (np.abs(x) < bounds * (1 - 1e-6)) & (np.abs(x) > 1e-6 * bounds)):
            return decisions[left_out], np.nan  # the intercept is not unique
        largest = np.abs(kernel.rows(left_out[:1])).max()
        return decisions[left_out], float(np.finfo(np.float32).eps * largest * np.linalg.norm(x))

    def _solve(self, kernel: Kernel, bounds: Array) -> tuple[Array, Array, Array]:
        """Return x, each row's decision value, and how far it breaks the optimality conditions.

        The first two are NaN if the solution was not found.
        """
        y, x = self._y, np.clip(self._relative_x, -1, 1) * bounds
        lower = -bounds * (y < 0 if self._classifies else 1)
        upper = bounds * (y > 0 if self._classifies else 1)
        is_working = self._is_near_margin | ((x != 0) & (np.abs(x) < bounds))
        is_working[0] = True  # the working set must not be empty
        held = np.flatnonzero(~is_working & (x != 0))
        from_held = x[held] @ kernel.rows(held)
        rows = np.flatnonzero(is_working)
        kernel_rows = kernel.rows(rows)
        l1, tolerance = np.array(self._epsilon), np.array(self._tolerance)
        for _ in range(_MAX_ROUNDS):
            c, total = (y - from_held)[None, rows], x[rows].sum() - x.sum()
            K = kernel_rows[None, :, rows]
            program = Programs(K, c, l1, tolerance, lower[rows], upper[rows], total)
            solution = program.solve(x[rows])
            x[rows] = solution.x[0]
            decisions = from_held + x[rows] @ kernel_rows + solution.multiplier.item()
            violations = gains(x, decisions - y, self._epsilon, lower, upper).max(axis=0)
            if not len(joining := np.flatnonzero(~is_working & (violations > self._tolerance))):
                return x, decisions, violations
            joining = joining[np.argsort(-violations[joining])[: len(rows) + _SPARE_ROWS]]
            is_working[joining], new_rows = True, kernel.rows(joining)
            rows, kernel_rows = np.append(rows, joining), np.vstack([kernel_rows, new_rows])
            from_held -= x[joining] @ new_rows
        return x * np.nan, decisions * np.nan, violations


def _check_that_it_pays(relative_x: Array, n_rows: int, n_columns: int, n_iterations: int) -> None:
    """Decline if refits would be about as quick.

    A step costs the cube of the number of rows on the margin, which only a fit can show.
    """
    n_support = np.count_nonzero(relative_x)
    n_free = n_support - np.count_nonzero(np.abs(relative_x) > 1 - 1e-9)
    steps = (2 + n_free / 15) * (n_free**3 * FLOP / 2 + n_free**2 * 4 * ELEMENT)
    refit = 2 * CALL + n_rows * (n_support * (10 + n_columns / 4) + 2 * n_iterations) * ELEMENT
    if steps * n_support / n_rows > refit / 2:
        raise NoShortcut(code=Code.NO_QUICKER)
