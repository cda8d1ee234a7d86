"""Responses, each split's with the risk that a refit's would differ."""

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
_MARGIN = 10
# A class that trails by more than this has a probability of zero for every purpose.
_OUT_OF_THE_RUNNING = 50


@dataclass(frozen=True, eq=False)
class Answer:
    """Responses of shape (splits, rows, ...), and a risk for each split.

    A risk is an estimate of the rounding error, the shortcut's and a refit's together, over what
    is allowed. A split is refitted unless its risk is below 1, so NaN means refit.
    """

    responses: Mapping[str, Array]
    risk: Array
    new: Mapping[str, Array] = field(default_factory=dict)
    """These are each split's responses on ``Features.new``, if the family predicts those."""
    chosen: Sequence[Mapping[str, Any]] = ()
    """For a search, these are each split's best parameters."""
    inner_fits: int = 0
    """For a search, this is the number of fits that each split stands for."""

    def with_new(self, of_new: "Answer") -> "Answer":
        """Add the answer on ``X_new``."""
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
    """Return the relative error allowed of a model whose rounding depends on the rows' order."""
    return _SINGLE_ALLOWANCE if problem.features.dtype is np.float32 else TOLERANCE


def number_risk(problem: Problem, values: Array, errors: Array, allowed: float) -> Array:
    """Return each split's risk, from its (splits, rows, outputs) and their absolute errors."""
    risks = errors / (allowed * np.maximum(np.abs(values), problem.scale))
    return worst(np.where(np.isfinite(values), risks, np.nan))


def margin_risk(margins: Array, errors: Array) -> Array:
    """Return the risk that errors turn decisions that were taken by these margins."""
    return worst(_MARGIN * errors / np.abs(margins))


def winners(problem: Problem, scores: Array, errors: Array) -> tuple[Array, Array]:
    """Return the labels with the highest of (splits, rows, classes), and the risk of each split.

    A single score stands for the second of two classes.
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
    """Answer for a classifier whose decision function is the logarithm of its odds."""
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
    # A change in the log-odds moves a probability only as far as the outcome is open.
    # The derivative of any probability is at most p (1 - p), and so at most 1 - max(p).
    openness = 1 - proba.max(axis=2, keepdims=True)
    risks = risk, number_risk(problem, scores, errors, allowed), worst(errors * openness) / allowed
    return Answer(responses, np.max(risks, axis=0))


def from_likelihoods(problem: Problem, scores: Array, errors: Array, dtype: type) -> Answer:
    """Answer for a classifier that turns each class's log-likelihood into a probability."""
    labels, risk = winners(problem, scores, errors)
    best = scores.argmax(axis=2, keepdims=True)
    gaps = np.take_along_axis(scores, best, axis=2) - scores
    # Only differences from the best class reach the probabilities.
    errors = errors + np.take_along_axis(errors, best, axis=2)
    # A class that trails by g has a probability below exp(-g), which is below 1 / (1 + g).
    matters = (gaps > 0) & (gaps - 10 * errors < _OUT_OF_THE_RUNNING)
    proba_risk = worst(np.where(matters, errors / (1 + gaps), 0)) / allowance(problem)
    proba = softmax(scores, axis=2).astype(dtype, copy=False)
    return Answer({"predict": labels, "predict_proba": proba}, np.maximum(risk, proba_risk))
