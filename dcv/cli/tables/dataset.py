"""From a table to features, a target and groups."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dcv.cli.messages import UsageError, listed, print_warning
from dcv.cli.options import ColumnRoles, TaskName
from dcv.cli.tables.cells import Cells
from dcv.cli.tables.columns import (
    Column,
    are_whole,
    category_column,
    frame_of,
    infer_column,
    is_numbered_id,
)
from dcv.cli.tables.table import Table
from dcv.cli.tables.totals import without_totals
from dcv.core.arrays import Array, IntArray
from dcv.core.errors import counted

_MOST_NUMBERED_CLASSES = 20
_MILLISECONDS_PER_DAY = 86_400_000


@dataclass(frozen=True)
class TabularData:
    """The rows that have a target. X and y are indexed by their numbers in the file."""

    X: pd.DataFrame
    y: pd.Series
    task: TaskName
    columns: list[Column]
    groups: pd.Series | None
    times: pd.Index | None
    """Each row's time, if there is a column of them. The rows are then sorted by it."""
    n_file_rows: int
    n_totals: int = 0
    """How many of the file's rows were left out as totals or notes."""

    @property
    def classes(self) -> list[object] | None:
        return np.unique(self.y).tolist() if self.task == "classification" else None


def load_dataset(table: Table, roles: ColumnRoles, time_column: str | None) -> TabularData:
    target, dropped = table.cells(roles.target), table.names_of(roles.drop)
    data_rows = without_totals(table, target.name, dropped)
    task, y = _target(target.take(data_rows), roles)
    rows = data_rows if len(y) == len(data_rows) else y.index.to_numpy()
    times = None
    if time_column is not None:
        times = _times(table.cells(time_column).take(rows))
        order = np.argsort(times, kind="stable")
        rows, times = rows[order], times[order]
    groups = None if roles.group is None else _groups(table.cells(roles.group).take(rows))
    if groups is not None and groups.name == y.name:
        raise UsageError(f"column {y.name!r} cannot be both the target and the group")
    unused = {y.name, None if groups is None else groups.name, *dropped}
    names = [name for name in table.columns if name not in unused]
    time_name = time_column and table.name_of(time_column)
    ids = [name for name in names if name != time_name and is_numbered_id(table.cells(name))]
    columns, X = _features(table, names, rows, [*table.names_of(roles.categorical), *ids])
    y = y.reindex(rows).set_axis(X.index)
    n_totals = table.n_rows - len(data_rows)
    return TabularData(X, y, task, columns, groups, times, table.n_rows, n_totals)


def _target(cells: Cells, roles: ColumnRoles) -> tuple[TaskName, pd.Series]:
    """Return the task and y, without the rows that have no target."""
    values, task = _target_values(cells, roles), roles.task
    y = pd.Series(values, cells.rows, values.dtype, cells.name).dropna()
    if not (y.to_numpy()[1:] != y.to_numpy()[:1]).any():
        holds = f"only the value {y.tolist()[0]!r}" if len(y) else "no values"
        raise UsageError(f"the target {cells.name!r} has {holds}, so there is nothing to predict")
    if len(absent := cells.rows[pd.isna(values)]):
        print_warning(
            f"leaving out {counted(len(absent), 'row')} without a target "
            f"(data row {listed(absent)})"
        )
    task = task or ("classification" if _looks_like_classes(y) else "regression")
    if task == "regression":
        return task, y
    y = _as_classes(y if y.dtype == object else _with_codes_intact(y, cells))
    _warn_of_lone_classes(y)
    return task, y


def _warn_of_lone_classes(y: pd.Series) -> None:
    """Name the classes of one row, which are often a typing error or a footer."""
    lone = y.drop_duplicates(keep=False).items()
    if named := [f"{label!r} (data row {row:,})" for row, label in lone]:
        print_warning(f"a class of one row cannot be both learnt and tested: {listed(named)}")


def _with_codes_intact(y: pd.Series, cells: Cells) -> pd.Series:
    """Return numeric classes as text if as numbers they would merge, or lose digits."""
    if merged := cells.merged_codes():
        print_warning(f"in the target {cells.name!r}, {merged} are different classes")
    elif y.abs().max() < 2**53:
        return y
    return pd.Series(cells.labels(exact=True).cells, cells.rows, object, cells.name).loc[y.index]


def _target_values(cells: Cells, roles: ColumnRoles) -> Array:
    """Read the target as numbers or as labels. True and false are labels, as the file has them."""
    task = roles.task
    are_words = cells.are_truths or (task == "classification" and cells.has_words)
    if task == "regression" or (cells.are_numbers and not are_words):
        return cells.numbers("correct or empty it, or pass --task classification")
    if task is None:
        cells.check_not_formatted("pass --task classification")
    if roles.target_na is None:
        _check_gap_words(cells)
    return cells.labels(cells.gap_words() if roles.target_na == "class" else ()).cells


def _check_gap_words(cells: Cells) -> None:
    """Refuse a word such as NA that may be a class: it looks like the others, or is as common."""
    if not (counts := cells.gap_words()):
        return
    usual = np.count_nonzero(~cells.is_missing) / max(
        len(set(cells.labels(exact=True).table)) - 1, 1
    )
    common = [word for word, count in counts.items() if 0 < usual <= 2 * count]
    for word in cells.code_like_gaps() or common:
        raise UsageError(
            f"the target {cells.name!r} has {word!r} in {counted(counts[word], 'row')}, which may "
            "be a class or a gap; pass --target-na class or --target-na gap"
        )


def _looks_like_classes(y: pd.Series) -> bool:
    if y.dtype != object and y.head(1000).nunique() > _MOST_NUMBERED_CLASSES:
        return False  # without a look at the rest
    if y.dtype == object or len(values := y.unique()) == 2:
        return True
    return bool(len(values) <= min(_MOST_NUMBERED_CLASSES, len(y) / 3) and are_whole(values))


def _as_classes(y: pd.Series) -> pd.Series:
    """Refuse a target with too many values, and give the rest a type that classifiers take."""
    if y.nunique() > max(len(y) / 2, 2):
        raise UsageError(
            f"the target {y.name!r} has {y.nunique():,} different values in {len(y):,} rows, "
            "too many for classes; choose another column, or numbers and --task regression"
        )
    if y.dtype == object:
        return y
    # scikit-learn takes fractions for a regression target.
    return y.astype(np.int64) if are_whole(y.to_numpy()) else y.map(str).astype(object)


def _times(cells: Cells) -> pd.Index:
    column, values = infer_column(cells)
    if column.kind not in ("date", "number"):
        raise UsageError(f"column {cells.name!r} holds no dates or numbers to order the rows by")
    _check_complete(cells, values, "time")
    if column.kind == "number":
        return pd.Index(values)
    return pd.to_datetime(np.round(values * _MILLISECONDS_PER_DAY), unit="ms", utc=True)


def _groups(cells: Cells) -> pd.Series:
    labels = cells.labels(cells.code_like_gaps()).cells
    _check_complete(cells, labels, "group")
    return pd.Series(labels, cells.rows, object, cells.name)


def _check_complete(cells: Cells, values: Array, what: str) -> None:
    if len(absent := cells.rows[pd.isna(values)]):
        raise UsageError(
            f"column {cells.name!r} has no {what} in data row {listed(np.sort(absent))}; "
            "fill those cells, or remove the rows"
        )


def _features(
    table: Table, names: list[str], rows: IntArray, categorical: Collection[str]
) -> tuple[list[Column], pd.DataFrame]:
    columns, values = [], {}
    for name in names:
        cells = table.cells(name).take(rows)
        if cells.is_missing.all():
            print_warning(f"column {name!r} is empty, and is left out")
            continue
        column, values[name] = (
            category_column(name, cells.labels(cells.code_like_gaps(), exact=True))
            if name in categorical
            else infer_column(cells)
        )
        columns.append(column)
    if not columns:
        raise UsageError("no column is left to predict from")
    return columns, frame_of(values, rows)
