"""Defines what a solver is given: checked arrays, as they leave the steps."""

import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils import check_array

from dcv.core.arrays import Array, IntArray
from dcv.core.dataset import Target
from dcv.shortcuts.base.float64 import is_single
from dcv.shortcuts.base.parameters import NoShortcut
from dcv.shortcuts.linalg.column_maps import ColumnMap
from dcv.shortcuts.linalg.moments import Moments

T = TypeVar("T")
_MOST_DENSE_CELLS = 25_000_000
_FARTHEST_MEAN = 1e4


@dataclass(frozen=True, eq=False)
class Scaling:
    """Says how each split shifts and scales the columns before its estimator sees them.

    A split's estimator gets about ``(X - origin) / (scale * sqrt(ratios))``, up to a small shift.
    ``ratios`` takes the (splits, rows) that are left out, and returns (splits, columns).
    """

    origin: Array
    scale: Array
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
    """This is given if ``column_map`` only shifts and scales each column."""
    column_map: ColumnMap | None = None
    """This is given if the splits differ in their columns."""
    new: Any = None
    """These are the rows of ``X_new``, in the form of ``shared.base``."""
    is_sparse: bool = False
    amplification: float = 1.0
    """A refit's steps may err by this many roundings."""
    is_condensed: bool = False
    """If so, the weights count rows, and some rows were made to stand for the sums of many."""
    _kept: dict[Callable[..., Any], Any] = field(default_factory=dict, init=False)

    @cached_property
    def X(self) -> Array:
        """These are the rows before any ``scaling``, or after any other map as on all the rows.

        They may be the user's own, so only read.
        """
        return (
            self.column_map.columns()
            if self.is_combined and self.column_map
            else checked_numbers(self.matrix)
        )

    @property
    def is_combined(self) -> bool:
        return self.column_map is not None and self.scaling is None

    @cached_property
    def shared(self) -> ColumnMap:
        """This is ``column_map``, or else one that changes nothing."""
        if self.column_map is not None:
            return self.column_map
        new = None if self.new is None else checked_numbers(self.new)
        return ColumnMap.identity(self.X, new, self.moments)

    @property
    def origin(self) -> Array:
        """The steps subtract about this from each column."""
        return np.zeros(self.X.shape[1]) if self.scaling is None else self.scaling.origin

    @property
    def centring(self) -> Array | None:
        return None if self.scaling is None else self.scaling.centring

    @cached_property
    def dtype(self) -> type[np.floating[Any]]:
        """scikit-learn works on these rows in this precision."""
        return np.float32 if is_single(self.matrix) else np.float64

    @property
    def counts(self) -> Array | None:
        """Each row stands for so many rows, even where a fit heeds no weights."""
        return self.weights if self.is_condensed else None

    @cached_property
    def eps(self) -> float:
        """This is the relative rounding error of a column, as a share of its spread."""
        if not self.is_condensed:
            return self.sum_eps
        # A condensed row is rounded at the size of its values, and no other row averages that out.
        moments = self.weighted_moments(self.weights)
        spread = np.sqrt(moments.squares / moments.total)
        return self.sum_eps * (
            1 + np.max(np.abs(moments.mean) / spread, initial=0, where=spread > 0)
        )

    @property
    def sum_eps(self) -> float:
        """This is the relative rounding error of one term of a sum."""
        return float(np.finfo(self.dtype).eps) * self.amplification

    @property
    def mean_eps(self) -> float:
        """This is the relative rounding error of a mean that is added up row by row."""
        # Addition k errs by up to eps k mean / 2. With unrelated signs the n errors add up to about
        # eps mean n^1.5 / 6, of which the mean gets an n-th.
        return self.sum_eps * float(1 + np.sqrt(len(self.shared.base)) / 4)

    @property
    def plain_mean_eps(self) -> float:
        """This is the same for a mean of the columns as they leave the steps."""
        return self.mean_eps / self.amplification

    @cached_property
    def moments(self) -> Moments:
        return self.column_map.moments if self.column_map and self.scaling else Moments(self.X)

    @property
    def is_constant(self) -> Array:
        return np.asarray(self.moments.squares == 0)

    def check_shifts(self) -> None:
        """Refuse, for a model that a shift of a column changes, steps that round their shifts."""
        if self.column_map is not None:
            moments = self.column_map.moments
            spread = np.sqrt(moments.squares / moments.total)
            # What rounding leaves of a constant column counts only by its square.
            limits = np.where(spread > 0, _FARTHEST_MEAN * spread, _FARTHEST_MEAN**2)
            if np.any(np.abs(moments.mean) > limits):
                raise NoShortcut("a column's mean is too large for its spread")

    def weighted_moments(self, weights: Array | None) -> Moments:
        return self.moments if weights is None else Moments(self.X, weights)

    def once(self, build: Callable[..., T], *arguments: Any) -> T:
        """Call ``build(self, *arguments)`` once for all rounds, whose arguments are the same."""
        if build not in self._kept:
            # In a cycle, the rows would stay in memory until Python next collects garbage.
            self._kept[build] = build(weakref.proxy(self), *arguments)
        kept: T = self._kept[build]
        return kept


@dataclass(frozen=True, eq=False)
class Problem:
    """Holds final estimators that differ in at most one parameter, and their data."""

    features: Features
    target: Target
    estimators: Sequence[Any]
    seed: int = 0
    """This is the run's, for an estimator that has none."""
    share: tuple[int, int] = (0, 1)
    """For an ensemble, this says which of how many shares of its members to grow."""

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

    def n_trained(self, left_out: IntArray) -> int:
        """Count the training rows of these splits, which all have the same number."""
        if (counts := self.features.counts) is None:
            return len(self.target.values) - int(left_out.shape[1])
        return int(np.rint(self.class_totals.sum() - counts[left_out[0]].sum()))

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
        return np.ones(1) if self.classifies else typical_sizes(self.numbers)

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


def typical_sizes(numbers: Array) -> Array:
    sizes = (np.abs(column[column != 0]) for column in numbers.T)
    return np.array([np.median(size) if len(size) else 1.0 for size in sizes])


def checked_numbers(matrix: Any, *, allow_gaps: bool = False) -> Array:
    """Return the rows as a dense array of numbers, without a copy if they are one."""
    if sparse.issparse(matrix):
        if math.prod(matrix.shape) > _MOST_DENSE_CELLS:
            raise NoShortcut(f"a sparse matrix has over {_MOST_DENSE_CELLS:,} cells")
        matrix = matrix.toarray()
    try:
        checked: Array = check_array(matrix, ensure_all_finite="allow-nan" if allow_gaps else True)
    except (TypeError, ValueError):
        raise NoShortcut("X is not all finite numbers") from None
    if checked.dtype.kind not in "biu" and checked.dtype not in (np.float32, np.float64):
        raise NoShortcut(f"X is of type {checked.dtype}")
    return checked


def checked_weights(weights: Any) -> Array | None:
    if weights is None:
        return None
    checked = np.asarray(weights, dtype=np.float64)
    if checked.ndim != 1 or not (np.all(checked >= 0) and 0 < checked.sum() < np.inf):
        raise NoShortcut("the sample weights are not all finite and at least 0")
    return checked
