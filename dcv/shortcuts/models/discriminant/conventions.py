"""Holds what both solvers must know of scikit-learn's discriminant analysis."""

from functools import cache

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from dcv.core.arrays import Array
from dcv.shortcuts.base.answers import Answer, allowance, from_log_odds
from dcv.shortcuts.base.parameters import NoShortcut
from dcv.shortcuts.base.problem import Problem


@cache
def discounts_classes() -> bool:
    """Tell whether scikit-learn divides the scatter by the rows less the classes, as 1.6 does."""
    fitted = LinearDiscriminantAnalysis().fit([[0.0], [2.0], [10.0], [12.0]], [0, 0, 1, 1])
    return bool(np.isclose(fitted.coef_.item(), 5))  # or else 10


def priors_of(problem: Problem, counts: Array) -> Array:
    """Return each split's priors, given its counts of the classes."""
    if problem.estimator.priors is None:
        return np.asarray(counts / counts.sum(axis=1, keepdims=True))
    priors = np.asarray(problem.estimator.priors, np.float64)
    if priors.shape != (problem.n_classes,) or abs(priors.sum() - 1) > 1e-12:
        raise NoShortcut("the priors do not add up to 1")
    return np.broadcast_to(priors, counts.shape)


def keeps_class_axes(problem: Problem, between: Array, priors: Array, rank: Array | int) -> Array:
    """Tell whether the svd solver's cut-off for the axes between the classes is far off."""
    weighted = between * np.sqrt(priors[:, None] * priors[..., None])
    values = np.linalg.eigvalsh(np.nan_to_num(weighted, posinf=0, neginf=0))
    least = values[np.arange(len(values)), -np.asarray(rank)]
    return np.asarray((rank == 1) | (least > 4 * problem.estimator.tol**2 * values[:, -1]))


def answer_from(problem: Problem, scores: Array, errors: Array) -> Answer:
    """Answer from each class's score. Two classes have only their difference."""
    if problem.n_classes == 2:
        scores, errors = scores[..., 1:] - scores[..., :1], errors.sum(axis=2, keepdims=True)
    return from_log_odds(problem, scores, errors, allowance(problem))
