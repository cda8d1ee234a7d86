"""How scikit-learn's discriminant analysis scales its covariance, sets priors and cuts ranks."""

from functools import cache

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base import Answer, NoShortcut, Problem, allowance, from_log_odds


def scatter_divisor(problem: Problem, left_out: IntArray) -> int:
    """Return what the svd solver divides the within-class scatter by, to get a covariance."""
    return problem.n_trained(left_out) - problem.n_classes * _is_covariance_unbiased()


@cache
def _is_covariance_unbiased() -> bool:
    """Tell whether the divisor is the rows less the classes, as in scikit-learn 1.6."""
    fitted = LinearDiscriminantAnalysis().fit([[0.0], [2.0], [10.0], [12.0]], [0, 0, 1, 1])
    return bool(np.isclose(fitted.coef_.item(), 5))  # or else 10


def priors_of(problem: Problem, counts: Array) -> Array:
    """Return each split's priors from its training counts, both (n_splits, n_classes)."""
    if problem.estimator.priors is None:
        return np.asarray(counts / counts.sum(axis=1, keepdims=True))
    priors = np.asarray(problem.estimator.priors, np.float64)
    if priors.shape != (problem.n_classes,) or abs(priors.sum() - 1) > 1e-12:
        raise NoShortcut("the priors do not add up to 1")
    return np.broadcast_to(priors, counts.shape)


def keeps_between_rank(problem: Problem, between: Array, priors: Array, rank: Array | int) -> Array:
    """Tell for each split whether the svd solver surely keeps ``rank`` discriminant directions.

    It drops those along which the class means differ by less than ``tol`` of the most. ``between``
    has the inner products of the whitened, centred means, (n_splits, n_classes, n_classes).
    """
    weighted = between * np.sqrt(priors[:, None] * priors[..., None])
    values = np.linalg.eigvalsh(np.nan_to_num(weighted, posinf=0, neginf=0))
    least = values[np.arange(len(values)), -np.asarray(rank)]
    return np.asarray((rank == 1) | (least > 4 * problem.estimator.tol**2 * values[:, -1]))


def answers_from(problem: Problem, scores: Array, priors: Array, errors: Array) -> list[Answer]:
    """Add the log priors to scores of shape (n_splits, n_rows, n_classes): equation (9.1)."""
    scores = scores + np.log(priors)[:, None]
    if problem.n_classes == 2:  # the decision function is then their difference
        scores, errors = scores[..., 1:] - scores[..., :1], errors.sum(axis=2, keepdims=True)
    return [from_log_odds(problem, scores, errors, allowance(problem))] * len(problem.estimators)
