"""Run jobs on a Dask cluster, with about two batches in flight for each slot.

Submitting everything at once would fix the sizes of batches before any fit was timed, and make
cancelling slow. So each ``advance`` reacts to the monitor, tops up the batches, and takes answers.
"""

import math
import pickle
import sys
import time
from collections.abc import Iterable
from concurrent.futures import CancelledError
from functools import cached_property
from typing import Any, Protocol

from dcv.core.errors import ClusterError, warn
from dcv.execution.batching import BatchQueue
from dcv.execution.dask.dask_rows import DaskRows, lost_rows_error
from dcv.execution.dask.monitor import WorkerMonitor
from dcv.execution.dask.stragglers import Stragglers
from dcv.execution.dask.tasks import Abandoned, AdaptiveDemand, Tasks
from dcv.execution.environment import CallerContext
from dcv.execution.messages import BatchRequest, LostBatch, VersionWarnings
from dcv.execution.payload import RunPayloads
from dcv.execution.progress import Progress
from dcv.execution.retries import RetryPolicy
from dcv.execution.settings import Settings
from dcv.fitting.job import Job, JobResult
from dcv.fitting.workload import Workload

_SECONDS_BEFORE_DEMAND = 2.0
_MOST_RESENDS = 10


class ClusterHandle(Protocol):
    """One run's use of a cluster. See ``LocalClusterHandle`` and ``ExternalClusterHandle``."""

    context: CallerContext | None
    """What the workers adopt from the caller; None unless they are dcv's own."""

    @property
    def client(self) -> Any: ...

    @property
    def monitor(self) -> WorkerMonitor: ...

    @property
    def scratch(self) -> str | None:
        """Return a temporary directory that the driver and the workers share, if any."""

    def slots(self) -> int:
        """Return how many fits can run at once."""

    def reserve(self, n_fits: int) -> None:
        """Start workers for this many fits, if dcv owns the cluster."""

    def check(self) -> None:
        """Raise if the cluster is known to be gone for good."""

    def threads_per_fit(self, n_fits: int) -> int:
        """Return how many threads each fit may use in a run of this size."""

    def leave(self, abandoned: Abandoned | None = None) -> None:
        """End the run. ``abandoned`` describes its fits that may still be running."""


class DaskExecutor:
    """The ``Executor`` for any Dask cluster. It does not touch it before the first ``advance``."""

    def __init__(
        self,
        workload: Workload,
        handle: ClusterHandle,
        settings: Settings,
        timeout: float | None,
        progress: Progress,
    ) -> None:
        self._workload, self._handle, self._progress = workload, handle, progress
        self._queue = BatchQueue()
        self._policy = RetryPolicy(settings, timeout, self._queue.add)
        is_local = handle.context is not None
        self._stragglers = Stragglers(self._queue.estimate, settings.copies, is_local)
        self._tasks: Tasks | None = None  # until the cluster is first used
        self._started = time.monotonic()
        self._n_resends = self._n_losses = 0  # since the last answer
        self._warned_versions: set[str] = set()
        self._has_withdrawn = False  # a fit that was given up may still be running

    @property
    def slots(self) -> int:
        return self._handle.slots()

    @property
    def is_busy(self) -> bool:
        return bool(self._queue or self._policy.retries or self._tasks)

    @property
    def wants_more(self) -> bool:
        return self._queue.wants_more(self.slots)

    def add(self, job: Job) -> None:
        self._queue.add(job)

    def cancel(self, round: int) -> None:
        self._queue.cancel(round)

    def advance(self, patience: float) -> Iterable[JobResult]:
        self._handle.reserve(self._queue.n_pieces + len(self._tasks or ()))
        if self._tasks is None:
            self._tasks = self._connect()
        tasks = self._tasks
        finished = self._on_monitor_update(tasks) + self._submit(tasks)
        finished += self._receive(tasks, tasks.arrivals(0.0 if finished else patience))
        # Refill before the caller turns to the outcomes, so that no worker idles.
        return finished + self._submit(tasks)

    def close(self) -> None:
        abandoned = None
        if self._tasks is not None:
            abandoned = self._abandoned(self._tasks)
            self._demand.close()
            self._tasks.close()
        self._handle.leave(abandoned)

    def _abandoned(self, tasks: Tasks) -> Abandoned | None:
        """Describe the fits that may outlive the run, if there are any."""
        if not (tasks.held or self._has_withdrawn):
            return None
        if self._has_withdrawn or isinstance(sys.exception(), KeyboardInterrupt):  # they may hang
            return Abandoned(tasks.fit_group, math.inf)
        seconds = max(self._queue.estimate(task.request.batch) for task in tasks.held)
        return Abandoned(tasks.fit_group, seconds)

    @property
    def _most_in_flight(self) -> int:
        return 2 * self.slots + 1

    @cached_property
    def _threads(self) -> int:
        """Return the threads of each fit: fixed for the run, as they affect the last digits."""
        return self._handle.threads_per_fit(self._queue.n_pieces)

    @cached_property
    def _demand(self) -> AdaptiveDemand:
        return AdaptiveDemand(self._handle.client)

    def _connect(self) -> Tasks:
        handle = self._handle
        payloads = RunPayloads(self._workload, handle.context, handle.scratch)
        X = self._workload.data.X
        rows = X.joined() if isinstance(X, DaskRows) else None
        return Tasks(handle.client, payloads, handle.monitor, rows)

    def _on_monitor_update(self, tasks: Tasks) -> list[JobResult]:
        """If the monitor has news, update the demand, and rescue tasks from bad workers."""
        monitor, queue = self._handle.monitor, self._queue
        self._handle.check()
        if not monitor.update():
            return []
        self._progress.report_wait(monitor.notice())
        is_long = time.monotonic() > self._started + _SECONDS_BEFORE_DEMAND
        may_be_adaptive = self._handle.context is None
        if may_be_adaptive and (is_long or not monitor.workers) and self._is_connected:
            unseen = tasks.n_pieces - len(tasks)  # Dask takes a batch for one fit
            seconds = queue.seconds + (0 if monitor.workers else unseen)
            self._demand.show(seconds, queue.n_pieces + unseen, monitor.slots)
        if tasks.is_payload_stranded:
            self._resend_payloads(tasks, "The worker that had the data went away.")
        for request in self._stragglers.rescue(tasks, monitor) if self._is_connected else ():
            self._policy.requeue(request)
        gone = LostBatch("Its worker went away.")
        return [
            done for request in tasks.withdraw_stranded() for done in self._on_answer(request, gone)
        ]

    @property
    def _is_connected(self) -> bool:
        return bool(self._handle.client.status == "running")

    def _submit(self, tasks: Tasks) -> list[JobResult]:
        """Top up the batches in flight, and return the results of those that were given up."""
        policy, requests, given_up = self._policy, list[BatchRequest](), []
        # Nothing is sent until the monitor has checked the first workers.
        is_ready = self._is_connected and self._handle.monitor.has_had_workers
        room = self._most_in_flight - len(tasks) if is_ready else 0
        while len(requests) < room and (policy.retries or self._queue):
            if policy.retries:
                request = policy.retries.popleft()
            else:
                request = policy.request(self._queue.next_batch(self.slots, self._threads))
            if policy.is_given_up(request):
                given_up += policy.give_up(request)
            else:
                requests.append(request)
        try:
            tasks.submit(requests)
        except Exception as error:
            raise ClusterError(f"The Dask scheduler cannot be given tasks: {error}") from error
        return given_up

    def _receive(self, tasks: Tasks, arrivals: list[tuple[BatchRequest, Any]]) -> list[JobResult]:
        """Return the results in these arrivals, and withdraw the tasks of models given up."""
        finished, interruption = [], None
        for request, sent in arrivals:
            if _needs_new_payload(sent, tasks):
                self._policy.requeue(request)
                interruption = sent
            else:
                finished += self._on_answer(request, _answer_from(sent))
        if interruption is not None:
            self._resend_payloads(tasks, interruption)
        is_given_up = self._policy.is_given_up
        for request in tasks.withdraw(lambda task: is_given_up(task.request)) if finished else ():
            self._has_withdrawn |= not request.is_isolated
            finished += self._policy.give_up(request)
        return finished

    def _on_answer(self, request: BatchRequest, answer: Any) -> list[JobResult]:
        if isinstance(answer, str):
            raise ClusterError(answer)
        if isinstance(answer, VersionWarnings):
            self._warn(answer)
            self._policy.requeue(request)
            return []
        if isinstance(answer, LostBatch):
            self._count_loss(answer)
        else:
            self._n_resends = self._n_losses = 0
        finished = self._policy.receive(request, answer)
        for done in finished:
            if done.seconds:
                self._queue.record_time(done)
        return finished

    def _warn(self, answer: VersionWarnings) -> None:
        for version, warning in answer.warnings.items():
            if version not in self._warned_versions:
                self._warned_versions.add(version)
                warn(warning, RuntimeWarning)

    def _count_loss(self, lost: LostBatch) -> None:
        """Raise after so many losses in a row that the fits cannot be the cause."""
        self._n_losses += 1
        if self._n_losses > 20 + 5 * self._most_in_flight:
            raise ClusterError(
                f"{self._n_losses} tasks in a row were lost, and none finished. {lost.cause} See "
                "the workers' logs; they may have too little memory for the data."
            )

    def _resend_payloads(self, tasks: Tasks, cause: object) -> None:
        """Take back every batch, so that the payloads are sent anew."""
        if tasks.rows is not None and tasks.rows.cancelled():
            raise lost_rows_error()
        self._n_resends += 1
        if self._n_resends > _MOST_RESENDS:
            raise ClusterError(
                f"The data was sent {self._n_resends} times, and no fit finished. The workers "
                f"may have too little memory for it. Last time: {cause}"
            )
        for request in tasks.resend_payloads(lambda task: True):
            self._policy.requeue(request)


def _needs_new_payload(sent: Any, tasks: Tasks) -> bool:
    """Return whether Dask has dropped the run's tasks, or given up on a payload's task."""
    if isinstance(sent, bytes):
        return False
    from distributed import KilledWorker

    if isinstance(sent, KilledWorker):
        return not tasks.is_fit(sent.task)
    return isinstance(sent, CancelledError)


def _answer_from(sent: Any) -> Any:
    """Turn what Dask returned or raised for a task into an answer."""
    if isinstance(sent, bytes):
        try:
            return pickle.loads(sent)
        except Exception as error:
            return LostBatch(f"Its result could not be unpickled: {error!r}.")
    from distributed import KilledWorker

    if isinstance(sent, KilledWorker):
        return LostBatch(f"Worker {sent.last_worker.address} died while it had the task.")
    if isinstance(sent, OSError):
        return LostBatch(f"Its result could not be fetched: {sent}.")
    raise ClusterError(f"A task failed on the cluster: {sent!r}.") from sent
