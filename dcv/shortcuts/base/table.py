"""All the rows as they leave some steps, for a group of splits on which those steps fit alike."""

from dataclasses import dataclass, replace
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
    """Either the ``data`` that real steps return, or a ``column_map`` if the splits differ."""

    data: Any
    new: Any = None
    """The rows of ``X_new`` in the form of ``data``, if they are to be predicted."""
    column_map: ColumnMap | None = None
    centring: Array | None = None
    """If the map centres every column on its training mean, the weights of that mean."""
    is_sparse: bool = False
    """Whether a refit's steps would return a sparse matrix."""
    is_float32: bool = False
    """Whether a step of the map works in float32."""
    amplification: float = 1.0
    """Rounding error of a refit's steps, in units of eps times a column's standard deviation."""
    has_arbitrary_signs: bool = False
    """Whether a column may have the opposite sign of a refit's, as after PCA."""

    @classmethod
    def of(cls, data: Any, new: Any = None) -> "Table":
        return cls(data, new, is_sparse=sparse.issparse(data))

    def mapped(
        self, column_map: ColumnMap, centring: Array | None = None, error: float = 0
    ) -> "Table":
        """Return the output of a step that makes this map, and adds ``error`` to the rounding."""
        return replace(
            self,
            data=None,
            new=None,
            column_map=column_map,
            centring=centring,
            is_float32=self.is_float32 if self.column_map else column_map.base.dtype == np.float32,
            amplification=self.amplification + error,
        )

    def fit(self, step: Any, train: IntArray, y: Any = None) -> Any:
        """Return a copy of the step, fitted on these rows."""
        return clone(step).fit(take_rows(self.data, train), take_rows(y, train))

    def through(self, fitted: Any) -> "Table":
        """Pass all the rows through a fitted step. It gets copies, since it may work in place."""
        data = fitted.transform(own_copy(self.data))
        return self.of(data, None if self.new is None else fitted.transform(own_copy(self.new)))

    @property
    def width(self) -> int:
        """Number of columns. A vector, such as one of texts, counts as one."""
        if self.column_map is not None:
            return self.column_map.n_columns
        return int(np.prod(np.shape(self.data)[1:]))

    @cached_property
    def as_column_map(self) -> ColumnMap:
        """The table's map, or else the identity on its data, which must be finite numbers."""
        if self.column_map is not None:
            return self.column_map
        new = None if self.new is None else checked_numbers(self.new)
        return ColumnMap.identity(checked_numbers(self.data), new)

    def features(self, weights: Array | None) -> Features:
        """Return the table in the form that a family's solver takes."""
        if (column_map := self.column_map) is None:
            return Features(self.data, weights, new=self.new, is_sparse=self.is_sparse)
        if not np.isfinite(column_map.full.factors).all():
            raise NoShortcut("a step cannot be reproduced closely enough on these columns")
        if self.is_float32 != (column_map.base.dtype == np.float32):
            raise NoShortcut("columns in float32 are joined with others")
        scaling = _scaling(column_map, self.centring) if column_map.is_diagonal else None
        rest = column_map.new, self.is_sparse, self.amplification
        return Features(column_map.base, weights, scaling, column_map, *rest)


def _scaling(column_map: ColumnMap, centring: Array | None) -> Scaling:
    """Describe a diagonal map by the scales of all the rows, and each split's ratios to them."""
    factors = column_map.full.factors[0, :, 0]

    def ratios(left_out: IntArray) -> Array:
        return np.asarray((factors / column_map.terms(left_out).factors[..., 0]) ** 2)

    origin = column_map.moments.mean - column_map.full.offsets[0] / factors
    return Scaling(origin, 1 / np.abs(factors), ratios, centring)
