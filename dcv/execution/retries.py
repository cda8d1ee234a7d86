"""Trace a crash to the fit that caused it, so that it costs that fit and no other.

When a worker dies, Dask cannot say which of its tasks was the cause. So a lost batch runs again in
a child process, which reports each piece as it finishes. If the piece that ends the child is one
fit, that fit has failed. If it is shared work or a shortcut, the planner gets it back, and fits
each model on its own.

A model that has crashed is isolated from then on. One whose first fits all crash is given up.
"""

import itertools
import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import replace

from dcv.core.errors import counted
from dcv.core.outcome import Failure, Outcome, merge_outcomes
from dcv.core.unpickling import unpickle
from dcv.execution.executor import results_of
from dcv.execution.isolation.child import pickling_failure
from dcv.execution.messages import BatchRequest, IsolatedReply, LostBatch
from dcv.execution.settings import Settings
from dcv.fitting.batch import Batch, Reply
from dcv.fitting.job import Job, JobResult, Strategy
from dcv.fitting.refit import Refit

_LOSSES_BEFORE_ISOLATION = 3
_LOSSES_BEFORE_FAILURE = 6
_CRASHES_BEFORE_REFITS = 2


class RetryPolicy:
    """Turns answers into results, and decides what runs again and what runs in isolation."""

    def __init__(
        self, settings: Settings, timeout: float | None, add_to_queue: Callable[[Job], None]
    ) -> None:
        self._settings, self._timeout, self._add_to_queue = settings, timeout, add_to_queue
        self.retries: deque[BatchRequest] = deque()
        """Requests to run again in isolation, before any new batch."""
        self._isolated_models: set[int] = set()
        self._losses: defaultdict[Strategy, set[object]] = defaultdict(set)  # in a row
        self._n_crashes: Counter[Strategy] = Counter()
        self._has_succeeded: set[Strategy] = set()
        self._given_up: dict[Strategy, Failure] = {}

    def request(self, batch: Batch) -> BatchRequest:
        """Wrap a new batch, in isolation if the run or one of its models needs that."""
        models = (model for job in batch.jobs for model in job.strategy.models)
        has_crashed = bool(self._isolated_models) and not self._isolated_models.isdisjoint(models)
        is_isolated = self._settings.isolate or self._timeout is not None or has_crashed
        return BatchRequest(batch, is_isolated, self._timeout)

    def is_given_up(self, request: BatchRequest) -> bool:
        """Return whether the request holds a job whose strategy has been given up."""
        return bool(self._given_up) and any(
            j.strategy in self._given_up for j in request.batch.jobs
        )

    def give_up(self, request: BatchRequest) -> list[JobResult]:
        """Fail the jobs of a request that have been given up, and requeue the others."""
        jobs = request.batch.jobs
        self._requeue_jobs(request, [job for job in jobs if job.strategy not in self._given_up])
        return [
            _failed(j, self._given_up[j.strategy]) for j in jobs if j.strategy in self._given_up
        ]

    def requeue(self, request: BatchRequest, jobs: Sequence[Job] | None = None) -> None:
        """Put back a request that was not begun, or these jobs of it."""
        self._requeue_jobs(request, request.batch.jobs if jobs is None else jobs)

    def receive(
        self,
        request: BatchRequest,
        answer: list[Reply] | IsolatedReply | LostBatch,
        screen: Callable[[JobResult], list[JobResult]] = lambda done: [done],
    ) -> list[JobResult]:
        """Return what an answer has finished, and queue the rest of its request again.

        ``screen`` may hold back the failures that a worker reports. Those are no model's crashes.
        """
        if isinstance(answer, LostBatch):
            finished = self._on_loss(request, answer)
        else:
            finished = [kept for done in self._on_reply(request, answer) for kept in screen(done)]
        for done in finished:
            if not done.seconds:
                self._count_crash(done)
        return finished

    def _on_reply(
        self, request: BatchRequest, answer: list[Reply] | IsolatedReply
    ) -> list[JobResult]:
        if isinstance(answer, IsolatedReply):
            return self._on_isolated_reply(request, answer)
        finished = results_of(request.batch, answer, self._add_to_queue)
        for done in finished:
            self._has_succeeded.add(done.job.strategy)
            self._losses.pop(done.job.strategy, None)
        return finished

    def _on_loss(self, request: BatchRequest, lost: LostBatch) -> list[JobResult]:
        """Retry a lost batch: in isolation, then in halves, and a single piece a few times."""
        pieces = list(request.batch.pieces())
        if not request.is_isolated:
            for strategy in {job.strategy for job in request.batch.jobs}:
                self._losses[strategy].add(lost.worker or request)  # one death is one loss
                if len(self._losses[strategy]) >= _LOSSES_BEFORE_ISOLATION:
                    self._isolated_models.update(strategy.models)
            self._retry_isolated(request, request.batch.jobs)
        elif len(pieces) > 1:  # even isolation did not save the worker, so bisect
            self._retry_isolated(request, pieces[: len(pieces) // 2])
            self._retry_isolated(request, pieces[len(pieces) // 2 :])
        elif request.n_losses < _LOSSES_BEFORE_FAILURE:
            self._retry_isolated(request, pieces, request.n_losses + 1)
        else:
            message = f"The fit was lost on every attempt. {lost.cause}"
            return [self._record_crash(pieces[0], Failure(0, "crash", message))]
        return []

    def _on_isolated_reply(self, request: BatchRequest, isolated: IsolatedReply) -> list[JobResult]:
        """Return the pieces that finished and the one that failed, and requeue the rest."""
        finished, rest, replies = [], list[Job](), iter(isolated.replies)
        for job in request.batch.jobs:
            pieces = [self._unpickle(*pair) for pair in zip(job.pieces(), replies, strict=False)]
            finished += _merge_pieces(job, pieces)
            if (covered := len(pieces) * job.strategy.piece_size) < len(job.splits):
                rest.append(job.part(slice(covered, None)))
        if isolated.failure is not None:
            first, size = rest[0], rest[0].strategy.piece_size
            crashed, rest[0] = first.part(slice(size)), first.part(slice(size, None))
            if isolated.is_certain or (request.n_losses > 1 and not isolated.replies):
                finished.append(self._record_crash(crashed, isolated.failure))
            else:  # the signal may have come from outside, so try once more, alone
                self._retry_isolated(request, [crashed], n_losses=2)
        self._requeue_jobs(request, [job for job in rest if len(job.splits)])
        return finished

    def _unpickle(self, piece: Job, pickled: bytes) -> JobResult:
        try:
            reply: Reply = unpickle(pickled)
        except Exception as error:
            return self._record_crash(piece, pickling_failure(error))
        self._has_succeeded.add(piece.strategy)
        return JobResult(piece, reply.outcomes, reply.messages, reply.warnings, reply.seconds)

    def _record_crash(self, piece: Job, failure: Failure) -> JobResult:
        """Fail a piece, and isolate its models."""
        self._isolated_models.update(piece.strategy.models)
        return _failed(piece, failure)

    def _count_crash(self, done: JobResult) -> None:
        """Give up a strategy if it has crashed often, and never succeeded."""
        strategy = done.job.strategy
        self._n_crashes[strategy] += 1
        is_refit = isinstance(strategy, Refit)
        limit = self._settings.give_up_after if is_refit else _CRASHES_BEFORE_REFITS
        if self._n_crashes[strategy] >= (math.inf if strategy in self._has_succeeded else limit):
            failure = done.outcomes[0].failures[0] if is_refit else Failure(0, "crash", "")
            first = counted(self._n_crashes[strategy], "fit")
            message = f"Given up, since this model's first {first} failed. {failure.message}"
            self._given_up.setdefault(strategy, Failure(0, failure.kind, message))

    def _requeue_jobs(self, request: BatchRequest, jobs: Sequence[Job]) -> None:
        if request.n_losses and jobs:  # they may still be the cause of the loss
            self._retry_isolated(request, jobs)
            return
        for job in reversed(jobs):
            self._add_to_queue(job)

    def _retry_isolated(
        self, request: BatchRequest, jobs: Sequence[Job], n_losses: int = 1
    ) -> None:
        self.retries.append(
            BatchRequest(replace(request.batch, jobs=jobs), True, self._timeout, n_losses)
        )


def _failed(job: Job, failure: Failure) -> JobResult:
    """Return a failure for each split of a ``Refit``. Other strategies go back to the planner."""
    if not isinstance(job.strategy, Refit):
        return JobResult(job, (), is_lost=True)
    failures = (replace(failure, split=int(number)) for number in job.splits.numbers)
    return JobResult(job, [Outcome.failed(job.strategy.model, job.round.number, failures)])


def _merge_pieces(job: Job, pieces: list[JobResult]) -> list[JobResult]:
    """Return the results of a job's first pieces, with neighbours that ran merged into one."""
    joined, start = [], 0
    for has_run, group in itertools.groupby(pieces, lambda done: done.seconds > 0):
        parts = list(group)
        stop = start + sum(len(done.job.splits) for done in parts)
        joined += [_merge(job.part(slice(start, stop)), parts)] if has_run else parts
        start = stop
    return joined


def _merge(job: Job, parts: list[JobResult]) -> JobResult:
    return JobResult(
        job,
        merge_outcomes(outcome for done in parts for outcome in done.outcomes),
        [message for done in parts for message in done.messages],
        [warning for done in parts for warning in done.warnings],
        sum(done.seconds for done in parts),
    )
