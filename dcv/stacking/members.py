"""Wrappers that make a result's fitted models usable as one estimator.

``MeanOfSplits`` stands in for a refit, by averaging the models that a run kept. ``OnPart`` is for a
combined result, whose runs (its parts) may each have had their own X: it picks the model's features
from what ``predict`` is given.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import combinations
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if

from dcv.core.arrays import Array
from dcv.core.dataset import Target
from dcv.core.model import Model, has_response
from dcv.core.rows import own_copy, row_hashes
from dcv.fitting.responses import respond, tallies
from dcv.results.contents import ResultContents, RunInputs
from dcv.results.oof import winners
from dcv.scoring.predictions import as_estimator_returns

Reads = Literal["all", "columns", "dict"]
"""What ``predict`` takes besides a dict of X by part.

"all": one X, since all parts had the same. "columns": a frame with every part's columns. "dict":
nothing else.
"""


def _inner_has(method: str) -> Callable[[Any], bool]:
    """Return the check for ``available_if`` that all the wrapped models have this method."""
    return lambda wrapper: all(has_response(model, method) for model in wrapper._inner)


class _Wrapper(MetaEstimatorMixin, BaseEstimator):
    """Has the response methods and the tags of the models inside it."""

    @property
    def _inner(self) -> Sequence[Any]:
        raise NotImplementedError

    def _respond(self, method: str, X: Any) -> Any:
        raise NotImplementedError

    def predict(self, X: Any) -> Any:
        return self._respond("predict", X)

    @available_if(_inner_has("predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        return self._respond("predict_proba", X)

    @available_if(_inner_has("decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Any:
        return self._respond("decision_function", X)

    def __sklearn_tags__(self) -> Any:
        return get_tags(self._inner[0])


class MeanOfSplits(_Wrapper):
    """Averages the responses of the splits' fitted models. It cannot be fitted again.

    It predicts the class of the highest mean probability if ``by_probability``, and else the
    majority vote. ``labels`` holds every class, with a column for each output; None for regression.
    """

    n_outputs = 1  # of a regressor; pickles from 0.2.0 lack it

    def __init__(
        self,
        estimators: Sequence[Any],
        labels: Array | None,
        by_probability: bool,
        n_outputs: int = 1,
    ) -> None:
        self.estimators, self.labels, self.by_probability = estimators, labels, by_probability
        self.n_outputs = n_outputs

    @classmethod
    def of(cls, contents: ResultContents, model: Model) -> Self:
        target, responses = contents.target, contents.predictions(model.name).responses
        fitted = _kept_models(contents, model)
        if not target.has_classes:
            return cls(fitted, None, False, responses.get("predict", target.values)[:1].size)
        # A few rows that hold every class stand for y, which would take room in a pickle.
        most = max(map(len, target.classes_by_output))
        labels = np.column_stack([np.resize(known, most) for known in target.classes_by_output])
        # A model with a threshold of its own does not predict its likeliest class.
        proba = responses.get("predict_proba") if target.is_single_label else None
        is_likeliest = proba is not None and np.array_equal(
            likeliest := target.classes[proba.argmax(axis=-1)], responses.get("predict", likeliest)
        )
        return cls(fitted, labels, is_likeliest)

    @property
    def classes_(self) -> Any:
        if self.labels is None:
            raise AttributeError("A regressor has no classes_.")
        return self._target.classes

    @property
    def n_features_in_(self) -> Any:
        return self.estimators[0].n_features_in_

    @property
    def feature_names_in_(self) -> Any:
        return self.estimators[0].feature_names_in_

    @property
    def _inner(self) -> Sequence[Any]:
        return self.estimators

    @property
    def _target(self) -> Target:
        return Target(self.labels, "regression" if self.labels is None else "classification")

    def _respond(self, method: str, X: Any) -> Any:
        target = self._target
        if method == "predict" and self.by_probability:
            return target.classes[self._respond("predict_proba", X).argmax(axis=-1)]
        each = (respond(model, [method], own_copy(X), target) for model in self.estimators)
        mean = reduce(operator.add, (tallies(one, target)[method] for one in each)).mean
        if method == "predict" and target.has_classes:
            labels = winners(mean, target)
            return labels[:, 0] if labels.shape[1:] == (1,) else labels
        return as_estimator_returns(mean, target)


def _kept_models(contents: ResultContents, model: Model) -> list[Any]:
    """Return the model as fitted on each split that succeeded, in the order of the splits."""
    fitted = contents.kept_models(model.name)
    if model.is_pairwise:
        raise ValueError(
            f"Each kept model of {model.name!r} reads a kernel with columns for its own training "
            "rows, so they cannot be given one X. Refit the model instead."
        )
    return [fitted[number] for number in sorted(fitted)]


class OnPart(_Wrapper):
    """Gives a model of a combined result the features of its own run. It is fitted in place."""

    def __init__(self, estimator: Any, part: Any, columns: list[Any] | None, reads: Reads) -> None:
        self.estimator, self.part, self.columns, self.reads = estimator, part, columns, reads

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        self.estimator.fit(self.features(X), y, **params)
        return self

    def features(self, X: Any) -> Any:
        """Pick this part's features from a dict by part, or from a frame with every column."""
        if isinstance(X, dict):
            if self.part not in X:
                raise ValueError(f"X has no entry for the part {self.part!r}; it has {list(X)}.")
            X = X[self.part]
        elif self.reads == "dict" or (self.reads == "columns" and not hasattr(X, "columns")):
            frame = "a frame with every part's columns, or " * (self.reads == "columns")
            raise ValueError(
                f"These models read different features. Pass {frame}a dict with each part's X, "
                f"as in {{{self.part!r}: X, ...}}.{_WHY_NO_FRAME * (not frame)}"
            )
        if self.columns is None or not hasattr(X, "columns"):
            return X
        if missing := [column for column in self.columns if column not in X.columns]:
            raise ValueError(f"X lacks the column {missing[0]!r}, of the part {self.part!r}.")
        return X[self.columns]

    @property
    def classes_(self) -> Any:
        return self.estimator.classes_

    @property
    def _inner(self) -> Sequence[Any]:
        return [self.estimator]

    def _respond(self, method: str, X: Any) -> Any:
        return getattr(self.estimator, method)(self.features(X))


_WHY_NO_FRAME = (
    " One frame will do only if every part is a frame, and columns of the same name are the same."
)


class PartFinder:
    """Wraps the models of a combined result so that each finds its own part's features."""

    def __init__(self, contents: ResultContents) -> None:
        self._inputs = {m.name: part for part in contents.parts for m in part.workload.models}
        self.reads = _reads([part.workload.data.X for part in contents.parts])

    def wrap(self, name: str, estimator: Any) -> Any:
        """Return the estimator, wrapped if its model is of a combined result."""
        if name not in self._inputs:
            return estimator
        part: RunInputs = self._inputs[name]
        return OnPart(estimator, part.name, _columns_of(part.workload.data.X), self.reads)


def _reads(tables: Sequence[Any]) -> Reads:
    """Decide which kind of input can serve parts that had these X."""
    if all(_are_equal(tables[0], other) for other in tables[1:]):
        return "all"
    if any(_columns_of(table) is None for table in tables):
        return "dict"
    # With raw and scaled values under one name, a single frame would feed one part wrong numbers.
    shared = ((a[c], b[c]) for a, b in combinations(tables, 2) for c in a.columns if c in b.columns)
    return "columns" if all(_are_equal(*pair) for pair in shared) else "dict"


def _columns_of(X: Any) -> list[Any] | None:
    """Return a frame's column names, or None if X is no frame or repeats a name."""
    columns = list(X.columns) if hasattr(X, "columns") and hasattr(X, "dtypes") else []
    return columns if columns and len(set(columns)) == len(columns) else None


def _are_equal(a: Any, b: Any) -> bool:
    if a is b:
        return True
    forms = [(type(X), getattr(X, "shape", None), _columns_of(X)) for X in (a, b)]
    return forms[0] == forms[1] and np.array_equal(row_hashes(a), row_hashes(b))
