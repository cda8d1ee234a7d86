"""Gives the training rows' groups and time to the parts of a model that split those rows again.

A part is reached in the first of three ways that applies:

1. As an argument of ``fit``, if the part takes one and lies only in pipelines. dcv's searches,
   stacks and ``EarlyStopping`` take it, and serve the parts inside them in turn. The time also
   passes through scikit-learn's searches, which keep the groups for themselves.
2. Through its ``cv``, which is replaced during the fit by an ``InnerCV`` that holds them.
   This needs the part to be fitted on the very rows that the model is fitted on.
3. By scikit-learn's metadata routing, which is turned on for the fit if need be.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from numbers import Integral
from typing import Any, ClassVar

from sklearn import config_context, get_config
from sklearn.model_selection import BaseCrossValidator, PredefinedSplit, TimeSeriesSplit
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MethodMapping, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from dcv.core.arrays import IntArray
from dcv.core.dataset import Dataset
from dcv.core.model import Model, fit_accepts
from dcv.core.rows import count_rows, take_rows
from dcv.core.splitting import is_leave_out, needs_groups, takes_groups
from dcv.core.time_splits import TimeSplitter, forward
from dcv.core.timeline import Timeline
from dcv.fitting.cloning import Path, follow, walk

# These fit each of their parts on all the rows that they are given, in the same order.
_KEEP_ROWS = {
    "ColumnTransformer",
    "FeatureUnion",
    "FixedThresholdClassifier",
    "MultiOutputClassifier",
    "MultiOutputRegressor",
    "OneVsRestClassifier",
    "OutputCodeClassifier",
    "RFE",
    "SelectFromModel",
    "TransformedTargetRegressor",
    "VotingClassifier",
    "VotingRegressor",
}
_NEED_PARTITIONS = {
    "ClassifierChain",
    "RegressorChain",
    "StackingClassifier",
    "StackingRegressor",
    "TargetEncoder",
}


class InnerCV(BaseCrossValidator):
    """Stands in for a ``cv``, and gives it the groups or the time of the rows that it splits."""

    # A routed ``time`` that the original would have taken must still have somewhere to go.
    __metadata_request__split: ClassVar[dict[str, bool]] = {"groups": True, "time": True}

    def __init__(self, cv: Any, name: str, values: Any) -> None:
        self.cv, self.name, self.values = cv, name, values

    def get_n_splits(
        self, X: Any = None, y: Any = None, groups: Any = None, time: Any = None
    ) -> int:
        return int(self._call("get_n_splits", X, y, groups))

    def split(self, X: Any, y: Any = None, groups: Any = None, time: Any = None) -> Any:
        if groups is None and count_rows(X) != count_rows(self.values):
            raise ValueError(
                f"{self.cv!r} was to split {count_rows(self.values)} training rows, and got "
                f"{count_rows(X)}. Put it before the step that adds or drops rows."
            )
        return self._call("split", X, y, groups)

    def _call(self, method: str, X: Any, y: Any, groups: Any) -> Any:
        if self.name == "time":
            return getattr(forward(self.cv), method)(X, y, time=self.values)
        return getattr(self.cv, method)(X, y, groups=self.values if groups is None else groups)

    def __repr__(self) -> str:
        return repr(self.cv)


class InnerSplits:
    """Works out how the groups and the time reach each part of an estimator that wants them.

    Attributes
    ----------
    arguments : dict
        The arguments of ``fit`` that are to be passed, each with "groups" or "time".
    bound : dict
        The paths of the parts whose ``cv`` is replaced by an ``InnerCV``, each with the same.
    unreached : list of (holder, part)
        The parts that the groups do not reach, each with the estimator that is in the way.
    blind : list of parts
        The parts whose ``cv`` takes no groups, and so cuts through them.
    timeless : list of parts
        The parts that split without the time, because it cannot reach them or they take none.
    """

    def __init__(self, estimator: Any, groups: Any, time: Any, given: Iterable[str] = ()) -> None:
        """Inspect the estimator. ``given`` names the other arguments that its ``fit`` gets."""
        self._estimator, self._values = estimator, {"groups": groups, "time": time}
        self._needs_routing = False
        self.arguments: dict[str, str] = {}
        self.bound: dict[Path, str] = {}
        self.unreached: list[tuple[Any, Any]] = []
        self.blind: list[Any] = []
        self.timeless: list[Any] = []
        for path, part in walk(estimator) if groups is not None or time is not None else ():
            if groups is not None:
                self._give_groups(path, part)
            if time is not None:
                self._give_time(path, part)
        is_routing = get_config()["enable_metadata_routing"]
        would_fail = any(needs_groups(cv_of(part)) for _, part in self.unreached)
        # Routing changes how other arguments are named and passed, so it is not forced on them.
        if is_routing or (would_fail and set(given) <= self._values.keys()):
            self._route(is_routing)

    @classmethod
    def of(cls, model: Model, data: Dataset) -> "InnerSplits":
        return cls(model.estimator, data.groups, data.time, model.params.names)

    def params(self) -> dict[str, Any]:
        """Return the arguments of ``fit`` that carry the groups and the time of all the rows."""
        return {argument: self._values[name] for argument, name in self.arguments.items()}

    def bound_values(self) -> list[Any]:
        """Return the groups or the time that each ``InnerCV`` takes its rows' from."""
        return [self._values[name] for name in self.bound.values()]

    def bind(self, estimator: Any, rows: IntArray) -> Any:
        """Prepare an unfitted copy of the estimator for a fit on these rows."""
        for path, name in self.bound.items():
            part = follow(estimator, path)
            part.cv = InnerCV(part.cv, name, take_rows(self._values[name], rows))
        return estimator

    def unbind(self, fitted: Any) -> None:
        """Give a fitted copy its own splitters back, so that it can be fitted on other rows."""
        for path in self.bound:
            part = follow(fitted, path)
            part.cv = part.cv.cv if isinstance(part.cv, InnerCV) else part.cv

    def routing(self) -> AbstractContextManager[Any]:
        """Return the context in which to call ``fit``."""
        if self._needs_routing:
            return config_context(enable_metadata_routing=True)  # type: ignore[no-any-return]
        return nullcontext()

    def _give_groups(self, path: Path, part: Any) -> None:
        if _wants_groups(part) and (holder := self._reach("groups", path, part)) is not None:
            self.unreached.append((holder, part))
        if _ignores_groups(part):
            self.blind.append(part)

    def _give_time(self, path: Path, part: Any) -> None:
        if _ignores_time(part):
            self.timeless.append(part)
        is_wanted = _is_ours(part) or _wants_time(part)
        if is_wanted and self._reach("time", path, part) is not None:
            self.timeless.append(part)

    def _reach(self, name: str, path: Path, part: Any) -> Any:
        """Find the way to a part. Return the estimator that blocks it, or None if there is one."""
        layers = list(_layers(self._estimator, path))
        prefix = ""
        for holder, keys in [*layers, (part, path[len(path) :])]:
            if _is_ours(holder) or (holder is part and name == "groups" and _takes_groups(part)):
                self.arguments[prefix + name] = name
                return None
            if isinstance(holder, Pipeline) and _keeps_rows(holder, keys):
                prefix += f"{holder.steps[int(keys[1])][0]}__"
            elif not (name == "time" and _slices_arguments(holder, keys)):
                break
        in_the_way = [holder for holder, keys in layers if not _keeps_rows(holder, keys)]
        if in_the_way or _is_ours(part):
            return [*in_the_way, *(h for h, _ in layers if not isinstance(h, Pipeline))][0]
        self.bound[path] = name
        return None

    def _route(self, is_routing: bool) -> None:
        given = [name for name, values in self._values.items() if values is not None]
        with config_context(enable_metadata_routing=True):
            names = given and get_routing_for_object(self._estimator).consumes("fit", given)
        if names or is_routing:
            self.arguments = {name: name for name in sorted(names)}
            self._needs_routing = not is_routing
        if "groups" in names:
            self.unreached = []


def without_time(params: Mapping[str, Any], cv: Any, estimator: Any) -> tuple[dict[str, Any], Any]:
    """Take ``time`` out of the arguments of a fit, unless it is an argument of the estimator."""
    rest = dict(params)
    is_ours = isinstance(params.get("time"), Timeline) or isinstance(cv, TimeSplitter)
    if "time" in rest and (is_ours or not any(_has_own_time(part) for _, part in walk(estimator))):
        return rest, rest.pop("time")
    return rest, None


def add_time(router: Any) -> None:
    """Have an estimator's router ask for ``time``, so that a pipeline around it passes it on."""
    router.add(
        time=TimeSplitter(), method_mapping=MethodMapping().add(caller="fit", callee="split")
    )


def _has_own_time(part: Any) -> bool:
    passes_on = isinstance(part, Pipeline) or type(part).__module__.startswith(("sklearn.", "dcv."))
    return hasattr(part, "fit") and not passes_on and fit_accepts(part, "time")


def cv_of(part: Any) -> Any:
    """Return an estimator's ``cv`` parameter, or None."""
    return getattr(part, "cv", None) if hasattr(part, "get_params") else None


def wants_groups(estimator: Any) -> bool:
    """Tell whether any part of an estimator would split by group, if it were given groups."""
    return any(_wants_groups(part) for _, part in walk(estimator))


def _wants_groups(part: Any) -> bool:
    cv = cv_of(part)
    return bool(getattr(part, "_splits_by_group", False)) or takes_groups(cv) or is_leave_out(cv)


def _ignores_groups(part: Any) -> bool:
    cv = cv_of(part)
    if hasattr(cv, "get_n_splits"):
        return not takes_groups(cv) and not isinstance(cv, PredefinedSplit)
    return _has_folds(part) and not getattr(part, "_folds_follow_groups", False)


def _is_ours(part: Any) -> bool:
    """Tell whether this is one of dcv's estimators, whose ``fit`` takes groups and time."""
    return hasattr(type(part), "_splits_by_group")


def _wants_time(part: Any) -> bool:
    cv = cv_of(part)
    if isinstance(cv, TimeSplitter | TimeSeriesSplit):
        return True
    if not _has_folds(part) or getattr(part, "ensemble", True) is False:
        return False
    # The first must predict every row, which forward splits do not. To a ridge, None is algebra.
    name = type(part).__name__
    needs_partition = name in _NEED_PARTITIONS and not _is_ours(part)
    return not (needs_partition or (cv is None and name.startswith("Ridge")))


def _ignores_time(part: Any) -> bool:
    cv = cv_of(part)
    has_splitter = hasattr(cv, "get_n_splits") and not isinstance(cv, PredefinedSplit)
    return (has_splitter or _has_folds(part) or is_leave_out(cv)) and not _wants_time(part)


def _has_folds(part: Any) -> bool:
    """Tell whether a part's ``cv`` is a number, or None for its default splits."""
    if not (hasattr(part, "cv") and hasattr(part, "get_params")):
        return False
    is_chain = type(part).__name__.endswith("Chain")  # to which None means no splits
    return isinstance(part.cv, Integral) or (part.cv is None and not is_chain)


def _slices_arguments(holder: Any, keys: Any) -> bool:
    return isinstance(holder, BaseSearchCV) and keys[:1] == ("estimator",)


def _takes_groups(part: Any) -> bool:
    if get_config()["enable_metadata_routing"]:
        return False
    return isinstance(part, BaseSearchCV) or bool(has_fit_parameter(part, "groups"))


def _layers(estimator: Any, path: Path) -> Iterator[tuple[Any, Any]]:
    """Yield the estimators around a part, outermost first, each with the rest of the path."""
    for depth in range(len(path)):
        if hasattr(holder := follow(estimator, path[:depth]), "get_params"):
            yield holder, path[depth:]


def _keeps_rows(holder: Any, keys: Any) -> bool:
    """Tell whether the part that ``keys`` lead to is fitted on the rows that the holder gets."""
    if isinstance(holder, Pipeline):
        return not any(hasattr(step, "fit_resample") for _, step in holder.steps[: keys[1]])
    kind = type(holder)
    is_meta_model = kind.__name__.startswith("Stacking") and keys[0] == "final_estimator"
    return kind.__module__.startswith("sklearn.") and (kind.__name__ in _KEEP_ROWS or is_meta_model)
