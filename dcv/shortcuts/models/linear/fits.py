"""The fits of a block of splits, and their correction for each split's own scaler."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dcv.core.arrays import Array
from dcv.shortcuts.linalg.blocks import lengths

_MOST_STEPS = 100
_SLOWEST_RATE = 0.9
_SETTLED = 1e-12


@dataclass(frozen=True, eq=False)
class Fits:
    """Predictions for (splits, rows, outputs), with the columns scaled as for all the rows."""

    values: Array
    sensitivity: Array
    """The error in each value, per unit of relative rounding error in a fit."""
    looseness: Array
    """The same for any other row, per unit of its reach, as (splits, 1, outputs)."""
    slack: Array
    """For each split, a lower bound on the share of any squared singular value that is left."""
    coefficients: Callable[[], Array]
    """(splits, outputs, columns)."""
    shrink: Callable[[Array], Array]
    """Multiplies such an array by alpha and by each split's inverse penalised Gram matrix."""


def rescaling(fits: Fits, ratios: Array, strength: Array) -> tuple[Array, Array]:
    """Return the change in the coefficients, and a bound on the length of what is still missing.

    To divide a column by another scale is to multiply its penalty by the ratio of the variances.
    So the coefficients are the fixed point of ``b = b0 - shrink((ratios - 1) * b)``. ``strength``
    bounds the norm of ``shrink``.
    """
    excess = (ratios - 1)[:, None]
    rate = np.abs(excess).max(axis=2) * strength[:, None]
    rate = np.where(rate < _SLOWEST_RATE, rate, np.nan)
    start = fits.coefficients()
    enough = _SETTLED * lengths(start)
    change = np.zeros_like(start)
    for _ in range(_MOST_STEPS):
        previous, change = change, -fits.shrink(excess * (start + change))
        # The step is a contraction by `rate`, so the steps still to come add up to at most the last
        # one times rate + rate² + …
        missing = lengths(change - previous) * rate / (1 - rate)
        if not np.any(missing > enough):
            break
    return change, missing
