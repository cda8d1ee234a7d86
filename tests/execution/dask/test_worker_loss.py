"""Workers and schedulers come and go, and the run gives the same numbers or a partial result."""

import os
import signal

import dask
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster

import dcv
from dcv.execution.dask import monitor
from tests.clusters import kill_tree, wait_until
from tests.execution.faulty import Faulty, assert_undisturbed, in_thread, is_running, leave_one_out
from tests.learners import Mean, logged_fits

pytestmark = pytest.mark.slow

LIMIT = 240


def wait_for_new_worker(log):
    known = set(logged_fits(log))
    wait_until(lambda: set(logged_fits(log)) - known)


def test_none_at_first_then_killed_then_all_killed_then_retired(cluster, gate, log):
    model = Faulty(log=log, gate=gate, gated=1)
    run = in_thread(leave_one_out, model, 200, client=cluster.address)
    first, second = (cluster.add_worker("--no-nanny") for _ in range(2))
    wait_until(lambda: {first.pid, second.pid} <= set(logged_fits(log)))
    kill_tree(first)
    kill_tree(second)
    cluster.add_worker("--no-nanny", "--name", "retiring")
    cluster.add_worker("--no-nanny")
    wait_for_new_worker(log)
    with Client(cluster.address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=LIMIT)
        assert client.retire_workers(names=["retiring"])
    gate.unlink()
    assert_undisturbed(run.result(LIMIT))


@pytest.mark.parametrize("n_columns", [1, 30_000], ids=["small data", "data in chunks"])
def test_every_local_worker_is_killed(n_columns, log):
    X, y = np.zeros((40, n_columns)), np.arange(40.0)
    options = {"cv": "loo", "scoring": "neg_mean_absolute_error", "n_jobs": 2}
    run = in_thread(dcv.evaluate, Mean(seconds=0.1, log=log), X, y, **options)
    for pid in wait_until(lambda: len(pids := set(logged_fits(log))) == 2 and pids):
        os.kill(pid, signal.SIGKILL)
    assert_undisturbed(run.result(LIMIT))


def test_an_adaptive_cluster_grows_from_nothing_to_its_maximum(gate):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    light = {"threads_per_worker": 1, "processes": False, "protocol": "tcp"}
    with LocalCluster(n_workers=0, **light, **loopback) as cluster:
        run = in_thread(leave_one_out, Faulty(gate=gate), 400, client=cluster)
        wait_until(lambda: cluster.scheduler.adaptive_target() >= 30)
        cluster.adapt(minimum=0, maximum=6, interval="100ms")
        wait_until(lambda: len(cluster.scheduler.workers) == 6)
        gate.unlink()
        assert_undisturbed(run.result(LIMIT))
        wait_until(lambda: not cluster.scheduler.tasks and not cluster.scheduler.workers)


def start_half_a_run(cluster, gate, log, **options):
    """A run that has received some of its first 20 fits, and can finish no others."""
    worker = cluster.add_worker("--no-nanny")
    cluster.wait_for_workers(1)
    model = Faulty(seconds=0.1, log=log, gate=gate, gated=20)
    run = in_thread(leave_one_out, model, 40, **{"client": cluster.address, **options})
    wait_until(lambda: len(logged_fits(log)) > 20 or run.done())
    return run, worker


def assert_ends_with_a_partial_result(run, match):
    with pytest.raises(dcv.ClusterError, match=match) as caught:
        run.result(LIMIT)
    missing = np.flatnonzero(np.isnan(caught.value.result.oof()))
    assert 20 <= len(missing) < 40
    assert_undisturbed(caught.value.result, but=missing)


def test_no_worker_comes_back(cluster, gate, log, capsys, monkeypatch):
    monkeypatch.setattr(monitor, "_SECONDS_BEFORE_NOTICE", 1.0)
    with dask.config.set({"dcv.wait": "6s"}):
        run, worker = start_half_a_run(cluster, gate, log)
    kill_tree(worker)
    assert_ends_with_a_partial_result(run, "no worker for 0:00:06.*dcv.wait.*dcv.isolate")
    assert capsys.readouterr().err.count("dcv: waiting for a worker, for up to 0:00:06") == 1


def test_the_scheduler_dies(cluster, gate, log):
    with dask.config.set({"distributed.comm.timeouts.connect": "5s"}):
        run, _ = start_half_a_run(cluster, gate, log)
        kill_tree(cluster.scheduler)
        assert_ends_with_a_partial_result(run, "connection to the Dask scheduler was lost")


def test_the_scheduler_freezes(cluster, gate, log):
    with dask.config.set({"dcv.wait": "6s"}):
        run, _ = start_half_a_run(cluster, gate, log)
    cluster.scheduler.send_signal(signal.SIGSTOP)
    assert_ends_with_a_partial_result(run, "scheduler was silent")


@pytest.mark.parametrize("is_connected", [False, True])
def test_the_scheduler_is_frozen_from_the_start(cluster, is_connected):
    with Client(cluster.address, set_as_default=False) as client:
        cluster.scheduler.send_signal(signal.SIGSTOP)
        with dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
            given = client if is_connected else cluster.address
            error = in_thread(leave_one_out, Faulty(), 4, client=given).exception(LIMIT)
        cluster.scheduler.send_signal(signal.SIGCONT)
    assert isinstance(error, dcv.ClusterError)
    assert "did not answer within distributed.comm.timeouts.connect" in str(error)


def test_the_connection_to_the_scheduler_breaks_and_is_restored(remote, gate, log):
    with Client(remote, set_as_default=False) as client:
        run = in_thread(leave_one_out, Faulty(log=log, gate=gate, gated=20), 40, client=client)
        wait_until(lambda: len(logged_fits(log)) > 10)
        broken = client.scheduler_comm
        client.loop.add_callback(broken.comm.abort)
        wait_until(lambda: client.scheduler_comm not in (broken, None))
        gate.unlink()
        assert_undisturbed(run.result(LIMIT))


def test_the_local_cluster_dies_and_the_next_run_starts_another(gate, log):
    run = in_thread(leave_one_out, Faulty(log=log, gate=gate), 10, n_jobs=2)
    worker = psutil.Process(wait_until(lambda: logged_fits(log))[0])
    host = next(p for p in worker.parents() if "dcv.execution.dask.host" in p.cmdline())
    family = host.children(recursive=True)
    host.kill()
    with pytest.raises(dcv.ClusterError, match="local cluster has died"):
        run.result(LIMIT)
    wait_until(lambda: not any(map(is_running, family)))
    assert_undisturbed(leave_one_out(Faulty(), 10, n_jobs=2))
