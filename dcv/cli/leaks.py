"""Warnings about columns and rows that make a score look better or worse than it is."""

import re

import numpy as np
import pandas as pd

from dcv.cli.messages import listed, print_warning
from dcv.cli.tables.columns import Column
from dcv.cli.tables.dataset import TabularData
from dcv.core.arrays import Array, FloatArray

_FEWEST_ROWS = 10
_ROWS_COMPARED = 5_000
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|key|no|nr|row)$)|[a-z]I[dD]$")
_FEWEST_SUBJECTS = 10
_FEWEST_REPEATS = 10
_SUBJECT_NAME = re.compile(
    r"(?i:(^|[\W_])id$|^(patient|subject|participant|person|customer|user|animal|speaker)"
    r"[\W_]?(id|no|nr|number|code)?$)|[a-z]I[dD]$"
)
_SERIAL = re.compile(r"[^\W\d]+[-_ ]?\d+")


def warn_of_leaks(data: TabularData) -> None:
    _warn_of_lone_classes(data)
    if len(data.y) < _FEWEST_ROWS:  # anything can happen by chance
        return
    some = np.random.default_rng(0).permutation(len(data.y))[:_ROWS_COMPARED]
    X, y = data.X.iloc[some], data.y.iloc[some]
    for column in data.columns:
        if _is_copy(X[column.name], y, data.task):
            _advise_dropping(column, "a copy of the target, which makes every score too good")
        elif X[column.name].is_unique and _is_id(column, data.X[column.name]):
            _advise_dropping(column, "a row id, which can give away the order of the file")
    _warn_of_totals(data)


def _warn_of_lone_classes(data: TabularData) -> None:
    """Often a slip of the pen, or a footer."""
    if data.task == "classification":
        lone = data.y.drop_duplicates(keep=False).items()
        if named := [f"{label!r} (data row {row:,})" for row, label in lone]:
            print_warning(f"a class of one row cannot be both learnt and tested: {listed(named)}")


def _advise_dropping(column: Column, what: str) -> None:
    print_warning(
        f"column {column.name!r} looks like {what}; leave it out with --drop {column.name!r}"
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
    if column.kind == "category":
        return bool(values.is_unique)
    if column.kind != "number" or not (values % 1 == 0).all() or not values.is_unique:
        return False
    is_count = values.max() - values.min() < 1.1 * len(values)
    is_sorted = values.sort_index().is_monotonic_increasing
    return bool(is_count or is_sorted or _ID_NAME.search(column.name))


def _warn_of_totals(data: TabularData) -> None:
    last = int(data.y.index.argmax())
    for values in (data.y, *(data.X[column.name] for column in data.columns)):
        if values.dtype == float and _is_total(values.to_numpy(), last):
            print_warning(
                f"data row {data.y.index[last]:,} looks like a row of totals, since its "
                f"{values.name!r} is the sum of the others; if it is, remove it"
            )
            return


def _is_total(values: FloatArray, at: int) -> bool:
    """Sparse counts add up to one of themselves too often to tell."""
    is_sum = values[at] != 0 and abs(np.nansum(values) / values[at] - 2) < 1e-6
    return bool(is_sum and np.count_nonzero(np.nan_to_num(values)) >= _FEWEST_ROWS)


def warn_of_subjects(data: TabularData) -> None:
    for column in data.columns:
        values = data.X[column.name]
        if _may_be_ids(column, values) and _are_subjects(column, values.dropna(), data):
            print_warning(
                f"column {column.name!r} looks like a subject id ({values.nunique():,} values in "
                f"{len(values):,} rows); if it is, models are tested on subjects that they know, "
                f"and score too well even without the column; pass --group {column.name!r}"
            )


def _may_be_ids(column: Column, values: pd.Series) -> bool:
    is_whole = column.kind == "number" and (values.dropna() % 1 == 0).all()
    if column.kind != "category" and not is_whole:
        return False
    return bool(_FEWEST_SUBJECTS <= values.nunique() <= values.count() - _FEWEST_REPEATS)


def _are_subjects(column: Column, values: pd.Series, data: TabularData) -> bool:
    if data.groups is not None and data.groups.groupby(values).nunique().max() == 1:
        return False  # the groups keep them together already
    is_serial = column.kind == "category" and all(map(_SERIAL.fullmatch, column.categories))
    if _SUBJECT_NAME.search(column.name) or (is_serial and _is_in_runs(values)):
        return True
    within, between = _unlikeness(values, data)
    if column.kind == "category" or _is_in_runs(values):
        return within < 0.2
    # A measurement can settle the target too, but then most values are single, or neighbouring
    # ones have like targets.
    return within < 0.2 and between > 0.5 and values.duplicated(keep=False).mean() > 0.75


def _is_in_runs(values: pd.Series) -> bool:
    """Tell whether the file has the rows of each value together."""
    in_file = values.sort_index().to_numpy()
    return bool(np.count_nonzero(in_file[1:] != in_file[:-1]) < values.nunique())


def _unlikeness(values: pd.Series, data: TabularData) -> tuple[float, float]:
    """Measure how y differs among rows of equal and of neighbouring values; 1 is as by chance."""
    random = np.random.default_rng(0)
    codes = pd.factorize(values, sort=True)[0]
    order = np.argsort(codes + random.random(len(codes)) / 2)  # equal values in random order
    y = data.y.reindex(values.index).to_numpy()[order]

    def gaps(targets: Array) -> Array:
        ours, theirs = targets[1:], targets[:-1]
        return np.asarray((ours - theirs) ** 2 if data.task == "regression" else ours != theirs)

    # A rare class leaves too few unlike pairs to judge by.
    by_chance, is_same = gaps(random.permutation(y)), np.diff(codes[order]) == 0
    if np.mean(by_chance > 0) * is_same.sum() < _FEWEST_REPEATS:
        return 1, 1
    relative = gaps(y) / by_chance.mean()
    return float(relative[is_same].mean()), float(relative[~is_same].mean())
