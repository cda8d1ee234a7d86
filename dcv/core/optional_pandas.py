"""Importing pandas for modules that workers run, since a worker need not have it.

Without pandas no value can be a pandas object, so every test for one may simply fail.
"""

from typing import TYPE_CHECKING, Any, NoReturn

__all__ = ["pd"]


class _Absent(type):
    """Every attribute of such a class is the class itself, which has no instances."""

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls

    def __call__(cls, *_: Any, **__: Any) -> NoReturn:
        raise ModuleNotFoundError("No module named 'pandas'", name="pandas")


try:
    import pandas as pd
except ModuleNotFoundError:
    if not TYPE_CHECKING:
        pd = _Absent("pandas", (), {})
