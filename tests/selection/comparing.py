"""Fits a selector of dcv's and of scikit-learn's with the same arguments, and compares them."""

import numpy as np
from sklearn import feature_selection
from sklearn.base import clone
from sklearn.model_selection import KFold, cross_val_score

import dcv

FOLDS = KFold(3)


def table(n_rows=60, n_columns=5, seed=0):
    """Return correlated columns of unlike scales and means, and a noisy linear target."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns)) + rng.normal(size=(n_rows, 1))
    y = X[:, : n_columns // 2 + 1] @ rng.normal(size=n_columns // 2 + 1) + rng.normal(size=n_rows)
    return X * rng.uniform(0.3, 5, n_columns) + rng.normal(size=n_columns), y


def labels(y, names=("no", "yes")):
    return np.array(names)[y.argsort().argsort() * len(names) // len(y)]


def sequential(estimator, X, y, *, options=(), params=(), theirs=None, rtol=1e-8, **arguments):
    """Return dcv's selector, which has chosen as scikit-learn's does with ``theirs``."""
    arguments = {"cv": FOLDS, "n_features_to_select": 2} | arguments
    params, theirs = dict(params), estimator if theirs is None else theirs
    ours = dcv.SequentialFeatureSelector(estimator, **arguments, **dict(options))
    expected = feature_selection.SequentialFeatureSelector(theirs, **arguments).fit(X, y, **params)
    ours.fit(X, y, **params)
    np.testing.assert_array_equal(ours.support_, expected.support_)
    assert ours.n_features_to_select_ == expected.n_features_to_select_
    scoring, chosen = arguments.get("scoring"), expected.transform(X)
    scores = cross_val_score(theirs, chosen, y, cv=arguments["cv"], scoring=scoring, params=params)
    np.testing.assert_allclose(ours.cv_results_["mean_test_score"][-1], scores.mean(), rtol, 1e-12)
    return ours


def recursive(estimator, X, y, *, options=(), params=(), theirs=None, rtol=1e-8, **arguments):
    """Return dcv's RFECV, which has chosen as scikit-learn's does with ``theirs``."""
    arguments, theirs = {"cv": FOLDS} | arguments, estimator if theirs is None else theirs
    ours = dcv.RFECV(estimator, **arguments, **dict(options)).fit(X, y, **dict(params))
    expected = feature_selection.RFECV(clone(theirs), **arguments).fit(X, y, **dict(params))
    np.testing.assert_array_equal(ours.ranking_, expected.ranking_)
    np.testing.assert_array_equal(ours.support_, expected.support_)
    assert ours.n_features_ == expected.n_features_
    for name, values in expected.cv_results_.items():
        np.testing.assert_allclose(ours.cv_results_[name], values, rtol, 1e-8, err_msg=name)
    if theirs is estimator:
        np.testing.assert_array_equal(ours.predict(X), expected.predict(X))
    return ours
