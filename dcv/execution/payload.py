"""A run's workload as bytes, which only the process that fits unpickles."""

import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import cloudpickle

from dcv.core.arrays import Array
from dcv.execution.environment import Surroundings, modules_of, versions_of
from dcv.fitting.workload import Workload

_CHUNK_BYTES = 8_000_000  # Dask warns of a graph over 10 MB
_ALIGNMENT = 64


@dataclass(frozen=True)
class Label:
    """What a process must know of a parcel before it unpickles the content."""

    spans: list[tuple[int, int]]
    modules: list[str]
    surroundings: Surroundings | None
    """Given on the caller's own machine. Elsewhere ``versions`` are checked."""
    versions: dict[str, str]

    def unpack(self, content: Array) -> Workload:
        header, *buffers = (content[start:stop].data for start, stop in self.spans)
        workload: Workload = pickle.loads(header, buffers=buffers)
        return workload


class Parcel:
    """The pickle of a workload, then its arrays, which are not copied until they are sent."""

    def __init__(self, workload: Workload, surroundings: Surroundings | None) -> None:
        self._frames = _frames(workload)
        sizes = [frame.nbytes for frame in self._frames]
        *starts, self.size = itertools.accumulate(map(_padded, sizes), initial=0)
        spans = [(start, start + size) for start, size in zip(starts, sizes, strict=True)]
        modules = modules_of(workload)
        self.label = Label(
            spans, modules, surroundings, {} if surroundings else versions_of(modules)
        )

    @property
    def is_small(self) -> bool:
        return self.size <= _CHUNK_BYTES

    def chunks(self) -> Iterator[bytes]:
        chunk = bytearray()
        for frame in self._frames:
            for start in range(0, frame.nbytes, _CHUNK_BYTES):
                piece = frame[start : start + _CHUNK_BYTES]
                if chunk and len(chunk) + piece.nbytes > _CHUNK_BYTES:
                    yield bytes(chunk)
                    chunk.clear()
                chunk += piece
            chunk += bytes(_padded(frame.nbytes) - frame.nbytes)
        yield bytes(chunk)


def joiner(label: Label, size: int) -> Callable[[Iterable[bytes]], Any]:
    """A function that puts the chunks together. As a closure, it is pickled without any of dcv."""
    pickled_label = pickle.dumps(label)

    def join(chunks: Iterable[bytes]) -> Any:
        from types import SimpleNamespace

        import numpy as np

        # An array moves between workers without being copied into a pickle.
        content, at = np.empty(size, np.uint8), 0
        for chunk in chunks:
            content[at : at + len(chunk)] = np.frombuffer(chunk, np.uint8)
            at += len(chunk)
        return SimpleNamespace(label=pickled_label, content=content, opened=None)

    return join


def _frames(workload: Workload) -> list[memoryview]:
    buffers: list[pickle.PickleBuffer] = []
    try:
        header = cloudpickle.dumps(workload, protocol=5, buffer_callback=buffers.append)
    except Exception as error:
        raise pickle.PicklingError(
            f"{_unpicklable_part(workload)} cannot be pickled, so it cannot reach another process: "
            f"{error}. Create locks, files and connections inside fit, or pass n_jobs=1 and no "
            "timeout."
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
