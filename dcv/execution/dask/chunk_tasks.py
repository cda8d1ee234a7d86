"""What a task computes from one chunk of an X that is a Dask object.

It applies a function to the chunk, and returns the result with a ``ChunkSample``, by which the
driver (dask_rows.py) notices if the chunk has other rows than when it was last computed.
"""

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
from dcv.execution.environment import version_warnings

_SAMPLED_ROWS = 16


class ChunkInfo(NamedTuple):
    """What the driver knows of one chunk. ``index`` and ``dtypes`` are for pandas only."""

    shape: tuple[int, ...]
    nbytes: int
    index: Any = None
    dtypes: Any = None


def describe_chunk(chunk: Any, _: None) -> ChunkInfo:
    """Return a chunk's ``ChunkInfo``. The second argument is that of ``RemoteRows.map``."""
    from dask.sizeof import sizeof

    if (n_rows := count_rows(chunk)) is None:
        raise TypeError(
            "X must compute to an array, a data frame or a list with one entry per sample; "
            f"got {type(chunk).__name__}."
        )
    dtypes = chunk.dtypes if isinstance(chunk, pd.DataFrame) else None
    return ChunkInfo(
        tuple(getattr(chunk, "shape", (n_rows,))), sizeof(chunk), index_of(chunk), dtypes
    )


def check_same_columns(chunks: Sequence[ChunkInfo]) -> None:
    """Raise if the chunks' columns differ: sums over chunks match them by position."""
    described = (
        list(zip(each.dtypes.index, each.dtypes == np.float32, strict=True))
        for each in chunks
        if each.shape[0] and each.dtypes is not None
    )
    if any(ours != theirs for ours, theirs in pairwise(described)):
        raise ValueError(
            "The partitions of X differ in their columns, in the order of those, or in which are "
            "float32. Make them alike: X.map_partitions(lambda part: part[names].astype(types))."
        )


class ChunkSample(NamedTuple):
    """A summary of a few evenly spaced rows of a chunk."""

    n_rows: int
    sums: Array
    """A weighted sum of each sampled row's values, shape (16,); empty if there are no rows."""

    @classmethod
    def of(cls, X: Any, start: int, stop: int) -> "ChunkSample":
        """Sample the rows of X from ``start`` up to ``stop``."""
        stop = min(stop, count_rows(X) or 0)
        places = np.linspace(start, stop - 1, _SAMPLED_ROWS if stop > start else 0, dtype=np.intp)
        sums = _weighted_sums(take_rows(X, places)) if len(places) else np.empty(0)
        return cls(stop - start, sums)

    def matches(self, other: "ChunkSample") -> bool:
        """Return whether the rows are the same, up to rounding, which differs between machines."""
        if self.n_rows != other.n_rows or not self.n_rows:
            return self.n_rows == other.n_rows
        return np.allclose(self.sums, other.sums, 1e-12, 1e-3 * np.ptp(other.sums))


def _weighted_sums(rows: Any) -> Array:
    """Return a number for each row that does not depend on dtypes, which a join may change."""
    if not sparse.issparse(rows):
        rows = np.asarray(rows) if hasattr(rows, "shape") else np.fromiter(rows, object)
        if rows.dtype.kind not in "biuf":
            rows = np.vectorize(_as_number, [float])(rows.astype(object))
        rows = rows.reshape(_SAMPLED_ROWS, -1)
    matrix = sparse.csr_array(rows.real.astype(np.float64))
    # The logarithm in arcsinh keeps one large column from hiding the others.
    matrix.data = np.arcsinh(np.nan_to_num(matrix.data))
    return np.asarray(matrix @ np.random.default_rng(0).uniform(1, 2, matrix.shape[1]))


def _as_number(value: Any) -> float:
    """Map any cell to a number: itself, the sum of its items, or a checksum of its text."""
    if isinstance(value, Real | np.bool_):
        return float(value)
    if isinstance(value, list | tuple | dict):
        return sum(map(_as_number, value.values() if isinstance(value, dict) else value))
    is_readable = isinstance(value, str | bytes | date) and value == value  # NaT is a date
    return zlib.crc32(ascii(str(value)).encode()) / 2**32 if is_readable else 0


def sample_chunks(X: Any, offsets: IntArray) -> dict[int, ChunkSample]:
    """Return a sample of each chunk of which X was joined, given where each starts."""
    spans = pairwise([*offsets[:-1].tolist(), count_rows(X) or 0])
    return {at: ChunkSample.of(X, *span) for at, span in enumerate(spans)}


def read_chunk(
    function: Callable[[Any, Any], Any], chunk: Any, argument: Any
) -> tuple[ChunkSample, Any]:
    """Return the chunk's sample, and ``function(chunk, argument)``."""
    if is_lazy(chunk):  # computing it inside a task could wait for ever for a free thread
        raise TypeError(
            f"X computes to a Dask {type(chunk).__name__}, not to rows. Pass that object itself."
        )
    chunk = sliceable(chunk)
    return ChunkSample.of(chunk, 0, count_rows(chunk) or 0), function(chunk, argument)


def answer(chunk: Any, request: bytes, versions: dict[str, str], worker: str) -> bytes:
    """Return, pickled, (version warnings, result of ``read_chunk``), or an error message."""
    try:
        warnings = dict(version_warnings(versions, worker))
    except ClusterError as error:
        return pickle.dumps(str(error))
    function, argument = pickle.loads(request)
    return bytes(cloudpickle.dumps((warnings, read_chunk(function, chunk, argument))))
