"""Runs a batch of jobs under the caller's settings, for about as long as was planned."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

from joblib import parallel_config
from joblib.parallel import ThreadingBackend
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

    @property
    def n_pieces(self) -> int:
        return sum(job.n_pieces for job in self.jobs)

    def pieces(self) -> Iterator[Job]:
        return (piece for job in self.jobs for piece in job.pieces())

    def cut(self, n_pieces: int) -> tuple["Batch", list[Job]]:
        """Return the batch of the first ``n_pieces``, and the jobs of the other pieces."""
        first, rest = [], []
        for job in self.jobs:
            at = max(n_pieces, 0) * job.strategy.piece_size
            first += [job.part(slice(at))] if at else []
            rest += [job.part(slice(at, None))] if at < len(job.splits) else []
            n_pieces -= job.n_pieces
        return replace(self, jobs=first), rest


@dataclass(frozen=True, eq=False)
class Reply:
    """Holds the results of the first ``n_splits`` splits of a job."""

    n_splits: int
    outcomes: Sequence[Outcome]
    messages: Sequence[PlannerMessage]
    warnings: Sequence[WarningRecord]
    seconds: float


def run_batch(
    state: WorkerState, batch: Batch, may_begin: Callable[[int], bool] = lambda _: True
) -> list[Reply]:
    """Return a reply for each job that was begun, in order. At least one piece always runs.

    ``may_begin`` is called before each piece, with its position in the batch. Once it has returned
    False, which it must not do for the first, it must go on doing so.
    """
    return list(iter_replies(state, batch, may_begin))


def iter_replies(
    state: WorkerState, batch: Batch, may_begin: Callable[[int], bool] = lambda _: True
) -> Iterator[Reply]:
    """Yield the replies of ``run_batch``. On Ctrl-C, yield what has finished before raising."""
    deadline, start = perf_counter() + batch.seconds, 0
    with _callers_settings(state, batch):
        for job in batch.jobs:
            if not may_begin(start):
                break
            goes_on = (may_begin(start + at) for at in range(1, job.n_pieces))
            yield from _run_job(state, job, deadline, goes_on)
            start += job.n_pieces
            if perf_counter() > deadline:
                break


def _run_job(
    state: WorkerState, job: Job, deadline: float, goes_on: Iterator[bool]
) -> Iterator[Reply]:
    """Yield one reply, for the pieces that ran before the deadline, a refusal or a Ctrl-C."""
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
                is_over = perf_counter() > deadline or _is_first_kept_model(state, job)
                if is_over or not next(goes_on, False):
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
            stack.enter_context(parallel_config(_FitThreads(threads)))
        yield


class _FitThreads(ThreadingBackend):
    """Runs a fit's joblib loops: ``n_jobs=-1`` means the fit's threads, and a count stands."""

    def __init__(self, threads: int) -> None:
        super().__init__()
        self._threads = threads

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs is not None and n_jobs < 0:
            return max(self._threads + 1 + n_jobs, 1)
        return int(super().effective_n_jobs(n_jobs))

    def configure(self, n_jobs: int = 1, parallel: Any = None, **hints: Any) -> Any:
        # A loop that expects processes gains little from threads, and they would share the random
        # generator of liblinear and libsvm.
        suits_threads = hints.get("prefer") == "threads" or hints.get("require") == "sharedmem"
        return super().configure(n_jobs if suits_threads or self._threads > 1 else 1, parallel)
