"""Holds what a worker knows of a run: the workload, and what it has computed since."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, TypeVar

from sklearn import get_config

from dcv.core.arrays import Array, IntArray
from dcv.core.dataset import Dataset
from dcv.core.model import Model
from dcv.core.options import ShortcutLevel
from dcv.fitting.cloning import SeededCloner
from dcv.fitting.memo import Memo
from dcv.fitting.warning_log import WarningFilter, WarningRecord, current_filters
from dcv.inner_splits import InnerSplits
from dcv.scoring.metric import Metric

Extract = Callable[[Any, Any, Any], Mapping[str, Any]]
AroundFit = Callable[
    [int, int | None, Any, Any, Any, Mapping[str, Any]], AbstractContextManager[None]
]
"""A context for each fit. It takes the model's number, the split's (None for a fit on all the
rows), the estimator, X, y and the fit parameters."""
OnArrival = Callable[[], Sequence[WarningRecord]]


class FoldExtract(ABC):
    """An ``extract`` of dcv's own, which needs more of a split than a user's function is given."""

    @abstractmethod
    def __call__(self, on: Any, responses: Mapping[str, Array]) -> dict[str, Array]:
        """Take a ``FittedFold`` and its responses on the test rows, and return arrays by name."""


@dataclass(frozen=True, eq=False)
class Workload:
    """Holds the data, the caller's settings, and the models, which jobs name by position.

    In an open run the list of models grows as rounds bring new ones.
    """

    data: Dataset
    models: list[Model]
    seed: int
    metrics: tuple[Metric, ...] = ()
    extract: Extract | FoldExtract | None = None
    around_fit: AroundFit | None = None
    """Only a refit enters it, so a run that needs it for every split turns shortcuts off."""
    sklearn_config: Mapping[str, Any] = field(default_factory=get_config)
    warning_filters: tuple[WarningFilter, ...] = field(default_factory=current_filters)
    on_arrival: OnArrival = tuple
    """Called before a process's first fit. Its warnings go back with each job that runs there."""
    is_backtest: bool = False
    """If True, every split trains only on its past, and a store keys its fits by their own rows."""

    def metrics_for(self, model: int) -> list[Metric]:
        estimator, own = self.models[model].estimator, self.models[model].metrics
        return [metric.for_estimator(estimator) for metric in own or self.metrics]


@dataclass(frozen=True, eq=False)
class MoreModels:
    """Holds the models that joined a workload after it was sent to the workers."""

    models: list[Model]
    on_arrival: OnArrival


@dataclass(frozen=True)
class Subset:
    """Some of a run's rows, which the rounds of a nested search take for all the data."""

    number: int
    rows: IntArray = field(compare=False)
    level: ShortcutLevel


T = TypeVar("T")
_MEMO_SIZE = 4


class WorkerState:
    """Holds a workload and its caches. All the threads of a worker share it for one run."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.data = workload.data
        self.models = workload.models
        self.warnings = workload.on_arrival()
        self.metrics_for = cache(workload.metrics_for)
        # Not through self, since a cycle would keep the data until the next garbage collection.
        self.inner_splits = cache(lambda at: InnerSplits.of(workload.models[at], workload.data))
        self.cloner = cache(lambda model: SeededCloner(workload.models[model].estimator))
        self.has_sent_model: set[Hashable] = set()
        """The strategies that have sent a kept model back to the driver."""
        self._memo: Memo[Any] = Memo(_MEMO_SIZE)
        self._lock = threading.RLock()
        self._last_subset: tuple[Subset, WorkerState] | None = None

    def add(self, more: MoreModels) -> None:
        self.models.extend(more.models)
        self.warnings = more.on_arrival()

    def within(self, subset: Subset | None) -> "WorkerState":
        """Return the state for a subset of the rows. It holds a copy, so only the last is kept."""
        if subset is None:
            return self
        with self._lock:
            if self._last_subset is None or self._last_subset[0] != subset:
                self._last_subset = None  # free the old copy first
                workload = replace(
                    self.workload, data=self.data.take(subset.rows), on_arrival=tuple
                )
                self._last_subset = subset, WorkerState(workload)
            return self._last_subset[1]

    def remember(self, key: Hashable, build: Callable[[], T]) -> T:
        """Build something large once for many jobs. Only the last few are kept."""
        value: T = self._memo.get(key, build)
        return value
