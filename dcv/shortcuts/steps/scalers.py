"""Covers the steps that shift and scale each column."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.preprocessing import StandardScaler

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.family import StepRule, Variation
from dcv.shortcuts.moments import EPS, VANISHING
from dcv.shortcuts.parameters import flag
from dcv.shortcuts.problem import Features, Scaling, checked_weights


def _standardise(step: StandardScaler, features: Features, weights: Any) -> Features:
    moments = features.weighted_moments(checked_weights(weights))
    variance = moments.squares / moments.total
    is_kept = features.is_constant | (not step.with_std)
    unit = np.where((variance > 0) & ~is_kept, variance, 1)
    # Not far below this the scaler takes a column for a constant, and leaves it unscaled.
    least = np.maximum((4 * moments.total * EPS * moments.mean) ** 2, VANISHING * variance)

    def ratios(left_out: IntArray) -> Array:
        variances = moments.without(left_out)[1]
        return np.where(is_kept, 1, np.where(variances > least, variances / unit, np.nan))

    def shifts(left_out: IntArray) -> Array:
        return np.asarray(moments.without(left_out)[0] * step.with_mean)

    centring = moments.weights if step.with_mean else None
    scaling = Scaling(moments.mean * step.with_mean, np.sqrt(unit), shifts, ratios, centring)
    return replace(features, scaling=scaling)


RULES = [
    StepRule(
        {StandardScaler: dict.fromkeys(["copy", "with_mean", "with_std"], flag)},
        _standardise,
        Variation.SCALES,
    )
]
