"""The settings that are rarely needed, which live in Dask's configuration under ``dcv``."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self

from dcv.core.errors import check_choice

_DEFAULTS = {
    "isolate": False,
    "small-jobs-in-process": True,
    "check-restored": True,
    "copies": 2,
    "largest-join": None,
    "scheduler-memory": "2GiB",
    "wait": "1h",
    "give-up-after": 20,
    "start-timeout": "2 minutes",
}
_in_force: ContextVar[Any] = ContextVar("settings", default=None)


@dataclass(frozen=True)
class Settings:
    """The ``dcv.*`` settings. A run reads them once, when it starts."""

    isolate: bool
    """Whether every fit runs in a child process, and not only those of models that crashed."""
    wait: float
    """Seconds without any worker after which a run ends."""
    give_up_after: float
    """Number of crashes, before any success, after which a model is given up."""
    start_timeout: float
    """Seconds allowed for the local cluster to start."""
    small_jobs_in_process: bool
    """Whether a job that the local cluster would not speed up may run in the caller."""
    copies: int
    """Number of other workers on which an overdue batch may be started."""
    largest_join: int | None
    """Most bytes of a Dask collection to join in one place; None to go by the memory."""
    check_restored: bool
    """Whether saved outcomes of the user's own code must match a fresh fit to be restored."""
    scheduler_memory: int | None
    """Most bytes that a scheduler may hold for all its submitted runs; None for no limit."""

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """Have ``read`` return these settings in this thread, whatever the configuration says."""
        token = _in_force.set(self)
        try:
            yield
        finally:
            _in_force.reset(token)

    @classmethod
    def read(cls) -> Self:
        import dask

        if isinstance(fixed := _in_force.get(), cls):
            return fixed
        found = dask.config.get("dcv", None) or {}
        given = _DEFAULTS | {name.replace("_", "-"): value for name, value in found.items()}
        for name in given:
            check_choice("dcv setting", name, _DEFAULTS)
        return cls(
            _flag("isolate", given["isolate"]),
            _seconds("wait", given["wait"]),
            _count(given["give-up-after"]),
            _seconds("start-timeout", given["start-timeout"]),
            _flag("small-jobs-in-process", given["small-jobs-in-process"]),
            _copies(given["copies"]),
            _bytes("largest-join", given["largest-join"]),
            _flag("check-restored", given["check-restored"]),
            _bytes("scheduler-memory", given["scheduler-memory"]),
        )


def _flag(name: str, value: Any) -> bool:
    check_choice(f"value of dcv.{name}", value, (True, False))
    return bool(value)


def _seconds(name: str, value: Any) -> float:
    from dask.utils import parse_timedelta

    try:
        seconds = math.inf if value is None else float(parse_timedelta(value))
    except (ValueError, KeyError, IndexError, TypeError):
        seconds = math.nan
    if not seconds > 0:
        raise ValueError(f"dcv.{name} must be a duration such as '6h', or None; got {value!r}.")
    return seconds


def _copies(value: Any) -> int:
    if not (isinstance(value, int) and value >= 0):
        raise ValueError(f"dcv.copies must be a whole number, or 0 for none; got {value!r}.")
    return value


def _bytes(name: str, value: Any) -> int | None:
    from dask.utils import parse_bytes

    with suppress(ValueError, AttributeError, TypeError):
        if value is None or parse_bytes(value) > 0:
            return None if value is None else int(parse_bytes(value))
    raise ValueError(f"dcv.{name} must be a size such as '4GB', or None; got {value!r}.")


def _count(value: Any) -> float:
    if value is not None and not (isinstance(value, int) and value > 0):
        raise ValueError(f"dcv.give-up-after must be a number of fits, or None; got {value!r}.")
    return value or math.inf
