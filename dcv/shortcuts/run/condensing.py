"""Replaces many rows by a few weighted ones that have the same sums.

A model that sees its training rows only through counts, means and sums of products cannot tell the
difference. It takes two rows per column and class, so this pays only for a tall X.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from dcv.core.arrays import Array, BoolArray, IntArray
from dcv.shortcuts.linalg.blocks import row_blocks
from dcv.shortcuts.linalg.moments import Moments


class CountedRows(NamedTuple):
    """Rows in double precision, each of which stands for ``counts`` rows like it."""

    X: Any
    y: Array
    """The classes' codes, or else numbers of the shape (n_rows, n_outputs)."""
    counts: Array

    @classmethod
    def joined(cls, parts: Sequence["CountedRows"]) -> "CountedRows":
        X, y, counts = zip(*parts, strict=True)
        stacked = sparse.vstack(X, "csr") if sparse.issparse(X[0]) else np.vstack(X)
        return cls(stacked, np.concatenate(y), np.concatenate(counts))

    def take(self, rows: IntArray | BoolArray | slice) -> "CountedRows":
        return CountedRows(self.X[rows], self.y[rows], self.counts[rows])


@dataclass(frozen=True)
class Condenser:
    """Condenses rows, keeping the total count and the means, of each class if there are classes."""

    has_classes: bool
    keeps_scatter: bool
    """Whether it also keeps the sums of products of the columns and of a numeric target."""

    def __call__(self, *parts: CountedRows) -> CountedRows:
        rows = parts[0] if len(parts) == 1 else CountedRows.joined(parts)
        if not len(rows.counts):
            return rows
        if not self.has_classes:
            table, counts = _with_same_scatter(np.hstack([rows.X, rows.y]), rows.counts)
            X, y = np.hsplit(table, [rows.X.shape[1]])
            return CountedRows(X, y, counts)
        return CountedRows.joined(
            [self._class(rows.take(rows.y == code)) for code in np.unique(rows.y)]
        )

    def _class(self, rows: CountedRows) -> CountedRows:
        if self.keeps_scatter:
            X, counts = _with_same_scatter(rows.X, rows.counts)
        else:
            counts = rows.counts.sum(keepdims=True)
            X = sparse.csr_array((rows.counts @ rows.X / counts)[None])
        return CountedRows(X, np.full(len(counts), rows.y[0]), counts)

    def all_but_each(self, parts: Sequence[CountedRows]) -> Iterator[CountedRows]:
        """Yield for each part the condensed form of all the others.

        Nothing is subtracted, and by halving, a row is rounded only log2(parts) times.
        """

        def within(parts: Sequence[CountedRows], outside: CountedRows) -> Iterator[CountedRows]:
            if len(parts) == 1:
                yield outside
                return
            first, second = parts[: len(parts) // 2], parts[len(parts) // 2 :]
            yield from within(first, self(outside, *second))
            yield from within(second, self(outside, *first))

        return within(parts, parts[0].take(slice(0)))


def _with_same_scatter(table: Array, counts: Array) -> tuple[Array, Array]:
    """Return a pair of rows for each column, which lie on either side of the mean.

    With R'R the scatter and W the total count, the 2k rows ``mean ± R[i] sqrt(k / W)`` with the
    count W / 2k each have that mean and that scatter. R comes from a QR decomposition: the root of
    a summed matrix would give collinear columns an extent of sqrt(eps) along their empty axis.
    """
    width = table.shape[1]
    if len(table) <= 2 * width:
        return table, counts
    moments, root = Moments(table, counts), np.empty((0, width))
    for rows in row_blocks(table, least=4 * width):
        weighted = moments.deviations(table[rows]) * np.sqrt(counts[rows, None])
        root = linalg.qr(np.vstack([root, weighted]), mode="r", check_finite=False)[0][:width]
    offsets = root * np.sqrt(width / moments.total)
    pairs = moments.mean + np.vstack([offsets, -offsets])
    return pairs, np.full(2 * width, moments.total / (2 * width))
