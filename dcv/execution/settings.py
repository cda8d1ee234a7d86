"""The rare settings, which live in Dask's configuration under ``dcv``."""

import math
from dataclasses import dataclass
from typing import Any, Self

from dcv.core.errors import check_choice

_DEFAULTS = {"isolate": False, "wait": "1h", "give-up-after": 20}


@dataclass(frozen=True)
class Settings:
    isolate: bool
    """Whether every fit runs in a child process, and not only those under suspicion."""
    wait: float
    """Seconds without any worker, after which the run ends."""
    give_up_after: float
    """How many fits of a model may take their process down before one has succeeded."""

    @classmethod
    def read(cls) -> Self:
        import dask

        found = dask.config.get("dcv", None) or {}
        given = _DEFAULTS | {name.replace("_", "-"): value for name, value in found.items()}
        for name in given:
            check_choice("dcv setting", name, _DEFAULTS)
        check_choice("value of dcv.isolate", given["isolate"], (True, False))
        return cls(bool(given["isolate"]), _seconds(given["wait"]), _count(given["give-up-after"]))


def _seconds(value: Any) -> float:
    from dask.utils import parse_timedelta

    try:
        seconds = math.inf if value is None else float(parse_timedelta(value))
    except (ValueError, KeyError, IndexError, TypeError):
        seconds = math.nan
    if not seconds > 0:
        raise ValueError(f"dcv.wait must be a duration such as '6h', or None; got {value!r}.")
    return seconds


def _count(value: Any) -> float:
    if value is not None and not (isinstance(value, int) and value > 0):
        raise ValueError(f"dcv.give-up-after must be a number of fits, or None; got {value!r}.")
    return value or math.inf
