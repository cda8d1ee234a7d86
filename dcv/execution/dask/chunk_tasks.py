"""The worker's end of reading a chunk of X."""

import pickle
import zlib
from collections.abc import Callable, Sequence
from datetime import date
from itertools import pairwise
from numbers import Real
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from scipy import sparse

from dcv.core.arrays import Array, IntArray
from dcv.core.errors import ClusterError
from dcv.core.optional_pandas import pd
from dcv.core.rows import count_rows, index_of, is_lazy, sliceable, take_rows
from dcv.execution.environment import differences

_MARKED_ROWS = 16


class Facts(NamedTuple):
    """Holds what the driver knows of one chunk."""

    shape: tuple[int, ...]
    nbytes: int
    index: Any = None
    dtypes: Any = None


def facts_of(chunk: Any, _: None) -> Facts:
    from dask.sizeof import sizeof

    if (n_rows := count_rows(chunk)) is None:
        raise TypeError(
            "X must compute to an array, a data frame or a list with one entry per sample; "
            f"got {type(chunk).__name__}."
        )
    dtypes = chunk.dtypes if isinstance(chunk, pd.DataFrame) else None
    return Facts(tuple(getattr(chunk, "shape", (n_rows,))), sizeof(chunk), index_of(chunk), dtypes)


def check_same_columns(facts: Sequence[Facts]) -> None:
    """Sums over chunks match columns by position, where Dask would join them by name."""
    described = (
        list(zip(each.dtypes.index, each.dtypes == np.float32, strict=True))
        for each in facts
        if each.shape[0] and each.dtypes is not None
    )
    if any(ours != theirs for ours, theirs in pairwise(described)):
        raise ValueError(
            "The partitions of X differ in their columns, in the order of those, or in which are "
            "float32. Make them alike: X.map_partitions(lambda part: part[names].astype(types))."
        )


class Marks(NamedTuple):
    """Holds a few rows of a chunk in brief, by which to know the chunk again."""

    n_rows: int
    numbers: Array
    """Each marked row has a weighted sum of its values."""

    @classmethod
    def of(cls, X: Any, start: int, stop: int) -> "Marks":
        stop = min(stop, count_rows(X) or 0)
        places = np.linspace(start, stop - 1, _MARKED_ROWS if stop > start else 0, dtype=np.intp)
        numbers = _weighted_sums(take_rows(X, places)) if len(places) else np.empty(0)
        return cls(stop - start, numbers)

    def agree_with(self, other: "Marks") -> bool:
        """Allow for rounding, which may differ between machines."""
        if self.n_rows != other.n_rows or not self.n_rows:
            return self.n_rows == other.n_rows
        return np.allclose(self.numbers, other.numbers, 1e-12, 1e-3 * np.ptp(other.numbers))


def _weighted_sums(rows: Any) -> Array:
    """The result depends on the values alone, since joining chunks may change their types."""
    if not sparse.issparse(rows):
        rows = np.asarray(rows) if hasattr(rows, "shape") else np.fromiter(rows, object)
        if rows.dtype.kind not in "biuf":
            rows = np.vectorize(_as_number, [float])(rows.astype(object))
        rows = rows.reshape(_MARKED_ROWS, -1)
    matrix = sparse.csr_array(rows.real.astype(np.float64))
    # The logarithm in arcsinh keeps one large column from hiding the others.
    matrix.data = np.arcsinh(np.nan_to_num(matrix.data))
    return np.asarray(matrix @ np.random.default_rng(0).uniform(1, 2, matrix.shape[1]))


def _as_number(value: Any) -> float:
    if isinstance(value, Real | np.bool_):
        return float(value)
    if isinstance(value, list | tuple | dict):
        return sum(map(_as_number, value.values() if isinstance(value, dict) else value))
    is_readable = isinstance(value, str | bytes | date) and value == value  # NaT is a date
    return zlib.crc32(ascii(str(value)).encode()) / 2**32 if is_readable else 0


def marks_of(X: Any, offsets: IntArray) -> dict[int, Marks]:
    """Return the marks of the chunks of which X was joined, given where each starts."""
    spans = pairwise([*offsets[:-1].tolist(), count_rows(X) or 0])
    return {at: Marks.of(X, *span) for at, span in enumerate(spans)}


def read_chunk(function: Callable[[Any, Any], Any], chunk: Any, argument: Any) -> tuple[Marks, Any]:
    if is_lazy(chunk):  # computing it inside a task could wait for ever for a free thread
        raise TypeError(
            f"X computes to a Dask {type(chunk).__name__}, not to rows. Pass that object itself."
        )
    chunk = sliceable(chunk)
    return Marks.of(chunk, 0, count_rows(chunk) or 0), function(chunk, argument)


def answer(chunk: Any, request: bytes, versions: dict[str, str], worker: str) -> bytes:
    """Return the pickled result with any warnings of versions, or else why there is none."""
    try:
        warnings = dict(differences(versions, worker))
    except ClusterError as error:
        return pickle.dumps(str(error))
    function, argument = pickle.loads(request)
    return bytes(cloudpickle.dumps((warnings, read_chunk(function, chunk, argument))))


def chunk_task(
    load: Callable[[], Any], versions: dict[str, str]
) -> tuple[Callable[[], Any], Callable[[Any, Any, bytes], bytes]]:
    """Return the function of the task that carries dcv's code, and that of each chunk's task.

    As closures they are pickled by value, so the scheduler and the workers need no dcv.
    """

    def make_state() -> Any:
        from types import SimpleNamespace

        return SimpleNamespace(load=load, leases={})

    def read(state: Any, chunk: Any, request: bytes) -> Any:
        import pickle
        from importlib import import_module

        worker = f"Worker {import_module('distributed').get_worker().address}"
        try:
            if worker not in state.leases:  # Dask copies the state from one worker to another
                state.leases[worker] = state.load()
            reading = import_module("dcv.execution.dask.chunk_tasks")
        except ImportError as error:
            problem = f"cannot run dcv: {error}. Install it there." if error.name else error
            return pickle.dumps(f"{worker} {problem}")
        return reading.answer(chunk, request, versions, worker)

    return make_state, read
