"""The steps that shift and scale each column: equations (3.1) and (3.2).

A ``StandardScaler`` learns other moments on every split, so it always makes a column map. The other
scalers learn order statistics, which most splits share. They make a map if what follows accepts
one, and otherwise have those statistics for their state.
"""

from dataclasses import replace

import numpy as np
from scipy import stats
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base import (
    NoShortcut,
    StepInput,
    StepRule,
    StepSolver,
    Table,
    Variation,
    checked_numbers,
    flag,
    free,
)
from dcv.shortcuts.linalg.column_maps import ALL_ROWS, Scatter, Terms
from dcv.shortcuts.linalg.moments import EPS, VANISHING
from dcv.shortcuts.linalg.order_statistics import Ranks


class _ByMoments(StepSolver):
    def output(self, train: IntArray, left_out: IntArray) -> Table:
        step, table = self.given.step, self.given.table
        inputs = table.as_column_map
        scatter = Scatter(inputs, self.given.weights)
        shift, variance = scatter.mean_and_variance(inputs.full.factors, ALL_ROWS)
        # Not far below this, the scaler takes a column for a constant and leaves it unscaled.
        negligible = (4 * scatter.moments.total * EPS * (shift + inputs.full.offsets)) ** 2
        least, is_constant = np.maximum(negligible, VANISHING * variance), variance == 0
        if step.with_std and not np.all((variance > least) | is_constant):
            raise NoShortcut("a scaled column is nearly constant")

        def terms(left_out: IntArray) -> Terms:
            factors, offsets = inputs.terms(left_out)
            shifts, variances = scatter.mean_and_variance(factors, left_out)
            offsets = -shifts if step.with_mean else offsets
            if not step.with_std:
                return Terms(factors, offsets)
            scales = np.sqrt(np.where(variances > least, variances, np.nan))
            if is_constant.any():
                scales[is_constant & (variances == 0)] = 1
            return Terms(factors / scales[..., None], offsets / scales)

        centring = scatter.moments.weights if step.with_mean else None
        return table.mapped(replace(inputs, terms=terms), centring)


class _ByRanks(StepSolver):
    """Makes ``low + (x - centre) / scale``, where ``low`` is the start of any ``feature_range``."""

    def __init__(self, given: StepInput) -> None:
        super().__init__(given)
        step = given.step
        self._makes_map = given.accepted >= Variation.SCALES and not getattr(step, "clip", False)
        X = checked_numbers(given.table.data, allow_gaps=not self._makes_map)
        X = X if X.dtype.kind == "f" else X.astype(np.float64)
        self._ranks = Ranks(np.abs(X) if isinstance(step, MaxAbsScaler) else X)
        self._least_span = 10 * np.finfo(X.dtype).eps  # the scalers take a smaller one for zero

    def states(self, left_out: IntArray) -> Array:
        if self._makes_map:
            return super().states(left_out)
        return np.hstack(self._centres_and_scales(left_out))

    def output(self, train: IntArray, left_out: IntArray) -> Table:
        if not self._makes_map:
            return super().output(train, left_out)
        inputs = self.given.table.as_column_map
        low = getattr(self.given.step, "feature_range", [0])[0]

        def terms(left_out: IntArray) -> Terms:
            centres, scales = self._centres_and_scales(left_out)
            return Terms(1 / scales[..., None], low + (inputs.moments.mean - centres) / scales)

        # These scalers round at the size of the values, before they shift them.
        centres, scales = self._centres_and_scales(ALL_ROWS)
        error = float(np.abs(centres / scales).max())
        return self.given.table.mapped(replace(inputs, terms=terms), error=error)

    def _centres_and_scales(self, left_out: IntArray) -> tuple[Array, Array]:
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
        """Replace a span of 0 by 1, as the scalers do, and one that may be noise by NaN."""
        is_clear = spans > 1000 * self._least_span * np.maximum(sizes, 1e-2)
        return np.where(is_clear, spans, np.where(spans == 0, 1, np.nan))


RULES = [
    StepRule(
        {StandardScaler: dict.fromkeys(["copy", "with_mean", "with_std"], flag)},
        _ByMoments,
        makes=Variation.SCALES,
        takes=Variation.LINEAR_MAPS,
        has_few_states=False,
        takes_weights=True,
        passes=0,  # each family's own cost counts a scaler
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
        _ByRanks,
        makes=Variation.SCALES,
    ),
]
