"""Boosting that stops early, on validation rows that come out of its own training rows."""

import math
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import GroupShuffleSplit, ShuffleSplit, StratifiedShuffleSplit
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from dcv.core.arrays import Array, IntArray
from dcv.core.errors import check_choice
from dcv.core.model import Params
from dcv.core.rows import dense, sliceable, take_rows
from dcv.core.splits import Splits
from dcv.fitting.boosters import Rows, stopper_for
from dcv.fitting.cloning import is_from, walk


def _booster_has(method: str) -> Any:
    return available_if(lambda self: hasattr(self.estimator, method))


class EarlyStopping(MetaEstimatorMixin, BaseEstimator):
    """Stops a booster when it no longer improves on rows held out of its training data.

    Parameters
    ----------
    estimator : LightGBM, XGBoost or HistGradientBoosting model, or a Pipeline that ends in one
        The pipeline's other steps learn from the remaining rows alone, and then transform the
        validation rows. The booster's number of rounds is the most that it may use.
    validation_fraction : float
        The share of the rows, or of the groups, to hold out.
    patience : int
        How many rounds without improvement end the fit.
    hold_out : {"auto", "random", "groups", "time"}
        "random" is stratified for classifiers, and "time" holds out the last rows. "auto" follows
        the splits of ``evaluate``; elsewhere it goes by groups if ``fit`` is given any.
    random_state : int, optional
        Seeds the choice of validation rows.

    Attributes
    ----------
    estimator_ : estimator
        The fitted booster or pipeline.
    best_iteration_ : int
        The number of rounds at which validation was best. HistGradientBoosting keeps the rounds
        after it; the others predict without them.
    """

    _splits_by_group = True
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    def __init__(
        self,
        estimator: Any,
        *,
        validation_fraction: float = 0.1,
        patience: int = 20,
        hold_out: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.validation_fraction = validation_fraction
        self.patience = patience
        self.hold_out = hold_out
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any, *, groups: Any = None, sample_weight: Any = None, **params: Any
    ) -> Self:
        """``sample_weight`` goes to the booster; ``params`` to the estimator, as it names them."""
        self._check_parameters(params)
        X, labels = sliceable(X), dense(y)
        labels = labels.ravel() if labels.size == len(labels) else labels
        train, valid = self._divided(labels, groups)
        weights = None if sample_weight is None else np.asarray(sample_weight)
        parts = [
            Rows(take_rows(X, rows), labels[rows], take_rows(weights, rows))
            for rows in (train, valid)
        ]
        self.estimator_ = clone(self.estimator)
        given = Params.of(params, len(labels)).for_rows(train)
        self.best_iteration_ = self._fit_through(self.estimator_, parts[0], parts[1], given)
        return self

    def predict(self, X: Any) -> Any:
        """The booster's predictions."""
        predicted = self._fitted().predict(X)
        return self.classes_[predicted] if self._is_encoded else predicted

    @_booster_has("predict_proba")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        """The booster's probabilities."""
        return self._fitted().predict_proba(X)

    @_booster_has("decision_function")  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Any:
        """The booster's decision values."""
        return self._fitted().decision_function(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy or r2."""
        metric = accuracy_score if is_classifier(self) else r2_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))

    @property
    def n_features_in_(self) -> int:
        return int(self._fitted().n_features_in_)

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.estimator)

    def _fitted(self) -> Any:
        check_is_fitted(self)
        return self.estimator_

    def _check_parameters(self, params: dict[str, Any]) -> None:
        check_choice("hold_out", self.hold_out, ("auto", "random", "groups", "time"))
        fraction: object = self.validation_fraction
        if not (isinstance(fraction, Real) and 0 < float(fraction) < 1):
            raise ValueError(f"validation_fraction must be between 0 and 1; got {fraction!r}.")
        patience: object = self.patience
        if not (isinstance(patience, Integral) and int(patience) > 0):
            raise ValueError(f"patience must be a positive number of rounds; got {patience!r}.")
        if own := [key for key in params if key.endswith(("eval_set", "eval_X", "X_val"))]:
            raise ValueError(f"EarlyStopping chooses the validation rows; leave out {own[0]}.")

    def _divided(self, labels: Array, groups: Any) -> tuple[IntArray, IntArray]:
        rows, size = np.arange(len(labels)), math.ceil(len(labels) * self.validation_fraction)
        if self.hold_out == "time":
            return rows[:-size], rows[-size:]
        if self.hold_out == "groups" or (self.hold_out == "auto" and groups is not None):
            kind = GroupShuffleSplit
        else:
            groups = None
            can_stratify = is_classifier(self) and _can_stratify(labels, size)
            kind = StratifiedShuffleSplit if can_stratify else ShuffleSplit
        splitter = kind(1, test_size=self.validation_fraction, random_state=self.random_state)
        train, valid = next(splitter.split(rows, labels, groups))
        return train, valid

    def _fit_through(self, estimator: Any, train: Rows, valid: Rows, params: dict[str, Any]) -> int:
        if type(estimator) is not Pipeline:
            return self._fit_booster(estimator, train, valid, params)
        name, last = estimator.steps[-1]
        own = [key for key in params if key.startswith(f"{name}__")]
        inner = {key.removeprefix(f"{name}__"): params.pop(key) for key in own}
        head = Pipeline([*estimator.steps[:-1], (name, "passthrough")], memory=estimator.memory)
        train = replace(train, X=head.fit_transform(train.X, train.y, **params))
        estimator.steps[:-1] = head.steps[:-1]
        return self._fit_through(last, train, replace(valid, X=head.transform(valid.X)), inner)

    def _fit_booster(self, booster: Any, train: Rows, valid: Rows, params: dict[str, Any]) -> int:
        stopper = stopper_for(booster)
        if "sample_weight" in params:
            raise ValueError("Pass sample_weight without a step's name, so that it can be split.")
        self._is_encoded = False
        if is_classifier(booster) and train.y.ndim == 1:
            self.classes_ = np.unique(train.y)
            valid = _rows_of(valid, np.flatnonzero(np.isin(valid.y, self.classes_)))
            # XGBoost takes only codes, and LightGBM takes validation labels for codes.
            self._is_encoded = is_from(booster, ("lightgbm", "xgboost"))
        if self._is_encoded:
            _encode_class_weights(booster, self.classes_)
            train, valid = (
                replace(r, y=np.searchsorted(self.classes_, r.y)) for r in (train, valid)
            )
        return stopper(booster, train, valid, self.patience, params)


def follow_time_order(estimators: Iterable[Any], splits: Splits) -> None:
    """Have the wrappers in these estimators hold out their last rows, if the splits do."""
    for _, part in walk(list(estimators)):
        if isinstance(part, EarlyStopping) and part.hold_out == "auto" and splits.is_time_ordered:
            part.hold_out = "time"


def _encode_class_weights(booster: Any, classes: Array) -> None:
    if isinstance(weights := getattr(booster, "class_weight", None), dict):
        booster.class_weight = {code: weights.get(label, 1) for code, label in enumerate(classes)}


def _can_stratify(labels: Array, held_out: int) -> bool:
    counts = np.unique(labels, return_counts=True)[1]
    sides = min(held_out, len(labels) - held_out)
    return labels.ndim == 1 and bool(counts.min() > 1) and len(counts) <= sides


def _rows_of(part: Rows, rows: IntArray) -> Rows:
    if not len(rows):
        raise ValueError("The validation rows have no class in common with the training rows.")
    return Rows(take_rows(part.X, rows), part.y[rows], take_rows(part.sample_weight, rows))
