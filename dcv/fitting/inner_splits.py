"""Gives the groups of the training rows to the parts of a model that split those rows again.

A part is reached in the first of three ways that applies:

1. As an argument of ``fit``, if the part takes one and lies only in pipelines. dcv's searches,
   stacks and ``EarlyStopping`` take it, and serve the parts inside them in turn.
2. Through its ``cv``, which is replaced during the fit by an ``InnerCV`` that holds the groups.
   This needs the part to be fitted on the very rows that the model is fitted on.
3. By scikit-learn's metadata routing, which is turned on for the fit if need be.
"""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from numbers import Integral
from typing import Any, ClassVar

from sklearn import config_context, get_config
from sklearn.model_selection import BaseCrossValidator, PredefinedSplit
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from dcv.core.dataset import Dataset
from dcv.core.model import Model
from dcv.core.rows import count_rows
from dcv.core.splitting import is_loo, needs_groups, takes_groups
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


class InnerCV(BaseCrossValidator):
    """Stands in for a ``cv``, and gives it the groups of the rows that it is about to split."""

    __metadata_request__split: ClassVar[dict[str, bool]] = {"groups": True}

    def __init__(self, cv: Any, groups: Any) -> None:
        self.cv, self.groups = cv, groups

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return int(self.cv.get_n_splits(X, y, groups=self.groups if groups is None else groups))

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Any:
        if groups is None and count_rows(X) != count_rows(self.groups):
            raise ValueError(
                f"{type(self.cv).__name__} was to split {count_rows(self.groups)} training rows, "
                f"and got {count_rows(X)}. Put it before the step that adds or drops rows."
            )
        return self.cv.split(X, y, groups=self.groups if groups is None else groups)

    def __repr__(self) -> str:
        return repr(self.cv)


class InnerSplits:
    """Works out how the groups reach each part of an estimator that wants them.

    Attributes
    ----------
    arguments : list of str
        The arguments of ``fit`` under which the groups are to be passed.
    bound : list of paths
        The parts whose ``cv`` is replaced by an ``InnerCV``.
    unreached : list of (holder, part)
        The parts that the groups do not reach, each with the estimator that is in the way.
    blind : list of parts
        The parts whose ``cv`` takes no groups, and so cuts through them.
    """

    def __init__(self, estimator: Any, has_groups: bool, given: Iterable[str] = ()) -> None:
        """Inspect the estimator. ``given`` names the other arguments that its ``fit`` gets."""
        self._estimator = estimator
        self._needs_routing = False
        self.arguments: list[str] = []
        self.bound: list[Path] = []
        self.unreached: list[tuple[Any, Any]] = []
        self.blind: list[Any] = []
        if not has_groups:
            return
        for path, part in walk(estimator):
            if _wants_groups(part):
                self._reach(path, part)
            if _ignores_groups(part):
                self.blind.append(part)
        is_routing = get_config()["enable_metadata_routing"]
        would_fail = any(needs_groups(cv_of(part)) for _, part in self.unreached)
        # Routing changes how other arguments are named and passed, so it is not forced on them.
        if is_routing or (would_fail and set(given) <= {"groups"}):
            self._route(is_routing)

    @classmethod
    def of(cls, model: Model, data: Dataset) -> "InnerSplits":
        return cls(model.estimator, data.groups is not None, model.params.names)

    def params(self, groups: Any) -> dict[str, Any]:
        """Return the arguments of ``fit`` that carry these groups."""
        return dict.fromkeys(self.arguments, groups)

    def bind(self, estimator: Any, groups: Any) -> Any:
        """Give an unfitted copy of the estimator the groups of the rows that it will fit."""
        for path in self.bound:
            part = follow(estimator, path)
            part.cv = InnerCV(part.cv, groups)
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

    def _reach(self, path: Path, part: Any) -> None:
        layers = list(_layers(self._estimator, path))
        prefix = ""
        for holder, keys in [*layers, (part, path[len(path) :])]:
            if hasattr(holder, "_splits_by_group") or (holder is part and _fit_takes_groups(part)):
                self.arguments = list(dict.fromkeys([*self.arguments, f"{prefix}groups"]))
                return
            if not (isinstance(holder, Pipeline) and _keeps_rows(holder, keys)):
                break
            prefix += f"{holder.steps[int(keys[1])][0]}__"
        in_the_way = [holder for holder, keys in layers if not _keeps_rows(holder, keys)]
        if in_the_way or hasattr(part, "_splits_by_group"):
            others = (holder for holder, _ in layers if not isinstance(holder, Pipeline))
            self.unreached.append(([*in_the_way, *others][0], part))
        else:
            self.bound.append(path)

    def _route(self, is_routing: bool) -> None:
        with config_context(enable_metadata_routing=True):
            names = list(get_routing_for_object(self._estimator).consumes("fit", ["groups"]))
        if names or is_routing:
            self.arguments, self._needs_routing = names, not is_routing
        if names:
            self.unreached = []


def cv_of(part: Any) -> Any:
    """Return an estimator's ``cv`` parameter, or None."""
    return getattr(part, "cv", None) if hasattr(part, "get_params") else None


def wants_groups(estimator: Any) -> bool:
    """Tell whether any part of an estimator would split by group, if it were given groups."""
    return any(_wants_groups(part) for _, part in walk(estimator))


def _wants_groups(part: Any) -> bool:
    cv = cv_of(part)
    return bool(getattr(part, "_splits_by_group", False)) or takes_groups(cv) or is_loo(cv)


def _ignores_groups(part: Any) -> bool:
    cv = cv_of(part)
    if hasattr(cv, "get_n_splits"):
        return not takes_groups(cv) and not isinstance(cv, PredefinedSplit)
    if not hasattr(part, "cv") or getattr(part, "_folds_follow_groups", False):
        return False
    # To a chain, None means no splits. To the others it means the default ones.
    return isinstance(cv, Integral) or (cv is None and not type(part).__name__.endswith("Chain"))


def _fit_takes_groups(part: Any) -> bool:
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
