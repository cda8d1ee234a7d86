"""Scores the fits of many subsets on one test set at once, and bounds each score's error."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, softmax

from dcv.core.arrays import Array, BoolArray, FloatArray, IntArray, Ragged
from dcv.core.dataset import Target
from dcv.core.model import RESPONSE_METHODS, has_response
from dcv.core.sklearn_private import scorer_parts
from dcv.scoring.info import METRICS
from dcv.scoring.metric import Metric
from dcv.scoring.predictions import Predictions
from dcv.shortcuts.base import TOLERANCE, NoShortcut
from dcv.shortcuts.base.subsets import SubsetFits

_SAFETY_FACTOR = 10
_LAST_DIGITS = 1e-13


class Estimates(NamedTuple):
    """Scores, and how far each may be from the score of real fits. NaN marks an unknown score."""

    scores: FloatArray
    errors: FloatArray

    @classmethod
    def unknown(cls, *shape: int) -> "Estimates":
        return cls(np.full(shape, np.nan), np.zeros(shape))


class SubsetScorer:
    """Scores by one metric. It raises ``NoShortcut`` if it could not bound that metric's errors."""

    def __init__(self, metric: Metric, estimator: Any, target: Target, scale: FloatArray) -> None:
        metric = metric if target.has_classes else _as_named(metric)
        method = metric.method_among(lambda name: has_response(estimator, name))
        formula, has_params = metric.info.formula, metric.params.fixed or metric.has_row_metadata
        is_plain = formula is not None and formula.inputs == "numbers" and not has_params
        if method not in RESPONSE_METHODS or not (target.has_classes or is_plain):
            raise NoShortcut("the metric is not covered on subsets")
        self._metric, self._method, self._target, self._scale = metric, str(method), target, scale
        weights = metric.params.per_row.get("sample_weight")
        self._weights = None if weights is None else np.asarray(weights, np.float64)

    def estimates(self, rows: IntArray, fits: SubsetFits) -> Estimates:
        """Score each subset on these rows. Both arrays have the shape (n_subsets,)."""
        found, is_known = Estimates.unknown(len(fits.errors)), fits.errors <= TOLERANCE
        if self._target.has_classes:
            is_known &= self._are_decided(fits)
        if is_known.any():
            known = SubsetFits(fits.values[is_known], fits.errors[is_known])
            estimate = self._of_classes if self._target.has_classes else self._of_numbers
            found.scores[is_known], found.errors[is_known] = estimate(rows, known)
        return found

    def _of_numbers(self, rows: IntArray, fits: SubsetFits) -> Estimates:
        """Score predictions. Two probes, one perfect and one off by ``scale``, give the slope."""
        truth = self._target.values[rows].astype(np.float64).reshape(1, len(rows), -1)
        signs = 1 - 2 * (np.arange(len(rows)) % 2)[:, None]
        values = np.concatenate([truth, truth + signs * self._scale, fits.values])
        # The formula is called directly, so that the subsets share the truth and the weights.
        formula, weights = self._metric.info.formula, self._weights
        assert formula is not None
        scores = formula.per_set(truth, values, None if weights is None else weights[None, rows])
        scores = np.broadcast_to(scores, len(values))
        perfect, probe, scores = scores[0], scores[1], scores[2:]
        slopes = (perfect - probe) + (perfect - scores)
        errors = slopes * (_SAFETY_FACTOR * fits.errors + _LAST_DIGITS)
        return Estimates(np.where(np.isfinite(errors), scores, np.nan), np.nan_to_num(errors))

    def _of_classes(self, rows: IntArray, fits: SubsetFits) -> Estimates:
        """Score labels or ranks that rounding cannot change, so only the scorer's digits differ."""
        info, response = self._metric.info, class_response(fits, self._method, self._target)
        is_quick = not info.formula and bool(info.from_shares or info.area)
        scores = self._scores(rows, response, is_quick)
        return Estimates(scores, np.full(len(scores), _LAST_DIGITS * is_quick))

    def _are_decided(self, fits: SubsetFits) -> BoolArray:
        """Mark the subsets whose errors cannot change a label, or the order of the rows."""
        if self._method == "predict":
            return has_sure_labels(fits)
        if self._metric.info.ranks_rows and fits.errors.any():
            return has_sure_ranks(fits)
        return np.asarray(fits.errors == 0)

    def _scores(self, rows: IntArray, responses: Array, is_quick: bool) -> FloatArray:
        """Score responses of the shape (n_subsets, n_rows, ...), as so many test sets."""
        tests = Ragged(np.tile(rows, len(responses)), np.arange(len(responses) + 1) * len(rows))
        flat = {self._method: responses.reshape(-1, *responses.shape[2:])}
        predictions = Predictions(self._target, tests, flat)
        return (predictions.score_quickly if is_quick else predictions.score)(self._metric).values


def class_response(fits: SubsetFits, method: str, target: Target) -> Array:
    """Turn decision values into a classifier's response, shape (n_subsets, n_test, ...)."""
    is_binary = fits.values.shape[2] == 1
    values = fits.values[..., 0] if is_binary else fits.values
    if method == "predict":
        codes = (values > 0).astype(np.intp) if is_binary else values.argmax(axis=2)
        return np.asarray(target.classes[codes])
    if method == "predict_proba":
        return np.asarray(expit(fits.values * [-1, 1]) if is_binary else softmax(values, axis=2))
    return values


def has_sure_labels(fits: SubsetFits) -> BoolArray:
    """Mark the subsets in which every row's label wins by more than the error."""
    if fits.values.shape[2] == 1:
        return _exceed_errors(np.abs(fits.values), fits)
    return _exceed_errors(np.diff(np.sort(fits.values, axis=2)[..., -2:], axis=2), fits)


def has_sure_ranks(fits: SubsetFits) -> BoolArray:
    """Mark the subsets in which no two rows are within the error of each other."""
    return _exceed_errors(np.diff(np.sort(fits.values, axis=1), axis=1), fits)


def _exceed_errors(gaps: FloatArray, fits: SubsetFits) -> BoolArray:
    return np.asarray(gaps.min(axis=(1, 2), initial=np.inf) >= _SAFETY_FACTOR * fits.errors)


def _as_named(metric: Metric) -> Metric:
    """Give its name back to a scorer that differs from a named one only in requesting weights."""
    parts = scorer_parts(metric.scorer)
    if metric.standard or parts.kwargs:
        return metric
    named = (Metric.of_standard(name, name) for name, info in METRICS.items() if info.formula)
    same = (each for each in named if each and scorer_parts(each.scorer) == parts)
    return next((replace(metric, standard=each.standard) for each in same), metric)
