"""Puts a model's columns of probabilities or decision values in the data's order of classes.

A model's columns follow its own ``classes_``, which may be in any order and may lack a class. Only
this module reads them in that order, and all other code takes responses that have been through it.
"""

import warnings
from typing import Any

import numpy as np

from dcv.core.arrays import Array
from dcv.core.model import final_step
from dcv.core.rows import dense

# What a model that never saw a class says of it.
OF_UNSEEN_CLASS = {"predict_proba": 0.0, "predict_log_proba": -np.inf, "decision_function": np.nan}


class UnknownClassesError(ValueError):
    """Signals that the model has a column for a class that y lacks, as a frozen model may."""


def on_classes(classes: Array, response: Any, method: str, fitted: Any) -> Array:
    """Turn what a single-label model's method returned into a response on these sorted classes.

    Column k is then for ``classes[k]``, and a lone decision value is for ``classes[1]``. Predicted
    labels stay as they are.
    """
    seen = getattr(fitted, "classes_", None)
    if method not in OF_UNSEEN_CLASS or seen is None or np.array_equal(seen, classes):
        return dense(response)
    if method == "decision_function" and _scores_pairs_of_classes(fitted):
        raise ValueError(
            "A training fold lacks a class, so one-against-one decision values cannot be "
            'lined up. Use decision_function_shape="ovr", or stratified folds.'
        )
    columns, seen = dense(response), np.asarray(seen)
    # CatBoost has a column of zeros for each of its class_names that no row has.
    if method == "predict_proba" and columns.shape[1:] == seen.shape:
        is_used = np.isin(seen, classes) | columns.any(axis=0)
        columns, seen = columns[:, is_used], seen[is_used]
    return with_all_classes(columns, method, seen, classes)


def _scores_pairs_of_classes(fitted: Any) -> bool:
    fitted = final_step(getattr(fitted, "best_estimator_", fitted))
    return getattr(fitted, "decision_function_shape", None) == "ovo"


def with_all_classes(response: Array, method: str, seen: Array, classes: Array) -> Array:
    """Reorder the last axis of a response from ``seen`` to the sorted ``classes``.

    It warns if the model saw fewer classes.
    """
    if not np.isin(seen, classes).all():
        raise UnknownClassesError(
            f"The model's classes_ {seen} are not among the labels of y, {classes}."
        )
    # Classes are on the last axis, but a decision between two classes has no axis for them.
    lacks_axis = response.ndim == 1 or (len(seen) == 2 and response.shape[-1] != 2)
    is_margin = method == "decision_function" and lacks_axis
    if is_margin and len(seen) == 2:
        response = np.stack([-response, response], axis=-1)
    elif is_margin:
        response = np.full((len(response), len(seen)), np.nan)
    if len(seen) < len(classes):
        warnings.warn(
            f"Number of classes in training fold ({len(seen)}) does not match total number of "
            f"classes ({len(classes)}). Results may not be appropriate for your use case. An "
            "absent class gets probability 0 and no decision value. Stratified folds avoid this "
            "unless a class has a single sample.",
            RuntimeWarning,
            stacklevel=1,
        )
    full = np.full((*response.shape[:-1], len(classes)), OF_UNSEEN_CLASS[method])
    # Boosters give two probabilities even after seeing one class.
    full[..., np.searchsorted(classes, seen)] = response[..., : len(seen)]
    return full[..., 1] if is_margin and len(classes) == 2 else full
