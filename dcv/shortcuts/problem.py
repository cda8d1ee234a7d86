"""Defines what a solver is given: checked arrays, as they leave the steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import check_array

from dcv.core.arrays import Array, IntArray
from dcv.core.dataset import Target
from dcv.shortcuts.moments import Moments
from dcv.shortcuts.parameters import NoShortcut

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Scaling:
    """Says how each split shifts and scales the columns before its estimator sees them.

    A split's estimator gets ``(X - origin - shifts) / (scale * sqrt(ratios))``. The two functions
    take the (splits, rows) that are left out, and return (splits, columns).
    """

    origin: Array
    scale: Array
    shifts: Callable[[IntArray], Array]
    ratios: Callable[[IntArray], Array]
    """These are near 1, or NaN where a split's scale is in doubt."""
    centring: Array | None
    """If every column is centred on its training mean, these are the weights of that mean."""


@dataclass(frozen=True, eq=False)
class Features:
    """Holds the part of a problem that stays when the target is permuted."""

    matrix: Any
    weights: Array | None = None
    scaling: Scaling | None = None
    _kept: dict[Callable[..., Any], Any] = field(default_factory=dict, init=False)

    @cached_property
    def X(self) -> Array:
        """These are the rows before any ``scaling``. They may be the user's own, so only read."""
        try:
            checked: Array = check_array(self.matrix)
        except (TypeError, ValueError):
            raise NoShortcut("X is not all finite numbers") from None
        if checked.dtype.kind not in "biu" and checked.dtype not in (np.float32, np.float64):
            raise NoShortcut(f"X is of type {checked.dtype}")
        return checked

    @property
    def origin(self) -> Array:
        """The steps subtract about this from each column."""
        return np.zeros(self.X.shape[1]) if self.scaling is None else self.scaling.origin

    @property
    def centring(self) -> Array | None:
        return None if self.scaling is None else self.scaling.centring

    @property
    def dtype(self) -> type[np.floating[Any]]:
        """scikit-learn works on these rows in this precision."""
        return np.float32 if self.X.dtype == np.float32 else np.float64

    @property
    def eps(self) -> float:
        return float(np.finfo(self.dtype).eps)

    @property
    def mean_eps(self) -> float:
        """This is the relative rounding error of a mean that is added up row by row."""
        # Addition k errs by up to eps k mean / 2. With unrelated signs the n errors add up to about
        # eps mean n^1.5 / 6, of which the mean gets an n-th.
        return self.eps * float(1 + np.sqrt(len(self.X)) / 4)

    @cached_property
    def moments(self) -> Moments:
        return Moments(self.X)

    @property
    def is_constant(self) -> Array:
        return np.asarray(self.moments.squares == 0)

    def weighted_moments(self, weights: Array | None) -> Moments:
        return self.moments if weights is None else Moments(self.X, weights)

    def once(self, build: Callable[..., T], *arguments: Any) -> T:
        """Call ``build(self, *arguments)`` once for all rounds, whose arguments are the same."""
        if build not in self._kept:
            self._kept[build] = build(self, *arguments)
        kept: T = self._kept[build]
        return kept


@dataclass(frozen=True, eq=False)
class Problem:
    """Holds final estimators that differ in at most one parameter, and their data."""

    features: Features
    target: Target
    estimators: Sequence[Any]

    @property
    def estimator(self) -> Any:
        return self.estimators[0]

    @cached_property
    def classifies(self) -> bool:
        return bool(is_classifier(self.estimator))

    @cached_property
    def weights(self) -> Array:
        weights = self.features.weights
        return np.ones(len(self.target.values)) if weights is None else weights

    @cached_property
    def numbers(self) -> Array:
        """This is a numeric target as (rows, outputs)."""
        values = self.target.values
        if values.dtype.kind not in "biuf" or values.ndim > 2 or not np.isfinite(values).all():
            raise NoShortcut("y is not all finite numbers")
        return values.reshape(len(values), -1).astype(np.float64, copy=False)

    @cached_property
    def codes(self) -> IntArray:
        """This gives each row's position among the classes."""
        if not self.target.is_single_label:
            raise NoShortcut("y has several outputs")
        classes = self.target.classes
        is_fractional = classes.dtype.kind == "f" and np.any(classes % 1 != 0)
        if len(classes) < 2 or is_fractional:
            raise NoShortcut("y does not hold two or more classes")
        return self.target.codes

    @property
    def n_classes(self) -> int:
        return len(self.target.classes)

    @cached_property
    def scale(self) -> Array:
        """Each output's errors are judged against this size, which no outlier sets."""
        if self.classifies:
            return np.ones(1)
        sizes = (np.abs(column[column != 0]) for column in self.numbers.T)
        return np.array([np.median(size) if len(size) else 1.0 for size in sizes])

    @cached_property
    def class_totals(self) -> Array:
        return np.bincount(self.codes, self.weights, self.n_classes)

    def class_totals_of(self, rows: IntArray) -> Array:
        """Add up the weights of these (splits, rows), for each split and class."""
        cells = self.codes[rows] + self.n_classes * np.arange(len(rows))[:, None]
        totals = np.bincount(cells.ravel(), self.weights[rows].ravel(), len(rows) * self.n_classes)
        return totals.reshape(len(rows), -1)

    def shaped(self, values: Array, *, keeps_column: bool) -> Array:
        """Shape (splits, rows, outputs) as predictions. Estimators differ on a one-column ``y``."""
        is_flat = values.shape[2] == 1 and not (keeps_column and np.ndim(self.target.y) == 2)
        return values[..., 0] if is_flat else values


def checked_weights(weights: Any) -> Array | None:
    if weights is None:
        return None
    checked = np.asarray(weights, dtype=np.float64)
    if checked.ndim != 1 or not (np.all(checked >= 0) and 0 < checked.sum() < np.inf):
        raise NoShortcut("the sample weights are not all finite and at least 0")
    return checked
