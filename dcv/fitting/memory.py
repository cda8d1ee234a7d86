"""Says how much memory a shortcut may take for what a refit would not hold."""

from contextvars import ContextVar

import psutil

slot_memory: ContextVar[float | None] = ContextVar("slot_memory", default=None)
"""The bytes that fall to one thread of this worker, or None outside a worker."""

_MOST_BYTES = 2**30


def spare_bytes() -> float:
    """Return a quarter of the slot's memory, or else of the free memory, and at most 1 GiB."""
    return min(_MOST_BYTES, (slot_memory.get() or psutil.virtual_memory().available) / 4)
