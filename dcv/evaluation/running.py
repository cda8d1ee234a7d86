"""Fits every model on every split in an open run, and makes a ``Result`` of the records."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dcv.core.errors import ClusterError, term
from dcv.engine.notices import warn_failures
from dcv.engine.record import Record
from dcv.engine.run import OnError, Round, Run
from dcv.evaluation.kept_models import MemoryWatch
from dcv.evaluation.rebalanced_round import RoundPair
from dcv.fitting.job import Outputs
from dcv.fitting.workload import Workload
from dcv.results.contents import ResultContents
from dcv.results.inference.aggregation import must_pool
from dcv.results.result import Result
from dcv.store.description import describe_model, describe_run
from dcv.tuning.drop_rule import DropRule
from dcv.tuning.racing import submit_or_race
from dcv.tuning.trials import TrialReporter


def run_to_result(
    run: Run,
    contents: ResultContents,
    on_error: OnError,
    *,
    race: bool = False,
    trial: Any = None,
    keep_models: bool = False,
) -> Result:
    """Fit the models of ``contents``, which has no records yet, on its splits.

    The other arguments are those of ``evaluate``.
    """
    assert contents.inputs is not None
    workload = contents.inputs.workload
    round = Round(workload.models, contents.splits, _outputs(workload, keep_models), on_error)
    _describe_models(round, describe_run(workload, run.options.shortcuts))
    rule = _drop_rule(workload, contents) if race else None
    rounds = RoundPair(run, round, contents, may_stop=race or trial is not None)
    reporter = None if trial is None else TrialReporter(trial, contents, rounds.first.records[0])
    memory = MemoryWatch(round)
    try:
        submit_or_race(run, rounds.first, rule, on_done=rounds.submit_second)
        for _, outcome in run.as_completed():  # which puts each outcome in its round's records
            memory.observe(outcome)
            if reporter is not None:
                reporter.update()
    except ClusterError as error:
        error.result = result_of(contents, round.by_name)
        raise
    _warn_of_failures(round)
    rounds.finish()
    return result_of(contents, round.by_name)


def result_of(contents: ResultContents, records: Mapping[str, Record]) -> Result:
    """Join contents and their records. A scorer that returned a dict becomes a metric per key."""
    metrics = contents.metrics
    names = dict.fromkeys(name for record in records.values() for name in record.scores)
    if len(metrics) == 1 and names and metrics[0].name not in names:
        metrics = tuple(replace(metrics[0], name=name) for name in names)
    return Result(replace(contents, records=records, metrics=metrics))


def _outputs(workload: Workload, keep_models: bool) -> Outputs:
    has_new, has_extract = workload.data.X_new is not None, workload.extract is not None
    return Outputs(
        responses=True, scores=True, new=has_new, extracts=has_extract, fitted=keep_models
    )


def _describe_models(round: Round, run_description: dict[str, Any]) -> None:
    """Note each model's parameters, seed and versions in its record, for reports."""
    for model, record in zip(round.models, round.records, strict=True):
        record.description = run_description | describe_model(model)


def _drop_rule(workload: Workload, contents: ResultContents) -> DropRule:
    main = contents.metrics[0]
    return DropRule(workload, contents.splits, main, is_pooled=must_pool(contents, main))


def _warn_of_failures(round: Round) -> None:
    failures = [(name, f) for name, record in round.by_name.items() for f in record.failures]
    n_fits = sum(record.n_run for record in round.records)
    warn_failures(failures, n_fits, f"See {term('result.failures')}.")
