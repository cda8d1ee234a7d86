"""Keeps large things on a worker, so that each is built once for many jobs."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Memo(Generic[T]):
    """A cache of the ``size`` values last used. Threads that share it build each value once."""

    def __init__(self, size: int) -> None:
        self._size, self._lock = size, threading.RLock()  # one value may be built from another
        self._kept: OrderedDict[Hashable, T] = OrderedDict()

    def get(self, key: Hashable, build: Callable[[], T]) -> T:
        with self._lock:
            if key not in self._kept:
                while len(self._kept) >= self._size:
                    self._kept.popitem(last=False)
                self._kept[key] = build()
            self._kept.move_to_end(key)
            return self._kept[key]
