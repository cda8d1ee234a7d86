"""A class that travels by value comes back without changing the original."""

import time

import cloudpickle
import dask
import numpy as np
import pytest
from distributed import Client
from sklearn.dummy import DummyRegressor

import dcv
from dcv.core.unpickling import unpickle
from tests.clusters import wait_until

SHIFT = 0.0


@pytest.fixture
def shifted():
    """A model whose class cannot be imported, like one of a notebook."""

    class Shifted(DummyRegressor):
        def predict(self, X):
            return np.full(len(X), SHIFT)

    return Shifted()


def assert_follows_its_globals(model, monkeypatch):
    monkeypatch.setitem(globals(), "SHIFT", 1.0)
    assert model.predict([[0]]) == 1


def test_the_original_class_is_left_alone(shifted, monkeypatch):
    assert type(unpickle(cloudpickle.dumps(shifted))) is type(shifted)
    assert_follows_its_globals(shifted, monkeypatch)


def test_kept_models_come_back_from_a_cluster(shifted, remote, X, y_real, monkeypatch):
    dcv.evaluate(shifted, X, y_real, cv=2, keep_models=True, client=remote)
    assert_follows_its_globals(shifted, monkeypatch)


@pytest.mark.slow
def test_submitted_runs_keep_their_own_globals(shifted, remote, X, y_real, tmp_path, monkeypatch):
    class Gated(type(shifted)):
        def fit(self, X, y):
            (tmp_path / str(SHIFT)).touch()
            while SHIFT == 2 and not (tmp_path / "3.0").exists():
                time.sleep(0.05)
            return super().fit(X, y)

    call = {"cv": [(np.arange(9), np.arange(9, 19))], "keep_models": True, "client": remote}
    runs = {}
    with Client(remote, set_as_default=False) as client:
        worker = max(threads := client.nthreads(), key=threads.get)
    for shift in 2.0, 3.0:  # the second begins on the same worker, during the fit of the first
        monkeypatch.setitem(globals(), "SHIFT", shift)
        with dask.annotate(workers=[worker]):
            runs[shift] = dcv.submit(Gated(), X, y_real, **call)
        wait_until((tmp_path / str(shift)).exists)
    for shift, running in runs.items():
        result = running.result()
        dcv.drop_run(running.name, client=remote)
        assert np.nanmean(result.oof()) == shift
        assert type(result.fitted()[0]) is Gated
    assert_follows_its_globals(shifted, monkeypatch)
