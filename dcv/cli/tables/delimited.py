"""Reads CSV and its like, with ``pandas.read_csv`` as the only parser.

The first lines are read as text, to find the separator, the decimal mark and the header. The rest
is then read in one call, with numbers as numbers and repeated labels as categories. Only a file
whose rows differ in length, or whose numbers are mixed with words, is parsed a second time.
"""

import bz2
import gzip
import io
import lzma
import re
import warnings
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dcv.cli.messages import UsageError
from dcv.cli.options import FileFormat
from dcv.cli.tables.header import Grid, check_long_rows, name_key, padded
from dcv.cli.tables.memory import BYTES_PER_TEXT_CELL, check_memory
from dcv.cli.tables.numbers import DecimalMark, find_decimal_mark
from dcv.cli.tables.raw import NO_VALUE, RawColumn, Texts, filled_rows
from dcv.core.arrays import Array, IntArray

DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SEPARATORS = ",;\t|"
_WHITESPACE = "whitespace"
_ROW_END = "\x03"  # a control character that no table holds
_FIRST_LINES = 300
_FEW_CLASSES = 20
_BLOCK = 2**20  # characters or cells
_PLAIN_NUMBER = re.compile(r"-?\d+([.,]\d+)?")
# Before 3.1, pandas rounds the last digits wrongly unless it is told not to.
_IS_EXACT = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)


def read_delimited(path: Path, file_format: FileFormat, wanted: Sequence[str]) -> Grid:
    """Read the first rows. The separator, unless given, is the one that sets ``wanted`` apart."""
    keys = set(map(name_key, wanted))
    with _opened(path, file_format.encoding) as text:
        head = "".join(islice(text, _FIRST_LINES))
        has_lone_returns = "\r" in (text.newlines or ()) and text.newlines != "\r\n"
        _check_memory(path, head, text)
    candidates = file_format.separator and [file_format.separator]
    candidates = candidates or [each for each in _SEPARATORS if each in head] or [","]
    tops = {each: _first_rows(head, each) for each in candidates}
    separator = max(tops, key=lambda each: _rating(tops[each], keys))
    top, is_spaced = tops[separator], separator != " " and f"{separator} " in head
    mark = find_decimal_mark(padded(top).ravel(), file_format.decimal, separator)
    body = _Body(
        path, file_format.encoding, separator, mark, top, keys, is_spaced, has_lone_returns
    )
    return Grid(top, mark, separator, body.columns_from)


@contextmanager
def _opened(path: Path, encoding: str) -> Iterator[io.TextIOWrapper]:
    try:
        with DECOMPRESSORS.get(path.suffix.lower(), open)(path, "rt", encoding=encoding) as text:
            yield text
    except (UnicodeError, LookupError) as error:
        raise UsageError(
            f"cannot read {path} as {encoding} ({error}); name its encoding, as in "
            "--encoding cp1252 or --encoding utf-16"
        ) from error
    except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
        raise UsageError(f"cannot read {path}: {error}") from error


def _blocks(text: io.TextIOWrapper) -> Iterator[str]:
    return iter(partial(text.read, _BLOCK), "")


def _check_memory(path: Path, head: str, rest: io.TextIOWrapper) -> None:
    """Extrapolate from the first lines. A compressed file must be unpacked to tell its size."""
    n_cells = sum(map(head.count, _SEPARATORS + "\n"))
    per_character = 4 + BYTES_PER_TEXT_CELL * n_cells / max(len(head), 1)
    is_packed = path.suffix.lower() in DECOMPRESSORS
    sizes = accumulate(map(len, _blocks(rest)), initial=len(head))
    for size in sizes if is_packed else [path.stat().st_size]:
        check_memory(path, size * per_character)


def _read_csv(source: Any, separator: str, **options: Any) -> Any:
    # pandas warns of mixed types, and of a separator that needs its slower engine.
    with warnings.catch_warnings(action="ignore"):
        sep = r"\s+" if separator == _WHITESPACE else separator
        return pd.read_csv(source, sep=sep, index_col=False, skip_blank_lines=False, **options)


def _rows(text: str, separator: str, width: int) -> Iterator[list[str]]:
    """Yield each row's fields, and then one row that is not in the text or has an open quote.

    pandas pads a short row in silence, so each line gets a last field that marks its end.
    ``width`` is a guess at the most fields in a row.
    """
    between = " " if separator == _WHITESPACE else separator
    end, names = between + _ROW_END, range(width + 1)
    lines = text.removeprefix("\ufeff").removesuffix("\n") + '\nx"\n'  # which closes an open quote
    source = between.join(map(str, names)) + "\n" + lines.replace("\n", f"{end}\n")
    options = {"dtype": object, "na_filter": False, "skipinitialspace": separator != " "}
    options["on_bad_lines"] = "skip"  # only the slower engine finds any; ``_parse`` reports them
    size = _BLOCK // width + 1
    blocks = _read_csv(io.StringIO(source), separator, usecols=names, chunksize=size, **options)
    for at, row in enumerate(row for block in blocks for row in block.to_numpy().tolist()):
        if _ROW_END not in row:
            yield from islice(_rows(text, separator, 2 * width), at, None)
            return
        fields = row[: row.index(_ROW_END)]
        yield [] if fields == [""] else fields


def _first_rows(head: str, separator: str) -> list[list[str]]:
    between = " " if separator == _WHITESPACE else separator
    width = 1 + max(line.count(between) for line in head.split("\n"))
    *rows, last = _rows(head, separator, width)
    rows = rows or [last]  # a quote in the first row is never closed
    return [[cell.replace(between + _ROW_END, "") for cell in row] for row in rows]


def _rating(top: list[list[str]], keys: set[str]) -> tuple[float, ...]:
    """Rate a separator: by the wanted names it finds, then by even rows, then by plain numbers."""
    if not (rows := [row for row in top if len(row) > 1]):
        return (0,)
    is_wanted = cache(lambda cell: name_key(cell) in keys)
    n_names = next((n for row in rows[:100] if (n := sum(map(is_wanted, row)))), 0)
    width, n_even = Counter(map(len, rows)).most_common(1)[0]
    are_numbers = [bool(_PLAIN_NUMBER.fullmatch(cell)) for cell in rows[len(rows) // 2]]
    return n_names, n_even, sum(are_numbers) / len(are_numbers), width


@dataclass(frozen=True)
class _Body:
    """Reads the rows below the header."""

    path: Path
    encoding: str
    separator: str
    mark: DecimalMark
    top: list[list[str]]
    keys: set[str]
    """The ``name_key`` of each wanted column."""
    is_spaced: bool
    """Whether spaces follow separators. Skipping them slows pandas."""
    has_lone_returns: bool
    """Whether lines end as on old Macs, which pandas miscounts when it skips rows."""

    def columns_from(self, start: int, width: int) -> tuple[list[RawColumn], IntArray]:
        """Read ``width`` columns from the row ``start`` on, and count the fields of each row."""
        samples = padded(self.top[start:], width).T
        dtypes = {at: _likely_dtype(sample) for at, sample in enumerate(samples)}
        for at, name in enumerate(self.top[start - 1][:width] if start else ()):
            if name_key(name) in self.keys and len(set(samples[at])) <= _FEW_CLASSES:
                dtypes[at] = "category"  # classes are told apart by their text

        def parse(as_text: list[int]) -> pd.DataFrame:
            return self._parse(start, dtypes | dict.fromkeys(as_text, object))

        found = {at: _texts_or_numbers(values) for at, values in parse([]).items()}
        if mixed := [at for at in dtypes if found[at] is None]:
            found |= {at: _texts_or_numbers(values) for at, values in parse(mixed)[mixed].items()}

        def column(at: int) -> RawColumn:
            if isinstance(values := found[at], Texts):
                return RawColumn(lambda: values)
            texts = cache(lambda: Texts.of(parse([at])[at].to_numpy()))
            return RawColumn(texts, values, [cell for cell in samples[at] if cell not in NO_VALUE])

        columns = list(map(column, range(width)))
        is_last_filled = columns[-1].is_filled()
        if is_last_filled.all() or self._has_all_separators(start, columns):
            return columns, np.broadcast_to(width, len(is_last_filled))
        return columns, self._counted_widths(start, width)[:-1]

    def _parse(self, start: int, dtypes: dict[int, Any]) -> pd.DataFrame:
        """Read all columns. For those without a dtype pandas tries numbers."""
        try:
            with _opened(self.path, self.encoding) as text:
                return _read_csv(
                    # Given a path, pandas parses on every core.
                    text if self.has_lone_returns else self.path.resolve(),
                    self.separator,
                    encoding=self.encoding,
                    skipinitialspace=self.is_spaced,
                    skiprows=start,
                    names=list(dtypes),
                    dtype={at: dtype for at, dtype in dtypes.items() if dtype},
                    keep_default_na=False,
                    na_values={at: NO_VALUE for at, dtype in dtypes.items() if not dtype},
                    decimal=self.mark.sign,
                    **({} if _IS_EXACT else {"float_precision": "round_trip"}),
                )
        except pd.errors.ParserError as error:
            widths = self._counted_widths(start, len(dtypes))
            check_long_rows(widths[widths > 0], len(dtypes))
            raise UsageError(
                f"cannot read {self.path} as CSV ({str(error).strip()}); look for a stray "
                f"quote in data row {np.count_nonzero(widths):,}"
            ) from error

    def _has_all_separators(self, start: int, columns: list[RawColumn]) -> bool:
        """Tell quickly that no row is short, if the file has all the separators for full rows."""
        is_filled, separator = filled_rows(columns), self.separator
        n_rows = len(np.trim_zeros(is_filled, "b"))
        expected = n_rows * (len(columns) - 1)
        expected += sum(separator.join(row).count(separator) for row in self.top[:start])
        for texts in (column.texts() for column in columns if column.numbers is None):
            in_quotes = np.array([text.count(separator) for text in texts.table], int)
            expected += int(in_quotes[texts.codes].sum())
        with _opened(self.path, self.encoding) as text:
            found = sum(block.count(separator) for block in _blocks(text))
        return found == expected and n_rows >= len(is_filled) - 1

    def _counted_widths(self, start: int, width: int) -> IntArray:
        """Count the fields of each of the ``_rows`` from ``start`` on."""
        with _opened(self.path, self.encoding) as text:
            rows = _rows(text.read(), self.separator, width)
        return np.fromiter(map(len, islice(rows, start, None)), int)


def _likely_dtype(sample: Array) -> Any:
    """Choose from a column's first cells the quickest way to read it; None for numbers."""
    written = "".join(cell for cell in sample if cell not in NO_VALUE)
    if not written.strip("0123456789.,+-eE"):
        return None if written else object
    return object if len(set(sample)) > 0.9 * len(sample) else "category"


def _texts_or_numbers(values: pd.Series) -> Texts | Array | None:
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
