"""An assessed stack never sees its test rows, and equals nested cross-validation."""

import numpy as np
import pytest
from sklearn import ensemble
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import (
    GroupShuffleSplit,
    KFold,
    PredefinedSplit,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import SVC

import dcv
from tests.learners import Mean, logged_fits

REGRESSORS = [("ridge", Ridge()), ("near", KNeighborsRegressor(2))]


def stack_predictions(result):
    return result.predictions().query("model == 'stack'")


@pytest.mark.parametrize("passthrough", [False, True])
def test_pairs_of_folds_equal_plain_nesting(passthrough, X, y_binary):
    members = [("bayes", GaussianNB()), ("svc", SVC())]
    folds = np.random.default_rng(0).permutation(60) % 5
    expected = np.empty((60, 2))
    for train, test in PredefinedSplit(folds).split():
        inner = PredefinedSplit(folds[train])
        nested = ensemble.StackingClassifier(members, cv=inner, passthrough=passthrough)
        expected[test] = nested.fit(X[train], y_binary[train]).predict_proba(X[test])
    result = dcv.evaluate(members, X, y_binary, cv=PredefinedSplit(folds), n_jobs=1)
    assessed = dcv.assess_stack(result, LogisticRegression(), passthrough=passthrough)
    np.testing.assert_allclose(assessed.oof("stack", "predict_proba"), expected, atol=1e-8)
    assert set(assessed.summary().index) == {"bayes", "svc", "stack"}


def test_k_folds_take_one_further_fit_per_pair(place, X, y_real, tmp_path):
    result = dcv.evaluate([Ridge(), Mean(log=tmp_path / "fits")], X, y_real, cv=6, **place)
    assessed = dcv.assess_stack(result)
    assert len(logged_fits(tmp_path / "fits")) == 6 + 6 * 5 // 2
    assert "15 further fits" in assessed.work.loc["stack", "note"]


@pytest.mark.parametrize(
    "cv",
    [
        KFold(2),
        KFold(4),
        RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
        ShuffleSplit(3, train_size=0.6, test_size=0.2, random_state=0),
        GroupShuffleSplit(3, random_state=0),
        TimeSeriesSplit(3, gap=2),
    ],
    ids=lambda cv: type(cv).__name__,
)
@pytest.mark.slow
def test_targets_outside_a_splits_training_rows_cannot_change_its_predictions(cv, X, y_real):
    groups = np.arange(60) // 5 if isinstance(cv, GroupShuffleSplit) else None

    def predictions(y, split):
        result = dcv.evaluate(REGRESSORS, X, y, cv=cv, groups=groups, n_jobs=1)
        table = stack_predictions(dcv.assess_stack(result, LinearRegression()))
        return table.prediction[table.split == split].to_numpy()

    for split, (train, test) in enumerate(cv.split(X, y_real, groups)):
        spoilt = np.full(60, 1000.0)
        spoilt[train] = y_real[train]
        honest = predictions(y_real, split)
        assert len(honest) == len(test)
        np.testing.assert_allclose(predictions(spoilt, split), honest, atol=1e-6)


def test_leave_one_out_is_assessed_on_folds_and_says_so(X, y_real):
    result = dcv.evaluate(REGRESSORS, X, y_real, cv="loo", n_jobs=1)
    with pytest.warns(UserWarning, match="assessed on 10 folds"):
        assessed = dcv.assess_stack(result)
    assert assessed.scores().groupby("model").size().tolist() == [10, 10, 10]
    assert "on 10 folds" in assessed.work.loc["stack", "note"]


def test_many_groups_stay_whole_when_merged_into_folds():
    X, groups = np.random.default_rng(0).normal(size=(120, 2)), np.arange(120) // 2
    result = dcv.evaluate(Ridge(), X, X[:, 0], cv="loo", groups=groups, n_jobs=1)
    with pytest.warns(UserWarning, match="60 splits have too many pairs"):
        table = stack_predictions(dcv.assess_stack(result))
    assert table.groupby("group").split.nunique().max() == 1


def test_a_failed_inner_fit_fails_the_stack_on_the_splits_that_need_it(X, y_real):
    X[[0, 20], 0] = 7.0
    result = dcv.evaluate([Ridge(), Mean(fail_without=7.0)], X, y_real, cv=5, n_jobs=1)
    with pytest.warns(Warning, match="no row 7.0"):
        assessed = dcv.assess_stack(result)
    assert assessed.failures[["model", "split"]].to_numpy().tolist() == [["stack", 0], ["stack", 1]]


def test_the_first_meta_models_of_a_backtest_see_several_fits(X, y_real):
    result = dcv.evaluate([Ridge(), Ridge(1e6)], X, y_real, cv=2, time=np.arange(60), n_jobs=1)
    assessed = dcv.assess_stack(result, LinearRegression())
    assert assessed.pooled().r2["stack"] > 0.5
