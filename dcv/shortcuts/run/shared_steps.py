"""Fits several models on one split, each step that they have in common once."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any

from dcv.boosters.labels import EncodedLabels, accepting_labels, encode_labels
from dcv.core.outcome import Failure, Origin, Outcome
from dcv.fitting.fold import Fold
from dcv.fitting.job import Job
from dcv.fitting.refit import FittedFold, Refit
from dcv.fitting.workload import WorkerState
from dcv.shortcuts.parsing.flatten import with_steps
from dcv.shortcuts.parsing.step_keys import StepKeys, grouped
from dcv.shortcuts.run.leave_out import NotApplicable
from dcv.shortcuts.run.paths import FoldContext, Member, Sweep
from dcv.shortcuts.run.stage import Stage, StagedFold, Uncopyable, first_stage


@dataclass(frozen=True)
class SharedSteps:
    """Fits pipelines that begin alike."""

    pipelines: tuple[StepKeys, ...]
    whole_models: bool
    """If so, something is asked of the fitted models other than their responses."""
    piece_size = 1

    @property
    def models(self) -> tuple[int, ...]:
        return tuple(pipeline.model for pipeline in self.pipelines)

    def run(self, state: WorkerState, job: Job) -> list[Outcome | NotApplicable]:
        context = FoldContext(state, job, Fold.of(state, job))
        return [*_Walk(context, self).outcomes(), *context.messages]


class _Walk:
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
        outcomes, depth = [], stage.depth
        for on_path in grouped(pipelines, lambda pipeline: pipeline.keys[depth].path):
            swept = self._swept(on_path, stage)
            settled = {outcome.model for outcome in swept}
            outcomes += swept
            rest = (pipeline for pipeline in on_path if pipeline.model not in settled)
            for same in grouped(rest, lambda pipeline: pipeline.keys[depth].step):
                outcomes += self._fitted(same, stage)
        return outcomes

    def _fitted(self, pipelines: list[StepKeys], stage: Stage) -> list[Outcome]:
        """Fit the next step, which is the same in all these pipelines, and go on from there."""
        first, clock, in_fit = pipelines[0], _Clock(), True
        try:
            if stage.depth + 1 < len(first.keys):
                with clock.running():
                    following = stage.after(self._context.fit(first, stage))
                return clock.charge(self._below(pipelines, following))
            with clock.running():
                fitted, fold = self._finished(first, stage)
            in_fit = False
            return clock.charge([self._observed(first, fold, fitted)])
        except Uncopyable:
            return self._refitted(pipelines)
        except (Exception, SystemExit) as error:
            failures = [Failure.of(error, self._context.fold.number, in_fit=in_fit)]
            return [
                Outcome.failed(c.model, self._context.job.round.number, failures) for c in pipelines
            ]

    def _finished(self, pipeline: StepKeys, stage: Stage) -> tuple[Any, Fold]:
        """Return the fitted model or, if that will do, its last step; and a fold to suit it."""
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

    def _swept(self, on_path: list[StepKeys], stage: Stage) -> list[Outcome]:
        """Return the outcomes of the pipelines whose next step follows from one shared fit."""
        if len({pipeline.keys[stage.depth].step for pipeline in on_path}) < 2:
            return []
        outcomes: list[Outcome] = []
        clock = _Clock()
        try:
            members = Sweep(self._context, on_path, stage).members()
            while True:
                with clock.running():
                    member = next(members, None)
                if member is None:
                    return clock.charge(outcomes)
                outcomes += self._continued(member, stage)
        except (Exception, SystemExit):  # separate fits show which members it concerns
            return []

    def _continued(self, member: Member, stage: Stage) -> list[Outcome]:
        if stage.depth + 1 < len(member.pipelines[0].keys):
            return self._below(member.pipelines, member.following(stage))
        # The stand-in takes the name of the rows in place of the rows.
        fold = StagedFold.over(self._context.fold, str)
        outcomes = [
            self._observed(pipeline, fold, self._decoding(member.stand_in()))
            for pipeline in member.pipelines
        ]
        return (
            outcomes if member.is_fitted else [replace(o, origin=Origin.SHORTCUT) for o in outcomes]
        )

    def _observed(self, pipeline: StepKeys, fold: Fold, fitted: Any) -> Outcome:
        context = self._context
        return FittedFold(context.state, context.job, pipeline.model, fold, fitted).outcome(0.0)

    def _refitted(self, pipelines: Sequence[StepKeys]) -> list[Outcome]:
        context = self._context
        return [
            o
            for pipeline in pipelines
            for o in Refit(pipeline.model).run(context.state, context.job)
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
