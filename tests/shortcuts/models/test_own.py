"""A shortcut that an estimator brings along."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, RegressorMixin

import dcv


def mean_with(flaw):
    """Make the class here, so that it reaches a worker by value, as a script's would."""

    class Mean(RegressorMixin, BaseEstimator):
        def fit(self, X, y):
            self.mean_ = np.mean(y)
            return self

        def predict(self, X):
            return np.full(len(X), self.mean_)

        def __dcv_shortcut__(self, X, y):
            def respond(left_out):
                means = (y.sum() - y[left_out].sum(axis=1)) / (len(y) - left_out.shape[1])
                return {"predict": means[:, None] + np.where(left_out == 20, flaw, 0)}

            return respond

    return Mean()


def test_it_runs_wherever_the_estimator_does(X, y_real, place):
    result = dcv.evaluate(mean_with(np.nan), X, y_real, cv="loo", **place)
    assert result.work[["shortcut", "fitted"]].to_numpy().tolist() == [[59, 1]]
    assert_allclose(result.oof(), (y_real.sum() - y_real) / 59)


def test_the_check_finds_what_the_audit_misses(X, y_real):
    assert dcv.check_shortcut(mean_with(0), X, y_real, cv=10) == 1
    assert dcv.check_shortcut(mean_with(np.nan), X, y_real) == 59 / 60
    with pytest.raises(AssertionError, match="prediction are different"):
        dcv.check_shortcut(mean_with(1e-6), X, y_real)


def test_a_subclass_does_not_inherit_it(X, y_real):
    class Other(type(mean_with(0))):
        pass

    with pytest.raises(AssertionError, match="none is known for Other"):
        dcv.check_shortcut(Other(), X, y_real)
