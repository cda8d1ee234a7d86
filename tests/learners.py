"""Estimators that misbehave or keep count on request, and the plain loop that is the oracle."""

import os
import time
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils import _safe_indexing


class Mean(RegressorMixin, BaseEstimator):
    """Predicts the mean of y. Its fit can sleep, be logged to a file, or fail.

    It fails when the value ``fail_without`` is absent from the first column of its training rows.
    """

    def __init__(self, seconds=0.0, fail_without=None, log=None):
        self.seconds = seconds
        self.fail_without = fail_without
        self.log = log

    def fit(self, X, y):
        if self.log:
            with Path(self.log).open("a") as log:
                log.write(f"{os.getpid()}\n")
        if self.fail_without is not None and self.fail_without not in np.asarray(X)[:, 0]:
            raise ArithmeticError(f"no row {self.fail_without}")
        time.sleep(self.seconds)
        self.mean_ = np.mean(y)
        return self

    def predict(self, X):
        return np.full(len(X), self.mean_)


def logged_fits(log):
    """The process id of each fit that was logged."""
    return [int(line) for line in Path(log).read_text().split()] if Path(log).exists() else []


def numbered_rows(n):
    """X and y in which row i holds i."""
    return np.arange(n, dtype=float)[:, None], np.arange(n, dtype=float)


def refit_loop(estimator, X, y, splits, method="predict"):
    """The responses on each split's test rows, one split after another."""
    responses = []
    for train, test in splits:
        fitted = clone(estimator).fit(_safe_indexing(X, train), _safe_indexing(y, train))
        responses.append(getattr(fitted, method)(_safe_indexing(X, test)))
    return np.concatenate(responses)
