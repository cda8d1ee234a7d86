"""What ``tall`` and ``wide`` return for a block of splits, and its correction for a scaler."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dcv.core.arrays import Array
from dcv.shortcuts.linalg.blocks import lengths

_MOST_STEPS = 100
_SLOWEST_RATE = 0.9
_CONVERGED = 1e-12


@dataclass(frozen=True, eq=False)
class Fits:
    """Each split's ridge fit at one penalty, with the columns scaled as on all the rows.

    The functions do work that plain leave-one-out can do without.
    """

    predictions: Array
    """Of the centred target on the left-out rows, (n_splits, n_left_out, n_outputs)."""
    sensitivity: Array
    """Rounding error of each prediction, in units of eps."""
    perturbation: Array
    """Times the ``gain`` of any other row, that row's sensitivity: (n_splits, 1, n_outputs)."""
    slack: Array
    """No squared singular value falls below this share of itself, shape (n_splits,)."""
    coefficients: Callable[[], Array]
    """Returns shape (n_splits, n_outputs, n_columns)."""
    shrink: Callable[[Array], Array]
    """Multiplies an array of that shape by each split's ``alpha inv(X'X + alpha I)``."""


def correct_scales(fits: Fits, ratios: Array, shrink_norm: Array) -> tuple[Array, Array]:
    """Return how each split's own scaler changes the coefficients, and an error bound for that.

    To divide a column by another scale is to multiply its penalty by the ratio of the variances,
    given in ``ratios``, (n_splits, n_columns). So the coefficients are the fixed point of
    ``b = b0 - shrink((ratios - 1) * b)``: equation (5.7). The bound is on the norm of the error,
    (n_splits, n_outputs), and is NaN where the iteration may not contract.
    """
    excess = (ratios - 1)[:, None]
    rate = np.abs(excess).max(axis=2) * shrink_norm[:, None]
    rate = np.where(rate < _SLOWEST_RATE, rate, np.nan)
    start = fits.coefficients()
    enough = _CONVERGED * lengths(start)
    change = np.zeros_like(start)
    for _ in range(_MOST_STEPS):
        previous, change = change, -fits.shrink(excess * (start + change))
        remainder = lengths(change - previous) * rate / (1 - rate)  # equation (5.8)
        if not np.any(remainder > enough):
            break
    return change, remainder
