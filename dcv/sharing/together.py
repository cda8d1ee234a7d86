"""Fitting several models on one split, each step that they have in common once."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any

from sklearn.pipeline import Pipeline

from dcv.core.outcome import Failure, Origin, Outcome
from dcv.fitting.fold import Fold
from dcv.fitting.job import Job
from dcv.fitting.labels import EncodedLabels, accepting_labels, encode_labels
from dcv.fitting.refit import FittedFold, Refit
from dcv.fitting.workload import WorkerState
from dcv.sharing.chains import Chain, grouped
from dcv.sharing.stage import Stage, StagedFold, Uncopyable, first_stage
from dcv.sharing.steps import is_skipped
from dcv.sharing.sweep import Member, Site, Sweep


@dataclass(frozen=True)
class Together:
    """Fits models whose chains begin alike."""

    chains: tuple[Chain, ...]
    whole_models: bool
    """Whether something is asked of the fitted models other than their responses."""
    chunk_size = 1

    @property
    def models(self) -> tuple[int, ...]:
        return tuple(chain.model for chain in self.chains)

    def run(self, state: WorkerState, job: Job) -> list[Outcome]:
        return _Walk(Site(state, job, Fold.of(state, job)), self).outcomes()


class _Walk:
    """Goes depth first, so that only one branch's transformed rows are in memory at a time."""

    def __init__(self, site: Site, strategy: Together) -> None:
        self._site, self._strategy = site, strategy
        self._classes: Any = None

    def outcomes(self) -> list[Outcome]:
        fold, chains = self._site.fold, self._strategy.chains
        models = [self._site.state.models[chain.model] for chain in chains]
        y: Any = partial(fold.y, fold.train)
        labels = y()
        as_given = {accepting_labels(m.estimator, labels) is m.estimator for m in models}
        if len(as_given) > 1:  # this fold lacks a class, and only some models mind
            return self._refitted(chains)
        if as_given == {False}:
            if any(model.params for model in models):  # they may hold labels too
                return self._refitted(chains)
            self._classes, codes = encode_labels(labels)
            y = codes.copy
        return self._below(chains, first_stage(fold, models[0], y))

    def _below(self, chains: Sequence[Chain], stage: Stage) -> list[Outcome]:
        outcomes, depth = [], stage.depth
        for kin in grouped(chains, lambda chain: chain.links[depth].kin):
            swept = self._swept(kin, stage)
            settled = {outcome.model for outcome in swept}
            outcomes += swept
            rest = (chain for chain in kin if chain.model not in settled)
            for same in grouped(rest, lambda chain: chain.links[depth].step):
                outcomes += self._fitted(same, stage)
        return outcomes

    def _fitted(self, chains: list[Chain], stage: Stage) -> list[Outcome]:
        """Fit the next step, which is the same in all these chains, and go on from there."""
        first, clock, in_fit = chains[0], _Clock(), True
        try:
            if stage.depth + 1 < len(first.links):
                with clock.running():
                    following = self._advanced(first, stage)
                return clock.charge(self._below(chains, following))
            with clock.running():
                fitted, fold = self._finished(first, stage)
            in_fit = False
            return clock.charge([self._observed(first, fold, fitted)])
        except Uncopyable:
            return self._refitted(chains)
        except (Exception, SystemExit) as error:
            failures = [Failure.of(error, self._site.fold.number, in_fit=in_fit)]
            return [Outcome.failed(c.model, self._site.job.round.number, failures) for c in chains]

    def _advanced(self, chain: Chain, stage: Stage) -> Stage:
        if is_skipped(step := self._site.step(chain, stage)):
            return replace(stage, steps=(*stage.steps, step))
        return stage.after(self._site.fit(chain, stage))

    def _finished(self, chain: Chain, stage: Stage) -> tuple[Any, Fold]:
        """The fitted model or, if that will do, its last step; and the fold that suits it."""
        fitted, fold = self._site.fit(chain, stage).estimator, self._site.fold
        if self._strategy.whole_models:
            names = (name for name, _ in self._site.state.models[chain.model].estimator.steps)
            fitted = Pipeline(list(zip(names, (*stage.copied_steps(), fitted), strict=True)))
        else:
            fold = StagedFold.over(fold, stage.X)
        if self._classes is not None:
            fitted = EncodedLabels(fitted)
            fitted.classes_ = self._classes.copy()
        return fitted, fold

    def _swept(self, kin: list[Chain], stage: Stage) -> list[Outcome]:
        """The outcomes of those of these chains whose next step follows from one shared fit."""
        if len({chain.links[stage.depth].step for chain in kin}) < 2:
            return []
        outcomes: list[Outcome] = []
        clock = _Clock()
        try:
            members = Sweep(self._site, kin, stage).members()
            while True:
                with clock.running():
                    member = next(members, None)
                if member is None:
                    return clock.charge(outcomes)
                outcomes += self._continued(member, stage)
        except (Exception, SystemExit):  # separate fits show which members it concerns
            return []

    def _continued(self, member: Member, stage: Stage) -> list[Outcome]:
        if stage.depth + 1 < len(member.chains[0].links):
            return self._below(member.chains, member.following(stage))
        # The stand-in takes the name of the rows in place of the rows.
        fold = StagedFold.over(self._site.fold, str)
        outcomes = [self._observed(chain, fold, member.stand_in()) for chain in member.chains]
        return (
            outcomes if member.is_fitted else [replace(o, origin=Origin.SHORTCUT) for o in outcomes]
        )

    def _observed(self, chain: Chain, fold: Fold, fitted: Any) -> Outcome:
        site = self._site
        return FittedFold(site.state, site.job, chain.model, fold, fitted).outcome(0.0)

    def _refitted(self, chains: Sequence[Chain]) -> list[Outcome]:
        site = self._site
        return [o for chain in chains for o in Refit(chain.model).run(site.state, site.job)]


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
