"""Nearest neighbours: one search among all the rows, skipping those that a split leaves out."""

from typing import Any

import numpy as np
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base.answers import (
    SINGLE_TOLERANCE,
    TOLERANCE,
    Answer,
    number_risk,
    winners,
    worst,
)
from dcv.shortcuts.base.costs import CALL, ELEMENT, FLOP, Cost, Size
from dcv.shortcuts.base.family import Family, Variation
from dcv.shortcuts.base.parameters import ParamSpec, at_least, count, free, one_of, unset
from dcv.shortcuts.base.problem import Features, Problem
from dcv.shortcuts.linalg.blocks import per_block
from dcv.shortcuts.linalg.moments import EPS
from dcv.shortcuts.models.neighbors.brute import BruteSearch
from dcv.shortcuts.models.neighbors.path import PATHS as PATHS
from dcv.shortcuts.models.neighbors.search import POWERS, Nearest, Search

_ROUNDINGS = 4
_TIED_VOTE_RISK = 0.5
"""The first class wins a tie of whole votes. That is exact, but it is what to audit."""


def _search(features: Features, estimator: Any) -> Search | BruteSearch:
    is_plain = estimator.metric not in ("cosine", "jaccard") and not features.is_combined
    return Search(features, estimator) if is_plain else BruteSearch(features, estimator)


class _Solver:
    def __init__(self, problem: Problem) -> None:
        self._problem, features = problem, problem.features
        self._y = problem.codes[:, None] if problem.classifies else problem.numbers
        self._search = features.once(_search, problem.estimator)
        self._most = max(estimator.n_neighbors for estimator in problem.estimators)
        self._allowed = SINGLE_TOLERANCE if features.dtype is np.float32 else TOLERANCE

    def block_size(self, n_left_out: int) -> int:
        width = self._problem.n_classes if self._problem.classifies else self._y.shape[1]
        return per_block(n_left_out * max(self._most + 16, width, self._search.floats_per_query))

    def answer(self, left_out: IntArray) -> list[Answer]:
        nearest = self._search.nearest(left_out, self._most)
        return [
            self._answer(nearest, estimator.n_neighbors, left_out.shape)
            for estimator in self._problem.estimators
        ]

    def _answer(self, nearest: Nearest, k: int, shape: tuple[int, ...]) -> Answer:
        problem, errors = self._problem, nearest.errors
        weights, spread = self._weights(nearest.distances[:, :k], errors[:, :k])
        y = self._y[nearest.rows[:, :k]]
        vote = self._vote if problem.classifies else self._average
        answer = vote(
            y.reshape(*shape, k, -1), weights.reshape(*shape, k), spread.reshape(*shape, 1)
        )
        risk = worst(self._boundary_risk(nearest, errors, k).reshape(shape))
        return Answer(answer.responses, np.maximum(answer.risk, risk))

    def _boundary_risk(self, nearest: Nearest, errors: Array, k: int) -> Array:
        """Return the risk that a refit picks other neighbours, unless they would say the same."""
        last, margin = nearest.distances[:, k - 1 : k], 2 * (errors + errors[:, k - 1 : k])
        closeness = np.nan_to_num(margin / np.abs(nearest.distances - last), nan=np.inf)
        y = self._y[nearest.rows]
        differs = np.any(y != y[:, k - 1 : k], axis=2)
        is_contested = closeness[:, k:].max(axis=1, keepdims=True) >= 1
        matters = differs & (is_contested | (np.arange(differs.shape[1]) >= k))
        beyond = 2 * margin[:, k - 1] / np.maximum(nearest.horizon - last[:, 0], 0)
        beyond = np.where(np.isfinite(last[:, 0]), beyond, np.nan)
        return np.asarray(np.maximum(np.where(matters, closeness, 0).max(axis=1), beyond))

    def _weights(self, distances: Array, errors: Array) -> tuple[Array, Array]:
        """Weights that add up to 1 or are all 1, and the error in the weights of each query."""
        if self._problem.estimator.weights != "distance":
            return np.ones_like(distances), np.zeros(len(distances))
        is_twin = distances == 0
        weights = np.where(is_twin[:, :1], is_twin, 1 / distances)
        weights /= weights.sum(axis=1, keepdims=True)
        # Each 1 / d has the relative error of d, and their sum has the weighted mean of those;
        # hence the factor 2.
        relative = np.where(errors > 0, errors / distances, 0)
        return weights, 2 * (weights * relative).sum(axis=1) + _ROUNDINGS * EPS

    def _vote(self, codes: Array, weights: Array, spread: Array) -> Answer:
        problem, n_queries = self._problem, spread.size
        cells = codes.reshape(n_queries, -1) + problem.n_classes * np.arange(n_queries)[:, None]
        votes = np.bincount(cells.ravel(), weights.ravel(), n_queries * problem.n_classes)
        votes = votes.reshape(*codes.shape[:2], -1)
        labels, risk = winners(problem, votes, spread)
        if problem.estimator.weights != "distance":
            risk = np.where(np.isnan(risk), _TIED_VOTE_RISK, 0)
        responses = {"predict": labels, "predict_proba": votes / votes.sum(axis=2, keepdims=True)}
        return Answer(responses, np.maximum(risk, worst(spread) / self._allowed))

    def _average(self, y: Array, weights: Array, spread: Array) -> Answer:
        problem = self._problem
        values = np.einsum("srko,srk->sro", y, weights) / weights.sum(axis=2, keepdims=True)
        # The errors in the weights add up to zero, so only the range of y counts.
        errors = spread * np.ptp(y, axis=2) + EPS * np.abs(y).max(axis=2)
        risk = number_risk(problem, values, errors, self._allowed)
        if problem.estimator.weights != "distance" and problem.target.values.dtype == np.float32:
            values = values.astype(np.float32)
        return Answer({"predict": problem.shaped(values, keeps_column=True)}, risk)


def _cost(size: Size) -> Cost:
    n, p, m = size.rows, size.columns, size.left_out
    query = n * (ELEMENT + 2 * p * FLOP) if p > 8 else 2e-5
    fit = n * p * ELEMENT * ((10 if size.scaled else 0) + (4 if p > 15 else 100))
    measure = 20 * (p + 30 * size.models) * 4 * ELEMENT
    measure += (
        (size.combined or (size.scaled and size.estimator.metric == "cosine")) * n * p * 5 * ELEMENT
    )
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
