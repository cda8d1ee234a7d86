"""A simple model is cloned and validated only for its first fits, and nothing else changes."""

import numpy as np
import pytest
from sklearn import get_config
from sklearn import model_selection as ms
from sklearn.base import BaseEstimator
from sklearn.ensemble import BaggingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge, SGDRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler

import dcv
from dcv.fitting import cloning

HERE = {"cv": 6, "n_jobs": 1, "shortcuts": "off", "random_state": 0}


class Own(Ridge):
    pass


def counting(monkeypatch, kind):
    """Return a list that grows with each validation of the parameters of this kind of estimator."""
    calls, validate = [], BaseEstimator._validate_params
    monkeypatch.setattr(kind, "_validate_params", lambda self: calls.append(validate(self)))
    return calls


@pytest.mark.parametrize(
    "model", [SGDRegressor(), make_pipeline(MinMaxScaler(), "passthrough", SGDRegressor())]
)
@pytest.mark.filterwarnings("ignore:Maximum number")
def test_a_simple_model_gives_the_same_without_them(model, X, y_real, monkeypatch):
    calls = counting(monkeypatch, SGDRegressor)
    found = dcv.evaluate(model, X, y_real, keep_models=True, **HERE)
    assert len(calls) == 2
    assert not get_config()["skip_parameter_validation"]
    monkeypatch.setattr(cloning, "_is_simple", lambda _: False)
    np.testing.assert_array_equal(found.oof(), dcv.evaluate(model, X, y_real, **HERE).oof())
    assert len(calls) == 2 + 6


@pytest.mark.parametrize(
    "model",
    [
        Own(),
        make_pipeline(FunctionTransformer(lambda X: X), Ridge()),
        make_pipeline(FrozenEstimator(MinMaxScaler().fit(np.eye(3))), Ridge()),
        make_pipeline(MinMaxScaler().set_output(transform="pandas"), Ridge()),
        make_pipeline(MinMaxScaler(), BaggingRegressor(Ridge(), n_estimators=1)),
    ],
)
def test_any_other_is_validated_for_each_fit(model, X, y_real, monkeypatch):
    calls = counting(monkeypatch, Ridge)
    dcv.evaluate(model, X, y_real, **HERE)
    assert len(calls) == 6


@pytest.mark.filterwarnings("ignore")
def test_a_search_rejects_its_invalid_candidate_on_every_split(X, y_real):
    search = ms.GridSearchCV(Ridge(), {"alpha": [-0.01, 1000]}, cv=2)
    fitted = dcv.cross_validate(search, X, y_real, cv=5, n_jobs=1, return_estimator=True)
    assert [each.best_params_["alpha"] for each in fitted["estimator"]] == [1000] * 5
