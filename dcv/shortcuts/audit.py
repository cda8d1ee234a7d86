"""Compares a shortcut's answers with real refits, and holds its outcomes back until they agree."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from time import perf_counter

import numpy as np
from scipy.linalg import LinAlgWarning
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array

from dcv.core.arrays import Array
from dcv.core.model import final_step, task_of
from dcv.core.notes import Code, Reason
from dcv.core.outcome import Outcome
from dcv.fitting.fold import Fold
from dcv.fitting.job import Job, JobResult
from dcv.fitting.refit import Refit, fit_on, methods_to_call
from dcv.fitting.responses import respond
from dcv.fitting.warning_log import WarningLog, catching
from dcv.fitting.workload import WorkerState
from dcv.shortcuts.answers import mismatch
from dcv.shortcuts.family import Family
from dcv.shortcuts.leave_out import AuditSample, NotApplicable
from dcv.shortcuts.registry import find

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
    chunk_size = 1

    @property
    def models(self) -> tuple[int, ...]:
        return (self.sample.model,)

    def run(self, state: WorkerState, job: Job) -> list[NotApplicable]:
        try:
            with catching(() if self.sample.converges else state.workload.warning_filters) as log:
                found = self._mismatch(state, Fold.of(state, job))
        except (Exception, SystemExit) as error:
            return self._refusal(Code.NOT_COVERED, f"a refit raised {type(error).__name__}")
        # A converged refit's complaints are about settings that the user did not choose.
        complaints = (ConvergenceWarning, LinAlgWarning) if self.sample.converges else ()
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
        sample = self.sample
        classifies = task_of(state.models[sample.model].estimator) == "classification"
        for method, real in self._refit(state, fold).items():
            tolerance = None if classifies and method == "predict" else sample.tolerance
            others = self._reordered(state, fold, method)
            if found := mismatch(sample.responses[method], real, tolerance, sample.scale, others):
                return f"{method} on split {fold.number} {found}"
        return None

    def _reordered(self, state: WorkerState, fold: Fold, method: str) -> Iterator[Array]:
        generator = np.random.default_rng(fold.number)
        for _ in range(_REORDERINGS):
            with catching():
                shuffled = replace(fold, train=generator.permutation(fold.train))
                response = self._refit(state, shuffled)[method]
            yield response

    def _refit(self, state: WorkerState, fold: Fold) -> Mapping[str, Array]:
        index, methods = self.sample.model, list(self.sample.responses)
        if self.sample.converges:
            return _converged_responses(state, index, fold, methods)
        X = fold.X(state.models[index], fold.test)
        return respond(fit_on(state, index, fold), methods, X, fold.target)


@dataclass(frozen=True)
class ConvergedRefit(Refit):
    """Fits to full convergence a split that a shortcut of the solver level leaves open."""

    def run(self, state: WorkerState, job: Job) -> list[Outcome]:
        started, fold = perf_counter(), Fold.of(state, job)
        estimator = state.models[self.model].estimator
        methods = methods_to_call(state, self.model, job.outputs, estimator)
        try:
            responses = _converged_responses(state, self.model, fold, methods)
        except Exception:
            return super().run(state, job)  # so that the failure is the user's model's own
        times = np.array([perf_counter() - started]), np.zeros(1)
        splits = np.array([fold.number])
        return [Outcome(self.model, job.round.number, splits, *times, responses=responses)]


def _converged_responses(
    state: WorkerState, index: int, fold: Fold, methods: Sequence[str]
) -> dict[str, Array]:
    """Fit in double precision, since no solver converges in less."""
    model, estimator = state.models[index], fold.fresh(state, index)
    final = final_step(estimator)
    final.set_params(**find(Family, final_step(model.estimator)).converged or {})
    X, X_test = (np.asarray(fold.X(model, rows), np.float64) for rows in (fold.train, fold.test))
    estimator.fit(X, fold.y(fold.train), **model.params.for_rows(fold.train))
    responses = respond(estimator, methods, X_test, fold.target)
    if check_array(fold.X(model, fold.test)).dtype != np.float32:
        return responses
    return {m: r if m == "predict" else r.astype(np.float32) for m, r in responses.items()}


class AuditQueue:
    """Holds the finished parts of one solver's jobs. One audit is under way at a time."""

    def __init__(self) -> None:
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
        for sample in _chosen(list(samples), group):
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


def _chosen(samples: list[AuditSample], models: tuple[int, ...]) -> list[AuditSample]:
    """Choose the hardest, the first and the last, whatever the order in which they arrived."""
    samples.sort(key=lambda sample: (models.index(sample.model), sample.split))
    chosen = max(samples, key=lambda sample: sample.risk), samples[0], samples[-1]
    return list({(sample.model, sample.split): sample for sample in chosen}.values())
