"""Someone else's cluster, which dcv uses and inspects but never restarts or closes."""

import asyncio
import json
import os
import re
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from dcv.core.errors import ClusterError
from dcv.execution.dask.monitor import WorkerMonitor
from dcv.execution.settings import Settings

_SECONDS_TO_START_LISTENING = 3


class ExternalClusterHandle:
    paths = None
    may_grow = True

    def __init__(self, given: Any, wait: float) -> None:
        self.client = _client_of(given)
        self._is_ours, self._wait = self.client is not given, wait

    @cached_property
    def monitor(self) -> WorkerMonitor:
        return WorkerMonitor(self.client, self._wait)

    def slots(self) -> int:
        return self.monitor.slots

    def threads_per_fit(self, n_fits: int) -> int:
        return 1

    def check(self) -> None:
        """The monitor finds out all that can be known of this cluster."""

    def leave(self, abandoned: bool) -> None:
        if self._is_ours:
            with suppress(Exception):  # the scheduler may be what went wrong
                self.client.close(timeout=1)


def _client_of(given: Any) -> Any:
    from distributed import Client

    if getattr(given, "asynchronous", False):
        raise TypeError("client is asynchronous, and dcv blocks; pass its scheduler's address.")
    status = getattr(given, "status", None)
    if getattr(status, "name", status) in ("closing", "closed"):
        raise ClusterError(f"The {type(given).__name__} that was passed as client is closed.")
    if isinstance(given, Client):
        return given
    if isinstance(given, str | os.PathLike):
        given = _address_of(given)
        _check_listening(given)
    elif not hasattr(given, "scheduler_address"):
        raise TypeError(
            "client must be a Dask Client, a Cluster, a scheduler's address or the path of a "
            f"scheduler file; got {given!r}."
        )
    try:
        return Client(given, set_as_default=False)
    except Exception as error:
        raise ClusterError(
            f"Cannot connect to the Dask scheduler at {given}: {error}. Check the address and, "
            "for tls://, the certificates under distributed.comm.tls in Dask's configuration."
        ) from error


def _address_of(given: str | os.PathLike[str]) -> str:
    if isinstance(given, str) and re.search(r"://|:\d+$", given):
        return given
    try:
        return str(json.loads(Path(given).read_text())["address"])
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise ClusterError(
            f"client={os.fspath(given)!r} is neither an address such as 'tcp://host:8786' nor a "
            f"Dask scheduler file ({type(error).__name__}: {error})."
        ) from error


def _check_listening(address: str) -> None:
    """Dask would try a wrong port or host name for as long as it tries a slow network."""
    from distributed import Security
    from distributed.comm.core import connect

    async def knock() -> None:
        arguments = Security().get_connection_args("client")
        comm = await connect(address, timeout=_SECONDS_TO_START_LISTENING, **arguments)
        await comm.close()

    with ThreadPoolExecutor(1) as thread:  # a notebook has a running loop in this one
        error = thread.submit(asyncio.run, knock()).exception()
    if error is not None and _is_unheard_of(address):
        raise ClusterError(
            f"No Dask scheduler listens at {address}. Check the address, and that it is running."
        ) from error


def _is_unheard_of(address: str) -> bool:
    """Whether the port is closed or the host has no such name, as opposed to being slow."""
    from distributed.comm.addressing import get_address_host_port

    try:
        with socket.create_connection(get_address_host_port(address), _SECONDS_TO_START_LISTENING):
            return False
    except (OSError, ValueError) as error:
        return isinstance(error, ConnectionRefusedError | socket.gaierror)


Versions = dict[str, str | None]
"""By package; None for one that cannot be imported."""


@dataclass(frozen=True)
class WorkerFacts:
    address: str
    threads: int
    memory: int | None
    """Its limit in bytes, if it has one."""
    versions: Versions


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """A client, made as a run would make it."""
    handle = ExternalClusterHandle(address, Settings.read().wait)
    try:
        yield handle.client
    finally:
        handle.leave(abandoned=False)


def inspect_workers(client: Any) -> list[WorkerFacts]:
    """The workers answer beside their tasks, so busy ones do too."""
    read_versions = _version_reader()

    def describe(dask_worker: Any) -> tuple[int, int | None, Versions]:
        limit = dask_worker.memory_manager.memory_limit
        return dask_worker.state.nthreads, limit or None, read_versions()

    return [WorkerFacts(at, *facts) for at, facts in sorted(client.run(describe).items())]


def versions_here() -> Versions:
    return _version_reader()()


def _version_reader() -> Callable[[], Versions]:
    """A closure, which is pickled by value and so reaches a worker that lacks dcv."""

    def read_versions() -> Versions:
        import importlib
        import platform

        versions: dict[str, str | None] = {"python": platform.python_version()}
        for module in ("dcv", "sklearn", "numpy", "scipy", "pandas", "distributed"):
            package = "scikit-learn" if module == "sklearn" else module
            try:
                versions[package] = importlib.import_module(module).__version__
            except Exception:
                versions[package] = None
        return versions

    return read_versions
