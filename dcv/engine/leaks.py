"""Warnings, given before any fit, of rows that reach a model by a way that the splits forbid."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.model_selection import TimeSeriesSplit

from dcv.core.arrays import Array
from dcv.core.dataset import Dataset
from dcv.core.errors import warn
from dcv.core.model import Model
from dcv.core.remote import per_row
from dcv.core.rows import count_rows, dense, row_hashes
from dcv.core.splits import Splits
from dcv.fitting.cloning import walk
from dcv.fitting.early_stopping import EarlyStopping
from dcv.fitting.inner_splits import InnerSplits

# The arguments of fit that hold validation features, each with the one that holds their labels.
_VALIDATION_PAIRS = {"eval_X": "eval_y", "X_val": "y_val", "X_valid": "y_valid"}
_VALIDATION_SETS = "eval_set", "validation_data"


def warn_of_leaks(models: Sequence[Model], data: Dataset, splits: Splits) -> None:
    """Give each of the warnings at most once, however many models it holds for."""
    if data.time is not None:
        _warn_of_the_future(models, data, splits)
    else:
        _warn_of_row_order(models, splits)
        _warn_of_split_groups(models, data)
    _warn_of_validation_rows(models, data)


def _warn_of_the_future(models: Sequence[Model], data: Dataset, splits: Splits) -> None:
    assert data.time is not None
    if (number := data.time.first_leak(splits)) is not None:
        warn(
            f"Split {number} trains on the future: on rows that are no earlier in time= than some "
            "that it tests. Its scores will not hold for a forecast. Pass a number or a "
            "dcv.TimeSplit as cv."
        )
    inner = [InnerSplits.of(model, data) for model in models]
    if names := dict.fromkeys(type(part).__name__ for each in inner for part in each.timeless):
        warn(
            f"time= does not reach the splits inside {' and '.join(names)}, whose validation rows "
            "can then be as early as its training rows. The outer scores stay honest. Give it a "
            "number as cv if it takes forward splits, and wrap it only in pipelines and in dcv's "
            "searches and stacks."
        )


def _warn_of_row_order(models: Sequence[Model], splits: Splits) -> None:
    parts = [part for _, part in walk([model.estimator for model in models])]
    assuming = [part for part in parts if _takes_order_for_time(part, splits)]
    if assuming and not splits.is_time_ordered:
        warn(
            f"{type(assuming[0]).__name__} can tell time only by the order of the rows, and the "
            "splits do not look ordered. Pass each row's time as time=."
        )


def _takes_order_for_time(part: Any, splits: Splits) -> bool:
    if not isinstance(part, EarlyStopping):
        return isinstance(part, TimeSeriesSplit)
    return part.hold_out == "time" or (part.hold_out == "auto" and splits.looks_like_a_backtest)


def _warn_of_split_groups(models: Sequence[Model], data: Dataset) -> None:
    """Warn if a model splits its training rows again, and cuts through groups to do so."""
    if data.groups is None or len(pd.unique(dense(data.groups).ravel())) == data.n_samples:
        return
    inner = [InnerSplits.of(model, data) for model in models]
    for holder, part in [pair for each in inner for pair in each.unreached][:1]:
        warn(
            f"{type(holder).__name__} does not pass groups on to {type(part).__name__}, whose "
            "validation rows then share groups with its training rows, or cannot be chosen. "
            "Use dcv's searches and stacks, or turn on scikit-learn's metadata routing."
        )
    if names := dict.fromkeys(type(part).__name__ for each in inner for part in each.blind):
        warn(
            f"The cv of {' and '.join(names)} ignores the groups, so it tunes on rows from groups "
            "that it has trained on, and favours what memorises them. Give it a splitter that "
            "takes groups, such as cv=GroupKFold(3); dcv passes them in."
        )


def _warn_of_validation_rows(models: Sequence[Model], data: Dataset) -> None:
    """Warn if a fit is given validation data that consists of rows of X."""
    seen = set()
    for model in models:
        for name, X, y in _validation_data({**model.params.per_row, **model.params.fixed}):
            if id(X) not in seen and _comes_from(data, X, y):
                warn(
                    f"{name} holds rows of X, so a fit validates on rows that it trains on or is "
                    "tested on, and its scores can be too good. Leave it out and wrap the model "
                    "in dcv.EarlyStopping, which takes validation rows from each training set."
                )
                return
            seen.add(id(X))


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


def _comes_from(data: Dataset, X: Any, y: Any) -> bool:
    """Tell whether these are the data's rows, or mostly among them."""
    # The labels give all the rows away even where the features have been transformed.
    if count_rows(y) == data.n_samples and np.array_equal(dense(y).ravel(), dense(data.y).ravel()):
        return True
    if not hasattr(X, "__getitem__") or not count_rows(X):
        return False
    ours, theirs = (per_row(rows, _hashes_of_values) for rows in (data.X, X))
    # A new row matches by chance about as often as one of the data's rows matches another.
    by_chance = pd.Series(ours).duplicated(keep=False).mean()
    return bool(np.isin(theirs, ours).mean() > (1 + by_chance) / 2)


def _hashes_of_values(rows: Any) -> Array:
    """Hash the rows as arrays, since one table may be a frame and the other not."""
    return row_hashes(rows if sparse.issparse(rows) else dense(rows))
