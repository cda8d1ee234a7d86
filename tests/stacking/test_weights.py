"""The weights are optimal: no move along the simplex would improve them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_absolute_error, roc_auc_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier

import dcv
from dcv.stacking import simplex

sizes = st.integers(0, 10_000), st.integers(1, 60), st.integers(1, 12)


def assert_on_simplex(weights):
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1)


@given(*sizes, st.sampled_from([1e-9, 1.0, 1e9]), st.booleans())
@pytest.mark.slow
def test_least_squares(seed, rows, models, scale, has_wild_model):
    rng = np.random.default_rng(seed)
    residuals = (rng.normal(size=(rows, 1)) + rng.normal(size=(rows, models))) * scale
    residuals[:, -1] = residuals[:, 0]
    residuals[:, models // 2] *= 1e12 if has_wild_model else 1
    weights = simplex.least_squares(residuals)
    assert_on_simplex(weights)
    errors, norms = residuals @ weights, np.linalg.norm(residuals, axis=0)
    gains = errors @ errors - residuals.T @ errors
    assert np.all((gains <= 1e-7 * norms * norms.min()) | (norms > 1e10 * norms.min()))


@given(*sizes, st.booleans())
def test_most_likely(seed, rows, models, has_hard_votes):
    rng = np.random.default_rng(seed)
    likelihoods = rng.beta(2, 0.5, size=(rows, models)) ** rng.uniform(0.5, 8, models)
    likelihoods[:, 1::2] = likelihoods[:, 1::2].round() if has_hard_votes else likelihoods[:, :1]
    likelihoods, shares = np.maximum(likelihoods, 1e-15), rng.integers(1, 4, rows) / 1.0
    weights = simplex.most_likely(likelihoods, shares)
    assert_on_simplex(weights)
    gradient = (shares / shares.sum()) @ (likelihoods / (likelihoods @ weights)[:, None])
    assert gradient.max() < 1 + 1e-6


def test_greedy_selection_equals_a_plain_loop(X, y_real):
    models = {**dcv.grid(KNeighborsRegressor(), {"n_neighbors": [1, 3, 9]}), "ridge": Ridge(30)}
    result = dcv.evaluate(models, X, y_real, scoring="neg_mean_absolute_error", n_jobs=1)
    oof, chosen, errors = np.array([result.oof(name) for name in models]), [], []
    for _ in range(15):
        trials = [mean_absolute_error(y_real, oof[[*chosen, m]].mean(axis=0)) for m in range(4)]
        chosen.append(int(np.argmin(trials)))
        errors.append(min(trials))
    best = chosen[: np.argmin(errors) + 1]
    weights = dcv.blend(result, dcv.GreedyWeights(n_steps=15)).weights
    np.testing.assert_allclose(weights, np.bincount(best, minlength=4) / len(best))


@pytest.mark.slow
def test_greedy_selection_improves_a_ranking_metric_over_many_models():
    X, y = load_breast_cancer(return_X_y=True)
    models = dcv.grid(
        DecisionTreeClassifier(max_depth=2, max_features=2), {"random_state": range(40)}
    )
    result = dcv.evaluate(models, X, y, cv=3, n_jobs=1)
    weights = dcv.blend(result, dcv.GreedyWeights("roc_auc", n_steps=6)).weights
    mean = sum(weight * result.oof(name, "predict_proba") for name, weight in weights.items())
    assert np.count_nonzero(weights) <= 6
    assert roc_auc_score(y, mean[:, 1]) > result.pooled("roc_auc")["roc_auc"].max()


def test_score_weights_weight_the_meta_model(X, y_real):
    counts = np.arange(60) % 3
    models = {"ridge": Ridge(30), "near": KNeighborsRegressor(2)}
    result = dcv.evaluate(models, X, y_real, score_weights=counts, n_jobs=1)
    residuals = np.column_stack([result.oof(name) - y_real for name in models])
    expected = simplex.least_squares(np.repeat(residuals, counts, axis=0))
    np.testing.assert_allclose(dcv.blend(result).weights, expected)
