"""The choice between averaging the splits and pooling them, and the weight of a sample."""

from itertools import pairwise

import numpy as np
import pytest
from sklearn import metrics
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, ShuffleSplit, cross_val_predict, cross_val_score

import dcv

LDA = LinearDiscriminantAnalysis()


def evaluate(*args, **kwargs):
    return dcv.evaluate(*args, n_jobs=1, **kwargs)


def only_row(result, scoring=None):
    return result.summary(scoring).iloc[0]


@pytest.mark.parametrize("n_subjects", [12, 40])
@pytest.mark.parametrize("jitter", [0, 0.1])
def test_r2_is_pooled_if_y_goes_by_subject_and_a_fold_has_few(n_subjects, jitter):
    rng = np.random.default_rng(0)
    subjects = np.repeat(np.arange(n_subjects), 10)
    y = rng.normal(size=n_subjects)[subjects] + jitter * rng.normal(size=len(subjects))
    X = y[:, None] + 0.5 * rng.normal(size=(len(y), 1))
    plain = cross_val_predict(Ridge(), X, y, groups=subjects, cv=GroupKFold(5))
    row = only_row(evaluate(Ridge(), X, y, groups=subjects, cv=GroupKFold(5)))
    assert row.score == pytest.approx(metrics.r2_score(y, plain))
    assert row.method == "pooled, corrected bootstrap by group"


def test_groups_that_y_does_not_follow_leave_the_mean_of_the_folds():
    rng = np.random.default_rng(0)
    X, groups = rng.normal(size=(120, 1)), np.arange(120) // 10
    y = X[:, 0] + rng.normal(size=120)
    plain = cross_val_score(Ridge(), X, y, groups=groups, cv=GroupKFold(5))
    row = only_row(evaluate(Ridge(), X, y, groups=groups, cv=GroupKFold(5)))
    assert row.score == pytest.approx(plain.mean())


@pytest.mark.parametrize(("scoring", "last"), [("r2", 2), ("r2", 6), ("neg_mean_squared_error", 2)])
def test_one_tiny_test_set_does_not_count_as_a_whole_split(scoring, last):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(103, 1))
    y, ends = X[:, 0] + rng.normal(size=103), [30, 54, 74, 103 - last, 103]
    cv = [(np.arange(a), np.arange(a, b)) for a, b in pairwise(ends)]
    plain = np.concatenate([Ridge().fit(X[a], y[a]).predict(X[b]) for a, b in cv])
    right = metrics.r2_score(y[30:], plain) if scoring == "r2" else -np.mean((y[30:] - plain) ** 2)
    assert only_row(evaluate(Ridge(), X, y, cv=cv), scoring).score == pytest.approx(right)


@pytest.mark.parametrize(
    "scoring",
    [
        "f1_macro",
        pytest.param(
            metrics.make_scorer(metrics.fbeta_score, beta=1, average="macro"),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_metric_of_classes_is_pooled_if_a_test_set_lacks_one(scoring):
    rng = np.random.default_rng(0)
    fold = np.repeat(np.arange(3), 20)
    y = (fold + np.arange(60) % 2) % 3
    X = np.eye(3)[y] + 0.4 * rng.normal(size=(60, 3))
    cv = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(3)]
    right = metrics.f1_score(y, cross_val_predict(LDA, X, y, cv=cv), average="macro")
    assert only_row(evaluate(LDA, X, y, cv=cv), scoring).score == pytest.approx(right)


@pytest.mark.filterwarnings("ignore::UserWarning")  # of the site with one class
@pytest.mark.parametrize("lowest_rate", [0.2, 0])
@pytest.mark.parametrize(
    "scoring",
    [
        "roc_auc",
        "average_precision",
        metrics.make_scorer(metrics.roc_auc_score, response_method="predict_proba", max_fpr=0.5),
    ],
)
def test_a_ranking_metric_is_averaged_over_the_sites_that_define_it(scoring, lowest_rate):
    rng = np.random.default_rng(0)
    site = np.repeat(np.arange(4), 40)
    y = (rng.random(160) < np.linspace(lowest_rate, 0.8, 4)[site]) * 1
    X, scorer = y[:, None] + rng.normal(size=(160, 2)), metrics.check_scoring(LDA, scoring)
    by_site = [
        scorer(LDA.fit(X[site != k], y[site != k]), X[site == k], y[site == k])
        for k in range(lowest_rate == 0, 4)
    ]
    row = only_row(evaluate(LDA, X, y, cv="loo", groups=site), scoring)
    assert row.score == pytest.approx(np.mean(by_site))
    assert (row.method, row.splits, row.failed) == ("corrected t", len(by_site), 0)
    assert ("3 of 4 test sets" in row.note) == (lowest_rate == 0)


def by_sample(result, values):
    """Average over the samples the mean of each one's entries."""
    table = result.predictions()
    return values(table).groupby(table["sample"]).mean().mean()


def test_left_out_pairs_keep_the_true_prevalence():
    rng = np.random.default_rng(0)
    y = (np.arange(30) < 5) * 1
    result = evaluate(LDA, y[:, None] + rng.normal(size=(30, 2)), y, cv="lpo")
    right = by_sample(result, lambda table: table.truth == table.prediction)
    without_weights = metrics.make_scorer(lambda y, y_pred: np.mean(y == y_pred))
    assert right > 0.7
    assert result.pooled("accuracy").iloc[0, 0] == pytest.approx(right)
    assert result.pooled(without_weights).iloc[0, 0] == pytest.approx(right)
    row = only_row(result, "accuracy")
    assert row.low < row.score == pytest.approx(right)


def test_a_sample_that_shuffled_splits_test_often_counts_once():
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=(30, 2)), rng.normal(size=30), rng.random(30)
    cv = ShuffleSplit(6, test_size=10, random_state=0)
    result = evaluate(Ridge(), X, y, cv=cv, score_weights=weights)
    table = result.predictions()
    losses = (table.truth - table.prediction).abs().groupby(table["sample"]).mean()
    right = pytest.approx(-np.average(losses, weights=weights[losses.index]))
    assert result.pooled("neg_mean_absolute_error").iloc[0, 0] == right
    assert result.pooled("neg_mean_absolute_error", per_output=True).iloc[0, 0] == right
