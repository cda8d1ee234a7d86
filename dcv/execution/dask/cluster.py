"""Which cluster a run goes to, if any."""

import sys
from typing import Any, Protocol

import joblib

from dcv.core.options import RunOptions
from dcv.execution.dask.external import ExternalClusterHandle
from dcv.execution.dask.local import LocalClusterHandle
from dcv.execution.dask.monitor import WorkerMonitor
from dcv.execution.environment import CallerPaths
from dcv.fitting.batch import inside_fit


class ClusterHandle(Protocol):
    """A cluster, for the length of one run."""

    @property
    def client(self) -> Any: ...

    @property
    def paths(self) -> CallerPaths | None: ...

    @property
    def monitor(self) -> WorkerMonitor: ...

    @property
    def may_grow(self) -> bool: ...

    def slots(self) -> int: ...

    def check(self) -> None:
        """Raise if the cluster is known to be gone for good."""

    def threads_per_fit(self, n_fits: int) -> int: ...

    def leave(self, abandoned: bool) -> None:
        """End the run, which may have ``abandoned`` fits that are still running."""


def choose_cluster(options: RunOptions, wait: float) -> ClusterHandle | None:
    """None means this process."""
    if inside_fit.get():  # waiting for other tasks from within one would deadlock a full cluster
        return None
    if options.client is not None:
        return ExternalClusterHandle(options.client, wait)
    if options.n_jobs == 1 or _inside_dask_task():
        return None
    if (active := _active_client()) is not None:
        return ExternalClusterHandle(active, wait)
    workers = joblib.effective_n_jobs(options.n_jobs)
    return LocalClusterHandle(workers, wait) if workers > 1 else None


def _inside_dask_task() -> bool:
    if "distributed" not in sys.modules:
        return False
    from distributed import get_worker

    try:
        get_worker()
    except ValueError:
        return False
    return True


def _active_client() -> Any:
    if "distributed" not in sys.modules:  # slow to import, and no client can exist without it
        return None
    from distributed import Client

    try:
        return Client.current()
    except ValueError:
        return None
