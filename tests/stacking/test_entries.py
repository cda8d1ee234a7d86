"""A meta-model counts each sample once, and cannot read the target from the splits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.datasets import load_diabetes, make_classification
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import Lasso, LassoCV, LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, LeavePOut, RepeatedKFold, ShuffleSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import dcv


@pytest.mark.parametrize(
    "flat",
    [
        Ridge(1e6),
        *(
            pytest.param(DummyRegressor(strategy=s), marks=pytest.mark.slow)
            for s in ("mean", "median")
        ),
    ],
    ids=repr,
)
def test_leave_one_out_does_not_tell_a_meta_model_the_target(flat):
    X, y = load_diabetes(return_X_y=True)
    train, new = (X[:150], y[:150]), (X[150:], y[150:])
    models = [("flat", flat), ("ridge", Ridge(0.1))]
    result = dcv.evaluate(models, *train, cv="loo", X_new=new[0], n_jobs=1)
    stack = dcv.stack(result, LinearRegression())
    assert stack.score(*new) > Ridge(0.1).fit(*train).score(*new) - 0.02 > 0.4
    assert_allclose(clone(stack).fit(*train).predict(new[0]), stack.predict(new[0]), rtol=1e-5)
    assert_allclose(dcv.blend(result, LinearRegression()).new(), stack.predict(new[0]), rtol=1e-2)


@pytest.mark.slow
def test_nor_do_priors_or_left_out_pairs():
    X, y = make_classification(560, 5, random_state=0)
    members = [("prior", DummyClassifier()), ("lda", LinearDiscriminantAnalysis())]
    stack = dcv.StackingClassifier(members, DecisionTreeClassifier(max_depth=1), cv="loo")
    alone = members[1][1].fit(X[:60], y[:60]).score(X[60:], y[60:])
    assert stack.fit(X[:60], y[:60]).score(X[60:], y[60:]) > alone - 0.05
    y = X[:, 0] + np.random.default_rng(0).normal(0, 0.7 * X[:, 0].std(), 560)
    members = [("mean", DummyRegressor()), ("ridge", Ridge())]
    stack = dcv.StackingRegressor(members, LinearRegression(), cv=LeavePOut(2))
    assert stack.fit(X[:30], y[:30]).final_estimator_.coef_[1] > 0.8


@pytest.mark.slow
def test_nor_does_leaving_out_a_group_of_like_targets():
    rng, groups = np.random.default_rng(0), np.arange(60) // 5
    y = rng.normal(size=12)[groups]
    X = (y + rng.normal(0, 0.5, 60))[:, None]
    result = dcv.evaluate([DummyRegressor(), Ridge()], X, y, cv="loo", groups=groups, n_jobs=1)
    stack = dcv.stack(result, LinearRegression())
    assert stack.score(X, y) > Ridge().fit(X, y).score(X, y) - 0.05
    with pytest.warns(UserWarning, match="assessed on 4 folds"):
        table = dcv.assess_stack(result, LinearRegression()).predictions()
    assert table.groupby("group").split.nunique().max() == 1


def test_a_loaded_leave_one_out_result_blends_only_by_weights(X, y_real, tmp_path):
    dcv.evaluate(Ridge(), X, y_real, cv="loo", store=tmp_path / "runs.dcv", n_jobs=1)
    loaded = dcv.load(tmp_path / "runs.dcv")
    assert dcv.blend(loaded).weights.tolist() == [1]
    with pytest.raises(ValueError, match="ConvexWeights"):
        dcv.blend(loaded, LinearRegression())


@pytest.mark.slow
def test_repeats_do_not_let_a_meta_model_tune_on_copies():
    X = np.random.default_rng(1).normal(size=(1100, 71))
    X, y = X[:, 1:], 2 * X[:, 1] + X[:, 0]
    models, past = [Lasso(0.3), KNeighborsRegressor()], (X[:100], y[:100])

    def fresh_score(n_repeats):
        cv = RepeatedKFold(n_splits=5, n_repeats=n_repeats, random_state=0)
        stack = dcv.stack(dcv.evaluate(models, *past, cv=cv, n_jobs=1), passthrough=True)
        return stack.score(X[100:], y[100:])

    assert fresh_score(5) > fresh_score(1) - 0.05


def test_the_inner_folds_of_a_meta_model_keep_a_samples_entries_together(X, y_real):
    cv = RepeatedKFold(n_splits=2, n_repeats=3, random_state=0)
    result = dcv.evaluate(Ridge(), X, y_real, cv=cv, n_jobs=1)
    samples = np.concatenate([test for _, test in cv.split(X)])
    order = np.argsort(samples, kind="stable")
    features, samples = result.predictions()[["prediction"]].to_numpy()[order], samples[order]
    folds = list(GroupKFold(3).split(features, groups=samples))
    expected = LassoCV(cv=folds).fit(features, y_real[samples])
    assert_allclose(dcv.stack(result, LassoCV(cv=3)).final_estimator_.mse_path_, expected.mse_path_)


def test_a_meta_model_that_counts_rows_gets_one_for_each_sample(X, y_real):
    cv = RepeatedKFold(n_splits=2, n_repeats=3, random_state=0)
    stack = dcv.stack(dcv.evaluate(Ridge(), X, y_real, cv=cv, n_jobs=1), KNeighborsRegressor())
    assert_allclose(stack.final_estimator_._y, y_real)


@pytest.mark.slow
def test_weights_of_a_mean_count_each_sample_once(X, y_real):
    cv, models = ShuffleSplit(6, test_size=0.3, random_state=0), [Ridge(30), KNeighborsRegressor(2)]
    result = dcv.evaluate(models, X, y_real, cv=cv, n_jobs=1)
    tested = np.concatenate([test for _, test in cv.split(X)])
    a, b = result.predictions().prediction.to_numpy().reshape(2, -1)
    line = LinearRegression(fit_intercept=False)
    (best,) = line.fit((a - b)[:, None], y_real[tested] - b, 1 / np.bincount(tested)[tested]).coef_
    assert dcv.blend(result).weights.iloc[0] == pytest.approx(best)
    greedy = dcv.blend(result, dcv.GreedyWeights(n_steps=30))
    assert greedy.weights.iloc[0] == pytest.approx(best, abs=0.01)


@pytest.mark.parametrize(
    "meta", [LogisticRegression(), make_pipeline(StandardScaler(), LogisticRegression())], ids=repr
)
def test_left_out_pairs_keep_the_share_of_a_rare_class(meta):
    y = np.arange(30) < 3
    X = np.random.default_rng(0).normal(y[:, None], size=(30, 2))
    result = dcv.evaluate(LinearDiscriminantAnalysis(), X, y, cv="lpo", n_jobs=1)
    assert dcv.stack(result, meta).predict_proba(X)[:, 1].mean() == pytest.approx(0.1, abs=0.02)


def test_score_weights_reach_a_pipeline_in_a_search_and_are_needed_again(X, y_real):
    weights, pipeline = 1.0 + 9 * (y_real > 0), make_pipeline("passthrough", Ridge())
    result = dcv.evaluate(Ridge(), X, y_real, score_weights=weights, n_jobs=1)
    expected = dcv.stack(result, Ridge()).predict(X)
    assert_allclose(dcv.stack(result, GridSearchCV(pipeline, {}, cv=2)).predict(X), expected)
    again = clone(dcv.stack(result, pipeline))
    with pytest.raises(ValueError, match="learnt with score_weights"):
        again.fit(X, y_real)
    assert_allclose(again.fit(X, y_real, score_weights=weights).predict(X), expected)
    assert not np.allclose(again.fit(X, y_real, score_weights=None).predict(X), expected)
