"""The cells of a CSV file or a sheet, header and all, held as the bytes of regular CSV."""

import csv
import io
import os
import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import pairwise
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from dcv.cli.tables.raw import NO_VALUE, RawColumn, Texts, stripped
from dcv.cli.tables.rows import find_rows, pieces
from dcv.core.arrays import Array, FloatArray, IntArray

T = TypeVar("T")

_N_THREADS = min(os.cpu_count() or 1, 8)
_ROWS_SAMPLED = 100
_BYTES_PARSED, _FEWEST_ROWS_PARSED = 2**22, 2000  # at a time
_NUL = "\ufdd0"  # Unicode's spare code stands in for NUL, at which pandas would end a cell
# Before 3.1, pandas rounds the last digits wrongly unless it is told not to.
_IS_EXACT = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
_EXACTLY: dict[str, Any] = {} if _IS_EXACT else {"float_precision": "round_trip"}


class Grid:
    """Knows where each row lies, so that few of the cells need to become Python's strings.

    The content is UTF-8, and each line ends in a line feed. If a quote in it is not as RFC 4180
    has it, ``IrregularQuotes`` is raised.
    """

    def __init__(self, content: bytes, separator: str) -> None:
        self._content, self._separator = content, separator
        found = _in_parallel(partial(find_rows, content, separator), pieces(content))
        self._starts, self._ends, self.widths, self.is_filled, self._is_multiline = map(
            np.concatenate, zip(*found, strict=True)
        )
        self.n_columns = int(self.widths.max(initial=1))
        self._field = re.compile(f'(?:"((?:[^"]++|"")*+)"|([^{separator}]*)){re.escape(separator)}')
        self._known_fields: dict[int, list[str]] = {}

    @classmethod
    def of_rows(cls, rows: Iterable[Iterable[str]]) -> Self:
        text = io.StringIO()
        csv.writer(text, lineterminator="\r\n").writerows(rows)  # so that both get quotes
        return cls(text.getvalue().replace("\r\n", "\n").encode(), ",")

    def fields(self, row: int) -> list[str]:
        """Return the text of one row as it is written, but for the quotes around a cell."""
        if row not in self._known_fields:
            line = self._content[self._starts[row] : self._ends[row]].decode()
            if '"' in line:
                pairs = self._field.findall(line + self._separator)
                fields = [quoted.replace('""', '"') or plain for quoted, plain in pairs]
            else:
                fields = line.split(self._separator)
            self._known_fields[row] = fields
        return self._known_fields[row]

    def cells(self, rows: IntArray) -> Array:
        """Return the text of a few rows, padded to one width."""
        cells = np.full((len(rows), self.n_columns), "", object)
        for at, row in enumerate(rows):
            cells[at, : self.widths[row]] = self.fields(row)
        return stripped(cells)

    def multiline_cells(self) -> list[str]:
        """List the cells that have a line break."""
        rows = np.flatnonzero(self._is_multiline).tolist()
        return [cell for row in rows for cell in self.fields(row) if "\n" in cell]

    def columns(self, rows: IntArray, decimal: str) -> list[RawColumn]:
        """Return these rows of each column. Their numbers must ascend."""
        sample = self.cells(rows[:: len(rows) // _ROWS_SAMPLED + 1])
        likely = {at for at, cells in enumerate(sample.T) if _may_be_numbers(cells)}
        everything = range(self.n_columns)
        found = self._read(rows, everything, likely, decimal)
        if mixed := [at for at in everything if found[at] is None]:
            found |= self._read(rows, mixed, set())
        return [self._column(rows, at, found[at]) for at in everything]

    def _column(self, rows: IntArray, column: int, values: Any) -> RawColumn:
        if isinstance(values, Texts):
            return RawColumn(lambda: values)

        def texts_at(at: IntArray) -> list[str]:
            return [self.fields(row)[column].strip() for row in rows[at].tolist()]

        return RawColumn(cache(lambda: self._read(rows, [column], set())[column]), values, texts_at)

    def _read(
        self, rows: IntArray, columns: Sequence[int], numeric: set[int], decimal: str = "."
    ) -> dict[int, Any]:
        """Read columns as ``Texts``, or the ``numeric`` ones as numbers, or else as None."""
        # This row gives pandas the full width, and keeps it from making numbers of categories.
        first = self._separator.join("0" if at in numeric else "x" for at in range(self.n_columns))
        parse = partial(
            pd.read_csv,
            sep=self._separator,
            header=None,
            usecols=None if len(columns) == self.n_columns else list(columns),
            dtype={at: "category" for at in columns if at not in numeric}
            if numeric
            else "category",
            keep_default_na=False,
            na_values=dict.fromkeys(numeric, NO_VALUE),
            decimal=decimal,
            skip_blank_lines=False,
            low_memory=False,
            **_EXACTLY,
        )

        def read_part(some: IntArray) -> list[Any]:
            table = parse(io.BytesIO(self._lines(f"{first}\n".encode(), some)))
            assert len(table) == 1 + len(some)
            return [column.values[1:] for _, column in table.items()]

        n_parts = min(len(self._content) // _BYTES_PARSED, len(rows) // _FEWEST_ROWS_PARSED) + 1
        parts = _in_parallel(read_part, np.array_split(rows, n_parts))
        by_column = dict(zip(columns, zip(*parts, strict=True), strict=True))
        joined = _in_parallel(
            lambda at: (_as_numbers if at in numeric else _as_texts)(by_column[at]), columns
        )
        return dict(zip(columns, joined, strict=True))

    def _lines(self, first: bytes, rows: IntArray) -> bytes:
        starts, ends, view = self._starts[rows], self._ends[rows] + 1, memoryview(self._content)
        breaks = [0, *(np.flatnonzero(starts[1:] != ends[:-1]) + 1), len(rows)]
        runs = [view[starts[first] : ends[last - 1]] for first, last in pairwise(breaks) if last]
        return b"".join([first, *runs]).replace(b"\0", _NUL.encode())


def _in_parallel(work: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """NumPy and pandas' parser release the GIL."""
    with ThreadPoolExecutor(_N_THREADS) as threads:
        return list(threads.map(work, items))


def _may_be_numbers(cells: Array) -> bool:
    written = "".join(cell for cell in cells if cell not in NO_VALUE)
    return bool(written) and not written.strip("0123456789.,+-eE")


def _as_numbers(parts: Sequence[Any]) -> FloatArray | None:
    """Join the parts of a column, if they hold only finite numbers and gaps."""
    if any(part.dtype.kind not in "iuf" for part in parts):
        return None
    if any(part.dtype.kind == "f" and np.isinf(part).any() for part in parts):
        return None
    return np.concatenate(parts, dtype=float)


def _as_texts(parts: Sequence[Any]) -> Texts:
    """Join the parts of a column, each of which has categories of its own."""
    codes, tables, n_texts = [], [], 0
    for part in parts:
        its_codes, used = pd.factorize(part.codes)
        codes.append(its_codes + n_texts)
        tables.append(np.append(part.categories.to_numpy(object), "")[used])  # padding is -1
        n_texts += len(used)
    texts = [text.replace(_NUL, "\0") for text in np.concatenate(tables)]
    joined = Texts.of(np.array(texts, object))
    return Texts(joined.codes[np.concatenate(codes)], joined.table)
