"""What a cluster consists of: its workers, their memory and their software."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from dcv.scheduler.given import GivenSite
from dcv.scheduler.settings import Settings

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
    site = GivenSite(address, Settings.read().wait)
    try:
        yield site.client
    finally:
        site.leave(abandoned=False)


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
