"""The common metrics as array operations, in the three forms that ``MetricInfo`` can name.

A ``Formula`` scores many test sets of one size at once. Its arguments have one test set per entry
of the first axis, and its rows on the second:

- ``"numbers"``: truth and predictions, both (sets, rows, outputs);
- ``"labels"``: true and predicted labels, both (sets, rows);
- ``"probabilities"``: class codes (sets, rows) and probabilities (sets, rows, classes).

Weights are (sets, rows) or None. A value that is not finite is asked of scikit-learn instead.

A ``FromShares`` takes a mask of the positive class, and then three arrays of (sets, classes): the
shares of the rows that are in each class, that are predicted to be, and that are both.

An ``Area`` takes two arrays of (thresholds, sets), highest threshold first: the weight of the
positives and of the negatives at each.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from dcv.core.arrays import Array, IntArray
from dcv.core.dataset import Target

Inputs = Literal["numbers", "labels", "probabilities"]
PerRow = Callable[[Array, Array], Array]
OfClass = Callable[[Array, Array, Array], Array]
FromShares = Callable[[Array, Array, Array, Array], Array]
Area = Callable[[Array, Array], Array]


@dataclass(frozen=True, eq=False)
class Sums:
    """A metric as a function of a few means, so that a resample costs one matrix product."""

    terms: Any
    """The values to average: a dense or sparse matrix with a row for each prediction."""
    score: Callable[[Array], Array]
    """Takes the means of the columns, a row of them for each resample, and returns the scores."""


@dataclass(frozen=True)
class Formula:
    """The ways to compute one metric from arrays. The module's docstring has the shapes."""

    inputs: Inputs
    per_set: Callable[[Array, Array, Array | None], Array]
    """Takes the truth, the predictions and the weights, and returns a score for each test set."""
    sums: Callable[[Array, Array], Sums] | None = None
    """Takes the truth and predictions of one test set, without the axis of sets.
    A metric with ``per_row`` needs none."""
    per_row: PerRow | None = None
    """Returns each row's value, if the score is the mean of those."""

    def arguments(
        self, target: Target, rows: IntArray, response: Array
    ) -> tuple[Array, Array] | None:
        """Return the truth and the response in the form of ``inputs``, or None if they lack it."""
        if self.inputs == "numbers":
            return _as_numbers(target.values[rows], response)
        if not target.is_single_label:
            return None
        if self.inputs == "labels":
            truth = target.values[rows]
            return (truth, response) if _are_comparable_labels(truth, response) else None
        is_valid = _are_probabilities(response, len(target.classes))
        return (target.codes[rows], response) if is_valid else None


def _as_numbers(truth: Array, response: Array) -> tuple[Array, Array] | None:
    if not {truth.dtype.kind, response.dtype.kind} <= set("biuf") or truth.size != response.size:
        return None
    shape = len(truth), int(np.prod(truth.shape[1:]))
    return truth.astype(np.float64).reshape(shape), response.astype(np.float64).reshape(shape)


def _are_comparable_labels(truth: Array, predicted: Array) -> bool:
    is_text = truth.dtype.kind in "OUST"
    if truth.shape != predicted.shape or is_text != (predicted.dtype.kind in "OUST"):
        return False
    return predicted.dtype.kind != "f" or bool(np.all(predicted == np.round(predicted)))


def _are_probabilities(response: Array, n_classes: int) -> bool:
    if n_classes < 2 or response.shape[1:] != (n_classes,) or response.dtype.kind != "f":
        return False
    return bool(np.all((response >= 0) & (response <= 1)))


def _mean(values: Array, weights: Array | None) -> Array:
    """Average over the rows of each test set."""
    if weights is None:
        return np.asarray(values.mean(axis=1))
    weights = weights.reshape(weights.shape + (1,) * (values.ndim - 2))
    return np.asarray((values * weights).sum(axis=1) / weights.sum(axis=1))


def _mean_of(inputs: Inputs, per_row: PerRow) -> Formula:
    """Build the formula of a metric that is the mean of a value for each row."""
    return Formula(inputs, lambda truth, y_pred, w: _mean(per_row(truth, y_pred), w), None, per_row)


def _mean_error(error: PerRow) -> Formula:
    """Build the formula of ``-mean(error)``, over the rows and the outputs."""
    return _mean_of("numbers", lambda truth, y_pred: -error(truth, y_pred).mean(axis=-1))


def _root_mean_error(error: PerRow) -> Formula:
    """Build the formula of ``-sqrt(mean(error))`` over the rows, averaged over the outputs."""

    def neg_root(means: Array) -> Array:
        return np.asarray(-np.sqrt(means).mean(axis=-1))

    return Formula(
        "numbers",
        lambda truth, y_pred, weights: neg_root(_mean(error(truth, y_pred), weights)),
        lambda truth, y_pred: Sums(error(truth, y_pred), neg_root),
    )


def _squared_error(truth: Array, y_pred: Array) -> Array:
    return np.asarray((truth - y_pred) ** 2)


def _squared_log_error(truth: Array, y_pred: Array) -> Array:
    return _squared_error(np.log1p(truth), np.log1p(y_pred))


def _percentage_error(truth: Array, y_pred: Array) -> Array:
    return np.asarray(np.abs(truth - y_pred) / np.maximum(np.abs(truth), np.finfo(np.float64).eps))


def _log_likelihood(codes: Array, proba: Array) -> Array:
    eps = np.finfo(proba.dtype).eps
    proba_of_truth = np.take_along_axis(proba, codes[..., None], axis=-1)[..., 0]
    return np.asarray(np.log(np.clip(proba_of_truth, eps, 1 - eps).astype(np.float64)))


def _neg_brier(codes: Array, proba: Array) -> Array:
    n_classes = proba.shape[-1]
    errors = (proba - (codes[..., None] == np.arange(n_classes))) ** 2
    return np.asarray(-errors[..., 1] if n_classes == 2 else -errors.sum(axis=-1))


def _neg_median_error(truth: Array, y_pred: Array, weights: Array | None) -> Array:
    if weights is not None and truth.shape[1] > 1:
        return np.full(len(truth), np.nan)
    return np.asarray(-np.median(np.abs(truth - y_pred), axis=1).mean(axis=-1))


def _neg_max_error(truth: Array, y_pred: Array, weights: Array | None) -> Array:
    if weights is not None or truth.shape[-1] > 1:
        return np.full(len(truth), np.nan)
    return np.asarray(-np.abs(truth - y_pred).max(axis=(1, 2)))


def _explained(ignores_bias: bool, truth: Array, y_pred: Array, weights: Array | None) -> Array:
    """Compute R², ``1 - Σ e² / Σ (y - mean y)²``, averaged over the outputs.

    With ``ignores_bias`` the residuals e are centred too, which gives the explained variance.
    """

    def sum_of_squares(values: Array, is_centred: bool) -> Array:
        squares = (values - _mean(values, weights)[:, None] if is_centred else values) ** 2
        return np.asarray((squares if weights is None else weights[..., None] * squares).sum(1))

    unexplained = sum_of_squares(truth - y_pred, ignores_bias) / sum_of_squares(truth, True)
    return np.asarray((1 - unexplained).mean(axis=-1))


def _explained_sums(ignores_bias: bool, truth: Array, y_pred: Array) -> Sums:
    """Express the same by the means of y, y², e and e². Centring y avoids cancellation."""

    def score(means: Array) -> Array:
        mean, square, bias, error = np.split(means, 4, axis=1)
        variance = np.where(square - mean**2 > 1e-12 * square, square - mean**2, np.nan)
        return np.asarray((1 - (error - ignores_bias * bias**2) / variance).mean(axis=1))

    centred, residuals = truth - truth.mean(axis=0), truth - y_pred
    return Sums(np.hstack([centred, centred**2, residuals, residuals**2]), score)


ACCURACY = _mean_of("labels", lambda truth, y_pred: np.asarray(truth == y_pred, np.float64))
LOG_LOSS = _mean_of("probabilities", _log_likelihood)
BRIER = _mean_of("probabilities", _neg_brier)
MSE = _mean_error(_squared_error)
MAE = _mean_error(lambda truth, y_pred: np.abs(truth - y_pred))
MAPE = _mean_error(_percentage_error)
MSLE = _mean_error(_squared_log_error)
RMSE = _root_mean_error(_squared_error)
RMSLE = _root_mean_error(_squared_log_error)
MEDIAN_ERROR = Formula("numbers", _neg_median_error)
MAX_ERROR = Formula("numbers", _neg_max_error)
R2 = Formula("numbers", partial(_explained, False), partial(_explained_sums, False))
EXPLAINED_VARIANCE = Formula("numbers", partial(_explained, True), partial(_explained_sums, True))


def precision(true: Array, pred: Array, both: Array) -> Array:
    return np.asarray(both / pred)


def recall(true: Array, pred: Array, both: Array) -> Array:
    return np.asarray(both / true)


def averaged(of_class: OfClass, average: str, is_positive: Array, *shares: Array) -> Array:
    """Average a metric of one class over the classes, as scikit-learn's ``average`` does."""
    if average == "micro":
        return of_class(*(share.sum(axis=1) for share in shares))
    true, pred, _ = shares
    weights = {"binary": is_positive[None], "macro": true + pred > 0, "weighted": true}[average]
    by_class = np.nan_to_num(of_class(*shares))
    return np.asarray((by_class * weights).sum(axis=1) / weights.sum(axis=1))


def balanced_accuracy(is_positive: Array, true: Array, pred: Array, both: Array) -> Array:
    """Return the mean recall of the classes that occur."""
    return np.asarray(np.nansum(both / true, axis=1) / (true > 0).sum(axis=1))


def matthews(is_positive: Array, true: Array, pred: Array, both: Array) -> Array:
    """Return the correlation of the one-hot true and predicted labels, or 0 if one is constant."""
    covariance = (both - true * pred).sum(axis=1)
    variances = (true * (1 - true)).sum(axis=1) * (pred * (1 - pred)).sum(axis=1)
    varies = ((true > 0).sum(axis=1) > 1) & ((pred > 0).sum(axis=1) > 1)
    return np.where(varies, covariance / np.sqrt(variances), 0)


def areas(area: Area, is_positive: Array, y_score: Array, weights: Array) -> Array:
    """Compute an area for each test set, from three arrays of (sets, rows)."""
    n_sets, n_rows = y_score.shape
    order = np.argsort(-y_score, axis=1)
    ranked, is_positive, weights = (
        np.take_along_axis(rows, order, axis=1) for rows in (y_score, is_positive, weights)
    )
    levels = np.cumsum(np.diff(ranked, axis=1, prepend=ranked[:, :1]) != 0, axis=1)
    cells = (levels * n_sets + np.arange(n_sets)[:, None]).ravel()
    positives, negatives = (
        np.bincount(cells, (weights * kept).ravel(), n_rows * n_sets).reshape(n_rows, n_sets)
        for kept in (is_positive, ~is_positive)
    )
    return np.where(np.isfinite(y_score).all(axis=1), area(positives, negatives), np.nan)


def roc_area(positives: Array, negatives: Array) -> Array:
    """Return the share of (positive, negative) pairs that are ordered rightly. Ties count half."""
    above = positives.cumsum(axis=0)
    won = (negatives * (above - positives / 2)).sum(axis=0)
    return np.asarray(won / (above[-1] * negatives.sum(axis=0)))


def precision_area(positives: Array, negatives: Array) -> Array:
    """Return the average precision: the mean, over the positives, of the precision at each one."""
    found = positives.cumsum(axis=0)
    precision = np.nan_to_num(found / (found + negatives.cumsum(axis=0)))
    return np.asarray((positives * precision).sum(axis=0) / found[-1])
