"""What the scheduler needs of a place to run jobs."""

from collections.abc import Callable, Sequence
from typing import Protocol

from dcv.fitting.batch import Batch, Reply
from dcv.fitting.job import Done, Job


class Runner(Protocol):
    @property
    def slots(self) -> int:
        """How many fits can run at once."""

    @property
    def is_busy(self) -> bool:
        """Whether any job that was added has yet to come back."""

    @property
    def wants_more(self) -> bool:
        """Whether seeing further jobs would help it to plan."""

    def add(self, job: Job) -> None: ...

    def advance(self, patience: float) -> list[Done]:
        """Move the work on, waiting at most ``patience`` seconds for other processes."""

    def close(self) -> None:
        """Abandon whatever is unfinished, and leave nothing behind."""


def settle(batch: Batch, replies: Sequence[Reply], put_back: Callable[[Job], None]) -> list[Done]:
    """The finished parts of a batch. What it handed back is put back, last job first."""
    for job in reversed(batch.jobs[len(replies) :]):
        put_back(job)
    finished = []
    for job, reply in zip(batch.jobs, replies, strict=False):
        if reply.n_splits < len(job.splits):
            put_back(job.part(slice(reply.n_splits, None)))
            job = job.part(slice(reply.n_splits))
        finished.append(Done(job, reply.outcomes, reply.reports, reply.warnings, reply.seconds))
    return finished
