"""The recipe for plain hosts, as the README gives it, on four hosts that share no directory."""

import re
import runpy
import shutil
from types import SimpleNamespace

import pytest

import dcv
from tests.clusters import wait_until
from tests.learners import logged_fits
from tests.recipes import gated
from tests.recipes.hosts import RECIPES, private_network

pytestmark = pytest.mark.slow

# This client trusts the scheduler, so only the scheduler can refuse.
ASK_IDENTITY = """
import asyncio, ssl, sys
from distributed import rpc

async def ask(address, certificates=None):
    context = ssl.create_default_context(cafile="certificates/ca.crt")
    context.check_hostname = False
    if certificates:
        context.load_cert_chain(f"{certificates}/tls.crt", f"{certificates}/tls.key")
    async with rpc(address, connection_args={"ssl_context": context}, timeout=5) as scheduler:
        print((await scheduler.identity())["type"])

asyncio.run(ask(*sys.argv[1:]))
"""

WORKER_SETTINGS = """
import multiprocessing, os, sys, distributed

def settings():
    return os.environ.get("MALLOC_TRIM_THRESHOLD_"), multiprocessing.current_process().daemon

with distributed.Client(sys.argv[1]) as client:
    print(set(client.run(settings).values()), set(client.nthreads().values()))
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with private_network(tmp_path_factory.mktemp("hosts")) as network:
        driver, scheduler = network.add_host("driver"), network.add_host("scheduler")
        driver.run("cluster/make-certificates.sh", "certificates").check_returncode()
        cluster = SimpleNamespace(network=network, driver=driver, scheduler=scheduler)
        cluster.address = f"tls://{scheduler.address}:8786"
        cluster.workers = [network.add_host("worker1"), network.add_host("worker2")]
        for host in [scheduler, *cluster.workers]:
            shutil.copytree(driver.directory / "certificates", host.directory / "certificates")
        scheduler.start(*node("scheduler", cluster))
        for worker in cluster.workers:
            worker.start(*node("worker", cluster), "--nworkers", "1")
        wait_until(lambda: all("Registered to" in worker.log() for worker in cluster.workers))
        yield cluster


def node(role, cluster):
    return "cluster/node.sh", role, "certificates", cluster.address


def test_the_example_prints_what_it_would_in_one_process(cluster, monkeypatch, capsys):
    remote = cluster.driver.run(*node("driver", cluster), "python", "cluster/example.py")
    assert remote.returncode == 0, remote.stderr

    evaluate = dcv.evaluate
    monkeypatch.setattr(dcv, "evaluate", lambda *a, client, **k: evaluate(*a, **k, n_jobs=1))
    monkeypatch.setenv("DASK_SCHEDULER_ADDRESS", "unused")
    runpy.run_path(str(RECIPES / "example.py"))
    assert "forest" in remote.stdout
    assert remote.stdout == capsys.readouterr().out


def test_workers_take_the_recipes_settings(cluster):
    command = "python", "-c", WORKER_SETTINGS, cluster.address
    assert cluster.driver.run(*node("driver", cluster), *command).stdout == "{(None, False)} {1}\n"


@pytest.mark.parametrize(
    ("certificates", "complaint"),
    [([], "peer did not return a certificate"), (["other"], "certificate verify failed")],
    ids=["none", "another cluster's"],
)
def test_a_client_without_the_certificate_is_refused(cluster, certificates, complaint):
    for directory in certificates:
        cluster.driver.run("cluster/make-certificates.sh", directory).check_returncode()
    asked = cluster.driver.run("python", "-c", ASK_IDENTITY, cluster.address, *certificates)
    assert (asked.returncode, asked.stdout) == (1, "")
    wait_until(lambda: complaint in cluster.scheduler.log(), seconds=20)


def test_the_same_client_with_the_certificate_is_answered(cluster):
    asked = cluster.driver.run("python", "-c", ASK_IDENTITY, cluster.address, "certificates")
    assert asked.stdout == "Scheduler\n", asked.stderr


def test_only_tls_ports_face_the_network(cluster):
    for host in [cluster.scheduler, *cluster.workers]:
        tls_ports = re.findall(rf"tls://{host.address}:(\d+)", host.log())
        assert set() < host.open_ports() <= set(tls_ports)


def coordinates(host):
    return "dcv_coordinator.py" in "".join(host.commands())


def test_a_submitted_run_outlasts_its_caller_and_its_coordinators_host(cluster, tmp_path):
    laptop, lost = cluster.network.add_host("laptop"), cluster.network.add_host("worker3")
    for host in laptop, lost:
        shutil.copytree(cluster.driver.directory / "certificates", host.directory / "certificates")
    workers = [lost, *cluster.workers]
    for worker in workers:
        laptop.run("ip", "route", "add", "unreachable", worker.address).check_returncode()
        (worker.directory / "gate").touch()
    lost.start(*node("worker", cluster), "--nworkers", "1", "--no-nanny")
    dcv_here = *node("driver", cluster), "python", "gated.py"
    shutil.copy(gated.__file__, laptop.directory)
    wait_until(lambda: "Registered to" in lost.log())
    caller = laptop.start(*dcv_here, "submit")
    wait_until((laptop.directory / "submitted").exists)
    caller.kill()

    wait_until(lambda: all(logged_fits(worker.directory / "fits") for worker in workers))
    assert coordinates(lost)  # as the newest worker
    lost.kill_all()
    for worker in workers:
        (worker.directory / "gate").unlink()
    collected = laptop.run(*dcv_here, "attach")
    assert collected.returncode == 0, collected.stderr
    gated.assert_same_as_in_process(laptop.directory, tmp_path)
    for worker in workers:
        (worker.directory / "fits").unlink()


def test_cutting_a_workers_link_mid_run_changes_no_prediction(cluster, tmp_path):
    driver, (kept, lost) = cluster.driver, cluster.workers
    shutil.copy(gated.__file__, driver.directory)
    for worker in cluster.workers:
        (worker.directory / "gate").touch()
    run = driver.start(*node("driver", cluster), "python", "gated.py")
    wait_until(lambda: all(logged_fits(w.directory / "fits") for w in cluster.workers))
    cluster.network.cut(lost)
    for worker in cluster.workers:
        (worker.directory / "gate").unlink()

    assert run.wait(timeout=180) == 0, driver.log()
    gated.assert_same_as_in_process(driver.directory, tmp_path)
    # It did the lost worker's share too. A batch may have come both as a copy and through Dask.
    assert gated.N_SPLITS <= len(logged_fits(kept.directory / "fits")) < 1.5 * gated.N_SPLITS
