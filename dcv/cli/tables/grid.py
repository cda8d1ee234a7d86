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

_ROWS_SAMPLED = 100
_BYTES_PARSED, _FEWEST_ROWS_PARSED = 2**22, 2000  # at a time
_NUL = "\ufdd0"  # Unicode's spare code stands in for NUL, at which pandas would end a cell
# Before 3.1, pandas rounds the last digits wrongly unless it is told not to.
_IS_EXACT = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
_EXACTLY: dict[str, Any] = {} if _IS_EXACT else {"float_precision": "round_trip"}
# That takes the GIL for each number, and threads would only fight over it.
_N_THREADS = min(os.cpu_count() or 1, 8) if _IS_EXACT else 1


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
        dtypes = dict(enumerate(map(_likely_dtype, sample.T)))
        found = self._read(rows, dtypes, decimal)
        if mixed := [at for at in dtypes if found[at] is None]:
            found |= self._read(rows, dict.fromkeys(mixed, "object"))
        return [self._column(rows, at, found[at]) for at in dtypes]

    def _column(self, rows: IntArray, column: int, values: Any) -> RawColumn:
        if isinstance(values, Texts):
            return RawColumn(lambda: values)

        def texts_at(at: IntArray) -> list[str]:
            return [self.fields(row)[column].strip() for row in rows[at].tolist()]

        texts = cache(lambda: self._read(rows, {column: "object"})[column])
        return RawColumn(texts, values, texts_at)

    def _read(
        self, rows: IntArray, dtypes: dict[int, str | None], decimal: str = "."
    ) -> dict[int, Any]:
        """Read columns as ``Texts``. One without a dtype gives numbers, or None if it has more."""
        numbers = {at: np.empty(len(rows)) for at, dtype in dtypes.items() if dtype is None}
        parse = self._parser(dtypes, decimal)

        def read_part(part: slice) -> dict[int, Any]:
            return {
                at: _copy_numbers(values, numbers[at][part]) if at in numbers else _encode(values)
                for at, values in parse(rows[part]).items()
            }

        size = max(len(rows) * _BYTES_PARSED // (len(self._content) + 1), _FEWEST_ROWS_PARSED)
        parts = _in_parallel(
            read_part, (slice(s, s + size) for s in range(0, len(rows) or 1, size))
        )

        def join(at: int) -> Texts | FloatArray | None:
            its = [part[at] for part in parts]
            return _joined(its) if at not in numbers else numbers[at] if all(its) else None

        return dict(zip(dtypes, _in_parallel(join, dtypes), strict=True))

    def _parser(
        self, dtypes: dict[int, str | None], decimal: str
    ) -> Callable[[IntArray], dict[int, Any]]:
        """Return a function that has pandas parse these columns of some rows."""
        # This row gives pandas the full width, and keeps it from making numbers of categories.
        first = self._separator.join("x" if dtypes.get(at) else "0" for at in range(self.n_columns))

        def parse(rows: IntArray) -> dict[int, Any]:
            table = pd.read_csv(
                io.BytesIO(self._lines(f"{first}\n".encode(), rows)),
                sep=self._separator,
                header=None,
                usecols=None if len(dtypes) == self.n_columns else list(dtypes),
                dtype={at: dtype for at, dtype in dtypes.items() if dtype},
                keep_default_na=False,
                na_values={at: NO_VALUE for at, dtype in dtypes.items() if dtype is None},
                decimal=decimal,
                skip_blank_lines=False,
                low_memory=False,
                **_EXACTLY,
            )
            return {at: table[at].values[1:] for at in dtypes}

        return parse

    def _lines(self, first: bytes, rows: IntArray) -> bytes:
        starts, ends, view = self._starts[rows], self._ends[rows] + 1, memoryview(self._content)
        breaks = [0, *(np.flatnonzero(starts[1:] != ends[:-1]) + 1), len(rows)]
        runs = [view[starts[first] : ends[last - 1]] for first, last in pairwise(breaks) if last]
        return b"".join([first, *runs]).replace(b"\0", _NUL.encode())


def _in_parallel(work: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """NumPy and pandas' parser release the GIL."""
    with ThreadPoolExecutor(_N_THREADS) as threads:
        return list(threads.map(work, items))


def _likely_dtype(sample: Array) -> str | None:
    """Choose the quickest way to read a column. For numbers pandas chooses."""
    written = "".join(cell for cell in sample if cell not in NO_VALUE)
    if written and not written.strip("0123456789.,+-eE"):
        return None
    return "object" if len(set(sample)) > 0.9 * len(sample) else "category"


def _copy_numbers(values: Array, to: FloatArray) -> bool:
    """Copy the values if all are finite numbers or gaps, and tell whether they are."""
    kind = values.dtype.kind
    if are_plain := kind in "iu" or (kind == "f" and not np.isinf(values).any()):
        to[:] = values
    return are_plain


def _encode(values: Any) -> Texts:
    codes, table = pd.factorize(values, use_na_sentinel=False)
    texts = [text.replace(_NUL, "\0") if isinstance(text, str) else "" for text in table]
    return Texts(codes.astype(np.int32), np.array(texts, object))


def _joined(parts: Sequence[Texts]) -> Texts:
    """Join the parts of a column, each of which has a table of its own."""
    merged = Texts.of(np.concatenate([part.table for part in parts]))
    places = np.split(merged.codes, np.cumsum([len(part.table) for part in parts])[:-1])
    codes = [its.astype(np.int32).take(part.codes) for its, part in zip(places, parts, strict=True)]
    return Texts(np.concatenate(codes), merged.table)
