"""Someone else's cluster: how it is named, what it lacks, and what a run leaves on it."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from importlib import import_module
from pickle import PicklingError
from types import SimpleNamespace

import cloudpickle
import dask
import numpy as np
import pytest
from distributed import Client

import dcv
from dcv.execution import environment
from dcv.execution.dask import task_functions
from tests.clusters import ROOT, CommandLineCluster, wait_until
from tests.execution.faulty import Faulty, assert_undisturbed, in_thread, leave_one_out
from tests.learners import Mean, logged_fits

LIMIT = 240


def tasks_on(client):
    return client.run_on_scheduler(lambda dask_scheduler: list(map(str, dask_scheduler.tasks)))


def is_clean(client):
    def leftovers(dask_worker):
        import psutil

        return len(dask_worker.data) + len(psutil.Process().children())

    return not tasks_on(client) and not any(client.run(leftovers).values())


@pytest.mark.slow
def test_every_way_to_name_a_cluster(remote, client, tmp_path):
    file = tmp_path / "scheduler"
    file.write_text(json.dumps({"address": remote}))
    for given in (remote, remote.removeprefix("tcp://"), file, str(file), client):
        assert_undisturbed(leave_one_out(Faulty(), 5, client=given))
    assert client.status == "running"


def test_beside_a_running_event_loop_as_in_a_notebook(place):
    async def cell():
        return leave_one_out(Faulty(), 5, **place)

    assert_undisturbed(asyncio.run(cell()))


def test_the_active_client_is_used(client, log):
    with client.as_current():
        leave_one_out(Faulty(log=log), 5)
    assert set(logged_fits(log)) <= set(client.run(os.getpid).values())


def test_bad_clients_are_refused(remote, tmp_path):
    with pytest.raises(TypeError, match="client must be"):
        leave_one_out(Faulty(), 5, client=4)
    with pytest.raises(dcv.ClusterError, match="neither an address.*nor a Dask scheduler file"):
        leave_one_out(Faulty(), 5, client=tmp_path / "absent.json")
    with Client(remote, set_as_default=False) as closed:
        pass
    with pytest.raises(dcv.ClusterError, match="is closed"):
        leave_one_out(Faulty(), 5, client=closed)
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(dcv.ClusterError, match="Cannot connect.*scheduler is running"):
            leave_one_out(Faulty(), 5, client=f"tcp://127.0.0.1:{deaf.getsockname()[1]}")


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("isolated", True, "did you mean 'isolate'"),
        ("isolate", "yes", "dcv.isolate"),
        ("wait", "soon", "such as '6h'"),
        ("start-timeout", -1, "dcv.start-timeout"),
        ("copies", -1, "0 for none"),
        ("give-up-after", 0, "number of fits"),
    ],
)
def test_bad_settings_are_refused(name, value, message):
    with dask.config.set({f"dcv.{name}": value}), pytest.raises(ValueError, match=message):
        leave_one_out(Faulty(), 5, n_jobs=1)


def test_an_unpicklable_model_is_named(client):
    class Locked(Faulty):
        lock = threading.Lock()

    with pytest.raises(PicklingError, match="Model 'locked' cannot be pickled"):
        leave_one_out([Faulty(), Locked()], 5, client=client)


@pytest.fixture
def driver_only(tmp_path, monkeypatch):
    source = "from tests.learners import Mean\nclass Own(Mean):\n    pass\n"
    (tmp_path / "only_on_the_driver.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    yield import_module("only_on_the_driver")
    del sys.modules["only_on_the_driver"]


@pytest.mark.parametrize("timeout", [None, 60])
@pytest.mark.slow
def test_a_module_that_only_the_driver_has(client, driver_only, timeout):
    before = client.nthreads()
    message = r"Worker tcp://\S+ cannot import 'only_on_the_driver'.*register_pickle_by_value"
    with pytest.raises(dcv.ClusterError, match=message):
        leave_one_out(driver_only.Own(), 5, client=client, timeout=timeout)
    assert client.nthreads() == before


def test_the_remedy_for_a_missing_module_works(client, driver_only):
    cloudpickle.register_pickle_by_value(driver_only)
    try:
        assert_undisturbed(leave_one_out(driver_only.Own(), 5, client=client))
    finally:
        cloudpickle.unregister_pickle_by_value(driver_only)


@pytest.mark.parametrize(("package", "name"), [("sklearn", "scikit-learn"), ("dcv", "dcv")])
@pytest.mark.slow
def test_another_release_is_an_error(client, monkeypatch, package, name):
    monkeypatch.setattr(f"{package}.__version__", "7.7.7")
    monkeypatch.setattr(
        task_functions, "pack", task_functions.pack.__wrapped__
    )  # which remembers dcv's version
    with pytest.raises(dcv.ClusterError, match=rf"Worker tcp://\S+ has {name} .*[Rr]estart"):
        leave_one_out(Faulty(), 5, client=client)


def test_a_small_difference_is_one_warning(client, monkeypatch):
    monkeypatch.setattr("sklearn.__version__", import_module("sklearn").__version__ + ".post1")
    with pytest.warns(RuntimeWarning, match=r"Worker tcp://\S+ has scikit-learn") as warnings:
        assert_undisturbed(leave_one_out(Faulty(), 30, client=client))
    assert len(warnings) == 1


def test_another_copy_of_the_users_module_is_a_warning(client, monkeypatch, tmp_path):
    (tmp_path / "edited.py").write_text("# edited since the workers got it")
    monkeypatch.setattr("tests.learners.__file__", str(tmp_path / "edited.py"))
    with pytest.warns(RuntimeWarning, match="has tests.learners source"):
        leave_one_out(Mean(), 5, client=client)


OTHER_DRIVER = """
import sys
from tests.execution.faulty import Faulty, assert_undisturbed, leave_one_out
model = Faulty(log=sys.argv[2], gate=sys.argv[3])
assert_undisturbed(leave_one_out(model, 2, client=sys.argv[1]))
"""


@pytest.mark.slow
def test_runs_at_once_keep_apart_and_leave_nothing(remote, client, gate, log):
    other = subprocess.Popen([sys.executable, "-c", OTHER_DRIVER, remote, log, gate], cwd=ROOT)
    wait_until(lambda: len(logged_fits(log)) == 2)
    runs = [
        in_thread(leave_one_out, Faulty(seconds=0.01, log=log), n, **options)
        for n, options in [
            (50, {"client": client}),
            (51, {"client": client, "timeout": 60}),
            (52, {"client": remote}),
        ]
    ]
    wait_until(lambda: len(logged_fits(log)) > 2)
    gate.unlink()
    for run in runs:
        assert_undisturbed(run.result(LIMIT))
    assert other.wait(LIMIT) == 0
    wait_until(lambda: is_clean(client))


@pytest.mark.slow
def test_a_run_that_raises_leaves_nothing_not_even_a_hung_fit(four):
    models = [Faulty("sleep", [0]), Mean(seconds=2, fail_without=0)]
    with Client(four.address, set_as_default=False) as client:
        with pytest.raises(ArithmeticError):
            leave_one_out(models, 2, client=client, timeout=600, on_error="raise")
        wait_until(lambda: is_clean(client))


@pytest.mark.slow
def test_ctrl_c_leaves_the_cluster_usable(client, gate, log):
    def interrupt():
        wait_until(lambda: logged_fits(log))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    in_thread(interrupt)
    with pytest.raises(KeyboardInterrupt):
        leave_one_out(Faulty(log=log, gate=gate), 500, client=client)
    signal.signal(signal.SIGINT, previous)
    wait_until(lambda: not tasks_on(client))
    gate.unlink()
    assert_undisturbed(leave_one_out(Faulty(), 5, client=client))
    wait_until(lambda: is_clean(client))


@pytest.mark.slow
def test_few_tasks_are_in_flight(client, gate, log):
    run = in_thread(leave_one_out, Faulty(log=log, gate=gate), 300, client=client)
    wait_until(lambda: any("backlog" in key for key in tasks_on(client)))
    assert 3 <= sum("dcv-fit" in k and "backlog" not in k for k in tasks_on(client)) <= 2 * 3
    gate.unlink()
    assert_undisturbed(run.result(LIMIT))
    wait_until(lambda: is_clean(client))


@pytest.mark.filterwarnings("error")
@pytest.mark.slow
def test_data_reaches_each_worker_once(client, log):
    def fetches(dask_worker):
        return [key for entry in dask_worker.transfer_incoming_log for key in entry["keys"]]

    client.run(lambda dask_worker: dask_worker.transfer_incoming_log.clear())
    X, y = np.ones((30, 100_000)), np.arange(30.0)
    dcv.evaluate(Mean(seconds=0.2, log=log), X, y, cv=15, client=client)
    fetched = [key for keys in client.run(fetches).values() for key in keys]
    assert len(set(logged_fits(log))) == 2
    assert [key[:8] for key in fetched] == ["dcv-data"]


@pytest.mark.slow
def test_fits_go_to_workers_with_their_resources(tmp_path, gate, log):
    with CommandLineCluster(tmp_path) as cluster:
        with_gpu = [
            cluster.add_worker("--no-nanny", "--resources", "GPU=1", threads=8) for _ in range(2)
        ]
        cluster.add_worker("--no-nanny")
        cluster.wait_for_workers(3)

        def annotated():
            with dask.annotate(resources={"GPU": 1}):
                return leave_one_out(Faulty(log=log, gate=gate), 30, client=cluster.address)

        run = in_thread(annotated)
        wait_until(lambda: len(logged_fits(log)) >= 2)
        assert sorted(logged_fits(log)) == sorted(worker.pid for worker in with_gpu)
        with_gpu[0].kill()
        gate.unlink()
        assert_undisturbed(run.result(LIMIT))


def test_the_local_cluster_has_no_resources():
    with dask.annotate(resources={"GPU": 1}), pytest.raises(ValueError, match="have none"):
        leave_one_out(Faulty(), 5, n_jobs=2)


@pytest.mark.slow
def test_another_minor_version_of_python_is_named(cluster, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import distributed.versions as v; info = v.get_system_info()\n"
        "v.get_system_info = lambda: info | {'python': '3.9.0.final.0'}"
    )
    run = in_thread(leave_one_out, Faulty(), 4, client=cluster.address)
    cluster.add_worker("--no-nanny", env={"PYTHONPATH": str(tmp_path)})
    with pytest.raises(dcv.ClusterError, match="Worker tcp.* runs Python 3.9, and the caller"):
        run.result(120)
    monkeypatch.setattr(environment, "sys", SimpleNamespace(version_info=(3, 10)))
    with pytest.raises(dcv.ClusterError, match="scheduler runs Python .* the caller runs 3.10"):
        leave_one_out(Faulty(), 4, client=cluster.address)
