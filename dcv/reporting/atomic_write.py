"""Writes an output file atomically, so that a failure leaves any earlier file as it was.

The path is checked before the work begins. The output goes to a draft in the same folder, which is
renamed once it is complete.
"""

import itertools
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from dcv.core.errors import warn


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[TextIO]:
    """Open a text file that takes the place of ``path`` if nothing goes wrong."""
    with drafting(path) as draft, draft.open("w", encoding="utf-8", errors="replace") as file:
        yield file


@contextmanager
def drafting(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a path to write to, whose file then takes the place of ``path``.

    The draft lies in the same folder, so that it gets that folder's ordinary permissions.
    """
    real = _checked(path)
    draft = _new_draft(real)
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if real.exists():  # again, since a writer may have replaced the draft
            shutil.copymode(real, draft)
        _put_in_place(draft, real)
    finally:
        draft.unlink(missing_ok=True)


def _checked(path: str | os.PathLike[str]) -> Path:
    """Return the resolved path, or raise an error that says why no file can be written there."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must name a file, such as 'report.html'; got {path!r}.")
    real = Path(path).expanduser().resolve()
    if real.is_dir():
        raise IsADirectoryError(f"{real} is a folder; name a file, such as {real / 'report.html'}.")
    if not real.parent.is_dir():
        raise FileNotFoundError(
            f"There is no folder {real.parent} for the report; create it first."
        )
    if real.exists() and not (real.is_file() and os.access(real, os.W_OK)):
        raise PermissionError(f"{real} is not a file that can be replaced; choose another path.")
    return real


def _new_draft(real: Path) -> Path:
    draft = real.with_name(f".dcv-{secrets.token_hex(8)}{real.suffix}")
    try:
        draft.touch(real.stat().st_mode if real.exists() else 0o666, exist_ok=False)
    except OSError as error:
        message = f"Cannot write in {real.parent} ({error.strerror}); choose another path."
        raise type(error)(message) from None
    return draft


def _put_in_place(draft: Path, real: Path) -> None:
    try:
        draft.replace(real)
    except PermissionError:  # as on Windows, while another program has the file open
        names = (real.with_stem(f"{real.stem} ({number})") for number in itertools.count(2))
        beside = draft.replace(next(name for name in names if not name.exists()))
        warn(f"{real} is in use and cannot be replaced, so the new file is {beside}.")
