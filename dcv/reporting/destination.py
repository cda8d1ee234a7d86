"""The report's file: checked before the work, and replaced only once it is whole."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TextIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[TextIO]:
    """A file that takes the place of ``path`` if nothing goes wrong."""
    with drafting(path) as draft, draft.open("w", encoding="utf-8", errors="replace") as file:
        yield file


@contextmanager
def drafting(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Likewise, for writers that open the file themselves."""
    real = _checked(path)
    with _scratch_beside(real) as scratch:
        draft = Path(scratch, real.name)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if real.exists():
            shutil.copymode(real, draft)
        draft.replace(real)


def _checked(path: str | os.PathLike[str]) -> Path:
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


def _scratch_beside(path: Path) -> TemporaryDirectory[str]:
    try:
        return TemporaryDirectory(prefix=".dcv-", dir=path.parent)
    except OSError as error:
        message = f"Cannot write in {path.parent} ({error.strerror}); choose another path."
        raise type(error)(message) from None
