"""summary, compare and best on several models."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import make_scorer
from sklearn.model_selection import KFold, RepeatedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.tree import DecisionTreeRegressor

import dcv
from tests.results.runs import Believes, Says, interrupted, noisy, run

MAE = "neg_mean_absolute_error"


@pytest.fixture
def models(y_real):
    scales = {"poor": 5, "good": 1, "close": 1.05}
    return {name: Says(noisy(y_real, s, seed=at)) for at, (name, s) in enumerate(scales.items())}


def test_the_columns_of_a_summary(X, y_real):
    models = dcv.grid(DecisionTreeRegressor(), {"max_depth": [1, None]})
    table = dcv.evaluate(models, X, y_real, n_jobs=1, random_state=0).summary()
    assert list(table) == [
        *("score", "low", "high", "difference", "difference_low", "difference_high", "p_value"),
        *("distinguishable", "method", "splits", "failed", "note", "param_max_depth"),
    ]
    assert [repr(depth) for depth in table.param_max_depth] == ["None", "1"]
    assert table.index.name == "model" and table.distinguishable.dtype == bool


def test_compare_is_the_corrected_t_of_the_differences(models, y_real):
    result = run(models, y_real, cv=10, scoring=MAE)
    scores = result.scores()[MAE]
    gaps = scores["poor"] - scores["good"]
    error = gaps.std() * np.sqrt(1 / 10 + 1 / 9)
    found = result.compare("poor", "good")
    assert found.difference == pytest.approx(gaps.mean())
    assert_allclose([found.low, found.high], stats.t.interval(0.95, 9, gaps.mean(), error))
    assert found.p_value == pytest.approx(2 * stats.t.sf(abs(gaps.mean()) / error, 9))
    assert result.compare("good", "poor").high == pytest.approx(-found.low)


@pytest.mark.parametrize(("cv", "scoring"), [(10, MAE), ("loo", MAE), ("loo", "r2")])
def test_a_summary_allows_for_every_pair(models, y_real, cv, scoring):
    result = run(models, y_real, cv=cv, scoring=scoring)
    table = result.summary()
    alone = result.compare("poor", table.index[0], level=1 - 0.05 / 3)
    assert list(table.distinguishable) == [False, False, True]
    if cv == "loo":  # with folds, the summary also draws on the rows, and compare does not
        assert alone.p_value < table.p_value["poor"] <= 3 * alone.p_value * (1 + 1e-9)
        assert table.difference["poor"] < table.difference_high["poor"] <= alone.high + 1e-9
    assert_allclose(table.difference, table.score - table.score.max(), atol=1e-12)


@pytest.mark.parametrize(("cv", "scoring"), [(5, MAE), (5, "r2"), ("loo", MAE), ("loo", "r2")])
def test_twins_tie_and_the_first_wins(models, y_real, cv, scoring):
    result = run({"z": models["good"], "a": models["good"]}, y_real, cv=cv, scoring=scoring)
    found = result.compare("z", "a")
    assert (found.difference, found.p_value, found.distinguishable) == (0, 1, False)
    assert result.best().model == "z"
    assert result.best().score == result.best().raw_score


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("cv", "scoring"), [(5, MAE), ("loo", MAE), ("loo", "r2")])
@pytest.mark.parametrize("how", ["raises", "says nan"])
def test_a_model_cannot_win_by_skipping_the_hard_fold(y_real, cv, scoring, how):
    is_hard = np.arange(60) == 7
    honest, worse = noisy(y_real, 1, seed=0) + 100 * is_hard, noisy(y_real, 2, seed=0)
    skips = Says(worse, needs=7) if how == "raises" else Says(np.where(is_hard, np.nan, worse))
    result = run({"skips": skips, "honest": Says(honest)}, y_real, cv=cv, scoring=scoring)
    table = result.summary()
    assert list(table.index) == ["honest", "skips"] and list(table.failed) == [0, 1]
    assert table.score["skips"] > table.score["honest"] and table.difference["skips"] < 0
    assert "No score on 1 of" in table.note["skips"]
    assert result.best().model == "honest"
    assert "only" in result.compare("skips", "honest").note


def test_a_pooled_score_with_gaps_comes_with_a_warning(y_real):
    with pytest.warns(FitFailedWarning):
        result = run({"whole": Says(y_real), "skips": Says(y_real, needs=7)}, y_real)
    with pytest.warns(UserWarning, match="of 'skips' leaves out splits"):
        result.pooled()


def test_models_that_all_have_gaps_are_ranked_on_what_they_share(y_real):
    hard = 100 * (np.arange(60) == 7)
    models = {
        "lucky": Says(noisy(y_real, 2, seed=0) + hard, needs=7),
        "better": Says(noisy(y_real, 1, seed=0) + hard, needs=59),
    }
    with pytest.warns(FitFailedWarning):
        result = run(models, y_real, scoring=MAE)
    assert result.best().model == "better"
    assert "No score on 1 of 5" in result.best().note


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("cv", [5, "loo"])
def test_without_a_score_there_is_no_winner(models, y_real, cv):
    result = run(models, y_real, cv=cv, scoring=make_scorer(lambda y, said: 1 / 0))
    table = result.summary()
    assert table[["score", "difference"]].isna().all(axis=None)
    assert not table.distinguishable.any()
    with pytest.raises(ValueError, match="no best one.*ZeroDivisionError"):
        result.best()
    with pytest.raises(ValueError, match="no split on which both"):
        result.compare("good", "poor")


@pytest.mark.parametrize(("cv", "scoring"), [(10, MAE), ("loo", MAE), ("loo", "r2")])
def test_an_interrupted_run(models, y_real, cv, scoring):
    whole = run(models, y_real, cv=cv, scoring=scoring)
    result = interrupted(whole, poor=range(8), good=range(4), close=[])
    table = result.summary()
    assert list(table.index) == ["good", "poor", "close"]
    assert list(table.splits) == [4, 8, 0] and not table.failed.any()
    assert table.note.str.startswith("Not run on").all()
    assert table.difference["poor"] < 0
    best = result.best()
    assert best.model == "good" and best.score <= best.raw_score == table.score["good"]
    assert "1 model with missing scores could not win" in best.note


def test_a_model_that_has_hardly_begun_does_not_decide_between_the_others(y_real):
    is_first = np.arange(60) == 0
    models = {
        "begun": Says(noisy(y_real, 5 * ~is_first, seed=0)),
        "worse": Says(noisy(y_real, 2 * ~is_first, seed=1)),
        "better": Says(noisy(y_real, 1, seed=2)),
    }
    result = interrupted(run(models, y_real, cv="loo", scoring=MAE), begun=[0])
    assert list(result.summary().index) == ["better", "worse", "begun"]
    assert np.isfinite(result.best().score)


def test_a_failure_counts_against_a_model_and_a_split_not_yet_run_does_not(y_real):
    models = {"fails": Says(y_real, needs=0), "waits": Says(noisy(y_real, 1, seed=0))}
    with pytest.warns(FitFailedWarning):
        result = interrupted(run(models, y_real, cv=KFold(5)), waits=[0, 1])
    assert result.best().model == "waits"


def test_a_run_of_one_finished_split_goes_by_its_rows(models, y_real):
    whole = run(models, y_real, scoring=MAE)
    row = interrupted(whole, poor=[2], good=[2], close=[2]).summary().loc["good"]
    assert row.low < row.score == pytest.approx(whole.scores()[MAE]["good", 2])


@pytest.mark.parametrize(("cv", "scoring"), [(5, MAE), ("loo", MAE), ("loo", "r2")])
def test_a_run_with_nothing_done(models, y_real, cv, scoring):
    result = interrupted(run(models, y_real, cv=cv, scoring=scoring), poor=[], good=[], close=[])
    assert result.summary().score.isna().all()
    assert result.summary_by(np.arange(60) % 2).empty
    with pytest.raises(ValueError, match="no best one"):
        result.best()


def test_a_clear_winner_keeps_its_score(models, y_real):
    result = run({name: models[name] for name in ("poor", "good")}, y_real)
    best, row = result.best(), result.summary().loc["good"]
    assert (best.model, best.score, best.low, best.high) == ("good", row.score, row.low, row.high)


@pytest.mark.parametrize(
    ("cv", "scoring"),
    [(5, "r2"), (5, MAE), ("loo", "r2"), (10, lambda model, X, y: model.score(X, y))],
)
def test_a_rivals_huge_error_is_not_the_winners_optimism(cv, scoring):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    y = x + 0.5 * np.sin(3 * x) + 0.7 * rng.normal(size=200)
    x[0] = y[0] = 5
    models = {"ridge": Ridge(), "curve": make_pipeline(PolynomialFeatures(5), LinearRegression())}
    best = dcv.evaluate(models, x[:, None], y, cv=cv, scoring=scoring, n_jobs=1).best()
    assert best.model == "ridge"
    assert best.score == pytest.approx(best.raw_score, abs=0.01)


def test_the_correction_is_that_of_a_plain_bootstrap():
    rng = np.random.default_rng(0)
    y, guesses = np.arange(80) % 2, rng.random((30, 80))
    is_right, kept = (guesses > 0.5) == y, []
    for drawn in rng.integers(80, size=(4000, 80)):
        winner = is_right[:, drawn].mean(axis=1).argmax()
        kept.append(np.delete(is_right[winner], drawn).mean())
    best = run([Believes(said) for said in guesses], y, cv=4).best()
    assert best.raw_score == pytest.approx(is_right.mean(axis=1).max())
    assert best.score == pytest.approx(np.mean(kept), abs=0.01)
    assert best.score < best.raw_score - 0.05


@pytest.mark.parametrize(
    "cv",
    [
        10,
        pytest.param(
            RepeatedKFold(n_splits=5, n_repeats=6, random_state=0), marks=pytest.mark.slow
        ),
    ],
)
@pytest.mark.slow
def test_a_scorer_that_takes_the_model_is_corrected_over_splits(cv):
    y, guesses = np.arange(80) % 2, np.random.default_rng(0).random((30, 80))
    models = [Believes(said) for said in guesses]
    best = run(models, y, cv=cv, scoring=lambda model, X, y: model.score(X, y)).best()
    assert best.score == pytest.approx(run(models, y, cv=cv).best().score, abs=0.03)


def test_mistakes_are_named(models, y_real):
    result = run(models, y_real, scoring=["r2", MAE])
    with pytest.raises(ValueError, match="did you mean 'good'"):
        result.compare("poor", "god")
    with pytest.raises(ValueError, match="one metric at a time"):
        result.best(["r2", MAE])
    with pytest.raises(ValueError, match="takes the fitted model"):
        result.best(lambda model, X, y: 0)


@pytest.mark.filterwarnings("ignore")
def test_a_difference_over_fewer_splits_says_so(y_real):
    result = run({"whole": Says(y_real), "skips": Says(y_real + 1, needs=7)}, y_real, cv=5)
    notes = result.summary().note
    assert "The difference is over the 4 splits shared with the best." in notes["skips"]
    assert "The difference" not in notes["whole"]
