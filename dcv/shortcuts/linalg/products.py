"""Gives each split's sums of products of its own columns and target, from those of all the rows.

These are the normal equations of a linear model, whatever the steps before it have mixed. A family
either has them written out, at a cost of columns² for each split, or multiplies vectors by them.
"""

from functools import cached_property

import numpy as np

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.linalg.blocks import all_finite, combine, per_block, row_blocks
from dcv.shortcuts.linalg.column_maps import ColumnMap, Scatter, Terms
from dcv.shortcuts.linalg.moments import Moments, remaining


class Products:
    """Holds the sums over all the rows. A split's are about its means if ``is_centred``."""

    def __init__(
        self, column_map: ColumnMap, weights: Array | None, y: Array, is_centred: bool
    ) -> None:
        self.column_map, self.is_centred = column_map, is_centred
        self.scatter = Scatter(column_map, weights)
        self.weights = self.scatter.moments.weights
        self.target = Moments(y, weights)
        self.y = self.target.deviations(y)
        weighted = self.y * self.weights[:, None]
        parts = (
            weighted[rows].T @ self.scatter.deviations(rows) for rows in row_blocks(column_map.base)
        )
        self.cross = np.asarray(sum(parts))

    def block_size(self, n_left_out: int, *, is_written_out: bool = False) -> int:
        """Say how many splits to take at once, if their matrices are written out or not."""
        column_map, n_outputs = self.column_map, self.y.shape[1]
        vectors = n_left_out + n_outputs + is_written_out * len(column_map.index) // 2
        n_new = 0 if column_map.new is None else len(column_map.new)
        return per_block(
            vectors * column_map.base.shape[1] + column_map.index.size + n_new * n_outputs // 4
        )


class SplitProducts:
    """Holds the sums over the training rows of a block of splits. Its arrays begin with splits."""

    def __init__(self, whole: Products, left_out: IntArray, terms: Terms | None = None) -> None:
        column_map, weights = whole.column_map, whole.weights[left_out][..., None]
        self._whole, self._left_out = whole, left_out
        factors, offsets = self.terms = terms or column_map.terms(left_out)
        self.total: Array = remaining(whole.target.total, weights.sum(axis=1, keepdims=True))
        self.is_sure: Array = all_finite(factors) & (self.total[:, 0, 0] > 0)
        self.factors: Array = factors
        rows, y = column_map.forward(factors, whole.scatter.deviations(left_out)), whole.y[left_out]
        shift, y_shift = (-(weights.mT @ each) / self.total for each in (rows, y))
        centre = offsets[:, None] + column_map.forward(factors, whole.scatter.centre[None, None])
        self.mean: Array = centre + shift
        y_mean = whole.target.mean + y_shift
        self._origin = shift if whole.is_centred else -centre
        self.rows: Array = rows - self._origin
        """These are the left-out rows, as the model takes them."""
        self.intercept: Array = y_mean * whole.is_centred
        # The sums lose the left-out rows and the shift of the mean, and may gain the mean itself.
        parts = [(rows, y, -weights), (shift, y_shift, -self.total)]
        parts += [] if whole.is_centred else [(self.mean, y_mean, self.total)]
        self._vectors, y, amounts = (np.hstack(each) for each in zip(*parts, strict=True))
        self._weighted = amounts * self._vectors
        self.cross: Array = column_map.forward(factors, whole.cross[None]) + y.mT @ self._weighted
        """This has the shape (splits, outputs, columns)."""
        about_zero = 0 if whole.is_centred else self.total * y_mean**2
        self.y_length: Array = np.sqrt(whole.target.squares + about_zero).reshape(-1, 1, y.shape[2])

    @cached_property
    def lengths(self) -> Array:
        """Bound the lengths of the columns before rows were subtracted, as (splits, 1, columns)."""
        about_mean = self._whole.scatter.lengths(self.factors)[:, None]
        return (
            about_mean
            if self._whole.is_centred
            else about_mean + np.sqrt(self.total) * abs(self.mean)
        )

    def variances(self) -> Array:
        return self._whole.scatter.spread(self.factors, self._left_out)[1][:, None]

    def gram(self, columns: IntArray | slice = np.s_[:]) -> Array:
        """Write out the sums of products of some columns. A split in doubt gets the identity."""
        column_map, scatter = self._whole.column_map, self._whole.scatter
        if column_map.is_diagonal:
            factors = self.factors[:, columns]
            gram = scatter.part(columns) * factors
            gram *= factors.mT
        else:
            matrices = column_map.matrices(self.factors)[:, columns]
            gram = scatter.times(matrices) @ matrices.mT
        gram += self._vectors[..., columns].mT @ self._weighted[..., columns]
        gram[~self.is_sure] = np.eye(gram.shape[1])
        return np.asarray(gram)

    def times(self, vectors: Array) -> Array:
        """Multiply (splits, vectors, columns) by each split's matrix, without forming it."""
        column_map, scatter = self._whole.column_map, self._whole.scatter
        whole = column_map.forward(
            self.factors, scatter.times(column_map.backward(self.factors, vectors))
        )
        return np.asarray(whole + combine(vectors @ self._vectors.mT, self._weighted))

    def taken(self, base: Array) -> Array:
        """Turn (rows, shared columns) into the rows that each split's model takes."""
        deviations = self._whole.scatter.moments.deviations(base)
        return np.asarray(
            self._whole.column_map.forward(self.factors, deviations[None]) - self._origin
        )

    def predict_new(self, coefficients: Array) -> Array:
        """Predict ``X_new`` from (splits, outputs, columns), as (splits, rows, outputs)."""
        column_map, scatter = self._whole.column_map, self._whole.scatter
        assert column_map.new is not None
        slopes = column_map.backward(self.factors, coefficients)
        values = scatter.moments.deviations(column_map.new) @ slopes.mT
        return np.asarray(values + self.intercept - self._origin @ coefficients.mT)
