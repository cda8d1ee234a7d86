"""Computes a split's kernel by matrix products."""

from typing import Any

import numpy as np

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base import Features
from dcv.shortcuts.linalg.moments import EPS

_MAX_ROWS_FOR_GRAM = 5000


class Points:
    """Holds all the rows, shape (n_rows, n_columns), as the steps of a split leave them.

    If all the splits share them, and they are not too many, their Gram matrix is computed once.
    """

    def __init__(self, rows: Array, is_shared: bool) -> None:
        self.rows = np.asarray(rows, np.float64)
        self.squares, self.sums = np.einsum("rc,rc->r", self.rows, self.rows), self.rows.sum(axis=1)
        is_kept = is_shared and len(rows) <= _MAX_ROWS_FOR_GRAM
        self._gram = self.rows @ self.rows.T if is_kept else None

    @classmethod
    def shared(cls, features: Features) -> "Points":
        """Return the rows as the steps fitted on all of them leave them."""
        column_map = features.column_map
        return cls(features.X if column_map is None else column_map.columns(), is_shared=True)

    @classmethod
    def of_split(cls, features: Features, left_out: IntArray) -> "Points":
        if (column_map := features.column_map) is None:
            return features.once(cls.shared)
        factors, offsets = column_map.terms(left_out[None])
        rows = column_map.forward(factors, features.once(_deviations))[0]
        return cls(np.add(rows, offsets, out=rows), is_shared=False)

    def products(self, which: IntArray | slice) -> Array:
        """Return the inner products of these rows with all the rows, in a new array."""
        kept, numbers = self._gram, np.arange(len(self.rows))[which]
        values = self.rows[which] @ self.rows.T if kept is None else kept[numbers]
        # libsvm breaks ties by the diagonal, so equal rows must not be rounded differently there.
        values[np.arange(len(numbers)), numbers] = self.squares[which]
        return np.asarray(values)


class Kernel:
    """The kernel of an estimator that is fitted on the rows ``train``, which set its gamma.

    ``is_sure`` is False if cancellation would leave too few digits to match a refit.
    """

    def __init__(self, estimator: Any, points: Points, train: IntArray) -> None:
        self._estimator, self._points, width = estimator, points, points.rows.shape[1]
        self.gamma, mean_square = estimator.gamma, points.squares[train].mean() / width
        self.is_sure = bool(np.isfinite(points.squares).all())
        if self.gamma in ("auto", None):
            self.gamma = 1 / width
        elif self.gamma == "scale":
            variance = mean_square - (points.sums[train].mean() / width) ** 2
            self.is_sure &= bool(variance > 1e-6 * mean_square)
            self.gamma = 1 / (width * variance)
        # A squared distance is taken from squared lengths, here and in libsvm.
        self.is_sure &= estimator.kernel != "rbf" or EPS * self.gamma * points.squares.max() < 1e-11

    def rows(self, which: IntArray | slice) -> Array:
        """Return these rows of the kernel matrix, shape (n_chosen, n_rows)."""
        estimator, values = self._estimator, self._points.products(which)
        if estimator.kernel == "poly":
            return np.asarray((self.gamma * values + estimator.coef0) ** estimator.degree)
        if estimator.kernel == "rbf":  # exp(2 gamma (a'b - |a|² / 2 - |b|² / 2)), in place
            halves = self._points.squares / 2
            values -= halves
            values -= halves[which, None]
            values *= 2 * self.gamma
            np.exp(values, out=values)
        return values


def _deviations(features: Features) -> Array:
    return features.shared.deviations(slice(None))[None]
