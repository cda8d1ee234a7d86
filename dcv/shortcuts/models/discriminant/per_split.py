"""Forms each split's own covariance from the sums of each class, and solves with it.

Shrinkage, a step that combines columns and the rank cut-off on wide data each change the covariance
by more than a term of low rank, so no one inverse serves. This still saves a refit's passes over
the rows, and leaves min(n_rows, n_columns)³ for each split.
"""

from abc import ABC, abstractmethod

import numpy as np

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base import Answer, NoShortcut, Problem
from dcv.shortcuts.linalg.blocks import (
    all_finite,
    diagonals,
    eigh,
    lengths,
    per_block,
    pseudoinverse_values,
)
from dcv.shortcuts.linalg.moments import VANISHING
from dcv.shortcuts.linalg.products import Products, SplitProducts
from dcv.shortcuts.models.discriminant.conventions import (
    answers_from,
    keeps_between_rank,
    priors_of,
    scatter_divisor,
)

_SAFETY_FACTOR = 4
# An eigenvalue may be rounding noise up to this many times the error of the largest.
_NOISE = 100


class _FromClassSums(ABC):
    """Keeps one ``Products`` for each class, in which the other rows have no weight."""

    def __init__(self, problem: Problem) -> None:
        self._problem, features = problem, problem.features
        self._base, self._eps = features.shared.base, _SAFETY_FACTOR * features.eps
        self._members = [problem.codes == code for code in range(problem.n_classes)]
        counts = 1.0 if features.counts is None else features.counts
        no_y = np.zeros((len(self._base), 1))
        self._classes = [Products(features.shared, counts * m, no_y, True) for m in self._members]
        n_free = len(self._base) - problem.n_classes
        self._is_wide = features.shared.n_columns >= n_free and features.counts is None

    def block_size(self, n_left_out: int) -> int:
        reads_rows = self._is_wide or self._problem.estimator.shrinkage == "auto"
        most = self._classes[0].block_size(n_left_out, forms_gram=True)
        return min(most, per_block(reads_rows * self._base.size // 2))

    def answer(self, left_out: IntArray) -> list[Answer]:
        problem, first = self._problem, SplitProducts(self._classes[0], left_out)
        sums = [first, *(SplitProducts(each, left_out, first.terms) for each in self._classes[1:])]
        priors = priors_of(problem, problem.class_totals - problem.class_totals_of(left_out))
        scores, errors = self._scores(sums, left_out, priors)
        errors[~np.all([each.is_valid for each in sums], axis=0)] = np.nan
        return answers_from(problem, scores, priors, errors)

    @abstractmethod
    def _scores(
        self, sums: list[SplitProducts], left_out: IntArray, priors: Array
    ) -> tuple[Array, Array]:
        """Return the scores without the priors, (n_splits, n_left_out, n_classes), and errors."""


class Shrunk(_FromClassSums):
    """Follows the lsqr and eigen solvers, which average the classes' shrunk covariances."""

    def __init__(self, problem: Problem) -> None:
        problem.features.check_shifts()
        if problem.features.dtype is np.float32:
            raise NoShortcut("this solver is covered only in float64")
        if problem.features.counts is not None and problem.estimator.shrinkage == "auto":
            raise NoShortcut('shrinkage="auto" needs more than sums of the rows')
        super().__init__(problem)

    def _scores(
        self, sums: list[SplitProducts], left_out: IntArray, priors: Array
    ) -> tuple[Array, Array]:
        classes = list(zip(priors.T[..., None, None], sums, self._members, strict=True))
        covariance = np.asarray(sum(p * self._covariance(s, m, left_out) for p, s, m in classes))
        is_finite = all_finite(covariance)
        covariance[~is_finite] = np.eye(covariance.shape[1])
        means, rows = np.hstack([each.mean for each in sums]), sums[0].rows + sums[0].mean
        solved = np.linalg.solve(covariance, np.hstack([means, rows]).mT).mT
        coefficients, solved_rows = np.split(solved, [len(sums)], axis=1)
        scores = rows @ coefficients.mT - (means * coefficients).sum(axis=2)[:, None] / 2

        # Equation (9.6).
        variances = np.asarray(sum(p * s.lengths**2 / s.total for p, s, _ in classes))
        sizes = lengths(coefficients)[:, None]
        perturbation = self._eps * lengths(variances)[..., None] * sizes
        perturbation += self._problem.features.mean_eps * lengths(means)[:, None]
        errors = (lengths(solved_rows)[..., None] + sizes) * perturbation
        errors[~is_finite] = np.nan
        return scores, errors

    def _covariance(self, sums: SplitProducts, members: Array, left_out: IntArray) -> Array:
        """Return one class's covariance, shrunk towards a diagonal: equation (9.4)."""
        covariance, shrinkage = sums.gram() / sums.total, self._problem.estimator.shrinkage or 0
        variances, scales = diagonals(covariance)[:, None], np.ones(1)
        if shrinkage == "auto":  # scikit-learn then shrinks the standardised columns
            scales = _scales(variances, sums.lengths**2 / sums.total)
            rows = sums.transform(self._base[members]) / scales
            fourth_powers = (lengths(rows) ** 4).sum(axis=1)
            fourth_powers -= (lengths(sums.rows / scales) ** 4 * members[left_out]).sum(axis=1)
            correlations = covariance / scales / scales.mT
            shrinkage = _ledoit_wolf(correlations, fourth_powers, sums.total[:, 0, 0])
        target = (variances / scales**2).mean(axis=2, keepdims=True) * scales**2
        identity = np.eye(covariance.shape[1])
        return np.asarray((1 - shrinkage) * covariance + shrinkage * target * identity)


def _ledoit_wolf(covariances: Array, fourth_powers: Array, n_rows: Array) -> Array:
    """Return the Ledoit-Wolf shrinkage, (n_splits, 1, 1): equation (9.5).

    ``fourth_powers`` is each split's sum of the fourth powers of its centred rows' norms.
    """
    n_columns, squares = covariances.shape[1], np.einsum("sij,sij->s", covariances, covariances)
    sampling_variance = (fourth_powers / n_rows - squares) / n_rows
    distance = squares - diagonals(covariances).sum(axis=1) ** 2 / n_columns
    shrinkage = np.clip(sampling_variance / distance, 0, 1) if n_columns > 1 else 0 * n_rows
    return np.asarray(shrinkage)[:, None, None]


class Pseudoinverse(_FromClassSums):
    """Follows the svd solver, which standardises the columns and drops the small eigenvalues."""

    def _scores(
        self, sums: list[SplitProducts], left_out: IntArray, priors: Array
    ) -> tuple[Array, Array]:
        problem, k = self._problem, len(sums)
        n_train = problem.n_trained(left_out)
        scales = _within_class_scales(sums, n_train)
        # The k class means and then the left-out rows. Measuring from the first left-out row
        # spares them the rounding error of a large common offset.
        means = -np.hstack([each.rows[:, :1] for each in sums])
        points = np.hstack([means, sums[0].rows - sums[0].rows[:, :1]])
        points = (points - priors[:, None] @ means) / scales
        divisors = scales * np.sqrt(scatter_divisor(problem, left_out))
        values, rotated = self._decompose(sums, left_out, divisors, points)
        noise = _NOISE * self._eps * values[:, -1:]
        inverse = pseudoinverse_values(values, problem.estimator.tol**2, noise)[:, None]
        rotated = np.where(inverse == 0, 0, rotated)
        between, scores = np.split(rotated * inverse @ rotated[:, :k].mT, [k], axis=1)

        # Equation (9.7).
        sizes, growth = lengths(points), inverse.max(axis=2, keepdims=True)
        of_covariance = self._eps * values[:, -1:, None] * growth * sizes[:, None, :k]
        of_means = problem.features.plain_mean_eps * lengths(sums[0].mean / scales)[..., None]
        errors = (sizes[:, k:, None] + sizes[:, None, :k]) * growth * (of_covariance + of_means)
        rank = np.minimum(np.count_nonzero(inverse[:, 0], axis=1), k - 1)
        errors[~keeps_between_rank(problem, between, priors, rank) | (n_train <= k)] = np.nan
        return scores - diagonals(between)[:, None] / 2, errors

    def _decompose(
        self, sums: list[SplitProducts], left_out: IntArray, divisors: Array, points: Array
    ) -> tuple[Array, Array]:
        """Return the eigenvalues of the scaled scatter, and the points in its eigenbasis."""
        if not self._is_wide:
            values, vectors = eigh(sum(each.gram() for each in sums) / divisors / divisors.mT)
            return values, points @ vectors
        # The kernel of the rows is the smaller matrix, and has the same nonzero eigenvalues.
        rows = np.empty((len(left_out), len(self._base), divisors.shape[2]))
        for members, each in zip(self._members, sums, strict=True):
            rows[:, members] = each.transform(self._base[members]) / divisors
        np.put_along_axis(rows, left_out[..., None], 0, axis=1)
        values, vectors = eigh(rows @ rows.mT)
        return values, points @ rows.mT @ vectors / np.sqrt(np.abs(values))[:, None]


def _within_class_scales(sums: list[SplitProducts], n_train: int) -> Array:
    """Return the columns' standard deviations about their class means, (n_splits, 1, n_columns)."""
    before = np.asarray(sum(each.lengths**2 for each in sums)) / n_train
    variances = np.asarray(sum(each.variances() * each.total for each in sums)) / n_train
    # A refit may divide a constant other than zero by its rounding error, so that must give NaN.
    is_zero = np.all([each.mean == 0 for each in sums], axis=0)
    return _scales(variances, np.where(is_zero, before, before + 1e-300))


def _scales(variances: Array, before: Array) -> Array:
    """Return standard deviations: 1 if a column was constant ``before``, NaN if it became so."""
    return np.sqrt(np.where(variances > VANISHING * before, variances, np.where(before, np.nan, 1)))
