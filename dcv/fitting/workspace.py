"""A workload in the process that runs it, with what that process has worked out so far."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, TypeVar

from dcv.fitting.cloning import Template
from dcv.fitting.workload import Workload

T = TypeVar("T")
_REMEMBERED = 4


class Workspace:
    """Shared by all the threads of a worker, for the length of one run."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.data = workload.data
        self.models = workload.models
        self.warnings = workload.on_arrival()
        self.metrics_for = cache(workload.metrics_for)
        self.template = cache(lambda model: Template(workload.models[model].estimator))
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
