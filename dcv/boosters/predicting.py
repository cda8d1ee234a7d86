"""Calls a fitted model's response methods, with what a booster needs for them."""

from typing import Any

from sklearn import get_config
from sklearn.pipeline import Pipeline

from dcv.boosters.labels import EncodedLabels
from dcv.boosters.offsets import OFFSETS, catboost_pool, lightgbm_response
from dcv.boosters.threads import thread_budget
from dcv.core.model import final_step
from dcv.core.parts import is_from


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
            return lightgbm_response(fitted, method, X, **params)
        if is_from(fitted, ("catboost",)):
            X = catboost_pool(fitted, X, params.pop("baseline"))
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
