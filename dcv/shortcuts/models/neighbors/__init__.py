"""Nearest neighbours: one search among all the rows, skipping those that a split leaves out.

``indexed`` searches one index for all the splits, and ``brute`` measures every pair where no index
can serve. This module turns the neighbours into votes or means. A split is refitted if rounding
could give a refit other neighbours that matter: see equations (10.1) to (10.4) of
docs/internals/mathematics.md. ``path`` answers a grid over ``n_neighbors`` from one fit.
"""

from typing import Any

import numpy as np
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base import (
    CALL,
    ELEMENT,
    FLOP,
    SINGLE_TOLERANCE,
    TOLERANCE,
    Answer,
    Cost,
    Family,
    Features,
    ParamSpec,
    Problem,
    Size,
    Variation,
    at_least,
    count,
    free,
    number_risk,
    one_of,
    unset,
    winners,
    worst,
)
from dcv.shortcuts.linalg.blocks import per_block
from dcv.shortcuts.linalg.moments import EPS
from dcv.shortcuts.models.neighbors.brute import BruteSearch
from dcv.shortcuts.models.neighbors.indexed import POWERS, IndexedSearch, Nearest
from dcv.shortcuts.models.neighbors.path import PATHS as PATHS

_ROUNDINGS = 4
_TIED_VOTE_RISK = 0.5
"""The first class wins a tie of equal votes. That is exact, but the audit should pick it first."""


def _search(features: Features, estimator: Any) -> IndexedSearch | BruteSearch:
    has_index = estimator.metric not in ("cosine", "jaccard") and not features.is_combined
    return IndexedSearch(features, estimator) if has_index else BruteSearch(features, estimator)


class _Solver:
    def __init__(self, problem: Problem) -> None:
        self._problem, features = problem, problem.features
        self._y = problem.codes[:, None] if problem.classifies else problem.numbers
        self._search = features.once(_search, problem.estimator)
        self._largest_k = max(estimator.n_neighbors for estimator in problem.estimators)
        self._allowed = SINGLE_TOLERANCE if features.dtype is np.float32 else TOLERANCE

    def block_size(self, n_left_out: int) -> int:
        width = self._problem.n_classes if self._problem.classifies else self._y.shape[1]
        return per_block(
            n_left_out * max(self._largest_k + 16, width, self._search.floats_per_query)
        )

    def answer(self, left_out: IntArray) -> list[Answer]:
        nearest = self._search.nearest(left_out, self._largest_k)
        return [
            self._answer(nearest, estimator.n_neighbors, left_out.shape)
            for estimator in self._problem.estimators
        ]

    def _answer(self, nearest: Nearest, k: int, shape: tuple[int, ...]) -> Answer:
        """Answer from the k nearest. ``shape`` is (n_splits, n_left_out)."""
        weights, weight_errors = self._weights(nearest.distances[:, :k], nearest.errors[:, :k])
        y = self._y[nearest.rows[:, :k]]
        combine = self._vote if self._problem.classifies else self._average
        answer = combine(
            y.reshape(*shape, k, -1), weights.reshape(*shape, k), weight_errors.reshape(*shape, 1)
        )
        risk = worst(self._boundary_risk(nearest, k).reshape(shape))
        return Answer(answer.responses, np.maximum(answer.risk, risk))

    def _boundary_risk(self, nearest: Nearest, k: int) -> Array:
        """Return each query's risk (10.3) that a refit picks other neighbours with another y."""
        kth = np.s_[:, k - 1 : k]
        last, errors = nearest.distances[kth], 2 * (nearest.errors + nearest.errors[kth])
        swap_risks = np.nan_to_num(errors / np.abs(nearest.distances - last), nan=np.inf)
        y = self._y[nearest.rows]
        differs = np.any(y != y[kth], axis=2)
        # The order within the k nearest counts only if a row from outside may get in.
        is_contested = swap_risks[:, k:].max(axis=1, keepdims=True) >= 1
        matters = differs & (is_contested | (np.arange(differs.shape[1]) >= k))
        unseen_risk = 2 * errors[:, k - 1] / np.maximum(nearest.horizon - last[:, 0], 0)
        unseen_risk = np.where(np.isfinite(last[:, 0]), unseen_risk, np.nan)
        return np.asarray(np.maximum(np.where(matters, swap_risks, 0).max(axis=1), unseen_risk))

    def _weights(self, distances: Array, errors: Array) -> tuple[Array, Array]:
        """Return the weights, which add up to 1 or are all 1, and each query's error (10.4)."""
        if self._problem.estimator.weights != "distance":
            return np.ones_like(distances), np.zeros(len(distances))
        is_duplicate = distances == 0  # if a query has duplicates, only those count
        weights = np.where(is_duplicate[:, :1], is_duplicate, 1 / distances)
        weights /= weights.sum(axis=1, keepdims=True)
        # Each 1 / d has the relative error of d, and their sum has the weighted mean of those;
        # hence the factor 2.
        relative = np.where(errors > 0, errors / distances, 0)
        return weights, 2 * (weights * relative).sum(axis=1) + _ROUNDINGS * EPS

    def _vote(self, codes: Array, weights: Array, weight_errors: Array) -> Answer:
        """Count the votes of classes of shape (n_splits, n_left_out, k, 1)."""
        problem, n_queries = self._problem, weight_errors.size
        cells = codes.reshape(n_queries, -1) + problem.n_classes * np.arange(n_queries)[:, None]
        votes = np.bincount(cells.ravel(), weights.ravel(), n_queries * problem.n_classes)
        votes = votes.reshape(*codes.shape[:2], -1)
        labels, risk = winners(problem, votes, weight_errors)
        if problem.estimator.weights != "distance":
            risk = np.where(np.isnan(risk), _TIED_VOTE_RISK, 0)
        responses = {"predict": labels, "predict_proba": votes / votes.sum(axis=2, keepdims=True)}
        return Answer(responses, np.maximum(risk, worst(weight_errors) / self._allowed))

    def _average(self, y: Array, weights: Array, weight_errors: Array) -> Answer:
        """Average targets of shape (n_splits, n_left_out, k, n_outputs)."""
        problem = self._problem
        values = np.einsum("srko,srk->sro", y, weights) / weights.sum(axis=2, keepdims=True)
        # The errors in the weights add up to zero, so only the range of y counts.
        errors = weight_errors * np.ptp(y, axis=2) + EPS * np.abs(y).max(axis=2)
        risk = number_risk(problem, values, errors, self._allowed)
        if problem.estimator.weights != "distance" and problem.target.values.dtype == np.float32:
            values = values.astype(np.float32)
        return Answer({"predict": problem.shaped(values, keeps_column=True)}, risk)


def _cost(size: Size) -> Cost:
    n, p, m = size.rows, size.columns, size.left_out
    query = n * (ELEMENT + 2 * p * FLOP) if p > 8 else 2e-5
    fit = n * p * ELEMENT * ((10 if size.scaled else 0) + (4 if p > 15 else 100))
    measure = 20 * (p + 30 * size.models) * 4 * ELEMENT
    if size.combined or (size.scaled and size.estimator.metric == "cosine"):
        measure += n * p * 5 * ELEMENT
    return Cost(2 * CALL + fit + m * query, 2 * CALL + 2 * fit, m * (1.5 * query + measure))


_COVERED: ParamSpec = {
    "n_neighbors": count,
    "weights": one_of("uniform", "distance", None),
    "metric": one_of("minkowski", "cosine", "jaccard", *POWERS),
    "p": at_least(1),
    "metric_params": unset,
    **free("algorithm leaf_size n_jobs"),
}

FAMILY = Family(
    "one neighbour search",
    {KNeighborsClassifier: _COVERED, KNeighborsRegressor: _COVERED},
    _Solver,
    _cost,
    accepts=Variation.LINEAR_MAPS,
    sparse_level="exact",
    varies="n_neighbors",
)
