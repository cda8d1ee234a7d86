"""Catching the warnings of fits, thread by thread, to repeat them in the caller."""

import inspect
import re
import sys
import threading
import warnings
from collections.abc import Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any


def _qualified(category: type) -> str:
    # Categories travel by name: the other side may not be able to import them.
    return f"{category.__module__}:{category.__qualname__}"


@dataclass(frozen=True)
class WarningRecord:
    """A warning, and how often it was raised."""

    message: str
    lineage: tuple[str, ...]
    filename: str
    lineno: int
    module: str
    count: int = 1

    @property
    def kind(self) -> Hashable:
        """Equal for warnings that differ only in their figures."""
        return self.lineage[0], re.sub(r"[-+]?\d[\d.e+-]*", "#", self.message)

    @property
    def category(self) -> type[Warning]:
        """The warning's class, or the nearest base of it that this process knows."""
        for name in self.lineage:
            module, _, attribute = name.partition(":")
            found = getattr(sys.modules.get(module), attribute, None)
            if isinstance(found, type) and issubclass(found, Warning):
                return found
        return UserWarning


class WarningLog:
    """Warnings, each kind once."""

    def __init__(self) -> None:
        self._by_kind: dict[Hashable, WarningRecord] = {}

    def __iter__(self) -> Iterator[WarningRecord]:
        return iter(self._by_kind.values())

    def add(self, warnings: Iterable[WarningRecord]) -> None:
        for caught in warnings:
            first = self._by_kind.get(kind := caught.kind)
            self._by_kind[kind] = (
                replace(first, count=first.count + caught.count) if first else caught
            )

    def repeat(self) -> None:
        """Raise each warning here, where the caller's filters decide what is shown."""
        for caught in self:
            count = f" [raised {caught.count:,} times]" if caught.count > 1 else ""
            warnings.warn_explicit(
                caught.message + count,
                caught.category,
                caught.filename,
                caught.lineno,
                caught.module,
            )


@dataclass(frozen=True)
class WarningFilter:
    action: str
    message: re.Pattern[str] | None
    category: str
    module: re.Pattern[str] | str | None
    lineno: int

    def matches(self, caught: WarningRecord) -> bool:
        module = self.module
        return (
            self.category in caught.lineage
            and (self.message is None or bool(self.message.match(caught.message)))
            and self.lineno in (0, caught.lineno)
            and (
                bool(module.match(caught.module))
                if isinstance(module, re.Pattern)
                else module in (None, caught.module)
            )
        )


def current_filters() -> tuple[WarningFilter, ...]:
    if _local.sinks:
        return _local.sinks[-1].filters
    return tuple(
        WarningFilter(action, message, _qualified(category), module, lineno)
        for action, message, category, module, lineno in warnings.filters
        if isinstance(category, type)
    )


@dataclass(frozen=True)
class _Sink:
    filters: tuple[WarningFilter, ...]
    log: WarningLog


class _Local(threading.local):
    def __init__(self) -> None:
        self.sinks: list[_Sink] = []


class _Hook:
    """Replaces ``showwarning`` while any thread listens; ``catch_warnings`` is per process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sinks: list[_Sink] = []
        self._installed = ExitStack()

    def attach(self, sink: _Sink) -> None:
        with self._lock:
            if not self._sinks:
                self._installed.enter_context(warnings.catch_warnings(action="always"))
                warnings.showwarning = self._show
            self._sinks.append(sink)

    def detach(self, sink: _Sink) -> None:
        with self._lock:
            self._sinks.remove(sink)
            if not self._sinks:
                self._installed.close()

    def _show(
        self, message: Any, category: type[Warning], filename: str, lineno: int, *_: Any, **__: Any
    ) -> None:
        lineage = tuple(_qualified(base) for base in category.__mro__)
        caught = WarningRecord(str(message), lineage, filename, lineno, _module_at(filename))
        # A thread with no sink of its own was most likely started by a fit.
        for sink in (_local.sinks or self._sinks)[-1:]:
            action = next((f.action for f in sink.filters if f.matches(caught)), "default")
            if action == "error":
                raise message
            if action != "ignore":
                sink.log.add([caught])


def _module_at(filename: str) -> str:
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename != filename:
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")) if frame else filename


_local = _Local()
_hook = _Hook()


@contextmanager
def catching(filters: tuple[WarningFilter, ...]) -> Iterator[WarningLog]:
    """Log this thread's warnings, ignoring or raising those that ``filters`` say to."""
    sink = _Sink(filters, WarningLog())
    _hook.attach(sink)
    _local.sinks.append(sink)
    try:
        yield sink.log
    finally:
        _local.sinks.pop()
        _hook.detach(sink)
