"""Covers the steps that keep some of the columns.

Each column's score on a split comes from sums less the left-out rows, with a bound on the rounding
error of both that and scikit-learn's. A split is in doubt unless the bounds settle the choice.
"""

from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.feature_selection import (
    SelectKBest,
    SelectPercentile,
    VarianceThreshold,
    chi2,
    f_classif,
    f_regression,
)

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base.family import Variation
from dcv.shortcuts.base.parameters import NoShortcut, at_least, count, either, one_of
from dcv.shortcuts.base.step_rule import StepInput, StepRule, StepSolver
from dcv.shortcuts.base.table import Table
from dcv.shortcuts.linalg.blocks import row_blocks
from dcv.shortcuts.linalg.column_maps import Scatter
from dcv.shortcuts.linalg.moments import EPS, Moments
from dcv.shortcuts.linalg.order_statistics import Ranks


class _Selector(StepSolver):
    """Has the mask of the kept columns for its state."""

    def __init__(self, given: StepInput) -> None:
        super().__init__(given)
        table = given.table
        self._column_map = table.as_column_map
        self._scatter, self._n_rows = Scatter(self._column_map), len(self._column_map.base)
        eps = (
            np.finfo(np.float32).eps
            if table.is_single or self._column_map.base.dtype == np.float32
            else EPS
        )
        self._noise = 16 * float(eps) * (table.amplification + np.sqrt(self._n_rows))

    def output(self, train: IntArray, left_out: IntArray) -> Table:
        table = self.given.table
        if table.column_map is None:
            return super().output(train, left_out)
        return table.mapped(table.column_map.take(self.states(left_out)[0] == 1), table.centring)

    def _spread(self, left_out: IntArray) -> tuple[Array, Array, Array, Array]:
        """Return the factors, and the columns' shifts, means and variances on each split."""
        factors, offsets = self._column_map.terms(left_out)
        shifts, variances = self._scatter.spread(factors, left_out)
        return factors, shifts, offsets + shifts, variances

    def _before(self, factors: Array) -> Array:
        """Bound the variances over all the rows, from which those of the splits are downdated."""
        spread = np.sqrt(self._column_map.moments.squares / self._n_rows)
        return np.asarray((np.abs(factors) * spread[self._column_map.index]).sum(axis=2) ** 2)


class _ByVariance(_Selector):
    def states(self, left_out: IntArray) -> Array:
        threshold = self.given.step.threshold
        factors, _, means, variances = self._spread(left_out)
        before = self._before(factors)
        errors = (
            self._noise * (before + np.abs(means) * np.sqrt(before)) + (self._noise * means) ** 2
        )
        kept = np.where(np.abs(variances - threshold) > errors, variances > threshold, np.nan)
        if threshold == 0 and not self._column_map.is_diagonal:
            kept[before == 0] = 0
        elif threshold == 0 and np.isnan(kept).any():  # only a range of exactly 0 is dropped
            low, high = self._ranks.quantiles(left_out, 0, 1)
            kept[low == high] = 0
        return np.where(np.any(kept == 1, axis=1, keepdims=True), kept, np.nan)

    @cached_property
    def _ranks(self) -> Ranks:
        return Ranks(self._column_map.base)


class _ByScore(_Selector):
    def __init__(self, given: StepInput) -> None:
        super().__init__(given)
        column_map, y, self._function = self._column_map, given.target.values, given.step.score_func
        if y.ndim != 1:
            raise NoShortcut("columns are selected for several outputs")
        if self._function is f_regression:
            self._y = Moments(y.astype(np.float64)[:, None])
            self._Y = self._y.deviations(y[:, None])
        else:
            classes, codes = np.unique(y, return_inverse=True)
            if len(classes) > min(len(y) // 2, 100):
                raise NoShortcut(f"{self._function.__name__} is given a target of many values")
            self._Y = np.eye(len(classes))[codes]
        if self._function is chi2 and (
            given.table.column_map is not None or column_map.base.min() < 0
        ):
            raise NoShortcut("chi2 is given negative numbers, or follows a scaler or an imputer")
        self._totals = self._Y.sum(axis=0)
        self._sums = sum(
            self._Y[rows].T @ column_map.deviations(rows) for rows in row_blocks(column_map.base)
        )
        self._n_nonzero = np.count_nonzero(column_map.base, axis=0)
        self._n_kept = _n_kept(given.step, len(column_map.index))

    def states(self, left_out: IntArray) -> Array:
        width = len(self._column_map.index)
        if self._n_kept == width:
            return np.ones((len(left_out), width))
        scores, errors = self._scores(left_out)
        # A column of zeros scores NaN or 0, which ranks last. Other constants score noise.
        is_empty = self._is_empty(left_out)
        scores, errors = np.where(is_empty, 0, scores), np.where(is_empty, 0, errors)
        kept = scores >= np.partition(scores, -self._n_kept, axis=1)[:, [-self._n_kept]]
        weakest = np.where(kept, scores - errors, np.inf).min(axis=1)
        is_clear = weakest > np.where(kept, -np.inf, scores + errors).max(axis=1)
        return np.where((is_clear & (kept.sum(axis=1) == self._n_kept))[:, None], kept, np.nan)

    def _is_empty(self, left_out: IntArray) -> Array:
        column_map = self._column_map
        n_nonzero = self._n_nonzero
        if self.given.table.column_map is None:
            n_nonzero = n_nonzero - np.count_nonzero(column_map.base[left_out], axis=1)
            return np.asarray(n_nonzero == 0)
        return np.asarray(
            (n_nonzero == 0)[column_map.index].all(axis=1) & (column_map.full.offsets == 0)
        )

    def _scores(self, left_out: IntArray) -> tuple[Array, Array]:
        """Return numbers in the order of the scores, and bounds on their errors."""
        column_map, Y, n_train = (
            self._column_map,
            self._Y[left_out],
            self._n_rows - left_out.shape[1],
        )
        factors, shifts, means, variances = self._spread(left_out)
        totals = (self._totals - Y.sum(axis=1))[..., None]
        sums = column_map.forward(factors, self._sums - Y.mT @ column_map.deviations(left_out))
        squares = (sums - totals * shifts[:, None]) ** 2
        if self._function is chi2:
            scores = (squares / totals).sum(axis=1) / means
            before = self._before(factors) + column_map.moments.mean**2
            reach = np.sqrt(n_train * before / means)
            return scores, self._noise * reach * (np.sqrt(scores) + self._noise * reach)
        # F grows with the share of a column's variance that the target explains. scikit-learn
        # takes that variance from sums of squares about zero, and so loses the digits of the mean.
        lost = (means**2 + self._before(factors)) / variances
        if self._function is f_regression:
            left = self._y.without(left_out)[1]
            totals = n_train * left[:, None]
            lost = (
                lost
                * (self._y.squares / self._n_rows + np.abs(self._y.mean) * np.sqrt(left))
                / left
            )
        scores = (squares / totals).sum(axis=1) / (n_train * variances)
        errors = np.where(lost > 0, self._noise * lost, np.nan)
        # A share of 1 makes scikit-learn divide by rounding noise, of either sign.
        return scores, np.where(scores + errors < 1, errors, np.nan)


def _n_kept(step: Any, width: int) -> int:
    """Ask the selector how many columns it keeps if no scores are equal."""
    counts = set()
    for offset in (0, 1e9):
        probe = clone(step)
        probe.scores_ = offset + np.arange(width, dtype=np.float64)
        counts.add(int(probe.get_support().sum()))
    if len(counts) > 1 or 0 in counts:
        raise NoShortcut("the number of selected columns is 0, or depends on rounding")
    return counts.pop()


def _is_covered(function: Any) -> bool:
    return any(function is each for each in (chi2, f_classif, f_regression))


RULES = [
    StepRule(
        {VarianceThreshold: {"threshold": at_least(0)}}, _ByVariance, takes=Variation.LINEAR_MAPS
    ),
    StepRule(
        {
            SelectKBest: {"score_func": _is_covered, "k": either(count, one_of("all"))},
            SelectPercentile: {"score_func": _is_covered, "percentile": at_least(0)},
        },
        _ByScore,
        takes=Variation.LINEAR_MAPS,
        reads_target=True,
        width=lambda step, columns: (
            min(columns, step.k) if count(getattr(step, "k", 0)) else columns
        ),
    ),
]
