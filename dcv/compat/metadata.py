"""Sends each extra argument of a call to the fit, the splitter or the scorers.

With scikit-learn's metadata routing on, each of them gets what it requests. With routing off,
``groups`` goes to the splitter and the rest to the fit. ``time`` is dcv's own, and is never routed.
"""

import copy
import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from sklearn import get_config
from sklearn.metrics import check_scoring
from sklearn.model_selection import LeaveOneGroupOut
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from dcv.compat.scorers import Scorers
from dcv.core.errors import warn
from dcv.core.sklearn_private import scorer_parts
from dcv.core.splitting import follows_groups
from dcv.inner_splits import ask_for_row_data, without_time
from dcv.scoring.metric import Metric


def is_routing() -> bool:
    return bool(get_config()["enable_metadata_routing"])


def router_of(owner: Any, estimator: Any, cv: Any, scorers: Scorers | None) -> Any:
    """Return the ``MetadataRouter`` of a search, or of the function that ``owner`` names."""
    router = MetadataRouter(owner=owner)
    router.add(estimator=estimator, method_mapping=MethodMapping().add(caller="fit", callee="fit"))
    splitter = LeaveOneGroupOut() if follows_groups(cv) else cv  # which asks for the groups
    router.add(splitter=splitter, method_mapping=MethodMapping().add(caller="fit", callee="split"))
    ask_for_row_data(router, estimator)
    if scorers is not None:
        mapping = MethodMapping().add(caller="fit", callee="score")
        mapping.add(caller="score", callee="score")
        router.add(scorer=scorers.combined, method_mapping=mapping)
    return router


@dataclass(frozen=True, eq=False)
class Metadata:
    """The extra arguments of a call, by where they go."""

    fit: Mapping[str, Any]
    groups: Any = None
    """For the splitter, and for estimators that split again."""
    split: Mapping[str, Any] | None = None
    """The arguments of the splitter's ``split``, or None if routing is off."""
    score: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The arguments of each scorer, by its metric's name."""
    time: Any = None

    @classmethod
    def of_function(
        cls,
        caller: str,
        estimator: Any,
        cv: Any,
        scorers: Scorers | None,
        groups: Any,
        params: Any,
        time: Any,
    ) -> Self:
        if not is_routing():
            return cls(params or {}, groups, time=time)
        if groups is not None:
            raise ValueError(
                "`groups` can only be passed if metadata routing is off. While it is on, pass "
                "params={'groups': groups}."
            )
        params, own_time = without_time(params or {}, cv, estimator)
        routed = cls._routed(router_of(caller, estimator, cv, scorers), scorers, params)
        return replace(routed, time=own_time if time is None else time)

    @classmethod
    def of_search(cls, search: Any, scorers: Scorers, params: Mapping[str, Any]) -> Self:
        params, time = without_time(params, search.cv, search.estimator)
        if is_routing():
            return replace(cls._routed(search, scorers, params), time=time)
        fit = {name: value for name, value in params.items() if name != "groups"}
        score = {}
        # Unlike the functions, a search weights its scores as it does its fits.
        if (weights := params.get("sample_weight")) is not None:
            weighted = [m.name for m in scorers.metrics if _takes_weights(m, search, scorers)]
            score = {name: {"sample_weight": weights} for name in weighted}
        return cls(fit, params.get("groups"), score=score, time=time)

    @classmethod
    def _routed(cls, router: Any, scorers: Scorers | None, params: Mapping[str, Any]) -> Self:
        routed = process_routing(router, "fit", **params)
        score = {} if scorers is None else _by_metric(scorers, routed.scorer.score)
        split = routed.splitter.split
        return cls(routed.estimator.fit, (routed.groups.split | split).get("groups"), split, score)


def _by_metric(scorers: Scorers, params: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    if not scorers.are_several:
        return {"score": params}
    routed = process_routing(scorers.combined, "score", **params)
    return {metric.name: routed[metric.name]["score"] for metric in scorers.metrics}


def _takes_weights(metric: Metric, search: Any, scorers: Scorers) -> bool:
    """Tell whether a scorer takes ``sample_weight``, and warn if it does not."""
    scorer = scorer_of(metric, search.estimator)
    if metric.is_own_score:
        takes = "sample_weight" in inspect.signature(search.estimator.score).parameters
    else:  # a scorer from make_scorer accepts any argument, so ask its function
        function = scorer_parts(scorer).function or scorer
        takes = "sample_weight" in inspect.signature(function).parameters
    if not takes:
        label = f"{metric.name}={scorer}" if scorers.are_several else scorer
        warn(f"The scoring {label} does not support sample_weight, so only the fits are weighted.")
    return takes


def scorer_of(metric: Metric, estimator: Any) -> Any:
    """Return a value for a search's ``scorer_``. A named metric's is shared, so it is copied."""
    if metric.is_own_score:
        return check_scoring(estimator)
    return metric.scorer if metric.needs_model else copy.copy(metric.scorer)
