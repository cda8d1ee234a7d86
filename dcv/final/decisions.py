"""Learns a classifier's calibration and decision threshold from its out-of-fold predictions."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV

from dcv.core.arrays import Array, BoolArray, FloatArray, IntArray, Ragged
from dcv.core.dataset import Target
from dcv.core.errors import warn
from dcv.core.splits import entry_weights
from dcv.results.contents import ResultContents
from dcv.results.entries import counted_once
from dcv.results.inference import structure
from dcv.scoring.metric import Metric
from dcv.scoring.predictions import Predictions
from dcv.stacking.features import with_unseen_classes_last

_MOST_FOLDS = 10
_THRESHOLDS_PER_PASS = 100
_NARROW = 0.01
_TIE = 1e-12  # sums of weights round differently from cut to cut


@dataclass(frozen=True, eq=False)
class DecisionRule:
    """A rule turns one response of a classifier into probabilities and labels."""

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
        """Return what the threshold is compared with: higher means the positive class."""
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
    """These are one model's responses, with a row for each entry: each test of a sample."""

    target: Target
    samples: IntArray
    response: Array
    weights: FloatArray
    """The entries of a sample share its weight, which is 1 or its score weight."""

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


@dataclass(frozen=True, eq=False)
class RuleSpec:
    """A spec says which rule to learn. Without a fixed threshold, ``metric`` chooses one."""

    rule: DecisionRule
    calibrate: str | None
    metric: Metric | None

    @property
    def is_fixed(self) -> bool:
        """Tell whether there is nothing to learn."""
        return self.calibrate is None and self.rule.threshold is not None

    def learn(self, rows: OofRows) -> DecisionRule:
        rule = self.rule
        if self.calibrate is not None:
            rule = replace(rule, calibrator=_calibrator(rows, self.calibrate))
        if rule.threshold is None and self.metric is not None:
            rule = replace(rule, threshold=_best_threshold(rule, rows, self.metric))
        return rule

    def cross_fitted_score(self, rows: OofRows, contents: ResultContents) -> float:
        """Label each fold by the rule learnt from the others, and score all the labels together.

        Under time order a fold's rule is learnt from the earlier ones, so the first goes unscored.
        """
        assert self.metric is not None
        if self.is_fixed:
            return rows.score(self.metric, self.rule.labels(rows.response))
        folds, is_in_order = _folds(contents, rows.samples), structure.follows_time(contents)
        labels, is_labelled = rows.target.classes[rows.codes], np.zeros(len(folds), bool)
        for fold in np.unique(folds):
            others, own = rows.take(folds < fold if is_in_order else folds != fold), folds == fold
            if not others.missing_classes:
                labels[own], is_labelled[own] = self.learn(others).labels(rows.response[own]), True
        if not (is_labelled.any() if is_in_order else is_labelled.all()):
            warn(
                "The threshold has no cross-fitted score, as one fold has all the rows of a class."
            )
            return np.nan
        return rows.take(is_labelled).score(self.metric, labels[is_labelled])


def _folds(contents: ResultContents, samples: IntArray) -> IntArray:
    """Put each row in one of a few folds, all the tests of a sample or a group in the same one."""
    splits = contents.splits
    first_split = np.full(splits.n_samples, len(splits))
    np.minimum.at(first_split, splits.tests.values, splits.tests.owners)
    units = first_split[samples]
    if units.min() == units.max():  # a single test set has to be divided
        units = structure.independent_units(contents)[1][samples]
    distinct, units = np.unique(units, return_inverse=True)
    if structure.follows_time(contents):
        return units * min(_MOST_FOLDS, len(distinct)) // len(distinct)
    return units % _MOST_FOLDS


class GivenScores(ClassifierMixin, BaseEstimator):
    """This classifier's decision values are its input, so scikit-learn can calibrate any scores."""

    def fit(self, X: Array, y: Array, sample_weight: Any = None) -> Self:
        self.classes_ = np.unique(y)
        return self

    def decision_function(self, X: Array) -> Array:
        return X[:, 0] if X.shape[1] == 1 else X

    def predict(self, X: Array) -> Array:
        return np.asarray(self.classes_[X.argmax(1) if X.shape[1] > 1 else (X[:, 0] > 0) * 1])


def _calibrator(rows: OofRows, method: str) -> Any:
    every = np.arange(len(rows.samples))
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
    """Give each class its share of the rows, if most curves 1 / (1 + exp(a * score + b)) fall.

    Of two classes, only the second has a curve. Of more, a hard class's may fall by chance.
    """
    if 2 * sum(sigmoid.a_ > 0 for sigmoid in sigmoids) > len(sigmoids):
        totals = np.bincount(rows.codes, rows.weights)
        for sigmoid, total in zip(sigmoids, totals[-len(sigmoids) :], strict=True):
            sigmoid.a_, sigmoid.b_ = 0.0, np.log((totals.sum() - total) / total)


def _columns(response: Array) -> FloatArray:
    """Give the scores a column for each class, or of two classes only the second."""
    columns = response.astype(np.float64).reshape(len(response), -1)
    return columns[:, 1:] if columns.shape[1] == 2 else columns


def erases_scores(rule: DecisionRule, rows: OofRows) -> bool:
    """Tell whether the calibration gives the same probabilities to rows of different scores."""
    if rule.calibrator is None or not np.ptp(rows.response, axis=0).any():
        return False
    return not np.ptp(rule.probabilities(rows.response), axis=0).any()


def _best_threshold(rule: DecisionRule, rows: OofRows, metric: Metric) -> float:
    """Try each way to cut the scores in two. Of equally good thresholds, take the middle one."""
    scores = rule.scores(rows.response)
    distinct, ranks = np.unique(scores, return_inverse=True)
    # Threshold i makes the scores from distinct[i] on positive, and the last makes none positive.
    above = np.nextafter(distinct, np.inf)
    halfway = np.maximum(distinct[:-1] + np.diff(distinct) / 2, above[:-1])
    thresholds = np.concatenate([distinct[:1], halfway, above[-1:]])
    merits = _merits_from_counts(rule, rows, metric, ranks)
    if merits is None:
        merits = _merits_from_scorer(rule, rows, metric, ranks)
    if np.isnan(merits).all():
        raise ValueError(f"{metric.name} is undefined at every threshold; choose another metric.")
    best = np.flatnonzero(merits >= np.nanmax(merits) - _TIE * abs(np.nanmax(merits)))
    return float(thresholds[best[len(best) // 2]])


def _merits_from_counts(
    rule: DecisionRule, rows: OofRows, metric: Metric, ranks: IntArray
) -> FloatArray | None:
    """Score every threshold at once, if the metric depends only on the confusion matrix."""
    codes = rows.codes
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


def _merits_from_scorer(
    rule: DecisionRule, rows: OofRows, metric: Metric, ranks: IntArray
) -> FloatArray:
    """Score evenly spaced thresholds, then closer ones around the best. The others stay NaN."""
    merits = np.full(ranks.max() + 2, np.nan)
    low, high = 0, len(merits) - 1
    while True:
        step = -(-(high - low) // _THRESHOLDS_PER_PASS)
        for cut in [*range(low, high, step), high]:
            merits[cut] = rows.score(metric, rule.labels_of(ranks >= cut))
        if step == 1 or np.isnan(merits).all():
            return merits
        best = int(np.nanargmax(merits))
        low, high = max(best - step, 0), min(best + step, len(merits) - 1)
