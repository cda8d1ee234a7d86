"""Every entry point resumes, and answers as it does without a store."""

from functools import partial

import numpy as np
import pytest
from scipy.stats import uniform
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold

import dcv
from tests.learners import Mean, logged_fits

pytestmark = pytest.mark.usefixtures("unchecked_store")


class Logged(ClassifierMixin, BaseEstimator):
    def __init__(self, log=None, C=1.0):
        self.log = log
        self.C = C

    def fit(self, X, y):
        Mean(log=self.log).fit(X, y)
        self.inner_ = LogisticRegression(C=self.C).fit(X, y)
        self.classes_ = self.inner_.classes_
        return self

    def predict(self, X):
        return self.inner_.predict(X)

    def predict_proba(self, X):
        return self.inner_.predict_proba(X)


class WithoutProbabilities(Logged):
    def predict_proba(self, X):
        raise NotImplementedError


def scores_of(table):
    return [values for key, values in table.items() if key.endswith("_score")]


CALLS = {
    "cross_val_score": dcv.cross_val_score,
    "cross_validate": lambda *data, **more: scores_of(
        dcv.cross_validate(*data, return_train_score=True, **more)
    ),
    "cross_val_predict": lambda *data, **more: dcv.cross_val_predict(
        *data, method="predict_proba", **more
    ),
    "learning_curve": lambda *data, **more: dcv.learning_curve(
        *data, train_sizes=[20, 30], scoring="neg_log_loss", **more
    ),
    "validation_curve": lambda *data, **more: dcv.validation_curve(
        *data, param_name="C", param_range=[0.01, 1], **more
    ),
    "permutation_test_score": lambda *data, **more: dcv.permutation_test_score(
        *data, n_permutations=6, cv=2, **more
    ),
    "search": lambda model, *data, **more: scores_of(
        dcv.GridSearchCV(model, {"C": [0.01, 1]}, refit=False, **more).fit(*data).cv_results_
    ),
    "pooled search": lambda model, *data, **more: (
        dcv.GridSearchCV(model, {"C": [1]}, scoring=dcv.pooled("roc_auc"), refit=False, **more)
        .fit(*data)
        .cv_results_["mean_test_score"]
    ),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_repeated_call_fits_nothing(call, store, log, X, y_binary):
    expected = call(Logged(), X, y_binary)
    np.testing.assert_equal(call(Logged(log), X, y_binary, store=store), expected)
    log.unlink()
    np.testing.assert_equal(call(Logged(log), X, y_binary, store=store), expected)
    assert logged_fits(log) == []


def test_a_score_alone_keeps_the_predictions_for_any_later_question(run, store, log, X, y_binary):
    dcv.cross_val_score(Logged(log), X, y_binary, store=store)
    scores = dcv.cross_val_score(Logged(log), X, y_binary, scoring="roc_auc", store=store)
    expected = dcv.cross_val_score(Logged(), X, y_binary, scoring="roc_auc")
    np.testing.assert_array_equal(scores, expected)
    np.testing.assert_array_equal(dcv.load(store, 1).scores("roc_auc")["roc_auc"], expected)
    dcv.cross_val_predict(Logged(log), X, y_binary, store=store)
    run(Logged(log), X, y_binary)
    assert len(logged_fits(log)) == 5


def test_a_spare_response_that_raises_fails_no_fit(store, log, X, y_binary):
    for _ in range(2):
        scores = dcv.cross_val_score(WithoutProbabilities(log), X, y_binary, store=store)
        np.testing.assert_array_equal(scores, dcv.cross_val_score(Logged(), X, y_binary))
    assert len(logged_fits(log)) == 5
    with pytest.raises(NotImplementedError):
        dcv.cross_val_predict(
            WithoutProbabilities(log), X, y_binary, method="predict_proba", store=store
        )


def test_train_scores_serve_only_their_own_metric(store, X, y_binary):
    for scoring in ("accuracy", "neg_log_loss"):
        ours, theirs = (
            CALLS["cross_validate"](Logged(), X, y_binary, scoring=scoring, store=where)
            for where in (store, None)
        )
        np.testing.assert_equal(ours, theirs)


def test_models_that_are_handed_back_are_really_fitted(store, log, X, y_binary):
    search = dcv.GridSearchCV(Logged(log), {"C": [0.01, 1]}, cv=KFold(3, shuffle=True), store=store)
    for expected in (7, 8):
        assert search.fit(X, y_binary).predict(X).shape == (60,)
        assert len(logged_fits(log)) == expected
    assert len(dcv.load(store).models) == 2
    found = dcv.cross_validate(Logged(), X, y_binary, return_estimator=True, store=store)
    assert all(hasattr(model, "inner_") for model in found["estimator"])


@pytest.mark.slow
def test_more_permutations_extend_the_earlier_ones(store, log, X, y_real):
    def permuted(count, **more):
        return dcv.permutation_test_score(Mean(log=log), X, y_real, n_permutations=count, **more)

    permuted(100, cv=2, store=store)
    more = permuted(120, cv=2, store=store, scoring="neg_max_error")
    assert len(logged_fits(log)) == 2 * 121
    np.testing.assert_equal(more, permuted(120, cv=2, scoring="neg_max_error"))


UNSEEDED = {
    "search": lambda model, *data, **more: scores_of(
        dcv.RandomizedSearchCV(model, {"C": uniform()}, n_iter=2, refit=False, **more)
        .fit(*data)
        .cv_results_
    ),
    "learning_curve": partial(dcv.learning_curve, train_sizes=[20], shuffle=True),
    "permutations": partial(dcv.permutation_test_score, n_permutations=2, random_state=None),
}


@pytest.mark.parametrize("call", UNSEEDED.values(), ids=UNSEEDED)
def test_a_call_without_a_seed_draws_the_same_again(call, store, log, X, y_binary):
    first = call(Logged(log), X, y_binary, cv=2, store=store)
    log.unlink()
    np.testing.assert_equal(call(Logged(log), X, y_binary, cv=2, store=store), first)
    assert logged_fits(log) == []
