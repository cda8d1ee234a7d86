"""Completes a nested search on a worker, after the run has made its inner fits."""

from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np

from dcv.core.outcome import Outcome
from dcv.core.unpickling import unpickle
from dcv.fitting.fold import Fold
from dcv.fitting.job import Job
from dcv.fitting.refit import Refit, fit_on
from dcv.fitting.workload import Subset, WorkerState


@dataclass(frozen=True)
class RefitBest(Refit):
    """Fits a search by refitting its best candidate, and setting its other attributes."""

    subset: Subset
    """The training rows of the outer split."""
    best: int
    """The best candidate's number among the models of the run."""
    attributes: bytes
    """A pickle of the search's fitted attributes, such as ``cv_results_``."""
    inner_seconds: float
    inner_fits: int

    def fit(self, state: WorkerState, fold: Fold) -> Any:
        inner, started = state.within(self.subset), perf_counter()
        rows = np.arange(inner.data.n_samples)
        best = fit_on(inner, self.best, Fold(0, rows, rows[:0], inner.data, inner.data.target))
        inner.cloner(self.best).release(best)
        search = fold.fresh(state, self.model)
        vars(search).update(unpickle(self.attributes), best_estimator_=best)
        search.refit_time_ = perf_counter() - started
        if hasattr(best, "feature_names_in_"):  # scikit-learn's searches keep a copy
            vars(search)["feature_names_in_"] = best.feature_names_in_
        return search

    def run(self, state: WorkerState, job: Job) -> list[Outcome]:
        (outcome,) = super().run(state, job)
        seconds = outcome.fit_seconds + self.inner_seconds
        return [replace(outcome, fit_seconds=seconds, inner_fits=self.inner_fits)]
