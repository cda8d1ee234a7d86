"""Newton's method for one fit, which can go on from its optimum to that of another penalty.

A Hessian costs many gradients. So it is kept, and corrected by BFGS after each step, for as long as
the steps shrink quickly. Under an L1 penalty each step solves a lasso: equation (13.3).
"""

from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import lapack

from dcv.core.arrays import Array
from dcv.shortcuts.base import NoShortcut

if TYPE_CHECKING:
    from dcv.shortcuts.models.logistic.objective import Objective

_MAX_STEPS = 200
_SLOW_RATE = 0.3
_MOST_DRIFT = 1.0
# This share of the diagonal is added, so that a step along a flat direction runs into a zero.
_DAMPING = 1e-12


class Newton:
    """Holds the current parameters, with their scores, loss, gradient and Hessian."""

    def __init__(self, objective: "Objective", precision: float) -> None:
        """The steps end with one that moves no row's score by more than ``precision``."""
        self._objective, self._precision = objective, precision
        self._x = np.zeros(objective.shape).ravel()
        self.scores = objective.scores(self._x)
        self._loss, self._gradient = objective.loss_and_gradient(self.scores)
        self._refresh()

    def minimise(self, l1: Array, l2: Array) -> Array:
        """Return the optimum under these penalties by column, or raise ``NoShortcut``."""
        shape, before = self._objective.shape, np.inf
        l1, l2 = np.tile(l1, shape[0]), np.tile(l2, shape[0])
        for _ in range(_MAX_STEPS):
            step = self._step(l1, l2)
            moves = self._objective.scores(step)
            if not np.isfinite(size := np.abs(moves).max()):
                if not self._drift:
                    break
                self._refresh()
                continue
            # No row's curvature has fallen by more than this factor since the Hessian was made.
            if size < self._precision * np.exp(-self._drift):
                return np.asarray(self._x + step).reshape(shape)
            self._advance(step, moves, l1, l2)
            if size > _SLOW_RATE * before or self._drift > _MOST_DRIFT:
                self._refresh()
            before = size
        raise NoShortcut("Newton's method does not converge")

    def _refresh(self) -> None:
        self._hessian = self._objective.hessian(self.scores)
        self._scores_of_hessian, self._drift = self.scores, 0.0

    def _step(self, l1: Array, l2: Array) -> Array:
        """Return the step to the minimum of the quadratic model, or NaN if that is singular."""
        matrix, gradient = self._hessian.copy(), self._gradient + l2 * self._x
        matrix.flat[:: len(matrix) + 1] += l2
        if not l1.any():
            return _solve(matrix, -gradient)
        tolerance = self._objective.tolerance(matrix)
        return _lasso(matrix, gradient, self._x, l1, tolerance) - self._x

    def _advance(self, step: Array, moves: Array, l1: Array, l2: Array) -> None:
        """Take as much of the step as lowers the objective, and correct the Hessian along it."""

        def penalty(x: Array) -> float:
            return float(l2 @ x**2 / 2 + l1 @ np.abs(x))

        ceiling = (self._loss + penalty(self._x)) * (1 + 1e-12)
        while True:
            x, scores = self._x + step, self.scores + moves
            loss, gradient = self._objective.loss_and_gradient(scores)
            if not loss + penalty(x) > ceiling:
                break
            step, moves = step / 2, moves / 2
        change, expected = gradient - self._gradient, self._hessian @ step
        if min(curvatures := (change @ step, expected @ step)) > 0:
            vectors = np.array([change, expected])
            self._hessian += (vectors.T / (curvatures[0], -curvatures[1])) @ vectors
        self._x, self.scores, self._loss, self._gradient = x, scores, loss, gradient
        self._drift = float(np.abs(scores - self._scores_of_hessian).max())


def _solve(matrix: Array, right: Array) -> Array:
    """Solve by Cholesky, which overwrites the matrix. The result is NaN unless that is definite."""
    _, solution, has_failed = lapack.dposv(matrix.T, right, lower=True, overwrite_a=True)
    return np.asarray(solution * np.nan if has_failed else solution)


def _lasso(H: Array, gradient: Array, start: Array, l1: Array, tolerance: Array) -> Array:
    """Minimise the quadratic with this Hessian, and this gradient at ``start``, plus ``l1 |x|``.

    The method is that of ``linalg/active_set.py``, but frees and fixes many variables in a step,
    since the start may be far from the solution. The result is NaN if it fails.
    """
    diagonal = H.diagonal()
    H.flat[:: len(H) + 1] += _DAMPING * np.where(diagonal > 0, diagonal, 1)
    x, slope, is_settled = start, gradient, False
    for number in range(50 + 4 * len(x)):
        enters = (x == 0) & (l1 > 0) & (np.abs(slope) > l1 + tolerance) & (is_settled or not number)
        if is_settled and not enters.any():
            return x
        signs = np.where(enters, -np.sign(slope), np.sign(x)) * (l1 > 0)
        while True:  # a variable enters only if it then moves the way that its slope points
            step, free = np.zeros_like(x), np.flatnonzero((signs != 0) | (l1 == 0))
            if len(free):
                step[free] = _solve(H.take(free, 0).take(free, 1), -(slope + l1 * signs)[free])
            if not (is_wrong := enters & (step * signs < 0)).any():
                break
            signs[is_wrong] = 0
        if not np.isfinite(step).all():
            break
        crosses = (x + step) * signs < 0
        moved, is_settled = np.where(crosses, 0, x + step), not crosses.any()
        change = moved - x
        if not is_settled and (slope + H @ change / 2 + l1 * signs) @ change >= 0:
            room = np.where(crosses, x, np.inf) / np.where(crosses, -step, 1)
            moved = np.where(room == room.min(), 0, x + room.min() * step)
        x, slope = moved, gradient + H @ (moved - start)
    return np.full_like(x, np.nan)
