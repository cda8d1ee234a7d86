"""The cluster that dcv starts: how it starts, whom it lets in, and what it leaves behind."""

import asyncio
import os
import signal
import subprocess
import sys
from importlib import import_module, reload
from pathlib import Path

import dask
import psutil
import pytest
from distributed import Security
from distributed.comm import connect

import dcv
from tests.clusters import ROOT, wait_until
from tests.execution.faulty import (
    Faulty,
    assert_undisturbed,
    in_thread,
    is_running,
    leave_one_out,
)
from tests.learners import Mean, logged_fits, numbered_rows

UNGUARDED = """
import sys
import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
import dcv

class Own(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.mean_ = np.mean(y)
        return self
    def predict(self, X):
        return np.full(len(X), self.mean_)

result = dcv.evaluate(Own(), np.eye(4), np.arange(4.0), cv=2, n_jobs=2, progress=False)
print(result.oof().tolist(), flush=True)
"""
HANGING = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background ignores it
from tests.execution.faulty import Faulty, leave_one_out
def hang(log):
    leave_one_out(Faulty("gil", range(4), log=log), 4, progress=False, **eval(sys.argv[2]))
try:
    hang(sys.argv[1])
except KeyboardInterrupt:
    print("interrupted", flush=True)
    hang(sys.argv[1] + ".next")
"""


class Driver:
    """A Python process with a temporary directory of its own, and a mark on all that it starts."""

    def __init__(self, directory, *arguments):
        self.scratch = directory / "tmp"
        self.scratch.mkdir()
        env = {**os.environ, "PYTHONPATH": str(ROOT), "TMPDIR": str(self.scratch)}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen(
            [sys.executable, *arguments], cwd=directory, env=env, text=True, **pipes
        )
        self._family, self._shared_memory = [], set()

    def note_family(self):
        self._family = psutil.Process(self.process.pid).children(recursive=True)
        assert self._family
        # Semaphores are mapped under a temporary name, so they are known by their inodes.
        for member in self._family if sys.platform == "linux" else ():
            lines = Path(f"/proc/{member.pid}/maps").read_text().splitlines()
            self._shared_memory |= {int(line.split()[4]) for line in lines if "/dev/shm/" in line}

    def assert_nothing_is_left(self):
        wait_until(lambda: not any(map(is_running, self._family)))
        assert list(self.scratch.iterdir()) == []
        if self._shared_memory:
            assert self._shared_memory.isdisjoint(file.inode() for file in os.scandir("/dev/shm"))


@pytest.fixture
def start(tmp_path):
    drivers = []

    def start(*arguments):
        drivers.append(Driver(tmp_path, *arguments))
        return drivers[-1]

    yield start
    for driver in drivers:
        driver.process.kill()


@pytest.mark.slow
def test_a_script_with_no_main_guard_is_silent_and_leaves_nothing(start, tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED + "input()")
    driver = start("script.py")
    assert driver.process.stdout.readline() == "[2.5, 2.5, 0.5, 0.5]\n"
    driver.note_family()
    assert driver.process.communicate("\n", timeout=120) == ("", "")
    assert driver.process.returncode == 0
    driver.assert_nothing_is_left()


@pytest.mark.slow
def test_the_repl(start):
    output, prompts = start("-i", "-q").process.communicate(UNGUARDED, timeout=240)
    assert output == "[2.5, 2.5, 0.5, 0.5]\n"
    assert set(prompts) <= set(">. \n")


@pytest.mark.parametrize("options", ["dict(n_jobs=2)", "dict(n_jobs=1, timeout=600)"])
@pytest.mark.slow
def test_ctrl_c_ends_hung_fits_and_a_killed_driver_leaves_nothing(start, log, options):
    driver = start("-c", HANGING, str(log), options)
    wait_until(lambda: logged_fits(log))
    driver.process.send_signal(signal.SIGINT)
    wait_until(lambda: not any(map(psutil.pid_exists, logged_fits(log))))
    wait_until(lambda: logged_fits(f"{log}.next"))
    driver.note_family()
    driver.process.kill()
    assert driver.process.communicate(timeout=120) == ("interrupted\n", "")
    driver.assert_nothing_is_left()


def worker_pids(log):
    log.unlink(missing_ok=True)
    gate = log.with_name("gate")
    gate.touch()
    run = in_thread(leave_one_out, Faulty(log=log, gate=gate), 2, n_jobs=2)
    wait_until(lambda: len(logged_fits(log)) == 2)
    gate.unlink()
    assert_undisturbed(run.result(120))
    return set(logged_fits(log))


def test_two_long_fits_run_side_by_side_on_workers_that_are_reused(log):
    first = worker_pids(log)
    assert len(first) == 2
    assert worker_pids(log) == first


@pytest.mark.slow
def test_a_worker_is_replaced_if_a_fit_that_was_left_running_does_not_end(log, monkeypatch):
    monkeypatch.setattr("dcv.execution.dask.local._SECONDS_FOR_ABANDONED_FITS", 1.0)

    class HangsAndRaises(Faulty):
        def predict(self, X):
            return 1 / 0 if X[0, 0] == 7 else super().predict(X)

    with pytest.raises(ZeroDivisionError):
        model = HangsAndRaises("sleep", [6], seconds=0.1, log=log)
        with dask.config.set({"dcv.copies": 0}):
            leave_one_out(model, 8, n_jobs=2, on_error="raise")
    first = set(logged_fits(log))
    assert worker_pids(log).isdisjoint(first)


class FromEnvironment(Mean):
    def fit(self, X, y):
        self.mean_ = float(os.environ.get("LEVEL_OF_THE_TEST", -1))
        return self


@pytest.mark.parametrize(
    "options",
    [
        {"n_jobs": 2},
        pytest.param({"n_jobs": 1, "timeout": 60}, marks=pytest.mark.slow),
        pytest.param({"n_jobs": 2, "timeout": 60}, marks=pytest.mark.slow),
    ],
    ids=str,
)
@pytest.mark.slow
def test_fits_see_the_callers_environment_as_it_is_at_each_call(monkeypatch, options):
    def predicted():
        return set(dcv.evaluate(FromEnvironment(), *numbered_rows(8), cv=4, **options).oof())

    for level in (1, 2):
        monkeypatch.setenv("LEVEL_OF_THE_TEST", str(level))
        assert predicted() == {level}
    monkeypatch.delenv("LEVEL_OF_THE_TEST")
    assert predicted() == {-1}


@pytest.mark.slow
def test_it_listens_on_loopback_and_only_to_the_holder_of_its_certificate(log):
    worker = psutil.Process(worker_pids(log).pop())
    host = next(p for p in worker.parents() if "dcv.execution.dask.host" in p.cmdline())
    sockets = [c for p in (host, *host.children(recursive=True)) for c in p.net_connections()]
    assert {c.laddr.ip for c in sockets if c.status == "LISTEN"} == {"127.0.0.1"}

    async def greet(address, security):
        comm = await connect(address, timeout=5, **security.get_connection_args("client"))
        await comm.close()

    (cluster,) = import_module("dcv.execution.dask.local")._clusters._open
    address, own = cluster.client.scheduler.address, cluster.client.security
    stranger = Security.temporary()
    stranger.tls_ca_file = own.tls_ca_file  # it trusts the cluster, so the refusal is the cluster's
    asyncio.run(greet(address, own))
    for attempt in (greet(address, stranger), greet(address.replace("tls", "tcp"), Security())):
        with pytest.raises(OSError):
            asyncio.run(attempt)


@pytest.mark.slow
def test_an_edited_module_reaches_the_workers(tmp_path, monkeypatch):
    def write(value):
        (tmp_path / "being_edited.py").write_text(
            "from tests.learners import Mean\n"
            f"class Own(Mean):\n    def predict(self, X): return [{value}] * len(X)\n"
        )

    def prediction(module):
        return dcv.evaluate(module.Own(), *numbered_rows(8), cv=4, n_jobs=2).oof().tolist()

    monkeypatch.syspath_prepend(tmp_path)
    write(1.0)
    assert prediction(module := import_module("being_edited")) == [1.0] * 8
    write(22.0)
    assert prediction(reload(module)) == [22.0] * 8
    del sys.modules["being_edited"]


def in_every_process(directory, code):
    """Return a script's first lines, which have each Python that dcv starts run ``code`` first."""
    (directory / "site").mkdir()
    (directory / "site/sitecustomize.py").write_text(code)
    return f"import sys; sys.path.insert(0, {str(directory / 'site')!r})\n"


def printed(driver):
    output, errors = driver.process.communicate(timeout=280)
    assert driver.process.returncode == 0, errors
    return output


FAILING_START = """
import dask, dcv
from tests.execution.faulty import Faulty, leave_one_out
dask.config.set({"dcv.start-timeout": "2s"})
try:
    leave_one_out(Faulty(), 4, n_jobs=2)
except dcv.ClusterError as error:
    print(error)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("then", "problem"),
    [("time.sleep(600)", "did not start in 2 s"), ("os._exit(1)", "failed to start")],
)
def test_a_cluster_that_does_not_come_up_is_an_error_with_its_output(
    start, tmp_path, then, problem
):
    site = in_every_process(tmp_path, f"import os, time; os.write(2, b'last words'); {then}")
    message = printed(start("-c", site + FAILING_START))
    assert problem in message
    assert message.endswith("last words\n")


SPAWNED = """
from tests.execution.faulty import Faulty, assert_undisturbed, failed, leave_one_out
result = leave_one_out(Faulty("segfault", [3]), 8, n_jobs=2)
assert_undisturbed(result, but=[3])
print(failed(result))
"""


@pytest.mark.slow
def test_workers_and_isolated_fits_can_be_spawned_as_on_macos(start, tmp_path):
    no_fork = "import os, dcv.execution.processes as p; p.CAN_FORK = False; os.fork = None"
    output = printed(start("-c", in_every_process(tmp_path, no_fork) + SPAWNED))
    assert output == "{('faulty', 3): 'crash'}\n"


FEW_FILES = """
import pathlib, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
from tests.clusters import wait_until
from tests.execution.faulty import Faulty, assert_undisturbed, in_thread, leave_one_out
from tests.learners import logged_fits
(gate := pathlib.Path("gate")).touch()
run = in_thread(leave_one_out, Faulty(log="log", gate=gate), 32, n_jobs=32)
wait_until(lambda: run.done() or len(logged_fits("log")) == 32, seconds=240)
gate.unlink()
assert_undisturbed(run.result())
print(len(set(logged_fits("log"))))
"""


@pytest.mark.slow
def test_32_workers_start_with_the_256_open_files_of_macos(start):
    assert printed(start("-c", FEW_FILES)) == "32\n"


@pytest.mark.slow
def test_no_more_workers_start_than_there_are_fits():
    assert_undisturbed(leave_one_out(Faulty(), 3, n_jobs=10_000))
    (cluster,) = import_module("dcv.execution.dask.local")._clusters._open
    assert len(cluster.client.nthreads()) == 3
