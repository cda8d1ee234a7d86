"""A fault of one worker costs no fit, and a fit that fails everywhere stays cheap."""

import os
import sys
import warnings
from collections import Counter
from importlib import import_module

import dask
import numpy as np
import psutil
import pytest
from distributed import Client
from sklearn.pipeline import make_pipeline

import dcv
from tests.execution.faulty import FAULTS, Faulty, SlowStep, assert_undisturbed, leave_one_out
from tests.learners import Mean, logged_fits, numbered_rows

pytestmark = pytest.mark.slow


class Picky(Mean):
    """Fails at once in the processes ``pids``, by an error or by one of ``FAULTS``."""

    def __init__(self, pids=(), fault=None, seconds=0.05, log=None):
        super().__init__(seconds, log=log)
        self.pids, self.fault = pids, fault

    def fit(self, X, y):
        if {os.getpid(), *(p.pid for p in psutil.Process().parents())} & set(self.pids):
            if self.fault:
                FAULTS[self.fault]()
            raise OSError(f"device {os.getpid()} is lost")
        return super().fit(X, y)


@pytest.fixture
def client(four):
    with Client(four.address, set_as_default=False) as client, dask.config.set({"dcv.copies": 0}):
        yield client


@pytest.fixture
def addresses(client):
    return {pid: address for address, pid in client.run(os.getpid).items()}


@pytest.mark.parametrize("is_shared", [False, True], ids=["refits", "shared steps"])
@pytest.mark.parametrize("n_bad", [1, 2])
def test_a_worker_that_fails_every_fit_is_left_out(client, addresses, log, is_shared, n_bad):
    bad = list(addresses)[:n_bad]
    models = {"a": Picky(bad, log=log), "b": Picky(bad, seconds=0.01, log=log)}
    if is_shared:
        models = {name: make_pipeline(SlowStep(), model) for name, model in models.items()}
    with pytest.warns(RuntimeWarning, match="fails fits that succeed on other.*OSError") as caught:
        result = leave_one_out(models, 30, client=client, on_error="raise")
    assert any(addresses[pid] in str(caught[0].message) for pid in bad)
    for name in models:
        assert_undisturbed(result, name)
    assert len(logged_fits(log)) >= 60


def test_crashes_on_one_worker_do_not_give_the_model_up(client, addresses):
    model = Picky(list(addresses)[:1], "os._exit")
    with dask.config.set({"dcv.give-up-after": 1}), warnings.catch_warnings(action="ignore"):
        assert_undisturbed(leave_one_out(model, 12, client=client, timeout=600))


def test_a_failure_stands_after_two_workers_and_names_the_second(client, addresses, log):
    result = leave_one_out(Mean(fail_without=3, log=log), 8, client=client)
    assert_undisturbed(result, but=[3])
    assert len(logged_fits(log)) == 8 + 1
    assert result.failures.worker.item() in addresses.values()


def test_the_store_keeps_the_worker(client, tmp_path):
    result = leave_one_out(Mean(fail_without=3), 4, client=client, store=tmp_path / "runs")
    assert dcv.load(tmp_path / "runs").failures.worker.item() == result.failures.worker.item()


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_invalid_candidates_cost_under_twice_their_fits_and_no_worker(client, log):
    models = {f"bad {at}": Mean(fail_without=-1 - at, log=log) for at in range(4)}
    result = leave_one_out(models | {"good": Mean()}, 200, client=client)
    assert Counter(result.failures.model) == dict.fromkeys(models, 200)
    assert 800 < len(logged_fits(log)) < 2 * 800
    assert_undisturbed(result, "good")


def test_only_the_failed_candidates_of_shared_steps_are_repeated(client, log):
    steps = {"good": Mean(log=log), "bad": Mean(fail_without=2)}
    models = {name: make_pipeline(SlowStep(), last) for name, last in steps.items()}
    result = leave_one_out(models, 40, client=client)
    assert "shar" in result.work.note["good"]
    assert result.failures[["model", "split"]].to_numpy().tolist() == [["bad", 2]]
    assert len(logged_fits(log)) == 40


def test_workers_without_the_models_module_give_one_warning(
    client, addresses, tmp_path, monkeypatch
):
    source = "from tests.learners import Mean\nclass Own(Mean):\n    pass\n"
    (tmp_path / "on_some_workers.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    good = list(addresses.values())[:2]
    client.run(lambda path: sys.path.append(path), str(tmp_path), workers=good)
    with pytest.warns(RuntimeWarning, match="cannot import 'on_some_workers'.*goes on") as caught:
        result = leave_one_out(import_module("on_some_workers").Own(0.05), 60, client=client)
    assert len(caught) == 1
    assert_undisturbed(result)


@pytest.mark.usefixtures("no_small_jobs")
def test_a_local_worker_that_fails_every_fit(log):
    X, y = numbered_rows(30)
    dcv.evaluate(Mean(0.05, log=log), X, y, n_jobs=2)
    with warnings.catch_warnings(action="ignore"):
        result = leave_one_out(Picky(logged_fits(log)[:1]), 30, n_jobs=2)
    assert np.isfinite(result.oof()).all()


def test_named_workers_are_kept_to(client, addresses, log):
    pid, address = next(iter(addresses.items()))
    with dask.annotate(workers=[address]):
        assert_undisturbed(
            leave_one_out(Faulty("locked error", [1], log=log), 12, client=client), but=[1]
        )
    assert set(logged_fits(log)) == {pid}
