"""Leave-pair-out AUC, against a plain loop and DeLong's formula."""

import itertools
import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeavePOut

import dcv
from dcv.core import pairs
from dcv.scoring import predictions
from tests.results.runs import Believes, beliefs, noisy, run

Y = (np.arange(18) % 3 == 0).astype(int)
X = noisy(np.zeros((18, 2)), 1, seed=0) + Y[:, None]
FIGURES = ["score", "low", "high", "method", "splits", "failed"]

pytestmark = pytest.mark.filterwarnings("error")


def all_pairs(y):
    found = itertools.product(np.flatnonzero(y == 1), np.flatnonzero(y == 0))
    return [(np.delete(np.arange(len(y)), pair), np.array(pair)) for pair in found]


@pytest.mark.slow
def test_it_is_the_share_of_pairs_in_order_and_takes_a_shortcut(monkeypatch, tmp_path):
    margins = [
        RidgeClassifier().fit(X[train], Y[train]).decision_function(X[test])
        for train, test in all_pairs(Y)
    ]
    monkeypatch.setattr(predictions, "replay_score", None)  # no scorer is called for a pair
    result = dcv.evaluate(RidgeClassifier(), X, Y, cv="lpo", n_jobs=1, store=tmp_path / "runs.dcv")
    table = result.summary()
    assert table.score.item() == pytest.approx(np.mean([a > b for a, b in margins]))
    assert table.method.item() == "leave-pair-out, corrected DeLong"
    assert result.work.shortcut.item() > 60
    for again in (dcv.load(tmp_path / "runs.dcv"), pickle.loads(pickle.dumps(result))):
        assert_frame_equal(again.summary(), table)
    assert b"core.pairs" not in pickle.dumps(result)


def test_the_prior_scores_a_half_and_the_warning_on_pooling_names_it():
    assert run(DummyClassifier(), Y, cv="lpo").summary().score.item() == 0.5
    with pytest.warns(UserWarning, match="summary.. gives the figure without that bias"):
        run(DummyClassifier(), Y, cv="lpo").pooled()


def test_the_standard_error_is_delongs_with_the_correction():
    a, b = (beliefs(Y, 0.5, seed).round(1) for seed in (0, 1))  # with ties
    result = run({"a": Believes(a), "b": Believes(b)}, Y, cv="lpo")
    wins = [np.sign(p[Y == 1, None] - p[Y == 0]) / 2 + 0.5 for p in (a, b)]
    gaps = wins[0] - wins[1]
    parts = np.array([gaps.mean(axis=1).var(ddof=1) / 6, gaps.mean(axis=0).var(ddof=1) / 12])
    error, dof = np.sqrt(parts.sum() * (1 + 18 / 16)), parts.sum() ** 2 / sum(parts**2 / [5, 11])
    found = result.compare("a", "b")
    assert found.difference == pytest.approx(roc_auc_score(Y, a) - roc_auc_score(Y, b))
    assert_allclose([found.low, found.high], stats.t.interval(0.95, dof, gaps.mean(), error))


@pytest.mark.parametrize("cv", [all_pairs(Y), LeavePOut(2)], ids=["listed", "of any classes"])
def test_a_users_pairs_give_the_same(cv):
    warnings.filterwarnings("ignore", "Scoring failed")  # a pair of one class has no AUC
    ours, theirs = (
        dcv.evaluate(RidgeClassifier(), X, Y, cv=splits, scoring="roc_auc", n_jobs=1).summary()
        for splits in ("lpo", cv)
    )
    assert_frame_equal(ours, theirs)


def test_groups_are_left_out_whole_and_rows_keep_their_weights():
    groups = np.repeat(np.arange(8), [1, 2, 3, 4, 1, 2, 3, 4])
    y, weights = np.array(["no", "yes"])[groups % 2], np.linspace(1, 3, 20)
    proba = beliefs(groups % 2, 0.5, seed=0)
    result = run(Believes(proba), y, cv="lpo", groups=groups, score_weights=weights)
    row = result.summary().iloc[0]
    assert row.splits == 16 and row.low < row.score < row.high
    assert row.score == pytest.approx(roc_auc_score(y, proba, sample_weight=weights))
    assert result.per_unit().summary().method.item().startswith("leave-pair-out")


def test_the_drop_ins_take_it_and_follow_the_groups():
    options = {"cv": "lpo", "scoring": "roc_auc", "n_jobs": 1}
    scores = dcv.cross_val_score(RidgeClassifier(), X, Y, **options)
    assert_allclose(scores, dcv.evaluate(RidgeClassifier(), X, Y, **options).scores()["roc_auc"])
    groups = np.arange(18) % 6
    assert len(dcv.cross_val_score(RidgeClassifier(), X, Y, groups=groups, **options)) == 2 * 4


@pytest.mark.parametrize(("a", "b"), [(120, 120), (150, 100), (7, 2000), (3, 12_000)])
def test_many_pairs_are_sampled_evenly(a, b):
    y = np.random.default_rng(0).permutation(a + b) < a
    splits = pairs.LeavePairOut().splits(y)
    tests = splits.tests.values.reshape(-1, 2)
    assert len(np.unique(tests, axis=0)) == len(tests) == max(pairs.MOST_PAIRS, b)
    assert np.all(y[tests].sum(axis=1) == 1)
    assert np.ptp(splits.test_counts[y]) <= 1 and np.ptp(splits.test_counts[~y]) <= 1
    assert splits.fingerprint == pairs.LeavePairOut().splits(y).fingerprint


@pytest.mark.slow
def test_a_perfect_score_has_an_interval(tmp_path):
    result = run(Believes(0.9 * Y), Y, cv="lpo")
    assert 0.3 < result.summary().low.item() < 0.9
    dcv.report(result, tmp_path / "report.html")
    assert "leave-pair-out" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.slow
def test_the_best_of_noise_is_corrected_as_its_rows_would_be():
    models = [Believes(proba) for proba in np.random.default_rng(0).random((10, 18))]
    one_split = [(np.arange(18), np.arange(18))]
    with pytest.warns(UserWarning, match="overlap"):
        expected = run(models, Y, cv=one_split, scoring="roc_auc").best()
    found = run(models, Y, cv="lpo").best()
    assert found.score == pytest.approx(expected.score) and found.score < found.raw_score - 0.05


@pytest.mark.parametrize(
    ("y", "groups", "message"),
    [
        (np.arange(18) % 3, None, "exactly two classes"),
        (np.arange(18) == 0, None, "at least two rows of each class"),
        (Y, np.arange(18) // 2, "group 0 has both"),
        (Y, Y, "at least two groups"),
    ],
)
def test_unsuitable_targets_are_refused(y, groups, message):
    with pytest.raises(ValueError, match=message):
        run(DummyClassifier(), y, cv="lpo", groups=groups, scoring="accuracy")
