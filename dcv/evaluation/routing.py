"""Gives the scorers of ``evaluate`` what they request by scikit-learn's metadata routing."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)

from dcv.compat.metadata import is_routing
from dcv.core.dataset import Dataset
from dcv.core.model import Params
from dcv.scoring.metric import Metric

ParamsByName = dict[str, dict[str, Any]]
"""Keyword arguments, by the name of a model or of a metric."""


def route(
    estimators: Mapping[str, Any], metrics: Sequence[Metric], params: ParamsByName, is_default: bool
) -> tuple[ParamsByName, ParamsByName]:
    """Divide ``params``, and return the arguments of each model's fit and of each metric.

    If no scorer requests any, all go to the fits. If the metric ``is_default``, it stands for
    the models' ``score`` methods, and their requests count.
    """
    requested: ParamsByName = {metric.name: {} for metric in metrics}
    if not (is_routing() and any(params.values())):
        return params, requested

    def scorer(metric: Metric, estimator: Any) -> Any:
        return estimator if is_default or metric.is_own_score else metric.scorer

    for metric in metrics:
        first, *others = (
            _requested(scorer(metric, estimator), params[name])
            for name, estimator in estimators.items()
        )
        if any(_identities(other) != _identities(first) for other in others):
            raise ValueError(
                f"{metric.name} would get other metadata for one model than for another, so their "
                "scores could not be compared. Pass it in params, with a scorer that requests it."
            )
        requested[metric.name] = first
    if not any(requested.values()):
        return params, requested
    fit_params = {
        name: _for_fit(estimator, [scorer(m, estimator) for m in metrics], params[name])
        for name, estimator in estimators.items()
    }
    return fit_params, requested


def _requested(scorer: Any, params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments that a scorer requests, under the names by which it takes them."""
    names = get_routing_for_object(scorer).consumes("score", params)
    routed = process_routing(_router(None, [scorer]), "fit", **{n: params[n] for n in names})
    return dict(routed["scorer0"]["score"])


def _for_fit(estimator: Any, scorers: Sequence[Any], params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of ``fit``. scikit-learn refuses any not requested or declined."""
    return dict(process_routing(_router(estimator, scorers), "fit", **params)["estimator"]["fit"])


def _router(estimator: Any, scorers: Sequence[Any]) -> Any:
    router = MetadataRouter(owner="evaluate")
    router.add(estimator=estimator, method_mapping=MethodMapping().add(caller="fit", callee="fit"))
    named = {f"scorer{at}": scorer for at, scorer in enumerate(scorers)}
    return router.add(**named, method_mapping=MethodMapping().add(caller="fit", callee="score"))


def _identities(params: Mapping[str, Any]) -> dict[str, int]:
    return {name: id(value) for name, value in params.items()}


def shared_weights(requested: ParamsByName, score_weights: Any) -> Any:
    """Return the weights of all the scores: those that the scorers request, or else those given."""
    first, *others = (params.get("sample_weight") for params in requested.values())
    if any(other is not first for other in others):
        raise ValueError(
            "evaluate weights all its scores alike, so every scorer must request the same "
            "sample_weight, or none. dcv.cross_validate can weight each in its own way."
        )
    if first is not None and score_weights is not None and score_weights is not first:
        raise ValueError("The scorers request a sample_weight from params; drop score_weights.")
    return score_weights if first is None else first


def with_requested(metric: Metric, requested: Mapping[str, Any], data: Dataset) -> Metric:
    """Add the arguments that a metric has requested to the weights that it already has."""
    params = Params.of({**requested, **metric.params.per_row}, data.n_samples)
    data.check_rows(params.per_row)
    return replace(metric, params=params) if requested else metric
