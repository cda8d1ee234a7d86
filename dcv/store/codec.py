"""Turn values into JSON and raw arrays, and back, as docs/reference/store-format.md describes.

A value that JSON lacks becomes an object with its fields, and a tag under ``"$"``. The tag picks
one of ``_BUILDERS``, and nothing else can be built, so reading a store runs none of its content.
"""

import datetime
import json
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
from scipy import sparse

from dcv.core.arrays import Array, IntArray
from dcv.core.optional_pandas import pd
from dcv.core.rows import values_of

_ALIGNMENT = 16
_STORED_AS_TEXT: dict[type, tuple[str, Callable[[Any], str]]] = {
    bytes: ("bytes", bytes.hex),
    complex: ("complex", repr),
    float: ("float", repr),
    Decimal: ("decimal", str),
    UUID: ("uuid", str),
    datetime.date: ("date", datetime.date.isoformat),
    datetime.datetime: ("datetime", datetime.datetime.isoformat),
    datetime.time: ("time", datetime.time.isoformat),
    type(pd.NA): ("missing", str),
    type(pd.NaT): ("missing", str),
}


@dataclass(frozen=True, eq=False)
class Packed:
    """A value as JSON, and the bytes of the arrays to which the JSON points."""

    json: str
    content: bytearray
    lost: tuple[str, ...] = ()
    """Names of the types whose values could be kept only as text or as a base type."""


def pack(value: Any) -> Packed:
    packer = _Packer()
    text = json.dumps(packer.node(value), allow_nan=False, separators=(",", ":"))
    return Packed(text, packer.content, tuple(packer.lost))


class _Packer:
    """Converts one value, and gathers the bytes of its arrays in ``content``."""

    def __init__(self) -> None:
        self.content = bytearray()
        self.lost: dict[str, None] = {}

    def node(self, value: Any) -> Any:
        """Return the JSON-compatible form of a value."""
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind is list:
            return [self.node(item) for item in value]
        if kind is dict and all(type(key) is str and key != "$" for key in value):
            return {key: self.node(item) for key, item in value.items()}
        if kind in _STORED_AS_TEXT:
            return {"$": _STORED_AS_TEXT[kind][0], "text": _STORED_AS_TEXT[kind][1](value)}
        if isinstance(value, np.ndarray):
            return self._array(np.asarray(value))
        if tagged := _tag_basic(value) or _tag_pandas_scalar(value) or _tag_table(value):
            return self._tagged_node(*tagged)
        return self._lossy(value)

    def _tagged_node(self, tag: str, fields: dict[str, Any]) -> dict[str, Any]:
        return {"$": tag, **{name: self.node(field) for name, field in fields.items()}}

    def _lossy(self, value: Any) -> Any:
        """Keep a value of an unknown type as its plain base type or as text, and note the loss."""
        self.lost[type(value).__name__] = None
        if isinstance(value, str):
            return str.__str__(value)
        bases: tuple[Any, ...] = int, float, tuple, list, dict
        for base in bases:
            if isinstance(value, base):
                return self.node(base(value))
        return getattr(value, "__name__", None) or repr(value)

    def _array(self, array: Array) -> Any:
        shape = list(array.shape)
        if array.dtype.names:
            fields = {name: array[name] for name in array.dtype.names}
            return self._tagged_node("records", {"shape": shape, "fields": fields})
        if array.dtype.kind in "OT":
            return self._tagged_node(
                "objects", {"shape": shape, **_dictionary_encoded(array.ravel().tolist())}
            )
        head = {"dtype": array.dtype.str, "shape": shape}
        flat = np.ascontiguousarray(array).reshape(-1)
        if (step := _step_of(flat)) is not None:
            return {"$": "steps", **head, "start": int(flat[0]), "step": step}
        self.content += bytes(-len(self.content) % _ALIGNMENT)
        offset = len(self.content)
        self.content += flat.view(np.uint8).data
        return {"$": "array", **head, "offset": offset}


def _step_of(flat: Array) -> int | None:
    """Return the step of evenly spaced integers, as most arrays of splits are, or else None."""
    if flat.dtype.kind != "i" or len(flat) < 2:
        return None
    first, last = int(flat[0]), int(flat[-1])
    step = int(flat[1]) - first
    if last - first != step * (len(flat) - 1) or max(abs(first), abs(last)) > 2**61:
        return None
    return step if np.array_equal(flat, first + step * np.arange(len(flat))) else None


def _dictionary_encoded(items: list[Any]) -> dict[str, Any]:
    """Store each distinct text once. Other objects are listed in full, since 1 equals True."""
    if set(map(type, items)) - {str, type(None)}:
        return {"values": items, "codes": np.arange(len(items))}
    codes = {item: code for code, item in enumerate(dict.fromkeys(items))}
    narrow = np.min_scalar_type(len(codes))
    return {"values": list(codes), "codes": np.fromiter(map(codes.get, items), narrow, len(items))}


_Tagged = tuple[str, dict[str, Any]] | None
"""A value's tag and fields, or None if the value is not of the kinds that the function takes."""


def _tag_basic(value: Any) -> _Tagged:
    if type(value) is tuple:
        return "tuple", {"items": list(value)}
    if type(value) is dict:
        return "dict", {"keys": list(value), "values": list(value.values())}
    if type(value) is datetime.timedelta:
        return "timedelta", {"microseconds": value // datetime.timedelta(microseconds=1)}
    if isinstance(value, np.generic):
        return "scalar", {"array": np.asarray(value)}
    if sparse.issparse(value):
        rows = value.tocsr()
        parts = {"data": rows.data, "indices": rows.indices, "indptr": rows.indptr}
        return "sparse", {"shape": list(rows.shape), "matrix": sparse.isspmatrix(value), **parts}
    return None


def _tag_pandas_scalar(value: Any) -> _Tagged:
    if isinstance(value, pd.Timestamp | pd.Timedelta | pd.Period):
        return "element", {"of": pd.Index([value])}
    if isinstance(value, pd.Interval):
        return "interval", {"left": value.left, "right": value.right, "closed": value.closed}
    return None


def _tag_table(value: Any) -> _Tagged:
    if isinstance(value, pd.DataFrame):
        values = [values_of(column) for _, column in value.items()]
        return "frame", {"index": value.index, "columns": value.columns, "values": values}
    if isinstance(value, pd.Series):
        return "series", {"index": value.index, "name": value.name, "values": values_of(value)}
    if isinstance(value, pd.Index):
        return _tag_index(value)
    return _tag_column(value) if isinstance(value, pd.api.extensions.ExtensionArray) else None


def _tag_index(index: pd.Index) -> _Tagged:
    if isinstance(index, pd.RangeIndex):
        bounds = {"start": index.start, "stop": index.stop, "step": index.step}
        return "range_index", {"name": index.name, **bounds}
    if isinstance(index, pd.MultiIndex):
        parts = {"levels": list(index.levels), "codes": list(index.codes)}
        return "multi_index", {"names": list(index.names), **parts}
    is_regular = isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex)
    freq = index.freqstr if is_regular else None
    return "index", {"name": index.name, "values": values_of(index), "freq": freq}


def _tag_column(array: Any) -> _Tagged:
    """Describe one of pandas' extension arrays."""
    if isinstance(array, pd.Categorical):
        parts = {"categories": array.categories, "codes": array.codes, "ordered": array.ordered}
        return "categorical", parts
    if isinstance(array, pd.arrays.DatetimeArray) and array.tz is not None:
        return "zoned", {"utc": np.asarray(array.tz_convert(None)), "zone": str(array.tz)}
    if isinstance(array, pd.arrays.PeriodArray):
        return "periods", {"dtype": str(array.dtype), "ordinals": array.asi8}
    missing = np.asarray(array.isna())
    present = np.asarray(array[~missing])
    is_arrow_text = isinstance(array.dtype, pd.ArrowDtype) and str(array.dtype) == "string[pyarrow]"
    dtype = "utf8[pyarrow]" if is_arrow_text else str(array.dtype)
    return "column", {"dtype": dtype, "missing": np.flatnonzero(missing), "present": present}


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


def _build_steps(dtype: str, shape: list[int], start: int, step: int) -> Array:
    if not step:
        return np.full(shape, start, dtype)
    stop = start + step * math.prod(shape)
    return np.arange(start, stop, step).astype(dtype, copy=False).reshape(shape)


def _build_objects(shape: list[int], values: list[Any], codes: IntArray) -> Array:
    return np.fromiter(values, object, len(values))[codes].reshape(shape)


def _build_records(shape: list[int], fields: dict[str, Array]) -> Array:
    layout = [(name, field.dtype, field.shape[len(shape) :]) for name, field in fields.items()]
    records = np.empty(shape, layout)
    for name, field in fields.items():
        records[name] = field
    return records


def _build_sparse(
    shape: list[int], matrix: bool, data: Array, indices: Array, indptr: Array
) -> Any:
    rows = (sparse.csr_matrix if matrix else sparse.csr_array)((data, indices, indptr), (*shape,))
    rows.check_format()
    return rows


def _build_series(index: pd.Index, name: Any, values: Any) -> pd.Series:
    return pd.Series(values, index, values.dtype, name, copy=False)


def _build_frame(index: pd.Index, columns: pd.Index, values: list[Any]) -> pd.DataFrame:
    rows = pd.RangeIndex(len(index))
    frame = pd.DataFrame(
        {at: _build_series(rows, None, part) for at, part in enumerate(values)}, rows
    )
    return frame.set_axis(index).set_axis(columns, axis=1)


def _build_index(name: Any, values: Any, freq: str | None) -> pd.Index:
    index = pd.Index(values, values.dtype, name=name, tupleize_cols=False)
    if freq:
        with suppress(ValueError):  # a calendar of the user's own, or a name that pandas retired
            index.freq = freq
    return index


def _build_zoned(utc: Array, zone: str) -> Any:
    instants = pd.DatetimeIndex(utc).tz_localize("UTC")
    with suppress(KeyError, ValueError):  # a zone that is unknown here: the same instants, in UTC
        instants = instants.tz_convert(zone)
    return instants.array


def _build_column(dtype: str, missing: IntArray, present: Array) -> Any:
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
    "column": _build_column,
    "complex": lambda text: complex(text),
    "date": lambda text: datetime.date.fromisoformat(text),
    "datetime": lambda text: datetime.datetime.fromisoformat(text),
    "decimal": lambda text: Decimal(text),
    "dict": lambda keys, values: dict(zip(keys, values, strict=True)),
    "element": lambda of: of[0],
    "float": lambda text: float(text),
    "frame": _build_frame,
    "index": _build_index,
    "interval": pd.Interval,
    "missing": lambda text: pd.NaT if text == "NaT" else pd.NA,
    "multi_index": lambda names, levels, codes: pd.MultiIndex(levels, codes, names=names),
    "objects": _build_objects,
    "periods": lambda dtype, ordinals: pd.arrays.PeriodArray(
        ordinals, dtype=pd.api.types.pandas_dtype(dtype)
    ),
    "range_index": pd.RangeIndex,
    "records": _build_records,
    "scalar": lambda array: array[()],
    "series": _build_series,
    "sparse": _build_sparse,
    "steps": _build_steps,
    "time": lambda text: datetime.time.fromisoformat(text),
    "timedelta": lambda microseconds: datetime.timedelta(microseconds=microseconds),
    "tuple": lambda items: tuple(items),
    "uuid": lambda text: UUID(text),
    "zoned": _build_zoned,
}
