"""Passing groups on to estimators that split their training rows again."""

from collections.abc import Mapping
from typing import Any

from sklearn import get_config
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object

from dcv.core.errors import warn
from dcv.core.splitting import needs_groups
from dcv.fitting.cloning import holders, is_from, walk
from dcv.fitting.early_stopping import EarlyStopping


def with_groups(params: Mapping[str, Any], estimator: Any, groups: Any) -> Mapping[str, Any]:
    """``params``, and ``groups`` under each name by which a splitter inside will get them."""
    if groups is None:
        return params
    if get_config()["enable_metadata_routing"]:
        names = get_routing_for_object(estimator).consumes("fit", ["groups"])
    else:
        names = _group_parameters(estimator)
        _warn_if_groups_stop_short(estimator)
    return {**dict.fromkeys(names, groups), **params}


def _warn_if_groups_stop_short(estimator: Any) -> None:
    """Without metadata routing, only pipelines and dcv's own estimators pass groups on."""
    for path, part in walk(estimator):
        if isinstance(part, EarlyStopping) and part.hold_out == "auto":
            for holder in holders(estimator, path):
                if not (isinstance(holder, Pipeline) or is_from(holder, ("dcv",))):
                    warn(
                        f"{type(holder).__name__} does not pass groups on to EarlyStopping, whose "
                        "validation rows will share groups with its training rows. Use dcv's "
                        "searches and stacks, or turn on scikit-learn's metadata routing."
                    )


def _group_parameters(estimator: Any) -> list[str]:
    if isinstance(estimator, Pipeline):
        return [
            f"{name}__{inner}"
            for name, step in estimator.steps
            for inner in _group_parameters(step)
        ]
    splits_by_group = getattr(estimator, "_splits_by_group", False)
    return ["groups"] if splits_by_group or needs_groups(getattr(estimator, "cv", None)) else []
