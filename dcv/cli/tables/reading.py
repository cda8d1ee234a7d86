"""Reads the cells of CSV and Parquet files, if they fit in memory."""

import bz2
import glob
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import psutil
from dask.utils import format_bytes, parse_bytes

from dcv.cli.messages import UsageError, print_warning
from dcv.cli.options import FileFormat
from dcv.cli.tables.grid import Grid
from dcv.cli.tables.raw import RawColumn, Texts
from dcv.cli.tables.rows import IrregularQuotes, pieces
from dcv.core.errors import counted

DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_BLOCK = 2**20
_CHARACTERS_JUDGED = 2**16
_BYTES_SNIFFED = 2**15
_ROWS_FETCHED = 2048
_SEPARATORS = ",;|\t"
BYTES_PER_TEXT_CELL = 48
_BYTES_PER_NUMBER = 32
_NUMBER_TYPES = re.compile(r"U?(TINY|SMALL|BIG)INT|U?INTEGER|FLOAT|DOUBLE")
_NESTED_TYPES = re.compile(r".*\]|(STRUCT|MAP|UNION)\(.*|BLOB")
_LINE_BREAKS = re.compile(r"\n(?:\s*\n)?")  # with the blank lines that follow
_BLANKS = re.compile(r'(?P<kept>"[^"]*")|^[ \t]+|[ \t]+$|(?P<gap>[ \t]+)', re.MULTILINE)
# DuckDB stops in silence at a quote that is never closed, and this line is then missing.
_LAST_LINE = "EndOfTheFile"


def connect() -> duckdb.DuckDBPyConnection:
    """Open a database in memory that neither downloads extensions nor spills to the disk."""
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    database = duckdb.connect(config={**offline, "temp_directory": ""})
    database.execute("SET enable_progress_bar = false")
    return database


def read_csv(path: Path, file_format: FileFormat) -> Grid:
    """Take a file as it is if it is regular CSV, and else have DuckDB make sense of it."""
    content, separator = _content_of(path, file_format.encoding), file_format.separator
    if separator == "whitespace":
        tabbed = _BLANKS.sub(lambda m: m["kept"] or "\t" * bool(m["gap"]), content.decode())
        content, separator = tabbed.encode(), "\t"
    elif separator is None and file_format.decimal == ",":
        separator = _separator_besides_commas(_head(content))
    grid = _as_it_is(path, content, separator) or Grid.of_rows(_parsed(path, content, separator))
    _warn_of_quoted_rows(grid.multiline_cells(), grid.n_columns, separator)
    return grid


def _head(content: bytes) -> bytes:
    return content[next(pieces(content, _BYTES_SNIFFED))]


def _separator_besides_commas(head: bytes) -> str | None:
    """Find the one other mark that parts most rows. DuckDB would often split at decimal commas."""
    marks = []
    for mark in _SEPARATORS.replace(",", ""):
        with suppress(IrregularQuotes):
            widths = Grid(head, mark).widths
            if 2 * (widths > 1).sum() > len(widths):
                marks.append(mark)
    return marks[0] if len(marks) == 1 else None


def _as_it_is(path: Path, content: bytes, separator: str | None) -> Grid | None:
    """Find the separator that gives the first rows as DuckDB reads them, if the rest fit those."""
    head = _head(content)
    if len(head) == len(content):
        return None
    with suppress(UsageError, IrregularQuotes):  # DuckDB reads further, or finds the cause
        rows = list(_parsed(path, head, separator))
        for mark in _SEPARATORS:
            if _are_rows_of(rows, head, mark):
                grid = Grid(content, mark)
                return grid if 1 < grid.n_columns == max(map(len, rows)) else None
    return None


def _are_rows_of(rows: list[list[str]], content: bytes, separator: str) -> bool:
    try:
        grid = Grid(content, separator)
    except IrregularQuotes:
        return False
    return grid.n_columns > 1 and rows == list(map(grid.fields, range(len(grid.widths))))


def _parsed(path: Path, content: bytes, separator: str | None) -> Iterator[list[str]]:
    """Yield the fields of each row."""
    n_rows, held = 0, None
    try:
        with connect() as database:
            rows = database.read_csv(
                io.BytesIO(content + f"\n{_LAST_LINE}\n".encode()),
                sep=separator,
                quotechar='"',
                header=False,
                all_varchar=True,
                # Otherwise the sniffer may drop lines: as comments, or for their length.
                comment="",
                null_padding=True,
                parallel=False,
                na_values=["\x1f"],  # so that only padding is null
            )
            rows.create_view("cells")
            fetch = partial(database.execute("FROM cells").fetchmany, _ROWS_FETCHED)
            for row in chain.from_iterable(iter(fetch, [])):
                if held is not None:
                    yield held
                n_rows, held = n_rows + 1, _without_padding(row)
    except duckdb.Error as error:
        raise UsageError(
            f"cannot read {path} as CSV: {_gist(error)}; look for a stray quote or separator"
        ) from error
    if held != [_LAST_LINE]:
        raise UsageError(
            f"cannot read {path} past its first {counted(n_rows, 'row')}: a quote there "
            "is never closed; close or remove it"
        )


def _without_padding(row: tuple[Any, ...]) -> list[str]:
    fields = list(row)
    while len(fields) > 1 and fields[-1] is None:
        fields.pop()
    return fields


def _literal(path: Path) -> str:
    """Escape a path, which DuckDB would take for a pattern."""
    return glob.escape(str(path.resolve()))


def read_parquet(path: Path) -> tuple[dict[str, RawColumn], int]:
    """Return the columns by name, and their length."""
    literal = _literal(path)
    try:
        with connect() as database:
            rows = database.read_parquet(literal, hive_partitioning=False)
            check_memory(path, _memory_for_parquet(database, literal))
            columns = rows.select(*_plain_columns(rows)).fetchnumpy()
            names = dict(zip(rows.columns, _parquet_names(database, literal), strict=True))
            if len(set(names.values())) < len(names):
                raise UsageError(f"columns of {path} share a name; give each a name of its own")
            n_rows = len(next(iter(columns.values())))
            return {names[name]: _filled(columns.pop(name)) for name in list(columns)}, n_rows
    except duckdb.Error as error:
        raise UsageError(f"cannot read {path} as Parquet: {_gist(error)}") from error


def _content_of(path: Path, encoding: str) -> bytes:
    """Return a file's text as UTF-8, with a line feed at the end of each line.

    It is read in blocks, since a compressed file does not say how large it will be.
    """
    content, start, last = io.BytesIO(), "", ""
    try:
        size = path.stat().st_size
        with DECOMPRESSORS.get(path.suffix.lower(), open)(path, "rt", encoding=encoding) as file:
            while block := file.read(_BLOCK):
                content.write((block if start else block.removeprefix("\ufeff")).encode())
                start, last = start or block[:_CHARACTERS_JUDGED], block[-1]
                check_memory(path, max(content.tell(), size) * _memory_per_character(start))
    except (UnicodeError, LookupError) as error:
        raise UsageError(
            f"cannot read {path} as {encoding} ({error}); name its encoding, as in "
            "--encoding cp1252 or --encoding utf-16"
        ) from error
    except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
        raise UsageError(f"cannot read {path}: {error}") from error
    content.write(b"" if last == "\n" else b"\n")
    return content.getvalue()


@lru_cache(1)
def _memory_per_character(start: str) -> float:
    """Estimate the bytes that a character of a file will take, from how the file starts."""
    return 4 + sum(map(start.count, ",;\t|\n")) / len(start) * BYTES_PER_TEXT_CELL


def _parquet_names(database: duckdb.DuckDBPyConnection, literal: str) -> list[str]:
    """Return the file's own column names. DuckDB renames those that differ only in case."""
    query = "SELECT name, coalesce(num_children, 0) FROM parquet_schema(?)"
    names, n_nested = [], 0
    for name, n_children in database.execute(query, [literal]).fetchall()[1:]:
        if n_nested:
            n_nested -= 1
        else:
            names.append(name)
        n_nested += n_children
    return names


def _plain_columns(rows: duckdb.DuckDBPyRelation) -> list[duckdb.Expression]:
    chosen = []
    for name, kind in zip(rows.columns, map(str, rows.types), strict=True):
        column = duckdb.SQLExpression('"{}"'.format(name.replace('"', '""')))
        if _NESTED_TYPES.fullmatch(kind):
            print_warning(f"column {name!r} is left out, since it holds {kind}")
        elif _NUMBER_TYPES.fullmatch(kind):
            chosen.append(column)
        else:
            # Whole decimals may be long ids, which would merge as floats.
            is_fraction = kind.startswith("DECIMAL") and not kind.endswith(",0)")
            plain = duckdb.dtype("DOUBLE" if is_fraction else "VARCHAR")
            chosen.append(column.cast(plain).alias(name))
    return chosen


def _filled(column: Any) -> RawColumn:
    values, kind, is_gap = np.ma.getdata(column), column.dtype.kind, np.ma.getmaskarray(column)
    # As floats, long ids would merge.
    if kind == "f" or (kind in "iu" and (np.abs(values.astype(float)) < 2**53).all()):
        return RawColumn.of_numbers(np.where(is_gap, np.nan, values.astype(float)))
    return RawColumn(cache(partial(Texts.of, np.where(is_gap, "", values.astype(object)))))


def _memory_for_parquet(database: duckdb.DuckDBPyConnection, literal: str) -> float:
    query = "SELECT sum(num_values * ? + total_uncompressed_size) FROM parquet_metadata(?)"
    return float(database.execute(query, [_BYTES_PER_NUMBER, literal]).fetchall()[0][0] or 0)


@cache
def _memory_limit() -> int:
    """Return DuckDB's memory limit, which heeds that of a container or a batch job."""
    with connect() as database:
        return parse_bytes(database.sql("SELECT current_setting('memory_limit')").fetchall()[0][0])


def check_memory(path: Path, needed: float) -> None:
    available = min(_memory_limit(), psutil.virtual_memory().available)
    if needed > available:
        raise UsageError(
            f"{path} would need about {format_bytes(int(needed))} of memory, and "
            f"{format_bytes(available)} is available; use a sample of its rows or fewer columns"
        )


def _gist(error: duckdb.Error) -> str:
    """Return DuckDB's message without its advice, which is about its own options."""
    cause = re.split(r"Possible (?:fixes|Solution)|The search space", str(error))[0]
    cause = re.sub(r'Invalid Input Error: | "DUCKDB_INTERNAL[^"]*"', "", cause)
    return "; ".join(line.rstrip(".")[:200] for line in cause.splitlines() if line.strip())


def _warn_of_quoted_rows(multiline: list[str], width: int, separator: str | None) -> None:
    """Among many cells of prose, a few look like rows by chance."""
    marks = [separator] if separator else list(_SEPARATORS)
    suspects = [cell for cell in multiline if any(_holds_rows(cell, m, width) for m in marks)]
    if width > 1 and 2 * len(suspects) > len(multiline):
        n_lost = sum(cell.count("\n") for cell in suspects)
        print_warning(
            f"stray quotes seem to have swallowed {counted(n_lost, 'row')}: all between two "
            f"quotes is one cell, as is {suspects[0][:40]!r}; remove the quotes"
        )


def _holds_rows(cell: str, separator: str, width: int) -> bool:
    first, *inner, last = _LINE_BREAKS.split(cell)
    fits = [line.count(separator) == width - 1 for line in inner or [first + last]]
    return 2 * sum(fits) > len(fits)
