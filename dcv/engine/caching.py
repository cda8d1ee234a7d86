"""A run's dealings with its store: restore what is there, and save the rest as it arrives."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np
from sklearn import config_context

from dcv.core.arrays import BoolArray
from dcv.core.errors import warn
from dcv.core.options import RunOptions, StorePath
from dcv.core.outcome import Outcome
from dcv.core.splits import Splits
from dcv.engine.plan import Plan
from dcv.fitting.batch import inside_fit
from dcv.fitting.job import JobResult, RoundPart
from dcv.fitting.warning_log import WarningLog, catching
from dcv.store.code_check import WorkerCodeCheck, is_code_mismatch
from dcv.store.database import Database, Unavailable
from dcv.store.fingerprint import Fingerprinter
from dcv.store.keys import keys_of, variant_of
from dcv.store.restore import CacheQuery, OutcomeFinder
from dcv.store.writer import Destination, RunHeader, Writer

Share = tuple[RoundPart, list[int]]
"""Some splits of a round, and the models that are to be fitted on them."""


def store_of(options: RunOptions) -> StorePath | None:
    """Only the driver writes, so a call from inside a fit has no store."""
    return None if inside_fit.get() else options.store


class NoStore:
    """Everything is fitted, and nothing saved."""

    def __init__(self, plan: Plan) -> None:
        self.workload = plan.workload
        self._models = list(range(len(plan.workload.models)))

    def divide(self, round: RoundPart, warnings: WarningLog) -> Iterator[Outcome | Share]:
        """The outcomes that are known already, then what remains to be fitted."""
        yield round, self._models

    def hear(self, done: JobResult) -> None:
        """Take note of a job's warnings, to save with its outcomes."""

    def save(self, outcome: Outcome) -> Outcome:
        """Returns the outcome as its round wants it."""
        return outcome

    def commit_if_due(self) -> None: ...

    def finish(self, notes: dict[int, str]) -> dict[int, str]:
        """Mark the run as complete. Returns the notes on the models, with the store's own."""
        return notes

    def close(self) -> None: ...


def open_store(plan: Plan, options: RunOptions) -> NoStore:
    path, rounds = store_of(options), plan.rounds
    if path is None or (isinstance(rounds, tuple) and not any(map(_is_storable, rounds))):
        return NoStore(plan)
    try:
        return _WithStore(plan, options, path)
    except Unavailable as error:
        _warn_of_trouble(str(error))
        return NoStore(plan)


class _WithStore(NoStore):
    def __init__(self, plan: Plan, options: RunOptions, path: StorePath) -> None:
        super().__init__(plan)
        fingerprint = Fingerprinter()
        with ExitStack() as stack:
            self._reader = stack.enter_context(closing(Database(path, create=True)))
            writing = stack.enter_context(closing(Database(path, create=True)))
            self._keys = keys_of(plan.workload, options.shortcuts, fingerprint)
            self.workload = replace(plan.workload, on_arrival=WorkerCodeCheck.of(fingerprint))
            self._writer = Writer(writing, _header(plan, options))
            self._connections = stack.pop_all()
        self._destinations: dict[tuple[int, int], Destination] = {}
        self._owed: dict[tuple[int, int], int] = {}
        self._warnings: dict[tuple[int, int], WarningLog] = {}
        self._has_warned = self._is_finished = False

    def divide(self, round: RoundPart, warnings: WarningLog) -> Iterator[Outcome | Share]:
        if not _is_storable(round):
            yield from super().divide(round, warnings)
            return
        finder = OutcomeFinder(self._reader, round, round.target(self.workload.data))
        variant = variant_of(round)
        alike: dict[bytes, tuple[BoolArray, list[int]]] = {}
        for model, keys in enumerate(self._keys):
            query = CacheQuery(self.workload.models[model], keys, round.outputs)
            destination = Destination(keys.in_round(variant), round.splits, query)
            missing = np.ones(len(round.splits), bool)
            yield from self._restore(finder, model, destination, missing, warnings)
            if missing.any():
                alike.setdefault(np.packbits(missing).tobytes(), (missing, []))[1].append(model)
                self._destinations[round.number, model] = destination
                self._owed[round.number, model] = int(missing.sum())
        self._writer.begin()
        self.commit_if_due()
        yield from ((_remainder(round, missing), models) for missing, models in alike.values())

    def hear(self, done: JobResult) -> None:
        models, round = done.job.strategy.models, done.job.round.number
        if any(map(is_code_mismatch, done.warnings)):
            self._writer.distrust(models)
        # Models that are fitted together share their warnings, and between them the count.
        for at, model in enumerate(models if done.warnings else ()):
            if (round, model) in self._destinations:
                self._warnings.setdefault((round, model), WarningLog()).add(
                    replace(w, count=(w.count + at) // len(models)) for w in done.warnings
                )

    def save(self, outcome: Outcome) -> Outcome:
        place = outcome.round, outcome.model
        if (destination := self._destinations.get(place)) is None:
            return outcome
        self._writer.add(destination, outcome, self._warnings.pop(place, WarningLog()))
        self._owed[place] -= outcome.n_settled
        if not self._owed[place]:
            del self._owed[place], self._destinations[place]
        return _as_wanted(outcome, destination.query)

    def commit_if_due(self) -> None:
        self._writer.commit_if_due()
        if self._writer.trouble and not self._has_warned:
            self._has_warned = True
            _warn_of_trouble(self._writer.trouble)

    def finish(self, notes: dict[int, str]) -> dict[int, str]:
        self._is_finished = True
        self._writer.close(notes)
        self.commit_if_due()
        if own := self._writer.notes:
            names = ", ".join(repr(self.workload.models[model].name) for model in list(own)[:5])
            warn(f"The store cannot spare a later call the fits of {names}: {own[min(own)]}.")
        return self._writer.with_own(notes)

    def close(self) -> None:
        with self._connections:
            if not self._is_finished:
                self._writer.close(None)

    def _restore(
        self,
        finder: OutcomeFinder,
        model: int,
        to: Destination,
        missing: BoolArray,
        warnings: WarningLog,
    ) -> list[Outcome]:
        if to.key is None or to.query.obstacle:
            self._writer.notes[model] = to.query.obstacle
            return []
        outcomes, workload = [], self.workload
        # New metrics are computed here, under the settings that a worker would have.
        with config_context(**workload.sklearn_config), catching(workload.warning_filters) as log:
            try:
                for restored in finder.restore(model, to.key, to.query, missing):
                    self._writer.add_restored(restored)
                    warnings.add(restored.warnings)
                    outcomes.append(_as_wanted(restored.outcome, to.query))
            except Unavailable as error:
                warn(f"{error} What could not be read from it is fitted again.")
        warnings.add(log)
        return outcomes


def _is_storable(round: RoundPart) -> bool:
    return not round.outputs.fitted


def _header(plan: Plan, options: RunOptions) -> RunHeader:
    workload, n_splits, splits = plan.workload, plan.n_splits, None
    if isinstance(plan.rounds, tuple):
        rounds = list(filter(_is_storable, plan.rounds))
        n_splits = sum(len(round.splits) for round in rounds)
        has_scores = any(metric.standard or not metric.is_pooled for metric in workload.metrics)
        splits = _splits_of_result(rounds) if has_scores and not plan.label.is_aside else None
    return RunHeader(workload, options.shortcuts, plan.label, n_splits, splits)


def _splits_of_result(rounds: list[RoundPart]) -> Splits | None:
    first = rounds[0]
    is_plain = first.target_order is None and first.splits.train_limit is None
    return first.splits if len(rounds) == 1 and is_plain else None


def _remainder(round: RoundPart, missing: BoolArray) -> RoundPart:
    """Its predictions are kept even if only scores are wanted, so a new metric costs no fit."""
    splits = round.splits if missing.all() else round.splits.take(np.flatnonzero(missing))
    outputs = replace(round.outputs, responses=True, responses_optional=not round.outputs.responses)
    return replace(round, splits=splits, outputs=outputs)


def _as_wanted(outcome: Outcome, query: CacheQuery) -> Outcome:
    return outcome if query.outputs.responses else replace(outcome, responses={})


def _warn_of_trouble(trouble: str) -> None:
    warn(f"{trouble} The run goes on and its result is whole, but no more of it is saved.")
