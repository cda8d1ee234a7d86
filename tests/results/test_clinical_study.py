"""What the analysis of a clinical study asks of a result."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn import model_selection as ms
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import make_scorer, precision_score, recall_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dcv
from dcv.engine.naming import named_estimators
from dcv.scoring.clinical import calibration_slope

RNG = np.random.default_rng(0)
X = RNG.normal(size=(150, 3))
Y = (RNG.random(150) < expit(1.5 * X[:, 0] - 0.7)).astype(int)
WEIGHTS = RNG.uniform(0.5, 2, 150)
MODELS = {"timid": LogisticRegression(C=0.01), "fair": LogisticRegression()}
OF_NEGATIVES = {
    "specificity": make_scorer(recall_score, pos_label=0),
    "npv": make_scorer(precision_score, pos_label=0),
}


@pytest.fixture(scope="module")
def result():
    return dcv.evaluate(MODELS, X, Y, cv=3, keep_models=True, n_jobs=1)


def slope_by_sklearn(y, proba, weights=None):
    model = LogisticRegression(C=1e12, solver="newton-cholesky", tol=1e-10)
    return model.fit(logit(proba)[:, None], y, weights).coef_.item()


@pytest.mark.parametrize("name", OF_NEGATIVES)
def test_specificity_and_npv_are_those_of_the_negative_class(name, tmp_path):
    call = {"cv": 3, "score_weights": WEIGHTS, "n_jobs": 1}
    ours = dcv.evaluate(MODELS["fair"], X, Y, scoring=name, store=tmp_path / "s.dcv", **call)
    expected = ours.summary(OF_NEGATIVES[name])[["score", "low", "high"]]
    for each in ours, pickle.loads(pickle.dumps(ours)), dcv.load(tmp_path / "s.dcv"):
        np.testing.assert_allclose(each.summary()[["score", "low", "high"]], expected)
    by_label = [
        ours.summary_by(X[:, 1] > 0, m)[["low", "high"]] for m in (name, OF_NEGATIVES[name])
    ]
    np.testing.assert_allclose(*by_label)
    theirs = ms.cross_val_score(MODELS["fair"], X, Y, scoring=OF_NEGATIVES[name])
    several = dcv.cross_validate(MODELS["fair"], X, Y, scoring=["f1", name], n_jobs=1)
    np.testing.assert_allclose(several[f"test_{name}"], theirs)
    with pytest.raises(ValueError, match="is negative, as in .*'no'.* give y == 'yes'"):
        dcv.evaluate(MODELS, X, np.where(X[:, 0] > 1, "yes", "no"), scoring=name)


@pytest.mark.slow
def test_the_calibration_slope_is_pooled_and_best_at_one(result):
    summary = result.summary("calibration_slope")
    assert summary.index.tolist() == ["fair", "timid"]
    assert summary.loc["timid", "low"] > 1 > summary.loc["fair", "low"]
    for name in MODELS:
        expected = slope_by_sklearn(Y, result.oof(name, "predict_proba")[:, 1])
        assert summary.loc[name, "score"] == pytest.approx(expected)
    proba = result.oof("fair", "predict_proba")[:, 1]
    weighted = calibration_slope(Y, proba, sample_weight=WEIGHTS)
    assert weighted == pytest.approx(slope_by_sklearn(Y, proba, WEIGHTS))
    assert np.isnan(calibration_slope([0, 0, 1], [0.1, 0.2, 0.3]))
    assert np.isnan(calibration_slope([0, 1, 1], [0.5, 0.5, 0.5]))


def test_nothing_maximises_the_calibration_slope(result):
    slope = "calibration_slope"
    for call in (
        lambda: dcv.GridSearchCV(LogisticRegression(), {"C": [1]}, scoring=slope).fit(X, Y),
        lambda: dcv.evaluate(MODELS, X, Y, scoring=slope, race=True, n_jobs=1),
        lambda: dcv.blend(result, dcv.GreedyWeights(slope)),
        lambda: result.best(slope, simplest=["timid"]),
    ):
        with pytest.raises(ValueError, match="calibration_slope is best at 1"):
            call()


def test_the_simplest_model_within_one_standard_error_is_picked():
    models = {"prior": DummyClassifier()} | {str(C): LogisticRegression(C=C) for C in (0.2, 0.5, 9)}
    result = dcv.evaluate(models, X, Y, cv=5, scoring="neg_log_loss", n_jobs=1)
    scores, winner = result.scores()["neg_log_loss"].unstack(), result.best()
    gaps = scores.loc[winner.model] - scores
    is_good = gaps.mean(axis=1) <= gaps.std(axis=1) * np.sqrt(1 / 5 + 1 / 4)
    found = result.best(simplest=list(models))
    assert found.model == next(name for name in models if is_good[name])
    assert found.model not in ("prior", winner.model)
    assert found.score <= min(winner.score, found.raw_score)
    assert result.best(simplest=["prior"]) == winner
    with pytest.raises(ValueError, match="prio"):
        result.best(simplest=["prio"])


def test_fitted_gives_each_splits_model(result):
    expected = ms.cross_validate(MODELS["fair"], X, Y, cv=3, return_estimator=True)["estimator"]
    np.testing.assert_allclose(
        [m.coef_ for m in result.fitted("fair")], [m.coef_ for m in expected]
    )
    with pytest.raises(ValueError, match="keep_models=True"):
        dcv.evaluate(Ridge(), X, Y, cv=2, n_jobs=1).fitted()


def test_summary_by_takes_several_columns(result):
    table = pd.DataFrame({"site": np.where(X[:, 1] > 0, "a", "b"), "old": X[:, 1] > 0.5})
    found = result.summary_by(table)
    assert found.index.names == ["model", "site", "old"]
    is_right = pd.Series(result.oof("fair") == Y).groupby([table["site"], table["old"]]).mean()
    assert found.loc["fair", "score"].to_dict() == pytest.approx(is_right.to_dict())
    for same in [table["site"], table["old"]], dict(table):
        pd.testing.assert_frame_equal(result.summary_by(same), found)
    np.testing.assert_array_equal(result.summary_by(table.to_numpy())["score"], found["score"])


@pytest.mark.parametrize("argument", ["groups", "score_weights"])
def test_the_name_of_a_column_gets_a_hint(argument):
    with pytest.raises(TypeError, match=rf"{argument}=table\['subject'\]"):
        dcv.evaluate(Ridge(), X, Y, **{argument: "subject"})


def test_a_wrapper_is_named_after_its_model():
    search = dcv.GridSearchCV(make_pipeline(StandardScaler(), Ridge()), {"ridge__alpha": [1]})
    swapping = ms.GridSearchCV(make_pipeline(Ridge()), [{"ridge": [LogisticRegression()]}])
    stopped = dcv.EarlyStopping(HistGradientBoostingRegressor())
    names = ["ridge", "gridsearchcv", "histgradientboostingregressor"]
    assert list(named_estimators([search, swapping, stopped])) == names
    assert list(named_estimators([Ridge(), search])) == ["ridge", "ridge-gridsearchcv"]
