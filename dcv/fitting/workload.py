"""Everything about a run that travels to each worker once."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from sklearn import get_config

from dcv.core.dataset import Dataset
from dcv.core.model import Model
from dcv.fitting.caught import Caught, WarningFilter, current_filters
from dcv.scoring.metric import Metric

Extract = Callable[[Any, Any, Any], Mapping[str, Any]]
AroundFit = Callable[[int, int, Any, Any, Any, Mapping[str, Any]], AbstractContextManager[None]]
"""Takes the model's and the split's number, then the estimator, X, y and fit parameters."""


@dataclass(frozen=True, eq=False)
class Workload:
    """The data, the models, and the caller's settings. Jobs name models by position here."""

    data: Dataset
    models: tuple[Model, ...]
    seed: int
    metrics: tuple[Metric, ...] = ()
    extract: Extract | None = None
    around_fit: AroundFit | None = None
    """Entered for each plain fit; a run that needs it for all turns shortcuts off."""
    sklearn_config: Mapping[str, Any] = field(default_factory=get_config)
    warning_filters: tuple[WarningFilter, ...] = field(default_factory=current_filters)
    on_arrival: Callable[[], Sequence[Caught]] = tuple
    """Called before a process's first fit. Its warnings go back with each job run there."""

    def metrics_for(self, model: int) -> list[Metric]:
        return [metric.for_estimator(self.models[model].estimator) for metric in self.metrics]
