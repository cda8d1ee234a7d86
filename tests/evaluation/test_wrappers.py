"""Models inside other models, and models whose labels or methods are not those of the run."""

import numpy as np
import pytest
from lightgbm import LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn import model_selection as ms
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.cluster import KMeans
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import RadiusNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import ExtraTreeRegressor
from xgboost import XGBClassifier

import dcv

BOOSTER = XGBClassifier(n_estimators=5, n_jobs=1)


def test_a_search_around_xgboost_keeps_its_own_metric(X, y_binary):
    search = ms.GridSearchCV(BOOSTER, {"max_depth": [1, 2]}, scoring="neg_log_loss", cv=2)
    y = y_binary.astype(bool)
    assert_allclose(dcv.cross_val_score(search, X, y, cv=3), ms.cross_val_score(search, X, y, cv=3))


def test_a_search_around_xgboost_keeps_its_positive_class(X, y_binary):
    search = dcv.GridSearchCV(BOOSTER, {"scale_pos_weight": [0.05, 20]}, scoring="recall", cv=2)
    fitted = dcv.cross_validate(search, X, y_binary + 1, cv=2, return_estimator=True)["estimator"]
    assert [each.best_params_["scale_pos_weight"] for each in fitted] == [0.05, 0.05]


def test_xgboosts_eval_set_is_encoded_with_its_labels(X, y_binary):
    booster = clone(BOOSTER).set_params(n_estimators=40, early_stopping_rounds=3)
    models = dcv.grid(
        make_pipeline(StandardScaler(), booster), {"xgbclassifier__max_depth": [1, 2]}
    )

    def probabilities(y):
        params = {"xgbclassifier__eval_set": [(X[40:], y[40:])], "xgbclassifier__verbose": False}
        result = dcv.evaluate(models, X[:40], y[:40], cv=2, params=params, n_jobs=1)
        return result.oof_matrix("predict_proba")

    assert_array_equal(probabilities(y_binary + 1), probabilities(y_binary))


class Average(RegressorMixin, BaseEstimator):
    def __init__(self, estimator):
        self.estimator = estimator

    def fit(self, X, y):
        self.members_ = [clone(self.estimator).fit(X, y) for _ in range(5)]
        return self

    def predict(self, X):
        return np.mean([member.predict(X) for member in self.members_], axis=0)


def test_clones_inside_an_unknown_wrapper_differ_and_still_follow_the_seed(place, X, y_real):
    def run(**options):
        def distinct(fitted, X_test, y_test):
            return {"members": len({m.predict(X_test).tobytes() for m in fitted.members_})}

        model = Average(ExtraTreeRegressor())
        return dcv.evaluate(model, X, y_real, cv=3, random_state=0, extract=distinct, **options)

    result = run(**place)
    assert result.extracted().members.tolist() == [5, 5, 5]
    assert_array_equal(result.oof(), run(n_jobs=1).oof())


def test_early_stopping_inside_a_wrapper_stops_as_it_does_alone(X, y_real):
    model = dcv.EarlyStopping(LGBMRegressor(min_child_samples=2, verbose=-1), random_state=0)
    models = {"alone": model, "wrapped": TransformedTargetRegressor(model)}
    result = dcv.evaluate(models, X, y_real, cv=2, groups=np.arange(60) % 6, n_jobs=1)
    assert_array_equal(result.oof("wrapped"), result.oof("alone"))


def test_routed_groups_must_cover_every_row(X, y_real):
    params = {"groups": np.arange(40) % 4}
    with config_context(enable_metadata_routing=True), pytest.raises(ValueError, match="60, 40"):
        dcv.cross_val_predict(Ridge(), X, y_real, cv=ms.LeaveOneGroupOut(), params=params)


def test_a_method_that_only_some_folds_have_is_not_kept(X, y_binary):
    def each_in_turn(results):
        choices.append(len(choices) % 2)
        return choices[-1]

    choices = []
    candidates = {"model": [LogisticRegression(), GaussianNB()]}
    search = ms.GridSearchCV(Pipeline([("model", GaussianNB())]), candidates, refit=each_in_turn)
    result = dcv.evaluate(search, X, y_binary, cv=2, X_new=X, n_jobs=1)
    assert result.pooled("roc_auc").iloc[0, 0] > 0.8
    for ask in (result.oof, result.new):
        with pytest.raises(ValueError, match="No 'decision_function' was kept"):
            ask(method="decision_function")


def test_new_rows_get_no_class_that_the_folds_did_not_vote_for(X, y_binary):
    model = RadiusNeighborsClassifier(radius=3, outlier_label=-1)
    X_new = np.array([X[0], [50, 50, 50]])
    result = dcv.evaluate(model, X, y_binary, X_new=X_new, response_methods="predict", n_jobs=1)
    assert np.isnan(result.new()).tolist() == [False, True]


def test_outlier_detectors_vote_on_new_rows_and_clusterers_cannot(X):
    X_new = np.array([[0, 0, 0], [50, 50, 50], *X])
    detected = dcv.evaluate(
        IsolationForest(n_estimators=10),
        X,
        X_new=X_new,
        n_jobs=1,
        scoring=lambda model, X: model.score_samples(X).mean(),
        random_state=0,
    ).new()
    assert detected[:2].tolist() == [1, -1]
    assert set(detected) == {1, -1}
    with pytest.raises(ValueError, match="numbers its clusters"):
        dcv.evaluate(KMeans(3), X, X_new=X, n_jobs=1).new()
