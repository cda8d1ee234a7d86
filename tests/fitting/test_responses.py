"""Checks the order of a response's rows and columns, and what a failed extract leaves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import dcv

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3))


class Backwards(LogisticRegression):
    """Lists its classes, and so its columns, from the last to the first."""

    def fit(self, X, y):
        classes, codes = np.unique(y, return_inverse=True)
        super().fit(X, codes.max() - codes).classes_ = classes[::-1]
        return self


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_order_of_a_models_classes_changes_nothing(n_classes):
    y = np.array(list("abc"))[X[:, :n_classes].argmax(axis=1)]
    models = {"sorted": LogisticRegression(tol=1e-9), "backwards": Backwards(tol=1e-9)}
    result = dcv.evaluate(models, X, y, cv=2, X_new=X[:5], n_jobs=1)
    for method in "predict_proba", "decision_function":
        assert_allclose(*(result.oof(name, method) for name in models), atol=1e-6)
        assert_allclose(*(result.new(name, method) for name in models), atol=1e-6)
    finals = [dcv.finalize(result, name) for name in models]
    assert_array_equal(*(final.classes_ for final in finals))
    assert_allclose(*(final.predict_proba(X) for final in finals), atol=1e-6)
    options = {"scoring": "neg_log_loss", "cv": 2, "n_jobs": 1}
    searches = [dcv.GridSearchCV(model, {}, **options).fit(X, y) for model in models.values()]
    assert_allclose(*([each.best_score_, each.score(X, y)] for each in searches), atol=1e-6)


def test_the_order_of_each_outputs_classes_changes_nothing():
    y = np.c_[X.argmax(axis=1), X[:, 0] > 0]
    found, expected = (
        dcv.cross_val_predict(
            MultiOutputClassifier(kind(tol=1e-9)), X, y, method="predict_proba", cv=2, n_jobs=1
        )
        for kind in (Backwards, LogisticRegression)
    )
    assert_allclose(np.hstack(found), np.hstack(expected), atol=1e-6)


def with_previous_row(X):
    return np.c_[X, np.roll(X, 1, axis=0)]


@pytest.mark.parametrize("shortcuts", ["off", "exact"])
def test_test_rows_reach_a_model_in_time_order(shortcuts):
    y, shuffled = with_previous_row(X).sum(axis=1), RNG.permutation(60)
    lagged = make_pipeline(FunctionTransformer(with_previous_row), Ridge())
    models = dcv.grid(lagged, {"ridge__alpha": [0.1, 1, 10]})
    scoring = {"r2": "r2", "own": lambda model, X, y: model.score(X, y)}
    for metrics in "r2", scoring:
        options = {"cv": 2, "scoring": metrics, "shortcuts": shortcuts, "n_jobs": 1}
        expected = dcv.evaluate(models, X, y, time=np.arange(60), **options)
        found = dcv.evaluate(models, X[shuffled], y[shuffled], time=shuffled, **options)
        assert_allclose(found.scores(), expected.scores())
        assert found.scores().min(axis=None) > 0.7
        assert found.work["shortcut"].any() == (shortcuts == "exact" and metrics == "r2")
        for name in models:
            assert_allclose(found.oof(name), np.asarray(expected.oof(name))[shuffled])


def test_an_extract_that_raises_costs_only_itself(tmp_path):
    def extract(fitted, X_test, y_test):
        if X_test[0, 0] == X[0, 0]:
            raise KeyError("no such part")
        return {"rows": len(X_test)}

    options = {"cv": 3, "store": tmp_path / "runs.dcv", "n_jobs": 1}
    for restored in 0, 2:
        with pytest.warns(UserWarning, match="extract failed 1 time"):
            result = dcv.evaluate(Ridge(), X, X[:, 0], extract=extract, **options)
        assert result.work["restored"].sum() == restored
        for each in result, dcv.load(options["store"]):
            assert each.failures[["split", "kind"]].values.tolist() == [[0, "extract"]]
            assert_array_equal(each.extracted()["rows"], [np.nan, 20, 20])
            assert_allclose(each.oof(), dcv.cross_val_predict(Ridge(), X, X[:, 0], cv=3, n_jobs=1))
    plain = dcv.evaluate(Ridge(), X, X[:, 0], **options)
    assert (plain.work["restored"].sum(), len(plain.failures)) == (3, 0)
    with pytest.raises(KeyError):
        dcv.evaluate(Ridge(), X, X[:, 0], extract=extract, on_error="raise", **options)
