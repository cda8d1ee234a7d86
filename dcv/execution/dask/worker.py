"""The worker's end of a task: open the parcel, run the order, pickle the answer."""

import math
import pickle
import threading
import weakref
from functools import cached_property, partial
from typing import Any

import cloudpickle
import dask
from distributed import get_worker

from dcv.core.arrays import Array
from dcv.core.errors import ClusterError
from dcv.execution.environment import differences, why_unusable
from dcv.execution.isolation.child import spare_cores
from dcv.execution.isolation.pool import Isolation
from dcv.execution.messages import Answer, Lost, Order, Remarks
from dcv.execution.payload import Label
from dcv.fitting.batch import Reply, run_batch
from dcv.fitting.workload import Workspace

_opening = threading.Lock()


class _Opened:
    """Lives as long as the parcel does, and stays behind when Dask copies the parcel."""

    def __init__(self, label: Label, content: Array) -> None:
        self._label, self._content = label, content
        if label.surroundings is not None:
            label.surroundings.adopt()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    @cached_property
    def workspace(self) -> Workspace:
        try:
            return Workspace(self._label.unpack(self._content))
        except Exception as error:
            raise ClusterError(f"{_this_worker()} {why_unusable(error)}") from error

    @cached_property
    def isolation(self) -> Isolation:
        isolation = Isolation(self._label, self._content, _memory_limit())
        weakref.finalize(self, isolation.close)
        return isolation


def serve(parcel: Any, pickled_order: bytes) -> bytes:
    try:
        return bytes(cloudpickle.dumps(_answer(parcel, pickled_order)))
    except ClusterError as error:
        return pickle.dumps(str(error))
    except BaseException as error:  # in isolation it will be traced to its fit
        return pickle.dumps(Lost(f"The task raised {type(error).__name__}."))


def _answer(parcel: Any, pickled_order: bytes) -> Answer | list[Reply]:
    order: Order = pickle.loads(pickled_order)
    with _opening:
        if parcel.opened is None:
            label: Label = pickle.loads(parcel.label)
            warnings = list(differences(label.versions, _this_worker()))
            parcel.opened = _Opened(label, parcel.content)
            if warnings:
                return Remarks(warnings)
        place = parcel.opened.isolation if order.is_isolated else parcel.opened.workspace
    if isinstance(place, Workspace):
        with spare_cores(order.batch):
            return run_batch(place, order.batch)
    worker = get_worker()
    answer: Answer = place.run(order, partial(_is_wanted, worker, worker.get_current_task()))
    return f"{_this_worker()} {answer}" if isinstance(answer, str) else answer


def _is_wanted(worker: Any, key: Any) -> bool:
    return getattr(worker.state.tasks.get(key), "state", "cancelled") != "cancelled"


def _memory_limit() -> float:
    """What a nanny would allow the worker, though it does not look at the worker's children."""
    share = dask.config.get("distributed.worker.memory.terminate")
    return float((get_worker().memory_manager.memory_limit or 0) * (share or 0)) or math.inf


def _this_worker() -> str:
    return f"Worker {get_worker().address}"
