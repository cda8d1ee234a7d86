"""A grid over the rounds of LightGBM, XGBoost or CatBoost costs its largest member."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV, ParameterGrid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier, XGBRegressor

import dcv
from dcv.core.splits import Splits
from dcv.fitting.job import Outputs
from tests.shortcuts.sharing_harness import Case, classification, counting, regression

LIGHT = {"verbose": -1, "n_jobs": 1, "min_child_samples": 3}
CAT = {"verbose": 0, "thread_count": 1, "allow_writing_files": False, "depth": 2}
ROWS = np.arange(40), np.arange(40, 60)
SAMPLED = {"subsample": 0.7, "colsample_bytree": 0.6}


def case(booster, rounds=(5, 1, 3), parameter="n_estimators", classes=3, prefix=(), **arguments):
    X, y = classification(classes=classes) if is_classifier(booster) else regression()
    X = pd.DataFrame(X).add_prefix("x").assign(x1=np.arange(60) % 7, x2=np.arange(60) % 5)
    models = [clone(booster).set_params(**{parameter: n}) for n in rounds]
    models = [make_pipeline(*prefix, model) if prefix else model for model in models]
    return Case(models, X, y, Outputs(True, True, new=True), cv=2, X_new=X[:1], **arguments)


@pytest.mark.parametrize(
    ("booster", "arguments"),
    [
        (LGBMClassifier(subsample_freq=2, **SAMPLED, **LIGHT), {}),
        (LGBMClassifier(boosting_type="goss", learning_rate=0.5, **LIGHT), {"classes": 2}),
        (LGBMRegressor(**LIGHT), {"params": {"sample_weight": np.arange(60) % 3}}),
        (LGBMRegressor(min_split_gain=40, learning_rate=0.5, **LIGHT), {}),  # runs out of splits
        (XGBClassifier(n_jobs=1, **SAMPLED), {"prefix": [StandardScaler()]}),
        (XGBRegressor(n_jobs=1, num_parallel_tree=2, **SAMPLED), {}),
        (CatBoostClassifier(learning_rate=0.3, **CAT), {"parameter": "iterations"}),
        (CatBoostRegressor(learning_rate=0.3, **CAT), {"rounds": (5, 200, 1)}),
    ],
)
def test_the_shorter_runs_are_derived_and_equal_their_fits(booster, arguments):
    run = case(booster, **arguments).checked()
    assert (run.n_derived, run.failures, run.messages) == (2 * 2, [], [])


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"extra_trees": True, "colsample_bynode": 0.5}])
def test_lightgbm_limits_that_no_tree_reaches_take_one_fit(options):
    """Trees have at most four leaves here, so a depth of 3 and four leaves may just be reached."""
    booster = LGBMRegressor(**LIGHT | {"min_child_samples": 9}, **options)
    grid = {"n_estimators": [2, 6], "num_leaves": [2, 3, 4, 5, 40], "max_depth": [1, 2, 3, 4, -1]}
    models = [clone(booster).set_params(**each) for each in ParameterGrid(grid)]
    assert not Case(models, *regression(), cv=Splits.of([ROWS], 60)).checked().messages
    loose = Case([m for m in models if m.num_leaves > 4 and m.max_depth in (4, -1)], *regression())
    with counting(LGBMRegressor) as counter:
        loose.shared()
    assert counter["calls"] == 3 + 1


def test_invalid_lightgbm_limits_fail_alone():
    limits = [(1, -1), (2**17 + 1, -1), (40, 2.5), (40, -1), (50, None)]
    models = [LGBMRegressor(n_estimators=2, num_leaves=n, max_depth=d, **LIGHT) for n, d in limits]
    run = Case(models, *regression(), cv=2).checked()
    assert ({model for model, *_ in run.failures}, run.n_derived) == ({0, 1, 2}, 2)


@pytest.mark.parametrize(
    "booster",
    [
        CatBoostClassifier(learning_rate=0.3, **CAT),
        CatBoostRegressor(learning_rate=0.3, cat_features=("x1", "x2"), **CAT),
    ],
)
@pytest.mark.slow
def test_catboost_takes_one_fit_on_each_side_of_200_rounds(booster):
    run = case(booster, (2, 199, 200, 201), "iterations", classes=2).checked()
    assert (run.n_derived, run.failures, run.messages) == (2 * 2, [], [])


@pytest.mark.parametrize(
    "booster",
    [
        LGBMRegressor(boosting_type="dart", **LIGHT),
        LGBMRegressor(boosting="dart", **LIGHT),
        LGBMRegressor(num_iterations=2, **LIGHT),
        XGBRegressor(booster="dart"),
        XGBRegressor(booster="gblinear"),
        CatBoostRegressor(**CAT),
        CatBoostRegressor(learning_rate=0.3, model_shrink_rate=0.1, **CAT),
    ],
)
def test_where_later_rounds_change_earlier_ones_nothing_is_shared(booster):
    assert [job.strategy.models for job in case(booster).jobs()] == [(0,), (1,), (2,)]


@pytest.mark.slow
def test_dcv_imports_none_of_the_libraries():
    script = "import sys, dcv.shortcuts.models.boosting; dcv.evaluate; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"lightgbm", "xgboost", "catboost"} & set(loaded)


@pytest.mark.parametrize("kind", [CatBoostClassifier, CatBoostRegressor])
def test_a_search_by_catboosts_own_score_equals_scikit_learns(kind):
    X, y = classification() if kind is CatBoostClassifier else regression()
    arguments = {"estimator": kind(learning_rate=0.3, **CAT), "param_grid": {"iterations": [1, 4]}}
    ours, theirs = (s(**arguments, cv=2).fit(X, y) for s in (dcv.GridSearchCV, GridSearchCV))
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert list(dcv.evaluate(dcv.grid(**arguments), X, y, cv=2, n_jobs=1).work.shortcut) == [2, 0]
