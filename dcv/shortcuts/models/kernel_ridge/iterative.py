"""Answers splits that each have a kernel of their own, close to that of all the rows."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.kernel_ridge import KernelRidge

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base.answers import TOLERANCE, Answer
from dcv.shortcuts.base.parameters import NoShortcut, ParamSpec, at_least, count, one_of, positive
from dcv.shortcuts.base.problem import Problem
from dcv.shortcuts.linalg.downdate import lengths
from dcv.shortcuts.linalg.dual import DualFits, DualRidge
from dcv.shortcuts.linalg.kernels import Kernel, Points
from dcv.shortcuts.linalg.moments import EPS
from dcv.shortcuts.models.kernel_ridge.closed_form import (
    ROUNDINGS,
    ClosedForm,
    answer_from,
    cancellation_of,
)

_MOST_STEPS = 15
# These make the penalised kernel's eigenvalues at least alpha, which bounds an iteration's error.
_COVERED: ParamSpec = {
    "kernel": one_of("linear", "poly", "rbf"),
    "alpha": positive,
    "degree": count,
    "coef0": at_least(0),
}


class Iterative(ClosedForm):
    """Solves each split's own equations, by conjugate gradients from the shared inverse.

    With A the split's weighted, penalised kernel, it seeks coefficients c, zero on the left-out
    rows, and for each such row a vector w that is 1 there and 0 on the others. On the training rows
    A c = y and A w = 0. The row's residual is w'(y - A c), to second order in what is unsolved.
    """

    def __init__(self, problem: Problem) -> None:
        for estimator in problem.estimators:
            check_covered(estimator)
        super().__init__(problem)
        self._y, features = (problem.numbers * self._roots[:, None]).T, problem.features
        # A refit's steps round their means, which shifts the columns. A distance does not see that.
        sees_shifts = features.is_combined or problem.estimator.kernel != "rbf"
        if sees_shifts:
            features.check_shifts()
        moments = features.shared.moments
        spread = np.sqrt(moments.squares / moments.total)
        shift = np.max(np.abs(moments.mean)[spread > 0] / spread[spread > 0], initial=0)
        self._eps = ROUNDINGS * features.mean_eps * (1 + sees_shifts * shift)

    def answer(self, left_out: IntArray) -> list[Answer]:
        roots, truth = self._roots[left_out][..., None], self._problem.numbers[left_out]
        found = np.stack([self._split(rows) for rows in left_out], axis=2) / roots
        return [
            answer_from(self._problem, truth - residuals, errors) for residuals, errors in found
        ]

    def _split(self, left_out: IntArray) -> Array:
        """Return each model's weighted residuals and their errors, both (rows, outputs)."""
        problem, train = self._problem, np.delete(np.arange(len(self._roots)), left_out)
        found = np.full((len(self._ridges), 2, len(left_out), len(self._y)), np.nan)
        points = Points.of_split(problem.features, left_out)
        kernel = Kernel(problem.estimator, points, train)
        values = cache(lambda: kernel.rows(np.s_[:]))
        cancellation = cancellation_of(points.rows, problem.estimator)
        sizes = np.maximum(np.abs(self._y.T[left_out]), problem.scale * self._roots[left_out, None])
        for at, ridge in enumerate(self._ridges):
            fits = DualFits(ridge, left_out[None])
            # The shared fit tells beforehand where rounding alone would make the answer useless.
            if kernel.is_sure and np.all(self._eps * fits.sensitivity < 2 * TOLERANCE * sizes):
                alpha = problem.estimators[at].alpha
                equations = _Equations(values(), self._roots, alpha, left_out, ridge, fits)
                found[at] = self._residuals(equations, cancellation)
        return found

    def _residuals(self, equations: "_Equations", cancellation: float) -> tuple[Array, Array]:
        kernel, roots, alpha, left_out, ridge, _ = equations
        scales = self._problem.scale * roots[left_out].min()
        c = np.array(list(map(equations.solve, self._y, scales)))
        w = -np.array([equations.solve(kernel[row] * roots * roots[row], 1) for row in left_out])
        w[np.arange(len(left_out)), left_out] = 1
        # The bound rests on what is left unsolved, however the iterations went.
        unsolved = self._y - equations.times(c)
        of_c, of_w = (lengths(equations.trained(v)) for v in (unsolved, equations.times(w)))
        of_entries = kernel.diagonal().max() * roots.max() ** 2 * cancellation
        rounding = self._eps * np.maximum(ridge.noise, of_entries) * lengths(c)
        errors = np.outer(of_w, of_c + rounding) / alpha + np.outer(lengths(w), rounding)
        return w @ unsolved.T, errors + EPS * np.abs(self._y.T[left_out])


class _Equations(NamedTuple):
    """Holds one split's A, and the shared fit that stands in for its inverse."""

    kernel: Array
    roots: Array
    alpha: float
    left_out: IntArray
    ridge: DualRidge
    fits: DualFits

    def times(self, vectors: Array) -> Array:
        return np.asarray((vectors * self.roots) @ self.kernel * self.roots + self.alpha * vectors)

    def trained(self, vectors: Array) -> Array:
        """Return a copy that is zero on the left-out rows."""
        vectors = vectors.copy()
        vectors[..., self.left_out] = 0
        return vectors

    def solve(self, target: Array, scale: float) -> Array:
        """Solve on the training rows, until the error of two such solutions is negligible."""
        shape, enough = self.kernel.shape, scale * np.sqrt(self.alpha * TOLERANCE / 100)
        A = LinearOperator(shape, lambda vector: self.trained(self.times(vector)), dtype=float)
        M = LinearOperator(shape, self._by_shared_fit, dtype=float)
        solution, _ = cg(A, self.trained(target), rtol=0, atol=enough, maxiter=_MOST_STEPS, M=M)
        return np.asarray(solution)

    def _by_shared_fit(self, target: Array) -> Array:
        along, rows = target @ self.ridge.vectors, self.fits.solved_rows[0]
        solved = along * self.ridge.inverse - (rows @ along) @ self.fits.block_inverse[0] @ rows
        return self.trained(self.ridge.vectors @ solved)


def check_covered(estimator: Any) -> None:
    is_covered = (check(getattr(estimator, name)) for name, check in _COVERED.items())
    if type(estimator) is not KernelRidge or not all(is_covered):
        raise NoShortcut(
            f"a step changes the input of this {type(estimator).__name__} in every split"
        )
