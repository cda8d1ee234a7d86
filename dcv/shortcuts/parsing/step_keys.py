"""Numbers the steps of each model, so that equal numbers mean equal work.

A step's number stands for the step with all that comes before it. The models of a round thus form
a tree, in which each node is fitted once per split. The numbers are small enough to travel with
every task, which the estimators' keys are not.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from sklearn.base import BaseEstimator, clone
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, Normalizer, StandardScaler

from dcv.boosters.labels import accepting_labels
from dcv.core.model import Model, Params
from dcv.core.options import ShortcutLevel
from dcv.fitting.workload import Workload
from dcv.shortcuts.base import NoShortcut
from dcv.shortcuts.parsing.estimator_keys import Same, key_of
from dcv.shortcuts.parsing.flatten import Step, check_fit_params, sample_weights, steps_of
from dcv.shortcuts.parsing.variants import Variant, count_columns

T = TypeVar("T")

SCALERS = (MaxAbsScaler, MinMaxScaler, Normalizer, StandardScaler)
"""These steps are quick, and keep the number of columns."""


class StepKey(NamedTuple):
    """Identifies a step, together with all the steps before it."""

    grid: int
    """Equal for steps that are equivalent, but for the parameters of their path."""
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

    def __init__(self, workload: Workload, level: ShortcutLevel) -> None:
        self._workload = replace(workload)  # a copy, so that this does not keep the run alive
        self._level = level
        self._numbers: dict[Hashable, int] = {}
        self.variants: dict[StepKey, Variant] = {}
        """Holds each step that could be on a grid."""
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
        n_columns = _count_columns(self._workload.data.X, model)
        for step in steps:
            is_final, params = step is steps[-1], _key_of_params(step.params(model))
            place = before, step.position, params, model.methods if is_final else None
            before = self._number(object() if is_final else (place, _key_of(step.estimator)))
            grid = before
            if variant := self._variant(model, step, n_columns, is_final):
                path = variant.path
                grid = self._number((place, path, _key_of(variant.estimator, path.parameters)))
                self.variants[StepKey(grid, before)] = variant
            keys.append(StepKey(grid, before))
            n_columns = n_columns if type(step.estimator) in SCALERS else None
        return tuple(keys)

    def _variant(
        self, model: Model, step: Step, n_columns: int | None, is_final: bool
    ) -> Variant | None:
        try:
            sample_weights(model, step)  # raises for any other fit parameter
            variant = Variant.of(step.estimator, self._level, n_columns)
        except NoShortcut:
            return None
        return None if variant.path.transforms == is_final else variant

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))


def _count_columns(X: Any, model: Model) -> int | None:
    return count_columns(X) if model.columns is None else len(model.columns)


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
