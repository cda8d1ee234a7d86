"""The scorers of evaluate get what they request by metadata routing."""

import numpy as np
import pytest
from sklearn import config_context, model_selection
from sklearn.linear_model import Ridge
from sklearn.metrics import get_scorer, make_scorer

import dcv

WEIGHTS = np.arange(1.0, 61) ** 3


@pytest.fixture(autouse=True)
def routing():
    with config_context(enable_metadata_routing=True):
        yield


def r2(request):
    return get_scorer("r2").set_score_request(sample_weight=request)


def ridge(fit, score=None):
    return Ridge().set_fit_request(sample_weight=fit).set_score_request(sample_weight=score)


def cost(y, predicted, price):
    return np.mean(price * abs(y - predicted))


@pytest.mark.parametrize(
    "case",
    [
        lambda: (ridge(True), r2(True), "sample_weight"),
        lambda: (ridge(False), r2(True), "sample_weight"),
        lambda: (ridge(True), r2(False), "sample_weight"),
        lambda: (ridge(True, True), None, "sample_weight"),
        lambda: (ridge("w"), r2("w"), "w"),
        lambda: (Ridge(), make_scorer(cost).set_score_request(price=True), "price"),
    ],
    ids=["both", "scorer", "fit", "score method", "alias", "other metadata"],
)
def test_the_score_is_scikit_learns(X, y_real, case):
    model, scoring, name = case()
    options = {"scoring": scoring, "params": {name: WEIGHTS}, "cv": 3}
    expected = model_selection.cross_val_score(model, X, y_real, **options).mean()
    result = dcv.evaluate(model, X, y_real, n_jobs=1, on_error="raise", **options)
    assert result.summary()["score"].item() == pytest.approx(expected)


def test_weights_that_would_differ_between_scores_are_refused(X, y_real):
    def evaluate(models, **options):
        dcv.evaluate(models, X, y_real, params={"sample_weight": WEIGHTS}, n_jobs=1, **options)

    with pytest.raises(ValueError, match="weights all its scores alike"):
        evaluate(ridge(True), scoring={"a": r2(True), "b": r2(False)})
    with pytest.raises(ValueError, match="could not be compared"):
        evaluate([ridge(True, True), ridge(True, False)])
    with pytest.raises(ValueError, match="drop score_weights"):
        evaluate(ridge(True), scoring=r2(True), score_weights=np.ones(60))
