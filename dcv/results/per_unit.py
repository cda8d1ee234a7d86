"""Turns a result into one whose samples are units, such as subjects.

Predictions are averaged within each split and unit, and the splits, y, groups, times and weights
are all rewritten with a row per unit. Every table and interval then works unchanged.

``codes`` has each sample's unit, shape (n_samples,). ``owners`` has, for each entry of the old
splits, the entry of the new ones that it is averaged into.
"""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from dcv.core.arrays import Array, IntArray, Ragged, offsets_of
from dcv.core.dataset import Target
from dcv.core.optional_pandas import pd
from dcv.core.rows import column_labels
from dcv.core.splits import Splits
from dcv.core.timeline import Timeline
from dcv.engine.record import Record
from dcv.results.contents import ResultContents, label_codes, weighted
from dcv.results.inference import structure
from dcv.results.oof import are_labels, vote
from dcv.results.rebalancing import make_rebalanced
from dcv.scoring.metric import Metric


def per_unit(contents: ResultContents, units: Any) -> ResultContents:
    """Return the contents with one sample for each distinct label in ``units``."""
    is_in_time_order = contents.time is None and structure.follows_time(contents)
    codes, index = label_codes(contents, units, sort=not is_in_time_order)
    if not structure.tests_whole(contents.splits, codes):
        raise ValueError(
            "A split tests only some rows of a unit, so its predictions cannot be averaged into "
            "one made without it. Pass the units to evaluate as groups=, which keeps them whole."
        )
    splits, owners = _splits_of_units(contents.splits, codes)
    weights = None if contents.score_weights is None else _means(contents.score_weights, codes)
    return replace(
        contents,
        target=_target_of_units(contents.target, codes, index),
        splits=splits,
        records={
            name: _record_of_units(contents, name, splits, owners) for name in contents.records
        },
        metrics=tuple(weighted(metric, weights) for metric in _metrics(contents)),
        groups=_groups_of_units(contents.groups, codes),
        time=contents.time and _time_of_units(contents.time, codes),
        score_weights=weights,
        index=index,
        inputs=None,
        parts=(),
        is_per_unit=True,
    )


def _splits_of_units(splits: Splits, codes: IntArray) -> tuple[Splits, IntArray]:
    """Return the same splits over units, and the ``owners`` of the old entries."""
    n_units = int(codes.max()) + 1
    pairs = splits.tests.owners * n_units + codes[splits.tests.values]
    pairs, owners = np.unique(pairs, return_inverse=True)
    tests = Ragged(pairs % n_units, offsets_of(np.bincount(pairs // n_units)))
    if splits.trains_on_the_rest:
        merged = Splits.leaving_out(tests, n_units)
    else:
        trains = (np.unique(codes[splits.train(at)]) for at in range(len(splits)))
        merged = Splits.of(((train, tests[at]) for at, train in enumerate(trains)), n_units)
    return replace(merged, numbers=splits.numbers), owners


def _target_of_units(target: Target, codes: IntArray, index: pd.Index) -> Target:
    if target.y is None:
        return target
    if target.task == "regression":
        values = _means(target.values, codes)
    else:
        values = target.values[_first_rows(codes)]
        is_mixed = (values[codes] != target.values).reshape(len(codes), -1).any(axis=1)
        if is_mixed.any():
            raise ValueError(
                f"Unit {index[codes[is_mixed]].tolist()[0]!r} has rows of different classes, so "
                "it has no one class to predict. For a score within each unit, use summary_by."
            )
    if values.ndim > 2 or values.dtype.names:
        return Target(values, target.task)
    if values.ndim == 1:
        return Target(pd.Series(values, index, name=getattr(target.y, "name", None)), target.task)
    return Target(pd.DataFrame(values, index, column_labels(target.y)), target.task)


def _metrics(contents: ResultContents) -> list[Metric]:
    """Keep the metrics that work from predictions, since the others cannot be computed again."""
    kept = [metric for metric in contents.metrics if not metric.needs_model]
    if not kept and contents.target.task == "other":
        raise ValueError("Scores per unit need a scorer that works from predictions.")
    return kept or [Metric.of("accuracy" if contents.target.has_classes else "r2")]


def _groups_of_units(groups: Array | None, codes: IntArray) -> Array | None:
    """Return each unit's group, or None if some unit spans several groups."""
    if groups is None:
        return None
    first, numbered = _first_rows(codes), pd.factorize(groups.ravel())[0].reshape(groups.shape)
    return groups[first] if np.array_equal(numbered[first][codes], numbered) else None


def _time_of_units(time: Timeline, codes: IntArray) -> Timeline:
    """Give each unit the time of its earliest row."""
    rows = time.in_order(np.arange(len(codes)))
    return Timeline(time.values[rows[_first_rows(codes[rows])]], periods=time.periods)


def _record_of_units(
    contents: ResultContents, name: str, splits: Splits, owners: IntArray
) -> Record:
    """Average a model's record, and its rebalanced one now or when that is first needed."""
    rows = contents.records[name]

    def averaged() -> Record | None:
        return rows.rebalanced and _averaged(contents, rows.rebalanced, splits, owners)

    def rebalance() -> Record | None:
        waiting = [n for n, r in contents.records.items() if r.done.any() and not r.rebalanced]
        make_rebalanced(contents, waiting)
        return averaged()

    record = _averaged(contents, rows, splits, owners)
    record.rebalanced, record.rebalance = averaged(), rebalance
    return record


def _averaged(contents: ResultContents, rows: Record, splits: Splits, owners: IntArray) -> Record:
    """Return a copy of the record with the units' responses, and without the rows' scores."""
    record = copy.copy(rows)
    done = owners[contents.splits.tests.places(np.flatnonzero(record.done))]
    places, owners = np.unique(done, return_inverse=True)
    responses = rows.predictions(contents.target).responses
    record.splits, record.responses, record.scores, record.train_scores = splits, {}, {}, {}
    record.failures = [failure for failure in record.failures if failure.kind != "scoring"]
    for method in responses:
        merged = _response_of_units(contents.target, responses, method, owners)
        record.responses[method] = np.zeros(
            (len(splits.tests.values), *merged.shape[1:]), merged.dtype
        )
        record.responses[method][places] = merged
    return record


def _response_of_units(target: Target, responses: Any, method: str, owners: IntArray) -> Array:
    """Average one response within each owner. Labels follow the mean probability, or a vote."""
    if not are_labels(responses[method], method, target):
        return _means(responses[method], owners)
    probabilities = responses.get("predict_proba") if target.is_single_label else None
    # A model with a threshold of its own does not predict its likeliest class, and gets a vote.
    if probabilities is not None and np.array_equal(
        target.classes[probabilities.argmax(axis=-1)], responses["predict"]
    ):
        return np.asarray(target.classes[_means(probabilities, owners).argmax(axis=-1)])
    return vote(responses["predict"], owners, int(owners.max()) + 1)


def _means(values: Array, owners: IntArray) -> Array:
    """Average each owner's rows. NaN is not skipped, so that a missing prediction is noticed."""
    sizes = np.bincount(owners)
    totals = np.zeros((len(sizes), *values.shape[1:]))
    np.add.at(totals, owners, values.astype(np.float64))
    means = (totals.T / sizes).T
    return np.asarray(means, values.dtype if values.dtype.kind == "f" else np.float64)


def _first_rows(codes: IntArray) -> IntArray:
    """Return the first row that has each code."""
    return np.unique(codes, return_index=True)[1]
