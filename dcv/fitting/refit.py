"""The plain way to an outcome, and the oracle for every other: clone, fit, ask."""

from contextlib import nullcontext
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from dcv.core.failure import Failure
from dcv.core.outcome import Outcome
from dcv.fitting.fold import Fold
from dcv.fitting.job import Job
from dcv.fitting.labels import accepting_labels
from dcv.fitting.observing import Observation
from dcv.fitting.workspace import Workspace


@dataclass(frozen=True)
class Refit:
    """Fits one model on one split."""

    model: int
    stride = 1

    @property
    def models(self) -> tuple[int, ...]:
        return (self.model,)

    def run(self, workspace: Workspace, job: Job) -> list[Outcome]:
        fold, fitted = Fold.of(workspace, job), None
        try:
            started = perf_counter()
            fitted = fit_on(workspace, self.model, fold)
            seconds = perf_counter() - started
            return [Observation(workspace, job, self.model, fold, fitted).outcome(seconds)]
        except (Exception, SystemExit) as error:
            failure = Failure.of(error, fold.number, in_fit=fitted is None)
            return [Outcome.failed(self.model, job.round.number, [failure])]


def fit_on(workspace: Workspace, index: int, fold: Fold) -> Any:
    """A fresh copy of a model, fitted on the fold's training rows."""
    model, rows = workspace.models[index], fold.train
    X, y = fold.X(model, rows), fold.y(rows)
    estimator = workspace.template(index).fresh(workspace.workload.seed, fold.number)
    params, around = model.params.for_rows(rows), workspace.workload.around_fit
    with around(index, fold.number, estimator, X, y, params) if around else nullcontext():
        estimator = accepting_labels(estimator, y)
        estimator.fit(*((X,) if y is None else (X, y)), **params)
    return estimator
