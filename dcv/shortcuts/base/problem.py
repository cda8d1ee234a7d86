"""Defines what a family's solver is given: all the rows, as they leave the pipeline's steps.

Arrays are checked when they are first read, and raise ``NoShortcut`` if no solver could use them.
A simple solver needs only ``Features.X``, and ``Problem.numbers`` or ``Problem.codes``.
"""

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
    """How each split shifts and scales the columns before its estimator sees them.

    A split's estimator gets ``(X - origin) / (scale * sqrt(ratios))``, up to a small shift.
    """

    origin: Array
    scale: Array
    ratios: Callable[[IntArray], Array]
    """Maps ``left_out`` to each split's squared scales over those of all the rows, shape
    (n_splits, n_columns). They are near 1, or NaN where rounding could decide them."""
    centring: Array | None
    """If every column is centred on its training mean, the rows' weights in that mean."""


@dataclass(frozen=True, eq=False)
class Features:
    """The part of a problem that does not depend on the target, so permutations can share it."""

    matrix: Any
    """The rows, unchecked and in whatever container the last step gave."""
    weights: Array | None = None
    """The sample weights, shape (n_rows,). A solver that cannot use them must refuse them."""
    scaling: Scaling | None = None
    """A simpler form of ``column_map``, if that only shifts and scales each column."""
    column_map: ColumnMap | None = None
    """Each split's linear map of the columns. Always None unless the family ``accepts`` one."""
    new: Any = None
    """The rows of ``X_new``, with the columns of ``shared.base``."""
    is_sparse: bool = False
    """Whether a refit's estimator would get sparse rows."""
    amplification: float = 1.0
    """The error that a refit's steps may add to a column, in units of one rounding."""
    is_condensed: bool = False
    """Whether some rows were made up to have the sums of many, and the weights count rows."""
    _kept: dict[Callable[..., Any], Any] = field(default_factory=dict, init=False)

    @cached_property
    def X(self) -> Array:
        """The rows as dense finite numbers, shape (n_rows, n_columns). Never write to them.

        Any ``scaling`` is not yet applied. Any other column map is, as fitted on all the rows.
        """
        if self.column_map is not None and self.is_combined:
            return self.column_map.columns()
        return checked_numbers(self.matrix)

    @property
    def is_combined(self) -> bool:
        """Whether the splits' columns differ by more than shifts and scales."""
        return self.column_map is not None and self.scaling is None

    @cached_property
    def shared(self) -> ColumnMap:
        """Each split's linear map of the columns, or the identity if there is none."""
        if self.column_map is not None:
            return self.column_map
        new = None if self.new is None else checked_numbers(self.new)
        return ColumnMap.identity(self.X, new, self.moments)

    @property
    def origin(self) -> Array:
        """What the steps subtract from each column when fitted on all the rows."""
        return np.zeros(self.X.shape[1]) if self.scaling is None else self.scaling.origin

    @property
    def centring(self) -> Array | None:
        return None if self.scaling is None else self.scaling.centring

    @cached_property
    def dtype(self) -> type[np.floating[Any]]:
        """The precision in which scikit-learn works on these rows."""
        return np.float32 if is_single(self.matrix) else np.float64

    @property
    def counts(self) -> Array | None:
        """If the rows are condensed, how many original rows each represents, shape (n_rows,).

        This applies even to estimators without ``sample_weight``.
        """
        return self.weights if self.is_condensed else None

    @cached_property
    def eps(self) -> float:
        """The rounding error of a column, as a share of its standard deviation."""
        if not self.is_condensed:
            return self.sum_eps
        # A condensed row is rounded at the size of its values, and no other row averages that out.
        moments = self.weighted_moments(self.weights)
        spread = np.sqrt(moments.squares / moments.total)
        offset = np.max(np.abs(moments.mean) / spread, initial=0, where=spread > 0)
        return self.sum_eps * float(1 + offset)

    @property
    def sum_eps(self) -> float:
        """The relative rounding error of one term of a sum."""
        return float(np.finfo(self.dtype).eps) * self.amplification

    @property
    def mean_eps(self) -> float:
        """The relative rounding error of a mean that is added up row by row."""
        # Addition k errs by up to eps k mean / 2. With unrelated signs the n errors add up to about
        # eps mean n^1.5 / 6, of which the mean gets an n-th.
        return self.sum_eps * float(1 + np.sqrt(len(self.shared.base)) / 4)

    @property
    def plain_mean_eps(self) -> float:
        """``mean_eps`` without the error that the pipeline's steps add."""
        return self.mean_eps / self.amplification

    @cached_property
    def moments(self) -> Moments:
        return self.column_map.moments if self.column_map and self.scaling else Moments(self.X)

    @property
    def is_constant(self) -> Array:
        """Whether each column has one value in all the rows, shape (n_columns,)."""
        return np.asarray(self.moments.squares == 0)

    def check_shifts(self) -> None:
        """Raise ``NoShortcut`` if a step's centring of a column would lose too many digits.

        Call this for a model whose responses change when a column is shifted.
        """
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
        """Return ``build(self, *arguments)``, cached by ``build`` alone for all permutations."""
        if build not in self._kept:
            # In a cycle, the rows would stay in memory until Python next collects garbage.
            self._kept[build] = build(weakref.proxy(self), *arguments)
        kept: T = self._kept[build]
        return kept


@dataclass(frozen=True, eq=False)
class Problem:
    """Final estimators that differ at most in the parameter ``Family.varies``, and their data."""

    features: Features
    target: Target
    estimators: Sequence[Any]
    """Unfitted, and often the user's own objects: only read them."""
    seed: int = 0
    """The run's seed, for an estimator that has none."""
    share: tuple[int, int] = (0, 1)
    """For an ensemble, (i, n): grow only the i-th of n shares of its members."""

    @property
    def estimator(self) -> Any:
        return self.estimators[0]

    @cached_property
    def classifies(self) -> bool:
        return bool(is_classifier(self.estimator))

    @cached_property
    def weights(self) -> Array:
        """The sample weights, or ones if there are none, shape (n_rows,)."""
        weights = self.features.weights
        return np.ones(len(self.target.values)) if weights is None else weights

    def n_trained(self, left_out: IntArray) -> int:
        """Count the training rows of these splits, which all have the same number."""
        if (counts := self.features.counts) is None:
            return len(self.target.values) - int(left_out.shape[1])
        return int(np.rint(self.class_totals.sum() - counts[left_out[0]].sum()))

    @cached_property
    def numbers(self) -> Array:
        """A numeric target in float64, shape (n_rows, n_outputs)."""
        values = self.target.values
        if values.dtype.kind not in "biuf" or values.ndim > 2 or not np.isfinite(values).all():
            raise NoShortcut("y is not all finite numbers")
        return values.reshape(len(values), -1).astype(np.float64, copy=False)

    @cached_property
    def codes(self) -> IntArray:
        """The position of each row's label in ``target.classes``, shape (n_rows,)."""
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
        """The typical size of each output, against which errors are judged, shape (n_outputs,)."""
        return np.ones(1) if self.classifies else typical_sizes(self.numbers)

    @cached_property
    def class_totals(self) -> Array:
        """The total weight of each class, shape (n_classes,)."""
        return np.bincount(self.codes, self.weights, self.n_classes)

    def class_totals_of(self, rows: IntArray) -> Array:
        """Return each class's weight among each split's ``rows``, shape (n_splits, n_classes)."""
        cells = self.codes[rows] + self.n_classes * np.arange(len(rows))[:, None]
        totals = np.bincount(cells.ravel(), self.weights[rows].ravel(), len(rows) * self.n_classes)
        return totals.reshape(len(rows), -1)

    def shaped(self, values: Array, *, keeps_column: bool) -> Array:
        """Drop the last axis of (n_splits, n_left_out, n_outputs) where ``predict`` has none.

        ``keeps_column`` says whether the estimator predicts a column for a y of shape (n_rows, 1).
        """
        is_flat = values.shape[2] == 1 and not (keeps_column and np.ndim(self.target.y) == 2)
        return values[..., 0] if is_flat else values


def typical_sizes(numbers: Array) -> Array:
    """Return the median size of each column's non-zero values, or 1 if it has none."""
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
    """Return sample weights in float64, or raise ``NoShortcut`` unless they are ordinary ones."""
    if weights is None:
        return None
    checked = np.asarray(weights, dtype=np.float64)
    if checked.ndim != 1 or not (np.all(checked >= 0) and 0 < checked.sum() < np.inf):
        raise NoShortcut("the sample weights are not all finite and at least 0")
    return checked
