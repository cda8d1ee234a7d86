"""Solves many quadratic programs side by side, each from a point near its solution.

A program minimises x'Hx / 2 - c'x + l1 |x| within bounds, perhaps with a given sum of x. The lasso
has no bounds, and the dual of an SVM has both. A variable is either free, or fixed at a bound or at
zero. A step solves for the free ones, and stops short at the first that it would take past a bound
or zero, which is then fixed. Once the free ones are settled, the fixed one that would gain most is
freed. The objective falls in every step, so a start from the fit on all the rows needs only a few.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from dcv.core.arrays import Array, BoolArray, IntArray

# This share of the diagonal is added, so that a step along a flat direction runs into a bound.
_DAMPING = 1e-11
_SPARE_STEPS = 50
_TIED = 1000


class Solution(NamedTuple):
    """Holds each program's x, which is NaN if it was not found, and the multiplier of the sum."""

    x: Array
    multiplier: Array


@dataclass(frozen=True, eq=False)
class Programs:
    """Holds H, as (programs, variables, variables), and arrays of shape (programs, variables)."""

    H: Array
    c: Array
    l1: Array
    tolerance: Array
    """A derivative of this size counts as zero."""
    lower: Array | float = -np.inf
    upper: Array | float = np.inf
    total: float | None = None
    """If this sum of x is given, there is only one program."""

    def solve(self, start: Array) -> Solution:
        search = _Search(self, start)
        is_finite = np.isfinite(self.c + self.l1).all(axis=1)
        pending: IntArray = np.flatnonzero(is_finite)
        search.x[~is_finite] = np.nan
        for _ in range(_SPARE_STEPS + 4 * self.c.shape[1]):
            if not len(pending := search.step(pending)):
                break
        search.x[pending] = np.nan
        return Solution(search.x, search.multiplier)

    def reach(self, x: Array, rows: Array) -> Array:
        """Estimate how far from the exact solution's each (programs, rows) product with x can be.

        It is huge where the solution is not unique in a way that the row would show.
        """
        slopes = np.abs((self.H @ x[..., None])[..., 0] - self.c)
        may_move = (x != 0) | (slopes >= self.l1 - _TIED * self.tolerance)
        used, matrices = _reduced(self.H, may_move)
        solved = np.linalg.solve(matrices, (rows * may_move[:, None])[..., used].mT)
        return np.asarray(np.linalg.norm(solved * self.tolerance[:, used, None], axis=1))


def gains(x: Array, slopes: Array, l1: Array | float, lower: Array, upper: Array) -> Array:
    """Return how fast the objective falls if a variable moves up, and if it moves down."""
    up = np.where(x < upper, -slopes - np.where(x >= 0, l1, -l1), -np.inf)
    return np.stack([up, np.where(x > lower, slopes + np.where(x > 0, l1, -l1), -np.inf)])


class _Search:
    def __init__(self, programs: Programs, start: Array) -> None:
        self._programs, shape = programs, programs.c.shape
        self._l1, self._tolerance, self._lower, self._upper = (
            np.broadcast_to(each, shape)
            for each in (programs.l1, programs.tolerance, programs.lower, programs.upper)
        )
        self.x = x = np.broadcast_to(start, shape).copy()
        self.multiplier, self._signs = np.zeros((len(x), 1)), np.sign(x)
        self._is_free = (x > self._lower) & (x < self._upper) & ((x != 0) | (self._l1 == 0))

    def step(self, at: IntArray) -> IntArray:
        """Take a step in these programs, and return those that were not yet solved."""
        programs, x, l1 = self._programs, self.x[at], self._l1[at]
        H = programs.H if len(at) == len(programs.H) else programs.H[at]
        slopes = (H @ x[..., None])[..., 0] - programs.c[at]
        gaps = np.zeros(len(at)) if programs.total is None else programs.total - x.sum(axis=1)
        is_feasible = np.abs(gaps) <= 1e-11 * np.abs(x).sum(axis=1)
        falls = gains(x, slopes + self.multiplier[at], l1, self._lower[at], self._upper[at])
        excess, is_free = falls.max(axis=0) / self._tolerance[at], self._is_free[at]
        is_settled = ~np.any(is_free & (excess > 1), axis=1) & (is_feasible | ~is_free.any(axis=1))
        is_open = ~(is_settled & is_feasible & (excess.max(axis=1) <= 1))
        freed = np.flatnonzero(is_settled & (excess.max(axis=1) > 1))
        best = excess[freed].argmax(axis=1)
        ways = 1 - 2 * falls[:, freed, best].argmax(axis=0)
        self._is_free[at[freed], best] = True
        self._signs[at[freed], best] = np.where(x[freed, best] == 0, ways, np.sign(x[freed, best]))
        if is_open.any():
            pulls = (slopes + l1 * self._signs[at])[is_open]
            self._move(at[is_open], H if is_open.all() else H[is_open], pulls, gaps[is_open])
        return np.asarray(at[is_open & np.isfinite(self.x[at]).all(axis=1)])

    def _move(self, at: IntArray, H: Array, pulls: Array, gaps: Array) -> None:
        x, is_free, signs = self.x[at], self._is_free[at], self._signs[at] * (self._l1[at] > 0)
        used, matrices = _reduced(H, is_free)
        steps = np.zeros_like(x)
        if self._programs.total is None:
            steps[:, used] = np.linalg.solve(matrices, (-pulls * is_free)[:, used, None])[..., 0]
        else:
            steps[0, used], self.multiplier[at] = _step_to_total(
                matrices[0], pulls[0, used], gaps[0]
            )
        ends = np.where(steps > 0, self._upper[at], self._lower[at])
        ends = np.where((signs * steps < 0) & (signs * ends < 0), 0, ends)
        shares = np.where(steps != 0, (ends - x) / steps, np.inf)
        share = np.minimum(shares.min(axis=1, keepdims=True), 1)
        is_stopped = shares <= share
        self.x[at] = np.where(is_stopped, ends, x + share * steps)
        self._is_free[at] = is_free & ~is_stopped


def _step_to_total(matrix: Array, pulls: Array, gap: float) -> tuple[Array, float]:
    """Return the best step that adds ``gap`` to the sum, and the sum's multiplier."""
    if not len(pulls):  # a huge multiplier frees a variable that can close the gap
        return pulls, -1e100 * gap
    # Adding a constant changes nothing at a given sum, and makes a linear kernel definite.
    constant, ones = matrix.trace() / len(pulls), np.ones_like(pulls)
    matrix += constant
    sides = np.column_stack([constant * gap - pulls, ones])
    _, solved, has_failed = lapack.dposv(matrix.T, sides, overwrite_a=True)
    step, spread = solved.T * (np.nan if has_failed else 1)
    multiplier = (step.sum() - gap) / spread.sum()
    return step - multiplier * spread, multiplier


def _reduced(H: Array, is_free: BoolArray) -> tuple[IntArray, Array]:
    """Keep the variables that are free in any program. In the others, they have the identity."""
    used = np.flatnonzero(is_free.any(axis=0))
    is_free, diagonal = is_free[:, used], np.arange(len(used))
    matrices = H.copy() if len(used) == H.shape[1] else H.take(used, 1).take(used, 2)
    sizes = np.abs(matrices[:, diagonal, diagonal])
    programs, fixed = np.nonzero(~is_free)
    matrices[programs, fixed] = matrices[programs, :, fixed] = 0
    floor = 1e-4 * sizes.max(axis=1, keepdims=True, initial=1e-100)
    matrices[:, diagonal, diagonal] += np.where(is_free, _DAMPING * np.maximum(sizes, floor), 1)
    return used, matrices
