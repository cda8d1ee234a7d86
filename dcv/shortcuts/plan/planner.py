"""Turns a round into jobs, and finished jobs into outcomes to keep."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import sparse

from dcv.core.dataset import Dataset
from dcv.core.errors import warn
from dcv.core.model import task_of
from dcv.core.notes import Code, Note, Reason
from dcv.core.optional_pandas import pd
from dcv.core.options import ShortcutLevel
from dcv.core.outcome import Outcome
from dcv.core.rebalancing import uneven_weights
from dcv.core.remote import RemoteRows
from dcv.core.rows import count_rows, dense, take_rows
from dcv.fitting.job import Job, JobResult, Outputs, RoundPart, needs_fitted_model
from dcv.fitting.refit import Refit
from dcv.fitting.sklearn_only import is_sklearn_only
from dcv.fitting.workload import Workload
from dcv.shortcuts.base.costs import Cost, Size
from dcv.shortcuts.base.family import allows
from dcv.shortcuts.base.parameters import NoShortcut
from dcv.shortcuts.parsing.pipeline import ParsedPipeline
from dcv.shortcuts.plan import chunk_limits as refusing
from dcv.shortcuts.plan.audit_queue import AuditQueue
from dcv.shortcuts.plan.chunk_passes import Passes
from dcv.shortcuts.plan.ensembles import Pool
from dcv.shortcuts.plan.hint import LevelHint
from dcv.shortcuts.plan.sharing import fitting_strategies
from dcv.shortcuts.run.audit import Audit, ConvergedRefit
from dcv.shortcuts.run.leave_out import NotApplicable, Remarks, Shortcut


@dataclass(eq=False)
class _Attempt:
    """Tracks the shortcut of models that share a solver, from the first round that takes it."""

    cost: Cost
    queue: AuditQueue
    refusal: Reason | None = None
    """Once there is one, nothing that is held or still to come may be kept."""


class Planner:
    """Chooses each model's strategy as its rounds arrive. It lives on the driver for one run."""

    def __init__(self, workload: Workload, level: ShortcutLevel, slots: int) -> None:
        self._workload, self._level, self._slots = workload, level, slots
        self._parsed = cache(lambda model: ParsedPipeline.of(workload, model))
        self._has_gaps = cache(lambda: _has_gaps(workload.data))
        self._attempts: dict[tuple[int, ...], _Attempt] = {}
        self._answered: set[int] = set()
        self._summed: dict[int, Reason] = {}
        self._refused: dict[int, Reason] = {}
        self._off_path: dict[int, Reason] = {}
        self._reasons: dict[int, list[Reason]] = {}
        self._faults: dict[int, Reason] = {}
        self._hint = LevelHint(slots)
        self._pool = Pool()
        self.notes: dict[int, Note] = {}
        """This says of each model which shortcut it took, or why none."""

    def jobs(self, round: RoundPart, models: Sequence[int]) -> Iterator[Job | Outcome]:
        """Yield jobs for these models on the round's splits, which may be some of the whole set.

        What sums over the chunks of X can answer comes as outcomes instead.
        """
        X = self._workload.data.X
        is_chunked = isinstance(X, RemoteRows) and X.n_chunks > 1
        if round.splits.is_rebalanced:  # only a plain fit rescales the weights for its split
            target, known = round.target(self._workload.data), self._workload.models
            plain = [model for model in models if uneven_weights(known[model].params, target)]
            yield from (Job(Refit(model), round) for model in plain)
            models = [model for model in models if model not in plain]
        if models:
            yield from (self._on_chunks if is_chunked else self._on_whole)(round, models)

    def receive(self, done: JobResult) -> Iterator[Outcome | Job]:
        """Yield the outcomes that can now be kept, and the jobs that have become necessary."""
        strategy = done.job.strategy
        if not isinstance(strategy, Shortcut | Audit):
            yield from self._fitted(done)
            return
        group = strategy.group if isinstance(strategy, Audit) else strategy.models
        attempt, pooled = self._attempts[group], self._pool.add(done)
        if not isinstance(pooled, JobResult):
            yield from pooled
            return
        done, refusals = pooled, _refusals(pooled)
        attempt.queue.add(done)
        if attempt.refusal is None and (refusals or done.is_lost):
            lost = Reason(Code.NOT_COVERED, "it ran out of time or lost its worker")
            attempt.refusal = refusals[0].reason if refusals else lost
            self._refused |= dict.fromkeys(group, attempt.refusal)
            self._faults[group[0]] = attempt.refusal
        yield from self._advance(attempt)

    def cancel(self, round: int) -> Iterator[Outcome | Job]:
        """Forget a round, and yield what other rounds can keep or need now that it is gone."""
        self._pool.cancel(round)
        for attempt in self._attempts.values():
            attempt.queue.cancel(round)
            yield from self._advance(attempt)

    def _on_whole(self, round: RoundPart, models: Sequence[int]) -> Iterator[Job]:
        if self._level == "off":
            yield from (Job(Refit(model), round) for model in models)
            return
        groups, reasons = self._grouped(models, lambda model: self._usable(model, round.outputs))
        for group in groups:
            try:
                yield from self._shortcut(group, round)
            except NoShortcut as refusal:
                reasons |= dict.fromkeys(group, refusal.reason)
        yield from self._refits(round, reasons)

    def _on_chunks(self, round: RoundPart, models: Sequence[int]) -> Iterator[Job | Outcome]:
        groups, reasons = self._grouped(models, lambda model: self._summable(model, round))
        obstacle, n_failed = self._workload.data.X.too_large(), 0
        for model, reason in reasons.items() if obstacle else ():
            raise refusing.too_large_for(self._workload.models[model].name, reason, obstacle)
        parsed = {group: self._parsed(group[0]) for group in groups}
        for item in Passes(self._workload, round, parsed) if groups else ():
            if isinstance(item, Outcome):
                name = self._parsed(item.model).family.name
                self._summed[item.model] = Reason(Code.METHOD, f"{name}, from sums over the chunks")
                self._note(item.model, [])
                yield item
                continue
            model, n_failed = item.models[0], n_failed + len(item.numbers)
            if obstacle is None:
                rest = replace(round, splits=round.splits.numbered(item.numbers))
                yield from self._on_whole(rest, item.models)
            elif item.is_whole or n_failed > refusing.MOST_FAILURES:
                name = self._workload.models[model].name
                raise refusing.in_doubt(name, item.reason, obstacle)
            else:
                yield refusing.failed(model, round.number, item.numbers, item.reason)
        yield from self._on_whole(round, list(reasons)) if reasons else ()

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
        if self._level == "off":
            raise NoShortcut('shortcuts="off" was passed')
        parsed = self._usable(model, round.outputs)
        refusing.check_covered(parsed, self._workload.data, round)
        return parsed

    def _usable(self, model: int, outputs: Outputs) -> ParsedPipeline:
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
        parsed, n_splits = self._parsed(group[0]), len(round.splits)
        size, cost = parsed.sized(self._size(group, round), self._has_gaps())
        is_sparse = sparse.issparse(self._workload.data.X) and not parsed.nodes
        level = parsed.family.level_for(size.columns, is_sparse) or parsed.family.level
        is_allowed, is_permuted = allows(self._level, level), round.target_order is not None
        if n_splits < parsed.family.fewest_splits and not is_permuted:
            raise NoShortcut(level, Code.TOO_FEW_SPLITS if is_allowed else Code.NO_GAIN_AT_LEVEL)
        if parsed.family.needs_row_order and round.splits.left_out is None:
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
        piece_size = n_splits if level == "all" else cost.piece_size
        job = Job(Shortcut(group, piece_size, self._level, cost.fewest), round)
        self._attempts.setdefault(
            group, _Attempt(cost, AuditQueue(cost.is_audit_dear))
        ).queue.expect(job)
        jobs = self._pool.shares(job, parsed, cost) if level == "all" else [job]
        return [replace(each, seconds=cost.seconds(n_splits) / len(jobs)) for each in jobs]

    def _size(self, group: tuple[int, ...], round: RoundPart) -> Size:
        data, estimator = self._workload.data, self._parsed(group[0]).estimator
        shape, target = list(getattr(data.X, "shape", ())), data.target
        counts_classes = target.is_single_label and task_of(estimator) == "classification"
        outputs = len(target.classes) if counts_classes else target.values[0:1].size
        left_out = max(1.0, data.n_samples - float(np.mean(round.splits.train_sizes)))
        columns, n_new = shape[1] if len(shape) == 2 else 1, count_rows(data.X_new) or 0
        n_new *= round.outputs.new
        density = data.X.nnz / max(data.n_samples * columns, 1) if sparse.issparse(data.X) else 1
        return Size(data.n_samples, columns, outputs, left_out, len(group), density, new=n_new)

    def _refits(self, round: RoundPart, reasons: dict[int, Reason]) -> Iterator[Job]:
        is_tested = len(round.splits.tests.values) > 0
        strategies = fitting_strategies(self._workload, round, sorted(reasons), self._slots)
        for strategy, shared in strategies:
            for model in strategy.models:
                if is_tested or model not in self.notes:
                    self._note(model, [*shared, reasons[model]])
            yield Job(strategy, round)

    def _fitted(self, done: JobResult) -> Iterator[Outcome | Job]:
        for refusal in _refusals(done):
            if refusal.models[0] not in self._off_path:
                self._faults[refusal.models[0]] = refusal.reason
            for model in refusal.models:
                self._off_path[model] = refusal.reason
                self._note(model, self._reasons[model])
        self._hint.observe(done)
        for outcome in done.outcomes:
            # Where the model's own fits fail too, the shortcut is not at fault.
            if len(outcome.splits) and outcome.model in self._faults:
                self._report(outcome.model, self._faults.pop(outcome.model))
            yield outcome
        if done.is_lost:
            yield from (Job(Refit(model), done.job.round) for model in done.job.strategy.models)

    def _advance(self, attempt: _Attempt) -> Iterator[Outcome | Job]:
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
        """Yield what the shortcut stands by, and refits of the rest."""
        yield from part.outcomes
        self._answered.update(outcome.model for outcome in part.outcomes)
        numbers = part.job.splits.numbers
        remarks = [message for message in part.messages if isinstance(message, Remarks)]
        unsure = next((each.doubt for each in remarks if each.doubt), Reason(Code.UNSURE))
        refit = ConvergedRefit if any(each.converges for each in remarks) else Refit
        for model in part.job.strategy.models:
            used = Reason(Code.METHOD, self._parsed(model).family.name)
            self._note(model, [used if model in self._answered else unsure])
            answered = [outcome.splits for outcome in part.outcomes if outcome.model == model]
            if sum(map(len, answered)) < len(numbers):
                rest = np.setdiff1d(numbers, np.concatenate([numbers[:0], *answered]))
                round = replace(part.job.round, splits=part.job.splits.numbered(rest))
                yield self._with_estimate(Job(refit(model), round), cost)

    def _note(self, model: int, reasons: list[Reason]) -> None:
        if model in self._summed:  # how its few other splits are fitted is beside the point
            reasons = [self._summed[model]]
        self._reasons[model] = reasons
        if failure := self._off_path.get(model):
            retracted = Reason(Code.NO_SHARED_FIT, f"its grid, as {_fault(failure)}")
            reasons = [retracted if each.code is Code.SHARED_FIT else each for each in reasons]
        self.notes[model] = Note.of(reasons)

    def _report(self, model: int, reason: Reason) -> None:
        if reason.code in (Code.FAILED_AUDIT, Code.RAISED):
            warn(
                f"The shortcut for {self._workload.models[model].name!r} gives way to refits, as "
                f"{_fault(reason)}. The results are right, but take longer."
            )

    def _with_estimate(self, refits: Job, cost: Cost) -> Job:
        """State the time of some refits, unless they run users' code, which no cost covers."""
        models = [self._workload.models[model].estimator for model in refits.strategy.models]
        seconds = cost.refit * len(refits.splits) * len(models)
        return replace(refits, seconds=seconds if is_sklearn_only(models) else None)


def _refusals(done: JobResult) -> list[NotApplicable]:
    return [message for message in done.messages if isinstance(message, NotApplicable)]


def _has_gaps(data: Dataset) -> bool:
    """Look for a gap in some of the rows, which is enough for an estimate of the cost."""
    if sparse.issparse(data.X) or isinstance(data.X, RemoteRows) or not hasattr(data.X, "shape"):
        return False
    rows = take_rows(data.X, np.arange(0, data.n_samples, 1 + data.n_samples // 1000))
    return bool(np.any(pd.isna(dense(rows))))


def _fault(reason: Reason) -> str:
    wording = "it raised {}" if reason.code is Code.RAISED else "it failed its audit ({})"
    return wording.format(reason.detail)
