"""Defines the array aliases, and ``Ragged``, which holds many index arrays in two flat ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
BoolArray = NDArray[np.bool_]
FloatArray = NDArray[np.floating[Any]]
IntArray = NDArray[np.integer[Any]]


def offsets_of(sizes: Sequence[int] | IntArray) -> IntArray:
    """Return where each segment starts if these sizes lie end to end, followed by the total."""
    offsets = np.zeros(len(sizes) + 1, dtype=np.int64)
    np.cumsum(sizes, out=offsets[1:], dtype=np.int64)
    return offsets


def segments_by_size(offsets: IntArray) -> Iterator[tuple[IntArray, IntArray]]:
    """Group segments by their size, so that each group can be handled as one matrix.

    Yield the positions of the k segments of each size, and their elements' places, shape (k, size).
    """
    sizes = np.diff(offsets)
    for size in np.unique(sizes):
        segments = np.flatnonzero(sizes == size)
        yield segments, offsets[segments, None] + np.arange(size)


@dataclass(frozen=True, eq=False)
class Ragged:
    """Holds index arrays of any lengths: item ``i`` is ``values[offsets[i]:offsets[i + 1]]``."""

    values: IntArray
    offsets: IntArray

    @classmethod
    def of(cls, items: Sequence[IntArray]) -> Self:
        values = np.concatenate(items) if items else np.empty(0, dtype=np.intp)
        return cls(values, offsets_of([len(item) for item in items]))

    @classmethod
    def empty(cls, length: int) -> Self:
        return cls(np.empty(0, dtype=np.intp), np.zeros(length + 1, dtype=np.int64))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, position: int) -> IntArray:
        return self.values[self.offsets[position] : self.offsets[position + 1]].astype(np.intp)

    @property
    def sizes(self) -> IntArray:
        return np.diff(self.offsets)

    @property
    def owners(self) -> IntArray:
        """The item that each element of ``values`` belongs to."""
        return np.repeat(np.arange(len(self)), self.sizes)

    def count_distinct(self, codes: IntArray) -> IntArray:
        """Count the distinct values of ``codes[item]`` for each item, shape (n_items,)."""
        own = codes[self.values]
        n_codes = int(own.max(initial=0)) + 1
        keys = np.sort(self.owners * n_codes + own)
        return np.bincount(keys[np.diff(keys, prepend=-1) > 0] // n_codes, minlength=len(self))

    def places(self, positions: IntArray) -> IntArray:
        """Return where in ``values`` the elements of these items lie, item after item."""
        starts = self.offsets[positions]
        sizes = self.offsets[positions + 1] - starts
        offsets = offsets_of(sizes)
        return np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1])

    def take(self, positions: IntArray | slice) -> "Ragged":
        if isinstance(positions, slice):
            start, stop, _ = positions.indices(len(self))
            offsets = self.offsets[start : stop + 1]
            return Ragged(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])
        sizes = self.offsets[positions + 1] - self.offsets[positions]
        return Ragged(self.values[self.places(positions)], offsets_of(sizes))


def sums_by(codes: IntArray, values: Array, n_codes: int = 0) -> FloatArray:
    """Sum the values that have the same code, for at least ``n_codes`` codes."""
    return np.bincount(codes, values, n_codes).astype(np.float64, copy=False)
