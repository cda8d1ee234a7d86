"""Submit a run's tasks to a Dask cluster, and collect their answers.

A payload is the result of a task rather than scattered data, so it reaches workers that join late
and survives the loss of every worker. Each batch is a task that depends on the payloads. Its
arguments are bytes and its function is a closure (task_functions.py), so the Dask scheduler imports
nothing of dcv or of the user's code.
"""

import itertools
import math
import pickle
import queue
import time
import uuid
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from dcv.execution.dask.monitor import WorkerMonitor, in_background
from dcv.execution.dask.task_functions import batch_task, run_opener
from dcv.execution.messages import BatchRequest
from dcv.execution.payload import Payload, RunPayloads, segment_joiner


@dataclass(frozen=True)
class SentPayload:
    """The future of a payload, and the worker that was chosen to compute it, if any."""

    future: Any
    assigned_to: str | None

    @property
    def key(self) -> Any:
        return self.future.key


@dataclass(eq=False)
class BatchTask:
    """One attempt at a request, with Dask's future of its answer."""

    request: BatchRequest
    future: Any
    payloads: tuple[SentPayload, ...]
    assigned_to: str | None
    """The worker that it was sent to; None if the choice was left to Dask."""
    seen_on: str | None = None
    """The worker on which the monitor last saw it."""
    since: float = field(default_factory=time.monotonic)
    """When it can have begun: the later of its arrival there and the last task's end there."""
    expected_seconds: float = math.inf


@dataclass(frozen=True)
class Abandoned:
    """Tasks that a run has released but that may still be running: Dask cannot stop a thread."""

    group: str
    """The first item of their keys."""
    seconds: float
    """Expected time of the longest; infinity if that is not known."""


class Tasks:
    """A run's tasks in flight. No method blocks, except ``arrivals`` for its ``patience``."""

    def __init__(
        self, client: Any, payloads: RunPayloads, monitor: WorkerMonitor, rows: Any = None
    ) -> None:
        self._client, self._payloads, self._monitor = client, payloads, monitor
        self.rows = rows
        """The future of X, if that is on the cluster and so in no payload."""
        self.run = uuid.uuid4().hex
        self.in_flight: dict[BatchRequest, list[BatchTask]] = {}
        """Each request that awaits its answer, with its task and any copies of that."""
        self.held: set[BatchTask] = set()
        """All unreleased tasks, including those whose copy has answered. If they were released,
        Dask would take their worker for idle, and give it more.
        """
        self.fit_group = f"dcv-fit-{self.run}"
        self._numbers = itertools.count()
        self._arrived: queue.SimpleQueue[tuple[BatchTask, Any]] = queue.SimpleQueue()
        self.sent: list[SentPayload] = []
        """The payloads that the next task will depend on."""
        self._last_ended: dict[str | None, float] = {}  # by worker
        self._n_submitted = 0  # since there was last nothing in flight
        monitor.watched = self._keys

    def __len__(self) -> int:
        return len(self.in_flight)

    @property
    def n_pieces(self) -> int:
        return sum(job.n_pieces for request in self.in_flight for job in request.batch.jobs)

    def submit(self, requests: list[BatchRequest]) -> None:
        by_worker: dict[str | None, list[BatchRequest]] = {}
        for request, assigned_to in itertools.zip_longest(
            requests, self._assign_workers(len(requests))
        ):
            by_worker.setdefault(assigned_to, []).append(request)
        for assigned_to, group in by_worker.items():
            self._start(group, assigned_to, self._restrictions(assigned_to))

    def copy(self, request: BatchRequest, worker: str) -> None:
        """Run a request that is in flight on this worker as well."""
        self._start([request], worker, {"workers": worker})

    def arrivals(self, patience: float) -> list[tuple[BatchRequest, Any]]:
        """Return each request that has ended, with its pickled answer or with Dask's exception."""
        ended, answers = [], []
        with suppress(queue.Empty):
            ended.append(self._arrived.get(timeout=patience))
            while True:
                ended.append(self._arrived.get_nowait())
        for task, answer in ended:
            if task in self.held:
                self._release(task)
                self._last_ended[task.seen_on] = time.monotonic()
                if self.in_flight.pop(task.request, None):
                    answers.append((task.request, answer))
        return answers

    def update_locations(self) -> None:
        """Note where the monitor has seen each task, and since when."""
        for task in self.held:
            worker = min(self._monitor.locations.get(task.future.key, ()), default=None)
            if worker != task.seen_on:
                task.seen_on, task.since = worker, time.monotonic()
            elif worker is not None:
                task.since = max(task.since, self._last_ended.get(worker, 0.0))

    def is_fit(self, key: Any) -> bool:
        """Return whether this is the key of a batch's task, and not of a payload's."""
        return isinstance(key, tuple) and key[0] == self.fit_group

    def withdraw(self, is_unwanted: Callable[[BatchTask], bool]) -> list[BatchRequest]:
        """Release these tasks, and return the requests that are left with none."""
        requests = []
        for task in list(filter(is_unwanted, self.held)):
            self._release(task)
            if (copies := self.in_flight.get(task.request)) and self.held.isdisjoint(copies):
                del self.in_flight[task.request]
                requests.append(task.request)
        return requests

    def withdraw_stranded(self) -> list[BatchRequest]:
        """Withdraw the tasks that were sent to a worker that has gone.

        Even a task that allows other workers waits for ever, if there is none at that moment.
        """
        present = {None, *self._monitor.workers}
        return self.withdraw(lambda task: task.assigned_to not in present)

    @property
    def is_payload_stranded(self) -> bool:
        """Return whether an unfinished payload was sent to a worker that has gone."""
        present = {None, *self._monitor.workers}
        return any(
            s.future.status != "finished" and s.assigned_to not in present for s in self.sent
        )

    def release_payloads(self) -> None:
        """Have the next submission send the payloads again."""
        while self.sent:
            self.sent.pop().future.release()  # Dask keeps it for the tasks that still need it

    def resend_payloads(self, is_unwanted: Callable[[BatchTask], bool]) -> list[BatchRequest]:
        """Release the payloads, and withdraw these tasks."""
        self.release_payloads()
        held = set(self.held)
        requests = self.withdraw(is_unwanted)
        withdrawn = held - self.held
        for copies in self.in_flight.values():  # a copy that had no data does not count as one
            copies[:] = [task for task in copies if task not in withdrawn]
        return requests

    def close(self) -> None:
        """Leave nothing on the cluster."""
        self.resend_payloads(lambda task: True)
        self._payloads.close()
        self.rows = None
        self._monitor.watched = list

    @property
    def has_named_workers(self) -> bool:
        """Return whether the user has restricted the run with ``dask.annotate(workers=...)``."""
        from dask.base import get_annotations

        return "workers" in get_annotations()

    def _keys(self) -> list[Any]:
        data = {sent.key for task in self.held for sent in task.payloads}
        return [*data, *(task.future.key for task in self.held)]

    def _start(
        self, requests: list[BatchRequest], assigned_to: str | None, restrictions: dict[str, Any]
    ) -> None:
        self.sent += map(self._send, self._payloads.up_to_date()[len(self.sent) :])
        keys = [(self.fit_group, next(self._numbers)) for _ in requests]
        pickled, data = list(map(pickle.dumps, requests)), tuple(self.sent)
        arguments = ([each] * len(keys) for each in (self.rows, *(sent.future for sent in data)))
        futures = self._client.map(batch_task(), pickled, *arguments, key=keys, **restrictions)
        for request, future in zip(requests, futures, strict=True):
            task = BatchTask(request, future, data, assigned_to)
            self.held.add(task)
            self.in_flight.setdefault(request, []).append(task)
            in_background(self._client, self._fetch(task))

    def _release(self, task: BatchTask) -> None:
        self.held.remove(task)
        task.future.release()

    async def _fetch(self, task: BatchTask) -> None:
        try:
            answer = await self._client.gather(task.future, asynchronous=True)
        except BaseException as error:
            answer = error.with_traceback(None)
        self._arrived.put((task, answer))

    def _send(self, payload: Payload) -> SentPayload:
        """Send a payload to one worker; the others copy it from there."""
        name, monitor = f"{self.run}-{next(self._numbers)}", self._monitor
        leave_to_dask = (payload.is_small and not monitor.silent) or self._is_restricted
        assigned_to = None if leave_to_dask else next(iter(monitor.responsive), None)
        restrictions = self._restrictions(assigned_to)
        segments = [
            segment
            if payload.is_small
            else self._client.submit(
                bytes, segment, key=(f"dcv-segment-{name}", number), **restrictions
            )
            for number, segment in enumerate(payload.segments())
        ]
        is_first = payload is self._payloads.up_to_date()[0]
        opener = run_opener(sends_code=payload.header.context is None) if is_first else None
        join = segment_joiner(payload.header, payload.size, opener)
        future = self._client.submit(join, segments, key=f"dcv-data-{name}", **restrictions)
        return SentPayload(future, assigned_to)

    def _assign_workers(self, count: int) -> list[str]:
        """Return the least busy worker for each of ``count`` tasks, or [] to let Dask choose.

        Dask piles tasks on the worker that has the data. It spreads them only if they ask for no
        resources, depend on fewer than five tasks, and outnumber the threads twice over. It also
        sends tasks to a worker that has missed its heartbeats.
        """
        if not count:
            return []
        monitor, workers = self._monitor, self._monitor.responsive
        self._n_submitted = count + (self._n_submitted if self.in_flight else 0)
        n_inputs = len(self.sent) + (self.rows is not None)
        is_large = self._n_submitted > 2 * monitor.slots and n_inputs < 5
        dask_spreads = (is_large and not monitor.silent) or self._is_restricted
        if not workers or (dask_spreads and not monitor.resources):
            return []
        loads, assigned = Counter(task.seen_on or task.assigned_to for task in self.held), []
        for _ in range(count):
            assigned.append(min(workers, key=lambda at: loads[at] / workers[at]))
            loads[assigned[-1]] += 1
        return assigned

    def _restrictions(self, worker: str | None) -> dict[str, Any]:
        """Return the arguments of ``Client.submit`` that send a task to this worker."""
        # Allowing other workers would allow silent ones too, and those without the resources.
        allows_others = not (self._monitor.resources or self._monitor.silent)
        return {"workers": worker, "allow_other_workers": allows_others} if worker else {}

    @property
    def _is_restricted(self) -> bool:
        return self.has_named_workers or bool(self._monitor.resources)


_SECONDS_PER_TASK = 0.5  # what Dask assumes of a task that has never run
_MOST_TASKS = 2000
_MOST_TASKS_PER_SLOT = 20  # enough to double the cluster, at Dask's default target-duration


class AdaptiveDemand:
    """Shows an adaptive cluster how much work a run has left.

    Dask sizes a cluster by the tasks that it knows of, and a run submits only a few batches at a
    time. So empty tasks stand for the rest. They ask for a resource that no worker has, and never
    run.
    """

    def __init__(self, client: Any) -> None:
        self._client = client
        group = f"dcv-backlog-{uuid.uuid4().hex}"
        self._keys = ((group, number) for number in itertools.count())
        self._tasks: list[Any] = []

    def show(self, seconds: float, n_fits: int, slots: int) -> None:
        """Match the tasks to ``seconds`` of work, with at most one for each fit."""
        most = min(n_fits, max(_MOST_TASKS, _MOST_TASKS_PER_SLOT * slots))
        wanted = min(math.ceil(seconds / _SECONDS_PER_TASK), most)
        self._keep(wanted)
        if wanted > 1.25 * len(self._tasks):
            keys = list(itertools.islice(self._keys, wanted - len(self._tasks)))
            self._tasks += self._client.map(
                int, range(len(keys)), key=keys, resources={"dcv-backlog": 1}
            )

    def close(self) -> None:
        self._keep(0)

    def _keep(self, count: int) -> None:
        while len(self._tasks) > count:
            self._tasks.pop().release()
