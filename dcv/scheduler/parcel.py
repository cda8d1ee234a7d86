"""Sending a run's workload to the cluster once, as bytes that only a running task unpickles.

The bytes are arguments of tasks rather than scattered data, so they reach workers that join late
and survive the loss of every worker. The task functions are closures, which are pickled by
value, so the Dask scheduler imports nothing of dcv or of the user's code.
"""

import itertools
import pickle
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle

from dcv.fitting.workload import Workload

_CHUNK_BYTES = 8_000_000  # Dask warns of a graph over 10 MB
_ALIGNMENT = 64


def send_workload(client: Any, workload: Workload, run: str, surroundings: Any) -> Any:
    """A future of the parcel that ``dcv.scheduler.worker`` opens."""
    frames = _frames(workload)
    starts = itertools.accumulate((_padded(frame.nbytes) for frame in frames), initial=0)
    spans = [(start, start + frame.nbytes) for start, frame in zip(starts, frames, strict=False)]
    chunks: list[Any] = []
    for number, chunk in enumerate(_chunks(frames)):
        if spans[-1][1] > _CHUNK_BYTES:
            chunk = client.submit(bytes, chunk, key=(f"dcv-chunk-{run}", number))
        chunks.append(chunk)
    layout = pickle.dumps((spans, surroundings))
    return client.submit(_joining_task(), layout, *chunks, key=f"dcv-data-{run}")


def fitting_task() -> Callable[[Any, bytes], bytes]:
    def fit(parcel: Any, batch: bytes) -> bytes:
        from dcv.scheduler.worker import serve

        return serve(parcel, batch)

    return fit


def _joining_task() -> Callable[..., Any]:
    def join(layout: bytes, *chunks: bytes) -> Any:
        from types import SimpleNamespace

        import numpy as np

        # An array moves between workers without being copied into a pickle.
        content = np.concatenate([np.frombuffer(chunk, np.uint8) for chunk in chunks])
        return SimpleNamespace(layout=layout, content=content, opened=None)

    return join


def _frames(workload: Workload) -> list[memoryview]:
    """The pickle, then views of the arrays that it leaves out."""
    buffers: list[pickle.PickleBuffer] = []
    try:
        header = cloudpickle.dumps(workload, protocol=5, buffer_callback=buffers.append)
    except Exception as error:
        raise pickle.PicklingError(
            f"{_unpicklable_part(workload)} cannot be pickled, so it cannot reach a worker: "
            f"{error}. Create locks, files and connections inside fit, or pass n_jobs=1."
        ) from error
    return [memoryview(header), *(buffer.raw() for buffer in buffers)]


def _unpicklable_part(workload: Workload) -> str:
    parts: dict[str, Any] = {f"Model {model.name!r}": model for model in workload.models}
    parts |= {"The scorer": workload.metrics, "extract": workload.extract}
    for name, part in parts.items():
        try:
            cloudpickle.dumps(part)
        except Exception:
            return name
    return "The data"


def _padded(size: int) -> int:
    return size + -size % _ALIGNMENT


def _chunks(frames: list[memoryview]) -> Iterator[bytes]:
    chunk = bytearray()
    for frame in frames:
        for start in range(0, frame.nbytes, _CHUNK_BYTES):
            piece = frame[start : start + _CHUNK_BYTES]
            if chunk and len(chunk) + piece.nbytes > _CHUNK_BYTES:
                yield bytes(chunk)
                chunk.clear()
            chunk += piece
        chunk += bytes(_padded(frame.nbytes) - frame.nbytes)
    yield bytes(chunk)
