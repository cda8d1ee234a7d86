"""Numbers the steps of each model, so that equal numbers mean equal work.

A step's number stands for the step with all that comes before it. The models of a round thus form
a tree, in which each node is fitted once per split. The numbers are small enough to travel with
every task, which the estimators' keys are not.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from sklearn.base import BaseEstimator, clone

from dcv.boosters.labels import accepting_labels
from dcv.core.model import Model, Params
from dcv.fitting.workload import Workload
from dcv.shortcuts.base import NoShortcut, Path
from dcv.shortcuts.parsing.estimator_keys import Same, key_of
from dcv.shortcuts.parsing.flatten import Step, check_fit_params, sample_weights, steps_of
from dcv.shortcuts.registry import find

T = TypeVar("T")


class StepKey(NamedTuple):
    """Identifies a step, together with all the steps before it."""

    grid: int
    """Equal for steps that differ at most in the parameters of their path."""
    step: int
    """Equal for steps that are the same. A final step is the same as no other."""


class StepKeys(NamedTuple):
    """A model, as the keys of its steps. In sorted order, models that share most are adjacent."""

    keys: tuple[StepKey, ...]
    model: int

    def without_paths(self) -> "StepKeys":
        """Return keys by which only equal steps are shared."""
        return StepKeys(tuple(StepKey(key.step, key.step) for key in self.keys), self.model)


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """Group the items by their keys, in the order of first appearance."""
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


class Numbering:
    """Works out each model's keys once for a run."""

    def __init__(self, workload: Workload) -> None:
        self._workload = replace(workload)  # a copy, so that this does not keep the run alive
        self._numbers: dict[Hashable, int] = {}
        self._pipelines: dict[int, StepKeys] = {}

    def pipeline(self, index: int) -> StepKeys:
        if index not in self._pipelines:
            try:
                keys = self._keys(self._workload.models[index])
            except Exception:  # it cannot be cloned, say: its own fits will report that
                keys = ()
            alone = self._number(object())
            self._pipelines[index] = StepKeys(keys or (StepKey(alone, alone),), index)
        return self._pipelines[index]

    def _keys(self, model: Model) -> tuple[StepKey, ...]:
        steps, keys = steps_of(model.estimator), []
        check_fit_params(self._workload, model, steps)
        # Steps are seeded by their position, and see label codes if the last one needs them.
        takes_labels = accepting_labels(model.estimator, self._workload.data.y) is model.estimator
        before = self._number((takes_labels, model.is_pairwise, model.columns))
        for step in steps:
            is_final, params = step is steps[-1], _key_of_params(step.params(model))
            place = before, step.position, params, model.methods if is_final else None
            before = self._number(object() if is_final else (place, _key_of(step.estimator)))
            grid = before
            if path := _path_of(model, step, is_final):
                grid = self._number((place, path, _key_of(step.estimator, path.parameters)))
            keys.append(StepKey(grid, before))
        return tuple(keys)

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))


def _path_of(model: Model, step: Step, is_final: bool) -> Path | None:
    try:
        sample_weights(model, step)  # raises for any other fit parameter
        path = find(Path, step.estimator)
    except NoShortcut:
        return None
    return None if path.transforms == is_final else path


def _key_of(estimator: Any, ignored: tuple[str, ...] = ()) -> Hashable:
    """Return the estimator's key, without regard to the ``ignored`` parameters."""
    estimator, blanks = clone(estimator, safe=False), dict.fromkeys(ignored)
    if ignored and not isinstance(estimator, BaseEstimator):  # CatBoost keeps them in a dict
        return key_of((type(estimator), sorted((estimator.get_params() | blanks).items())))
    for name in ignored:
        setattr(estimator, name, None)
    return key_of(estimator)


def _key_of_params(params: Params) -> Hashable:
    return tuple(
        tuple((name, Same(value)) for name, value in part.items())
        for part in (params.per_row, params.fixed)
    )
