"""Gets a fitted model's responses as arrays whose class columns mean the same in every fold.

A model's columns follow its own ``classes_``, which may be in any order and may lack a class. Only
``on_classes`` reads them, and all other code takes responses that have been through it.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from dcv.boosters.predicting import at_last_step, call_method
from dcv.core.arrays import Array
from dcv.core.class_columns import OF_UNSEEN_CLASS, on_classes, with_all_classes
from dcv.core.dataset import Target
from dcv.core.outcome import Tally
from dcv.core.rows import dense, own_copy


def respond(
    fitted: Any, methods: Iterable[str], X: Any, target: Target, **offset: Any
) -> dict[str, Array]:
    """Call each method once on ``X``, which may be written to, and align what it returns."""
    methods = list(methods)
    if not methods:
        return {}
    while type(fitted) is Pipeline:  # transform once for all the methods
        fitted, X = at_last_step(fitted, X)
    answers = _from_one_pass(fitted, methods, X)
    rest = [method for method in methods if method not in answers]
    for method in rest:
        rows = X if method == rest[-1] else own_copy(X)
        answers[method] = call_method(fitted, method, rows, **offset)
    return {method: aligned(answers[method], method, fitted, target) for method in methods}


_FORESTS = "RandomForestClassifier", "ExtraTreesClassifier"


def _from_one_pass(fitted: Any, methods: list[str], X: Any) -> dict[str, Any]:
    """Get a plain forest's ``predict`` from its ``predict_proba``, to walk the trees only once."""
    kind = type(fitted)  # known by its name, since importing sklearn.ensemble is slow
    is_forest = kind.__module__.startswith("sklearn.") and kind.__name__ in _FORESTS
    if not (is_forest and {"predict", "predict_proba"} <= set(methods) and fitted.n_outputs_ == 1):
        return {}
    proba = fitted.predict_proba(X)
    return {"predict": fitted.classes_[proba.argmax(axis=1)], "predict_proba": proba}


def aligned(response: Any, method: str, fitted: Any, target: Target) -> Array:
    """Give a response a column for every class of the target, seen in training or not.

    Several outputs, each with its classes, make an array of (rows, outputs, classes).
    """
    if method not in OF_UNSEEN_CLASS or not target.has_classes:
        return _as_labels(dense(response), target)
    if target.is_single_label:
        return on_classes(target.classes, response, method, fitted)
    if not isinstance(response, list):
        return dense(response)
    seen = getattr(fitted, "classes_", None)
    return _stacked_outputs(response, method, target.classes if seen is None else seen, target)


def _as_labels(predicted: Array, target: Target) -> Array:
    """Turn 0 and 1 back into booleans, since XGBoost answers in numbers where y was boolean."""
    is_bool = target.has_classes and target.values.dtype == bool and predicted.dtype.kind == "i"
    return predicted.astype(bool) if is_bool and np.isin(predicted, (0, 1)).all() else predicted


def tallies(responses: dict[str, Array], target: Target) -> dict[str, Tally]:
    """Put responses in a form that can be averaged over folds: labels become votes."""
    if target.has_classes and "predict" in responses:
        responses = {**responses, "predict": votes(responses["predict"], target)}
    return {method: Tally.of(response) for method, response in responses.items()}


def votes(labels: Array, target: Target) -> Array:
    """Turn predicted labels into indicators of shape (rows, outputs, classes).

    Where one label is predicted several times, as at each time point, those axes are the outputs.
    """
    by_output = target.classes_by_output
    if target.is_single_label and labels.ndim > 1:
        return np.asarray(labels[..., None] == target.classes, float)
    columns = labels.reshape(len(labels), len(by_output))
    cast = np.zeros((*columns.shape, max(map(len, by_output))))
    for output, classes in enumerate(by_output):
        cast[:, output, : len(classes)] = columns[:, [output]] == classes
    return cast


def _stacked_outputs(response: list[Any], method: str, seen: Any, target: Target) -> Array:
    by_output = target.classes_by_output
    shape = len(response[0]), len(by_output), max(map(len, by_output))
    stacked = np.full(shape, OF_UNSEEN_CLASS[method])
    for output, classes in enumerate(by_output):
        columns = with_all_classes(dense(response[output]), method, seen[output], classes)
        is_margin = columns.ndim == 1
        stacked[:, output, : len(classes)] = np.c_[-columns, columns] if is_margin else columns
    return stacked
