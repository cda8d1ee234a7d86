"""Pairs an estimator with its name and the arguments of its fits."""

import copy
import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from dcv.core.arrays import IntArray
from dcv.core.dataset import Task
from dcv.core.docstrings import with_shared_text
from dcv.core.queries import Queries
from dcv.core.rows import count_rows, sliceable, take_columns, take_rows

RESPONSE_METHODS = ("predict", "predict_proba", "decision_function")

Resources = tuple[tuple[str, float], ...]
"""Dask's abstract resources as (name, amount), sorted by name."""


@dataclass(frozen=True, eq=False)
class Whole:
    """A fit parameter that ``whole`` has marked, so that it is not sliced by row."""

    value: Any


@with_shared_text
def whole(value: Any) -> Whole:
    """Mark a fit parameter to be passed as it is, although it has one entry per sample.

    Parameters
    ----------
    value : object
        Each fit gets all of it, not just the entries of its training rows.

    Returns
    -------
    object
        A marker to use in place of the value in ``params``.

    Examples
    --------
    This X has as many columns as rows, so the starting coefficients would be taken for a value per
    row:

    {diabetes}
    >>> from sklearn.linear_model import SGDRegressor
    >>> params = {"coef_init": dcv.whole([0.0] * 10)}
    >>> result = dcv.evaluate(SGDRegressor(tol=None), X[:10], y[:10], params=params, n_jobs=1)
    >>> len(result.failures)
    0
    """
    return Whole(value)


@dataclass(frozen=True, eq=False)
class Params:
    """Holds keyword arguments for a fit or a scorer: those to slice by row, and the others."""

    per_row: Mapping[str, Any] = field(default_factory=dict)
    fixed: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, params: Mapping[str, Any] | None, n_samples: int) -> "Params":
        """Sort the arguments: one with ``n_samples`` rows is sliced, unless it is ``Whole``."""
        per_row, fixed = {}, {}
        for name, value in (params or {}).items():
            if isinstance(value, Whole):
                fixed[name] = value.value
            elif count_rows(rows := sliceable(value)) == n_samples and hasattr(rows, "__getitem__"):
                per_row[name] = rows
            else:
                fixed[name] = value
        return cls(per_row, fixed)

    def __bool__(self) -> bool:
        return bool(self.per_row or self.fixed)

    @property
    def names(self) -> list[str]:
        return [*self.per_row, *self.fixed]

    def for_rows(self, rows: IntArray) -> dict[str, Any]:
        """Return copies for these rows: a fit may write to an array or keep state in a callback."""
        sliced = {
            name: value[rows].argument() if isinstance(value, Queries) else take_rows(value, rows)
            for name, value in self.per_row.items()
        }
        # A sentinel has no state, and a copy of it would no longer be it.
        memo = {id(value): value for value in self.fixed.values() if type(value) is object}
        return {name: _copy_or_same(value, memo) for name, value in self.fixed.items()} | sliced


def _copy_or_same(value: Any, memo: dict[int, Any]) -> Any:
    try:
        return copy.deepcopy(value, memo)
    except Exception:  # such as an open file, or CatBoost's Pool
        return value


@dataclass(frozen=True, eq=False)
class Model:
    """Describes one candidate. Its ``estimator`` is only ever cloned, never fitted."""

    name: str
    estimator: Any
    params: Params = field(default_factory=Params)
    methods: tuple[str, ...] = RESPONSE_METHODS
    """The responses to keep, of those that the fitted model has."""
    metrics: tuple[Any, ...] | None = None
    """For a candidate of a nested search, the metrics that score it in place of the run's."""
    columns: tuple[int, ...] | None = None
    """The positions of the columns of X that the estimator is given, or None for all of them."""
    constant_columns: tuple[int, ...] = ()
    """The positions of columns that hold one value in all rows. Such a model is always refitted."""
    resources: Resources = ()
    """What each of its fits needs of a worker on the user's cluster."""

    def on_columns(self, columns: Iterable[int], name: str | None = None) -> "Model":
        """Return the candidate that sees only the columns of X at these positions."""
        self.check_has_features()
        return replace(self, name=name or self.name, columns=tuple(map(int, columns)))

    def check_has_features(self) -> None:
        """Raise a ValueError if the columns of X are samples to this model."""
        if self.is_pairwise:
            raise ValueError(
                f"{self.name} takes a precomputed kernel, whose columns are samples and cannot be "
                "selected. Use an estimator that computes its kernel from the features."
            )

    def own_columns(self, X: Any) -> Any:
        """Return a copy of this model's columns of X, or X itself if it takes them all."""
        if self.columns is None or X is None:
            return X
        return take_columns(X, np.array(self.columns, np.intp))

    @cached_property
    def is_pairwise(self) -> bool:
        """Tell whether X is a kernel or distance matrix, whose columns are samples too."""
        tags = _tags(self.estimator)
        return tags is not None and bool(tags.input_tags.pairwise)


def task_of(estimator: Any) -> Task:
    kind = getattr(_tags(estimator), "estimator_type", None)
    if kind == "classifier":
        return "classification"
    return "regression" if kind == "regressor" else "other"


def shared_task(estimators: Iterable[Any]) -> Task:
    """Return the task of a run. It is classification as soon as one model is a classifier."""
    tasks = {task_of(estimator) for estimator in estimators}
    if "classification" in tasks:
        return "classification"
    return "regression" if "regression" in tasks else "other"


def final_step(estimator: Any) -> Any:
    """Return the last step of a pipeline, however nested, or else the estimator itself."""
    while isinstance(estimator, Pipeline) and estimator.steps:
        estimator = estimator.steps[-1][1]
    return estimator


def fit_accepts(estimator: Any, argument: str) -> bool:
    """Tell whether an estimator's ``fit`` names this argument, or takes any keyword."""
    parameters = inspect.signature(estimator.fit).parameters
    return argument in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def sliding_step(estimator: Any) -> Any:
    """Return the final step if it is one of MNE's, which fit a model at each time point."""
    step = final_step(estimator)
    names = {(cls.__module__.partition(".")[0], cls.__name__) for cls in type(step).__mro__}
    return step if ("mne", "SlidingEstimator") in names else None


def has_response(estimator: Any, method: str) -> bool:
    """Tell whether the method can be called. A sliding estimator claims to have them all."""
    sliding = sliding_step(estimator)
    return hasattr(estimator, method) and (not sliding or hasattr(sliding.base_estimator, method))


def _tags(estimator: Any) -> Any:
    try:
        return get_tags(estimator)
    except AttributeError:  # it has fit, but does not derive from BaseEstimator
        return None
