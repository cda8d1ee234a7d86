"""Reads CSV and its like with pandas.

pandas must be told where the table starts, and pads a short row in silence. So the first rows,
and the number of fields in each row of a ragged file, come from the standard library's reader.
"""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import re
import warnings
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dcv.cli.messages import UsageError
from dcv.cli.options import FileFormat
from dcv.cli.tables.header import Grid, bare, check_long_rows, padded
from dcv.cli.tables.memory import BYTES_PER_TEXT_CELL, check_memory
from dcv.cli.tables.numbers import DecimalMark, find_decimal_mark
from dcv.cli.tables.raw import NO_VALUE, RawColumn, Texts, filled_rows
from dcv.core.arrays import Array, IntArray

DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SEPARATORS = ",;\t|"
_WHITESPACE = "whitespace"
_FIRST_LINES = 300
_FEW_CLASSES = 20
_BLOCK = 2**20  # characters
_PLAIN_NUMBER = re.compile(r"-?\d+([.,]\d+)?")
# Before 3.1, pandas rounds the last digits wrongly unless it is told not to.
_IS_EXACT = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)


def read_delimited(path: Path, file_format: FileFormat, wanted: Sequence[str]) -> Grid:
    """The separator, unless it is given, is the one that sets the ``wanted`` names apart."""
    csv.field_size_limit(2**31 - 1)
    file = _TextFile(path, file_format.encoding)
    with file.opened() as text:
        lines = list(islice(text, _FIRST_LINES))
        file = replace(
            file, has_lone_returns="\r" in (text.newlines or ()) and text.newlines != "\r\n"
        )
    file.check_memory("".join(lines))
    separator = file_format.separator or max(_SEPARATORS, key=partial(_fit, lines, wanted))
    top = list(_records(lines, separator))
    top = top[:-1] if len(lines) == _FIRST_LINES else top  # the last may be cut short
    mark = find_decimal_mark(padded(top).ravel(), file_format.decimal, separator)
    is_spaced = separator != " " and any(f"{separator} " in line for line in lines)
    reader = _Reader(file, separator, mark, top, set(map(bare, wanted)), is_spaced)
    return Grid(top, mark, separator, reader.columns_from)


def _records(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator == _WHITESPACE:
        spaced = (line.replace("\t", " ").strip() for line in lines)
        return csv.reader(spaced, delimiter=" ", skipinitialspace=True)
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")


def _fit(lines: list[str], wanted: Sequence[str], separator: str) -> tuple[float, ...]:
    """Rate a separator: by the names that it finds, then by even rows, then by whole numbers."""
    rows = [row for row in _records(lines, separator) if len(row) > 1]
    if not rows:
        return (0,)
    sought = set(map(bare, wanted))
    is_wanted = cache(lambda cell: bare(cell) in sought)
    names = next((n for row in rows[:100] if (n := sum(map(is_wanted, row)))), 0)
    width, n_even = Counter(map(len, rows)).most_common(1)[0]
    numbers = [bool(_PLAIN_NUMBER.fullmatch(cell)) for cell in rows[len(rows) // 2]]
    return names, n_even, sum(numbers) / len(numbers), width


@dataclass(frozen=True)
class _TextFile:
    path: Path
    encoding: str
    has_lone_returns: bool = False
    """Whether lines end as on old Macs. pandas miscounts those when it skips rows."""

    @contextmanager
    def opened(self) -> Iterator[io.TextIOWrapper]:
        opener = DECOMPRESSORS.get(self.path.suffix.lower(), open)
        try:
            is_utf8 = codecs.lookup(self.encoding).name == "utf-8"
            with opener(
                self.path, "rt", encoding="utf-8-sig" if is_utf8 else self.encoding
            ) as text:
                yield text
        except (UnicodeError, LookupError) as error:
            raise UsageError(
                f"cannot read {self.path} as {self.encoding} ({error}); name its encoding, as in "
                "--encoding cp1252 or --encoding utf-16"
            ) from error
        except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
            raise UsageError(f"cannot read {self.path}: {error}") from error

    def blocks(self) -> Iterator[str]:
        with self.opened() as text:
            yield from iter(partial(text.read, _BLOCK), "")

    def check_memory(self, start: str) -> None:
        """Estimate from how the file starts. A compressed one must be unpacked to tell its size."""
        n_cells = sum(map(start.count, _SEPARATORS + "\n"))
        per_character = 4 + BYTES_PER_TEXT_CELL * n_cells / max(len(start), 1)
        is_packed = self.path.suffix.lower() in DECOMPRESSORS
        sizes = map(len, self.blocks()) if is_packed else [self.path.stat().st_size]
        for size in accumulate(sizes):
            check_memory(self.path, size * per_character)


@dataclass(frozen=True)
class _Reader:
    file: _TextFile
    separator: str
    mark: DecimalMark
    top: list[list[str]]
    wanted: set[str]
    is_spaced: bool
    """Whether spaces follow separators. Skipping them slows pandas."""

    def columns_from(self, start: int, width: int) -> tuple[list[RawColumn], IntArray]:
        """Read ``width`` columns from the row ``start`` on, and count the fields of each row."""
        samples = padded(self.top[start:], width).T
        dtypes = {at: _likely_dtype(sample) for at, sample in enumerate(samples)}
        for at, name in enumerate(self.top[start - 1][:width] if start else ()):
            if bare(name) in self.wanted and len(set(samples[at])) <= _FEW_CLASSES:
                dtypes[at] = "category"  # classes are told apart by their text

        def parse(as_text: list[int]) -> pd.DataFrame:
            return self._parse(start, dtypes | dict.fromkeys(as_text, object))

        found = {at: _raw(values) for at, values in parse([]).items()}
        if mixed := [at for at in dtypes if found[at] is None]:
            found |= {at: _raw(values) for at, values in parse(mixed)[mixed].items()}

        def column(at: int) -> RawColumn:
            if isinstance(values := found[at], Texts):
                return RawColumn(lambda: values)
            texts = cache(lambda: Texts.of(parse([at])[at].to_numpy()))
            return RawColumn(texts, values, [cell for cell in samples[at] if cell not in NO_VALUE])

        columns = list(map(column, range(width)))
        return columns, self._widths(start, columns)

    def _parse(self, start: int, dtypes: dict[int, Any]) -> pd.DataFrame:
        """Read all columns. For those without a dtype pandas tries numbers."""
        try:
            # Its warnings are of mixed types, and of a separator that needs its slower engine.
            with self.file.opened() as text, warnings.catch_warnings(action="ignore"):
                return pd.read_csv(
                    # Given a path, pandas parses on every core.
                    text if self.file.has_lone_returns else self.file.path.resolve(),
                    encoding=text.encoding,
                    sep=r"\s+" if self.separator == _WHITESPACE else self.separator,
                    skipinitialspace=self.is_spaced,
                    skiprows=start,
                    skip_blank_lines=False,
                    names=list(dtypes),
                    index_col=False,
                    dtype={at: dtype for at, dtype in dtypes.items() if dtype},
                    keep_default_na=False,
                    na_values={at: NO_VALUE for at, dtype in dtypes.items() if not dtype},
                    decimal=self.mark.sign,
                    **({} if _IS_EXACT else {"float_precision": "round_trip"}),
                )
        except pd.errors.ParserError as error:
            widths = self._counted_widths(start)
            check_long_rows(widths[widths > 0], len(dtypes))
            raise UsageError(
                f"cannot read {self.file.path} as CSV ({str(error).strip()}); look for a stray "
                f"quote in data row {np.count_nonzero(widths):,}"
            ) from error

    def _widths(self, start: int, columns: list[RawColumn]) -> IntArray:
        """Count fields, which is slow, only if rows may be short and separators are missing."""
        is_last_filled = columns[-1].is_filled()
        widths = np.broadcast_to(len(columns), len(is_last_filled))
        if is_last_filled.all():
            return widths
        texts: list[Any] = [c.texts().table for c in columns if c.numbers is None]
        if not any(self.separator in "".join(cells) for cells in [*texts, *self.top[:start]]):
            n_rows = len(np.trim_zeros(filled_rows(columns), "b"))
            above = sum(len(row) - 1 for row in self.top[:start] if row)
            n_found = sum(block.count(self.separator) for block in self.file.blocks())
            if n_found == above + n_rows * (len(columns) - 1) and n_rows >= len(widths) - 1:
                return widths
        return self._counted_widths(start)

    def _counted_widths(self, start: int) -> IntArray:
        with self.file.opened() as text:
            return np.fromiter(map(len, islice(_records(text, self.separator), start, None)), int)


def _likely_dtype(sample: Array) -> Any:
    """Choose the quickest way to read a column; None for numbers."""
    written = "".join(cell for cell in sample if cell not in NO_VALUE)
    if not written.strip("0123456789.,+-eE"):
        return None if written else object
    return object if len(set(sample)) > 0.9 * len(sample) else "category"


def _raw(values: pd.Series) -> Texts | Array | None:
    """Return texts, or finite numbers with gaps, or None if pandas made anything else of them."""
    if values.dtype.kind in "iuf":
        numbers = values.to_numpy(float)
        return None if values.dtype.kind == "f" and np.isinf(numbers).any() else numbers
    is_coded = isinstance(values.dtype, pd.CategoricalDtype)
    codes, table = (values.cat.codes, values.cat.categories) if is_coded else values.factorize()
    if table.inferred_type not in ("string", "empty") or (codes < 0).any():
        return None
    texts = Texts.of(table.to_numpy(object))
    has_merged = len(texts.table) < len(table)  # once they had lost the blanks around them
    return Texts(texts.codes[codes] if has_merged else np.asarray(codes), texts.table)
