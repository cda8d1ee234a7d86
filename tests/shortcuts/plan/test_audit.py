"""The audit, against a scikit-learn whose models have changed under the shortcuts."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import LeaveOneOut
from sklearn.naive_bayes import GaussianNB

import dcv
from dcv.core.dataset import Dataset
from dcv.core.model import Model
from dcv.core.outcome import Outcome
from dcv.core.splits import Splits
from dcv.fitting.batch import Batch, run_batch
from dcv.fitting.job import JobResult, Outputs, RoundPart
from dcv.fitting.workload import WorkerState, Workload
from dcv.shortcuts.models.linear.path import Penalties
from dcv.shortcuts.models.linear.solver import LeastSquares
from dcv.shortcuts.plan.planner import Planner
from tests.learners import refit_loop


def change(monkeypatch, kind, method, altered):
    """Replace a method's answer with ``altered(model, X, answer)``."""
    original = getattr(kind, method)
    monkeypatch.setattr(kind, method, lambda self, X: altered(self, X, original(self, X)))


def after_a_mismatch(models, X, y, **options):
    with pytest.warns(UserWarning, match="failed its audit") as caught:
        result = dcv.evaluate(models, X, y, cv="loo", n_jobs=1, **options)
    assert len(caught) == 1
    return result


def test_a_small_difference_refits_everything_and_says_so(X, y_real, monkeypatch):
    change(monkeypatch, Ridge, "predict", lambda model, X, said: said + 1e-6)
    result = after_a_mismatch(Ridge(), X, y_real)
    (work,) = result.work.itertuples()
    assert (work.fitted, work.shortcut) == (60, 0)
    assert work.note.startswith("no shortcut: it failed its audit (predict on split ")
    assert_allclose(result.oof(), refit_loop(Ridge(), X, y_real, LeaveOneOut().split(X)), 1e-12)


def test_the_hardest_split_is_among_those_audited(X, y_real, monkeypatch):
    X[23] = [30, 15, 0]  # far from the rest, where y is about 0
    change(monkeypatch, Ridge, "predict", lambda model, X, said: said + (X[:, 0] == 30))
    result = after_a_mismatch(Ridge(), X, y_real)
    assert "split 23" in result.work["note"].item()


def test_another_label_is_a_mismatch_and_other_models_keep_their_shortcut(X, y_binary, monkeypatch):
    change(monkeypatch, GaussianNB, "predict", lambda model, X, said: 1 - said)
    result = after_a_mismatch([GaussianNB(), RidgeClassifier()], X, y_binary)
    assert result.work["shortcut"].tolist() == [0, 60]
    expected = refit_loop(GaussianNB(), X, y_binary, LeaveOneOut().split(X))
    assert_array_equal(result.oof("gaussiannb"), expected)


@pytest.mark.parametrize("alpha", [0.1, 10])
def test_both_ends_of_a_grid_are_audited(alpha, X, y_real, monkeypatch):
    change(monkeypatch, Ridge, "predict", lambda model, X, said: said + (model.alpha == alpha))
    with pytest.warns(UserWarning, match="failed its audit"):
        result = dcv.evaluate([Ridge(1), Ridge(10), Ridge(0.1)], X, y_real, cv="loo", n_jobs=1)
    assert result.work["note"].str.contains("failed its audit").all()


@pytest.mark.slow
def test_the_solver_level_is_audited(X, y_binary, monkeypatch):
    change(monkeypatch, LogisticRegression, "decision_function", lambda m, X, said: said + 1e-4)
    result = after_a_mismatch(LogisticRegression(), X, y_binary, shortcuts="solver")
    assert result.work["fitted"].item() == 60


@pytest.mark.slow
def test_a_solver_that_cannot_converge_is_no_failed_audit(X, y_binary):
    X = X * [1e9, 1, 1e-2]
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = dcv.evaluate(
            LogisticRegression(), X, y_binary, cv="loo", n_jobs=1, shortcuts="solver"
        )
    assert "no refit converges" in result.work["note"].item()
    assert not any(word in str(w.message) for w in caught for word in ("audit", "Cholesky"))


def test_nothing_that_failed_reaches_the_store(X, y_real, monkeypatch, tmp_path):
    change(monkeypatch, Ridge, "predict", lambda model, X, said: said + 1)
    result = after_a_mismatch(Ridge(), X, y_real, store=tmp_path / "runs")
    assert_array_equal(dcv.load(tmp_path / "runs").oof(), result.oof())
    assert result.work["shortcut"].item() == 0


def test_a_warning_of_the_models_own_reaches_the_caller(X, y_real, monkeypatch):
    def noisy(model, X, said):
        warnings.warn("going away", FutureWarning, stacklevel=1)
        return said

    change(monkeypatch, Ridge, "predict", noisy)
    with pytest.warns(FutureWarning, match="going away"):
        result = dcv.evaluate(Ridge(), X, y_real, cv="loo", n_jobs=1)
    assert np.all(result.work["shortcut"] == 60)


@pytest.mark.parametrize(
    ("cv", "solver", "method"), [("loo", LeastSquares, "answer"), (3, Penalties, "responses")]
)
def test_a_solver_that_raises_is_reported(cv, solver, method, X, y_real, monkeypatch):
    monkeypatch.setattr(solver, method, lambda *_: 1 / 0)
    X, y, models = X[:20], y_real[:20], [Ridge(1), Ridge(2)]
    with pytest.warns(UserWarning, match="it raised ZeroDivisionError") as caught:
        result = dcv.evaluate(models, X, y, cv=cv, n_jobs=1)
    assert len(caught) == 1
    assert result.work["note"].str.contains("it raised ZeroDivisionError").all()
    if solver is Penalties:
        assert result.work["note"].str.startswith("no shared fit").all()
    plain = dcv.evaluate(models, X, y, cv=cv, n_jobs=1, shortcuts="off")
    assert_allclose(result.scores(), plain.scores())


@pytest.mark.parametrize("arrives_late", [False, True])
def test_cancelling_the_round_under_audit_holds_no_other_back(arrives_late, X, y_real):
    workload = Workload(Dataset.of(X, y_real, "regression"), [Model("ridge", Ridge())], seed=0)
    planner, state = Planner(workload, "exact", 1), WorkerState(workload)
    splits = Splits.of(LeaveOneOut().split(X), len(X))

    def finish(job):
        [reply] = run_batch(state, Batch([job], np.inf))
        return list(planner.receive(JobResult(job, reply.outcomes, reply.messages)))

    [first], [second] = (
        planner.jobs(RoundPart(number, splits, Outputs(responses=True)), [0]) for number in (0, 1)
    )
    if arrives_late:
        assert not list(planner.cancel(0)) and not finish(first)
        audits = finish(second)
    else:
        stale = finish(first)
        assert not finish(second)
        audits = list(planner.cancel(0))
        assert not [item for job in stale for item in finish(job)]
    assert {job.round.number for job in audits} == {1}
    [outcome] = [item for job in audits for item in finish(job)]
    assert isinstance(outcome, Outcome) and (outcome.round, len(outcome.splits)) == (1, len(X))
