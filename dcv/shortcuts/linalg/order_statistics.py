"""Works out the quantiles and counts of each split's training rows from those of all the rows."""

import itertools
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache

import numpy as np

from dcv.core.arrays import Array, IntArray


class Ranks:
    """Holds each column's values in order. NaN is no value."""

    def __init__(self, X: Array) -> None:
        self._X, self._sorted = X, np.sort(X, axis=0)
        self._counts = np.count_nonzero(X == X, axis=0)

    def quantiles(self, left_out: IntArray, *shares: float) -> list[Array]:
        """Give each quantile as (splits, columns); NaN where a column has no value left."""
        around = self.around(left_out, *shares)
        return [(1 - part) * low + part * high for low, high, part in around]

    def around(self, left_out: IntArray, *shares: float) -> Iterator[tuple[Array, Array, Array]]:
        """Yield the values below and above each quantile, and how far it lies from the lower."""
        removed = np.sort(self._X[left_out], axis=1)
        last = self._counts - np.count_nonzero(removed == removed, axis=1) - 1
        for share in shares:
            below, part = np.divmod(share * np.maximum(last, 0), 1)
            low = self._ranked(removed, below.astype(np.intp))
            high = (
                self._ranked(removed, (below + (part > 0)).astype(np.intp)) if part.any() else low
            )
            yield low, high, np.where(last < 0, np.nan, part)

    def _ranked(self, removed: Array, ranks: IntArray) -> Array:
        # Each removed value, from the smallest on, pushes the rank up by one if it lies beneath.
        columns, top = np.arange(self._X.shape[1]), len(self._X) - 1
        places = np.minimum(ranks[:, None] + np.arange(removed.shape[1])[:, None], top)
        is_beneath = np.logical_and.accumulate(removed <= self._sorted[places, columns], axis=1)
        return np.asarray(
            self._sorted[np.minimum(ranks + is_beneath.sum(axis=1), top), columns], float
        )


def by_counts(
    codes: IntArray, state: Callable[[IntArray], Hashable]
) -> Callable[[IntArray], Array]:
    """Make a function that numbers the splits by the ``state`` of their counts of each code."""
    counts, numbers, counter = np.bincount(codes), dict[Hashable, int](), itertools.count()

    @lru_cache(4096)
    def number(*removed: int) -> int:
        left = counts - np.bincount(np.array(removed, np.intp), minlength=len(counts))
        return numbers.setdefault(state(left), next(counter))

    def numbered(left_out: IntArray) -> Array:
        removed = np.sort(codes[left_out], axis=1)
        if left_out.shape[1] != 1:
            return np.array([number(*row) for row in removed.tolist()])
        distinct, inverse = np.unique(removed[:, 0], return_inverse=True)
        return np.array([number(code) for code in distinct.tolist()])[inverse]

    return numbered
