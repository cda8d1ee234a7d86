"""Answers a grid over one parameter of one step from the fit of its largest value."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from dcv.boosters.predicting import call_method
from dcv.core.arrays import Array
from dcv.core.notes import Code, Reason
from dcv.core.rows import dense
from dcv.fitting.fold import Fold
from dcv.fitting.job import Job, Outputs
from dcv.fitting.refit import methods_to_call
from dcv.fitting.workload import WorkerState
from dcv.shortcuts.base.answers import TOLERANCE, mismatch
from dcv.shortcuts.base.family import LargestFit, Path, Responses
from dcv.shortcuts.base.problem import typical_sizes
from dcv.shortcuts.parsing.flatten import Step, steps_of
from dcv.shortcuts.parsing.step_keys import StepKeys, grouped
from dcv.shortcuts.registry import find
from dcv.shortcuts.run.leave_out import NotApplicable
from dcv.shortcuts.run.stage import Fit, Rows, Stage, snapshot

Answers = dict[Rows, Responses]

# For each grid that this process has checked against a separate fit, whether it passed.
_checks: WeakKeyDictionary[WorkerState, dict[Hashable, bool]] = WeakKeyDictionary()


class Mismatch(Exception):
    """A derived member differs from its fit, so no member of this grid is to be trusted."""


@dataclass(frozen=True, eq=False)
class FoldContext:
    """Holds one split of one job, and what the planner is to hear of it."""

    state: WorkerState
    job: Job
    fold: Fold
    messages: list[NotApplicable] = field(default_factory=list)

    def step(self, pipeline: StepKeys, stage: Stage) -> Step:
        """Return the pipeline's next step as the user gave it, to look at and never to fit."""
        return steps_of(self.state.models[pipeline.model].estimator)[stage.depth]

    def params(self, pipeline: StepKeys, stage: Stage) -> dict[str, Any]:
        model = self.state.models[pipeline.model]
        return (
            self.step(pipeline, stage).params(model).for_rows(self.fold.train)
            if model.params
            else {}
        )

    def fit(self, pipeline: StepKeys, stage: Stage) -> Fit:
        """Fit the pipeline's next step, seeded as in a separate fit of its model."""
        steps = steps_of(self.fold.fresh(self.state, pipeline.model))
        is_final = stage.depth + 1 == len(steps)
        return stage.fit(steps[stage.depth].estimator, self.params(pipeline, stage), is_final)


@dataclass(frozen=True, eq=False)
class Member:
    """Holds the step's answers at one value of the parameter, and the pipelines that have it."""

    pipelines: list[StepKeys]
    answers: Answers
    classes: Any
    is_fitted: bool

    def stand_in(self) -> Any:
        """Make a final step whose methods take the name of some rows."""
        methods = {
            method: lambda rows, method=method: self.answers[rows][method]
            for responses in self.answers.values()
            for method in responses
        }
        return SimpleNamespace(classes_=self.classes, **methods)

    def following(self, stage: Stage) -> Stage:
        """Return the stage after a transformer."""
        kept = {rows: snapshot(*responses.values()) for rows, responses in self.answers.items()}
        return Stage(lambda rows: kept[rows](), stage.y, (*stage.steps, None))


class Sweep:
    """Serves pipelines that differ only in the path parameter of their next step."""

    def __init__(self, context: FoldContext, on_path: list[StepKeys], stage: Stage) -> None:
        self._context, self._stage, self._first = context, stage, on_path[0]
        self._models = tuple(pipeline.model for pipeline in on_path)
        self._path = find(Path, context.step(on_path[0], stage).estimator)
        self._checks = _checks.setdefault(context.state, {})
        self._key = on_path[0].keys[stage.depth].path
        self._by_value = {self._value(same[0]): same for same in grouped(on_path, self._value)}

    def members(self) -> Iterator[Member]:
        """Yield the members that need no fit of their own, and those fitted on the way.

        An exception at any point voids them all. The largest comes last, and checks the others:
        derived like them, it has to equal its fit. Once in each process, so has the smallest.
        """
        X, y = self._stage.X("fit"), self._stage.y()
        values = self._values_covered(X, y)
        if len(values) < 2 or self._checks.get(self._key) is False:
            return
        fit = self._fit(values[-1])
        questions = self._questions(fit.estimator)
        fitted = self._asked(fit, questions)
        weights = self._context.params(self._first, self._stage).get("sample_weight")
        derived = self._derived(
            LargestFit(fit.estimator, X, y, weights, fit.output), values, questions
        )
        classes = getattr(fit.estimator, "classes_", None)
        for value, answers in zip(values, derived, strict=True):
            if value == values[-1]:
                self._check(answers, fitted)
                yield Member(self._by_value[value], fitted, classes, is_fitted=True)
            elif answers is not None:
                if self._key not in self._checks:
                    self._check(answers, self._asked(self._fit(value), questions))
                    self._checks.setdefault(self._key, True)
                yield Member(self._by_value[value], answers, classes, is_fitted=False)

    def _derived(
        self, largest: LargestFit, values: list[Any], questions: dict[Rows, list[str]]
    ) -> Iterator[Answers | None]:
        asked = [(self._stage.X(rows), methods) for rows, methods in questions.items()]
        try:
            solver = self._path.solver(largest, values)
            for _, *found in zip(values, *(solver.responses(*each) for each in asked), strict=True):
                yield _complete(questions, found)
        except Exception as error:
            self._context.messages.append(NotApplicable.of(self._models, error))
            raise

    def _value(self, pipeline: StepKeys) -> Any:
        estimator = self._context.step(pipeline, self._stage).estimator
        return estimator.get_params(deep=False)[self._path.parameter]

    def _values_covered(self, X: Any, y: Any) -> list[Any]:
        return sorted(
            value
            for value, pipelines in self._by_value.items()
            if self._path.solver.covers(
                self._context.step(pipelines[0], self._stage).estimator, X, y
            )
        )

    def _fit(self, value: Any) -> Fit:
        return self._context.fit(self._by_value[value][0], self._stage)

    def _questions(self, fitted: Any) -> dict[Rows, list[str]]:
        """List the methods that will be called on each set of rows."""
        state, outputs = self._context.state, self._context.job.outputs
        wanted: dict[Rows, Outputs] = {
            "test": Outputs(responses=outputs.responses, scores=outputs.scores),
            "train": Outputs(scores=outputs.train_scores),
            "new": Outputs(responses=outputs.new),
        }
        wanted = {rows: what for rows, what in wanted.items() if what.responses or what.scores}
        if self._path.transforms:
            return {"fit": ["fit_transform"], **{rows: ["transform"] for rows in wanted}}
        model = self._first.model
        return {rows: methods_to_call(state, model, wanted[rows], fitted) for rows in wanted}

    def _asked(self, fit: Fit, questions: dict[Rows, list[str]]) -> Answers:
        def ask(rows: Rows, method: str) -> Any:
            if rows == "fit":
                return fit.output
            return call_method(fit.estimator, method, self._stage.X(rows))

        return {rows: {m: ask(rows, m) for m in methods} for rows, methods in questions.items()}

    def _check(self, derived: Answers | None, fitted: Answers) -> None:
        for rows, responses in (derived or {}).items():
            for method, response in responses.items():
                if found := _mismatch(response, fitted[rows][method], self._scale(method)):
                    self._checks[self._key] = False
                    detail = f"{method} on split {self._context.fold.number} {found}"
                    reason = Reason(Code.FAILED_AUDIT, detail)
                    self._context.messages.append(NotApplicable(self._models, reason))
                    raise Mismatch

    def _scale(self, method: str) -> float:
        """Return the typical size of a response, which a few test rows may not show."""
        if method != "predict" or self._context.fold.target.has_classes:
            return float(method in ("predict_proba", "decision_function"))
        return _typical_size(dense(self._stage.y()))


def _complete(questions: dict[Rows, list[str]], found: list[Responses]) -> Answers | None:
    """Return the answers to all the questions, or None if one is missing."""
    pairs = list(zip(questions.items(), found, strict=True))
    if any(method not in responses for (_, methods), responses in pairs for method in methods):
        return None
    return {rows: {m: responses[m] for m in methods} for (rows, methods), responses in pairs}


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
