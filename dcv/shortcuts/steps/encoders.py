"""``OneHotEncoder`` and ``OrdinalEncoder``, which learn the categories that occur in each column.

That, and which of them are infrequent, follows from a split's count of each category. Most splits
agree with all the rows. One that takes away a category's last row has a state of its own, unless
that would only remove a column of zeros that the estimator ignores.
"""

from collections.abc import Hashable
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base import NoShortcut, StepInput, StepRule, StepSolver, Table, free, unset
from dcv.shortcuts.linalg.order_statistics import label_by_counts


class _Encoder(StepSolver):
    def __init__(self, given: StepInput) -> None:
        super().__init__(given)
        step = given.step
        has_infrequent = step.min_frequency is not None or step.max_categories is not None
        learns_categories = isinstance(step.categories, str)
        if has_infrequent and not learns_categories:
            raise NoShortcut("infrequent categories are chosen among given ones")
        may_keep_unseen = (
            given.may_keep_empty
            and isinstance(step, OneHotEncoder)
            and step.handle_unknown != "error"
            and step.drop is None
        )
        self._labellers = []  # one for each column, or none if all the splits may share a table
        if has_infrequent or (learns_categories and not may_keep_unseen):
            coder = OrdinalEncoder().set_output(transform="default")
            codes = coder.fit_transform(given.table.data)
            for column, categories in zip(codes.T, coder.categories_, strict=True):
                column = np.nan_to_num(column, nan=len(categories) - 1).astype(np.intp)
                self._labellers.append(label_by_counts(column, partial(_categories, step)))

    def states(self, left_out: IntArray) -> Array:
        labels = (labeller(left_out) for labeller in self._labellers)
        return np.column_stack([super().states(left_out), *labels])

    def output(self, train: IntArray, left_out: IntArray) -> Table:
        every_row = np.arange(len(train) + left_out.size)
        return super().output(train if self._labellers else every_row, left_out)


def _categories(step: Any, counts: IntArray) -> Hashable:
    """Say which categories occur, which are too rare, and which are among the most frequent."""
    least: Any = step.min_frequency or 0
    least = least if isinstance(least, Integral) else least * counts.sum()
    is_frequent = np.zeros(len(counts), bool)
    if step.max_categories is not None and np.count_nonzero(counts) >= step.max_categories:
        is_frequent[np.argsort(counts, kind="stable")[::-1][: step.max_categories - 1]] = True
    return np.packbits([counts > 0, counts < least, is_frequent]).tobytes()


RULES = [
    StepRule(
        {
            OneHotEncoder: free("""categories drop dtype feature_name_combiner handle_unknown
                max_categories min_frequency sparse_output"""),
        },
        _Encoder,
        width=lambda step, columns: 6 * columns,
        passes=100,
    ),
    StepRule(
        {
            OrdinalEncoder: {
                **dict.fromkeys(["max_categories", "min_frequency"], unset),
                **free("categories dtype encoded_missing_value handle_unknown unknown_value"),
            }
        },
        _Encoder,
        passes=100,
    ),
]
