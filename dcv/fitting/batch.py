"""Running a batch of jobs under the caller's settings, for about as long as was planned."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from time import perf_counter

from joblib import parallel_config
from sklearn import config_context

from dcv.core.outcome import Outcome, merge_outcomes
from dcv.fitting.cloning import thread_budget
from dcv.fitting.job import Job, Report
from dcv.fitting.scores import finished
from dcv.fitting.warning_log import Caught, catching
from dcv.fitting.workload import Workspace

inside_fit: ContextVar[bool] = ContextVar("inside_fit", default=False)


@dataclass(frozen=True, eq=False)
class Batch:
    """What one task runs."""

    jobs: Sequence[Job]
    seconds: float
    """After this long the rest is handed back, so that a wrong estimate holds nothing up."""
    threads: int | None = None

    def strides(self) -> Iterator[Job]:
        return (stride for job in self.jobs for stride in job.strides())


@dataclass(frozen=True, eq=False)
class Reply:
    """What came of the first ``n_splits`` splits of a job."""

    n_splits: int
    outcomes: Sequence[Outcome]
    reports: Sequence[Report]
    warnings: Sequence[Caught]
    seconds: float


def run_batch(workspace: Workspace, batch: Batch) -> list[Reply]:
    """One reply for each job that was begun, in order. At least one stride always runs."""
    deadline = perf_counter() + batch.seconds
    replies = []
    with _settings(workspace, batch.threads):
        for job in batch.jobs:
            replies.append(_run_job(workspace, job, deadline))
            if perf_counter() > deadline:
                break
    return replies


def _run_job(workspace: Workspace, job: Job, deadline: float) -> Reply:
    started, n_splits = perf_counter(), 0
    outcomes: list[Outcome] = []
    reports: list[Report] = []
    with catching(workspace.workload.warning_filters) as log:
        log.add(workspace.warnings)
        for stride in job.strides():
            for item in job.method.run(workspace, stride):
                if isinstance(item, Outcome):
                    outcomes.append(item)
                else:
                    reports.append(item)
            if job.outputs.new:  # each fit's answer is as large as X_new: add them up now
                outcomes = merge_outcomes(outcomes)
            n_splits += len(stride.splits)
            if perf_counter() > deadline:
                break
        outcomes = [finished(workspace, job, outcome) for outcome in merge_outcomes(outcomes)]
    return Reply(n_splits, outcomes, reports, list(log), perf_counter() - started)


@contextmanager
def _settings(workspace: Workspace, threads: int | None) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(config_context(**workspace.workload.sklearn_config))
        stack.callback(inside_fit.reset, inside_fit.set(True))
        if threads is not None:
            stack.callback(thread_budget.reset, thread_budget.set(threads))
            stack.enter_context(parallel_config("sequential" if threads == 1 else "threading"))
        yield
