"""Semi-supervised models take -1 in y for a row without a label. It trains, and is not scored."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from dcv.core.dataset import Dataset
from dcv.core.parts import walk


def with_unlabelled(data: Dataset, estimators: Iterable[Any]) -> Dataset:
    """Mark the target as partly labelled, if it has -1 and these estimators read it that way."""
    estimators, target = list(estimators), replace(data.target, is_partly_labelled=True)
    supervised = [estimator for estimator in estimators if not _is_semi_supervised(estimator)]
    if len(supervised) == len(estimators) or not target.is_single_label or target.is_labelled.all():
        return data
    if supervised:
        raise ValueError(
            "y has -1, which means no label to a semi-supervised model, but which "
            f"{type(supervised[0]).__name__} would learn as a class. Fit that model on the "
            "labelled rows, in a call of its own."
        )
    if not target.is_labelled.any():
        raise ValueError("y is -1 throughout, so no row has a label to score.")
    return replace(data, target=target)


def _is_semi_supervised(estimator: Any) -> bool:
    modules = (cls.__module__ for _, part in walk(estimator) for cls in type(part).__mro__)
    return any(module.startswith("sklearn.semi_supervised") for module in modules)
