"""Base models fitted on all the data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dcv.core.model import Model, task_of
from dcv.core.options import RunOptions
from dcv.core.splits import Splits
from dcv.engine.collecting import Collector
from dcv.engine.plan import Plan
from dcv.fitting.job import Outputs, RoundPart
from dcv.fitting.workload import Workload


def narrowed(workload: Workload, models: Sequence[Model]) -> Workload:
    """Only what fitting and predicting with these models takes."""
    data = replace(workload.data, X_new=None)
    return replace(workload, data=data, models=tuple(models), metrics=(), extract=None)


def for_any_meta_model(model: Model, options: RunOptions) -> Model:
    """With a store, it also keeps the response that another kind of meta-model would read."""
    if options.store is None or task_of(model.estimator) != "classification":
        return model
    others: tuple[str, ...] = ("decision_function", "predict")
    if hasattr(model.estimator, "predict_proba"):
        others = ("predict_proba",)
    return replace(model, methods=tuple(dict.fromkeys([*model.methods, *others])))


def refit_round(workload: Workload, number: int = 0) -> RoundPart:
    return RoundPart(number, Splits.refit(workload.data.n_samples), Outputs(fitted=True))


def fitted_models(workload: Workload, collector: Collector, round: RoundPart) -> dict[str, Any]:
    records = zip(workload.models, collector.records(round), strict=True)
    return {model.name: record.fitted[0] for model, record in records}


def refit(workload: Workload, options: RunOptions) -> dict[str, Any]:
    round = refit_round(workload)
    return fitted_models(workload, Collector(Plan.of(workload, round), "raise").run(options), round)
