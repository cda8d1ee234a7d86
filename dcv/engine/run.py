"""The open run: rounds go in at any time, and their outcomes come out as they finish."""

import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

from dcv.core.arrays import IntArray
from dcv.core.dataset import Dataset
from dcv.core.model import Model
from dcv.core.options import RunOptions
from dcv.core.outcome import Outcome
from dcv.core.splits import Splits
from dcv.engine.caching import RunCache
from dcv.engine.notices import EarlyNotices
from dcv.execution.dispatch import Dispatcher
from dcv.execution.progress import Progress
from dcv.fitting.batch import inside_fit
from dcv.fitting.job import Job, JobResult, Outputs, RoundPart
from dcv.fitting.warning_log import WarningLog
from dcv.fitting.workload import Workload
from dcv.results.record import Record
from dcv.shortcuts.planner import Planner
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
    """Whether the fits run in the caller's process, unless the caller has named a cluster."""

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
        """There is one for each model. They keep what has arrived even if the run is cut short."""
        return [Record(self.splits) for _ in self.models]

    @property
    def by_name(self) -> dict[str, Record]:
        return {model.name: record for model, record in zip(self.models, self.records, strict=True)}


@dataclass(eq=False)
class _OpenRound:
    round: Round
    positions: dict[int, int]
    """This maps each model's number in the run to its position in the round."""
    n_owed: int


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
        self, workload: Workload, options: RunOptions, label: RunLabel | None = None
    ) -> None:
        self._options, self._resources = options, ExitStack()
        self._models: list[Model] = []  # jobs and outcomes name a model by its position here
        self._numbers: dict[Model, int] = {}
        self._cache = RunCache(replace(workload, models=self._models), options, label or RunLabel())
        self._progress = Progress(0, False if inside_fit.get() else options.progress)
        self._notices = EarlyNotices(self._models, self._progress)
        self._warnings = WarningLog()
        self._round_numbers = itertools.count()
        self._open: dict[int, _OpenRound] = {}
        self._unplanned: deque[Iterator[Job | None]] = deque()
        self._arrived: deque[tuple[Round, Outcome]] = deque()
        self._awaiting_notes: list[Round] = []
        self._fitting: tuple[Planner, Dispatcher] | None = None

    def __enter__(self) -> Self:
        self._resources.enter_context(closing(self._cache))
        self._resources.enter_context(closing(self._progress))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, KeyboardInterrupt) and self._cache.is_saving:
            error.add_note("Finished fits are in the store; repeat the call to go on.")
        self._unplanned.clear()  # its generators refer to the run, and would keep the data alive
        self._resources.close()

    def submit(self, *rounds: Round) -> None:
        """Queue these rounds behind those submitted before."""
        for round in rounds:
            self._announce(round)
            self._awaiting_notes.append(round)
            self._unplanned.append(self._plan(self._open_round(round)))

    def submit_lazily(self, rounds: Iterator[Round], count: int) -> None:
        """Queue about ``count`` rounds like the first, which are drawn only as workers need them.

        The run forgets each as it finishes, so there may be more of them than memory would hold.
        """
        first = next(rounds)
        self._announce(first, count)
        numbers = map(self._open_round, itertools.chain([first], rounds))
        self._unplanned.append(itertools.chain.from_iterable(map(self._plan, numbers)))

    def cancel(self, round: Round) -> None:
        """Report no more of this round, and start no more of its fits."""
        for number in [number for number, entry in self._open.items() if entry.round is round]:
            self._progress.expect(-self._open.pop(number).n_owed)
            if self._fitting is not None:
                self._fitting[1].cancel(number)
                self._follow(self._fitting[0].cancel(number))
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

    def _announce(self, round: Round, count: int = 1) -> None:
        self._cache.expect(round.outputs, self._number(round.models), count * len(round.splits))
        self._progress.expect(count * round.n_fits)
        self._notices.n_splits += count * len(round.splits)

    def _number(self, models: Sequence[Model]) -> list[int]:
        for model in models:
            if model not in self._numbers:
                self._numbers[model] = len(self._models)
                self._models.append(model)
        return [self._numbers[model] for model in models]

    def _open_round(self, round: Round) -> int:
        number = next(self._round_numbers)
        positions = {model: at for at, model in enumerate(self._number(round.models))}
        self._open[number] = _OpenRound(round, positions, round.n_fits)
        return number

    def _plan(self, number: int) -> Iterator[Job | None]:
        """Restore what the store has of a round, and yield jobs for the rest.

        None follows each restored outcome, so that the caller sees it before more are read.
        """
        if (entry := self._open.get(number)) is None:
            return
        round = entry.round
        whole = RoundPart(number, round.splits, round.outputs, round.target_order)
        for part in self._cache.divide(whole, list(entry.positions), self._warnings):
            if isinstance(part, Outcome):
                self._progress.skip(self._keep(part))
                yield None
                continue
            for job in self._start_fitting()[0].jobs(*part):
                yield replace(job, runs_on_driver=True) if round.runs_on_driver else job

    def _start_fitting(self) -> tuple[Planner, Dispatcher]:
        """No cluster is started or reached until there is something to fit."""
        if self._fitting is None:
            workload = self._cache.workload
            dispatcher = Dispatcher(workload, self._options, self._progress)
            self._resources.enter_context(closing(dispatcher))
            self._fitting = Planner(workload, self._options.shortcuts, dispatcher.slots), dispatcher
        return self._fitting

    def _advance(self) -> bool:
        """Plan one more job, or else wait for some. Return False if neither is left to do."""
        if self._unplanned and (self._fitting is None or self._fitting[1].wants_more):
            try:
                if job := next(self._unplanned[0]):
                    self._dispatch(job)
            except StopIteration:
                self._unplanned.popleft()
            return True
        if self._fitting is None or not self._fitting[1].is_busy:
            return False
        planner, dispatcher = self._fitting
        for done in dispatcher.advance():
            self._receive(done, planner)
        return True

    def _dispatch(self, job: Job) -> None:
        self._start_fitting()[1].add(job)

    def _receive(self, done: JobResult, planner: Planner) -> None:
        self._warnings.add(done.warnings)
        self._cache.note_warnings(done)
        self._follow(planner.receive(done))
        self._notices.speak(planner.notes)
        self._cache.commit_if_due()

    def _follow(self, planned: Iterator[Outcome | Job]) -> None:
        for item in planned:
            if isinstance(item, Job):
                self._dispatch(item)
            else:
                self._progress.advance(self._keep(self._cache.save(item)))
                self._notices.observe(item)

    def _keep(self, outcome: Outcome) -> int:
        """Place an outcome in its round's records. Return how many owed fits it accounts for."""
        if (entry := self._open.get(outcome.round)) is None:  # it was cancelled
            return 0
        round, outcome = entry.round, replace(outcome, model=entry.positions[outcome.model])
        if outcome.failures and round.on_error == "raise":
            raise _first_error(round, outcome)
        round.records[outcome.model].add(outcome)
        self._arrived.append((round, outcome))
        entry.n_owed -= outcome.n_settled
        if not entry.n_owed:
            del self._open[outcome.round]
        return outcome.n_settled

    def _conclude(self) -> None:
        """Give the records their notes, and the caller the warnings of the fits."""
        if owed := {number: entry.n_owed for number, entry in self._open.items()}:
            raise RuntimeError(f"This is a bug in dcv: outcomes owed by round are {owed}.")
        notes = self._cache.finish({} if self._fitting is None else self._fitting[0].notes)
        while self._awaiting_notes:
            round = self._awaiting_notes.pop()
            for number, record in zip(self._number(round.models), round.records, strict=True):
                record.note = notes.get(number, record.note)
        warnings, self._warnings = self._warnings, WarningLog()
        warnings.repeat()


def _first_error(round: Round, outcome: Outcome) -> BaseException:
    failure = outcome.failures[0]
    error = failure.exception()
    where = f"split {failure.split}" if len(round.splits.tests.values) else "all the data"
    error.add_note(f"Raised by model {round.models[outcome.model].name!r} on {where}.")
    return error
