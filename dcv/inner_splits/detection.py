"""Tells which parts of a model split their rows, and whether they need the groups or the time.

A part that splits is of one of three kinds. It leaves the splits open, as ``cv=5`` does; or it has
a splitter that takes groups or time; or the user chose a way that ignores them, such as ``KFold``.
The first two need the groups or time, and the third earns a warning.
"""

from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import PredefinedSplit, TimeSeriesSplit, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline

from dcv.core.parts import Location, follow, is_from, walk
from dcv.core.splitting import ShuffledFolds, is_number, is_split_name, takes_groups
from dcv.core.time_splits import TimeSplitter
from dcv.inner_splits.row_data import RowData

HISTOGRAM_BOOSTERS = "HistGradientBoostingClassifier", "HistGradientBoostingRegressor"
_AUTO_STOPPING_ROWS = 10_000  # on more rows than this, they stop early by default
_CHAINS = "ClassifierChain", "RegressorChain"
_STACKS = "StackingClassifier", "StackingRegressor"


def needs_row_data(part: Any, rows: RowData) -> bool:
    """Tell whether this part's own splits depend on the groups or time of these rows."""
    if leaves_splits_open(part):
        if is_a(part, *HISTOGRAM_BOOSTERS) and not stops_early(part, rows.n_rows):
            return False
        return rows.has_several_times or rows.has_shared_groups
    by_group = rows.groups is not None and _splits_by_group(part)
    return by_group or (rows.time is not None and splits_by_time(part))


def any_needs_row_data(estimator: Any, rows: RowData) -> bool:
    return any(needs_row_data(part, rows) for _, part in walk(estimator))


def wants_groups(estimator: Any) -> bool:
    """Tell whether any part of an estimator would split by group, if it were given groups."""
    return any(_splits_by_group(part) or leaves_splits_open(part) for _, part in walk(estimator))


def ignores_row_data(part: Any, rows: RowData) -> bool:
    """Tell whether the user set this part to split in a way that ignores the groups or time."""
    cv = cv_of(part)
    has_splitter = hasattr(cv, "get_n_splits") and not isinstance(cv, PredefinedSplit)
    splits = has_splitter or is_split_name(cv) or _needs_builtin_leave_one_out(part)
    if not (splits or _stops_on_random_rows(part)) or _wraps_only_frozen(part):
        return False
    if rows.time is not None:
        return not splits_by_time(part)
    return not _splits_by_group(part) and rows.has_shared_groups


def leaves_splits_open(part: Any) -> bool:
    """Tell whether a part splits its rows, and the user has set at most a number or a share."""
    if is_a(part, *HISTOGRAM_BOOSTERS):
        return bool(part.early_stopping and part.validation_fraction)
    if not (hasattr(part, "get_params") and "cv" in _attributes(part)):
        return False
    if part.cv is None and (is_a(part, *_CHAINS) or _needs_builtin_leave_one_out(part)):
        return False  # to a chain, None means no splits
    is_share = isinstance(part, TunedThresholdClassifierCV) and isinstance(part.cv, float)
    is_open = is_number(part.cv) or is_share or isinstance(part.cv, ShuffledFolds)
    return is_open and not isinstance(part.cv, bool) and not _wraps_only_frozen(part)


def stops_early(booster: Any, n_rows: int) -> bool:
    """Tell whether a HistGradientBoosting model would hold out some of this many rows."""
    is_off = booster.early_stopping == "auto" and n_rows <= _AUTO_STOPPING_ROWS
    return leaves_splits_open(booster) and not is_off


def splits_by_time(part: Any) -> bool:
    by_time = isinstance(cv_of(part), TimeSplitter | TimeSeriesSplit)
    return by_time or _hold_out_of(part) in ("auto", "time")


def _splits_by_group(part: Any) -> bool:
    cv = cv_of(part)
    return _hold_out_of(part) in ("auto", "groups") or takes_groups(cv) or is_split_name(cv)


def cv_of(part: Any) -> Any:
    """Return an estimator's ``cv`` parameter, or None."""
    return getattr(part, "cv", None) if hasattr(part, "get_params") else None


def is_a(part: Any, *names: str) -> bool:
    """Test for classes of scikit-learn by name, since importing them would slow every start."""
    return any(
        c.__name__ in names and c.__module__.startswith("sklearn.") for c in type(part).__mro__
    )


def takes_row_data(part: Any) -> bool:
    """Tell whether this is one of dcv's estimators, whose ``fit`` takes groups and time."""
    return is_from(part, ("dcv",)) and bool({"cv", "hold_out"} & vars(part).keys())


def _hold_out_of(part: Any) -> Any:
    """Return the ``hold_out`` of an ``EarlyStopping``, or None for any other part."""
    return getattr(part, "hold_out", None) if is_from(part, ("dcv",)) else None


def _stops_on_random_rows(part: Any) -> bool:
    """Tell whether a part, such as an MLP, was set to stop early and takes no validation rows."""
    given = _attributes(part)
    if "validation_fraction" not in given or is_a(part, *HISTOGRAM_BOOSTERS):
        return False
    return bool(given.get("early_stopping", given.get("n_iter_no_change")))


def _needs_builtin_leave_one_out(part: Any) -> bool:
    """Tell whether a ``RidgeCV`` has an option that works only with ``cv=None``."""
    options = "alpha_per_target", "store_cv_results", "store_cv_values"
    return any(_attributes(part).get(name) is True for name in options)


def _wraps_only_frozen(part: Any) -> bool:
    """Tell whether nothing learns from a part's training sets, so that they cannot leak."""
    if is_a(part, *_STACKS):
        return all(isinstance(member, FrozenEstimator | str) for _, member in part.estimators)
    return isinstance(getattr(part, "estimator", None), FrozenEstimator)


def _attributes(part: Any) -> dict[str, Any]:
    """Return a part's own attributes, without any that it forwards from an estimator inside it."""
    return getattr(part, "__dict__", {})


def check_can_follow(estimator: Any, location: Location, rows: RowData) -> None:
    """Raise, before any fit, if the part at ``location`` cannot follow the groups or time."""
    part = follow(estimator, location)
    if rows.time is not None and leaves_splits_open(part) and (remedy := _time_remedy(part)):
        raise ValueError(
            f"{type(part).__name__} needs a held-out prediction for every row, so its folds cannot "
            f"go forward in time, and would train on the future. {remedy}, or give it a splitter "
            "as cv to accept that."
        )
    if is_a(part, *HISTOGRAM_BOOSTERS):
        return  # only the size of the resampled rows will show whether it stops early
    for depth in range(len(location) - 1):
        holder = follow(estimator, location[:depth])
        # Below a pipeline, a location goes on with "steps" and then the step's position.
        if isinstance(holder, Pipeline) and (
            sampler := sampler_before(holder, int(location[depth + 1]))
        ):
            raise unknown_rows_error(part, sampler)


def _time_remedy(part: Any) -> str | None:
    """If a part's test sets must cover all its rows, as forward folds do not, name a remedy."""
    if is_a(part, *_STACKS):
        return "Use dcv.StackingClassifier or dcv.StackingRegressor"
    if is_a(part, *_CHAINS):
        return "Pass cv=None"
    return "Pass ensemble=True" if getattr(part, "ensemble", None) is False else None


def sampler_before(pipeline: Any, position: int) -> str | None:
    """Return the class name of the first step before ``position`` that resamples, if any."""
    samplers = [step for _, step in pipeline.steps[:position] if hasattr(step, "fit_resample")]
    return type(samplers[0]).__name__ if samplers else None


def unknown_rows_error(part: Any, wrapper: str) -> ValueError:
    is_booster = is_a(part, *HISTOGRAM_BOOSTERS)
    remedy = "pass early_stopping=False" if is_booster else "give it a splitter as cv"
    return ValueError(
        f"{type(part).__name__} splits its rows again, and cannot follow their groups or time, "
        f"since {wrapper} changes the rows. Nest them the other way round, with {wrapper} inside a "
        f"search or dcv.EarlyStopping; or {remedy} to go without."
    )
