"""``SimpleImputer``, which learns a fill value for each column's gaps.

To change a fill value is to add a multiple of the gaps' indicator to the column: equation (3.3). So
a mean or a median makes a column map, if what follows accepts one. Otherwise the fill values are
the state, which most splits share unless they are means.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.utils import check_array

from dcv.core.arrays import Array, BoolArray, IntArray
from dcv.core.rows import dense
from dcv.shortcuts.base import (
    NoShortcut,
    StepInput,
    StepRule,
    StepSolver,
    Table,
    Variation,
    checked_numbers,
    free,
    one_of,
)
from dcv.shortcuts.linalg.column_maps import ColumnMap, Terms
from dcv.shortcuts.linalg.moments import Moments, largest_ratio
from dcv.shortcuts.linalg.order_statistics import Ranks, label_by_counts

_NUMERIC = ("mean", "median")


class _Imputer(StepSolver):
    """Looks only at the columns that have some value, and a gap here or in ``X_new``."""

    def __init__(self, given: StepInput) -> None:
        super().__init__(given)
        step, table = given.step, given.table
        X, gaps = _with_gaps(step, table.data)
        new_gaps = gaps[:0] if table.new is None else _with_gaps(step, table.new)[1]
        has_gap = gaps.any(axis=0) | new_gaps.any(axis=0)
        self._columns = columns = np.flatnonzero(has_gap & ~gaps.all(axis=0))
        self._gaps, self._new_gaps = gaps[:, columns], new_gaps[:, columns]
        self._n_gaps = self._gaps.sum(axis=0)
        self._fills = _fill_values(step.strategy, dense(X[:, columns]), self._gaps)
        can_map = step.strategy in _NUMERIC and given.accepted is Variation.LINEAR_MAPS
        self._makes_map = can_map and len(columns) > 0

    def states(self, left_out: IntArray) -> Array:
        n_gaps = self._n_gaps - self._gaps[left_out].sum(axis=1)
        has_value = n_gaps < len(self._gaps) - left_out.shape[1]  # or a refit drops the column
        has_indicator = np.where(has_value, (n_gaps > 0) * self.given.step.add_indicator, np.nan)
        fills = super().states(left_out) if self._makes_map else self._fills(left_out)
        return np.hstack([has_indicator, fills])

    def output(self, train: IntArray, left_out: IntArray) -> Table:
        fitted = self.given.table.fit(self.given.step, train)
        table = self.given.table.through(fitted)
        if not self._makes_map:
            return table
        # The base columns are this one fit's output, and then the indicators of the gaps.
        filled, base_fills = checked_numbers(table.data), fitted.statistics_[self._columns]
        base = np.hstack([filled, self._gaps])
        new = None if table.new is None else np.hstack([checked_numbers(table.new), self._new_gaps])
        moments, width = Moments(base), filled.shape[1]
        # The output lacks the columns that have no value.
        places = (np.cumsum(~np.isnan(fitted.statistics_)) - 1)[self._columns]
        index = np.repeat(np.arange(width)[:, None], 2, axis=1)
        index[places, 1] = width + np.arange(len(places))
        fills = self._fills

        def terms(left_out: IntArray) -> Terms:
            factors = np.zeros((len(left_out), width, 2))
            factors[..., 0], factors[:, places, 1] = 1, fills(left_out) - base_fills
            offsets = moments.mean[:width] + factors[..., 1] * moments.mean[index[:, 1]]
            return Terms(factors, offsets)

        error = self._rounding_error(base_fills, moments.std[places])
        return table.mapped(ColumnMap(base, new, moments, index, terms), error=error)

    def _rounding_error(self, fills: Array, std: Array) -> float:
        """A fill value is rounded at its own size, and a mean at each level of a pairwise sum."""
        is_mean = self.given.step.strategy == "mean"
        if is_mean and np.any(std < 1e-5 * np.abs(fills)):
            raise NoShortcut("a column with gaps is nearly constant")
        return float(1 + is_mean * np.log2(len(self._gaps))) * largest_ratio(fills, std) / 4


def _with_gaps(step: Any, data: Any) -> tuple[Any, BoolArray]:
    """Return the data as the imputer reads it, and a mask of what it takes for gaps."""
    dtypes = [np.float64, np.float32] if step.strategy in _NUMERIC else None
    X = check_array(data, accept_sparse="csc", dtype=dtypes, ensure_all_finite=False)
    finder = MissingIndicator(missing_values=step.missing_values, features="all")
    gaps = finder.set_output(transform="default").fit_transform(X)
    if not sparse.issparse(gaps):
        return X, gaps
    if gaps.count_nonzero():
        raise NoShortcut("a sparse matrix has gaps")
    return X, np.broadcast_to(False, gaps.shape)


def _fill_values(strategy: str, X: Array, gaps: BoolArray) -> Callable[[IntArray], Array]:
    """Return a function from ``left_out`` to each split's fill values, (n_splits, n_columns).

    Modes need not be numbers, so they are given as labels. A constant is given as one zero.
    """
    columns = list(zip(X.T, gaps.T, strict=True))
    if strategy == "constant" or not columns:
        return lambda left_out: np.zeros((len(left_out), 1))
    if strategy == "median":
        ranks = Ranks(np.where(gaps, np.nan, X))
        return lambda left_out: ranks.quantiles(left_out, 0.5)[0]
    if strategy == "mean":  # a gap gets any finite value, and no weight
        moments = [Moments(np.where(g, x[~g][0], x)[:, None], 1.0 * ~g) for x, g in columns]
        return lambda left_out: np.hstack([m.mean + m.without(left_out)[0] for m in moments])
    labellers = [_mode_labeller(*column) for column in columns]
    return lambda left_out: np.column_stack([labeller(left_out) for labeller in labellers])


def _mode_labeller(column: Array, gaps: BoolArray) -> Callable[[IntArray], Array]:
    """Return a function that gives equal labels to splits with the same most frequent value."""
    values = column[~gaps]
    # The gaps have code 0. None is a value like any other, unless the imputer takes it for a gap.
    codes = np.zeros(len(column), np.intp)
    if values.dtype != object or all(isinstance(value, str) for value in values):
        codes[~gaps] = 1 + np.unique(values, return_inverse=True)[1]
        # The smallest value wins a tie.
        return label_by_counts(codes, lambda counts: int(counts[1:].argmax()))
    # Other objects may have no order, so a real fit settles each different tie.
    code_of = {value: code for code, value in enumerate(dict.fromkeys(values), 1)}
    codes[~gaps] = [code_of[value] for value in values]
    return label_by_counts(codes, lambda counts: (counts[1:] == counts[1:].max()).tobytes())


RULES = [
    StepRule(
        {
            SimpleImputer: {
                "strategy": one_of("mean", "median", "most_frequent", "constant"),
                **free("add_indicator copy fill_value keep_empty_features missing_values"),
            }
        },
        _Imputer,
        makes=Variation.LINEAR_MAPS,
        passes=40,
    )
]
