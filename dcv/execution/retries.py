"""Deciding whose fault a crash was, so that it costs that fit and no other.

A batch that is lost with its worker is only a suspect. It runs again in isolation, where the
piece that ends the process is known. If that piece is one fit, the fit has failed. If it is
shared work or a shortcut, the planner gets it back, to fit each model on its own.
"""

import itertools
import math
import pickle
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import replace

from dcv.core.errors import counted
from dcv.core.outcome import Failure, Outcome, merge_outcomes
from dcv.execution.executor import settle
from dcv.execution.isolation.child import unpicklable
from dcv.execution.messages import BatchRequest, IsolatedReply, LostBatch
from dcv.execution.settings import Settings
from dcv.fitting.batch import Batch, Reply
from dcv.fitting.job import Job, JobResult, Strategy
from dcv.fitting.refit import Refit

_LOSSES_BEFORE_ISOLATION = 3
_LOSSES_BEFORE_FAILURE = 6
_FAULTS_BEFORE_SPLITTING_UP = 2


class RetryPolicy:
    """The policy turns answers into results, and decides what runs again, and in isolation."""

    def __init__(
        self, settings: Settings, timeout: float | None, put_back: Callable[[Job], None]
    ) -> None:
        self._settings, self._timeout, self._put_back = settings, timeout, put_back
        self.retries: deque[BatchRequest] = deque()
        """These suspects are to run before anything else."""
        self._isolated: set[int] = set()
        self._losses: Counter[Strategy] = Counter()  # in a row
        self._faults: Counter[Strategy] = Counter()
        self._proven: set[Strategy] = set()
        self._given_up: dict[Strategy, Failure] = {}

    def request(self, batch: Batch) -> BatchRequest:
        is_isolated = self._settings.isolate or self._timeout is not None
        if self._isolated and not is_isolated:
            is_isolated = any(
                self._isolated.intersection(job.strategy.models) for job in batch.jobs
            )
        return BatchRequest(batch, is_isolated, self._timeout)

    def is_given_up(self, request: BatchRequest) -> bool:
        """Tell whether the request holds work that has been given up."""
        return bool(self._given_up) and any(
            j.strategy in self._given_up for j in request.batch.jobs
        )

    def give_up(self, request: BatchRequest) -> list[JobResult]:
        """Fail the jobs of a request that have been given up, and put the others back."""
        jobs = request.batch.jobs
        self._hand_back(request, [job for job in jobs if job.strategy not in self._given_up])
        return [
            _failed(j, self._given_up[j.strategy]) for j in jobs if j.strategy in self._given_up
        ]

    def hand_back(self, request: BatchRequest) -> None:
        """Queue a request again that was not begun."""
        self._hand_back(request, request.batch.jobs)

    def receive(
        self, request: BatchRequest, answer: list[Reply] | IsolatedReply | LostBatch
    ) -> list[JobResult]:
        """Return what an answer has finished, and queue the rest of its request again."""
        if isinstance(answer, LostBatch):
            return self._lost(request, answer.cause)
        if isinstance(answer, IsolatedReply):
            return self._read(request, answer)
        finished = settle(request.batch, answer, self._put_back)
        for done in finished:
            self._proven.add(done.job.strategy)
            self._losses.pop(done.job.strategy, None)
        return finished

    def _lost(self, request: BatchRequest, cause: str) -> list[JobResult]:
        pieces = list(request.batch.pieces())
        if not request.is_isolated:
            for strategy in {job.strategy for job in request.batch.jobs}:
                self._losses[strategy] += 1
                if self._losses[strategy] >= _LOSSES_BEFORE_ISOLATION:
                    self._isolated.update(strategy.models)
            self._retry(request, request.batch.jobs)
        elif len(pieces) > 1:  # even isolation did not save the worker, so close in by halves
            self._retry(request, pieces[: len(pieces) // 2])
            self._retry(request, pieces[len(pieces) // 2 :])
        elif request.n_losses < _LOSSES_BEFORE_FAILURE:
            self._retry(request, pieces, request.n_losses + 1)
        else:
            message = f"The fit was lost on every attempt. {cause}"
            return [self._blame(pieces[0], Failure(0, "crash", message))]
        return []

    def _read(self, request: BatchRequest, isolated: IsolatedReply) -> list[JobResult]:
        finished, rest, replies = [], list[Job](), iter(isolated.replies)
        for job in request.batch.jobs:
            pieces = [self._opened(*pair) for pair in zip(job.pieces(), replies, strict=False)]
            finished += _joined(job, pieces)
            if (covered := len(pieces) * job.strategy.piece_size) < len(job.splits):
                rest.append(job.part(slice(covered, None)))
        if isolated.failure is not None:
            first, size = rest[0], rest[0].strategy.piece_size
            culprit, rest[0] = first.part(slice(size)), first.part(slice(size, None))
            if isolated.is_certain or (request.n_losses > 1 and not isolated.replies):
                finished.append(self._blame(culprit, isolated.failure))
            else:
                self._retry(request, [culprit], n_losses=2)
        self._hand_back(request, [job for job in rest if len(job.splits)])
        return finished

    def _opened(self, piece: Job, pickled: bytes) -> JobResult:
        try:
            reply: Reply = pickle.loads(pickled)
        except Exception as error:
            return self._blame(piece, unpicklable(error))
        self._proven.add(piece.strategy)
        return JobResult(piece, reply.outcomes, reply.messages, reply.warnings, reply.seconds)

    def _blame(self, piece: Job, failure: Failure) -> JobResult:
        strategy = piece.strategy
        self._isolated.update(strategy.models)
        self._faults[strategy] += 1
        is_refit = isinstance(strategy, Refit)
        limit = self._settings.give_up_after if is_refit else _FAULTS_BEFORE_SPLITTING_UP
        if self._faults[strategy] >= (math.inf if strategy in self._proven else limit):
            first = counted(self._faults[strategy], "fit")
            message = f"Given up, since this model's first {first} failed. {failure.message}"
            self._given_up.setdefault(strategy, Failure(0, failure.kind, message))
        return _failed(piece, failure)

    def _hand_back(self, request: BatchRequest, jobs: Sequence[Job]) -> None:
        if request.n_losses and jobs:  # still suspects
            self._retry(request, jobs)
            return
        for job in reversed(jobs):
            self._put_back(job)

    def _retry(self, request: BatchRequest, jobs: Sequence[Job], n_losses: int = 1) -> None:
        self.retries.append(
            BatchRequest(replace(request.batch, jobs=jobs), True, self._timeout, n_losses)
        )


def _failed(job: Job, failure: Failure) -> JobResult:
    if not isinstance(job.strategy, Refit):
        return JobResult(job, (), is_lost=True)
    failures = (replace(failure, split=int(number)) for number in job.splits.numbers)
    return JobResult(job, [Outcome.failed(job.strategy.model, job.round.number, failures)])


def _joined(job: Job, pieces: list[JobResult]) -> list[JobResult]:
    """Return the results of a job's first pieces, with neighbours that ran merged into one."""
    joined, start = [], 0
    for has_run, group in itertools.groupby(pieces, lambda done: done.seconds > 0):
        parts = list(group)
        stop = start + sum(len(done.job.splits) for done in parts)
        joined += [_as_one(job.part(slice(start, stop)), parts)] if has_run else parts
        start = stop
    return joined


def _as_one(job: Job, parts: list[JobResult]) -> JobResult:
    return JobResult(
        job,
        merge_outcomes(outcome for done in parts for outcome in done.outcomes),
        [message for done in parts for message in done.messages],
        [warning for done in parts for warning in done.warnings],
        sum(done.seconds for done in parts),
    )
