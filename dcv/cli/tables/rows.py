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
    widths = np.add.reduceat(is_separator.view(np.uint8), starts, dtype=np.int32) + 1
    is_multiline = np.diff(np.flatnonzero(is_end), prepend=-1) > 1
    is_filled = _are_filled(codes, starts, ends, separator)
    columns = starts + piece.start, ends + piece.start, widths, is_filled, is_multiline
    is_row = ends > starts
    return Rows._make(columns if is_row.all() else (column[is_row] for column in columns))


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
    is_filled = is_visible[codes[starts + (codes[starts] == _QUOTE)]] | is_visible[codes[ends - 1]]
    blank = re.compile(rf'(?:[\s\0{separator}]|"[\s\0]*+"(?!"))*+')
    for row in np.flatnonzero(~is_filled):
        line = codes[starts[row] : ends[row]].tobytes().decode()
        is_filled[row] = not blank.fullmatch(line)
    return np.asarray(is_filled)
