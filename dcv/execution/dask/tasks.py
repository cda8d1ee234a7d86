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
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from dcv.core.model import Resources
from dcv.execution.dask.monitor import WorkerMonitor, in_background
from dcv.execution.dask.task_functions import batch_cutter, batch_task, run_opener
from dcv.execution.messages import BatchRequest
from dcv.execution.payload import Payload, RunPayloads, segment_joiner
from dcv.fitting.job import Job

_LONGEST_PAUSE = 2.0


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
    """One attempt at a request, with Dask's future of its answer once it is submitted."""

    request: BatchRequest
    worker: str | None
    """The worker that it is for; None if the choice is left to Dask."""
    needs: Resources
    expected_seconds: float
    brief_for: float
    """Seconds after which it counts as long; see slots.py."""
    future: Any = None
    payloads: tuple[SentPayload, ...] = ()
    since: float = field(default_factory=time.monotonic)
    """When it was submitted or, if it had to wait behind a batch of this run, when that ended."""
    is_cut: bool = False
    """Whether its worker will stop early, and its request has been shortened to match."""
    is_copy: bool = False
    has_copy: bool = False


@dataclass(frozen=True)
class Cut:
    """A worker's word that a task will begin no more than its first ``n_pieces``."""

    n_pieces: int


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
        self._on: dict[Resources, dict[str | None, list[BatchTask]]] = {}
        self._next_question: dict[str, float] = {}  # by worker
        monitor.watched, monitor.run = self._keys, self.run

    def __len__(self) -> int:
        return len(self.in_flight)

    @property
    def n_pieces(self) -> int:
        return sum(request.batch.n_pieces for request in self.in_flight)

    @property
    def needs(self) -> list[Resources]:
        """Return each set of resources that tasks have asked for."""
        return list(self._on)

    def on(self, worker: str | None, needs: Resources) -> list[BatchTask]:
        """Return a worker's tasks with these needs, in the order in which it got them."""
        return self._on.get(needs, {}).get(worker, [])

    def submit(self, tasks: list[BatchTask]) -> None:
        alike: dict[tuple[str | None, Resources], list[BatchTask]] = {}
        for task in tasks:
            alike.setdefault((task.worker, task.needs), []).append(task)
        for (worker, needs), group in alike.items():
            self._start(group, worker, needs)

    def copy(self, task: BatchTask, worker: str) -> None:
        """Run a task's request on this worker as well."""
        task.has_copy = True
        copy = BatchTask(task.request, worker, task.needs, task.expected_seconds, task.brief_for)
        self.submit([replace(copy, is_copy=True)])

    def ask_back(self, worker: str, limits: dict[BatchTask, float], n_waiting: int) -> None:
        """Have a worker cut tasks short, unless it was just asked. Each arrives as a ``Cut``.

        It cuts those that have run beyond their limit in seconds, and this many that wait.
        """
        if time.monotonic() >= self._next_question.get(worker, 0.0):
            limits = {t: limit for t, limit in limits.items() if self._is_only_attempt(t)}
            if limits:
                self._next_question[worker] = math.inf
                in_background(self._client, self._ask(worker, limits, n_waiting))

    def cut(self, task: BatchTask, n_pieces: int) -> tuple[BatchRequest, list[Job]]:
        """Shorten a task's request. Return the old request, and the jobs that are taken off it."""
        request = task.request
        if not self._is_only_attempt(task):  # a copy has all of it
            return request, []
        kept, rest = request.batch.cut(n_pieces)
        if not kept.jobs:
            self._release(task, has_run=False)
            del self.in_flight[request]
        else:
            task.request, task.is_cut = replace(request, batch=kept), True
            self.in_flight[task.request] = self.in_flight.pop(request)
        return request, rest

    def arrivals(self, patience: float) -> Iterator[tuple[BatchTask, Any]]:
        """Yield each task with its pickled answer, Dask's exception or a ``Cut``.

        Of a request's copies, only the first to end is yielded.
        """
        ended = []
        with suppress(queue.Empty):
            ended.append(self._arrived.get(timeout=patience))
            while True:
                ended.append(self._arrived.get_nowait())
        for task, answer in ended:
            if task not in self.held:
                continue
            if not isinstance(answer, Cut):
                self._release(task)
                if not self.in_flight.pop(task.request, None):
                    continue
            yield task, answer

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

    def withdraw_from(self, worker: str | None) -> list[BatchRequest]:
        return self.withdraw(lambda task: task.worker == worker)

    @property
    def lost_workers(self) -> set[str | None]:
        """Return the workers that have gone. Their tasks would wait for them for ever."""
        return {task.worker for task in self.held} - {None, *self._monitor.workers}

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

    def _start(self, tasks: list[BatchTask], worker: str | None, needs: Resources) -> None:
        self.sent += map(self._send, self._payloads.up_to_date()[len(self.sent) :])
        keys = [(self.fit_group, next(self._numbers)) for _ in tasks]
        pickled, data = [pickle.dumps(task.request) for task in tasks], tuple(self.sent)
        arguments = ([each] * len(keys) for each in (self.rows, *(sent.future for sent in data)))
        where = {"workers": worker, "resources": self._monitor.resources_for(needs) or None}
        futures = self._client.map(
            batch_task(), pickled, *arguments, key=keys, fifo_timeout=0, **where
        )
        for task, future in zip(tasks, futures, strict=True):
            task.future, task.payloads = future, data
            self.held.add(task)
            self._on.setdefault(needs, {}).setdefault(worker, []).append(task)
            self.in_flight.setdefault(task.request, []).append(task)
            in_background(self._client, self._fetch(task))

    def _release(self, task: BatchTask, has_run: bool = True) -> None:
        self.held.remove(task)
        task.future.release()
        own = self._on[task.needs][task.worker]
        slots = self._monitor.slots_for(task.needs).get(task.worker or "", math.inf)
        if has_run and own.index(task) < slots < len(own):
            own[int(slots)].since = time.monotonic()
        own.remove(task)

    def _is_only_attempt(self, task: BatchTask) -> bool:
        return self.in_flight.get(task.request) == [task]

    async def _ask(self, worker: str, limits: dict[BatchTask, float], n_waiting: int) -> None:
        wanted = [(task.future.key, limit) for task, limit in limits.items()]
        with suppress(Exception):  # the monitor finds out if the worker has gone
            answers = await self._client.run(batch_cutter(), wanted, n_waiting, workers=[worker])
            for task, n_pieces in zip(limits, answers[worker], strict=True):
                if n_pieces is not None:
                    self._arrived.put((task, Cut(n_pieces)))
        now = time.monotonic()
        age = now - max(task.since for task in limits)  # ask less often while nothing changes
        self._next_question[worker] = now + min(max(age / 5, 0.1), _LONGEST_PAUSE)

    async def _fetch(self, task: BatchTask) -> None:
        try:
            answer = await self._client.gather(task.future, asynchronous=True)
        except BaseException as error:
            answer = error.with_traceback(None)
        self._arrived.put((task, answer))

    def _send(self, payload: Payload) -> SentPayload:
        """Send a payload to one worker; the others copy it from there."""
        name, monitor = f"{self.run}-{next(self._numbers)}", self._monitor
        is_sound = not (monitor.silent or monitor.left_out)
        leave_to_dask = (
            (payload.is_small and is_sound) or self.has_named_workers or monitor.resources
        )
        assigned_to = None if leave_to_dask else next(iter(monitor.responsive), None)
        restrictions = (
            {"workers": assigned_to, "allow_other_workers": is_sound} if assigned_to else {}
        )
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


_SECONDS_PER_TASK = 1.0  # of a full batch
_MOST_TASKS = 2000
_MOST_TASKS_PER_SLOT = 20  # enough to double the cluster, at Dask's default target-duration


class AdaptiveDemand:
    """Shows an adaptive cluster how much work a run has left.

    Dask sizes a cluster by the tasks that it knows of, and a run submits only a few batches at a
    time. So empty tasks stand for the rest. They ask for a resource that no worker has, and never
    run. They are named like the batches, so that Dask takes them to be as long.
    """

    def __init__(self, client: Any) -> None:
        self._client = client
        group = f"dcv-fit-{uuid.uuid4().hex}"
        self._keys = ((group, "backlog", number) for number in itertools.count())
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
