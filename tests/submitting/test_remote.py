"""A run that is left on a cluster, while nothing goes wrong there."""

import os
import threading
import uuid
from concurrent.futures import CancelledError
from contextlib import suppress
from pickle import PicklingError

import dask
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster, get_worker
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

import dcv
from dcv.execution.submitted.registry import HANDLER
from tests.clusters import wait_until
from tests.learners import Mean
from tests.submitting import held
from tests.submitting.held import CALL, Held, allow, assert_same, done_rows, take_fitted_rows

pytestmark = pytest.mark.slow


@pytest.fixture
def client(remote):
    with Client(remote, set_as_default=False) as client:
        yield client
        for number in dcv.runs(client=client).index:
            dcv.drop_run(number, client=client)
        wait_until(
            lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
        )


def test_a_race_with_a_nested_search_and_failures(client, X, y_real):
    frame = pd.DataFrame(X, index=np.arange(len(X))[::-1], columns=[*"abc"])
    models = {
        "search": GridSearchCV(DecisionTreeRegressor(), {"max_depth": [1, 4]}, cv=2),
        "ridge": Ridge(),
        "near": KNeighborsRegressor(3),
        "fails": Mean(fail_without=X[0, 0]),
    }
    call = {"cv": 10, "groups": np.arange(60) // 3, "race": True, "keep_models": True}
    call |= {"random_state": 0, "X_new": frame[:3].copy(), "score_weights": np.arange(1, 61)}
    with pytest.warns(FitFailedWarning):
        expected = dcv.evaluate(models, frame, y_real, n_jobs=1, **call)
    running = dcv.submit(models, frame, y_real, client=client, **call)
    frame[:] = 0.0
    for each in running, dcv.attach(client.scheduler.address, running.name):
        with pytest.warns(FitFailedWarning):
            found = each.result(timeout=200)
        assert_same(found, expected)
        np.testing.assert_allclose(found.new("ridge"), expected.new("ridge"))
    assert found.work["dropped_after"].notna().any()
    assert dcv.finalize(found).predict(call["X_new"]).shape == (3,)
    (row,) = dcv.runs(client=client).itertuples()
    assert (row.name, row.status, row.models) == (running.name, "finished", list(models))
    assert row.started < row.finished


def test_cancel_then_go_on_from_the_store(client, tmp_path, unchecked_store):
    store, model = tmp_path / "runs.dcv", Held(str(tmp_path))
    call = {"client": client, "store": store, "run_name": "night", **CALL}
    allow(tmp_path, 6)
    running = dcv.submit(model, held.X, held.Y, **call)
    with pytest.raises(ValueError, match="already has a run named 'night'"):
        dcv.submit(model, held.X, held.Y, **call)
    with pytest.raises(ValueError, match="no run 'nigth' .* did you mean 'night'"):
        dcv.attach(client, "nigth")
    wait_until(lambda: done_rows(running.partial()))
    dcv.attach(client, "night").cancel()
    with pytest.raises(CancelledError):
        running.result()
    rows = done_rows(running.partial())
    assert dcv.runs(store)["done"].tolist() == [len(rows)]
    dcv.drop_run("night", client=client)
    with pytest.raises(dcv.ClusterError, match="has been dropped"):
        running.partial()

    allow(tmp_path)
    take_fitted_rows(tmp_path)
    for each in dcv.submit(model, held.X, held.Y, **call), dcv.attach(client, "night"):
        held.assert_left_out_means(each.result(timeout=200))
    assert rows.isdisjoint(take_fitted_rows(tmp_path))
    assert dcv.runs(store)["done"].tolist() == [len(rows), held.N_ROWS]
    held.assert_left_out_means(dcv.load(store, "night"))
    dcv.evaluate(model, held.X, held.Y, n_jobs=1, store=store, **CALL)
    assert take_fitted_rows(tmp_path) == []


def test_a_frozen_coordinator_is_replaced_and_then_ignored(client, tmp_path):
    def allow_silence(seconds, dask_scheduler):
        dask_scheduler.plugins[handler].longest_silence = seconds

    def command_of(process):
        with suppress(psutil.NoSuchProcess):  # it has just ended
            return "".join(process.cmdline())
        return ""

    def coordinators():
        workers = map(psutil.Process, client.run(os.getpid).values())
        children = (child for worker in workers for child in worker.children())
        return [child for child in children if "coordinator" in command_of(child)]

    handler = HANDLER
    wait_until(lambda: not coordinators())
    allow(tmp_path, 6)
    running = dcv.submit(Held(str(tmp_path)), held.X, held.Y, client=client, **CALL)
    wait_until(lambda: done_rows(running.partial()))
    (frozen,) = coordinators()
    frozen.suspend()
    try:
        allow(tmp_path)
        client.run_on_scheduler(allow_silence, 2)
        wait_until(lambda: len(coordinators()) > 1)
    finally:
        client.run_on_scheduler(allow_silence, 600)
        frozen.resume()
    held.assert_left_out_means(running.result(timeout=200))
    assert dcv.runs(client=client)["done"].item() == held.N_ROWS


def test_an_error_reaches_whoever_collects(client):
    dcv.submit(Mean(fail_without=3), held.X, held.Y, client=client, on_error="raise", **CALL)
    running = dcv.attach(client, dcv.runs(client=client).index[0])
    with pytest.raises(ArithmeticError, match="no row 3") as caught:
        running.result(timeout=200)
    assert caught.value.__notes__ == ["Raised by model 'mean' on split 3."]
    assert running.status == "failed"
    assert running.partial().failures["split"].tolist() == [3]


def test_the_scheduler_holds_no_more_than_its_limit(client):
    def extract(*_):
        return {"large": np.zeros(50_000)}

    narrow, y = np.zeros((20_000, 1), np.int8), np.zeros(20_000, np.int8)
    with dask.config.set({"dcv.scheduler-memory": "1MB"}):
        with pytest.raises(ValueError, match=r"hold 1.5\d MiB or more .* dcv.scheduler-memory"):
            dcv.submit(Mean(), np.zeros((200, 1000)), np.arange(200.0), client=client)
        with pytest.raises(ValueError, match="data and predictions"):
            dcv.submit(dcv.grid(Ridge(), {"alpha": range(10)}), narrow, y, client=client)
        assert dcv.runs(client=client).empty
        running = dcv.submit(Mean(1), held.X, held.Y, extract=extract, client=client, **CALL)
        with pytest.raises(dcv.ClusterError, match="over 1,000,000 bytes") as caught:
            running.result(timeout=200)
        assert done_rows(caught.value.result)
        with pytest.raises(ValueError, match="of other runs"):
            dcv.submit(Mean(), held.X, held.Y, client=client)


def test_what_cannot_leave_this_process_is_refused(client, X, y_real):
    import optuna

    with pytest.raises(ValueError, match="Optuna trial lives in this process"):
        dcv.submit(Ridge(), X, y_real, client=client, trial=optuna.trial.FixedTrial({}))
    with pytest.raises(TypeError, match="X is a Dask object"):
        dcv.submit(Ridge(), dask.delayed(X, name=uuid.uuid4().hex), y_real, client=client)
    with pytest.raises(PicklingError, match="must be pickled"):
        dcv.submit(Ridge(), X, y_real, client=client, params={"lock": threading.Lock()})
    assert dcv.runs(client=client).empty


class NeedsGPU(Mean):
    def fit(self, X, y):
        assert get_worker().state.available_resources == {"GPU": 0}
        return super().fit(X, y)


def test_an_adaptive_cluster_starts_from_nothing_and_fits_get_their_resources():
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "resources": {"GPU": 1}}
    with LocalCluster(n_workers=0, threads_per_worker=2, **settings) as cluster:
        cluster.adapt(maximum=1, interval="0.2s", wait_count=15)
        call = {"client": cluster, "model_resources": {"gpu": {"GPU": 1}}, "on_error": "raise"}
        running = dcv.submit({"gpu": NeedsGPU()}, held.X, held.Y, **call, **CALL)
        held.assert_left_out_means(running.result(timeout=200))
        wait_until(lambda: not cluster.scheduler.workers)  # the finished run holds none
