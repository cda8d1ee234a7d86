"""Keep a frozen or slow worker from holding up a run.

A batch is overdue if its worker has fallen silent, or has had it for much longer than its fits have
taken elsewhere. When a slot is idle, an overdue batch is copied to it, and the first answer counts.
A long fit looks like a slow worker, and one that holds the GIL like a frozen one, so a batch gets
only a few copies. A batch whose fits have never been timed is never thought slow. Once a worker has
been late, its brief batches are overdue at once, since a copy costs less than the wait.

A copy that loses has only kept a slot busy. So a run may make a few copies, and earns more with
those that win. Without any left, it copies only what has taken far longer than the losers' batches.

A silent worker may also hold the data that the others wait for. It is then sent again.
"""

import time
from collections.abc import Callable
from functools import cache, partial

from dcv.core.model import Resources
from dcv.execution.dask.monitor import WorkerMonitor
from dcv.execution.dask.slots import loads_of
from dcv.execution.dask.tasks import BatchTask, SentPayload, Tasks
from dcv.execution.messages import BatchRequest
from dcv.fitting.batch import Batch

_MOST_RESENDS = 3
_COPIES_ON_TRUST, _COPIES_PER_WIN = 3, 2
_FAR_LONGER = 3.0
_SECONDS_FOR_DATA = 1.0
_SECONDS_OF_BRIEF_BATCH = 1.5


class Stragglers:
    """Finds overdue batches. Call ``rescue`` each time that the monitor has a new view."""

    def __init__(self, estimate: Callable[[Batch], float], copies: int, is_local: bool) -> None:
        self._estimate, self._most_copies, self._n_resends = estimate, copies, 0
        self._copies_left = _COPIES_ON_TRUST
        self._longest = 0.0  # of the batches that have beaten their copies
        # Local workers are all alike, and one that is left with a needless copy must be restarted.
        self._factor, self._grace = (3.0, 3.0) if is_local else (1.5, 1.0)
        self._brief = 0.0 if is_local else _SECONDS_OF_BRIEF_BATCH
        self._late_workers: set[str | None] = set()

    def rescue(self, tasks: Tasks, monitor: WorkerMonitor) -> list[BatchRequest]:
        """Copy overdue batches. Return those that were withdrawn, and are to be queued again."""
        if not self._most_copies or tasks.has_named_workers:
            return []
        awaited = (task for task in tasks.held if task.request in tasks.in_flight)
        if any(_awaits_silent(task, monitor) for task in awaited) and self._use_resend():
            return tasks.resend_payloads(lambda task: not _has_data(task, monitor))
        idle = cache(partial(_idle_slots, tasks, monitor))
        for copies in list(tasks.in_flight.values()):
            running = [task for task in copies if task in tasks.held]
            is_overdue = [self._is_overdue(task, monitor) for task in running]
            if not all(is_overdue) or len(copies) > self._most_copies:
                continue
            free, tried = idle(running[0].needs), {task.worker for task in copies}
            tried.add(running[0].request.batch.jobs[0].failed_on)
            target = next((at for at in free if at not in tried), None)
            if target is not None and self._is_worth_a_copy(running[-1], monitor):
                free.remove(target)
                self._copy(tasks, running[0], target, monitor)
        return []

    def observe(self, first: BatchTask) -> None:
        """Take in the task that was the first of its request's to end."""
        if first.is_copy:
            self._copies_left += _COPIES_PER_WIN
        elif first.has_copy:
            self._longest = max(self._longest, time.monotonic() - first.since)
            self._late_workers.discard(first.worker)

    def _is_worth_a_copy(self, task: BatchTask, monitor: WorkerMonitor) -> bool:
        if self._copies_left > 0:
            return True
        if not self._longest:  # no copy has lost yet
            return task.worker in monitor.silent
        return time.monotonic() - task.since > _FAR_LONGER * self._longest

    def _copy(self, tasks: Tasks, task: BatchTask, to: str, monitor: WorkerMonitor) -> None:
        # Dask takes the data from workers that have been idle for a moment.
        if _only_silent_have(tasks.sent, monitor) and self._use_resend():
            tasks.release_payloads()
        self._copies_left -= 1
        tasks.copy(task, to)

    def _use_resend(self) -> bool:
        """Count one more resend of the payloads, or return False if none is left."""
        if self._n_resends >= _MOST_RESENDS:
            return False
        self._n_resends += 1
        return True

    def _is_overdue(self, task: BatchTask, monitor: WorkerMonitor) -> bool:
        """Return whether a task should be copied, and remember its worker if it is late."""
        # The least estimate so far, since a slow worker's own answers raise it.
        task.expected_seconds = min(task.expected_seconds, self._estimate(task.request.batch))
        if not _is_on_worker(task, monitor):
            return False
        if time.monotonic() - task.since > self._factor * task.expected_seconds + self._grace:
            self._late_workers.add(task.worker)
            return True
        is_cheap_to_copy = task.worker in self._late_workers and task.expected_seconds < self._brief
        return is_cheap_to_copy or task.worker in monitor.silent


def _idle_slots(tasks: Tasks, monitor: WorkerMonitor, needs: Resources) -> list[str | None]:
    """Return each responsive worker once for each slot that has no task, of any client."""
    return [load.worker for load in loads_of(tasks, monitor, needs) for _ in range(load.n_idle)]


def _is_on_worker(task: BatchTask, monitor: WorkerMonitor) -> bool:
    """Return whether the scheduler has passed a task on, as it does once the payloads exist."""
    return bool(monitor.locations.get(task.future.key))


def _has_data(task: BatchTask, monitor: WorkerMonitor) -> bool:
    holders = (monitor.locations.get(sent.key, ()) for sent in task.payloads)
    return _is_on_worker(task, monitor) and all(task.worker in each for each in holders)


def _only_silent_have(data: list[SentPayload], monitor: WorkerMonitor) -> bool:
    """Return whether some payload is held by silent workers alone."""
    holders = (monitor.locations.get(sent.key) for sent in data)
    return any(workers and workers <= monitor.silent for workers in holders)


def _awaits_silent(task: BatchTask, monitor: WorkerMonitor) -> bool:
    """Return whether the task cannot begin, for want of a payload that a silent worker has."""
    worker = task.worker if _is_on_worker(task, monitor) else None
    if worker in monitor.silent or time.monotonic() < task.since + _SECONDS_FOR_DATA:
        return False
    for sent in task.payloads:
        holders = monitor.locations.get(sent.key) or {sent.assigned_to or ""}
        if worker is None and holders <= monitor.silent:
            return True
        if worker not in {None, *holders} and holders & monitor.silent:
            return True
    return False
