"""A run's use of its store: restore the outcomes that are there, and save the rest as they arrive.

For each round the run calls ``expect``, ``check`` and ``restore``, and then ``save`` for each new
outcome. Without a store, or if it cannot be opened, these do nothing and everything is fitted.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace

import numpy as np
from sklearn import config_context

from dcv.core.arrays import BoolArray
from dcv.core.dataset import Dataset
from dcv.core.errors import joined, warn
from dcv.core.notes import Code, Note, Reason
from dcv.core.options import RunOptions, StorePath
from dcv.core.outcome import Outcome
from dcv.engine.record import Record
from dcv.engine.restore_check import ModelCheck, RoundCheck, Verdict
from dcv.execution.settings import Settings
from dcv.fitting.batch import inside_fit
from dcv.fitting.job import Outputs, RoundPart
from dcv.fitting.warning_log import WarningLog, WarningRecord, catching
from dcv.fitting.workload import Workload
from dcv.store.code_check import WorkerCodeCheck, is_code_mismatch
from dcv.store.database import Database, Unavailable
from dcv.store.fingerprint import Fingerprinter
from dcv.store.keys import ModelKeys, RunKeys, variant_of
from dcv.store.restore import CacheQuery, OutcomeFinder, RestoredOutcome
from dcv.store.writer import Destination, RunHeader, RunLabel, Writer

Remainder = tuple[RoundPart, list[int]]
"""Some splits of a round, and the models that have yet to be fitted on them."""


def store_of(options: RunOptions) -> StorePath | None:
    """Return the store to use. Only the driver writes, so a call from inside a fit has none."""
    return None if inside_fit.get() else options.store


@dataclass(eq=False)
class _Unsaved:
    """The outcomes of one model in one round that are still to be saved."""

    destination: Destination
    n_pending: int
    warnings: WarningLog = field(default_factory=WarningLog)


class RunCache:
    """Connects a run to its store, which it opens for the first round that can be saved."""

    def __init__(self, workload: Workload, options: RunOptions, label: RunLabel) -> None:
        self._path, fingerprint = store_of(options), Fingerprinter()
        if self._path is not None:
            workload = replace(workload, on_arrival=WorkerCodeCheck(fingerprint))
        self.workload = workload
        self._keys = RunKeys(workload, options.shortcuts, fingerprint)
        self._header = RunHeader(workload, options.shortcuts, label)
        self._connections = ExitStack()
        self._writer: Writer | None = None
        self._unsaved: dict[tuple[int, int], _Unsaved] = {}  # by round and model
        self._check_by_key: dict[str, ModelCheck] = {}
        self._check_by_origin: dict[tuple[int, int | None], ModelCheck] = {}  # by model and run
        self._stale: dict[str, int] = {}  # by key, the models whose saved outcomes were stale
        self._has_warned = self._is_unfinished = self._wants_models = False
        self._reads = self._writes = True

    def read_only(self) -> dict[int, ModelKeys]:
        """Restore but never save. Return the dict in which the models' keys will collect."""
        self._writes = False
        return self._keys.known

    def write_only(self, keys: Mapping[int, ModelKeys]) -> None:
        """Save but never restore, under the keys that the models had when they were submitted."""
        self._reads = False
        self._keys.known.update(keys)

    def advice_on_interrupt(self) -> str | None:
        """Say what the store has of a run that was cut short, and what a repeat would gain."""
        if self._writer is None or self._writer.write_error or not self._writes:
            return None
        if self._wants_models:
            return (
                "The finished fits' predictions are in the store. It holds no fitted models, so "
                "a repeat of a call that keeps them fits everything again."
            )
        names = (repr(self.workload.models[model].name) for model in self._writer.notes)
        but = f" It fits {joined(names, 5)} again from the start." if self._writer.notes else ""
        return f"Finished fits are in the store; repeat the call to go on.{but}"

    def expect(self, outputs: Outputs, models: Sequence[int], n_splits: int) -> None:
        """Add models and splits to what the store lists for this run."""
        if self._path is None or not _is_storable(outputs):
            return
        try:
            self._writer = self._writer or self._open(self._path)
        except Unavailable as error:
            self._path = None
            _warn_not_saving(str(error))
            return
        self._writer.extend(models, n_splits)
        self._is_unfinished = self._writes
        self._wants_models |= outputs.fitted

    def check(
        self, round: RoundPart, data: Dataset, models: list[int], numbers: Iterator[int]
    ) -> RoundCheck | None:
        """Return a check that must end before the round is restored, or None if there is none.

        A new check takes the next of ``numbers`` as the round number of its jobs.
        """
        if self._writer is None or not _is_storable(round.outputs):
            return None
        own, new = [m for m in models if self._keys.of(m).has_own_code], RoundCheck()
        if not (own and self._reads and Settings.read().check_restored):
            return None
        round = replace(round, number=next(numbers))
        finder = OutcomeFinder(self._reader, round, round.target(data))
        checks = [
            self._check_of(finder, round, model, to, new)
            for model, to in self._destinations(round, data, own)
        ]
        unfinished = (check.within for check in checks if check and check.verdict is None)
        return next(unfinished, None) if new.is_done else new

    def restore(
        self, round: RoundPart, data: Dataset, models: list[int], warnings: WarningLog
    ) -> Iterator[Outcome | Remainder]:
        """Yield the outcomes that are known already, and then what remains to be fitted."""
        if self._writer is None or not _is_storable(round.outputs):
            yield round, models
            return
        finder = OutcomeFinder(self._reader, round, round.target(data))
        alike: dict[bytes, tuple[BoolArray, list[int]]] = {}
        for model, destination in self._destinations(round, data, models):
            missing = np.ones(len(round.splits), bool)
            yield from self._restore_model(finder, model, destination, missing, warnings)
            if missing.any():
                alike.setdefault(np.packbits(missing).tobytes(), (missing, []))[1].append(model)
                self._unsaved[round.number, model] = _Unsaved(destination, int(missing.sum()))
        if self._writes:
            self._writer.begin()
        self.commit_if_due()
        yield from ((_remainder(round, missing), models) for missing, models in alike.values())

    def note_warnings(self, round: int, model: int, warnings: Sequence[WarningRecord]) -> None:
        """Keep the warnings of a model's fits, to save them with its outcomes."""
        if self._writer is not None and any(map(is_code_mismatch, warnings)):
            self._writer.save_without_key([model])
        if unsaved := self._unsaved.get((round, model)):
            unsaved.warnings.add(warnings)

    def save(self, outcome: Outcome) -> Outcome:
        """Save an outcome, and return it without what only the store wanted."""
        unsaved = self._unsaved.get((outcome.round, outcome.model))
        if self._writer is None or unsaved is None:
            return outcome
        self._writer.add(unsaved.destination, outcome, unsaved.warnings)
        unsaved.warnings = WarningLog()
        unsaved.n_pending -= outcome.n_settled
        if not unsaved.n_pending:
            del self._unsaved[outcome.round, outcome.model]
        return _as_wanted(outcome, unsaved.destination.query)

    def save_race(self, records: Mapping[int, Record]) -> None:
        """Keep each model's scores by stage, to save them when the run finishes."""
        if self._writer is not None:
            self._writer.race = [
                {"model": model, "stages": [*map(list, record.race)], "dropped": record.is_dropped}
                for model, record in records.items()
            ]

    def commit_if_due(self) -> None:
        if self._writer is not None and self._writes:
            self._writer.commit_if_due()
            if self._writer.write_error and not self._has_warned:
                self._has_warned = True
                _warn_not_saving(self._writer.write_error)

    def finish(self, notes: dict[int, Note]) -> dict[int, Note]:
        """Mark the run as complete so far. Return the notes on the models, with the store's own."""
        if self._writer is None or not self._is_unfinished:
            return notes
        self._is_unfinished = False
        stale = Note.of([Reason(Code.STALE)])
        notes = notes | {model: notes.get(model, Note()) + stale for model in self._stale.values()}
        self._writer.finish(notes)
        self.commit_if_due()
        if own := self._writer.notes:
            names = ", ".join(repr(self.workload.models[model].name) for model in list(own)[:5])
            warn(f"The store cannot spare a later call the fits of {names}: {own[min(own)]}.")
        return self._writer.add_own_notes(notes)

    def close(self) -> None:
        self._connections.close()

    def _open(self, path: StorePath) -> Writer:
        enter = self._connections.enter_context
        self._reader = enter(closing(Database(path, create=True)))
        return enter(closing(Writer(enter(closing(Database(path, create=True))), self._header)))

    def _destinations(
        self, round: RoundPart, data: Dataset, models: list[int]
    ) -> Iterator[tuple[int, Destination]]:
        """Yield each model with the key and the query of its outcomes in this round."""
        variant = variant_of(round, self.workload.data.y) if models else ""
        for model in models:
            keys, rows = self._keys.of(model), self._keys.rows(model, round.splits, data)
            query = CacheQuery(self.workload.models[model], keys, round.outputs, rows)
            yield model, Destination(keys.in_round(variant), round.splits, query)

    def _check_of(
        self, finder: OutcomeFinder, round: RoundPart, model: int, to: Destination, new: RoundCheck
    ) -> ModelCheck | None:
        """Return the check of a model's saved outcomes, if they need one. A new one joins ``new``.

        One check covers all that one run saved of the model, such as its permutations.
        """
        if to.key is None or not (to.query.keys.fit.has_own_code or to.query.asks_own_code):
            return None
        if to.key not in self._check_by_key:
            origin = model, finder.first_run(to.key)
            if origin not in self._check_by_origin:
                every = np.ones(len(round.splits), bool)
                if not (found := self._find(finder, model, to, every, WarningLog())):
                    return None
                part = _with_responses(replace(round, outputs=replace(round.outputs, new=False)))
                saved, with_scores = [each.outcome for each in found], to.query.asks_own_code
                self._check_by_origin[origin] = ModelCheck(model, part, saved, with_scores, new)
            self._check_by_key[to.key] = self._check_by_origin[origin]
        return self._check_by_key[to.key]

    def _restore_model(
        self,
        finder: OutcomeFinder,
        model: int,
        to: Destination,
        missing: BoolArray,
        warnings: WarningLog,
    ) -> Iterator[Outcome]:
        """Yield a model's saved outcomes that pass their check. Unmark them in ``missing``."""
        assert self._writer is not None
        if to.query.no_key_reason:
            self._writer.notes[model] = to.query.no_key_reason
        check = self._check_by_key.get(to.key or "")
        verdict = Verdict.CURRENT if check is None else check.verdict
        if verdict is Verdict.STALE and to.key and to.key not in self._stale:
            self._stale[to.key] = model
            self._writer.invalidate(to.key)
        if verdict is Verdict.CURRENT and self._reads:
            for restored in self._find(finder, model, to, missing, warnings):
                self._writer.add_restored(restored)
                warnings.add(restored.warnings)
                yield _as_wanted(restored.outcome, to.query)

    def _find(
        self,
        finder: OutcomeFinder,
        model: int,
        to: Destination,
        missing: BoolArray,
        warnings: WarningLog,
    ) -> list[RestoredOutcome]:
        """Read a model's outcomes on the splits that ``missing`` marks, and unmark those found."""
        if to.key is None or to.query.no_key_reason or to.query.outputs.fitted:  # never saved
            return []
        found, workload = [], self.workload
        # New metrics are computed here, under the settings that a worker would have.
        with config_context(**workload.sklearn_config), catching(workload.warning_filters) as log:
            try:
                for restored in finder.restore(model, to.key, to.query, missing):
                    found.append(restored)  # what was read so far is kept
            except Unavailable as error:
                warn(f"{error} What could not be read from it is fitted again.")
        warnings.add(log)
        return found


def _is_storable(outputs: Outputs) -> bool:
    """A round that wants fitted models is saved only if it also keeps their predictions."""
    return outputs.responses or not outputs.fitted


def _remainder(round: RoundPart, missing: BoolArray) -> RoundPart:
    splits = round.splits if missing.all() else round.splits.take(np.flatnonzero(missing))
    return _with_responses(replace(round, splits=splits))


def _with_responses(round: RoundPart) -> RoundPart:
    """Ask for predictions even if only scores are wanted, so that a new metric costs no fit."""
    outputs = replace(round.outputs, responses=True, responses_optional=not round.outputs.responses)
    return replace(round, outputs=outputs)


def _as_wanted(outcome: Outcome, query: CacheQuery) -> Outcome:
    """Drop the predictions that were made only for the store."""
    return outcome if query.outputs.responses else replace(outcome, responses={})


def _warn_not_saving(error: str) -> None:
    warn(f"{error} The run goes on and its result is whole, but no more of it is saved.")
