"""The local cluster that dcv starts on first need, reuses, and ends with the caller's process."""

import atexit
import json
import os
import subprocess
import sys
import sysconfig
import threading
from contextlib import suppress
from functools import cached_property
from typing import Any

import joblib

from dcv.core.errors import ClusterError
from dcv.execution.dask.monitor import WorkerMonitor
from dcv.execution.environment import CallerPaths
from dcv.execution.isolation.pool import start_module

_THREAD_LIMITS = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR")
_LONGEST_RESTART = 300.0


class LocalClusterHandle:
    """One run's hold on the local cluster."""

    may_grow = False

    def __init__(self, n_workers: int, wait: float) -> None:
        from dask.base import get_annotations

        if resources := get_annotations().get("resources"):
            raise ValueError(
                f"The fits ask for resources {resources}, and dcv's local workers have none. "
                "Pass a cluster whose workers have them as client."
            )
        self._n_workers, self._wait = n_workers, min(wait, _LONGEST_RESTART)
        self._cluster: _Cluster | None = None
        self.paths = CallerPaths.here()

    @cached_property
    def client(self) -> Any:
        self._cluster = _clusters.acquire(self._n_workers)
        return self._cluster.client

    @cached_property
    def monitor(self) -> WorkerMonitor:
        return WorkerMonitor(self.client, self._wait)

    def check(self) -> None:
        if self._cluster is not None and not self._cluster.has_host:
            raise ClusterError("The process that held the local cluster has died.")

    def slots(self) -> int:
        return self._n_workers

    def threads_per_fit(self, n_fits: int) -> int:
        return max(int(joblib.cpu_count()) // min(n_fits, self._n_workers), 1)

    def leave(self, abandoned: bool) -> None:
        if self._cluster is not None:
            _clusters.release(self._cluster, abandoned)


class _Cluster:
    """A host process that runs the scheduler and the workers, and a client of it."""

    def __init__(self, n_workers: int) -> None:
        self.n_workers = n_workers
        self.runs = 0
        self.is_spoilt = False
        self._sources: dict[str, int] = {}
        self._host = _start_host(n_workers)
        try:
            self.client = _connect(self._host)
        except BaseException:
            self._stop_host()
            raise

    @property
    def has_host(self) -> bool:
        return self._host.poll() is None

    def is_usable(self) -> bool:
        """Workers keep the modules that they have imported, so an edit needs new workers."""
        sources = _user_sources()
        unedited = all(self._sources.setdefault(path, at) == at for path, at in sources.items())
        is_alive = self.has_host and self.client.status == "running"
        return unedited and is_alive and not self.is_spoilt

    def close(self) -> None:
        with suppress(Exception):
            self.client.close(timeout=1)
        self._stop_host()

    def _stop_host(self) -> None:
        # A byte as well as the end of input, since a forked child may hold the pipe open.
        assert self._host.stdin and self._host.stdout
        with suppress(OSError), self._host.stdout, self._host.stdin:
            self._host.stdin.write(b"\n")
        self._host.wait()


class _Clusters:
    """One cluster as a rule; more only while runs in other threads need the older ones."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._open: list[_Cluster] = []

    def acquire(self, n_workers: int) -> _Cluster:
        with self._lock:
            fitting = [c for c in self._open if c.n_workers == n_workers and c.is_usable()]
            cluster = fitting[0] if fitting else self._start(n_workers)
            cluster.runs += 1
            return cluster

    def release(self, cluster: _Cluster, abandoned: bool) -> None:
        with self._lock:
            cluster.runs -= 1
            cluster.is_spoilt |= abandoned  # only ending its process stops a running fit
            if cluster.is_spoilt and not cluster.runs:
                self._close(cluster)

    def close_all(self) -> None:
        for cluster in list(self._open):
            self._close(cluster)

    def _start(self, n_workers: int) -> _Cluster:
        for idle in [cluster for cluster in self._open if not cluster.runs]:
            self._close(idle)
        cluster = _Cluster(n_workers)
        cluster.is_usable()  # notes the modules as they are now
        self._open.append(cluster)
        atexit.unregister(self.close_all)
        atexit.register(self.close_all)  # last in, so it runs before Dask's own handlers
        return cluster

    def _close(self, cluster: _Cluster) -> None:
        self._open.remove(cluster)
        cluster.close()


def _start_host(n_workers: int) -> subprocess.Popen[bytes]:
    in_use = [name for name in list(sys.modules) if name.rpartition(".")[0] == "sklearn"]
    one_thread = {f"{library}_NUM_THREADS": "1" for library in _THREAD_LIMITS}
    env = {**one_thread, "VECLIB_MAXIMUM_THREADS": "1"}
    return start_module("dcv.execution.dask.host", str(n_workers), *in_use, env=env)


def _connect(host: subprocess.Popen[bytes]) -> Any:
    from distributed import Client, Security  # slow, so it overlaps with the host's start

    assert host.stdout
    greeting = host.stdout.readline()
    if not greeting:
        raise ClusterError(
            "The local cluster failed to start; its traceback is on stderr. "
            "Pass n_jobs=1 to run in this process."
        )
    address, certificate, key = json.loads(greeting)
    security = Security(
        require_encryption=True,
        tls_ca_file=certificate,
        tls_client_cert=certificate,
        tls_client_key=key,
    )
    return Client(address, security=security, set_as_default=False, direct_to_workers=True)


def _user_sources() -> dict[str, int]:
    """When each imported file outside Python's own directories was last changed."""
    installed = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    changed = {}
    for name, module in list(sys.modules.items()):
        path = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(path, str) and name != "__main__" and not path.startswith(installed):
            with suppress(OSError):
                changed[path] = os.stat(path).st_mtime_ns  # noqa: PTH116
    return changed


_clusters = _Clusters()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_clusters.forget)
