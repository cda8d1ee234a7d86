"""Turns the base models' responses into the matrix that a meta-model reads."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from dcv.core.arrays import Array
from dcv.core.rows import dense, is_arrow_table


class Column(NamedTuple):
    """One base model's block of columns in the matrix: whose response it is, and which."""

    name: str
    method: str
    classes: list[Array] | None
    """The classes of each output, or None if the model is a regressor."""

    def for_estimator(self, response: Any) -> Array:
        """Lay out a response as scikit-learn's stacks do: two classes give only one column."""
        if self.classes is None:
            return _matrix(dense(response))
        if self.method == "predict":
            return _codes(dense(response), self.classes)
        response = _by_output(response, self.classes)
        if isinstance(response, list):
            return np.hstack([part[:, 1:] for part in response])
        if self.method == "decision_function":
            return with_unseen_classes_last(_matrix(response))
        is_binary = len(self.classes) == 1 and len(self.classes[0]) == 2
        return _matrix(response[:, 1:] if is_binary else response)

    def for_weights(self, response: Any) -> Array:
        """Lay out a response for averaging: numbers, or a probability per class and output."""
        if self.classes is None:
            return _matrix(dense(response))
        if self.method == "predict":
            codes = _codes(dense(response), self.classes).T
            return np.hstack(
                [np.eye(len(c))[at] for c, at in zip(self.classes, codes, strict=True)]
            )
        response = _by_output(response, self.classes)
        if not isinstance(response, list) and len(self.classes) > 1:
            response = [np.column_stack([1 - column, column]) for column in response.T]
        return np.hstack(response) if isinstance(response, list) else _matrix(response)


def choose_method(name: str, has: Callable[[str], bool], wanted: Sequence[str]) -> str:
    """Return the first of the ``wanted`` response methods that the model ``has``."""
    for method in wanted:
        if has(method):
            return method
    raise ValueError(
        f"Underlying estimator {name} does not implement the method {' or '.join(wanted)}."
    )


def column_names(columns: Sequence[Column], widths: Sequence[int], has_classes: bool) -> list[str]:
    """Name the matrix's columns as scikit-learn's stacks do."""
    prefix = "stackingclassifier" if has_classes else "stackingregressor"
    return [
        f"{prefix}_{column.name}{'' if width == 1 else number}"
        for column, width in zip(columns, widths, strict=True)
        for number in range(width)
    ]


def beside(features: Array, names: Sequence[str], X: Any) -> Any:
    """Append the columns of ``X`` to the features, as a frame if some are not numbers."""
    if sparse.issparse(X):
        return sparse.hstack([features, X], format=X.format)
    X = X.to_pandas() if is_arrow_table(X) else X
    if isinstance(X, pd.DataFrame) and not all(map(pd.api.types.is_numeric_dtype, X.dtypes)):
        ours = pd.DataFrame(features, X.index, list(names))
        return pd.concat([ours, X.rename(columns=str)], axis=1)
    if hasattr(X, "hstack") and not all(dtype.is_numeric() for dtype in X.dtypes):  # polars
        return type(X)(dict(zip(names, features.T, strict=True))).hstack(X)
    values = X.to_numpy(dtype=float, na_value=np.nan) if isinstance(X, pd.DataFrame) else dense(X)
    if values.ndim != 2:
        raise ValueError(
            f"passthrough needs X to be a table; it has shape {values.shape}. Put text in a "
            "column of a DataFrame, or leave passthrough off."
        )
    return np.hstack([features, values])


def _matrix(values: Array) -> Array:
    return values[:, None] if values.ndim == 1 else values


def _codes(labels: Array, classes: list[Array]) -> Array:
    """Return each label's position among its output's classes, shape (n_rows, n_outputs)."""
    columns = zip(classes, _matrix(labels).T, strict=True)
    return np.column_stack([np.searchsorted(known, column) for known, column in columns])


def _by_output(response: Any, classes: list[Array]) -> Any:
    """Turn a padded (n_rows, n_outputs, n_classes) response into a list by output."""
    if isinstance(response, list) or response.ndim < 3:
        return response
    return [response[:, output, : len(known)] for output, known in enumerate(classes)]


def with_unseen_classes_last(decisions: Array) -> Array:
    """Give a class that a fold's model never saw the lowest decision value of its row."""
    unseen = np.isnan(decisions)
    if not unseen.any():
        return decisions
    return np.where(unseen, np.fmin.reduce(decisions, axis=1, keepdims=True), decisions)
