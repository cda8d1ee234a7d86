"""The worker's end of a task: open the parcel, run the batch, pickle the replies."""

import os
import pickle
import sys
import threading
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any, Self

import cloudpickle
from threadpoolctl import threadpool_limits

from dcv.fitting.batch import Batch, run_batch
from dcv.fitting.workspace import Workspace

_opening = threading.Lock()


@dataclass(frozen=True)
class Surroundings:
    """Where the caller finds modules and files, for workers on its own machine."""

    path: list[str]
    directory: str

    @classmethod
    def here(cls) -> Self:
        return cls([os.path.abspath(entry) for entry in sys.path], os.getcwd())  # noqa: PTH100, PTH109

    def adopt(self) -> None:
        sys.path[:] = self.path
        with suppress(OSError):
            os.chdir(self.directory)


@dataclass(frozen=True)
class _Opened:
    """Lives as long as the parcel does, and stays behind when Dask copies the parcel."""

    workspace: Workspace

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


def serve(parcel: Any, pickled_batch: bytes) -> bytes:
    workspace = _workspace_of(parcel)
    batch: Batch = pickle.loads(pickled_batch)
    has_spare_cores = (batch.threads or 1) > 1
    with threadpool_limits(batch.threads) if has_spare_cores else nullcontext():
        return bytes(cloudpickle.dumps(run_batch(workspace, batch)))


def _workspace_of(parcel: Any) -> Workspace:
    with _opening:
        if parcel.opened is None:
            spans, surroundings = pickle.loads(parcel.layout)
            if surroundings is not None:
                surroundings.adopt()
            header, *buffers = (parcel.content[start:stop].data for start, stop in spans)
            parcel.opened = _Opened(Workspace(pickle.loads(header, buffers=buffers)))
        workspace: Workspace = parcel.opened.workspace
        return workspace
