"""Columns that would make the scores too good: copies of the target, and ids."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from dcv.cli.messages import UsageError, listed, print_warning
from dcv.cli.tables.cells import Cells
from dcv.cli.tables.columns import Column, category_column
from dcv.cli.tables.dataset import TabularData
from dcv.core.arrays import Array, FloatArray

_FEWEST_ROWS = 10
_ROWS_COMPARED = 5_000
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|key|no|nr|row)$)|[a-z]I[dD]$")
_FEWEST_SUBJECTS = 10
_FEWEST_REPEATS = 10
_LARGEST_ERROR = 0.32  # that of 10 pairs; a rare class leaves too few to judge by
_SUBJECT_NAME = re.compile(
    r"(?i:(^|[\W_])id$|^(patient|subject|participant|person|customer|user|animal|speaker)"
    r"[\W_]?(id|no|nr|number|code)?$)|[a-z]I[dD]$"
)
_SERIAL = re.compile(r"[^\W\d]+[-_ ]?\d+")


def without_leaks(data: TabularData, trusted: Collection[str], is_in_time: bool) -> TabularData:
    """Leave out row ids, and refuse a column that may be a leak but may also be meant."""
    _warn_of_lone_classes(data)
    if len(data.y) < _FEWEST_ROWS:  # anything can happen by chance
        return data
    some = np.random.default_rng(0).permutation(len(data.y))[:_ROWS_COMPARED]
    X, y, ids = data.X.iloc[some], data.y.iloc[some], []
    for column in (column for column in data.columns if column.name not in trusted):
        values = data.X[column.name]
        is_unique = X[column.name].is_unique and values.is_unique
        if is_unique and _is_id(column, values):
            print_warning(f"column {column.name!r} is left out as a row id; --trust keeps it")
            ids.append(column.name)
        elif _is_copy(X[column.name], y, data.task):
            _refuse(column, "a copy of the target, which makes every score too good")
        elif is_unique and not is_in_time and _gives_order_away(column, values, data):
            _refuse(column, "a row id, and the file's order gives the target away")
    if len(ids) == len(data.columns):
        raise UsageError("no column is left to predict from")
    kept = [column for column in data.columns if column.name not in ids]
    return replace(data, X=data.X.drop(columns=ids), columns=kept) if ids else data


def _warn_of_lone_classes(data: TabularData) -> None:
    """Often a slip of the pen, or a footer."""
    if data.task == "classification":
        lone = data.y.drop_duplicates(keep=False).items()
        if named := [f"{label!r} (data row {row:,})" for row, label in lone]:
            print_warning(f"a class of one row cannot be both learnt and tested: {listed(named)}")


def _refuse(column: Column, what: str) -> None:
    raise UsageError(
        f"column {column.name!r} looks like {what}; pass --drop {column.name!r}, or if it is a "
        f"true feature --trust {column.name!r}"
    )


def _is_copy(values: pd.Series, y: pd.Series, task: str) -> bool:
    """Tell whether a column is the target under other labels, or on another scale."""
    present = values.notna().to_numpy()
    ours, theirs = values.to_numpy()[present], y.to_numpy()[present]
    if len(ours) < _FEWEST_ROWS:
        return False
    if task == "regression":
        return values.dtype != object and abs(_rank_correlation(ours, theirs)) > 0.9999
    codes, distinct = pd.factorize(ours)
    if not 2 <= len(distinct) <= len(ours) / 5:
        return False
    classes, labels = pd.factorize(theirs)
    n_pairs = len(pd.unique(codes * len(labels) + classes))
    return len(labels) >= 2 and n_pairs == len(distinct) <= 2 * len(labels)


def _rank_correlation(a: FloatArray, b: FloatArray) -> float:
    with np.errstate(invalid="ignore"):  # a constant column
        return float(np.corrcoef(pd.Series(a).rank(), pd.Series(b).rank())[0, 1])


def _is_id(column: Column, values: pd.Series) -> bool:
    """Tell whether a column of all different values can only be there to name the rows."""
    is_named = column.kind == "number" and bool(_ID_NAME.search(column.name))
    return column.kind == "category" or (is_named and _are_whole(values))


def _gives_order_away(column: Column, values: pd.Series, data: TabularData) -> bool:
    """Tell whether all different numbers count the rows, and neighbours have like targets."""
    if column.kind != "number" or not _are_whole(values):
        return False
    in_file = values.sort_index()
    if data.task == "regression":  # years and doses rise too, and a trend in them is no leak
        is_count = (in_file - in_file.index).isin([-1, 0]).all()
    else:
        is_count = in_file.is_monotonic_increasing or np.ptp(values) < 1.1 * len(values)
    return bool(is_count and _relative_gaps(data.y[values.sort_values().index], data).mean() < 0.5)


def _are_whole(values: pd.Series) -> bool:
    return bool((values.dropna() % 1 == 0).all())


def check_subjects(data: TabularData, dropped: Iterable[Cells], trusted: Collection[str]) -> None:
    """Refuse to test on known subjects, unless the user has chosen other groups.

    Dropping the id does not help, since a subject's other columns give it away too.
    """
    for column, values in _possible_ids(data, dropped):
        if column.name in trusted or not _are_subjects(column, values.dropna(), data):
            continue
        message = (
            f"column {column.name!r} looks like a subject id ({values.nunique():,} values in "
            f"{len(values):,} rows), so models would be tested on subjects that they know; pass "
            f"--group {column.name!r} to score them on new ones, or else --trust {column.name!r}"
        )
        if data.groups is None:
            raise UsageError(message)
        print_warning(message)


def _possible_ids(
    data: TabularData, dropped: Iterable[Cells]
) -> Iterator[tuple[Column, pd.Series]]:
    """Yield the columns of many labels or whole numbers that repeat."""
    found = [(column, data.X[column.name]) for column in data.columns]
    for cells in dropped:
        if _SUBJECT_NAME.search(cells.name):
            column, labels = category_column(cells.name, cells.labels(exact=True))
            found.append((column, pd.Series(labels, cells.rows, object).loc[data.y.index]))
    for column, values in found:
        is_discrete = column.kind == "category" or (column.kind == "number" and _are_whole(values))
        if is_discrete and _FEWEST_SUBJECTS <= values.nunique() <= values.count() - _FEWEST_REPEATS:
            yield column, values


def _are_subjects(column: Column, values: pd.Series, data: TabularData) -> bool:
    if data.groups is not None and data.groups.groupby(values).nunique().max() == 1:
        return False  # the groups keep them together already
    within, between, error = _unlikeness(values, data)
    is_serial = column.kind == "category" and all(map(_SERIAL.fullmatch, column.categories))
    if _SUBJECT_NAME.search(column.name) or (is_serial and _is_in_runs(values)):
        return within < min(0.9, max(1 - 2 * error, 0.2))  # or else there is nothing to leak
    if error > _LARGEST_ERROR:
        return False
    if column.kind == "category" or _is_in_runs(values):
        return within < 0.2
    # A measurement can settle the target too, but then most values are single, or neighbouring
    # ones have like targets.
    return within < 0.2 and between > 0.5 and values.duplicated(keep=False).mean() > 0.75


def _is_in_runs(values: pd.Series) -> bool:
    """Tell whether the file has the rows of each value together."""
    in_file = values.sort_index().to_numpy()
    return bool(np.count_nonzero(in_file[1:] != in_file[:-1]) < values.nunique())


def _unlikeness(values: pd.Series, data: TabularData) -> tuple[float, float, float]:
    """Return the mean gaps in y among equal and among neighbouring values, and the first's error.

    The error is roughly a standard error, 1 / sqrt(k) for k pairs that would differ by chance.
    """
    codes = pd.factorize(values, sort=True)[0]
    order = np.argsort(codes + np.random.default_rng(0).random(len(codes)) / 2)  # ties at random
    y = data.y.reindex(values.index).iloc[order]
    gaps, is_same = _relative_gaps(y, data), np.diff(codes[order]) == 0
    n_unlike = (1 - (y.value_counts(normalize=True) ** 2).sum()) * is_same.sum()
    return float(gaps[is_same].mean()), float(gaps[~is_same].mean()), max(n_unlike, 1) ** -0.5


def _relative_gaps(y: pd.Series, data: TabularData) -> Array:
    """Measure how far each target is from the next, so that 1 is the mean in a random order."""
    values = y.to_numpy()
    if data.task == "regression":
        gaps, by_chance = np.diff(values) ** 2, 2 * values.var()
    else:
        gaps = values[1:] != values[:-1]
        by_chance = 1 - (y.value_counts(normalize=True) ** 2).sum()
    return np.asarray(gaps / by_chance if by_chance else np.ones(len(gaps)))
