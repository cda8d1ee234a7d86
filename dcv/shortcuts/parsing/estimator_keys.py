"""Makes keys that are equal only for estimators whose fits cannot differ.

Equal things may get different keys, which costs a fit. The converse would be a wrong number, so
nothing here goes by a name, a repr, or a user's ``__eq__``.
"""

import hashlib
import pickle
from collections.abc import Hashable
from types import BuiltinFunctionType, FunctionType, SimpleNamespace
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

from dcv.core.parts import is_from


class Same:
    """Equals only a wrapper of the very same object, kept alive so that its id is not reused."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and other._value is self._value

    def __hash__(self) -> int:
        return id(self._value)


def key_of(value: Any) -> Hashable:
    """Return a key. Every attribute of an estimator counts, fitted ones too, so pass a clone."""
    kind: Any = type(value)
    if kind in (str, bytes, int, bool, type(None)):
        return kind, value
    if kind is float:
        return kind, value.hex()
    if kind in (list, tuple):
        return kind, *map(key_of, value)
    if kind is dict:
        return kind, *map(key_of, value.items())
    if _goes_by_identity(value):
        return Same(value)
    if isinstance(value, BaseEstimator):
        return kind, key_of(object.__getstate__(value))
    return _pickled_key(value)


def _goes_by_identity(value: Any) -> bool:
    if isinstance(value, type | FunctionType | BuiltinFunctionType | FrozenEstimator):
        return True
    # Its copies may keep state that its pickle leaves out.
    return hasattr(type(value), "__deepcopy__") and not is_from(value, ("numpy", "pandas", "re"))


def _pickled_key(value: Any) -> Hashable:
    """Return a digest of the pickle, which holds the same state as a clone's deep copy."""
    digest, named = hashlib.blake2b(), []

    class Pickler(pickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            if not _goes_by_identity(part):
                return None
            named.append(Same(part))
            return len(named)

    try:
        Pickler(SimpleNamespace(write=digest.update), protocol=4).dump(value)
    except Exception:
        return Same(value)
    return digest.digest(), *named
