"""Share large arrays with the processes of this machine, as memory-mapped files.

A payload is written once, to a file that only the user can open and that disappears when the driver
ends, even by a kill. An array that is a ``numpy.memmap`` already is sent as its file's path.
"""

import ctypes
import mmap
import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
from numpy.lib.array_utils import byte_bounds

from dcv.core.arrays import Array

HAS_NAMELESS_FILES = sys.platform == "linux"
_CLOSE_ON_EXEC = 1


class SharedFile:
    """A temporary file that other processes can open through ``mapped``, until it is closed.

    On Linux it has no name. Windows removes it when its last user has gone. Elsewhere, whoever owns
    ``directory`` must remove that if the driver is killed.
    """

    def __init__(self, parts: Iterable[bytes | memoryview], directory: str | None) -> None:
        self._file: IO[bytes]
        if HAS_NAMELESS_FILES:
            self._file = _in_memory() or tempfile.TemporaryFile("wb")  # noqa: SIM115
            os.fchmod(self._file.fileno(), 0o600)
            path = f"/proc/{os.getpid()}/fd/{self._file.fileno()}"
        else:
            self._file = tempfile.NamedTemporaryFile("wb", dir=directory)  # noqa: SIM115
            path = self._file.name
        self._file.writelines(parts)
        self._file.flush()
        self.mapped = MappedFile.of(path, getattr(os, "O_TEMPORARY", 0))

    def close(self) -> None:
        self._file.close()


def _in_memory() -> IO[bytes] | None:
    """Open a file in memory, if the system allows it.

    The call is the C library's, since Python from conda-forge or uv has no ``os.memfd_create``.
    """
    create = getattr(ctypes.CDLL(None), "memfd_create", None)
    descriptor = -1 if create is None else create(b"dcv", _CLOSE_ON_EXEC)
    return None if descriptor < 0 else os.fdopen(descriptor, "wb")


@dataclass(frozen=True)
class MappedFile:
    """A file for another process to map. Its inode shows whether it has been replaced since."""

    path: str
    inode: int
    flags: int

    @classmethod
    def of(cls, path: str, flags: int = 0) -> Self:
        return cls(path, Path(path).stat().st_ino, flags)

    def open(self, n_bytes: int = 0, *, writable: bool = False) -> Array:
        """Map the first ``n_bytes``, or all, for as long as an array refers to them.

        A process that writes to a page gets its own copy of that page; the file never changes.
        """
        access = mmap.ACCESS_COPY if writable else mmap.ACCESS_READ
        with os.fdopen(os.open(self.path, os.O_RDONLY | self.flags), "rb") as file:
            if os.fstat(file.fileno()).st_ino != self.inode:
                raise OSError(f"{self.path} was replaced during the run")
            return np.frombuffer(mmap.mmap(file.fileno(), n_bytes, access=access), np.uint8)

    def view(self, shape: Any, dtype: Any, offset: int, strides: Any, writable: bool) -> Array:
        """Return an array that lies in the file, at a byte ``offset``."""
        return np.ndarray(shape, dtype, self.open(writable=writable), offset, strides)


def reduce_memmap(
    array: Array, writable: bool = False
) -> tuple[Callable[..., Array], tuple[Any, ...]] | None:
    """Return a ``__reduce__`` value that maps this view of a ``numpy.memmap`` again.

    Return None for any other array, or if the file no longer holds its values.
    """
    whole: Any = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if not (isinstance(whole, np.memmap) and whole.filename and whole.mode != "c"):
        return None
    offset = whole.offset + array.ctypes.data - whole.ctypes.data
    try:
        file = MappedFile.of(os.fspath(whole.filename))
        is_there = _is_map_of(whole, file)
    except (OSError, ValueError):
        return None
    layout = array.shape, array.dtype, offset, array.strides
    return (file.view, (*layout, writable)) if is_there else None


def _is_map_of(whole: np.memmap[Any, Any], file: MappedFile) -> bool:
    """Return False if the file was replaced after it was mapped, and so has other data."""
    if sys.platform != "linux":
        ours = whole.reshape(-1, order="A").view(np.uint8)
        theirs, step = file.open()[whole.offset :][: len(ours)], 2**24
        blocks = (slice(at, at + step) for at in range(0, len(ours), step))
        return all(np.array_equal(ours[block], theirs[block]) for block in blocks)
    address = byte_bounds(whole)[0]
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, _, _, _, inode, *_ = line.split()
        start, stop = (int(bound, 16) for bound in addresses.split(b"-"))
        if start <= address < stop:
            return int(inode) == file.inode and not line.endswith(b"(deleted)")
    return False
