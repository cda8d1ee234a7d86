"""What a value consists of, for its fingerprint: all that can change a fit, and no caches."""

import copyreg
import logging
from collections.abc import Callable
from functools import cached_property
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dcv.core.arrays import Array
from dcv.store import code
from dcv.store.libraries import release_of


def parts_of(value: Any) -> Any:
    """Simpler values that, with its type, determine this one."""
    if type(value) in _BY_TYPE:
        return _BY_TYPE[type(value)](value)
    if isinstance(value, type):
        return code.class_parts(value)
    if isinstance(value, ModuleType):
        return code.module_parts(value)
    if isinstance(value, pd.Index):
        return _index_parts(value)
    if isinstance(value, pd.api.extensions.ExtensionArray):
        return _extension_parts(value)
    if sparse.issparse(value) and value.format == "csr":
        return value.shape, value.data, value.indices, value.indptr
    return _reduced(value)


def _reduced(value: Any) -> Any:
    """What pickle would keep of an object. Nothing is pickled, since its bytes are not stable."""
    reducer: Any = copyreg.dispatch_table.get(type(value))
    reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return code.global_parts(value, reduced)
    if hasattr(value, "py_func"):  # a function compiled just in time is pickled under a random id
        return value.py_func, getattr(value, "targetoptions", None)
    # __getstate__ may drop a parameter that a fit in this process would still see.
    params = value.get_params(deep=False) if hasattr(type(value), "get_params") else None
    # Nor need it keep every attribute of the user's own object.
    own = None if release_of(str(type(value).__module__)) else getattr(value, "__dict__", None)
    return reduced[:3], [list(items or ()) for items in reduced[3:5]], params, own


def _builtin_parts(function: BuiltinFunctionType) -> Any:
    if isinstance(function.__self__, ModuleType | None):
        return code.global_parts(function, function.__qualname__)
    return function.__self__, function.__name__


def _array_parts(array: Array) -> Any:
    if array.dtype.names:  # the padding between fields holds anything
        return array.shape, [(name, array[name]) for name in array.dtype.names]
    if array.dtype.kind in "OT":
        return array.shape, str(array.dtype), array.ravel().tolist()
    flat = np.ascontiguousarray(array).reshape(-1)
    return array.shape, array.dtype.str, flat.view(np.uint8).data


def _frame_parts(frame: pd.DataFrame) -> Any:
    columns = [_values_of(column) for _, column in frame.items()]
    return frame.index, frame.columns, columns, frame.attrs


def _index_parts(index: pd.Index) -> Any:
    levels = [_values_of(index.get_level_values(level)) for level in range(index.nlevels)]
    return list(index.names), levels, getattr(index, "freqstr", None)


def _values_of(column: Any) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _extension_parts(array: Any) -> Any:
    if isinstance(array, pd.Categorical):
        return array.codes, array.categories, array.ordered
    if isinstance(array, pd.arrays.DatetimeArray):
        return repr(array.dtype), array.asi8
    if str(array.dtype).startswith("dictionary"):  # Arrow's categories, which have an order too
        return _reduced(array)
    missing = np.asarray(array.isna())
    return repr(array.dtype), missing, np.asarray(array[~missing])


_BY_TYPE: dict[type, Callable[[Any], Any]] = {
    BuiltinFunctionType: _builtin_parts,
    CodeType: code.code_parts,
    FunctionType: code.function_parts,
    MappingProxyType: dict,
    MethodType: lambda method: (method.__func__, method.__self__),
    code.Member: lambda member: member.value,
    cached_property: lambda attribute: attribute.func,
    classmethod: lambda method: method.__func__,
    dict: lambda mapping: list(mapping.items()),
    logging.Logger: lambda logger: (),
    np.memmap: _array_parts,
    np.ndarray: _array_parts,
    pd.DataFrame: _frame_parts,
    pd.Series: lambda series: (series.index, series.name, _values_of(series), series.attrs),
    property: lambda attribute: (attribute.fget, attribute.fset, attribute.fdel),
    staticmethod: lambda method: method.__func__,
}
