"""Compares a shortcut's answer on one split with a real fit.

A real fit has rounding errors of its own, which depend on the order of its rows. So an answer that
is outside the tolerance still passes if fits on shuffled rows differ about as much. At the level
"solver", the real fit is a fully converged one.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from textwrap import shorten
from time import perf_counter
from typing import Any

import numpy as np
from scipy.linalg import LinAlgWarning
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import Pipeline

from dcv.core.arrays import Array
from dcv.core.notes import Code, Reason
from dcv.core.outcome import Outcome
from dcv.fitting.fold import Fold
from dcv.fitting.job import Job
from dcv.fitting.refit import Refit, methods_to_call
from dcv.fitting.responses import respond, tallies
from dcv.fitting.warning_log import WarningLog, catching
from dcv.fitting.workload import WorkerState
from dcv.shortcuts.base import Family, OnDoubles, is_single
from dcv.shortcuts.base.answers import mismatch
from dcv.shortcuts.base.float64 import in_double
from dcv.shortcuts.registry import find
from dcv.shortcuts.run.messages import AuditSample, NotApplicable

_REORDERINGS = 5


@dataclass(frozen=True)
class Audit:
    """The strategy that checks one sample. Its fit's warnings reach the caller as any fit's do."""

    sample: AuditSample
    group: tuple[int, ...]
    """The models that share the solver. A mismatch takes the shortcut from all of them."""
    piece_size = 1

    @property
    def models(self) -> tuple[int, ...]:
        return (self.sample.model,)

    def run(self, state: WorkerState, job: Job) -> list[NotApplicable]:
        converges = self.sample.accuracy.converges
        try:
            with catching(() if converges else state.workload.warning_filters) as log:
                # A shortcut takes only steps that treat each row alone, so their order is free.
                fold = replace(Fold.of(state, job), test=job.splits.test(0))
                found = self._mismatch(state, fold)
        except (Exception, SystemExit) as error:
            raised = shorten(f"{type(error).__name__}: {error}", 200)
            return self._refusal(Code.NOT_COVERED, f"a refit raised {raised}")
        # A converged refit's complaints are about settings that the user did not choose.
        complaints = (ConvergenceWarning, LinAlgWarning) if converges else ()
        others = WarningLog()
        others.add(caught for caught in log if not issubclass(caught.category, complaints))
        others.repeat()
        if found and any(issubclass(caught.category, complaints) for caught in log):
            stalled = "no refit converges on these rows, so none can check it"
            return self._refusal(Code.NOT_COVERED, stalled)
        return self._refusal(Code.FAILED_AUDIT, found) if found else []

    def _refusal(self, code: Code, detail: str) -> list[NotApplicable]:
        return [NotApplicable(self.group, Reason(code, detail))]

    def _mismatch(self, state: WorkerState, fold: Fold) -> str | None:
        """Describe the first response that differs from the real fit's, if any does."""
        sample, (scale, tolerance, level, classifies) = self.sample, self.sample.accuracy
        for (method, is_new), real in self._refit(state, fold).items():
            derived = ((sample.new or {}) if is_new else sample.responses)[method]
            allowed = None if classifies and method == "predict" else tolerance
            if allowed is None and level == "all":
                continue  # another draw of the members may vote otherwise
            others = self._reordered(state, fold, (method, is_new))
            if found := mismatch(derived, real, allowed, scale, others):
                return f"{method}{' of X_new' * is_new} on split {fold.number} {found}"
        return None

    def _reordered(self, state: WorkerState, fold: Fold, key: tuple[str, bool]) -> Iterator[Array]:
        """Yield one response of real fits on shuffled training rows. Each is fitted on demand."""
        generator = np.random.default_rng(fold.number)
        for _ in range(_REORDERINGS):
            with catching():
                shuffled = replace(fold, train=generator.permutation(fold.train))
                response = self._refit(state, shuffled)[key]
            yield response

    def _refit(self, state: WorkerState, fold: Fold) -> Mapping[tuple[str, bool], Array]:
        """Return a real fit's responses, by method and by whether they are on ``X_new``."""
        sample, converges = self.sample, self.sample.accuracy.converges
        model = state.models[sample.model]
        fitted = fit_reference(state, sample.model, fold, converges=converges)
        respond_on = partial(_responses, fitted, fold=fold, converges=converges)
        tested = respond_on(fold.X(model, fold.test), sample.responses)
        new = respond_on(fold.X_new(model), sample.new) if sample.new else {}
        return {(m, False): r for m, r in tested.items()} | {(m, True): r for m, r in new.items()}


@dataclass(frozen=True)
class ConvergedRefit(Refit):
    """Fits to full convergence a split that a shortcut of the level "solver" left unanswered."""

    def run(self, state: WorkerState, job: Job) -> list[Outcome]:
        started, fold = perf_counter(), Fold.of(state, job)
        model, new = state.models[self.model], {}
        methods = methods_to_call(state, self.model, job.outputs, model.estimator)
        try:
            fitted = fit_reference(state, self.model, fold, converges=True)
            responses = _responses(fitted, fold.X(model, fold.test), methods, fold, converges=True)
            if job.outputs.new:
                kept = [method for method in model.methods if hasattr(fitted, method)]
                new = _responses(fitted, fold.X_new(model), kept, fold, converges=True)
        except Exception:
            return super().run(state, job)  # so that the failure is the user's model's own
        times = np.array([perf_counter() - started]), np.zeros(1)
        outcome = Outcome(self.model, job.round.number, np.array([fold.number]), *times)
        responses = fold.as_split(responses, job)
        return [replace(outcome, responses=responses, new=tallies(new, fold.target))]


def _responses(
    fitted: Any, X: Any, methods: Iterable[str], fold: Fold, *, converges: bool
) -> dict[str, Array]:
    """Return responses in the precision of the user's model, even if the fit was in float64."""
    responses = respond(fitted, methods, in_double(X) if converges else X, fold.target)
    if not (converges and is_single(X)):
        return responses
    is_number = {m: m != "predict" or not fold.target.has_classes for m in responses}
    return {m: r.astype(np.float32) if is_number[m] else r for m, r in responses.items()}


def fit_reference(state: WorkerState, index: int, fold: Fold, *, converges: bool) -> Any:
    """Fit a model with its family's ``reference`` in place of its estimator.

    No solver converges in single precision or on sparse rows, so such a fit gets dense float64.
    """

    def replacement(estimator: Any) -> Any:
        reference = (family := find(Family, estimator)).reference
        if reference is not None and (converges or not family.wide_level):
            estimator = reference(estimator)
        return OnDoubles(estimator) if converges else estimator

    model, estimator = state.models[index], _with_final(fold.fresh(state, index), replacement)
    X = fold.X(model, fold.train)
    params = model.params.for_rows(fold.train)
    return estimator.fit(in_double(X) if converges else X, fold.y(fold.train), **params)


def _with_final(estimator: Any, replacement: Callable[[Any], Any]) -> Any:
    """Return the model with ``replacement`` applied to its final estimator."""
    if isinstance(estimator, Pipeline):
        *before, (name, last) = estimator.steps
        return Pipeline([*before, (name, _with_final(last, replacement))])
    if isinstance(estimator, TransformedTargetRegressor):
        return estimator.set_params(regressor=_with_final(estimator.regressor, replacement))
    return replacement(estimator)
