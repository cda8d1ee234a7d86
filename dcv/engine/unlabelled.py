"""Semi-supervised models read -1 in y as no label. Such a row is trained on, but not scored."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from dcv.core.dataset import Dataset
from dcv.core.model import Params, task_of
from dcv.core.parts import walk
from dcv.core.rows import take_rows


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


def labelled_only(
    estimator: Any, X: Any, y: Any, params: dict[str, Any]
) -> tuple[Any, Any, dict[str, Any]]:
    """Leave out of a scorer's arguments the rows that have no label for this estimator."""
    if y is None or not _is_semi_supervised(estimator):
        return X, y, params
    data = with_unlabelled(Dataset.of(X, y, task_of(estimator)), [estimator])
    if not data.target.is_partly_labelled:
        return X, y, params
    rows = np.flatnonzero(data.target.is_labelled)
    params = Params.of(params, data.n_samples).for_rows(rows)
    return take_rows(data.X, rows), take_rows(data.y, rows), params


def _is_semi_supervised(estimator: Any) -> bool:
    modules = (cls.__module__ for _, part in walk(estimator) for cls in type(part).__mro__)
    return any(module.startswith("sklearn.semi_supervised") for module in modules)
