"""Turns a classifier's scores into probabilities and labels, and fits the two parts of that rule.

The calibration is scikit-learn's, fitted on out-of-fold scores. The threshold is the cut of those
scores that maximises a metric. Both count each sample once, however many splits tested it.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV

from dcv.core.arrays import Array, BoolArray, FloatArray, IntArray, Ragged
from dcv.core.dataset import Target
from dcv.core.splits import entry_weights
from dcv.results.contents import ResultContents
from dcv.results.entries import counted_once
from dcv.scoring.metric import Metric
from dcv.scoring.predictions import Predictions
from dcv.stacking.features import with_unseen_classes_last

_THRESHOLDS_PER_PASS = 100
_NARROW = 0.01  # standard deviation of scores
_TIE = 1e-12  # sums of weights round differently from cut to cut


@dataclass(frozen=True, eq=False)
class DecisionRule:
    """Turns one response of a classifier into probabilities and labels.

    A response has the shape (n_rows, n_classes), or (n_rows,) for two classes' decision values.
    """

    method: str
    """The name of the response that it reads."""
    classes: Array
    positive: int = 1
    """The position in ``classes`` of the class that the threshold is about."""
    calibrator: Any = None
    threshold: float | None = None

    def probabilities(self, response: Array) -> Array:
        if self.calibrator is None:
            return response
        return np.asarray(self.calibrator.predict_proba(_columns(response)))

    def scores(self, response: Array) -> FloatArray:
        """Return what the threshold is compared with, shape (n_rows,). Higher is more positive."""
        values = self.probabilities(response).astype(np.float64)
        if values.ndim == 2:
            return values[:, self.positive]
        return values if self.positive == 1 else -values

    def labels(self, response: Array) -> Array:
        if self.threshold is None:
            return np.asarray(self.classes[self.probabilities(response).argmax(axis=1)])
        return self.labels_of(self.scores(response) >= self.threshold)

    def labels_of(self, is_positive: BoolArray) -> Array:
        return self.classes[np.where(is_positive, self.positive, 1 - self.positive)]


@dataclass(frozen=True, eq=False)
class OofRows:
    """One model's out-of-fold responses, with a row for each entry: each test of a sample."""

    target: Target
    samples: IntArray
    """The sample of each entry, shape (n_entries,)."""
    response: Array
    weights: FloatArray
    """Shape (n_entries,). The entries of a sample share its weight: 1, or its score weight."""

    @classmethod
    def of(cls, contents: ResultContents, name: str, method: str) -> "OofRows":
        predictions, weights = contents.predictions(name), contents.score_weights
        samples, response = predictions.tests.values, predictions.responses[method]
        if method == "decision_function" and response.ndim == 2:
            response = with_unseen_classes_last(response)
        shares = entry_weights(samples) * (1 if weights is None else weights[samples])
        rows = cls(contents.target, samples, response, shares).take(shares > 0)
        if not np.isfinite(rows.response).all():
            raise ValueError(
                f"The {method} of {name!r} is not a finite number for every row, as happens when "
                "a training fold has one class. Evaluate it on stratified folds."
            )
        if missing := rows.missing_classes:
            raise ValueError(
                f"No row of the class {missing[0]!r} has an out-of-fold prediction that counts, "
                "so nothing can be learnt about it. Evaluate on splits that test every class."
            )
        return rows

    @property
    def mean(self) -> Array:
        return np.asarray(np.average(self.response, 0, self.weights))

    def moved_to(self, mean: Array, method: str) -> "OofRows":
        """Shift the decision values, or the log odds, so that the responses have this mean."""
        if method == "decision_function":
            return replace(self, response=self.response + (mean - self.mean))
        scaled = self.response * np.divide(mean, self.mean, np.ones_like(mean), where=self.mean > 0)
        return replace(self, response=scaled / scaled.sum(axis=1, keepdims=True))

    @property
    def codes(self) -> IntArray:
        """Each entry's true class, as a position in ``target.classes``."""
        return self.target.codes[self.samples]

    @property
    def missing_classes(self) -> list[Any]:
        return list(np.delete(self.target.classes, self.codes).tolist())

    def take(self, rows: BoolArray) -> "OofRows":
        return OofRows(self.target, self.samples[rows], self.response[rows], self.weights[rows])

    def score(self, metric: Metric, labels: Array) -> float:
        """Compute the metric once over all the rows, as if these labels were predicted."""
        predictions = Predictions(self.target, Ragged.of([self.samples]), {"predict": labels})
        scores = predictions.score(counted_once(metric, self.samples, len(self.target.values)))
        if scores.errors:
            raise scores.errors[0]
        return float(scores.values[0])


class GivenScores(ClassifierMixin, BaseEstimator):
    """A classifier whose decision values are its input, so that scikit-learn can calibrate them."""

    def fit(self, X: Array, y: Array, sample_weight: Any = None) -> Self:
        self.classes_ = np.unique(y)
        return self

    def decision_function(self, X: Array) -> Array:
        return X[:, 0] if X.shape[1] == 1 else X

    def predict(self, X: Array) -> Array:
        return np.asarray(self.classes_[X.argmax(1) if X.shape[1] > 1 else (X[:, 0] > 0) * 1])


def fit_calibrator(rows: OofRows, method: str) -> Any:
    """Return a fitted ``CalibratedClassifierCV`` that takes ``_columns`` of a response."""
    every = np.arange(len(rows.samples))  # as its one split, since the scores are held out already
    calibrator = CalibratedClassifierCV(
        GivenScores(), method=method, cv=[(every, every)], ensemble=False
    )
    scores = _columns(rows.response)
    # The sigmoid's optimiser stalls on scores that hardly vary, so it gets those standardised.
    is_narrow = method == "sigmoid" and 0 < scores.std(axis=0).max() < _NARROW
    centres, scale = (scores.mean(axis=0), scores.std(axis=0).max()) if is_narrow else (0.0, 1.0)
    calibrator.fit((scores - centres) / scale, rows.codes, sample_weight=rows.weights)
    if method == "sigmoid":
        sigmoids = calibrator.calibrated_classifiers_[0].calibrators
        for sigmoid, centre in zip(sigmoids, np.broadcast_to(centres, len(sigmoids)), strict=True):
            sigmoid.a_, sigmoid.b_ = sigmoid.a_ / scale, sigmoid.b_ - sigmoid.a_ * centre / scale
        _flatten_if_reversed(sigmoids, rows)
    return calibrator.set_params(cv=None)  # which would take room in a pickle


def _flatten_if_reversed(sigmoids: list[Any], rows: OofRows) -> None:
    """Replace the sigmoids by the class frequencies if most of them fall as the score rises.

    A sigmoid is 1 / (1 + exp(a * score + b)), so it falls if a > 0. Of two classes only the second
    has one. Of more, a single one may fall by chance, and is left as it is.
    """
    if 2 * sum(sigmoid.a_ > 0 for sigmoid in sigmoids) > len(sigmoids):
        totals = np.bincount(rows.codes, rows.weights)
        for sigmoid, total in zip(sigmoids, totals[-len(sigmoids) :], strict=True):
            sigmoid.a_, sigmoid.b_ = 0.0, np.log((totals.sum() - total) / total)


def _columns(response: Array) -> FloatArray:
    """Return the scores as (n_rows, n_classes), or as (n_rows, 1) for two classes."""
    columns = response.astype(np.float64).reshape(len(response), -1)
    return columns[:, 1:] if columns.shape[1] == 2 else columns


def best_threshold(rule: DecisionRule, rows: OofRows, metric: Metric) -> float:
    """Try each way to cut the scores in two. Of equally good thresholds, take the middle one."""
    scores = rule.scores(rows.response)
    distinct, ranks = np.unique(scores, return_inverse=True)
    # Threshold i makes the scores from distinct[i] on positive, and the last makes none positive.
    above = np.nextafter(distinct, np.inf)
    halfway = np.maximum(distinct[:-1] + np.diff(distinct) / 2, above[:-1])
    thresholds = np.concatenate([distinct[:1], halfway, above[-1:]])
    values = _metric_from_counts(rule, rows, metric, ranks)
    if values is None:
        values = _metric_from_scorer(rule, rows, metric, ranks)
    if np.isnan(values).all():
        raise ValueError(f"{metric.name} is undefined at every threshold; choose another metric.")
    best = np.flatnonzero(values >= np.nanmax(values) - _TIE * abs(np.nanmax(values)))
    return float(thresholds[best[len(best) // 2]])


def _metric_from_counts(
    rule: DecisionRule, rows: OofRows, metric: Metric, ranks: IntArray
) -> FloatArray | None:
    """Score every threshold at once, shape (n_distinct + 1,), from cumulative class counts.

    Return None if the metric needs more than the confusion matrix. ``ranks`` gives each entry's
    position among the distinct scores.
    """
    codes = rows.codes
    # One row for each cell of the confusion matrix gives that cell's terms of the metric.
    cells = rows.samples[[codes.argmin(), codes.argmax()] * 2]
    labels = rule.labels_of(np.array([False, False, True, True]))
    sums = Predictions(rows.target, Ragged.of([cells]), {"predict": labels}).sums(metric)
    if sums is None:
        return None
    counts = np.bincount(2 * ranks + codes, rows.weights, 2 * ranks.max() + 2).reshape(-1, 2)
    below = np.pad(counts.cumsum(axis=0), ((1, 0), (0, 0)))
    above = np.pad(counts[::-1].cumsum(axis=0)[::-1], ((0, 1), (0, 0)))
    with np.errstate(all="ignore"):
        return sums.score(np.hstack([below, above]) / counts.sum() @ sums.terms)


def _metric_from_scorer(
    rule: DecisionRule, rows: OofRows, metric: Metric, ranks: IntArray
) -> FloatArray:
    """Score evenly spaced thresholds, then closer ones around the best. The others stay NaN."""
    values = np.full(ranks.max() + 2, np.nan)
    low, high = 0, len(values) - 1
    while True:
        step = -(-(high - low) // _THRESHOLDS_PER_PASS)
        for cut in [*range(low, high, step), high]:
            values[cut] = rows.score(metric, rule.labels_of(ranks >= cut))
        if step == 1 or np.isnan(values).all():
            return values
        best = int(np.nanargmax(values))
        low, high = max(best - step, 0), min(best + step, len(values) - 1)
