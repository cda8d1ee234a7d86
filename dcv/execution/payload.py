"""A run's workload as bytes, which only the process that fits unpickles.

The first payload of a run holds the data, the settings and the models known by then. Models that
later rounds bring follow in payloads of their own, so the data is pickled and sent only once.
On the driver's machine a large payload is not sent at all: its header names a file to map.

Users' code may write to any array that it holds, as it could in the caller. Only the large arrays
of the data are mapped read-only: fits get copies of those, and a system may reserve memory for
every process's writable map.
"""

import io
import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import numpy as np

from dcv.core.arrays import Array
from dcv.core.errors import term
from dcv.core.remote import RemoteRows
from dcv.core.rows import sliceable
from dcv.execution.environment import CallerContext, modules_of, versions_of
from dcv.execution.shared_memory import MappedFile, SharedFile, by_path
from dcv.fitting.workload import MoreModels, WorkerState, Workload

_SEGMENT_BYTES = 8_000_000  # Dask warns of a graph over 10 MB, and dcv's code may travel too
_ALIGNMENT = 64
_LARGE = 500_000  # bytes, from which mapping a file is quicker than sending


@dataclass(frozen=True)
class PayloadHeader:
    """A process reads the header before it unpickles the content."""

    spans: list[tuple[int, int]]
    """The start and stop in the content of the pickle, and then of each of its buffers."""
    n_writable: int
    """The content is writable up to this byte."""
    modules: list[str]
    context: CallerContext | None
    """It is given on the caller's own machine. Elsewhere ``versions`` are checked."""
    versions: dict[str, str]
    file: MappedFile | None
    """If given, it holds the content."""

    def unpack(self, content: Array, rows: Any, state: WorkerState | None) -> WorkerState:
        """Start a worker's state from a run's first payload, or add a later one to ``state``."""
        writable = content
        if self.file is not None:
            content, writable = self.file.open(), self.file.open(self.n_writable, writable=True)
        pickled, *buffers = (
            (writable if stop <= self.n_writable else content)[start:stop].data
            for start, stop in self.spans
        )
        unpickler = pickle.Unpickler(io.BytesIO(pickled), buffers=buffers)
        unpickler.load()  # the data, to which the second pickle refers
        unpickled = unpickler.load()
        if state is None:
            data = unpickled.data if rows is None else replace(unpickled.data, X=sliceable(rows))
            return WorkerState(replace(unpickled, data=data))
        state.add(unpickled)
        return state


ReceivedPayload = tuple[PayloadHeader, Array, Any]
"""The last item is X, beside the first payload of a run whose X was on the cluster already."""


class Payload:
    """A payload is a pickle followed by its arrays, which are not copied until they are sent."""

    def __init__(
        self, content: Workload | MoreModels, context: CallerContext | None, directory: str | None
    ) -> None:
        frames, read_only = _frames(content, is_local=context is not None)
        order = sorted(range(len(frames)), key=read_only.__contains__)
        self._frames = [frames[at] for at in order]
        offsets = [0, *itertools.accumulate(_padded(frame.nbytes) for frame in self._frames)]
        starts = dict(zip(order, offsets, strict=False))
        spans = [(starts[at], starts[at] + frame.nbytes) for at, frame in enumerate(frames)]
        n_writable, self.size = offsets[len(frames) - len(read_only)], offsets[-1]
        modules = modules_of(content.models)
        self.file = None
        if directory is not None and self.size > _LARGE:
            parts = ((frame, bytes(-frame.nbytes % _ALIGNMENT)) for frame in self._frames)
            self.file = SharedFile(itertools.chain.from_iterable(parts), directory)
            self._frames, self.size = [], 0
        versions = {} if context else versions_of(modules)
        mapped = self.file.mapped if self.file else None
        self.header = PayloadHeader(spans, n_writable, modules, context, versions, mapped)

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


class RunPayloads:
    """This pickles a run's workload, and then the models that join it."""

    def __init__(
        self, workload: Workload, context: CallerContext | None, directory: str | None = None
    ) -> None:
        """Give a ``directory`` to have large payloads shared as files there."""
        self._workload, self._place = workload, (context, directory)
        self._payloads, self._n_models = [Payload(workload, *self._place)], len(workload.models)

    def close(self) -> None:
        for payload in self._payloads:
            if payload.file is not None:
                payload.file.close()

    def so_far(self) -> list[Payload]:
        """Return the payloads that, opened in order, give the workload as it is now."""
        if models := self._workload.models[self._n_models :]:
            more = MoreModels(models, self._workload.on_arrival)
            self._payloads.append(Payload(more, *self._place))
            self._n_models += len(models)
        return self._payloads


def joiner(header: PayloadHeader, size: int, open: Any = None) -> Callable[[Iterable[bytes]], Any]:
    """Return a function that joins the segments. As a closure, it pickles without dcv.

    Its result carries ``open``, a function with which a Dask worker begins the run.
    """
    pickled_header = pickle.dumps(header)

    def join(segments: Iterable[bytes]) -> Any:
        from types import SimpleNamespace

        import numpy as np

        # An array moves between workers without being copied into a pickle.
        content, at = np.empty(size, np.uint8), 0
        for segment in segments:
            content[at : at + len(segment)] = np.frombuffer(segment, np.uint8)
            at += len(segment)
        return SimpleNamespace(header=pickled_header, content=content, open=open, opened=None)

    return join


class _Pickler(cloudpickle.Pickler):
    """This keeps every large array out of the pickle, of which each process has its own copy."""

    is_local = is_in_data = False

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, RemoteRows):
            return type(None), ()
        if type(value) in (np.ndarray, np.memmap) and value.nbytes > _LARGE:
            writable = value.flags.writeable and not self.is_in_data
            if self.is_local and not value.dtype.hasobject and (mapped := by_path(value, writable)):
                return mapped
            array = np.asarray(value)
            return (array if array.flags.forc else array.copy()).__reduce_ex__(5)
        return super().reducer_override(value)


def _frames(content: Workload | MoreModels, is_local: bool) -> tuple[list[memoryview], set[int]]:
    """Return the pickle and its buffers, and the positions of the data's large buffers."""
    buffers: list[pickle.PickleBuffer] = []
    pickler = _Pickler(pickled := io.BytesIO(), protocol=5, buffer_callback=buffers.append)
    pickler.is_local = is_local
    try:
        pickler.is_in_data = True
        pickler.dump(content.data if isinstance(content, Workload) else None)
        pickler.is_in_data, n_of_data = False, len(buffers)
        pickler.dump(content)
    except Exception as error:
        raise pickle.PicklingError(
            f"{_unpicklable_part(content)} cannot be pickled, so it cannot reach another process: "
            f"{error}. Create locks, files and connections inside fit, "
            f"or pass {term('n_jobs=')}1 and no timeout."
        ) from error
    frames = [memoryview(pickled.getvalue()), *(buffer.raw() for buffer in buffers)]
    return frames, {at for at in range(1, 1 + n_of_data) if frames[at].nbytes > _LARGE}


def _unpicklable_part(content: Workload | MoreModels) -> str:
    parts: dict[str, Any] = {f"Model {model.name!r}": model for model in content.models}
    if isinstance(content, Workload):
        parts |= {"The scorer": content.metrics, "extract": content.extract}
    for name, part in parts.items():
        try:
            cloudpickle.dumps(part)
        except Exception:
            return name
    return "The data"


def _padded(size: int) -> int:
    return size + -size % _ALIGNMENT
