"""A Dask cluster on loopback, started the way an administrator would start one."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent
# Dask's watch over itself takes a fifth of a core from the tests, even while a cluster is idle.
UNWATCHED = {
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "5s",
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {condition}"
        time.sleep(0.05)
    return value


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(process.pid)
        for member in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


class CommandLineCluster:
    """The scheduler cannot import dcv from the checkout; the workers can, and the tests too."""

    def __init__(self, directory):
        self.directory = Path(directory)
        self.scheduler_file = self.directory / "scheduler.json"
        self.workers = []
        arguments = ["--port", "0", "--scheduler-file", str(self.scheduler_file)]
        self.scheduler = self._start("scheduler", arguments, {"PYTHONPATH": ""})
        self.address = wait_until(self._announced_address)

    def add_worker(self, *arguments, threads=1, env=None):
        arguments = [self.address, "--nthreads", str(threads), *arguments]
        self.workers.append(self._start("worker", arguments, env or {}))
        return self.workers[-1]

    def wait_for_workers(self, count):
        from distributed import Client

        with Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(count, timeout=120)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in [*self.workers, self.scheduler]:
            if process.poll() is None:
                kill_tree(process)

    def _announced_address(self):
        with suppress(FileNotFoundError, json.JSONDecodeError):
            return json.loads(self.scheduler_file.read_text())["address"]

    def _start(self, command, arguments, env):
        loopback = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
        with (self.directory / f"{command}.log").open("a") as log:
            return subprocess.Popen(
                [sys.executable, "-m", "dask", command, *arguments, *loopback],
                cwd=self.directory,
                env={**os.environ, **UNWATCHED, "PYTHONPATH": str(ROOT), **env},
                stdout=log,
                stderr=log,
            )
