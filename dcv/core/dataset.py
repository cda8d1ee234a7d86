"""Holds the data of a run, and checks it once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from dcv.core.arrays import Array, BoolArray, IntArray
from dcv.core.errors import warn
from dcv.core.optional_pandas import pd
from dcv.core.remote import RemoteRows, on_driver
from dcv.core.rows import (
    count_rows,
    dense,
    index_of,
    names_of_columns,
    own_copy,
    sliceable,
    take_rows,
)
from dcv.core.timeline import Timeline

Task = Literal["classification", "regression", "other"]


@dataclass(frozen=True, eq=False)
class Target:
    """Holds ``y`` as the user gave it, and derives the views of it that scoring needs."""

    y: Any
    task: Task
    is_partly_labelled: bool = False
    """Whether -1 marks a row without a label, which is then no class and is never scored."""

    @cached_property
    def values(self) -> Array:
        """Return ``y`` as a dense array. A single column is flattened."""
        values = dense(self.y)
        return values[:, 0] if values.ndim == 2 and values.shape[1] == 1 else values

    @property
    def has_classes(self) -> bool:
        return self.task == "classification" and self.y is not None

    @property
    def is_single_label(self) -> bool:
        return self.has_classes and self.values.ndim == 1

    @cached_property
    def is_labelled(self) -> BoolArray:
        """Whether each sample has a label, shape (n_samples,)."""
        if self.is_partly_labelled:
            return np.asarray(self.values != -1)
        return np.ones(len(self.values), bool)

    def labelled(self, rows: IntArray) -> IntArray:
        """Return those of these rows that have a label."""
        return rows[self.is_labelled[rows]] if self.is_partly_labelled else rows

    @cached_property
    def classes_by_output(self) -> list[Array]:
        """The sorted labels of each column of y. A single label gives a list of one."""
        values = self.values[self.is_labelled] if self.is_partly_labelled else self.values
        return [np.unique(column) for column in values.reshape(len(values), -1).T]

    @property
    def classes(self) -> Any:
        """Return the sorted labels of all of ``y``: a list for several outputs, or None."""
        if not self.has_classes:
            return None
        return self.classes_by_output[0] if self.is_single_label else self.classes_by_output

    @property
    def class_lists(self) -> list[Array] | None:
        """Return the sorted labels of each output, or None if the target has no classes."""
        return self.classes_by_output if self.has_classes else None

    @cached_property
    def codes(self) -> IntArray:
        """Return each sample's position in ``classes``, or 0 if it is unlabelled.

        The target must have a single label.
        """
        codes = np.zeros(len(self.values), np.intp)
        codes[self.is_labelled] = np.searchsorted(self.classes, self.values[self.is_labelled])
        return codes

    @property
    def for_splitter(self) -> Any:
        """Return y, or its codes if it mixes texts with -1, which a splitter could not sort."""
        is_mixed = self.is_partly_labelled and self.values.dtype == object
        return np.where(self.is_labelled, self.codes, -1) if is_mixed else self.y

    def take(self, rows: IntArray) -> "Target":
        return replace(self, y=take_rows(self.y, rows))


_SPOT_CHECK_ROWS = 8


@dataclass(frozen=True, eq=False)
class Dataset:
    """Holds features, target, groups and time, matched by position, and new rows to predict."""

    X: Any
    target: Target
    n_samples: int
    groups: Any = None
    X_new: Any = None
    time: Timeline | None = None
    counts: Array | None = None
    """The number of original rows that each row represents, shape (n_samples,).

    It is None except in the condensed rows that shortcuts make of an X on a cluster.
    """

    @classmethod
    def of(cls, X: Any, y: Any, task: Task, groups: Any = None, X_new: Any = None) -> Self:
        """Check the user's data, and make each part sliceable by position."""
        X, y, groups, X_new = (sliceable(part) for part in (X, y, groups, X_new))
        data = cls(X, Target(y, task), _required_rows("X", X), groups, X_new)
        data.check_rows({"y": y, "groups": groups})
        if X_new is not None:
            _check_same_columns(X_new, X)
        return data

    def check_rows(self, parts: Mapping[str, Any]) -> None:
        """Raise unless each of these parts is None, or has the data's rows in the data's order."""
        own = {"X": self.X, "y": self.y, "groups": self.groups}
        first = next((name for name, part in own.items() if index_of(part) is not None), "X")
        for name, part in parts.items():
            if part is not None:
                _check_length(name, part, self.n_samples)
                check_same_order(name, index_of(part), first, index_of(own[first]))

    def detached(self) -> Self:
        """Return the data with copies of y and the groups, which the caller may change later.

        X may be too large to copy; ``spot_check_rows`` guards it instead.
        """
        target = replace(self.target, y=own_copy(self.y))
        return replace(self, target=target, groups=own_copy(self.groups))

    def for_fit(self, rows: IntArray) -> IntArray:
        """Return training rows in the order in which a fit gets them: by time, if there is one."""
        return rows if self.time is None else self.time.in_order(rows)

    def take(self, rows: IntArray) -> "Dataset":
        """Return a copy of some rows, as a data set of its own."""
        X, groups = take_rows(self.X, rows), take_rows(self.groups, rows)
        return Dataset(
            X, self.target.take(rows), len(rows), groups, time=take_rows(self.time, rows)
        )

    def X_for(self, splitter: Any) -> Any:
        """Return X as a splitter needs it. Those of scikit-learn and dcv only count its rows."""
        module = type(splitter).__module__
        reads_rows = hasattr(splitter, "split") and not module.startswith(("sklearn.", "dcv."))
        purpose = f"{type(splitter).__name__}.split, which may read it; a list of splits would not"
        return on_driver(self.X, purpose) if reads_rows else self.X

    def spot_check_rows(self) -> Any:
        """Copy a few rows of X, by which to notice later that it has been changed in place."""
        if isinstance(self.X, RemoteRows):
            return None
        return take_rows(
            self.X, np.linspace(0, self.n_samples - 1, _SPOT_CHECK_ROWS, dtype=np.intp)
        )

    @property
    def y(self) -> Any:
        return self.target.y

    @property
    def index(self) -> pd.Index | None:
        """Return the row labels of X, or else of y, if either is a pandas object."""
        index = index_of(self.X)
        return index_of(self.y) if index is None else index


def refuse_column_name(argument: str, value: Any) -> None:
    """Answer the name of a column, given in place of its values, with the call that was meant."""
    if isinstance(value, str):
        raise TypeError(
            f"{argument} takes a value for each row, not the name of a column. Pass "
            f"{argument}=table[{value!r}], and leave that column out of X unless it is a feature."
        )


def _required_rows(name: str, data: Any) -> int:
    rows = count_rows(data)
    if rows is None:
        raise TypeError(
            f"{name} must be an array, a data frame or a list with one entry per sample; "
            f"got {type(data).__name__}."
        )
    if rows == 0:
        raise ValueError(f"{name} has 0 samples; at least 1 is required.")
    return rows


def _check_length(name: str, part: Any, n_samples: int) -> None:
    refuse_column_name(name, part)
    if (rows := _required_rows(name, part)) != n_samples:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: [{n_samples}, {rows}]. "
            f"X and {name} need one row per sample each."
        )


def check_same_order(name: str, labels: Any, other: str, other_labels: Any) -> None:
    """Raise if two indexes, either of which may be None, have the same labels in other orders."""
    relation = compare_indexes(labels, other_labels)
    if relation == "different":
        warn(
            f"{other} and {name} have different indexes, so their rows can only be matched by "
            f"position. If that is right, pass {name}.to_numpy()."
        )
    elif relation == "reordered":
        raise ValueError(
            f"{other} and {name} have the same index labels in different orders. To match their "
            f"rows by label pass {name}.loc[{other}.index]; by position, {name}.to_numpy()."
        )


def compare_indexes(a: Any, b: Any) -> Literal["same", "reordered", "different"]:
    """Say how the labels of two pandas indexes differ. None is the same as any index."""
    if a is None or b is None or a.equals(b):
        return "same"
    a, b = a.to_flat_index(), b.to_flat_index()  # so that any levels can be compared
    if not (a.isin(b).all() and b.isin(a).all()):
        return "different"
    return "same" if np.array_equal(a.astype(object), b.astype(object)) else "reordered"


def _check_same_columns(X_new: Any, X: Any) -> None:
    _required_rows("X_new", X_new)
    new_shape, shape = getattr(X_new, "shape", None), getattr(X, "shape", None)
    if new_shape is not None and shape is not None and new_shape[1:] != shape[1:]:
        raise ValueError(
            f"X_new has shape {new_shape} and X has {shape}; give them the same columns."
        )
    new_names, names = names_of_columns(X_new), names_of_columns(X)
    if new_names is not None and names is not None and new_names != names:
        raise ValueError("X_new must have the columns of X in their order: pass X_new[X.columns].")
