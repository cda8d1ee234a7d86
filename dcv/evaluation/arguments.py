"""Checking the arguments of ``evaluate``, before any cluster starts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.multiclass import type_of_target

from dcv.core.arrays import FloatArray
from dcv.core.dataset import Dataset, Target, Task
from dcv.core.errors import check_choice, counted
from dcv.core.model import (
    RESPONSE_METHODS,
    has_response,
    shared_task,
    sliding_step,
    task_of,
)
from dcv.core.rows import dense, sliceable
from dcv.scoring.info import DEFAULT_METRICS
from dcv.scoring.metric import (
    Metric,
    check_suits,
    parse_scoring,
    score_method_of,
    standard_score_of,
)


def common_task(estimators: Mapping[str, Any]) -> Task:
    by_task = {task_of(estimator): name for name, estimator in estimators.items()}
    if {"classification", "regression"} <= by_task.keys():
        raise ValueError(
            f"Model {by_task['classification']!r} is a classifier and {by_task['regression']!r} "
            "is a regressor, so their scores cannot be compared. Evaluate them separately."
        )
    return shared_task(estimators.values())


def check_target(target: Target) -> None:
    if target.y is None:
        if target.task != "other":
            raise ValueError(f"y is missing; {target.task} needs a target.")
        return
    if target.task != "other" and (missing := int(np.sum(pd.isna(target.values)))):
        raise ValueError(f"y has {counted(missing, 'missing value')} (NaN); leave those rows out.")
    has_float_labels = target.has_classes and target.values.dtype.kind == "f"
    if has_float_labels and type_of_target(target.values).startswith("continuous"):
        raise ValueError("y is continuous, and classifiers need labels. Use regressors.")


def check_groups(groups: Any) -> None:
    if groups is not None and (missing := int(np.sum(pd.isna(dense(groups))))):
        raise ValueError(
            f"groups has {counted(missing, 'missing value')}; label those rows or leave them out."
        )


def choose_metrics(
    scoring: Any, estimators: Mapping[str, Any], target: Target
) -> tuple[Metric, ...]:
    """Choose the metrics: by default accuracy or r2, or a ``score`` method that all share."""
    sliding = [sliding_step(estimator) for estimator in estimators.values()]
    if scoring is None and all(sliding):  # their score method gives an array, not a number
        is_alike = all(step.scoring == sliding[0].scoring for step in sliding)
        scoring = (is_alike and sliding[0].scoring) or DEFAULT_METRICS.get(target.task)
    if scoring is not None:
        metrics = parse_scoring(scoring)
        for metric in metrics:
            check_suits(metric, target)
        return metrics
    task = target.task
    methods = {score_method_of(estimator) for estimator in estimators.values()}
    first = next(iter(estimators.values()))
    is_shared = len(methods) == 1 and hasattr(first, "score")
    module = getattr(methods.pop(), "__module__", None) or ""
    # A search's or a wrapper's score only passes the question on, perhaps to another metric.
    is_own = standard_score_of(first) is None and not module.startswith(("sklearn.", "dcv."))
    if is_shared and (is_own or task == "other"):
        return (Metric.of(None),)
    if task == "other":
        raise ValueError("These models have no score method in common; pass scoring=.")
    return (Metric.of(DEFAULT_METRICS[task]),)


def checked_weights(weights: Any, data: Dataset) -> FloatArray | None:
    if weights is None:
        return None
    weights, n_samples = sliceable(weights), data.n_samples
    values = np.array(weights, dtype=np.float64)
    if values.shape != (n_samples,):
        raise ValueError(f"score_weights needs {n_samples} numbers; got shape {values.shape}.")
    if not (np.all(np.isfinite(values) & (values >= 0)) and values.any()):
        raise ValueError("score_weights must be finite, not negative, and not all zero.")
    data.check_rows({"score_weights": weights})
    return values


def methods_to_keep(estimator: Any, wanted: Any, metrics: Sequence[Metric]) -> list[str]:
    """Return the responses asked for, and those that the metrics need in order to be pooled."""
    if wanted is None:
        wanted = RESPONSE_METHODS
    kept = [wanted] if isinstance(wanted, str) else list(wanted)
    for metric in metrics:
        needed = metric.method_among(lambda method: has_response(estimator, method))
        kept += [needed] if needed else []
    return kept


def check_response_methods(wanted: Any, estimators: Iterable[Any]) -> None:
    known = [*RESPONSE_METHODS, "predict_log_proba"]
    for method in [wanted] if isinstance(wanted, str) else wanted or ():
        if not any(hasattr(estimator, method) for estimator in estimators):
            check_choice("response method", method, known)


def check_run_name(name: object, store: object) -> None:
    if name is None:
        return
    if not isinstance(name, str) or not name.strip() or name.isdigit():
        raise ValueError(f"run_name must be text that is not a number; got {name!r}.")
    if store is None:
        raise ValueError("run_name names a run in a store; pass store= as well.")


def fit_params(
    estimators: Mapping[str, Any],
    params: Mapping[str, Any] | None,
    model_params: Mapping[str, Mapping[str, Any]] | None,
) -> dict[str, dict[str, Any]]:
    """Return for each model the parameters of all, and its own."""
    for what, given in (("params", params), ("model_params", model_params)):
        if not isinstance(given, Mapping | None):
            raise TypeError(f"{what} must be a dict; got {type(given).__name__}.")
    for name in model_params or {}:
        check_choice("model in model_params", name, estimators)
    return {name: {**(params or {}), **(model_params or {}).get(name, {})} for name in estimators}
