"""What the command says on stderr, and how it ends."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import cache

_NAMES_SHOWN = 8
_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
# What the library's messages call its arguments here; see ``dcv.core.errors.term``.
FLAGS = {
    "result.failures": "--report",
    "n_jobs=": "--jobs ",
    "shortcuts=": "--shortcuts ",
    "groups=": "--group ",
    "time=": "--time ",
    "cv=": "--cv ",
    "scoring=": "--scoring ",
}


class Exit(IntEnum):
    OK = 0
    OTHER = 1
    USAGE = 2
    FAILED_FITS = 3
    CLUSTER = 4


class UsageError(Exception):
    """Something in the command or its files that the user can put right."""


@contextmanager
def as_usage_errors() -> Iterator[None]:
    """Turn the ValueError with which the library refuses an input into a ``UsageError``."""
    try:
        yield
    except ValueError as error:
        raise UsageError(str(error)) from error


def print_message(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def print_warning(message: str) -> None:
    print_message(f"warning: {message}")


def each_warning_once() -> Callable[..., None]:
    """Return a ``warnings.showwarning`` that skips repeats, as from a run and its report."""
    once = cache(print_warning)
    return lambda message, *_, **__: once(str(message))


def printable(text: str) -> str:
    """Escape control characters, so that a file's text cannot steer the terminal."""
    return _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], text)


def listed(names: Iterable[object]) -> str:
    """Join the first few names with commas, and count the rest."""
    names = list(names)
    shown = ", ".join(map(str, names[:_NAMES_SHOWN]))
    rest = len(names) - _NAMES_SHOWN
    return f"{shown} and {rest:,} more" if rest > 0 else shown
