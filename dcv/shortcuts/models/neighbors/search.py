"""The nearest training rows of left-out rows, from one index of all the rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base.problem import Features
from dcv.shortcuts.linalg.blocks import lengths, per_block
from dcv.shortcuts.linalg.moments import EPS

POWERS = {"euclidean": 2, "l2": 2, "manhattan": 1, "l1": 1, "cityblock": 1, "chebyshev": np.inf}
_ROUNDINGS = 4
_MOST_COLUMNS_FOR_A_TREE = 15
SPARE = 8
"""Neighbours found beyond the last that is needed, to see who ties with it."""


@dataclass(frozen=True, eq=False)
class Nearest:
    """For each query, training rows in order of distance. No other is nearer than ``horizon``."""

    rows: IntArray
    distances: Array
    horizon: Array
    errors: Array
    """This is how far a refit's distances may be from these."""


class Search:
    """Finds candidates as all the rows are scaled, then measures them as the split's are."""

    def __init__(self, features: Features, estimator: Any) -> None:
        self.power = float(POWERS.get(estimator.metric, estimator.p))
        self._features, self._algorithm = features, estimator.algorithm
        self.floats_per_query = features.X.shape[1] // 8
        self._scale = 1.0 if features.scaling is None else features.scaling.scale
        points = features.moments.deviations(features.X) / self._scale
        self._index = NearestNeighbors(p=self.power).fit(points)
        self._points, self._lengths = points, lengths(points)

    def nearest(self, left_out: IntArray, k: int) -> Nearest:
        """Search for every left-out row in turn. Where a search cannot end, the horizon says so."""
        n_rows, queries = len(self._points), left_out.ravel()
        splits = np.repeat(np.arange(len(left_out)), left_out.shape[1])
        stretch = self._stretch(left_out)
        shape = len(queries), k + SPARE
        found = Nearest(
            np.zeros(shape, np.intp),
            np.full(shape, np.inf),
            np.zeros(len(queries)),
            np.zeros(shape),
        )
        cells = splits * n_rows + queries
        pending = np.flatnonzero(np.all(np.isfinite(stretch), axis=1)[splits])
        width = (k + SPARE + 1) * n_rows // (n_rows - left_out.shape[1])
        while len(pending):
            width = min(width, n_rows)
            for part in np.array_split(pending, -(-len(pending) // per_block(width))):
                self._look(queries[part], splits[part], width, cells, stretch, found, part)
            is_open = ~(found.distances[pending, k - 1] < found.horizon[pending])
            pending, width = pending[is_open & (width < n_rows)], 4 * width
        found.errors[:] = self._errors(queries, found.distances, k, n_rows - left_out.shape[1])
        return found

    def _errors(self, queries: IntArray, distances: Array, k: int, n_train: int) -> Array:
        """Estimate how far a refit's distances may be from these."""
        features = self._features
        points = features.X[queries] - features.origin
        if features.scaling is not None:
            points /= features.scaling.scale
        distances = np.where(np.isfinite(distances), distances, 0)
        size = np.linalg.norm(points, self.power, axis=1)[:, None] + distances
        # Scaling rounds every coordinate, but equal rows stay equal.
        # A difference of coordinates then errs by eps times their size, and not its own.
        rounded = distances if features.scaling is None else size * (distances > 0)
        errors = _ROUNDINGS * features.eps * rounded
        if self._takes_distances_from_lengths(k, n_train):
            # In |a|² - 2 a'b + |b|² the terms add up to at most (|a| + |b|)². An error e in a
            # squared distance d² moves d by at most e / d, and at most sqrt(e).
            squared = _ROUNDINGS * EPS * (lengths(points)[:, None] + size) ** 2
            errors += np.minimum(squared / distances, np.sqrt(squared))
        return np.asarray(errors)

    def _takes_distances_from_lengths(self, k: int, n_train: int) -> bool:
        """Tell whether a refit may search by brute force, with its quick Euclidean distance."""
        algorithm, columns = self._algorithm, self._features.X.shape[1]
        suits_a_tree = columns <= _MOST_COLUMNS_FOR_A_TREE and k < n_train // 2
        is_brute = (
            self._features.is_sparse
            or algorithm == "brute"
            or (algorithm == "auto" and not suits_a_tree)
        )
        return is_brute and self.power == 2

    def _stretch(self, left_out: IntArray) -> Array:
        scaling = self._features.scaling
        return np.ones((len(left_out), 1)) if scaling is None else scaling.ratios(left_out) ** -0.5

    def _look(
        self,
        queries: IntArray,
        splits: IntArray,
        width: int,
        cells: IntArray,
        stretch: Array,
        found: Nearest,
        at: IntArray,
    ) -> None:
        n_rows, kept = len(self._points), found.rows.shape[1]
        rough, rows = self._index.kneighbors(self._points[queries], width)
        distances = self._distances(queries, rows, stretch[splits] / self._scale)
        distances[np.isin(splits[:, None] * n_rows + rows, cells)] = np.inf
        order = np.argsort(distances, axis=1, kind="stable")[:, : kept + 1]
        rows, distances = (np.take_along_axis(each, order, axis=1) for each in (rows, distances))
        found.rows[at, :width], found.distances[at, :width] = rows[:, :kept], distances[:, :kept]
        # The index may take squared distances from squared lengths, and lose digits by it.
        doubt = 16 * EPS * (2 * self._lengths[queries] + rough[:, -1]) ** 2
        unseen = np.sqrt(np.maximum(rough[:, -1] ** 2 - doubt, 0)) * stretch[splits].min(axis=1)
        dropped = distances[:, kept] if width > kept else np.inf
        found.horizon[at] = np.minimum(unseen if width < n_rows else np.inf, dropped)

    def _distances(self, queries: IntArray, rows: IntArray, factors: Array) -> Array:
        X, distances = self._features.X, np.empty(rows.shape)
        step = per_block(rows.shape[1] * X.shape[1])
        for part in (slice(start, start + step) for start in range(0, len(rows), step)):
            gaps = np.subtract(X[rows[part]], X[queries[part], None], dtype=np.float64)
            distances[part] = np.linalg.norm(gaps * factors[part, None], self.power, axis=2)
        return distances
