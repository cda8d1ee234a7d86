"""Running a small job in the caller's thread, and turning to the local cluster if it is not small.

A shortcut states its cost, roughly, and nobody knows how long a fit takes before one has run. So
unless the stated costs are high, the driver begins on the queue itself, and the cluster takes
over as soon as the measured pace shows that it would pay. If one batch lasts too long, a thread
gives the cluster the others meanwhile, so that a wrong guess holds nothing up.

A job that states no cost runs here only with scikit-learn's own code and on small data, since a
crash would end the caller.
"""

import contextvars
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import cache, cached_property

import numpy as np
from threadpoolctl import ThreadpoolController

from dcv.core.dataset import Dataset
from dcv.core.model import Model
from dcv.execution.dask.executor import DaskExecutor
from dcv.execution.dask.local import LocalClusterHandle
from dcv.execution.executor import settle
from dcv.fitting.batch import Batch, run_batch
from dcv.fitting.job import Job, JobResult
from dcv.fitting.sklearn_only import is_sklearn_only
from dcv.fitting.workload import WorkerState, Workload

_SECONDS_TO_START = 2.0
_SECONDS_PER_RUN = 0.05  # what a run costs on a cluster that is up
# Each worker would repeat a shortcut's set-up, so these hold even if the cluster is up.
_MOST_STATED_AHEAD, _MOST_STATED_IN_ALL = 3.0, 10.0
_LEEWAY = 4.0  # a stated cost may be too low by this factor
_MOST_ROWS, _MOST_VALUES = 5_000, 1_000_000
# The limit on native threads is the process's, so one run at a time may set it.
_using_driver = threading.Lock()


class SmallJobExecutor(DaskExecutor):
    """This ``Executor`` for the local cluster runs batches itself while that is quicker."""

    _handle: LocalClusterHandle
    _seconds_forgone = 0.0
    """A cluster would have saved earlier runs this much, which counts towards its start."""
    _seconds = 0.0
    """The batches have taken this long here, beyond what their stated costs allowed."""
    _stated = _stated_ahead = _allowance = 0.0
    _n_pieces = _n_checked = 0
    _is_all_stated = True

    def add(self, job: Job) -> None:
        super().add(job)
        self._is_all_stated &= job.seconds is not None
        self._stated += job.seconds or 0.0
        self._stated_ahead += job.seconds or 0.0
        self._allowance += _LEEWAY * (job.seconds or 0.0)

    def advance(self, patience: float) -> list[JobResult]:
        if self._link or not self._should_stay() or not _using_driver.acquire(blocking=False):
            SmallJobExecutor._seconds_forgone = 0.0
            return super().advance(patience)
        try:
            # Fits get a worker's number of threads, since that can change their last digits.
            threads = None if self._is_all_stated else self._threads
            return self._run_here(self._queue.next_batch(self.slots, threads))
        finally:
            _using_driver.release()

    def close(self) -> None:
        saving = self._saving(self._seconds, self._n_pieces) - _SECONDS_PER_RUN
        SmallJobExecutor._seconds_forgone += 0.0 if self._link else max(saving, 0.0)
        super().close()

    @cached_property
    def _state(self) -> WorkerState:
        return WorkerState(self._workload)

    @property
    def _cost_of_cluster(self) -> float:
        start = 0.0 if self._handle.is_up else _SECONDS_TO_START - self._seconds_forgone
        return max(start, _SECONDS_PER_RUN)

    def _saving(self, seconds: float, n_pieces: int) -> float:
        return seconds * (1 - 1 / min(self.slots, max(n_pieces, 1)))

    def _is_safe(self) -> bool:
        if not self._n_checked and not _is_safe_workload(self._workload):
            return False
        if not all(map(_is_safe_model, self._workload.models[self._n_checked :])):
            return False
        self._n_checked = len(self._workload.models)
        return True

    def _should_stay(self) -> bool:
        if self._stated_ahead > _MOST_STATED_AHEAD or self._stated > _MOST_STATED_IN_ALL:
            return False
        if not (self._is_all_stated or self._is_safe()):
            return False
        cost, left = self._cost_of_cluster, self._queue.n_pieces
        if self._seconds < cost / 10:  # the first fits import modules, and say little of the rest
            return True
        at_mean_pace = self._seconds / self._n_pieces * left
        # A shortcut's pace says nothing of its audit's.
        ahead = self._saving(
            self._queue.timed_seconds if self._is_all_stated else at_mean_pace, left
        )
        # What is behind counts too, since an open run shows only part of what is to come.
        return ahead < cost and self._saving(self._seconds, self._n_pieces) < 2 * cost

    def _run_here(self, batch: Batch) -> list[JobResult]:
        started, has_ended = time.perf_counter(), threading.Event()
        allowed = self._allowance if any(job.seconds for job in batch.jobs) else 0.0
        context = contextvars.copy_context()
        with ThreadPoolExecutor(1) as thread:
            stand_in = thread.submit(context.run, self._stand_in, has_ended, allowed)
            try:
                threads = batch.threads
                with _native_threads().limit(limits=threads) if threads else nullcontext():
                    replies = run_batch(self._state, batch)
            finally:
                has_ended.set()
        finished = settle(batch, replies, self._queue.add)
        seconds = time.perf_counter() - started
        self._allowance -= min(seconds, allowed)
        self._seconds += max(seconds - allowed, 0.0)
        for done in finished:
            self._stated_ahead -= done.job.seconds or 0.0
            self._n_pieces += done.job.n_pieces
            self._queue.learn(done)
        return finished + stand_in.result()

    def _stand_in(self, has_ended: threading.Event, allowed: float) -> list[JobResult]:
        """Once the caller's batch is overdue, keep the cluster busy until that batch ends."""
        finished: list[JobResult] = []
        has_ended.wait(allowed + self._cost_of_cluster / 2)
        with suppress(pickle.PicklingError):  # the fit may cache an attribute during the pickling
            while self.is_busy and not has_ended.is_set():
                finished += super().advance(_SECONDS_PER_RUN / 5)
        return finished


def _is_safe_workload(workload: Workload) -> bool:
    """Tell whether the data is small, and scoring runs no code but scikit-learn's."""
    scorers = [m.scorer for m in workload.metrics if not (m.is_own_score or m.standard)]
    has_hooks = workload.extract is not None or workload.around_fit is not None
    return not has_hooks and _is_small(workload.data) and is_sklearn_only(scorers)


def _is_small(data: Dataset) -> bool:
    shapes = [getattr(X, "shape", None) or (len(X),) for X in (data.X, data.X_new) if X is not None]
    return all(shape[0] <= _MOST_ROWS and np.prod(shape) <= _MOST_VALUES for shape in shapes)


def _is_safe_model(model: Model) -> bool:
    return is_sklearn_only([model.estimator, dict(model.params.fixed)])


_native_threads = cache(ThreadpoolController)
