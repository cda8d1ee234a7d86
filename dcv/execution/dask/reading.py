"""The worker's end of reading a chunk of X."""

import pickle
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from scipy import sparse

from dcv.core.arrays import Array, IntArray
from dcv.core.errors import ClusterError
from dcv.core.frames import pd
from dcv.core.rows import count_rows, index_of, sliceable, take_rows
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


class Marks(NamedTuple):
    """Holds a few rows of a chunk in brief, by which to know the chunk again."""

    n_rows: int
    numbers: Array
    """Each marked row has the sum of the sizes of its numbers."""

    @classmethod
    def of(cls, X: Any, start: int, stop: int) -> "Marks":
        stop = min(stop, count_rows(X) or 0)
        places = np.linspace(start, stop - 1, _MARKED_ROWS if stop > start else 0, dtype=np.intp)
        return cls(stop - start, _sizes(take_rows(X, places)) if len(places) else np.empty(0))

    def agree_with(self, other: "Marks") -> bool:
        """Allow for rounding, which may differ between machines."""
        return self.n_rows == other.n_rows and np.allclose(self.numbers, other.numbers, 1e-6, 0)


def _sizes(rows: Any) -> Array:
    if sparse.issparse(rows):
        return np.nan_to_num(np.asarray(abs(rows).sum(axis=1), np.float64).ravel())
    if isinstance(rows, pd.DataFrame | pd.Series):
        numbers = pd.DataFrame(rows).select_dtypes(["number", "bool"], exclude="timedelta")
        rows = numbers.to_numpy(np.float64, na_value=0)
    if not (isinstance(rows, np.ndarray) and rows.dtype.kind in "biuf"):
        return np.zeros(_MARKED_ROWS)
    # The logarithm keeps one large column from hiding the others.
    sizes = np.log1p(np.abs(np.nan_to_num(np.asarray(rows, np.float64))))
    return np.asarray(sizes.reshape(_MARKED_ROWS, -1).sum(axis=1))


def marks_of(X: Any, spans: Mapping[int, IntArray]) -> dict[int, Marks]:
    """Return the marks of the chunks of which X was joined, given where each starts and stops."""
    return {at: Marks.of(X, int(start), int(stop)) for at, (start, stop) in spans.items()}


def read_chunk(function: Callable[[Any, Any], Any], chunk: Any, argument: Any) -> tuple[Marks, Any]:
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
            reading = import_module("dcv.execution.dask.reading")
        except ImportError as error:
            problem = f"cannot run dcv: {error}. Install it there." if error.name else error
            return pickle.dumps(f"{worker} {problem}")
        return reading.answer(chunk, request, versions, worker)

    return make_state, read
