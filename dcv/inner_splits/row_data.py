"""Carries the groups and time of some rows, and finds those of the rows that a part is given.

A wrapper hands its parts slices of X and y, and not their positions. So the rows are recognised by
their content: first as a whole training set, and failing that one by one. If rows that look alike
differ in their group or time, the answer is "unknown", and the fit is refused.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from dcv.core.arrays import Array, IntArray
from dcv.core.rows import count_rows, dense, row_hashes, take_rows


@dataclass(frozen=True, eq=False)
class RowData:
    """Holds the groups and the ``Timeline`` of some rows. Either may be None."""

    groups: Any = None
    time: Any = None

    def take(self, rows: IntArray) -> "RowData":
        return RowData(take_rows(self.groups, rows), take_rows(self.time, rows))

    @property
    def by_name(self) -> dict[str, Any]:
        both = {"groups": self.groups, "time": self.time}
        return {name: values for name, values in both.items() if values is not None}

    @property
    def n_rows(self) -> int:
        return len(self.time if self.groups is None else self.groups)

    @cached_property
    def has_shared_groups(self) -> bool:
        """Whether a split could cut through a group, and could also avoid that."""
        groups = () if self.groups is None else dense(self.groups).ravel().tolist()
        return 1 < len(set(groups)) < len(groups)

    @property
    def has_several_times(self) -> bool:
        return self.time is not None and len(self.time.moments) > 1

    @cached_property
    def units(self) -> IntArray:
        """A number for each row, which is equal for rows of the same group and time."""
        columns = [] if self.time is None else [self.time.ranks]
        columns += [] if self.groups is None else [dense(self.groups).ravel()]
        return _numbered(list(zip(*columns, strict=True)))


@dataclass(eq=False)
class WrapperFit:
    """Holds the data of a wrapper's fit, and finds the rows that the wrapper gives to a part."""

    name: str
    """The wrapper's class name, for messages."""
    rows: RowData
    X: Any = None
    """The wrapper's X, or None if its parts get all the rows in order, as a pipeline's do."""
    y: Any = None
    training_sets: Sequence[IntArray] = ()
    intercepted: list[Any] | None = None
    """If a list, it collects the parts, which then stay intercepted until the wrapper is fitted."""
    is_resampled: bool = False
    _hashes: dict[str, Array] = field(default_factory=dict)

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # deep copies of an intercepted part share it

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"intercepted": None}  # a part in another process cannot be restored

    def row_data_of(self, X: Any, y: Any) -> RowData | None:
        """Return the groups and time of the rows of a part's X and y, or None if unknown."""
        if self.is_resampled:
            return None
        if self.X is None:
            is_all = all(len(values) == count_rows(X) for values in self.rows.by_name.values())
            return self.rows if is_all else None
        found = self._match_whole_set(X, y)
        found = self._match_each_row(X, y) if found is None else found
        return None if found is None else self.rows.take(found)

    def _match_whole_set(self, X: Any, y: Any) -> IntArray | None:
        """Recognise all the rows, or a training set: by y, which may be recoded, or else by X."""
        sets = np.arange(count_rows(self.X) or 0), *self.training_sets
        same_size = [rows for rows in sets if len(rows) == count_rows(X)]
        if not same_size:
            return None
        same_y = [rows for rows in same_size if _have_same_ranks(take_rows(self.y, rows), y)]
        if len(same_y) == 1:
            return same_y[0]
        ours, theirs = self._hashes_of("X"), value_hashes(X)
        same_X = [rows for rows in same_y or same_size if np.array_equal(ours[rows], theirs)]
        candidates = same_X or same_y
        # Any of several will do, if they all divide their rows into units in the same way.
        partitions = {_numbered(self.rows.units[rows].tolist()).tobytes() for rows in candidates}
        return candidates[0] if len(partitions) == 1 else None

    def _match_each_row(self, X: Any, y: Any) -> IntArray | None:
        """Look each row up by its X, by X and y together, or by its y.

        Rows that look the same must share their group and time.
        """
        of_X = value_hashes(X)
        keys = [(self._hashes_of("X"), of_X)]
        if y is not None and self.y is not None:
            of_y = value_hashes(y)
            keys += [(self._hashes_of("X") * 31 + self._hashes_of("y"), of_X * 31 + of_y)]
            keys += [(self._hashes_of("y"), of_y)]
        for ours, theirs in keys:
            distinct, first, codes = np.unique(ours, return_index=True, return_inverse=True)
            ambiguous = ours[self.rows.units != self.rows.units[first[codes]]]
            if np.isin(theirs, ours).all() and not np.isin(theirs, ambiguous).any():
                return np.asarray(first[np.searchsorted(distinct, theirs)])
        return None

    def _hashes_of(self, name: str) -> Array:
        if name not in self._hashes:
            self._hashes[name] = value_hashes(getattr(self, name))
        return self._hashes[name]


def value_hashes(rows: Any) -> Array:
    """Hash each row by its values, alike for a frame and an array, and for ints and floats."""
    if sparse.issparse(rows):
        return row_hashes(rows).astype(np.float64).view(np.uint64)
    with suppress(TypeError, ValueError):
        return row_hashes(np.asarray(rows, np.float64))
    return row_hashes(dense(rows) if hasattr(rows, "__array__") else rows)


def _have_same_ranks(ours: Any, theirs: Any) -> bool:
    """Tell whether the first column of ``theirs`` orders the rows as some column of ours does."""
    if ours is None or theirs is None:
        return False
    wanted = next(_ranks_by_column(theirs))
    return bool(wanted.any()) and any(np.array_equal(wanted, r) for r in _ranks_by_column(ours))


def _ranks_by_column(y: Any) -> Iterator[IntArray]:
    values = dense(y)
    for column in values.reshape(len(values), -1).T:
        yield np.unique(column, return_inverse=True)[1]


def _numbered(labels: list[Any]) -> IntArray:
    """Number labels by their first appearance."""
    numbers: dict[Any, int] = {}
    return np.array([numbers.setdefault(label, len(numbers)) for label in labels])
