"""Permutation importance: one fit for each split, or none if the result has kept the models."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from dcv.core.outcome import Outcome
from dcv.engine.record import Record
from dcv.engine.run import Run
from dcv.fitting.job import Job
from dcv.fitting.permuting import FEWEST_UNITS, SCORES, KeptFit, Permutations
from dcv.inspection.column_sets import ColumnSet
from dcv.inspection.study import Findings, Study
from dcv.results.inference.structure import follows_time, groups_or_samples, whole_groups
from dcv.tuning.nested import spread_search

_FROM_TRAINING = (
    "The permuted values come from training rows, so a column that the model memorises, such as "
    "an id, can seem to matter: dropping it would tell."
)


def by_permuting(study: Study, sets: Sequence[ColumnSet], n_repeats: int) -> Findings:
    """Have each split's model predict its test rows again, with each set permuted."""
    contents, metric = study.contents, study.metric
    # A period is often too short for a column such as the month to vary within it.
    is_backtest = follows_time(contents)
    permutations = Permutations(
        [each.positions for each in sets],
        n_repeats,
        study.workload.seed,
        None if is_backtest else whole_groups(contents),
        is_backtest,
        study.model.methods,
        metric if metric.needs_model else None,
    )
    has_kept = bool(study.record.fitted) and not study.is_rebalanced
    spread = partial(_with_kept_models, study.record) if has_kept else spread_search
    with Run(replace(study.workload, extract=permutations), study.options, spread=spread) as run:
        (whole,) = study.fit(run, [study.model])
    copies = _records_of_copies(whole, metric.name, len(sets) * n_repeats)
    n_units = contents.splits.tests.count_distinct(groups_or_samples(contents))
    return Findings(
        whole,
        [copies[at : at + n_repeats] for at in range(0, len(copies), n_repeats)],
        [_FROM_TRAINING] * bool(is_backtest or n_units.min() < FEWEST_UNITS),
    )


def _with_kept_models(record: Record, run: Run, job: Job) -> Iterator[Job]:
    """Give each split a job of its own, which carries that split's model to the worker."""
    (model,) = job.strategy.models
    for split in job.pieces():
        kept = record.fitted.get(int(split.splits.numbers[0]))
        yield replace(split, strategy=KeptFit(model, kept))


def _records_of_copies(whole: Record, metric: str, n_copies: int) -> list[Record]:
    """Move the extracts of ``whole`` into a record for each permuted copy of the test rows."""
    stacked, no_time = Record(whole.splits), np.zeros(1)
    while whole.extracts:
        number, found = whole.extracts.popitem()
        if found:  # or else permuting failed on this split
            scores = {metric: found[SCORES]} if SCORES in found else {}
            outcome = Outcome(0, 0, np.array([number]), no_time, no_time, scores=scores)
            stacked.add(replace(outcome, responses={} if scores else found))
    records = [copy.copy(stacked) for _ in range(n_copies)]
    for at, record in enumerate(records):
        record.responses = {name: values[:, at] for name, values in stacked.responses.items()}
        record.scores = {name: values[:, at] for name, values in stacked.scores.items()}
    return records
