"""Catches the warnings of fits, thread by thread, so that the caller can repeat them."""

import inspect
import re
import sys
import threading
import warnings
from collections.abc import Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any, cast


def _qualified(category: type) -> str:
    # Categories travel by name: the other side may not be able to import them.
    return f"{category.__module__}:{category.__qualname__}"


@dataclass(frozen=True)
class WarningRecord:
    """Describes a warning, and counts how often it was raised."""

    message: str
    lineage: tuple[str, ...]
    filename: str
    lineno: int
    module: str
    count: int = 1

    @property
    def kind(self) -> Hashable:
        """Return a key that is equal for warnings that differ only in their figures."""
        return self.lineage[0], re.sub(r"[-+]?\d[\d.e+-]*", "#", self.message)

    @property
    def category(self) -> type[Warning]:
        """Return the warning's class, or the nearest base of it that this process knows."""
        for name in self.lineage:
            module, _, attribute = name.partition(":")
            found = getattr(sys.modules.get(module), attribute, None)
            if isinstance(found, type) and issubclass(found, Warning):
                return found
        return UserWarning


class WarningLog:
    """Collects warnings, and keeps one record of each kind."""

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
    """Return the filters that hold for this thread, in a form that can be sent to a worker."""
    if sinks := _hook.sinks.get(threading.current_thread()):
        return sinks[-1].filters
    return tuple(
        WarningFilter(action, message, _qualified(category), module, lineno)
        for action, message, category, module, lineno in list(warnings.filters)
        if isinstance(category, type) and category is not _Logged
    )


@dataclass(frozen=True, eq=False)
class _Sink:
    filters: tuple[WarningFilter, ...]
    log: WarningLog
    older_threads: list[threading.Thread]
    display: Any
    """This displayed warnings when the sink was opened. A fit that records its own changes it."""


class _LoggedType(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return category is cls or _hook.sink_here() is not None


class _Logged(Warning, metaclass=_LoggedType):
    """As a filter's category, this matches every warning, but only in a thread that has a sink."""


class _Hook:
    """Sends each thread's warnings to its sink, and leaves those of other threads alone.

    Python has one list of filters for the process. So while any sink is open, a first filter lets
    through the warnings of just those threads, and the sink then applies its caller's filters.
    The hook replaces ``_showwarnmsg``, because ``showwarning`` would be put back whenever another
    thread left a ``catch_warnings`` block, as scikit-learn does in every check of an array.
    """

    def __init__(self) -> None:
        self.sinks: dict[threading.Thread, list[_Sink]] = {}
        self._lock = threading.RLock()
        self._installed = ExitStack()
        self._show_as_usual = _internals._showwarnmsg

    def attach(self, sink: _Sink) -> None:
        with self._lock:
            if not self.sinks:
                # This also undoes what fits, in several threads at once, leave in the filters.
                self._installed.enter_context(warnings.catch_warnings())
                self._installed.callback(setattr, warnings, "_showwarnmsg", self._show_as_usual)
                _internals._showwarnmsg = self._show
            warnings.simplefilter("always", _Logged)
            thread = threading.current_thread()
            self.sinks = self.sinks | {thread: [*self.sinks.get(thread, ()), sink]}

    def detach(self) -> None:
        with self._lock:
            thread, sinks = threading.current_thread(), dict(self.sinks)
            if outer := sinks.pop(thread)[:-1]:
                sinks[thread] = outer
            self.sinks = sinks  # replaced and never changed, so that readers need no lock
            if not sinks:
                self._installed.close()

    def sink_here(self) -> _Sink | None:
        """Return this thread's sink, or else that of the fit which started the thread."""
        thread, sinks = threading.current_thread(), self.sinks
        # The threads of joblib's pools know which thread started them.
        if own := sinks.get(thread) or sinks.get(getattr(thread, "_parent", thread)):
            return own[-1]
        older = [of[-1] for of in sinks.values() if thread not in of[-1].older_threads]
        is_caller = any(str(f.f_globals.get("__name__")).startswith("dcv.") for f in _frames())
        return older[-1] if older and not is_caller else None

    def _show(self, shown: warnings.WarningMessage) -> None:
        sink = self.sink_here()
        if sink is None or sink.display != _internals._showwarnmsg_impl:
            self._show_as_usual(shown)
            return
        lineage = tuple(_qualified(base) for base in shown.category.__mro__)
        place = shown.filename, shown.lineno, _module_at(shown.filename)
        caught = WarningRecord(str(shown.message), lineage, *place)
        action = next((f.action for f in sink.filters if f.matches(caught)), "default")
        if action == "error":
            raise cast(Warning, shown.message)
        if action != "ignore":
            sink.log.add([caught])


def _frames() -> Iterator[FrameType]:
    """Yield the frames of this thread that lie outside this module, innermost first."""
    frame = inspect.currentframe()
    while frame:
        if frame.f_globals is not globals():
            yield frame
        frame = frame.f_back


def _module_at(filename: str) -> str:
    names = (f.f_globals.get("__name__") for f in _frames() if f.f_code.co_filename == filename)
    return str(next(names, filename))


_internals: Any = warnings
_hook = _Hook()


@contextmanager
def catching(filters: tuple[WarningFilter, ...] = ()) -> Iterator[WarningLog]:
    """Log this thread's warnings, ignoring or raising those that ``filters`` say to.

    Use it also to silence warnings: ``warnings.catch_warnings`` would silence every thread.
    """
    sink = _Sink(filters, WarningLog(), threading.enumerate(), _internals._showwarnmsg_impl)
    _hook.attach(sink)
    try:
        yield sink.log
    finally:
        _hook.detach()
