"""The path of nearest neighbours over ``n_neighbors`` and ``weights``.

One search for the most neighbours finds the fewer too, and the weights only change how they vote.
A candidate is left to its own fit if a tie could decide: between equally near neighbours of which
it takes only some, or between the votes of two classes.
"""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from dcv.core.arrays import Array, BoolArray, FloatArray
from dcv.core.rows import count_rows
from dcv.shortcuts.base import Grid, Path, PathSolver, Responses, count, free, one_of, unset

_TIE = 1e-9  # distances with a smaller relative gap count as equal
_SPARE = 8  # neighbours sought beyond the last, to see where its ties end


class Neighbors(PathSolver):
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

    def responses(self, X: Any, methods: list[str]) -> Iterator[Responses]:
        model, y = self._model, np.asarray(self.grid.y)
        distances, found = model.kneighbors(X, min(model.n_neighbors + _SPARE, len(y)))
        classes = getattr(model, "classes_", None)
        targets = (y if classes is None else np.searchsorted(classes, y))[found]
        is_unsure = _tie_matters(distances, targets)
        streams: dict[str, Iterator[Responses]] = {}
        for kind in {kind for _, kind in self.grid.candidates}:
            sizes = [size for size, own in self.grid.candidates if own == kind]
            weights = _weights(distances) if kind == "distance" else None
            if classes is None:
                streams[kind] = _means(targets, weights, sizes)
            else:
                streams[kind] = _votes(targets, weights, sizes, classes)
        for size, kind in self.grid.candidates:
            responses = next(streams[kind])
            yield {} if is_unsure[size - 1] else responses


def _votes(
    codes: Array, weights: Array | None, sizes: list[int], classes: Array
) -> Iterator[Responses]:
    """Yield a classifier's responses for each of the ascending numbers of neighbours."""
    rows, votes = np.arange(len(codes)), np.zeros((len(codes), len(classes)))
    for start, stop in pairwise([0, *sizes]):
        for column in range(start, stop):
            votes[rows, codes[:, column]] += 1 if weights is None else weights[:, column]
        shares = votes / votes.sum(axis=1, keepdims=True)
        if (weights is None and _lowest_label_wins_ties()) or not _has_close_vote(shares):
            yield {"predict": classes[votes.argmax(axis=1)], "predict_proba": shares}
        else:
            yield {}


def _means(targets: Array, weights: Array | None, sizes: list[int]) -> Iterator[Responses]:
    """Yield a regressor's responses. ``targets`` has the shape (n_queries, n_neighbours, ...)."""
    for size in sizes:
        if weights is None:
            yield {"predict": targets[:, :size].mean(axis=1)}
        else:
            own = weights[:, :size, None] if targets.ndim == 3 else weights[:, :size]
            means = (targets[:, :size] * own).sum(axis=1) / own.sum(axis=1)
            yield {"predict": means.astype(np.float64)}


def _tie_matters(distances: FloatArray, targets: Array) -> BoolArray:
    """Tell for each k from 1 up whether, in any query, it splits a tie of differing targets."""
    tied = np.diff(distances, axis=1) <= _TIE * distances[:, 1:]
    starts = np.column_stack([np.ones(len(tied), bool), ~tied])
    runs = np.cumsum(starts).reshape(starts.shape)
    differ = (targets[:, 1:] != targets[:, :-1]).reshape(*tied.shape, -1).any(axis=2)
    is_mixed = np.zeros(runs[-1, -1] + 1, bool)
    is_mixed[runs[:, 1:][tied & differ]] = True
    is_mixed[runs[:, -1]] = True  # it may go on among rows that were not sought
    return np.asarray((tied & is_mixed[runs[:, 1:]]).any(axis=0))


def _weights(distances: FloatArray) -> Array:
    """Return inverse distances. If any neighbours are at distance 0, only those have weight."""
    with np.errstate(divide="ignore"):
        weights = 1 / distances
    return np.where(np.isinf(weights[:, :1]), np.isinf(weights), weights)


def _has_close_vote(shares: FloatArray) -> bool:
    contenders = shares >= shares.max(axis=1, keepdims=True) - 1e-6
    return bool(contenders.sum() > len(shares))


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
    )
]
