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
from dcv.shortcuts.linalg.column_maps import Mixing


@dataclass(frozen=True, eq=False)
class Table:
    """Holds what real steps return, or else a ``mixing`` if the splits differ in their columns."""

    data: Any
    new: Any = None
    """These are the rows of ``X_new``, if they are to be predicted."""
    mixing: Mixing | None = None
    centring: Array | None = None
    is_sparse: bool = False
    is_single: bool = False
    """If so, a step of the ``mixing`` works in float32."""
    amplification: float = 1.0
    """A refit's steps may err by this many roundings, as a share of a column's spread."""
    is_rotated: bool = False
    """If so, the signs of the columns may differ from a refit's."""

    @classmethod
    def of(cls, data: Any, new: Any = None) -> "Table":
        return cls(data, new, is_sparse=sparse.issparse(data))

    def mixed(self, mixing: Mixing, centring: Array | None = None, error: float = 0) -> "Table":
        """Return the table that follows this one, after a step that adds ``error`` roundings."""
        is_single = self.is_single if self.mixing else mixing.base.dtype == np.float32
        amplification = self.amplification + error
        return Table(
            None, None, mixing, centring, self.is_sparse, is_single, amplification, self.is_rotated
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
        return len(self.mixing.index) if self.mixing else int(np.prod(np.shape(self.data)[1:]))

    @cached_property
    def as_mixing(self) -> Mixing:
        if self.mixing is not None:
            return self.mixing
        new = None if self.new is None else checked_numbers(self.new)
        return Mixing.identity(checked_numbers(self.data), new)

    def features(self, weights: Array | None) -> Features:
        """Present the table to a family."""
        if (mixing := self.mixing) is None:
            return Features(self.data, weights, new=self.new, is_sparse=self.is_sparse)
        if not np.isfinite(mixing.full.factors).all():
            raise NoShortcut("a step cannot be reproduced closely enough on these columns")
        if self.is_single != (mixing.base.dtype == np.float32):
            raise NoShortcut("columns in float32 are joined with others")
        scaling = _scaling(mixing, self.centring) if mixing.is_diagonal else None
        rest = mixing.new, self.is_sparse, self.amplification
        return Features(mixing.base, weights, scaling, mixing, *rest)


def _scaling(mixing: Mixing, centring: Array | None) -> Scaling:
    factors = mixing.full.factors[0, :, 0]

    def ratios(left_out: IntArray) -> Array:
        return np.asarray((factors / mixing.terms(left_out).factors[..., 0]) ** 2)

    origin = mixing.moments.mean - mixing.full.offsets[0] / factors
    return Scaling(origin, 1 / np.abs(factors), ratios, centring)
