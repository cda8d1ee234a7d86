"""Holds a fold's rows as they leave the steps that have been fitted so far."""

import copy
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import cloudpickle
import numpy as np

from dcv.core.arrays import IntArray
from dcv.core.model import Model
from dcv.fitting.fold import Fold

Rows = Literal["fit", "test", "train", "new"]
"""Training rows come twice: ``fit_transform`` and ``transform`` need not agree on them."""


class Uncopyable(Exception):
    """What a step made cannot be handed to several models, so each must make its own."""


class Fit(NamedTuple):
    """Holds a fitted step, what it made of the training rows, and ``y`` as it left it."""

    estimator: Any
    output: Any
    y: Any


@dataclass(frozen=True, eq=False)
class Stage:
    """``X`` and ``y`` return copies, so a step that writes to its input harms no other."""

    X: Callable[[Rows], Any]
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

        def transformed(rows: Rows) -> Any:
            if rows not in kept:
                kept[rows] = snapshot(step.transform(self.X(rows)))
            return kept[rows]()

        return Stage(transformed, snapshot(fit.y), (*self.steps, step))

    def copied_steps(self) -> tuple[Any, ...]:
        with _copying():
            return copy.deepcopy(self.steps)


@dataclass(frozen=True, eq=False)
class StagedFold(Fold):
    """Presents a fold as a final step sees it."""

    source: Callable[[Rows], Any]

    @classmethod
    def over(cls, fold: Fold, source: Callable[[Rows], Any]) -> "StagedFold":
        return cls(fold.number, fold.train, fold.test, fold.data, fold.target, source)

    def X(self, model: Model, rows: IntArray) -> Any:
        return self.source("test" if rows is self.test else "train")

    def X_new(self, model: Model) -> Any:
        return self.source("new")


def first_stage(fold: Fold, model: Model, y: Callable[[], Any]) -> Stage:
    def sliced(rows: Rows) -> Any:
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
            return pickle.loads(pickled)

    return load


@contextmanager
def _copying() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise Uncopyable from error
