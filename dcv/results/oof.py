"""Arranges predictions by sample: out of fold or for new rows, alone or side by side.

A sample's several predictions are merged here by a mean or a vote. That makes an ensemble, so
scores never use these arrays.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dcv.core.arrays import Array, BoolArray, IntArray
from dcv.core.dataset import Target
from dcv.core.errors import suggestion
from dcv.core.optional_pandas import pd
from dcv.core.outcome import Tally
from dcv.core.rows import column_labels, names_of_columns
from dcv.results.contents import ResultContents
from dcv.scoring.outputs import has_class_axis, output_shape
from dcv.scoring.predictions import as_estimator_returns

Key = tuple[Any, ...]
"""What tells a model's columns apart: a field of y, an output and a class, as far as they apply."""


def out_of_fold(contents: ResultContents, name: str, method: str) -> Array:
    """Return a row for each sample: the mean or the vote of its predictions, or missing."""
    predictions, n_samples = contents.predictions(name), contents.splits.n_samples
    response = _kept_response(contents, predictions.responses, name, method)
    samples = predictions.tests.values
    counts = np.bincount(samples, minlength=n_samples)
    if counts.max() <= 1:
        placed = np.zeros((n_samples, *response.shape[1:]), response.dtype)
        placed[samples] = response
    elif are_labels(response, method, contents.target):
        placed = vote(response, samples, n_samples)
    else:
        placed = average(response, samples, n_samples)
    return _with_missing(placed, counts == 0)


def for_new_rows(contents: ResultContents, name: str, method: str) -> Array:
    """Return the mean or the vote of the folds' models on ``X_new``."""
    record, target = contents.records[name], contents.target
    if not record.new and record.done.any():
        raise ValueError("There are no predictions for new rows; pass X_new= to evaluate.")
    tally: Tally = _kept_response(contents, record.new, name, method)
    if method != "predict" or target.task == "regression":
        return tally.mean
    if not target.has_classes:
        return _mean_or_outlier_vote(tally.mean, contents.predictions(name).responses.get(method))
    labels = winners(tally.mean, target)
    return labels.reshape(len(labels), *output_shape(target, record.responses))


def winners(shares: Array, target: Target) -> Array:
    """Return the label with most votes. ``shares`` has shape (n_rows, [n_outputs,] n_classes)."""
    most = shares.argmax(axis=-1)
    if target.is_single_label:
        labels = target.classes[most]
    else:
        by_output = zip(target.classes_by_output, most.reshape(len(most), -1).T, strict=True)
        labels = np.column_stack([classes[codes] for classes, codes in by_output])
    # Votes are counted for the classes of y. Some models give another label, such as for outliers.
    is_other = 1 - shares.sum(axis=-1) > shares.max(axis=-1) + 1e-9
    return _with_missing(labels, is_other.reshape(labels.shape))


def are_labels(response: Array, method: str, target: Target) -> bool:
    """Tell whether predictions are merged by a vote. Numbers, such as risks, are averaged."""
    is_number = target.task == "regression" or response.dtype.kind == "f"
    return method == "predict" and (target.has_classes or not is_number)


def _mean_or_outlier_vote(mean: Array, out_of_fold: Array | None) -> Array:
    """Return the mean of numbers, or the vote of an outlier detector. Refuse cluster numbers."""
    if out_of_fold is None or out_of_fold.dtype.kind == "f":
        return mean
    if not np.isin(out_of_fold, (-1, 1)).all():
        raise ValueError(
            "Each fold's model numbers its clusters in its own way, so they cannot vote."
        )
    return np.where(mean > 0, 1, -1)


def average(values: Array, owners: IntArray, n_owners: int) -> Array:
    """Average the rows that have each owner, skipping NaN. The shape is (n_owners, ...)."""
    present = ~np.isnan(values)
    totals, counts = np.zeros((2, n_owners, *values.shape[1:]))
    np.add.at(totals, owners, np.where(present, values, 0))
    np.add.at(counts, owners, present)
    with np.errstate(invalid="ignore"):
        return np.asarray(totals / counts)


def vote(labels: Array, owners: IntArray, n_owners: int) -> Array:
    """Return the commonest label among each owner's rows. A tie goes to the first in order."""
    if labels.ndim > 1:
        columns = [vote(column, owners, n_owners) for column in labels.reshape(len(labels), -1).T]
        return np.column_stack(columns).reshape(n_owners, *labels.shape[1:])
    classes, codes = np.unique(labels, return_inverse=True)
    counts = np.zeros((n_owners, len(classes)), np.int32)
    np.add.at(counts, (owners, codes), 1)
    return np.asarray(classes[counts.argmax(axis=1)])


def labelled(values: Array, method: str, target: Target, index: pd.Index | None) -> Any:
    """Shape the values as the estimator would, and as pandas if there is an index."""
    if isinstance(parts := as_estimator_returns(values, target), list):
        pairs = zip(parts, target.classes_by_output, strict=True)
        return parts if index is None else [pd.DataFrame(p, index, classes) for p, classes in pairs]
    if index is None or values.ndim > 2:
        return values
    if values.dtype.names and values.ndim == 1:
        return pd.DataFrame(columns_of(values), index)
    if values.ndim == 1:
        return pd.Series(values, index, name=getattr(target.y, "name", None))
    columns = target.classes if has_class_axis(target, method) else column_labels(target.y)
    fits = columns is not None and len(columns) == values.shape[1]
    return pd.DataFrame(values, index, columns if fits else None)


def _kept_response(contents: ResultContents, answers: Any, name: str, method: str) -> Any:
    """Return ``answers[method]``, or raise an error that says why it is missing."""
    if not answers:
        raise ValueError(f"Model {name!r} has no predictions; {contents.why_empty(name)}.")
    if method not in answers:
        raise ValueError(
            f"No {method!r} was kept for model {name!r}; {suggestion(method, answers)}"
        )
    return answers[method]


def _with_missing(values: Array, missing: BoolArray) -> Array:
    """Put NaN, or None among labels, where ``missing`` is set. Floats are changed in place."""
    if not missing.any():
        return values
    kind = values.dtype.kind
    # Floats hold only so many digits of an integer label.
    is_number = kind == "f" or (kind in "iu" and np.abs(values).max() < 2**53)
    values = values if kind == "f" else values.astype(float if is_number else object)
    values[missing] = np.nan if is_number else None
    return values


def wide_table(
    by_model: Mapping[str, Array], method: str, target: Target, index: pd.Index | None
) -> pd.DataFrame:
    """Put the predictions of all the models side by side."""
    named = [
        (":".join([name, *map(str, key)]), column)
        for name, values in by_model.items()
        for key, column in _columns(values, method, target)
    ]
    titles, columns = zip(*named, strict=True)
    return pd.DataFrame(dict(enumerate(columns)), index).set_axis(list(titles), axis=1)


def columns_of(values: Array) -> dict[str, Array]:
    """Split an array into columns, named by their field and position, such as "time" or "3_1"."""
    return {"_".join(map(str, key)): column for key, column in _flattened(values)}


def _flattened(values: Array, outputs: Sequence[Any] = ()) -> Iterator[tuple[Key, Array]]:
    """Yield each column with its key. ``outputs`` name the second axis, if they fit it."""
    if values.dtype.names:
        for field in values.dtype.names:
            yield from (((field, *key), column) for key, column in _flattened(values[field]))
    elif values.ndim == 1 or values.shape[1:] == (1,):
        yield (), values.ravel()
    else:
        names = outputs if len(outputs) == values.shape[1] else range(values.shape[1])
        for first, *rest in np.ndindex(values.shape[1:]):
            yield (names[first], *rest), values[:, first, *rest]


def _columns(values: Array, method: str, target: Target) -> Iterator[tuple[Key, Array]]:
    """Yield the columns of one model. Of two classes, only the second has one."""
    outputs = names_of_columns(target.y) or []
    is_stacked = isinstance(as_estimator_returns(values, target), list)
    if not (
        is_stacked or (has_class_axis(target, method) and values.shape[-1] == len(target.classes))
    ):
        yield from _flattened(values, outputs)
        return
    for place in np.ndindex(values.shape[1:-1]):
        classes = target.classes_by_output[place[0] if is_stacked else 0]
        key = (outputs[place[0]],) if is_stacked and outputs else place
        if len(classes) == 2:
            yield key, values[:, *place, 1]
        else:
            yield from (((*key, label), values[:, *place, at]) for at, label in enumerate(classes))
