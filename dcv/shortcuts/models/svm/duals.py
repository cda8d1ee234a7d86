"""Solves a split's dual problem from the solution for all the rows.

With x the signed dual coefficients, both kinds of SVM minimise x'Kx / 2 - y'x + epsilon |x| within
bounds, with a sum of 0. Only the rows on or near the margin take part at first. Any other that
breaks the conditions for an optimum then joins them.
"""

from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from dcv.core.arrays import Array, IntArray
from dcv.core.notes import Code
from dcv.shortcuts.base.costs import CALL, ELEMENT, FLOP
from dcv.shortcuts.base.parameters import NoShortcut
from dcv.shortcuts.linalg.active_set import Programs, gains
from dcv.shortcuts.models.svm.kernels import Kernel, Points

_SETTLED = 1e-9
_SPARE_ROWS = 16
_MOST_ROUNDS = 20


class Dual:
    """Stands for one machine. ``y`` is the target, or -1 and 1 for two classes, and else 0."""

    def __init__(self, estimator: Any, points: Points, y: Array, limits: Array) -> None:
        """``limits`` has each row's C."""
        self._y, self._classifies = y, is_classifier(estimator)
        self._epsilon = getattr(estimator, "epsilon", 0.0)
        self._tolerance = _SETTLED * max(1, float(np.ptp(y)))
        kernel = Kernel(estimator, points, np.arange(len(y)))
        rows = np.flatnonzero(y) if self._classifies else np.arange(len(y))
        rough = clone(estimator).set_params(gamma=kernel.gamma, C=1, max_iter=10**7)
        rough.set_params(**{"class_weight": None} if self._classifies else {})
        rough.fit(points.rows[rows], y[rows], limits[rows])
        self._shares, self._near = np.zeros(len(y)), np.zeros(len(y), bool)
        self._shares[rows[rough.support_]] = rough.dual_coef_[0] / limits[rows[rough.support_]]
        _check_that_it_pays(self._shares, len(rows), points.rows.shape[1], np.sum(rough.n_iter_))
        x, _, falls = self._solve(kernel, limits)
        if not np.isfinite(x).all():
            raise NoShortcut("the fit on all the rows does not converge")
        self._shares = x / limits
        n_near = np.count_nonzero(falls > -self._tolerance)
        self._near[np.argsort(-falls)[: n_near + n_near // 4 + _SPARE_ROWS]] = True

    def decide(self, kernel: Kernel, limits: Array, left_out: IntArray) -> tuple[Array, float]:
        """Return the decisions on the left-out rows, and how far a converged libsvm's may be."""
        limits = limits.copy()
        limits[left_out] = 0
        x, decisions, _ = self._solve(kernel, limits)
        if not np.any((x != 0) & (np.abs(x) < limits * (1 - 1e-6)) & (np.abs(x) > 1e-6 * limits)):
            return decisions[left_out], np.nan  # the intercept is not unique
        largest = np.abs(kernel.rows(left_out[:1])).max()
        return decisions[left_out], float(np.finfo(np.float32).eps * largest * np.linalg.norm(x))

    def _solve(self, kernel: Kernel, limits: Array) -> tuple[Array, Array, Array]:
        """Return x, the decisions on all the rows, and how fast a change of each x would gain."""
        y, x = self._y, np.clip(self._shares, -1, 1) * limits
        lower = -limits * (y < 0 if self._classifies else 1)
        upper = limits * (y > 0 if self._classifies else 1)
        near = self._near | ((x != 0) & (np.abs(x) < limits))
        near[0], held = True, np.flatnonzero(~near & (x != 0))
        held = held[held > 0]
        of_held = x[held] @ kernel.rows(held)
        rows, values = np.flatnonzero(near), kernel.rows(np.flatnonzero(near))
        for _ in range(_MOST_ROUNDS):
            c, total = (y - of_held)[None, rows], x[rows].sum() - x.sum()
            l1, tolerance = np.array(self._epsilon), np.array(self._tolerance)
            program = Programs(
                values[None, :, rows], c, l1, tolerance, lower[rows], upper[rows], total
            )
            solution = program.solve(x[rows])
            x[rows] = solution.x[0]
            decisions = of_held + x[rows] @ values + solution.multiplier.item()
            falls = gains(x, decisions - y, self._epsilon, lower, upper).max(axis=0)
            if not len(joining := np.flatnonzero(~near & (falls > self._tolerance))):
                return x, decisions, falls
            joining = joining[np.argsort(-falls[joining])[: len(rows) + _SPARE_ROWS]]
            near[joining], more = True, kernel.rows(joining)
            rows, values = np.append(rows, joining), np.vstack([values, more])
            of_held -= x[joining] @ more
        return x * np.nan, decisions * np.nan, falls


def _check_that_it_pays(shares: Array, n_rows: int, n_columns: int, n_iterations: int) -> None:
    """Only a fit shows how many rows lie on the margin, and a step takes their number cubed."""
    n_support = np.count_nonzero(shares)
    n_free = n_support - np.count_nonzero(np.abs(shares) > 1 - 1e-9)
    steps = (2 + n_free / 15) * (n_free**3 * FLOP / 2 + n_free**2 * 4 * ELEMENT)
    refit = 2 * CALL + n_rows * (n_support * (10 + n_columns / 4) + 2 * n_iterations) * ELEMENT
    if steps * n_support / n_rows > refit / 2:
        raise NoShortcut(code=Code.NO_QUICKER)
