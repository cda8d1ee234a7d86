"""Runs a path's solver on one split, and audits what it derives.

There are two checks. On every split, each candidate that the solver has fitted must equal what the
solver derives for it. That cannot show that the parameters act as the solver assumes, so once in
each process, each parameter is also checked by fitting a candidate with another value of it. One
fit may check several. Equivalent candidates are checked likewise.
After a mismatch, this process fits every candidate of that grid.
"""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.base import is_classifier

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
    PathSolver,
    Responses,
    Setting,
    typical_sizes,
)
from dcv.shortcuts.base.answers import mismatch
from dcv.shortcuts.parsing.step_keys import StepKeys, grouped
from dcv.shortcuts.parsing.variants import Variant, count_columns, with_params
from dcv.shortcuts.run.messages import NotApplicable
from dcv.shortcuts.run.stage import FoldContext, RowSet, Stage, snapshot

Requests = dict[RowSet, list[str]]
"""The methods that will be called on each set of rows."""
AllResponses = dict[RowSet, Responses]


@dataclass
class _AuditRecord:
    """What this process has found out about one grid."""

    checked: set[Hashable] = field(default_factory=set)
    """The parameters that a separate fit has confirmed."""
    has_failed: bool = False
    variants: dict[tuple[int, int | None], Variant] = field(default_factory=dict)
    """By the model and the number of columns."""


_records: WeakKeyDictionary[WorkerState, dict[Hashable, _AuditRecord]] = WeakKeyDictionary()


class _Abandoned(Exception):
    """The grid's candidates must be fitted separately on this split."""


class _Fitted(PathSolver):
    """Stands in for the solver where all the members are equivalent, and derives nothing."""

    def responses(self, X: Any, methods: list[str]) -> Iterator[Responses]:
        yield {}


@dataclass(frozen=True, eq=False)
class Candidate:
    """One setting of a step: its responses, and the pipelines that have it."""

    pipelines: list[StepKeys]
    responses: AllResponses
    attributes: dict[str, Any]
    """Those of the fitted step that say how to read the responses."""
    is_fitted: bool

    def stand_in(self) -> Any:
        """Return a final step whose methods take a ``RowSet`` in place of the rows."""
        methods = {
            method: lambda rows, method=method: self.responses[rows][method]
            for responses in self.responses.values()
            for method in responses
        }
        return SimpleNamespace(**self.attributes, **methods)

    def next_stage(self, stage: Stage) -> Stage:
        """Return the stage after this step, which is a transformer."""
        kept = {rows: snapshot(*responses.values()) for rows, responses in self.responses.items()}
        return Stage(lambda rows: kept[rows](), stage.y, (*stage.steps, None))


@dataclass(frozen=True, eq=False)
class _Member:
    """The pipelines whose next steps are the very same."""

    pipelines: list[StepKeys]
    variant: Variant
    at: int
    """The position in the solver's grid, which equivalent members share."""


class GridRun:
    """Serves, on one split, pipelines whose next steps are equivalent or on one path."""

    def __init__(self, context: FoldContext, pipelines: list[StepKeys], stage: Stage) -> None:
        self._context, self._stage, self._first = context, stage, pipelines[0]
        self._models = tuple(pipeline.model for pipeline in pipelines)
        key = self._first.keys[stage.depth].grid
        self._record = _records.setdefault(context.state, {}).setdefault(key, _AuditRecord())
        self._X, self._y = stage.X("fit"), stage.y()
        variants = {pipeline: self._variant(pipeline) for pipeline in pipelines}
        self._path = variants[self._first].path
        # Each is asked, since values that compare equal may differ, as max_features 1 and 1.0 do.
        covers = self._path.solver.covers
        covered = grouped(
            (each for each in pipelines if covers(variants[each].estimator, self._X, self._y)),
            lambda pipeline: variants[pipeline].setting,
        )
        with suppress(TypeError, IndexError):  # the first parameter need not be a number
            covered = sorted(covered, key=lambda same: variants[same[0]].setting[0])
        # For each candidate of the solver, its members. The first stands for the others.
        self._members = [
            [
                _Member(same, variants[same[0]], at)
                for same in grouped(equivalent, lambda p: tuple(variants[p].given.items()))
            ]
            for at, equivalent in enumerate(covered)
        ]
        self._settings = [members[0].variant.setting for members in self._members]
        self._fits: dict[int, Fit] = {}
        self._confirmed: list[Setting] = []  # those whose real fits were compared on this split

    def candidates(self) -> Iterator[Candidate]:
        """Yield the candidates that were derived or fitted. An exception voids all of them."""
        n_covered = sum(len(member.pipelines) for alike in self._members for member in alike)
        if self._record.has_failed or n_covered < 2:
            return
        with self._reporting():
            has_choice = len(self._members) > 1
            self._solver = (self._path.solver if has_choice else _Fitted)(self._grid())
        fitted = self._prepare()
        # The audit chooses among the quickest members that would check each set of parameters.
        held: dict[frozenset[Hashable], tuple[_Member, Candidate]] = {}
        for member, candidate in self._answers(fitted):
            unchecked = frozenset() if candidate.is_fitted else self._unchecked(member)
            rivals = [(member, candidate), *([held[unchecked]] if unchecked in held else [])]
            rivals.sort(key=lambda rival: (self._solver.cost(rival[0].at), rival[0].at))
            if unchecked:
                held[unchecked] = rivals.pop(0)
            yield from (candidate for _, candidate in rivals)
        for parameters in sorted(held, key=len, reverse=True):
            member, candidate = held[parameters]
            self._audit(member, candidate.responses)
            yield candidate

    def _variant(self, pipeline: StepKeys) -> Variant:
        known, n_columns = self._record.variants, count_columns(self._X)
        if (pipeline.model, n_columns) not in known:
            step = self._context.step(pipeline, self._stage).estimator
            known[pipeline.model, n_columns] = Variant.of(step, self._context.level, n_columns)
        return known[pipeline.model, n_columns]

    def _grid(self) -> Grid:
        weights = self._context.params(self._first, self._stage).get("sample_weight")
        estimator = self._members[-1][0].variant.estimator
        return Grid(
            estimator, self._settings, self._X, self._y, weights, self._solver_fit, self._fresh
        )

    def _prepare(self) -> dict[int, AllResponses]:
        """See that a real fit has accepted the rows. Return the responses to compare with."""
        solver, varied = self._solver, set(self._path.varied(self._settings))
        is_audited = self._audits_itself or self._record.checked >= varied
        is_compared = not (solver.checks_rows and is_audited)
        if is_compared and not self._fits:
            self._solver_fit(min(reversed(range(len(self._members))), key=solver.cost))
        if self._fits:
            model = next(iter(self._fits.values())).estimator
            classes = getattr(model, "classes_", None)
        else:
            model = solver.grid.estimator
            classes = np.unique(self._y) if is_classifier(model) else None
        shape = getattr(model, "decision_function_shape", None)
        self._attributes = {"classes_": classes, "decision_function_shape": shape}
        self._requests = self._requests_of(model)
        if not is_compared or self._is_converged:
            return {}
        self._confirmed += [self._settings[at] for at in self._fits]
        return {at: self._real_responses(fit) for at, fit in self._fits.items()}

    @property
    def _audits_itself(self) -> bool:
        return self._path.level != "exact" or self._solver.audits_itself

    @property
    def _is_converged(self) -> bool:
        """Whether the solver's responses are better than a real fit's."""
        return self._path.level == "solver" and len(self._members) > 1

    def _answers(self, fitted: dict[int, AllResponses]) -> Iterator[tuple[_Member, Candidate]]:
        """Yield each member that has responses. The others are left to their separate fits."""
        for at, derived in self._derived():
            members, real = self._members[at], fitted.get(at)
            if real is not None:
                self._compare(derived or {}, real)
                if derived and self._solver.checks_rows:  # as on the splits that are not compared
                    real = None
            elif derived is None and (at in self._fits or len(members) > 1):
                with suppress(_Abandoned):  # it may fail alone
                    real = self._real_responses(self._fits.get(at) or self._fit(members[0]))
                    self._confirmed.append(self._settings[at])
            if responses := real or derived:
                for member in members:
                    is_fitted = real is not None and member is members[0]
                    candidate = Candidate(member.pipelines, responses, self._attributes, is_fitted)
                    yield member, candidate

    def _unchecked(self, member: _Member) -> frozenset[Hashable]:
        """Return what a real fit of this member would confirm, and none has so far.

        That is each parameter in which it differs from the nearest fit, and each in which it
        differs from the member that it is equivalent to.
        """
        setting, first = member.variant.setting, self._members[member.at][0].variant
        pairs = [[setting, other] for other in self._confirmed] or [self._settings]
        varied = min(
            (set(self._path.varied(pair)) - self._record.checked for pair in pairs), key=len
        )
        equivalent = {("equivalent", name) for name in member.variant.differences(first)}
        return frozenset(varied | equivalent - self._record.checked)

    def _audit(self, member: _Member, responses: AllResponses) -> None:
        """Check a member against a real fit, unless the audit of another has made that needless."""
        if not (unchecked := self._unchecked(member)):
            return
        is_own = self._audits_itself and member.variant.setting not in self._confirmed
        has_equivalents = not unchecked <= set(self._path.parameters)
        if not is_own or (has_equivalents and self._path.level == "exact"):
            self._compare(responses, self._real_responses(self._fit(member)))
        if is_own:
            with self._reporting():
                found = self._solver.audit(member.at)
            if found:
                self._fail(f"on split {self._context.fold.number}, {found}")
        self._record.checked |= unchecked

    def _fresh(self, at: int) -> Any:
        member = self._members[at][0]
        step = self._context.fresh(member.pipelines[0], self._stage)
        return with_params(step, member.variant.changes)

    def _fit(self, member: _Member, step: Any = None) -> Fit:
        try:
            return self._context.fit(member.pipelines[0], self._stage, step)
        except Exception as error:  # the model's own, which its separate fit will report
            raise _Abandoned from error

    def _solver_fit(self, at: int, /, **changes: Any) -> Fit:
        if changes:
            return self._fit(self._members[at][0], with_params(self._fresh(at), changes))
        if at not in self._fits:
            self._fits[at] = self._fit(self._members[at][0])
        return self._fits[at]

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """Tell the planner of an exception in the solver's own code."""
        try:
            yield
        except _Abandoned:
            raise
        except Exception as error:
            message = NotApplicable.of(self._models, error)
            self._record.has_failed |= message.reason.code is Code.FAILED_AUDIT
            self._context.messages.append(message)
            raise

    def _requests_of(self, fitted: Any) -> Requests:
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

    def _derived(self) -> Iterator[tuple[int, AllResponses | None]]:
        """Yield each position with its derived responses, or None if the solver leaves any out."""
        requests = self._requests
        arguments = [(self._stage.X(rows), methods) for rows, methods in requests.items()]
        with self._reporting():
            for at, found in self._solver.answers(arguments):
                yield at, _requested(requests, dict(zip(requests, found, strict=True)))

    def _real_responses(self, fit: Fit) -> AllResponses:
        def call(rows: RowSet, method: str) -> Any:
            if rows == "fit":
                return fit.output
            return call_method(fit.estimator, method, self._stage.X(rows))

        requests = self._requests.items()
        return {rows: {m: call(rows, m) for m in methods} for rows, methods in requests}

    def _compare(self, derived: AllResponses, real: AllResponses) -> None:
        for rows, responses in derived.items():
            for method, response in responses.items():
                if found := _mismatch(response, real[rows][method], self._scale(method)):
                    self._fail(f"{method} on split {self._context.fold.number} {found}")

    def _fail(self, detail: str) -> NoReturn:
        self._record.has_failed = True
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
