"""Choose the worker of each batch, so that nothing waits behind a long fit.

Dask knows a task's length only as a mean over all runs, and would queue long fits behind each other
while slots are idle. So every batch names its worker. Each slot has one batch to run and, while
that is brief, a second to go on with. A batch that outlasts its time is *long* from then on. It
gives back the pieces that it has not begun, and the batch behind it is taken back too.
"""

import heapq
import math
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from dcv.core.model import Resources
from dcv.execution.dask.monitor import WorkerMonitor
from dcv.execution.dask.tasks import BatchTask, Tasks

_LONGEST_BRIEF_BATCH = 2.0
_SECONDS_OF_GRACE = 0.1


def brief_for(expected: float, budget: float, wait: float) -> float:
    """Return for how many seconds a batch counts as brief.

    ``expected`` is infinite if it is untimed. ``wait`` is what the worker's answers have taken
    beyond their fits, as they do over a slow link.
    """
    if expected == math.inf:
        expected = 0.0
    if expected > max(_LONGEST_BRIEF_BATCH, budget):
        return 0.0
    return max(1.5 * expected, budget) + min(wait, _LONGEST_BRIEF_BATCH) + _SECONDS_OF_GRACE


@dataclass(eq=False)
class Load:
    """What a worker has of the batches that ask for the same resources."""

    worker: str | None
    """None stands for the whole cluster, if the user has named the workers for Dask to choose."""
    slots: int
    tasks: list[BatchTask]
    """Those that run, and then those that wait."""
    n_long: int
    n_others: int
    """The number of tasks that it has from other runs and clients."""
    n_cancelled: int = 0

    @property
    def room(self) -> int:
        return 2 * self.slots - self.n_long - len(self.tasks)

    @property
    def n_idle(self) -> int:
        return max(self.slots - len(self.tasks) - self.n_others, 0)

    def add(self, task: BatchTask) -> None:
        self.n_long += len(self.tasks) < self.slots and not task.brief_for
        self.tasks.append(task)

    def __lt__(self, other: "Load") -> bool:
        return self._rank() < other._rank()

    def _rank(self) -> tuple[float, int]:
        n_ahead = len(self.tasks) + self.n_long + self.n_others + self.n_cancelled
        return n_ahead / self.slots, len(self.tasks)


def loads_of(tasks: Tasks, monitor: WorkerMonitor, needs: Resources) -> list[Load]:
    """Return the load of each worker that can take batches with these needs."""
    if tasks.has_named_workers:
        slots = sum(monitor.slots_for(needs).values())
        return [Load(None, slots, list(tasks.on(None, needs)), 0, 0)] if slots else []
    now, loads = time.monotonic(), []
    taken = Counter[str]() if needs else _slots_with_resources(tasks, monitor)
    for worker, slots in monitor.slots_for(needs).items():
        if worker in monitor.responsive and (slots := slots - taken[worker]) > 0:
            own = list(tasks.on(worker, needs))
            n_long = sum(now >= task.since + task.brief_for for task in own[:slots])
            others = monitor.n_others.get(worker, 0), monitor.n_cancelled(worker)
            loads.append(Load(worker, slots, own, n_long, *others))
    return loads


def _slots_with_resources(tasks: Tasks, monitor: WorkerMonitor) -> Counter[str]:
    """Count each worker's slots that run batches with resources. Others could run anywhere."""
    taken = Counter[str]()
    for needs in filter(None, tasks.needs):
        for worker, slots in monitor.slots_for(needs).items():
            taken[worker] += min(len(tasks.on(worker, needs)), slots)
    return taken


def openings(loads: list[Load]) -> Iterator[Load]:
    """Yield the least busy worker with room, again and again. One that is given no task is out."""
    heap = [load for load in loads if load.room > 0]
    heapq.heapify(heap)
    while heap:
        load = heapq.heappop(heap)
        n_tasks = len(load.tasks)
        yield load
        if len(load.tasks) > n_tasks and load.room > 0:
            heapq.heappush(heap, load)


def take_back(tasks: Tasks, loads: list[Load]) -> None:
    """Ask the workers for the pieces that wait behind a long fit, or while a slot is idle."""
    now, n_idle = time.monotonic(), sum(load.n_idle for load in loads)
    patience = _LONGEST_BRIEF_BATCH if n_idle else math.inf
    for load in loads:
        if load.worker is None or not load.tasks:
            continue
        limits = {task: min(task.brief_for, patience) for task in load.tasks if not task.is_cut}
        is_late = any(now > task.since + limits.get(task, math.inf) for task in load.tasks)
        has_rest = is_late and any(task.request.batch.n_pieces > 1 for task in limits)
        # Behind the tasks of others, a batch that seems long may not have begun.
        n_stuck = 0 if load.n_others else -load.room
        waiting = load.tasks[max(load.slots - load.n_others - load.n_cancelled, 0) :]
        n_moved = min(
            sum(t in limits and now > t.since + _SECONDS_OF_GRACE for t in waiting), n_idle
        )
        n_idle -= n_moved
        if has_rest or max(n_stuck, n_moved) > 0:
            tasks.ask_back(load.worker, limits, max(n_stuck, n_moved))
