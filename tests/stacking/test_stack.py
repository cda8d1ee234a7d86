"""dcv.stack and dcv.blend."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris, make_blobs, make_multilabel_classification
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
    train_test_split,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import dcv
from tests.learners import Mean, logged_fits, refit_loop


def blobs_stack(seed):
    X, y = make_blobs(1000, centers=2, n_features=100, cluster_std=20, random_state=seed)
    X, X_test, y, y_test = train_test_split(X, y, test_size=1 / 3, random_state=seed)
    models = [DecisionTreeClassifier(random_state=seed), KNeighborsClassifier()]
    folds = KFold(10, shuffle=True, random_state=seed)
    result = dcv.evaluate(models, X, y, cv=folds, n_jobs=1)
    stack = dcv.stack(result, LogisticRegression(solver="liblinear"), passthrough=True)
    return stack, models, folds, (X, y), (X_test, y_test)


@pytest.mark.slow
def test_a_passthrough_stack_equals_a_hand_written_loop():
    stack, models, folds, (X, y), (X_test, _) = blobs_stack(0)
    oof = np.empty((len(y), 2))
    for train, test in folds.split(X):
        for column, model in enumerate(models):
            oof[test, column] = clone(model).fit(X[train], y[train]).predict_proba(X[test])[:, 1]
    meta = LogisticRegression(solver="liblinear").fit(np.hstack([oof, X]), y)
    answers = [clone(model).fit(X, y).predict_proba(X_test)[:, 1] for model in models]
    expected = meta.predict_proba(np.column_stack([*answers, X_test]))
    np.testing.assert_allclose(stack.predict_proba(X_test), expected, atol=1e-10)


@pytest.mark.slow
def test_the_stack_beats_both_base_models_on_average():
    scores = []
    for seed in range(3):
        stack, _, _, _, test = blobs_stack(seed)
        scores.append([model.score(*test) for model in (stack, *stack.estimators_)])
    stacked, *alone = np.mean(scores, axis=0)
    assert stacked > max(alone)


def test_no_fold_is_refitted_and_a_model_without_weight_is_left_alone(place, X, tmp_path):
    models = {"exact": LinearRegression(), "mean": Mean(log=tmp_path / "fits")}
    result = dcv.evaluate(models, X, X @ [1, 2, 3], **place)
    stack = pickle.loads(pickle.dumps(dcv.stack(result)))
    assert stack.weights_.to_dict() == {"exact": 1, "mean": 0}
    assert len(logged_fits(tmp_path / "fits")) == 5
    assert stack.named_estimators_["mean"] == "drop"
    np.testing.assert_allclose(stack.predict(X), X @ [1, 2, 3])


@pytest.mark.parametrize(
    "cv",
    [
        TimeSeriesSplit(4),
        ShuffleSplit(5, train_size=0.5, test_size=0.2, random_state=0),
        RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
        GroupKFold(3),
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_the_meta_model_learns_from_one_row_per_split_and_sample(cv, X, y_real):
    groups = np.arange(60) % 6 if isinstance(cv, GroupKFold) else None
    models = [("ridge", Ridge()), ("near", KNeighborsRegressor(3))]
    splits = list(cv.split(X, y_real, groups))
    features = np.column_stack([refit_loop(model, X, y_real, splits) for _, model in models])
    tested = np.concatenate([test for _, test in splits])
    expected = LinearRegression().fit(features, y_real[tested], 1 / np.bincount(tested)[tested])
    result = dcv.evaluate(models, X, y_real, cv=cv, groups=groups, n_jobs=1)
    estimator = dcv.StackingRegressor(models, LinearRegression(), cv=cv)
    for stack in dcv.stack(result, LinearRegression()), estimator.fit(X, y_real, groups=groups):
        np.testing.assert_allclose(stack.final_estimator_.coef_, expected.coef_)


def test_a_stack_can_be_cloned_and_fitted_again(X, y_binary):
    result = dcv.evaluate([GaussianNB(), RidgeClassifier()], X, y_binary, cv=4, n_jobs=1)
    stack = dcv.stack(result)
    again = clone(stack).fit(X, y_binary)
    np.testing.assert_allclose(again.predict_proba(X), stack.predict_proba(X))
    np.testing.assert_allclose(stack.predict_proba(X).sum(axis=1), 1)


def test_a_model_with_failed_splits_is_left_out_unless_named(X, y_real):
    with pytest.warns(Warning, match="1 fit failed"):
        result = dcv.evaluate([Ridge(), Mean(fail_without=X[0, 0])], X, y_real, n_jobs=1)
    with pytest.warns(UserWarning, match="leaves out 1 model with failed splits: mean"):
        assert list(dcv.stack(result).weights_.index) == ["ridge"]
    assert list(dcv.stack(result, models=["ridge", "mean"]).weights_.index) == ["ridge", "mean"]


def test_multilabel_and_multi_output_targets(X, y_real):
    features, labels = make_multilabel_classification(80, n_classes=3, random_state=0)
    models = [RandomForestClassifier(5), KNeighborsClassifier(), RidgeClassifier()]
    stack = dcv.stack(dcv.evaluate(models, features, labels, n_jobs=1, random_state=0))
    np.testing.assert_array_equal(stack.predict_proba(features) > 0.5, stack.predict(features))
    outputs = np.column_stack([y_real, -y_real])
    stack = dcv.stack(dcv.evaluate([Ridge(), KNeighborsRegressor()], X, outputs, n_jobs=1))
    assert stack.score(X, outputs) > 0.8


@pytest.mark.parametrize("final", [None, LogisticRegression(), dcv.GreedyWeights()], ids=str)
def test_blend_predicts_new_rows_from_kept_predictions(final):
    X, y = load_iris(return_X_y=True, as_frame=True)
    y, X_new = y.map(dict(enumerate("cab"))), X[::10] + 0.2
    models = {"bayes": GaussianNB(), "near": KNeighborsClassifier()}
    result = dcv.evaluate(models, X, y, X_new=X_new, n_jobs=1)
    blend = dcv.blend(result, final)
    new = {name: result.new(name, "predict_proba") for name in models}
    if blend.weights is None:
        oof = np.hstack([result.oof(name, "predict_proba") for name in models])
        expected = clone(final).fit(oof, y).predict_proba(np.hstack(list(new.values())))
    else:
        expected = sum(weight * new[name] for name, weight in blend.weights.items())
    probabilities = blend.new("predict_proba")
    np.testing.assert_allclose(probabilities, expected)
    pd.testing.assert_series_equal(blend.new(), probabilities.idxmax(axis=1), check_names=False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"models": ["rigde"]}, "did you mean 'ridge'"),
        ({"final_estimator": LogisticRegression()}, "should be a regressor"),
        ({"final_estimator": dcv.ConvexWeights(), "passthrough": True}, "cannot use passthrough"),
    ],
)
def test_bad_arguments(arguments, message, X, y_real):
    with pytest.raises(ValueError, match=message):
        dcv.stack(dcv.evaluate(Ridge(), X, y_real, n_jobs=1), **arguments)


@pytest.mark.parametrize("container", [np.array, pd.DataFrame])
def test_data_that_is_changed_in_place_cannot_spoil_a_stack(X, y_real, container):
    X = container(X.copy())
    result = dcv.evaluate(Ridge(), X, y_real, n_jobs=1)
    before = dcv.stack(result).predict(X)
    y_real += 100
    np.testing.assert_array_equal(dcv.stack(result).predict(X), before)
    X *= 2
    with pytest.raises(ValueError, match="changed in place"):
        dcv.stack(result)


def test_a_meta_model_that_cannot_read_x_is_named_with_the_remedy(y_binary):
    X = pd.DataFrame({"sex": ["F", "M"] * 30})
    result = dcv.evaluate(DummyClassifier(), X, y_binary, n_jobs=1)
    with pytest.raises(ValueError, match="LogisticRegression, also reads X"):
        dcv.stack(result, passthrough=True)


def test_a_model_that_writes_to_new_rows_harms_no_other(X, y_real):
    def predictions(copy):
        models = [make_pipeline(StandardScaler(copy=copy), Ridge()), KNeighborsRegressor()]
        result, new = dcv.evaluate(models, X * 9 + 5, y_real, n_jobs=1), X * 9
        said = dcv.stack(result, Ridge(), passthrough=True).predict(new)
        np.testing.assert_array_equal(new, X * 9)
        return said

    np.testing.assert_allclose(predictions(copy=False), predictions(copy=True))


def test_passthrough_refuses_columns_in_another_order(X, y_real):
    frame = pd.DataFrame(X, columns=list("abc"))
    by_name = make_pipeline(make_column_transformer(("passthrough", ["a"])), Ridge())
    stack = dcv.stack(dcv.evaluate(by_name, frame, y_real, n_jobs=1), Ridge(), passthrough=True)
    with pytest.raises(ValueError, match="fitted on, in their order"):
        stack.predict(frame[list("cba")])
