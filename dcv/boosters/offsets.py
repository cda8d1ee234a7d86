"""Predicts with a booster's offset: the per-row term, such as log exposure, that its trees add to.

A model that was fitted with an offset is wrong without it. So wherever dcv does not know the offset
of the rows to predict, or cannot hand it to the booster, it refuses before any fit.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from scipy.special import expit, softmax
from sklearn.base import is_classifier
from sklearn.utils.metadata_routing import get_routing_for_object

from dcv.core.arrays import Array, IntArray
from dcv.core.model import Model, final_step
from dcv.core.parts import is_from, walk
from dcv.core.rows import dense, take_rows
from dcv.scoring.metric import Metric

OFFSETS = {"base_margin": "xgboost", "init_score": "lightgbm", "baseline": "catboost"}
"""This maps each library's name for the argument of ``fit`` to the library."""

_INSTEAD = "For an exposure, you can instead fit y / exposure with the exposure as sample_weight."


def _offset_names(model: Model) -> dict[str, str]:
    """Map each of a model's fit parameters that is an offset to the library's name for it."""
    keys = model.params.per_row.keys() - {"sample_weight"}
    return {
        key: name
        for _, part in (walk(model.estimator) if keys else ())
        for name, library in OFFSETS.items()
        if is_from(part, (library,))
        for key in keys
        if key.rpartition("__")[2] == name or key == _routed_as(part, name)
    }


def _routed_as(booster: Any, name: str) -> Any:
    """Return what the booster's ``set_fit_request`` said of an argument, which may be an alias."""
    request = get_routing_for_object(booster)
    return request.fit.requests.get(name) if hasattr(request, "fit") else None


def offset_for(model: Model, rows: IntArray) -> dict[str, Any]:
    """Return these rows' offset as an argument of ``call_method``, or no argument."""
    given = model.params.per_row
    return {name: take_rows(given[key], rows) for key, name in _offset_names(model).items()}


def refuse_offsets(models: Iterable[Model], predictor: str) -> None:
    """Raise if a model has an offset. ``predictor`` names what would predict without it."""
    for model in models:
        for key in _offset_names(model):
            raise ValueError(
                f"Model {model.name!r} is fitted with the offset {key}, and {predictor} would "
                "predict new rows without it. Fit the booster yourself, and give it the offset of "
                f"the rows that it predicts. {_INSTEAD}"
            )


def refuse_permuting(model: Model) -> None:
    """Raise if a model has an offset, by which the true y would beat every permuted one."""
    for key in _offset_names(model):
        raise ValueError(
            f"A permuted y would not match the offset {key}, so the test would find the model "
            "significant whatever X holds. With dcv.evaluate, compare it with the same booster on "
            "a constant column."
        )


def check_offsets(
    models: Sequence[Model], X_new: Any, metrics_for: Callable[[int], list[Metric]]
) -> None:
    """Raise unless every prediction of this workload can have its offset."""
    if X_new is not None:
        refuse_offsets(models, "X_new")
    for index, model in enumerate(models):
        if (key := next(iter(_offset_names(model)), None)) is None:
            continue
        last = _innermost(model.estimator)
        if not is_from(last, tuple(OFFSETS.values())):
            raise ValueError(
                f"{type(last).__name__} cannot pass the offset {key} on when it predicts. Wrap the "
                f"booster only in pipelines, dcv.EarlyStopping and dcv's searches. {_INSTEAD}"
            )
        for metric in metrics_for(index):
            if metric.needs_model and not metric.has_row_metadata:
                raise ValueError(
                    f"The scorer {metric.name!r} calls the model itself, which would then predict "
                    f"without the offset {key}. Name a metric as scoring, or use make_scorer."
                )


def _innermost(estimator: Any) -> Any:
    """Look inside pipelines and dcv's wrappers of one estimator, which all pass an offset on."""
    estimator = final_step(estimator)
    is_wrapper = is_from(estimator, ("dcv",)) and hasattr(estimator, "estimator")
    return _innermost(estimator.estimator) if is_wrapper else estimator


def catboost_pool(model: Any, X: Any, baseline: Any) -> Any:
    """Return rows for a fitted CatBoost model, which takes a baseline only in a ``Pool``."""
    from catboost import Pool

    kinds = "cat", "text", "embedding"
    columns = {f"{k}_features": getattr(model, f"get_{k}_feature_indices")() for k in kinds}
    return Pool(X, baseline=dense(baseline), thread_count=1, **columns)


def lightgbm_response(model: Any, method: str, X: Any, init_score: Any, **params: Any) -> Any:
    """Return link(raw score + offset). LightGBM's own ``predict`` takes no offset."""
    raw = model.predict(X, raw_score=True, **params)
    shifted = raw + dense(init_score).reshape(raw.shape)
    if method == "decision_function":
        return shifted
    objective = model.booster_.dump_model(num_iteration=1).get("objective", "custom")
    own = (model.predict_proba if is_classifier(model) else model.predict)(X, **params)
    if not np.allclose(_linked(raw, objective), own, atol=0):
        raise ValueError(
            f"init_score cannot be added to the predictions of this {objective!r} model, since "
            f"they do not follow from its raw scores in the usual way. {_INSTEAD}"
        )
    linked = _linked(shifted, objective)
    has_labels = method == "predict" and is_classifier(model) and objective != "custom"
    return model.classes_[linked.argmax(axis=1)] if has_labels else linked


def _linked(raw: Array, objective: str) -> Any:
    """Apply the inverse link of an objective as LightGBM saves it, such as "binary sigmoid:1"."""
    name, *settings = objective.split()
    slope = float(dict(each.split(":") for each in settings if ":" in each).get("sigmoid", 1))
    match name:
        case "poisson" | "gamma" | "tweedie":
            return np.exp(raw)
        case "binary":
            return np.c_[1 - expit(slope * raw), expit(slope * raw)]
        case "multiclassova" | "cross_entropy":
            return expit(slope * raw)
        case "multiclass":
            return softmax(raw, axis=1)
        case "cross_entropy_lambda":
            return np.logaddexp(0, raw)
    return raw * np.abs(raw) if "sqrt" in settings else raw
