import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

import dcv

MODELS = {"linear": LogisticRegression(), "bayes": GaussianNB()}


def test_two_classes_make_a_column_per_model(X, y_binary):
    frame = pd.DataFrame(X, index=[7] * 60)
    result = dcv.evaluate(MODELS, frame, y_binary, X_new=frame[:3], n_jobs=1)
    matrix = result.oof_matrix("predict_proba")
    assert list(matrix) == list(MODELS) and matrix.index.equals(frame.index)
    for name, model in MODELS.items():
        expected = cross_val_predict(model, X, y_binary, method="predict_proba")[:, 1]
        assert_allclose(matrix[name], expected)
    assert_allclose(
        result.new_matrix("predict_proba").bayes, result.new("bayes", "predict_proba")[1]
    )


def test_more_classes_make_a_column_each(X):
    result = dcv.evaluate(MODELS, X, np.array(list("xyz") * 20), n_jobs=1)
    matrix = result.oof_matrix("predict_proba")
    assert list(matrix) == [f"{name}:{label}" for name in MODELS for label in "xyz"]
    assert_allclose(matrix.iloc[:, 3:], result.oof("bayes", "predict_proba"))
    assert list(result.oof_matrix().bayes) == list(result.oof("bayes"))
    with pytest.raises(ValueError, match="No 'decision_function' was kept for model 'bayes'"):
        result.oof_matrix("decision_function")


def test_several_outputs(X, y_binary):
    y = pd.DataFrame({"two": y_binary, "three": np.arange(60) % 3})
    assert list(dcv.evaluate(Ridge(), X, y, n_jobs=1).oof_matrix()) == ["ridge:two", "ridge:three"]
    scoring = lambda model, X, y: 0  # noqa: E731
    result = dcv.evaluate({"k": KNeighborsClassifier()}, X, y, scoring=scoring, n_jobs=1)
    assert list(result.oof_matrix("predict_proba")) == ["k:two", *(f"k:three:{c}" for c in "012")]
