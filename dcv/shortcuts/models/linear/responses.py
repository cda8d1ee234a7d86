"""Converts between scikit-learn's linear estimators and plain least squares.

A ridge classifier is a regression on targets of -1 and 1, whose predictions are its scores.
"""

import numpy as np
from sklearn.linear_model import LinearRegression
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import is_multilabel

from dcv.core.arrays import Array
from dcv.shortcuts.base import (
    Answer,
    NoShortcut,
    Problem,
    allowance,
    margin_risk,
    number_risk,
    winners,
)


def numeric_target(problem: Problem) -> Array:
    """Return y, or a column of -1 and 1 for each class or label. Two classes give one column."""
    if not problem.classifies:
        return problem.numbers
    if problem.target.is_single_label:
        first = 1 if problem.n_classes == 2 else 0
        return np.where(problem.codes[:, None] == np.arange(first, problem.n_classes), 1.0, -1.0)
    values = problem.target.values
    if not is_multilabel(values) or not np.isin(values, (0, 1)).all():
        raise NoShortcut("y has several outputs that are not all 0 or 1")
    return np.where(values == 1, 1.0, -1.0)


def row_weights(problem: Problem) -> Array | None:
    """Return the sample weights times any class weights."""
    if class_weight := getattr(problem.estimator, "class_weight", None):
        by_class = compute_sample_weight(class_weight, problem.target.values)
        return np.asarray(problem.weights * by_class)
    return problem.features.weights


def new_row_errors(errors: Array) -> Array:
    """Return one error for all of ``X_new``, from those of a few rows, (n_splits, n_rows, ...).

    Those rows include the farthest of ``X_new``. The factor allows for a poor choice of them.
    """
    return np.asarray(10 * errors.max(axis=1, keepdims=True))


def answer_from(problem: Problem, values: Array, errors: Array) -> Answer:
    """Answer from predictions of shape (n_splits, n_rows, n_outputs), and their errors."""
    risk = number_risk(problem, values, errors, allowance(problem))
    keeps_column = type(problem.estimator) is LinearRegression
    numbers = values.astype(problem.features.dtype, copy=False)
    if not problem.classifies:
        return Answer({"predict": problem.shaped(numbers, keeps_column=keeps_column)}, risk)
    if problem.target.is_single_label:
        labels, label_risk = winners(problem, values, errors)
    else:
        labels, label_risk = (values > 0).astype(int), margin_risk(values, errors)
    responses = {
        "predict": labels,
        "decision_function": problem.shaped(numbers, keeps_column=False),
    }
    return Answer(responses, np.maximum(risk, label_risk))
