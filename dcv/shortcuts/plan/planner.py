"""Turns a round into jobs, and finished jobs into outcomes to keep.

A shortcut is only ever an attempt. Whatever it refuses, is unsure of or gets wrong in its audit
comes back from ``receive`` as jobs of real fits, so the engine need not know that one was tried.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import sparse

from dcv.core.notes import Code, Note, Reason
from dcv.core.options import ShortcutLevel
from dcv.core.outcome import Outcome
from dcv.core.rebalancing import uneven_weights
from dcv.core.remote import RemoteRows
from dcv.fitting.job import Job, JobResult, Outputs, RoundPart, needs_fitted_model
from dcv.fitting.refit import Refit
from dcv.fitting.sklearn_only import is_sklearn_only
from dcv.fitting.workload import Workload
from dcv.shortcuts.base import Cost, NoShortcut
from dcv.shortcuts.base.family import allows
from dcv.shortcuts.parsing.pipeline import ParsedPipeline
from dcv.shortcuts.parsing.step_keys import grouped
from dcv.shortcuts.plan import chunk_passes
from dcv.shortcuts.plan.audit_queue import AuditQueue
from dcv.shortcuts.plan.dropped_columns import without_one_column
from dcv.shortcuts.plan.ensembles import ShareCollector
from dcv.shortcuts.plan.sharing import fitting_jobs
from dcv.shortcuts.plan.sizing import estimate, finds_gaps
from dcv.shortcuts.plan.work_notes import LevelHint, WorkNotes
from dcv.shortcuts.run.audit import Audit, ConvergedRefit
from dcv.shortcuts.run.leave_out import Shortcut
from dcv.shortcuts.run.messages import NotApplicable, RefitAdvice


@dataclass(eq=False)
class _Attempt:
    """Tracks the shortcut of models that share a solver, from the first round that takes it."""

    cost: Cost
    queue: AuditQueue
    refusal: Reason | None = None
    """Why it has failed. From then on, nothing that is held or still to come may be kept."""


class Planner:
    """Chooses each model's strategy as its rounds arrive. It lives on the driver for one run."""

    def __init__(self, workload: Workload, level: ShortcutLevel, slots: int) -> None:
        self._workload, self._level, self._slots = workload, level, slots
        self._parsed = cache(lambda model: ParsedPipeline.of(workload, model))
        self._has_gaps = cache(lambda: finds_gaps(workload.data))
        self._attempts: dict[tuple[int, ...], _Attempt] = {}
        self._answered: set[int] = set()  # models whose shortcut has given any outcome
        self._refused: dict[int, Reason] = {}
        self._hint = LevelHint(slots)
        self._shares = ShareCollector()
        self._notes = WorkNotes(workload.models)

    @property
    def notes(self) -> dict[int, Note]:
        """For each model, which shortcut it took, or why none."""
        return self._notes.by_model

    def jobs(self, round: RoundPart, models: Sequence[int]) -> Iterator[Job | Outcome]:
        """Yield jobs for these models on the round's splits, which may be some of the whole set.

        What sums over the chunks of X can answer comes as outcomes instead.
        """
        if round.columns is not None:
            yield from (Job(Refit(model), round) for model in models)
            return
        X = self._workload.data.X
        is_chunked = isinstance(X, RemoteRows) and X.n_chunks > 1
        # Only a plain fit holds columns constant, or rescales the weights for a rebalanced split.
        known = self._workload.models
        plain = {model for model in models if known[model].constant_columns}
        if round.splits.is_rebalanced:
            target = round.target(self._workload.data)
            plain |= {model for model in models if uneven_weights(known[model].params, target)}
        yield from (Job(Refit(model), round) for model in sorted(plain))
        models = [model for model in models if model not in plain]
        plan = self._plan_on_chunks if is_chunked else self._plan_in_memory
        # Models share a job only if they can run on the same workers.
        for alike in grouped(models, lambda model: known[model].resources):
            yield from plan(round, alike)

    def receive(self, done: JobResult) -> Iterator[Outcome | Job]:
        """Yield the outcomes that can now be kept, and the jobs that have become necessary."""
        strategy = done.job.strategy
        if not isinstance(strategy, Shortcut | Audit):
            yield from self._receive_fits(done)
            return
        group = strategy.group if isinstance(strategy, Audit) else strategy.models
        attempt, whole = self._attempts[group], self._shares.add(done)
        if not isinstance(whole, JobResult):
            yield from whole
            return
        done, refusals = whole, _refusals(whole)
        attempt.queue.add(done)
        if attempt.refusal is None and (refusals or done.is_lost):
            lost = Reason(Code.NOT_COVERED, "it ran out of time or lost its worker")
            attempt.refusal = refusals[0].reason if refusals else lost
            self._refused |= dict.fromkeys(group, attempt.refusal)
            self._notes.family_failed(group, attempt.refusal)
        yield from self._advance(attempt)

    def cancel(self, round: int) -> Iterator[Outcome | Job]:
        """Forget a round, and yield what other rounds can keep or need now that it is gone."""
        self._shares.cancel(round)
        for attempt in self._attempts.values():
            attempt.queue.cancel(round)
            yield from self._advance(attempt)

    def _plan_in_memory(self, round: RoundPart, models: Sequence[int]) -> Iterator[Job | Outcome]:
        if self._level == "off":
            yield from (Job(Refit(model), round) for model in models)
            return
        groups, reasons = self._grouped(models, lambda model: self._usable(model, round.outputs))
        for group in groups:
            try:
                yield from self._shortcut(group, round)
            except NoShortcut as refusal:
                reasons |= dict.fromkeys(group, refusal.reason)
        for outcome in without_one_column(self._workload, round, list(reasons)):
            del reasons[outcome.model]
            self._notes.write(outcome.model, [Reason(Code.METHOD, "a shared Gram matrix")])
            yield outcome
        yield from self._refits(round, reasons)

    def _plan_on_chunks(self, round: RoundPart, models: Sequence[int]) -> Iterator[Job | Outcome]:
        """Answer from sums over the chunks. The rest needs X joined, which may be impossible."""
        groups, reasons = self._grouped(models, lambda model: self._summable(model, round))
        obstacle, n_failed = self._workload.data.X.too_large(), 0
        if obstacle and reasons:
            model, reason = next(iter(reasons.items()))
            raise chunk_passes.not_covered_error(self._name(model), reason, obstacle)
        parsed = {group: self._parsed(group[0]) for group in groups}
        for item in chunk_passes.Passes(self._workload, round, parsed) if groups else ():
            if isinstance(item, Outcome):
                method = f"{self._parsed(item.model).family.name}, from sums over the chunks"
                self._notes.write_final(item.model, Reason(Code.METHOD, method))
                yield item
                continue
            model, n_failed = item.models[0], n_failed + len(item.numbers)
            if obstacle is None:
                rest = replace(round, splits=round.splits.numbered(item.numbers))
                yield from self._plan_in_memory(rest, item.models)
            elif item.is_whole or n_failed > chunk_passes.MOST_FAILURES:
                raise chunk_passes.unanswered_error(self._name(model), item.reason, obstacle)
            else:
                yield chunk_passes.failed_splits(model, round.number, item.numbers, item.reason)
        if reasons:
            yield from self._plan_in_memory(round, list(reasons))

    def _name(self, model: int) -> str:
        return self._workload.models[model].name

    def _grouped(
        self, models: Sequence[int], parse: Callable[[int], ParsedPipeline]
    ) -> tuple[list[tuple[int, ...]], dict[int, Reason]]:
        """Return the groups of models that can share a solver, and why the others have none."""
        groups: dict[Hashable, list[int]] = {}
        reasons = {}
        for model in models:
            try:
                groups.setdefault(parse(model).key, []).append(model)
            except NoShortcut as refusal:
                reasons[model] = refusal.reason
        ordered = (sorted(each, key=lambda m: self._parsed(m).setting) for each in groups.values())
        return list(map(tuple, ordered)), reasons

    def _summable(self, model: int, round: RoundPart) -> ParsedPipeline:
        """Parse a model, or raise ``NoShortcut`` if sums over the chunks cannot serve it."""
        if self._level == "off":
            raise NoShortcut('shortcuts="off" was passed')
        parsed = self._usable(model, round.outputs)
        chunk_passes.check_covered(parsed, self._workload.data, round)
        return parsed

    def _usable(self, model: int, outputs: Outputs) -> ParsedPipeline:
        """Parse a model, or raise ``NoShortcut`` if its family cannot give these outputs."""
        parsed, data = self._parsed(model), self._workload.data
        if data.y is None or sparse.issparse(data.y):
            raise NoShortcut("y is missing or sparse")
        if parsed.family.reads_features and len(getattr(data.X, "shape", ())) != 2:
            raise NoShortcut("X is not an array, a sparse matrix or a data frame")
        outputs = replace(outputs, new=outputs.new and not parsed.family.predicts_new)
        if wanted := needs_fitted_model(self._workload, model, outputs):
            raise NoShortcut(f"it cannot serve {wanted}")
        if reason := self._refused.get(model):
            raise NoShortcut(reason.detail, reason.code)
        return parsed

    def _shortcut(self, group: tuple[int, ...], round: RoundPart) -> list[Job]:
        """Return the jobs of a group's shortcut, or raise ``NoShortcut``."""
        parsed, data, n_splits = self._parsed(group[0]), self._workload.data, len(round.splits)
        size, cost = estimate(parsed, len(group), data, round, self._has_gaps())
        is_sparse = sparse.issparse(data.X) and not parsed.nodes
        level = parsed.family.level_for(size.columns, is_sparse) or parsed.family.level
        self._check_worthwhile(group, round, level, cost)
        # The members of an ensemble serve all the splits, so its job is not cut by splits.
        piece_size = n_splits if level == "all" else cost.piece_size
        job = Job(Shortcut(group, piece_size, self._level, cost.fewest), round)
        attempt = self._attempts.setdefault(group, _Attempt(cost, AuditQueue(cost.is_audit_slow)))
        attempt.queue.expect(job)
        jobs = self._shares.shares(job, parsed, cost) if level == "all" else [job]
        return [replace(each, seconds=cost.seconds(n_splits) / len(jobs)) for each in jobs]

    def _check_worthwhile(
        self, group: tuple[int, ...], round: RoundPart, level: ShortcutLevel, cost: Cost
    ) -> None:
        """Raise ``NoShortcut`` unless the shortcut suits the splits, pays, and is allowed.

        The level comes last, so that users hear of a higher one only where it would help.
        """
        family, n_splits = self._parsed(group[0]).family, len(round.splits)
        is_allowed, is_permuted = allows(self._level, level), round.target_order is not None
        if n_splits < family.fewest_splits and not is_permuted:
            raise NoShortcut(level, Code.TOO_FEW_SPLITS if is_allowed else Code.NO_GAIN_AT_LEVEL)
        if family.needs_row_order and round.splits.left_out is None:
            raise NoShortcut("the splits do not train on all the other rows, in their order")
        if is_permuted:
            pays = cost.pays_when_permuted(n_splits, len(group))
        else:
            pays = cost.pays(n_splits, len(group), self._slots)
        if not pays:
            raise NoShortcut(level, Code.NO_QUICKER if is_allowed else Code.NO_GAIN_AT_LEVEL)
        if not is_allowed:
            self._hint.expect(group, n_splits, level, cost)
            raise NoShortcut(level, Code.NEEDS_LEVEL)

    def _refits(self, round: RoundPart, reasons: dict[int, Reason]) -> Iterator[Job]:
        """Yield real fits of the models in ``reasons``, which says why each has no shortcut."""
        # A last fit on all the rows tests nothing, and must not replace the note on the splits.
        is_tested = len(round.splits.tests.values) > 0
        jobs, shared = fitting_jobs(
            self._workload, round, sorted(reasons), self._slots, self._level
        )
        for model, reason in reasons.items():
            if is_tested or model not in self.notes:
                self._notes.write(model, [*shared.get(model, ()), reason])
        yield from jobs

    def _receive_fits(self, done: JobResult) -> Iterator[Outcome | Job]:
        """Pass on the outcomes of real fits. A lost job is repeated a model at a time."""
        for refusal in _refusals(done):
            self._notes.path_failed(refusal)
        self._hint.observe(done)
        for outcome in done.outcomes:
            self._notes.observe_refit(outcome)
            yield outcome
        if done.is_lost:
            yield from (Job(Refit(model), done.job.round) for model in done.job.strategy.models)

    def _advance(self, attempt: _Attempt) -> Iterator[Outcome | Job]:
        """Yield what has passed and the audits now due or, after a refusal, refits of all held."""
        cost = attempt.cost
        if attempt.refusal is None:
            for item in attempt.queue.advance():
                if isinstance(item, Job):
                    yield replace(item, seconds=cost.audit or cost.refit)
                else:
                    yield from self._keep(item, cost)
            return
        for part in attempt.queue.drain():
            models, round = part.job.strategy.models, part.job.round
            for job in self._refits(round, dict.fromkeys(models, attempt.refusal)):
                yield self._with_estimate(job, cost)

    def _keep(self, part: JobResult, cost: Cost) -> Iterator[Outcome | Job]:
        """Yield the outcomes that passed the risk check, and refit jobs for the other splits."""
        yield from part.outcomes
        self._answered.update(outcome.model for outcome in part.outcomes)
        numbers = part.job.splits.numbers
        advice = [message for message in part.messages if isinstance(message, RefitAdvice)]
        unsure = next((each.reason for each in advice if each.reason), Reason(Code.UNSURE))
        refit = ConvergedRefit if any(each.converges for each in advice) else Refit
        for model in part.job.strategy.models:
            used = Reason(Code.METHOD, self._parsed(model).family.name)
            self._notes.write(model, [used if model in self._answered else unsure])
            answered = [outcome.splits for outcome in part.outcomes if outcome.model == model]
            if sum(map(len, answered)) < len(numbers):
                rest = np.setdiff1d(numbers, np.concatenate([numbers[:0], *answered]))
                round = replace(part.job.round, splits=part.job.splits.numbered(rest))
                yield self._with_estimate(Job(refit(model), round), cost)

    def _with_estimate(self, refits: Job, cost: Cost) -> Job:
        """State the time of some refits, unless they run users' code, which no cost covers."""
        models = [self._workload.models[model].estimator for model in refits.strategy.models]
        seconds = cost.refit * len(refits.splits) * len(models)
        return replace(refits, seconds=seconds if is_sklearn_only(models) else None)


def _refusals(done: JobResult) -> list[NotApplicable]:
    return [message for message in done.messages if isinstance(message, NotApplicable)]
