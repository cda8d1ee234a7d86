"""Computes scores on the worker: where a scorer needs the model, or predictions stay there."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from dcv.core.arrays import FloatArray, IntArray
from dcv.core.dataset import Target
from dcv.core.model import Model, has_response
from dcv.core.outcome import Failure, Outcome
from dcv.fitting.fold import Fold, target_of
from dcv.fitting.job import Job
from dcv.fitting.responses import respond
from dcv.fitting.warning_log import catching
from dcv.fitting.workload import WorkerState
from dcv.scoring.metric import Metric
from dcv.scoring.predictions import Predictions, StandIn, as_number

Scored = tuple[dict[str, FloatArray], list[Failure]]
"""Each metric's score on each split, and the failures of the scorers."""


def score_predictions(
    metrics: Iterable[Metric], predictions: Predictions, numbers: IntArray
) -> Scored:
    """Compute each metric on each of the splits with these numbers."""
    scores, failures = {}, []
    for metric in metrics:
        with catching() if _is_unused(metric, predictions) else nullcontext():
            scored = predictions.score(metric)
        scores[metric.name] = scored.values
        described: dict[int, Failure] = {}  # one error may stand for a million splits
        for position, error in scored.errors.items():
            if id(error) not in described:
                described[id(error)] = Failure.of(error, 0, metric=metric.name)
            failures.append(replace(described[id(error)], split=int(numbers[position])))
    return scores, failures


def _is_unused(metric: Metric, predictions: Predictions) -> bool:
    """Tell whether a summary will pool or skip these scores, so that their warnings would mislead.

    It does if a test set lacks a class. Drop-ins return the scores, and warn as scikit-learn does.
    """
    is_any_set_valid = metric.standard and metric.info.on_one_row == "valid"
    return not (metric.is_of_drop_in or is_any_set_valid) and predictions.lacks_a_class


def score_model(
    metrics: Iterable[Metric], model: Model, fitted: Any, fold: Fold, rows: IntArray
) -> Scored:
    """Call scorers that want the model itself. One that returns a dict gives several scores."""
    scores: dict[str, FloatArray] = {}
    failures = []
    for metric in metrics:
        truth = () if fold.target.y is None else (fold.y(rows),)
        try:
            value = metric.scorer(
                fitted, fold.X(model, rows), *truth, **metric.params.for_rows(rows)
            )
            named = value if isinstance(value, Mapping) else {metric.name: value}
            scores |= {name: np.array([as_number(v, metric)]) for name, v in named.items()}
        except Exception as error:
            failures.append(Failure.of(error, fold.number, metric=metric.name))
    return scores, failures


def call_scorer(scorer: Any, fitted: Any, X: Any, y: Any, **params: Any) -> Any:
    """Call a scorer on a model whose ``classes_`` may be unsorted, which scorers get wrong."""
    classes, metric = getattr(fitted, "classes_", None), Metric.of(scorer)
    is_unsorted = isinstance(classes, np.ndarray) and np.any(classes != np.sort(classes))
    method = metric.method_among(lambda name: has_response(fitted, name))
    if method is None or not is_unsorted:
        return scorer(fitted, X, y, **params)
    known = Target(classes, "classification")
    stand_in = StandIn(respond(fitted, [method], X, known), known)
    return scorer(stand_in, X, y, **params)


def finished(state: WorkerState, job: Job, outcome: Outcome) -> Outcome:
    """Add the test scores that follow from the responses, and drop the responses not wanted."""
    if not len(outcome.splits):
        return outcome
    scores, failures = outcome.scores, outcome.failures
    if job.outputs.scores:
        wanted = state.metrics_for(outcome.model)
        done = {*scores, *(failure.metric for failure in failures)}
        metrics = [m for m in wanted if not (m.needs_model or m.is_pooled or m.name in done)]
        tests = job.splits.numbered(outcome.splits).tests
        predictions = Predictions(target_of(state, job), tests, outcome.responses)
        more_scores, more_failures = score_predictions(metrics, predictions, outcome.splits)
        scores, failures = {**scores, **more_scores}, (*failures, *more_failures)
    kept = state.models[outcome.model].methods if job.outputs.responses else ()
    responses = {name: value for name, value in outcome.responses.items() if name in kept}
    return replace(outcome, responses=responses, scores=scores, failures=failures)
