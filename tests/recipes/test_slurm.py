"""The SLURM recipe, where slurmctld, slurmd, munge and dask-jobqueue are installed."""

import importlib.util
import re
import shutil

import pytest

from tests.clusters import wait_until
from tests.learners import logged_fits
from tests.recipes import gated
from tests.recipes.hosts import private_network
from tests.recipes.slurm import Slurm

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not importlib.util.find_spec("dask_jobqueue")
        or not all(map(shutil.which, ["slurmctld", "slurmd", "sbatch", "munged"])),
        reason="needs dask-jobqueue, SLURM and munge",
    ),
]


@pytest.fixture
def slurm(tmp_path, tmp_path_factory):
    with private_network(tmp_path / "a path with spaces") as network:
        yield Slurm(network, tmp_path_factory.mktemp("slurm"))


@pytest.fixture
def home(slurm):
    return slurm.login.directory


@pytest.fixture
def driver_job(slurm, home):
    """A run that has come as far as its first fit, and waits at the gate."""
    shutil.copy(gated.__file__, home)
    (home / "gate").touch()
    job = slurm.run("sbatch", "--parsable", "cluster/slurm/driver.sbatch", "python", "gated.py")
    wait_until(lambda: logged_fits(home / "fits"))
    return job


def test_a_run_outlasts_its_workers_jobs(slurm, home, driver_job, tmp_path):
    first = slurm.jobs("--name=dcv-worker")
    slurm.run("scancel", *first)
    wait_until(lambda: not set(first) & set(slurm.jobs()))
    (home / "gate").unlink()

    wait_until(lambda: not slurm.jobs(), seconds=240)
    log = (home / f"dcv-driver-{driver_job}.log").read_text()
    assert "JobState=COMPLETED" in slurm.run("scontrol", "show", "job", driver_job), log
    gated.assert_same_as_in_process(home, tmp_path)
    assert not list(home.glob(".dcv-certificates-*"))


def faces_the_network_with_tls_alone(node, home):
    logs = "".join(log.read_text() for log in home.glob("dcv-workers/*"))
    tls_ports = re.findall(rf"tls://{node.address}:(\d+)", logs)
    return set() < node.open_ports(of="python") <= set(tls_ports)


def test_a_run_is_private_and_cancelling_it_leaves_no_job_and_no_key(slurm, home, driver_job):
    wait_until(lambda: all(faces_the_network_with_tls_alone(n, home) for n in slurm.nodes.values()))
    (certificates,) = home.glob(".dcv-certificates-*")
    assert certificates.stat().st_mode & 0o077 == 0
    slurm.run("scancel", driver_job)
    wait_until(lambda: not slurm.jobs())
    assert not certificates.exists()
