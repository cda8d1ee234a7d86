"""Shared work through the front door, wherever the run takes place."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dcv
from tests.shortcuts.sharing_harness import counting


def test_a_grid_equals_the_same_grid_without_sharing(X, y_binary, place):
    models = dcv.grid(
        make_pipeline(StandardScaler(), PCA(), RandomForestClassifier()),
        {"pca__n_components": [1, 2, 3], "randomforestclassifier__n_estimators": [2, 4, 6]},
    )
    given = {"cv": 3, "random_state": 0, "X_new": X[:5]}
    shared = dcv.evaluate(models, X, y_binary, **given, **place)
    separate = dcv.evaluate(models, X, y_binary, **given, n_jobs=1, shortcuts="off")
    pd.testing.assert_frame_equal(shared.scores(), separate.scores())
    for name in models:
        for ask in ("oof", "new"):
            ours, theirs = (getattr(r, ask)(name, "predict_proba") for r in (shared, separate))
            np.testing.assert_array_equal(ours, theirs)
    assert list(shared.work["shortcut"]) == [3, 3, 3] * 3
    assert shared.work["note"].str.contains("shared fit across n_estimators").all()
    assert shared.work["note"].str.contains("; no shortcut across splits: ").all()


def test_the_note_does_not_deny_the_splits_that_a_shared_fit_answers(X, y_real):
    work = dcv.evaluate(dcv.grid(Ridge(), {"alpha": [1, 2, 3]}), X, y_real, cv=3, n_jobs=1).work
    assert work["shortcut"].any() and set(work["note"]) == {"shared fit across alpha"}


BOOSTER = make_pipeline(StandardScaler(), GradientBoostingRegressor(random_state=0))
ROUNDS = "gradientboostingregressor__n_estimators"
GRID = {ROUNDS: [1, 2, 3], "gradientboostingregressor__max_features": ["sqrt", 1]}


def search(X, y, **options):
    found = dcv.GridSearchCV(BOOSTER, GRID, cv=3, return_train_score=True, **options).fit(X, y)
    return found.cv_results_["mean_test_score"], found.cv_results_["mean_train_score"]


def curve(X, y, **options):
    return dcv.validation_curve(
        BOOSTER, X, y, param_name=ROUNDS, param_range=[1, 2, 3], cv=3, **options
    )


def race(X, y, **options):
    found = dcv.GridSearchCV(BOOSTER, GRID, cv=5, race=True, refit=False, **options).fit(X, y)
    return found.cv_results_["mean_test_score"], found.cv_results_["dropped_after"]


def nested(X, y, **options):
    inner = dcv.GridSearchCV(BOOSTER, GRID, cv=2)
    return dcv.evaluate(inner, X, y, cv=2, random_state=0, **options).oof()


@pytest.mark.parametrize(
    ("call", "n_fits"), [(search, 3 + 1 + 1), (curve, 3 + 1), (race, 5 + 1), (nested, 2 * (2 + 2))]
)
def test_each_entry_point_takes_one_fit_a_split_and_one_to_check(X, y_real, call, n_fits):
    with counting(GradientBoostingRegressor) as counter:
        shared = call(X, y_real, n_jobs=1)
    assert counter["calls"] == n_fits
    np.testing.assert_allclose(shared, call(X, y_real, n_jobs=1, shortcuts="off"), rtol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("call", [search, curve, race, nested])
def test_each_entry_point_gives_the_same_in_any_place(X, y_real, call, place):
    separate = call(X, y_real, n_jobs=1, shortcuts="off")
    np.testing.assert_allclose(call(X, y_real, **place), separate, rtol=1e-10)


@pytest.mark.slow
def test_a_grid_that_is_cut_on_one_split_equals_separate_fits(X, y_real, place):
    booster = LGBMRegressor(n_jobs=1, verbose=-1, min_child_samples=5)
    models = dcv.grid(booster, {"n_estimators": [2, 4], "max_depth": [1, 2, 20, 30]})
    given = {"cv": 7, "random_state": 0, "groups": np.arange(60) // 2}
    shared = dcv.evaluate(models, X, y_real, **given, **place)
    separate = dcv.evaluate(models, X, y_real, **given, n_jobs=1, shortcuts="off")
    pd.testing.assert_frame_equal(shared.scores(), separate.scores())
    assert shared.work["shortcut"].sum() >= 7 * 4
    assert shared.work["note"].str.contains("shared fit across n_estimators and max_depth").all()
