"""Run jobs on a Dask cluster, with about two batches in flight for each slot.

Submitting everything at once would fix the sizes of batches before any fit was timed, and make
cancelling slow. So each ``advance`` reacts to the monitor, tops up the batches, and takes answers.

Jobs wait in *lanes*, by which workers may run them: one lane for each set of resources, and within
that one for each worker on which fits have failed.
"""

import math
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple, Protocol

from dcv.core.errors import ClusterError, warn
from dcv.core.model import Resources
from dcv.core.shared_generators import draws_from_shared_generator
from dcv.core.unpickling import unpickle
from dcv.execution.batching import BatchQueue
from dcv.execution.dask.dask_rows import DaskRows, lost_rows_error
from dcv.execution.dask.monitor import WorkerMonitor
from dcv.execution.dask.second_opinions import SecondOpinions, with_worker
from dcv.execution.dask.slots import Load, brief_for, loads_of, openings, take_back
from dcv.execution.dask.stragglers import Stragglers
from dcv.execution.dask.tasks import Abandoned, AdaptiveDemand, BatchTask, Cut, Tasks
from dcv.execution.environment import CallerContext
from dcv.execution.messages import BatchRequest, IsolatedReply, LostBatch, VersionWarnings
from dcv.execution.payload import RunPayloads
from dcv.execution.progress import Progress
from dcv.execution.retries import RetryPolicy
from dcv.execution.settings import Settings
from dcv.fitting.batch import Batch, Reply
from dcv.fitting.job import Job, JobResult
from dcv.fitting.workload import Workload

_SECONDS_BEFORE_DEMAND = 2.0
_SECONDS_TO_REACT = 0.1
_MOST_RESENDS = 10
_FIRST_GUESS_OF_WAIT = 1.0


class _Lane(NamedTuple):
    needs: Resources = ()
    failed_on: str | None = None


class _Lanes(dict[_Lane, BatchQueue]):
    """The queue of each lane. Unlike the executor's own methods, these make no reference cycle."""

    def __init__(self, workload: Workload, is_local: bool) -> None:
        super().__init__({_Lane(): BatchQueue()})
        self._workload, self._is_local = workload, is_local

    def of(self, job: Job) -> _Lane:
        """Return a job's lane. dcv's own workers have no resources, and are not asked for any."""
        needs = () if self._is_local else self._workload.models[job.strategy.models[0]].resources
        return _Lane(needs, job.failed_on)

    def enqueue(self, job: Job) -> None:
        if (lane := self.of(job)) not in self:
            self[lane] = BatchQueue()
        self[lane].add(job)

    def estimate(self, batch: Batch) -> float:
        return self[self.of(batch.jobs[0])].estimate(batch)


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
        self._is_local = handle.context is not None
        self._lanes = _Lanes(workload, self._is_local)
        self._queue = self._lanes[_Lane()]  # of the jobs that any worker may run
        self._policy = RetryPolicy(settings, timeout, self._lanes.enqueue)
        self._opinions = SecondOpinions(self._lanes.enqueue)
        self._stragglers = Stragglers(self._lanes.estimate, settings.copies, self._is_local)
        self._tasks: Tasks | None = None  # until the cluster is first used
        self._started = time.monotonic()
        self._n_resends = self._n_losses = 0  # since the last answer
        self._most_fits = 1  # that have been waiting or under way at once
        self._most_slots = 1
        self._waits: dict[str | None, float] = {}  # by worker: a batch's time beyond its fits
        self._warned: set[str] = set()
        self._has_withdrawn = False  # a fit that was given up may still be running
        self._draws = cache(lambda at: draws_from_shared_generator(workload.models[at].estimator))

    @property
    def slots(self) -> int:
        return self._handle.slots()

    @property
    def is_busy(self) -> bool:
        return bool(self._tasks or self._policy.retries or any(self._lanes.values()))

    @property
    def wants_more(self) -> bool:
        slots = self.slots
        return all(queue.wants_more(slots) for queue in self._lanes.values())

    def add(self, job: Job) -> None:
        if (lane := self._lanes.of(job)) not in self._lanes:
            model = self._workload.models[job.strategy.models[0]]
            self._handle.monitor.check_offered(model.name, lane.needs)
        self._lanes.enqueue(job)

    def cancel(self, round: int) -> None:
        for queue in self._lanes.values():
            queue.cancel(round)

    def advance(self, patience: float) -> Iterable[JobResult]:
        self._handle.reserve(self._n_waiting + len(self._tasks or ()))
        if self._tasks is None:
            self._tasks = self._connect()
        tasks = self._tasks
        finished = self._on_monitor_update(tasks) + self._submit(tasks)
        finished += self._receive(tasks, 0.0 if finished else min(patience, _SECONDS_TO_REACT))
        # Refill before the caller turns to the outcomes, so that no worker idles.
        finished += self._submit(tasks)
        for needs in tasks.needs:
            take_back(tasks, loads_of(tasks, self._handle.monitor, needs))
        return finished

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
        seconds = max(self._lanes.estimate(task.request.batch) for task in tasks.held)
        return Abandoned(tasks.fit_group, seconds)

    @property
    def _n_waiting(self) -> int:
        return sum(queue.n_pieces for queue in self._lanes.values())

    def _threads(self) -> int:
        """Return the threads of each fit, which do not grow as a large run comes to its end."""
        self._most_fits = max(self._most_fits, self._n_waiting + len(self._tasks or ()))
        return self._handle.threads_per_fit(self._most_fits)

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
        monitor = self._handle.monitor
        self._handle.check()
        if not monitor.update():
            return []
        self._progress.report_wait(monitor.notice())
        is_long = time.monotonic() > self._started + _SECONDS_BEFORE_DEMAND
        if not self._is_local and (is_long or not monitor.workers) and self._is_connected:
            unseen = tasks.n_pieces - len(tasks)  # Dask takes a batch for one fit
            seconds = sum(queue.seconds for queue in self._lanes.values())
            seconds += 0 if monitor.workers else unseen
            self._demand.show(seconds, self._n_waiting + unseen, monitor.slots)
        if tasks.is_payload_stranded:
            self._resend_payloads(tasks, "The worker that had the data went away.")
        finished = []
        for worker in tasks.lost_workers:
            for request in tasks.withdraw_from(worker):
                finished += self._on_loss(request, LostBatch("Its worker went away.", worker))
        for request in self._stragglers.rescue(tasks, monitor) if self._is_connected else ():
            self._policy.requeue(request)
        return finished

    @property
    def _is_connected(self) -> bool:
        return bool(self._handle.client.status == "running")

    def _submit(self, tasks: Tasks) -> list[JobResult]:
        """Top up the batches in flight, and return the results of those that were given up."""
        waiting: defaultdict[Resources, list[_Lane]] = defaultdict(list)
        retried = (self._lanes.of(request.batch.jobs[0]) for request in self._policy.retries)
        for lane in {*retried, *(lane for lane, queue in self._lanes.items() if queue)}:
            waiting[lane.needs].append(lane)
        self._handle.monitor.needs = list({*waiting, *(task.needs for task in tasks.held)})
        given_up = []
        # Fits with resources go first, since the others can run anywhere.
        for needs in sorted(waiting, reverse=True) if self._is_connected else ():
            lanes = sorted(waiting[needs], key=lambda lane: lane.failed_on is None)
            given_up += self._fill(tasks, needs, lanes)
        return given_up

    def _fill(self, tasks: Tasks, needs: Resources, lanes: list[_Lane]) -> list[JobResult]:
        """Give the workers with room batches from these lanes, which have the same needs."""
        loads = loads_of(tasks, self._handle.monitor, needs)
        has_new_fits = bool(self._lanes.get(_Lane(needs)))
        may_judge = self._opinions.judges(self._handle.monitor.slots_for(needs), has_new_fits)
        slots, threads = sum(load.slots for load in loads), self._threads()
        self._most_slots = max(self._most_slots, slots)
        new, given_up = [], []
        for load in openings(loads):
            allowed = [each for each in lanes if may_judge(load, each.failed_on)]
            take = partial(self._next_request, allowed, slots, threads, self._wait_at(load))
            while (request := take()) and self._policy.is_given_up(request):
                given_up += self._policy.give_up(request)
            if request is not None:
                expected = self._lanes.estimate(request.batch)
                brief = brief_for(expected, request.batch.seconds, self._waits.get(load.worker, 0))
                new.append(BatchTask(request, load.worker, needs, expected, brief))
                load.add(new[-1])
        try:
            tasks.submit(new)
        except Exception as error:
            raise ClusterError(f"The Dask scheduler cannot be given tasks: {error}") from error
        return given_up

    def _next_request(
        self, lanes: list[_Lane], slots: int, threads: int, wait: float
    ) -> BatchRequest | None:
        for request in self._policy.retries:
            if self._lanes.of(request.batch.jobs[0]) in lanes:
                self._policy.retries.remove(request)
                return request
        for queue in filter(None, map(self._lanes.get, lanes)):
            request = self._policy.request(queue.next_batch(slots, threads, wait))
            return replace(request, is_isolated=True) if self._needs_process(request) else request
        return None

    def _needs_process(self, request: BatchRequest) -> bool:
        """Tell whether other threads could disturb its fits, on any worker that may get a copy."""
        models = (model for job in request.batch.jobs for model in job.strategy.models)
        return self._handle.monitor.has_threads and any(map(self._draws, models))

    def _wait_at(self, load: Load) -> float:
        """Estimate how long a batch waits on this worker for each other run that uses it."""
        if not load.n_others:
            return 0.0
        n_runs = math.ceil(load.n_others / (2 * load.slots))
        # A little less than was measured, or else two runs would lengthen each other's batches.
        return 0.9 * self._waits.get(load.worker, _FIRST_GUESS_OF_WAIT) / n_runs

    def _receive(self, tasks: Tasks, patience: float) -> list[JobResult]:
        """Return the results that have arrived, and withdraw the tasks of models given up."""
        finished, interruption = [], None
        for task, sent in tasks.arrivals(patience):
            if isinstance(sent, Cut):
                self._policy.requeue(*tasks.cut(task, sent.n_pieces))
            elif _needs_new_payload(sent, tasks):
                self._policy.requeue(task.request)
                interruption = sent
            else:
                finished += self._on_answer(tasks, task, _answer_from(sent))
        if interruption is not None:
            self._resend_payloads(tasks, interruption)
        is_given_up = self._policy.is_given_up
        for request in tasks.withdraw(lambda task: is_given_up(task.request)) if finished else ():
            self._has_withdrawn |= not request.is_isolated
            finished += self._policy.give_up(request)
        return finished

    def _on_answer(self, tasks: Tasks, task: BatchTask, answer: Any) -> list[JobResult]:
        if isinstance(answer, LostBatch):
            return self._on_loss(task.request, answer)
        if isinstance(answer, str):
            self._leave_out(tasks, task.worker, answer)
        elif isinstance(answer, VersionWarnings):
            self._warn(answer.warnings)
        elif not (task.is_cut and _is_longer(answer, task.request.batch)):
            return self._on_reply(tasks, task, answer)
        self._policy.requeue(task.request)
        return []

    def _on_reply(self, tasks: Tasks, task: BatchTask, answer: Any) -> list[JobResult]:
        self._n_resends = self._n_losses = 0
        self._stragglers.observe(task)
        finished = self._policy.receive(task.request, answer, partial(self._screen, task))
        for done in finished:
            if done.seconds:
                self._lanes[self._lanes.of(done.job)].record_time(done)
        wait = max(time.monotonic() - task.since - sum(done.seconds for done in finished), 0.0)
        self._waits[task.worker] = (wait + self._waits.get(task.worker, wait)) / 2
        monitor = self._handle.monitor
        if (first := task.request.batch.jobs[0].failed_on) in monitor.workers and (
            fault := self._opinions.fault_of(first, monitor.slots_for(task.needs))
        ):
            self._leave_out(tasks, first, fault)
        # Only now is it clear that the run goes on. Workers with one fault give one warning.
        reasons = (f"{why} The run goes on without it." for why in monitor.left_out.values())
        self._warn({re.sub(r"\S+://\S+", "", reason): reason for reason in reasons})
        return finished

    def _screen(self, task: BatchTask, done: JobResult) -> list[JobResult]:
        """Hold back the failures that may be the worker's, and name it in those that stand."""
        if task.worker is None:
            return [done]
        has_others = len(self._handle.monitor.slots_for(task.needs)) > 1
        # On one machine, a crashed child's successor is like any other. Nor is the chance of a
        # faulty worker worth keeping a user waiting for an error, behind other workers' long fits.
        is_final = self._is_local and (not done.seconds or done.job.round.stops_at_failure)
        may_repeat = has_others and not is_final
        kept = self._opinions.screen(done, task.worker, may_repeat)
        return kept if self._is_local else [with_worker(each, task.worker) for each in kept]

    def _leave_out(self, tasks: Tasks, worker: str | None, reason: str) -> None:
        if worker is None:
            raise ClusterError(reason)
        self._handle.monitor.leave_out(worker, reason)
        for request in tasks.withdraw_from(worker):
            self._has_withdrawn |= not request.is_isolated
            self._policy.requeue(request)

    def _warn(self, warnings: Mapping[str, str]) -> None:
        for cause, warning in warnings.items():
            if cause not in self._warned:
                self._warned.add(cause)
                warn(warning, RuntimeWarning)

    def _on_loss(self, request: BatchRequest, lost: LostBatch) -> list[JobResult]:
        """Retry a lost batch. Raise after so many in a row that the fits cannot be the cause."""
        self._n_losses += 1
        if self._n_losses > 25 + 10 * self._most_slots:
            raise ClusterError(
                f"{self._n_losses} tasks in a row were lost, and none finished. {lost.cause} See "
                "the workers' logs; they may have too little memory for the data."
            )
        self._handle.monitor.responsive.pop(lost.worker or "", None)
        return self._policy.receive(request, lost)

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


def _is_longer(answer: list[Reply] | IsolatedReply, batch: Batch) -> bool:
    """Return whether a batch that was cut ran in full, as on a new worker at the same address."""
    if isinstance(answer, IsolatedReply):
        return len(answer.replies) + (answer.failure is not None) > batch.n_pieces
    pairs = zip(answer, batch.jobs, strict=False)
    return len(answer) > len(batch.jobs) or any(r.n_splits > len(job.splits) for r, job in pairs)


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
            return unpickle(sent)
        except Exception as error:
            return LostBatch(f"Its result could not be unpickled: {error!r}.")
    from distributed import KilledWorker

    if isinstance(sent, KilledWorker):
        worker = sent.last_worker.address
        return LostBatch(f"Worker {worker} died while it had the task.", worker)
    if isinstance(sent, OSError):
        return LostBatch(f"Its result could not be fetched: {sent}.")
    raise ClusterError(f"A task failed on the cluster: {sent!r}.") from sent
