"""Clones, fits and predicts. This plain strategy is the oracle for every other."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np

from dcv.boosters.labels import EncodedLabels, accepting_labels
from dcv.boosters.offsets import offset_for
from dcv.core.arrays import Array, IntArray, Ragged
from dcv.core.class_columns import UnknownClassesError
from dcv.core.model import Model, final_step, has_response
from dcv.core.outcome import Failure, Outcome, Tally
from dcv.fitting.fold import Fold
from dcv.fitting.job import Job, Outputs
from dcv.fitting.responses import respond, tallies
from dcv.fitting.scores import Scored, score_model, score_predictions
from dcv.fitting.workload import FoldExtract, WorkerState
from dcv.scoring.metric import Metric
from dcv.scoring.predictions import Predictions


def methods_to_call(state: WorkerState, model: int, outputs: Outputs, fitted: Any) -> list[str]:
    """Return the methods of ``fitted`` whose responses on test rows are to be kept or scored."""
    kept = _available(state.models[model].methods, fitted) if outputs.responses else []
    scored = _methods_for(state.metrics_for(model), fitted) if outputs.scores else []
    return list(dict.fromkeys([*kept, *scored]))


@dataclass(frozen=True, eq=False)
class FittedFold:
    """Asks a model that was fitted on a fold for what the job wants."""

    state: WorkerState
    job: Job
    index: int
    fold: Fold
    fitted: Any

    @property
    def model(self) -> Model:
        return self.state.models[self.index]

    def outcome(self, fit_seconds: float) -> Outcome:
        started, outputs = perf_counter(), self.job.outputs
        responses, test = self._test_responses(outputs), self.fold.test
        scores, failures = self._model_scores(test, responses) if outputs.scores else ({}, [])
        score_seconds = perf_counter() - started
        train_scores, train_failures = self._train_scores() if outputs.train_scores else ({}, [])
        new = self._new_responses() if outputs.new else {}
        extracts, extract_failures = self._extracts(responses) if outputs.extracts else ((), [])
        chosen, inner_fits = _tuning_of(self.fitted)
        return Outcome(
            self.index,
            self.job.round.number,
            np.array([self.fold.number]),
            np.array([fit_seconds]),
            np.array([score_seconds]),
            responses=self.fold.as_split(responses, self.job),
            scores=scores,
            train_scores=train_scores,
            new=new,
            extracts=extracts,
            fitted=(self._released(),) if outputs.fitted else (),
            failures=(*failures, *train_failures, *extract_failures),
            chosen=chosen,
            inner_fits=inner_fits,
        )

    def _test_responses(self, outputs: Outputs) -> dict[str, Array]:
        """Return the responses on the test rows. If optional ones raise, go without those."""
        methods = methods_to_call(self.state, self.index, outputs, self.fitted)
        try:
            return self._responses_on(methods, self.fold.test)
        except Exception:
            if not outputs.responses_optional:
                raise
        return self._test_responses(replace(outputs, responses=False, responses_optional=False))

    def _responses_on(self, methods: list[str], rows: IntArray) -> dict[str, Array]:
        if not methods:
            return {}
        offset = offset_for(self.model, rows)
        responses = self._responses_or_labels(
            methods, lambda: self.fold.X(self.model, rows), **offset
        )
        for method, response in responses.items():
            if response.shape[:1] != rows.shape:
                raise ValueError(f"{method} returned shape {response.shape} for {len(rows)} rows.")
        return responses

    def _responses_or_labels(
        self, methods: list[str], X: Callable[[], Any], **offset: Any
    ) -> dict[str, Array]:
        """Call these methods, or only ``predict`` if the model has classes that y lacks.

        ``X`` makes the rows anew for each attempt, since a model may write to them.
        """
        try:
            return respond(self.fitted, methods, X(), self.fold.target, **offset)
        except UnknownClassesError:
            if "predict" not in methods and not self.job.outputs.scores:
                raise
        labels = _available(["predict"], self.fitted)
        return respond(self.fitted, labels, X(), self.fold.target, **offset)

    def _must_call_scorer(self, metric: Metric, responses: Mapping[str, Array]) -> bool:
        """Tell whether a metric needs the model itself, or a response that was not kept."""
        if metric.needs_model or metric.is_pooled:
            return metric.needs_model
        is_kept = metric.method_among(responses.__contains__)
        return not is_kept and bool(_available(metric.methods, self.fitted))

    def _model_scores(self, rows: IntArray, responses: Mapping[str, Array]) -> Scored:
        metrics = [
            m for m in self.state.metrics_for(self.index) if self._must_call_scorer(m, responses)
        ]
        return score_model(metrics, self.model, self.fitted, self.fold, rows)

    def _train_scores(self) -> Scored:
        rows = self.fold.target.labelled(self.fold.train)
        metrics = self.state.metrics_for(self.index)
        responses = self._responses_on(_methods_for(metrics, self.fitted), rows)
        metrics = [metric for metric in metrics if not self._must_call_scorer(metric, responses)]
        predictions = Predictions(self.fold.target, Ragged.of([rows]), responses)
        scores, failures = score_predictions(metrics, predictions, np.array([self.fold.number]))
        more_scores, more_failures = self._model_scores(rows, responses)
        return scores | more_scores, failures + more_failures

    def _new_responses(self) -> dict[str, Tally]:
        methods = _available(self.model.methods, self.fitted)
        responses = self._responses_or_labels(methods, lambda: self.fold.X_new(self.model))
        return tallies(responses, self.fold.target)

    def _extracts(
        self, responses: Mapping[str, Array]
    ) -> tuple[tuple[dict[str, Array]], list[Failure]]:
        """Call the user's function. If it fails, the split keeps all else and an empty extract."""
        extract, test = self.state.workload.extract, self.fold.test
        assert extract is not None
        try:
            if isinstance(extract, FoldExtract):
                return (extract(self, responses),), []
            found = extract(self.fitted, self.fold.X(self.model, test), self.fold.y(test))
            if not isinstance(found, Mapping):
                raise TypeError(
                    f"extract must return a dict of numbers or arrays; got {type(found).__name__}."
                )
            return ({name: np.array(value) for name, value in found.items()},), []
        except Exception as error:
            failure = Failure.of(error, self.fold.number, in_fit=False)
            return ({},), [replace(failure, kind="extract")]

    def _released(self) -> Any:
        """Return the fitted model, without what dcv set for its fit on this worker."""
        self.state.cloner(self.index).release(self.fitted)
        self.state.inner_splits(self.index).unbind(self.fitted)
        return self.fitted


def _tuning_of(fitted: Any) -> tuple[tuple[Mapping[str, Any], ...], int]:
    """If a model is or ends in a search, return what it chose and how many fits that took."""
    search = final_step(fitted.estimator if isinstance(fitted, EncodedLabels) else fitted)
    attributes = getattr(search, "__dict__", {})
    if not {"best_params_", "cv_results_", "n_splits_"} <= attributes.keys():
        return (), 0
    results = attributes["cv_results_"]
    dropped_after = results.get("dropped_after", np.full(len(results.get("params", ())), np.nan))
    return (attributes["best_params_"],), int(
        np.nan_to_num(dropped_after, nan=search.n_splits_).sum()
    )


def _available(methods: Iterable[str], fitted: Any) -> list[str]:
    return [method for method in methods if has_response(fitted, method)]


def _methods_for(metrics: Iterable[Metric], fitted: Any) -> list[str]:
    """Return the methods of ``fitted`` whose responses these metrics score."""
    chosen = (metric.method_among(lambda name: has_response(fitted, name)) for metric in metrics)
    return list(dict.fromkeys(method for method in chosen if method))


@dataclass(frozen=True)
class Refit:
    """Fits one model on one split."""

    model: int
    piece_size = 1

    @property
    def models(self) -> tuple[int, ...]:
        return (self.model,)

    def fit(self, state: WorkerState, fold: Fold) -> Any:
        return fit_on(state, self.model, fold)

    def run(self, state: WorkerState, job: Job) -> list[Outcome]:
        fold, fitted = Fold.of(state, job), None
        try:
            started = perf_counter()
            fitted = self.fit(state, fold)
            seconds = perf_counter() - started
            return [FittedFold(state, job, self.model, fold, fitted).outcome(seconds)]
        except (Exception, SystemExit) as error:
            failure = Failure.of(error, fold.number, in_fit=fitted is None)
            return [Outcome.failed(self.model, job.round.number, [failure])]


def fit_on(state: WorkerState, index: int, fold: Fold) -> Any:
    """Return a fresh copy of a model, fitted on the fold's training rows."""
    model, rows = state.models[index], fold.train
    X, y = fold.X(model, rows), fold.y(rows)
    estimator = fold.fresh(state, index)
    params, around = fold.params(model), state.workload.around_fit
    split = fold.number if len(fold.test) else None
    with around(index, split, estimator, X, y, params) if around else nullcontext():
        estimator = accepting_labels(estimator, y)
        with state.cloner(index).fitting():
            estimator.fit(*((X,) if y is None else (X, y)), **params)
    return estimator
