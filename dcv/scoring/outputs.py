"""Takes predictions of many outputs apart, so that each output is a test set of its own.

An output is a column of y, or else one of several predictions of the same y, such as the time
points of a sliding estimator. Either kind may span several axes. A response has the shape (n_rows,
*output_shape), followed by an axis of classes where it has one.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dcv.core.arrays import Array, IntArray, Ragged, offsets_of
from dcv.core.dataset import Target
from dcv.core.model import RESPONSE_METHODS, Params
from dcv.core.rows import names_of_columns
from dcv.scoring.metric import Metric

_VALUES_AT_ONCE = 1_000_000


def output_shape(target: Target, responses: Mapping[str, Array]) -> tuple[int, ...]:
    """Return the shape of the outputs, which is empty if there is only one."""
    if target.y is not None and target.values.ndim > 1:
        return target.values.shape[1:]
    method = next((method for method in RESPONSE_METHODS if method in responses), None)
    if method is None or target.task == "other":
        return ()
    shape = responses[method].shape[1:]
    # Unless predict says otherwise, two decision values are one for each of two classes.
    is_by_class = target.has_classes and method != "predict" and shape == (2,)
    shape = shape[:-1] if is_by_class or has_class_axis(target, method) else shape
    return shape if math.prod(shape) > 1 else ()


def output_names(target: Target, responses: Mapping[str, Array]) -> list[Any]:
    """Name each output by its column of y, or else by its position."""
    shape = output_shape(target, responses) or (1,)
    columns = names_of_columns(target.y) or []
    if (len(columns),) == shape:
        return columns
    return list(range(shape[0]) if len(shape) == 1 else np.ndindex(shape))


def has_class_axis(target: Target, method: str) -> bool:
    """Tell whether this response of a single-label classifier ends in an axis of classes."""
    if not target.is_single_label or method == "predict":
        return False
    return method != "decision_function" or len(target.classes) > 2


def one_set_per_output(
    target: Target, rows: IntArray, method: str, response: Array, n_outputs: int, metric: Metric
) -> Iterator[tuple[Target, Ragged, Array, Metric]]:
    """Yield a target, test sets, a response and a metric in which each output is one test set.

    ``response`` has a row for each of ``rows``. The outputs come in batches, to bound the memory.
    """
    has_one_y = target.values.ndim == 1
    response = response.reshape(len(rows), n_outputs, -1)
    step = max(1, _VALUES_AT_ONCE // response[:, 0].size)
    classes = None if has_one_y or not target.has_classes else _common_classes(target)
    if target.has_classes and not has_one_y and classes is None:
        step = 1
    for start in range(0, n_outputs, step):
        outputs = range(n_outputs)[start : start + step]
        part = response[:, start : outputs.stop].swapaxes(0, 1)
        offsets = offsets_of(np.full(len(outputs), len(rows)))
        samples = np.tile(rows, len(outputs))
        if has_one_y:
            yield target, Ragged(samples, offsets), _as_rows(part), metric
            continue
        truth = target.values.reshape(len(target.values), -1)[rows, start : outputs.stop].T.ravel()
        if target.has_classes:
            known = target.classes_by_output[start] if classes is None else classes
            part = _by_class(part, method, target.classes_by_output[start : outputs.stop], known)
            # Append an untested row of each class, so that the new target has all the classes.
            truth = np.concatenate([truth, known.astype(truth.dtype)])
        params = Params(metric.params.for_rows(np.resize(samples, len(truth))))
        tests = Ragged(np.arange(len(samples)), offsets)
        yield Target(truth, target.task), tests, _as_rows(part), replace(metric, params=params)


def _as_rows(part: Array) -> Array:
    """Reshape (n_outputs, n_rows, k) to (n_outputs · n_rows, k), or to one axis if k is 1."""
    return part.reshape(-1) if part.shape[-1] == 1 else part.reshape(-1, part.shape[-1])


def _common_classes(target: Target) -> Array | None:
    """Return classes for all the outputs: their own if equal, or their union if it is two."""
    first, *others = by_output = target.classes_by_output
    if len({classes.tobytes() for classes in by_output}) == 1:
        return first
    together = np.unique(np.concatenate([first, *others]))
    return together if len(together) == 2 else None


def _by_class(part: Array, method: str, by_output: list[Array], classes: Array) -> Array:
    """Give a response the columns that a single-label classifier of ``classes`` would return.

    ``part`` has shape (n_outputs, n_rows, n_columns), and ``by_output`` has each output's own
    classes.
    """
    if method == "predict":
        return part
    if part.shape[-1] == 1 and len(classes) == 2:  # a value for the second class alone
        return np.concatenate([1 - part, part], axis=-1) if method == "predict_proba" else part
    part = part[..., : len(classes)].copy()
    has_only_the_second = np.array([own[0] != classes[0] for own in by_output])
    part[has_only_the_second] = part[has_only_the_second][..., ::-1]
    return part[..., 1:] if method == "decision_function" and len(classes) == 2 else part
