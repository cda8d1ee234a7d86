"""Quantiles and counts of each split's training rows, from one sort or count of all the rows."""

import itertools
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache

import numpy as np

from dcv.core.arrays import Array, IntArray


class Ranks:
    """The sorted columns of ``X``, (n_rows, n_columns). NaN counts as a missing value."""

    def __init__(self, X: Array) -> None:
        self._X, self._sorted = X, np.sort(X, axis=0)
        self._n_values = np.count_nonzero(X == X, axis=0)

    def quantiles(self, left_out: IntArray, *shares: float) -> list[Array]:
        """Return each quantile, (n_splits, n_columns), interpolated as ``np.nanquantile`` does."""
        around = self.around(left_out, *shares)
        return [(1 - fraction) * low + fraction * high for low, high, fraction in around]

    def around(self, left_out: IntArray, *shares: float) -> Iterator[tuple[Array, Array, Array]]:
        """Yield the values below and above each quantile, and how far between them it lies.

        That fraction is NaN where a column has no value left.
        """
        removed = np.sort(self._X[left_out], axis=1)
        last_rank = self._n_values - np.count_nonzero(removed == removed, axis=1) - 1
        for share in shares:
            whole, fraction = np.divmod(share * np.maximum(last_rank, 0), 1)
            rank = whole.astype(np.intp)
            low = self._order_statistic(removed, rank)
            high = self._order_statistic(removed, rank + (fraction > 0)) if fraction.any() else low
            yield low, high, np.where(last_rank < 0, np.nan, fraction)

    def _order_statistic(self, removed: Array, ranks: IntArray) -> Array:
        """Return the values of these ranks once the sorted ``removed`` are out: equation (2.2)."""
        columns, top = np.arange(self._X.shape[1]), len(self._X) - 1
        # Each removed value, from the smallest on, pushes the position up by one if it lies below.
        positions = np.minimum(ranks[:, None] + np.arange(removed.shape[1])[:, None], top)
        is_below = np.logical_and.accumulate(removed <= self._sorted[positions, columns], axis=1)
        found = np.minimum(ranks + is_below.sum(axis=1), top)
        return np.asarray(self._sorted[found, columns], np.float64)


def label_by_counts(
    codes: IntArray, state: Callable[[IntArray], Hashable]
) -> Callable[[IntArray], Array]:
    """Return a function from ``left_out`` to an integer label for each split, shape (n_splits,).

    ``codes`` gives each row's category, and ``state`` takes a split's training count of each
    category. Two splits get the same label exactly if their states are equal.
    """
    counts, labels = np.bincount(codes), dict[Hashable, int]()
    unused_labels = itertools.count()  # unlike len(labels), it is safe among threads

    @lru_cache(4096)
    def label(*removed: int) -> int:
        left = counts - np.bincount(np.array(removed, np.intp), minlength=len(counts))
        return labels.setdefault(state(left), next(unused_labels))

    def label_splits(left_out: IntArray) -> Array:
        removed = np.sort(codes[left_out], axis=1)
        if left_out.shape[1] != 1:
            return np.array([label(*row) for row in removed.tolist()])
        # Leave-one-out has many splits and few categories, so loop over those.
        distinct, inverse = np.unique(removed[:, 0], return_inverse=True)
        return np.array([label(code) for code in distinct.tolist()])[inverse]

    return label_splits
