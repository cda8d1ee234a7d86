"""Computes a split's kernel by matrix products."""

from typing import Any

import numpy as np

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base.problem import Features
from dcv.shortcuts.linalg.moments import EPS

_MOST_KEPT_ROWS = 5000


class Points:
    """Holds all the rows as some steps leave them, and any inner products that serve often."""

    def __init__(self, rows: Array, is_shared: bool) -> None:
        self.rows = np.asarray(rows, np.float64)
        self.squares, self.sums = np.einsum("rc,rc->r", self.rows, self.rows), self.rows.sum(axis=1)
        is_kept = is_shared and len(rows) <= _MOST_KEPT_ROWS
        self._products = self.rows @ self.rows.T if is_kept else None

    @classmethod
    def shared(cls, features: Features) -> "Points":
        return cls(
            features.X if features.column_map is None else features.column_map.columns(), True
        )

    @classmethod
    def of_split(cls, features: Features, left_out: IntArray) -> "Points":
        if (column_map := features.column_map) is None:
            return features.once(cls.shared)
        factors, offsets = column_map.terms(left_out[None])
        rows = column_map.forward(factors, features.once(_deviations))[0]
        return cls(np.add(rows, offsets, out=rows), False)

    def products(self, some: IntArray | slice) -> Array:
        """Return the inner products of some rows with all of them, in an array of its own."""
        kept, numbers = self._products, np.arange(len(self.rows))[some]
        values = self.rows[some] @ self.rows.T if kept is None else kept[numbers]
        # libsvm breaks ties by the diagonal, so equal rows must not be rounded differently there.
        values[np.arange(len(numbers)), numbers] = self.squares[some]
        return np.asarray(values)


class Kernel:
    """Is the kernel of an estimator that is fitted on the rows ``train``."""

    def __init__(self, estimator: Any, points: Points, train: IntArray) -> None:
        self._estimator, self._points, width = estimator, points, points.rows.shape[1]
        self.gamma, size = estimator.gamma, points.squares[train].mean() / width
        self.is_sure = bool(np.isfinite(points.squares).all())
        if self.gamma in ("auto", None):
            self.gamma = 1 / width
        elif self.gamma == "scale":
            variance = size - (points.sums[train].mean() / width) ** 2
            self.is_sure &= bool(variance > 1e-6 * size)
            self.gamma = 1 / (width * variance)
        # A squared distance is taken from squared lengths, here and in libsvm.
        self.is_sure &= estimator.kernel != "rbf" or EPS * self.gamma * points.squares.max() < 1e-11

    def rows(self, some: IntArray | slice) -> Array:
        estimator, values = self._estimator, self._points.products(some)
        if estimator.kernel == "poly":
            return np.asarray((self.gamma * values + estimator.coef0) ** estimator.degree)
        if estimator.kernel == "rbf":
            halves = self._points.squares / 2
            values -= halves
            values -= halves[some, None]
            values *= 2 * self.gamma
            np.exp(values, out=values)
        return values


def _deviations(features: Features) -> Array:
    return features.shared.deviations(slice(None))[None]
