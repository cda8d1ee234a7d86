"""The interface of ``tall`` and ``wide``: the design matrix that they take, and their fits."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base import Features, NoShortcut


class Design:
    """The rows, centred and scaled as for a fit on all of them.

    They are made on demand, so that no second copy of X is needed. Columns that would be all zeros
    are dropped, since their coefficients are zero on every split.
    """

    def __init__(self, features: Features, weights: Array | None, has_intercept: bool) -> None:
        self.features, self._has_intercept = features, has_intercept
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
        self.scale = None if features.scaling is None else features.scaling.scale[self.used]

    @property
    def is_wide(self) -> bool:
        """Whether the columns and the intercept are enough to interpolate the rows."""
        return self.n_columns >= len(self.weights) - self.is_centred

    def transform(self, values: Array) -> Array:
        """Centre and scale any rows of the features, and keep the used columns."""
        values = self.moments.deviations(values) if self.is_centred else values.astype(np.float64)
        values = values[..., self.used]
        if self.scale is not None:
            values /= self.scale
        return values

    def rows(self, rows: IntArray | slice) -> Array:
        """Return these rows of the design matrix."""
        return self.transform(self.features.X[rows])

    def weighted_rows(self, rows: slice) -> Array:
        """Return these rows, each times the square root of its weight."""
        values = self.rows(rows)
        if self.moments is not self.features.moments:
            values *= self.root_weights[rows, None]
        return values

    @cached_property
    def subtracted_means(self) -> Array:
        """Size of the mean that a refit subtracts from each column, used or not, in its scale.

        A scaler's centring does not count if an intercept follows, which makes up for its errors.
        """
        features = self.features
        if not self.is_centred:
            return np.zeros(features.X.shape[1])
        scale = 1 if features.scaling is None else features.scaling.scale
        return np.asarray(np.abs(self.moments.mean - features.origin * self._has_intercept) / scale)


@dataclass(frozen=True, eq=False)
class Fits:
    """Each split's ridge fit at one penalty, with the columns scaled as on all the rows.

    The functions do work that plain leave-one-out can do without.
    """

    predictions: Array
    """Of the centred target on the left-out rows, (n_splits, n_left_out, n_outputs)."""
    sensitivity: Array
    """Rounding error of each prediction, in units of eps."""
    perturbation: Array
    """Times the ``gain`` of any other row, that row's sensitivity: (n_splits, 1, n_outputs)."""
    slack: Array
    """No squared singular value falls below this share of itself, shape (n_splits,)."""
    coefficients: Callable[[], Array]
    """Returns shape (n_splits, n_outputs, n_columns)."""
    shrink: Callable[[Array], Array]
    """Multiplies an array of that shape by each split's ``alpha inv(X'X + alpha I)``."""
