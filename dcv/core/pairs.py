"""The splits of ``cv="lpo"``, each of which tests one member of each of two classes."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from dcv.core.arrays import IntArray, Ragged
from dcv.core.optional_pandas import pd
from dcv.core.rows import dense
from dcv.core.splits import Splits

MOST_PAIRS = 10_000


class LeavePairOut(BaseCrossValidator):
    """Leaves out each pair of a positive and a negative: of rows, or of groups if there are any.

    Past ``MOST_PAIRS`` it takes that many, or as many as it needs to test every row. The sample is
    the same on every call, and uses the members of a class equally often, to within one.
    """

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return len(self.splits(y, groups))

    def splits(self, y: Any, groups: Any = None) -> Splits:
        labels = _two_classes(y)
        units = np.arange(len(labels)) if groups is None else _single_class_groups(groups, labels)
        first, second = (np.unique(units[labels == label]) for label in (0, 1))
        if min(len(first), len(second)) < 2:
            raise ValueError(
                f'cv="lpo" needs at least two {"rows" if groups is None else "groups"} of each '
                "class, so that one is left to train on."
            )
        rows = Splits.leave_one_label_out(units).tests.take(_pairs(first, second).ravel())
        return Splits.leaving_out(Ragged(rows.values, rows.offsets[::2]), len(labels))

    def _iter_test_indices(self, X: Any, y: Any, groups: Any) -> Iterator[IntArray]:
        splits = self.splits(y, groups)
        return map(splits.test, range(len(splits)))


def _two_classes(y: Any) -> IntArray:
    """Return each row's class as 0 or 1, or raise unless y has exactly two."""
    values = np.squeeze(dense(y))
    classes, codes = np.unique(values, return_inverse=True) if values.ndim == 1 else ((), values)
    if len(classes) != 2:
        raise ValueError(
            'cv="lpo" needs a y of one column with exactly two classes. Use "loo" or a number of '
            "folds."
        )
    return codes


def _single_class_groups(groups: Any, labels: IntArray) -> IntArray:
    """Return each row's group as a code, or raise if some group has both classes."""
    codes, names = pd.factorize(dense(groups).ravel(), sort=True, use_na_sentinel=False)
    if len(codes) != len(labels):
        raise ValueError('cv="lpo" needs groups to hold one label per row.')
    if len(mixed := np.intersect1d(codes[labels == 0], codes[labels == 1])):
        raise ValueError(
            f'cv="lpo" pairs a group of each class, and group {names[mixed].tolist()[0]!r} has '
            'both. Use "loo" or a number of folds, which keep such groups whole.'
        )
    return np.asarray(codes)


def _pairs(first: IntArray, second: IntArray) -> IntArray:
    """Pair the units of two classes, all or a sample, as ascending rows of shape (n_pairs, 2)."""
    a, b = len(first), len(second)
    steps = np.arange(min(a * b, max(MOST_PAIRS, a, b)))
    if len(steps) == a * b:
        pairs = first[steps // b], second[steps % b]
    else:
        # Cycle through both classes at once. Pairs would repeat after lcm(a, b) steps, so the
        # second class then moves on by one more.
        shuffled = np.random.RandomState(0).permutation
        pairs = shuffled(first)[steps % a], shuffled(second)[(steps + steps // math.lcm(a, b)) % b]
    return np.sort(np.column_stack(pairs), axis=1)
