"""Describes each split's columns as linear combinations of columns that all the splits share.

A scaler gives a column one term. An imputer gives it two: the column with its gaps filled, and
the indicator of the gaps times the change in the fill value. PCA gives it a term for every input
column. So sums over all the rows are taken once, in the shared columns, and a split needs only its
own few numbers.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dcv.core.arrays import Array, BoolArray, IntArray
from dcv.shortcuts.linalg.blocks import lengths, row_blocks, times
from dcv.shortcuts.linalg.moments import EPS, Moments

ALL_ROWS = np.empty((1, 0), np.intp)
"""This split leaves no row out."""
_MOST_PAIRED_TERMS = 16
_N_FARTHEST = 3


class Terms(NamedTuple):
    """Holds the ``factors`` (splits, columns, terms) and ``offsets`` (splits, columns).

    They are NaN on a split where a step is in doubt.
    """

    factors: Array
    offsets: Array


@dataclass(frozen=True, eq=False)
class ColumnMap:
    """Makes column ``j`` as ``offsets[j] + factors[j] @ deviations[index[j]]``.

    The deviations are those of the shared columns, ``base``, from their mean over all the rows. A
    column is right only up to its sign, which PCA leaves open.
    """

    base: Array
    new: Array | None
    """These are the shared columns of the rows of ``X_new``."""
    moments: Moments
    index: IntArray
    terms: Callable[[IntArray], Terms]
    """It takes the (splits, rows) that are left out."""

    @classmethod
    def identity(cls, base: Array, new: Array | None, known: Moments | None = None) -> "ColumnMap":
        moments, width = known or Moments(base), base.shape[1]

        def terms(left_out: IntArray) -> Terms:
            shape = len(left_out), width
            return Terms(np.broadcast_to(1.0, (*shape, 1)), np.broadcast_to(moments.mean, shape))

        return cls(base, new, moments, np.arange(width)[:, None], terms)

    @classmethod
    def joined(cls, parts: Sequence["ColumnMap"]) -> "ColumnMap":
        """Put the columns of several maps side by side."""
        base, depth = np.hstack([p.base for p in parts]), max(p.index.shape[1] for p in parts)
        new = None if parts[0].new is None else np.hstack([p.new for p in parts])  # type: ignore[misc]
        starts = np.cumsum([0, *(part.base.shape[1] for part in parts)])
        index = np.vstack(
            [
                start + np.pad(part.index, ((0, 0), (0, depth - part.index.shape[1])), "edge")
                for start, part in zip(starts, parts, strict=False)
            ]
        )
        functions = [part.terms for part in parts]

        def terms(left_out: IntArray) -> Terms:
            each = [function(left_out) for function in functions]
            factors, at = np.zeros((len(left_out), *index.shape)), 0
            for part, _ in each:
                factors[:, at : at + part.shape[1], : part.shape[2]] = part
                at += part.shape[1]
            return Terms(factors, np.hstack([offsets for _, offsets in each]))

        return cls(base, new, Moments(base), index, terms)

    def take(self, columns: BoolArray) -> "ColumnMap":
        """Keep only these columns, and the shared columns that they are made of."""
        used, index = np.unique(self.index[columns], return_inverse=True)
        base, new = self.base[:, used], None if self.new is None else self.new[:, used]
        terms, index = self.terms, index.reshape(-1, self.index.shape[1])
        return ColumnMap(
            base, new, Moments(base), index, lambda out: Terms(*(t[:, columns] for t in terms(out)))
        )

    @cached_property
    def full(self) -> Terms:
        """These are the terms of the steps fitted on all the rows."""
        return self.terms(ALL_ROWS)

    @cached_property
    def is_diagonal(self) -> bool:
        return np.array_equal(self.index, np.arange(self.base.shape[1])[:, None])

    def deviations(self, rows: IntArray | slice) -> Array:
        return self.moments.deviations(self.base[rows])

    def columns(self) -> Array:
        """Transform the rows as the steps fitted on all of them do."""
        factors, offsets = self.full
        made = np.empty((len(self.base), len(self.index)), np.result_type(self.base, np.float32))
        for rows in row_blocks(self.base):
            made[rows] = self.forward(factors, self.deviations(rows)[None])[0] + offsets
        return made

    def matrices(self, factors: Array) -> Array:
        """Write out each split's factors as (splits, columns, shared columns)."""
        if self._is_dense:
            return factors
        matrices = np.zeros((*factors.shape[:2], self.base.shape[1]))
        for term, at in enumerate(self.index.T):
            matrices[:, np.arange(len(at)), at] += factors[..., term]
        return matrices

    def forward(self, factors: Array, vectors: Array) -> Array:
        """Combine (splits, vectors, shared columns) into (splits, vectors, columns)."""
        if self._is_dense:
            return np.asarray(vectors @ factors.mT)
        if self.is_diagonal:
            return np.asarray(vectors * factors.mT)
        parts = (vectors[..., at] * factors[:, None, :, k] for k, at in enumerate(self.index.T))
        return np.asarray(sum(parts))

    def backward(self, factors: Array, coefficients: Array) -> Array:
        """Turn coefficients of the columns into those of the shared columns that do the same."""
        if self._is_dense:
            return np.asarray(coefficients @ factors)
        if self.is_diagonal:
            return np.asarray(coefficients * factors.mT)
        spread = coefficients[..., None] * factors[:, None]
        return times(spread.reshape(*spread.shape[:2], -1), self._collector)

    @cached_property
    def _is_dense(self) -> bool:
        width = self.base.shape[1]
        return self.index.shape[1] == width and bool(np.all(self.index == np.arange(width)))

    @cached_property
    def _collector(self) -> Any:
        size = self.index.size
        cells = np.arange(size), self.index.ravel()
        matrix = sparse.csr_array((np.ones(size), cells), (size, self.base.shape[1]))
        return matrix.toarray() if size * self.base.shape[1] <= 2**16 else matrix


class Scatter:
    """Holds the weighted sums of products of the shared columns, about their weighted mean."""

    def __init__(self, column_map: ColumnMap, weights: Array | None = None) -> None:
        self._column_map = column_map
        self.moments = column_map.moments if weights is None else Moments(column_map.base, weights)

    def deviations(self, rows: IntArray | slice) -> Array:
        return self.moments.deviations(self._column_map.base[rows])

    def times(self, vectors: Array) -> Array:
        """Multiply vectors by the matrix, which is not formed if it is larger than the rows."""
        n_rows, n_columns = self._column_map.base.shape
        if n_columns <= n_rows:
            return times(vectors, self._matrix)
        return times(times(vectors, self._rooted.T), self._rooted)

    def lengths(self, factors: Array) -> Array:
        """Estimate the lengths of each split's columns over all the rows, if no terms cancelled."""
        return lengths(factors * np.sqrt(self.moments.squares)[self._column_map.index])

    def part(self, columns: IntArray | slice) -> Array:
        """Return the matrix for some of the columns."""
        if self._column_map.base.shape[1] <= len(self._column_map.base):
            return self._matrix[columns][:, columns]
        return np.asarray(self._rooted[:, columns].T @ self._rooted[:, columns])

    def farthest_new_rows(self) -> Array:
        """Return a few rows of ``X_new``: those whose predictions an error can move the most."""
        if (new := self._column_map.new) is None:
            return self._column_map.base[:0]
        squares = self.moments.squares
        scales = np.sqrt(np.maximum(squares, EPS * squares.max() + EPS**2))
        along = self.moments.deviations(new) / scales
        if len(scales) <= len(self._column_map.base):
            values, axes = np.linalg.eigh(self._matrix / np.outer(scales, scales))
            along = along @ axes / np.maximum(values, 1e-10)
        return np.asarray(new[np.argsort(lengths(along))[-_N_FARTHEST:]])

    def spread(self, factors: Array, left_out: IntArray) -> tuple[Array, Array]:
        """Return the mean of each split's columns, less their offsets, and their variance."""
        column_map, moments = self._column_map, self.moments
        if column_map.index.shape[1] == 1:
            squares = factors[..., 0] ** 2 * moments.squares[column_map.index[:, 0]]
        elif column_map.index.shape[1] <= _MOST_PAIRED_TERMS:
            by_term = factors.transpose(1, 0, 2)
            squares = np.einsum("csk,csk->sc", by_term @ self._pairs, by_term)
        else:
            columns = column_map.matrices(factors)
            squares = (self.times(columns) * columns).sum(axis=2)
        rows = column_map.forward(factors, self.deviations(left_out))
        shift, variance = moments.less(rows, moments.weights[left_out], squares)
        if moments is not column_map.moments:
            shift += column_map.forward(factors, self.centre[None, None])[:, 0]
        return shift, variance

    @cached_property
    def centre(self) -> Array:
        """This is the weighted mean of the shared columns, less their plain mean."""
        if self.moments is self._column_map.moments:
            return np.zeros(self._column_map.base.shape[1])
        weights, parts = self.moments.weights, row_blocks(self._column_map.base)
        return np.asarray(
            sum(weights[r] @ self._column_map.deviations(r) for r in parts) / weights.sum()
        )

    def _rows(self, rows: slice) -> Array:
        return np.asarray(self.deviations(rows) * np.sqrt(self.moments.weights[rows, None]))

    @cached_property
    def _rooted(self) -> Array:
        return self._rows(slice(None))

    @cached_property
    def _matrix(self) -> Array:
        return np.asarray(
            sum(part.T @ part for part in map(self._rows, row_blocks(self._column_map.base)))
        )

    @cached_property
    def _pairs(self) -> Array:
        """This gives, for each column, the sums of products of its own terms."""
        index = self._column_map.index
        parts = (self._rows(rows).T[index] for rows in row_blocks(self._column_map.base))
        return np.asarray(sum(part @ part.mT for part in parts))
