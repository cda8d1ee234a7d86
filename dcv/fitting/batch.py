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
from dcv.fitting.memory import slot_memory
from dcv.fitting.scores import finished
from dcv.fitting.warning_log import WarningRecord, catching
from dcv.fitting.workload import WorkerState

inside_fit: ContextVar[bool] = ContextVar("inside_fit", default=False)
"""True while a batch runs, so that a call to dcv from inside a model starts no workers."""


@dataclass(frozen=True, eq=False)
class Batch:
    """Holds the jobs that one task runs."""

    jobs: Sequence[Job]
    seconds: float
    """The time budget. Splits that have not run by then return to the queue."""
    threads: int | None = None
    """The number of threads that each fit may use, or None for no limit."""
    memory: float | None = None
    """The bytes that fall to the slot. A Dask worker fills this in."""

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
    return list(iter_replies(state, batch))


def iter_replies(state: WorkerState, batch: Batch) -> Iterator[Reply]:
    """Yield the replies of ``run_batch``. On Ctrl-C, yield what has finished before raising."""
    deadline = perf_counter() + batch.seconds
    with _callers_settings(state, batch):
        for job in batch.jobs:
            yield from _run_job(state, job, deadline)
            if perf_counter() > deadline:
                break


def _run_job(state: WorkerState, job: Job, deadline: float) -> Iterator[Reply]:
    """Yield one reply, for the pieces that ran before the deadline or a Ctrl-C."""
    started, n_splits, interrupt = perf_counter(), 0, None
    outcomes: list[Outcome] = []
    messages: list[PlannerMessage] = []
    with catching(state.workload.warning_filters) as log:
        log.add(state.warnings)
        state = state.within(job.round.subset)
        try:
            for piece in job.pieces():
                items = job.strategy.run(state, piece)
                outcomes += [item for item in items if isinstance(item, Outcome)]
                messages += [item for item in items if not isinstance(item, Outcome)]
                n_splits += len(piece.splits)
                if job.outputs.new:  # each fit's answer is as large as X_new: add them up now
                    outcomes = merge_outcomes(outcomes)
                if perf_counter() > deadline or _is_first_kept_model(state, job):
                    break
        except KeyboardInterrupt as error:
            if not n_splits:
                raise
            interrupt = error
        outcomes = [finished(state, job, outcome) for outcome in merge_outcomes(outcomes)]
    yield Reply(n_splits, outcomes, messages, list(log), perf_counter() - started)
    if interrupt is not None:
        raise interrupt


def _is_first_kept_model(state: WorkerState, job: Job) -> bool:
    """Tell whether a strategy has just fitted the first of the models that the result keeps.

    That one goes back at once, so that the driver learns their size before many are made.
    """
    if not (job.outputs.fitted and job.outputs.responses) or job.strategy in state.has_sent_model:
        return False
    state.has_sent_model.add(job.strategy)
    return True


@contextmanager
def _callers_settings(state: WorkerState, batch: Batch) -> Iterator[None]:
    """Apply the caller's scikit-learn configuration, and the limits on threads and memory."""
    with ExitStack() as stack:
        stack.enter_context(config_context(**state.workload.sklearn_config))
        stack.callback(inside_fit.reset, inside_fit.set(True))
        stack.callback(slot_memory.reset, slot_memory.set(batch.memory))
        if (threads := batch.threads) is not None:
            stack.callback(thread_budget.reset, thread_budget.set(threads))
            stack.enter_context(parallel_config("sequential" if threads == 1 else "threading"))
        yield
