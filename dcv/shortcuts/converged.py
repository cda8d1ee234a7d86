"""Refits of an iterative model that go on until it has converged."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter

import numpy as np
from scipy.linalg import LinAlgWarning
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array

from dcv.core.arrays import Array
from dcv.core.model import final_step
from dcv.core.outcome import Outcome
from dcv.fitting.fold import Fold
from dcv.fitting.job import Job
from dcv.fitting.refit import Refit, methods_to_call
from dcv.fitting.responses import respond
from dcv.fitting.warning_log import WarningLog, WarningRecord, catching
from dcv.fitting.workload import WorkerState
from dcv.shortcuts.recipe import family_of


@dataclass(frozen=True)
class ConvergedRefit(Refit):
    """For the splits that a shortcut of the solver level leaves open."""

    def run(self, state: WorkerState, job: Job) -> list[Outcome]:
        started, fold = perf_counter(), Fold.of(state, job)
        estimator = state.models[self.model].estimator
        methods = methods_to_call(state, self.model, job.outputs, estimator)
        try:
            responses = converged_responses(state, self.model, fold, methods)
        except Exception:
            return super().run(state, job)  # so that the failure is the user's model's own
        times = np.array([perf_counter() - started]), np.zeros(1)
        splits = np.array([fold.number])
        return [Outcome(self.model, job.round.number, splits, *times, responses=responses)]


def converged_responses(
    state: WorkerState, index: int, fold: Fold, methods: Sequence[str]
) -> dict[str, Array]:
    """Fitted in double precision, since no solver converges in less."""
    model = state.models[index]
    estimator = state.cloner(index).fresh(state.workload.seed, fold.number)
    final_step(estimator).set_params(**family_of(model).converged or {})
    X, X_test = (np.asarray(fold.X(model, rows), np.float64) for rows in (fold.train, fold.test))
    estimator.fit(X, fold.y(fold.train), **model.params.for_rows(fold.train))
    responses = respond(estimator, methods, X_test, fold.target)
    if check_array(fold.X(model, fold.test)).dtype != np.float32:
        return responses
    return {m: r if m == "predict" else r.astype(np.float32) for m, r in responses.items()}


@contextmanager
def noting_stalls() -> Iterator[list[WarningRecord]]:
    """Keep back the solver's complaints, which are about settings that the user did not choose."""
    stalls: list[WarningRecord] = []
    with catching(()) as log:
        yield stalls
    stalls += (c for c in log if issubclass(c.category, ConvergenceWarning | LinAlgWarning))
    others = WarningLog()
    others.add(caught for caught in log if caught not in stalls)
    others.repeat()
