"""Values from JSON and raw arrays. Only the types listed here can be built, so no code runs."""

import datetime
import json
import math
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
from scipy import sparse

from dcv.core.arrays import Array, IntArray
from dcv.store.packing import Packed


def unpack(packed: Packed) -> Any:
    def array(dtype: str, shape: list[int], offset: int) -> Array:
        count = math.prod(shape)
        if not count * np.dtype(dtype).itemsize:
            return np.zeros(shape, dtype)
        return np.frombuffer(packed.content, dtype, count, offset).reshape(shape)

    builders = _BUILDERS | {"array": array}

    def built(node: dict[str, Any]) -> Any:
        return builders[node.pop("$")](**node) if "$" in node else node

    return json.loads(packed.json, object_hook=built)


def _steps(dtype: str, shape: list[int], start: int, step: int) -> Array:
    if not step:
        return np.full(shape, start, dtype)
    stop = start + step * math.prod(shape)
    return np.arange(start, stop, step).astype(dtype, copy=False).reshape(shape)


def _objects(shape: list[int], values: list[Any], codes: IntArray) -> Array:
    return np.fromiter(values, object, len(values))[codes].reshape(shape)


def _records(shape: list[int], fields: dict[str, Array]) -> Array:
    layout = [(name, field.dtype, field.shape[len(shape) :]) for name, field in fields.items()]
    records = np.empty(shape, layout)
    for name, field in fields.items():
        records[name] = field
    return records


def _sparse(shape: list[int], matrix: bool, data: Array, indices: Array, indptr: Array) -> Any:
    rows = (sparse.csr_matrix if matrix else sparse.csr_array)((data, indices, indptr), (*shape,))
    rows.check_format()
    return rows


def _series(index: pd.Index, name: Any, values: Any) -> pd.Series:
    return pd.Series(values, index, values.dtype, name, copy=False)


def _frame(index: pd.Index, columns: pd.Index, values: list[Any]) -> pd.DataFrame:
    rows = pd.RangeIndex(len(index))
    frame = pd.DataFrame({at: _series(rows, None, part) for at, part in enumerate(values)}, rows)
    return frame.set_axis(index).set_axis(columns, axis=1)


def _index(name: Any, values: Any, freq: str | None) -> pd.Index:
    index = pd.Index(values, values.dtype, name=name, tupleize_cols=False)
    if freq:
        with suppress(ValueError):  # a calendar of the user's own, or a name that pandas retired
            index.freq = freq
    return index


def _zoned(utc: Array, zone: str) -> Any:
    instants = pd.DatetimeIndex(utc).tz_localize("UTC")
    with suppress(KeyError, ValueError):  # a zone that is unknown here: the same instants, in UTC
        instants = instants.tz_convert(zone)
    return instants.array


def _column(dtype: str, missing: IntArray, present: Array) -> Any:
    try:
        values = pd.array(present, dtype)
    except (ImportError, NotImplementedError, TypeError):  # the dtype's library is not installed
        values = pd.array(present, object)
    is_present = np.ones(len(present) + len(missing), bool)
    is_present[missing] = False
    return values.take(np.where(is_present, np.cumsum(is_present) - 1, -1), allow_fill=True)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "bytes": lambda text: bytes.fromhex(text),
    "categorical": lambda categories, codes, ordered: pd.Categorical.from_codes(
        codes, categories, ordered
    ),
    "column": _column,
    "complex": lambda text: complex(text),
    "date": lambda text: datetime.date.fromisoformat(text),
    "datetime": lambda text: datetime.datetime.fromisoformat(text),
    "decimal": lambda text: Decimal(text),
    "dict": lambda keys, values: dict(zip(keys, values, strict=True)),
    "element": lambda of: of[0],
    "float": lambda text: float(text),
    "frame": _frame,
    "index": _index,
    "interval": pd.Interval,
    "missing": lambda text: pd.NaT if text == "NaT" else pd.NA,
    "multi_index": lambda names, levels, codes: pd.MultiIndex(levels, codes, names=names),
    "objects": _objects,
    "periods": lambda dtype, ordinals: pd.arrays.PeriodArray(
        ordinals, dtype=pd.api.types.pandas_dtype(dtype)
    ),
    "range_index": pd.RangeIndex,
    "records": _records,
    "scalar": lambda array: array[()],
    "series": _series,
    "sparse": _sparse,
    "steps": _steps,
    "time": lambda text: datetime.time.fromisoformat(text),
    "timedelta": lambda microseconds: datetime.timedelta(microseconds=microseconds),
    "tuple": lambda items: tuple(items),
    "uuid": lambda text: UUID(text),
    "zoned": _zoned,
}
