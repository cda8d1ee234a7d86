"""Covers the steps that shift and scale each column."""

from dataclasses import replace

import numpy as np
from scipy import stats
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base.family import Variation
from dcv.shortcuts.base.parameters import NoShortcut, flag, free
from dcv.shortcuts.base.problem import checked_numbers
from dcv.shortcuts.base.step_rule import StepInput, StepRule, StepSolver
from dcv.shortcuts.base.table import Table
from dcv.shortcuts.linalg.column_maps import ALL_ROWS, Scatter, Terms
from dcv.shortcuts.linalg.moments import EPS, VANISHING
from dcv.shortcuts.linalg.order_statistics import Ranks


class _Standard(StepSolver):
    def output(self, train: IntArray, left_out: IntArray) -> Table:
        step, table = self.given.step, self.given.table
        column_map = table.as_column_map
        scatter = Scatter(column_map, self.given.weights)
        mean, variance = scatter.spread(column_map.full.factors, ALL_ROWS)
        # Not far below this the scaler takes a column for a constant, and leaves it unscaled.
        negligible = (4 * scatter.moments.total * EPS * (mean + column_map.full.offsets)) ** 2
        least, is_constant = np.maximum(negligible, VANISHING * variance), variance == 0
        if step.with_std and not np.all((variance > least) | is_constant):
            raise NoShortcut("a scaled column is nearly constant")

        def terms(left_out: IntArray) -> Terms:
            factors, offsets = column_map.terms(left_out)
            means, variances = scatter.spread(factors, left_out)
            offsets = -means if step.with_mean else offsets
            if not step.with_std:
                return Terms(factors, offsets)
            scales = np.sqrt(np.where(variances > least, variances, np.nan))
            if is_constant.any():
                scales[is_constant & (variances == 0)] = 1
            return Terms(factors / scales[..., None], offsets / scales)

        centring = scatter.moments.weights if step.with_mean else None
        return table.mapped(replace(column_map, terms=terms), centring)


class _ByRank(StepSolver):
    """Maps a column's anchor to a target, and divides it by a distance between quantiles."""

    def __init__(self, given: StepInput) -> None:
        super().__init__(given)
        step = given.step
        self._is_mapped = given.accepted >= Variation.SCALES and not getattr(step, "clip", False)
        X = checked_numbers(given.table.data, allow_gaps=not self._is_mapped)
        X = X if X.dtype.kind == "f" else X.astype(np.float64)
        self._ranks = Ranks(np.abs(X) if isinstance(step, MaxAbsScaler) else X)
        self._tiny = 10 * np.finfo(X.dtype).eps

    def states(self, left_out: IntArray) -> Array:
        return super().states(left_out) if self._is_mapped else np.hstack(self._learnt(left_out))

    def output(self, train: IntArray, left_out: IntArray) -> Table:
        if not self._is_mapped:
            return super().output(train, left_out)
        column_map, learnt = self.given.table.as_column_map, self._learnt
        target = getattr(self.given.step, "feature_range", [0])[0]

        def terms(left_out: IntArray) -> Terms:
            anchors, scales = learnt(left_out)
            return Terms(
                1 / scales[..., None], target + (column_map.moments.mean - anchors) / scales
            )

        # These scalers round at the size of the values, before they shift them.
        anchors, scales = learnt(ALL_ROWS)
        error = float(np.abs(anchors / scales).max())
        return self.given.table.mapped(replace(column_map, terms=terms), error=error)

    def _learnt(self, left_out: IntArray) -> tuple[Array, Array]:
        step, quantiles = self.given.step, self._ranks.quantiles
        if isinstance(step, MaxAbsScaler):
            [high] = quantiles(left_out, 1)
            return 0 * high, self._scales(high, high)
        if isinstance(step, MinMaxScaler):
            low, high = quantiles(left_out, 0, 1)
            return low, self._scales(high - low, 0) / np.ptp(step.feature_range)
        shares = np.divide(step.quantile_range, 100)
        median, low, high = quantiles(left_out, 0.5, *shares)
        unit = np.ptp(stats.norm.ppf(shares)) if step.unit_variance else 1
        scales = self._scales(high - low, np.abs(high)) / unit
        return median * step.with_centering, scales if step.with_scaling else np.ones_like(scales)

    def _scales(self, spans: Array, sizes: Array | int) -> Array:
        """Take a span of 0 for 1, as the scalers do. One that may be rounding noise is in doubt."""
        is_clear = spans > 1000 * self._tiny * np.maximum(sizes, 1e-2)
        return np.where(is_clear, spans, np.where(spans == 0, 1, np.nan))


RULES = [
    StepRule(
        {StandardScaler: dict.fromkeys(["copy", "with_mean", "with_std"], flag)},
        _Standard,
        makes=Variation.SCALES,
        takes=Variation.LINEAR_MAPS,
        has_few_states=False,
        takes_weights=True,
        passes=0,  # each family allows for a scaler
    ),
    StepRule(
        {
            MaxAbsScaler: free("clip copy"),
            MinMaxScaler: free("clip copy feature_range"),
            RobustScaler: {
                **dict.fromkeys(["with_centering", "with_scaling"], flag),
                **free("copy quantile_range unit_variance"),
            },
        },
        _ByRank,
        makes=Variation.SCALES,
    ),
]
