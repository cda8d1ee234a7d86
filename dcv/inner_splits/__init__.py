"""Makes the parts of a model that split its training rows again follow their groups and time.

The rule: a number or None as ``cv`` means what it means for the run, ``folds_for``. A splitter that
takes groups or time is given them, and any other stands as the user chose it.

``row_data`` intercepts the fit of each estimator on the way to such a part. dcv's own estimators
then get ``groups`` and ``time`` as arguments, and serve the parts inside them. Any other estimator
has its ``cv`` replaced by the splits for as long as the fit lasts.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from math import ceil
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import (
    BaseCrossValidator,
    GroupKFold,
    GroupShuffleSplit,
    PredefinedSplit,
    TimeSeriesSplit,
    TunedThresholdClassifierCV,
    check_cv,
)
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import TargetEncoder, label_binarize
from sklearn.utils.metadata_routing import MethodMapping, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from dcv.core.arrays import Array, IntArray
from dcv.core.dataset import Dataset, Target
from dcv.core.model import Model, fit_accepts
from dcv.core.parts import follow, holders, is_from, walk
from dcv.core.rows import count_rows, dense, sliceable, take_rows
from dcv.core.splitting import ShuffledFolds, folds_for, is_leave_out, is_number, takes_groups
from dcv.core.time_splits import TimeSplitter, forward
from dcv.core.timeline import Timeline
from dcv.inner_splits.row_data import RowData, Source, attach, detach, value_hashes
from dcv.scoring.metric import Metric

Pairs = list[tuple[IntArray, IntArray]]

_HISTOGRAM_BOOSTERS = "HistGradientBoostingClassifier", "HistGradientBoostingRegressor"
_AUTO_STOPPING_ROWS = 10_000  # with more rows than this, they stop early by default
_CHAINS = "ClassifierChain", "RegressorChain"
_STACKS = "StackingClassifier", "StackingRegressor"


class InnerSplits:
    """Serves one estimator with the groups and time of a data set.

    It raises a ValueError if a part of the estimator needs them and cannot follow them.
    """

    def __init__(self, estimator: Any, groups: Any, time: Any) -> None:
        self._estimator, self._rows = estimator, RowData(groups, time)
        self._needing = [
            path
            for path, part in (walk(estimator) if self._rows.by_name else ())
            if _needs(part, self._rows)
        ]
        for path in self._needing:
            _check_can_follow(estimator, path, self._rows)

    @classmethod
    def of(cls, model: Model, data: Dataset) -> "InnerSplits":
        return cls(model.estimator, data.groups, data.time)

    @cached_property
    def needed(self) -> dict[str, Any]:
        """Return the groups and the time, by name, if a fit depends on them."""
        return self._rows.by_name if self._needing else {}

    def params(self) -> dict[str, Any]:
        """Return the groups and the time as arguments of ``fit``, if routing requests them."""
        given = self._rows.by_name
        return {name: given[name] for name in _routed(self._estimator, "fit", given)}

    def arguments(self, rows: IntArray) -> dict[str, Any]:
        """Return what one of dcv's estimators would be given for a fit on these rows."""
        return _arguments_for(self._estimator, self._rows.take(rows)) if self._needing else {}

    def bind(self, estimator: Any, rows: IntArray) -> Any:
        """Prepare an unfitted copy of the estimator for one fit on these rows."""
        if self._needing:
            _serve(estimator, Source("dcv", self._rows.take(rows)))
        return estimator

    def unbind(self, estimator: Any) -> None:
        """Undo ``bind`` for the parts that were not fitted. The others have undone it."""
        for _, part in walk(estimator) if self._needing else ():
            detach(part)

    def disregarding(self) -> list[Any]:
        """Return the parts that split without the groups or time, because the user set them to."""
        rows = self._rows
        parts = walk(self._estimator) if rows.by_name else ()
        return [part for _, part in parts if _disregards(part, rows)]


class InnerCV(BaseCrossValidator):
    """Stands in for a ``cv`` during one fit, with the splits of that fit's rows."""

    def __init__(self, pairs: Pairs, n_rows: int) -> None:
        self.pairs, self.n_rows = pairs, n_rows

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return len(self.pairs)

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Any:
        if count_rows(X) != self.n_rows:
            raise ValueError(
                f"An estimator was fitted on {self.n_rows} rows and splits {count_rows(X)}, whose "
                "groups and time are not known. Give it a splitter that needs neither as cv."
            )
        return iter(self.pairs)

    def __repr__(self) -> str:
        """Explain itself, since an estimator that takes only a number shows this in its error."""
        return "<the splitter that dcv passes as cv, to follow the groups or time>"


# Which parts need the groups or the time


def cv_of(part: Any) -> Any:
    """Return an estimator's ``cv`` parameter, or None."""
    return getattr(part, "cv", None) if hasattr(part, "get_params") else None


def wants_groups(estimator: Any) -> bool:
    """Tell whether any part of an estimator would split by group, if it were given groups."""
    return any(_takes_groups(part) or _leaves_it_open(part) for _, part in walk(estimator))


def _needs(part: Any, rows: RowData) -> bool:
    if _leaves_it_open(part):
        is_small = len(next(iter(rows.by_name.values()))) <= _AUTO_STOPPING_ROWS
        is_off = _holds_out(part) and part.early_stopping == "auto" and is_small
        return not is_off and (rows.has_several_times or rows.has_shared_groups)
    by_group = rows.groups is not None and _takes_groups(part)
    return by_group or (rows.time is not None and _takes_time(part))


def _leaves_it_open(part: Any) -> bool:
    """Tell whether a part splits its rows, and the user has said at most how often or how much."""
    if _holds_out(part):
        return True
    if not (hasattr(part, "get_params") and "cv" in getattr(part, "__dict__", ())):
        return False
    if part.cv is None and (_is_a(part, *_CHAINS) or _asks_for_leave_one_out(part)):
        return False  # to a chain, None means no splits
    is_share = isinstance(part, TunedThresholdClassifierCV) and isinstance(part.cv, float)
    is_open = is_number(part.cv) or is_share or isinstance(part.cv, ShuffledFolds)
    return is_open and not isinstance(part.cv, bool) and not _wraps_only_frozen(part)


def _takes_groups(part: Any) -> bool:
    cv = cv_of(part)
    return _hold_out_of(part) in ("auto", "groups") or takes_groups(cv) or is_leave_out(cv)


def _takes_time(part: Any) -> bool:
    by_time = isinstance(cv_of(part), TimeSplitter | TimeSeriesSplit)
    return by_time or _hold_out_of(part) in ("auto", "time")


def _disregards(part: Any, rows: RowData) -> bool:
    cv = cv_of(part)
    has_splitter = hasattr(cv, "get_n_splits") and not isinstance(cv, PredefinedSplit)
    splits = has_splitter or is_leave_out(cv) or _asks_for_leave_one_out(part)
    if not (splits or _holds_out_at_random(part)) or _wraps_only_frozen(part):
        return False
    if rows.time is not None:
        return not _takes_time(part)
    return not _takes_groups(part) and rows.has_shared_groups


def _is_a(part: Any, *names: str) -> bool:
    """Test for classes of scikit-learn by name, since importing them would slow every start."""
    return any(
        c.__name__ in names and c.__module__.startswith("sklearn.") for c in type(part).__mro__
    )


def _is_ours(part: Any) -> bool:
    """Tell whether this is one of dcv's estimators, whose ``fit`` takes groups and time."""
    return is_from(part, ("dcv",)) and bool({"cv", "hold_out"} & vars(part).keys())


def _hold_out_of(part: Any) -> Any:
    return getattr(part, "hold_out", None) if is_from(part, ("dcv",)) else None


def _holds_out(part: Any) -> bool:
    """Tell whether a part may stop early on rows of its own choice, and can be given others."""
    return _is_a(part, *_HISTOGRAM_BOOSTERS) and bool(
        part.early_stopping and part.validation_fraction
    )


def _holds_out_at_random(part: Any) -> bool:
    """Tell whether a part was set to stop early, and cannot be given the rows to stop on."""
    given = getattr(part, "__dict__", {})
    if "validation_fraction" not in given or _is_a(part, *_HISTOGRAM_BOOSTERS):
        return False
    return bool(given.get("early_stopping", given.get("n_iter_no_change")))


def _asks_for_leave_one_out(part: Any) -> bool:
    """Tell whether a ridge has an option that works only with its built-in leave-one-out."""
    given = getattr(part, "__dict__", {})
    options = "alpha_per_target", "store_cv_results", "store_cv_values"
    return any(given.get(name) is True for name in options)


def _wraps_only_frozen(part: Any) -> bool:
    """Tell whether nothing learns from a part's training sets, so that they cannot leak."""
    if _is_a(part, *_STACKS):
        return all(isinstance(member, FrozenEstimator | str) for _, member in part.estimators)
    return isinstance(getattr(part, "estimator", None), FrozenEstimator)


# What cannot be served


def _check_can_follow(estimator: Any, path: Any, rows: RowData) -> None:
    part = follow(estimator, path)
    if rows.time is not None and _leaves_it_open(part) and (remedy := _needs_every_row(part)):
        raise ValueError(
            f"{type(part).__name__} needs a held-out prediction for every row, so its folds cannot "
            f"go forward in time, and would train on the future. {remedy}, or give it a splitter "
            "as cv to accept that."
        )
    for depth in range(len(path) - 1) if not _holds_out(part) else ():
        holder = follow(estimator, path[:depth])
        if isinstance(holder, Pipeline) and (sampler := _sampler_before(holder, path[depth + 1])):
            raise _unknown_rows(part, sampler)


def _needs_every_row(part: Any) -> str | None:
    """If a part's test sets must cover its rows, say what to use instead."""
    if _is_a(part, *_STACKS):
        return "Use dcv.StackingClassifier or dcv.StackingRegressor"
    if _is_a(part, *_CHAINS):
        return "Pass cv=None"
    return "Pass ensemble=True" if getattr(part, "ensemble", None) is False else None


def _sampler_before(pipeline: Any, position: int) -> str | None:
    samplers = [step for _, step in pipeline.steps[:position] if hasattr(step, "fit_resample")]
    return type(samplers[0]).__name__ if samplers else None


def _unknown_rows(part: Any, holder: str) -> ValueError:
    remedy = "pass early_stopping=False" if _holds_out(part) else "give it a splitter as cv"
    return ValueError(
        f"{type(part).__name__} splits its rows again, and cannot follow their groups or time, "
        f"since {holder} changes the rows. Nest them the other way round, with {holder} inside a "
        f"search or dcv.EarlyStopping; or {remedy} to go without."
    )


# One fit


def _serve(estimator: Any, source: Source) -> None:
    """Intercept an estimator's fit. A pipeline is opened, since its steps may be fitted apart."""
    if not isinstance(estimator, Pipeline):
        if _needs_any(estimator, source.rows):
            attach(estimator, source, _fit)
        return
    for position, (_, step) in enumerate(estimator.steps):
        sampler = _sampler_before(estimator, position)
        _serve(step, replace(source, holder=sampler, is_resampled=True) if sampler else source)


def _needs_any(value: Any, rows: RowData) -> bool:
    return any(_needs(part, rows) for _, part in walk(value))


def _fit(part: Any, method: str, source: Source, X: Any, y: Any, params: dict[str, Any]) -> Any:
    """Make an intercepted fit."""

    def call(**more: Any) -> Any:
        return getattr(part, method)(*((X,) if y is None else (X, y)), **more | params)

    if _is_a(part, *_HISTOGRAM_BOOSTERS) and not _will_hold_out(part, X, params):
        return call()
    if (rows := source.rows_of(X, y)) is None:
        raise _unknown_rows(part, source.holder)
    if _is_ours(part):
        return call(**_arguments_for(part, rows))
    if _holds_out(part):
        return _fit_stopping(part, rows, X, y, params) if _needs(part, rows) else call()
    pairs = _splits_of(part, rows, X, y, params)
    if isinstance(part, TargetEncoder) and method == "fit_transform" and pairs is not None:
        return _cross_fitted(part, X, y, pairs)
    # Another library's estimator may insist on the groups that it would hand to its splitter.
    is_foreign = not type(part).__module__.startswith("sklearn.")
    names_groups = is_foreign and takes_groups(cv_of(part)) and has_fit_parameter(part, "groups")
    with _settings(part, _changes(part, pairs, X, params)), _serving_parts(part, rows, X, y, pairs):
        return call(groups=rows.groups) if names_groups else call()


def _arguments_for(part: Any, rows: RowData) -> dict[str, Any]:
    """Leave out groups that nothing uses, of which a splitter would warn."""
    return {n: values for n, values in rows.by_name.items() if n == "time" or wants_groups(part)}


@contextmanager
def _serving_parts(part: Any, rows: RowData, X: Any, y: Any, pairs: Pairs | None) -> Iterator[None]:
    name = type(part).__name__
    if isinstance(part, Pipeline):
        _serve(part, source := Source(name, rows, attached=[]))
    else:
        subsets = [np.asarray(train) for train, _ in pairs or ()]
        source = Source(name, rows, sliceable(X), sliceable(y), subsets, attached=[])
        for inner in _parts_to_serve(part, rows):
            attach(inner, source, _fit)
    try:
        yield
    finally:
        source.release()


def _parts_to_serve(holder: Any, rows: RowData) -> list[Any]:
    """Return the estimators directly inside another that need the groups or time."""
    found = [(path, p) for path, p in walk(holder) if path and hasattr(p, "fit")]
    direct = [(path, p) for path, p in found if len(holders(holder, path)) == 1]
    needing = [(path, p) for path, p in direct if _needs_any(p, rows)]
    # A search puts the values of its grid into its estimator.
    if any(str(path[0]).startswith(("param_", "search_spaces")) for path, _ in needing):
        return [holder.estimator]
    return [p for _, p in needing]


@contextmanager
def _settings(part: Any, changes: Mapping[str, Any]) -> Iterator[None]:
    """Change parameters for the length of a fit, so that the model can be fitted on other rows."""
    own = {name: getattr(part, name) for name in changes}
    vars(part).update(changes)
    try:
        yield
    finally:
        vars(part).update(own)


def _changes(part: Any, pairs: Pairs | None, X: Any, params: Mapping[str, Any]) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    if pairs is not None and not _routed(part.cv, "split", params):  # or else it serves itself
        changes["cv"] = InnerCV(pairs, count_rows(X) or 0)
        if _is_a(part, "RidgeCV") and part.cv is None and part.scoring is None:
            changes["scoring"] = "neg_mean_squared_error"  # as its leave-one-out, and not R²
    if _is_a(part, "StackingRegressor") and part.final_estimator is None:
        from sklearn.linear_model import RidgeCV

        changes["final_estimator"] = RidgeCV()  # its default, which splits too
    return changes


def _splits_of(part: Any, rows: RowData, X: Any, y: Any, params: Mapping[str, Any]) -> Pairs | None:
    """Return the splits that a part is to use, or None if it makes none or can be left to it."""
    cv = cv_of(part)
    if _leaves_it_open(part):
        if not _needs(part, rows):
            return None
        data = _dataset(part, rows, X, y)
        if isinstance(cv, float):
            return [_held_out(data, cv, getattr(part, "random_state", 0))]
        return _usable_folds(part, cv.n_splits if isinstance(cv, ShuffledFolds) else cv, data)
    if isinstance(cv, Sequence) and not isinstance(cv, str):
        return list(check_cv(cv).split())
    if not hasattr(cv, "get_n_splits"):
        return None
    if routed := _routed(cv, "split", params):
        return list(cv.split(X, y, **{name: params[name] for name in routed}))
    if rows.time is not None and _takes_time(part):
        return list(forward(cv).split(X, y, time=rows.time))
    return list(cv.split(X, y, groups=rows.groups) if takes_groups(cv) else cv.split(X, y))


def _dataset(part: Any, rows: RowData, X: Any, y: Any) -> Dataset:
    # A selector is no classifier, but stratifies for one.
    has_classes = any(
        hasattr(each, "__sklearn_tags__") and is_classifier(each)
        for each in (part, getattr(part, "estimator", None))
    )
    target = Target(y, "classification" if has_classes else "other")
    time = rows.time if rows.has_several_times else None
    return Dataset(X, target, count_rows(X) or 0, rows.groups, time=time)


def _usable_folds(part: Any, number: int | None, data: Dataset) -> Pairs:
    """Return folds whose test sets have as many different values of y as the part needs.

    On a test set of one group with one value, every candidate ties and a calibration is flat.
    """
    pairs, wanted = _folds(number, data), _values_needed(part, data)
    if wanted < 2:
        return pairs
    values = value_hashes(dense(data.y).reshape(data.n_samples, -1))
    wanted = min(wanted, len(np.unique(values)))

    def fewest(folds: Pairs) -> int:
        return min(wanted, *(len(np.unique(values[test])) for _, test in folds))

    if data.time is not None:
        return [pair for pair in pairs if fewest([pair]) == wanted] or pairs
    if fewest(pairs) < wanted:
        pairs = max([pairs, *(_folds(n, data) for n in range(len(pairs) - 1, 1, -1))], key=fewest)
    if fewest(pairs) < min(wanted, 2):
        raise ValueError(
            f"{type(part).__name__} needs different values of y in each of its test sets, and the "
            "groups of this training set are too few for that. Use dcv's searches or dcv.finalize, "
            "which pool the folds, or a metric such as accuracy or neg_mean_squared_error."
        )
    return pairs


def _values_needed(part: Any, data: Dataset) -> int:
    """Count the values of y that a test set must have, for what a part does with each one."""
    target, by_group = data.target, data.time is None
    if data.y is None:
        return 1
    every = len(target.classes) if target.is_single_label else 2
    if _is_a(part, "CalibratedClassifierCV"):
        return every if by_group and part.ensemble else 1
    if not hasattr(part, "scoring") or (_is_a(part, "RidgeCV") and not (part.cv or part.scoring)):
        return 1
    scoring = part.scoring
    if isinstance(scoring, Mapping | list | tuple | set):
        if not isinstance(name := getattr(part, "refit", None), str):
            return 1
        scoring = scoring.get(name) if isinstance(scoring, Mapping) else name
    try:
        info = Metric.of(scoring).for_estimator(getattr(part, "estimator", part)).info
    except (TypeError, ValueError):  # another library's name, or for the part to complain of
        return 1
    if info.on_one_row == "undefined":
        return every
    return 2 if by_group and target.has_classes and info.on_one_row == "altered" else 1


def _folds(number: int | None, data: Dataset) -> Pairs:
    """Return that many folds, or as many as a short training set has room for."""
    if data.time is None:
        return list(folds_for(number, data, is_inner=True).split(data.X, data.y, data.groups))
    for count in range(5 if number is None else number, 1, -1):
        with suppress(ValueError):
            return list(folds_for(count, data, is_inner=True).split(data.X, time=data.time))
    return [_held_out(data, 1, None)]  # the latest time alone


def _held_out(data: Dataset, size: float, seed: Any) -> tuple[IntArray, IntArray]:
    """Hold out a share or a number of the rows: the latest, or else whole groups."""
    share = size / data.n_samples if isinstance(size, Integral) else size
    if (time := data.time) is None:
        splitter = GroupShuffleSplit(1, test_size=share, random_state=seed)
        train, valid = next(splitter.split(data.groups, groups=data.groups))
        return train, valid
    first = max(int(np.sort(time.ranks)[-ceil(share * data.n_samples)]), 1)
    if not (stop := time.training_stop(first)):
        raise ValueError(
            f"The {len(time.moments)} times of a training set leave no room for a split inside "
            "the model that goes forward and keeps the gap. Train on more time."
        )
    return time.rows_between(0, stop), time.rows_between(first, len(time.moments))


def _will_hold_out(booster: Any, X: Any, params: Mapping[str, Any]) -> bool:
    is_off = booster.early_stopping == "auto" and (count_rows(X) or 0) <= _AUTO_STOPPING_ROWS
    return _holds_out(booster) and not is_off and params.get("X_val") is None


def _fit_stopping(booster: Any, rows: RowData, X: Any, y: Any, params: Mapping[str, Any]) -> Any:
    """Fit a HistGradientBoosting model, with validation rows in place of its random ones."""
    if not has_fit_parameter(booster, "X_val"):
        raise ValueError(
            f"{type(booster).__name__} would stop early on random rows, and can follow groups or "
            "time only from scikit-learn 1.7 on. Upgrade, or pass early_stopping=False."
        )
    data = _dataset(booster, rows, X, y)
    train, valid = _held_out(data, booster.validation_fraction, booster.random_state)
    if data.target.has_classes:
        valid = valid[np.isin(data.target.values[valid], data.target.values[train])]
    parts = {"X": X, "y": y, "sample_weight": params.get("sample_weight")}
    validation = {f"{name}_val": take_rows(values, valid) for name, values in parts.items()}
    with _settings(booster, {"early_stopping": True}):
        return booster.fit(*(take_rows(values, train) for values in parts.values()), **validation)


def _cross_fitted(encoder: Any, X: Any, y: Any, pairs: Pairs) -> Any:
    """Do as ``TargetEncoder.fit_transform`` does, but with splits that need not test every row.

    The rows that none tests, which are the earliest, get their mean target for every category.
    """
    own = encoder.fit(X, y).transform(X)
    target = dense(y).reshape(-1, 1)
    if encoder.target_type_ != "continuous":
        target = label_binarize(target, classes=encoder.classes_)
    settings = {"categories": encoder.categories, "smooth": encoder.smooth}
    plain = TargetEncoder(target_type="continuous", **settings).set_output(transform="default")
    values: Array = np.empty((len(target), encoder.n_features_in_, target.shape[1]))
    untested = np.setdiff1d(np.arange(len(target)), np.concatenate([test for _, test in pairs]))
    values[untested] = target[untested].mean(axis=0) if len(untested) else 0
    for train, test in pairs:
        seen, unseen = take_rows(X, train), take_rows(X, test)
        for output, column in enumerate(target.T):
            values[test, :, output] = clone(plain).fit(seen, column[train]).transform(unseen)
    values = values.reshape(len(target), -1)
    if isinstance(own, np.ndarray):
        return values
    columns = dict(zip(own.columns, values.T, strict=True))
    return own.assign(**columns) if hasattr(own, "assign") else type(own)(columns)


# Metadata routing


def _routed(consumer: Any, method: str, given: Mapping[str, Any]) -> list[str]:
    """Return the names among ``given`` that metadata routing, if it is on, takes to a method."""
    if not (given and get_config()["enable_metadata_routing"]):
        return []
    return sorted(get_routing_for_object(consumer).consumes(method, list(given)))


def ask_for_row_data(router: Any, estimator: Any) -> None:
    """Have a router ask for ``time``, and for ``groups`` if a part of the estimator uses them."""
    mapping = MethodMapping().add(caller="fit", callee="split")
    router.add(time=TimeSplitter(), method_mapping=mapping)
    router.add(groups=GroupKFold() if wants_groups(estimator) else None, method_mapping=mapping)


def without_time(params: Mapping[str, Any], cv: Any, estimator: Any) -> tuple[dict[str, Any], Any]:
    """Take ``time`` out of the arguments of a fit, unless it is an argument of the estimator."""
    rest = dict(params)
    is_ours = isinstance(params.get("time"), Timeline) or isinstance(cv, TimeSplitter)
    if "time" in rest and (is_ours or not any(_has_own_time(part) for _, part in walk(estimator))):
        return rest, rest.pop("time")
    return rest, None


def _has_own_time(part: Any) -> bool:
    passes_on = isinstance(part, Pipeline) or type(part).__module__.startswith(("sklearn.", "dcv."))
    return hasattr(part, "fit") and not passes_on and fit_accepts(part, "time")
