"""Takes jobs, and gives them back done, in parts and in any order."""

from collections.abc import Iterable, Iterator

from dcv.core.options import RunOptions
from dcv.execution.dask.cluster import choose_cluster
from dcv.execution.dask.executor import DaskExecutor
from dcv.execution.executor import Executor, InProcessExecutor
from dcv.execution.isolation.executor import IsolatedExecutor
from dcv.execution.progress import Progress
from dcv.execution.settings import Settings
from dcv.fitting.batch import inside_fit
from dcv.fitting.job import Job, JobResult
from dcv.fitting.workload import Workload

_PATIENCE = 0.25


class Dispatcher:
    def __init__(self, workload: Workload, options: RunOptions, progress: Progress) -> None:
        settings, timeout = Settings.read(), options.timeout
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
            self._main = DaskExecutor(workload, handle, settings, timeout, progress.say)
        self._executors: list[Executor] = list(dict.fromkeys([self._main, self._here]))
        # A caller who names a cluster may have no cores or memory to spare.
        self._keeps_brief_jobs = options.client is None

    @property
    def slots(self) -> int:
        return self._main.slots

    def add(self, job: Job) -> None:
        """Queue one more job, also while ``run`` is under way."""
        if len(job.splits):
            (self._here if job.runs_on_driver and self._keeps_brief_jobs else self._main).add(job)

    def run(self, jobs: Iterable[Job]) -> Iterator[JobResult]:
        """``jobs`` is drawn from only as far ahead as planning needs."""
        jobs = iter(jobs)
        while True:
            while all(r.wants_more for r in self._executors) and (job := next(jobs, None)):
                self.add(job)
            busy = [executor for executor in self._executors if executor.is_busy]
            if not busy:
                return
            for executor in busy:
                yield from executor.advance(_PATIENCE if len(busy) == 1 else 0.0)
            self._progress.advance()

    def close(self) -> None:
        for executor in self._executors:
            executor.close()
