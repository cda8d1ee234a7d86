"""Save a run: its header first, and then each outcome soon after it arrives.

A commit waits for the disk, which takes longer than a quick fit. So the run's own thread commits as
often as it can within a small share of its time, and the outcome of a slow fit is saved at once. A
second thread commits what has waited too long while the first is busy with a fit. A kill thus loses
about a second of outcomes, and a file that cannot be written never ends the run.
"""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from time import monotonic
from typing import Any

import numpy as np

from dcv.core.notes import Code, Note, Reason
from dcv.core.outcome import Outcome, merge_outcomes
from dcv.core.splits import Splits
from dcv.fitting.warning_log import WarningLog
from dcv.fitting.workload import Workload
from dcv.store.codec import pack
from dcv.store.database import Database, Locked, Unavailable
from dcv.store.description import describe_models_and_metrics, describe_run, describe_samples
from dcv.store.documents import Document, SavedOutcome, put_splits, split_checksums
from dcv.store.keys import target_key
from dcv.store.restore import CacheQuery, RestoredOutcome


@dataclass(frozen=True, eq=False)
class RunLabel:
    """What the entry point knows of a run, and the engine does not."""

    name: str | None = None
    settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    pilot_of: int | None = None
    """For a pilot, the number of splits from which its own were sampled."""
    splits: Splits | None = None
    """Given if the run scores every model on them, so that ``load`` can open it."""
    splitter: str = ""
    started: str | None = None
    """When the run began, from ``now``, if that was before it was opened in this process."""


@dataclass(frozen=True, eq=False)
class RunHeader:
    """A run apart from its outcomes: what ``runs`` lists and ``load`` starts from."""

    workload: Workload
    level: str
    label: RunLabel

    def insert(self, database: Database, started: str) -> int:
        """Add the run, as yet without models or splits, and return its number."""
        has_scores = any(m.standard or not m.is_pooled for m in self.workload.metrics)
        data, splits = self.workload.data, self.label.splits if has_scores else None
        run: int = database.insert(
            "runs",
            name=self.label.name,
            started=started,
            n_samples=data.n_samples,
            n_splits=0,
            pilot_of=self.label.pilot_of,
            target=target_key(data.y),
            setup=database.put(self.setup()),
            samples=None if splits is None else database.put(describe_samples(self.workload)),
            splits=None if splits is None else put_splits(database, splits),
        )
        return run

    def setup(self) -> Document:
        return {
            **describe_run(self.workload, self.level),
            "splitter": self.label.splitter,
            **describe_models_and_metrics(self.workload),
            "settings": {name: dict(values) for name, values in self.label.settings.items()},
        }


_SHARE_OF_TIME = 0.005
_LONGEST_WAIT = 0.75
_SECONDS_BETWEEN_POLLS = 0.25
_SECONDS_BEFORE_RETRY = 5.0
_INVALIDATE = """
    UPDATE outcomes SET key = NULL WHERE id IN (SELECT outcome FROM entries WHERE (run, model) IN (
        SELECT run, model FROM entries JOIN outcomes ON outcome = outcomes.id WHERE key = ?
    ))
"""


@dataclass(frozen=True, eq=False)
class Destination:
    """Where to save one model's outcomes in one round. Without a key they are never reused."""

    key: str | None
    splits: Splits
    query: CacheQuery


@dataclass
class _Unsaved:
    outcomes: list[Outcome] = field(default_factory=list)
    warnings: WarningLog = field(default_factory=WarningLog)


@dataclass
class _Pending:
    """What the next commit will write, and since when it has waited."""

    models: set[int] = field(default_factory=set)
    n_splits: int = 0
    fresh: dict[Destination, _Unsaved] = field(default_factory=dict)
    restored: list[RestoredOutcome] = field(default_factory=list)
    stale_keys: list[str] = field(default_factory=list)
    since: float | None = None


class Writer:
    """Commits outcomes in batches. If the file cannot be written, ``write_error`` says why."""

    def __init__(self, database: Database, header: RunHeader) -> None:
        self._database, self._header = database, header
        self._started = header.label.started or now()
        self._run: int | None = None
        self._pending = _Pending()
        self._next_commit_at = self._retry_at = 0.0
        self._lock, self._closing = threading.RLock(), threading.Event()
        self._thread = threading.Thread(
            target=self._commit_in_background, name="dcv-store", daemon=True
        )
        self.notes: dict[int, str] = {}
        """For each model whose outcomes cannot be reused, the reason."""
        self.race: list[Document] = []
        """If the run is a race, each model's stages and whether it was dropped."""
        self._without_key: set[int] = set()
        self.write_error = ""

    def extend(self, models: Iterable[int], n_splits: int) -> None:
        """List these models and so many more splits with the run, which is then unfinished."""
        with self._lock:
            self._mark_pending()
            self._pending.models.update(models)
            self._pending.n_splits += n_splits

    def begin(self) -> None:
        """Write the header, so that readers see the run. Until now, nothing has been written."""
        if self._thread.ident is None:
            self._commit()
            self._thread.start()

    def add(self, destination: Destination, outcome: Outcome, warnings: WarningLog) -> None:
        with self._lock:
            if self._mark_pending():
                waiting = self._pending.fresh.setdefault(destination, _Unsaved())
                waiting.outcomes.append(outcome)
                waiting.warnings.add(warnings)

    def add_restored(self, restored: RestoredOutcome) -> None:
        with self._lock:
            if self._mark_pending():
                self._pending.restored.append(restored)

    def invalidate(self, key: str) -> None:
        """Stop the reuse of what the runs under this key saved of its model. They still load."""
        with self._lock:
            if self._mark_pending():
                self._pending.stale_keys.append(key)

    def save_without_key(self, models: Iterable[int]) -> None:
        """Save these models' further outcomes without a key, so that no other run reuses them."""
        with self._lock:
            for model in models:
                self._without_key.add(model)
                self.notes[model] = "a worker's code differs from the caller's"

    def commit_if_due(self) -> None:
        moment, since = monotonic(), self._pending.since
        if since is None or moment < self._retry_at:
            return
        if moment >= min(self._next_commit_at, since + _LONGEST_WAIT):
            self._commit()

    def finish(self, notes: dict[int, Note]) -> None:
        """Save what is waiting, and mark the run as finished."""
        self._commit(notes, is_last=True)

    def close(self) -> None:
        """Stop the second thread, and save what is waiting."""
        self._closing.set()
        if self._thread.ident is not None:
            self._thread.join()
            if self._pending.since is not None:
                self._commit(is_last=True)

    def _mark_pending(self) -> bool:
        """Start the clock for the next commit. Return False if nothing more can be written."""
        self._pending.since = self._pending.since or monotonic()
        return not self.write_error

    def _commit_in_background(self) -> None:
        while not self._closing.wait(_SECONDS_BETWEEN_POLLS):
            if (since := self._pending.since) and monotonic() >= since + _LONGEST_WAIT:
                self.commit_if_due()

    def _commit(self, notes: dict[int, Note] | None = None, *, is_last: bool = False) -> None:
        """Write what is pending. With ``notes``, also mark the run as finished."""
        with self._lock:
            # Taken off first, so that an interrupt can lose them but never have them saved twice.
            started, pending, self._pending = monotonic(), self._pending, _Pending()
            try:
                if not self.write_error:
                    self._write(pending, notes)
            except (Unavailable, ValueError) as error:
                if isinstance(error, ValueError) and self._thread.ident is None:
                    raise  # a damaged file, and no fit has been paid for yet
                if isinstance(error, Locked) and not is_last:
                    self._pending, self._retry_at = pending, monotonic() + _SECONDS_BEFORE_RETRY
                else:
                    self.write_error = str(error)
            self._next_commit_at = started + (monotonic() - started) / _SHARE_OF_TIME

    def _write(self, pending: _Pending, notes: dict[int, Note] | None) -> None:
        database = self._database
        with database.writing():
            run = self._run or self._header.insert(database, self._started)
            if not database.has_row("runs", run):
                raise Unavailable(f"Run {run} was dropped from the store {database.path}.")
            if pending.n_splits:
                self._insert_models(run, pending)
            for key in pending.stale_keys:
                database.execute(_INVALIDATE, (key,))
            for restored in pending.restored:
                self._insert_entry(
                    run, restored.id, restored.outcome, database.put(restored.revision)
                )
            for destination, waiting in pending.fresh.items():
                self._insert_outcomes(run, destination, waiting)
            if notes is not None:
                self._mark_finished(run, notes)
        self._run = run

    def _insert_models(self, run: int, pending: _Pending) -> None:
        # A run with splits of its own lists those, though a rebalanced round fits them again.
        own = self._header.label.splits
        sql = "UPDATE runs SET n_splits = coalesce(?, n_splits + ?), finished = NULL WHERE id = ?"
        self._database.execute(sql, (None if own is None else len(own), pending.n_splits, run))
        sql = "INSERT OR IGNORE INTO models (run, position, name, note) VALUES (?, ?, ?, '')"
        for model in sorted(pending.models):
            self._database.execute(sql, (run, model, self._header.workload.models[model].name))

    def _insert_outcomes(self, run: int, destination: Destination, waiting: _Unsaved) -> None:
        database, splits, query = self._database, destination.splits, destination.query
        warnings, names = list(waiting.warnings), [metric.name for metric in query.metrics]
        # Those that hold only failures come last: they are never restored, nor their warnings.
        for outcome in sorted(merge_outcomes(waiting.outcomes), key=lambda o: not len(o.splits)):
            at, offsets = np.searchsorted(splits.numbers, outcome.splits), splits.tests.offsets
            packed = pack(
                SavedOutcome(outcome, offsets[at + 1] - offsets[at], names, warnings).document()
            )
            is_reusable = len(at) and not packed.lost and outcome.model not in self._without_key
            id = database.insert(
                "outcomes",
                key=destination.key if is_reusable else None,
                splits=put_splits(database, splits),
                answers=" ".join([*query.tags_for(outcome), *sorted(split_checksums(splits, at))]),
                document=database.put(packed),
            )
            self._insert_entry(run, id, outcome, None)
            warnings = []
            if packed.lost:
                self.notes[outcome.model] = f"a store cannot hold a {packed.lost[0]} object"

    def _insert_entry(self, run: int, id: int, outcome: Outcome, revision: str | None) -> None:
        """Link a saved outcome to this run."""
        n_done = len(outcome.splits)
        counts = {"n_done": n_done, "n_failed": outcome.n_settled - n_done}
        row = {"run": run, "model": outcome.model, "outcome": id, "revision": revision}
        self._database.insert("entries", **row, **counts)

    def _mark_finished(self, run: int, notes: dict[int, Note]) -> None:
        sql = "UPDATE models SET note = ? WHERE run = ? AND position = ?"
        for model, note in self.add_own_notes(notes).items():
            self._database.execute(sql, (note.text, run, model))
        if self.race:
            setup = self._database.put({**self._header.setup(), "race": self.race})
            self._database.execute("UPDATE runs SET setup = ? WHERE id = ?", (setup, run))
        self._database.execute("UPDATE runs SET finished = ? WHERE id = ?", (now(), run))

    def add_own_notes(self, notes: dict[int, Note]) -> dict[int, Note]:
        """Return the planner's notes, each followed by the store's."""
        own = {m: Note.of([Reason(Code.NOT_REUSABLE, why)]) for m, why in self.notes.items()}
        return {model: notes.get(model, Note()) + own.get(model, Note()) for model in notes | own}


def now() -> str:
    """Return the time as a store writes it."""
    return datetime.now(UTC).isoformat(timespec="milliseconds")
