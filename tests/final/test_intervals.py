"""Prediction intervals equal the definition of CV+, computed from a plain refit loop."""

import math
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import KFold, LeaveOneOut, TimeSeriesSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import dcv

rng = np.random.default_rng(0)
X, new = (rng.normal(5, [1, 10, 0.1], size=(n, 3)) for n in (50, 7))
y = X[:, 0] + rng.normal(size=50)


def by_definition(model, X, y, new, cv, level=0.9, **params):
    lows, highs = [], []
    for train, test in cv.split(X):
        fitted = clone(model).fit(X[train], y[train], **{k: v[train] for k, v in params.items()})
        errors, centre = np.abs(y[test] - fitted.predict(X[test])), fitted.predict(new)
        lows += [centre - error for error in errors]
        highs += [centre + error for error in errors]
    rank = math.ceil(round(level * (len(y) + 1), 9))
    return np.stack([np.sort(lows, axis=0)[-rank], np.sort(highs, axis=0)[rank - 1]], axis=-1)


@pytest.mark.parametrize(("n", "level"), [(50, 0.9), (49, 0.9), (50, 0.5), (6000, 0.95)])
def test_cv_plus(n, level):
    X, model = rng.normal(5, size=(n, 3)), DecisionTreeRegressor(max_depth=3, random_state=0)
    y = X[:, 0] + rng.normal(size=n)
    final = dcv.finalize(dcv.evaluate(model, X, y, keep_models=True, n_jobs=1))
    assert_allclose(final.predict(new), clone(model).fit(X, y).predict(new))
    expected = by_definition(model, X, y, new, KFold(), level)
    assert_allclose(pickle.loads(pickle.dumps(final)).predict_interval(new, level), expected)


LONE = np.column_stack([X, np.arange(50) == 3])  # without row 3 its last column is constant
WIDE = rng.normal(size=(57, 70))


@pytest.mark.parametrize(
    ("model", "X", "y", "new"),
    [
        (Ridge(3.0), X, y, new),
        (LinearRegression(fit_intercept=False), X, y, new),
        (make_pipeline(StandardScaler(), Ridge(30.0)), X, y, new),
        (make_pipeline(StandardScaler(), Ridge(30.0, fit_intercept=False)), X, y, new),
        (make_pipeline(PolynomialFeatures(), StandardScaler(), Ridge()), X, y, new),
        (make_pipeline(StandardScaler(), Ridge()), LONE, y, np.c_[new, np.ones(7)]),
        (make_pipeline(StandardScaler(), Ridge(5.0)), WIDE[:50], y, WIDE[50:]),
        (Ridge(), X, np.c_[y, y**2], new),
    ],
)
def test_jackknife_plus_needs_no_kept_model(model, X, y, new, monkeypatch):
    expected = by_definition(model, X, y, new, LeaveOneOut())
    result = dcv.evaluate(model, X, y, cv="loo", n_jobs=1)
    kind, fits = type(model[-1] if hasattr(model, "steps") else model), []
    monkeypatch.setattr(kind, "fit", lambda *a, fit=kind.fit: fits.append(1) or fit(*a))
    final = dcv.finalize(result)
    assert len(fits) <= 6
    assert_allclose(pickle.loads(pickle.dumps(final)).predict_interval(new), expected, rtol=1e-7)


def test_jackknife_plus_with_weights_and_named_columns():
    weights, names = rng.uniform(0.5, 2, 50), ["a", "b", "c"]
    table, params = pd.DataFrame(X, columns=names), {"sample_weight": weights}
    final = dcv.finalize(dcv.evaluate(Ridge(9.0), table, y, cv="loo", params=params, n_jobs=1))
    expected = by_definition(Ridge(9.0), X, y, new, LeaveOneOut(), **params)
    assert_allclose(final.predict_interval(pd.DataFrame(new, columns=names)), expected)
    with pytest.raises(ValueError, match="same order"):
        final.predict_interval(pd.DataFrame(new, columns=names[::-1]))


def test_wrong_slopes_fail_the_audit(monkeypatch):
    from dcv.shortcuts.models.linear.solver import LeastSquares

    monkeypatch.setattr(
        LeastSquares, "slopes", lambda *a, real=LeastSquares.slopes: real(*a) * 1.001
    )
    with pytest.raises(ValueError, match="keep_models=True"):
        dcv.finalize(dcv.evaluate(Ridge(), X, y, cv="loo", n_jobs=1)).predict_interval(new)


def test_a_stack_has_intervals_from_each_splits_stack():
    models = [("ridge", Ridge()), ("near", KNeighborsRegressor())]
    result = dcv.evaluate(models, X, y, keep_models=True, n_jobs=1)
    final = dcv.finalize(dcv.assess_stack(result, Ridge()), "stack")
    nested = dcv.StackingRegressor(models, Ridge(), cv=4)
    assert_allclose(final.predict_interval(new), by_definition(nested, X, y, new, KFold()))
    assert_allclose(final.predict(new), dcv.stack(result, Ridge()).predict(new))


def test_a_part_finds_its_features():
    parts = {"useful": X[:, :1], "noise": X[:, 1:]}
    runs = {key: dcv.evaluate(Ridge(), own, y, cv="loo", n_jobs=1) for key, own in parts.items()}
    final = dcv.finalize(dcv.combine(**runs))
    found = final.predict_interval({"useful": new[:, :1], "noise": new[:, 1:]})
    assert_allclose(found, by_definition(Ridge(), X[:, :1], y, new[:, :1], LeaveOneOut()))


@pytest.mark.slow
def test_memory_does_not_grow_with_the_new_rows():
    X = rng.normal(size=(1000, 3))
    final = dcv.finalize(dcv.evaluate(Ridge(), X, X[:, 0] ** 3, cv="loo", n_jobs=1))
    many = rng.normal(size=(20_000, 3))
    tracemalloc.start()
    bounds = final.predict_interval(many)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6 < 8 * len(many) * len(X)
    assert_allclose(bounds[-3:], final.predict_interval(many[-3:]))


def test_what_cannot_be_promised_is_said():
    def final(**options):
        return dcv.finalize(dcv.evaluate(KNeighborsRegressor(), X, y, n_jobs=1, **options))

    with pytest.raises(ValueError, match="keep_models=True"):
        final(cv="loo").predict_interval(new)
    with pytest.raises(ValueError, match="for 99 rows, and there are 50"):
        final(keep_models=True).predict_interval(new, 0.99)
    with pytest.warns(UserWarning, match="Rows in groups"):
        final(keep_models=True, groups=np.arange(50) // 5).predict_interval(new)
    with pytest.warns(UserWarning, match="time order"):
        final(keep_models=True, cv=TimeSeriesSplit(3)).predict_interval(new)


@pytest.mark.filterwarnings("ignore:These intervals assume")
def test_a_backtest_puts_its_errors_around_the_final_prediction():
    t = np.arange(310.0)[:, None]
    y = t[:, 0] + np.random.default_rng(0).normal(size=310)
    past, options = (t[:300], y[:300]), {"time": t[:300, 0], "cv": 10, "n_jobs": 1}
    result = dcv.evaluate(KNeighborsRegressor(), *past, **options)
    final, table = dcv.finalize(result), result.predictions()
    errors = np.sort(np.abs(y[300 - len(table) : 300] - table.prediction))
    half = errors[math.ceil(0.9 * (len(errors) + 1)) - 1]
    low, high = final.predict_interval(t[300:]).T
    assert_allclose([low, high], final.predict(t[300:]) + np.array([[-half], [half]]))
    assert np.all((low < y[300:]) & (y[300:] < high))
    kept = dcv.evaluate(KNeighborsRegressor(), *past, keep_models=True, **options)
    with pytest.raises(ValueError, match="refit=True"):
        dcv.finalize(kept, refit=False).predict_interval(t[300:])


def test_a_sample_that_is_tested_often_has_no_more_say():
    rows, wild = np.arange(50), y + 100 * (np.arange(50) == 0)
    cv = [*KFold().split(X), *[(rows[1:], rows[:1])] * 20]
    options = {"scoring": "neg_mean_absolute_error", "keep_models": True, "n_jobs": 1}
    final = dcv.finalize(dcv.evaluate(Ridge(), X, wild, cv=cv, **options))
    assert np.ptp(final.predict_interval(new), axis=1).max() < 50


class ThreeQuantiles(Ridge):
    def predict(self, X):
        return super().predict(X)[:, None] + [-1, 0, 1]


@pytest.mark.parametrize("refit", [True, False])
def test_a_model_may_predict_several_quantiles(refit):
    result = dcv.evaluate(ThreeQuantiles(), X, y, keep_models=True, n_jobs=1)
    final = dcv.finalize(result, refit=refit)
    assert final.predict(new).shape == (7, 3)
    assert_allclose(final.predict_interval(new)[:, 1], by_definition(Ridge(), X, y, new, KFold()))


@pytest.mark.parametrize(
    ("dates", "window", "n_rows"),
    [
        (pd.date_range("2023-01-31", periods=18, freq="ME"), "3M", 3),
        (pd.date_range("2023-01-31", periods=18, freq="BME"), "3M", 3),
        (pd.date_range("2023-01-31", periods=26, freq="ME"), "1Y", 12),
        (pd.date_range("2023-01-01", periods=14, freq="MS"), "3M", 3),
        (pd.period_range("2023-01", periods=18, freq="M"), 3, 3),
        (pd.date_range("2023-10-01", "2024-04-30"), "3M", 29 + 31 + 30),
        (pd.date_range("2023-10-01", "2024-02-29"), "10D", 10),
    ],
)
def test_the_final_window_is_as_long_as_a_splits(dates, window, n_rows):
    t, cv = np.arange(len(dates)), dcv.TimeSplit("2024-01-01", "1M", window=window)
    result = dcv.evaluate(KNeighborsRegressor(1), t[:, None], t, time=dates, cv=cv, n_jobs=1)
    assert dcv.finalize(result).n_samples_fit_ == n_rows
