"""Running a small job in the caller's thread, and turning to the local cluster if it is not small.

A shortcut states its cost, roughly, and nobody knows how long a fit takes before one has run. So
unless the stated costs are high, the driver begins on the queue itself, and the cluster takes
over as soon as the measured pace shows that it would pay. If one batch lasts too long, a thread
gives the cluster the others meanwhile, so that a wrong guess holds nothing up.

A job that states no cost runs here only with scikit-learn's own code and on small data, since a
crash would end the caller. This module measures; the rule itself is ``placement.choose_place``.
"""

import contextvars
import pickle
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import nullcontext, suppress
from functools import cache, cached_property
from typing import ClassVar

import numpy as np
from threadpoolctl import ThreadpoolController

from dcv.core.dataset import Dataset
from dcv.core.model import Model
from dcv.execution.dask.executor import DaskExecutor
from dcv.execution.dask.local import LocalClusterHandle
from dcv.execution.executor import results_of
from dcv.execution.placement import Call, Place, Work, choose_place
from dcv.execution.progress import Progress
from dcv.execution.settings import Settings
from dcv.fitting.batch import Reply, iter_replies
from dcv.fitting.job import Job, JobResult
from dcv.fitting.sklearn_only import is_sklearn_only
from dcv.fitting.workload import FoldExtract, WorkerState, Workload

_SECONDS_TO_START = 2.0
_SECONDS_PER_RUN = 0.05  # what a run costs on a cluster that is up
_COST_MARGIN = 4.0  # a stated cost may be too low by this factor
_MOST_ROWS, _MOST_VALUES = 5_000, 1_000_000
# The limit on native threads is the process's, so one run at a time may set it.
_using_driver = threading.Lock()


class SmallJobExecutor(DaskExecutor):
    """The ``Executor`` of the local cluster. It runs batches itself while that is quicker."""

    _handle: LocalClusterHandle
    _missed_saving: ClassVar[float] = 0.0
    """Seconds that a cluster would have saved earlier runs, which count towards its start."""

    def __init__(
        self,
        workload: Workload,
        call: Call,
        settings: Settings,
        timeout: float | None,
        progress: Progress,
    ) -> None:
        handle = LocalClusterHandle(call.n_workers, settings.wait)
        super().__init__(workload, handle, settings, timeout, progress)
        self._call = call
        self._is_all_stated = True
        self._stated = self._stated_left = self._measured = 0.0  # as in ``Work``
        self._allowance = 0.0  # seconds that jobs with a stated cost may still take unmeasured
        self._n_pieces_done = self._n_safe_models = 0

    def add(self, job: Job) -> None:
        super().add(job)
        self._is_all_stated &= job.seconds is not None
        self._stated += job.seconds or 0.0
        self._stated_left += job.seconds or 0.0
        self._allowance += _COST_MARGIN * (job.seconds or 0.0)

    def advance(self, patience: float) -> Iterator[JobResult]:
        # A run that has gone to the cluster stays there.
        stays = self._tasks is None and choose_place(self._call, self._work()) is Place.CALLER
        if not (stays and _using_driver.acquire(blocking=False)):
            SmallJobExecutor._missed_saving = 0.0
            yield from super().advance(patience)
            return
        finished: list[JobResult] = []
        try:
            self._run_next_batch(finished)
        except KeyboardInterrupt:
            yield from finished  # so that they are saved
            raise
        finally:
            _using_driver.release()
        yield from finished

    def close(self) -> None:
        if self._tasks is None:
            saving = self._saving(self._measured, self._n_pieces_done) - _SECONDS_PER_RUN
            SmallJobExecutor._missed_saving += max(saving, 0.0)
        super().close()

    @cached_property
    def _state(self) -> WorkerState:
        return WorkerState(self._workload)

    def _work(self) -> Work:
        n_left = self._queue.n_pieces
        if self._is_all_stated:  # by strategy, since a shortcut's pace says nothing of its audit's
            seconds_left = self._queue.timed_seconds
        else:
            seconds_left = self._measured / max(self._n_pieces_done, 1) * n_left
        return Work(
            is_safe=self._is_all_stated or self._is_safe(),
            stated=self._stated,
            stated_left=self._stated_left,
            measured=self._measured,
            saving_so_far=self._saving(self._measured, self._n_pieces_done),
            saving_ahead=self._saving(seconds_left, n_left),
            cluster_overhead=self._cluster_overhead,
        )

    @property
    def _cluster_overhead(self) -> float:
        start = 0.0 if self._handle.is_up else _SECONDS_TO_START - self._missed_saving
        return max(start, _SECONDS_PER_RUN)

    def _saving(self, seconds: float, n_pieces: int) -> float:
        """Return the time saved by spreading these pieces evenly over the slots."""
        return seconds * (1 - 1 / min(self.slots, max(n_pieces, 1)))

    def _is_safe(self) -> bool:
        """Return whether no fit can crash the caller. Each model is checked once."""
        if not self._n_safe_models and not _is_safe_workload(self._workload):
            return False
        if not all(map(_is_safe_model, self._workload.models[self._n_safe_models :])):
            return False
        self._n_safe_models = len(self._workload.models)
        return True

    def _run_next_batch(self, finished: list[JobResult]) -> None:
        """Run a batch in this thread. Add its results to ``finished``, even if it is cut short."""
        # Fits get a worker's number of threads, since that can change their last digits.
        threads = None if self._is_all_stated else self._threads()
        batch = self._queue.next_batch(self.slots, threads)
        allowed = self._allowance if any(job.seconds for job in batch.jobs) else 0.0
        started, has_ended = time.perf_counter(), threading.Event()
        replies: list[Reply] = []
        with ThreadPoolExecutor(1) as thread:
            context = contextvars.copy_context()
            on_cluster = thread.submit(context.run, self._use_cluster_if_late, has_ended, allowed)
            try:
                with _native_threads().limit(limits=threads) if threads else nullcontext():
                    replies.extend(iter_replies(self._state, batch))
            finally:
                has_ended.set()
                wait([on_cluster])  # it uses the queue
                finished += results_of(batch, replies, self._queue.add)
        self._record(finished, time.perf_counter() - started, allowed)
        finished += on_cluster.result()

    def _record(self, finished: list[JobResult], seconds: float, allowed: float) -> None:
        self._allowance -= min(seconds, allowed)
        self._measured += max(seconds - allowed, 0.0)
        for done in finished:
            self._stated_left -= done.job.seconds or 0.0
            self._n_pieces_done += done.job.n_pieces
            self._queue.record_time(done)

    def _use_cluster_if_late(self, has_ended: threading.Event, allowed: float) -> list[JobResult]:
        """Once the caller's batch is overdue, keep the cluster busy until that batch ends."""
        finished: list[JobResult] = []
        has_ended.wait(allowed + self._cluster_overhead / 2)
        with suppress(pickle.PicklingError):  # the fit may cache an attribute during the pickling
            while self.is_busy and not has_ended.is_set():
                finished += super().advance(_SECONDS_PER_RUN / 5)
        return finished


def _is_safe_workload(workload: Workload) -> bool:
    """Return whether the data is small, and scoring runs no code but scikit-learn's."""
    scorers = [m.scorer for m in workload.metrics if not (m.is_own_score or m.standard)]
    has_hooks = (
        not isinstance(workload.extract, FoldExtract | None) or workload.around_fit is not None
    )
    return not has_hooks and _is_small(workload.data) and is_sklearn_only(scorers)


def _is_small(data: Dataset) -> bool:
    shapes = [getattr(X, "shape", None) or (len(X),) for X in (data.X, data.X_new) if X is not None]
    return all(shape[0] <= _MOST_ROWS and np.prod(shape) <= _MOST_VALUES for shape in shapes)


def _is_safe_model(model: Model) -> bool:
    return is_sklearn_only([model.estimator, dict(model.params.fixed)])


_native_threads = cache(ThreadpoolController)
