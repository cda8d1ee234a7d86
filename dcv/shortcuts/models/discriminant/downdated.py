"""Takes each split's left-out rows out of one inverse of the within-class scatter.

A split's scatter is that of all the rows less a term of low rank, equation (9.2), so the
Sherman-Morrison-Woodbury identity gives its inverse. The scores do not depend on the scales of the
columns, so a scaler changes nothing. That holds only while the svd solver's cut-offs drop no more
directions than on all the rows, and a split that comes near one is refitted.
"""

from collections.abc import Iterator

import numpy as np

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base import Answer, Features, NoShortcut, Problem
from dcv.shortcuts.linalg.blocks import diagonals, lengths, per_block, row_blocks, times
from dcv.shortcuts.linalg.downdate import Downdate
from dcv.shortcuts.linalg.moments import EPS
from dcv.shortcuts.models.discriminant.conventions import (
    answers_from,
    keeps_between_rank,
    priors_of,
    scatter_divisor,
)

_SAFETY_FACTOR = 4
_NEGLIGIBLE = 1e-10


class Downdated:
    """The solver. It works in coordinates that whiten the within-class scatter of all the rows."""

    def __init__(self, problem: Problem) -> None:
        self._problem, features = problem, problem.features
        self._used, self._tol = _varying_columns(features), problem.estimator.tol
        self._counts = np.ones(len(problem.codes)) if features.counts is None else features.counts
        one_hot = np.eye(problem.n_classes)
        sums = sum((one_hot[problem.codes[r]] * n).T @ self._rows(r) for r, n in self._blocks())
        self._means = sums / problem.class_totals[:, None]
        blocks = (self._within(rows) * np.sqrt(counts) for rows, counts in self._blocks())
        scatter = np.asarray(sum(block.T @ block for block in blocks))

        self._lengths = np.sqrt(np.diag(scatter))
        squares = features.weighted_moments(features.counts).squares[self._used]
        if not np.all(self._lengths**2 > _NEGLIGIBLE * squares):
            raise NoShortcut("a column is constant within every class")
        values, vectors = np.linalg.eigh(scatter / np.outer(self._lengths, self._lengths))
        vectors, is_nonzero = vectors / self._lengths[:, None], values > 8 * EPS * values[-1]
        self._whitening = vectors[:, is_nonzero] / np.sqrt(values[is_nonzero])
        self._smallest_value = values[is_nonzero][0]
        self._root_condition = np.sqrt(np.sum(1 / values[is_nonzero]))
        # The error of a refit's class means, with each column divided by its length.
        mean_sizes = np.abs(features.moments.mean - features.origin)[self._used]
        self._mean_error = features.mean_eps * float(lengths(mean_sizes / self._lengths))
        if not is_nonzero.all():
            self._check_null_space(vectors[:, ~is_nonzero])

    def _blocks(self) -> Iterator[tuple[slice, Array]]:
        """Yield slices of the rows, and how many original rows each row represents."""
        return ((rows, self._counts[rows, None]) for rows in row_blocks(self._problem.features.X))

    def _rows(self, rows: IntArray | slice) -> Array:
        """Return these rows less the mean of all."""
        features = self._problem.features
        return features.moments.deviations(features.X[rows])[..., self._used]

    def _within(self, rows: IntArray | slice) -> Array:
        """Return these rows less the mean of their class."""
        return np.asarray(self._rows(rows) - self._means[self._problem.codes[rows]])

    def _check_null_space(self, vectors: Array) -> None:
        """Refuse unless a refit surely drops these directions, and no row has a part in them."""
        squares = sum(np.sum(n * np.square(self._rows(r) @ vectors)) for r, n in self._blocks())
        noise = self._problem.features.eps * np.sqrt(len(vectors))
        noise += self._mean_error * np.sqrt(self._counts.sum())
        if squares > _NEGLIGIBLE**2 * self._smallest_value or 1000 * noise > self._tol:
            raise NoShortcut("the rank cut-off is in play")

    def block_size(self, n_left_out: int) -> int:
        return per_block((n_left_out + self._problem.n_classes) * self._whitening.shape[0])

    def answer(self, left_out: IntArray) -> list[Answer]:
        problem = self._problem
        counts = problem.class_totals - problem.class_totals_of(left_out)
        rows, means, downdate = self._downdated(left_out, counts)
        priors = priors_of(problem, counts)
        centre = priors[:, None] @ means
        rows, means = rows - centre, means - centre
        coefficients = scatter_divisor(problem, left_out) * downdate.solve(means)
        between = coefficients @ means.mT
        scores = rows @ coefficients.mT - diagonals(between)[:, None] / 2
        errors = self._errors(rows, means, coefficients, downdate.slack)
        errors[~self._keeps_the_ranks(left_out, between, priors, downdate.slack)] = np.nan
        return answers_from(problem, scores, priors, errors)

    def _downdated(self, left_out: IntArray, counts: Array) -> tuple[Array, Array, Downdate]:
        """Return the left-out rows, each split's class means and its inverse scatter, whitened."""
        problem, codes = self._problem, self._problem.codes[left_out]
        within = times(self._within(left_out), self._whitening)
        means, one_hot = self._means @ self._whitening, np.eye(problem.n_classes)[codes]
        sums = one_hot.mT @ within
        # The scatter loses the rows, and more as the means move. This folds both into the rows J.
        n_lost = np.maximum(problem.class_totals - counts, 1)
        stretch = (np.sqrt(problem.class_totals / counts) - 1) / n_lost
        J = within + one_hot @ (stretch[..., None] * sums)
        return within + means[codes], means - sums / counts[..., None], Downdate(J)

    def _errors(self, rows: Array, means: Array, coefficients: Array, slack: Array) -> Array:
        """Return the rounding error of each score: equation (9.3)."""
        eps, n = self._problem.features.eps, self._problem.class_totals.sum()
        distance = lengths(rows)[..., None] + lengths(means)[:, None]
        gain = self._root_condition * distance / slack[:, None, None]
        size = lengths(times(coefficients, self._whitening.T) * self._lengths)[:, None]
        of_scatter = _SAFETY_FACTOR * eps * gain * size
        of_means = (self._mean_error + eps / np.sqrt(n)) * (size + n * gain)
        return np.asarray(of_scatter + of_means)

    def _keeps_the_ranks(
        self, left_out: IntArray, between: Array, priors: Array, slack: Array
    ) -> Array:
        """Tell whether a refit's two cut-offs, within and between classes, are both far off."""
        problem = self._problem
        keeps = slack * self._smallest_value > 4 * self._tol**2
        keeps &= problem.n_trained(left_out) > problem.n_classes
        rank = min(problem.n_classes - 1, self._whitening.shape[1])
        keeps &= keeps_between_rank(problem, between, priors, rank)
        if (scaling := problem.features.scaling) is not None:
            keeps &= np.isfinite(scaling.ratios(left_out)).all(axis=1)
        return np.asarray(keeps)


def _varying_columns(features: Features) -> Array:
    """Return a mask of the columns that are not constant, or refuse if the others would matter.

    A refit divides a constant column by the rounding error of its class means, if they have any.
    """
    constants = (features.X[0] - features.origin)[features.is_constant]
    add_up_exactly = (constants % 1 == 0) & (np.abs(constants) * len(features.X) * features.eps < 1)
    if features.is_constant.all() or not add_up_exactly.all():
        raise NoShortcut("a column is constant")
    return ~features.is_constant
