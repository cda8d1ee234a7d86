"""Running jobs in the caller's process, in the order given."""

from collections import deque

from dcv.fitting.batch import Batch, run_batch
from dcv.fitting.job import Done, Job
from dcv.fitting.workload import Workload
from dcv.fitting.workspace import Workspace
from dcv.scheduler.runner import settle

_SECONDS_BETWEEN_REPORTS = 0.25
_JOBS_AHEAD = 8


class InProcess:
    slots = 1

    def __init__(self, workload: Workload) -> None:
        self._workspace = Workspace(workload)
        self._jobs: deque[Job] = deque()

    @property
    def is_busy(self) -> bool:
        return bool(self._jobs)

    @property
    def wants_more(self) -> bool:
        return len(self._jobs) < _JOBS_AHEAD

    def add(self, job: Job) -> None:
        self._jobs.append(job)

    def advance(self, patience: float) -> list[Done]:
        batch = self._next_batch()
        return settle(batch, run_batch(self._workspace, batch), self._jobs.appendleft)

    def close(self) -> None:
        self._jobs.clear()

    def _next_batch(self) -> Batch:
        jobs = [self._jobs.popleft() for _ in range(min(len(self._jobs), _JOBS_AHEAD))]
        return Batch(jobs, _SECONDS_BETWEEN_REPORTS)
