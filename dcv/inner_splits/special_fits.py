"""Fits the two estimators that split their rows, and cannot take dcv's splits as ``cv``."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.preprocessing import TargetEncoder, label_binarize
from sklearn.utils.validation import has_fit_parameter

from dcv.core.arrays import Array
from dcv.core.rows import dense, take_rows
from dcv.inner_splits.folds import Pairs, as_dataset, hold_out
from dcv.inner_splits.interception import temporary_attributes
from dcv.inner_splits.row_data import RowData


def fit_histogram_booster(
    booster: Any, rows: RowData, X: Any, y: Any, params: Mapping[str, Any]
) -> Any:
    """Fit a HistGradientBoosting model, which stops on whole groups or on the latest rows."""
    if not has_fit_parameter(booster, "X_val"):
        raise ValueError(
            f"{type(booster).__name__} would stop early on random rows, and can follow groups or "
            "time only from scikit-learn 1.7 on. Upgrade, or pass early_stopping=False."
        )
    data = as_dataset(booster, rows, X, y)
    train, valid = hold_out(data, booster.validation_fraction, booster.random_state)
    if data.target.has_classes:
        valid = valid[np.isin(data.target.values[valid], data.target.values[train])]
    given = {"X": X, "y": y, "sample_weight": params.get("sample_weight")}
    validation = {f"{name}_val": take_rows(values, valid) for name, values in given.items()}
    # With "auto", the fewer training rows might now be too few to stop early.
    with temporary_attributes(booster, {"early_stopping": True}):
        return booster.fit(*(take_rows(values, train) for values in given.values()), **validation)


def cross_fit_encoder(encoder: Any, X: Any, y: Any, pairs: Pairs) -> Any:
    """Do as ``TargetEncoder.fit_transform`` does, but with splits that need not test every row.

    The rows that none tests, which are the earliest, get their mean target for every category.
    """
    template = encoder.fit(X, y).transform(X)  # an array or a frame, as ``set_output`` has it
    target = dense(y).reshape(-1, 1)
    if encoder.target_type_ != "continuous":
        target = label_binarize(target, classes=encoder.classes_)
    settings = {"categories": encoder.categories, "smooth": encoder.smooth}
    plain = TargetEncoder(target_type="continuous", **settings).set_output(transform="default")
    values: Array = np.empty((len(target), encoder.n_features_in_, target.shape[1]))
    untested = np.setdiff1d(np.arange(len(target)), np.concatenate([test for _, test in pairs]))
    values[untested] = target[untested].mean(axis=0) if len(untested) else 0
    for train, test in pairs:
        X_train, X_test = take_rows(X, train), take_rows(X, test)
        for output, column in enumerate(target.T):
            values[test, :, output] = clone(plain).fit(X_train, column[train]).transform(X_test)
    values = values.reshape(len(target), -1)
    if isinstance(template, np.ndarray):
        return values
    columns = dict(zip(template.columns, values.T, strict=True))
    return template.assign(**columns) if hasattr(template, "assign") else type(template)(columns)
