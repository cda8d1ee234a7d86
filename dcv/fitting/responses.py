"""Gets a fitted model's responses as arrays whose class columns mean the same in every fold."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from dcv.boosters.labels import restore_booleans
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
    answers = _forest_responses(fitted, methods, X)
    rest = [method for method in methods if method not in answers]
    for method in rest:
        rows = X if method == rest[-1] else own_copy(X)
        answers[method] = call_method(fitted, method, rows, **offset)
    return {method: aligned(answers[method], method, fitted, target) for method in methods}


_FORESTS = "RandomForestClassifier", "ExtraTreesClassifier"


def _forest_responses(fitted: Any, methods: list[str], X: Any) -> dict[str, Any]:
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
        return restore_booleans(dense(response), target)
    if target.is_single_label:
        return on_classes(target.classes, response, method, fitted)
    if not isinstance(response, list):
        return dense(response)
    seen = getattr(fitted, "classes_", None)
    return _stacked_outputs(response, method, target.classes if seen is None else seen, target)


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
    indicators = np.zeros((*columns.shape, max(map(len, by_output))))
    for output, classes in enumerate(by_output):
        indicators[:, output, : len(classes)] = columns[:, [output]] == classes
    return indicators


def _stacked_outputs(response: list[Any], method: str, seen: Any, target: Target) -> Array:
    """Stack a list with a response for each output into (rows, outputs, classes)."""
    by_output = target.classes_by_output
    shape = len(response[0]), len(by_output), max(map(len, by_output))
    stacked = np.full(shape, OF_UNSEEN_CLASS[method])
    for output, classes in enumerate(by_output):
        columns = with_all_classes(dense(response[output]), method, seen[output], classes)
        is_margin = columns.ndim == 1
        stacked[:, output, : len(classes)] = np.c_[-columns, columns] if is_margin else columns
    return stacked
