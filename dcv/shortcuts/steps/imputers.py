"""Covers ``SimpleImputer``, which learns a value for each column's gaps."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.utils import check_array

from dcv.core.arrays import Array, IntArray
from dcv.core.rows import dense
from dcv.shortcuts.base.family import Variation
from dcv.shortcuts.base.parameters import NoShortcut, free, one_of
from dcv.shortcuts.base.problem import checked_numbers
from dcv.shortcuts.base.step_rule import StepInput, StepRule, StepSolver
from dcv.shortcuts.base.table import Table
from dcv.shortcuts.linalg.column_maps import ColumnMap, Terms
from dcv.shortcuts.linalg.moments import Moments
from dcv.shortcuts.linalg.order_statistics import Ranks, by_counts


class _Imputer(StepSolver):
    """Looks only at the columns that have a gap, here or in the new rows, and some value."""

    def __init__(self, given: StepInput) -> None:
        super().__init__(given)
        step, table = given.step, given.table
        self._is_numeric = step.strategy in ("mean", "median")
        X, gaps = self._read(table.data)
        new_gaps = gaps[:0] if table.new is None else self._read(table.new)[1]
        self._columns = np.flatnonzero(
            (gaps.any(axis=0) | new_gaps.any(axis=0)) & ~gaps.all(axis=0)
        )
        self._gaps, self._new_gaps = gaps[:, self._columns], new_gaps[:, self._columns]
        self._n_gaps = self._gaps.sum(axis=0)
        values = dense(X[:, self._columns])
        self._is_mapped = (
            self._is_numeric and given.accepted is Variation.LINEAR_MAPS and values.size > 0
        )
        pairs = zip(values.T, self._gaps.T, strict=True)
        if step.strategy == "median":
            self._ranks = Ranks(np.where(self._gaps, np.nan, values))
        elif step.strategy == "mean":
            self._means = [Moments(np.where(g, v[~g][0], v)[:, None], 1.0 * ~g) for v, g in pairs]
        elif step.strategy == "most_frequent":
            self._modes = [_modes(column, gaps) for column, gaps in pairs]

    def states(self, left_out: IntArray) -> Array:
        n_gaps = self._n_gaps - self._gaps[left_out].sum(axis=1)
        has_indicator = (n_gaps > 0) * float(self.given.step.add_indicator)
        shapes = np.where(n_gaps < len(self._gaps) - left_out.shape[1], has_indicator, np.nan)
        fills = [] if self._is_mapped or not len(self._columns) else [self._fills(left_out)]
        return np.column_stack([np.zeros(len(left_out)), shapes, *fills])

    def output(self, train: IntArray, left_out: IntArray) -> Table:
        fitted = self.given.table.fit(self.given.step, train)
        table = self.given.table.through(fitted)
        if not self._is_mapped:
            return table
        filled, used = checked_numbers(table.data), fitted.statistics_[self._columns]
        places = (np.cumsum(~np.isnan(fitted.statistics_)) - 1)[self._columns]
        base = np.hstack([filled, self._gaps])
        new = None if table.new is None else np.hstack([checked_numbers(table.new), self._new_gaps])
        moments, width, fills = Moments(base), filled.shape[1], self._fills
        index = np.repeat(np.arange(width)[:, None], 2, axis=1)
        index[places, 1] = width + np.arange(len(places))

        def terms(left_out: IntArray) -> Terms:
            factors = np.zeros((len(left_out), width, 2))
            factors[..., 0], factors[:, places, 1] = 1, fills(left_out) - used
            return Terms(
                factors, moments.mean[:width] + factors[..., 1] * moments.mean[index[:, 1]]
            )

        # A fill value is rounded at the size of the values, and a mean is a long sum of them.
        spread = np.sqrt(moments.squares[places] / len(base))
        if self.given.step.strategy == "mean" and np.any(spread < 1e-5 * np.abs(used)):
            raise NoShortcut("a column with gaps is nearly constant")
        sizes = np.abs(used)[spread > 0] / spread[spread > 0]
        roundings = 1 + np.log2(len(base)) * (self.given.step.strategy == "mean")
        error = float(roundings * sizes.max(initial=0)) / 4
        return table.mapped(ColumnMap(base, new, moments, index, terms), error=error)

    def _read(self, data: object) -> tuple[Array, Array]:
        kinds = [np.float64, np.float32] if self._is_numeric else None
        X = check_array(data, accept_sparse="csc", dtype=kinds, ensure_all_finite=False)
        finder = MissingIndicator(missing_values=self.given.step.missing_values, features="all")
        gaps = finder.set_output(transform="default").fit_transform(X)
        if not sparse.issparse(gaps):
            return X, gaps
        if gaps.count_nonzero():
            raise NoShortcut("a sparse matrix has gaps")
        return X, np.broadcast_to(False, gaps.shape)

    def _fills(self, left_out: IntArray) -> Array:
        """Give each split's fill values, or numbers that stand for them."""
        match self.given.step.strategy:
            case "median":
                return self._ranks.quantiles(left_out, 0.5)[0]
            case "mean":
                return np.hstack([each.mean + each.without(left_out)[0] for each in self._means])
            case "most_frequent":
                return np.column_stack([numbered(left_out) for numbered in self._modes])
        return np.zeros((len(left_out), 1))


def _modes(column: Array, gaps: Array) -> Callable[[IntArray], Array]:
    """Make a function that gives equal numbers to splits with the same most frequent value."""
    values = column[~gaps]
    # The gaps have code 0. None is a value like any other, unless the imputer takes it for a gap.
    codes = np.zeros(len(column), np.intp)
    if values.dtype != object or all(isinstance(value, str) for value in values):
        codes[~gaps] = 1 + np.unique(values, return_inverse=True)[1]
        return by_counts(codes, lambda counts: int(counts[1:].argmax()))  # the smallest wins a tie
    # Other objects may have no order, so a real fit settles each different tie.
    numbers = {value: number for number, value in enumerate(dict.fromkeys(values), 1)}
    codes[~gaps] = [numbers[value] for value in values]
    return by_counts(codes, lambda counts: (counts[1:] == counts[1:].max()).tobytes())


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
