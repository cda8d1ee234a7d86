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
import uuid
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from dcv.execution.dask.monitor import WorkerMonitor, in_background
from dcv.execution.messages import BatchRequest
from dcv.execution.payload import Payload, RunPayloads, joiner


@dataclass(frozen=True, eq=False)
class BatchTask:
    """A task pairs a request with Dask's future of its answer."""

    request: BatchRequest
    future: Any
    home: str | None
    """It was sent to this worker. None means that the choice was left to Dask."""


class Tasks:
    """This holds the tasks in flight. Nothing here waits longer than it is told to."""

    def __init__(self, client: Any, payloads: RunPayloads, monitor: WorkerMonitor) -> None:
        self._client, self._payloads, self._monitor = client, payloads, monitor
        self.run = uuid.uuid4().hex
        self._fit_group = f"dcv-fit-{self.run}"
        self._numbers = itertools.count()
        self._in_flight: set[BatchTask] = set()
        self._arrived: queue.SimpleQueue[tuple[BatchTask, Any]] = queue.SimpleQueue()
        self._sent: list[tuple[Any, str | None]] = []  # each payload's future, and its first worker
        self._wave_size = 0

    def __len__(self) -> int:
        return len(self._in_flight)

    @property
    def n_chunks(self) -> int:
        return sum(job.n_chunks for task in self._in_flight for job in task.request.batch.jobs)

    def submit(self, requests: list[BatchRequest]) -> None:
        if not requests:
            return
        self._sent += map(self._send, self._payloads.so_far()[len(self._sent) :])
        fit, data = _fitting_task(), [future for future, _ in self._sent]
        keys = [(self._fit_group, next(self._numbers)) for _ in requests]
        pickled = [pickle.dumps(request) for request in requests]
        homes = self._homes(len(requests))
        if homes:
            futures = [
                self._client.submit(fit, request, *data, key=key, **self._near(home))
                for request, key, home in zip(pickled, keys, homes, strict=True)
            ]
        else:
            futures = self._client.map(fit, pickled, *([f] * len(keys) for f in data), key=keys)
        for task in itertools.starmap(BatchTask, itertools.zip_longest(requests, futures, homes)):
            self._in_flight.add(task)
            in_background(self._client, self._fetch(task))

    def arrivals(self, patience: float) -> list[tuple[BatchRequest, Any]]:
        """Return each request that has ended, with its pickled answer or with Dask's exception."""
        ended = []
        with suppress(queue.Empty):
            ended.append(self._arrived.get(timeout=patience))
            while True:
                ended.append(self._arrived.get_nowait())
        return [(self._drop(task), answer) for task, answer in ended if task in self._in_flight]

    def is_fit(self, key: Any) -> bool:
        """Tell the key of a batch's task from that of a payload's."""
        return isinstance(key, tuple) and key[0] == self._fit_group

    def withdraw(self, is_unwanted: Callable[[BatchRequest], bool]) -> list[BatchRequest]:
        return [self._drop(task) for task in list(self._in_flight) if is_unwanted(task.request)]

    def withdraw_stranded(self) -> list[BatchRequest]:
        """Withdraw the tasks that were sent to a worker that has gone.

        Even a task that allows other workers waits for ever, if there is none at that moment.
        """
        present = {None, *self._monitor.workers}
        return [self._drop(task) for task in list(self._in_flight) if task.home not in present]

    @property
    def is_payload_stranded(self) -> bool:
        present = {None, *self._monitor.workers}
        return any(data.status != "finished" and home not in present for data, home in self._sent)

    def withdraw_all(self) -> list[BatchRequest]:
        """Withdraw the payloads too. The next submission sends them again."""
        requests = self.withdraw(lambda request: True)
        while self._sent:
            self._sent.pop()[0].release()
        return requests

    def close(self) -> bool:
        """Leave nothing on the cluster, and tell whether any task was still in flight."""
        was_busy = bool(self.withdraw_all())
        self._payloads.close()
        return was_busy

    def _drop(self, task: BatchTask) -> BatchRequest:
        self._in_flight.remove(task)
        task.future.release()
        return task.request

    async def _fetch(self, task: BatchTask) -> None:
        try:
            answer = await self._client.gather(task.future, asynchronous=True)
        except BaseException as error:
            answer = error.with_traceback(None)
        self._arrived.put((task, answer))

    def _send(self, payload: Payload) -> tuple[Any, str | None]:
        """Send a payload to one worker; the others copy it from there."""
        name = f"{self.run}-{next(self._numbers)}"
        is_free = payload.is_small or self._is_restricted
        home = None if is_free else next(iter(self._monitor.workers), None)
        place = self._near(home) if home else {}
        segments = [
            segment
            if payload.is_small
            else self._client.submit(bytes, segment, key=(f"dcv-segment-{name}", number), **place)
            for number, segment in enumerate(payload.segments())
        ]
        join = joiner(payload.header, payload.size)
        return self._client.submit(join, segments, key=f"dcv-data-{name}", **place), home

    def _homes(self, count: int) -> list[str]:
        """Choose the least busy workers, where Dask would pile tasks on the one with the data.

        It spreads a group of tasks only if they ask for no resources, depend on fewer than five
        tasks, and outnumber the threads twice over.
        """
        monitor = self._monitor
        self._wave_size = count + (self._wave_size if self._in_flight else 0)
        is_large = self._wave_size > 2 * monitor.slots and len(self._sent) < 5
        is_spread = is_large or self._is_restricted
        if not monitor.workers or (is_spread and not monitor.resources):
            return []
        loads, homes = Counter(task.home for task in self._in_flight), []
        for _ in range(count):
            homes.append(min(monitor.workers, key=lambda at: loads[at] / monitor.workers[at]))
            loads[homes[-1]] += 1
        return homes

    def _near(self, worker: str) -> dict[str, Any]:
        # Allowing other workers would allow those without the resources too.
        return {"workers": worker, "allow_other_workers": not self._monitor.resources}

    @property
    def _is_restricted(self) -> bool:
        from dask.base import get_annotations

        return not get_annotations().keys().isdisjoint(("workers", "resources"))


def _fitting_task() -> Callable[..., bytes]:
    version = import_module("dcv").__version__

    def fit(request: bytes, *payloads: Any) -> bytes:
        import pickle
        from importlib import import_module

        from distributed import get_worker

        try:
            # The version comes first, since another one may lack the module.
            if (installed := import_module("dcv").__version__) == version:
                return bytes(import_module("dcv.execution.dask.worker").serve(payloads, request))
            problem = f"has dcv {installed}"
        except ImportError as error:
            problem = f"cannot import dcv: {error}"
        remedy = f"Install dcv {version} on the workers, and restart them."
        return pickle.dumps(f"Worker {get_worker().address} {problem}. {remedy}")

    return fit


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
