"""Runs whose predictions are chosen by the test."""

import copy
from dataclasses import replace

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

import dcv
from dcv.results.result import contents_of


class Says(RegressorMixin, BaseEstimator):
    """Gives row i the i-th answer, whatever it learnt. Its fit fails without row ``needs``."""

    def __init__(self, answers=(), needs=None):
        self.answers = answers
        self.needs = needs

    def fit(self, X, y):
        if self.needs is not None and self.needs not in X[:, 0]:
            raise ArithmeticError(f"no row {self.needs}")
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        return np.asarray(self.answers)[X[:, 0]]


class Believes(ClassifierMixin, BaseEstimator):
    """Gives row i the i-th probability of the second class."""

    def __init__(self, answers=(), threshold=0.5):
        self.answers = answers
        self.threshold = threshold

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        second = np.asarray(self.answers)[X[:, 0]]
        return np.column_stack([1 - second, second])

    def predict(self, X):
        return self.classes_[(self.predict_proba(X)[:, 1] > self.threshold).astype(int)]


def run(models, y, **options):
    return dcv.evaluate(models, np.arange(len(y))[:, None], y, n_jobs=1, **options)


def noisy(y, scale, seed):
    return y + scale * np.random.default_rng(seed).normal(size=np.shape(y))


def beliefs(is_second, skill, seed):
    return 1 / (1 + np.exp(-noisy(skill * (2.0 * is_second - 1), 1, seed)))


def interrupted(result, **done):
    """As if it were loaded from a run in which each model got only to these splits."""
    contents = contents_of(result)
    records = copy.deepcopy(dict(contents.records))
    for name, positions in done.items():
        is_waiting = ~np.isin(np.arange(len(contents.splits)), positions)
        records[name].origins[is_waiting] = 0
        for scores in records[name].scores.values():
            scores[is_waiting] = np.nan
    return dcv.Result(replace(contents, records=records, inputs=None))
