"""A cluster that the user provides. dcv uses and inspects it, but never restarts or closes it."""

import json
import math
import os
import re
import threading
import uuid
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from dcv.core.errors import ClusterError
from dcv.execution.dask.monitor import WorkerMonitor, in_background
from dcv.execution.dask.tasks import Abandoned
from dcv.execution.environment import CallerContext, check_python


class ExternalClusterHandle:
    """The ``ClusterHandle`` for a client, a cluster, an address or a scheduler file."""

    context: CallerContext | None = None
    scratch = None

    def __init__(self, given: Any, wait: float) -> None:
        self.client = _client_of(given)
        self._owns_client, self._wait = self.client is not given, wait
        try:
            check_python("The Dask scheduler", _python_of_scheduler(self.client))
        except BaseException:
            self.leave()
            raise

    @cached_property
    def monitor(self) -> WorkerMonitor:
        return WorkerMonitor(self.client, self._wait)

    def slots(self) -> int:
        return self.monitor.slots

    def threads_per_fit(self, n_fits: int) -> int:
        """Share out the threads that this many fits would leave idle on every worker."""
        workers = self.monitor.workers
        if not workers or self.monitor.resources or any(self.monitor.n_others.values()):
            return 1
        return max(min(workers.values()) // math.ceil(n_fits / len(workers)), 1)

    def reserve(self, n_fits: int) -> None:
        """Do nothing, since the cluster's owner decides its size."""

    def check(self) -> None:
        """Do nothing, since the monitor finds out all that can be known of this cluster."""

    def leave(self, abandoned: Abandoned | None = None) -> None:
        if self._owns_client:
            with suppress(Exception):  # the scheduler may be what went wrong
                self.client.close(timeout=1)


def _client_of(given: Any) -> Any:
    """Return ``given`` if it is a usable client, or else a new client of its scheduler."""
    from distributed import Client

    if getattr(given, "asynchronous", False):
        raise TypeError("client is asynchronous, and dcv blocks; pass its scheduler's address.")
    status = getattr(given, "status", None)
    if getattr(status, "name", status) in ("closing", "closed"):
        raise ClusterError(f"The {type(given).__name__} that was passed as client is closed.")
    if isinstance(given, Client):
        if not is_inherited(given):
            return given
        address = given.scheduler.address  # type: ignore[union-attr]
    elif isinstance(given, str | os.PathLike):
        address = _address_of(given)
    elif (address := getattr(given, "scheduler_address", None)) is None:
        raise TypeError(
            "client must be a Dask Client, a Cluster, a scheduler's address or the path of a "
            f"scheduler file; got {given!r}."
        )
    try:
        return _connect(address, getattr(given, "security", None))
    except Exception as error:
        raise _unreachable(address, error) from error


def _connect(address: Any, security: Any) -> Any:
    """Connect from another thread: Dask waits for ever for a frozen scheduler's greeting."""
    from distributed import Client

    connecting: Future[Any] = Future()

    def connect() -> None:
        try:
            connecting.set_result(Client(address, security=security, set_as_default=False))
        except Exception as error:
            connecting.set_exception(error)

    threading.Thread(target=connect, name="dcv-connect", daemon=True).start()
    try:
        return connecting.result(_connect_timeout())
    except BaseException:
        connecting.add_done_callback(lambda late: late.exception() or late.result().close())
        raise


def _python_of_scheduler(client: Any) -> str:
    async def ask() -> Any:
        return await client.scheduler.versions()

    asking = in_background(client, ask())
    try:
        return str(asking.result(_connect_timeout())["host"]["python"])
    except OSError as error:
        asking.cancel()
        raise _unreachable(client.scheduler.address, error) from error


def _connect_timeout() -> float:
    """Return Dask's connect timeout in seconds, and a little more, so that its own error wins."""
    import dask
    from dask.utils import parse_timedelta

    return float(parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))) + 1


def _unreachable(address: object, error: Exception) -> ClusterError:
    cause = str(error) or "it did not answer within distributed.comm.timeouts.connect"
    return ClusterError(
        f"Cannot connect to the Dask scheduler at {address}: {cause}. Check the address, that "
        "the scheduler is running and, for tls://, the certificates under "
        "distributed.comm.tls in Dask's configuration."
    )


def is_inherited(client: Any) -> bool:
    """Return whether a client came through a fork, which leaves its event loop's thread behind.

    The fork may precede dcv's import, so no hook can have seen it. But a client's name ends in a
    UUID whose clock sequence is the low 14 bits of the id of the process that made it.
    """
    name = uuid.UUID(client.id[-36:])
    return name.version == 1 and name.clock_seq != os.getpid() % 2**14


def _address_of(given: str | os.PathLike[str]) -> str:
    """Return an address as it is, or read the one in a scheduler file."""
    if isinstance(given, str) and re.search(r"://|:\d+$", given):
        return given
    try:
        return str(json.loads(Path(given).read_text())["address"])
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise ClusterError(
            f"{os.fspath(given)!r} is neither an address such as 'tcp://host:8786' nor a "
            f"Dask scheduler file ({type(error).__name__}: {error})."
        ) from error
