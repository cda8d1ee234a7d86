"""Track which workers can take fits, and where a run's tasks are.

A blocking call to a frozen scheduler would never return. So the monitor polls on the client's event
loop, about once a second, and ``update`` only picks up what has come back.
"""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from dcv.core.errors import ClusterError
from dcv.core.model import Resources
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
        self.resources: Mapping[str, float] = resources if isinstance(resources, Mapping) else {}
        """Each fit asks its worker for these Dask resources."""
        self.needs: list[Resources] = [()]
        """The further resources of each kind of fit that is waiting."""
        self.workers: dict[str, int] = {}
        """Number of slots of each worker, by address."""
        self.responsive: dict[str, int] = {}
        """The part of ``workers`` that is not silent, and that Dask gives new tasks."""
        self.left_out: dict[str, str] = {}
        """The workers that the run does not use, each with a sentence that says why."""
        self.n_expected = 0
        """Number of workers that are known to be there, or about to be."""
        self.run = ""
        """What the keys of the run's tasks have in common."""
        self.n_others: dict[str, int] = {}
        """Number of each worker's tasks that are not the run's."""
        self.silent: set[str] = set()
        """Workers that have missed their heartbeats: they are frozen, or a fit holds the GIL."""
        self.watched: Callable[[], list[Any]] = list
        """Returns the keys of the tasks whose ``locations`` are wanted."""
        self.locations: dict[Any, set[str]] = {}
        """For each watched key, the workers that compute it or have its result."""
        self.least_memory = math.inf
        """Memory limit of the smallest worker, in bytes, when there last was one."""
        self.has_threads = False
        """Whether any worker has several threads."""
        self._infos: Mapping[str, Any] = {}
        self._slots: dict[Resources, dict[str, int]] = {}
        self._offers: set[Resources] = set()  # of every worker so far
        self._asked_for_python: set[str] = set()
        self.has_lost_workers = False
        self._answered = self._asked = self._last_had_workers = time.monotonic()
        self._pending: Future[Any] | None = None
        self._start_poll()
        if self._pending is not None:
            with suppress(Exception):
                self._pending.result(_SECONDS_BEFORE_NOTICE)
        self.update()
        self._began_empty = not self.workers

    @property
    def slots(self) -> int:
        return max(sum(self.workers.values()), 1)

    @property
    def has_had_workers(self) -> bool:
        return bool(self.workers) or self.has_lost_workers

    def resources_for(self, needs: Resources) -> dict[str, float]:
        return {**self.resources, **dict(needs)}

    def slots_for(self, needs: Resources) -> dict[str, int]:
        """Return the number of slots that each worker has for fits with these needs, if any."""
        if needs not in self._slots:
            wanted = self.resources_for(needs)
            usable = (at for at in self._infos if at not in self.left_out)
            found = {at: _slots_of(self._infos[at], wanted) for at in usable}
            self._slots[needs] = {at: slots for at, slots in found.items() if slots}
        return self._slots[needs]

    def n_cancelled(self, worker: str) -> int:
        """Count a worker's cancelled tasks. One that had begun keeps its slot until it ends."""
        return _n_tasks(self._infos[worker], "cancelled")

    def check_offered(self, model: str, needs: Resources) -> None:
        """Raise if no worker has had a model's resources, unless the cluster is only starting."""
        offers = map(dict, self._offers)
        if self._began_empty or any(all(o.get(k, 0) >= n for k, n in needs) for o in offers):
            return
        found = " or ".join(str(dict(offer)) for offer in sorted(self._offers) if offer) or "none"
        option = ",".join(f"{name}={amount:g}" for name, amount in needs)
        raise ClusterError(
            f"Model {model!r} needs the resources {dict(needs)}, and the workers have {found}. "
            f"Start a worker with --resources {option}, and let it join before the call."
        )

    def check_all(self) -> None:
        """Raise if any worker is left out. That is for work which Dask may send to any of them."""
        self.update()
        for reason in self.left_out.values():
            raise ClusterError(reason)

    def leave_out(self, worker: str, reason: str) -> None:
        """Stop using a worker. Raise with the reason if it was the last that some fit could use."""
        was_last = any(self.slots_for(needs).keys() == {worker} for needs in self.needs)
        self.left_out.setdefault(worker, reason)
        if was_last:
            raise ClusterError(reason)
        self._count_slots()

    def update(self) -> bool:
        """Return whether there is a new view. Raise if the scheduler or workers are overdue."""
        is_new = self._finish_poll()
        now = time.monotonic()
        pause = max(_SECONDS_BETWEEN_POLLS, len(self.workers) / _WORKERS_COUNTED_PER_SECOND)
        if len(self.workers) + len(self.left_out) < self.n_expected:
            pause = _SECONDS_BETWEEN_POLLS / 10
        if self._client.status in ("closing", "closed"):
            raise ClusterError("The connection to the Dask scheduler was lost, or closed.")
        if self._pending is None and now >= self._answered + pause:
            self._start_poll()
        if self._pending is not None and now - self._asked > min(self._wait, _LONGEST_SILENCE):
            raise ClusterError(f"The Dask scheduler was silent for {duration(now - self._asked)}.")
        if self._answered - self._last_had_workers > self._wait:
            raise ClusterError(
                f"There has been no {self._kind_of_worker} for {duration(self._wait)}. Start "
                f"workers, or raise dcv.wait in Dask's configuration.{self._hint}"
            )
        return is_new

    def notice(self) -> str | None:
        """Describe what the run is waiting for, once it has waited a few seconds."""
        if self._answered - self._last_had_workers < _SECONDS_BEFORE_NOTICE:
            return None
        limit = (
            f", for up to {duration(self._wait)} (dcv.wait)" if self._wait < float("inf") else ""
        )
        return f"waiting for a {self._kind_of_worker}{limit}.{self._hint}"

    @property
    def _kind_of_worker(self) -> str:
        resources = self.resources_for(self._unmet[0] if self._unmet else ())
        return f"worker with resources {resources}" if resources else "worker"

    @property
    def _unmet(self) -> list[Resources]:
        return [needs for needs in self.needs or [()] if not self.slots_for(needs)]

    @property
    def _hint(self) -> str:
        if self.left_out:
            return " " + next(reversed(self.left_out.values()))
        hint = " If fits kill the workers or fill their memory, set dcv.isolate."
        return hint if self.has_lost_workers else ""

    def _start_poll(self) -> None:
        async def poll(keys: list[Any]) -> Any:
            scheduler = self._client.scheduler
            processing = await scheduler.processing() if keys or not self._is_local else {}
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
        self.locations = {key: set(addresses) for key, addresses in holders.items()}
        for address, keys in processing.items():
            for key in self.locations.keys() & keys:
                self.locations[key].add(address)
        self.n_others = {
            at: _n_others(processing.get(at, ()), self.run, info) for at, info in infos.items()
        }
        self.silent = set() if self._is_local else _silent(infos)
        before, was_met = self.workers, not self._unmet
        self._infos = infos
        self.has_threads = any(info["nthreads"] > 1 for info in infos.values())
        self._offers.update(tuple(sorted(info["resources"].items())) for info in infos.values())
        self._count_slots()
        self.has_lost_workers |= not before.keys() <= self.workers.keys()
        for address, version in pythons.items():
            try:
                check_python(f"Worker {address}", version)
            except ClusterError as error:
                self.leave_out(address, str(error))
        if was_met or not self._unmet:
            self._last_had_workers = self._answered
        limits = (infos[address]["memory_limit"] or math.inf for address in self.workers)
        self.least_memory = min(limits, default=self.least_memory)
        return True

    def _count_slots(self) -> None:
        self._slots = {}
        self.workers = self.slots_for(())
        self.responsive = {
            at: slots
            for at, slots in self.workers.items()
            if at not in self.silent and self._infos[at]["status"] == "running"
        }


def _slots_of(worker: Mapping[str, Any], resources: Mapping[str, float]) -> int:
    """Return how many fits a worker can run at once, given its threads and resources."""
    if worker["status"] == "paused" and not _n_tasks(worker, "executing"):
        return 0  # it is out of memory, perhaps for good
    has = worker["resources"]
    shares = (has.get(name, 0) / need for name, need in resources.items() if need)
    return int(min([worker["nthreads"], *shares]))


def _n_others(keys: Iterable[Any], run: str, worker: Mapping[str, Any]) -> int:
    """Count the tasks of others that have a slot or wait for one. A seceded task has none."""
    n_known = sum(not run or run not in str(key) for key in keys)
    return max(n_known - _n_tasks(worker, "long-running"), 0)


def _n_tasks(worker: Mapping[str, Any], state: str) -> int:
    return int(worker["metrics"].get("task_counts", {}).get(state, 0))


def _silent(workers: Mapping[str, Mapping[str, Any]]) -> set[str]:
    """Return the workers whose heartbeat lags the latest one. The scheduler's clock is not ours."""
    from distributed.scheduler import heartbeat_interval

    latest = max((worker["last_seen"] for worker in workers.values()), default=0.0)
    limit = _SECONDS_OF_SILENCE + 2 * heartbeat_interval(len(workers))
    return {at for at, worker in workers.items() if latest - worker["last_seen"] > limit}


def in_background(client: Any, coroutine: Coroutine[Any, Any, Any]) -> Future[Any]:
    """Run on the client's event loop. A blocking call could wait for ever on a broken cluster."""
    return asyncio.run_coroutine_threadsafe(coroutine, client.loop.asyncio_loop)
