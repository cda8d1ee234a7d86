"""Fits several models on one split, and each step that they have in common only once.

The models' steps form a tree, which is walked from the root. Where siblings differ only in the
parameters of a path, ``paths`` derives most of them. Whatever cannot be shared safely is refitted,
so the outcomes are those of separate fits, failures included.
"""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any

from dcv.boosters.labels import EncodedLabels, accepting_labels, encode_labels
from dcv.core.options import ShortcutLevel
from dcv.core.outcome import Failure, Origin, Outcome
from dcv.fitting.fold import Fold
from dcv.fitting.job import Job
from dcv.fitting.refit import FittedFold, Refit
from dcv.fitting.warning_log import raised_by
from dcv.fitting.workload import WorkerState
from dcv.shortcuts.parsing.flatten import with_steps
from dcv.shortcuts.parsing.step_keys import StepKeys, grouped
from dcv.shortcuts.run.messages import NotApplicable
from dcv.shortcuts.run.paths import Candidate, GridRun
from dcv.shortcuts.run.stage import FoldContext, Stage, StagedFold, Uncopyable, first_stage


@dataclass(frozen=True)
class SharedSteps:
    """The strategy for pipelines that begin alike."""

    pipelines: tuple[StepKeys, ...]
    whole_models: bool
    """Whether the fitted models are needed, and not only their responses."""
    level: ShortcutLevel
    piece_size = 1

    @property
    def models(self) -> tuple[int, ...]:
        return tuple(pipeline.model for pipeline in self.pipelines)

    def only(self, models: Container[int]) -> "SharedSteps":
        return replace(self, pipelines=tuple(p for p in self.pipelines if p.model in models))

    def run(self, state: WorkerState, job: Job) -> list[Outcome | NotApplicable]:
        context = FoldContext(state, job, Fold.of(state, job), self.level)
        return [*_TreeWalk(context, self).outcomes(), *context.messages]


class _TreeWalk:
    """Goes depth first, so that only one branch's transformed rows are in memory at a time."""

    def __init__(self, context: FoldContext, strategy: SharedSteps) -> None:
        self._context, self._strategy = context, strategy
        self._classes: Any = None

    def outcomes(self) -> list[Outcome]:
        fold, pipelines = self._context.fold, self._strategy.pipelines
        models = [self._context.state.models[pipeline.model] for pipeline in pipelines]
        y: Any = partial(fold.y, fold.train)
        labels = y()
        as_given = {accepting_labels(m.estimator, labels) is m.estimator for m in models}
        if len(as_given) > 1:  # this fold lacks a class, and only some models mind
            return self._refitted(pipelines)
        if as_given == {False}:
            if any(model.params for model in models):  # they may hold labels too
                return self._refitted(pipelines)
            self._classes, codes = encode_labels(labels)
            y = codes.copy
        return self._below(pipelines, first_stage(fold, models[0], y))

    def _below(self, pipelines: Sequence[StepKeys], stage: Stage) -> list[Outcome]:
        """Return the outcomes of pipelines that share all the steps up to this stage."""
        outcomes, depth = [], stage.depth
        for on_grid in grouped(pipelines, lambda pipeline: pipeline.keys[depth].grid):
            derived = self._by_path(on_grid, stage)
            settled = {outcome.model for outcome in derived}
            outcomes += derived
            rest = (pipeline for pipeline in on_grid if pipeline.model not in settled)
            for same in grouped(rest, lambda pipeline: pipeline.keys[depth].step):
                with raised_by(same[0].model if len(same) == 1 else None):
                    outcomes += self._by_fit(same, stage)
        return outcomes

    def _by_fit(self, pipelines: list[StepKeys], stage: Stage) -> list[Outcome]:
        """Fit the next step, which is the same in all these pipelines, and go on from there."""
        first, clock, in_fit = pipelines[0], _Clock(), True
        try:
            if stage.depth + 1 < len(first.keys):
                with clock.running():
                    following = stage.after(self._context.fit(first, stage))
                return clock.charge(self._below(pipelines, following))
            with clock.running():
                fitted, fold = self._fit_last(first, stage)
            in_fit = False
            return clock.charge([self._outcome(first, fold, fitted)])
        except Uncopyable:
            return self._refitted(pipelines)
        except (Exception, SystemExit) as error:
            failures = [Failure.of(error, self._context.fold.number, in_fit=in_fit)]
            round = self._context.job.round.number
            return [Outcome.failed(each.model, round, failures) for each in pipelines]

    def _fit_last(self, pipeline: StepKeys, stage: Stage) -> tuple[Any, Fold]:
        """Fit the last step. Return it, or the whole model if needed, and the fold it takes."""
        fitted, fold = self._context.fit(pipeline, stage).estimator, self._context.fold
        if self._strategy.whole_models:
            original = self._context.state.models[pipeline.model].estimator
            fitted = with_steps(original, iter((*stage.copied_steps(), fitted)))
        else:
            fold = StagedFold.over(fold, stage.X)
        return self._decoding(fitted), fold

    def _decoding(self, fitted: Any) -> Any:
        """Have a model that was fitted on label codes answer in the user's labels."""
        if self._classes is not None:
            fitted = EncodedLabels(fitted)
            fitted.classes_ = self._classes.copy()
        return fitted

    def _by_path(self, on_grid: list[StepKeys], stage: Stage) -> list[Outcome]:
        """Return the outcomes of those pipelines whose next step their path can serve."""
        if len({pipeline.keys[stage.depth].step for pipeline in on_grid}) < 2:
            return []
        outcomes: list[Outcome] = []
        clock = _Clock()
        try:
            candidates = GridRun(self._context, on_grid, stage).candidates()
            while True:
                with clock.running():
                    candidate = next(candidates, None)
                if candidate is None:
                    return clock.charge(outcomes)
                outcomes += self._after(candidate, stage)
        except (Exception, SystemExit):  # separate fits show which candidates it concerns
            return []

    def _after(self, candidate: Candidate, stage: Stage) -> list[Outcome]:
        """Return the outcomes of the candidate's pipelines, fitting any later steps."""
        if stage.depth + 1 < len(candidate.pipelines[0].keys):
            return self._below(candidate.pipelines, candidate.next_stage(stage))
        # The stand-in takes the name of the rows in place of the rows.
        fold = StagedFold.over(self._context.fold, str)
        outcomes = [
            self._outcome(pipeline, fold, self._decoding(candidate.stand_in()))
            for pipeline in candidate.pipelines
        ]
        return (
            outcomes
            if candidate.is_fitted
            else [replace(o, origin=Origin.SHORTCUT) for o in outcomes]
        )

    def _outcome(self, pipeline: StepKeys, fold: Fold, fitted: Any) -> Outcome:
        context = self._context
        return FittedFold(context.state, context.job, pipeline.model, fold, fitted).outcome(0.0)

    def _refitted(self, pipelines: Sequence[StepKeys]) -> list[Outcome]:
        context = self._context
        return [
            outcome
            for pipeline in pipelines
            for outcome in Refit(pipeline.model).run(context.state, context.job)
        ]


class _Clock:
    """Times shared work, and divides it among the models that it served."""

    def __init__(self) -> None:
        self._seconds = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        started = perf_counter()
        yield
        self._seconds += perf_counter() - started

    def charge(self, outcomes: list[Outcome]) -> list[Outcome]:
        served = [outcome.fit_seconds for outcome in outcomes if len(outcome.splits)]
        for seconds in served:
            seconds += self._seconds / len(served)
        return outcomes
