"""What a family's solver returns: responses, and for each split the risk that a refit differs.

A risk is a bound on the rounding error, the shortcut's and a refit's together, divided by the error
allowed. A solver bounds the errors of its scores, and the functions here turn those into risks.
Throughout, scores and values have the shape (n_splits, n_left_out, n_outputs or n_classes), errors
are absolute and broadcast to that shape, and risks have the shape (n_splits,). The numbers in
brackets are those of the formulas in docs/internals/mathematics.md.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from dcv.core.arrays import Array
from dcv.shortcuts.base.problem import Problem

TOLERANCE = 1e-8
"""How far from a refit's a number may be, as a share of the output's scale."""
SINGLE_TOLERANCE = 1e-5
"""The same in float32, where a refit's own numbers have no more digits than that."""
# In float32 the order of the rows moves a fit further still. The audit measures how far.
_SINGLE_ALLOWANCE = 1e-2
# A label is safe if it wins by this many times the error.
_SAFETY_FACTOR = 10
# A class whose log-likelihood trails by more than this has a probability of practically zero.
_NEGLIGIBLE_GAP = 50


@dataclass(frozen=True, eq=False)
class Answer:
    """One estimator's responses on the left-out rows of some splits."""

    responses: Mapping[str, Array]
    """By the name of the method, shape (n_splits, n_left_out, ...)."""
    risk: Array
    """Shape (n_splits,). A split is refitted unless its risk is below 1, so NaN means refit."""
    new: Mapping[str, Array] = field(default_factory=dict)
    """The responses on ``Features.new``, shape (n_splits, n_new, ...), if the family has them."""
    chosen: Sequence[Mapping[str, Any]] = ()
    """For a search, each split's best parameters."""
    inner_fits: int = 0
    """For a search, the number of fits that each split stands for."""

    def with_new(self, of_new: "Answer") -> "Answer":
        """Return this answer together with the one on ``X_new``."""
        return replace(self, new=of_new.responses, risk=np.maximum(self.risk, of_new.risk))


def mismatch(
    derived: Array, real: Array, tolerance: float | None, scale: Array, others: Iterable[Array] = ()
) -> str | None:
    """Say how a derived response differs from a real fit's, or return None if they agree.

    Labels, which have no ``tolerance``, must be equal. Numbers may be off by that share of
    ``scale`` or of their own size, or else by ten times as much as one of the ``others`` is, which
    come from real fits on the same rows in another order.
    """
    if derived.shape != real.shape:
        return f"has shape {derived.shape}, and a refit's {real.shape}"
    if tolerance is None:
        return None if np.array_equal(derived, real) else "gives another label than a refit"
    real = real.astype(np.float64)
    distance = np.abs(derived - real)
    allowed = tolerance * np.maximum(scale, np.abs(real))
    bounds = (allowed * 10 * (np.abs(other - real) / allowed).max() for other in others)
    if np.all(distance <= allowed) or any(np.all(distance <= bound) for bound in bounds):
        return None
    return f"is {distance.max():.2g} from a refit's"


def worst(values: Array) -> Array:
    """Return the largest of each split's values, or NaN if it has one."""
    return np.asarray(values.reshape(len(values), -1).max(axis=1))


def allowance(problem: Problem) -> float:
    """Return the relative error allowed where a fit's rounding depends on the order of the rows."""
    return _SINGLE_ALLOWANCE if problem.features.dtype is np.float32 else TOLERANCE


def number_risk(problem: Problem, values: Array, errors: Array, allowed: float) -> Array:
    """Return the risk of numeric responses, given the relative error that is ``allowed`` (1.1)."""
    risks = errors / (allowed * np.maximum(np.abs(values), problem.scale))
    return worst(np.where(np.isfinite(values), risks, np.nan))


def margin_risk(margins: Array, errors: Array) -> Array:
    """Return the risk that the errors reverse a decision won by one of these margins (1.2)."""
    return worst(_SAFETY_FACTOR * errors / np.abs(margins))


def winners(problem: Problem, scores: Array, errors: Array) -> tuple[Array, Array]:
    """Return the labels with the highest scores, shape (n_splits, n_left_out), and their risk.

    A single column of scores is that of the second of two classes, and the first scores 0.
    """
    if scores.shape[2] == 1:
        codes = (scores[..., 0] > 0).astype(np.intp)
        return problem.target.classes[codes], margin_risk(scores, errors)
    best = scores.argmax(axis=2, keepdims=True)
    margins = np.take_along_axis(scores, best, axis=2) - scores
    np.put_along_axis(margins, best, np.inf, axis=2)
    errors = np.broadcast_to(errors, scores.shape)
    risk = margin_risk(margins, errors + np.take_along_axis(errors, best, axis=2))
    return problem.target.classes[best[..., 0]], risk


def from_log_odds(problem: Problem, scores: Array, errors: Array, allowed: float) -> Answer:
    """Return the answer of a classifier whose decision function is the log of its odds (1.3).

    For two classes, pass one column of scores: the second class's less the first's. ``allowed`` is
    the relative error allowed, such as ``TOLERANCE`` or ``allowance(problem)``.
    """
    labels, risk = winners(problem, scores, errors)
    if scores.shape[2] == 1:
        decisions, proba = scores[..., 0], expit(np.concatenate([-scores, scores], axis=2))
    else:
        decisions, proba = scores, softmax(scores, axis=2)
    responses = {
        "predict": labels,
        "predict_proba": proba.astype(problem.features.dtype, copy=False),
        "decision_function": decisions.astype(problem.features.dtype, copy=False),
    }
    # The derivative of a probability by a log-odds is at most p (1 - p) <= 1 - max(p).
    slope = 1 - proba.max(axis=2, keepdims=True)
    risks = risk, number_risk(problem, scores, errors, allowed), worst(errors * slope) / allowed
    return Answer(responses, np.max(risks, axis=0))


def from_likelihoods(problem: Problem, scores: Array, errors: Array, dtype: type) -> Answer:
    """Return the answer of a classifier whose probabilities are the softmax of its scores (1.4).

    It takes a column of scores for every class, and gives no ``decision_function``.
    """
    labels, risk = winners(problem, scores, errors)
    best = scores.argmax(axis=2, keepdims=True)
    gaps = np.take_along_axis(scores, best, axis=2) - scores
    # Only differences from the best class reach the probabilities.
    errors = errors + np.take_along_axis(errors, best, axis=2)
    # A class that trails by g has a probability below exp(-g), which is below 1 / (1 + g).
    matters = (gaps > 0) & (gaps - 10 * errors < _NEGLIGIBLE_GAP)
    proba_risk = worst(np.where(matters, errors / (1 + gaps), 0)) / allowance(problem)
    proba = softmax(scores, axis=2).astype(dtype, copy=False)
    return Answer({"predict": labels, "predict_proba": proba}, np.maximum(risk, proba_risk))
