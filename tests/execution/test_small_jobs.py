"""A job that a cluster would not speed up runs in the caller, if it cannot take the caller down."""

import functools
import os

import dask
import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import Ridge
from sklearn.metrics import make_scorer, mean_squared_error
from sklearn.model_selection import LeaveOneOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import dcv
from dcv.execution import small_jobs
from dcv.execution.dask import tasks
from dcv.execution.small_jobs import SmallJobExecutor
from dcv.shortcuts.base import Cost
from tests.clusters import wait_until
from tests.execution.faulty import Faulty, assert_undisturbed, in_thread, leave_one_out
from tests.learners import Mean, logged_fits, refit_loop


@pytest.fixture
def sent(monkeypatch):
    """The requests that go to a cluster. Starting one is taken to cost an hour."""
    requests, submit = [], tasks.Tasks.submit

    def record(self, more):
        requests.extend(task.request for task in more)
        submit(self, more)

    monkeypatch.setattr(tasks.Tasks, "submit", record)
    monkeypatch.setattr(small_jobs, "_SECONDS_PER_RUN", 3600)
    return requests


def run(model, X, y, **options):
    options = {"n_jobs": 2, "cv": 3, "random_state": 0, "shortcuts": "off"} | options
    return dcv.evaluate(model, X, y, **options)


def test_scikit_learns_own_models_stay_here_and_give_the_clusters_results(sent, X, y_real):
    columns = make_column_transformer((StandardScaler(), [0, 1]), remainder="passthrough")
    steps = columns, FunctionTransformer(np.tanh), SelectKBest(f_regression, k=2)
    models = [make_pipeline(*steps, Ridge()), RandomForestRegressor(2)]
    scoring = {"r2": "r2", "loss": make_scorer(mean_squared_error)}
    here = run(models, X, y_real, scoring=scoring)
    assert not sent
    with dask.config.set({"dcv.small-jobs-in-process": False}):
        there = run(models, X, y_real, scoring=scoring)
    assert sent
    assert here.predictions().equals(there.predictions())
    assert here.scores().equals(there.scores())


class Subclass(Ridge):
    pass


@functools.wraps(f_regression)
def disguised(X, y):
    return f_regression(X, y)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (Subclass(), {}),
        (make_pipeline(StandardScaler(), Mean()), {}),
        (make_pipeline(FunctionTransformer(lambda X: X), Ridge()), {}),
        (make_pipeline(SelectKBest(disguised, k=1), Ridge()), {}),
        (Ridge(), {"scoring": make_scorer(lambda y, y_pred: 0.0)}),
        (Ridge(), {"extract": lambda *_: {"one": 1}}),
        (Ridge(), {"X_new": np.zeros((5001, 3))}),
    ],
)
def test_other_code_and_large_data_go_to_the_cluster(sent, model, options, X, y_real):
    run(model, X, y_real, **options)
    assert sum(job.n_pieces for request in sent for job in request.batch.jobs) >= 3


def test_the_cluster_takes_over_once_the_pace_shows_that_it_pays(sent, monkeypatch, X, y_real):
    monkeypatch.setattr(SmallJobExecutor, "_cluster_overhead", 0.01)
    monkeypatch.setattr(SmallJobExecutor, "_use_cluster_if_late", lambda *_: [])
    model, options = DecisionTreeRegressor(), {"cv": "loo", "scoring": "neg_mean_squared_error"}
    result = run(model, X, y_real, **options)
    assert 0 < len({n for r in sent for job in r.batch.jobs for n in job.splits.numbers}) < len(X)
    assert result.predictions().equals(run(model, X, y_real, n_jobs=1, **options).predictions())


def test_a_long_fit_in_the_caller_does_not_hold_up_the_others(monkeypatch, gate, log):
    monkeypatch.setattr(small_jobs, "_is_safe_model", lambda model: True)
    running = in_thread(leave_one_out, Faulty(log=log, gate=gate), 3, n_jobs=2)
    wait_until(lambda: len(logged_fits(log)) == 3)
    gate.unlink()
    assert_undisturbed(running.result(120))
    assert logged_fits(log)[0] == os.getpid()
    assert len(set(logged_fits(log))) == 3


@pytest.mark.slow
def test_many_small_jobs_add_up_to_a_reason_to_start_the_cluster(monkeypatch, log):
    monkeypatch.setattr(small_jobs, "_is_safe_model", lambda model: True)
    monkeypatch.setattr(small_jobs.LocalClusterHandle, "is_up", False)
    monkeypatch.setattr(small_jobs, "_SECONDS_TO_START", 0.5)
    monkeypatch.setattr(SmallJobExecutor, "_missed_saving", 0.0)
    for _ in range(8):
        leave_one_out(Faulty(seconds=0.03, log=log), 8, n_jobs=2)
        if set(logged_fits(log)) != {os.getpid()}:
            break
    assert logged_fits(log)[0] == os.getpid() != logged_fits(log)[-1]


@pytest.mark.filterwarnings("ignore:The shortcut for")
@pytest.mark.slow
def test_the_refits_of_a_refused_shortcut_go_to_the_workers(sent, X, y_real):
    model = make_pipeline(FunctionTransformer(lambda X: X - X.mean(axis=0)), Ridge())
    result = run(model, X, y_real, cv="loo", shortcuts="exact")
    assert result.work["fitted"].item() == len(X)
    jobs = [job for request in sent for job in request.batch.jobs]
    assert {type(job.strategy).__name__ for job in jobs} == {"Refit"}
    assert len({number for job in jobs for number in job.splits.numbers}) == len(X)
    np.testing.assert_allclose(result.oof(), refit_loop(model, X, y_real, LeaveOneOut().split(X)))


def test_a_brief_shortcut_stays_here_even_with_a_step_of_the_users(sent, X, y_real):
    model = make_pipeline(FunctionTransformer(lambda X: 2 * X), Ridge())
    assert run(model, X, y_real, cv="loo", shortcuts="exact").work["shortcut"].item() == len(X)
    assert not sent


def test_the_cluster_takes_over_from_a_stated_cost_that_is_far_too_low(
    sent, monkeypatch, X, y_real
):
    monkeypatch.setattr(small_jobs, "_COST_MARGIN", 0.0)
    monkeypatch.setattr(SmallJobExecutor, "_cluster_overhead", 1e-6)
    monkeypatch.setattr(SmallJobExecutor, "_use_cluster_if_late", lambda *_: [])
    monkeypatch.setattr(Cost, "piece_size", 8)
    assert run(Ridge(), X, y_real, cv="loo", shortcuts="exact").work["shortcut"].item() == len(X)
    assert sent
