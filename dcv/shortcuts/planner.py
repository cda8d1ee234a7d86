"""Turns a round into jobs, and finished jobs into outcomes to keep."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np

from dcv.core.errors import warn
from dcv.core.notes import Code, Note, Reason
from dcv.core.options import ShortcutLevel
from dcv.core.outcome import Outcome
from dcv.fitting.job import Job, JobResult, RoundPart
from dcv.fitting.refit import Refit
from dcv.fitting.workload import Workload
from dcv.sharing.grouping import fitting_strategies
from dcv.shortcuts.audit import Audit, Verdict
from dcv.shortcuts.converged import ConvergedRefit
from dcv.shortcuts.costs import FEWEST_SPLITS, Cost
from dcv.shortcuts.custody import Custody
from dcv.shortcuts.groups import Group, gather
from dcv.shortcuts.hint import SolverHint
from dcv.shortcuts.method import Refusal, Shortcut
from dcv.shortcuts.parameters import NoShortcut

# About what starting a local cluster takes; and how much brief work adds up to a long run.
_BRIEF_SECONDS = 3.0
_BRIEF_SECONDS_IN_ALL = 10.0


@dataclass(eq=False)
class _Attempt:
    """A group's shortcut, from the first round that takes it."""

    group: Group
    cost: Cost
    custody: Custody = field(default_factory=Custody)
    answered: set[int] = field(default_factory=set)


class Planner:
    """Lives on the driver for one run."""

    def __init__(self, workload: Workload, level: ShortcutLevel, slots: int) -> None:
        self._workload, self._level, self._slots = workload, level, slots
        self._gather = cache(partial(gather, workload))
        self._attempts: dict[tuple[int, ...], _Attempt] = {}
        self._hint = SolverHint(slots)
        self._brief_seconds = 0.0
        self.notes: dict[int, Note] = {}
        """For each model: which shortcut it took, or why none."""

    def jobs(self, round: RoundPart, models: Sequence[int]) -> Iterator[Job]:
        """Jobs for these models on the round's splits, which may be a part of the whole set."""
        if self._level == "off":
            yield from (Job(Refit(model), round) for model in models)
            return
        groups, refused = self._gather(tuple(models), round.outputs)
        reasons = dict(refused)
        for group in groups:
            try:
                yield self._shortcut(group, round)
            except NoShortcut as refusal:
                reasons |= dict.fromkeys(group.models, refusal.reason)
        yield from self._refits(round, dict(sorted(reasons.items())))

    def receive(self, done: JobResult) -> Iterator[Outcome | Job]:
        """The outcomes that can now be kept, and any further jobs that have become necessary."""
        strategy = done.job.strategy
        if not isinstance(strategy, Shortcut | Audit):
            self._hint.observe(done)
            yield from done.outcomes
            if done.is_lost:
                yield from (Job(Refit(model), done.job.round) for model in strategy.models)
            return
        attempt = self._attempts[
            strategy.models if isinstance(strategy, Shortcut) else strategy.group
        ]
        had_objection = attempt.custody.objection is not None
        yield from attempt.custody.receive(done)
        objection = attempt.custody.objection
        if isinstance(objection, Verdict) and not had_objection:
            self._warn_of_mismatch(attempt.group, objection)
        for part in attempt.custody.release():
            yield from self._keep(attempt, part) if objection is None else self._redo(attempt, part)

    def _shortcut(self, group: Group, round: RoundPart) -> Job:
        n_splits, is_permuted = len(round.splits), round.target_order is not None
        needs_level = group.recipe.family.converged is not None and self._level != "solver"
        no_gain = NoShortcut("solver", Code.NO_GAIN_AT_LEVEL) if needs_level else None
        if n_splits < FEWEST_SPLITS and not is_permuted:
            raise no_gain or NoShortcut(code=Code.TOO_FEW_SPLITS)
        cost = group.cost(self._workload.data, round.splits)
        if is_permuted:
            pays = cost.pays_when_permuted(n_splits, len(group.models))
        else:
            pays = cost.pays(n_splits, len(group.models), self._slots)
        if not pays:
            raise no_gain or NoShortcut(code=Code.NO_QUICKER)
        if needs_level:
            self._hint.expect(group.models, n_splits)
            raise NoShortcut("solver", Code.NEEDS_LEVEL)
        attempt = self._attempts.setdefault(group.models, _Attempt(group, cost))
        if attempt.custody.objection is not None:
            reason = _reason(attempt.custody.objection)
            raise NoShortcut(reason.detail, reason.code)
        is_brief = cost.refit < _BRIEF_SECONDS and self._is_brief(cost.seconds(n_splits))
        job = Job(Shortcut(group.models, cost.chunk_size), round, is_brief)
        attempt.custody.expect(job)
        return job

    def _refits(self, round: RoundPart, reasons: dict[int, Reason]) -> Iterator[Job]:
        is_tested = len(round.splits.tests.values) > 0
        for strategy, shared in fitting_strategies(
            self._workload, round, list(reasons), self._slots
        ):
            for model in strategy.models:
                if is_tested or model not in self.notes:
                    self.notes[model] = shared + Note.of([reasons[model]])
            yield Job(strategy, round)

    def _keep(self, attempt: _Attempt, part: JobResult) -> Iterator[Outcome | Job]:
        """What the shortcut stands by, and refits of the rest."""
        yield from part.outcomes
        family, numbers = attempt.group.recipe.family, part.job.splits.numbers
        for model in attempt.group.models:
            answered = [outcome.splits for outcome in part.outcomes if outcome.model == model]
            if answered:
                attempt.answered.add(model)
            is_used = model in attempt.answered
            reason = Reason(Code.METHOD, family.name) if is_used else Reason(Code.UNSURE)
            self.notes[model] = Note.of([reason])
            if sum(map(len, answered)) < len(numbers):
                rest = np.setdiff1d(numbers, np.concatenate([numbers[:0], *answered]))
                round = replace(part.job.round, splits=part.job.splits.numbered(rest))
                strategy = Refit(model) if family.converged is None else ConvergedRefit(model)
                yield Job(strategy, round, self._is_brief(attempt.cost.refit * len(rest)))

    def _redo(self, attempt: _Attempt, part: JobResult) -> Iterator[Job]:
        assert attempt.custody.objection is not None
        models, round = sorted(attempt.group.models), part.job.round
        is_brief = self._is_brief(attempt.cost.refit * len(round.splits) * len(models))
        for job in self._refits(round, dict.fromkeys(models, _reason(attempt.custody.objection))):
            yield replace(job, runs_on_driver=is_brief)

    def _is_brief(self, seconds: float) -> bool:
        self._brief_seconds += seconds
        return seconds < _BRIEF_SECONDS and self._brief_seconds < _BRIEF_SECONDS_IN_ALL

    def _warn_of_mismatch(self, group: Group, verdict: Verdict) -> None:
        name = self._workload.models[group.models[0]].name
        warn(
            f"The shortcut for {name!r} failed its audit ({verdict.mismatch}), so the model is "
            "refitted instead. The results are right, but take longer."
        )


def _reason(objection: Refusal | Verdict) -> Reason:
    if isinstance(objection, Refusal):
        return Reason(Code.NOT_COVERED, objection.reason)
    return Reason(Code.FAILED_AUDIT, str(objection.mismatch))
