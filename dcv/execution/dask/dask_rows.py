"""Leave X where it is, if it is a Dask future, delayed object, array or frame.

The driver learns only its shape and labels. For fits, the chunks are joined on the cluster, and
each batch depends on the joined X as it does on the payloads. A shortcut that needs only sums reads
the chunks one by one instead, so that X may be larger than any machine.

A collection that is not persisted is computed again each time that it is read, and one that
shuffles may then give its rows in another order. So a sample of rows is compared with the first.
"""

import math
import pickle
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
from contextlib import closing, suppress
from functools import cached_property
from typing import Any
from weakref import WeakSet

import cloudpickle
import numpy as np
import psutil

from dcv.core.arrays import offsets_of
from dcv.core.errors import ClusterError, warn
from dcv.core.options import RunOptions
from dcv.core.remote import RemoteRows
from dcv.core.rows import sliceable
from dcv.execution.dask.chunk_tasks import (
    ChunkInfo,
    check_same_columns,
    describe_chunk,
    read_chunk,
    sample_chunks,
)
from dcv.execution.dask.external import ExternalClusterHandle
from dcv.execution.dask.monitor import in_background
from dcv.execution.dask.task_functions import chunk_task
from dcv.execution.dask.tasks import AdaptiveDemand
from dcv.execution.environment import versions_of
from dcv.execution.placement import users_client
from dcv.execution.settings import Settings
from dcv.fitting.batch import inside_fit

# A worker holds X, a fit's training rows, and the copy of them that most estimators make.
_COPIES_OF_X = 3
_SECONDS_BETWEEN_POLLS = 0.25
_DASK_TYPES = {
    "dask.array": ("Array",),
    "dask.dataframe": ("DataFrame", "Series"),
    "dask.delayed": ("Delayed",),
    "distributed": ("Future",),
}
_COLLECTIONS = ("dask.array", "dask.dataframe")
_REMEDY = "Persist the table, or save it and read it back, and then take X and y from it."


def resolve_dask_inputs(
    X: Any, others: Sequence[Any], options: RunOptions
) -> tuple[Any, list[Any]]:
    """Return X and the other inputs, with Dask objects computed.

    X becomes a ``DaskRows`` instead if the run has a cluster, or if it is too large for this
    machine.
    """
    if isinstance(X, list) and X and _is_dask(X[0]):
        raise TypeError(
            "X is a list of Dask objects. Join them with dask.array.from_delayed and "
            "dask.array.concatenate, or with dask.dataframe.from_delayed."
        )
    if inside_fit.get() or not any(map(_is_dask, (X, *others))):
        return X, list(others)
    computer = _Computer(_client_for([X, *others], options), Settings.read())
    try:
        _refuse_shuffles([X, *others])
        started, *others = computer.start_delayed([X, *others])
        others = [computer.fetch(part) if _is_dask(part) else part for part in others]
        X = started if computer.cluster is None else X
        rows = DaskRows(X, computer, None if started is X else started) if _is_dask(X) else None
        if rows is not None and (computer.cluster is not None or rows.too_large()):
            return rows, others
        X = X if rows is None else rows.computed()
    except BaseException:
        computer.close()
        raise
    computer.close()
    return X, others


def _is_dask(value: Any, *modules: str) -> bool:
    """Return whether this is a Dask object of these modules; by default, of any.

    Only loaded modules are looked at: they are slow to import, and their objects imply them.
    """
    loaded = ((sys.modules.get(name), _DASK_TYPES[name]) for name in modules or _DASK_TYPES)
    return any(isinstance(value, getattr(m, kind)) for m, kinds in loaded if m for kind in kinds)


def _refuse_shuffles(parts: Sequence[Any]) -> None:
    """Raise if a graph has a shuffle that keeps no order, which is known by its barrier task."""
    from dask.utils import key_split

    graphs = (part.__dask_graph__() for part in parts if _is_dask(part, *_COLLECTIONS))
    names = {key_split(key) for graph in graphs for key in graph}
    if names & {"barrier", "shuffle-barrier"} and "rechunk-transfer" not in names:
        raise ValueError(
            "The data comes from a Dask shuffle, sort or merge, whose rows may be in another order "
            f"each time that it is computed. X and y would then not match. {_REMEDY}"
        )


def _client_for(parts: Sequence[Any], options: RunOptions) -> Any:
    """Return the client that holds some of the data, or else the one that the run would use."""
    held = []
    if "distributed" in sys.modules:
        from distributed import futures_of

        held = [future for part in parts if _is_dask(part) for future in futures_of(part)[:1]]
    if not held:
        return users_client(options)
    owner = held[0].client
    given = ExternalClusterHandle(owner if options.client is None else options.client, math.inf)
    try:
        if given.client is not owner and _scheduler_of(given.client) != _scheduler_of(owner):
            raise ValueError(
                f"The data is on the cluster at {owner.scheduler.address}, and client= names "
                "another. Leave client out, or put the data on that cluster."
            )
    finally:
        given.leave()
    return owner


def _scheduler_of(client: Any) -> Any:
    return client.scheduler_info()["id"]


class _Computer:
    """Computes Dask objects on ``cluster`` or, if that is None, in this process's threads."""

    def __init__(self, cluster: Any, settings: Settings) -> None:
        self.cluster, self.settings = cluster, settings
        self._own: WeakSet[Any] = WeakSet()

    @cached_property
    def handle(self) -> ExternalClusterHandle:
        return ExternalClusterHandle(self.cluster, self.settings.wait)

    def own(self, *started: Any) -> list[Any]:
        """Have ``close`` release these futures, which a kept traceback would otherwise hold."""
        self._own.update(started)
        return list(started)

    def close(self) -> None:
        while self._own:
            self._own.pop().release()
        if handle := vars(self).pop("handle", None):
            handle.leave()

    def start(self, value: Any) -> Any:
        """Return the future of a Dask object, with its chunks joined."""
        if _is_dask(value, "distributed"):
            return value
        return self.own(self.handle.client.compute(value))[0]

    def start_delayed(self, parts: Sequence[Any]) -> list[Any]:
        """Compute the delayed objects as one graph, so that a loader that they share runs once."""
        from dask.base import compute

        delayed = {at: part for at, part in enumerate(parts) if _is_dask(part, "dask.delayed")}
        if self.cluster is None:
            started = compute(*delayed.values(), scheduler="threads")
        else:
            started = (
                self.own(*self.handle.client.compute(list(delayed.values()))) if delayed else []
            )
        return list((dict(enumerate(parts)) | dict(zip(delayed, started, strict=True))).values())

    def fetch(self, value: Any) -> Any:
        """Return the value of a Dask object in this process."""
        if self.cluster is None:
            return value.compute(scheduler="threads")
        [(_, fetched)] = self.gather({0: self.start(value)})
        return fetched

    def gather(self, started: dict[int, Any]) -> Iterator[tuple[int, Any]]:
        """Yield the futures' results as they come, and forget each, so that Dask frees it."""
        from distributed import KilledWorker

        client, monitor = self.handle.client, self.handle.monitor

        async def result(future: Any) -> Any:
            return await client.gather(future, asynchronous=True)

        pending = {in_background(client, result(started.pop(at))): at for at in list(started)}
        try:
            while pending:
                monitor.check_all()
                for done in futures.wait(
                    pending, _SECONDS_BETWEEN_POLLS, futures.FIRST_COMPLETED
                ).done:
                    yield pending.pop(done), done.result()
        except KilledWorker as error:
            raise ClusterError(
                "Workers died while they computed or read X. They may have too little memory for "
                "it; use smaller chunks, or see their logs."
            ) from error
        except futures.CancelledError as error:
            raise lost_rows_error() from error
        finally:
            for unfinished in pending:
                unfinished.cancel()

    def memory(self) -> float:
        """Return the memory of the smallest worker, or of this machine if there is no cluster."""
        if self.cluster is None:
            return float(psutil.virtual_memory().total)
        monitor = self.handle.monitor
        with closing(AdaptiveDemand(self.handle.client)) as demand:
            while not monitor.has_had_workers:  # an adaptive cluster starts one only for a task
                demand.show(seconds=1, n_fits=1, slots=1)
                time.sleep(_SECONDS_BETWEEN_POLLS)
                monitor.update()
        return monitor.least_memory


def lost_rows_error() -> ClusterError:
    return ClusterError(
        "The data is no longer on the cluster: its future was cancelled, or it was scattered to a "
        "worker that has gone. Put it there again; what a task computes survives its worker."
    )


class DaskRows(RemoteRows):
    """The ``RemoteRows`` of a Dask object. ``joined`` is its future, if that has been started."""

    def __init__(self, X: Any, computer: _Computer, joined: Any = None) -> None:
        self._X, self._computer, self._joined = X, computer, joined
        self._samples: dict[int, Any] = {}
        self._warned: set[str] = set()
        self._fetched = None
        infos = self._infos_from_metadata() or self._infos_from_tasks()
        check_same_columns(infos)
        self.offsets = offsets_of([each.shape[0] for each in infos])
        first = max(infos, key=lambda each: each.shape[0] > 0)
        self.shape = (int(self.offsets[-1]), *first.shape[1:])
        self.nbytes = sum(each.nbytes for each in infos)
        if first.index is not None:
            self.index = first.index[:0].append([each.index for each in infos])
        if first.dtypes is not None:
            self.dtypes, self.columns = first.dtypes, first.dtypes.index

    @property
    def client(self) -> Any:
        """Return the client of the cluster that has the rows, or None."""
        return None if self._computer.cluster is None else self._computer.handle.client

    def too_large(self) -> str | None:
        if self.n_chunks == 1:
            return None
        setting = self._computer.settings.largest_join
        limit = setting or self._computer.memory() / _COPIES_OF_X
        if self.nbytes <= limit:
            return None
        where = "this machine" if self._computer.cluster is None else "the smallest worker"
        basis = "dcv.largest-join" if setting else f"a third of {where}'s memory"
        return f"X takes {_size(self.nbytes)}, and the limit is {_size(limit)} ({basis})"

    def joined(self) -> Any:
        """Return the future of all the rows joined, once they are known to be unchanged."""
        if self._joined is None:
            joined = self._computer.start(self._X)
            if joined is not self._X:  # a future cannot have changed
                [(_, (_, samples))] = self._read([joined], sample_chunks, {0: self.offsets})
                self._check_unchanged(samples)
            self._joined = joined
        return self._joined

    def computed(self) -> Any:
        """Return all the rows in this process."""
        X = sliceable(self._computer.fetch(self._X if self._joined is None else self._joined))
        self._check_unchanged(sample_chunks(X, self.offsets))
        return X

    def fetch(self, purpose: str) -> Any:
        if self._fetched is None:
            if obstacle := self.too_large():
                raise ValueError(f"All of X is needed in one place for {purpose}, but {obstacle}.")
            warn(f"X is brought to the driver for {purpose}.")
            self._fetched = self.computed()
        return self._fetched

    def map(
        self, function: Callable[[Any, Any], Any], arguments: Mapping[int, Any]
    ) -> Iterator[tuple[int, Any]]:
        for at, (sample, result) in self._read(self._chunks(), function, arguments):
            self._check_unchanged({at: sample})
            yield at, result

    def release(self) -> None:
        self._joined = None
        self._computer.close()

    def _chunks(self) -> list[Any]:
        """Return a delayed object or a future for each block of whole rows."""
        X = self._X
        if _is_dask(X, "dask.array"):
            rows = X.rechunk(dict.fromkeys(range(1, X.ndim), -1))
            # One layer has nothing to fuse, and Dask 2025.1 would lose a persisted array's futures.
            return list(rows.to_delayed(optimize_graph=len(rows.dask.layers) > 1).ravel())
        if _is_dask(X, "dask.dataframe"):
            return list(X.to_delayed())
        return [X if self._computer.cluster is None else self.joined()]

    def _infos_from_metadata(self) -> list[ChunkInfo] | None:
        """Describe the chunks without reading them, if X is a dense array of known shape."""
        X = self._X
        is_known = _is_dask(X, "dask.array") and X.ndim and not math.isnan(X.size)
        if not (is_known and type(X._meta) is np.ndarray):
            return None
        row_bytes = X.itemsize * math.prod(X.shape[1:])
        return [ChunkInfo((rows, *X.shape[1:]), rows * row_bytes) for rows in X.chunks[0]]

    def _infos_from_tasks(self) -> list[ChunkInfo]:
        found = dict(self.map(describe_chunk, dict.fromkeys(range(len(self._chunks())))))
        return [found[at] for at in range(len(found))]

    def _read(
        self, chunks: list[Any], function: Callable[[Any, Any], Any], arguments: Mapping[int, Any]
    ) -> Iterator[tuple[int, tuple[Any, Any]]]:
        """Yield (position, (sample, result)) for each chunk that has an argument.

        All are computed as one graph, since they may share tasks.
        """
        from dask.base import compute
        from dask.delayed import delayed

        if (client := self.client) is None:
            read = delayed(lambda chunk, at: read_chunk(function, chunk, arguments[at]))
            tasks = [read(chunks[at], at) for at in arguments]
            yield from zip(arguments, compute(*tasks, scheduler="threads"), strict=True)
            return
        make_state, run = chunk_task(versions_of([]))
        own = self._computer.own
        [state] = own(client.submit(make_state, pure=False))
        # Each argument is a task of its own, since Dask warns of a graph over 10 MB.
        requests = (cloudpickle.dumps((function, argument)) for argument in arguments.values())
        sent = [own(client.submit(bytes, request, pure=False))[0] for request in requests]
        read = delayed(run, name="dcv-read")
        tasks = [read(state, chunks[at], each) for at, each in zip(arguments, sent, strict=True)]
        started = dict(
            zip(arguments, own(*client.compute(tasks, optimize_graph=False)), strict=True)
        )
        del sent, tasks
        for at, pickled in self._computer.gather(started):
            yield at, self._result_of(pickle.loads(pickled))

    def _result_of(self, answer: Any) -> Any:
        """Return the result in a worker's answer; raise its error, or repeat its warnings."""
        if isinstance(answer, str):
            raise ClusterError(answer)
        warnings, result = answer
        for version in warnings.keys() - self._warned:
            self._warned.add(version)
            warn(warnings[version], RuntimeWarning)
        return result

    def _check_unchanged(self, found: Mapping[int, Any]) -> None:
        for at, sample in found.items():
            if not sample.matches(self._samples.setdefault(at, sample)):
                raise ValueError(
                    "X gave other rows when it was computed again, so they cannot be matched with "
                    f"y. {_REMEDY}"
                )

    def __del__(self) -> None:
        with suppress(Exception):  # a call that failed before its run began has released nothing
            self.release()


def _size(n_bytes: float) -> str:
    from dask.utils import format_bytes

    return str(format_bytes(int(n_bytes)))
