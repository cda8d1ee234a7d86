"""Metrics that clinical studies report and scikit-learn does not name. Each is for two classes.

Users' pickles name these functions, so they must keep their module and names.
"""

from typing import Any

import numpy as np
from scipy.special import expit, logit
from sklearn.metrics import make_scorer, precision_score, recall_score

from dcv.core.arrays import Array, FloatArray

_MOST_STEPS = 100
_TOLERANCE = 1e-10


def specificity(
    y_true: Any, y_pred: Any, *, pos_label: Any = 1, sample_weight: Any = None
) -> float:
    """Return the share of the negatives that are predicted to be negative."""
    return float(recall_score(*_negatives(y_true, y_pred, pos_label), sample_weight=sample_weight))


def npv(y_true: Any, y_pred: Any, *, pos_label: Any = 1, sample_weight: Any = None) -> float:
    """Return the negative predictive value: the share of predicted negatives that are negative."""
    negatives = _negatives(y_true, y_pred, pos_label)
    return float(precision_score(*negatives, sample_weight=sample_weight))


def _negatives(y_true: Any, y_pred: Any, positive: Any) -> tuple[Array, Array]:
    truth, predicted = np.asarray(y_true), np.asarray(y_pred)
    labels = np.union1d(truth, predicted).tolist()
    if len({*labels, positive}) > 2 or truth.size != len(truth):
        raise ValueError(
            f"specificity and npv are for one column of two classes, of which {positive!r} is the "
            f"positive one; got the labels {labels[:8]}."
        )
    return truth != positive, predicted != positive


def calibration_slope(y_true: Any, y_proba: Any, *, sample_weight: Any = None) -> float:
    """Return b in the logistic regression ``logit P(y) = a + b · logit(y_proba)`` (Cox, 1958).

    ``y_proba`` is for the second class. The slope is 1 for calibrated probabilities, and less for
    ones that are too extreme. It is NaN where the classes do not overlap, as no b is then best.
    """
    proba, (classes, codes) = np.asarray(y_proba), np.unique(np.ravel(y_true), return_inverse=True)
    if len(classes) > 2 or proba.shape != codes.shape:
        raise ValueError("calibration_slope is for one column of two classes.")
    weights = np.ones(len(codes)) if sample_weight is None else np.asarray(sample_weight, float)
    eps = np.finfo(proba.dtype).eps  # a probability of 0 or 1 is clipped as in the log loss
    log_odds = logit(np.clip(proba.astype(np.float64), eps, 1 - eps))
    first, second = (log_odds[(codes == code) & (weights > 0)] for code in (0, 1))
    if not (len(first) and len(second)):
        return np.nan
    if first.max() <= second.min() or second.max() <= first.min():
        return np.nan
    spread = log_odds.std()
    return _logistic_slope((log_odds - log_odds.mean()) / spread, codes, weights) / float(spread)


def _logistic_slope(x: FloatArray, y: Array, weights: FloatArray) -> float:
    """Fit an intercept and a slope by Newton's method, fast enough for a bootstrap."""
    design, coef = np.column_stack([np.ones_like(x), x]), np.zeros(2)
    for _ in range(_MOST_STEPS):
        fitted = expit(design @ coef)
        hessian = design.T * (weights * fitted * (1 - fitted)) @ design
        step = np.linalg.lstsq(hessian, design.T @ (weights * (y - fitted)), rcond=None)[0]
        coef += step
        if np.abs(step).max() < _TOLERANCE * (1 + np.abs(coef).max()):
            return float(coef[1])
    return np.nan


SCORERS = {
    "specificity": make_scorer(specificity),
    "npv": make_scorer(npv),
    "calibration_slope": make_scorer(calibration_slope, response_method="predict_proba"),
}
