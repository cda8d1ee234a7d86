"""Makes prediction intervals by CV+, which under leave-one-out is the jackknife+.

Let R_i be the absolute out-of-fold error of row i, and m_i the model that made it. The interval at
x runs from a low quantile of m_i(x) - R_i to a high quantile of m_i(x) + R_i. See Barber, Candès,
Ramdas and Tibshirani, "Predictive inference with the jackknife+", Annals of Statistics, 2021.

The models of a backtest are out of date, and its errors are those of the latest model at each time.
So there the final model stands for every m_i, and the interval is its prediction ± an error.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from dcv.core.arrays import Array, FloatArray, IntArray, offsets_of
from dcv.core.errors import warn
from dcv.core.rows import count_rows, dense, own_copy, sliceable, take_rows
from dcv.results.contents import ResultContents
from dcv.results.inference.estimates import check_level
from dcv.results.inference.structure import follows_time
from dcv.stacking.members import OnPart
from dcv.stacking.weights import one_entry_each

_NUMBERS_PER_BLOCK = 2**20
_BISECTIONS = 64  # enough to narrow any range to the last bit of a double
# With more errors than this for each model, searching sorted errors beats adding them all up.
_ERRORS_WORTH_SEARCHING = 1000


class SplitModels(Protocol):
    """The models of the splits that succeeded, in the order of the splits."""

    def predict_each(self, X: Any) -> Array:
        """Return every model's predictions, shape (n_outputs, n_rows, n_splits)."""


@dataclass(frozen=True, eq=False)
class FittedModels:
    """``SplitModels`` that are real fitted estimators."""

    estimators: Sequence[Any]

    def predict_each(self, X: Any) -> Array:
        each = np.array([dense(model.predict(own_copy(X))) for model in self.estimators], float)
        return each.reshape(*each.shape[:2], -1).T


@dataclass(frozen=True, eq=False)
class OnFeatures:
    """``SplitModels`` of one part of a combined result, which pick that part's features from X."""

    models: SplitModels
    reader: OnPart

    def predict_each(self, X: Any) -> Array:
        return self.models.predict_each(self.reader.features(X))


@dataclass(frozen=True, eq=False)
class CVPlus:
    """The models and the errors from which intervals are made."""

    models: SplitModels
    errors: FloatArray
    """The absolute errors, shape (n_outputs, n_errors): split after split, ascending in each."""
    sizes: IntArray
    """The number of errors of each split, shape (n_splits,)."""
    n_samples: int
    """The number of distinct samples behind the errors."""
    caveat: str
    """What to warn of with every interval, or an empty string."""

    @classmethod
    def of(cls, contents: ResultContents, name: str, models: SplitModels) -> "CVPlus":
        return cls(models, *_out_of_fold_errors(contents, name))

    @classmethod
    def around(cls, contents: ResultContents, name: str, fitted: Any) -> "CVPlus":
        """Centre the intervals on one fitted model, which stands for that of every split."""
        errors, sizes, n_samples, caveat = _out_of_fold_errors(contents, name)
        in_all = sizes.sum(keepdims=True)
        return cls(FittedModels([fitted]), np.sort(errors), in_all, n_samples, caveat)

    def predict(self, X: Any, level: float) -> FloatArray:
        """Return the bounds, shape (n_rows, 2), or (n_rows, n_outputs, 2) for several outputs."""
        rank = _error_rank(level, self.n_samples, self.errors.shape[1])
        if self.caveat:
            warn(self.caveat)
        blocks = _in_blocks(X, max(_NUMBERS_PER_BLOCK // (len(self.sizes) * len(self.errors)), 1))
        bounds = np.concatenate([self._bounds(block, rank) for block in blocks])
        return bounds[:, 0] if len(self.errors) == 1 else bounds

    def _bounds(self, X: Any, rank: int) -> FloatArray:
        is_long = self.sizes.mean() > _ERRORS_WORTH_SEARCHING
        select = _by_bisection if is_long else _by_partition
        bounds = []
        for centres, errors in zip(self.models.predict_each(X), self.errors, strict=True):
            # The k-th smallest of m - R is minus the k-th largest of R - m.
            low, high = (s * select(s * centres, errors, self.sizes, rank) for s in (-1, 1))
            is_known = np.isfinite(centres).all(axis=1, keepdims=True)
            bounds.append(np.where(is_known, np.column_stack([low, high]), np.nan))
        return np.stack(bounds, axis=1)


def _out_of_fold_errors(
    contents: ResultContents, name: str
) -> tuple[FloatArray, IntArray, int, str]:
    """Return the ``errors``, ``sizes``, ``n_samples`` and ``caveat`` of a ``CVPlus``."""
    predictions = contents.predictions(name)
    samples, sizes = predictions.tests.values, predictions.tests.sizes
    errors = _absolute_errors(contents.target.values[samples], predictions.responses["predict"])
    entries = _entries_that_count(samples, contents.score_weights)
    owners = np.repeat(np.arange(len(sizes)), sizes)[entries]
    ordered = np.array([column[np.lexsort((column, owners))] for column in errors[entries].T])
    sizes = np.bincount(owners, minlength=len(sizes))
    return ordered, sizes, len(np.unique(samples[entries])), _caveat(contents)


def _absolute_errors(truth: Array, predicted: Array) -> FloatArray:
    """Return shape (n_entries, n_outputs). Each predicted quantile of one y counts as an output."""
    truth = truth.astype(np.float64).reshape(len(truth), -1, 1)
    errors: FloatArray = np.abs(truth - predicted.reshape(*truth.shape[:2], -1))
    errors[np.isnan(errors)] = np.inf  # no prediction is as bad as the worst
    return errors.reshape(len(truth), -1)


def _entries_that_count(samples: IntArray, weights: FloatArray | None) -> IntArray:
    """Return the positions of equally many entries of each sample, skipping zero weights."""
    counts = np.bincount(samples)[samples]
    entries = np.arange(len(samples)) if np.ptp(counts) == 0 else one_entry_each(samples)
    return entries if weights is None else entries[weights[samples[entries]] > 0]


def _error_rank(level: float, n_samples: int, n_errors: int) -> int:
    """Return the position among the ascending errors that bounds an interval at this level.

    With one error for each of n samples, it is ceil(level * (n + 1)) - 1.
    """
    check_level(level)
    # A sample that is tested again adds errors but no knowledge, so the samples set the quantile.
    rank = math.ceil(round(level * (n_samples + 1) * n_errors / n_samples, 6))
    if rank > n_errors:
        raise ValueError(
            f"An interval at level {level} needs out-of-fold predictions for "
            f"{math.ceil(round(level / (1 - level), 6)):,} rows, and there are {n_samples:,}. "
            "Ask for a lower level."
        )
    return max(rank, 1) - 1


def _in_blocks(X: Any, size: int) -> Iterator[Any]:
    """Yield X a few rows at a time. It may be a dict by part."""
    if isinstance(X, dict):
        parts = zip(*(_in_blocks(part, size) for part in X.values()), strict=True)
        return (dict(zip(X, block, strict=True)) for block in parts)
    X, n_rows = sliceable(X), count_rows(X) or 0
    if n_rows <= size:
        return iter([X])
    return (take_rows(X, np.arange(at, min(at + size, n_rows))) for at in range(0, n_rows, size))


def _by_partition(centres: Array, errors: Array, sizes: IntArray, rank: int) -> FloatArray:
    """Return for each row the value of this rank among all m_i(x) + R_i, shape (n_rows,).

    ``centres`` holds the predictions m_i(x), shape (n_rows, n_splits).
    """
    found, step = np.empty(len(centres)), max(_NUMBERS_PER_BLOCK // len(errors), 1)
    has_one_each = bool(np.all(sizes == 1))
    for start in range(0, len(centres), step):
        block = centres[start : start + step]
        sums = np.add(block if has_one_each else block.repeat(sizes, axis=1), errors, order="C")
        sums.partition(rank, axis=1)
        found[start : start + step] = sums[:, rank]
    return found


def _by_bisection(centres: Array, errors: Array, sizes: IntArray, rank: int) -> FloatArray:
    """Do as ``_by_partition``, to rounding, in a time that hardly grows with the errors' number."""
    by_split = np.split(errors, offsets_of(sizes)[1:-1])
    typical = np.partition(errors, rank)[rank]
    low, high = centres.min(axis=1) + typical, centres.max(axis=1) + typical
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        pairs = zip(by_split, centres.T, strict=True)
        is_enough = sum(own.searchsorted(middle - centre, "right") for own, centre in pairs) > rank
        low, high = np.where(is_enough, low, middle), np.where(is_enough, middle, high)
    return np.asarray(high)


def _caveat(contents: ResultContents) -> str:
    """Say why new rows may not be exchangeable with the tested ones, if there is a reason."""
    assumption = "These intervals assume that new rows are exchangeable with the tested ones."
    if follows_time(contents):
        return f"{assumption} Rows in time order need not be, so a drift lowers their coverage."
    if contents.groups is not None:
        return (
            f"{assumption} Rows in groups are not: expect that coverage only on average over many "
            "new groups, and less if the run had few."
        )
    return ""
