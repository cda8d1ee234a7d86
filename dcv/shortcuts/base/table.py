"""Holds all the rows as they leave some steps, for the splits on which those steps fit alike."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone

from dcv.core.arrays import Array, IntArray
from dcv.core.rows import own_copy, take_rows
from dcv.shortcuts.base.parameters import NoShortcut
from dcv.shortcuts.base.problem import Features, Scaling, checked_numbers
from dcv.shortcuts.linalg.column_maps import ColumnMap


@dataclass(frozen=True, eq=False)
class Table:
    """Holds what real steps return, or else a ``column_map`` if the splits differ."""

    data: Any
    new: Any = None
    """These are the rows of ``X_new``, if they are to be predicted."""
    column_map: ColumnMap | None = None
    centring: Array | None = None
    is_sparse: bool = False
    is_single: bool = False
    """If so, a step of the ``column_map`` works in float32."""
    amplification: float = 1.0
    """A refit's steps may err by this many roundings, as a share of a column's spread."""
    is_rotated: bool = False
    """If so, the signs of the columns may differ from a refit's."""

    @classmethod
    def of(cls, data: Any, new: Any = None) -> "Table":
        return cls(data, new, is_sparse=sparse.issparse(data))

    def mapped(
        self, column_map: ColumnMap, centring: Array | None = None, error: float = 0
    ) -> "Table":
        """Return the table that follows this one, after a step that adds ``error`` roundings."""
        is_single = self.is_single if self.column_map else column_map.base.dtype == np.float32
        amplification = self.amplification + error
        return Table(
            None,
            None,
            column_map,
            centring,
            self.is_sparse,
            is_single,
            amplification,
            self.is_rotated,
        )

    def through(self, fitted: Any) -> "Table":
        """Pass all the rows through a fitted step."""
        data, new = (
            None if rows is None else fitted.transform(own_copy(rows))
            for rows in (self.data, self.new)
        )
        return self.of(data, new)

    def fit(self, step: Any, train: IntArray, y: Any = None) -> Any:
        return clone(step).fit(take_rows(self.data, train), take_rows(y, train))

    @property
    def width(self) -> int:
        return (
            len(self.column_map.index) if self.column_map else int(np.prod(np.shape(self.data)[1:]))
        )

    @cached_property
    def as_column_map(self) -> ColumnMap:
        if self.column_map is not None:
            return self.column_map
        new = None if self.new is None else checked_numbers(self.new)
        return ColumnMap.identity(checked_numbers(self.data), new)

    def features(self, weights: Array | None) -> Features:
        """Present the table to a family."""
        if (column_map := self.column_map) is None:
            return Features(self.data, weights, new=self.new, is_sparse=self.is_sparse)
        if not np.isfinite(column_map.full.factors).all():
            raise NoShortcut("a step cannot be reproduced closely enough on these columns")
        if self.is_single != (column_map.base.dtype == np.float32):
            raise NoShortcut("columns in float32 are joined with others")
        scaling = _scaling(column_map, self.centring) if column_map.is_diagonal else None
        rest = column_map.new, self.is_sparse, self.amplification
        return Features(column_map.base, weights, scaling, column_map, *rest)


def _scaling(column_map: ColumnMap, centring: Array | None) -> Scaling:
    factors = column_map.full.factors[0, :, 0]

    def ratios(left_out: IntArray) -> Array:
        return np.asarray((factors / column_map.terms(left_out).factors[..., 0]) ** 2)

    origin = column_map.moments.mean - column_map.full.offsets[0] / factors
    return Scaling(origin, 1 / np.abs(factors), ratios, centring)
