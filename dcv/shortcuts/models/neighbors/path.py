"""The path of nearest neighbours over ``n_neighbors`` and ``weights``.

One search for the most neighbours finds the fewer too, and the weights only change how they vote.
``ties`` searches again for the few queries where that is not so.
"""

from collections.abc import Iterator
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.utils.extmath import weighted_mode

from dcv.core.arrays import Array, BoolArray, FloatArray, IntArray
from dcv.core.rows import count_rows
from dcv.shortcuts.base import Grid, Path, PathSolver, Responses, count, free, one_of, unset
from dcv.shortcuts.models.neighbors.ties import CLOSE, Search


class Neighbors(PathSolver):
    checks_rows = True  # by the fit and its search

    @staticmethod
    def covers(estimator: Any, X: Any, y: Any) -> bool:
        # From half the rows on, "auto" turns to another search, which rounds differently.
        is_few = estimator.n_neighbors < (count_rows(X) or 0) // 2
        return is_few and PathSolver.covers(estimator, X, y)

    def __init__(self, grid: Grid) -> None:
        super().__init__(grid)
        # Any fit could do the search. The most neighbours, weighted, give the audit most to check.
        ranks = [(size, weights == "distance") for size, weights in grid.candidates]
        self._model = grid.fit(ranks.index(max(ranks))).estimator
        self._classes: Any = getattr(self._model, "classes_", None)
        y = np.asarray(grid.y)
        self._targets = y if self._classes is None else np.searchsorted(self._classes, y)

    def responses(self, X: Any, methods: list[str]) -> Iterator[Responses]:
        try:
            search = Search(self._model, self.grid.X, self._targets, X)
        except (TypeError, ValueError):  # each candidate's own fit will say what is wrong with X
            yield from ({} for _ in self.grid.candidates)
            return
        for size, candidates in groupby(self.grid.candidates, itemgetter(0)):
            kinds = [kind for _, kind in candidates]
            is_unsure = self._is_unsure(search, size, kinds, methods)
            distances, targets = search.nearest(size, again=is_unsure)
            for kind in kinds:
                weights = _weights(distances) if kind == "distance" else None
                if self._classes is None:
                    yield {"predict": _means(targets, weights)}
                elif weights is None:
                    yield self._by_count(search, targets, is_unsure)
                else:
                    yield self._by_weight(targets, weights)

    def _is_unsure(
        self, search: Search, size: int, kinds: list[str], methods: list[str]
    ) -> BoolArray:
        """Tell for each query whether the choice or order of tied neighbours could show."""
        is_tied = search.is_tied(size)
        if self._classes is None:
            return is_tied
        distances, codes = search.nearest(size)
        weights: dict[str, Any] = {
            kind: _weights(distances) if kind == "distance" else 1.0 for kind in kinds
        }
        if "predict_proba" not in methods and is_tied.any():
            is_open = search.is_in_last_tie(size)
            is_won = [self._is_won(codes, own, is_open) for own in weights.values()]
            is_tied = is_tied & ~np.all(is_won, axis=0)
        if "distance" not in kinds:
            return is_tied
        # The order of equally near neighbours can tip a close vote, by rounding.
        is_close = _is_close(self._votes(codes, weights["distance"]))
        return np.asarray(is_tied | (is_close & (distances[:, 0] > 0)))

    def _is_won(self, codes: IntArray, weights: Any, is_open: BoolArray) -> BoolArray:
        """Tell for each query whether one class wins, however the open neighbours vote."""
        votes = np.sort(self._votes(codes, weights * ~is_open))
        rival = votes[:, :-1].max(axis=1, initial=0) + (weights * is_open).sum(axis=1, dtype=float)
        return np.asarray(votes[:, -1] > rival * (1 + 1e-6))

    def _by_count(self, search: Search, codes: IntArray, is_unsure: BoolArray) -> Responses:
        size = codes.shape[1]
        shares = self._votes(codes, None) / size
        search.correct_unweighted(shares, size, is_unsure)
        if not _lowest_label_wins_ties() and _is_close(shares).any():
            return {}
        return {"predict": self._classes[shares.argmax(axis=1)], "predict_proba": shares}

    def _by_weight(self, codes: IntArray, weights: Array) -> Responses:
        votes = self._votes(codes, weights)
        winners = votes.argmax(axis=1)
        if (is_close := _is_close(votes)).any():  # predict adds the weights up in another order
            winners[is_close] = weighted_mode(codes[is_close], weights[is_close], axis=1)[0][:, 0]
        shares = votes / votes.sum(axis=1, keepdims=True)
        return {"predict": self._classes[winners], "predict_proba": shares}

    def _votes(self, codes: IntArray, weights: Array | None) -> Array:
        """Add up the neighbours' weights by class, into the shape (n_queries, n_classes)."""
        n_queries, n_classes = len(codes), len(self._classes)
        cells = (codes + n_classes * np.arange(n_queries)[:, None]).ravel()
        flat = None if weights is None else weights.ravel()
        return np.bincount(cells, flat, n_queries * n_classes).reshape(n_queries, n_classes)


def _means(targets: Array, weights: Array | None) -> Array:
    """Average ``targets`` of shape (n_queries, n_neighbours, ...) over the neighbours."""
    if weights is None:
        return np.asarray(targets.mean(axis=1))
    weights = weights[..., None] if targets.ndim == 3 else weights
    return np.asarray((targets * weights).sum(axis=1) / weights.sum(axis=1), np.float64)


def _weights(distances: FloatArray) -> Array:
    """Return inverse distances. If any neighbours are at distance 0, only those have weight."""
    with np.errstate(divide="ignore"):
        weights = 1 / distances
    return np.where(np.isinf(weights[:, :1]), np.isinf(weights), weights)


def _is_close(votes: Array) -> BoolArray:
    """Tell for each query whether two classes have the most votes, up to rounding."""
    contenders = votes >= votes.max(axis=1, keepdims=True) * (1 - CLOSE)
    return np.asarray(contenders.sum(axis=1) > 1)


@cache
def _lowest_label_wins_ties() -> bool:
    """Tell whether scikit-learn gives an exact tie of votes to the first class, in every search."""
    X, y = np.array([[0.0], [1.0]]), np.array([1, 0])
    searches = ("kd_tree", "minkowski"), ("brute", "minkowski"), ("brute", "manhattan")
    return not any(
        KNeighborsClassifier(2, algorithm=algorithm, metric=metric).fit(X, y).predict(X).any()
        for algorithm, metric in searches
    )


_COVERED = {
    "n_neighbors": count,
    "metric": one_of("minkowski", "euclidean", "manhattan", "chebyshev", "cosine", "l1", "l2"),
    "metric_params": unset,
    "p": one_of(1, 2),
    "weights": one_of("uniform", "distance"),
    **free("algorithm leaf_size n_jobs"),
}
PATHS = [
    Path(
        ("n_neighbors", "weights"),
        dict.fromkeys([KNeighborsClassifier, KNeighborsRegressor], _COVERED),
        Neighbors,
        nested=("n_neighbors", "weights"),
    )
]
