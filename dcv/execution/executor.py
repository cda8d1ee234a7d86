"""The interface of a place that runs jobs, and the simplest such place: this process."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Protocol

from dcv.fitting.batch import Batch, Reply, run_batch
from dcv.fitting.job import Job, JobResult
from dcv.fitting.workload import WorkerState, Workload


class Executor(Protocol):
    """An executor takes jobs at any time, and returns them finished, in parts and in any order."""

    @property
    def slots(self) -> int:
        """Return how many fits can run at once."""

    @property
    def is_busy(self) -> bool:
        """Tell whether any job that was added has yet to come back."""

    @property
    def wants_more(self) -> bool:
        """Tell whether seeing further jobs would help it to plan."""

    def add(self, job: Job) -> None:
        """Queue a job, without beginning it."""

    def cancel(self, round: int) -> None:
        """Drop the jobs of this round that have not begun."""

    def advance(self, patience: float) -> list[JobResult]:
        """Move the work on, waiting at most ``patience`` seconds for other processes."""

    def close(self) -> None:
        """Abandon whatever is unfinished, and leave nothing behind."""


def settle(
    batch: Batch, replies: Sequence[Reply], put_back: Callable[[Job], None]
) -> list[JobResult]:
    """Return the finished parts of a batch, and put back the rest, last job first."""
    for job in reversed(batch.jobs[len(replies) :]):
        put_back(job)
    finished = []
    for job, reply in zip(batch.jobs, replies, strict=False):
        if reply.n_splits < len(job.splits):
            put_back(job.part(slice(reply.n_splits, None)))
            job = job.part(slice(reply.n_splits))
        finished.append(
            JobResult(job, reply.outcomes, reply.messages, reply.warnings, reply.seconds)
        )
    return finished


_SECONDS_BETWEEN_REPORTS = 0.25
_JOBS_AHEAD = 8


class InProcessExecutor:
    """This ``Executor`` runs jobs in the caller's thread, in the order given."""

    slots = 1

    def __init__(self, workload: Workload) -> None:
        self._state = WorkerState(workload)
        self._jobs: deque[Job] = deque()

    @property
    def is_busy(self) -> bool:
        return bool(self._jobs)

    @property
    def wants_more(self) -> bool:
        return len(self._jobs) < _JOBS_AHEAD

    def add(self, job: Job) -> None:
        self._jobs.append(job)

    def cancel(self, round: int) -> None:
        kept = [job for job in self._jobs if job.round.number != round]
        self._jobs.clear()
        self._jobs.extend(kept)

    def advance(self, patience: float) -> list[JobResult]:
        batch = self._next_batch()
        return settle(batch, run_batch(self._state, batch), self._jobs.appendleft)

    def close(self) -> None:
        self._jobs.clear()

    def _next_batch(self) -> Batch:
        jobs = [self._jobs.popleft() for _ in range(min(len(self._jobs), _JOBS_AHEAD))]
        return Batch(jobs, _SECONDS_BETWEEN_REPORTS)
