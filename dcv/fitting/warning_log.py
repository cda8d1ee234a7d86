"""Catches the warnings of fits, thread by thread, so that the caller can repeat them.

A fit's warnings should obey the caller's filters and appear in the caller's process, wherever the
fit runs. But Python has one list of filters for a process, and ``catch_warnings`` changes it for
every thread. So while any thread is inside ``catching``, a first filter lets through all the
warnings of just those threads, and their own filters are applied here.

Python does not record which thread started another. A plain thread that a fit starts is taken to
belong to a fit that began before it, which may be the wrong one if several are running.
"""

import inspect
import re
import sys
import threading
import warnings
from collections.abc import Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from types import FrameType
from typing import cast

from dcv.fitting.warning_hook import current_recorder, redirected, show_as_usual

_model: ContextVar[int | None] = ContextVar("model", default=None)


def _qualified(category: type) -> str:
    # Categories travel by name: the other side may not be able to import them.
    return f"{category.__module__}:{category.__qualname__}"


@dataclass(frozen=True)
class WarningRecord:
    """Describes a warning, and counts how often it was raised."""

    message: str
    lineage: tuple[str, ...]
    """The qualified names of its category and of that category's bases."""
    filename: str
    lineno: int
    module: str
    count: int = 1
    model: int | None = None
    """Which of a job's several models raised it, if that is known. See ``raised_by``."""

    @property
    def kind(self) -> Hashable:
        """Return a key that is equal for warnings that differ only in their figures."""
        return self.lineage[0], re.sub(r"[-+]?\d[\d.e+-]*", "#", self.message), self.model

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

    def take(self) -> list[WarningRecord]:
        """Return the records, and forget them."""
        taken, self._by_kind = self._by_kind, {}
        return list(taken.values())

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
    """An entry of ``warnings.filters``, with its category by name."""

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
    if catchers := _router.catchers.get(threading.current_thread()):
        return catchers[-1].filters
    return tuple(
        WarningFilter(action, message, _qualified(category), module, lineno)
        for action, message, category, module, lineno in list(warnings.filters)
        if isinstance(category, type) and category is not _Caught
    )


@dataclass(frozen=True, eq=False)
class _Catcher:
    """Holds the state of one ``catching`` block."""

    filters: tuple[WarningFilter, ...]
    log: WarningLog
    older_threads: list[threading.Thread]
    recorder: object
    """``current_recorder()`` at the start. If it has changed, a fit is recording for itself."""


class _CaughtType(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return category is cls or _router.catcher_here() is not None


class _Caught(Warning, metaclass=_CaughtType):
    """As a filter's category, it matches every warning, but only in a thread with a catcher."""


class _Router:
    """Sends each thread's warnings to its innermost catcher, and leaves other threads' alone."""

    def __init__(self) -> None:
        self.catchers: dict[threading.Thread, list[_Catcher]] = {}
        self._lock = threading.RLock()
        self._installed = ExitStack()

    def attach(self, catcher: _Catcher) -> None:
        with self._lock:
            if not self.catchers:
                # This also undoes what fits, in several threads at once, leave in the filters.
                self._installed.enter_context(warnings.catch_warnings())
                self._installed.enter_context(redirected(self._show))
            warnings.simplefilter("always", _Caught)
            thread = threading.current_thread()
            self.catchers = self.catchers | {thread: [*self.catchers.get(thread, ()), catcher]}

    def detach(self) -> None:
        with self._lock:
            thread, catchers = threading.current_thread(), dict(self.catchers)
            if outer := catchers.pop(thread)[:-1]:
                catchers[thread] = outer
            self.catchers = catchers  # replaced and never changed, so that readers need no lock
            if not catchers:
                self._installed.close()

    def catcher_here(self) -> _Catcher | None:
        """Return this thread's catcher, or else that of the fit which started the thread."""
        thread, catchers = threading.current_thread(), self.catchers
        # The threads of joblib's pools know which thread started them.
        if own := catchers.get(thread) or catchers.get(getattr(thread, "_parent", thread)):
            return own[-1]
        innermost = (stack[-1] for stack in catchers.values())
        older = [catcher for catcher in innermost if thread not in catcher.older_threads]
        # A thread that is inside dcv is another caller, and not one that a fit has started.
        is_caller = any(str(f.f_globals.get("__name__")).startswith("dcv.") for f in _frames())
        return older[-1] if older and not is_caller else None

    def _show(self, shown: warnings.WarningMessage) -> None:
        catcher = self.catcher_here()
        if catcher is None or catcher.recorder != current_recorder():
            show_as_usual(shown)
            return
        lineage = tuple(_qualified(base) for base in shown.category.__mro__)
        place = shown.filename, shown.lineno, _module_at(shown.filename)
        caught = WarningRecord(str(shown.message), lineage, *place, model=_model.get())
        action = next((f.action for f in catcher.filters if f.matches(caught)), "default")
        if action == "error":
            raise cast(Warning, shown.message)
        if action != "ignore":
            catcher.log.add([caught])


def _frames() -> Iterator[FrameType]:
    """Yield the frames of this thread that lie outside this module, innermost first."""
    frame = inspect.currentframe()
    while frame:
        if frame.f_globals is not globals():
            yield frame
        frame = frame.f_back


def _module_at(filename: str) -> str:
    """Return the name of the running module with this file, which filters may match."""
    names = (f.f_globals.get("__name__") for f in _frames() if f.f_code.co_filename == filename)
    return str(next(names, filename))


_router = _Router()


@contextmanager
def raised_by(model: int | None) -> Iterator[None]:
    """Mark the warnings of this block as one model's, so that a store gives them to no other."""
    token = _model.set(model)
    try:
        yield
    finally:
        _model.reset(token)


@contextmanager
def catching(filters: tuple[WarningFilter, ...] = ()) -> Iterator[WarningLog]:
    """Log this thread's warnings, ignoring or raising those that ``filters`` say to.

    Use it also to silence warnings: ``warnings.catch_warnings`` would silence every thread.
    """
    catcher = _Catcher(filters, WarningLog(), threading.enumerate(), current_recorder())
    _router.attach(catcher)
    try:
        yield catcher.log
    finally:
        _router.detach()
