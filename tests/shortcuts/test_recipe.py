"""The family in the package's docstring works as it is written."""

from textwrap import dedent

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

import dcv
from dcv import shortcuts
from dcv.shortcuts import registry


class MeanRegressor(RegressorMixin, BaseEstimator):
    def __init__(self, copy=True):
        self.copy = copy

    def fit(self, X, y):
        self.mean_ = np.mean(y)
        return self

    def predict(self, X):
        return np.full(len(X), self.mean_)


def test_the_recipe_for_a_family_gives_a_shortcut(X, y_real, monkeypatch):
    code = shortcuts.__doc__.partition("::\n")[2].partition("   List every")[0]
    module = {"MeanRegressor": MeanRegressor}
    exec(dedent(code), module)
    monkeypatch.setattr(registry, "_entries", lambda _: [module["FAMILY"]])
    result = dcv.evaluate(MeanRegressor(), X, y_real, cv="loo", n_jobs=1)
    assert result.work["shortcut"].item() == len(X)
    np.testing.assert_allclose(result.oof(), (y_real.sum() - y_real) / (len(X) - 1))
