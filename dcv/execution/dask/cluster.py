"""The interface through which ``DaskExecutor`` uses a cluster, whoever owns it."""

from typing import Any, Protocol

from dcv.execution.dask.monitor import WorkerMonitor
from dcv.execution.dask.tasks import Abandoned
from dcv.execution.environment import CallerContext


class ClusterHandle(Protocol):
    """One run's use of a cluster. See ``LocalClusterHandle`` and ``ExternalClusterHandle``."""

    context: CallerContext | None
    """What the workers adopt from the caller; None unless they are dcv's own."""
    may_grow: bool
    """Whether the cluster may be adaptive, and so should be shown the work that remains."""

    @property
    def client(self) -> Any: ...

    @property
    def monitor(self) -> WorkerMonitor: ...

    @property
    def scratch(self) -> str | None:
        """Return a temporary directory that the driver and the workers share, if any."""

    def slots(self) -> int:
        """Return how many fits can run at once."""

    def reserve(self, n_fits: int) -> None:
        """Start workers for this many fits, if dcv owns the cluster."""

    def check(self) -> None:
        """Raise if the cluster is known to be gone for good."""

    def threads_per_fit(self, n_fits: int) -> int:
        """Return how many threads each fit may use in a run of this size."""

    def leave(self, abandoned: Abandoned | None = None) -> None:
        """End the run. ``abandoned`` describes its fits that may still be running."""
