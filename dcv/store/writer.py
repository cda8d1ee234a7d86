"""Saving a run's outcomes soon after they arrive, many to a transaction."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from time import monotonic

import numpy as np

from dcv.core.outcome import Outcome, merge_outcomes
from dcv.core.splits import Splits
from dcv.fitting.caught import WarningLog
from dcv.store.database import Database, Locked, Unavailable
from dcv.store.documents import Saved, put_splits
from dcv.store.heading import Heading
from dcv.store.packing import pack
from dcv.store.questions import Question
from dcv.store.restoring import Restored

# A commit waits for the disk. The run's own thread commits whenever that keeps within a share of
# its time, so the outcome of a slow fit is safe at once; a second thread sees to what is left
# waiting while that one is away in a fit.
_SHARE_OF_TIME = 0.005
_LONGEST_WAIT = 0.75
_SECONDS_BETWEEN_LOOKS = 0.25
_SECONDS_BEFORE_RETRY = 5.0


@dataclass(frozen=True, eq=False)
class Destination:
    """Where one model's outcomes in one round go."""

    key: str | None
    splits: Splits
    question: Question


@dataclass
class _Waiting:
    outcomes: list[Outcome] = field(default_factory=list)
    warnings: WarningLog = field(default_factory=WarningLog)


@dataclass
class _Pending:
    fresh: dict[Destination, _Waiting] = field(default_factory=dict)
    restored: list[Restored] = field(default_factory=list)
    since: float | None = None


class Writer:
    """Never raises for a file that cannot be written: ``trouble`` then says why."""

    def __init__(self, database: Database, heading: Heading) -> None:
        self._database, self._heading, self._started = database, heading, _now()
        self._run: int | None = None
        self._pending = _Pending()
        self._affordable_at = self._retry_at = 0.0
        self._lock, self._closing = threading.RLock(), threading.Event()
        self._watch = threading.Thread(target=self._keep_watch, name="dcv-store", daemon=True)
        self.notes: dict[int, str] = {}
        """For each model, why its outcomes will not serve again."""
        self._distrusted: set[int] = set()
        self.trouble = ""

    def begin(self) -> None:
        """Show the run to readers. Until now, nothing has been written."""
        if self._watch.ident is None:
            self._commit()
            self._watch.start()

    def add(self, destination: Destination, outcome: Outcome, warnings: WarningLog) -> None:
        with self._lock:
            if self._expect_commit():
                waiting = self._pending.fresh.setdefault(destination, _Waiting())
                waiting.outcomes.append(outcome)
                waiting.warnings.add(warnings)

    def add_restored(self, restored: Restored) -> None:
        with self._lock:
            if self._expect_commit():
                self._pending.restored.append(restored)

    def distrust(self, models: Iterable[int]) -> None:
        """From now on, their outcomes serve this run alone."""
        with self._lock:
            for model in models:
                self._distrusted.add(model)
                self.notes[model] = "a worker's code differs from the caller's"

    def commit_if_due(self) -> None:
        now, since = monotonic(), self._pending.since
        if since is None or now < self._retry_at:
            return
        if now >= min(self._affordable_at, since + _LONGEST_WAIT):
            self._commit()

    def close(self, notes: dict[int, str] | None) -> None:
        """Save what is waiting. ``notes`` are given if the run came to its end."""
        self._closing.set()
        if self._watch.ident is not None:
            self._watch.join()
            self._commit(notes, is_last=True)

    def _expect_commit(self) -> bool:
        self._pending.since = self._pending.since or monotonic()
        return not self.trouble

    def _keep_watch(self) -> None:
        while not self._closing.wait(_SECONDS_BETWEEN_LOOKS):
            if (since := self._pending.since) and monotonic() >= since + _LONGEST_WAIT:
                self.commit_if_due()

    def _commit(self, notes: dict[int, str] | None = None, *, is_last: bool = False) -> None:
        with self._lock:
            # Taken off first, so that an interrupt can lose them but never have them saved twice.
            started, pending, self._pending = monotonic(), self._pending, _Pending()
            try:
                if not self.trouble:
                    self._write(pending, notes)
            except (Unavailable, ValueError) as error:
                if isinstance(error, ValueError) and self._watch.ident is None:
                    raise  # a damaged file, and no fit has been paid for yet
                if isinstance(error, Locked) and not is_last:
                    self._pending, self._retry_at = pending, monotonic() + _SECONDS_BEFORE_RETRY
                else:
                    self.trouble = str(error)
            self._affordable_at = started + (monotonic() - started) / _SHARE_OF_TIME

    def _write(self, pending: _Pending, notes: dict[int, str] | None) -> None:
        database = self._database
        with database.writing():
            run = self._run or self._heading.insert(database, self._started)
            if not database.value("SELECT 1 FROM runs WHERE id = ?", run):
                raise Unavailable(f"Run {run} was dropped from the store {database.path}.")
            for restored in pending.restored:
                self._enter(run, restored.id, restored.outcome, database.put(restored.revision))
            for destination, waiting in pending.fresh.items():
                self._insert(run, destination, waiting)
            if notes is not None:
                self._finish(run, notes)
        self._run = run

    def _insert(self, run: int, destination: Destination, waiting: _Waiting) -> None:
        database, splits, question = self._database, destination.splits, destination.question
        warnings, names = list(waiting.warnings), [metric.name for metric in question.metrics]
        # Those that hold only failures come last: they are never restored, nor their warnings.
        for outcome in sorted(merge_outcomes(waiting.outcomes), key=lambda o: not len(o.splits)):
            at, offsets = np.searchsorted(splits.numbers, outcome.splits), splits.tests.offsets
            packed = pack(Saved(outcome, offsets[at + 1] - offsets[at], names, warnings).document())
            is_reusable = len(at) and not packed.lost and outcome.model not in self._distrusted
            id = database.insert(
                "outcomes",
                key=destination.key if is_reusable else None,
                splits=put_splits(database, splits),
                answers=" ".join(question.answers_in(outcome)),
                document=database.put(packed),
            )
            self._enter(run, id, outcome, None)
            warnings = []
            if packed.lost:
                self.notes[outcome.model] = f"a store cannot hold a {packed.lost[0]} object"

    def _enter(self, run: int, id: int, outcome: Outcome, revision: str | None) -> None:
        n_done = len(outcome.splits)
        counts = {"n_done": n_done, "n_failed": outcome.n_settled - n_done}
        row = {"run": run, "model": outcome.model, "outcome": id, "revision": revision}
        self._database.insert("entries", **row, **counts)

    def _finish(self, run: int, notes: dict[int, str]) -> None:
        query = "UPDATE models SET note = ? WHERE run = ? AND position = ?"
        for model, note in self.with_own(notes).items():
            self._database.execute(query, (note, run, model))
        self._database.execute("UPDATE runs SET finished = ? WHERE id = ?", (_now(), run))

    def with_own(self, notes: dict[int, str]) -> dict[int, str]:
        """The planner's notes, and after them the store's."""
        own = {model: f"not reusable from the store: {why}" for model, why in self.notes.items()}
        both = {model: (notes.get(model), own.get(model)) for model in notes | own}
        return {model: "; ".join(filter(None, parts)) for model, parts in both.items()}


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
