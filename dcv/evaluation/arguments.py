"""Checks the arguments of ``evaluate``, and turns them into data, metrics and models.

All this happens before any cluster starts. The functions are in the order of their use.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.multiclass import type_of_target

from dcv.core.arrays import FloatArray
from dcv.core.dataset import Dataset, Target, Task, refuse_column_name
from dcv.core.errors import check_choice, counted
from dcv.core.model import (
    RESPONSE_METHODS,
    Model,
    has_response,
    shared_task,
    sliding_step,
    task_of,
)
from dcv.core.optional_pandas import pd
from dcv.core.options import RunOptions
from dcv.core.remote import RemoteRows
from dcv.core.rows import dense, sliceable
from dcv.core.time_splits import with_time
from dcv.engine.preparing import make_dataset, make_model
from dcv.engine.unlabelled import with_unlabelled
from dcv.evaluation import routing
from dcv.evaluation.routing import ParamsByName
from dcv.execution.placement import users_client
from dcv.results.contents import weighted
from dcv.scoring.info import DEFAULT_METRICS
from dcv.scoring.metric import (
    Metric,
    check_suits,
    parse_scoring,
    score_method_of,
    standard_score_of,
)

Estimators = Mapping[str, Any]
"""The estimators of a call, by name."""


def check_options(
    on_error: object, pilot: object, race: object, keep_models: object, extract: object
) -> None:
    check_choice("on_error", on_error, ("record", "raise"))
    check_choice("race setting", race, (True, False))
    check_choice("keep_models setting", keep_models, (True, False))
    is_count = isinstance(pilot, Integral) and not isinstance(pilot, bool) and int(pilot) > 0
    if not (pilot is None or is_count):
        raise ValueError(f"pilot must be a number of splits to try, such as 20; got {pilot!r}.")
    if not (extract is None or callable(extract)):
        raise TypeError(f"extract must be a function of (fitted, X_test, y_test); got {extract!r}.")


def check_run_name(name: object) -> None:
    if name is not None and (not isinstance(name, str) or not name.strip() or name.isdigit()):
        raise ValueError(f"run_name must be text that is not a number; got {name!r}.")


def check_run_name_has_store(name: object, store: object) -> None:
    check_run_name(name)
    if name is not None and store is None:
        raise ValueError("run_name names a run in a store; pass store= as well.")


def check_response_methods(wanted: Any, estimators: Iterable[Any]) -> None:
    known = [*RESPONSE_METHODS, "predict_log_proba"]
    for method in [wanted] if isinstance(wanted, str) else wanted or ():
        if not any(hasattr(estimator, method) for estimator in estimators):
            check_choice("response method", method, known)


def dataset(
    estimators: Estimators,
    X: Any,
    y: Any,
    groups: Any,
    time: Any,
    X_new: Any,
    cv: Any,
    options: RunOptions,
) -> Dataset:
    data = make_dataset(X, y, _common_task(estimators), options, groups, X_new)
    data = with_time(data.detached(), time, cv)
    _check_target(data.target)
    _check_groups(data.groups)
    return with_unlabelled(data, estimators.values())


def _common_task(estimators: Estimators) -> Task:
    by_task = {task_of(estimator): name for name, estimator in estimators.items()}
    if {"classification", "regression"} <= by_task.keys():
        raise ValueError(
            f"Model {by_task['classification']!r} is a classifier and {by_task['regression']!r} "
            "is a regressor, so their scores cannot be compared. Evaluate them separately."
        )
    return shared_task(estimators.values())


def _check_target(target: Target) -> None:
    if target.y is None:
        if target.task != "other":
            raise ValueError(f"y is missing; {target.task} needs a target.")
        return
    if target.task != "other" and (missing := int(np.sum(pd.isna(target.values)))):
        raise ValueError(f"y has {counted(missing, 'missing value')} (NaN); leave those rows out.")
    has_float_labels = target.has_classes and target.values.dtype.kind == "f"
    if has_float_labels and type_of_target(target.values).startswith("continuous"):
        raise ValueError("y is continuous, and classifiers need labels. Use regressors.")


def _check_groups(groups: Any) -> None:
    if groups is not None and (missing := int(np.sum(pd.isna(dense(groups))))):
        raise ValueError(
            f"groups has {counted(missing, 'missing value')}; label those rows or leave them out."
        )


def fit_params(
    estimators: Estimators,
    params: Mapping[str, Any] | None,
    model_params: Mapping[str, Mapping[str, Any]] | None,
) -> ParamsByName:
    """Return each model's arguments for ``fit``: ``params``, updated with its own."""
    for what, given in (("params", params), ("model_params", model_params)):
        if not isinstance(given, Mapping | None):
            raise TypeError(f"{what} must be a dict; got {type(given).__name__}.")
    for name in model_params or {}:
        check_choice("model in model_params", name, estimators)
    return {name: {**(params or {}), **(model_params or {}).get(name, {})} for name in estimators}


def metrics(
    estimators: Estimators, scoring: Any, score_weights: Any, params: ParamsByName, data: Dataset
) -> tuple[tuple[Metric, ...], FloatArray | None, ParamsByName]:
    """Return the metrics, the weights of the scores, and the ``params`` that remain for the fits.

    Under metadata routing, the scorers may request their weights and more from ``params``.
    """
    chosen = _choose_metrics(scoring, estimators, data.target)
    params, requested = routing.route(estimators, chosen, params, is_default=scoring is None)
    weights = _checked_weights(routing.shared_weights(requested, score_weights), data)
    ready = (routing.with_requested(weighted(m, weights), requested[m.name], data) for m in chosen)
    return tuple(ready), weights, params


def _choose_metrics(scoring: Any, estimators: Estimators, target: Target) -> tuple[Metric, ...]:
    if scoring is None:
        scoring = _scoring_of_sliding(estimators, target.task)
    if scoring is None:
        return (_default_metric(estimators, target.task),)
    chosen = parse_scoring(scoring)
    for metric in chosen:
        check_suits(metric, target)
    return chosen


def _scoring_of_sliding(estimators: Estimators, task: Task) -> Any:
    """Return a scoring for MNE's sliding estimators, whose ``score`` gives an array; else None."""
    steps = [sliding_step(estimator) for estimator in estimators.values()]
    if not all(steps):
        return None
    is_shared = all(step.scoring == steps[0].scoring for step in steps)
    return (is_shared and steps[0].scoring) or DEFAULT_METRICS.get(task)


def _default_metric(estimators: Estimators, task: Task) -> Metric:
    """Return a custom ``score`` method that all the estimators share, or else accuracy or r2."""
    methods = {score_method_of(estimator) for estimator in estimators.values()}
    first = next(iter(estimators.values()))
    is_shared = len(methods) == 1 and hasattr(first, "score")
    module = getattr(methods.pop(), "__module__", None) or ""
    # The score of a search or a wrapper only calls another, which may differ from model to model.
    is_custom = standard_score_of(first) is None and not module.startswith(("sklearn.", "dcv."))
    if is_shared and (is_custom or task == "other"):
        return Metric.of(None)
    if task == "other":
        raise ValueError("These models have no score method in common; pass scoring=.")
    return Metric.of(DEFAULT_METRICS[task])


def _checked_weights(weights: Any, data: Dataset) -> FloatArray | None:
    if weights is None:
        return None
    weights, n_samples = sliceable(weights), data.n_samples
    refuse_column_name("score_weights", weights)
    values = np.array(weights, dtype=np.float64)
    if values.shape != (n_samples,):
        raise ValueError(f"score_weights needs {n_samples} numbers; got shape {values.shape}.")
    if not (np.all(np.isfinite(values) & (values >= 0)) and values.any()):
        raise ValueError("score_weights must be finite, not negative, and not all zero.")
    data.check_rows({"score_weights": weights})
    return values


def models(
    estimators: Estimators,
    params: ParamsByName,
    response_methods: Any,
    metrics: Sequence[Metric],
    data: Dataset,
) -> list[Model]:
    """Return the models. They hold clones, since the caller may change an estimator later."""
    made = []
    for name, estimator in estimators.items():
        methods = _methods_to_keep(estimator, response_methods, metrics)
        made.append(make_model(str(name), clone(estimator), params[name], methods, data))
    return made


def with_resources(
    models: list[Model], resources: Any, options: RunOptions, data: Dataset
) -> list[Model]:
    """Give the models their entries in ``model_resources``."""
    if resources is None:
        return models
    if not (isinstance(resources, Mapping) and all(map(_is_resources, resources.values()))):
        raise ValueError(
            "model_resources must map models' names to positive amounts of resources, such as "
            f"{{'xgb': {{'GPU': 1}}}}; got {resources!r}."
        )
    for name in resources:
        check_choice("model in model_resources", name, [model.name for model in models])
    has_cluster = users_client(options) is not None or isinstance(data.X, RemoteRows)
    if any(resources.values()) and not has_cluster:
        raise ValueError(
            "model_resources needs a Dask cluster whose workers have those resources. Pass one as "
            "client, or leave model_resources out."
        )
    return [replace(m, resources=tuple(sorted(resources.get(m.name, {}).items()))) for m in models]


def _is_resources(given: Any) -> bool:
    return isinstance(given, Mapping) and all(
        isinstance(name, str) and isinstance(amount, int | float) and 0 < amount < np.inf
        for name, amount in given.items()
    )


def _methods_to_keep(estimator: Any, wanted: Any, metrics: Sequence[Metric]) -> list[str]:
    """Return the responses asked for, and those that the metrics need in order to be pooled."""
    if wanted is None:
        wanted = RESPONSE_METHODS
    kept = [wanted] if isinstance(wanted, str) else list(wanted)
    for metric in metrics:
        needed = metric.method_among(lambda method: has_response(estimator, method))
        kept += [needed] if needed else []
    return kept
