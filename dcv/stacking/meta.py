"""Fits a meta-model on the base models' responses, and builds its input afterwards."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import is_classifier, is_regressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import Pipeline

from dcv.boosters.labels import accepting_labels
from dcv.core.arrays import Array
from dcv.core.model import RESPONSE_METHODS, Params, fit_accepts
from dcv.core.remote import on_driver
from dcv.core.rows import names_of_columns, take_rows
from dcv.fitting.cloning import SeededCloner
from dcv.inner_splits import InnerSplits, wants_groups
from dcv.stacking.features import Column, beside, column_names
from dcv.stacking.weights import MetaTarget, WeightedMean, Weighting, one_entry_each


@dataclass(frozen=True, eq=False)
class MetaModel:
    """A fitted meta-model, with the responses of the base models that it reads."""

    estimator: Any
    columns: Sequence[Column]
    passthrough: bool = False
    names: Sequence[str] = ()
    """The names of its input columns, apart from those that are passed through."""
    weights: pd.Series | None = None
    """Every base model's weight by name, if the meta-model is a weighted mean."""
    passed: Sequence[Any] = ()
    """The names of the columns that are passed through, if X had named columns."""

    @property
    def methods(self) -> list[str]:
        return [method for method in RESPONSE_METHODS if hasattr(self.estimator, method)]

    def features(self, responses: Mapping[str, Any], X: Any = None) -> Any:
        """Build the meta-model's input from responses by model, and from the same rows of X."""
        if self.passed and names_of_columns(X) not in (None, list(self.passed)):
            raise ValueError(
                "With passthrough, X must have the columns that the stack was fitted on, in "
                "their order: pass X[X_train.columns]."
            )
        is_mean = self.weights is not None
        matrix = np.hstack(_blocks(self.columns, responses, is_mean))
        return beside(matrix, self.names, X) if self.passthrough else matrix


@dataclass(frozen=True, eq=False)
class MetaModelSpec:
    """An unfitted meta-model, with the settings of its fit."""

    estimator: Any
    is_classifier: bool
    passthrough: bool = False
    seed: int = 0
    params: Params = field(default_factory=Params)

    def __post_init__(self) -> None:
        kind = "classifier" if self.is_classifier else "regressor"
        if self.is_mean and self.passthrough:
            raise ValueError(
                f"{self.estimator} only weighs the base models, so it cannot use passthrough. "
                f"Pass a {kind} as final_estimator."
            )
        is_kind = is_classifier if self.is_classifier else is_regressor
        if not self.is_mean and not (hasattr(self.estimator, "fit") and is_kind(self.estimator)):
            raise ValueError(
                f"'final_estimator' parameter should be a {kind}. Got {self.estimator}"
            )

    @property
    def is_mean(self) -> bool:
        return isinstance(self.estimator, Weighting)

    @property
    def methods(self) -> tuple[str, ...]:
        """The response methods that it can read from a base model, best first."""
        if not self.is_classifier:
            return ("predict",)
        decisions = () if self.is_mean else ("decision_function",)
        return ("predict_proba", *decisions, "predict")

    def fit(
        self,
        columns: Sequence[Column],
        responses: Mapping[str, Any],
        truth: MetaTarget,
        X: Any = None,
    ) -> MetaModel:
        """Fit a copy. ``responses`` has a row for each of ``truth.samples``; ``X`` has all rows."""
        if truth.repeats_samples and not (self.is_mean or _weighs_exactly(self.estimator)):
            entries = one_entry_each(truth.samples)
            responses = {name: response[entries] for name, response in responses.items()}
            truth = replace(truth, samples=truth.samples[entries])
        blocks = _blocks(columns, responses, self.is_mean)
        widths = [block.shape[1] for block in blocks]
        if self.is_mean:
            weights = self.estimator._weigh(_stacked(columns, blocks), truth)
            return weighted_mean(columns, weights, widths[0], truth.classes)
        names = column_names(columns, widths, self.is_classifier)
        X = on_driver(X, "passthrough") if self.passthrough else X
        rows = take_rows(X, truth.samples) if self.passthrough else None
        passed = names_of_columns(rows) or []
        meta = MetaModel(None, columns, self.passthrough, names, passed=passed)
        return replace(meta, estimator=self._fitted(meta.features(responses, rows), truth))

    def _fitted(self, features: Any, truth: MetaTarget) -> Any:
        """Fit a seeded copy of a meta-model that is an estimator, with weights, groups and time."""
        y = truth.target.values[truth.samples]
        params = self.params.for_rows(truth.samples)
        if truth.sample_weight is not None or truth.repeats_samples:
            params[weight_argument(type(self.estimator).__name__, self.estimator)] = (
                truth.row_weights
            )
        groups, time = (take_rows(each, truth.samples) for each in (truth.groups, truth.time))
        if groups is None and truth.repeats_samples:
            groups = truth.samples  # so that inner folds keep a sample's entries together
        inner = InnerSplits(self.estimator, groups, time)
        params = inner.params() | params
        fresh = inner.bind(SeededCloner(self.estimator).fresh(self.seed, -1), np.arange(len(y)))
        estimator = accepting_labels(fresh, y)
        try:
            estimator.fit(features, y, **params)
        except ValueError as error:
            if self.passthrough:
                error.add_note(
                    f"With passthrough, the meta-model, {type(estimator).__name__}, also reads X. "
                    "If X has text or missing values, pass a final_estimator that takes them, "
                    "such as a pipeline that encodes and imputes, or leave passthrough off."
                )
            raise
        return estimator


def default_estimator(is_classifier: bool) -> Any:
    """Return scikit-learn's default meta-model."""
    return LogisticRegression() if is_classifier else RidgeCV()


def weight_argument(name: str, estimator: Any) -> str:
    """Return the argument of ``fit`` by which sample weights reach an estimator's last step."""
    is_routed = get_config()["enable_metadata_routing"]
    if isinstance(estimator, Pipeline) and not is_routed:
        return f"{estimator.steps[-1][0]}__{weight_argument(name, estimator.steps[-1][1])}"
    is_search = hasattr(estimator, "param_grid") or hasattr(estimator, "param_distributions")
    if is_search and not is_routed:
        return weight_argument(name, estimator.estimator)
    if not fit_accepts(estimator, "sample_weight"):
        raise TypeError(f"Underlying estimator {name} does not support sample weights.")
    return "sample_weight"


def _weighs_exactly(estimator: Any) -> bool:
    """Tell whether k rows of weight 1/k count to this estimator as one row.

    That holds for most linear models. Others count rows, sample them, or split them in a way that
    cannot keep a sample's rows together.
    """
    if not type(estimator).__module__.startswith("sklearn.linear_model."):
        return False
    params = estimator.get_params()
    return (
        fit_accepts(estimator, "sample_weight")
        and not params.keys() & {"validation_fraction", "min_samples"}
        and ("cv" not in params or wants_groups(estimator))
    )


def _blocks(columns: Sequence[Column], responses: Mapping[str, Any], is_mean: bool) -> list[Array]:
    """Lay out each base model's response as columns, shape (n_rows, width) for each."""
    lay_out = Column.for_weights if is_mean else Column.for_estimator
    return [lay_out(column, responses[column.name]) for column in columns]


def _stacked(columns: Sequence[Column], blocks: Sequence[Array]) -> Array:
    """Return the blocks as (n_models, n_rows, width), having checked that they are finite."""
    for column, block in zip(columns, blocks, strict=True):
        if not np.isfinite(block).all():
            raise ValueError(
                f"Model {column.name!r} predicted NaN or infinity; leave it out of the stack."
            )
    return np.array(blocks, dtype=np.float64)


def weighted_mean(
    columns: Sequence[Column], weights: Array, width: int, classes: list[Array] | None
) -> MetaModel:
    """Return the meta-model of these weights. Each base model gives it ``width`` columns."""
    kept = [column for column, weight in zip(columns, weights, strict=True) if weight]
    names = column_names(kept, [width] * len(kept), classes is not None)
    index = pd.Index([column.name for column in columns], name="model")
    mean = WeightedMean(weights[weights > 0], classes)
    return MetaModel(mean, kept, False, names, pd.Series(weights, index, name="weight"))
