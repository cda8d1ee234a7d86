"""Describes each split's columns as a linear map of base columns, which all the splits share.

A step such as a scaler learns something else on every split, so no one transformed X serves them
all. But what it outputs is an affine function of fixed columns: equation (2.3). Sums over all the
rows can thus be taken once, in the base columns, and a split needs only its own few coefficients.

The map is stored sparsely, as a few terms for each output column. A scaler needs one. An imputer
needs two: the column with its gaps filled, and the indicator of the gaps. PCA needs one for every
base column.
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
"""The ``left_out`` of one split that leaves no row out."""
_FEW_TERMS = 16
_N_FARTHEST = 3


class Terms(NamedTuple):
    """The coefficients of each split's map. They are NaN if a step cannot be reproduced there."""

    factors: Array
    """Shape (n_splits, n_columns, n_terms)."""
    offsets: Array
    """Shape (n_splits, n_columns)."""


@dataclass(frozen=True, eq=False)
class ColumnMap:
    """Makes a split's column ``j`` as ``offsets[j] + factors[j] @ deviations[index[j]]``.

    The deviations are those of the base columns from their mean over all the rows. After PCA, a
    column may have the opposite sign of a refit's.
    """

    base: Array
    """Shape (n_rows, n_base)."""
    new: Array | None
    """The base columns of ``X_new``, shape (n_new, n_base)."""
    moments: Moments
    """Unweighted moments of ``base``."""
    index: IntArray
    """The base column of each term, shape (n_columns, n_terms)."""
    terms: Callable[[IntArray], Terms]
    """Takes ``left_out``, and returns those splits' coefficients."""

    @classmethod
    def identity(cls, base: Array, new: Array | None, known: Moments | None = None) -> "ColumnMap":
        """Return the map that changes nothing. Pass the moments of ``base`` if they are known."""
        moments, width = known or Moments(base), base.shape[1]

        def terms(left_out: IntArray) -> Terms:
            shape = len(left_out), width
            return Terms(np.broadcast_to(1.0, (*shape, 1)), np.broadcast_to(moments.mean, shape))

        return cls(base, new, moments, np.arange(width)[:, None], terms)

    @classmethod
    def joined(cls, parts: Sequence["ColumnMap"]) -> "ColumnMap":
        """Put the columns of several maps side by side. Missing terms get a factor of zero."""
        base, n_terms = np.hstack([p.base for p in parts]), max(p.index.shape[1] for p in parts)
        new = [part.new for part in parts if part.new is not None]
        starts = np.cumsum([0, *(part.base.shape[1] for part in parts[:-1])])
        padded = (np.pad(p.index, ((0, 0), (0, n_terms - p.index.shape[1])), "edge") for p in parts)
        index = np.vstack([start + own for start, own in zip(starts, padded, strict=True)])
        functions = [part.terms for part in parts]  # so that the parts' own rows can be freed

        def terms(left_out: IntArray) -> Terms:
            each = [function(left_out) for function in functions]
            factors, start = np.zeros((len(left_out), *index.shape)), 0
            for own, _ in each:
                factors[:, start : start + own.shape[1], : own.shape[2]] = own
                start += own.shape[1]
            return Terms(factors, np.hstack([offsets for _, offsets in each]))

        return cls(base, np.hstack(new) if new else None, Moments(base), index, terms)

    def take(self, columns: BoolArray) -> "ColumnMap":
        """Keep only these columns, and the base columns that they are made of."""
        used, index = np.unique(self.index[columns], return_inverse=True)
        base, new = self.base[:, used], None if self.new is None else self.new[:, used]
        all_terms = self.terms

        def terms(left_out: IntArray) -> Terms:
            factors, offsets = all_terms(left_out)
            return Terms(factors[:, columns], offsets[:, columns])

        return ColumnMap(base, new, Moments(base), index.reshape(-1, self.index.shape[1]), terms)

    @property
    def n_columns(self) -> int:
        return len(self.index)

    @cached_property
    def full(self) -> Terms:
        """The coefficients of the steps fitted on all the rows."""
        return self.terms(ALL_ROWS)

    @cached_property
    def is_diagonal(self) -> bool:
        """Whether the map only shifts and scales each base column."""
        return np.array_equal(self.index, np.arange(self.base.shape[1])[:, None])

    def deviations(self, rows: IntArray | slice) -> Array:
        """Return these rows of the base columns, less their mean."""
        return self.moments.deviations(self.base[rows])

    def columns(self) -> Array:
        """Transform all the rows as the steps fitted on all of them do: (n_rows, n_columns)."""
        factors, offsets = self.full
        made = np.empty((len(self.base), self.n_columns), np.result_type(self.base, np.float32))
        for rows in row_blocks(self.base):
            made[rows] = self.forward(factors, self.deviations(rows)[None])[0] + offsets
        return made

    def matrices(self, factors: Array) -> Array:
        """Return each split's matrix A in dense form, (n_splits, n_columns, n_base)."""
        if self._is_dense:
            return factors
        matrices = np.zeros((*factors.shape[:2], self.base.shape[1]))
        for term, sources in enumerate(self.index.T):
            matrices[:, np.arange(self.n_columns), sources] += factors[..., term]
        return matrices

    def forward(self, factors: Array, vectors: Array) -> Array:
        """Return ``A v``: from (n_splits, n_vectors, n_base) to (..., n_columns). No offsets."""
        if self._is_dense:
            return np.asarray(vectors @ factors.mT)
        if self.is_diagonal:
            return np.asarray(vectors * factors.mT)
        parts = (vectors[..., at] * factors[:, None, :, k] for k, at in enumerate(self.index.T))
        return np.asarray(sum(parts))

    def backward(self, factors: Array, coefficients: Array) -> Array:
        """Return ``A' b``, the coefficients on the base columns that predict as ``b`` does."""
        if self._is_dense:
            return np.asarray(coefficients @ factors)
        if self.is_diagonal:
            return np.asarray(coefficients * factors.mT)
        by_term = coefficients[..., None] * factors[:, None]
        return times(by_term.reshape(*by_term.shape[:2], -1), self._terms_to_base)

    @cached_property
    def _is_dense(self) -> bool:
        width = self.base.shape[1]
        return self.index.shape[1] == width and bool(np.all(self.index == np.arange(width)))

    @cached_property
    def _terms_to_base(self) -> Any:
        """Matrix of 0 and 1 that adds each term to its base column. If small, dense is quicker."""
        size = self.index.size
        cells = np.arange(size), self.index.ravel()
        matrix = sparse.csr_array((np.ones(size), cells), (size, self.base.shape[1]))
        return matrix.toarray() if size * self.base.shape[1] <= 2**16 else matrix


class Scatter:
    """The scatter matrix of a map's base columns: their weighted Gram matrix about their mean.

    With more base columns than rows, the matrix is never formed, and the rows stand in for it.
    """

    def __init__(self, column_map: ColumnMap, weights: Array | None = None) -> None:
        self._map, self._base = column_map, column_map.base
        self._is_tall = self._base.shape[1] <= len(self._base)
        self.moments = column_map.moments if weights is None else Moments(self._base, weights)

    def deviations(self, rows: IntArray | slice) -> Array:
        """Return these rows of the base columns, less their weighted mean."""
        return self.moments.deviations(self._base[rows])

    def times(self, vectors: Array) -> Array:
        """Multiply vectors of shape (..., n_base) by the matrix."""
        if self._is_tall:
            return times(vectors, self._matrix)
        return times(times(vectors, self._root.T), self._root)

    def submatrix(self, columns: IntArray | slice = np.s_[:]) -> Array:
        """Return the matrix for these base columns."""
        if self._is_tall:
            return self._matrix[columns][:, columns]
        return np.asarray(self._root[:, columns].T @ self._root[:, columns])

    def lengths(self, factors: Array) -> Array:
        """Return the norms that each split's centred columns would have if no terms cancelled.

        They are taken over all the rows, and so give the size at which a downdate is rounded.
        """
        return lengths(factors * np.sqrt(self.moments.squares)[self._map.index])

    def farthest_new_rows(self) -> Array:
        """Return the few rows of ``X_new`` whose predictions an error can move the most.

        Those are the rows for which the inverse of the matrix, times the row, is the longest.
        """
        if (new := self._map.new) is None:
            return self._base[:0]
        squares = self.moments.squares
        scales = np.sqrt(np.maximum(squares, EPS * squares.max() + EPS**2))
        scaled = self.moments.deviations(new) / scales
        if self._is_tall:
            values, vectors = np.linalg.eigh(self._matrix / np.outer(scales, scales))
            scaled = scaled @ vectors / np.maximum(values, 1e-10)
        return np.asarray(new[np.argsort(lengths(scaled))[-_N_FARTHEST:]])

    def mean_and_variance(self, factors: Array, left_out: IntArray) -> tuple[Array, Array]:
        """Return the training mean of each split's columns, less the offsets, and their variance.

        Both have shape (n_splits, n_columns).
        """
        rows = self._map.forward(factors, self.deviations(left_out))
        shift, variance = self.moments.downdated(left_out, rows, self._squares(factors))
        if self.moments is not self._map.moments:
            shift += self._map.forward(factors, self.centre[None, None])[:, 0]
        return shift, variance

    @cached_property
    def centre(self) -> Array:
        """The weighted mean of the base columns, less their unweighted mean."""
        if self.moments is self._map.moments:
            return np.zeros(self._base.shape[1])
        weights = self.moments.weights
        parts = (weights[rows] @ self._map.deviations(rows) for rows in row_blocks(self._base))
        return np.asarray(sum(parts) / self.moments.total)

    def _squares(self, factors: Array) -> Array:
        """Return the diagonal of ``A C A'``, where C is the matrix: (n_splits, n_columns)."""
        index = self._map.index
        if index.shape[1] == 1:
            return np.asarray(factors[..., 0] ** 2 * self.moments.squares[index[:, 0]])
        if index.shape[1] <= _FEW_TERMS:
            by_column = factors.transpose(1, 0, 2)
            return np.asarray(np.einsum("csk,csk->sc", by_column @ self._term_scatter, by_column))
        matrices = self._map.matrices(factors)
        return np.asarray((self.times(matrices) * matrices).sum(axis=2))

    def _weighted(self, rows: slice) -> Array:
        return np.asarray(self.deviations(rows) * np.sqrt(self.moments.weights[rows, None]))

    @cached_property
    def _root(self) -> Array:
        """R such that the matrix is R'R, shape (n_rows, n_base)."""
        return self._weighted(slice(None))

    @cached_property
    def _matrix(self) -> Array:
        return np.asarray(sum(R.T @ R for R in map(self._weighted, row_blocks(self._base))))

    @cached_property
    def _term_scatter(self) -> Array:
        """The matrix for each column's own terms, shape (n_columns, n_terms, n_terms)."""
        parts = (self._weighted(rows).T[self._map.index] for rows in row_blocks(self._base))
        return np.asarray(sum(part @ part.mT for part in parts))
