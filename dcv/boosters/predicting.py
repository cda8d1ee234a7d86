"""Calls a fitted model's response methods, with a booster's offset and thread count."""

from typing import Any

import numpy as np
from scipy.special import expit, softmax
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from dcv.boosters.labels import EncodedLabels
from dcv.boosters.offsets import EXPOSURE_ADVICE, OFFSETS
from dcv.boosters.threads import thread_budget
from dcv.core.arrays import Array
from dcv.core.model import final_step
from dcv.core.parts import is_from
from dcv.core.rows import dense


def call_method(fitted: Any, method: str, X: Any, **params: Any) -> Any:
    """Call a response method. ``params`` may hold an offset, under the name that ``fit`` knows."""
    if any(params.get(name) is not None for name in OFFSETS):
        if isinstance(fitted, Pipeline):
            last, X = at_last_step(fitted, X)
            return call_method(last, method, X, **params)
        if isinstance(fitted, EncodedLabels):
            answer = call_method(fitted.estimator, method, X, **params)
            return fitted.classes_[answer] if method == "predict" else answer
        if hasattr(fitted, "best_estimator_"):
            return call_method(fitted.best_estimator_, method, X, **params)
        if is_from(fitted, ("lightgbm",)):
            return _lightgbm_response(fitted, method, X, **params)
        if is_from(fitted, ("catboost",)):
            X = _catboost_pool(fitted, X, params.pop("baseline"))
    # CatBoost's methods take every core, however the model was fitted.
    threads, last = thread_budget.get(), final_step(fitted)
    is_routed = last is not fitted and get_config()["enable_metadata_routing"]
    if threads is not None and type(last).__module__.startswith("catboost.") and not is_routed:
        params.setdefault("thread_count", threads)
    return getattr(fitted, method)(X, **params)


def at_last_step(pipeline: Any, X: Any) -> tuple[Any, Any]:
    """Return a fitted pipeline's last step, and X as it reaches that step."""
    for _, step in pipeline.steps[:-1]:
        is_sampler = hasattr(step, "fit_resample") and not hasattr(step, "transform")
        X = X if step is None or step == "passthrough" or is_sampler else step.transform(X)
    return pipeline.steps[-1][1], X


def _catboost_pool(model: Any, X: Any, baseline: Any) -> Any:
    """Return rows for a fitted CatBoost model, which takes a baseline only in a ``Pool``."""
    from catboost import Pool

    kinds = "cat", "text", "embedding"
    columns = {f"{k}_features": getattr(model, f"get_{k}_feature_indices")() for k in kinds}
    return Pool(X, baseline=dense(baseline), thread_count=1, **columns)


def _lightgbm_response(model: Any, method: str, X: Any, init_score: Any, **params: Any) -> Any:
    """Return inverse_link(raw score + offset). LightGBM's own ``predict`` takes no offset."""
    raw = model.predict(X, raw_score=True, **params)
    shifted = raw + dense(init_score).reshape(raw.shape)
    if method == "decision_function":
        return shifted
    objective = model.booster_.dump_model(num_iteration=1).get("objective", "custom")
    own = (model.predict_proba if is_classifier(model) else model.predict)(X, **params)
    if not np.allclose(_inverse_link(raw, objective), own, atol=0):
        raise ValueError(
            f"init_score cannot be added to the predictions of this {objective!r} model, since "
            f"they do not follow from its raw scores in the usual way. {EXPOSURE_ADVICE}"
        )
    linked = _inverse_link(shifted, objective)
    has_labels = method == "predict" and is_classifier(model) and objective != "custom"
    return model.classes_[linked.argmax(axis=1)] if has_labels else linked


def _inverse_link(raw: Array, objective: str) -> Any:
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
