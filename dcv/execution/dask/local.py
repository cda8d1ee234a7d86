"""The local cluster, which dcv starts on first need, reuses, and ends with the driver."""

import atexit
import json
import os
import queue
import subprocess
import sys
import sysconfig
import threading
import time
from collections import deque
from contextlib import suppress
from functools import cached_property
from typing import Any

import joblib

from dcv.core.errors import ClusterError, term
from dcv.execution.dask.monitor import WorkerMonitor, in_background
from dcv.execution.dask.tasks import Abandoned
from dcv.execution.environment import CallerContext
from dcv.execution.processes import kill_family, start_module
from dcv.execution.settings import Settings

_ONE_THREAD = {
    **{f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR")},
    "VECLIB_MAXIMUM_THREADS": "1",
}
_LONGEST_RESTART = 300.0
_SECONDS_TO_END = 5.0
_SECONDS_FOR_ABANDONED_FITS = 10.0  # beyond which it is quicker to start new workers
_SECONDS_BETWEEN_LOOKS = 0.1
# Fits that wait gain from more workers than cores, but each worker costs memory.
_MOST_WORKERS, _MOST_WORKERS_PER_CORE = 32, 2
_MOST_CONNECTIONS = 100  # macOS allows a process 256 open files


class LocalClusterHandle:
    """This is the ``ClusterHandle`` for the local cluster, which it starts only when needed."""

    may_grow = False

    def __init__(self, n_jobs: int, wait: float) -> None:
        # Dask is slow to import, and nothing can have been annotated without it.
        if (dask := sys.modules.get("dask")) and (
            resources := dask.get_annotations().get("resources")
        ):
            raise ValueError(
                f"The fits ask for resources {resources}, and dcv's local workers have none. "
                "Pass a cluster whose workers have them as client."
            )
        self._cores = int(joblib.cpu_count())
        self._limit = min(n_jobs, max(_MOST_WORKERS, _MOST_WORKERS_PER_CORE * self._cores))
        self._wait = min(wait, _LONGEST_RESTART)
        self._cluster: _Cluster | None = None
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
        """Tell whether an earlier run has left a cluster of this size."""
        return _clusters.has(self._limit)

    def slots(self) -> int:
        return self._limit

    def reserve(self, n_fits: int) -> None:
        self._cluster = self._cluster or _clusters.acquire(self._limit)
        self._cluster.grow(min(max(n_fits, 1), self._limit))

    def check(self) -> None:
        if self._cluster is not None and not self._cluster.host.is_alive:
            raise ClusterError("The process that held the local cluster has died.")

    def threads_per_fit(self, n_fits: int) -> int:
        return max(self._cores // min(n_fits, self._limit), 1)

    def leave(self, abandoned: Abandoned | None = None) -> None:
        if self._cluster is not None:
            _clusters.release(self._cluster, abandoned)


class _Host:
    """This is the driver's end of a ``dcv.execution.dask.host`` process."""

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
            kill_family(self._process)
        self._relay.join(1)

    # Both threads read unbuffered, since a fork would copy a buffer's lock in its held state.

    def _read_answers(self) -> None:
        with self._process.stdout as answers:
            for line in answers.raw:
                self._answers.put(line)

    def _relay_output(self) -> None:
        with self._process.stderr as output:
            while text := output.raw.read(2**16):
                self._output.extend(text)
                with suppress(OSError):
                    os.write(2, text)


class _Cluster:
    """A cluster is a host process, a client of it, and a count of the runs that use it."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.runs = 0
        self.is_spoilt = False
        self.client: Any = None
        self.scratch: str | None = None
        self.host = _Host()
        self._n_workers = 0
        self._growing = threading.Lock()
        self._sources = _user_sources()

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
                self.is_spoilt = True
                raise
            self._n_workers = n_workers

    def is_usable(self) -> bool:
        """Tell whether it is sound, and no module that its workers may hold has been edited."""
        sources = _user_sources()
        unedited = all(self._sources.setdefault(path, at) == at for path, at in sources.items())
        is_connected = self.client is None or self.client.status == "running"
        return unedited and is_connected and self.host.is_alive and not self.is_spoilt

    def outlasts(self, abandoned: Abandoned) -> bool:
        """Wait for abandoned fits to end, and tell whether they did so in time."""

        async def still_running() -> Any:
            return await self.client.run(_has_tasks, abandoned.group, asynchronous=True)

        deadline = time.monotonic() + _SECONDS_FOR_ABANDONED_FITS
        with suppress(Exception):  # a worker that does not answer in time has such a fit too
            while (left := deadline - time.monotonic()) > 0:
                time.sleep(_SECONDS_BETWEEN_LOOKS)
                if not any(in_background(self.client, still_running()).result(left).values()):
                    return True
        return False

    def close(self) -> None:
        with suppress(Exception):
            self.client.close(timeout=1)
        self.host.stop()


class _ClusterCache:
    """The cache keeps one cluster, and more only while runs in other threads need older ones."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._open: list[_Cluster] = []
        self._draining: list[threading.Thread] = []

    def has(self, limit: int) -> bool:
        return any(cluster.limit == limit for cluster in self._open)

    def acquire(self, limit: int) -> _Cluster:
        for thread in list(self._draining):
            thread.join()
        with self._lock:
            self._draining = [thread for thread in self._draining if thread.is_alive()]
            suitable = [c for c in self._open if c.limit == limit and c.is_usable()]
            cluster = suitable[0] if suitable else self._start(limit)
            cluster.runs += 1
            return cluster

    def release(self, cluster: _Cluster, abandoned: Abandoned | None) -> None:
        """Keep the cluster, unless it has long fits to stop: only ending its processes does that.

        Short ones, as of a pruned trial, end in the background. Only the next run waits for them.
        """
        if abandoned is None or abandoned.seconds > _SECONDS_FOR_ABANDONED_FITS:
            self._release(cluster, is_sound=abandoned is None)
            return
        thread = threading.Thread(
            target=lambda: self._release(cluster, cluster.outlasts(abandoned)), daemon=True
        )
        with self._lock:
            thread.start()
            self._draining.append(thread)

    def _release(self, cluster: _Cluster, is_sound: bool) -> None:
        with self._lock:
            cluster.runs -= 1
            cluster.is_spoilt |= not is_sound
            if cluster.is_spoilt and not cluster.runs:
                self._close(cluster)

    def close_all(self) -> None:
        for cluster in list(self._open):
            self._close(cluster)

    def _start(self, limit: int) -> _Cluster:
        for idle in [cluster for cluster in self._open if not cluster.runs]:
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
    """Return what a worker's environment has in place of the caller's. The hash seed is Dask's."""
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


def _user_sources() -> dict[str, int]:
    """Return when each imported file outside Python's own directories was last changed."""
    installed = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    changed = {}
    for name, module in list(sys.modules.items()):
        path = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(path, str) and name != "__main__" and not path.startswith(installed):
            with suppress(OSError):
                changed[path] = os.stat(path).st_mtime_ns  # noqa: PTH116
    return changed


_clusters = _ClusterCache()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_clusters.forget)
