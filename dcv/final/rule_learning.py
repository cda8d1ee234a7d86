"""Learns the decision rule that ``finalize`` was asked for, and scores it without a leak.

A threshold that is scored on the rows that chose it looks too good. So its score is cross-fitted:
each fold of the out-of-fold predictions is labelled by a rule that was learnt from the other folds.
"""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from dcv.core.arrays import IntArray
from dcv.core.errors import warn
from dcv.core.remote import on_driver
from dcv.core.rows import own_copy
from dcv.final.decisions import DecisionRule, OofRows, best_threshold, fit_calibrator
from dcv.fitting.responses import respond
from dcv.results.contents import ResultContents
from dcv.results.inference.structure import follows_time, independent_units, left_out_pairs
from dcv.results.rebalancing import rebalanced
from dcv.scoring.metric import Metric
from dcv.stacking.members import PartFinder

_MOST_FOLDS = 10


@dataclass(frozen=True, eq=False)
class RuleSpec:
    """Which rule to learn. If ``rule`` has no threshold yet, ``metric`` chooses one."""

    rule: DecisionRule
    calibrate: str | None
    metric: Metric | None

    @property
    def is_fixed(self) -> bool:
        """Whether there is nothing to learn: a given threshold, and no calibration."""
        return self.calibrate is None and self.rule.threshold is not None

    def learn(self, rows: OofRows) -> DecisionRule:
        rule = self.rule
        if self.calibrate is not None:
            rule = replace(rule, calibrator=fit_calibrator(rows, self.calibrate))
        if rule.threshold is None and self.metric is not None:
            rule = replace(rule, threshold=best_threshold(rule, rows, self.metric))
        return rule

    def cross_fitted_score(self, rows: OofRows, contents: ResultContents) -> float:
        """Label each fold by the rule learnt from the others, and score all the labels together.

        Under time order a fold's rule is learnt from the earlier ones, so the first goes unscored.
        """
        assert self.metric is not None
        if self.is_fixed:
            return rows.score(self.metric, self.rule.labels(rows.response))
        folds, is_in_order = _folds(contents, rows.samples), follows_time(contents)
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
    """Return a fold number for each entry, shape (n_entries,).

    All the entries of a sample or a group share a fold. In time order the numbers ascend.
    """
    splits = contents.splits
    first_split = np.full(splits.n_samples, len(splits))
    np.minimum.at(first_split, splits.tests.values, splits.tests.owners)
    units = first_split[samples]
    if units.min() == units.max():  # a single test set has to be divided
        units = independent_units(contents)[1][samples]
    distinct, units = np.unique(units, return_inverse=True)
    if follows_time(contents):
        return units * min(_MOST_FOLDS, len(distinct)) // len(distinct)
    return units % _MOST_FOLDS


def rule_spec(
    contents: ResultContents, name: str, calibrate: str | None, threshold: Any
) -> RuleSpec:
    """Check the arguments of ``finalize``, and choose the response that the rule will read."""
    methods = ["predict_proba", "decision_function"]
    if calibrate:  # scikit-learn's calibration prefers decision values, unlike its thresholds
        methods.reverse()
    method = next((m for m in methods if m in contents.records[name].responses), None)
    if method is None:
        raise ValueError(
            f"Model {name!r} has neither probabilities nor decision values to learn from. Use a "
            "model that has, and do not leave them out with response_methods."
        )
    classes = contents.target.classes
    if threshold is None:
        return RuleSpec(DecisionRule(method, classes), calibrate, None)
    is_fixed = isinstance(threshold, Real) and not isinstance(threshold, bool)
    if is_fixed:
        _check_threshold(
            float(threshold), is_probability=bool(calibrate) or method == "predict_proba"
        )
    metric = _metric_of_labels(contents, None if is_fixed else threshold)
    # The first metric that is about one class says which; by default it is the second class.
    named = [m.positive_class for m in (metric, *contents.metrics) if m.info.is_of_one_class]
    positive = 0 if named[:1] == classes.tolist()[:1] else 1
    rule = DecisionRule(method, classes, positive, threshold=float(threshold) if is_fixed else None)
    return RuleSpec(rule, calibrate, metric)


def _check_threshold(threshold: float, *, is_probability: bool) -> None:
    if not np.isfinite(threshold) or (is_probability and not 0 <= threshold <= 1):
        wanted = "a probability, from 0 to 1" if is_probability else "a finite decision value"
        raise ValueError(f"threshold must be {wanted}; got {threshold}.")


def _metric_of_labels(contents: ResultContents, scoring: Any) -> Metric:
    """Return the metric asked for; by default the run's first of labels, or else the accuracy."""
    if scoring is None:
        of_labels = (metric for metric in contents.metrics if metric.methods == ("predict",))
        return next(of_labels, None) or contents.metric_for("accuracy")
    if (metric := contents.metric_for(scoring)).methods != ("predict",):
        raise ValueError(
            f"{metric.name} is not a metric of predicted labels, so no threshold is best for it. "
            "Use one such as 'f1' or 'balanced_accuracy', or a number."
        )
    return metric


def learn_rule(contents: ResultContents, name: str, spec: RuleSpec, fitted: Any) -> dict[str, Any]:
    """Return the attributes of a final classifier that describe its decision rule."""
    if spec.is_fixed:
        rows = OofRows.of(contents, name, spec.rule.method)
    else:
        rows = _comparable_rows(contents, name, spec.rule.method, fitted)
    rule = spec.learn(rows)
    if _erases_scores(rule, rows):
        raise ValueError(
            f"Out of fold, higher scores of {name!r} do not make their class more likely, so a "
            "calibration would reverse or erase them. The model has no skill, or is "
            "so heavily regularised that its folds differ more than its rows. Use another model, "
            "or leave out calibrate."
        )
    if spec.metric is None:
        return {"_rule": rule}
    return {
        "_rule": rule,
        "threshold_": rule.threshold,
        "positive_class_": rule.classes.tolist()[rule.positive],
        "threshold_metric_": spec.metric.name,
        "threshold_score_": spec.cross_fitted_score(rows, contents),
    }


def _comparable_rows(contents: ResultContents, name: str, method: str, fitted: Any) -> OofRows:
    """Return out-of-fold responses on one scale across splits, and on the final model's scale.

    A fit that lacks a row of each class, as in a rebalanced round or leave-pair-out, scores a rare
    class lower than the final model does. For a heavily regularised model that shift exceeds the
    spread of its scores, so a threshold learnt from them would put every new row on one side.
    """
    rows, other = OofRows.of(contents, name, method), rebalanced(contents.only([name]))
    if other.is_rebalanced:  # the shifts of the plain fits cancel on average
        return OofRows.of(other, name, method).moved_to(rows.mean, method)
    if left_out_pairs(contents) is None:
        return rows
    tables = {p.name: on_driver(p.workload.data.X, "the final model") for p in contents.all_inputs}
    X = own_copy(next(iter(tables.values()))) if PartFinder(contents).reads == "all" else tables
    response = respond(fitted, [method], X, contents.target)[method]
    mean = replace(rows, response=response[rows.samples]).mean
    # A smaller difference may come from the final model's having seen these rows.
    is_apart = np.any(np.abs(mean - rows.mean) > rows.response.std(axis=0) / 2)
    return rows.moved_to(mean, method) if is_apart else rows


def _erases_scores(rule: DecisionRule, rows: OofRows) -> bool:
    """Tell whether the calibration gives the same probabilities to rows of different scores."""
    if rule.calibrator is None or not np.ptp(rows.response, axis=0).any():
        return False
    return not np.ptp(rule.probabilities(rows.response), axis=0).any()
