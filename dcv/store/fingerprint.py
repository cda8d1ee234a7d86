"""Hash any value with SHA-256, so that an equal value has the same hash in any process.

A pickle will not do: its bytes depend on which objects are shared, and it names code without
reading it. So ``parts_of`` breaks a value into simpler ones, down to numbers, text and bytes, and
``Fingerprinter`` hashes that tree. A value that cannot be broken up raises ``NoFingerprint``.
"""

import copyreg
import hashlib
import logging
import struct
from collections.abc import Callable, Iterable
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
from scipy import sparse

from dcv.core.arrays import Array
from dcv.core.optional_pandas import pd
from dcv.core.remote import RemoteRows
from dcv.core.rows import values_of
from dcv.store import code_hash
from dcv.store.code_hash import Name, importable_name, release_of


def parts_of(value: Any) -> Any:
    """Return simpler values that, with its type, determine this one."""
    if type(value) in _BY_TYPE:
        return _BY_TYPE[type(value)](value)
    if isinstance(value, type):
        return code_hash.class_parts(value)
    if isinstance(value, ModuleType):
        return code_hash.module_parts(value)
    if isinstance(value, RemoteRows):
        return value.of_each_chunk(_fingerprint)
    if isinstance(value, pd.Index):
        return _index_parts(value)
    if isinstance(value, pd.api.extensions.ExtensionArray):
        return _extension_parts(value)
    if sparse.issparse(value) and value.format == "csr":
        return value.shape, value.data, value.indices, value.indptr
    return _reduced(value)


def _reduced(value: Any) -> Any:
    """Return what pickle would keep of an object. A pickle's own bytes are not reproducible."""
    reducer: Any = copyreg.dispatch_table.get(type(value))
    reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return code_hash.global_parts(value, reduced)
    if hasattr(value, "py_func"):  # a function compiled just in time is pickled under a random id
        return value.py_func, getattr(value, "targetoptions", None)
    # __getstate__ may drop a parameter that a fit in this process would still see.
    params = value.get_params(deep=False) if hasattr(type(value), "get_params") else None
    # Nor need it keep every attribute of the user's own object.
    own = None if release_of(str(type(value).__module__)) else getattr(value, "__dict__", None)
    return reduced[:3], [list(items or ()) for items in reduced[3:5]], params, own


def _builtin_parts(function: BuiltinFunctionType) -> Any:
    if isinstance(function.__self__, ModuleType | None):
        return code_hash.global_parts(function, function.__qualname__)
    return function.__self__, function.__name__


def _array_parts(array: Array) -> Any:
    if array.dtype.names:  # the padding between fields holds anything
        return array.shape, [(name, array[name]) for name in array.dtype.names]
    if array.dtype.kind in "OT":
        return array.shape, str(array.dtype), array.ravel().tolist()
    flat = np.ascontiguousarray(array).reshape(-1)
    return array.shape, array.dtype.str, flat.view(np.uint8).data


def _frame_parts(frame: pd.DataFrame) -> Any:
    columns = [values_of(column) for _, column in frame.items()]
    return frame.index, frame.columns, columns, frame.attrs


def _index_parts(index: pd.Index) -> Any:
    levels = [values_of(index.get_level_values(level)) for level in range(index.nlevels)]
    return list(index.names), levels, getattr(index, "freqstr", None)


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
    CodeType: code_hash.code_parts,
    FunctionType: code_hash.function_parts,
    MappingProxyType: dict,
    MethodType: lambda method: (method.__func__, method.__self__),
    code_hash.ModuleMember: lambda member: member.value,
    cached_property: lambda attribute: attribute.func,
    classmethod: lambda method: method.__func__,
    dict: lambda mapping: list(mapping.items()),
    logging.Logger: lambda logger: (),
    np.memmap: _array_parts,
    np.ndarray: _array_parts,
    pd.DataFrame: _frame_parts,
    pd.Series: lambda series: (series.index, series.name, values_of(series), series.attrs),
    property: lambda attribute: (attribute.fget, attribute.fset, attribute.fdel),
    staticmethod: lambda method: method.__func__,
}


_ATOMS: dict[type, Callable[[Any], bytes]] = {
    type(None): lambda _: b"",
    bool: lambda flag: bytes([flag]),
    int: lambda number: hex(number).encode(),
    float: struct.Struct("<d").pack,
    str: lambda text: text.encode(errors="surrogatepass"),
    bytes: lambda content: content,
    memoryview: lambda view: hashlib.sha256(view).digest(),
}
_LONG_LIST = 64


class NoFingerprint(Exception):
    """A value holds something whose content cannot be read, such as an open file."""


class Fingerprinter:
    """Hashes values, and caches each hash by identity: values must not change while it is used."""

    def __init__(self) -> None:
        # Each digest is kept with its value, which keeps that id from being used again.
        self._cache: dict[int, tuple[Any, bytes]] = {}
        self._cache_in_cycles: dict[int, tuple[Any, bytes]] = {}
        self._depth_on_stack: dict[int, int] = {}
        self._n_cycles_met = 0
        self._with_own_code: set[bytes] = set()
        self.has_own_code = False
        """Whether the values of the last call hold any of the user's own code."""
        self.names: set[Name] = set()
        """The importable names of all the user's code that it has hashed so far."""

    def __call__(self, *values: Any) -> str:
        try:
            encoded = self._encode(values)
            self.has_own_code = encoded in self._with_own_code
            return hashlib.sha256(encoded).hexdigest()
        except Exception as error:
            raise NoFingerprint(str(error) or type(error).__name__) from error
        finally:
            # The digest of a part of a cycle depends on where the cycle was entered.
            self._cache_in_cycles.clear()
            self._depth_on_stack.clear()

    def _encode(self, value: Any) -> bytes:
        """Return bytes that mark their own end, so that no two sequences of values collide.

        They are ``type:length:content`` for an atom, ``^n:`` for a reference to the container n
        levels up, and ``#`` with a digest for anything else.
        """
        kind = type(value)
        if kind in _ATOMS:
            content = _ATOMS[kind](value)
            return b"%b:%d:%b" % (kind.__name__.encode(), len(content), content)
        if id(value) in self._cache:
            return self._cache[id(value)][1]
        if id(value) in self._depth_on_stack:
            self._n_cycles_met += 1
            return b"^%d:" % (len(self._depth_on_stack) - self._depth_on_stack[id(value)])
        if id(value) in self._cache_in_cycles:
            self._n_cycles_met += 1
            return self._cache_in_cycles[id(value)][1]
        return self._first_visit(value)

    def _first_visit(self, value: Any) -> bytes:
        """Hash a value from its parts, and cache the digest."""
        cycles_before = self._n_cycles_met
        self._depth_on_stack[id(value)] = len(self._depth_on_stack)
        digest, has_own_code = hashlib.sha256(), code_hash.is_own_code(value)
        for part in self._encoded_parts(value):
            digest.update(part)
            has_own_code = has_own_code or (part[:1] == b"#" and part in self._with_own_code)
        del self._depth_on_stack[id(value)]
        encoded = b"#" + digest.digest()
        if has_own_code:
            self._with_own_code.add(encoded)
        if self._n_cycles_met > cycles_before:
            self._cache_in_cycles[id(value)] = value, encoded
        elif type(value) not in (list, tuple):  # mostly made by parts_of, and may hold copies
            self._cache[id(value)] = value, encoded
        return encoded

    def _encoded_parts(self, value: Any) -> Iterable[bytes]:
        kind = type(value)
        if kind in (set, frozenset):
            return [self._encode(kind.__name__), *sorted(map(self._encode, value))]
        if kind in (list, tuple):
            return [self._encode(kind.__name__), *map(self._encode, _flattened(value))]
        if name := importable_name(value):
            self.names.add(name)
        label = "class" if isinstance(value, type) else kind
        return [self._encode("object"), self._encode(label), self._encode(parts_of(value))]


def _fingerprint(value: Any) -> str:
    return Fingerprinter()(value)


def fingerprint_or_none(*values: Any) -> str | None:
    try:
        return Fingerprinter()(*values)
    except NoFingerprint:
        return None


def _flattened(items: Any) -> Any:
    """Put a long list of strings or floats in a form that is hashed in one step."""
    kinds = set(map(type, items)) if len(items) > _LONG_LIST else None
    if kinds == {str}:
        return "texts", np.fromiter(map(len, items), "<i8").data, "".join(items)
    if kinds == {float}:
        return "floats", np.array(items, "<f8").data
    return ("items", *items)
