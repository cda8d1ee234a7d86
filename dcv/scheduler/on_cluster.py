"""Running jobs on a Dask cluster, with a bounded number of batches in flight."""

import itertools
import pickle
import queue
import time
import uuid
from contextlib import suppress
from functools import cached_property
from typing import Any

from dcv.core.errors import ClusterError
from dcv.fitting.batch import Batch
from dcv.fitting.job import Done, Job
from dcv.fitting.workload import Workload
from dcv.scheduler.backlog import Backlog
from dcv.scheduler.parcel import fitting_task, send_workload
from dcv.scheduler.runner import settle
from dcv.scheduler.site import Site

_SECONDS_BETWEEN_CENSUSES = 1.0


class OnCluster:
    """Touches the cluster only once it has a job for it."""

    def __init__(self, workload: Workload, site: Site) -> None:
        self._workload, self._site = workload, site
        self._run = uuid.uuid4().hex
        self._numbers = itertools.count()
        self._backlog = Backlog()
        self._in_flight: dict[Any, Batch] = {}
        self._arrived: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._parcel: Any = None
        self._wave_size = 0
        self._workers: dict[str, int] = {}
        self._next_census = 0.0
        self.slots = site.slots()

    @property
    def is_busy(self) -> bool:
        return bool(self._backlog or self._in_flight)

    @property
    def wants_more(self) -> bool:
        return self._backlog.wants_more(self.slots)

    def add(self, job: Job) -> None:
        self._backlog.add(job)

    def advance(self, patience: float) -> list[Done]:
        self._dispatch()
        finished = self._receive(self._arrivals(patience))
        for done in finished:
            self._backlog.learn(done)
        self._dispatch()  # before the caller turns to the outcomes, so that no worker idles
        return finished

    def close(self) -> None:
        abandoned = bool(self._in_flight)
        if abandoned:
            with suppress(Exception):  # the scheduler may be what went wrong
                self._site.client.cancel([*self._in_flight, self._parcel])
        self._in_flight.clear()
        if self._parcel is not None:
            self._parcel.release()
        self._site.leave(abandoned)

    @cached_property
    def _threads(self) -> int:
        """Fixed for the run, since the number of threads can change a result's last digits."""
        return self._site.threads_per_fit(self._backlog.n_strides)

    def _dispatch(self) -> None:
        if not self._backlog:
            return
        if self._parcel is None:
            site = self._site
            self._parcel = send_workload(site.client, self._workload, self._run, site.surroundings)
        self._take_census()
        batches: list[Batch] = []
        while self._backlog and len(self._in_flight) + len(batches) <= 2 * self.slots:
            batches.append(self._backlog.next_batch(self.slots, self._threads))
        for future, batch in zip(self._submit(batches), batches, strict=True):
            self._in_flight[future] = batch
            future.add_done_callback(self._arrived.put)

    def _take_census(self) -> None:
        if time.monotonic() >= self._next_census:
            self._workers = self._site.client.nthreads()
            self.slots = max(sum(self._workers.values()), 1)
            self._next_census = time.monotonic() + _SECONDS_BETWEEN_CENSUSES

    def _submit(self, batches: list[Batch]) -> list[Any]:
        client, task = self._site.client, fitting_task()
        keys = [(f"dcv-fit-{self._run}", next(self._numbers)) for _ in batches]
        pickled = [pickle.dumps(batch) for batch in batches]
        earlier = self._wave_size if self._in_flight else 0
        self._wave_size = earlier + len(batches)
        if not batches:
            return []
        if self._wave_size > 2 * self.slots or not self._workers:
            return list(client.map(task, [self._parcel] * len(keys), pickled, key=keys))
        # Dask spreads a group of tasks only once it outnumbers the threads twice over. Until
        # then it would pile them on the worker that holds the data.
        homes = itertools.islice(itertools.cycle(_by_turns(self._workers)), earlier, None)
        return [
            client.submit(
                task, self._parcel, batch, key=key, workers=home, allow_other_workers=True
            )
            for batch, key, home in zip(pickled, keys, homes, strict=False)
        ]

    def _arrivals(self, patience: float) -> list[Any]:
        futures = []
        with suppress(queue.Empty):
            futures.append(self._arrived.get(timeout=patience))
            while True:
                futures.append(self._arrived.get_nowait())
        return futures

    def _receive(self, futures: list[Any]) -> list[Done]:
        if not futures:
            return []
        try:
            answers = self._site.client.gather(futures)
        except Exception as error:
            raise ClusterError(f"A task failed on the cluster: {error!r}") from error
        finished = []
        for future, answer in zip(futures, answers, strict=True):
            finished += settle(self._in_flight.pop(future), pickle.loads(answer), self.add)
            future.release()
        return finished


def _by_turns(workers: dict[str, int]) -> list[str]:
    """One entry per thread, alternating between the workers."""
    turns = range(max(workers.values()))
    return [address for turn in turns for address, threads in workers.items() if turn < threads]
