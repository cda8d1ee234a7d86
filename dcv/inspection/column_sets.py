"""Turns the argument ``columns`` into named sets of positions in X."""

from collections.abc import Hashable, Iterable, Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from dcv.core.errors import counted, suggestion
from dcv.core.rows import names_of_columns


class ColumnSet(NamedTuple):
    name: Hashable
    positions: tuple[int, ...]


def count_columns(X: Any) -> int:
    """Return the length of X's second axis, or raise if it has none."""
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if isinstance(X, list | tuple) and all(isinstance(r, list | tuple | np.ndarray) for r in X):
        shape = len(X), *{len(row) for row in X}
        shape = shape if len(shape) == 2 else ()
    if len(shape) < 2:
        raise ValueError(
            f"X ({type(X).__name__}) has no columns to measure. Give evaluate a data frame, a "
            "sparse matrix or an array of two or more dimensions."
        )
    return int(shape[1])


def column_sets(X: Any, columns: Any) -> list[ColumnSet]:
    """Return the sets that ``columns`` asks for; by default each column alone."""
    labels = names_of_columns(X) or list(range(count_columns(X)))
    if columns is None:
        return [ColumnSet(label, (at,)) for at, label in enumerate(labels)]
    finder = _Finder(labels)
    if isinstance(columns, Mapping):
        sets = [ColumnSet(name, finder.positions(each, name)) for name, each in columns.items()]
    else:
        sets = [ColumnSet(labels[at], (at,)) for at in finder.positions(columns)]
    if not sets:
        raise ValueError("columns is empty; name at least one, or leave it out for them all.")
    return sets


class _Finder:
    """Finds columns by their labels, or by position unless the labels are numbers themselves."""

    def __init__(self, labels: list[Any]) -> None:
        self._width = len(labels)
        self._by_label: dict[Any, list[int]] = {}
        for at, label in enumerate(labels):
            self._by_label.setdefault(label, []).append(at)
        is_numbered = any(isinstance(label, Integral) for label in labels)
        self._takes_positions = not is_numbered or labels == list(range(len(labels)))

    def positions(self, columns: Any, name: Hashable = None) -> tuple[int, ...]:
        """Return the distinct positions of one column or of several, ascending."""
        is_one = isinstance(columns, str) or not isinstance(columns, Iterable)
        if is_one or (isinstance(columns, tuple) and self._is_label(columns)):
            columns = [columns]
        found = tuple(sorted({at for column in columns for at in self._of_one(column)}))
        if not found and name is not None:
            raise ValueError(f"The set {name!r} in columns is empty; name at least one column.")
        return found

    def _is_label(self, column: Any) -> bool:
        try:
            return column in self._by_label
        except TypeError:  # it has no hash
            return False

    def _of_one(self, column: Any) -> list[int]:
        if isinstance(column, bool | np.bool_) or not isinstance(column, Hashable):
            raise TypeError(
                "columns takes names or positions, or a dict of named sets of them, such as "
                f"{{'size': ['height', 'weight']}}; got {column!r} among them."
            )
        if self._is_label(column):
            return self._by_label[column]
        if isinstance(column, Integral) and self._takes_positions:
            if -self._width <= int(column) < self._width:
                return [int(column) % self._width]
            raise ValueError(
                f"There is no column {column}; X has {counted(self._width, 'column')}."
            )
        raise ValueError(f"X has no column {column!r}; {suggestion(column, self._by_label)}")
