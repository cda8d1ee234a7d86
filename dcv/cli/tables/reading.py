"""Reads the cells of CSV and Parquet files with DuckDB, if they fit in memory."""

import bz2
import glob
import gzip
import io
import lzma
import re
import zlib
from contextlib import suppress
from functools import cache, partial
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
from dcv.core.errors import counted

DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_FIRST_BLOCK = 2**16
_LINES_SNIFFED = 2048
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
    """Read a file where it lies if that gives a row for each line, and else from its text."""
    if n_lines := _count_plain_lines(path, file_format):
        with suppress(duckdb.Error):  # reading the text gets further, or finds the cause
            grid = _grid_of(_literal(path), file_format.separator, sample_size=_LINES_SNIFFED)
            if len(grid.widths) == n_lines:
                return grid
    return _read_text(path, file_format)


def _read_text(path: Path, file_format: FileFormat) -> Grid:
    # Python decodes, since DuckDB knows few encodings and only one kind of line end in a file.
    text, separator = _text_of(path, file_format.encoding), file_format.separator
    if separator == "whitespace":
        text, separator = _BLANKS.sub(lambda m: m["kept"] or "\t" * bool(m["gap"]), text), "\t"
    try:
        # DuckDB cannot pad rows in parallel if a cell has a line break.
        grid = _grid_of(io.BytesIO(text.encode()), separator, parallel=False)
    except duckdb.Error as error:
        raise UsageError(
            f"cannot read {path} as CSV: {_gist(error)}; look for a stray quote or separator"
        ) from error
    if not grid.remove_last_row(_LAST_LINE):
        raise UsageError(
            f"cannot read {path} past its first {counted(len(grid.widths), 'row')}: a quote there "
            "is never closed; close or remove it"
        )
    _warn_of_quoted_rows(grid.multiline_cells(), grid.n_columns, separator)
    return grid


def _grid_of(source: str | io.BytesIO, separator: str | None, **options: Any) -> Grid:
    database = connect()
    rows = database.read_csv(
        source,
        sep=separator,
        quotechar='"',
        header=False,
        all_varchar=True,
        hive_partitioning=False,
        # Otherwise the sniffer may drop lines: as comments, or for their length.
        comment="",
        null_padding=True,
        na_values=["\x1f"],  # so that only padding is null
        **options,
    )
    return Grid(database, rows)


def _count_plain_lines(path: Path, file_format: FileFormat) -> int:
    """Count the lines of a file that DuckDB can read as it is. Any other file counts as 0."""
    is_utf8 = re.fullmatch(r"utf[-_]?8([-_]sig)?", file_format.encoding, re.IGNORECASE)
    if not is_utf8 or path.suffix.lower() in DECOMPRESSORS or file_format.separator == "whitespace":
        return 0
    n_feeds, n_returns, end = 0, 0, b""
    with path.open("rb") as file:
        _check_text_fits(path, file.read(_FIRST_BLOCK).decode("latin-1"), 0)
        file.seek(0)
        while block := file.read(2**18):
            codes, end = np.frombuffer(block, np.uint8), (end + block[-100:])[-100:]
            n_feeds += np.count_nonzero(codes == ord("\n"))
            n_returns += np.count_nonzero(codes == ord("\r")) if b"\r" in block else 0
    n_at_end = end[len(end.rstrip(b"\r\n")) :].count(b"\n")
    return int(n_feeds - n_at_end + 1) if n_returns in (0, n_feeds) else 0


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


def _text_of(path: Path, encoding: str) -> str:
    """Read a file in blocks, since a compressed one does not say how large it will be."""
    blocks, n_characters = list[str](), 0
    try:
        with DECOMPRESSORS.get(path.suffix.lower(), open)(path, "rt", encoding=encoding) as file:
            while block := file.read(2**24 if blocks else _FIRST_BLOCK):
                blocks.append(block)
                n_characters += len(block)
                _check_text_fits(path, blocks[0], n_characters)
    except (UnicodeError, LookupError) as error:
        raise UsageError(
            f"cannot read {path} as {encoding} ({error}); name its encoding, as in "
            "--encoding cp1252 or --encoding utf-16"
        ) from error
    except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
        raise UsageError(f"cannot read {path}: {error}") from error
    return "".join([*blocks, "\n", _LAST_LINE, "\n"])


def _check_text_fits(path: Path, start: str, n_characters: int) -> None:
    cells_each = sum(map(start.count, ",;\t|\n")) / max(len(start), 1)
    size = max(n_characters, path.stat().st_size)
    check_memory(path, size * (4 + cells_each * BYTES_PER_TEXT_CELL))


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
    marks = [separator] if separator else list(",;|\t")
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
