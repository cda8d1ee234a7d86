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

    Groups of 2 to 8 rows, or sites of 15, share half the variance of the features and of the
    noise. In a time series, both follow their last value with a correlation of 0.5. Heavy-tailed
    noise is Student's t with 3 degrees of freedom. A rare class is the top eighth or so of y.
    """

    is_classification: bool
    structure: str = "independent"
    n_features: int = 5
    signal: float = 1.5
    n_rows: int = 60

    def draw(self, rng, n=None):
        """X, y and groups."""
        n = n or self.n_rows
        values, groups = rng.normal(size=(n, self.n_features + 1)), None
        if self.structure in ("grouped", "four sites"):
            sizes = rng.integers(2, 9, n) if self.structure == "grouped" else 15
            groups = np.repeat(np.arange(n), sizes)[:n]
            values = (values + rng.normal(size=values.shape)[groups]) / np.sqrt(2)
        elif self.structure == "time series":
            values = lfilter([np.sqrt(0.75)], [1, -0.5], values, axis=0)
        elif self.structure == "heavy tails":
            values[:, 0] = rng.standard_t(3, n)
        X, noise = values[:, 1:], values[:, 0]
        y = self.signal * X.sum(axis=1) / np.sqrt(self.n_features) + noise
        if not self.is_classification:
            return X, y, groups
        classes = (y > (2 if self.structure == "rare class" else 0)).astype(int)
        # With fewer than two of a class there is nothing to cross-validate.
        return (X, classes, groups) if classes.sum() > 1 else self.draw(rng, n)

    def learner(self, method, columns=None):
        return (Classifier if self.is_classification else Regressor)(method, columns)


class _Learner(BaseEstimator):
    """Least squares, which is stable, or three nearest neighbours, which are not."""

    def __init__(self, method="linear", columns=None):
        self.method = method
        self.columns = columns

    def get_params(self, deep=True):
        # Inspecting the signature, as the inherited one does, takes longer than a fit.
        return {"method": self.method, "columns": self.columns}

    def __sklearn_clone__(self):
        return type(self)(self.method, self.columns)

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
