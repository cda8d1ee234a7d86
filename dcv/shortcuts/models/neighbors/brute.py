"""Measures each left-out row against all the others, where one index cannot serve every split."""

from typing import Any

import numpy as np

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base import Features, NoShortcut
from dcv.shortcuts.linalg.blocks import lengths, times
from dcv.shortcuts.linalg.column_maps import ColumnMap
from dcv.shortcuts.models.neighbors.indexed import POWERS, SPARE, Nearest

_ROUNDINGS = 8


class BruteSearch:
    """Searches for the cosine or Jaccard distance, or behind steps that combine columns."""

    def __init__(self, features: Features, estimator: Any) -> None:
        self._features, self._metric, column_map = features, estimator.metric, features.column_map
        self._power = float(POWERS.get(estimator.metric, estimator.p))
        if column_map is None:
            X, is_jaccard = features.X, self._metric == "jaccard"
            self._rows = 1.0 * (X != 0) if is_jaccard else _unit_vectors(X.astype(float))
            self._sizes = self._rows.sum(axis=1)
        elif self._metric == "jaccard":
            raise NoShortcut("the Jaccard distance follows a step that shifts the columns")
        else:
            self._rows = column_map.deviations(slice(None))
        self.floats_per_query = self._rows.size if column_map else len(self._rows) // 2

    def nearest(self, left_out: IntArray, k: int) -> Nearest:
        distances, errors = self._measure(left_out)
        np.put_along_axis(distances, left_out[:, None], np.inf, axis=2)
        distances, width = distances.reshape(left_out.size, -1), k + SPARE
        if (missing := width + 1 - distances.shape[1]) > 0:
            distances = np.pad(distances, [(0, 0), (0, missing)], constant_values=np.inf)
        rows = np.argpartition(distances, width, axis=1)[:, : width + 1]
        rows = np.take_along_axis(rows, np.take_along_axis(distances, rows, 1).argsort(axis=1), 1)
        found = np.take_along_axis(distances, rows, axis=1)
        errors = np.repeat(errors, left_out.shape[1])[:, None] + np.zeros(width)
        if self._metric not in ("cosine", "jaccard"):
            # A refit may take a squared distance from squared lengths, whose error is `errors`.
            errors = np.minimum(errors / found[:, :-1], np.sqrt(errors))
        horizon = np.where(np.isfinite(errors[:, 0]), found[:, -1], np.nan)
        rows = np.minimum(rows[:, :-1], len(self._rows) - 1)  # the padding is no row
        return Nearest(rows, found[:, :-1], horizon, errors)

    def _measure(self, left_out: IntArray) -> tuple[Array, Array]:
        """Return distances of shape (n_splits, n_left_out, n_rows), and each split's rounding.

        For a Minkowski distance, that is the error of its square.
        """
        eps = np.full(len(left_out), _ROUNDINGS * self._features.eps)
        if (column_map := self._features.column_map) is not None:
            return self._measure_mapped(column_map, left_out, eps)
        products = times(self._rows[left_out], self._rows.T)
        if self._metric == "cosine":
            return np.maximum(1 - products, 0), eps
        union = self._sizes[left_out][..., None] + self._sizes - products
        return (union - products) / np.maximum(union, 1), np.zeros_like(eps)

    def _measure_mapped(
        self, column_map: ColumnMap, left_out: IntArray, eps: Array
    ) -> tuple[Array, Array]:
        """Do the same in each split's own columns."""
        factors, offsets = column_map.terms(left_out)
        rows = column_map.forward(factors, self._rows[None]) + offsets[:, None]
        norms = lengths(rows)
        rows = _unit_vectors(rows) if self._metric == "cosine" else rows
        queries = np.take_along_axis(rows, left_out[..., None], axis=1)
        if self._metric == "cosine":
            # A refit's rounded means shift all its rows, which turns the shortest one the most.
            means = column_map.forward(abs(factors), abs(column_map.moments.mean)[None, None])
            shift = self._features.mean_eps * lengths(means)[:, 0]
            return np.maximum(1 - queries @ rows.mT, 0), eps + 2 * shift / norms.min(axis=1)
        gaps = rows[:, None] - queries[:, :, None]
        distances = lengths(gaps) if self._power == 2 else np.linalg.norm(gaps, self._power, axis=3)
        return distances, eps * (2 * norms.max(axis=1)) ** 2 * rows.shape[2] ** (self._power < 2)


def _unit_vectors(rows: Array) -> Array:
    sizes = lengths(rows)[..., None]
    return np.asarray(rows / np.where(sizes > 0, sizes, 1))
