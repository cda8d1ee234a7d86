"""Populations whose true risk is known, and learners light enough for thousands of runs."""

from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin


@dataclass(frozen=True)
class World:
    """y depends equally on each of some normal features. Classes are the sign of that y.

    Groups of 2 to 8 rows share half the variance of the features and of the noise. In a time
    series, both follow their last value with a correlation of 0.5.
    """

    is_classification: bool
    structure: str = "independent"
    n_features: int = 5
    signal: float = 1.5

    def draw(self, rng, n=60):
        """X, y and groups."""
        values, groups = rng.normal(size=(n, self.n_features + 1)), None
        if self.structure == "grouped":
            groups = np.repeat(np.arange(n), rng.integers(2, 9, n))[:n]
            values = (values + rng.normal(size=values.shape)[groups]) / np.sqrt(2)
        elif self.structure == "time series":
            values = lfilter([np.sqrt(0.75)], [1, -0.5], values, axis=0)
        X, noise = values[:, 1:], values[:, 0]
        y = self.signal * X.sum(axis=1) / np.sqrt(self.n_features) + noise
        return X, (y > 0).astype(int) if self.is_classification else y, groups

    def learner(self, method, columns=None):
        return (Classifier if self.is_classification else Regressor)(method, columns)


class _Learner(BaseEstimator):
    """Least squares, which is stable, or three nearest neighbours, which are not."""

    def __init__(self, method="linear", columns=None):
        self.method = method
        self.columns = columns

    def fit(self, X, y):
        self.X_, self.y_ = self._features(X), y
        if self.method == "linear":
            self.coef_ = np.linalg.solve(self.X_.T @ self.X_, self.X_.T @ y)
        return self

    def _features(self, X):
        return np.column_stack([np.ones(len(X)), X if self.columns is None else X[:, self.columns]])

    def _estimate(self, X):
        if self.method == "linear":
            return self._features(X) @ self.coef_
        nearest = np.argpartition(cdist(self._features(X), self.X_), 3, axis=1)[:, :3]
        return self.y_[nearest].mean(axis=1)


class Regressor(RegressorMixin, _Learner):
    def predict(self, X):
        return self._estimate(X)


class Classifier(ClassifierMixin, _Learner):
    def fit(self, X, y):
        self.classes_ = np.arange(2)
        return super().fit(X, y)

    def predict(self, X):
        return (self._estimate(X) > 0.5).astype(int)

    def predict_proba(self, X):
        positive = expit(4 * (self._estimate(X) - 0.5))
        return np.column_stack([1 - positive, positive])
