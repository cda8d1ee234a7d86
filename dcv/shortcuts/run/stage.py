"""A fold's rows as they leave the steps fitted so far, for all the models that share those steps.

Any estimator may write to its input, so each one gets its own copy.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import cloudpickle
import numpy as np

from dcv.core.arrays import IntArray
from dcv.core.model import Model
from dcv.core.options import ShortcutLevel
from dcv.core.unpickling import unpickle
from dcv.fitting.fold import Fold
from dcv.fitting.job import Job
from dcv.fitting.workload import WorkerState
from dcv.shortcuts.base import Fit
from dcv.shortcuts.parsing.flatten import Step, steps_of
from dcv.shortcuts.parsing.step_keys import StepKeys
from dcv.shortcuts.run.messages import NotApplicable

RowSet = Literal["fit", "test", "train", "new"]
""""fit" and "train" are both the training rows, from ``fit_transform`` and from ``transform``."""


class Uncopyable(Exception):
    """What a step made cannot be handed to several models, so each must make its own."""


@dataclass(frozen=True, eq=False)
class Stage:
    """The input of the next step, after the fitted ``steps``. ``X`` and ``y`` return new copies."""

    X: Callable[[RowSet], Any]
    y: Callable[[], Any]
    steps: tuple[Any, ...] = ()

    @property
    def depth(self) -> int:
        return len(self.steps)

    def fit(self, step: Any, params: dict[str, Any], is_final: bool) -> Fit:
        """Fit the next step as a pipeline would."""
        X, y = self.X("fit"), self.y()
        if is_final:
            step.fit(X, y, **params)
            return Fit(step, None, y)
        if hasattr(step, "fit_transform"):
            return Fit(step, step.fit_transform(X, y, **params), y)
        return Fit(step, step.fit(X, y, **params).transform(X), y)

    def after(self, fit: Fit) -> "Stage":
        """Return the next stage. It transforms other rows once, when they are first asked for."""
        step, kept = fit.estimator, {"fit": snapshot(fit.output)}

        def transformed(rows: RowSet) -> Any:
            if rows not in kept:
                kept[rows] = snapshot(step.transform(self.X(rows)))
            return kept[rows]()

        return Stage(transformed, snapshot(fit.y), (*self.steps, step))

    def copied_steps(self) -> tuple[Any, ...]:
        with _copying():
            return copy.deepcopy(self.steps)


@dataclass(frozen=True, eq=False)
class FoldContext:
    """One split of one job, and the messages for the planner that arise on it."""

    state: WorkerState
    job: Job
    fold: Fold
    level: ShortcutLevel
    messages: list[NotApplicable] = field(default_factory=list)

    def step(self, pipeline: StepKeys, stage: Stage) -> Step:
        """Return the pipeline's next step as the user gave it, to look at and never to fit."""
        return steps_of(self.state.models[pipeline.model].estimator)[stage.depth]

    def params(self, pipeline: StepKeys, stage: Stage) -> dict[str, Any]:
        """Return the fit parameters of the pipeline's next step, for the training rows."""
        model = self.state.models[pipeline.model]
        if not model.params:
            return {}
        return self.step(pipeline, stage).params(model).for_rows(self.fold.train)

    def fresh(self, pipeline: StepKeys, stage: Stage) -> Any:
        """Return a copy of the pipeline's next step, seeded as in a separate fit of its model."""
        return steps_of(self.fold.fresh(self.state, pipeline.model))[stage.depth].estimator

    def fit(self, pipeline: StepKeys, stage: Stage, step: Any = None) -> Fit:
        """Fit the pipeline's next step, or this ``step`` in its place."""
        step = self.fresh(pipeline, stage) if step is None else step
        is_final = stage.depth + 1 == len(pipeline.keys)
        return stage.fit(step, self.params(pipeline, stage), is_final)


@dataclass(frozen=True, eq=False)
class StagedFold(Fold):
    """A fold whose rows come from a stage, so that a final step is scored like a whole model."""

    source: Callable[[RowSet], Any]

    @classmethod
    def over(cls, fold: Fold, source: Callable[[RowSet], Any]) -> "StagedFold":
        return cls(fold.number, fold.train, fold.test, fold.data, fold.target, source)

    def X(self, model: Model, rows: IntArray) -> Any:
        return self.source("test" if rows is self.test else "train")

    def X_new(self, model: Model) -> Any:
        return self.source("new")


def first_stage(fold: Fold, model: Model, y: Callable[[], Any]) -> Stage:
    """Return the stage before any step."""

    def sliced(rows: RowSet) -> Any:
        if rows == "new":
            return fold.X_new(model)
        return fold.X(model, fold.test if rows == "test" else fold.train)

    return Stage(sliced, y)


def snapshot(value: Any) -> Callable[[], Any]:
    """Return a maker of deep copies that keep the memory layout, on which rounding depends."""
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return partial(np.copy, np.copy(value))
    with _copying():
        pickled = cloudpickle.dumps(value, protocol=4)

    def load() -> Any:
        with _copying():
            return unpickle(pickled)

    return load


@contextmanager
def _copying() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise Uncopyable from error
