"""A summary by several metrics, and the paragraph for a paper."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.stats import loguniform
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import (
    KFold,
    RandomizedSearchCV,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBRegressor

import dcv

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 4))
y = X[:, 0] + rng.normal(size=60)
labels, groups = (y > 0).astype(int), np.arange(60) // 5


def methods(models, y=y, **options):
    return dcv.evaluate(models, X, y, n_jobs=1, **options).methods()


@pytest.mark.slow
def test_each_metric_of_a_summary_is_its_own_summary():
    result = dcv.evaluate([GaussianNB(), RidgeClassifier()], X, labels, n_jobs=1)
    both = result.summary(["roc_auc", "f1"], level=0.9)
    assert both.index.names == ["metric", "model"]
    for name in "roc_auc", "f1":
        pd.testing.assert_frame_equal(both.loc[name], result.summary(name, level=0.9))
    assert result.summary(["f1"]).index.names == ["model"]
    text = result.methods(["roc_auc", "f1"], level=0.9)
    assert text.count("90% confidence intervals") == 2 and "score f1 is" in text


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"cv": 4}, "4-fold cross-validation (KFold(n_splits=4)). Each split trains on 45 samples"),
        ({"cv": KFold(shuffle=True), "random_state": 7}, "KFold(shuffle=True, random_state=7)"),
        ({"cv": RepeatedKFold(n_splits=3, n_repeats=2)}, "2 repeats of 3-fold"),
        ({"cv": list(KFold(3).split(X))}, "3-fold cross-validation. Each"),
        ({"cv": "loo"}, "leave-one-out cross-validation"),
        ({"cv": "loo", "pilot": 9}, "on a sample of 9 of 60 splits"),
        ({"cv": "loo", "groups": groups}, "12 groups) by leave-one-group-out"),
        ({"cv": 3, "groups": groups}, "No split trains and tests on the same group"),
        ({"cv": TimeSeriesSplit(3)}, "3 splits in time order"),
        ({"cv": ShuffleSplit(4, test_size=10)}, "4 splits into training and test samples"),
        ({"params": {"sample_weight": np.ones(60)}}, "fits of 'ridge' were given sample_weight"),
        ({"score_weights": np.ones(60)}, "the mean over the splits, with sample weights"),
    ],
)
def test_the_design(options, said):
    assert said in methods(Ridge(), **options)


@pytest.mark.parametrize(
    ("options", "source"),
    [
        ({}, "t intervals over the splits"),
        ({"cv": "loo"}, "Wilson (1927)"),
        ({"cv": "loo", "scoring": "f1"}, "1,000 bootstrap resamples (Efron, 1979) of the samples"),
        ({"cv": "loo", "scoring": "neg_log_loss", "groups": groups}, "losses of the groups"),
        ({"cv": "loo", "scoring": "f1"}, "made asymmetric to respect any bounds of the score"),
        ({"cv": "lpo"}, "DeLong"),
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
def test_the_interval_is_the_one_that_summary_made(options, source):
    assert source in methods(GaussianNB(), labels, **options)


def test_a_result_per_unit_says_that_the_fits_were_on_rows():
    result = dcv.evaluate(GaussianNB(), X, groups % 2, cv="loo", groups=groups, n_jobs=1)
    assert "fitted on the rows" in result.per_unit().methods()
    assert "fitted on the rows" not in result.methods()


def test_a_shortcut_is_named_only_if_it_was_taken():
    assert "by a shortcut" in methods(Ridge(), cv="loo")
    assert "shortcut" not in methods(Ridge(), cv="loo", shortcuts="off")
    assert "shortcut" not in methods(DecisionTreeRegressor())


def test_models_come_with_every_parameter_and_their_libraries():
    steps = FunctionTransformer(np.tanh), *[StandardScaler(with_std=False)] * 12, Ridge(2.5)
    search = RandomizedSearchCV(Ridge(), {"alpha": loguniform(0.1, 9)}, n_iter=2, cv=2, n_jobs=1)
    models = {"long": make_pipeline(*steps), "tuned": search, "trees": XGBRegressor(n_estimators=2)}
    text = methods(models, random_state=11)
    assert text.count("StandardScaler(with_std=False)") == 12 and "0x" not in text
    for said in "func=tanh", "Ridge(alpha=2.5)", "loguniform(0.1, 9)", "seeded from 11", "xgboost ":
        assert said in text
    assert "parameters of 'tuned' were tuned" in text and "n_jobs" not in text
    assert f"scikit-learn {sklearn.__version__}" in text


@pytest.mark.slow
def test_a_large_grid_stays_a_paragraph():
    text = methods(dcv.grid(Ridge(), {"alpha": np.logspace(-2, 3, 200)}), shortcuts="off")
    assert "200 candidates" in text and "alpha from 0.01 to 1000" in text and len(text) < 1200


@pytest.mark.slow
def test_it_outlasts_a_store_a_pickle_and_reaches_the_report(tmp_path):
    store, models = tmp_path / "runs.dcv", {"<b>": Ridge(3.0), "tree": DecisionTreeRegressor()}
    result = dcv.evaluate(models, X, y, cv=KFold(4, shuffle=True), store=store, n_jobs=1)
    assert dcv.load(store).methods() == result.methods()
    assert pickle.loads(pickle.dumps(result)).methods() == result.methods()
    dcv.report(dcv.load(store), tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "Ridge(alpha=3.0)" in page and "Nadeau and Bengio" in page and "<b>" not in page


def test_a_store_of_the_first_release_says_what_it_knows(tmp_path):
    store = shutil.copy(Path(__file__).parents[1] / "store/format_1.dcv", tmp_path)
    text = dcv.load(store, 1).methods()
    assert "parameters were not recorded" in text and "dcv 0.1.0" in text
    assert "cross-validation" in text and "confidence intervals" in text


def test_a_combined_result_describes_each_run():
    parts = [
        dcv.evaluate(Ridge(alpha), X[:, :alpha], y, random_state=alpha, n_jobs=1)
        for alpha in (2, 4)
    ]
    text = dcv.combine(*parts).methods()
    assert "2 to 4 features" in text and "seeded from 2 and 4" in text
    assert "'ridge-1' is Ridge(alpha=2)" in text and "'ridge-2' is Ridge(alpha=4)" in text
