"""Ask a cluster's workers for their threads, memory and package versions, for ``dcv check``."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from dcv.execution.dask.external import ExternalClusterHandle
from dcv.execution.settings import Settings

Versions = dict[str, str | None]
"""Each package's version, or None if it cannot be imported."""


@dataclass(frozen=True)
class WorkerFacts:
    """What a worker reports about itself."""

    address: str
    threads: int
    memory: int | None
    """Its limit in bytes, or None if it has none."""
    versions: Versions


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """Connect to a scheduler as a run would, and yield the client."""
    handle = ExternalClusterHandle(address, Settings.read().wait)
    try:
        handle.monitor.check_all()  # which refuses workers that any function would crash
        yield handle.client
    finally:
        handle.leave()


def inspect_workers(client: Any) -> list[WorkerFacts]:
    """Ask every worker about itself. Busy ones answer too, since this is not a task."""
    read_versions = _version_reader()

    def describe(dask_worker: Any) -> tuple[int, int | None, Versions]:
        limit = dask_worker.memory_manager.memory_limit
        return dask_worker.state.nthreads, limit or None, read_versions()

    return [WorkerFacts(at, *facts) for at, facts in sorted(client.run(describe).items())]


def versions_here() -> Versions:
    """Return the driver's versions of the packages that workers report."""
    return _version_reader()()


def _version_reader() -> Callable[[], Versions]:
    """Return a closure, which is pickled by value and so reaches a worker that lacks dcv."""

    def read_versions() -> Versions:
        import importlib
        import platform
        import sys

        versions: dict[str, str | None] = {"python": platform.python_version()}
        # Only a dcv that is in use matters, and importing one would put it in use.
        versions["dcv"] = getattr(sys.modules.get("dcv"), "__version__", None)
        for module in ("sklearn", "numpy", "scipy", "pandas", "distributed"):
            package = "scikit-learn" if module == "sklearn" else module
            try:
                versions[package] = importlib.import_module(module).__version__
            except Exception:
                versions[package] = None
        return versions

    return read_versions
