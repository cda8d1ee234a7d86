"""The ``Executor`` interface, and the executor that fits in the caller's thread."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from dcv.fitting.batch import Batch, Reply, iter_replies
from dcv.fitting.job import Job, JobResult
from dcv.fitting.workload import WorkerState, Workload

_SECONDS_BETWEEN_REPORTS = 0.25
_JOBS_AHEAD, _JOBS_OF_ONE_ROUND = 8, 4096


class Executor(Protocol):
    """Takes jobs at any time, and returns them finished, in parts and in any order."""

    @property
    def slots(self) -> int:
        """Return how many fits can run at once."""

    @property
    def is_busy(self) -> bool:
        """Return whether any job that was added has yet to come back."""

    @property
    def wants_more(self) -> bool:
        """Return whether more queued jobs would help it to size its batches."""

    def add(self, job: Job) -> None:
        """Queue a job, without beginning it."""

    def cancel(self, round: int) -> None:
        """Drop the jobs of this round that have not begun."""

    def advance(self, patience: float) -> Iterable[JobResult]:
        """Return the results that are ready, after at most ``patience`` seconds of waiting.

        An executor that fits in the caller runs one batch, however long that takes.
        """

    def close(self) -> None:
        """Abandon whatever is unfinished, and leave nothing behind."""


def results_of(
    batch: Batch, replies: Sequence[Reply], requeue: Callable[[Job], None]
) -> list[JobResult]:
    """Pair a batch's jobs with their replies, and requeue the splits that were not run.

    The last job is requeued first, so that ``deque.appendleft`` keeps their order.
    """
    for job in reversed(batch.jobs[len(replies) :]):
        requeue(job)
    finished = []
    for job, reply in zip(batch.jobs, replies, strict=False):
        if reply.n_splits < len(job.splits):
            requeue(job.part(slice(reply.n_splits, None)))
            job = job.part(slice(reply.n_splits))
        finished.append(
            JobResult(job, reply.outcomes, reply.messages, reply.warnings, reply.seconds)
        )
    return finished


class InProcessExecutor:
    """Runs jobs in the caller's thread, in the order given. Long ones of a round take turns."""

    slots = 1

    def __init__(self, workload: Workload) -> None:
        self._state = WorkerState(workload)
        self._jobs: deque[Job] = deque()

    @property
    def is_busy(self) -> bool:
        return bool(self._jobs)

    @property
    def wants_more(self) -> bool:
        jobs = self._jobs
        return len(jobs) < _JOBS_AHEAD or (len(jobs) < _JOBS_OF_ONE_ROUND and self._is_one_round)

    def add(self, job: Job) -> None:
        self._jobs.append(job)

    def cancel(self, round: int) -> None:
        kept = [job for job in self._jobs if job.round.number != round]
        self._jobs.clear()
        self._jobs.extend(kept)

    def advance(self, patience: float) -> Iterable[JobResult]:
        batch, replies = self._next_batch(), list[Reply]()
        try:
            replies.extend(iter_replies(self._state, batch))
        except KeyboardInterrupt:  # pass on the fits that have finished, so that they are saved
            yield from results_of(batch, replies, self._jobs.appendleft)
            raise
        finished = results_of(batch, replies, self._jobs.appendleft)
        last = batch.jobs[len(replies) - 1]
        # A job that states its cost keeps its turn, since it may have a solver to set up again.
        if replies[-1].n_splits < len(last.splits) and last.seconds is None and self._is_one_round:
            self._jobs.rotate(-1)
        yield from finished

    def close(self) -> None:
        self._jobs.clear()

    @property
    def _is_one_round(self) -> bool:
        return self._jobs[0].round.number == self._jobs[-1].round.number

    def _next_batch(self) -> Batch:
        jobs = [self._jobs.popleft() for _ in range(min(len(self._jobs), _JOBS_AHEAD))]
        return Batch(jobs, _SECONDS_BETWEEN_REPORTS)
