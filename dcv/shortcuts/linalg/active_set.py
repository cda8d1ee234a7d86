"""A primal active-set method for many quadratic programs at once, each from a warm start.

A program minimises ``x'Hx / 2 - c'x + l1 |x|`` within bounds, perhaps with a given sum of x:
equation (2.6). The lasso has no bounds, and the dual of an SVM has bounds and a sum.

A variable is either free, or fixed at a bound or at zero. A Newton step solves for the free ones,
but stops at the first that would cross a bound or zero, which is then fixed. Once the free ones are
optimal, the fixed one that most violates the conditions (2.7) is freed. A step changes the status
of one variable, so the method is quick only from a start near the solution, such as the fit on all
the rows.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from dcv.core.arrays import Array, BoolArray, IntArray
from dcv.shortcuts.linalg.blocks import diagonals

# This share of the diagonal is added, so that a step along a flat direction runs into a bound.
_DAMPING = 1e-11
_SPARE_STEPS = 50
# A variable at zero that is within so many tolerances of being freed might be free in a refit.
_NEARLY_FREE = 1000


class Solution(NamedTuple):
    """The solutions of some programs."""

    x: Array
    """Shape (n_programs, n_variables), NaN for a program that did not converge."""
    multiplier: Array
    """Lagrange multiplier of the sum, shape (n_programs, 1)."""


@dataclass(frozen=True, eq=False)
class Programs:
    """Quadratic programs. All arrays but ``H`` broadcast to (n_programs, n_variables)."""

    H: Array
    """Positive semidefinite, shape (n_programs, n_variables, n_variables)."""
    c: Array
    l1: Array
    tolerance: Array
    """A derivative of this size counts as zero."""
    lower: Array | float = -np.inf
    upper: Array | float = np.inf
    total: float | None = None
    """The required sum of x. If it is given, there must be only one program."""

    def solve(self, start: Array) -> Solution:
        """Solve each program from a ``start`` within its bounds."""
        search = _Search(self, start)
        is_finite = np.isfinite(self.c + self.l1).all(axis=1)
        pending: IntArray = np.flatnonzero(is_finite)
        search.x[~is_finite] = np.nan
        for _ in range(_SPARE_STEPS + 4 * self.c.shape[1]):
            if not len(pending := search.step(pending)):
                break
        search.x[pending] = np.nan
        return Solution(search.x, search.multiplier)

    def error_bound(self, x: Array, rows: Array) -> Array:
        """Estimate the error of ``rows @ x`` that the tolerance leaves: equation (2.8).

        ``rows`` has shape (n_programs, n_rows, n_variables), and the result (n_programs, n_rows).
        It is huge where the solution is not unique in a way that the row would show.
        """
        gradient = (self.H @ x[..., None])[..., 0] - self.c
        may_move = (x != 0) | (np.abs(gradient) >= self.l1 - _NEARLY_FREE * self.tolerance)
        used, matrices = _reduced_hessians(self.H, may_move)
        solved = np.linalg.solve(matrices, (rows * may_move[:, None])[..., used].mT)
        return np.asarray(np.linalg.norm(solved * self.tolerance[:, used, None], axis=1))


def gains(x: Array, gradient: Array, l1: Array | float, lower: Array, upper: Array) -> Array:
    """Return how fast the objective falls as each variable moves up, and down: (2, *x.shape).

    ``gradient`` is that of the smooth part. At an optimum no gain is positive: equation (2.7).
    """
    up = np.where(x < upper, -gradient - np.where(x >= 0, l1, -l1), -np.inf)
    down = np.where(x > lower, gradient + np.where(x > 0, l1, -l1), -np.inf)
    return np.stack([up, down])


class _Search:
    """The iterates of the programs. An argument ``at`` lists the programs to work on."""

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
        """Take a step in those of these programs that are not solved, and return them."""
        programs, x, l1, is_free = self._programs, self.x[at], self._l1[at], self._is_free[at]
        H = programs.H if len(at) == len(programs.H) else programs.H[at]
        gradient = (H @ x[..., None])[..., 0] - programs.c[at]
        gaps = np.zeros(len(at)) if programs.total is None else programs.total - x.sum(axis=1)
        is_feasible = np.abs(gaps) <= 1e-11 * np.abs(x).sum(axis=1)
        gain = gains(x, gradient + self.multiplier[at], l1, self._lower[at], self._upper[at])
        violations = gain.max(axis=0) / self._tolerance[at]
        worst = violations.max(axis=1)

        # A program is settled if a Newton step in its free variables would do nothing.
        is_settled = ~np.any(is_free & (violations > 1), axis=1)
        is_settled &= is_feasible | ~is_free.any(axis=1)
        freed = np.flatnonzero(is_settled & (worst > 1))
        variables = violations[freed].argmax(axis=1)
        self._free(at[freed], variables, 1 - 2 * gain[:, freed, variables].argmax(axis=0))

        is_open = ~(is_settled & is_feasible & (worst <= 1))
        if is_open.any():
            gradient = (gradient + l1 * self._signs[at])[is_open]
            self._move(at[is_open], H if is_open.all() else H[is_open], gradient, gaps[is_open])
        return np.asarray(at[is_open & np.isfinite(self.x[at]).all(axis=1)])

    def _free(self, at: IntArray, variables: IntArray, directions: IntArray) -> None:
        """Free one variable in each program. One at zero takes the sign of its direction."""
        x = self.x[at, variables]
        self._is_free[at, variables] = True
        self._signs[at, variables] = np.where(x == 0, directions, np.sign(x))

    def _move(self, at: IntArray, H: Array, gradient: Array, gaps: Array) -> None:
        """Take the Newton step as far as the first bound or change of sign, and fix that one."""
        x, is_free, signs = self.x[at], self._is_free[at], self._signs[at] * (self._l1[at] > 0)
        used, matrices = _reduced_hessians(H, is_free)
        steps = np.zeros_like(x)
        if self._programs.total is None:
            downhill = (-gradient * is_free)[:, used, None]
            steps[:, used] = np.linalg.solve(matrices, downhill)[..., 0]
        else:
            step, multiplier = _step_to_total(matrices[0], gradient[0, used], gaps[0])
            steps[0, used], self.multiplier[at] = step, multiplier
        ends = np.where(steps > 0, self._upper[at], self._lower[at])
        ends = np.where((signs * steps < 0) & (signs * ends < 0), 0, ends)
        room = np.where(steps != 0, (ends - x) / steps, np.inf)
        length = np.minimum(room.min(axis=1, keepdims=True), 1)
        is_blocked = room <= length
        self.x[at] = np.where(is_blocked, ends, x + length * steps)
        self._is_free[at] = is_free & ~is_blocked


def _step_to_total(H: Array, gradient: Array, gap: float) -> tuple[Array, float]:
    """Return the Newton step that adds ``gap`` to the sum of x, and the sum's multiplier."""
    if not len(gradient):  # a huge multiplier frees a variable that can close the gap
        return gradient, -1e100 * gap
    # Adding a constant changes nothing at a given sum, and makes a linear kernel definite.
    constant = H.trace() / len(gradient)
    H += constant
    sides = np.column_stack([constant * gap - gradient, np.ones_like(gradient)])
    _, solved, has_failed = lapack.dposv(H.T, sides, overwrite_a=True)
    step, per_multiplier = solved.T * (np.nan if has_failed else 1)
    multiplier = (step.sum() - gap) / per_multiplier.sum()
    return step - multiplier * per_multiplier, multiplier


def _reduced_hessians(H: Array, is_free: BoolArray) -> tuple[IntArray, Array]:
    """Return the variables that are free in any program, and each program's damped H for them.

    Where such a variable is fixed, it gets a row and a column of the identity. All the matrices
    then have one size, and one call solves them.
    """
    used = np.flatnonzero(is_free.any(axis=0))
    is_free = is_free[:, used]
    matrices = H.copy() if len(used) == H.shape[1] else H.take(used, 1).take(used, 2)
    diagonal = diagonals(matrices)
    sizes = np.abs(diagonal)
    programs, fixed = np.nonzero(~is_free)
    matrices[programs, fixed] = matrices[programs, :, fixed] = 0
    floor = 1e-4 * sizes.max(axis=1, keepdims=True, initial=1e-100)
    diagonal += np.where(is_free, _DAMPING * np.maximum(sizes, floor), 1)
    return used, matrices
