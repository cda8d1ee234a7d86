"""A submitted run without a cluster to leave it on: ``evaluate``'s steps, in another thread."""

import copy
import threading
from contextlib import closing, suppress
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from dcv.core.shared_generators import seeds_shared_generator
from dcv.engine.caching import store_of
from dcv.evaluation.plan import Plan
from dcv.execution.placement import Call, Place, choose_place
from dcv.execution.settings import Settings
from dcv.fitting.warning_log import WarningLog
from dcv.results.result import Result
from dcv.store.database import Database, Unavailable
from dcv.submitting.handle import State, Status
from dcv.submitting.messages import Submission


class _Cancelled(BaseException):
    """Unwinds the run's thread."""


class BackgroundRun:
    """The ``Source`` of a run in a thread, which ends with this process."""

    place = "in this process"

    def __init__(self, call: SimpleNamespace) -> None:
        inputs = {
            name: _own(getattr(call, name)) for name in ("X", "X_new", "params", "model_params")
        }
        plan = Plan.of(SimpleNamespace(**vars(call) | inputs | {"progress": False}))
        if (store := store_of(plan.options)) is not None:
            with suppress(Unavailable), closing(Database(store, create=True)):
                pass  # a bad path is refused now, and not when the result is asked for
        self.name, self._n_fits = (
            plan.label.name,
            len(plan.workload.models) * len(plan.contents.splits),
        )
        self._run = plan.open()
        self._evaluation = plan.evaluation(self._run)
        self._warnings, self._lock = WarningLog(), threading.Lock()
        self._status: Status = "running"
        self._error: BaseException | None = None
        self._thread = threading.Thread(
            target=self._fit,
            args=[Submission(plan, _settings_for(plan))],
            name="dcv-run",
            daemon=True,
        )
        self._thread.start()

    def state(self) -> State:
        n_settled, n_fits = self._run.n_fits
        error = f"{type(self._error).__name__}: {self._error}" if self._error else ""
        return State(self._status, n_settled, n_fits or self._n_fits, error)

    def wait(self, seconds: float) -> None:
        self._thread.join(seconds)

    def partial(self) -> Result:
        return self._evaluation.partial()

    def result(self) -> Result:
        self._warnings.repeat()
        return self._evaluation.finish()

    def error(self) -> BaseException:
        assert self._error is not None
        return self._error

    def cancel(self) -> None:
        self._end("cancelled")

    def close(self) -> None:
        """Do nothing, since there is no connection."""

    def _fit(self, submission: Submission) -> None:
        try:
            with submission.as_caller(), self._run as run:
                run.on_step = self._on_step
                self._evaluation.fit()
        except BaseException as error:
            self._end("failed", error)
        else:
            self._end("finished")

    def _on_step(self) -> None:
        self._warnings.add(self._run.warnings.take())  # they are for whoever asks for the result
        if self._status == "cancelled":
            raise _Cancelled

    def _end(self, status: Status, error: BaseException | None = None) -> None:
        with self._lock:
            if self._status == "running":
                self._error, self._status = error, status


def _settings_for(plan: Plan) -> Settings:
    """Keep the fits out of this process if they and the caller's own could disturb each other."""
    settings = Settings.read()
    if not any(seeds_shared_generator(model.estimator) for model in plan.workload.models):
        return settings
    is_here = choose_place(Call.of(plan.options, settings)) is Place.CALLER
    return replace(settings, small_jobs_in_process=False, isolate=settings.isolate or is_here)


def _own(value: Any) -> Any:
    """Return a copy that the caller cannot change, unless none is needed or possible."""
    if type(value) is dict:
        return {name: _own(part) for name, part in value.items()}
    is_on_disk = isinstance(value, np.memmap) and value.mode == "r"
    is_lazy = type(value).__module__.startswith(("dask", "distributed"))
    if not (is_on_disk or is_lazy or type(value) is object):  # a sentinel's copy would be another
        with suppress(TypeError, copy.Error):  # such as an open file
            return copy.deepcopy(value)
    return value
