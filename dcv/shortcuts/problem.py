"""What a solver is given: checked arrays, after the steps that learn nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils import check_array

from dcv.core.arrays import Array, IntArray
from dcv.core.dataset import Target
from dcv.core.rows import own_copy
from dcv.shortcuts.moments import Moments, Scaling
from dcv.shortcuts.parameters import NoShortcut

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Steps:
    """What comes before the final estimator, and the sample weights of both."""

    stateless: tuple[Any, ...] = ()
    scaler: Any = None
    scaler_weights: Any = None
    weights: Any = None

    @property
    def centre(self) -> bool:
        return self.scaler is not None and bool(self.scaler.with_mean)

    @property
    def scale(self) -> bool:
        return self.scaler is not None and bool(self.scaler.with_std)


@dataclass(frozen=True, eq=False)
class Features:
    """The part of a problem that stays when the target is permuted."""

    raw: Any
    steps: Steps
    _kept: dict[Callable[..., Any], Any] = field(default_factory=dict)

    @cached_property
    def X(self) -> Array:
        """The rows as they reach the scaler: where possible the user's own array, so read-only."""
        X = own_copy(self.raw) if self.steps.stateless else self.raw
        try:
            for step in self.steps.stateless:
                X = clone(step).fit_transform(X)
            checked: Array = check_array(X)
        except (TypeError, ValueError):
            raise NoShortcut("X is not all finite numbers, or a step refuses it") from None
        if checked.dtype.kind not in "biu" and checked.dtype not in (np.float32, np.float64):
            raise NoShortcut(f"X is of type {checked.dtype}")
        return checked

    @property
    def dtype(self) -> type[np.floating[Any]]:
        """The precision in which scikit-learn works on these rows."""
        return np.float32 if self.X.dtype == np.float32 else np.float64

    @property
    def eps(self) -> float:
        return float(np.finfo(self.dtype).eps)

    @property
    def mean_eps(self) -> float:
        """The relative rounding error of a mean that is added up row by row."""
        # Addition k errs by up to eps k mean / 2. With unrelated signs the n errors add up to about
        # eps mean n^1.5 / 6, of which the mean gets an n-th.
        return self.eps * float(1 + np.sqrt(len(self.X)) / 4)

    @cached_property
    def moments(self) -> Moments:
        return Moments(self.X)

    @property
    def is_constant(self) -> Array:
        return np.asarray(self.moments.squares == 0)

    @cached_property
    def weights(self) -> Array | None:
        return _checked_weights(self.steps.weights)

    @cached_property
    def scaler_moments(self) -> Moments:
        return self.weighted_moments(_checked_weights(self.steps.scaler_weights))

    @cached_property
    def scaling(self) -> Scaling | None:
        return Scaling(self.scaler_moments, self.is_constant) if self.steps.scale else None

    def weighted_moments(self, weights: Array | None) -> Moments:
        return self.moments if weights is None else Moments(self.X, weights)

    def once(self, build: Callable[..., T], *arguments: Any) -> T:
        """``build(self, *arguments)``, kept for later rounds, whose arguments are the same."""
        if build not in self._kept:
            self._kept[build] = build(self, *arguments)
        kept: T = self._kept[build]
        return kept


@dataclass(frozen=True, eq=False)
class Problem:
    """Final estimators that differ in at most one parameter, and their data."""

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
        """A numeric target as (rows, outputs)."""
        values = self.target.values
        if values.dtype.kind not in "biuf" or values.ndim > 2 or not np.isfinite(values).all():
            raise NoShortcut("y is not all finite numbers")
        return values.reshape(len(values), -1).astype(np.float64, copy=False)

    @cached_property
    def codes(self) -> IntArray:
        """Each row's class."""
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
        """For each output, a size against which errors are judged and which no outlier sets."""
        if self.classifies:
            return np.ones(1)
        sizes = (np.abs(column[column != 0]) for column in self.numbers.T)
        return np.array([np.median(size) if len(size) else 1.0 for size in sizes])

    @cached_property
    def class_totals(self) -> Array:
        return np.bincount(self.codes, self.weights, self.n_classes)

    def class_totals_of(self, rows: IntArray) -> Array:
        """For each split and class, the weight of these (splits, rows)."""
        cells = self.codes[rows] + self.n_classes * np.arange(len(rows))[:, None]
        totals = np.bincount(cells.ravel(), self.weights[rows].ravel(), len(rows) * self.n_classes)
        return totals.reshape(len(rows), -1)

    def shaped(self, values: Array, *, keeps_column: bool) -> Array:
        """(splits, rows, outputs) as predictions. Estimators differ over a one-column ``y``."""
        is_flat = values.shape[2] == 1 and not (keeps_column and np.ndim(self.target.y) == 2)
        return values[..., 0] if is_flat else values


def _checked_weights(weights: Any) -> Array | None:
    if weights is None:
        return None
    checked = np.asarray(weights, dtype=np.float64)
    if checked.ndim != 1 or not (np.all(checked >= 0) and 0 < checked.sum() < np.inf):
        raise NoShortcut("the sample weights are not all finite and at least 0")
    return checked
