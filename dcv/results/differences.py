"""Why the predictions of two runs cannot be lined up, in words."""

import numpy as np
import pandas as pd

from dcv.core.arrays import Array
from dcv.core.dataset import compare_indexes
from dcv.core.errors import counted
from dcv.results.contents import ResultContents

_SAME_SPLITS = "Give both runs the same cv, with a fixed random_state if it shuffles."


def difference_between(a: ResultContents, b: ResultContents) -> str | None:
    checks = _in_target, _in_row_order, _in_splits, _in_groups, _in_weights, _in_new_rows
    return next(filter(None, (check(a, b) for check in checks)), None)


def _in_target(a: ResultContents, b: ResultContents) -> str | None:
    if a.splits.n_samples != b.splits.n_samples:
        return f"y differs: they have {a.splits.n_samples:,} and {b.splits.n_samples:,} samples."
    if a.target.task != b.target.task:
        return f"their tasks differ: {a.target.task} and {b.target.task}."
    if a.target.y is None or b.target.y is None:
        return None if a.target.y is b.target.y else "only one of them has a y."
    where = _where_unequal(a.target.values, b.target.values)
    return where and f"y differs {where}. Use the same y, with its rows in the same order."


def _in_row_order(a: ResultContents, b: ResultContents) -> str | None:
    # y can be equal all the same, if both are sorted by class. Pairs of models and stacks would
    # then match the predictions of different samples.
    if compare_indexes(a.index, b.index) != "reordered":
        return None
    return (
        "they have the same index labels in different orders. Evaluate both on rows in one order, "
        "as with X.loc[other.index]; or, to match by position, evaluate one on X.to_numpy()."
    )


def _in_splits(a: ResultContents, b: ResultContents) -> str | None:
    ours, theirs = a.splits, b.splits
    if ours.fingerprint == theirs.fingerprint:
        return None
    prints = f"fingerprints {ours.fingerprint[:8]} and {theirs.fingerprint[:8]}"
    if len(ours) != len(theirs):
        counts = f"{counted(len(ours), 'split')} against {len(theirs):,}"
        return f"the splits differ ({prints}): {counts}. {_SAME_SPLITS}"
    tests = (at for at in range(len(ours)) if not np.array_equal(ours.test(at), theirs.test(at)))
    first = next(tests, None)
    what = "the training rows" if first is None else f"the test rows of split {ours.numbers[first]}"
    return f"the splits differ ({prints}) in {what}. {_SAME_SPLITS}"


def _in_groups(a: ResultContents, b: ResultContents) -> str | None:
    if a.groups is None or b.groups is None:
        return None
    where = _where_unequal(a.groups, b.groups)
    return where and f"the groups differ {where}."


def _in_weights(a: ResultContents, b: ResultContents) -> str | None:
    if a.score_weights is None or b.score_weights is None:
        return None if a.score_weights is b.score_weights else "only one has score_weights."
    where = _where_unequal(a.score_weights, b.score_weights)
    return where and f"the score_weights differ {where}."


def _in_new_rows(a: ResultContents, b: ResultContents) -> str | None:
    ours, theirs = _count_new_rows(a), _count_new_rows(b)
    if ours and theirs and ours != theirs:
        return f"X_new differs: it has {counted(ours, 'row')} against {theirs:,}."
    if a.new_index is None or b.new_index is None or a.new_index.equals(b.new_index):
        return None
    return "X_new differs in its index. Give both runs the same rows, in the same order."


def _count_new_rows(contents: ResultContents) -> int:
    tallies = (tally for record in contents.records.values() for tally in record.new.values())
    return next((len(tally.total) for tally in tallies), 0)


def _where_unequal(a: Array, b: Array) -> str | None:
    if a.shape != b.shape:
        return f"in shape, {a.shape} against {b.shape}"
    if a.dtype.names:  # pandas 2 cannot look for gaps in records
        a, b = a.astype(object), b.astype(object)
    is_missing = pd.isna(a), pd.isna(b)
    is_unequal, present = is_missing[0] != is_missing[1], ~(is_missing[0] | is_missing[1])
    is_unequal[present] = a[present] != b[present]
    rows = np.flatnonzero(is_unequal.reshape(len(a), -1).any(axis=1))
    if not len(rows):
        return None
    ours, theirs = (values[rows[:1]].tolist()[0] for values in (a, b))
    return f"in {counted(len(rows), 'row')}, first in row {rows[0]} ({ours!r} against {theirs!r})"
