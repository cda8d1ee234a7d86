"""Metrics that are a function of a few means, so that a resample costs a matrix product."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from dcv.core.arrays import Array
from dcv.scoring.metric import Metric
from dcv.scoring.one_class import name_and_class
from dcv.scoring.predictions import Predictions


@dataclass(frozen=True, eq=False)
class Sums:
    terms: Any
    """A matrix, dense or sparse, with a row for each prediction."""
    score: Callable[[Array], Array]
    """From the means of its columns, a row of them for each resample, to the scores."""


def as_sums(predictions: Predictions, metric: Metric) -> Sums | None:
    name, positive = name_and_class(metric.standard)
    inputs = predictions.formula_inputs(metric)
    if inputs is None:
        return _from_counts(predictions, name, positive)
    formula, truth, said = inputs
    if formula.per_row is not None:
        return Sums(formula.per_row(truth, said)[:, None], lambda means: means[:, 0])
    if name == "neg_root_mean_squared_log_error":
        return Sums((np.log1p(truth) - np.log1p(said)) ** 2, _neg_root)
    if name == "neg_root_mean_squared_error":
        return Sums((truth - said) ** 2, _neg_root)
    if name in ("r2", "explained_variance"):
        return _from_variances(truth, truth - said, forgives_bias=name != "r2")
    return None


def _neg_root(means: Array) -> Array:
    return np.asarray(-np.sqrt(means).mean(axis=1))


def _from_variances(truth: Array, residuals: Array, forgives_bias: bool) -> Sums:
    def score(means: Array) -> Array:
        mean, square, bias, error = np.split(means, 4, axis=1)
        variance = np.where(square - mean**2 > 1e-12 * square, square - mean**2, np.nan)
        return np.asarray((1 - (error - forgives_bias * bias**2) / variance).mean(axis=1))

    centred = truth - truth.mean(axis=0)
    return Sums(np.hstack([centred, centred**2, residuals, residuals**2]), score)


# Each takes, by class, the shares of rows that are in it, are said to be, and are both.
_OF_CLASS: dict[str, Callable[[Array, Array, Array], Array]] = {
    "precision": lambda true, said, both: both / said,
    "recall": lambda true, said, both: both / true,
    "f1": lambda true, said, both: 2 * both / (true + said),
    "jaccard": lambda true, said, both: both / (true + said - both),
}


def _from_counts(predictions: Predictions, name: str, positive: object) -> Sums | None:
    target, labels = predictions.target, predictions.responses.get("predict")
    if labels is None or labels.ndim > 1 or not target.is_single_label:
        return None
    classes = target.classes
    score = _score_of_shares(name, classes == positive)
    if score is None or not np.isin(labels, classes).all():
        return None
    true, said = target.codes[predictions.tests.values], np.searchsorted(classes, labels)
    indicator = sparse.eye_array(len(classes), format="csr")
    parts = [indicator[true], indicator[said], indicator[true] * indicator[said]]
    return Sums(sparse.hstack(parts, "csr"), lambda means: score(*np.split(means, 3, axis=1)))


def _score_of_shares(name: str, is_positive: Array) -> Callable[..., Array] | None:
    if name == "balanced_accuracy":
        return _balanced_accuracy
    if name == "matthews_corrcoef":
        return _matthews
    family, _, average = name.partition("_")
    return partial(_averaged, family, average, is_positive) if family in _OF_CLASS else None


def _averaged(family: str, average: str, is_positive: Array, *shares: Array) -> Array:
    if average == "micro":
        return _OF_CLASS[family](*(share.sum(axis=1) for share in shares))
    true, said, _ = shares
    weights = {"macro": true + said > 0, "weighted": true}.get(average, is_positive[None])
    by_class = np.nan_to_num(_OF_CLASS[family](*shares))
    return np.asarray((by_class * weights).sum(axis=1) / weights.sum(axis=1))


def _balanced_accuracy(true: Array, said: Array, both: Array) -> Array:
    return np.asarray(np.nansum(both / true, axis=1) / (true > 0).sum(axis=1))


def _matthews(true: Array, said: Array, both: Array) -> Array:
    covariance = (both - true * said).sum(axis=1)
    variances = (true * (1 - true)).sum(axis=1) * (said * (1 - said)).sum(axis=1)
    varies = ((true > 0).sum(axis=1) > 1) & ((said > 0).sum(axis=1) > 1)
    return np.where(varies, covariance / np.sqrt(variances), 0)
