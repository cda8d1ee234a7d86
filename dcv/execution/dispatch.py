"""Choosing where a run's jobs go, and gathering them as they finish, in parts and in any order."""

from collections.abc import Iterator
from dataclasses import replace

from dcv.core.options import RunOptions
from dcv.execution.dask.cluster import choose_cluster
from dcv.execution.dask.dask_rows import DaskRows
from dcv.execution.dask.executor import DaskExecutor
from dcv.execution.dask.local import LocalClusterHandle
from dcv.execution.executor import Executor, InProcessExecutor
from dcv.execution.isolation.executor import IsolatedExecutor
from dcv.execution.progress import Progress
from dcv.execution.settings import Settings
from dcv.execution.small_jobs import SmallJobExecutor
from dcv.fitting.batch import inside_fit
from dcv.fitting.job import Job, JobResult
from dcv.fitting.workload import Workload

_PATIENCE = 0.25


class Dispatcher:
    """The dispatcher picks a run's executors, and routes each job to one of them."""

    def __init__(self, workload: Workload, options: RunOptions, progress: Progress) -> None:
        settings, timeout = Settings.read(), options.timeout
        if isinstance(X := workload.data.X, DaskRows):  # the fits go where the rows are
            options = replace(options, client=X.client)
        handle = choose_cluster(options, settings.wait)
        self._progress = progress
        is_isolated = timeout is not None or (settings.isolate and not inside_fit.get())
        self._here = (
            IsolatedExecutor(workload, settings, timeout)
            if is_isolated
            else InProcessExecutor(workload)
        )
        self._main: Executor = self._here
        if handle is not None:
            may_stay = settings.small_jobs_in_process and isinstance(handle, LocalClusterHandle)
            kind = SmallJobExecutor if may_stay and not is_isolated else DaskExecutor
            self._main = kind(workload, handle, settings, timeout, progress.say)
        self._executors: list[Executor] = list(dict.fromkeys([self._main, self._here]))
        # A caller who names a cluster may have no cores or memory to spare.
        self._may_use_driver = options.client is None
        self._cancelled: set[int] = set()

    @property
    def slots(self) -> int:
        return self._main.slots

    @property
    def wants_more(self) -> bool:
        """Tell whether seeing further jobs would help the executors to plan."""
        return all(executor.wants_more for executor in self._executors)

    @property
    def is_busy(self) -> bool:
        return any(executor.is_busy for executor in self._executors)

    def add(self, job: Job) -> None:
        if len(job.splits) and job.round.number not in self._cancelled:
            (self._here if job.runs_on_driver and self._may_use_driver else self._main).add(job)

    def cancel(self, round: int) -> None:
        """Start no more jobs of this round. Those under way still come back."""
        self._cancelled.add(round)
        for executor in self._executors:
            executor.cancel(round)

    def advance(self) -> Iterator[JobResult]:
        """Move the work on for a moment, and yield what has finished."""
        busy = [executor for executor in self._executors if executor.is_busy]
        for executor in busy:
            for done in executor.advance(_PATIENCE if len(busy) == 1 else 0.0):
                if done.job.round.number in self._cancelled:  # its rest may have been put back
                    executor.cancel(done.job.round.number)
                yield done
        self._progress.advance()

    def close(self) -> None:
        for executor in self._executors:
            executor.close()
