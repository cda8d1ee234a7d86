"""Solves two convex problems over the simplex: weights w >= 0 with sum(w) = 1.

Both give exact zeros, so that a base model without weight need not be refitted.
"""

import numpy as np
from scipy.optimize import nnls

from dcv.core.arrays import Array

_NEGLIGIBLE_WEIGHT = 1e-10
_TOLERANCE = 1e-10
_MOST_STEPS = 200


def least_squares(residuals: Array) -> Array:
    """Return the w that minimises ``|residuals @ w|``. ``residuals`` is (n_rows, n_models).

    The objective is homogeneous in w. So sum(w) = 1 can be one more row of a non-negative
    least-squares problem, whose solution is then rescaled.
    """
    reduced = np.linalg.qr(residuals, mode="r")
    norms = np.linalg.norm(reduced, axis=0)
    if not norms.all():
        return np.eye(len(norms))[norms.argmin()]  # type: ignore[no-any-return]
    # Scale the columns to unit norm, or one model's huge errors would swamp the solver's tolerance.
    shrink = norms.min() / norms
    is_usable = shrink > _NEGLIGIBLE_WEIGHT
    system = np.vstack([reduced / norms, shrink])[:, is_usable]
    solution = np.zeros(len(norms))
    solution[is_usable], _ = nnls(system, np.eye(len(system))[-1], maxiter=100 * len(norms))
    return _normalised(solution * shrink, solution)


def most_likely(likelihoods: Array, row_weights: Array) -> Array:
    """Return the w that maximises ``row_weights @ log(likelihoods @ w)``, by Newton steps.

    ``likelihoods`` has each model's probability of the true class, shape (n_rows, n_models).
    """
    likelihoods = np.maximum(likelihoods, np.finfo(np.float64).eps)
    row_weights = row_weights / row_weights.sum()
    weights = np.full(likelihoods.shape[1], 1 / likelihoods.shape[1])
    for _ in range(_MOST_STEPS):
        ratios = likelihoods / (likelihoods @ weights)[:, None]
        # To second order, log(r) is a constant less (r - 2)**2 / 2.
        newton = least_squares(np.sqrt(row_weights)[:, None] * (ratios - 2))
        change = ratios @ newton - 1
        if np.abs(change[row_weights > 0]).max() < np.sqrt(_TOLERANCE):
            return newton
        weights = weights + _step_length(change, row_weights) * (newton - weights)
    return _normalised(weights, weights)


def _step_length(change: Array, row_weights: Array) -> float:
    """Backtrack to a step that raises the objective and leaves every likelihood positive."""
    length = min(1.0, 0.9 / max(-float(change.min()), _TOLERANCE))
    while (
        length > _TOLERANCE
        and row_weights @ np.log1p(length * change) < length * (row_weights @ change) / 4
    ):
        length /= 2
    return length


def _normalised(weights: Array, influence: Array) -> Array:
    """Zero the weights whose influence is negligible, and scale the rest to a sum of 1."""
    weights = np.where(influence > _NEGLIGIBLE_WEIGHT * influence.max(), weights, 0.0)
    return np.asarray(weights / weights.sum())
