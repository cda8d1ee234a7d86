"""Track which workers can take fits, and where a run's tasks are.

A blocking call to a frozen scheduler would never return. So the monitor polls on the client's event
loop, about once a second, and ``update`` only picks up what has come back.
"""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from dcv.core.errors import ClusterError
from dcv.execution.environment import check_python
from dcv.execution.progress import duration

_SECONDS_BETWEEN_POLLS = 1.0
_WORKERS_COUNTED_PER_SECOND = 100
_LONGEST_SILENCE = 300.0
_SECONDS_BEFORE_NOTICE = 5.0
_SECONDS_OF_SILENCE = 2.0


class WorkerMonitor:
    """The latest view of a cluster's workers. It raises after ``wait`` seconds without any."""

    def __init__(self, client: Any, wait: float, is_local: bool = False) -> None:
        """Local workers run the caller's Python and are replaced if frozen: neither is checked."""
        from dask.base import get_annotations

        self._client, self._wait, self._is_local = client, wait, is_local
        resources = get_annotations().get("resources")
        """The Dask resources that each fit asks for."""
        self.resources: Mapping[str, float] = resources if isinstance(resources, Mapping) else {}
        """Each fit asks its worker for these Dask resources."""
        self.workers: dict[str, int] = {}
        """Number of slots of each worker, by address."""
        self.silent: set[str] = set()
        """Workers that have missed their heartbeats: they are frozen, or a fit holds the GIL."""
        self.watched: Callable[[], list[Any]] = list
        """Returns the keys of the tasks whose ``locations`` are wanted."""
        self.locations: dict[Any, set[str]] = {}
        """For each watched key, the workers that compute it or have its result."""
        self.least_memory = math.inf
        """Memory limit of the smallest worker, in bytes, when there last was one."""
        self._loads: dict[str, int] = {}
        self._asked_for_python: set[str] = set()
        self.has_lost_workers = False
        self._answered = self._asked = self._last_had_workers = time.monotonic()
        self._pending: Future[Any] | None = None
        self._start_poll()
        if self._pending is not None:
            with suppress(Exception):
                self._pending.result(_SECONDS_BEFORE_NOTICE)
        self.update()

    @property
    def slots(self) -> int:
        return max(sum(self.workers.values()), 1)

    @property
    def has_had_workers(self) -> bool:
        return bool(self.workers) or self.has_lost_workers

    @property
    def responsive(self) -> dict[str, int]:
        """Return the part of ``workers`` that is not silent."""
        return {at: slots for at, slots in self.workers.items() if at not in self.silent}

    def idle_slots(self) -> list[str]:
        """Return each responsive worker once for each slot that has no task, of any client."""
        free = {at: slots - self._loads.get(at, slots) for at, slots in self.responsive.items()}
        return [at for at, count in free.items() for _ in range(count)]

    def update(self) -> bool:
        """Return whether there is a new view. Raise if the scheduler or workers are overdue."""
        is_new = self._finish_poll()
        now = time.monotonic()
        pause = max(_SECONDS_BETWEEN_POLLS, len(self.workers) / _WORKERS_COUNTED_PER_SECOND)
        if self._client.status in ("closing", "closed"):
            raise ClusterError("The connection to the Dask scheduler was lost, or closed.")
        if self._pending is None and now >= self._answered + pause:
            self._start_poll()
        if self._pending is not None and now - self._asked > min(self._wait, _LONGEST_SILENCE):
            raise ClusterError(f"The Dask scheduler was silent for {duration(now - self._asked)}.")
        if not self.workers and self._answered - self._last_had_workers > self._wait:
            raise ClusterError(
                f"There has been no {self._kind_of_worker} for {duration(self._wait)}. Start "
                f"workers, or raise dcv.wait in Dask's configuration.{self._hint}"
            )
        return is_new

    def notice(self) -> str | None:
        """Describe what the run is waiting for, once it has waited a few seconds."""
        if self.workers or self._answered - self._last_had_workers < _SECONDS_BEFORE_NOTICE:
            return None
        limit = (
            f", for up to {duration(self._wait)} (dcv.wait)" if self._wait < float("inf") else ""
        )
        return f"waiting for a {self._kind_of_worker}{limit}.{self._hint}"

    @property
    def _kind_of_worker(self) -> str:
        return f"worker with resources {dict(self.resources)}" if self.resources else "worker"

    @property
    def _hint(self) -> str:
        hint = " If fits kill the workers or fill their memory, set dcv.isolate."
        return hint if self.has_lost_workers else ""

    def _start_poll(self) -> None:
        async def poll(keys: list[Any]) -> Any:
            scheduler = self._client.scheduler
            processing = await scheduler.processing() if keys else {}
            holders = await scheduler.who_has(keys=keys) if keys else {}
            infos = (await scheduler.identity())["workers"]
            pythons = {} if self._is_local else await self._new_pythons(infos)
            return infos, processing, holders, pythons

        self._asked = time.monotonic()
        self._pending = in_background(self._client, poll(self.watched()))

    async def _new_pythons(self, infos: Mapping[str, Any]) -> dict[str, str]:
        """Return the version of Python on each worker that is new, and answers promptly."""
        if not (new := infos.keys() - self._asked_for_python - _silent(infos)):
            return {}
        self._asked_for_python |= new
        asking = self._client.scheduler.broadcast(
            msg={"op": "versions"}, workers=list(new), on_error="ignore"
        )
        with suppress(TimeoutError):
            answers = await asyncio.wait_for(asking, _SECONDS_OF_SILENCE)
            return {address: versions["host"]["python"] for address, versions in answers.items()}
        return {}

    def _finish_poll(self) -> bool:
        """Take in the scheduler's answer, if it has come, and return whether it had."""
        if self._pending is None or not self._pending.done():
            return False
        pending, self._pending, self._answered = self._pending, None, time.monotonic()
        if pending.cancelled() or pending.exception():  # the client reconnects, or closes
            return False
        infos, processing, holders, pythons = pending.result()
        for address, version in pythons.items():
            check_python(f"Worker {address}", version)
        self.locations = {key: set(addresses) for key, addresses in holders.items()}
        for address, keys in processing.items():
            for key in self.locations.keys() & keys:
                self.locations[key].add(address)
        self._loads = {address: len(keys) for address, keys in processing.items()}
        self.silent = set() if self._is_local else _silent(infos)
        found = {at: self._slots_of(info) for at, info in infos.items()}
        workers = {address: slots for address, slots in found.items() if slots}
        self.has_lost_workers |= not self.workers.keys() <= workers.keys()
        if workers or self.workers:
            self._last_had_workers = self._answered
        self.workers = workers
        limits = (infos[address]["memory_limit"] or math.inf for address in workers)
        self.least_memory = min(limits, default=self.least_memory)
        return True

    def _slots_of(self, worker: Mapping[str, Any]) -> int:
        """Return how many fits a worker can run at once, given its threads and resources."""
        is_executing = worker["metrics"].get("task_counts", {}).get("executing")
        if worker["status"] == "paused" and not is_executing:  # out of memory, perhaps for good
            return 0
        has = worker["resources"]
        shares = (has.get(name, 0) / need for name, need in self.resources.items() if need)
        return int(min([worker["nthreads"], *shares]))


def _silent(workers: Mapping[str, Mapping[str, Any]]) -> set[str]:
    """Return the workers whose heartbeat lags the latest one. The scheduler's clock is not ours."""
    from distributed.scheduler import heartbeat_interval

    latest = max((worker["last_seen"] for worker in workers.values()), default=0.0)
    limit = _SECONDS_OF_SILENCE + 2 * heartbeat_interval(len(workers))
    return {at for at, worker in workers.items() if latest - worker["last_seen"] > limit}


def in_background(client: Any, coroutine: Coroutine[Any, Any, Any]) -> Future[Any]:
    """Run on the client's event loop. A blocking call could wait for ever on a broken cluster."""
    return asyncio.run_coroutine_threadsafe(coroutine, client.loop.asyncio_loop)
