"""One score over all the out-of-fold predictions, checked against plain loops."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import model_selection
from sklearn.cross_decomposition import PLSRegression
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import (
    f1_score,
    fbeta_score,
    make_scorer,
    r2_score,
    roc_auc_score,
    root_mean_squared_error,
)
from sklearn.model_selection import KFold, LeaveOneOut, ShuffleSplit
from sklearn.naive_bayes import GaussianNB

import dcv
from tests.learners import Mean, numbered_rows, refit_loop


def q2(model, X, y, **weights):
    return r2_score(y, refit_loop(model, X, y, LeaveOneOut().split(X)), **weights)


def pls_search(**options):
    grid = {"n_components": [1, 2, 3]}
    return dcv.GridSearchCV(PLSRegression(), grid, cv="loo", scoring=dcv.pooled("r2"), **options)


@pytest.mark.filterwarnings("error::sklearn.exceptions.UndefinedMetricWarning")
def test_a_search_chooses_by_q2(place, X, y_real):
    search = pls_search(**place).fit(X, y_real)
    expected = [q2(PLSRegression(count), X, y_real) for count in (1, 2, 3)]
    assert_allclose(search.cv_results_["mean_test_score"], expected)
    assert search.best_params_ == {"n_components": np.argmax(expected) + 1}
    assert search.best_score_ == pytest.approx(max(expected))
    assert search.score(X, y_real) == pytest.approx(r2_score(y_real, search.predict(X)))
    assert "split0_test_score" not in search.cv_results_


def test_pooled_and_plain_metrics_mix_and_repeated_samples_count_once(X, y_binary):
    cv, model = ShuffleSplit(6, test_size=20, random_state=0), LogisticRegression()
    scoring = {
        "auc": dcv.pooled("roc_auc"),
        "f2": dcv.pooled(make_scorer(fbeta_score, beta=2, pos_label=0)),
        "plain": "roc_auc",
    }
    search = dcv.GridSearchCV(
        model, {}, cv=cv, scoring=scoring, refit="f2", return_train_score=True
    )
    results = search.fit(X, y_binary).cv_results_
    truth = np.concatenate([y_binary[test] for _, test in cv.split(X)])
    margins = refit_loop(model, X, y_binary, cv.split(X), "decision_function")
    plain = model_selection.cross_val_score(model, X, y_binary, cv=cv, scoring="roc_auc")
    tested = np.concatenate([test for _, test in cv.split(X)])
    once = {"sample_weight": 1 / np.bincount(tested)[tested]}
    assert_allclose(results["mean_test_auc"], roc_auc_score(truth, margins, **once))
    f2 = fbeta_score(truth, margins > 0, beta=2, pos_label=0, **once)
    assert_allclose(search.best_score_, f2)
    assert_allclose(results["mean_test_plain"], plain.mean())
    assert_allclose(results["mean_train_auc"], results["mean_train_plain"])


def test_a_search_weights_the_pooled_score(X, y_real):
    weights, search = np.arange(1.0, 61), dcv.GridSearchCV(Ridge(), {}, scoring=dcv.pooled("r2"))
    params = {"sample_weight": weights}
    predicted = model_selection.cross_val_predict(Ridge(), X, y_real, params=params)
    expected = r2_score(y_real, predicted, **params)
    assert search.fit(X, y_real, **params).best_score_ == pytest.approx(expected)


def test_a_candidate_that_lacks_a_split_is_not_scored_on_the_rest():
    search = dcv.GridSearchCV(Mean(), {"fail_without": [0, None]}, scoring=dcv.pooled("r2"))
    with pytest.warns(FitFailedWarning), pytest.warns(UserWarning, match="non-finite"):
        search.fit(*numbered_rows(20))
    assert np.isnan(search.cv_results_["mean_test_score"]).tolist() == [True, False]


def test_a_permutation_test_of_q2(place, X, y_real):
    X, y, model = X[:20], y_real[:20], PLSRegression(2)
    score, null, pvalue = dcv.permutation_test_score(
        model, X, y, cv="loo", scoring=dcv.pooled("r2"), n_permutations=4, **place
    )
    generator = np.random.RandomState(0)
    assert score == pytest.approx(q2(model, X, y))
    assert_allclose(null, [q2(model, X, y[generator.permutation(20)]) for _ in range(4)])
    assert pvalue == 0.2


def test_a_permutation_test_pools_each_permutations_own_folds(X, y_binary):
    model, scoring = LogisticRegression(), dcv.pooled("f1")
    _, null, _ = dcv.permutation_test_score(model, X, y_binary, scoring=scoring, n_permutations=1)
    y = y_binary[np.random.RandomState(0).permutation(60)]
    assert_allclose(null, f1_score(y, model_selection.cross_val_predict(model, X, y)))


def test_a_pooled_search_nests_in_evaluate(place, X, y_real):
    X, y = X[:21], y_real[:21]
    result = dcv.evaluate(pls_search(), X, y, cv=3, **place)
    assert_allclose(result.oof(), refit_loop(pls_search(), X, y, KFold(3).split(X)))


@pytest.mark.parametrize(
    ("model", "scoring", "function"),
    [
        (Ridge(), None, r2_score),
        (Ridge(), "neg_root_mean_squared_error", lambda *pair: -root_mean_squared_error(*pair)),
        (GaussianNB(), "f1", f1_score),
    ],
)
@pytest.mark.filterwarnings("error")
def test_leave_one_out_is_pooled_unasked(X, y_binary, model, scoring, function):
    X, y, options = X[:20], y_binary[:20], {"cv": "loo", "scoring": scoring}
    expected = function(y, refit_loop(model, X, y, LeaveOneOut().split(X)))
    search = dcv.GridSearchCV(model, {}, error_score="raise", **options).fit(X, y)
    assert search.best_score_ == pytest.approx(expected)
    assert "split19_test_score" in search.cv_results_
    score, _, _ = dcv.permutation_test_score(model, X, y, n_permutations=1, **options)
    assert score == pytest.approx(expected)


@pytest.mark.parametrize("refit", ["roc_auc", "accuracy"])
@pytest.mark.filterwarnings("error")
def test_a_pooled_ranking_is_rebalanced_and_other_metrics_are_not(refit):
    X, y = np.zeros((10, 1)), np.arange(10) % 2
    search = dcv.GridSearchCV(
        DummyClassifier(), {}, cv="loo", scoring=["accuracy", "roc_auc"], refit=refit
    )
    results = search.fit(X, y).cv_results_
    assert (results["mean_test_accuracy"], results["mean_test_roc_auc"]) == (0, 0.5)


def test_each_permutation_is_rebalanced_for_its_own_target():
    X, y = np.zeros((10, 1)), np.arange(10) % 2
    score, null, _ = dcv.permutation_test_score(
        DummyClassifier(), X, y, cv="loo", scoring="roc_auc", n_permutations=3
    )
    assert {score, *null} == {0.5}


@pytest.mark.filterwarnings("ignore:.*Only one class")
def test_a_ranking_is_averaged_where_it_is_defined(X):
    y, options = np.r_[np.arange(40) % 2, np.zeros(20, int)], {"cv": KFold(3), "scoring": "roc_auc"}
    by_split = model_selection.cross_val_score(GaussianNB(), X, y, **options)
    search = dcv.GridSearchCV(GaussianNB(), {}, **options).fit(X, y)
    assert search.best_score_ == pytest.approx(by_split[:2].mean())


def test_pooled_leave_one_out_auc_is_said_to_be_biased(X, y_binary):
    search = dcv.GridSearchCV(LogisticRegression(), {}, cv="loo", scoring=dcv.pooled("roc_auc"))
    with pytest.warns(UserWarning, match="biased down"):
        search.fit(X, y_binary)


@pytest.mark.parametrize(
    "name", ["cross_val_score", "cross_validate", "learning_curve", "evaluate"]
)
def test_elsewhere_it_is_refused_with_a_remedy(X, y_real, name):
    with pytest.raises(ValueError, match="for searches and permutation tests"):
        getattr(dcv, name)(Ridge(), X, y_real, scoring=dcv.pooled("r2"))


def test_scikit_learn_refuses_it_rather_than_average(X, y_real):
    with pytest.raises(ValueError, match=r"Got pooled\('r2'\)"):
        model_selection.cross_val_score(Ridge(), X, y_real, scoring=dcv.pooled("r2"))


def test_it_needs_a_metric_of_predictions():
    with pytest.raises(ValueError, match="did you mean 'r2'"):
        dcv.pooled("R2")
    with pytest.raises(ValueError, match="scores a fitted model"):
        dcv.pooled(lambda fitted, X, y: 0.0)
