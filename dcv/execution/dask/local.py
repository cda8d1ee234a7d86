"""The local cluster, which dcv starts on first need, reuses, and ends with the driver.

A start takes seconds, so one cluster serves run after run. It is replaced if ``n_jobs`` changes, if
one of the user's modules is edited, or if a run leaves long fits behind, which Dask cannot stop.
The cluster itself lives in another process (host.py).
"""

import atexit
import json
import os
import queue
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import joblib

from dcv.core.errors import ClusterError, term
from dcv.execution.dask.monitor import WorkerMonitor, in_background
from dcv.execution.dask.tasks import Abandoned
from dcv.execution.environment import CallerContext
from dcv.execution.module_globals import users_file
from dcv.execution.processes import kill_process_tree, start_module
from dcv.execution.settings import Settings

_ONE_THREAD = {
    **{f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR")},
    "VECLIB_MAXIMUM_THREADS": "1",
}
_LONGEST_WAIT_FOR_WORKERS = 300.0
_SECONDS_TO_END = 5.0
_SECONDS_FOR_ABANDONED_FITS = 10.0  # beyond which it is quicker to start new workers
_SECONDS_BETWEEN_POLLS = 0.1
# Fits that wait gain from more workers than cores, but each worker costs memory.
_MOST_WORKERS, _MOST_WORKERS_PER_CORE = 32, 2
_MOST_CONNECTIONS = 100  # macOS allows a process 256 open files


class LocalClusterHandle:
    """The ``ClusterHandle`` for the local cluster, which it starts only when needed."""

    def __init__(self, n_jobs: int, wait: float) -> None:
        # Dask is slow to import, and nothing can have been annotated without it.
        dask = sys.modules.get("dask")
        if dask and (resources := dask.get_annotations().get("resources")):
            raise ValueError(
                f"The fits ask for resources {resources}, and dcv's local workers have none. "
                "Pass a cluster whose workers have them as client."
            )
        self._cores = int(joblib.cpu_count())
        self._limit = min(n_jobs, max(_MOST_WORKERS, _MOST_WORKERS_PER_CORE * self._cores))
        self._wait = min(wait, _LONGEST_WAIT_FOR_WORKERS)
        self._cluster: _Cluster | None = None
        self._threads = 0
        self.context: CallerContext | None = CallerContext.here(**_worker_variables())

    @property
    def client(self) -> Any:
        self.reserve(1)
        assert self._cluster is not None
        return self._cluster.client

    @cached_property
    def monitor(self) -> WorkerMonitor:
        return WorkerMonitor(self.client, self._wait, is_local=True)

    @property
    def scratch(self) -> str | None:
        return self._cluster.scratch if self._cluster else None

    @property
    def is_up(self) -> bool:
        """Return whether an earlier run has left a cluster of this size."""
        return _clusters.has(self._limit)

    def slots(self) -> int:
        return self._limit

    def reserve(self, n_fits: int) -> None:
        self._cluster = self._cluster or _clusters.acquire(self._limit)
        n_workers = min(max(n_fits, 1), self._limit)
        self._cluster.grow(n_workers)
        if monitor := vars(self).get("monitor"):
            monitor.n_expected = max(monitor.n_expected, n_workers)

    def check(self) -> None:
        if self._cluster is not None and not self._cluster.host.is_alive:
            raise ClusterError("The process that held the local cluster has died.")

    def threads_per_fit(self, n_fits: int) -> int:
        """Return the same for the whole run, since threads affect the last digits of a fit."""
        self._threads = self._threads or max(self._cores // min(n_fits, self._limit), 1)
        return self._threads

    def leave(self, abandoned: Abandoned | None = None) -> None:
        if self._cluster is not None:
            _clusters.release(self._cluster, abandoned)


class _Host:
    """The driver's end of a ``dcv.execution.dask.host`` process."""

    def __init__(self) -> None:
        in_use = [name for name in list(sys.modules) if name.rpartition(".")[0] == "sklearn"]
        self._process: Any = start_module(
            "dcv.execution.dask.host", *in_use, env=_worker_variables(), stderr=subprocess.PIPE
        )
        self._answers: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._output: deque[int] = deque(maxlen=2000)
        self._relay = threading.Thread(target=self._relay_output, daemon=True)
        self._relay.start()
        threading.Thread(target=self._read_answers, daemon=True).start()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask_for(self, n_workers: int) -> None:
        with suppress(OSError):  # waiting for the answer finds out why
            self._process.stdin.write(b"%d\n" % n_workers)
            self._process.stdin.flush()

    def wait_for_workers(self, seconds: float) -> list[str]:
        """Return the host's directory, address, certificate and key, once the workers are up."""
        deadline = time.monotonic() + seconds
        while self.is_alive and time.monotonic() < deadline:
            with suppress(queue.Empty):  # Ctrl-C cannot interrupt a long wait on Windows
                return list(json.loads(self._answers.get(timeout=0.1)))
        problem = f"did not start in {seconds:g} s (dcv.start-timeout)"
        problem = problem if self.is_alive else "failed to start"
        self.stop()
        output = bytes(self._output).decode(errors="replace").strip() or "(none)"
        raise ClusterError(
            f"The local cluster {problem}. Pass {term('n_jobs=')}1 to run in this process. "
            f"Its last output was:\n{output}"
        )

    def stop(self) -> None:
        # An empty line as well as the end of input, since a forked child may hold the pipe open.
        with suppress(OSError, ValueError), self._process.stdin:
            self._process.stdin.write(b"\n")
        try:
            self._process.wait(_SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            kill_process_tree(self._process)
        self._relay.join(1)

    # Both threads read unbuffered, since a fork would copy a buffer's lock in its held state.

    def _read_answers(self) -> None:
        with self._process.stdout as answers:
            for line in answers.raw:
                self._answers.put(line)

    def _relay_output(self) -> None:
        """Copy the host's standard error to ours, and keep its end for error messages."""
        with self._process.stderr as output:
            while text := output.raw.read(2**16):
                self._output.extend(text)
                with suppress(OSError):
                    os.write(2, text)


class _Cluster:
    """A host process, a client of it, and a count of the runs that use it."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.n_runs = 0
        self.must_restart = False
        self.client: Any = None
        self.scratch: str | None = None
        self.host = _Host()
        self._n_workers = 0
        self._growing = threading.Lock()
        self._modified = _modification_times()

    def grow(self, n_workers: int) -> None:
        """Return once the cluster has at least this many workers."""
        if n_workers <= self._n_workers:
            return
        with self._growing:
            n_workers = max(n_workers, self._n_workers)
            try:
                self.host.ask_for(n_workers)
                import distributed  # noqa: F401  # slow, so it overlaps with the host's start

                seconds = Settings.read().start_timeout
                self.scratch, *credentials = self.host.wait_for_workers(seconds)
                self.client = self.client or _connect(*credentials)
            except BaseException:
                self.must_restart = True
                raise
            self._n_workers = n_workers

    def is_usable(self) -> bool:
        """Return whether it works, and no module that its workers may hold has been edited."""
        sources = _modification_times()
        unedited = all(self._modified.setdefault(name, at) == at for name, at in sources.items())
        is_connected = self.client is None or self.client.status == "running"
        return unedited and is_connected and self.host.is_alive and not self.must_restart

    def wait_for_abandoned(self, abandoned: Abandoned) -> bool:
        """Wait for abandoned fits to end, and return whether they did so in time."""

        async def still_running() -> Any:
            return await self.client.run(_has_tasks, abandoned.group, asynchronous=True)

        deadline = time.monotonic() + _SECONDS_FOR_ABANDONED_FITS
        with suppress(Exception):  # a worker that does not answer in time has such a fit too
            while (left := deadline - time.monotonic()) > 0:
                time.sleep(_SECONDS_BETWEEN_POLLS)
                if not any(in_background(self.client, still_running()).result(left).values()):
                    return True
        return False

    def close(self) -> None:
        with suppress(Exception):
            self.client.close(timeout=1)
        self.host.stop()


class _ClusterCache:
    """Keeps one cluster, and more only while runs in other threads need older ones."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Start empty without closing anything, as a forked child must."""
        self._lock = threading.Lock()
        self._open: list[_Cluster] = []
        self._draining: list[threading.Thread] = []

    def has(self, limit: int) -> bool:
        return any(cluster.limit == limit for cluster in self._open)

    def acquire(self, limit: int) -> _Cluster:
        """Return a usable cluster of at most ``limit`` workers, starting one if need be."""
        for thread in list(self._draining):
            thread.join()
        with self._lock:
            self._draining = [thread for thread in self._draining if thread.is_alive()]
            suitable = [c for c in self._open if c.limit == limit and c.is_usable()]
            cluster = suitable[0] if suitable else self._start(limit)
            cluster.n_runs += 1
            return cluster

    def release(self, cluster: _Cluster, abandoned: Abandoned | None) -> None:
        """Keep the cluster, unless it has long fits to stop: only ending its processes does that.

        Short ones, as of a pruned trial, end in the background. Only the next run waits for them.
        """
        if abandoned is None or abandoned.seconds > _SECONDS_FOR_ABANDONED_FITS:
            self._release(cluster, is_reusable=abandoned is None)
            return
        thread = threading.Thread(
            target=lambda: self._release(cluster, cluster.wait_for_abandoned(abandoned)),
            daemon=True,
        )
        with self._lock:
            thread.start()
            self._draining.append(thread)

    def _release(self, cluster: _Cluster, is_reusable: bool) -> None:
        with self._lock:
            cluster.n_runs -= 1
            cluster.must_restart |= not is_reusable
            if cluster.must_restart and not cluster.n_runs:
                self._close(cluster)

    def close_all(self) -> None:
        for cluster in list(self._open):
            self._close(cluster)

    def _start(self, limit: int) -> _Cluster:
        for idle in [cluster for cluster in self._open if not cluster.n_runs]:
            self._close(idle)
        self._open.append(_Cluster(limit))
        return self._open[-1]

    def _close(self, cluster: _Cluster) -> None:
        if cluster in self._open:  # or else it was closed at exit, as it drained
            self._open.remove(cluster)
            cluster.close()


def _has_tasks(group: str, dask_worker: Any) -> bool:
    return any(key[0] == group for key in dask_worker.state.tasks)


def _worker_variables() -> dict[str, str]:
    """Return the environment variables that a worker overrides. The hash seed is Dask's."""
    return _ONE_THREAD | {"PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "6640")}


def _connect(address: str, certificate: str, key: str) -> Any:
    from distributed import Client, Security

    atexit.unregister(_clusters.close_all)
    atexit.register(_clusters.close_all)  # last in, so it runs before Dask's own handlers
    security = Security(
        require_encryption=True,
        tls_ca_file=certificate,
        tls_client_cert=certificate,
        tls_client_key=key,
    )
    return Client(
        address,
        security=security,
        set_as_default=False,
        direct_to_workers=True,
        connection_limit=_MOST_CONNECTIONS,
    )


def _modification_times() -> dict[str, tuple[str, int]]:
    """Return the file of each of the user's imported modules, and when it was last changed."""
    changed = {}
    for name, module in list(sys.modules.items()):
        if path := users_file(module):
            with suppress(OSError):
                changed[name] = path, Path(path).stat().st_mtime_ns
    return changed


_clusters = _ClusterCache()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_clusters.forget)
