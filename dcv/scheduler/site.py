"""Which cluster a run goes to, if any."""

import os
import sys
from functools import cached_property
from typing import Any, Protocol

import joblib

from dcv.core.errors import ClusterError
from dcv.core.options import RunOptions
from dcv.fitting.batch import inside_fit
from dcv.scheduler.local import LocalSite
from dcv.scheduler.worker import Surroundings


class Site(Protocol):
    """A cluster, for the length of one run."""

    @property
    def client(self) -> Any: ...

    @property
    def surroundings(self) -> Surroundings | None: ...

    def slots(self) -> int: ...

    def threads_per_fit(self, n_fits: int) -> int: ...

    def leave(self, abandoned: bool) -> None:
        """End the run, which may have ``abandoned`` fits that are still running."""


def choose_site(options: RunOptions) -> Site | None:
    """None means this process."""
    if inside_fit.get():  # waiting for other tasks from within one would deadlock a full cluster
        return None
    if options.client is not None:
        return GivenSite(options.client)
    if options.n_jobs == 1 or _inside_dask_task():
        return None
    if (active := _active_client()) is not None:
        return GivenSite(active)
    workers = joblib.effective_n_jobs(options.n_jobs)
    return LocalSite(workers) if workers > 1 else None


class GivenSite:
    """Someone else's cluster, which is never restarted, reconfigured or closed."""

    surroundings = None

    def __init__(self, given: Any) -> None:
        self._given = given

    @cached_property
    def client(self) -> Any:
        from distributed import Client

        given = self._given
        if isinstance(given, Client):
            return given
        if not (isinstance(given, str | os.PathLike) or hasattr(given, "scheduler_address")):
            raise TypeError(
                "client must be a Dask Client, a Cluster, a scheduler's address or the path of a "
                f"scheduler file; got {given!r}."
            )
        is_file = isinstance(given, os.PathLike) or str(given).endswith(".json")
        where = {"scheduler_file": os.fspath(given)} if is_file else {"address": given}
        try:
            return Client(**where, set_as_default=False)
        except OSError as error:
            raise ClusterError(f"No Dask scheduler answers at {given}: {error}") from error

    def slots(self) -> int:
        return max(int(sum(self.client.nthreads().values())), 1)

    def threads_per_fit(self, n_fits: int) -> int:
        return 1

    def leave(self, abandoned: bool) -> None:
        if self.client is not self._given:
            self.client.close()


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
