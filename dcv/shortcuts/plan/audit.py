"""Compares a shortcut's answers with real refits, and holds its outcomes back until they agree."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from textwrap import shorten
from time import perf_counter
from typing import Any

import numpy as np
from scipy.linalg import LinAlgWarning
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import Pipeline

from dcv.core.arrays import Array
from dcv.core.model import task_of
from dcv.core.notes import Code, Reason
from dcv.core.outcome import Outcome
from dcv.fitting.fold import Fold
from dcv.fitting.job import Job, JobResult
from dcv.fitting.refit import Refit, methods_to_call
from dcv.fitting.responses import respond, tallies
from dcv.fitting.warning_log import WarningLog, catching
from dcv.fitting.workload import WorkerState
from dcv.shortcuts.base.answers import mismatch
from dcv.shortcuts.base.family import Family
from dcv.shortcuts.base.float64 import OnDoubles, in_double, is_single
from dcv.shortcuts.registry import find
from dcv.shortcuts.run.leave_out import AuditSample, NotApplicable

_REORDERINGS = 5
# A long job is audited in stretches, so that it shows progress and a store can keep its results.
_STRETCH_SECONDS = 20.0
_STRETCH_AUDITS = 20
# Permuted targets exercise the same code on the same rows. After so many audits, only a split
# that is much harder than any checked before calls for another.
_AUDITS_THAT_STAND = 2
_MUCH_HARDER = 10
_HARMLESS_RISK = 1e-3


@dataclass(frozen=True)
class Audit:
    """Refits the split of one sample. The fit's warnings reach the caller as any fit's do."""

    sample: AuditSample
    group: tuple[int, ...]
    """The result stands for all these models."""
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
        sample, (scale, tolerance, _) = self.sample, self.sample.accuracy
        classifies = task_of(state.models[sample.model].estimator) == "classification"
        for (method, is_new), real in self._refit(state, fold).items():
            derived = ((sample.new or {}) if is_new else sample.responses)[method]
            allowed = None if classifies and method == "predict" else tolerance
            if allowed is None and sample.accuracy.level == "all":
                continue  # another draw of the members may vote otherwise
            others = self._reordered(state, fold, (method, is_new))
            if found := mismatch(derived, real, allowed, scale, others):
                return f"{method}{' of X_new' * is_new} on split {fold.number} {found}"
        return None

    def _reordered(self, state: WorkerState, fold: Fold, key: tuple[str, bool]) -> Iterator[Array]:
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
        fitted = _fit_reference(state, sample.model, fold, converges=converges)
        asked = [(False, fold.X(model, fold.test), sample.responses)]
        asked += [(True, fold.X_new(model), sample.new)] if sample.new else []
        return {
            (method, is_new): response
            for is_new, X, methods in asked
            for method, response in _responses(
                fitted, X, methods, fold, converges=converges
            ).items()
        }


@dataclass(frozen=True)
class ConvergedRefit(Refit):
    """Fits to full convergence a split that a shortcut of the solver level leaves open."""

    def run(self, state: WorkerState, job: Job) -> list[Outcome]:
        started, fold = perf_counter(), Fold.of(state, job)
        model, new = state.models[self.model], {}
        methods = methods_to_call(state, self.model, job.outputs, model.estimator)
        try:
            fitted = _fit_reference(state, self.model, fold, converges=True)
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
    responses = respond(fitted, methods, in_double(X) if converges else X, fold.target)
    if not (converges and is_single(X)):
        return responses
    is_number = {m: m != "predict" or not fold.target.has_classes for m in responses}
    return {m: r.astype(np.float32) if is_number[m] else r for m, r in responses.items()}


def _fit_reference(state: WorkerState, index: int, fold: Fold, *, converges: bool) -> Any:
    """Fit a model with its family's ``reference`` in place of its estimator.

    No solver converges in single precision or on sparse rows, so one that is to gets dense doubles.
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
    if isinstance(estimator, Pipeline):
        *before, (name, last) = estimator.steps
        return Pipeline([*before, (name, _with_final(last, replacement))])
    if isinstance(estimator, TransformedTargetRegressor):
        return estimator.set_params(regressor=_with_final(estimator.regressor, replacement))
    return replacement(estimator)


class AuditQueue:
    """Holds the finished parts of one solver's jobs. One audit is under way at a time."""

    def __init__(self, is_dear: bool) -> None:
        self._is_dear = is_dear
        self._owed: Counter[int] = Counter()  # splits, by round
        self._held: list[JobResult] = []
        self._in_audit: list[JobResult] = []
        self._awaited: set[tuple[int, int, int]] = set()  # round, model and split
        self._cancelled: set[int] = set()
        self._n_passed = 0
        self._highest_risk = self._audit_seconds = 0.0

    def expect(self, job: Job) -> None:
        self._owed[job.round.number] += len(job.splits)

    def add(self, done: JobResult) -> None:
        """Take in a part of the shortcut, or a refit of the audit."""
        round = done.job.round.number
        if isinstance(audit := done.job.strategy, Audit):
            self._awaited.discard((round, audit.sample.model, audit.sample.split))
            self._audit_seconds = done.seconds
        else:
            self._held.append(done)
            self._owed[round] -= len(done.job.splits)

    def cancel(self, round: int) -> None:
        """Forget a round. If the audit was to refit a split of it, the audit starts again."""
        self._cancelled.add(round)
        if any(awaited == round for awaited, _, _ in self._awaited):
            self._held, self._awaited = self.drain(), set()

    def drain(self) -> list[JobResult]:
        """Remove every part that has not passed, and return those that are still wanted."""
        parts, self._in_audit, self._held = self._in_audit + self._held, [], []
        return [part for part in parts if part.job.round.number not in self._cancelled]

    def advance(self) -> Iterator[JobResult | Job]:
        """Yield the parts that have passed, and the refits that are now due."""
        if self._awaited:
            return
        if passed := self._in_audit:
            self._in_audit, self._n_passed = [], self._n_passed + 1
            self._highest_risk = max(self._highest_risk, *(s.risk for s in _samples(passed)))
            yield from passed
        stretch = max(_STRETCH_SECONDS, _STRETCH_AUDITS * self._audit_seconds)
        ends_a_round = any(not self._owed[part.job.round.number] for part in self._held)
        if not ends_a_round and sum(part.seconds for part in self._held) <= stretch:
            return
        parts = self.drain()
        samples = _samples(parts)
        if not samples or self._is_vouched_for(parts, max(sample.risk for sample in samples)):
            yield from parts
            return
        self._in_audit, group = parts, parts[0].job.strategy.models
        for sample in _chosen(list(samples), group, self._is_dear):
            job = samples[sample]
            self._awaited.add((job.round.number, sample.model, sample.split))
            split = replace(job.round, splits=job.splits.numbered(np.array([sample.split])))
            yield Job(Audit(sample, group), split, job.runs_on_driver)

    def _is_vouched_for(self, parts: list[JobResult], risk: float) -> bool:
        return (
            self._n_passed >= _AUDITS_THAT_STAND
            and all(part.job.round.target_order is not None for part in parts)
            and risk <= max(_MUCH_HARDER * self._highest_risk, _HARMLESS_RISK)
        )


def _samples(parts: list[JobResult]) -> dict[AuditSample, Job]:
    return {m: part.job for part in parts for m in part.messages if isinstance(m, AuditSample)}


def _chosen(
    samples: list[AuditSample], models: tuple[int, ...], is_dear: bool
) -> list[AuditSample]:
    """Choose the hardest, the first and the last, whatever the order in which they arrived."""
    samples.sort(key=lambda sample: (models.index(sample.model), sample.split))
    chosen = (
        samples[0],
        samples[-1],
        max(samples, key=lambda sample: (sample.risk, bool(sample.new))),
    )
    if is_dear and len(models) == 1:
        return [chosen[-1]]
    return list({(sample.model, sample.split): sample for sample in chosen}.values())
