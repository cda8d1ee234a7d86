"""What a worker knows of a run: the workload that it was sent, and what it has computed since."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

from sklearn import get_config

from dcv.core.dataset import Dataset
from dcv.core.model import Model
from dcv.fitting.cloning import SeededCloner
from dcv.fitting.warning_log import WarningFilter, WarningRecord, current_filters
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
    on_arrival: Callable[[], Sequence[WarningRecord]] = tuple
    """Called before a process's first fit. Its warnings go back with each job run there."""

    def metrics_for(self, model: int) -> list[Metric]:
        return [metric.for_estimator(self.models[model].estimator) for metric in self.metrics]


T = TypeVar("T")
_REMEMBERED = 4


class WorkerState:
    """Shared by all the threads of a worker, for the length of one run."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.data = workload.data
        self.models = workload.models
        self.warnings = workload.on_arrival()
        self.metrics_for = cache(workload.metrics_for)
        self.cloner = cache(lambda model: SeededCloner(workload.models[model].estimator))
        self._remembered: OrderedDict[Hashable, Any] = OrderedDict()
        self._lock = threading.RLock()

    def remember(self, key: Hashable, build: Callable[[], T]) -> T:
        """Build something large once for many jobs. Only the last few are kept."""
        with self._lock:
            if key not in self._remembered:
                while len(self._remembered) >= _REMEMBERED:
                    self._remembered.popitem(last=False)
                self._remembered[key] = build()
            self._remembered.move_to_end(key)
            value: T = self._remembered[key]
            return value
