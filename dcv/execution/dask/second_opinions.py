"""Tell a fit that fails from a worker that fails it, as one with a bad GPU does.

A failure stands only once the fit has failed on a second worker. Until then it is a *doubt* about
the first. Each fit is repeated at most once, so invalid candidates cost at most twice their time,
and less as a rule: once two workers agree on the error of a model that has never been fitted, its
further errors of that kind stand at once.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from statistics import median_low

import numpy as np

from dcv.core.outcome import Failure
from dcv.execution.dask.slots import Load
from dcv.fitting.job import Job, JobResult
from dcv.fitting.refit import Refit
from dcv.shortcuts.run.shared_steps import SharedSteps

_STRIKES = 3

_Cause = tuple[int, str]
"""A model, and an error's message without its numbers."""


class SecondOpinions:
    """Holds failures back, and keeps the record of each worker."""

    def __init__(self, add_to_queue: Callable[[Job], None]) -> None:
        self._add_to_queue = add_to_queue
        self._raised_on: defaultdict[_Cause, set[str]] = defaultdict(set)
        self._confirmed: set[_Cause] = set()
        self._fitted: set[int] = set()  # models
        self._has_answered: set[str] = set()  # workers
        self._doubts: Counter[str] = Counter()  # a worker's failures that no other has repeated
        self._strikes: Counter[str] = Counter()  # those of them that succeeded on another
        self._last_error: dict[str, str] = {}

    def screen(self, done: JobResult, worker: str, may_repeat: bool) -> list[JobResult]:
        """Return a result without the failures that are in doubt, and queue those again."""
        self._has_answered.add(worker)
        self._fitted.update(outcome.model for outcome in done.outcomes if len(outcome.splits))
        lost = [(o.model, f) for o in done.outcomes for f in o.failures if f.loses_split]
        if (first := done.job.failed_on) is not None:
            if first != worker:
                self._settle(done, lost, first)
            return [done]
        # Other strategies fall back to refits, whose failures then come here.
        if not (may_repeat and isinstance(done.job.strategy, Refit | SharedSteps)):
            return [done]
        doubted = [(model, f) for model, f in lost if not self._is_known(model, f)]
        if not doubted:
            return [done]
        for model, failure in doubted:
            self._raised_on[_cause(model, failure)].add(worker)
        self._doubts[worker] += len(doubted)
        self._last_error[worker] = doubted[-1][1].message.partition("\n")[0]
        fits = {(model, failure.split) for model, failure in doubted}
        for job in _jobs_of(done.job, fits):
            self._add_to_queue(replace(job, failed_on=worker))
        return _without(done, fits)

    def judges(
        self, workers: Collection[str], has_new_fits: bool
    ) -> Callable[[Load, str | None], bool]:
        """Return a test of whether a worker may repeat the fits that failed on another.

        Only the half of the others with the fewest doubts may, since a fault can be shared, and a
        faulty worker is always the first to be free. One that has not yet answered may only if it
        has nothing else to do.
        """
        doubts = sorted(self._doubts[worker] for worker in workers)

        def may_judge(load: Load, first: str | None) -> bool:
            worker = load.worker
            if worker is None or first is None or len(workers) == 1:
                return True
            if worker not in self._has_answered and (has_new_fits or len(load.tasks) >= load.slots):
                return False
            if first not in workers:  # it was left out, or went away
                return self._doubts[worker] <= median_low(doubts)
            middle = (len(doubts) - 2) // 2  # of the others, if ``first`` ranks above it
            limit = doubts[middle + (self._doubts[first] <= doubts[middle])]
            return worker != first and self._doubts[worker] <= limit

        return may_judge

    def fault_of(self, worker: str, workers: Collection[str]) -> str | None:
        """Describe a worker's fault, if far more of its failures than of others' were its own."""
        if (strikes := self._strikes[worker]) < _STRIKES:
            return None
        others = [self._strikes[other] for other in workers if other != worker]
        if not others or strikes < _STRIKES * (median_low(others) + 1):
            return None
        return (
            f"Worker {worker} fails fits that succeed on other workers, with "
            f"{self._last_error[worker].rstrip('.')}."
        )

    def _is_known(self, model: int, failure: Failure) -> bool:
        return model not in self._fitted and _cause(model, failure) in self._confirmed

    def _settle(self, done: JobResult, lost: list[tuple[int, Failure]], first: str) -> None:
        """Take in the second attempt at some fits that failed on the worker ``first``."""
        self._doubts[first] -= len(lost)
        self._strikes[first] += sum(len(outcome.splits) for outcome in done.outcomes)
        causes = (_cause(model, failure) for model, failure in lost)
        self._confirmed.update(cause for cause in causes if first in self._raised_on[cause])


def with_worker(done: JobResult, worker: str) -> JobResult:
    """Name the worker in each of a result's failures."""
    if not any(outcome.failures for outcome in done.outcomes):
        return done
    outcomes = [
        replace(outcome, failures=tuple(replace(f, worker=worker) for f in outcome.failures))
        for outcome in done.outcomes
    ]
    return replace(done, outcomes=outcomes)


def _cause(model: int, failure: Failure) -> _Cause:
    return model, re.sub(r"0x[0-9a-f]+|\d+", "", failure.message)


def _jobs_of(job: Job, fits: set[tuple[int, int]]) -> Iterator[Job]:
    """Yield the parts of a job that make these fits, which are given as (model, split)."""
    models_by_split, splits_by_models = defaultdict(set), defaultdict(list)
    for model, split in fits:
        models_by_split[split].add(model)
    for split, models in sorted(models_by_split.items()):
        splits_by_models[frozenset(models)].append(split)
    for alike, splits in splits_by_models.items():
        part = job.part(job.splits.positions_of(np.array(splits)))
        if isinstance(job.strategy, SharedSteps):
            part = replace(part, strategy=job.strategy.only(alike))
        yield part


def _without(done: JobResult, fits: set[tuple[int, int]]) -> list[JobResult]:
    """Return what is left of a result without these fits, if anything is."""
    outcomes = [
        replace(each, failures=tuple(f for f in each.failures if (each.model, f.split) not in fits))
        for each in done.outcomes
    ]
    if not (outcomes := [outcome for outcome in outcomes if outcome.n_settled]):
        return []
    settled = np.unique(np.concatenate([outcome.settled for outcome in outcomes]))
    job = done.job.part(np.sort(done.job.splits.positions_of(settled)))
    return [replace(done, job=job, outcomes=outcomes)]
