"""Weighted means and variances of columns, on all the rows and without some: equation (2.1)."""

from collections.abc import Iterator

import numpy as np

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.linalg.blocks import row_blocks

EPS = float(np.finfo(np.float64).eps)
VANISHING = 1e-4
"""A sum that keeps less than this share of itself has lost too many digits in the subtraction."""


class Moments:
    """The mean and the sum of squared deviations of each column of ``X``, (n_rows, n_columns).

    It takes two passes. The second corrects the mean of the first, and the two parts are kept
    apart, so that a mean that is large for its column's spread costs the deviations no digits.
    """

    def __init__(self, X: Array, weights: Array | None = None) -> None:
        self._X = X
        self.weights = np.ones(len(X)) if weights is None else weights
        self.total = float(self.weights.sum())
        self._rough_mean = X[0].astype(np.float64)
        self._rough_mean += sum(w @ rows for w, rows in self._rough_deviations()) / self.total
        sums, squares = np.zeros((2, X.shape[1]))
        for w, rows in self._rough_deviations():
            sums += w @ rows
            squares += w @ np.square(rows, out=rows)
        self._correction = sums / self.total
        self.mean: Array = self._rough_mean + self._correction
        self.squares: Array = np.maximum(squares - sums * self._correction, 0)
        """Weighted sum of the squared deviations. It is exactly zero for a constant column."""

    def _rough_deviations(self) -> Iterator[tuple[Array, Array]]:
        return ((self.weights[r], self._X[r] - self._rough_mean) for r in row_blocks(self._X))

    @property
    def std(self) -> Array:
        """Standard deviation of each column."""
        return np.asarray(np.sqrt(self.squares / self.total))

    def deviations(self, values: Array) -> Array:
        """Subtract the mean from rows of shape (..., n_columns)."""
        deviations: Array = values - self._rough_mean
        deviations -= self._correction
        return deviations

    def without(self, left_out: IntArray) -> tuple[Array, Array]:
        """Return how far each split's mean moves, and its variance, both (n_splits, n_columns)."""
        return self.downdated(left_out, self.deviations(self._X[left_out]), self.squares)

    def downdated(
        self, left_out: IntArray, deviations: Array, squares: Array
    ) -> tuple[Array, Array]:
        """Do as ``without`` does, for any columns that have these rows and weights.

        ``deviations`` are those of the left-out rows, (n_splits, n_left_out, n_columns), and
        ``squares`` their weighted sum of squares over all the rows.
        """
        shift = self.mean_shift(left_out, deviations)
        removed = np.einsum("sr,src,src->sc", self.weights[left_out], deviations, deviations)
        return shift, (squares - removed) / self._training_total(left_out) - shift**2

    def mean_shift(self, left_out: IntArray, deviations: Array) -> Array:
        """Return only the first result of ``downdated``."""
        removed = np.einsum("sr,src->sc", self.weights[left_out], deviations)
        return np.asarray(-removed / self._training_total(left_out))

    def _training_total(self, left_out: IntArray) -> Array:
        return remaining(self.total, self.weights[left_out].sum(axis=1, keepdims=True))


def remaining(total: Array | float, removed: Array) -> Array:
    """Subtract a part from a total weight, giving NaN where next to nothing is left."""
    left = total - removed
    return np.where(left > VANISHING * total, left, np.nan)


def largest_ratio(values: Array, std: Array) -> float:
    """Return the largest ``|value| / std`` over the columns that are not constant.

    Rounding a number of that size costs so many roundings, in units of the column's spread.
    """
    return float(np.max(np.abs(values)[std > 0] / std[std > 0], initial=0))
