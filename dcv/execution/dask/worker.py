"""The worker's end of a task: open the payloads, run the batch, pickle the answer."""

import math
import pickle
import threading
import time
import weakref
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import cloudpickle
import dask
from dask.system import CPU_COUNT
from distributed import get_worker
from distributed.system import MEMORY_LIMIT

from dcv.core.errors import ClusterError
from dcv.execution.environment import unpickling_advice, version_warnings
from dcv.execution.isolation.child import native_threads
from dcv.execution.isolation.pool import SupervisorPool
from dcv.execution.messages import Answer, BatchRequest, LostBatch, VersionWarnings
from dcv.execution.payload import PayloadHeader, ReceivedPayload
from dcv.fitting.batch import Reply, run_batch
from dcv.fitting.workload import WorkerState

_opening = threading.Lock()


class _OpenedRun:
    """A run's state on one worker. It lives on the first payload, and is not copied with that."""

    def __init__(self, lease: object) -> None:
        self._lease = lease  # on dcv's own code, which may have come with the run
        self._payloads: list[ReceivedPayload] = []
        self._state: WorkerState | None = None
        self._n_unpacked = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def __call__(self, payloads: Sequence[Any], rows: Any, pickled_request: bytes) -> bytes:
        """Run a batch, and return the pickled answer. This never raises."""
        try:
            return bytes(cloudpickle.dumps(_answer(self, payloads, rows, pickled_request)))
        except ClusterError as error:
            return pickle.dumps(str(error))
        except BaseException as error:  # in isolation it will be traced to its fit
            return pickle.dumps(LostBatch(f"The task raised {type(error).__name__}."))

    def receive(self, payloads: Sequence[Any], rows: Any) -> dict[str, str]:
        """Take in the payloads that are new here, and return warnings of versions that differ."""
        warnings: dict[str, str] = {}
        for payload in payloads[len(self._payloads) :]:
            header: PayloadHeader = pickle.loads(payload.header)
            warnings.update(version_warnings(header.versions, _this_worker()))
            if header.context is not None:
                header.context.adopt()
            self._payloads.append((header, payload.content, None if self._payloads else rows))
        return warnings

    @property
    def state(self) -> WorkerState:
        """Return the worker's state, with every received payload unpacked."""
        for header, content, rows in self._payloads[self._n_unpacked :]:
            try:
                self._state = header.unpack(content, rows, self._state)
            except Exception as error:
                raise ClusterError(f"{_this_worker()} {unpickling_advice(error)}") from error
            self._n_unpacked += 1
        assert self._state is not None
        return self._state

    @cached_property
    def isolation(self) -> SupervisorPool:
        isolation = SupervisorPool(self._payloads, _memory_limit())
        weakref.finalize(self, isolation.close)
        return isolation


def open_run(first_payload: Any, lease: object) -> Any:
    """Return the function that runs the batches of this payload's run in this process."""
    with _opening:
        first_payload.opened = first_payload.opened or _OpenedRun(lease)
    return first_payload.opened


class _Progress:
    """How far a task has got, in Dask's notes on it. ``batch_cutter`` reads and adds to those."""

    def __init__(self) -> None:
        worker = get_worker()
        self._task = worker.state.tasks[worker.get_current_task()]
        self._task.metadata["dcv-since"] = time.monotonic()

    @property
    def is_taken_back(self) -> bool:
        return bool(self._task.metadata.get("dcv-cut") == "all")

    def is_wanted(self, n_begun: int | None) -> bool:
        """Note how many pieces have begun, and return False once the driver has released it."""
        if n_begun is not None:
            self._task.metadata["dcv-begun"] = n_begun
        return bool(self._task.state != "cancelled")

    def may_begin(self, position: int) -> bool:
        # The count comes first, so that a cut which this misses includes the piece.
        goes_on = self.is_wanted(position + 1) and "dcv-cut" not in self._task.metadata
        return goes_on or not position


def _answer(
    run: _OpenedRun, payloads: Sequence[Any], rows: Any, pickled_request: bytes
) -> Answer | list[Reply]:
    if (progress := _Progress()).is_taken_back:
        return []
    request: BatchRequest = pickle.loads(pickled_request)
    request = replace(request, batch=replace(request.batch, memory=_slot_memory()))
    with _opening:
        if warnings := run.receive(payloads, rows):
            return VersionWarnings(warnings)
        runner = run.isolation if request.is_isolated else run.state
    if isinstance(runner, WorkerState):
        with native_threads(request.batch):
            return run_batch(runner, request.batch, progress.may_begin)
    answer: Answer = runner.run(request, progress.is_wanted)
    return f"{_this_worker()} {answer}" if isinstance(answer, str) else answer


def _memory_limit() -> float:
    """Return what a nanny would allow the worker. A nanny does not watch a worker's children."""
    share = dask.config.get("distributed.worker.memory.terminate")
    return float((get_worker().memory_manager.memory_limit or 0) * (share or 0)) or math.inf


def _slot_memory() -> float:
    """Return a thread's share of the worker's memory, and at most a core's of the machine's."""
    return float(min(_memory_limit() / get_worker().state.nthreads, MEMORY_LIMIT / CPU_COUNT))


def _this_worker() -> str:
    return f"Worker {get_worker().address}"
