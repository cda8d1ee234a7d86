"""Passing groups on to estimators that split their training rows again."""

from collections.abc import Mapping
from typing import Any

from dcv.core.errors import warn
from dcv.fitting.inner_splits import InnerSplits


def with_groups(params: Mapping[str, Any], estimator: Any, groups: Any) -> Mapping[str, Any]:
    """Return ``params``, and ``groups`` under each name by which a splitter inside gets them."""
    inner = InnerSplits(estimator, groups is not None, params)
    for holder, part in inner.unreached[:1]:
        warn(
            f"{type(holder).__name__} does not pass groups on to {type(part).__name__}, whose "
            "validation rows then share groups with its training rows, or cannot be chosen. "
            "Use dcv's searches and stacks, or turn on scikit-learn's metadata routing."
        )
    return {**dict.fromkeys(inner.arguments, groups), **params}
