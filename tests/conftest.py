import signal

import dask
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from tests.clusters import CommandLineCluster

pytest_plugins = ["pytester", "tests.skips"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")

# A shell's background jobs ignore Ctrl-C, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: is run by `make test-slow`, and not by `make test`")
    config.addinivalue_line("markers", "every_version: runs on all dependency sets, though slow")


@pytest.fixture(scope="session")
def remote(tmp_path_factory):
    """The address of a scheduler with two workers, each started as a command of its own."""
    with CommandLineCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.add_worker()
        cluster.add_worker(threads=2)
        cluster.wait_for_workers(2)
        yield cluster.address


@pytest.fixture
def no_small_jobs():
    """Have ``n_jobs=2`` use the local cluster, however little there is to do."""
    with dask.config.set({"dcv.small-jobs-in-process": False}):
        yield


@pytest.fixture
def unchecked_store():
    """Restore the fits of the tests' own estimators without a fresh fit, for exact counts."""
    with dask.config.set({"dcv.check-restored": False}):
        yield


@pytest.fixture(params=["in-process", "local", "remote"])
def place(request):
    """Run options for each of the three places where work can run."""
    if request.param == "remote":
        return {"client": request.getfixturevalue("remote")}
    request.getfixturevalue("no_small_jobs")
    return {"n_jobs": 1 if request.param == "in-process" else 2}


@pytest.fixture
def X():
    return np.random.default_rng(0).normal(size=(60, 3))


@pytest.fixture
def y_real(X):
    return X @ [1.0, -2.0, 0.5] + np.random.default_rng(1).normal(size=len(X))


@pytest.fixture
def y_binary(y_real):
    return (y_real > 0).astype(int)
