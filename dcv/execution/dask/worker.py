"""The worker's end of a task: open the payload, run the order, pickle the answer."""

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
from dcv.execution.isolation.pool import SupervisorPool
from dcv.execution.messages import Answer, BatchRequest, LostBatch, VersionWarnings
from dcv.execution.payload import PayloadHeader
from dcv.fitting.batch import Reply, run_batch
from dcv.fitting.workload import WorkerState

_opening = threading.Lock()


class _OpenedPayload:
    """Lives as long as the payload does, and stays behind when Dask copies the payload."""

    def __init__(self, header: PayloadHeader, content: Array) -> None:
        self._header, self._content = header, content
        if header.paths is not None:
            header.paths.adopt()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    @cached_property
    def state(self) -> WorkerState:
        try:
            return WorkerState(self._header.unpack(self._content))
        except Exception as error:
            raise ClusterError(f"{_this_worker()} {why_unusable(error)}") from error

    @cached_property
    def isolation(self) -> SupervisorPool:
        isolation = SupervisorPool(self._header, self._content, _memory_limit())
        weakref.finalize(self, isolation.close)
        return isolation


def serve(payload: Any, pickled_request: bytes) -> bytes:
    try:
        return bytes(cloudpickle.dumps(_answer(payload, pickled_request)))
    except ClusterError as error:
        return pickle.dumps(str(error))
    except BaseException as error:  # in isolation it will be traced to its fit
        return pickle.dumps(LostBatch(f"The task raised {type(error).__name__}."))


def _answer(payload: Any, pickled_request: bytes) -> Answer | list[Reply]:
    request: BatchRequest = pickle.loads(pickled_request)
    with _opening:
        if payload.opened is None:
            header: PayloadHeader = pickle.loads(payload.header)
            warnings = list(differences(header.versions, _this_worker()))
            payload.opened = _OpenedPayload(header, payload.content)
            if warnings:
                return VersionWarnings(warnings)
        place = payload.opened.isolation if request.is_isolated else payload.opened.state
    if isinstance(place, WorkerState):
        with spare_cores(request.batch):
            return run_batch(place, request.batch)
    worker = get_worker()
    answer: Answer = place.run(request, partial(_is_wanted, worker, worker.get_current_task()))
    return f"{_this_worker()} {answer}" if isinstance(answer, str) else answer


def _is_wanted(worker: Any, key: Any) -> bool:
    return getattr(worker.state.tasks.get(key), "state", "cancelled") != "cancelled"


def _memory_limit() -> float:
    """What a nanny would allow the worker, though it does not look at the worker's children."""
    share = dask.config.get("distributed.worker.memory.terminate")
    return float((get_worker().memory_manager.memory_limit or 0) * (share or 0)) or math.inf


def _this_worker() -> str:
    return f"Worker {get_worker().address}"
