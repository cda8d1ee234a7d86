"""Takes jobs, and gives them back done, in parts and in any order."""

from collections.abc import Iterable, Iterator

from dcv.core.options import RunOptions
from dcv.execution.dask.cluster import choose_site
from dcv.execution.dask.executor import OnCluster
from dcv.execution.executor import InProcess, Runner
from dcv.execution.isolation.executor import InChild
from dcv.execution.progress import Progress
from dcv.execution.settings import Settings
from dcv.fitting.batch import inside_fit
from dcv.fitting.job import Done, Job
from dcv.fitting.workload import Workload

_PATIENCE = 0.25


class Scheduler:
    def __init__(self, workload: Workload, options: RunOptions, progress: Progress) -> None:
        settings, timeout = Settings.read(), options.timeout
        site = choose_site(options, settings.wait)
        self._progress = progress
        is_isolated = timeout is not None or (settings.isolate and not inside_fit.get())
        self._here = InChild(workload, settings, timeout) if is_isolated else InProcess(workload)
        self._main: Runner = self._here
        if site is not None:
            self._main = OnCluster(workload, site, settings, timeout, progress.say)
        self._runners: list[Runner] = list(dict.fromkeys([self._main, self._here]))
        # A caller who names a cluster may have no cores or memory to spare.
        self._keeps_brief_jobs = options.client is None

    @property
    def slots(self) -> int:
        return self._main.slots

    def add(self, job: Job) -> None:
        """Queue one more job, also while ``run`` is under way."""
        if len(job.splits):
            (self._here if job.brief and self._keeps_brief_jobs else self._main).add(job)

    def run(self, jobs: Iterable[Job]) -> Iterator[Done]:
        """``jobs`` is drawn from only as far ahead as planning needs."""
        jobs = iter(jobs)
        while True:
            while all(r.wants_more for r in self._runners) and (job := next(jobs, None)):
                self.add(job)
            busy = [runner for runner in self._runners if runner.is_busy]
            if not busy:
                return
            for runner in busy:
                yield from runner.advance(_PATIENCE if len(busy) == 1 else 0.0)
            self._progress.advance()

    def close(self) -> None:
        for runner in self._runners:
            runner.close()
