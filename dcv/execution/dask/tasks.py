"""Submitting a run's tasks to a Dask cluster, and collecting their answers.

A payload is the result of a task rather than scattered data, so it reaches workers that join late
and survives the loss of every worker. Task functions are closures, which are pickled by value, and
their arguments are bytes, so the Dask scheduler imports nothing of dcv or of the user's code.

Dask sizes a cluster by the tasks that it knows of, and a run shows it only a few batches at a
time. So empty tasks that no worker may take stand for the rest.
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

from dcv.execution.dask.loader import pack
from dcv.execution.dask.monitor import WorkerMonitor, in_background
from dcv.execution.messages import BatchRequest
from dcv.execution.payload import Payload, RunPayloads, joiner


@dataclass(frozen=True)
class SentPayload:
    """A payload is the result of a task, which is first run at ``home`` if that is given."""

    future: Any
    home: str | None

    @property
    def key(self) -> Any:
        return self.future.key


@dataclass(eq=False)
class BatchTask:
    """A task pairs a request with Dask's future of its answer."""

    request: BatchRequest
    future: Any
    data: tuple[SentPayload, ...]
    home: str | None
    """It was sent to this worker. None means that the choice was left to Dask."""
    place: str | None = None
    """It was last seen on this worker."""
    since: float = field(default_factory=time.monotonic)
    """It has been at its place, and no other task has ended there, since this time."""
    seconds: float = math.inf
    """It should take this long."""


@dataclass(frozen=True)
class Abandoned:
    """A run has released tasks that may still be running, since Dask cannot stop a thread."""

    group: str
    """This is the first item of their keys."""
    seconds: float
    """The longest should take this long. It is infinite if that is not known."""


class Tasks:
    """This holds the tasks in flight. Nothing here waits longer than it is told to."""

    def __init__(
        self, client: Any, payloads: RunPayloads, monitor: WorkerMonitor, rows: Any = None
    ) -> None:
        self._client, self._payloads, self._monitor = client, payloads, monitor
        self.rows = rows
        """This is the future of X, if that is on the cluster and so in no payload."""
        self.run = uuid.uuid4().hex
        self.in_flight: dict[BatchRequest, list[BatchTask]] = {}
        """Each request that awaits its answer has a task, and perhaps copies of it."""
        self.held: set[BatchTask] = set()
        """These include the tasks that a copy has overtaken. If they were released, Dask would take
        their worker for idle, and give it more."""
        self.fit_group = f"dcv-fit-{self.run}"
        self._numbers = itertools.count()
        self._arrived: queue.SimpleQueue[tuple[BatchTask, Any]] = queue.SimpleQueue()
        self.sent: list[SentPayload] = []
        """The next task will be given these payloads."""
        self._last_ended: dict[str | None, float] = {}  # by worker
        self._wave_size = 0
        monitor.watched = self._keys

    def __len__(self) -> int:
        return len(self.in_flight)

    @property
    def n_pieces(self) -> int:
        return sum(job.n_pieces for request in self.in_flight for job in request.batch.jobs)

    def submit(self, requests: list[BatchRequest]) -> None:
        by_home: dict[str | None, list[BatchRequest]] = {}
        for request, home in itertools.zip_longest(requests, self._homes(len(requests))):
            by_home.setdefault(home, []).append(request)
        for home, group in by_home.items():
            self._start(group, home, self._near(home))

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
                self._last_ended[task.place] = time.monotonic()
                if self.in_flight.pop(task.request, None):
                    answers.append((task.request, answer))
        return answers

    def locate(self) -> None:
        """Note where the monitor has seen each task."""
        for task in self.held:
            place = min(self._monitor.places.get(task.future.key, ()), default=None)
            if place != task.place:
                task.place, task.since = place, time.monotonic()
            elif place is not None:
                task.since = max(task.since, self._last_ended.get(place, 0.0))

    def is_fit(self, key: Any) -> bool:
        """Tell the key of a batch's task from that of a payload's."""
        return isinstance(key, tuple) and key[0] == self.fit_group

    def withdraw(self, is_unwanted: Callable[[BatchTask], bool]) -> list[BatchRequest]:
        """Release these tasks, and return the requests that are left with none."""
        requests = []
        for task in list(filter(is_unwanted, self.held)):
            self._release(task)
            if (twins := self.in_flight.get(task.request)) and self.held.isdisjoint(twins):
                del self.in_flight[task.request]
                requests.append(task.request)
        return requests

    def withdraw_stranded(self) -> list[BatchRequest]:
        """Withdraw the tasks that were sent to a worker that has gone.

        Even a task that allows other workers waits for ever, if there is none at that moment.
        """
        present = {None, *self._monitor.workers}
        return self.withdraw(lambda task: task.home not in present)

    @property
    def is_payload_stranded(self) -> bool:
        present = {None, *self._monitor.workers}
        return any(s.future.status != "finished" and s.home not in present for s in self.sent)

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
        for twins in self.in_flight.values():  # a copy that had no data does not count as one
            twins[:] = [task for task in twins if task not in withdrawn]
        return requests

    def close(self) -> None:
        """Leave nothing on the cluster."""
        self.resend_payloads(lambda task: True)
        self._payloads.close()
        self.rows = None
        self._monitor.watched = list

    @property
    def has_named_workers(self) -> bool:
        from dask.base import get_annotations

        return "workers" in get_annotations()

    def _keys(self) -> list[Any]:
        data = {sent.key for task in self.held for sent in task.data}
        return [*data, *(task.future.key for task in self.held)]

    def _start(self, requests: list[BatchRequest], home: str | None, place: dict[str, Any]) -> None:
        self.sent += map(self._send, self._payloads.so_far()[len(self.sent) :])
        keys = [(self.fit_group, next(self._numbers)) for _ in requests]
        pickled, data = list(map(pickle.dumps, requests)), tuple(self.sent)
        arguments = ([each] * len(keys) for each in (self.rows, *(sent.future for sent in data)))
        futures = self._client.map(_fitting_task(), pickled, *arguments, key=keys, **place)
        for request, future in zip(requests, futures, strict=True):
            task = BatchTask(request, future, data, home)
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
        is_free = (payload.is_small and not monitor.silent) or self._is_restricted
        home = None if is_free else next(iter(monitor.responsive), None)
        place = self._near(home)
        segments = [
            segment
            if payload.is_small
            else self._client.submit(bytes, segment, key=(f"dcv-segment-{name}", number), **place)
            for number, segment in enumerate(payload.segments())
        ]
        is_first = payload is self._payloads.so_far()[0]
        opener = _opener(sends_code=payload.header.context is None) if is_first else None
        join = joiner(payload.header, payload.size, opener)
        future = self._client.submit(join, segments, key=f"dcv-data-{name}", **place)
        return SentPayload(future, home)

    def _homes(self, count: int) -> list[str]:
        """Choose the least busy workers, where Dask would pile tasks on the one with the data.

        It spreads a group of tasks only if they ask for no resources, depend on fewer than five
        tasks, and outnumber the threads twice over. It also takes a silent worker for a sound one.
        """
        if not count:
            return []
        monitor, workers = self._monitor, self._monitor.responsive
        self._wave_size = count + (self._wave_size if self.in_flight else 0)
        n_inputs = len(self.sent) + (self.rows is not None)
        is_large = self._wave_size > 2 * monitor.slots and n_inputs < 5
        is_spread = (is_large and not monitor.silent) or self._is_restricted
        if not workers or (is_spread and not monitor.resources):
            return []
        loads, homes = Counter(task.place or task.home for task in self.held), []
        for _ in range(count):
            homes.append(min(workers, key=lambda at: loads[at] / workers[at]))
            loads[homes[-1]] += 1
        return homes

    def _near(self, worker: str | None) -> dict[str, Any]:
        # Allowing other workers would allow silent ones too, and those without the resources.
        is_loose = not (self._monitor.resources or self._monitor.silent)
        return {"workers": worker, "allow_other_workers": is_loose} if worker else {}

    @property
    def _is_restricted(self) -> bool:
        return self.has_named_workers or bool(self._monitor.resources)


def _fitting_task() -> Callable[..., bytes]:
    """Return the function of every batch's task. It is short, since each task pickles it."""

    def fit(request: bytes, rows: Any, *payloads: Any) -> Any:
        first = payloads[0]
        return (first.opened or first.open(first))(payloads, rows, request)

    return fit


def _opener(sends_code: bool) -> Callable[[Any], Any]:
    """Return the function by which a worker loads dcv, and opens the run of a first payload."""
    load = code_loader(sends_code)

    def open_run(first: Any) -> Any:
        import pickle
        from importlib import import_module

        try:
            lease = load()
            return import_module("dcv.execution.dask.worker").open_run(first, lease)
        except ImportError as error:
            worker = import_module("distributed").get_worker().address
            problem = f"cannot run dcv: {error}. Install it there." if error.name else error
            answer = pickle.dumps(f"Worker {worker} {problem}")
            return lambda *_: answer

    return open_run


def code_loader(sends_code: bool = True) -> Callable[[], Any]:
    """Return a function that makes dcv importable on a worker, for as long as its result lives."""
    if not sends_code:
        return tuple
    text, code = pack()

    def load() -> Any:
        from distributed import get_worker

        exec(text, scope := {"__name__": "dcv_loader"})
        return scope["load"](code, get_worker().local_directory)  # type: ignore[operator]

    return load


_SECONDS_PER_TASK = 0.5  # what Dask assumes of a task that has never run
_MOST_TASKS = 2000
_MOST_TASKS_PER_SLOT = 20  # enough to double the cluster, at Dask's default target-duration


class AdaptiveDemand:
    """This keeps empty tasks on the scheduler, in proportion to the work that remains."""

    def __init__(self, client: Any, run: str) -> None:
        self._client = client
        self._keys = ((f"dcv-backlog-{run}", number) for number in itertools.count())
        self._tasks: list[Any] = []

    def show(self, seconds: float, n_fits: int, slots: int) -> None:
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
