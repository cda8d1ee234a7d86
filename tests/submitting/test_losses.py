"""A submitted run while workers die, lack what it needs, or lose their scheduler."""

import sys

import cloudpickle
import psutil
import pytest
from sklearn.exceptions import FitFailedWarning

import dcv
from tests.clusters import CommandLineCluster, kill_tree, wait_until
from tests.execution.dask.test_loader import HIDE_PANDAS
from tests.learners import Mean
from tests.submitting import held
from tests.submitting.held import CALL, Held, allow, done_rows, take_fitted_rows

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """A scheduler that gives up on a task at the first death of its worker. It has no worker."""
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "0")
    with CommandLineCluster(tmp_path) as cluster:
        yield cluster


@pytest.fixture
def bare(tmp_path):
    """The environment of a worker without pandas, and with a dcv of no use."""
    (tmp_path / "site/dcv").mkdir(parents=True)
    (tmp_path / "site/dcv/__init__.py").write_text("__version__ = '0.0.1'")
    (tmp_path / "site/sitecustomize.py").write_text(HIDE_PANDAS)
    cloudpickle.register_pickle_by_value(sys.modules[Held.__module__])  # which imports pandas
    yield {"PYTHONPATH": str(tmp_path / "site")}
    cloudpickle.unregister_pickle_by_value(sys.modules[Held.__module__])


def test_a_run_outlasts_one_bare_worker_after_another(cluster, bare, tmp_path):
    running = dcv.submit(Held(str(tmp_path)), held.X, held.Y, client=cluster.address, **CALL)
    assert (running.status, done_rows(running.partial())) == ("running", set())
    allow(tmp_path, 6)
    worker = cluster.add_worker("--no-nanny", env=bare)
    rows = wait_until(lambda: done_rows(running.partial()))
    children = psutil.Process(worker.pid).children()
    (coordinator,) = (child for child in children if "coordinator" in child.cmdline()[-1])
    worker.kill()
    wait_until(lambda: not coordinator.is_running() or coordinator.status() == "zombie")
    kill_tree(worker)

    allow(tmp_path)
    take_fitted_rows(tmp_path)
    cluster.add_worker("--no-nanny", env=bare)
    held.assert_left_out_means(running.result(timeout=200))
    assert rows.isdisjoint(take_fitted_rows(tmp_path))

    refused = dcv.submit(Held(), held.X, held.Y, race=True, client=cluster.address, **CALL)
    with pytest.raises(dcv.ClusterError, match="cannot coordinate the run: .*'pandas'. Install"):
        refused.result(timeout=200)


def test_a_fit_that_kills_the_coordinators_worker_costs_only_itself(cluster):
    cluster.add_worker()  # with a nanny, which starts it again
    running = dcv.submit(Held(crash_without=0), held.X, held.Y, client=cluster.address, **CALL)
    with pytest.warns(FitFailedWarning, match="1 fit failed"):
        result = running.result(timeout=300)
    assert result.failures["split"].tolist() == [0]
    assert done_rows(result) == set(range(1, held.N_ROWS))


def test_a_restarted_scheduler_is_named_as_the_cause(tmp_path):
    with CommandLineCluster(tmp_path) as first:
        call = {"client": first.scheduler_file, "run_name": "night", **CALL}
        running = dcv.submit(Mean(), held.X, held.Y, **call)
    first.scheduler_file.unlink()
    with CommandLineCluster(tmp_path) as second:
        with pytest.raises(dcv.ClusterError, match="has been restarted, and the run was lost"):
            running.result()
        assert "has been restarted" in repr(running)
        with pytest.raises(ValueError, match="no run 'night' .* it has none. .* is restarted"):
            dcv.attach(second.address, "night")
