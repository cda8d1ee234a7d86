"""Covers the encoders, which learn the categories that occur, and which of them are infrequent."""

from collections.abc import Hashable
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base.parameters import NoShortcut, free, unset
from dcv.shortcuts.base.step_rule import StepInput, StepRule, StepSolver
from dcv.shortcuts.base.table import Table
from dcv.shortcuts.linalg.order_statistics import by_counts


class _Encoder(StepSolver):
    def __init__(self, given: StepInput) -> None:
        super().__init__(given)
        step = given.step
        pools = step.min_frequency is not None or step.max_categories is not None
        is_learnt = isinstance(step.categories, str)
        if pools and not is_learnt:
            raise NoShortcut("infrequent categories are chosen among given ones")
        # A lost category is then a column of zeros, which such a family does not mind.
        self._keeps_lost = (
            given.may_keep_empty
            and isinstance(step, OneHotEncoder)
            and step.handle_unknown != "error"
            and step.drop is None
        )
        self._columns = []
        if is_learnt and (pools or not self._keeps_lost):
            coder = OrdinalEncoder().set_output(transform="default")
            codes = coder.fit_transform(given.table.data)
            for column, categories in zip(codes.T, coder.categories_, strict=True):
                column = np.nan_to_num(column, nan=len(categories) - 1).astype(np.intp)
                rule = _Pooling(step.min_frequency, step.max_categories)
                self._columns.append(by_counts(column, rule.state))

    def states(self, left_out: IntArray) -> Array:
        return np.column_stack([np.zeros(len(left_out)), *(of(left_out) for of in self._columns)])

    def output(self, train: IntArray, left_out: IntArray) -> Table:
        every = np.arange(len(train) + left_out.size)
        return super().output(train if self._columns else every, left_out)


class _Pooling:
    def __init__(self, min_frequency: Any, max_categories: int | None) -> None:
        self._least, self._most = min_frequency or 0, max_categories

    def state(self, counts: IntArray) -> Hashable:
        """Say which categories occur, which are too rare, and which are among the commonest."""
        least: Any = (
            self._least if isinstance(self._least, Integral) else self._least * counts.sum()
        )
        is_common = np.zeros(len(counts), bool)
        if self._most is not None and np.count_nonzero(counts) >= self._most:
            is_common[np.argsort(counts, kind="stable")[::-1][: self._most - 1]] = True
        return np.packbits([counts > 0, counts < least, is_common]).tobytes()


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
