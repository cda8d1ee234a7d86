"""Each interval against its formula, written out with SciPy."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import metrics
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import get_scorer, make_scorer, r2_score
from sklearn.model_selection import (
    KFold,
    LeaveOneOut,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_predict,
    cross_val_score,
)
from sklearn.neighbors import KernelDensity

import dcv
from tests.results.runs import Believes, Says, beliefs, noisy, run

MSE = "neg_mean_squared_error"


def interval(row):
    return row[["low", "high"]].to_numpy(float)


def of_a_loss(mean, error, dof):
    """Student's interval, with its far end as on the log scale to second order."""
    reach = stats.t.ppf(0.975, dof) * error / -mean
    return mean * (1 + reach + reach**2 / 2), mean * (1 - reach)


@pytest.mark.parametrize("level", [0.8, 0.95])
@pytest.mark.parametrize(
    ("cv", "ratio"),
    [
        (KFold(5), 1 / 4),
        (RepeatedKFold(n_splits=3, n_repeats=4, random_state=0), 1 / 2),
        (ShuffleSplit(8, test_size=10, train_size=30, random_state=0), 1 / 3),
        (TimeSeriesSplit(5), 10 / 30),
    ],
)
def test_folds_get_the_corrected_t(X, y_real, cv, ratio, level):
    scores = cross_val_score(Ridge(), X, y_real, cv=cv, scoring=MSE)
    error = scores.std(ddof=1) * np.sqrt(1 / len(scores) + ratio)
    expected = stats.t.interval(level, len(scores) - 1, scores.mean(), error)
    row = dcv.evaluate(Ridge(), X, y_real, cv=cv, n_jobs=1).summary(MSE, level).iloc[0]
    assert row.score == pytest.approx(scores.mean())
    assert row.low == pytest.approx(expected[0])
    assert row.high == pytest.approx(expected[1]) if expected[1] < 0 else row.high < 0
    assert row.method == "corrected t"
    assert ("approximate" in row.note) == isinstance(cv, TimeSeriesSplit)


def test_leave_one_out_goes_by_each_rows_loss(y_real):
    said = noisy(y_real, 1, seed=0)
    losses = -((said - y_real) ** 2)
    error = losses.std(ddof=1) * np.sqrt(1 / 60 + 1 / 59)
    row = run(Says(said), y_real, cv="loo", scoring=MSE).summary().iloc[0]
    assert_allclose(interval(row), of_a_loss(losses.mean(), error, 59))


@pytest.mark.slow
def test_leave_one_out_accuracy_gets_wilsons_interval():
    y = np.arange(2000) % 2
    result = run(Believes(np.where(np.arange(2000) < 20, 1.0 - y, y)), y, cv="loo")
    of_half_the_rows = stats.binomtest(990, 1000).proportion_ci(method="wilson")
    assert_allclose(interval(result.summary().iloc[0]), of_half_the_rows, atol=2e-5)


def test_a_single_split_has_an_interval(y_real):
    said, split = noisy(y_real, 1, seed=0), (np.arange(20, 60), np.arange(20))
    losses = -np.abs(said - y_real)[:20]
    error = losses.std(ddof=1) * np.sqrt(1 / 20 + 1 / 40)
    row = run(Says(said), y_real, cv=[split]).summary("neg_mean_absolute_error").iloc[0]
    assert_allclose(interval(row), of_a_loss(losses.mean(), error, 19))


def test_left_out_groups_are_the_independent_units(y_real):
    groups = np.repeat(np.arange(8), [2, 4, 6, 8, 10, 10, 10, 10])
    said = noisy(y_real, 1, seed=0) + groups / 4
    losses = -np.abs(said - y_real)
    sums = np.bincount(groups, losses - losses.mean())
    count = 60**2 / np.sum(np.bincount(groups) ** 2)
    error = np.sqrt(count / (count - 1) * np.sum(sums**2) * (1 + 8 / 7)) / 60
    result = run(Says(said), y_real, cv="loo", groups=groups.astype(str))
    row = result.summary("neg_mean_absolute_error").iloc[0]
    assert_allclose(interval(row), of_a_loss(losses.mean(), error, count - 1))
    assert row.method.endswith("by group")


def test_copies_of_a_row_in_its_group_add_no_certainty(y_real):
    said, groups = noisy(y_real, 1, seed=0), np.arange(60).repeat(5)
    once = run(Says(said), y_real, cv="loo")
    copied = run(Says(said.repeat(5)), y_real.repeat(5), cv="loo", groups=groups)
    for scoring in (MSE, "r2"):
        ours, theirs = (result.summary(scoring).iloc[0] for result in (once, copied))
        assert_allclose(interval(ours), interval(theirs))


@pytest.mark.parametrize("cv", [5, "loo"])
@pytest.mark.parametrize("scoring", ["accuracy", "f1", "balanced_accuracy"])
def test_a_perfect_score_is_not_certain(y_binary, cv, scoring):
    row = run(Believes(y_binary * 1.0), y_binary, cv=cv).summary(scoring).iloc[0]
    assert 0.8 < row.low < 0.95
    assert row.score == row.high == 1


@pytest.mark.parametrize("cv", [5, "loo"])
def test_a_score_of_zero_on_a_rare_class_is_not_certain(cv):
    y = (np.arange(60) % 10 == 0).astype(int)
    row = run(Believes(np.zeros(60)), y, cv=cv).summary("f1").iloc[0]
    assert row.score == row.low == 0
    assert row.high == pytest.approx(stats.binomtest(0, 6).proportion_ci(0.95, "wilson").high, 0.03)


def test_folds_that_tie_by_chance_do_not_give_certainty():
    y = np.arange(50) % 2
    wrong_once_a_fold = np.where(np.arange(50) % 10 == 0, 1.0 - y, y)
    result = run({"a": Believes(y * 1.0), "b": Believes(wrong_once_a_fold)}, y, cv=KFold(5))
    row = result.summary().loc["b"]
    assert row.low < 0.8 and row.high > 0.95
    assert result.compare("a", "b").p_value > 0.05


@pytest.mark.parametrize("metric", ["accuracy", "f1"])
def test_folds_of_unequal_size_tie_on_equal_errors(metric):
    y = np.arange(344) % 2
    wrong_once_a_fold = np.where(np.isin(np.arange(344), [1, 117, 233]), 1.0 - y, y)
    result = run({"a": Believes(y * 1.0), "b": Believes(wrong_once_a_fold)}, y, cv=KFold(3))
    assert result.summary(metric).loc["b"].low < 0.98
    assert result.compare("a", "b", metric).p_value > 0.05


def test_an_interval_without_width_says_so(X, y_binary):
    row = dcv.evaluate(DummyClassifier(), X, y_binary, n_jobs=1).summary("roc_auc").iloc[0]
    assert row.low == row.high == 0.5
    assert "no width" in row.note


def test_intervals_stay_in_the_range_of_the_metric(y_binary):
    result = run(Believes(beliefs(y_binary, 2, seed=1)), y_binary, cv=3)
    row = result.summary(level=0.9999).iloc[0]
    assert row.score < row.high == 1


HUNDRED = np.arange(100) % 2
ONE_MISS = Believes(np.where(np.arange(100) == 1, 0.0, HUNDRED))


@pytest.mark.parametrize(
    ("scorer", "limits"),
    [
        (make_scorer(metrics.recall_score), (0, 1)),
        (make_scorer(metrics.fbeta_score, beta=2), (0, 1)),
        (make_scorer(partial(metrics.f1_score, average="macro")), (0, 1)),
        (make_scorer(metrics.cohen_kappa_score), (-1, 1)),
        (make_scorer(metrics.zero_one_loss, greater_is_better=False), (-1, 0)),
        (make_scorer(metrics.mean_pinball_loss, alpha=0.9), (0, np.inf)),
    ],
)
def test_a_scorer_has_the_range_of_its_function(scorer, limits):
    best = run(ONE_MISS, HUNDRED, cv=5, scoring=scorer).best()
    assert limits[0] <= best.low < best.score < best.high <= limits[1]


def test_a_count_is_not_held_to_the_range_of_a_share():
    count = make_scorer(metrics.accuracy_score, normalize=False)
    assert 19.8 < run(ONE_MISS, HUNDRED, cv=5, scoring=count).best().high < 21


def test_a_store_keeps_the_range_of_a_scorer(tmp_path):
    run(ONE_MISS, HUNDRED, scoring=make_scorer(metrics.recall_score), store=tmp_path / "s.dcv")
    assert dcv.load(tmp_path / "s.dcv").best().high == 1


@pytest.mark.parametrize("cv", [10, RepeatedKFold(n_splits=4, n_repeats=3, random_state=0)])
@pytest.mark.parametrize(
    ("scoring", "right", "out_of"),
    [
        ("accuracy", 99, 100),
        ("recall", 49, 50),
        (make_scorer(metrics.precision_score, pos_label=0, zero_division=0), 50, 51),
    ],
)
def test_a_share_is_no_more_certain_than_wilson_allows(cv, scoring, right, out_of):
    row = run(ONE_MISS, HUNDRED, cv=cv).summary(scoring).iloc[0]
    wilson = stats.binomtest(right, out_of).proportion_ci(method="wilson")
    assert row.low == pytest.approx(wilson.low, abs=0.01)
    assert row.high > wilson.high - 0.001


@pytest.mark.parametrize("cv", [5, "loo"])
@pytest.mark.parametrize("scoring", ["neg_root_mean_squared_error", MSE, "r2"])
def test_one_large_error_is_no_sign_of_a_perfect_model(y_real, cv, scoring):
    said = noisy(y_real, 1, seed=0)
    models = {"clean": Says(said), "wild": Says(said + 100 * (np.arange(60) == 7))}
    table = run(models, y_real, cv=cv).summary(scoring)
    losses = (scoring == "r2") - table[["score", "high"]]
    assert 0.05 < losses.high["wild"] / losses.score["clean"] < 1


@pytest.mark.parametrize("scoring", ["r2", "explained_variance", "neg_root_mean_squared_error"])
def test_leave_one_out_pools_what_one_row_cannot_give(X, y_real, scoring):
    said = cross_val_predict(LinearRegression(), X, y_real, cv=LeaveOneOut())
    expected = get_scorer(scoring)(Says(said), np.arange(60)[:, None], y_real)
    result = dcv.evaluate(LinearRegression(), X, y_real, cv="loo", scoring=scoring, n_jobs=1)
    row = result.summary().iloc[0]
    assert row.low < row.score == pytest.approx(expected) and row.score < row.high
    assert row.method == "pooled, corrected bootstrap"
    assert (row.splits, row.failed) == (60, 0)


def test_a_scorer_of_ones_own_gets_the_same_bootstrap(y_real):
    result = run(Says(noisy(y_real, 1, seed=0)), y_real, cv="loo")
    own = make_scorer(lambda y, said: 1 - np.mean((y - said) ** 2) / np.var(y))
    assert result.summary(own).high.item() == pytest.approx(result.summary().high.item())


def test_the_bootstrap_of_many_rows_has_the_right_width():
    y = np.random.default_rng(0).normal(size=30_000)
    result = run(Says(noisy(y, 1, seed=1)), y, cv=[(np.arange(10_000), np.arange(10_000, 30_000))])
    of_squares = interval(result.summary(MSE).iloc[0])
    of_root = interval(result.summary("neg_root_mean_squared_error").iloc[0])
    assert np.ptp(of_root) == pytest.approx(np.ptp(np.sqrt(-of_squares)), rel=0.1)


def test_bootstraps_repeat_and_leave_the_global_generator_alone(y_real):
    result = run({k: Says(noisy(y_real, 1, seed=i)) for i, k in enumerate("ab")}, y_real, cv="loo")
    np.random.seed(1)
    first, winner = result.summary(), result.best()
    assert np.random.random() == np.random.RandomState(1).random()
    assert first.equals(result.summary()) and winner == result.best()


@pytest.mark.parametrize("scoring", [MSE, "r2"])
def test_rows_of_no_weight_do_not_count(y_real, scoring):
    weights = np.r_[np.zeros(20), np.linspace(1, 3, 40)]
    said = noisy(y_real, 1, seed=0)
    models = {"a": Says(said), "b": Says(said + 100 * (weights == 0))}
    with pytest.warns(UserWarning, match="Scoring failed"):
        table = run(models, y_real, cv="loo", scoring=MSE, score_weights=weights).summary(scoring)
    expected = get_scorer(scoring)(
        Says(said), np.arange(60)[:, None], y_real, sample_weight=weights
    )
    assert_allclose(table.score, expected)
    assert_allclose(interval(table.loc["a"]), interval(table.loc["b"]))
    assert list(table.failed) == [0, 0]


def test_several_outputs(y_real):
    y = np.column_stack([y_real, noisy(y_real, 3, seed=5)])
    said = noisy(y, 1, seed=0)
    row = run(Says(said), y, cv="loo", scoring=MSE).summary("r2").iloc[0]
    assert row.low < row.score == pytest.approx(r2_score(y, said)) and row.score < row.high


@pytest.mark.parametrize("cv", [KFold(4), LeaveOneOut()])
def test_models_without_y_go_by_their_own_score(X, cv):
    models = dcv.grid(KernelDensity(), {"bandwidth": [0.1, 0.7]})
    result = dcv.evaluate(models, X, cv=cv, n_jobs=1)
    row = result.summary().iloc[0]
    assert row.score == pytest.approx(
        cross_val_score(KernelDensity(bandwidth=0.7), X, cv=cv).mean()
    )
    assert row.low < row.score < row.high
    assert result.best().model == row.name


def test_one_split_of_a_scorer_that_takes_the_model_has_no_interval(X):
    result = dcv.evaluate(KernelDensity(), X, cv=ShuffleSplit(1, random_state=0), n_jobs=1)
    row = result.summary().iloc[0]
    assert np.isfinite(row.score) and np.isnan(interval(row)).all()
    assert "no interval" in row.note


@pytest.mark.parametrize("level", [95, 0, 1, "0.9", np.nan])
def test_a_level_is_a_share(y_real, level):
    with pytest.raises(ValueError, match="between 0 and 1"):
        run(Says(y_real), y_real).summary(level=level)
