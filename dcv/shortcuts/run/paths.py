"""Runs a path's solver on one split, and audits what it derives.

There are two checks. On every split, each candidate that the solver has fitted must equal what the
solver derives for it. That cannot show that the parameters act as the solver assumes, so once in
each process, each parameter is also checked by fitting a candidate with another value of it.
After a mismatch, this process fits every candidate of that grid.
"""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import itemgetter
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from dcv.boosters.predicting import call_method
from dcv.core.arrays import Array
from dcv.core.notes import Code, Reason
from dcv.core.rows import dense
from dcv.fitting.job import Outputs
from dcv.fitting.refit import methods_to_call
from dcv.fitting.workload import WorkerState
from dcv.shortcuts.base import (
    TOLERANCE,
    Fit,
    Grid,
    Path,
    PathSolver,
    Responses,
    Setting,
    typical_sizes,
)
from dcv.shortcuts.base.answers import mismatch
from dcv.shortcuts.parsing.step_keys import StepKeys, grouped
from dcv.shortcuts.registry import find
from dcv.shortcuts.run.messages import NotApplicable
from dcv.shortcuts.run.stage import FoldContext, RowSet, Stage, snapshot

Requests = dict[RowSet, list[str]]
"""The methods that will be called on each set of rows."""
AllResponses = dict[RowSet, Responses]


@dataclass
class _AuditRecord:
    """What this process has found out about one grid."""

    checked: set[str] = field(default_factory=set)
    """The parameters that a separate fit has confirmed."""
    has_failed: bool = False


_records: WeakKeyDictionary[WorkerState, dict[Hashable, _AuditRecord]] = WeakKeyDictionary()


class _Abandoned(Exception):
    """The grid's candidates must be fitted separately on this split."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """One setting of a step: its responses, and the pipelines that have it."""

    pipelines: list[StepKeys]
    responses: AllResponses
    classes: Any
    is_fitted: bool

    def stand_in(self) -> Any:
        """Return a final step whose methods take a ``RowSet`` in place of the rows."""
        methods = {
            method: lambda rows, method=method: self.responses[rows][method]
            for responses in self.responses.values()
            for method in responses
        }
        return SimpleNamespace(classes_=self.classes, **methods)

    def next_stage(self, stage: Stage) -> Stage:
        """Return the stage after this step, which is a transformer."""
        kept = {rows: snapshot(*responses.values()) for rows, responses in self.responses.items()}
        return Stage(lambda rows: kept[rows](), stage.y, (*stage.steps, None))


class GridRun:
    """Serves, on one split, pipelines whose next steps differ only in the parameters of a path."""

    def __init__(self, context: FoldContext, pipelines: list[StepKeys], stage: Stage) -> None:
        self._context, self._stage, self._first = context, stage, pipelines[0]
        self._models = tuple(pipeline.model for pipeline in pipelines)
        self._path = find(Path, self._step(self._first))
        key = self._first.keys[stage.depth].grid
        self._record = _records.setdefault(context.state, {}).setdefault(key, _AuditRecord())
        self._X, self._y = stage.X("fit"), stage.y()
        covered = {
            self._setting(same[0]): same
            for same in grouped(pipelines, self._setting)
            if self._path.solver.covers(self._step(same[0]), self._X, self._y)
        }
        # For each candidate, its values of the parameters and the pipelines that have them.
        self._settings = sorted(covered, key=itemgetter(0))
        self._pipelines = [covered[setting] for setting in self._settings]
        self._fits: dict[int, Fit] = {}

    def candidates(self) -> Iterator[Candidate]:
        """Yield the candidates that were derived or fitted. An exception voids all of them."""
        if len(self._pipelines) < 2 or self._record.has_failed:
            return
        with self._reporting():
            solver = self._path.solver(self._grid())
        reference = min(self._fits, default=len(self._pipelines) - 1)
        estimator = self._solver_fit(reference).estimator
        requests, classes = self._requests(estimator), getattr(estimator, "classes_", None)
        fitted = {at: self._real_responses(fit, requests) for at, fit in self._fits.items()}
        for at, derived in enumerate(self._derived(solver, requests)):
            if at in fitted:
                self._compare(derived or {}, fitted[at])
                yield Candidate(self._pipelines[at], fitted[at], classes, is_fitted=True)
            elif derived is not None:
                if unchecked := self._unchecked(at, reference):
                    self._compare(derived, self._real_responses(self._fit(at), requests))
                    self._record.checked |= unchecked
                yield Candidate(self._pipelines[at], derived, classes, is_fitted=False)

    def _grid(self) -> Grid:
        weights = self._context.params(self._first, self._stage).get("sample_weight")
        return Grid(
            self._step(self._pipelines[-1][0]),
            self._settings,
            self._X,
            self._y,
            weights,
            self._solver_fit,
        )

    def _step(self, pipeline: StepKeys) -> Any:
        return self._context.step(pipeline, self._stage).estimator

    def _setting(self, pipeline: StepKeys) -> Setting:
        return self._path.setting(self._step(pipeline))

    def _unchecked(self, at: int, reference: int) -> set[str]:
        """Return the parameters in which two candidates differ, and that no fit has confirmed."""
        varied = self._path.varied([self._settings[at], self._settings[reference]])
        return set(varied) - self._record.checked

    def _fit(self, at: int) -> Fit:
        try:
            return self._context.fit(self._pipelines[at][0], self._stage)
        except Exception as error:  # the model's own, which its separate fit will report
            raise _Abandoned from error

    def _solver_fit(self, at: int) -> Fit:
        if at not in self._fits:
            self._fits[at] = self._fit(at)
        return self._fits[at]

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """Tell the planner of an exception in the solver's own code."""
        try:
            yield
        except _Abandoned:
            raise
        except Exception as error:
            self._context.messages.append(NotApplicable.of(self._models, error))
            raise

    def _requests(self, fitted: Any) -> Requests:
        state, outputs = self._context.state, self._context.job.outputs
        wanted: dict[RowSet, Outputs] = {
            "test": Outputs(responses=outputs.responses, scores=outputs.scores),
            "train": Outputs(scores=outputs.train_scores),
            "new": Outputs(responses=outputs.new),
        }
        wanted = {rows: what for rows, what in wanted.items() if what.responses or what.scores}
        if self._path.transforms:
            return {"fit": ["fit_transform"], **{rows: ["transform"] for rows in wanted}}
        model = self._first.model
        return {rows: methods_to_call(state, model, wanted[rows], fitted) for rows in wanted}

    def _derived(self, solver: PathSolver, requests: Requests) -> Iterator[AllResponses | None]:
        """Yield each candidate's derived responses, or None if the solver leaves any out."""
        arguments = [(self._stage.X(rows), methods) for rows, methods in requests.items()]
        with self._reporting():
            streams = [solver.responses(*each) for each in arguments]
            for _, *found in zip(self._pipelines, *streams, strict=True):
                yield _requested(requests, dict(zip(requests, found, strict=True)))

    def _real_responses(self, fit: Fit, requests: Requests) -> AllResponses:
        def call(rows: RowSet, method: str) -> Any:
            if rows == "fit":
                return fit.output
            return call_method(fit.estimator, method, self._stage.X(rows))

        return {rows: {m: call(rows, m) for m in methods} for rows, methods in requests.items()}

    def _compare(self, derived: AllResponses, real: AllResponses) -> None:
        for rows, responses in derived.items():
            for method, response in responses.items():
                if found := _mismatch(response, real[rows][method], self._scale(method)):
                    self._record.has_failed = True
                    detail = f"{method} on split {self._context.fold.number} {found}"
                    reason = Reason(Code.FAILED_AUDIT, detail)
                    self._context.messages.append(NotApplicable(self._models, reason))
                    raise _Abandoned

    def _scale(self, method: str) -> float:
        """Return the typical size of a response, which a few test rows may not show."""
        if method != "predict" or self._context.fold.target.has_classes:
            return float(method in ("predict_proba", "decision_function"))
        return _typical_size(dense(self._stage.y()))


def _requested(requests: Requests, found: AllResponses) -> AllResponses | None:
    """Return just the responses that were requested, or None if one is missing."""
    if any(m not in found[rows] for rows, methods in requests.items() for m in methods):
        return None
    return {rows: {m: found[rows][m] for m in methods} for rows, methods in requests.items()}


def _mismatch(derived: Any, real: Any, scale: float) -> str | None:
    derived, real = np.asarray(derived), np.asarray(real)
    if derived.dtype != real.dtype:
        return f"is of type {derived.dtype}, and a refit's of {real.dtype}"
    if real.dtype.kind != "f":
        return mismatch(derived, real, None, np.zeros(1))
    tolerance = max(TOLERANCE, 100 * float(np.finfo(real.dtype).eps))
    return mismatch(derived, real, tolerance, np.maximum(scale, _typical_size(real)))


def _typical_size(numbers: Array) -> float:
    return float(typical_sizes(numbers.astype(float).reshape(-1, 1))[0])
