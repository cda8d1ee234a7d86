"""The level "all": a forest's answers are distributed as its refits' are."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.base import clone, is_classifier
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVR

import dcv
from dcv.shortcuts.models.forests import leave_out as forests
from dcv.shortcuts.plan import ensembles
from tests.shortcuts.harness import whatever_the_cost

N_ROWS = 12


def method_of(model):
    return "predict_proba" if is_classifier(model) else "predict"


def shortcut(model, X, y, **options):
    with whatever_the_cost():
        result = dcv.evaluate(
            model, X, y, **{"cv": "loo", "n_jobs": 1, "shortcuts": "all", **options}
        )
    assert result.work["fitted"].item() == 0, result.work["note"].item()
    return result.oof(method=method_of(model))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "seconds_per_share"),
    [
        (ensemble.RandomForestRegressor(4, min_samples_leaf=2), 1e9),
        (ensemble.RandomForestClassifier(4, class_weight="balanced"), 1e9),
        (ensemble.BaggingRegressor(n_estimators=4, max_features=2), 1e-9),
    ],
    ids=["regression", "balanced classes", "bagging in shares"],
)
def test_each_row_has_the_mean_and_spread_of_refits(
    model, seconds_per_share, X, y_real, monkeypatch
):
    monkeypatch.setattr(ensembles, "_SECONDS_PER_SHARE", seconds_per_share)
    monkeypatch.setattr(ensembles, "_FEWEST_MEMBERS", 2)
    X, y, n_seeds = X[:N_ROWS], y_real[:N_ROWS], 150
    y = y > np.quantile(y, 0.7) if is_classifier(model) else y
    seeded = [clone(model).set_params(random_state=seed) for seed in range(2 * n_seeds)]
    ours = np.array([shortcut(each, X, y) for each in seeded[:n_seeds]])
    theirs = np.array(
        [
            cross_val_predict(m, X, y, cv=LeaveOneOut(), method=method_of(m))
            for m in seeded[n_seeds:]
        ]
    )
    errors = np.sqrt((ours.var(axis=0) + theirs.var(axis=0)) / n_seeds)
    assert np.all(np.abs(ours.mean(axis=0) - theirs.mean(axis=0)) <= 4 * errors)
    # The out-of-bag prediction, from a third of the trees, would have 1.6 times the spread.
    assert_allclose(ours.std(axis=0), theirs.std(axis=0), rtol=0.35, atol=0.01)
    assert ours.var(axis=0).mean() == pytest.approx(theirs.var(axis=0).mean(), rel=0.25)


@pytest.mark.parametrize("kind", forests.FAMILY.estimators, ids=lambda kind: kind.__name__)
def test_no_rows_own_target_reaches_its_prediction(kind, X, y_real, y_binary):
    model = make_pipeline(StandardScaler(), kind(n_estimators=6, bootstrap=True, random_state=0))
    X, y = X[:30], (y_binary if is_classifier(model) else y_real)[:30]
    changed = y.copy()
    changed[7] = 1 - y[7] if is_classifier(model) else 50
    before, after = shortcut(model, X, y), shortcut(model, X, changed)
    assert_array_equal(before[7], after[7])
    assert not np.array_equal(before, after)


def test_the_seed_decides_the_result_on_any_workers(X, y_binary, place, monkeypatch):
    monkeypatch.setattr(ensembles, "_SECONDS_PER_SHARE", 1e-9)
    model = ensemble.RandomForestClassifier(36)
    first = shortcut(model, X, y_binary, random_state=1)
    assert_allclose(first * 36, np.round(first * 36), atol=1e-9)  # exactly 36 trees have voted
    assert_array_equal(
        shortcut(model, X, y_binary, random_state=1, **{"n_jobs": None, **place}), first
    )
    assert not np.array_equal(shortcut(model, X, y_binary, random_state=2), first)


@pytest.mark.parametrize(
    ("model", "level", "note"),
    [
        (ensemble.RandomForestRegressor(2), "solver", 'shortcuts="all" has one'),
        (ensemble.ExtraTreesRegressor(2), "all", "bootstrap=False"),
        (ensemble.RandomForestRegressor(2, min_samples_leaf=0.1), "all", "min_samples_leaf=0.1"),
        (ensemble.BaggingRegressor(SVR(), 2), "all", "estimator=..."),
    ],
)
def test_what_would_differ_from_refits_is_refitted(model, level, note, X, y_real):
    with whatever_the_cost():
        work = dcv.evaluate(
            model, X[:N_ROWS], y_real[:N_ROWS], cv="loo", n_jobs=1, shortcuts=level
        ).work
    assert work["fitted"].item() == N_ROWS and note in work["note"].item()


def test_an_outlier_that_sets_the_scale_is_refitted(X):
    X, y = X[:30, :1].copy(), X[:30, 0].copy()
    X[4] = 1e9
    model = make_pipeline(MinMaxScaler(), ensemble.RandomForestRegressor(10))
    with whatever_the_cost():
        result = dcv.evaluate(model, X, y, cv="loo", n_jobs=1, shortcuts="all")
    assert result.work["fitted"].item() == 1
    assert result.oof()[4] > np.quantile(y, 0.8)
