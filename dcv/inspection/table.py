"""Sets a model's score against its scores without each set of columns, with paired intervals."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from dcv.core.arrays import FloatArray
from dcv.core.errors import counted
from dcv.engine.record import Record
from dcv.inspection.column_sets import ColumnSet
from dcv.inspection.study import Findings, Study
from dcv.results.contents import ResultContents, with_warning
from dcv.results.inference.aggregation import must_pool
from dcv.results.inference.caveats import general_caveats
from dcv.results.inference.estimates import Estimate, StandardError, t_interval
from dcv.results.inference.intervals import IntervalMethod, suitable_method
from dcv.scoring.metric import Metric


def importance_table(
    study: Study, sets: Sequence[ColumnSet], found: Findings, level: float
) -> pd.DataFrame:
    """Build the table of ``importance``."""
    whole = study.model.name
    names = [
        [f"{whole} without {each.name} ({at}, {repeat})" for repeat in range(len(records))]
        for at, (each, records) in enumerate(zip(sets, found.without, strict=True))
    ]
    records = {whole: _on_own_splits(found.whole, study)}
    for of_set, without in zip(names, found.without, strict=True):
        records |= {n: _on_own_splits(r, study) for n, r in zip(of_set, without, strict=True)}
    contents = replace(
        study.contents, records=records, metrics=(study.metric,), is_rebalanced=study.is_rebalanced
    )
    if not (study.metric.needs_model or must_pool(contents, study.metric)):
        _score_splits(contents, study.metric)
    with suitable_method(contents, study.metric) as method:
        shared = [*found.notes, *general_caveats(method)]
        own = {at: [note, *shared] for at, note in found.own_notes.items()}
        rows = [_row(method, whole, n, level, own.get(at, shared)) for at, n in enumerate(names)]
    index = pd.Index([each.name for each in sets], name="column", tupleize_cols=False)
    table = pd.DataFrame(rows, index, ["importance", "low", "high", "note"])
    return table.sort_values("importance", ascending=False, kind="stable")


def _on_own_splits(record: Record, study: Study) -> Record:
    """Return the record on the result's splits, whose test sets the rebalanced ones share."""
    record = copy.copy(record)
    record.splits = study.contents.splits
    return record


def _score_splits(contents: ResultContents, metric: Metric) -> None:
    """Give the records their scores, which by the scorer could take longer than the fits did."""
    for name, record in contents.records.items():
        scores = np.full(len(contents.splits), np.nan)
        if record.done.any():
            found = contents.predictions(name).score_quickly(metric)
            scores[record.done] = with_warning(found, name, metric, "test set")
        record.scores = {metric.name: scores}


def _row(
    method: IntervalMethod, whole: str, without: Sequence[str], level: float, shared: list[str]
) -> tuple[float, float, float, str]:
    found = _mean_of([method.difference(whole, name, level) for name in without], level)
    lowest, highest = method.metric.info.limits
    found = found.clipped(lowest - highest, highest - lowest)
    n_scored = method.count_splits(method.scored(whole) & method.scored(without[0]))
    total = int(method.scorable.sum())
    partial = [f"Measured on {n_scored:,} of {counted(total, 'split')}."] * (n_scored < total)
    # What a useless column gains on the training rows, it loses on the rest. Where chance makes
    # both small, every split loses a little, and the variance wrongly shows that to be certain.
    high = 0.0 if found.high < 0 else found.high
    return found.value, found.low, high, " ".join([*partial, *found.notes, *shared])


def _mean_of(estimates: Sequence[Estimate], level: float) -> Estimate:
    """Average the estimates from several permutations of the same rows.

    Each error is a vector with a part for each unit, and the mean's error is the mean of those. If
    some estimates were made by another method, they count as fully correlated with the rest.
    """
    if len(estimates) == 1:
        return estimates[0]
    value, errors = float(np.mean([e.value for e in estimates])), [e.se for e in estimates]
    notes = [note for note in estimates[0].notes if all(note in e.notes for e in estimates)]
    if None in errors:
        return Estimate(value, notes=tuple(notes))
    sums: dict[tuple[str, int], FloatArray] = {}
    for estimate in estimates:
        if (se := estimate.se) and (length := np.linalg.norm(se.influence)):
            key = estimate.method, len(se.influence)
            sums[key] = sums.get(key, 0) + se.influence * (se.value / length)
    error = float(sum(map(np.linalg.norm, sums.values()))) / len(estimates)
    dof = min(se.dof for se in errors if se)
    return t_interval(value, StandardError(error, dof, np.empty(0)), level).with_notes(*notes)
