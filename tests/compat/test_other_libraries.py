"""Data frames, text and boosters, on a cluster."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose
from sklearn import model_selection
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

import dcv
from tests.versions import needs_scikit_learn


def assert_same_search(remote, model, grid, X, y, their_y=None):
    ours = dcv.GridSearchCV(model, grid, cv=3, scoring="neg_log_loss", client=remote).fit(X, y)
    theirs = model_selection.GridSearchCV(model, grid, cv=3, scoring="neg_log_loss")
    theirs.fit(X, y if their_y is None else their_y)
    means = (search.cv_results_["mean_test_score"] for search in (ours, theirs))
    assert_allclose(*means, rtol=1e-5)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), rtol=1e-5)
    return ours


# An old ColumnTransformer itself fails on the frames of polars 2.
@pytest.mark.parametrize(
    "library", [pd, pytest.param(pl, marks=needs_scikit_learn("1.9"))], ids=["pandas", "polars"]
)
@pytest.mark.slow
def test_column_transformer(remote, X, y_binary, library):
    frame = library.DataFrame({"size": X[:, 1], "colour": ["red", "green", "blue"] * 20})
    columns = make_column_transformer((StandardScaler(), ["size"]), (OneHotEncoder(), ["colour"]))
    model, grid = make_pipeline(columns, LogisticRegression()), {"logisticregression__C": [0.1, 1]}
    assert_same_search(remote, model, grid, frame, library.Series(y_binary))


@pytest.mark.slow
def test_text(remote, y_binary):
    texts = [f"{'fine' if label else 'poor'} item{at % 7}" for at, label in enumerate(y_binary)]
    model = make_pipeline(TfidfVectorizer(), LogisticRegression())
    grid = {"tfidfvectorizer__ngram_range": [(1, 1), (1, 2)]}
    assert_same_search(remote, model, grid, texts, list(y_binary))


@pytest.mark.slow
def test_lightgbm(remote, X, y_binary):
    model = LGBMClassifier(min_child_samples=3, verbose=-1, n_jobs=1)
    assert_same_search(remote, model, {"n_estimators": [3, 6]}, X, y_binary)


@pytest.mark.slow
def test_xgboost_takes_text_labels(remote, X, y_binary):
    y, grid = np.array(["no", "yes"])[y_binary], {"n_estimators": [3, 6]}
    search = assert_same_search(remote, XGBClassifier(n_jobs=1), grid, X, y, their_y=y_binary)
    assert search.classes_.tolist() == ["no", "yes"]
    assert np.mean(search.predict(X) == y) > 0.8
