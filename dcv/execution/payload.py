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
from functools import partial
from typing import Any

import cloudpickle
import numpy as np

from dcv.core.arrays import Array
from dcv.core.errors import term
from dcv.core.remote import RemoteRows
from dcv.core.rows import sliceable
from dcv.execution.environment import CallerContext, modules_of, versions_of
from dcv.execution.module_globals import CodeRecorder, GlobalsCollector, adopt_globals
from dcv.execution.shared_memory import MappedFile, SharedFile, reduce_memmap
from dcv.fitting.workload import MoreModels, WorkerState, Workload

_SEGMENT_BYTES = 8_000_000  # Dask warns of a graph over 10 MB, and dcv's code may travel too
_ALIGNMENT = 64
_LARGE_BYTES = 500_000  # bytes, from which mapping a file is quicker than sending


@dataclass(frozen=True)
class PayloadHeader:
    """What a process must know before it unpickles a payload's content."""

    spans: list[tuple[int, int]]
    """(start, stop) of each frame in the content: the pickle, the globals, then the buffers."""
    n_writable: int
    """Length of the writable part, at the start of the content."""
    modules: list[str]
    """The modules that define the models."""
    context: CallerContext | None
    """Given for dcv's own processes. Elsewhere it is None, and ``versions`` are checked."""
    versions: dict[str, str]
    file: MappedFile | None
    """The file that holds the content, if it is shared and not sent."""

    def unpack(self, content: Array, rows: Any, state: WorkerState | None) -> WorkerState:
        """Start a worker's state from a run's first payload, or add a later one to ``state``."""
        writable = content
        if self.file is not None:
            content, writable = self.file.open(), self.file.open(self.n_writable, writable=True)
        pickled, namespaces, *buffers = (
            (writable if stop <= self.n_writable else content)[start:stop].data
            for start, stop in self.spans
        )
        adopt_globals(pickle.loads(namespaces))
        unpickler = pickle.Unpickler(io.BytesIO(pickled), buffers=buffers)
        unpickler.load()  # the data, to which the second pickle refers
        unpickled = unpickler.load()
        if state is None:
            data = unpickled.data if rows is None else replace(unpickled.data, X=sliceable(rows))
            return WorkerState(replace(unpickled, data=data))
        state.add(unpickled)
        return state


ReceivedPayload = tuple[PayloadHeader, Array, Any]
"""(header, content, X). X is None, but in the first payload if it was on the cluster already."""


class Payload:
    """A pickle and its out-of-band arrays, which are not copied until they are sent."""

    def __init__(
        self,
        content: Workload | MoreModels,
        context: CallerContext | None,
        directory: str | None,
        collector: GlobalsCollector,
    ) -> None:
        frames, read_only = _frames(content, collector if context else None)
        # Writable frames come first, so that one map covers them.
        order = sorted(range(len(frames)), key=read_only.__contains__)
        self._frames = [frames[at] for at in order]
        offsets = [0, *itertools.accumulate(_padded(frame.nbytes) for frame in self._frames)]
        starts = dict(zip(order, offsets, strict=False))
        spans = [(starts[at], starts[at] + frame.nbytes) for at, frame in enumerate(frames)]
        n_writable, self.size = offsets[len(frames) - len(read_only)], offsets[-1]
        modules = modules_of(content.models)
        self.file = None
        if directory is not None and self.size > _LARGE_BYTES:
            parts = ((frame, bytes(-frame.nbytes % _ALIGNMENT)) for frame in self._frames)
            self.file = SharedFile(itertools.chain.from_iterable(parts), directory)
            self._frames, self.size = [], 0
        versions = {} if context else versions_of(modules)
        mapped = self.file.mapped if self.file else None
        self.header = PayloadHeader(spans, n_writable, modules, context, versions, mapped)

    @property
    def is_small(self) -> bool:
        """Return whether it fits in one segment."""
        return self.size <= _SEGMENT_BYTES

    def segments(self) -> Iterator[bytes]:
        """Yield the content in parts that are small enough for a Dask graph."""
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
    """The payloads of one run: its workload, and then the models that join it."""

    def __init__(
        self, workload: Workload, context: CallerContext | None, directory: str | None = None
    ) -> None:
        """Give a ``directory`` to have large payloads shared as files there."""
        self._workload, self._n_models = workload, len(workload.models)
        self._pack = partial(
            Payload, context=context, directory=directory, collector=GlobalsCollector()
        )
        self._payloads = [self._pack(workload)]

    def close(self) -> None:
        for payload in self._payloads:
            if payload.file is not None:
                payload.file.close()

    def up_to_date(self) -> list[Payload]:
        """Return the payloads that, opened in order, give the workload as it is now."""
        if models := self._workload.models[self._n_models :]:
            more = MoreModels(models, self._workload.on_arrival)
            self._payloads.append(self._pack(more))
            self._n_models += len(models)
        return self._payloads


def segment_joiner(
    header: PayloadHeader, size: int, open: Any = None
) -> Callable[[Iterable[bytes]], Any]:
    """Return a function that joins the segments. As a closure, it pickles without dcv.

    The result has the pickled ``header`` and the ``content``. On a Dask worker, ``open`` begins the
    run, and ``opened`` keeps what it returned.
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


class _Pickler(CodeRecorder):
    """Keeps large arrays out of the pickle itself, since each process makes a copy of that."""

    is_local = is_in_data = False

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, RemoteRows):  # ``unpack`` puts the real rows in its place
            return type(None), ()
        if type(value) in (np.ndarray, np.memmap) and value.nbytes > _LARGE_BYTES:
            writable = value.flags.writeable and not self.is_in_data
            if (
                self.is_local
                and not value.dtype.hasobject
                and (mapped := reduce_memmap(value, writable))
            ):
                return mapped
            array = np.asarray(value)
            return (array if array.flags.forc else array.copy()).__reduce_ex__(5)
        return super().reducer_override(value)


def _frames(
    content: Workload | MoreModels, collector: GlobalsCollector | None
) -> tuple[list[memoryview], set[int]]:
    """Return the frames of ``PayloadHeader.spans``, and the positions of the read-only ones.

    ``collector`` is given for processes on this machine, which get globals and can map files.
    """
    buffers: list[pickle.PickleBuffer] = []
    pickler = _Pickler(pickled := io.BytesIO(), buffer_callback=buffers.append)
    pickler.is_local = collector is not None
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
    namespaces = pickle.dumps(collector.collect(pickler.code) if collector else [])
    frames = [
        memoryview(pickled.getvalue()),
        memoryview(namespaces),
        *(each.raw() for each in buffers),
    ]
    return frames, {at for at in range(2, 2 + n_of_data) if frames[at].nbytes > _LARGE_BYTES}


def _unpicklable_part(content: Workload | MoreModels) -> str:
    """Name the part of the content that cannot be pickled, for an error message."""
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
