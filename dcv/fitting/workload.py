"""Everything about a run that travels to each worker once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sklearn import get_config

from dcv.core.dataset import Dataset
from dcv.core.model import Model
from dcv.fitting.caught import WarningFilter, current_filters
from dcv.scoring.metric import Metric

Extract = Callable[[Any, Any, Any], Mapping[str, Any]]


@dataclass(frozen=True, eq=False)
class Workload:
    """The data, the models, and the caller's settings. Jobs name models by position here."""

    data: Dataset
    models: tuple[Model, ...]
    seed: int
    metrics: tuple[Metric, ...] = ()
    extract: Extract | None = None
    sklearn_config: Mapping[str, Any] = field(default_factory=get_config)
    warning_filters: tuple[WarningFilter, ...] = field(default_factory=current_filters)

    def metrics_for(self, model: int) -> list[Metric]:
        return [metric.for_estimator(self.models[model].estimator) for metric in self.metrics]
