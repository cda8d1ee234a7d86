"""The only module that uses private names of Python's ``warnings``.

To tell the warnings of one thread from those of another, dcv must see each warning as it is shown.
The public hook, ``showwarning``, cannot serve: it is put back whenever any thread leaves a
``catch_warnings`` block, as scikit-learn does in every check of an array. ``_showwarnmsg``, which
calls it, is left alone by those blocks.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

Show = Callable[[warnings.WarningMessage], None]

_private: Any = warnings
show_as_usual: Show = _private._showwarnmsg


@contextmanager
def redirected(show: Show) -> Iterator[None]:
    """Send every warning of this process that passes the filters to ``show``."""
    _private._showwarnmsg = show
    try:
        yield
    finally:
        _private._showwarnmsg = show_as_usual


def current_recorder() -> object:
    """Return an object that differs for each ``catch_warnings(record=True)`` that is open."""
    return _private._showwarnmsg_impl
