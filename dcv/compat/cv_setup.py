"""What every drop-in starts from: data, fixed splits and models, ready for the engine."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from sklearn.base import clone

from dcv.boosters.labels import EncodedLabels
from dcv.compat.metadata import Metadata
from dcv.compat.overall import Overall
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


@dataclass(frozen=True)
class CallOptions:
    options: RunOptions
    verbose: int = 0
    """1 asks for the progress bar, 2 for a line per fit instead, and 3 for its scores too."""
    error_score: ErrorScore = "raise"
    deciding: str = "score"
    """This names the score that picks the winner."""
    race: bool = False

    @property
    def run_options(self) -> RunOptions:
        return self.options.with_bar_if(self.verbose == 1)

    def follow(self, run: Run) -> Iterator[tuple[Round, Outcome]]:
        """Yield the run's outcomes as they come, and print them if ``verbose`` asks for that."""
        for round, outcome in run.as_completed():
            if self.verbose >= 2:
                self._print(round, outcome)
            yield round, outcome

    def _print(self, round: Round, outcome: Outcome) -> None:
        name = round.models[outcome.model].name
        lines = {failure.split: [failure.message] for failure in outcome.failures}
        for at, split in enumerate(outcome.splits.tolist()):
            seconds = outcome.fit_seconds[at] + outcome.score_seconds[at]
            scores = _scores(outcome, at) if self.verbose > 2 else []
            lines[split] = [*scores, *lines.get(split, ()), f"total time={seconds:.1f}s"]
        for split, parts in lines.items():
            print(f"[CV {split + 1}/{len(round.splits)}] END {name}; {' '.join(parts)}", flush=True)


def _scores(outcome: Outcome, at: int) -> list[str]:
    return [
        f"{name}=(train={outcome.train_scores[name][at]:.3f}, test={scores[at]:.3f})"
        if name in outcome.train_scores
        else f"{name}={scores[at]:.3f}"
        for name, scores in outcome.scores.items()
    ]


Settings = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class CVSetup(Setup):
    call: CallOptions
    candidates: Sequence[Settings]
    overall: Mapping[str, Overall] = field(default_factory=dict)
    """This is by metric, for a caller that wants one score for all the splits."""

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
        candidates: Sequence[Settings] = ({},),
    ) -> Self:
        """Set up one model for each of the ``candidates``, which are values of parameters."""
        estimators = [configured(estimator, settings) for settings in candidates]
        data = make_dataset(X, y, shared_task(estimators), call.options, metadata.groups)
        data = with_time(data, metadata.time, cv, or_groups=True)
        data = with_unlabelled(data, estimators) if scorers else data  # or else all are predicted
        metrics = scorers.metrics_on(data, metadata.score) if scorers else ()
        models = [
            make_model(_name(candidate, settings), candidate, metadata.fit, RESPONSE_METHODS, data)
            for candidate, settings in zip(estimators, candidates, strict=True)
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
        made = cls(
            setup.workload, setup.splitter, setup.splits, setup.splitter_text, call, candidates
        )
        if scorers and scorers.is_overall:
            return made._for_overall_scores()
        warn_of_single_rows(setup.workload.metrics_for(0), setup.splits, data)
        return made

    def _for_overall_scores(self) -> Self:
        """Pool the metrics that need it, and keep only the predictions that the driver needs."""
        workload = self.workload
        contents = ResultContents.before_fits(workload.data, self.splits)
        estimators = [model.estimator for model in workload.models]
        overall = {m.name: Overall.of(m, estimators, contents) for m in workload.metrics}
        for metric in workload.metrics:
            if metric.is_pooled and needs_rebalancing(contents, metric):
                warn(
                    f"{metric.title or metric.name} is biased down when pooled as it is, since "
                    "leaving rows out makes their class rarer in training. Pass the metric "
                    "without dcv.pooled, and dcv corrects for that."
                )
        metrics = tuple(each.metric for each in overall.values())
        deciding = _deciding(metrics, self.call)
        kept = [m for m in metrics if m.is_pooled or (self.call.race and m is deciding)]
        models = [_keeping(model, kept) for model in workload.models]
        workload = replace(workload, metrics=metrics, models=models)
        return replace(
            self, workload=workload, splits=overall[deciding.name].splits, overall=overall
        )

    @property
    def other_splits(self) -> Splits | None:
        """Return the splits of a second round, if only some of the metrics are rebalanced."""
        wanted = (each.splits for each in self.overall.values())
        return next((s for s in wanted if s.is_rebalanced != self.splits.is_rebalanced), None)

    @property
    def scores_as_scikit_learn(self) -> bool:
        """Tell whether each overall score is the mean of all the splits, on all their test rows."""
        are_means = all(not o.metric.is_pooled and o.averaged.all() for o in self.overall.values())
        return are_means and not self.workload.data.target.is_partly_labelled

    def outputs(self, *, train_scores: bool = False, fitted: bool = False) -> Outputs:
        """Ask for test scores, and for predictions only if they are to be pooled or raced on."""
        pooled = [metric.is_pooled for metric in self.workload.metrics]
        has_responses = any(pooled) or (
            self.call.race and not _deciding(self.workload.metrics_for(0), self.call).needs_model
        )
        return Outputs(has_responses, not all(pooled), train_scores, fitted=fitted)

    @property
    def deciding_metric(self) -> Metric:
        """The metric that picks the winner. Its name may be a key of a scorer's dict."""
        return replace(_deciding(self.workload.metrics, self.call), name=self.call.deciding)

    def open_run(self, *, has_result: bool = True, spread: Spread | None = None) -> Run:
        """``has_result`` says that one round on ``splits`` will follow, which ``load`` can open."""
        label = RunLabel(splits=self.splits if has_result else None, splitter=self.splitter_text)
        return Run(self.workload, self.call.run_options, label, spread)

    def round(self, outputs: Outputs, splits: Splits | None = None) -> Round:
        """Return the round of every model on these splits, by default the call's own."""
        on_error: OnError = "raise" if self.call.error_score == "raise" else "record"
        return Round(self.workload.models, splits or self.splits, outputs, on_error)

    def finish(self, run: Run) -> None:
        deque(self.call.follow(run), maxlen=0)

    def run(self, outputs: Outputs, *splits: Splits, spread: Spread | None = None) -> list[Record]:
        """Return a record for each set of ``splits`` (by default the call's own) and each model."""
        rounds = [self.round(outputs, part) for part in splits or [self.splits]]
        with self.open_run(has_result=not splits, spread=spread) as run:
            run.submit(*rounds)
            self.finish(run)
        return [record for round in rounds for record in round.records]

    def why_undefined(self) -> str:
        """Name the likely cause of a score that is NaN although nothing raised."""
        smallest = counted(int(self.splits.tests.sizes.min()), "sample")
        return (
            f"the metric has no value on some test set, and the smallest holds {smallest}. R² "
            "needs two samples and AUC both classes. Use larger or stratified test sets, or a "
            "metric that dcv can pool: a name, or the result of make_scorer."
        )

    def handed_back(self, fitted: Any, model: int = 0) -> Any:
        """Return a fitted model, with None again wherever the run filled in a seed."""
        inner = fitted.estimator if isinstance(fitted, EncodedLabels) else fitted
        SeededCloner(self.workload.models[model].estimator).unseed(inner)
        return fitted


def _deciding(metrics: Sequence[Metric], call: CallOptions) -> Metric:
    return next((metric for metric in metrics if metric.name == call.deciding), metrics[0])


def configured(estimator: Any, settings: Settings) -> Any:
    twin = clone(estimator)
    return twin.set_params(**clone(dict(settings), safe=False)) if settings else twin


def _name(estimator: Any, settings: Settings) -> str:
    listed = ", ".join(f"{key}={value}" for key, value in settings.items())
    return type(estimator).__name__ + (f"({listed})" if settings else "")


def _keeping(model: Model, metrics: Sequence[Metric]) -> Model:
    """Return the model with only the responses that these metrics need, if they need any."""
    estimator = model.estimator
    methods = [
        name for m in metrics for name in _methods_for(m.for_estimator(estimator), estimator)
    ]
    return replace(model, methods=tuple(dict.fromkeys(methods)) or model.methods)


def _methods_for(metric: Metric, estimator: Any) -> tuple[str, ...]:
    """List every method that would do, if the estimator does not show which it will have."""
    method = metric.method_among(lambda name: hasattr(estimator, name))
    return (method,) if method else metric.methods
