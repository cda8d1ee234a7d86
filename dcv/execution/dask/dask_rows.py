"""Leaving X where it is, if it is a Dask future, delayed object, array or frame.

The driver learns only its shape and labels. For fits, the chunks are joined on the cluster, and
each batch depends on the joined X as it does on the payloads. A shortcut that needs only sums reads
the chunks one by one instead, so that X may be larger than any machine.

A collection that is not persisted is computed again for each reading, and one that shuffles may
then give its rows in another order. So a few rows of each reading are compared with the first's.
"""

import math
import pickle
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
from contextlib import closing, suppress
from functools import cached_property
from typing import Any

import cloudpickle
import numpy as np
import psutil

from dcv.core.arrays import offsets_of
from dcv.core.errors import ClusterError, warn
from dcv.core.options import RunOptions
from dcv.core.remote import RemoteRows
from dcv.core.rows import sliceable
from dcv.execution.dask.chunk_tasks import (
    Facts,
    check_same_columns,
    chunk_task,
    facts_of,
    marks_of,
    read_chunk,
)
from dcv.execution.dask.cluster import named_or_active_client
from dcv.execution.dask.external import ExternalClusterHandle
from dcv.execution.dask.monitor import in_background
from dcv.execution.dask.tasks import AdaptiveDemand, code_loader
from dcv.execution.environment import versions_of
from dcv.execution.settings import Settings
from dcv.fitting.batch import inside_fit

# A worker holds X, a fit's training rows, and the copy of them that most estimators make.
_COPIES = 3
_PATIENCE = 0.25
_KINDS = {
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
    """Return X, or its stand-in if it is to stay where it is, and the others' real values."""
    if isinstance(X, list) and X and _is_dask(X[0]):
        raise TypeError(
            "X is a list of Dask objects. Join them with dask.array.from_delayed and "
            "dask.array.concatenate, or with dask.dataframe.from_delayed."
        )
    if inside_fit.get() or not any(map(_is_dask, (X, *others))):
        return X, list(others)
    source = _Source(_client_for([X, *others], options), Settings.read())
    try:
        _refuse_shuffles([X, *others])
        started, *others = source.start_delayed([X, *others])
        others = [source.fetch(part) if _is_dask(part) else part for part in others]
        X = started if source.given is None else X
        rows = DaskRows(X, source, None if started is X else started) if _is_dask(X) else None
        if rows is not None and (source.given is not None or rows.too_large()):
            return rows, others
        X = X if rows is None else rows.computed()
    except BaseException:
        source.close()
        raise
    source.close()
    return X, others


def _is_dask(value: Any, *modules: str) -> bool:
    """Dask's modules are slow to import, and none of their objects can exist without them."""
    loaded = ((sys.modules.get(name), _KINDS[name]) for name in modules or _KINDS)
    return any(isinstance(value, getattr(m, kind)) for m, kinds in loaded if m for kind in kinds)


def _refuse_shuffles(parts: Sequence[Any]) -> None:
    """Dask's shuffles on disk and between workers have a barrier task, and keep no order."""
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
        return named_or_active_client(options)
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


class _Source:
    """Computes Dask objects on the cluster that is ``given``, or else in this process's threads."""

    def __init__(self, given: Any, settings: Settings) -> None:
        self.given, self.settings = given, settings

    @cached_property
    def handle(self) -> ExternalClusterHandle:
        return ExternalClusterHandle(self.given, self.settings.wait)

    def close(self) -> None:
        if handle := vars(self).pop("handle", None):
            handle.leave()

    def start(self, value: Any) -> Any:
        """Return the future of a Dask object as one piece."""
        return value if _is_dask(value, "distributed") else self.handle.client.compute(value)

    def start_delayed(self, parts: Sequence[Any]) -> list[Any]:
        """Compute the delayed objects as one graph, so that a loader that they share runs once."""
        from dask.base import compute

        delayed = {at: part for at, part in enumerate(parts) if _is_dask(part, "dask.delayed")}
        if self.given is None:
            started = compute(*delayed.values(), scheduler="threads")
        else:
            started = self.handle.client.compute(list(delayed.values())) if delayed else []
        return list((dict(enumerate(parts)) | dict(zip(delayed, started, strict=True))).values())

    def fetch(self, value: Any) -> Any:
        if self.given is None:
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
                monitor.update()
                for done in futures.wait(pending, _PATIENCE, futures.FIRST_COMPLETED).done:
                    yield pending.pop(done), done.result()
        except KilledWorker as error:
            raise ClusterError(
                "Workers died while they computed or read X. They may have too little memory for "
                "it; use smaller chunks, or see their logs."
            ) from error
        except futures.CancelledError as error:
            raise lost_rows() from error
        finally:
            for unfinished in pending:
                unfinished.cancel()

    def memory(self) -> float:
        """Return the memory of the smallest worker, or of this machine if there is no cluster."""
        if self.given is None:
            return float(psutil.virtual_memory().total)
        monitor = self.handle.monitor
        with closing(AdaptiveDemand(self.handle.client, uuid.uuid4().hex)) as demand:
            while not monitor.has_had_workers:  # an adaptive cluster starts one only for a task
                demand.show(seconds=1, n_fits=1, slots=1)
                time.sleep(_PATIENCE)
                monitor.update()
        return monitor.least_memory


def lost_rows() -> ClusterError:
    return ClusterError(
        "The data is no longer on the cluster: its future was cancelled, or it was scattered to a "
        "worker that has gone. Put it there again; what a task computes survives its worker."
    )


class DaskRows(RemoteRows):
    """This is the ``RemoteRows`` of a Dask object."""

    def __init__(self, X: Any, source: _Source, joined: Any = None) -> None:
        self._X, self._source, self._joined = X, source, joined
        self._marks: dict[int, Any] = {}
        self._warned: set[str] = set()
        self._fetched = None
        facts = self._known_facts() or self._surveyed_facts()
        check_same_columns(facts)
        self.offsets = offsets_of([each.shape[0] for each in facts])
        first = max(facts, key=lambda each: each.shape[0] > 0)
        self.shape = (int(self.offsets[-1]), *first.shape[1:])
        self.nbytes = sum(each.nbytes for each in facts)
        if first.index is not None:
            self.index = first.index[:0].append([each.index for each in facts])
        if first.dtypes is not None:
            self.dtypes, self.columns = first.dtypes, first.dtypes.index

    @property
    def client(self) -> Any:
        """This is the client of the cluster that has the rows, or None."""
        return None if self._source.given is None else self._source.handle.client

    def too_large(self) -> str | None:
        if self.n_chunks == 1:
            return None
        limit = self._source.settings.largest_join or self._source.memory() / _COPIES
        if self.nbytes <= limit:
            return None
        where = "this machine" if self._source.given is None else "the smallest worker"
        basis = "dcv.largest-join"
        basis = basis if self._source.settings.largest_join else f"a third of {where}'s memory"
        return f"X takes {_size(self.nbytes)}, and the limit is {_size(limit)} ({basis})"

    def joined(self) -> Any:
        """Return the future of all the rows in one piece, once they are known to be unchanged."""
        if self._joined is None:
            joined = self._source.start(self._X)
            if joined is not self._X:  # a future cannot have changed
                [(_, (_, marks))] = self._read([joined], marks_of, {0: self.offsets})
                self._check_unchanged(marks)
            self._joined = joined
        return self._joined

    def computed(self) -> Any:
        X = sliceable(self._source.fetch(self._X if self._joined is None else self._joined))
        self._check_unchanged(marks_of(X, self.offsets))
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
        for at, (marks, result) in self._read(self._chunks(), function, arguments):
            self._check_unchanged({at: marks})
            yield at, result

    def release(self) -> None:
        self._joined = None
        self._source.close()

    def _chunks(self) -> list[Any]:
        X = self._X
        if _is_dask(X, "dask.array"):
            rows = X.rechunk(dict.fromkeys(range(1, X.ndim), -1))
            # One layer has nothing to fuse, and Dask 2025.1 would lose a persisted array's futures.
            return list(rows.to_delayed(optimize_graph=len(rows.dask.layers) > 1).ravel())
        if _is_dask(X, "dask.dataframe"):
            return list(X.to_delayed())
        return [X if self._source.given is None else self.joined()]

    def _known_facts(self) -> list[Facts] | None:
        """A dense array with known chunks need not be read."""
        X = self._X
        is_known = _is_dask(X, "dask.array") and X.ndim and not math.isnan(X.size)
        if not (is_known and type(X._meta) is np.ndarray):
            return None
        row_bytes = X.itemsize * math.prod(X.shape[1:])
        return [Facts((rows, *X.shape[1:]), rows * row_bytes) for rows in X.chunks[0]]

    def _surveyed_facts(self) -> list[Facts]:
        found = dict(self.map(facts_of, dict.fromkeys(range(len(self._chunks())))))
        return [found[at] for at in range(len(found))]

    def _read(
        self, chunks: list[Any], function: Callable[[Any, Any], Any], arguments: Mapping[int, Any]
    ) -> Iterator[tuple[int, tuple[Any, Any]]]:
        """Yield each chunk's marks and result. They are one graph, as they may share tasks."""
        from dask.base import compute
        from dask.delayed import delayed

        if (client := self.client) is None:
            read = delayed(lambda chunk, at: read_chunk(function, chunk, arguments[at]))
            tasks = [read(chunks[at], at) for at in arguments]
            yield from zip(arguments, compute(*tasks, scheduler="threads"), strict=True)
            return
        make_state, run = chunk_task(code_loader(), versions_of([]))
        state = client.submit(make_state, pure=False)
        # Each argument is a task of its own, since Dask warns of a graph over 10 MB.
        requests = (cloudpickle.dumps((function, argument)) for argument in arguments.values())
        sent = [client.submit(bytes, request, pure=False) for request in requests]
        read = delayed(run, name="dcv-read")
        tasks = [read(state, chunks[at], each) for at, each in zip(arguments, sent, strict=True)]
        started = dict(zip(arguments, client.compute(tasks, optimize_graph=False), strict=True))
        del sent, tasks
        for at, pickled in self._source.gather(started):
            yield at, self._opened(pickle.loads(pickled))

    def _opened(self, answer: Any) -> Any:
        if isinstance(answer, str):
            raise ClusterError(answer)
        warnings, result = answer
        for version in warnings.keys() - self._warned:
            self._warned.add(version)
            warn(warnings[version], RuntimeWarning)
        return result

    def _check_unchanged(self, found: Mapping[int, Any]) -> None:
        for at, marks in found.items():
            if not marks.agree_with(self._marks.setdefault(at, marks)):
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
