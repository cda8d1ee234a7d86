"""Keep a frozen or slow worker from holding up a run.

A batch is overdue if its worker has fallen silent, or has had it for much longer than its fits have
taken elsewhere. When a slot is idle, an overdue batch is copied to it, and the first answer counts.
A long fit looks like a slow worker, and one that holds the GIL like a frozen one, so a batch gets
only a few copies. A batch whose fits have never been timed is never thought slow. Once a worker has
been late, its brief batches are overdue at once, since a copy costs less than the wait.

A silent worker may also hold the data that the others wait for. It is then sent again.
"""

import time
from collections.abc import Callable

from dcv.execution.dask.monitor import WorkerMonitor
from dcv.execution.dask.tasks import BatchTask, SentPayload, Tasks
from dcv.execution.messages import BatchRequest
from dcv.fitting.batch import Batch

_MOST_RESENDS = 3
_SECONDS_FOR_DATA = 1.0
_SECONDS_OF_BRIEF_BATCH = 1.5


class Stragglers:
    """Finds overdue batches. Call ``rescue`` each time that the monitor has a new view."""

    def __init__(self, estimate: Callable[[Batch], float], copies: int, is_local: bool) -> None:
        self._estimate, self._most_copies, self._n_resends = estimate, copies, 0
        # Local workers are all alike, and one that is left with a needless copy must be restarted.
        self._factor, self._grace = (3.0, 3.0) if is_local else (1.5, 1.0)
        self._brief = 0.0 if is_local else _SECONDS_OF_BRIEF_BATCH
        self._late_workers: set[str] = set()

    def rescue(self, tasks: Tasks, monitor: WorkerMonitor) -> list[BatchRequest]:
        """Copy overdue batches. Return those that were withdrawn, and are to be queued again."""
        tasks.update_locations()
        if not self._most_copies or tasks.has_named_workers:
            return []
        awaited = (task for task in tasks.held if task.request in tasks.in_flight)
        if any(_awaits_silent(task, monitor) for task in awaited) and self._use_resend():
            return tasks.resend_payloads(lambda task: not _has_data(task, monitor))
        idle = monitor.idle_slots()
        for request, copies in list(tasks.in_flight.items()):
            is_overdue = [
                self._is_overdue(task, monitor) for task in tasks.held.intersection(copies)
            ]
            if all(is_overdue) and len(copies) <= self._most_copies:
                tried = {task.seen_on for task in copies}
                if target := next((at for at in idle if at not in tried), None):
                    idle.remove(target)
                    self._copy(tasks, request, target, monitor)
        return []

    def _copy(self, tasks: Tasks, request: BatchRequest, to: str, monitor: WorkerMonitor) -> None:
        # Dask takes the data from workers that have been idle for a moment.
        if _only_silent_have(tasks.sent, monitor) and self._use_resend():
            tasks.release_payloads()
        tasks.copy(request, to)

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
        if task.seen_on is None:
            return False
        if time.monotonic() - task.since > self._factor * task.expected_seconds + self._grace:
            self._late_workers.add(task.seen_on)
            return True
        is_cheap_to_copy = (
            task.seen_on in self._late_workers and task.expected_seconds < self._brief
        )
        return is_cheap_to_copy or task.seen_on in monitor.silent


def _has_data(task: BatchTask, monitor: WorkerMonitor) -> bool:
    return all(task.seen_on in monitor.locations.get(sent.key, ()) for sent in task.payloads)


def _only_silent_have(data: list[SentPayload], monitor: WorkerMonitor) -> bool:
    """Return whether some payload is held by silent workers alone."""
    holders = (monitor.locations.get(sent.key) for sent in data)
    return any(workers and workers <= monitor.silent for workers in holders)


def _awaits_silent(task: BatchTask, monitor: WorkerMonitor) -> bool:
    """Return whether the task cannot begin, for want of a payload that a silent worker has."""
    if task.seen_on in monitor.silent or time.monotonic() < task.since + _SECONDS_FOR_DATA:
        return False
    for sent in task.payloads:
        holders = monitor.locations.get(sent.key) or {sent.assigned_to or ""}
        if task.seen_on is None and holders <= monitor.silent:
            return True
        if task.seen_on not in {None, *holders} and holders & monitor.silent:
            return True
    return False
