"""A SHA-256 of any value, which is the same for an equal value in another process."""

import hashlib
import struct
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from dcv.store.code import Name, importable_name
from dcv.store.contents import parts_of

_ATOMS: dict[type, Callable[[Any], bytes]] = {
    type(None): lambda _: b"",
    bool: lambda flag: bytes([flag]),
    int: lambda number: hex(number).encode(),
    float: struct.Struct("<d").pack,
    str: lambda text: text.encode(errors="surrogatepass"),
    bytes: lambda content: content,
    memoryview: lambda view: hashlib.sha256(view).digest(),
}
_LONG_LIST = 64


class NoFingerprint(Exception):
    """The value holds something whose content cannot be read, such as an open file."""


class Fingerprinter:
    """Remembers what it has seen, so values must not change while it is in use."""

    def __init__(self) -> None:
        # Each digest is kept with its value, which keeps that id from being used again.
        self._known: dict[int, tuple[Any, bytes]] = {}
        self._in_cycles: dict[int, tuple[Any, bytes]] = {}
        self._depths: dict[int, int] = {}
        self._cycles_met = 0
        self.names: set[Name] = set()
        """Of the code in the user's modules that it has met."""

    def __call__(self, *values: Any) -> str:
        try:
            return hashlib.sha256(self._framed(values)).hexdigest()
        except Exception as error:
            raise NoFingerprint(str(error) or type(error).__name__) from error
        finally:
            # The digest of a part of a cycle depends on where the cycle was entered.
            self._in_cycles.clear()
            self._depths.clear()

    def _framed(self, value: Any) -> bytes:
        """Bytes that show where they end, so that no two sequences of values give the same."""
        kind = type(value)
        if kind in _ATOMS:
            content = _ATOMS[kind](value)
            return b"%b:%d:%b" % (kind.__name__.encode(), len(content), content)
        if id(value) in self._known:
            return self._known[id(value)][1]
        if id(value) in self._depths:
            self._cycles_met += 1
            return b"^%d:" % (len(self._depths) - self._depths[id(value)])
        if id(value) in self._in_cycles:
            self._cycles_met += 1
            return self._in_cycles[id(value)][1]
        return self._first_visit(value)

    def _first_visit(self, value: Any) -> bytes:
        cycles_before = self._cycles_met
        self._depths[id(value)] = len(self._depths)
        digest = hashlib.sha256()
        for piece in self._pieces(value):
            digest.update(piece)
        del self._depths[id(value)]
        framed = b"#" + digest.digest()
        if self._cycles_met > cycles_before:
            self._in_cycles[id(value)] = value, framed
        elif type(value) not in (list, tuple):  # mostly made by parts_of, and may hold copies
            self._known[id(value)] = value, framed
        return framed

    def _pieces(self, value: Any) -> Iterable[bytes]:
        kind = type(value)
        if kind in (set, frozenset):
            return [self._framed(kind.__name__), *sorted(map(self._framed, value))]
        if kind in (list, tuple):
            return [self._framed(kind.__name__), *map(self._framed, _packed(value))]
        if name := importable_name(value):
            self.names.add(name)
        label = "class" if isinstance(value, type) else kind
        return [self._framed("object"), self._framed(label), self._framed(parts_of(value))]


def _packed(items: Any) -> Any:
    """A long run of text or of floats in a form that is hashed at once."""
    kinds = set(map(type, items)) if len(items) > _LONG_LIST else None
    if kinds == {str}:
        return "texts", np.fromiter(map(len, items), "<i8").data, "".join(items)
    if kinds == {float}:
        return "floats", np.array(items, "<f8").data
    return ("items", *items)
