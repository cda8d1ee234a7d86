"""Stands in on the driver for an X that stays on a cluster, or that is read a chunk at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from dcv.core.arrays import Array, IntArray


class RemoteRows(ABC):
    """Knows the shape and the labels of X, and can have a function called on each of its chunks.

    A worker that fits gets the real X in its place. Code on the driver that cannot do without the
    values asks ``on_driver`` for them.
    """

    shape: tuple[int, ...]
    offsets: IntArray
    """Chunk ``i`` has the rows from ``offsets[i]`` up to ``offsets[i + 1]``."""
    index: Any = None
    """The row labels, if X is a pandas object."""

    @property
    def n_chunks(self) -> int:
        return len(self.offsets) - 1

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: object) -> Any:
        # scikit-learn's splitters turn whatever lacks this method into an array.
        raise TypeError("The rows of X are not on the driver.")

    @abstractmethod
    def map(
        self, function: Callable[[Any, Any], Any], arguments: Mapping[int, Any]
    ) -> Iterator[tuple[int, Any]]:
        """Call ``function(chunk, argument)`` on these chunks; yield the results as they come."""

    @abstractmethod
    def too_large(self) -> str | None:
        """Say why no worker can take all the rows, or return None if each can."""

    @abstractmethod
    def fetch(self, purpose: str) -> Any:
        """Bring all the rows to the driver, with a warning that names the purpose."""

    @abstractmethod
    def release(self) -> None:
        """Give up whatever dcv holds on the cluster. The rows can still be used afterwards."""

    def of_each_chunk(self, function: Callable[[Any], Any]) -> list[Any]:
        """Return the function's result on each chunk that has rows, in order."""
        filled = dict.fromkeys(np.flatnonzero(np.diff(self.offsets)).tolist())
        results = dict(self.map(lambda chunk, _: function(chunk), filled))
        return [results[chunk] for chunk in filled]


def on_driver(X: Any, purpose: str) -> Any:
    """Return the real X. ``purpose`` ends the sentence "X is brought to the driver for"."""
    return X.fetch(purpose) if isinstance(X, RemoteRows) else X


def per_row(X: Any, function: Callable[[Any], Array]) -> Array:
    """Apply a function that treats each row by itself, wherever the rows are."""
    return np.concatenate(X.of_each_chunk(function)) if isinstance(X, RemoteRows) else function(X)
