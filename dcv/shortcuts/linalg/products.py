"""Each split's Gram matrix X'X and cross-product X'y, downdated from those of all the rows.

These are the normal equations of a linear model, in the columns that the split's own steps would
make: equation (2.4). A solver can form X'X, which costs at least n_columns² for each split, or only
multiply vectors by it.
"""

from functools import cached_property

import numpy as np

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.linalg.blocks import all_finite, combine, per_block, row_blocks
from dcv.shortcuts.linalg.column_maps import ColumnMap, Scatter, Terms
from dcv.shortcuts.linalg.moments import Moments, remaining


class Products:
    """The weighted sums of products of the base columns and of ``y``, over all the rows.

    ``y`` has shape (n_rows, n_outputs). If ``is_centred``, as for a model with an intercept, a
    split's sums are taken about its training means, and otherwise about zero.
    """

    def __init__(
        self, column_map: ColumnMap, weights: Array | None, y: Array, is_centred: bool
    ) -> None:
        self.column_map, self.is_centred = column_map, is_centred
        self.scatter = Scatter(column_map, weights)
        self.y_moments = Moments(y, weights)
        self.y = self.y_moments.deviations(y)
        weighted = self.y * self.y_moments.weights[:, None]
        blocks = row_blocks(column_map.base)
        self.cross = np.asarray(sum(weighted[r].T @ self.scatter.deviations(r) for r in blocks))

    def block_size(self, n_left_out: int, *, forms_gram: bool = False) -> int:
        """Return how many splits to take at once."""
        column_map, n_outputs = self.column_map, self.y.shape[1]
        n_vectors = n_left_out + n_outputs + forms_gram * column_map.n_columns // 2
        n_new = 0 if column_map.new is None else len(column_map.new)
        return per_block(
            n_vectors * column_map.base.shape[1] + column_map.index.size + n_new * n_outputs // 4
        )


class SplitProducts:
    """The sums over the training rows of a block of splits, each in its own columns.

    Coefficients have shape (n_splits, n_outputs, n_columns) throughout.

    Attributes
    ----------
    total : (n_splits, 1, 1)
        Weight of the training rows.
    mean : (n_splits, 1, n_columns)
        Their mean.
    y_mean : (n_splits, 1, n_outputs)
        The mean of their target if the sums are centred, or else zero.
    cross : (n_splits, n_outputs, n_columns)
        y'X.
    y_length : (n_splits or 1, 1, n_outputs)
        Norm of the target before any rows were taken out.
    rows : (n_splits, n_left_out, n_columns)
        The left-out rows, centred if the sums are.
    is_valid : (n_splits,)
        False where a step cannot be reproduced, or next to no weight is left.
    """

    def __init__(self, full: Products, left_out: IntArray, terms: Terms | None = None) -> None:
        self._full, self._map, self._left_out = full, full.column_map, left_out
        factors, offsets = self.terms = terms or self._map.terms(left_out)
        weights = full.y_moments.weights[left_out][..., None]
        self.total: Array = remaining(full.y_moments.total, weights.sum(axis=1, keepdims=True))
        self.is_valid: Array = all_finite(factors) & (self.total[:, 0, 0] > 0)

        rows, y = self._map.forward(factors, full.scatter.deviations(left_out)), full.y[left_out]
        shift, y_shift = (-(weights.mT @ each) / self.total for each in (rows, y))
        full_mean = offsets[:, None] + self._map.forward(factors, full.scatter.centre[None, None])
        y_mean = full.y_moments.mean + y_shift
        self.mean: Array = full_mean + shift
        self.y_mean: Array = y_mean * full.is_centred
        self._origin = shift if full.is_centred else -full_mean
        self.rows: Array = rows - self._origin

        # Each (u, v, c) adds c u u' to the Gram matrix, and c v u' to the cross-product.
        updates = [(rows, y, -weights), (shift, y_shift, -self.total)]
        if not full.is_centred:
            updates.append((self.mean, y_mean, self.total))
        self._u, v, c = (np.hstack(each) for each in zip(*updates, strict=True))
        self._cu = c * self._u
        self.cross: Array = self._map.forward(factors, full.cross[None]) + v.mT @ self._cu
        y_squares = full.y_moments.squares + (0 if full.is_centred else self.total * y_mean**2)
        self.y_length: Array = np.sqrt(y_squares).reshape(-1, 1, y.shape[2])

    @cached_property
    def lengths(self) -> Array:
        """Norms of the columns before any rows were taken out, (n_splits, 1, n_columns)."""
        about_mean = self._full.scatter.lengths(self.terms.factors)[:, None]
        if self._full.is_centred:
            return about_mean
        return np.asarray(about_mean + np.sqrt(self.total) * np.abs(self.mean))

    def variances(self) -> Array:
        """Return the columns' variances on the training rows, (n_splits, 1, n_columns)."""
        return self._full.scatter.mean_and_variance(self.terms.factors, self._left_out)[1][:, None]

    def gram(self, columns: IntArray | slice = np.s_[:]) -> Array:
        """Form each split's X'X for these columns. An invalid split gets the identity."""
        scatter = self._full.scatter
        if self._map.is_diagonal:
            factors = self.terms.factors[:, columns]
            gram = scatter.submatrix(columns) * factors
            gram *= factors.mT
        else:
            matrices = self._map.matrices(self.terms.factors)[:, columns]
            gram = scatter.times(matrices) @ matrices.mT
        gram += self._u[..., columns].mT @ self._cu[..., columns]
        gram[~self.is_valid] = np.eye(gram.shape[1])
        return np.asarray(gram)

    def times(self, vectors: Array) -> Array:
        """Multiply (n_splits, n_vectors, n_columns) by each split's X'X, without forming it."""
        in_base = self._full.scatter.times(self._map.backward(self.terms.factors, vectors))
        of_all_rows = self._map.forward(self.terms.factors, in_base)
        return np.asarray(of_all_rows + combine(vectors @ self._u.mT, self._cu))

    def transform(self, base: Array) -> Array:
        """Turn any (n_rows, n_base) into (n_splits, n_rows, n_columns), centred as ``rows`` is."""
        deviations = self._full.scatter.moments.deviations(base)
        return np.asarray(self._map.forward(self.terms.factors, deviations[None]) - self._origin)

    def predict(self, coefficients: Array) -> Array:
        """Predict the left-out rows, (n_splits, n_left_out, n_outputs)."""
        return np.asarray(self.rows @ coefficients.mT + self.y_mean)

    def predict_new(self, coefficients: Array) -> Array:
        """Predict ``X_new``, (n_splits, n_new, n_outputs), without transforming it per split."""
        assert self._map.new is not None
        slopes = self._map.backward(self.terms.factors, coefficients)
        values = self._full.scatter.moments.deviations(self._map.new) @ slopes.mT
        return np.asarray(values + self.y_mean - self._origin @ coefficients.mT)

    def intercept_size(self, coefficients: Array) -> Array:
        """Return the size of the terms of a refit's intercept, (n_splits, 1, n_outputs).

        A relative error in its means moves every prediction by so much: equation (5.5).
        """
        return np.asarray(np.abs(self.mean) @ np.abs(coefficients).mT + np.abs(self.y_mean))
