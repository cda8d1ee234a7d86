"""Reads the cells of CSV and Parquet files with DuckDB, if they fit in memory."""

import bz2
import glob
import gzip
import io
import lzma
import re
import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import psutil
from dask.utils import format_bytes, parse_bytes

from dcv.cli.messages import UsageError, print_warning
from dcv.cli.options import FileFormat
from dcv.cli.tables.cells import TEXT
from dcv.core.arrays import Array, IntArray
from dcv.core.errors import counted

DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_CELLS_PER_BLOCK = 20_000
BYTES_PER_TEXT_CELL = 48
_BYTES_PER_NUMBER = 32
_NUMBER_TYPES = re.compile(r"U?(TINY|SMALL|BIG)INT|U?INTEGER|FLOAT|DOUBLE")
_NESTED_TYPES = re.compile(r".*\]|(STRUCT|MAP|UNION)\(.*|BLOB")
_LINE_BREAKS = re.compile(r"\n(?:\s*\n)?")  # with the blank lines that follow
_BLANKS = re.compile(r'(?P<kept>"[^"]*")|^[ \t]+|[ \t]+$|(?P<gap>[ \t]+)', re.MULTILINE)
# DuckDB stops in silence at a quote that is never closed, and this line is then missing.
_LAST_LINE = "EndOfTheFile"


@dataclass(frozen=True)
class Grid:
    """The cells of a CSV file or a sheet as text, header and all."""

    cells: Array
    widths: IntArray
    """How many fields each row had before it was padded."""


def connect() -> duckdb.DuckDBPyConnection:
    """Open a database in memory that neither downloads extensions nor spills to the disk."""
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    database = duckdb.connect(config={**offline, "temp_directory": ""})
    database.execute("SET enable_progress_bar = false")
    return database


def read_csv(path: Path, file_format: FileFormat) -> Grid:
    # Python decodes, since DuckDB knows few encodings and takes a path for a pattern.
    text, separator = _text_of(path, file_format.encoding), file_format.separator
    if separator == "whitespace":
        text, separator = _BLANKS.sub(lambda m: m["kept"] or "\t" * bool(m["gap"]), text), "\t"
    try:
        with connect() as database:
            rows = database.read_csv(
                io.BytesIO(text.encode()),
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
            del text
            rows.create_view("cells")
            grid, multiline = _grid_of(database.execute("FROM cells"), len(rows.columns))
    except duckdb.Error as error:
        raise UsageError(
            f"cannot read {path} as CSV: {_gist(error)}; look for a stray quote or separator"
        ) from error
    if grid.cells[-1:, 0].tolist() != [_LAST_LINE]:
        raise UsageError(
            f"cannot read {path} past its first {counted(len(grid.cells), 'row')}: a quote there "
            "is never closed; close or remove it"
        )
    _warn_of_quoted_rows(multiline, grid.cells.shape[1], separator)
    return Grid(grid.cells[:-1], grid.widths[:-1])


def read_parquet(path: Path) -> dict[str, Array]:
    """Columns by name, as floats or else as text."""
    literal = glob.escape(str(path.resolve()))
    try:
        with connect() as database:
            rows = database.read_parquet(literal, hive_partitioning=False)
            check_memory(path, _memory_for_parquet(database, literal))
            columns = rows.select(*_plain_columns(rows)).fetchnumpy()
            names = dict(zip(rows.columns, _parquet_names(database, literal), strict=True))
            if len(set(names.values())) < len(names):
                raise UsageError(f"columns of {path} share a name; give each a name of its own")
            return {names[name]: _filled(columns.pop(name)) for name in list(columns)}
    except duckdb.Error as error:
        raise UsageError(f"cannot read {path} as Parquet: {_gist(error)}") from error


def _text_of(path: Path, encoding: str) -> str:
    """Read a file in blocks, since a compressed one does not say how large it will be."""
    blocks, n_characters = list[str](), 0
    try:
        with DECOMPRESSORS.get(path.suffix.lower(), open)(path, "rt", encoding=encoding) as file:
            while block := file.read(2**24 if blocks else 2**16):
                blocks.append(block)
                n_characters += len(block)
                cells_each = sum(map(blocks[0].count, ",;\t|\n")) / len(blocks[0])
                size = max(n_characters, path.stat().st_size)
                check_memory(path, size * (4 + cells_each * BYTES_PER_TEXT_CELL))
    except (UnicodeError, LookupError) as error:
        raise UsageError(
            f"cannot read {path} as {encoding} ({error}); name its encoding, as in "
            "--encoding cp1252 or --encoding utf-16"
        ) from error
    except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
        raise UsageError(f"cannot read {path}: {error}") from error
    return "".join([*blocks, "\n", _LAST_LINE, "\n"])


def _grid_of(rows: duckdb.DuckDBPyConnection, width: int) -> tuple[Grid, list[str]]:
    """Return the grid, and those of its cells that have a line break.

    In blocks, because Python's strings take several times the memory of NumPy's.
    """
    multiline: list[str] = []
    cells, widths = [np.empty((0, width), TEXT)], [np.empty(0, np.intp)]
    while fetched := rows.fetchmany(_CELLS_PER_BLOCK // width + 1):
        block = np.array(fetched, object)
        is_padding = np.equal(block, np.array(None))
        block[is_padding] = ""
        if "\n" in "".join(texts := block.ravel().tolist()):
            multiline += [text for text in texts if "\n" in text]
        cells.append(np.strings.strip(block.astype(TEXT)))
        widths.append(width - is_padding.sum(axis=1))
    return Grid(np.concatenate(cells), np.concatenate(widths)), multiline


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


def _filled(column: Any) -> Array:
    values, kind = np.ma.getdata(column), column.dtype.kind
    # As floats, long ids would merge.
    is_exact = kind == "f" or (kind in "iu" and (np.abs(values.astype(float)) < 2**53).all())
    plain = values.astype(float) if is_exact else np.strings.strip(values.astype(TEXT))
    plain[np.ma.getmaskarray(column)] = np.nan if is_exact else ""
    return np.asarray(plain)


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
