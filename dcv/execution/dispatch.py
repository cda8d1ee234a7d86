"""Hand each job of a run to the executor of its place, and gather the results."""

from collections.abc import Iterator
from dataclasses import replace

from dcv.core.options import RunOptions
from dcv.execution.dask.dask_rows import DaskRows
from dcv.execution.dask.executor import DaskExecutor
from dcv.execution.dask.external import ExternalClusterHandle
from dcv.execution.executor import Executor, InProcessExecutor
from dcv.execution.isolation.executor import IsolatedExecutor
from dcv.execution.placement import Call, Place, choose_place
from dcv.execution.progress import Progress
from dcv.execution.settings import Settings
from dcv.execution.small_jobs import SmallJobExecutor
from dcv.fitting.job import Job, JobResult
from dcv.fitting.workload import Workload

_SECONDS_TO_WAIT = 0.25


class Dispatcher:
    """A run's executors: one for the caller's process and, if it uses a cluster, one for that."""

    def __init__(self, workload: Workload, options: RunOptions, progress: Progress) -> None:
        settings, timeout = Settings.read(), options.timeout
        if isinstance(X := workload.data.X, DaskRows):  # the fits go where the rows are
            options = replace(options, client=X.client)
        self._call = call = Call.of(options, settings)
        self._models, self._progress = workload.models, progress
        caller = (
            IsolatedExecutor(workload, settings, timeout)
            if call.is_isolated
            else InProcessExecutor(workload)
        )
        self._executors: dict[Place, Executor] = {}
        if (place := choose_place(call)) is Place.USERS_CLUSTER:
            handle = ExternalClusterHandle(call.client, settings.wait)
            self._executors[place] = DaskExecutor(workload, handle, settings, timeout, progress)
        elif place is Place.LOCAL_CLUSTER:
            self._executors[place] = SmallJobExecutor(workload, call, settings, timeout, progress)
        self._executors[Place.CALLER] = caller
        self._cancelled: set[int] = set()

    @property
    def slots(self) -> int:
        """Return how many fits can run at once."""
        return self._executors[choose_place(self._call)].slots

    @property
    def wants_more(self) -> bool:
        """Return whether more queued jobs would help the executors to size their batches."""
        return all(executor.wants_more for executor in self._executors.values())

    @property
    def is_busy(self) -> bool:
        return any(executor.is_busy for executor in self._executors.values())

    def add(self, job: Job) -> None:
        if len(job.splits) and job.round.number not in self._cancelled:
            needs_worker = self._call.client and self._models[job.strategy.models[0]].resources
            on_driver = job.runs_on_driver and not needs_worker
            self._executors[choose_place(self._call, runs_on_driver=on_driver)].add(job)

    def cancel(self, round: int) -> None:
        """Start no more jobs of this round. Those under way still come back."""
        self._cancelled.add(round)
        for executor in self._executors.values():
            executor.cancel(round)

    def advance(self) -> Iterator[JobResult]:
        """Move the work on for a moment, and yield what has finished."""
        busy = [executor for executor in self._executors.values() if executor.is_busy]
        for executor in busy:
            for done in executor.advance(_SECONDS_TO_WAIT if len(busy) == 1 else 0.0):
                if done.job.round.number in self._cancelled:  # its unfinished part was requeued
                    executor.cancel(done.job.round.number)
                yield done
        self._progress.advance()

    def close(self) -> None:
        for executor in self._executors.values():
            executor.close()
