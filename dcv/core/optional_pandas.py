"""Imports pandas for the modules that workers run, since a worker need not have it.

Without pandas no value can be a pandas object, so every check for one may simply be False.
"""

from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

__all__ = ["factorize", "pd"]


class _MissingModule(type):
    """Stand-in for pandas when it is not installed: every ``isinstance`` check against it is False.

    Each attribute, such as ``pd.DataFrame``, is the stand-in again. Calling one raises.
    """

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
        pd = _MissingModule("pandas", (), {})


def factorize(values: Any) -> tuple[Any, Any]:
    """Return each value's code and the distinct values, both in order of first appearance."""
    if not isinstance(pd, _MissingModule):
        return pd.factorize(values, use_na_sentinel=False)  # type: ignore[no-any-return]
    _, first, codes = np.unique(values, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[codes], values[np.sort(first)]
