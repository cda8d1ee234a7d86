"""A run's workload as bytes, which only the process that fits unpickles."""

import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import cloudpickle

from dcv.core.arrays import Array
from dcv.execution.environment import CallerPaths, modules_of, versions_of
from dcv.fitting.workload import Workload

_SEGMENT_BYTES = 8_000_000  # Dask warns of a graph over 10 MB
_ALIGNMENT = 64


@dataclass(frozen=True)
class PayloadHeader:
    """What a process must know of a payload before it unpickles the content."""

    spans: list[tuple[int, int]]
    modules: list[str]
    paths: CallerPaths | None
    """Given on the caller's own machine. Elsewhere ``versions`` are checked."""
    versions: dict[str, str]

    def unpack(self, content: Array) -> Workload:
        pickled, *buffers = (content[start:stop].data for start, stop in self.spans)
        workload: Workload = pickle.loads(pickled, buffers=buffers)
        return workload


class Payload:
    """The pickle of a workload, then its arrays, which are not copied until they are sent."""

    def __init__(self, workload: Workload, paths: CallerPaths | None) -> None:
        self._frames = _frames(workload)
        sizes = [frame.nbytes for frame in self._frames]
        *starts, self.size = itertools.accumulate(map(_padded, sizes), initial=0)
        spans = [(start, start + size) for start, size in zip(starts, sizes, strict=True)]
        modules = modules_of(workload)
        self.header = PayloadHeader(spans, modules, paths, {} if paths else versions_of(modules))

    @property
    def is_small(self) -> bool:
        return self.size <= _SEGMENT_BYTES

    def segments(self) -> Iterator[bytes]:
        segment = bytearray()
        for frame in self._frames:
            for start in range(0, frame.nbytes, _SEGMENT_BYTES):
                piece = frame[start : start + _SEGMENT_BYTES]
                if segment and len(segment) + piece.nbytes > _SEGMENT_BYTES:
                    yield bytes(segment)
                    segment.clear()
                segment += piece
            segment += bytes(_padded(frame.nbytes) - frame.nbytes)
        yield bytes(segment)


def joiner(header: PayloadHeader, size: int) -> Callable[[Iterable[bytes]], Any]:
    """Return a function that joins the segments. As a closure, it pickles without dcv."""
    pickled_header = pickle.dumps(header)

    def join(segments: Iterable[bytes]) -> Any:
        from types import SimpleNamespace

        import numpy as np

        # An array moves between workers without being copied into a pickle.
        content, at = np.empty(size, np.uint8), 0
        for segment in segments:
            content[at : at + len(segment)] = np.frombuffer(segment, np.uint8)
            at += len(segment)
        return SimpleNamespace(header=pickled_header, content=content, opened=None)

    return join


def _frames(workload: Workload) -> list[memoryview]:
    buffers: list[pickle.PickleBuffer] = []
    try:
        pickled = cloudpickle.dumps(workload, protocol=5, buffer_callback=buffers.append)
    except Exception as error:
        raise pickle.PicklingError(
            f"{_unpicklable_part(workload)} cannot be pickled, so it cannot reach another process: "
            f"{error}. Create locks, files and connections inside fit, or pass n_jobs=1 and no "
            "timeout."
        ) from error
    return [memoryview(pickled), *(buffer.raw() for buffer in buffers)]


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
