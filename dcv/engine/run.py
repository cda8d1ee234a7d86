"""The open run: rounds go in at any time, and their outcomes come out as they finish.

One fit takes this path:

1. ``submit`` queues its round. Nothing is planned or fitted yet.
2. ``as_completed`` calls ``_advance`` again and again. While the dispatcher has room, that takes
   the next step of ``_plan_steps``: the store and the journal restore what they have, and the
   planner turns the rest into jobs for the dispatcher. Otherwise it waits for finished jobs.
3. ``_receive`` hands a finished job to the planner, which answers with outcomes or further jobs.
4. ``_accept`` dispatches those jobs and saves those outcomes. ``_pass_on`` gives each outcome to
   the round's receiver, which is ``deliver`` unless a race holds the outcome back.
5. ``deliver`` puts the outcome in the round's ``records``, and ``as_completed`` yields it.

A model has a *number* in the run, by which jobs and the store know it, and a *position* in each
round, by which the caller does. ``_pass_on`` converts the one to the other.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, Self

import numpy as np

from dcv.core.arrays import BoolArray, IntArray
from dcv.core.dataset import Dataset
from dcv.core.model import Model
from dcv.core.notes import Note
from dcv.core.options import RunOptions, ShortcutLevel
from dcv.core.outcome import Origin, Outcome
from dcv.core.remote import RemoteRows
from dcv.core.splits import Splits
from dcv.engine.caching import Remainder, RunCache
from dcv.engine.journal import Journal
from dcv.engine.notices import EarlyNotices
from dcv.engine.record import Record
from dcv.engine.restore_check import RoundCheck
from dcv.execution.dispatch import Dispatcher
from dcv.execution.progress import Progress
from dcv.fitting.batch import inside_fit
from dcv.fitting.job import Job, JobResult, Outputs, RoundPart
from dcv.fitting.warning_log import WarningLog
from dcv.fitting.workload import Subset, Workload
from dcv.shortcuts.plan.planner import Planner
from dcv.shortcuts.run.coefficients import SplitCoefficients, split_coefficients
from dcv.store.keys import ModelKeys
from dcv.store.writer import RunLabel

OnError = Literal["record", "raise"]


@dataclass(frozen=True, eq=False)
class Round:
    """Some models to fit on some splits, and the records in which their outcomes are placed."""

    models: Sequence[Model]
    splits: Splits
    outputs: Outputs
    on_error: OnError = "raise"
    target_order: IntArray | None = None
    """If given, sample ``i`` takes the target of sample ``target_order[i]``."""
    runs_on_driver: bool = False
    """Asks for the fits to run in the caller's process; ``execution`` decides if they do.

    It is for a final fit, which gains from all the cores there and need not be sent back. Its cost
    cannot show that, so the entry point must say it.
    """
    subset: Subset | None = None
    """If given, this is an inner round: it sees only these rows, and the caller does not see it."""
    columns: IntArray | None = None
    """If given, the models are refitted on only these columns of X, and cannot predict ``X_new``.

    Unlike ``Model.on_columns`` it sends the workers no new model, which suits rounds of one fit.
    """

    @classmethod
    def refit(cls, models: Sequence[Model], data: Dataset) -> Self:
        """Return the round that fits these models on all the rows, and brings them back.

        After a ``TimeSplit`` with a window, those are the rows of the last window.
        """
        rows = None if data.time is None else data.time.final_rows()
        return cls(models, Splits.refit(data.n_samples, rows), Outputs(fitted=True))

    @property
    def n_fits(self) -> int:
        return len(self.models) * len(self.splits)

    @cached_property
    def records(self) -> list[Record]:
        """One record for each model. They keep what has arrived even if the run is cut short."""
        return [Record(self.splits) for _ in self.models]

    @property
    def by_name(self) -> dict[str, Record]:
        return {model.name: record for model, record in zip(self.models, self.records, strict=True)}

    def part(self, positions: Sequence[int], mask: BoolArray) -> Self:
        """Return the round of the models at these positions, on the splits that ``mask`` marks."""
        splits = self.splits if mask.all() else self.splits.take(np.flatnonzero(mask))
        return replace(self, models=[self.models[at] for at in positions], splits=splits)


def group_by_mask(masks: Iterable[tuple[int, BoolArray]]) -> list[tuple[list[int], BoolArray]]:
    """Group the models that are to be fitted on the same splits, so that they can share work.

    Each model comes with a mask of shape (n_splits,). Those whose mask is all False are left out.
    """
    groups: dict[bytes, tuple[list[int], BoolArray]] = {}
    for model, mask in masks:
        if mask.any():
            groups.setdefault(np.packbits(mask).tobytes(), ([], mask))[0].append(model)
    return list(groups.values())


@dataclass(eq=False)
class _OpenRound:
    """A submitted round that still lacks the outcomes of ``n_pending`` fits."""

    round: Round
    positions: dict[int, int]
    """Maps each model's number in the run to its position in the round."""
    n_pending: int
    receive: Callable[[Outcome], None]
    on_done: Callable[[], None] | None


@dataclass(eq=False)
class _Scope:
    """All the data or a subset of it, with the planner for the rounds on it."""

    data: Dataset
    level: ShortcutLevel
    outer: Job | None = None
    """For a subset, the job that it replaces."""
    planner: Planner | None = None


Spread = Callable[["Run", Job], Iterator[Job | None]]
"""Yields a job unchanged, or starts inner rounds in its place and yields None after each."""


class Run:
    """Fits rounds on one data set. It owns the store, the planner, the executors and the progress.

    ``workload`` gives the data and the settings. A model is fitted only if a round asks for it.
    Work advances only while ``as_completed`` or ``complete`` runs::

        with Run(workload, options) as run:
            run.submit(round)
            for round, outcome in run.as_completed():
                ...  # this may submit further rounds, or cancel some
    """

    def __init__(
        self,
        workload: Workload,
        options: RunOptions,
        label: RunLabel | None = None,
        spread: Spread | None = None,
        journal: Journal | None = None,
    ) -> None:
        self.options, self._journal, self._resources = options, journal, ExitStack()
        self.on_step: Callable[[], object] = tuple
        """Called between any two steps, and several times a second while workers fit."""
        self._spread: Spread = spread or (lambda _, job: iter([job]))
        self._models: list[Model] = []  # jobs and outcomes name a model by its position here
        self._numbers: dict[Model, int] = {}
        self._cache = RunCache(replace(workload, models=self._models), options, label or RunLabel())
        self._progress = Progress(0, False if inside_fit.get() else options.progress)
        self._notices = EarlyNotices(self._models, self._progress)
        self.warnings = WarningLog()
        """The fits' warnings, which the run raises at its end unless they have been taken."""
        self._round_numbers = itertools.count()
        self._open: dict[int, _OpenRound] = {}
        self._checks: dict[int, RoundCheck] = {}  # by the round number of their jobs
        self._plans: deque[Iterator[Job | None]] = deque()  # each yields the jobs of a round
        self._arrived: deque[tuple[Round, Outcome]] = deque()  # for as_completed to yield
        self._declared: list[Round] = []  # whose records still lack their notes
        self._on_idle: list[Callable[[], bool]] = []
        self._scopes: dict[Subset | None, _Scope] = {None: _Scope(workload.data, options.shortcuts)}
        self._dispatcher: Dispatcher | None = None
        self._is_remote = isinstance(self.workload.data.X, RemoteRows)

    def __enter__(self) -> Self:
        if self._is_remote:
            self._resources.callback(self.workload.data.X.release)
        self._resources.enter_context(closing(self._cache))
        self._resources.enter_context(closing(self._progress))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, KeyboardInterrupt) and (advice := self._cache.advice_on_interrupt()):
            error.add_note(advice)
        # These refer back to the run, and would keep the data alive until the next collection.
        for pending in self._plans, self._open, self._on_idle:
            pending.clear()
        self.on_step = tuple
        self._resources.close()

    @property
    def workload(self) -> Workload:
        """The workload, whose models are those of the rounds so far."""
        return self._cache.workload

    @property
    def slots(self) -> int:
        """The number of fits that can run at once."""
        return self._get_dispatcher().slots

    @property
    def n_fits(self) -> tuple[int, int]:
        """The number of fits that are settled, and that of all the fits expected so far."""
        return self._progress.counts

    @property
    def notes(self) -> dict[int, Note]:
        """For each model, which shortcut it took, or why none."""
        planner, journal = self._scopes[None].planner, self._journal
        return (journal.notes if journal else {}) | (planner.notes if planner else {})

    def submit(self, *rounds: Round, on_done: Callable[[], None] | None = None) -> None:
        """Queue these rounds behind those submitted before. ``on_done`` is called after each."""
        for round in rounds:
            self.declare(round)
            self.submit_part(round, partial(self.deliver, round), on_done)

    def submit_where(self, round: Round, masks: Sequence[BoolArray]) -> None:
        """Queue a round, but fit each model only on the splits that its mask marks."""

        def receive(positions: list[int], outcome: Outcome) -> None:
            self.deliver(round, replace(outcome, model=positions[outcome.model]))

        self.declare(round)
        self.expect(sum(int(mask.sum()) for mask in masks) - round.n_fits)
        for positions, mask in group_by_mask(enumerate(masks)):
            self.submit_part(round.part(positions, mask), partial(receive, positions))

    def submit_lazily(self, rounds: Iterator[Round], count: int) -> None:
        """Queue about ``count`` rounds like the first, which are drawn only as workers need them.

        The run forgets each as it finishes, so there may be more of them than memory would hold.
        """
        first = next(rounds)
        self._count_in(first, count)
        rounds = itertools.chain([first], rounds)
        numbers = (self._open_round(round, partial(self.deliver, round)) for round in rounds)
        self._plans.append(itertools.chain.from_iterable(map(self._plan, numbers)))

    def cancel(self, round: Round) -> None:
        """Report no more of this round, and start no more of its fits."""
        for number in [number for number, entry in self._open.items() if entry.round is round]:
            if round in self._declared:
                self.expect(-self._open[number].n_pending)
            self._cancel(number)
        self._arrived = deque(item for item in self._arrived if item[0] is not round)

    def as_completed(self) -> Iterator[tuple[Round, Outcome]]:
        """Yield each outcome with its round, until no round is open.

        The outcome is in the round's records by then, and ``outcome.model`` is a position in it.
        """
        while self._arrived or self._advance():
            if self._arrived:
                yield self._arrived.popleft()
        self._conclude()

    def complete(self, *rounds: Round) -> None:
        """Submit these rounds, and return when every round of the run has finished."""
        self.submit(*rounds)
        deque(self.as_completed(), maxlen=0)

    def coefficients(self, model: Model, splits: Splits) -> SplitCoefficients | None:
        """Derive a linear model's coefficients on every split, if a shortcut can."""
        if self.options.shortcuts == "off":
            return None
        return split_coefficients(replace(self.workload, models=[model]), splits)

    # ``submit`` is made of the next three steps. A race takes them one by one.

    def declare(self, round: Round) -> None:
        """Count a round as part of the run, for the store and the progress, but fit nothing."""
        if round.subset is None:
            self._count_in(round)
            self._declared.append(round)
        else:
            self.expect(round.n_fits)
            if self._journal and (scope := self._scopes.get(round.subset)) and scope.outer:
                self._journal.name_inner(
                    scope.outer, round.splits, self._model_numbers(round.models)
                )

    def submit_part(
        self,
        part: Round,
        receive: Callable[[Outcome], None],
        on_done: Callable[[], None] | None = None,
    ) -> None:
        """Queue the fits of some or all of a declared round. Their outcomes go to ``receive``."""
        if part.subset in self._scopes:  # or else its outer round was cancelled
            plan = self._plan(self._open_round(part, receive, on_done))
            # Inner rounds go first, so that few subsets of the data are held at a time.
            (self._plans.append if part.subset is None else self._plans.appendleft)(plan)

    def deliver(self, round: Round, outcome: Outcome) -> None:
        """Place an outcome in a declared round's records, and pass it on to the caller."""
        if outcome.failures and round.on_error == "raise":
            raise _first_error(round, outcome)
        round.records[outcome.model].add(outcome)
        # On data in chunks, a shortcut answers only after a whole pass, so its pace would mislead.
        is_from_chunks = outcome.origin == Origin.SHORTCUT and self._is_remote
        is_untimed = is_from_chunks or outcome.origin == Origin.RESTORED
        (self._progress.skip if is_untimed else self._progress.advance)(outcome.n_settled)
        if round.subset is None:
            self._arrived.append((round, outcome))

    def expect(self, n_fits: int) -> None:
        """Add fits to the total that the progress shows, or with a negative count take some off."""
        self._progress.expect(n_fits)

    def when_idle(self, submit_more: Callable[[], bool]) -> None:
        """Have ``submit_more`` called whenever workers would be idle, until it returns False."""
        self._on_idle.append(submit_more)

    def save_race(self, round: Round) -> None:
        """Have the store keep each model's scores by stage, and whether the race dropped it."""
        self._cache.save_race(
            dict(zip(self._model_numbers(round.models), round.records, strict=True))
        )

    # A nested search takes the place of a job by inner rounds, and ends with a job of its own.

    def open_subset(self, job: Job, rows: IntArray, data: Dataset, level: ShortcutLevel) -> Subset:
        """Allow inner rounds on these rows in place of ``job``. ``data`` holds only those rows."""
        subset = Subset(next(self._round_numbers), rows, level)
        self._scopes[subset] = _Scope(data, level, job)
        return subset

    def close_subset(self, subset: Subset, last: Job) -> None:
        """End the inner rounds, and queue the job that gives the outer round its outcome."""
        del self._scopes[subset]
        self._get_dispatcher().add(last)

    def number_of(self, model: Model) -> int:
        """Return the number by which jobs name this model."""
        return self._model_numbers([model])[0]

    def _count_in(self, round: Round, count: int = 1) -> None:
        """Tell the store, the progress and the notices of ``count`` rounds like this one."""
        self._cache.expect(
            round.outputs, self._model_numbers(round.models), count * len(round.splits)
        )
        self._progress.expect(count * round.n_fits)
        self._notices.n_splits += count * len(round.splits)

    def _model_numbers(self, models: Sequence[Model]) -> list[int]:
        """Return the models' numbers, and give the next to any that is new."""
        for model in models:
            if model not in self._numbers:
                self._numbers[model] = len(self._models)
                self._models.append(model)
        return [self._numbers[model] for model in models]

    def _open_round(
        self,
        round: Round,
        receive: Callable[[Outcome], None],
        on_done: Callable[[], None] | None = None,
    ) -> int:
        number = next(self._round_numbers)
        positions = {model: at for at, model in enumerate(self._model_numbers(round.models))}
        self._open[number] = _OpenRound(round, positions, round.n_fits, receive, on_done)
        return number

    def _cancel(self, number: int) -> None:
        """Close an open round, and the inner rounds that stand in for its jobs."""
        planner = self._scopes[self._open[number].round.subset].planner
        outer = {subset: scope.outer for subset, scope in self._scopes.items()}
        for subset in [s for s, job in outer.items() if job and job.round.number == number]:
            for inner in [n for n, entry in self._open.items() if entry.round.subset == subset]:
                self._cancel(inner)
            del self._scopes[subset]
        del self._open[number]
        if planner is not None:
            self._get_dispatcher().cancel(number)
            self._accept(planner.cancel(number))

    def _plan(self, number: int) -> Iterator[Job | None]:
        """Yield the steps of a round's plan, for as long as the round is open."""
        if (entry := self._open.get(number)) is None:
            return
        for step in self._plan_steps(number, entry.round, list(entry.positions)):
            yield step
            if number not in self._open:
                return

    def _plan_steps(self, number: int, round: Round, models: list[int]) -> Iterator[Job | None]:
        """Restore what the store has of a round, and yield jobs for the rest.

        None follows each outcome that needed no job, so that the caller sees it at once.
        """
        whole = RoundPart(
            number,
            round.splits,
            round.outputs,
            round.target_order,
            round.subset,
            round.columns,
            stops_at_failure=round.on_error == "raise",
        )
        scope = self._scopes[round.subset]
        if check := self._cache.check(whole, scope.data, models, self._round_numbers):
            check.waiting.append(number)  # it is planned again when the check ends
            self._plans.appendleft(self._check_jobs(check))
            return
        for part in self._cache.restore(whole, scope.data, models, self.warnings):
            if isinstance(part, Outcome):
                self._write_down(part)
                self._pass_on(part)
                yield None
                continue
            for rest in self._replay(part):
                yield from [None] if rest is None else self._jobs(scope, rest, round.runs_on_driver)

    def _replay(self, rest: Remainder) -> Iterator[Remainder | None]:
        """Pass on what the journal has of these fits, with None after each. Yield the others."""
        if self._journal is None:
            yield rest
            return
        part, models = rest
        missing = {model: np.ones(len(part.splits), bool) for model in models}
        for model in models:
            for outcome, warnings in self._journal.restore(part, model, missing[model]):
                self._cache.note_warnings(part.number, model, warnings)
                self._pass_on(self._cache.save(outcome))
                yield None
        for alike, mask in group_by_mask(missing.items()):
            splits = part.splits if mask.all() else part.splits.take(np.flatnonzero(mask))
            yield replace(part, splits=splits), alike

    def _write_down(self, outcome: Outcome) -> None:
        if self._journal is not None:
            self._journal.add(outcome, self._open[outcome.round].round.splits)

    def _jobs(self, scope: _Scope, rest: Remainder, runs_on_driver: bool) -> Iterator[Job | None]:
        """Have the planner choose how to fit what the store lacks."""
        if scope.planner is None:
            workload = replace(self.workload, data=scope.data)
            scope.planner = Planner(workload, scope.level, self.slots)
        for planned in scope.planner.jobs(*rest):
            if isinstance(planned, Outcome):
                self._accept(iter([planned]))
                self._cache.commit_if_due()
                yield None
            else:
                job = replace(planned, runs_on_driver=True) if runs_on_driver else planned
                yield from self._spread(self, job)

    def _check_jobs(self, check: RoundCheck) -> Iterator[Job | None]:
        while check.unstarted:
            job = check.unstarted.pop()
            self._checks[job.round.number] = check
            yield from self._spread(self, job)

    def _continue_check(self, check: RoundCheck, done: JobResult) -> None:
        """Go on with a check of saved outcomes, and at its end plan the rounds that waited."""
        check.receive(done)
        self._plans.appendleft(self._check_jobs(check))
        while check.is_done and check.waiting:
            self._plans.appendleft(self._plan(check.waiting.pop()))

    def _get_dispatcher(self) -> Dispatcher:
        """Make the dispatcher on first use, so that a run with nothing to fit starts no cluster."""
        if self._dispatcher is None:
            self._dispatcher = Dispatcher(self.workload, self.options, self._progress)
            self._resources.enter_context(closing(self._dispatcher))
        return self._dispatcher

    def _advance(self) -> bool:
        """Plan one more job, or else wait for some. Return False if neither is left to do."""
        self.on_step()
        dispatcher = self._dispatcher
        if self._plans and (dispatcher is None or dispatcher.wants_more):
            plan = self._plans[0]
            try:
                if job := next(plan):
                    self._get_dispatcher().add(job)
            except StopIteration:
                self._plans.remove(plan)
            return True
        # The fits of a cancelled round are not waited for.
        if dispatcher is None or not (dispatcher.is_busy and (self._open or self._plans)):
            return False
        if self._on_idle and self._has_idle_slots():
            if not self._on_idle[0]():
                del self._on_idle[0]
            return True
        for done in dispatcher.advance():
            self._receive(done)
        return True

    def _has_idle_slots(self) -> bool:
        """Tell whether some slot has no fit to go on to. One slot alone is never idle."""
        n_pending = sum(entry.n_pending for entry in self._open.values())
        n_waiting = len(self._scopes) - 1  # each subset stands for an outer fit that cannot start
        return self.slots > 1 and n_pending - n_waiting < 2 * self.slots

    def _receive(self, done: JobResult) -> None:
        """Give a finished job to the check or the planner that made it."""
        if check := self._checks.get(done.job.round.number):
            self._continue_check(check, done)
            return
        self.warnings.add(replace(w, model=None) for w in done.warnings)
        self._note_warnings(done)
        scope = self._scopes.get(done.job.round.subset)
        if scope is not None and scope.planner is not None:
            self._accept(scope.planner.receive(done))
            self._notices.show(scope.planner.notes)
        self._cache.commit_if_due()

    def _note_warnings(self, done: JobResult) -> None:
        """Give each model its own warnings, and a share of the count of those of shared work."""
        models = done.job.strategy.models if done.warnings else ()
        for at, model in enumerate(models):
            shares = [replace(w, model=None) for w in done.warnings if w.model == model]
            shared = (w for w in done.warnings if w.model is None)
            shares += [replace(w, count=(w.count + at) // len(models)) for w in shared]
            self._cache.note_warnings(done.job.round.number, model, shares)
            if self._journal is not None:
                self._journal.note_warnings(model, shares)

    def _accept(self, planned: Iterator[Outcome | Job]) -> None:
        """Dispatch the planner's further jobs, and save and pass on its outcomes."""
        for item in planned:
            if isinstance(item, Job):
                self._get_dispatcher().add(item)
            elif item.round in self._open:  # or else it was cancelled
                self._write_down(item)
                self._pass_on(self._cache.save(item))
                self._notices.observe(item)

    def _pass_on(self, outcome: Outcome) -> None:
        """Give an outcome to its round's receiver, and close the round if it was the last."""
        entry = self._open[outcome.round]
        entry.n_pending -= outcome.n_settled
        if not entry.n_pending:
            del self._open[outcome.round]
        entry.receive(replace(outcome, model=entry.positions[outcome.model]))
        if not entry.n_pending and entry.on_done is not None:
            entry.on_done()

    def _conclude(self) -> None:
        """Give the records their notes, and the caller the warnings of the fits."""
        if pending := {number: entry.n_pending for number, entry in self._open.items()}:
            raise RuntimeError(f"This is a bug in dcv: rounds still lack outcomes: {pending}.")
        self._give_notes(self._cache.finish(self.notes))
        warnings, self.warnings = self.warnings, WarningLog()
        warnings.repeat()

    def _give_notes(self, notes: dict[int, Note]) -> None:
        while self._declared:
            round = self._declared.pop()
            for number, record in zip(
                self._model_numbers(round.models), round.records, strict=True
            ):
                record.note = notes.get(number, record.note)


class Replay(Run):
    """A run that fits nothing, and goes as far as its store and its journal take it."""

    def read_store(self) -> dict[int, ModelKeys]:
        """Only read the store. Return the dict in which the models' keys will collect."""
        return self._cache.read_only()

    def write_store(self, keys: Mapping[int, ModelKeys]) -> None:
        """Only write to the store, under the keys that ``read_store`` gave."""
        self._cache.write_only(keys)

    @property
    def is_complete(self) -> bool:
        return not self._open

    def _jobs(self, scope: _Scope, rest: Remainder, runs_on_driver: bool) -> Iterator[Job | None]:
        yield from ()

    def _conclude(self) -> None:
        self._give_notes(self._cache.finish(self.notes) if self.is_complete else self.notes)


def _first_error(round: Round, outcome: Outcome) -> BaseException:
    failure = outcome.failures[0]
    error = failure.exception()
    where = f"split {failure.split}" if len(round.splits.tests.values) else "all the data"
    error.add_note(f"Raised by model {round.models[outcome.model].name!r} on {where}.")
    return error
