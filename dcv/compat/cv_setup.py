"""What every drop-in starts from: data, fixed splits and models, ready for the engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from sklearn.base import clone

from dcv.compat.metadata import Metadata
from dcv.compat.score_matrix import ErrorScore
from dcv.compat.scorers import Scorers, warn_of_single_rows
from dcv.core.dataset import Dataset, Target
from dcv.core.errors import counted
from dcv.core.model import RESPONSE_METHODS, Model, Params, shared_task, task_of
from dcv.core.options import RunOptions
from dcv.core.outcome import Outcome
from dcv.core.splits import Splits
from dcv.core.splitting import choose_splitter
from dcv.engine.collecting import Collector
from dcv.engine.inner_groups import with_groups
from dcv.engine.plan import Plan
from dcv.engine.randomness import RunRandomness
from dcv.fitting.cloning import SeededCloner
from dcv.fitting.job import Outputs, RoundPart
from dcv.fitting.labels import EncodedLabels
from dcv.fitting.workload import Workload
from dcv.results.record import Record
from dcv.scoring.metric import Metric


@dataclass(frozen=True)
class CallOptions:
    options: RunOptions
    verbose: int = 0
    """1 asks for the progress bar, 2 for a line per fit instead, and 3 for its scores too."""
    error_score: ErrorScore = "raise"

    @property
    def run_options(self) -> RunOptions:
        return self.options.with_bar_if(self.verbose == 1)

    def collect(self, plan: Plan) -> Collector:
        collector = Collector(plan, "raise" if self.error_score == "raise" else "record")
        return collector.run(self.run_options, partial(self.tell, plan))

    def tell(self, plan: Plan, round: RoundPart, outcome: Outcome) -> None:
        if self.verbose < 2:
            return
        name = plan.workload.models[outcome.model].name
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
class CVSetup:
    workload: Workload
    splitter: Any
    splits: Splits
    call: CallOptions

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
        """One model for each of the ``candidates``, which are values of parameters."""
        estimators = [configured(estimator, settings) for settings in candidates]
        data = Dataset.of(X, y, shared_task(estimators), metadata.groups)
        metrics = scorers.metrics_on(data, metadata.score, estimator) if scorers else ()
        models = tuple(
            _model(candidate, settings, data, metadata, metrics)
            for candidate, settings in zip(estimators, candidates, strict=True)
        )
        # Whether folds are stratified goes by the estimator as given, as in scikit-learn.
        as_given = replace(data, target=Target(data.y, task_of(estimator)))
        splitter = choose_splitter(cv, as_given, group_aware=False)
        randomness = RunRandomness(data, call.options)
        splits = randomness.splits(splitter, metadata.split)
        workload = Workload(data, models, randomness.seed(models), metrics)
        warn_of_single_rows(workload.metrics_for(0), splits, data)
        return cls(workload, splitter, splits, call)

    def outputs(self, *, train_scores: bool = False, fitted: bool = False) -> Outputs:
        """Test scores; predictions come back only if they are to be pooled."""
        pooled = [metric.is_pooled for metric in self.workload.metrics]
        return Outputs(any(pooled), not all(pooled), train_scores, fitted=fitted)

    def run(self, outputs: Outputs, *splits: Splits) -> list[Record]:
        """A record for each set of ``splits`` (by default the trial's own) and each model."""
        rounds = [RoundPart(at, part, outputs) for at, part in enumerate(splits or [self.splits])]
        collector = self.call.collect(Plan.of(self.workload, *rounds))
        return [record for round in rounds for record in collector.records(round)]

    def why_undefined(self) -> str:
        """The likely cause of a score that is NaN although nothing raised."""
        smallest = counted(int(self.splits.tests.sizes.min()), "sample")
        return (
            f"the metric has no value on some test set, and the smallest holds {smallest}. R² "
            "needs two samples and AUC both classes. Use larger or stratified test sets, or score "
            "all the predictions at once with scoring=dcv.pooled(...)."
        )

    def handed_back(self, fitted: Any, model: int = 0) -> Any:
        """A fitted model, with None again wherever the run filled in a seed."""
        inner = fitted.estimator if isinstance(fitted, EncodedLabels) else fitted
        SeededCloner(self.workload.models[model].estimator).unseed(inner)
        return fitted


def configured(estimator: Any, settings: Settings) -> Any:
    twin = clone(estimator)
    return twin.set_params(**clone(dict(settings), safe=False)) if settings else twin


def _model(
    estimator: Any, settings: Settings, data: Dataset, metadata: Metadata, metrics: Sequence[Metric]
) -> Model:
    name = type(estimator).__name__
    if settings:
        name += f"({', '.join(f'{key}={value}' for key, value in settings.items())})"
    params = Params.of(with_groups(metadata.fit, estimator, data.groups), data.n_samples)
    pooled = [method for m in metrics if m.is_pooled for method in _methods_for(m, estimator)]
    return Model(name, estimator, params, tuple(dict.fromkeys(pooled)) or RESPONSE_METHODS)


def _methods_for(metric: Metric, estimator: Any) -> tuple[str, ...]:
    """All that would do, if the estimator does not show before its fit which it has."""
    method = metric.method_among(lambda name: hasattr(estimator, name))
    return (method,) if method else metric.methods
