"""StackingClassifier and StackingRegressor on inputs that stacks tend to get wrong."""

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import make_multilabel_classification
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC
from xgboost import XGBClassifier

import dcv


@pytest.mark.parametrize("method", ["auto", "predict"])
def test_equals_scikit_learn(place, method, X, y_real):
    y = np.array(["low", "mid", "high"])[np.digitize(y_real, [-1, 1])]
    members = [("bayes", GaussianNB()), ("svc", SVC()), ("ridge", Ridge()), ("gone", "drop")]
    weights = np.linspace(1, 2, len(y))
    ours = dcv.StackingClassifier(members, stack_method=method, **place)
    theirs = ensemble.StackingClassifier(members, stack_method=method)
    for stack in ours, theirs:
        stack.fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-8)
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())


def test_class_weights_refer_to_the_users_labels(X, y_binary):
    y, weighted = y_binary + 1, LogisticRegression(class_weight={1: 50})
    stack = dcv.StackingClassifier([("lr", weighted)], weighted).fit(X, y)
    np.testing.assert_allclose(stack.estimators_[0].coef_, weighted.fit(X, y).coef_)
    assert np.mean(stack.predict(X) == 1) > 0.9


@pytest.mark.filterwarnings("ignore:Number of classes")
def test_no_filler_for_an_absent_class_reaches_the_meta_model(X):
    class Recording(LogisticRegression):
        def fit(self, X, y):
            self.largest_ = np.abs(X).max()
            return super().fit(X, y)

    y = np.array([1, 2, 3] + [0, 2, 3] * 19)
    stack = dcv.StackingClassifier([("ridge", RidgeClassifier())], Recording(), cv=KFold(3))
    assert stack.fit(X, y).final_estimator_.largest_ < 5


def test_xgboost_takes_text_labels_at_both_levels(X, y_binary):
    y = np.array(["no", "yes"])[y_binary]
    booster = XGBClassifier(n_estimators=5)
    assert dcv.StackingClassifier([("xgb", booster)], booster).fit(X, y).score(X, y) > 0.7


@pytest.mark.slow
def test_groups_reach_a_search_inside(X, y_real):
    search = GridSearchCV(Ridge(), {"alpha": [1, 1000]}, cv=GroupKFold(2))
    stack = dcv.StackingRegressor([("search", search)], cv=GroupKFold(3))
    groups = np.arange(60) % 6
    assert stack.fit(X, y_real, groups=groups).estimators_[0].best_params_ == {"alpha": 1}
    assert dcv.evaluate(stack, X, y_real, groups=groups, cv=2, n_jobs=1).failures.empty


def test_passthrough_keeps_a_frames_dtypes(X, y_real):
    frame = pd.DataFrame({"x": X[:, 0], "kind": pd.Categorical(np.where(X[:, 1] > 0, "a", "b"))})
    categories = (OneHotEncoder(), make_column_selector(dtype_include="category"))
    model = make_pipeline(make_column_transformer(categories, remainder="passthrough"), Ridge())
    stack = dcv.StackingRegressor([("ridge", model)], model, passthrough=True).fit(frame, y_real)
    assert stack.transform(frame).dtypes.astype(str).tolist() == ["float64", "float64", "category"]
    assert stack.score(frame, y_real) > 0.3


def test_a_precomputed_kernel_is_sliced_on_both_axes(X, y_binary):
    ours = dcv.StackingClassifier([("svc", SVC(kernel="precomputed"))]).fit(X @ X.T, y_binary)
    linear = dcv.StackingClassifier([("svc", SVC(kernel="linear"))]).fit(X, y_binary)
    np.testing.assert_allclose(ours.predict_proba(X[:9] @ X.T), linear.predict_proba(X[:9]))


def test_multilabel_probabilities_are_those_of_having_the_label():
    X, y = make_multilabel_classification(80, n_classes=3, random_state=0)
    stack = dcv.StackingClassifier([("near", KNeighborsClassifier())], KNeighborsClassifier())
    np.testing.assert_array_equal(stack.fit(X, y).predict_proba(X) > 0.5, stack.predict(X))


def test_a_failing_base_model_raises(X, y_real):
    with pytest.raises(ValueError, match="alpha"):
        dcv.StackingRegressor([("a", LinearRegression()), ("b", Ridge(-1))]).fit(X, y_real)
