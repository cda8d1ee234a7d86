"""Jobs of many blocks: where they run, and that scoring keeps up."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeCV
from sklearn.metrics import get_scorer
from sklearn.model_selection import LeaveOneOut
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dcv
from dcv.execution import placement
from dcv.scoring import predictions
from dcv.shortcuts.base import costs
from dcv.shortcuts.plan import audit_queue
from tests.learners import refit_loop
from tests.pages import ROOT


def regression(rows, outputs=()):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 4))
    return X, X @ rng.normal(size=(4, *outputs)) + rng.normal(size=(rows, *outputs))


def sampled_refits(model, X, y, rows, method="predict"):
    splits = ((np.delete(np.arange(len(X)), row), [row]) for row in rows)
    return refit_loop(model, X, y, splits, method)


@pytest.mark.slow
def test_on_a_cluster_in_many_tasks_and_several_audits(remote, monkeypatch, fits):
    monkeypatch.setattr(costs.Cost, "piece_size", 512)
    monkeypatch.setattr(audit_queue, "_STRETCH_SECONDS", 0)
    monkeypatch.setattr(audit_queue, "_STRETCH_AUDITS", 0)
    X, y = regression(3000)
    X[:, 3] = np.arange(3000) == 1234
    models = {
        "plain": LinearRegression(),
        "scaled": make_pipeline(StandardScaler(), Ridge(30)),
        "near": KNeighborsRegressor(),
    }
    here = fits(LinearRegression)
    result = dcv.evaluate(models, X, y, cv="loo", client=remote)
    assert not here
    assert result.work["fitted"].tolist() == [1, 1, 0]
    assert result.work["shortcut"].tolist() == [2999, 2999, 3000]
    in_process = dcv.evaluate(models, X, y, cv="loo", n_jobs=1)
    rows = [1234, *range(0, 3000, 199)]
    for name, model in models.items():
        assert_allclose(result.oof(name), in_process.oof(name))
        assert_allclose(result.oof(name)[rows], sampled_refits(model, X, y, rows))


@pytest.mark.slow
def test_the_solver_level_and_permutations_on_a_cluster(remote, X, y_binary):
    def run(**place):
        options = {"cv": LeaveOneOut(), "scoring": "neg_log_loss", "n_permutations": 12}
        model = LogisticRegression()
        return dcv.permutation_test_score(
            model, X, y_binary, shortcuts="solver", **options, **place
        )

    # A refit at the default tolerance would be further off than this.
    assert_allclose(np.hstack(run(client=remote)), np.hstack(run(n_jobs=1)), rtol=1e-9)


def test_a_job_that_is_not_brief_goes_to_the_local_cluster(X, y_real, monkeypatch, fits):
    monkeypatch.setattr(placement, "_MOST_STATED_SECONDS_LEFT", 0)
    here = fits(Ridge)
    result = dcv.evaluate(Ridge(), X, y_real, cv="loo", n_jobs=2)
    assert not here and result.work["shortcut"].item() == 60
    assert_allclose(result.oof(), sampled_refits(Ridge(), X, y_real, range(60)))


BRIEF_JOB = """
import sys, numpy as np, psutil, dcv
from sklearn.linear_model import LinearRegression
X = np.random.default_rng(0).normal(size=(5000, 5))
X[:, 4] = np.arange(5000) == 9
before = psutil.Process().children()
work = dcv.evaluate(LinearRegression(), X, X[:, 0] ** 2, cv="loo", n_jobs=2).work
started = set(psutil.Process().children()) - set(before)
print(work["shortcut"].item(), work["fitted"].item(), len(started), "distributed" in sys.modules)
"""


@pytest.mark.slow
def test_a_brief_job_starts_no_cluster_even_for_its_refits():
    printed = subprocess.check_output([sys.executable, "-c", BRIEF_JOB], cwd=ROOT, text=True)
    assert printed.split() == ["4999", "1", "0", "False"]


@pytest.fixture
def scorer_calls(monkeypatch):
    calls, replay = [], predictions.replay_score
    monkeypatch.setattr(predictions, "replay_score", lambda *a: calls.append(1) or replay(*a))
    return calls


@pytest.mark.parametrize("outputs", [(), (2,)])
def test_errors_of_one_row_splits_are_scored_without_a_scorer(outputs, scorer_calls):
    X, y = regression(20_000, outputs)
    scoring = ["neg_mean_squared_error", "neg_mean_absolute_error", "r2"]
    result = dcv.evaluate(Ridge(), X, y, cv="loo", scoring=scoring, n_jobs=1)
    scores = result.scores()
    assert not scorer_calls
    squares = RidgeCV([1.0], store_cv_results=True).fit(X, y).cv_results_.reshape(len(X), -1)
    assert_allclose(-scores[scoring[0]], squares.mean(axis=1), atol=1e-12)
    assert_allclose(-scores[scoring[1]], np.sqrt(squares).mean(axis=1), atol=1e-12)
    assert scores["r2"].isna().all()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_labels_of_one_row_splits_take_a_scorer_call_per_pair_of_classes(scorer_calls):
    X, y = regression(20_000)
    y, scoring = (y > 0).astype(int), ["accuracy", "f1", "neg_log_loss", "roc_auc"]
    scores = dcv.evaluate(GaussianNB(), X, y, cv="loo", scoring=scoring, n_jobs=1).scores()
    assert len(scorer_calls) <= 20
    for row in range(0, len(X), 1500):
        model = GaussianNB().fit(np.delete(X, row, axis=0), np.delete(y, row))
        expected = [get_scorer(name)(model, X[[row]], y[[row]]) for name in scoring[:2]]
        expected.append(model.predict_log_proba(X[[row]])[0, y[row]])
        assert_allclose(scores.iloc[row, :3], expected, atol=1e-12)
