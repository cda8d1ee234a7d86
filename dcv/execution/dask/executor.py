"""Running jobs on a Dask cluster, with a bounded number of batches in flight."""

import math
import pickle
import sys
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import cached_property
from typing import Any

from dcv.core.errors import ClusterError, warn
from dcv.execution.batching import BatchQueue
from dcv.execution.dask.cluster import ClusterHandle
from dcv.execution.dask.dask_rows import DaskRows, lost_rows
from dcv.execution.dask.stragglers import Stragglers
from dcv.execution.dask.tasks import Abandoned, AdaptiveDemand, Tasks
from dcv.execution.messages import BatchRequest, LostBatch, VersionWarnings
from dcv.execution.payload import RunPayloads
from dcv.execution.retries import RetryPolicy
from dcv.execution.settings import Settings
from dcv.fitting.job import Job, JobResult
from dcv.fitting.workload import Workload

_SECONDS_BEFORE_DEMAND = 2.0
_MOST_RESTARTS = 10


class DaskExecutor:
    """This ``Executor`` touches the cluster only once it has a job for it."""

    def __init__(
        self,
        workload: Workload,
        handle: ClusterHandle,
        settings: Settings,
        timeout: float | None,
        say: Callable[[str | None], None],
    ) -> None:
        self._workload, self._handle, self._say = workload, handle, say
        self._queue = BatchQueue()
        self._policy = RetryPolicy(settings, timeout, self._queue.add)
        is_local = handle.context is not None
        self._stragglers = Stragglers(self._queue.estimate, settings.copies, is_local)
        self._link: tuple[Tasks, AdaptiveDemand] | None = None
        self._started = time.monotonic()
        self._restarts = self._losses = 0  # since the last answer
        self._warned_versions: set[str] = set()
        self._has_withdrawn = False

    @property
    def slots(self) -> int:
        return self._handle.slots()

    @property
    def is_busy(self) -> bool:
        return bool(self._queue or self._policy.retries or (self._link and self._link[0]))

    @property
    def wants_more(self) -> bool:
        return self._queue.wants_more(self.slots)

    def add(self, job: Job) -> None:
        self._queue.add(job)

    def cancel(self, round: int) -> None:
        self._queue.cancel(round)

    def advance(self, patience: float) -> list[JobResult]:
        self._handle.reserve(self._queue.n_pieces + (len(self._link[0]) if self._link else 0))
        tasks, demand = self._link = self._link or self._connect()
        finished = self._watch(tasks, demand) + self._dispatch(tasks)
        finished += self._receive(tasks, tasks.arrivals(0.0 if finished else patience))
        # Before the caller turns to the outcomes, so that no worker idles.
        return finished + self._dispatch(tasks)

    def close(self) -> None:
        abandoned = None
        if self._link is not None:
            tasks, demand = self._link
            abandoned = self._abandoned(tasks)
            demand.close()
            tasks.close()
        self._handle.leave(abandoned)

    def _abandoned(self, tasks: Tasks) -> Abandoned | None:
        if not (tasks.held or self._has_withdrawn):
            return None
        if self._has_withdrawn or isinstance(sys.exception(), KeyboardInterrupt):  # they may hang
            return Abandoned(tasks.fit_group, math.inf)
        seconds = max(self._queue.estimate(task.request.batch) for task in tasks.held)
        return Abandoned(tasks.fit_group, seconds)

    @property
    def _window(self) -> int:
        return 2 * self.slots + 1

    @cached_property
    def _threads(self) -> int:
        """This is fixed for the run, since it can change the last digits of a result."""
        return self._handle.threads_per_fit(self._queue.n_pieces)

    def _connect(self) -> tuple[Tasks, AdaptiveDemand]:
        handle = self._handle
        payloads = RunPayloads(self._workload, handle.context, handle.scratch)
        X = self._workload.data.X
        rows = X.joined() if isinstance(X, DaskRows) else None
        tasks = Tasks(handle.client, payloads, handle.monitor, rows)
        return tasks, AdaptiveDemand(handle.client, tasks.run)

    def _watch(self, tasks: Tasks, demand: AdaptiveDemand) -> list[JobResult]:
        """React to the monitor's latest view of the workers."""
        monitor, queue = self._handle.monitor, self._queue
        self._handle.check()
        if not monitor.update():
            return []
        self._say(monitor.notice())
        is_long = time.monotonic() > self._started + _SECONDS_BEFORE_DEMAND
        if self._handle.may_grow and (is_long or not monitor.workers) and self._is_connected:
            unseen = tasks.n_pieces - len(tasks)  # Dask takes a batch for one fit
            seconds = queue.seconds + (0 if monitor.workers else unseen)
            demand.show(seconds, queue.n_pieces + unseen, monitor.slots)
        if tasks.is_payload_stranded:
            self._restart(tasks, "The worker that had the data went away.")
        for request in self._stragglers.rescue(tasks, monitor) if self._is_connected else ():
            self._policy.hand_back(request)
        gone = LostBatch("Its worker went away.")
        return [
            done for request in tasks.withdraw_stranded() for done in self._settle(request, gone)
        ]

    @property
    def _is_connected(self) -> bool:
        return bool(self._handle.client.status == "running")

    def _dispatch(self, tasks: Tasks) -> list[JobResult]:
        """Fill the window with batches, and return the results of those that were given up."""
        policy, requests, given_up = self._policy, list[BatchRequest](), []
        # Nothing is sent until the monitor has checked the first workers.
        is_ready = self._is_connected and self._handle.monitor.has_had_workers
        room = self._window - len(tasks) if is_ready else 0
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
        finished, interruption = [], None
        for request, sent in arrivals:
            if _needs_new_payload(sent, tasks):
                self._policy.hand_back(request)
                interruption = sent
            else:
                finished += self._settle(request, _opened(sent))
        if interruption is not None:
            self._restart(tasks, interruption)
        is_given_up = self._policy.is_given_up
        for request in tasks.withdraw(lambda task: is_given_up(task.request)) if finished else ():
            self._has_withdrawn |= not request.is_isolated
            finished += self._policy.give_up(request)
        return finished

    def _settle(self, request: BatchRequest, answer: Any) -> list[JobResult]:
        if isinstance(answer, str):
            raise ClusterError(answer)
        if isinstance(answer, VersionWarnings):
            self._warn(answer)
            self._policy.hand_back(request)
            return []
        if isinstance(answer, LostBatch):
            self._count_loss(answer)
        else:
            self._restarts = self._losses = 0
        finished = self._policy.receive(request, answer)
        for done in finished:
            if done.seconds:
                self._queue.learn(done)
        return finished

    def _warn(self, answer: VersionWarnings) -> None:
        for version, warning in answer.warnings.items():
            if version not in self._warned_versions:
                self._warned_versions.add(version)
                warn(warning, RuntimeWarning)

    def _count_loss(self, lost: LostBatch) -> None:
        self._losses += 1
        if self._losses > 20 + 5 * self._window:
            raise ClusterError(
                f"{self._losses} tasks in a row were lost, and none finished. {lost.cause} See the "
                "workers' logs; they may have too little memory for the data."
            )

    def _restart(self, tasks: Tasks, cause: object) -> None:
        """Take back every batch, so that the payloads are sent anew."""
        if tasks.rows is not None and tasks.rows.cancelled():
            raise lost_rows()
        self._restarts += 1
        if self._restarts > _MOST_RESTARTS:
            raise ClusterError(
                f"The data was sent {self._restarts} times, and no fit finished. The workers may "
                f"have too little memory for it. Last time: {cause}"
            )
        for request in tasks.resend_payloads(lambda task: True):
            self._policy.hand_back(request)


def _needs_new_payload(sent: Any, tasks: Tasks) -> bool:
    """Tell whether Dask has dropped the run's tasks, or given up on a payload's task."""
    if isinstance(sent, bytes):
        return False
    from distributed import KilledWorker

    if isinstance(sent, KilledWorker):
        return not tasks.is_fit(sent.task)
    return isinstance(sent, CancelledError)


def _opened(sent: Any) -> Any:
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
