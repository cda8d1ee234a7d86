"""Hosts on one machine: network namespaces, joined by a switch to each other and nothing else."""

import os
import shutil
import signal
import subprocess
import sys
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from tests.clusters import ROOT

RECIPES = ROOT / "cluster"


def ip(arguments):
    command = ["ip", *arguments.split()]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def kill_all_in(namespace):
    """All that was started in it, daemons that have left their parents too."""
    while pids := ip(f"netns pids {namespace}").split():
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)


def remove_namespace(namespace):
    kill_all_in(namespace)
    ip(f"netns delete {namespace}")


class Host:
    """Has its own address, and its own directory with a copy of the recipes."""

    def __init__(self, namespace, address, directory, cleanup):
        self.namespace, self.address, self.directory = namespace, address, directory
        self._cleanup = cleanup
        shutil.copytree(RECIPES, directory / "cluster")

    def start(self, *command):
        with (self.directory / "log").open("a") as log:
            process = subprocess.Popen(**self._call(command), stdout=log, stderr=log)
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)
        return process

    def run(self, *command):
        return subprocess.run(**self._call(command), capture_output=True, text=True, timeout=180)

    def commands(self):
        pids = ip(f"netns pids {self.namespace}").split()
        return [Path(f"/proc/{pid}/cmdline").read_text() for pid in pids]

    def kill_all(self):
        kill_all_in(self.namespace)

    def log(self):
        return (self.directory / "log").read_text()

    def open_ports(self, of=""):
        """The TCP ports that other hosts can reach, of programs whose name starts with ``of``."""
        lines = self.run("ss", "-Hltnp", "not", "src", "127.0.0.1").stdout.splitlines()
        return {line.split()[3].rpartition(":")[2] for line in lines if f'(("{of}' in line}

    def _call(self, command):
        environment = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT),
            "HOME": str(self.directory),
            "TMPDIR": str(self.directory),
            # The shortest that Dask accepts; it waits 30 s by default.
            "DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "12s",
        }
        arguments = ["ip", "netns", "exec", self.namespace, *command]
        return {"args": arguments, "cwd": self.directory, "env": environment}


class Network:
    def __init__(self, directory, cleanup):
        self._directory, self._cleanup = directory, cleanup
        self._prefix = f"dcv-{uuid.uuid4().hex[:8]}"
        self._ports = {}
        self._switch = self._add_namespace("switch")
        ip(f"-n {self._switch} link add name hub up type bridge")

    def add_host(self, name):
        number = len(self._ports) + 1
        namespace, port, address = self._add_namespace(name), f"port{number}", f"10.0.0.{number}"
        ip(f"-n {self._switch} link add {port} type veth peer name eth0 netns {namespace}")
        ip(f"-n {self._switch} link set {port} master hub up")
        ip(f"-n {namespace} address add {address}/24 dev eth0")
        ip(f"-n {namespace} link set eth0 up")
        ip(f"-n {namespace} link set lo up")
        host = Host(namespace, address, self._directory / name, self._cleanup)
        self._ports[host] = port
        return host

    def cut(self, host):
        """Packets vanish, and neither end is told."""
        ip(f"-n {self._switch} link set {self._ports[host]} nomaster")

    def _add_namespace(self, name):
        namespace = f"{self._prefix}-{name}"
        ip(f"netns add {namespace}")
        self._cleanup.callback(remove_namespace, namespace)
        return namespace


@contextmanager
def private_network(directory):
    if not shutil.which("ip"):
        pytest.skip("network namespaces need Linux and iproute2")
    with ExitStack() as cleanup:
        try:
            network = Network(directory, cleanup)
        except subprocess.CalledProcessError as error:
            pytest.skip(f"cannot make network namespaces: {error.stderr.strip()}")
        yield network
