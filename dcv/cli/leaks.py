"""Finds the columns that would make the scores too good: copies of the target, and ids.

A row id tells the target if the file is sorted by it. A subject's id, such as a patient number,
lets a model recognise the subjects that it was trained on. But a dose also counts up, and a product
also settles its price. So a column is refused only on strong evidence, and ``--trust`` overrules.

The evidence is mostly ``_relative_gaps``: how much the targets of neighbouring rows differ, once
the rows are ordered by the column.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from dcv.cli.messages import UsageError, print_warning
from dcv.cli.tables.cells import Cells
from dcv.cli.tables.columns import SUBJECT_NAME, Column, are_whole, category_column
from dcv.cli.tables.dataset import TabularData
from dcv.core.arrays import Array, FloatArray

_FEWEST_ROWS = 10  # with fewer, anything can happen by chance
_ROWS_COMPARED = 5_000
_ROW_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|key|no|nr|row)$)|[a-z]I[dD]$")
_SERIAL_LABEL = re.compile(r"[^\W\d]+[-_ ]?\d+")  # such as P17
_FEWEST_SUBJECTS = 10
_FEWEST_UNNAMED_SUBJECTS = 20  # fewer are more likely products or settings
_FEWEST_REPEATS = 10
_LARGEST_ERROR = 0.32  # that of 10 pairs; a rare class leaves too few to judge by


def without_leaks(data: TabularData, trusted: Collection[str], is_in_time: bool) -> TabularData:
    """Leave out row ids. Refuse a column that copies the target, or counts rows sorted by it."""
    if len(data.y) < _FEWEST_ROWS:
        return data
    sample = np.random.default_rng(0).permutation(len(data.y))[:_ROWS_COMPARED]
    X, y, row_ids = data.X.iloc[sample], data.y.iloc[sample], []
    for column in (column for column in data.columns if column.name not in trusted):
        name, values = column.name, data.X[column.name]
        is_unique = X[name].is_unique and values.is_unique  # the sample rules most columns out
        if is_unique and _is_row_id(column, values):
            print_warning(f"column {name!r} is left out as a row id; --trust keeps it")
            row_ids.append(name)
        elif _is_copy(X[name], y, data.task):
            raise _refusal(name, "a copy of the target, which makes every score too good")
        elif is_unique and not is_in_time and _counts_sorted_rows(column, values, data):
            cause = "a row id, and the file's order gives the target away"
            raise _refusal(name, cause, f", or if it is a time --time {name!r}")
    if len(row_ids) == len(data.columns):
        raise UsageError("no column is left to predict from")
    kept = [column for column in data.columns if column.name not in row_ids]
    return replace(data, X=data.X.drop(columns=row_ids), columns=kept) if row_ids else data


def _refusal(name: str, what: str, other_remedy: str = "") -> UsageError:
    return UsageError(
        f"column {name!r} looks like {what}; pass --drop {name!r}{other_remedy}, or if it is a "
        f"true feature --trust {name!r}"
    )


def _is_copy(values: pd.Series, y: pd.Series, task: str) -> bool:
    """Tell whether a column is the target under other labels, or on another scale."""
    present = values.notna().to_numpy()
    feature, target = values.to_numpy()[present], y.to_numpy()[present]
    if len(feature) < _FEWEST_ROWS:
        return False
    if task == "regression":
        return values.dtype != object and abs(_rank_correlation(feature, target)) > 0.9999
    codes, distinct = pd.factorize(feature)
    if not 2 <= len(distinct) <= len(feature) / 5:
        return False
    # Each value must go with one class, and a class with about one value.
    class_codes, classes = pd.factorize(target)
    n_pairs = len(pd.unique(codes * len(classes) + class_codes))
    return len(classes) >= 2 and n_pairs == len(distinct) <= 2 * len(classes)


def _rank_correlation(a: FloatArray, b: FloatArray) -> float:
    with np.errstate(invalid="ignore"):  # a constant column
        return float(np.corrcoef(pd.Series(a).rank(), pd.Series(b).rank())[0, 1])


def _is_row_id(column: Column, values: pd.Series) -> bool:
    """Tell whether a column of all different values can only be there to name the rows."""
    is_named = column.kind == "number" and bool(_ROW_ID_NAME.search(column.name))
    return column.kind == "category" or (is_named and are_whole(values.to_numpy()))


def _counts_sorted_rows(column: Column, values: pd.Series, data: TabularData) -> bool:
    """Tell whether all different numbers count the rows of a file that is sorted by the target.

    A mere trend is no evidence: a dose or a week number has one too.
    """
    if column.kind != "number" or not are_whole(values.to_numpy()):
        return False
    in_file, y = values.sort_index(), data.y[values.sort_values().index]
    if data.task == "regression":
        is_row_number = (in_file - in_file.index).isin([-1, 0]).all()
        return bool(is_row_number and (y.is_monotonic_increasing or y.is_monotonic_decreasing))
    is_count = in_file.is_monotonic_increasing or np.ptp(values) < 1.1 * len(values)
    return bool(is_count and (_is_in_runs(y.to_numpy()) or _relative_gaps(y, data).mean() < 0.1))


def check_subjects(data: TabularData, dropped: Iterable[Cells], trusted: Collection[str]) -> None:
    """Refuse to test on known subjects. Only warn if the evidence is weaker, or there are groups.

    Dropping the id does not help, since a subject's other columns give it away too.
    """
    for column, values in _repeating_columns(data, dropped):
        if column.name in trusted or _is_within_groups(values, data):
            continue
        is_named, gaps = _is_named_as_subjects(column), _TargetGaps.of(values, data)
        if not (gaps.show_like_targets if is_named else _may_be_subjects(column, values, gaps)):
            continue
        message = (
            f"column {column.name!r} {'looks like' if is_named else 'may be'} a subject id "
            f"({values.nunique():,} values in {len(data.y):,} rows), so models would be tested on "
            f"subjects that they know; pass --group {column.name!r} to score them on new ones, or "
            f"else --trust {column.name!r}"
        )
        if is_named and data.groups is None:
            raise UsageError(message)
        print_warning(message)


def _repeating_columns(
    data: TabularData, dropped: Iterable[Cells]
) -> Iterator[tuple[Column, pd.Series]]:
    """Yield each column of many labels or whole numbers that repeat, without its gaps."""
    found = [(column, data.X[column.name]) for column in data.columns]
    for cells in dropped:
        if SUBJECT_NAME.search(cells.name):
            column, labels = category_column(cells.name, cells.labels(exact=True))
            found.append((column, pd.Series(labels, cells.rows, object).loc[data.y.index]))
    for column, values in found:
        is_whole = column.kind == "number" and are_whole(values.to_numpy())
        is_discrete = is_whole or column.kind == "category"
        if is_discrete and _FEWEST_SUBJECTS <= values.nunique() <= values.count() - _FEWEST_REPEATS:
            yield column, values.dropna()


def _is_within_groups(values: pd.Series, data: TabularData) -> bool:
    """Tell whether the user's groups already keep the rows of each value together."""
    return data.groups is not None and data.groups.groupby(values).nunique().max() == 1


def _is_named_as_subjects(column: Column) -> bool:
    """Tell whether the column's name, or labels such as P1, P2 and so on, say that it is an id."""
    has_many = len(column.categories) >= _FEWEST_UNNAMED_SUBJECTS
    return bool(SUBJECT_NAME.search(column.name)) or (has_many and _has_serial_labels(column))


def _has_serial_labels(column: Column) -> bool:
    return column.kind == "category" and all(map(_SERIAL_LABEL.fullmatch, column.categories))


class _TargetGaps(NamedTuple):
    """Mean ``_relative_gaps`` of the rows in the order of one column."""

    within: float
    """Between rows of equal value."""
    between: float
    """Between rows of neighbouring values."""
    error: float
    """Roughly the standard error of ``within``: 1 / sqrt(k), if k pairs would differ by chance."""

    @classmethod
    def of(cls, values: pd.Series, data: TabularData) -> "_TargetGaps":
        codes = pd.factorize(values, sort=True)[0]
        ties_at_random = np.random.default_rng(0).random(len(codes)) / 2
        order = np.argsort(codes + ties_at_random)
        y = data.y.reindex(values.index).iloc[order]
        gaps, is_same = _relative_gaps(y, data), np.diff(codes[order]) == 0
        error = max(_chance_of_differing(y) * is_same.sum(), 1) ** -0.5
        return cls(float(gaps[is_same].mean()), float(gaps[~is_same].mean()), error)

    @property
    def show_like_targets(self) -> bool:
        """Whether rows of equal value have closer targets than by chance. If not, nothing leaks."""
        return self.within < min(0.9, max(1 - 2 * self.error, 0.2))


def _may_be_subjects(column: Column, values: pd.Series, gaps: _TargetGaps) -> bool:
    """Tell whether many values all but settle the target, in a way that no measurement would."""
    if _has_serial_labels(column) and _is_in_runs(values.sort_index().to_numpy()):
        return gaps.show_like_targets
    if values.nunique() < _FEWEST_UNNAMED_SUBJECTS or gaps.error > _LARGEST_ERROR:
        return False
    if column.kind == "category":
        return gaps.within < 0.2
    # Of a measurement, most values are single, or neighbouring ones have like targets.
    return gaps.within < 0.2 and gaps.between > 0.5 and values.duplicated(keep=False).mean() > 0.75


def _is_in_runs(values: Array) -> bool:
    """Tell whether equal values are next to each other."""
    return bool(np.count_nonzero(values[1:] != values[:-1]) < len(pd.unique(values)))


def _relative_gaps(y: pd.Series, data: TabularData) -> Array:
    """Measure how far each target is from the next, shape (n - 1,). In random order the mean is 1.

    The distance is the squared difference, or for classes 1 if they differ.
    """
    values = y.to_numpy()
    if data.task == "regression":
        gaps, by_chance = np.diff(values) ** 2, 2 * values.var()
    else:
        gaps, by_chance = values[1:] != values[:-1], _chance_of_differing(y)
    return np.asarray(gaps / by_chance if by_chance else np.ones(len(gaps)))


def _chance_of_differing(y: pd.Series) -> float:
    """Return the probability that two random rows have different targets."""
    return float(1 - (y.value_counts(normalize=True) ** 2).sum())
