"""Solves two convex problems over weights that are not negative and sum to one."""

import numpy as np
from scipy.optimize import nnls

from dcv.core.arrays import Array

_NEGLIGIBLE_WEIGHT = 1e-10
_TOLERANCE = 1e-10
_MOST_STEPS = 200


def least_squares(residuals: Array) -> Array:
    """Return the weights ``w`` that minimise ``|residuals @ w|``.

    The problem is homogeneous, so the constraint can be one more row of a non-negative
    least-squares problem whose solution is then rescaled. That gives exact zeros.
    """
    reduced = np.linalg.qr(residuals, mode="r")
    norms = np.linalg.norm(reduced, axis=0)
    if not norms.all():
        return np.eye(len(norms))[norms.argmin()]  # type: ignore[no-any-return]
    # Unit columns, lest one wild model's errors swamp the solver's tolerance.
    shrink = norms.min() / norms
    sane = shrink > _NEGLIGIBLE_WEIGHT
    system = np.vstack([reduced / norms, shrink])[:, sane]
    solution = np.zeros(len(norms))
    solution[sane], _ = nnls(system, np.eye(len(system))[-1], maxiter=100 * len(norms))
    return _normalised(solution * shrink, solution)


def most_likely(likelihoods: Array, shares: Array) -> Array:
    """Return the weights that maximise ``shares @ log(likelihoods @ w)``, by Newton steps."""
    likelihoods = np.maximum(likelihoods, np.finfo(np.float64).eps)
    shares = shares / shares.sum()
    weights = np.full(likelihoods.shape[1], 1 / likelihoods.shape[1])
    for _ in range(_MOST_STEPS):
        ratios = likelihoods / (likelihoods @ weights)[:, None]
        # To second order, log(r) is a constant less (r - 2)**2 / 2.
        newton = least_squares(np.sqrt(shares)[:, None] * (ratios - 2))
        change = ratios @ newton - 1
        if np.abs(change[shares > 0]).max() < np.sqrt(_TOLERANCE):
            return newton
        weights = weights + _step_length(change, shares) * (newton - weights)
    return _normalised(weights, weights)


def _step_length(change: Array, shares: Array) -> float:
    """Backtrack to a step that raises the objective and leaves every likelihood positive."""
    length = min(1.0, 0.9 / max(-float(change.min()), _TOLERANCE))
    while (
        length > _TOLERANCE and shares @ np.log1p(length * change) < length * (shares @ change) / 4
    ):
        length /= 2
    return length


def _normalised(weights: Array, influence: Array) -> Array:
    weights = np.where(influence > _NEGLIGIBLE_WEIGHT * influence.max(), weights, 0.0)
    return np.asarray(weights / weights.sum())
