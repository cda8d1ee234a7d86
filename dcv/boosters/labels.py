"""Lets classifiers that accept only the labels 0 to k-1 be fitted on the user's labels."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, is_classifier

from dcv.core.arrays import Array, IntArray
from dcv.core.dataset import Target
from dcv.core.model import final_step
from dcv.core.parts import is_from
from dcv.core.rows import dense


class EncodedLabels(ClassifierMixin, BaseEstimator):
    """Fits ``estimator``, in place, on label codes. Other attributes are the estimator's."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        self.classes_, codes = encode_labels(y)
        for name in [name for name in params if name.endswith("eval_set") and params[name]]:
            params[name] = [(rows, self._codes(labels)) for rows, labels in params[name]]
        self.estimator.fit(X, codes, **params)
        return self

    def predict(self, X: Any) -> Any:
        return self.classes_[self.estimator.predict(X)]

    def set_params(self, **params: Any) -> Self:
        self.estimator.set_params(**params)
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "estimator" not in vars(self):
            raise AttributeError(name)
        return getattr(self.estimator, name)

    def __getitem__(self, step: Any) -> Any:
        return self.estimator[step]

    def _codes(self, y: Any) -> IntArray:
        labels = dense(y).ravel()
        if not np.isin(labels, self.classes_).all():
            raise ValueError(f"eval_set has labels other than those in training, {self.classes_}.")
        return np.searchsorted(self.classes_, labels)


def encode_labels(y: Any) -> tuple[Array, IntArray]:
    """Return the sorted labels, and each sample's position among them."""
    return np.unique(dense(y).ravel(), return_inverse=True)


def accepting_labels(estimator: Any, y: Any) -> Any:
    """Return the estimator, wrapped in ``EncodedLabels`` if it would refuse these labels."""
    if y is None or not _needs_codes(estimator):
        return estimator
    labels = dense(y)
    if labels.size != len(labels):
        return estimator
    classes = np.unique(labels)
    are_codes = classes.dtype.kind in "biuf" and np.array_equal(classes, np.arange(len(classes)))
    return estimator if are_codes else EncodedLabels(estimator)


def restore_booleans(predicted: Array, target: Target) -> Array:
    """Turn 0 and 1 back into booleans, since XGBoost answers in numbers where y was boolean."""
    is_bool = target.has_classes and target.values.dtype == bool and predicted.dtype.kind == "i"
    return predicted.astype(bool) if is_bool and np.isin(predicted, (0, 1)).all() else predicted


def _needs_codes(estimator: Any) -> bool:
    """Tell whether a model needs codes. A search does not: its scorers must see the labels."""
    last = final_step(estimator)
    return is_from(last, ("xgboost",)) and bool(is_classifier(last))
