"""A race finds the winner of the full run with fewer fits, wherever it runs."""

import pickle
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.stats import loguniform
from sklearn import model_selection as ms
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.datasets import make_classification, make_regression
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import f1_score, make_scorer, mean_absolute_error
from sklearn.pipeline import Pipeline
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import dcv
from dcv.core.arrays import Ragged
from dcv.core.dataset import Target
from dcv.scoring import predictions
from dcv.scoring.metric import Metric
from tests.learners import Mean, logged_fits

X, y = make_regression(400, 8, noise=30, random_state=0)
ALPHAS = {"alpha": [0.1, 1.0, 3.0, 100.0, 300.0, 1000.0, 1e4]}
RIDGES = dcv.grid(Ridge(), ALPHAS)
GROUPS = np.arange(400) % 40


def race_and_full(models, X, y, **options):
    return [dcv.evaluate(models, X, y, race=r, n_jobs=1, **options) for r in (True, False)]


def n_run(result):
    return int(result.work[["fitted", "shortcut", "restored", "failed"]].sum().sum())


def assert_same_winner_from_fewer_fits(raced, full, share=0.75):
    assert raced.summary().index[0] == full.summary().index[0]
    assert n_run(raced) <= share * n_run(full)
    scores = raced.scores().dropna()
    pd.testing.assert_frame_equal(scores, full.scores().loc[scores.index])


@pytest.mark.parametrize(
    "options",
    [
        {"cv": 10},
        {"cv": ms.RepeatedKFold(n_splits=4, n_repeats=3, random_state=0)},
        {"cv": 8, "groups": GROUPS},
        {"cv": "loo", "groups": GROUPS},
        {"cv": ms.TimeSeriesSplit(12)},
        {"cv": 10, "scoring": make_scorer(mean_absolute_error, greater_is_better=False)},
        {"cv": 10, "scoring": lambda model, X, y: -np.abs(model.predict(X) - y).mean()},
        {"cv": 10, "score_weights": np.arange(400) % 3},
    ],
    ids=["folds", "repeats", "groups", "one group out", "time", "own", "of the model", "weights"],
)
def test_every_design_keeps_its_winner(options):
    assert_same_winner_from_fewer_fits(*race_and_full(RIDGES, X, y, **options))


@pytest.mark.parametrize("scoring", ["accuracy", "roc_auc", "f1"])
@pytest.mark.slow
def test_every_kind_of_metric_keeps_its_winner(scoring):
    X, y = make_classification(1500, 8, n_informative=6, n_clusters_per_class=3, random_state=0)
    tree = DecisionTreeClassifier(random_state=0)
    models = dcv.grid(tree, {"min_samples_leaf": [8, 200, 300, 400]})
    assert_same_winner_from_fewer_fits(*race_and_full(models, X, y, cv=8, scoring=scoring))


@pytest.mark.parametrize("scoring", ["roc_auc", "average_precision", "f1", "balanced_accuracy"])
def test_a_race_is_judged_without_more_calls_of_the_scorer(scoring, monkeypatch):
    X, y = make_classification(400, 8, random_state=0)
    models = dcv.grid(DecisionTreeClassifier(random_state=0), {"min_samples_leaf": [5, 20, 150]})
    replay = mock.Mock(wraps=predictions.replay_score)
    monkeypatch.setattr(predictions, "replay_score", replay)
    raced = dcv.evaluate(models, X, y, cv=5, scoring=scoring, race=True, n_jobs=1)
    assert replay.call_count == n_run(raced) < 15


def test_no_quick_score_stands_in_where_the_scorer_refuses():
    labels = np.arange(30) % 3
    target, tests = Target(labels, "classification"), Ragged.of([np.arange(30)])
    kept = predictions.Predictions(target, tests, {"predict": labels})
    assert np.isnan(kept.score_pooled_quickly(Metric.of(make_scorer(f1_score, pos_label=0))))
    assert kept.score_pooled_quickly(Metric.of("f1_macro")) == 1


@pytest.mark.filterwarnings("ignore")
def test_a_site_without_an_auc_brings_no_dropped_model_back():
    sites, labels = np.arange(400) // 40, (X[:, 0] > 0).astype(int)
    labels[np.isin(sites, [1, 5])] = 0
    models = {"knows": Sure(), "guesses": DummyClassifier()}
    options = {"cv": "loo", "groups": sites, "scoring": "roc_auc"}
    raced, full = race_and_full(models, np.clip(X, -1, 1), labels, **options)
    assert raced.best().score == full.best().score
    assert raced.work.loc["guesses", "dropped_after"] <= 4


def test_shortcuts_and_shared_fits_still_apply():
    raced, full = race_and_full(RIDGES, X, y, cv="loo")
    assert_same_winner_from_fewer_fits(raced, full)
    assert raced.work["fitted"].sum() == 0
    notes = dcv.evaluate(RIDGES, X, y, race=True, n_jobs=1).work["note"]
    assert notes.str.contains("shared fit across alpha").all()


def test_equal_models_are_all_kept():
    raced = dcv.evaluate([Mean(), Mean()], X, y, race=True, n_jobs=1)
    assert raced.work["dropped_after"].isna().all()


class Offset(RegressorMixin, BaseEstimator):
    """Predicts the second column plus an error, which is another from row ``switch`` on."""

    def __init__(self, before=0.0, after=0.0, switch=0, fail_without=None):
        self.before, self.after, self.switch = before, after, switch
        self.fail_without = fail_without

    def fit(self, X, y):
        Mean(fail_without=self.fail_without).fit(X, y)
        return self

    def predict(self, X):
        return X[:, 1] + np.where(X[:, 0] < self.switch, self.before, self.after)


ROWS = np.column_stack([np.arange(500), np.random.default_rng(0).normal(size=500)])
MSE = {"scoring": "neg_mean_squared_error", "n_jobs": 1}


class Sure(ClassifierMixin, BaseEstimator):
    """Says the sign of the first column, with this probability."""

    def __init__(self, p=0.9):
        self.p = p

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        doubt = (1 - self.p) * X[:, 1] ** 2
        ones = np.where(X[:, 0] > 0, 1 - doubt, doubt)
        return np.column_stack([1 - ones, ones])

    def predict(self, X):
        return (X[:, 0] > 0).astype(int)


def test_a_fold_without_mistakes_does_not_crown_the_boldest_model():
    labels = (X[:, 0] > 0) ^ (np.arange(400) % 50 == 0)
    models = {"bold": Sure(1 - 1e-9), "careful": Sure(0.99)}
    for seed in range(6):
        cv = ms.KFold(10, shuffle=True, random_state=seed)
        raced = dcv.evaluate(models, X, labels, cv=cv, scoring="neg_log_loss", race=True, n_jobs=1)
        assert raced.summary().index[0] == "careful"


def test_one_fold_of_sorted_data_does_not_speak_for_the_others():
    """The race begins with the third of five folds, where the worse model is the better."""
    models = {"worse": Offset(0.0, 3.0, switch=100), "better": Offset(1.0, 1.0)}
    X = np.roll(ROWS, 200, axis=0)
    raced = dcv.evaluate(models, X, X[:, 1], race=True, **MSE)
    assert raced._contents.records["worse"].race[0] == (1, 0)
    assert raced.summary().index[0] == "better"


def test_those_beaten_by_a_model_that_then_fails_are_back_in_the_race():
    models = {"fails": Offset(fail_without=7), "next": Offset(after=1), "last": Offset(after=5)}
    X = np.random.default_rng(0).permutation(ROWS)
    late = np.flatnonzero(X[:, 0] == 7)[0] // 50
    cv = list(ms.KFold(10).split(X))
    cv[5], cv[late] = cv[late], cv[5]  # the race comes to split 5 last
    with pytest.warns(FitFailedWarning):
        raced = dcv.evaluate(models, X, X[:, 1], cv=cv, race=True, **MSE)
    assert raced.summary().index[0] == "next"
    assert raced.work.loc["next", "fitted"] == 10


def with_a_wild_row(value):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 3))
    y = X @ [2, 1, 0.5] + 0.3 * rng.normal(size=100)
    X[70, 2] = value
    return X, y


LINE_AND_TREE = {"line": LinearRegression(), "tree": DecisionTreeRegressor(max_depth=2)}


@pytest.mark.parametrize(("cv", "value"), [(10, 999), (10, 70), ("loo", 999)])
def test_a_dropped_model_returns_when_the_leader_falls_behind_it(cv, value):
    raced, full = race_and_full(LINE_AND_TREE, *with_a_wild_row(value), cv=cv, random_state=0)
    assert raced.best().model == "tree"
    pd.testing.assert_frame_equal(raced.summary(), full.summary())
    stages = [len(record.race) for record in raced._contents.records.values()]
    assert max(stages) <= 3  # the tree was dropped, and the stages between were skipped


def test_a_dropped_candidate_returns_to_a_search():
    pipeline = Pipeline([("model", Ridge())])
    grid = {"model": list(LINE_AND_TREE.values())}
    search = dcv.GridSearchCV(pipeline, grid, cv=10, race=True, n_jobs=1)
    assert search.fit(*with_a_wild_row(999)).best_index_ == 1


def test_a_failing_model_is_dropped_at_once(tmp_path):
    models = {"fails": Mean(fail_without=-1, log=tmp_path / "fits"), "ridge": Ridge()}
    with pytest.warns(FitFailedWarning, match="1 fit failed out of a total of 11"):
        dcv.evaluate(models, X, y, cv=10, race=True, n_jobs=1)
    assert len(logged_fits(tmp_path / "fits")) == 1
    with pytest.raises(ArithmeticError):
        dcv.evaluate(models, X, y, race=True, n_jobs=1, on_error="raise")


def assert_same_race(ours, theirs):
    pd.testing.assert_series_equal(ours.work["dropped_after"], theirs.work["dropped_after"])
    pd.testing.assert_frame_equal(ours.scores(), theirs.scores())
    pd.testing.assert_frame_equal(ours.new_matrix(), theirs.new_matrix())


def test_neither_the_place_nor_a_store_changes_the_result(place, tmp_path):
    options = {"cv": 10, "race": True, "X_new": X[:3], "shortcuts": "off"}
    alone = dcv.evaluate(RIDGES, X, y, n_jobs=1, **options)
    first, again = (
        dcv.evaluate(RIDGES, X, y, store=tmp_path / "s.dcv", **options, **place) for _ in range(2)
    )
    for result in first, again, dcv.load(tmp_path / "s.dcv", 1), pickle.loads(pickle.dumps(first)):
        assert_same_race(result, alone)
    assert again.work["fitted"].sum() == 0
    assert dcv.runs(tmp_path / "s.dcv")["splits"].tolist() == [10, 10]


@pytest.mark.slow
def test_idle_workers_fit_ahead_and_the_result_does_not_show_it(remote, tmp_path):
    models = {"slow": Mean(seconds=0.5, log=tmp_path / "fits"), "ridge": Ridge()}
    store = tmp_path / "s.dcv"
    result = dcv.evaluate(models, X, y, cv=10, race=True, client=remote, store=store)
    assert len(logged_fits(tmp_path / "fits")) > 1
    assert result.work["fitted"].tolist() == dcv.load(store).work["fitted"].tolist() == [1, 10]


@pytest.mark.slow
def test_the_tables_the_plot_and_the_report_say_who_was_dropped(tmp_path):
    raced = dcv.evaluate(RIDGES, X, y, cv=10, race=True, n_jobs=1)
    worst = "ridge(alpha=10000)"
    assert raced.work.loc[worst, "dropped_after"] == 1
    assert "Dropped from the race after 1 of 10 splits." in raced.summary().loc[worst, "note"]
    assert "dropped from the race" in raced.best().note
    assert len(dcv.plot.race(raced, ax=Figure().add_subplot()).lines) == len(RIDGES)
    dcv.report(raced, tmp_path / "report.html")
    assert "Dropped after" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("scoring", [None, dcv.pooled("r2")])
def test_a_search_races(scoring):
    raced, full = (
        dcv.GridSearchCV(Ridge(), ALPHAS, cv=10, scoring=scoring, race=race).fit(X, y)
        for race in (True, False)
    )
    assert raced.best_params_ == full.best_params_
    assert raced.best_score_ == pytest.approx(full.best_score_)
    table = pd.DataFrame(raced.cv_results_).sort_values("rank_test_score")
    assert table["mean_test_score"].isna().equals(table["dropped_after"].notna())
    assert table["dropped_after"].fillna(10).is_monotonic_decreasing
    assert table["rank_test_score"].tolist() == list(range(1, 8))
    assert table.iloc[-1]["dropped_after"] == 1
    assert (table["mean_fit_time"] > 0).all()


def test_a_search_with_several_metrics_races_on_the_one_that_it_refits_on():
    search = dcv.GridSearchCV(Ridge(), ALPHAS, scoring=["neg_max_error", "r2"], race=True)
    with pytest.raises(ValueError, match="name it as refit"):
        search.set_params(refit=False).fit(X, y)
    with pytest.raises(ValueError, match="a function as refit"):
        search.set_params(scoring="r2", refit=lambda results: 0).fit(X, y)
    search.set_params(scoring=["r2", "neg_mean_squared_error"])
    assert search.set_params(refit="r2").fit(X, y).cv_results_["dropped_after"][-1] == 1


def test_a_grid_draws_from_distributions():
    space = {"alpha": loguniform(0.1, 10), "fit_intercept": [True, False]}
    drawn = [model.get_params() for model in dcv.grid(Ridge(), space, n=5).values()]
    expected = ms.ParameterSampler(space, 5, random_state=0)
    assert drawn == [Ridge(**settings).get_params() for settings in expected]
    with pytest.raises(TypeError, match="n=50"):
        dcv.grid(Ridge(), space)
    with pytest.raises(ValueError, match="n must be"):
        dcv.grid(Ridge(), space, n=0)
