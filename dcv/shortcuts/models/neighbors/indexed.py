"""Finds the nearest training rows of left-out rows, from one index of all the rows.

Behind a scaler each split has its own distance. The index, in the scale of all the rows, proposes
candidates, and they are measured again in the split's scale. Equation (10.1) of
docs/internals/mathematics.md bounds how near any other row can be.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base import Features
from dcv.shortcuts.linalg.blocks import lengths, per_block
from dcv.shortcuts.linalg.moments import EPS

POWERS = {"euclidean": 2, "l2": 2, "manhattan": 1, "l1": 1, "cityblock": 1, "chebyshev": np.inf}
"""The order of the Minkowski norm that each name stands for."""
_ROUNDINGS = 4
MAX_COLUMNS_FOR_A_TREE = 15
SPARE = 8
"""Neighbours found beyond the last that is needed, to see which rows tie with it."""


@dataclass(frozen=True, eq=False)
class Nearest:
    """Holds each query's nearest training rows, in order. A query is a left-out row.

    The arrays have shape (n_queries, k + SPARE), and a distance is infinite where the rows ran out.
    """

    rows: IntArray
    distances: Array
    horizon: Array
    """No row that is not listed is nearer than this. Shape (n_queries,)."""
    errors: Array
    """How far a refit's distances may be from these."""


class IndexedSearch:
    """Searches for a Minkowski distance, on columns that splits at most shift and scale."""

    def __init__(self, features: Features, estimator: Any) -> None:
        self._power = float(POWERS.get(estimator.metric, estimator.p))
        self._features, self._algorithm = features, estimator.algorithm
        self.floats_per_query = features.X.shape[1] // 8
        self._scale = 1.0 if features.scaling is None else features.scaling.scale
        points = features.moments.deviations(features.X) / self._scale
        self._index = NearestNeighbors(p=self._power).fit(points)
        self._points, self._lengths = points, lengths(points)

    def nearest(self, left_out: IntArray, k: int) -> Nearest:
        """Search among ever more candidates, until each k-th neighbour is inside its horizon."""
        n_rows, queries = len(self._points), left_out.ravel()
        ratios = self._scale_ratios(left_out)
        zeros = np.zeros((len(queries), k + SPARE))
        found = Nearest(zeros.astype(np.intp), zeros + np.inf, np.zeros(len(queries)), zeros)
        pending = np.flatnonzero(np.isfinite(ratios).all(axis=1).repeat(left_out.shape[1]))
        n_candidates = (k + SPARE + 1) * n_rows // (n_rows - left_out.shape[1])
        while len(pending):
            n_candidates = min(n_candidates, n_rows)
            for part in np.array_split(pending, -(-len(pending) // per_block(n_candidates))):
                self._search_once(left_out, part, n_candidates, ratios, found)
            is_open = ~(found.distances[pending, k - 1] < found.horizon[pending])
            pending, n_candidates = pending[is_open & (n_candidates < n_rows)], 4 * n_candidates
        found.errors[:] = self._errors(queries, found.distances, k, n_rows - left_out.shape[1])
        return found

    def _errors(self, queries: IntArray, distances: Array, k: int, n_train: int) -> Array:
        """Estimate how far a refit's distances may be from these; see equation (10.2)."""
        features = self._features
        points = features.X[queries] - features.origin
        if features.scaling is not None:
            points /= features.scaling.scale
        distances = np.where(np.isfinite(distances), distances, 0)
        size = np.linalg.norm(points, self._power, axis=1)[:, None] + distances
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
        suits_a_tree = columns <= MAX_COLUMNS_FOR_A_TREE and k < n_train // 2
        is_brute = (
            self._features.is_sparse
            or algorithm == "brute"
            or (algorithm == "auto" and not suits_a_tree)
        )
        return is_brute and self._power == 2

    def _scale_ratios(self, left_out: IntArray) -> Array:
        """Return each column's scale on all the rows over that in each split."""
        scaling = self._features.scaling
        return np.ones((len(left_out), 1)) if scaling is None else scaling.ratios(left_out) ** -0.5

    def _search_once(
        self, left_out: IntArray, at: IntArray, n_candidates: int, ratios: Array, found: Nearest
    ) -> None:
        """Fill in ``found`` for the queries at these positions of the flattened ``left_out``."""
        n_rows, n_kept = len(self._points), found.rows.shape[1]
        queries, splits = left_out.ravel()[at], at // left_out.shape[1]
        in_index, rows = self._index.kneighbors(self._points[queries], n_candidates)
        distances = self._distances(queries, rows, ratios[splits] / self._scale)
        # A pair of a split and a row is coded as one number.
        skipped = np.arange(len(left_out))[:, None] * n_rows + left_out
        distances[np.isin(splits[:, None] * n_rows + rows, skipped)] = np.inf
        order = np.argsort(distances, axis=1, kind="stable")[:, : n_kept + 1]
        rows, distances = (np.take_along_axis(each, order, axis=1) for each in (rows, distances))
        found.rows[at, :n_candidates] = rows[:, :n_kept]
        found.distances[at, :n_candidates] = distances[:, :n_kept]
        # The index may take squared distances from squared lengths, and lose digits by it.
        farthest = in_index[:, -1]
        rounding = 16 * EPS * (2 * self._lengths[queries] + farthest) ** 2
        unseen = np.sqrt(np.maximum(farthest**2 - rounding, 0)) * ratios[splits].min(axis=1)
        dropped = distances[:, n_kept] if n_candidates > n_kept else np.inf
        found.horizon[at] = np.minimum(unseen if n_candidates < n_rows else np.inf, dropped)

    def _distances(self, queries: IntArray, rows: IntArray, factors: Array) -> Array:
        """Return each query's distance from its ``rows``, with its own factor for each column."""
        X, distances = self._features.X, np.empty(rows.shape)
        step = per_block(rows.shape[1] * X.shape[1])
        for part in (slice(start, start + step) for start in range(0, len(rows), step)):
            gaps = np.subtract(X[rows[part]], X[queries[part], None], dtype=np.float64)
            distances[part] = np.linalg.norm(gaps * factors[part, None], self._power, axis=2)
        return distances
