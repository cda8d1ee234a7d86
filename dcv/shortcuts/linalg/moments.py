"""Means and variances of columns, and what becomes of them when rows are left out."""

from collections.abc import Iterator

import numpy as np

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.linalg.blocks import row_blocks

EPS = float(np.finfo(np.float64).eps)
VANISHING = 1e-4
"""A sum that keeps less than this share of itself has lost too many digits in the subtraction."""


class Moments:
    """The mean is held in two parts, so that a large offset costs no digits."""

    def __init__(self, X: Array, weights: Array | None = None) -> None:
        self._X = X
        self.weights = np.ones(len(X)) if weights is None else weights
        self.total = float(self.weights.sum())
        self._coarse = X[0].astype(np.float64)
        self._coarse += sum(w @ rows for w, rows in self._shifted()) / self.total
        sums, squares = np.zeros((2, X.shape[1]))
        for w, rows in self._shifted():
            sums += w @ rows
            squares += w @ np.square(rows, out=rows)
        self._fine = sums / self.total
        self.mean: Array = self._coarse + self._fine
        self.squares: Array = np.maximum(squares - sums * self._fine, 0)
        """Summed squared deviations: exactly zero for a constant column."""

    def _shifted(self) -> Iterator[tuple[Array, Array]]:
        return ((self.weights[rows], self._X[rows] - self._coarse) for rows in row_blocks(self._X))

    def deviations(self, values: Array) -> Array:
        deviations: Array = values - self._coarse
        deviations -= self._fine
        return deviations

    def without(self, left_out: IntArray) -> tuple[Array, Array]:
        """Return, for each split and column, how far the mean moves and the variance."""
        return self.less(self.deviations(self._X[left_out]), self.weights[left_out])

    def less(
        self, deviations: Array, weights: Array, squares: Array | None = None
    ) -> tuple[Array, Array]:
        """Do as ``without`` does, given the deviations and weights of the rows to take away.

        For combinations of the columns, pass their summed ``squares`` over all the rows.
        """
        squares = self.squares if squares is None else squares
        total = remaining(self.total, weights.sum(axis=1))[:, None]
        shift = -np.einsum("sr,src->sc", weights, deviations) / total
        squares = squares - np.einsum("sr,src,src->sc", weights, deviations, deviations)
        return shift, squares / total - shift**2


def remaining(total: Array | float, removed: Array) -> Array:
    """Subtract a part from a total weight, giving NaN where next to nothing is left."""
    left = total - removed
    return np.where(left > VANISHING * total, left, np.nan)
