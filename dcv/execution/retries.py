"""Deciding whose fault a crash was, so that it costs that fit and no other.

A batch that is lost with its worker is only a suspect. It runs again in isolation, where the
stride that ends the process is known. If that stride is one fit, the fit has failed. If it is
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
from dcv.execution.messages import Lost, Order, Transcript
from dcv.execution.settings import Settings
from dcv.fitting.batch import Batch, Reply
from dcv.fitting.job import Done, Job, Method
from dcv.fitting.refit import Refit

_LOSSES_BEFORE_ISOLATION = 3
_STRIKES_BEFORE_BLAME = 6
_FAULTS_BEFORE_SPLITTING_UP = 2


class Triage:
    def __init__(
        self, settings: Settings, timeout: float | None, put_back: Callable[[Job], None]
    ) -> None:
        self._settings, self._timeout, self._put_back = settings, timeout, put_back
        self.retries: deque[Order] = deque()
        """Suspects, which are to run before anything else."""
        self._isolated: set[int] = set()
        self._losses: Counter[Method] = Counter()  # in a row
        self._faults: Counter[Method] = Counter()
        self._proven: set[Method] = set()
        self._hopeless: dict[Method, Failure] = {}

    def order(self, batch: Batch) -> Order:
        is_isolated = self._settings.isolate or self._timeout is not None
        if self._isolated and not is_isolated:
            is_isolated = any(self._isolated.intersection(job.method.models) for job in batch.jobs)
        return Order(batch, is_isolated, self._timeout)

    def is_hopeless(self, order: Order) -> bool:
        """Whether it holds work that has been given up."""
        return bool(self._hopeless) and any(j.method in self._hopeless for j in order.batch.jobs)

    def give_up(self, order: Order) -> list[Done]:
        """Fail the hopeless jobs of an order that will not run, and put the others back."""
        jobs = order.batch.jobs
        self._hand_back(order, [job for job in jobs if job.method not in self._hopeless])
        return [_failed(j, self._hopeless[j.method]) for j in jobs if j.method in self._hopeless]

    def hand_back(self, order: Order) -> None:
        self._hand_back(order, order.batch.jobs)

    def receive(self, order: Order, answer: list[Reply] | Transcript | Lost) -> list[Done]:
        if isinstance(answer, Lost):
            return self._lost(order, answer.cause)
        if isinstance(answer, Transcript):
            return self._read(order, answer)
        finished = settle(order.batch, answer, self._put_back)
        for done in finished:
            self._proven.add(done.job.method)
            self._losses.pop(done.job.method, None)
        return finished

    def _lost(self, order: Order, cause: str) -> list[Done]:
        strides = list(order.batch.strides())
        if not order.is_isolated:
            for method in {job.method for job in order.batch.jobs}:
                self._losses[method] += 1
                if self._losses[method] >= _LOSSES_BEFORE_ISOLATION:
                    self._isolated.update(method.models)
            self._retry(order, order.batch.jobs)
        elif len(strides) > 1:  # even isolation did not save the worker, so close in by halves
            self._retry(order, strides[: len(strides) // 2])
            self._retry(order, strides[len(strides) // 2 :])
        elif order.strikes < _STRIKES_BEFORE_BLAME:
            self._retry(order, strides, order.strikes + 1)
        else:
            message = f"The fit was lost on every attempt. {cause}"
            return [self._blame(strides[0], Failure(0, "crash", message))]
        return []

    def _read(self, order: Order, transcript: Transcript) -> list[Done]:
        finished, rest, replies = [], list[Job](), iter(transcript.replies)
        for job in order.batch.jobs:
            strides = [self._opened(*pair) for pair in zip(job.strides(), replies, strict=False)]
            finished += _joined(job, strides)
            if (covered := len(strides) * job.method.stride) < len(job.splits):
                rest.append(job.part(slice(covered, None)))
        if transcript.failure is not None:
            first, stride = rest[0], rest[0].method.stride
            culprit, rest[0] = first.part(slice(stride)), first.part(slice(stride, None))
            if transcript.is_certain or (order.strikes > 1 and not transcript.replies):
                finished.append(self._blame(culprit, transcript.failure))
            else:
                self._retry(order, [culprit], strikes=2)
        self._hand_back(order, [job for job in rest if len(job.splits)])
        return finished

    def _opened(self, stride: Job, pickled: bytes) -> Done:
        try:
            reply: Reply = pickle.loads(pickled)
        except Exception as error:
            return self._blame(stride, unpicklable(error))
        self._proven.add(stride.method)
        return Done(stride, reply.outcomes, reply.reports, reply.warnings, reply.seconds)

    def _blame(self, stride: Job, failure: Failure) -> Done:
        method = stride.method
        self._isolated.update(method.models)
        self._faults[method] += 1
        is_refit = isinstance(method, Refit)
        limit = self._settings.give_up_after if is_refit else _FAULTS_BEFORE_SPLITTING_UP
        if self._faults[method] >= (math.inf if method in self._proven else limit):
            first = counted(self._faults[method], "fit")
            message = f"Given up, since this model's first {first} failed. {failure.message}"
            self._hopeless.setdefault(method, Failure(0, failure.kind, message))
        return _failed(stride, failure)

    def _hand_back(self, order: Order, jobs: Sequence[Job]) -> None:
        if order.strikes and jobs:  # still suspects
            self._retry(order, jobs)
            return
        for job in reversed(jobs):
            self._put_back(job)

    def _retry(self, order: Order, jobs: Sequence[Job], strikes: int = 1) -> None:
        self.retries.append(Order(replace(order.batch, jobs=jobs), True, self._timeout, strikes))


def _failed(job: Job, failure: Failure) -> Done:
    if not isinstance(job.method, Refit):
        return Done(job, (), is_lost=True)
    failures = (replace(failure, split=int(number)) for number in job.splits.numbers)
    return Done(job, [Outcome.failed(job.method.model, job.round.number, failures)])


def _joined(job: Job, strides: list[Done]) -> list[Done]:
    """The first strides of a job, with each stretch of those that ran as one."""
    joined, start = [], 0
    for has_run, group in itertools.groupby(strides, lambda done: done.seconds > 0):
        parts = list(group)
        stop = start + sum(len(done.job.splits) for done in parts)
        joined += [_as_one(job.part(slice(start, stop)), parts)] if has_run else parts
        start = stop
    return joined


def _as_one(job: Job, parts: list[Done]) -> Done:
    return Done(
        job,
        merge_outcomes(outcome for done in parts for outcome in done.outcomes),
        [report for done in parts for report in done.reports],
        [warning for done in parts for warning in done.warnings],
        sum(done.seconds for done in parts),
    )
