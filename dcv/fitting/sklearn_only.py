"""Recognises a model that runs no code but scikit-learn's, and so behaves in known ways."""

from collections.abc import Iterable
from numbers import Number
from types import FunctionType
from typing import Any

import numpy as np

_MAX_DEPTH = 30


def is_sklearn_only(value: Any, depth: int = 0) -> bool:
    """Tell whether a value is made only of plain data and of scikit-learn's own objects."""
    if value is None or isinstance(value, str | Number | np.generic | slice | range | np.ufunc):
        return True
    parts: Iterable[Any]
    if type(value) is np.ndarray:
        parts = value.ravel() if value.dtype.hasobject else ()
    elif type(value) in (list, tuple, set, dict):
        parts = value.values() if isinstance(value, dict) else value
    elif isinstance(value, type):
        return _library(value) in ("sklearn", "numpy", "builtins")
    elif isinstance(value, FunctionType):  # by its code, since a wrapper copies the module's name
        code = getattr(value, "__wrapped__", value)
        return all(f.__globals__["__name__"].startswith("sklearn.") for f in (value, code))
    elif _library(type(value)) == "sklearn":
        parts = getattr(value, "__dict__", {}).values()
    else:
        return type(value) is np.random.RandomState
    return depth < _MAX_DEPTH and all(is_sklearn_only(part, depth + 1) for part in parts)


def _library(kind: type) -> str:
    return kind.__module__.partition(".")[0]
