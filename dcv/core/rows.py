"""Counts and selects the rows of anything that an estimator takes."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from dcv.core.arrays import Array, IntArray
from dcv.core.optional_pandas import pd
from dcv.core.remote import RemoteRows, per_row
from dcv.core.sklearn_private import safe_indexing


def count_rows(data: Any) -> int | None:
    """Return the number of rows, or None for something that has no rows."""
    if isinstance(data, type) or hasattr(data, "fit"):
        return None
    shape = getattr(data, "shape", None)
    if isinstance(shape, Sequence):
        return int(shape[0]) if len(shape) else None
    if isinstance(data, str | bytes | dict | set):
        return None
    if hasattr(data, "__len__"):
        return len(data)
    return count_rows(np.asarray(data)) if hasattr(data, "__array__") else None


def is_lazy(data: Any) -> bool:
    """Tell whether this is a Dask collection, delayed object or future."""
    is_future = type(data).__module__.startswith("distributed.") and hasattr(data, "result")
    return is_future or hasattr(data, "__dask_graph__")


def sliceable(data: Any) -> Any:
    """Return the same rows in a form that can be indexed by position. Lazy data is computed."""
    if is_lazy(data):
        data = data.compute() if hasattr(data, "__dask_graph__") else data.result()
    if sparse.issparse(data):
        return data.tocsr()
    if hasattr(data, "__array__") and not (hasattr(data, "__getitem__") or hasattr(data, "iloc")):
        return np.asarray(data)
    return data


def take_rows(data: Any, rows: IntArray) -> Any:
    """Return a copy of the rows at these positions, which the receiver may write to."""
    if data is None:
        return None
    if type(data) is np.ndarray:
        # take is the quicker, but would first copy the whole of any other layout.
        return data.take(rows, axis=0) if data.flags.c_contiguous else data[rows]
    if isinstance(data, pd.DataFrame | pd.Series):
        taken = data.take(rows)
        # pandas answers a request for every row with a view.
        return taken.copy() if len(rows) == len(data) else taken
    return safe_indexing(data, rows)


def take_columns(data: Any, columns: IntArray) -> Any:
    return safe_indexing(data, columns, axis=1)


def own_copy(data: Any) -> Any:
    """Return a copy of all the rows, which the receiver may write to."""
    if isinstance(data, np.ndarray):
        return data.copy(order="K")
    if type(data) is dict:  # the parts of a combined result
        return {name: own_copy(part) for name, part in data.items()}
    if isinstance(data, Mapping):  # a copy of it would share its arrays
        return take_rows(data, np.arange(count_rows(data) or 0))
    return data.copy() if hasattr(data, "copy") else copy.copy(data)


def dense(data: Any) -> Array:
    """Return any table, sparse matrix or sequence as a NumPy array."""
    try:
        return np.asarray(data.toarray() if sparse.issparse(data) else data)
    except TypeError:
        if not is_arrow_table(data):
            raise
    return np.asarray(data.to_pandas())  # Arrow cannot put a date beside a number


def is_arrow_table(data: Any) -> bool:
    return type(data).__module__.startswith("pyarrow.") and hasattr(data, "column_names")


def column_labels(data: Any) -> Any:
    """Return a table's labels of columns in its own form, such as a pandas index, or else None."""
    # The columns of an Arrow table are its values.
    return data.column_names if is_arrow_table(data) else getattr(data, "columns", None)


def names_of_columns(data: Any) -> list[Any] | None:
    return None if (labels := column_labels(data)) is None else list(labels)


def row_hashes(data: Any) -> Array:
    """Return a hash of each row's content, shape (n_rows,). Objects are hashed by their repr."""
    if isinstance(data, RemoteRows):
        return per_row(data, row_hashes)
    if sparse.issparse(data):
        return np.asarray(data @ np.random.default_rng(0).random(data.shape[1]))
    n_rows = count_rows(data) or 0
    data = data.to_pandas() if is_arrow_table(data) else data
    if isinstance(data, Mapping):
        columns = [row_hashes(part) for part in data.values()]
    elif isinstance(data, pd.DataFrame):
        columns = [column for _, column in data.items()]
    elif isinstance(data, list | tuple):  # an array of texts would pad each to the longest
        columns = [pd.Series(data, dtype=object)]
    elif (values := dense(data)).dtype.names:
        columns = [row_hashes(values[name]) for name in values.dtype.names]
    else:
        columns = list(values.reshape(n_rows, -1).T) if values.ndim else []
    hashes = np.zeros(n_rows, np.uint64)
    for column in map(pd.Series, columns):
        readable = column.map(repr) if column.dtype == object else column
        own = pd.util.hash_pandas_object(readable, index=False).to_numpy()
        hashes = hashes * np.uint64(1_000_003) ^ own
    return hashes


def values_of(column: Any) -> Any:
    """Return a pandas column's values, as a NumPy array unless it has an extension dtype."""
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def index_of(data: Any) -> pd.Index | None:
    """Return the row labels of a pandas object, here or on a cluster, or else None."""
    return data.index if isinstance(data, pd.DataFrame | pd.Series | RemoteRows) else None
