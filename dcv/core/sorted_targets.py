"""Recognises rows that were sorted by their target, and spreads them over the folds.

Consecutive folds of such rows each hold a range of y that no training row has, so their scores say
nothing about the model. But a series with a trend also looks sorted, and there interleaved folds
would let a model fill in a test row from its neighbours in time. It needs a feature that tells
which rows are neighbours, so rows count as sorted only if X has no such feature.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse
from scipy.stats import rankdata
from sklearn.model_selection import BaseCrossValidator

from dcv.core.arrays import Array, IntArray
from dcv.core.dataset import Dataset
from dcv.core.optional_pandas import pd
from dcv.core.remote import RemoteRows
from dcv.core.rows import count_rows, dense, take_rows

# With fewer, an order can be chance.
_FEWEST_ROWS, _FEWEST_STEPS = 10, 20
# Larger data is judged by evenly spaced rows, and by its first columns.
_MOST_ROWS, _MOST_OUTPUTS, _MOST_FEATURES = 2000, 10, 1000


class InterleavedFolds(BaseCrossValidator):
    """Deals the rows out in turn: fold ``k`` tests rows ``k, k + n_splits, ...``."""

    def __init__(self, n_splits: int) -> None:
        self.n_splits = n_splits

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def _iter_test_indices(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[IntArray]:
        n_samples = count_rows(X) or 0
        return (np.arange(fold, n_samples, self.n_splits) for fold in range(self.n_splits))


def is_sorted_by_target(data: Dataset) -> bool:
    """Tell whether an output of a numeric target rises or falls with the rows, and no feature."""
    if data.y is None or data.target.has_classes or data.n_samples < _FEWEST_ROWS:
        return False
    if _is_in_order_of_dates(data.index) or (outputs := _numeric_columns(data)) is None:
        return False
    rows = np.arange(0, data.n_samples, 1 + data.n_samples // _MOST_ROWS)
    for ranks in map(rankdata, outputs[:_MOST_OUTPUTS, rows]):
        if _rises(ranks) or _rises(-ranks):
            # A date or a counter has an autocorrelation of 1, and a lag of y about that of y.
            limit = 0.9 * _autocorrelation(ranks)
            return not any(_autocorrelation(each) > limit for each in _feature_ranks(data.X, rows))
    return False


def _feature_ranks(X: Any, rows: IntArray) -> Iterator[Array]:
    """Yield the ranks of each column of X on these rows, without the missing values."""
    if isinstance(X, RemoteRows):
        return
    sample = take_rows(X, rows)
    try:
        sample = sample[:, :_MOST_FEATURES] if sparse.issparse(sample) else sample
        columns = dense(sample).reshape(len(rows), -1).T[:_MOST_FEATURES]
    except (TypeError, ValueError):  # rows that are no table, such as lists of unequal lengths
        return
    for column in columns:
        with suppress(TypeError, ValueError):  # values that have no order
            present = column[[value is not None and value == value for value in column]]  # not NaN
            yield rankdata(np.unique(present, return_inverse=True)[1])


def _autocorrelation(values: Array) -> float:
    """Return 1 - (mean squared step) / (2 variance), which is 0 for a constant."""
    variance = values.var() if len(values) >= _FEWEST_ROWS else 0
    return float(1 - np.mean(np.diff(values) ** 2) / (2 * variance)) if variance else 0.0


def _is_in_order_of_dates(index: Any) -> bool:
    """Tell whether a trend would be one in time. Interleaved folds would then see the future."""
    has_dates = isinstance(index, pd.DatetimeIndex | pd.PeriodIndex)
    return has_dates and bool(index.is_monotonic_increasing or index.is_monotonic_decreasing)


def _numeric_columns(data: Dataset) -> Array | None:
    """Return y with shape (n_outputs, n_samples), unless it may hold something but quantities."""
    try:
        values = data.target.values
        if data.target.task != "regression" and values.dtype.kind != "f":
            return None
        return values.astype(np.float64, copy=False).reshape(data.n_samples, -1).T
    except (TypeError, ValueError):
        return None


def _rises(ranks: Array) -> bool:
    """Tell whether ranks are ascending but for some stray rows, or but for independent noise.

    A series that drifts upwards is neither. About half of its steps go down, and it stays on one
    side of the sorted order for long stretches.
    """
    if not np.ptp(ranks) > 0:  # constant, or with NaN
        return False
    ascending = np.sort(ranks)
    agreement, departures = np.corrcoef(ranks, ascending)[0, 1], ranks - ascending
    steps = np.diff(ranks)
    n_steps = np.count_nonzero(steps)
    if n_steps >= _FEWEST_STEPS and np.count_nonzero(steps > 0) >= 0.8 * n_steps:
        return bool(agreement >= 0.4)
    is_persistent = departures[1:] @ departures[:-1] > 0.6 * (departures @ departures)
    return bool(agreement >= 0.9 and not is_persistent)
