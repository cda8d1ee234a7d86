"""Nearest neighbours: one search for the most neighbours finds the fewer too."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from dcv.core.arrays import Array, BoolArray, FloatArray
from dcv.core.rows import count_rows
from dcv.shortcuts.base.family import Path, PathSolver, Responses
from dcv.shortcuts.base.parameters import count, free, one_of, unset

_TIE = 1e-9
_SPARE = 8  # neighbours sought beyond the last, to see where its ties end


class Neighbors(PathSolver):
    @staticmethod
    def covers(estimator: Any, X: Any, y: Any) -> bool:
        # From half the rows on, "auto" turns to another search, which rounds differently.
        is_few = estimator.n_neighbors < (count_rows(X) or 0) // 2
        return is_few and PathSolver.covers(estimator, X, y)

    def responses(self, X: Any, methods: list[str]) -> Iterator[Responses]:
        model = self.largest.estimator
        distances, found = model.kneighbors(X, min(self.values[-1] + _SPARE, model.n_samples_fit_))
        classes, y = getattr(model, "classes_", None), np.asarray(self.largest.y)
        targets = (y if classes is None else np.searchsorted(classes, y))[found]
        is_unsure = _tie_matters(distances, targets)
        weights = _weights(distances) if model.weights == "distance" else None
        answers: Iterator[Responses]
        if classes is None:
            answers = ({"predict": _mean(targets, weights, size)} for size in self.values)
        else:
            answers = self._votes(targets, weights, classes)
        for size, responses in zip(self.values, answers, strict=True):
            yield {} if is_unsure[size - 1] else responses

    def _votes(self, codes: Array, weights: Array | None, classes: Array) -> Iterator[Responses]:
        rows, wanted = np.arange(len(codes)), set(self.values)
        votes = np.zeros((len(codes), len(classes)))
        for column in range(self.values[-1]):
            votes[rows, codes[:, column]] += 1 if weights is None else weights[:, column]
            if column + 1 not in wanted:
                continue
            shares = votes / votes.sum(axis=1, keepdims=True)
            if (weights is None and _lowest_label_wins_ties()) or not _has_close_vote(shares):
                yield {"predict": classes[votes.argmax(axis=1)], "predict_proba": shares}
            else:
                yield {}


def _tie_matters(distances: FloatArray, targets: Array) -> BoolArray:
    """Tell for each count whether it parts equally near neighbours whose targets may differ."""
    tied = np.diff(distances, axis=1) <= _TIE * distances[:, 1:]
    starts = np.column_stack([np.ones(len(tied), bool), ~tied])
    runs = np.cumsum(starts).reshape(starts.shape)
    differ = (targets[:, 1:] != targets[:, :-1]).reshape(*tied.shape, -1).any(axis=2)
    is_mixed = np.zeros(runs[-1, -1] + 1, bool)
    is_mixed[runs[:, 1:][tied & differ]] = True
    is_mixed[runs[:, -1]] = True  # it may go on among rows that were not sought
    return np.asarray((tied & is_mixed[runs[:, 1:]]).any(axis=0))


def _weights(distances: FloatArray) -> Array:
    """Inverse distances; neighbours at no distance share all the weight."""
    with np.errstate(divide="ignore"):
        weights = 1 / distances
    return np.where(np.isinf(weights[:, :1]), np.isinf(weights), weights)


def _mean(targets: Array, weights: Array | None, size: int) -> Any:
    if weights is None:
        return targets[:, :size].mean(axis=1)
    weights = weights[:, :size, None] if targets.ndim == 3 else weights[:, :size]
    return ((targets[:, :size] * weights).sum(axis=1) / weights.sum(axis=1)).astype(np.float64)


def _has_close_vote(shares: FloatArray) -> bool:
    contenders = shares >= shares.max(axis=1, keepdims=True) - 1e-6
    return bool(contenders.sum() > len(shares))


@cache
def _lowest_label_wins_ties() -> bool:
    """Whole votes tie exactly, so scikit-learn's rule decides; try it on each way of searching."""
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
        "n_neighbors",
        dict.fromkeys([KNeighborsClassifier, KNeighborsRegressor], _COVERED),
        Neighbors,
    )
]
