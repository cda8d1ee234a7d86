"""The choice of the cluster that a run goes to, if any."""

import multiprocessing
import sys
from typing import Any, Protocol

import joblib
from joblib.parallel import get_active_backend

from dcv.core.options import RunOptions
from dcv.execution.dask.external import ExternalClusterHandle, is_inherited
from dcv.execution.dask.local import LocalClusterHandle
from dcv.execution.dask.monitor import WorkerMonitor
from dcv.execution.dask.tasks import Abandoned
from dcv.execution.environment import CallerContext
from dcv.fitting.batch import inside_fit


class ClusterHandle(Protocol):
    """A handle gives one run the use of a cluster."""

    context: CallerContext | None
    """The workers adopt this, if they are dcv's own on the driver's machine."""
    may_grow: bool
    """The cluster may be adaptive, and should be shown the work that remains."""

    @property
    def client(self) -> Any: ...

    @property
    def monitor(self) -> WorkerMonitor: ...

    @property
    def scratch(self) -> str | None:
        """Return a directory that the workers share with the driver, and that goes with it."""

    def slots(self) -> int:
        """Return how many fits can run at once."""

    def reserve(self, n_fits: int) -> None:
        """Start workers for this many fits, as far as that is dcv's to do."""

    def check(self) -> None:
        """Raise if the cluster is known to be gone for good."""

    def threads_per_fit(self, n_fits: int) -> int:
        """Return how many threads each fit may use in a run of this size."""

    def leave(self, abandoned: Abandoned | None = None) -> None:
        """End the run, which may have ``abandoned`` fits that are still running."""


def choose_cluster(options: RunOptions, wait: float) -> ClusterHandle | None:
    """Return the cluster for a run, or None if it is to stay in this process."""
    if inside_fit.get():  # waiting for other tasks from within one would deadlock a full cluster
        return None
    if (client := named_or_active_client(options)) is not None:
        return ExternalClusterHandle(client, wait)
    is_nested = _inside_dask_task() or multiprocessing.parent_process()
    if is_nested or _shares_memory(get_active_backend()[0]):  # an outer loop has the cores already
        return None
    workers = joblib.effective_n_jobs(options.n_jobs)
    return LocalClusterHandle(workers, wait) if workers > 1 else None


def named_or_active_client(options: RunOptions) -> Any:
    """Return what stands for the user's own cluster, if the run is to use one."""
    if options.client is not None:
        return options.client
    backend, _ = get_active_backend()
    wants_threads = _shares_memory(backend) and not backend.nesting_level
    stays_here = options.n_jobs == 1 or wants_threads or _inside_dask_task()
    return None if stays_here else _active_client(backend)


def _shares_memory(backend: Any) -> bool:
    """joblib's back end does if the user asked for threads, and in all of its own workers."""
    return bool(getattr(backend, "supports_sharedmem", False))


def _inside_dask_task() -> bool:
    if "distributed" not in sys.modules:
        return False
    from distributed import get_worker

    try:
        get_worker()
    except ValueError:
        return False
    return True


def _active_client(backend: Any) -> Any:
    """Return the client of joblib's back end, or else Dask's current one, or else None."""
    if "distributed" not in sys.modules:  # slow to import, and no client can exist without it
        return None
    from distributed import Client

    try:
        client = getattr(backend, "client", None) or Client.current()
    except ValueError:
        return None
    return None if is_inherited(client) else client
