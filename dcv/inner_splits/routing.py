"""Fits the groups and the time into scikit-learn's metadata routing, where that is turned on."""

from collections.abc import Mapping
from typing import Any

from sklearn import get_config
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MethodMapping, get_routing_for_object

from dcv.core.model import fit_accepts
from dcv.core.parts import walk
from dcv.core.time_splits import TimeSplitter
from dcv.core.timeline import Timeline
from dcv.inner_splits.detection import wants_groups


def routed_names(consumer: Any, method: str, given: Mapping[str, Any]) -> list[str]:
    """Return the names among ``given`` that metadata routing, if it is on, takes to a method."""
    if not (given and get_config()["enable_metadata_routing"]):
        return []
    return sorted(get_routing_for_object(consumer).consumes(method, list(given)))


def ask_for_row_data(router: Any, estimator: Any) -> None:
    """Have a router ask for ``time``, and for ``groups`` if a part of the estimator uses them."""
    # A router asks only on behalf of its children, so it gets splitters that request these.
    mapping = MethodMapping().add(caller="fit", callee="split")
    router.add(time=TimeSplitter(), method_mapping=mapping)
    router.add(groups=GroupKFold() if wants_groups(estimator) else None, method_mapping=mapping)


def without_time(params: Mapping[str, Any], cv: Any, estimator: Any) -> tuple[dict[str, Any], Any]:
    """Return a fit's other arguments, and its ``time`` or None.

    A ``time`` that another library's estimator takes, such as a survival model, stays an argument.
    """
    rest = dict(params)
    is_ours = isinstance(params.get("time"), Timeline) or isinstance(cv, TimeSplitter)
    if "time" in rest and (is_ours or not any(_has_own_time(part) for _, part in walk(estimator))):
        return rest, rest.pop("time")
    return rest, None


def _has_own_time(part: Any) -> bool:
    passes_on = isinstance(part, Pipeline) or type(part).__module__.startswith(("sklearn.", "dcv."))
    return hasattr(part, "fit") and not passes_on and fit_accepts(part, "time")
