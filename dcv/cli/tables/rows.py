"""Finds the rows in the bytes of regular CSV, and counts their fields, without parsing a cell."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dcv.core.arrays import Array, BoolArray, IntArray

_PIECE = 2**20  # bytes, few enough to stay in the processor's cache
_QUOTE, _LINE_FEED = b'"\n'


class IrregularQuotes(Exception):
    """A quote neither opens nor closes a cell, and is not doubled inside one."""


class Rows(NamedTuple):
    """Each array has an entry for each row. An empty line is no row."""

    starts: IntArray
    ends: IntArray
    widths: IntArray
    is_filled: BoolArray
    """Whether some cell has more than blanks."""
    is_multiline: BoolArray


def pieces(content: bytes, size: int = _PIECE) -> Iterator[slice]:
    """Cut the content between rows, into pieces of at least ``size`` bytes but for the last."""
    start = 0
    while True:
        end = content.find(b"\n", start + size) + 1 or len(content)
        is_open = content.find(b'"', start, end) >= 0 and content.count(b'"', start, end) % 2
        while is_open and end < len(content):
            quote = content.find(b'"', end)
            further = len(content) if quote < 0 else content.index(b"\n", quote) + 1
            is_open, end = not content.count(b'"', end, further) % 2, further
        yield slice(start, end)
        if (start := end) == len(content):
            return


def find_rows(content: bytes, separator: str, piece: slice) -> Rows:
    codes = np.frombuffer(content, np.uint8)[piece]
    feeds, is_separator = np.flatnonzero(codes == _LINE_FEED), codes == ord(separator)
    is_end = np.ones(len(feeds), bool)
    if content.find(b'"', piece.start, piece.stop) >= 0:
        is_outside = _outside_quotes(codes, separator)
        is_separator &= is_outside
        is_end = is_outside[feeds]
    ends = feeds[is_end]
    starts = np.append(0, ends + 1)[:-1]
    widths = np.diff(_count_before(is_separator, ends), prepend=np.int32(0)) + 1
    is_multiline = np.diff(np.flatnonzero(is_end), prepend=-1) > 1
    is_filled = _are_filled(codes, starts, ends, separator)
    columns = starts + piece.start, ends + piece.start, widths, is_filled, is_multiline
    is_row = ends > starts
    return Rows._make(columns if is_row.all() else (column[is_row] for column in columns))


def _count_before(marks: BoolArray, places: IntArray) -> Array:
    """Count the marks before each place. As bits they are summed 64 at a time."""
    bits = np.packbits(marks, bitorder="little")
    words = np.pad(bits, (0, -len(bits) % 8)).view("<u8")
    through = np.cumsum(np.bitwise_count(words), dtype=np.int32)
    word, bit = places >> 6, (places & 63).astype(np.uint64)
    return np.asarray(through[word] - np.bitwise_count(words[word] >> bit))


def _outside_quotes(codes: Array, separator: str) -> BoolArray:
    """Mark the bytes that no quotes enclose. A doubled quote closes and opens again."""
    quotes = np.flatnonzero(codes == _QUOTE)
    if len(quotes) % 2:
        raise IrregularQuotes
    # The byte before the first is the last, which is a line feed too.
    beside = np.append(codes[quotes[::2] - 1], codes[quotes[1::2] + 1])
    if not ((beside == ord(separator)) | (beside == _LINE_FEED) | (beside == _QUOTE)).all():
        raise IrregularQuotes
    lengths = np.diff(quotes, prepend=0, append=len(codes))
    return np.repeat(np.arange(len(lengths)) & 1 == 0, lengths)


def _are_filled(codes: Array, starts: IntArray, ends: IntArray, separator: str) -> BoolArray:
    """Nearly every row has a visible character at one of its ends, and needs no closer look."""
    is_visible = np.zeros(256, bool)
    is_visible[ord("!") : ord("~") + 1] = True
    is_visible[[_QUOTE, ord(separator)]] = False
    first, last = codes.take(starts + (codes.take(starts) == _QUOTE)), codes.take(ends - 1)
    is_filled = is_visible.take(first) | is_visible.take(last)
    blank = re.compile(rf'(?:[\s\0{separator}]|"[\s\0]*+"(?!"))*+')
    for row in np.flatnonzero(~is_filled):
        line = codes[starts[row] : ends[row]].tobytes().decode()
        is_filled[row] = not blank.fullmatch(line)
    return np.asarray(is_filled)
