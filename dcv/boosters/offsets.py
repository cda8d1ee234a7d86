"""Finds a booster's offset: the per-row term, such as log exposure, that its trees add to.

A model that was fitted with an offset is wrong without it. So wherever dcv does not know the offset
of the rows to predict, or cannot hand it to the booster, it refuses before any fit.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from sklearn.utils.metadata_routing import get_routing_for_object

from dcv.core.arrays import IntArray
from dcv.core.model import Model, final_step
from dcv.core.parts import is_from, walk
from dcv.core.rows import take_rows
from dcv.scoring.metric import Metric

OFFSETS = {"base_margin": "xgboost", "init_score": "lightgbm", "baseline": "catboost"}
"""The name of the argument of ``fit``, and the library that calls it so."""

EXPOSURE_ADVICE = (
    "For an exposure, you can instead fit y / exposure with the exposure as sample_weight."
)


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
                f"the rows that it predicts. {EXPOSURE_ADVICE}"
            )


def refuse_permuting(model: Model) -> None:
    """Raise if a model has an offset, with which the true y would beat every permuted one."""
    for key in _offset_names(model):
        raise ValueError(
            f"A permuted y would not match the offset {key}, so the test would find the model "
            "significant whatever X holds. With dcv.evaluate, compare it with the same booster on "
            "a constant column."
        )


def check_offsets(
    models: Sequence[Model], X_new: Any, metrics_for: Callable[[int], list[Metric]]
) -> None:
    """Raise unless every prediction of a run can have its offset."""
    if X_new is not None:
        refuse_offsets(models, "X_new")
    for index, model in enumerate(models):
        if (key := next(iter(_offset_names(model)), None)) is None:
            continue
        last = _unwrapped(model.estimator)
        if not is_from(last, tuple(OFFSETS.values())):
            raise ValueError(
                f"{type(last).__name__} cannot pass the offset {key} on when it predicts. Wrap the "
                "booster only in pipelines, dcv.EarlyStopping and dcv's searches. "
                f"{EXPOSURE_ADVICE}"
            )
        for metric in metrics_for(index):
            if metric.needs_model and not metric.has_row_metadata:
                raise ValueError(
                    f"The scorer {metric.name!r} calls the model itself, which would then predict "
                    f"without the offset {key}. Name a metric as scoring, or use make_scorer."
                )


def _unwrapped(estimator: Any) -> Any:
    """Look inside pipelines and dcv's wrappers of one estimator, which all pass an offset on."""
    estimator = final_step(estimator)
    is_wrapper = is_from(estimator, ("dcv",)) and hasattr(estimator, "estimator")
    return _unwrapped(estimator.estimator) if is_wrapper else estimator
