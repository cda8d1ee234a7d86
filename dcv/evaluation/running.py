"""Fits every model on every split in an open run, and makes a ``Result`` of the records."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import cloudpickle
from dask.utils import format_bytes

from dcv.core.errors import ClusterError, term, warn
from dcv.core.forecast import Forecast
from dcv.core.options import ShortcutLevel
from dcv.core.outcome import Outcome
from dcv.core.remote import RemoteRows
from dcv.core.splits import Splits
from dcv.engine.notices import warn_failures
from dcv.engine.record import Record
from dcv.engine.run import OnError, Round, Run
from dcv.execution.processes import available_memory
from dcv.fitting.job import Outputs
from dcv.fitting.workload import Workload
from dcv.results.contents import ResultContents
from dcv.results.inference.aggregation import must_pool
from dcv.results.rebalancing import keep_rebalanced, lacking, needs_rebalancing, rebalanced_round
from dcv.results.result import Result
from dcv.store.description import describe_model, describe_run
from dcv.tuning.drop_rule import DropRule
from dcv.tuning.racing import submit_or_race
from dcv.tuning.trials import TrialReporter

_NEGLIGIBLE_BYTES = 2**26

Descriptions = Sequence[Mapping[str, Any]]


class Evaluation:
    """Fits the models of ``contents``, which has no records yet, on its splits.

    ``descriptions`` come from ``describe``, if the run was planned in another process. The other
    arguments are those of ``evaluate``.
    """

    def __init__(
        self,
        run: Run,
        contents: ResultContents,
        on_error: OnError,
        *,
        race: bool = False,
        trial: Any = None,
        keep_models: bool = False,
        descriptions: Descriptions = (),
    ) -> None:
        assert contents.inputs is not None
        self._run, self._contents, self._trial = run, contents, trial
        workload, main, splits = contents.inputs.workload, contents.metrics[0], contents.splits
        self._round = _main_round(workload, splits, on_error, keep_models)
        descriptions = descriptions or describe(workload, run.options.shortcuts)
        for record, description in zip(self._round.records, descriptions, strict=True):
            record.description = description
        self._rule = None
        if race:
            self._rule = DropRule(workload, splits, main, is_pooled=must_pool(contents, main))
        self._rounds = _RoundPair(run, self._round, contents, may_stop=race or trial is not None)

    def complete(self) -> Result:
        """Make the fits and return the result. If the run is cut short, the error carries it."""
        try:
            self.fit()
        except ClusterError as error:
            error.result = self.partial()
            raise
        except KeyboardInterrupt as interrupt:
            vars(interrupt)["result"] = self.partial()
            interrupt.add_note(
                "This exception's result has the finished fits: at a prompt, sys.last_value.result."
            )
            raise
        return self.finish()

    def fit(self) -> None:
        """Submit the rounds, and return when their records are full."""
        rounds, trial = self._rounds, self._trial
        record = rounds.first.records[0]
        reporter = None if trial is None else TrialReporter(trial, self._contents, record)
        memory = _MemoryWatch(self._round)
        submit_or_race(self._run, rounds.first, self._rule, on_done=rounds.submit_second)
        for _, outcome in self._run.as_completed():
            memory.observe(outcome)
            if reporter is not None:
                reporter.update()

    def partial(self) -> Result:
        """Return a result of the fits so far. Another thread may be in ``fit`` meanwhile."""
        return result_of(self._contents, self._rounds.snapshot())

    def finish(self) -> Result:
        """Warn of the failures and return the result, after ``fit``."""
        _warn_of_failures(self._round)
        self._rounds.finish()
        return result_of(self._contents, self._round.by_name)


def result_of(contents: ResultContents, records: Mapping[str, Record]) -> Result:
    """Join contents and their records. A scorer that returned a dict becomes a metric per key."""
    metrics = contents.metrics
    names = dict.fromkeys(name for record in records.values() for name in record.scores)
    if len(metrics) == 1 and names and metrics[0].name not in names:
        metrics = tuple(replace(metrics[0], name=name) for name in names)
    return Result(replace(contents, records=records, metrics=metrics))


def describe(workload: Workload, level: ShortcutLevel) -> Descriptions:
    """Return each model's ``Record.description``, with the versions of this process."""
    shared = describe_run(workload, level)
    return [shared | describe_model(model) for model in workload.models]


def _main_round(workload: Workload, splits: Splits, on_error: OnError, keep_models: bool) -> Round:
    """Return the round of every model on every split."""
    has_new, has_extract = workload.data.X_new is not None, workload.extract is not None
    outputs = Outputs(
        responses=True, scores=True, new=has_new, extracts=has_extract, fitted=keep_models
    )
    return Round(workload.models, splits, outputs, on_error)


def _warn_of_failures(round: Round) -> None:
    failures = [(name, f) for name, record in round.by_name.items() for f in record.failures]
    n_fits = sum(record.n_run for record in round.records)
    warn_failures(failures, n_fits, f"See {term('result.failures')}.")


class _RoundPair:
    """A run's main round and its rebalanced round, if a ranking metric needs one.

    ``core.rebalancing`` says why. Usually that round comes second, on the splits whose fits
    succeeded. But a race or a pruner reads the main metric during the run, so then it comes first.

    The caller submits ``first``, calls ``submit_second`` when that has ended, and ``finish`` last.
    """

    def __init__(self, run: Run, main: Round, contents: ResultContents, may_stop: bool) -> None:
        """``may_stop`` says that a race or a pruner may stop a model because of its main metric."""
        self._run, self._main = run, main
        self._contents = replace(contents, records=main.by_name)
        self._rebalanced: Round | None = None
        if may_stop and needs_rebalancing(contents, contents.metrics[0]):
            self._rebalanced = rebalanced_round(contents, main.models, main.on_error)
        self.first = self._rebalanced or main

    def submit_second(self) -> None:
        if self.first is self._main:
            self._submit_rebalanced()
        else:
            self._submit_main()

    def finish(self) -> None:
        """Attach the rebalanced round's records to those of the main round."""
        if self._rebalanced is not None:
            keep_rebalanced(self._rebalanced, self._contents)

    def snapshot(self) -> dict[str, Record]:
        """Return copies of the main round's records as they are now, with the rebalanced ones."""
        rebalanced = self._rebalanced
        records = {name: record.snapshot() for name, record in self._main.by_name.items()}
        for name, record in rebalanced.by_name.items() if rebalanced else ():
            own = records[name]
            own.rebalanced = record.snapshot()
            if rebalanced is self.first:
                own.race, own.is_dropped = record.race, record.is_dropped
        return records

    def _submit_main(self) -> None:
        for record, raced in zip(self._main.records, self.first.records, strict=True):
            record.race, record.is_dropped = raced.race, raced.is_dropped
        self._run.submit_where(self._main, [record.is_run for record in self.first.records])

    def _submit_rebalanced(self) -> None:
        contents, X = self._contents, self._run.workload.data.X
        if not any(needs_rebalancing(contents, metric) for metric in contents.metrics):
            return
        # No worker could hold such an X for a refit, and the error would cost the main round too.
        if (names := lacking(contents)) and not (isinstance(X, RemoteRows) and X.too_large()):
            models = [model for model in self._main.models if model.name in names]
            self._rebalanced = rebalanced_round(contents, models, self._main.on_error)
            self._run.submit_where(self._rebalanced, [contents.records[n].done for n in names])


class _MemoryWatch:
    """Warns if the kept models will not fit in memory, going by the first fit of each model."""

    def __init__(self, round: Round) -> None:
        self._round, self._has_warned = round, False
        self._bytes = Forecast()

    def observe(self, outcome: Outcome) -> None:
        if self._has_warned or not outcome.fitted or self._bytes.has_measured(outcome.model):
            return
        self._bytes.add(outcome.model, _size_of(outcome.fitted[0]))
        n_to_come = [len(record.splits) - len(record.fitted) for record in self._round.records]
        needed = int(sum(self._bytes.cost(m, n, default=0) for m, n in enumerate(n_to_come)))
        if needed > _NEGLIGIBLE_BYTES and needed > (available := available_memory()):
            self._has_warned = True
            warn(
                f"keep_models=True will need about {format_bytes(needed)} more for the fitted "
                f"models, and {format_bytes(max(available, 0))} of memory is available. Stop the "
                "run, and use fewer splits or models, or leave keep_models out."
            )


def _size_of(fitted: object) -> int:
    try:
        return len(cloudpickle.dumps(fitted))
    except Exception:  # a model that was fitted in this process need not pickle
        return 0
