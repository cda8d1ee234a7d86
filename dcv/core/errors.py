"""Defines dcv's exception, and the helpers that word errors and warnings."""

import difflib
import inspect
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from dcv.core.docstrings import with_shared_text

_terms: dict[str, str] = {}


@with_shared_text
class ClusterError(RuntimeError):
    """Signal that the cluster cannot run or finish the job.

    It is a ``RuntimeError``. A fit that fails does not raise it: see ``Result.failures``.

    Attributes
    ----------
    result : Result or None
        What ``evaluate`` had gathered by then, or None if it had not begun or the error comes from
        another function.

    Examples
    --------
    {diabetes}
    >>> try:
    ...     result = dcv.evaluate(Ridge(), X, y, n_jobs=1)  # or with client=
    ... except dcv.ClusterError as error:
    ...     result = error.result
    >>> result.models
    ['ridge']
    """

    result: Any = None


def term(name: str) -> str:
    """Return what the user's interface calls a part of the API: ``n_jobs=`` may be ``--jobs``."""
    return _terms.get(name, name)


@contextmanager
def using_terms(terms: Mapping[str, str]) -> Iterator[None]:
    """Have messages use another interface's terms, such as ``--jobs`` for ``n_jobs=``."""
    _terms.update(terms)
    try:
        yield
    finally:
        _terms.clear()


def closest(name: object, choices: Iterable[object]) -> Any:
    """Return the choice that a misspelt name most likely means, or None."""
    by_lower_case = {str(choice).lower(): choice for choice in choices}
    close = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    return by_lower_case[close[0]] if close else None


def suggestion(name: object, choices: Iterable[object]) -> str:
    """Return the end of a message about an unknown name: the likely one, or the valid ones."""
    choices = list(choices)
    if (meant := closest(name, choices)) is not None:
        return f"did you mean {meant!r}?"
    return f"choose from {first_few(dict.fromkeys(map(repr, choices)), 12)}"


def first_few(texts: Iterable[str], most: int) -> str:
    """Write "a, b, c", with ", ..." in place of any past the first ``most``."""
    texts = list(texts)
    return ", ".join(texts[:most] + ["..."] * (len(texts) > most))


def joined(texts: Iterable[str], most: int | None = None) -> str:
    """Write "a, b and c", or "a, b and 5 more" if there are over ``most``."""
    texts = list(texts)
    if most is not None and len(texts) > most:
        texts[most:] = [f"{len(texts) - most:,} more"]
    return f"{', '.join(texts[:-1])} and {texts[-1]}" if len(texts) > 1 else "".join(texts)


def check_choice(what: str, value: object, choices: Iterable[object]) -> None:
    """Raise a ValueError that suggests a valid choice, unless ``value`` is one."""
    valid = list(choices)
    if value not in valid:
        raise ValueError(f"Unknown {what} {value!r}; {suggestion(value, valid)}")


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, such as "1 split" or "1,200 splits"."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line of the user's code that called dcv."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(("dcv.", "contextlib")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
