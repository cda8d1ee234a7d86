"""Gets a fitted model's responses as arrays whose class columns mean the same in every fold.

A model's columns follow its own ``classes_``, which may be in any order and may lack a class. Only
``on_classes`` reads them, and all other code takes responses that have been through it.
"""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.pipeline import Pipeline

from dcv.core.arrays import Array
from dcv.core.dataset import Target
from dcv.core.model import final_step
from dcv.core.outcome import Tally
from dcv.core.rows import dense, own_copy
from dcv.fitting.cloning import is_from, thread_budget
from dcv.fitting.labels import EncodedLabels
from dcv.fitting.offsets import OFFSETS, catboost_pool, lightgbm_response

# What a model that never saw a class says of it.
_OF_UNSEEN_CLASS = {"predict_proba": 0.0, "predict_log_proba": -np.inf, "decision_function": np.nan}


class UnknownClassesError(ValueError):
    """Signals that the model has a column for a class that y lacks, as a frozen model may."""


def respond(
    fitted: Any, methods: Iterable[str], X: Any, target: Target, **offset: Any
) -> dict[str, Array]:
    """Call each method once on ``X``, which may be written to, and align what it returns."""
    methods = list(methods)
    if not methods:
        return {}
    while type(fitted) is Pipeline:  # transform once for all the methods
        fitted, X = _at_last_step(fitted, X)
    answers = _from_one_pass(fitted, methods, X)
    rest = [method for method in methods if method not in answers]
    for method in rest:
        rows = X if method == rest[-1] else own_copy(X)
        answers[method] = call_method(fitted, method, rows, **offset)
    return {method: aligned(answers[method], method, fitted, target) for method in methods}


def call_method(fitted: Any, method: str, X: Any, **params: Any) -> Any:
    """Call a response method. ``params`` may hold an offset, under the name that ``fit`` knows."""
    if any(params.get(name) is not None for name in OFFSETS):
        if isinstance(fitted, Pipeline):
            last, X = _at_last_step(fitted, X)
            return call_method(last, method, X, **params)
        if isinstance(fitted, EncodedLabels):
            answer = call_method(fitted.estimator, method, X, **params)
            return fitted.classes_[answer] if method == "predict" else answer
        if hasattr(fitted, "best_estimator_"):
            return call_method(fitted.best_estimator_, method, X, **params)
        if is_from(fitted, ("lightgbm",)):
            return lightgbm_response(fitted, method, X, **params)
        if is_from(fitted, ("catboost",)):
            X = catboost_pool(fitted, X, params.pop("baseline"))
    # CatBoost's methods take every core, however the model was fitted.
    threads, last = thread_budget.get(), final_step(fitted)
    is_routed = last is not fitted and get_config()["enable_metadata_routing"]
    if threads is not None and type(last).__module__.startswith("catboost.") and not is_routed:
        params.setdefault("thread_count", threads)
    return getattr(fitted, method)(X, **params)


def _at_last_step(pipeline: Any, X: Any) -> tuple[Any, Any]:
    """Return a fitted pipeline's last step, and X as it reaches that step."""
    for _, step in pipeline.steps[:-1]:
        is_sampler = hasattr(step, "fit_resample") and not hasattr(step, "transform")
        X = X if step is None or step == "passthrough" or is_sampler else step.transform(X)
    return pipeline.steps[-1][1], X


def _from_one_pass(fitted: Any, methods: list[str], X: Any) -> dict[str, Any]:
    """Get a plain forest's ``predict`` from its ``predict_proba``, to walk the trees only once."""
    is_forest = type(fitted).__module__ == "sklearn.ensemble._forest"
    if not (is_forest and {"predict", "predict_proba"} <= set(methods) and fitted.n_outputs_ == 1):
        return {}
    proba = fitted.predict_proba(X)
    return {"predict": fitted.classes_[proba.argmax(axis=1)], "predict_proba": proba}


def aligned(response: Any, method: str, fitted: Any, target: Target) -> Array:
    """Give a response a column for every class of the target, seen in training or not.

    Several outputs, each with its classes, make an array of (rows, outputs, classes).
    """
    if method not in _OF_UNSEEN_CLASS or not target.has_classes:
        return _as_labels(dense(response), target)
    if target.is_single_label:
        return on_classes(target.classes, response, method, fitted)
    if not isinstance(response, list):
        return dense(response)
    seen = getattr(fitted, "classes_", None)
    return _stacked_outputs(response, method, target.classes if seen is None else seen, target)


def on_classes(classes: Array, response: Any, method: str, fitted: Any) -> Array:
    """Turn what a single-label model's method returned into a response on these sorted classes.

    Column k is then for ``classes[k]``, and a lone decision value is for ``classes[1]``. Predicted
    labels stay as they are.
    """
    seen = getattr(fitted, "classes_", None)
    if method not in _OF_UNSEEN_CLASS or seen is None or np.array_equal(seen, classes):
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
    return _with_all_classes(columns, method, seen, classes)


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


def _scores_pairs_of_classes(fitted: Any) -> bool:
    fitted = final_step(getattr(fitted, "best_estimator_", fitted))
    return getattr(fitted, "decision_function_shape", None) == "ovo"


def _stacked_outputs(response: list[Any], method: str, seen: Any, target: Target) -> Array:
    by_output = target.classes_by_output
    shape = len(response[0]), len(by_output), max(map(len, by_output))
    stacked = np.full(shape, _OF_UNSEEN_CLASS[method])
    for output, classes in enumerate(by_output):
        columns = _with_all_classes(dense(response[output]), method, seen[output], classes)
        is_margin = columns.ndim == 1
        stacked[:, output, : len(classes)] = np.c_[-columns, columns] if is_margin else columns
    return stacked


def _with_all_classes(response: Array, method: str, seen: Array, classes: Array) -> Array:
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
    full = np.full((*response.shape[:-1], len(classes)), _OF_UNSEEN_CLASS[method])
    # Boosters give two probabilities even after seeing one class.
    full[..., np.searchsorted(classes, seen)] = response[..., : len(seen)]
    return full[..., 1] if is_margin and len(classes) == 2 else full
