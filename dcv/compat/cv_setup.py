"""Turns a drop-in's arguments into data, fixed splits and models, and runs rounds on them."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from operator import itemgetter
from typing import Any, Self

from sklearn.base import clone

from dcv.boosters.labels import EncodedLabels
from dcv.compat.arguments import check_arguments
from dcv.compat.metadata import Metadata
from dcv.compat.overall import OverallScore
from dcv.compat.score_matrix import ErrorScore
from dcv.compat.scorers import Scorers, warn_of_single_rows
from dcv.core.errors import counted, warn
from dcv.core.model import RESPONSE_METHODS, Model, shared_task
from dcv.core.options import RunOptions
from dcv.core.outcome import Outcome
from dcv.core.splits import Splits
from dcv.core.time_splits import with_time
from dcv.engine.preparing import Setup, make_dataset, make_model, prepare
from dcv.engine.record import Record
from dcv.engine.run import OnError, Round, Run, Spread
from dcv.engine.unlabelled import with_unlabelled
from dcv.fitting.cloning import SeededCloner
from dcv.fitting.job import Outputs
from dcv.results.contents import ResultContents
from dcv.results.rebalancing import needs_rebalancing
from dcv.scoring.metric import Metric
from dcv.store.writer import RunLabel

Candidate = Mapping[str, Any]
"""Values of an estimator's parameters, as ``set_params`` takes them."""


@dataclass(frozen=True)
class CallOptions:
    """The arguments of a drop-in that say how it runs."""

    options: RunOptions
    verbose: int = 0
    """1 asks for the progress bar, 2 for a line per fit instead, and 3 for its scores too."""
    error_score: ErrorScore = "raise"
    main_score: str = "score"
    """The name of the score that picks a search's winner."""
    race: bool = False


class FunctionCall:
    """The checked arguments of a drop-in function, which passes its name and its ``locals()``."""

    def __init__(self, name: str, arguments: Mapping[str, Any]) -> None:
        check_arguments(name, arguments)
        self.name, self.arguments = name, dict(arguments)
        self.options = RunOptions(
            **{each.name: arguments[each.name] for each in fields(RunOptions)}
        )

    def set_up(self, scorers: Scorers | None, candidates: Sequence[Candidate] = ({},)) -> "CVSetup":
        estimator, X, y, cv = itemgetter("estimator", "X", "y", "cv")(self.arguments)
        groups, params, time = itemgetter("groups", "params", "time")(self.arguments)
        metadata = Metadata.of_function(self.name, estimator, cv, scorers, groups, params, time)
        error_score = self.arguments.get("error_score", "raise")
        call = CallOptions(self.options, self.arguments["verbose"], error_score)
        return CVSetup.of(estimator, X, y, cv, scorers, metadata, call, candidates)


@dataclass(frozen=True, eq=False)
class CVSetup(Setup):
    """All that a drop-in needs to open a run. The workload has a model for each candidate."""

    call: CallOptions
    metadata: Metadata
    candidates: Sequence[Candidate]
    overall: Mapping[str, OverallScore] = field(default_factory=dict)
    """By metric's name. It is empty unless the caller wants one score for all the splits."""

    @classmethod
    def of(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        cv: Any,
        scorers: Scorers | None,
        metadata: Metadata,
        call: CallOptions,
        candidates: Sequence[Candidate] = ({},),
    ) -> Self:
        """Check the data and draw the splits. Without ``scorers`` the models only predict."""
        estimators = [clone_with(estimator, settings) for settings in candidates]
        data = make_dataset(X, y, shared_task(estimators), call.options, metadata.groups)
        data = with_time(data, metadata.time, cv, or_groups=True)
        if scorers:  # unlabelled rows cannot be scored, though they can be predicted
            data = with_unlabelled(data, estimators)
        metrics = scorers.metrics_on(data, metadata.score) if scorers else ()
        models = [
            make_model(_model_name(each, settings), each, metadata.fit, RESPONSE_METHODS, data)
            for each, settings in zip(estimators, candidates, strict=True)
        ]
        setup = prepare(
            data,
            models,
            cv,
            call.options,
            metrics=metrics,
            drop_in_for=estimator,
            split_params=metadata.split,
        )
        made = cls(**vars(setup), call=call, metadata=metadata, candidates=candidates)
        if scorers and scorers.is_overall:
            return made._with_overall_scores()
        warn_of_single_rows(setup.workload.metrics_for(0), setup.splits, data)
        return made

    def _with_overall_scores(self) -> Self:
        """Pool the metrics that need it, and keep only the predictions that the driver needs."""
        workload = self.workload
        contents = ResultContents.before_fits(workload.data, self.splits)
        estimators = [model.estimator for model in workload.models]
        overall = {m.name: OverallScore.of(m, estimators, contents) for m in workload.metrics}
        for metric in workload.metrics:
            if metric.is_pooled and needs_rebalancing(contents, metric):
                warn(
                    f"{metric.title or metric.name} is biased down when pooled as it is, since "
                    "leaving rows out makes their class rarer in training. Pass the metric "
                    "without dcv.pooled, and dcv corrects for that."
                )
        metrics = tuple(each.metric for each in overall.values())
        main = _main_metric(metrics, self.call)
        kept = [m for m in metrics if m.is_pooled or (self.call.race and m is main)]
        models = [_with_methods_for(model, kept) for model in workload.models]
        workload = replace(workload, metrics=metrics, models=models)
        return replace(self, workload=workload, splits=overall[main.name].splits, overall=overall)

    @property
    def second_splits(self) -> Splits | None:
        """The splits of a second round, if some metrics need rebalanced splits and others not."""
        wanted = (each.splits for each in self.overall.values())
        return next((s for s in wanted if s.is_rebalanced != self.splits.is_rebalanced), None)

    @property
    def has_plain_means(self) -> bool:
        """Whether each overall score is scikit-learn's: a mean of all splits and test rows."""
        are_means = all(not o.metric.is_pooled and o.averaged.all() for o in self.overall.values())
        return are_means and not self.workload.data.target.is_partly_labelled

    def outputs(self, *, train_scores: bool = False, fitted: bool = False) -> Outputs:
        """Ask for test scores, and for predictions only if they are to be pooled or raced on."""
        pooled = [metric.is_pooled for metric in self.workload.metrics]
        has_responses = any(pooled) or (
            self.call.race and not _main_metric(self.workload.metrics_for(0), self.call).needs_model
        )
        return Outputs(has_responses, not all(pooled), train_scores, fitted=fitted)

    @property
    def main_metric(self) -> Metric:
        """The metric that picks the winner. Its name may be a key of a scorer's dict."""
        return replace(_main_metric(self.workload.metrics, self.call), name=self.call.main_score)

    def open_run(self, *, has_result: bool = True, spread: Spread | None = None) -> Run:
        """Open a run. With ``has_result``, ``dcv.load`` can later read its round on ``splits``."""
        label = RunLabel(splits=self.splits if has_result else None, splitter=self.splitter_text)
        options = self.call.options.with_bar_if(self.call.verbose == 1)
        return Run(self.workload, options, label, spread)

    def round(self, outputs: Outputs, splits: Splits | None = None) -> Round:
        """Return the round of every model on these splits, by default the call's own."""
        on_error: OnError = "raise" if self.call.error_score == "raise" else "record"
        return Round(self.workload.models, splits or self.splits, outputs, on_error)

    def wait(self, run: Run) -> None:
        """Return when every submitted round has finished."""
        deque(as_completed(run, self.call.verbose), maxlen=0)

    def run(self, outputs: Outputs, *splits: Splits, spread: Spread | None = None) -> list[Record]:
        """Fit every model on each set of ``splits``, by default the call's own.

        The records are in the order of the sets, and within a set in that of the models.
        """
        rounds = [self.round(outputs, part) for part in splits or [self.splits]]
        with self.open_run(has_result=not splits, spread=spread) as run:
            run.submit(*rounds)
            self.wait(run)
        return [record for round in rounds for record in round.records]

    def explain_nan(self) -> str:
        """Name the likely cause of a score that is NaN although nothing raised."""
        smallest = counted(int(self.splits.tests.sizes.min()), "sample")
        return (
            f"the metric has no value on some test set, and the smallest holds {smallest}. R² "
            "needs two samples and AUC both classes. Use larger or stratified test sets, or a "
            "metric that dcv can pool: a name, or the result of make_scorer."
        )

    def without_seeds(self, fitted: Any, model: int = 0) -> Any:
        """Return a fitted model with ``random_state=None`` wherever the run filled in a seed."""
        inner = fitted.estimator if isinstance(fitted, EncodedLabels) else fitted
        SeededCloner(self.workload.models[model].estimator).unseed(inner)
        return fitted


def _main_metric(metrics: Sequence[Metric], call: CallOptions) -> Metric:
    return next((metric for metric in metrics if metric.name == call.main_score), metrics[0])


def clone_with(estimator: Any, settings: Candidate) -> Any:
    """Clone an estimator and set these parameters, whose values are cloned too."""
    cloned = clone(estimator)
    return cloned.set_params(**clone(dict(settings), safe=False)) if settings else cloned


def _model_name(estimator: Any, settings: Candidate) -> str:
    listed = ", ".join(f"{key}={value}" for key, value in settings.items())
    return type(estimator).__name__ + (f"({listed})" if settings else "")


def _with_methods_for(model: Model, metrics: Sequence[Metric]) -> Model:
    """Return the model with only the responses that these metrics need, if they need any."""
    estimator = model.estimator
    methods = [
        name for m in metrics for name in _methods_for(m.for_estimator(estimator), estimator)
    ]
    return replace(model, methods=tuple(dict.fromkeys(methods)) or model.methods)


def _methods_for(metric: Metric, estimator: Any) -> tuple[str, ...]:
    """Return the method that the metric will call or, if only a fit can tell, all that it may."""
    method = metric.method_among(lambda name: hasattr(estimator, name))
    return (method,) if method else metric.methods


def as_completed(run: Run, verbose: int) -> Iterator[tuple[Round, Outcome]]:
    """Yield the run's outcomes. From ``verbose=2`` print each fit, and from 3 its scores too."""
    for round, outcome in run.as_completed():
        if verbose >= 2:
            _print_fits(round, outcome, with_scores=verbose >= 3)
        yield round, outcome


def _print_fits(round: Round, outcome: Outcome, with_scores: bool) -> None:
    name = round.models[outcome.model].name
    lines = {failure.split: [failure.message] for failure in outcome.failures}
    for at, split in enumerate(outcome.splits.tolist()):
        seconds = outcome.fit_seconds[at] + outcome.score_seconds[at]
        scores = _format_scores(outcome, at) if with_scores else []
        lines[split] = [*scores, *lines.get(split, ()), f"total time={seconds:.1f}s"]
    for split, parts in lines.items():
        print(f"[CV {split + 1}/{len(round.splits)}] END {name}; {' '.join(parts)}", flush=True)


def _format_scores(outcome: Outcome, at: int) -> list[str]:
    return [
        f"{name}=(train={outcome.train_scores[name][at]:.3f}, test={scores[at]:.3f})"
        if name in outcome.train_scores
        else f"{name}={scores[at]:.3f}"
        for name, scores in outcome.scores.items()
    ]
