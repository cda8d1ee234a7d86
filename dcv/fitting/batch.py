"""Runs a batch of jobs under the caller's settings, for about as long as was planned."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from time import perf_counter

from joblib import parallel_config
from sklearn import config_context

from dcv.boosters.threads import thread_budget
from dcv.core.outcome import Outcome, merge_outcomes
from dcv.fitting.job import Job, PlannerMessage
from dcv.fitting.scores import finished
from dcv.fitting.warning_log import WarningRecord, catching
from dcv.fitting.workload import WorkerState

inside_fit: ContextVar[bool] = ContextVar("inside_fit", default=False)


@dataclass(frozen=True, eq=False)
class Batch:
    """Holds the jobs that one task runs."""

    jobs: Sequence[Job]
    seconds: float
    """This is the time budget. Splits not yet run by then return to the queue."""
    threads: int | None = None

    def pieces(self) -> Iterator[Job]:
        return (piece for job in self.jobs for piece in job.pieces())


@dataclass(frozen=True, eq=False)
class Reply:
    """Holds the results of the first ``n_splits`` splits of a job."""

    n_splits: int
    outcomes: Sequence[Outcome]
    messages: Sequence[PlannerMessage]
    warnings: Sequence[WarningRecord]
    seconds: float


def run_batch(state: WorkerState, batch: Batch) -> list[Reply]:
    """Return a reply for each job that was begun, in order. At least one piece always runs."""
    deadline = perf_counter() + batch.seconds
    replies = []
    with _settings(state, batch.threads):
        for job in batch.jobs:
            replies.append(_run_job(state, job, deadline))
            if perf_counter() > deadline:
                break
    return replies


def _run_job(state: WorkerState, job: Job, deadline: float) -> Reply:
    started, n_splits = perf_counter(), 0
    outcomes: list[Outcome] = []
    messages: list[PlannerMessage] = []
    with catching(state.workload.warning_filters) as log:
        log.add(state.warnings)
        state = state.within(job.round.subset)
        for piece in job.pieces():
            for item in job.strategy.run(state, piece):
                if isinstance(item, Outcome):
                    outcomes.append(item)
                else:
                    messages.append(item)
            if job.outputs.new:  # each fit's answer is as large as X_new: add them up now
                outcomes = merge_outcomes(outcomes)
            n_splits += len(piece.splits)
            if perf_counter() > deadline or _is_first_kept(state, job):
                break
        outcomes = [finished(state, job, outcome) for outcome in merge_outcomes(outcomes)]
    return Reply(n_splits, outcomes, messages, list(log), perf_counter() - started)


def _is_first_kept(state: WorkerState, job: Job) -> bool:
    """A model that the result keeps goes back alone at first, so that the driver sees its size."""
    if not (job.outputs.fitted and job.outputs.responses) or job.strategy in state.has_returned:
        return False
    state.has_returned.add(job.strategy)
    return True


@contextmanager
def _settings(state: WorkerState, threads: int | None) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(config_context(**state.workload.sklearn_config))
        stack.callback(inside_fit.reset, inside_fit.set(True))
        if threads is not None:
            stack.callback(thread_budget.reset, thread_budget.set(threads))
            stack.enter_context(parallel_config("sequential" if threads == 1 else "threading"))
        yield
