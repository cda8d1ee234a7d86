"""The common metrics as array operations over many test sets of one size at once.

A formula's arguments have one test set per entry of the first axis and its rows on the second:

- ``"numbers"``: truth and predictions, both (sets, rows, outputs);
- ``"labels"``: true and predicted labels, both (sets, rows);
- ``"probabilities"``: class codes (sets, rows) and probabilities (sets, rows, classes).

Weights are (sets, rows) or None. A value that is not finite is asked of scikit-learn instead.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from dcv.core.arrays import Array

Inputs = Literal["numbers", "labels", "probabilities"]
PerRow = Callable[[Array, Array], Array]
PerSet = Callable[[Array, Array, Array | None], Array]


@dataclass(frozen=True)
class Formula:
    inputs: Inputs
    per_set: PerSet
    per_row: PerRow | None = None
    """Given if the score is the mean of a value for each row."""


def _mean(values: Array, weights: Array | None) -> Array:
    """The mean over the rows of each test set."""
    if weights is None:
        return np.asarray(values.mean(axis=1))
    weights = weights.reshape(weights.shape + (1,) * (values.ndim - 2))
    return np.asarray((values * weights).sum(axis=1) / weights.sum(axis=1))


def _mean_of(inputs: Inputs, per_row: PerRow) -> Formula:
    return Formula(inputs, lambda truth, said, w: _mean(per_row(truth, said), w), per_row)


def _correct(truth: Array, predicted: Array) -> Array:
    return np.asarray(truth == predicted, dtype=np.float64)


def _neg_squared_error(truth: Array, predicted: Array) -> Array:
    return np.asarray(-((truth - predicted) ** 2).mean(axis=-1))


def _neg_absolute_error(truth: Array, predicted: Array) -> Array:
    return np.asarray(-np.abs(truth - predicted).mean(axis=-1))


def _neg_percentage_error(truth: Array, predicted: Array) -> Array:
    scale = np.maximum(np.abs(truth), np.finfo(np.float64).eps)
    return np.asarray(-(np.abs(truth - predicted) / scale).mean(axis=-1))


def _neg_squared_log_error(truth: Array, predicted: Array) -> Array:
    return _neg_squared_error(np.log1p(truth), np.log1p(predicted))


def _log_likelihood(codes: Array, probabilities: Array) -> Array:
    eps = np.finfo(probabilities.dtype).eps
    of_truth = np.take_along_axis(probabilities, codes[..., None], axis=-1)[..., 0]
    return np.asarray(np.log(np.clip(of_truth, eps, 1 - eps).astype(np.float64)))


def _neg_brier(codes: Array, probabilities: Array) -> Array:
    n_classes = probabilities.shape[-1]
    errors = (probabilities - (codes[..., None] == np.arange(n_classes))) ** 2
    return np.asarray(-errors[..., 1] if n_classes == 2 else -errors.sum(axis=-1))


def _neg_rmse(truth: Array, predicted: Array, weights: Array | None) -> Array:
    return np.asarray(-np.sqrt(_mean((truth - predicted) ** 2, weights)).mean(axis=-1))


def _neg_rmsle(truth: Array, predicted: Array, weights: Array | None) -> Array:
    return _neg_rmse(np.log1p(truth), np.log1p(predicted), weights)


def _neg_median_error(truth: Array, predicted: Array, weights: Array | None) -> Array:
    if weights is not None and truth.shape[1] > 1:
        return np.full(len(truth), np.nan)
    return np.asarray(-np.median(np.abs(truth - predicted), axis=1).mean(axis=-1))


def _neg_max_error(truth: Array, predicted: Array, weights: Array | None) -> Array:
    if weights is not None or truth.shape[-1] > 1:
        return np.full(len(truth), np.nan)
    return np.asarray(-np.abs(truth - predicted).max(axis=(1, 2)))


def _sum_of_squares(values: Array, weights: Array | None) -> Array:
    squares = values**2 if weights is None else weights[..., None] * values**2
    return np.asarray(squares.sum(axis=1))


def _explained(residuals: Array, truth: Array, weights: Array | None) -> Array:
    total = _sum_of_squares(truth - _mean(truth, weights)[:, None], weights)
    return np.asarray((1 - _sum_of_squares(residuals, weights) / total).mean(axis=-1))


def _r2(truth: Array, predicted: Array, weights: Array | None) -> Array:
    return _explained(truth - predicted, truth, weights)


def _explained_variance(truth: Array, predicted: Array, weights: Array | None) -> Array:
    residuals = truth - predicted
    return _explained(residuals - _mean(residuals, weights)[:, None], truth, weights)


FORMULAS: dict[str, Formula] = {
    "accuracy": _mean_of("labels", _correct),
    "neg_log_loss": _mean_of("probabilities", _log_likelihood),
    "neg_brier_score": _mean_of("probabilities", _neg_brier),
    "neg_mean_squared_error": _mean_of("numbers", _neg_squared_error),
    "neg_mean_absolute_error": _mean_of("numbers", _neg_absolute_error),
    "neg_mean_absolute_percentage_error": _mean_of("numbers", _neg_percentage_error),
    "neg_mean_squared_log_error": _mean_of("numbers", _neg_squared_log_error),
    "neg_root_mean_squared_error": Formula("numbers", _neg_rmse),
    "neg_root_mean_squared_log_error": Formula("numbers", _neg_rmsle),
    "neg_median_absolute_error": Formula("numbers", _neg_median_error),
    "neg_max_error": Formula("numbers", _neg_max_error),
    "r2": Formula("numbers", _r2),
    "explained_variance": Formula("numbers", _explained_variance),
}


def is_undefined_on_one_row(scorer_name: str | None) -> bool:
    """Whether the metric compares rows with each other, and so says nothing about one."""
    prefixes = ("r2", "d2_", "explained_variance", "roc_auc", "average_precision")
    return scorer_name is not None and scorer_name.startswith(prefixes)


def is_mean_of_rows(scorer_name: str | None) -> bool:
    formula = FORMULAS.get(scorer_name or "")
    return formula is not None and formula.per_row is not None


def ranks_rows(scorer_name: str | None) -> bool:
    """Whether the metric goes by the order of the rows' scores."""
    return (scorer_name or "").startswith(("roc_auc", "average_precision"))


# The first prefix that fits a scorer's name decides.
_RANGES: dict[tuple[str, ...], tuple[float, float]] = {
    ("neg_",): (-np.inf, 0),
    ("r2", "d2_", "explained_variance", "adjusted_mutual_info"): (-np.inf, 1),
    ("matthews",): (-1, 1),
    ("adjusted_rand",): (-0.5, 1),
    ("positive_likelihood", "mutual_info"): (0, np.inf),
    ("accuracy", "balanced_accuracy", "top_k", "f1", "precision", "recall", "jaccard"): (0, 1),
    ("roc_auc", "average_precision"): (0, 1),
    ("completeness", "homogeneity", "v_measure", "rand", "fowlkes", "normalized_mutual"): (0, 1),
}


def range_of(scorer_name: str | None) -> tuple[float, float]:
    """The lowest and the highest score there can be."""
    name = scorer_name or ""
    fitting = (limits for prefixes, limits in _RANGES.items() if name.startswith(prefixes))
    return next(fitting, (-np.inf, np.inf))
