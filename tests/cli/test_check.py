import socket
from pathlib import Path

import dask
import pytest
import sklearn

from tests.clusters import CommandLineCluster


@pytest.mark.slow
def test_a_sound_cluster_is_fit(command, remote):
    ended = command("check", remote, "--timeout", 300, "--json")
    found = ended.json
    assert (ended.code, found["fit"], found["problems"]) == (0, True, [])
    assert sorted(worker["threads"] for worker in found["workers"]) == [1, 2]
    assert found["workers"][0]["versions"]["scikit-learn"] == sklearn.__version__
    assert "Fit for a run: 2 workers with 3 threads" in command("check", remote).out


@pytest.mark.slow
def test_a_cluster_without_workers_or_with_other_software_is_unfit(command, tmp_path):
    Path("old").mkdir()
    Path("old/sklearn.py").write_text("__version__ = '0.24.2'")
    Path("old/dcv.py").write_text("raise ImportError")
    with CommandLineCluster(tmp_path) as cluster:
        ended = command("check", cluster.scheduler_file)
        assert ended.code == 4
        assert "There are no workers" in ended.out
        cluster.add_worker("--no-nanny", env={"PYTHONPATH": str(tmp_path / "old")})
        cluster.wait_for_workers(1)
        ended = command("check", cluster.address, "--timeout", 300)
    assert ended.code == 4
    assert "There is no dcv" not in ended.out  # a run sends it
    assert "There is scikit-learn 0.24.2 on" in ended.out


@pytest.mark.slow
def test_a_scheduler_that_does_not_answer_is_exit_code_4(command, run, numbers):
    with socket.socket() as ours, dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
        ours.bind(("127.0.0.1", 0))  # and never listens
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        checked = command("check", address, "--json")
        ran = run("numbers.csv", "--jobs", -1, "--scheduler", address, target="y")
    assert (checked.code, checked.json["fit"], ran.code) == (4, False, 4)
    assert address in ran.err.splitlines()[-1]
