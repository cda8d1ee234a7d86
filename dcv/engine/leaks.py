"""Looks for leaks before any fit: test rows, later rows or rows of a group that reach training.

A leak that would happen by default is refused. One that follows from an explicit choice of the
user's, such as a splitter, gets a warning.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.stats import hypergeom
from sklearn.model_selection import TimeSeriesSplit

from dcv.boosters.early_stopping import EarlyStopping
from dcv.core.arrays import Array
from dcv.core.dataset import Dataset
from dcv.core.errors import warn
from dcv.core.model import Model
from dcv.core.optional_pandas import pd
from dcv.core.parts import walk
from dcv.core.remote import per_row
from dcv.core.rows import count_rows, dense
from dcv.core.splits import Splits
from dcv.inner_splits import InnerSplits
from dcv.inner_splits.row_data import value_hashes

# The arguments of fit that hold validation features, each with the one that holds their labels.
_VALIDATION_PAIRS = {"eval_X": "eval_y", "X_val": "y_val", "X_valid": "y_valid"}
_VALIDATION_SETS = "eval_set", "validation_data"
_SIGNIFICANCE = 1e-4  # of the test for validation rows that are also test rows


def check_for_leaks(models: Sequence[Model], data: Dataset, splits: Splits) -> None:
    """Raise a ValueError, or give each warning at most once, however many models it holds for."""
    _check_validation_rows(models, data, splits)
    if data.time is None:
        _check_row_order(models, splits)
    elif (number := data.time.first_leak(splits)) is not None:
        warn(
            f"Split {number} trains on the future: on rows that are no earlier in time= than some "
            "that it tests. Its scores will not hold for a forecast. Pass a number or a "
            "dcv.TimeSplit as cv."
        )
    _warn_of_inner_splits(models, data)


def _warn_of_inner_splits(models: Sequence[Model], data: Dataset) -> None:
    parts = [part for model in models for part in InnerSplits.of(model, data).disregarding()]
    if names := dict.fromkeys(type(part).__name__ for part in parts):
        warn(
            f"As it is set, {' and '.join(names)} splits its rows without regard to the "
            f"{'groups' if data.time is None else 'time'}, and may be tuned on what it has seen. "
            "The outer scores stay fair. Give it a number as cv, and stop early only with "
            "dcv.EarlyStopping."
        )


def _check_row_order(models: Sequence[Model], splits: Splits) -> None:
    """Look for parts that take the order of the rows for time, where the splits do not."""
    parts = [part for _, part in walk([model.estimator for model in models])]
    hold_outs = {part.hold_out for part in parts if isinstance(part, EarlyStopping)}
    if "auto" in hold_outs and splits.looks_like_a_backtest and not splits.is_time_ordered:
        raise ValueError(
            "The splits walk forward in time, but not in the order of the rows, so EarlyStopping "
            "cannot tell which rows are the latest. Pass each row's time as time=, or choose its "
            "hold_out."
        )
    is_assumed = "time" in hold_outs or any(isinstance(part, TimeSeriesSplit) for part in parts)
    if is_assumed and not splits.is_time_ordered:
        warn(
            f"{'EarlyStopping' if 'time' in hold_outs else 'TimeSeriesSplit'} can tell time only "
            "by the order of the rows, and the splits do not look ordered. Pass each row's time "
            "as time=."
        )


def _check_validation_rows(models: Sequence[Model], data: Dataset, splits: Splits) -> None:
    """Refuse validation data that holds rows which a split tests."""
    sets = {
        id(X): (name, X, y)
        for model in models
        for name, X, y in _validation_data({**model.params.per_row, **model.params.fixed})
    }
    for name, X, y in sets.values():
        if _has_tested_rows(data, splits.test_counts > 0, X, y):
            raise ValueError(
                f"{name} holds rows of X that a split tests, so a fit would be stopped or tuned on "
                "its test rows. Leave it out and wrap the model in dcv.EarlyStopping, which takes "
                "validation rows from each training set; or take those rows out of X."
            )


def _validation_data(params: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """Yield the argument's name, the features and the labels of each validation set."""
    for name, value in params.items():
        short = name.rpartition("__")[2]
        if short in _VALIDATION_PAIRS:
            labels: Any = params.get(name.removesuffix(short) + _VALIDATION_PAIRS[short])
            are_several = isinstance(value, tuple) and isinstance(labels, tuple)
            sets = list(zip(value, labels, strict=False)) if are_several else [(value, labels)]
        elif short in _VALIDATION_SETS:
            sets = value if isinstance(value, list) else [value]
        else:
            continue
        for each in sets:
            if isinstance(each, tuple | list) and len(each) >= 2:
                yield name, each[0], each[1]
            elif hasattr(each, "get_label"):  # CatBoost's Pool may keep its features to itself
                yield name, each, each.get_label()


def _has_tested_rows(data: Dataset, is_tested: Array, X: Any, y: Any) -> bool:
    """Look for tested rows in a validation set: by y, since X may be transformed, then by X."""
    if data.y is not None and count_rows(y):
        if np.array_equal(dense(y).ravel(), dense(data.y).ravel()):
            return True
        ours, theirs = value_hashes(data.y), value_hashes(y)
        if np.isin(theirs, ours).all() and _match_too_often(ours, is_tested, theirs):
            return True
    if not hasattr(X, "__getitem__") or not count_rows(X):
        return False
    ours, theirs = (per_row(rows, value_hashes) for rows in (data.X, X))
    return _match_too_often(ours, is_tested, theirs)


def _match_too_often(ours: Array, is_tested: Array, theirs: Array) -> bool:
    """Tell whether validation rows equal tested rows too often for it to be chance.

    ``ours`` and ``theirs`` hold a hash for each row of the data and of the validation set. A new
    row matches by chance about as often as rows of the data match one another. So those two rates
    are compared, by Fisher's exact test.
    """
    repeated = int(pd.Series(ours).duplicated(keep=False).sum())
    matched = int(np.isin(theirs, ours[is_tested]).sum())
    chance = hypergeom.sf(matched - 1, len(ours) + len(theirs), repeated + matched, len(theirs))
    return bool(chance < _SIGNIFICANCE)
