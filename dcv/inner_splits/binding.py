"""Binds the groups and time of a training set to a model, and makes its intercepted fits.

The work goes from the outside in. ``InnerSplits.bind`` intercepts the model's own ``fit``. When an
intercepted fit is called, ``_fit`` finds the rows that it was given, replaces the part's ``cv`` by
the splits of those rows, and intercepts the estimators directly inside it. Each fit undoes its
changes as it ends, so the fitted model holds nothing of dcv's.

HistGradientBoosting and ``TargetEncoder`` cannot take such splits as ``cv``, and have fits of their
own here.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import TargetEncoder, label_binarize
from sklearn.utils.validation import has_fit_parameter

from dcv.core.arrays import Array, IntArray
from dcv.core.dataset import Dataset
from dcv.core.model import Model
from dcv.core.parts import holders, walk
from dcv.core.rows import count_rows, dense, sliceable, take_rows
from dcv.core.splitting import takes_groups
from dcv.inner_splits import detection
from dcv.inner_splits.detection import any_needs_row_data, is_a, needs_row_data
from dcv.inner_splits.folds import InnerCV, Pairs, as_dataset, hold_out, splits_for
from dcv.inner_splits.interception import intercept, restore, temporary_attributes
from dcv.inner_splits.routing import routed_names
from dcv.inner_splits.row_data import RowData, WrapperFit


class InnerSplits:
    """Gives the parts of one estimator the groups and time of a data set. Either may be None.

    It raises a ValueError if a part needs them and cannot follow them.
    """

    def __init__(self, estimator: Any, groups: Any, time: Any) -> None:
        self._estimator, self._rows = estimator, RowData(groups, time)
        self._parts = list(walk(estimator)) if self._rows.by_name else []
        locations = [location for location, part in self._parts if needs_row_data(part, self._rows)]
        for location in locations:
            detection.check_can_follow(estimator, location, self._rows)
        self._is_needed = bool(locations)

    @classmethod
    def of(cls, model: Model, data: Dataset) -> "InnerSplits":
        return cls(model.estimator, data.groups, data.time)

    @cached_property
    def needed(self) -> dict[str, Any]:
        """The groups and the time of all the rows, by name, if a fit depends on them."""
        return self._rows.by_name if self._is_needed else {}

    def params(self) -> dict[str, Any]:
        """Return those of the groups and time that metadata routing requests for ``fit``."""
        given = self._rows.by_name
        return {name: given[name] for name in routed_names(self._estimator, "fit", given)}

    def arguments(self, rows: IntArray) -> dict[str, Any]:
        """Return the groups and time that one of dcv's estimators gets for a fit on these rows."""
        return _fit_arguments(self._estimator, self._rows.take(rows)) if self._is_needed else {}

    def bind(self, estimator: Any, rows: IntArray) -> Any:
        """Prepare an unfitted copy of the estimator for one fit on these rows, and return it."""
        if self._is_needed:
            _intercept_steps(estimator, WrapperFit("dcv", self._rows.take(rows)))
        return estimator

    def unbind(self, estimator: Any) -> None:
        """Undo ``bind`` for the parts that were not fitted. The others have undone it."""
        if self._is_needed:
            for _, part in walk(estimator):
                restore(part)

    def disregarding(self) -> list[Any]:
        """Return the parts that split without the groups or time, because the user set them to."""
        return [part for _, part in self._parts if detection.ignores_row_data(part, self._rows)]


def _intercept_steps(estimator: Any, outer: WrapperFit) -> None:
    """Intercept an estimator or, since a pipeline's steps may be fitted apart, each of those."""
    if isinstance(estimator, Pipeline):
        for position, (_, step) in enumerate(estimator.steps):
            sampler = detection.sampler_before(estimator, position)
            _intercept_steps(
                step, replace(outer, name=sampler, is_resampled=True) if sampler else outer
            )
    elif any_needs_row_data(estimator, outer.rows):
        intercept(estimator, outer, _fit)


def _fit(part: Any, method: str, outer: WrapperFit, X: Any, y: Any, params: dict[str, Any]) -> Any:
    """Stand in for ``part.method(X, y, **params)``, where the method is one that fits."""

    def call(**more: Any) -> Any:
        return getattr(part, method)(*((X,) if y is None else (X, y)), **more | params)

    is_booster = is_a(part, *detection.HISTOGRAM_BOOSTERS)
    has_validation_rows = params.get("X_val") is not None
    if is_booster and (has_validation_rows or not detection.stops_early(part, count_rows(X) or 0)):
        return call()
    if (rows := outer.row_data_of(X, y)) is None:
        raise detection.unknown_rows_error(part, outer.name)
    if detection.takes_row_data(part):
        return call(**_fit_arguments(part, rows))
    if is_booster:
        is_needed = needs_row_data(part, rows)
        return _fit_histogram_booster(part, rows, X, y, params) if is_needed else call()
    pairs = splits_for(part, rows, X, y, params)
    if isinstance(part, TargetEncoder) and method == "fit_transform" and pairs is not None:
        return _cross_fit_encoder(part, X, y, pairs)
    with (
        temporary_attributes(part, _parameters_for(part, pairs, X, params)),
        _intercepting_inside(part, rows, X, y, pairs),
    ):
        return call(groups=rows.groups) if _may_insist_on_groups(part) else call()


def _fit_arguments(part: Any, rows: RowData) -> dict[str, Any]:
    """Return the time, and the groups if any part uses them: a splitter warns of unused ones."""
    given = rows.by_name
    return {name: given[name] for name in given if name == "time" or detection.wants_groups(part)}


def _may_insist_on_groups(part: Any) -> bool:
    """Tell whether this is another library's estimator that hands ``groups`` to its splitter."""
    is_foreign = not type(part).__module__.startswith("sklearn.")
    return is_foreign and takes_groups(detection.cv_of(part)) and has_fit_parameter(part, "groups")


def _parameters_for(
    part: Any, pairs: Pairs | None, X: Any, params: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the parameters that make a part use these splits."""
    changes: dict[str, Any] = {}
    # A splitter to which the groups are routed draws the right splits by itself.
    if pairs is not None and not routed_names(part.cv, "split", params):
        changes["cv"] = InnerCV(pairs, count_rows(X) or 0)
        if is_a(part, "RidgeCV") and part.cv is None and part.scoring is None:
            changes["scoring"] = "neg_mean_squared_error"  # as in its leave-one-out, and not R²
    if is_a(part, "StackingRegressor") and part.final_estimator is None:
        from sklearn.linear_model import RidgeCV

        changes["final_estimator"] = RidgeCV()  # the default, made explicit so as to intercept it
    return changes


@contextmanager
def _intercepting_inside(
    wrapper: Any, rows: RowData, X: Any, y: Any, pairs: Pairs | None
) -> Iterator[None]:
    """Intercept the estimators directly inside a wrapper, for the length of its fit."""
    name = type(wrapper).__name__
    intercepted: list[Any] = []
    if isinstance(wrapper, Pipeline):
        _intercept_steps(wrapper, WrapperFit(name, rows, intercepted=intercepted))
    else:
        trains = [np.asarray(train) for train, _ in pairs or ()]
        outer = WrapperFit(name, rows, sliceable(X), sliceable(y), trains, intercepted)
        for part in _children_in_need(wrapper, rows):
            intercept(part, outer, _fit)
    try:
        yield
    finally:
        for part in intercepted:
            restore(part)


def _children_in_need(wrapper: Any, rows: RowData) -> list[Any]:
    """Return the estimators directly inside a wrapper that hold a part in need of the row data."""
    children = {
        location: part
        for location, part in walk(wrapper)
        if hasattr(part, "fit")
        and len(holders(wrapper, location)) == 1
        and any_needs_row_data(part, rows)
    }
    # A search fits the estimators in its grid only as parts of its own estimator.
    if any(str(location[0]).startswith(("param_", "search_spaces")) for location in children):
        return [wrapper.estimator]
    return list(children.values())


def _fit_histogram_booster(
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


def _cross_fit_encoder(encoder: Any, X: Any, y: Any, pairs: Pairs) -> Any:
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
