"""The matrix that least squares works on, and its singular value decomposition."""

from functools import cached_property

import numpy as np
from scipy import linalg

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base.parameters import NoShortcut
from dcv.shortcuts.base.problem import Features
from dcv.shortcuts.linalg.blocks import row_blocks
from dcv.shortcuts.linalg.moments import EPS, remaining


class Design:
    """The rows, centred and scaled as a fit on all of them would. Made a few at a time."""

    def __init__(self, features: Features, weights: Array | None, has_intercept: bool) -> None:
        self.features = features
        self.is_centred = has_intercept or features.centring is not None
        self.moments = features.weighted_moments(weights)
        self.weights = self.moments.weights
        self.root_weights = np.sqrt(self.weights)
        centring = None if has_intercept else features.centring
        if centring is not None and not np.array_equal(self.weights, centring):
            raise NoShortcut("there is no intercept, and the scaler's weights are not the model's")
        is_used = ~features.is_constant if self.is_centred else np.any(features.X, axis=0)
        if not is_used.any():
            raise NoShortcut("every column is constant")
        self.n_columns = int(is_used.sum())
        self.used: Array | slice = slice(None) if is_used.all() else is_used
        self._scale = None if features.scaling is None else features.scaling.scale[self.used]
        self._has_intercept = has_intercept

    def rows(self, rows: IntArray | slice) -> Array:
        return self.taken(self.features.X[rows])

    def taken(self, values: Array) -> Array:
        """Centre and scale any rows of the features."""
        values = self.moments.deviations(values) if self.is_centred else values.astype(np.float64)
        values = values[..., self.used]
        if self._scale is not None:
            values /= self._scale
        return values

    def weighted_rows(self, rows: slice) -> Array:
        values = self.rows(rows)
        if self.moments is not self.features.moments:
            values *= self.root_weights[rows, None]
        return values

    def training_mean(self, deviations: Array, left_out: IntArray) -> Array:
        """Return the mean without these (splits, rows, columns), which are centred."""
        weights = self.weights[left_out]
        total = remaining(self.moments.total, weights.sum(axis=1))
        return np.asarray(-np.einsum("sr,src->sc", weights, deviations) / total[:, None])[:, None]

    @cached_property
    def offsets(self) -> Array:
        """For each column, the mean that a refit subtracts with rounding errors that stay."""
        features = self.features
        if not self.is_centred:
            return np.zeros(features.X.shape[1])
        scale = 1 if features.scaling is None else features.scaling.scale
        return np.asarray(np.abs(self.moments.mean - features.origin * self._has_intercept) / scale)

    @property
    def is_wide(self) -> bool:
        return self.n_columns >= len(self.weights) - self.is_centred


class TallBasis:
    """From the Gram matrix, which takes one pass over the rows and no copy of them."""

    def __init__(self, design: Design) -> None:
        parts = (design.weighted_rows(rows) for rows in row_blocks(design.features.X))
        gram = sum(part.T @ part for part in parts)
        self.column_lengths: Array = np.sqrt(np.diag(gram))
        self.values, self.axes = _decompose(np.asarray(gram), self.column_lengths)
        self.reach: Array = self.column_lengths**2 @ self.axes**2
        """How much of the Gram matrix's rounding error each axis receives."""
        self._design = design

    @cached_property
    def residue(self) -> float:
        """The true extent of the rows along the axes that the Gram matrix takes for empty."""
        empty, design = self.axes[:, self.values == 0], self._design
        if not empty.size:
            return 0.0
        parts = (design.weighted_rows(rows) @ empty for rows in row_blocks(design.features.X))
        return float(np.sqrt(sum(np.square(part).sum() for part in parts)))


class WideBasis:
    """With a left singular vector for every dimension that the target has."""

    residue = 0.0

    def __init__(self, design: Design) -> None:
        if not np.all(design.weights > 0):
            raise NoShortcut("there are more columns than rows, and a weight is zero")
        rows = design.weighted_rows(slice(None))
        # An intercept takes one dimension, which must not be confused with any of value zero.
        rest = linalg.null_space(design.root_weights[None]) if design.is_centred else None
        left, self.values, right = linalg.svd(rows if rest is None else rest.T @ rows, False)
        self.left: Array = left if rest is None else rest @ left
        self.axes: Array = right.T


def _decompose(gram: Array, lengths: Array) -> tuple[Array, Array]:
    """Singular values and axes that are accurate whatever the scales of the columns."""
    lengths = np.where(lengths > 0, lengths, 1)
    values, vectors = np.linalg.eigh(gram / np.outer(lengths, lengths))
    is_real = values > 8 * EPS * values[-1]
    root = (vectors[:, is_real] * np.sqrt(values[is_real])).T * lengths
    # Householder reflections keep small columns' digits if the large ones come first.
    order = np.argsort(-lengths, kind="stable")
    _, singular, right = linalg.svd(root[:, order], lapack_driver="gesvd")
    return np.pad(singular, (0, len(gram) - len(singular))), right.T[np.argsort(order)]
