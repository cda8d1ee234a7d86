"""From a file to its cells: DuckDB reads CSV and Parquet, and openpyxl workbooks."""

import glob
import re
import warnings
import zipfile
from dataclasses import dataclass
from functools import cache
from itertools import islice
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
from dcv.core.errors import counted, suggestion

_CELLS_PER_BLOCK = 20_000
_BYTES_PER_TEXT_CELL = 48
_BYTES_PER_NUMBER = 32
_NUMBER_TYPES = re.compile(r"U?(TINY|SMALL|BIG)INT|U?INTEGER|FLOAT|DOUBLE")
_NESTED_TYPES = re.compile(r".*\]|(STRUCT|MAP|UNION)\(.*|BLOB")
_LINE_BREAKS = re.compile(r"\n(?:\s*\n)?")  # with the blank lines that follow


@dataclass(frozen=True)
class Grid:
    """The cells of a CSV file or a sheet as text, header and all."""

    cells: Array
    widths: IntArray
    """How many fields each row had before it was padded."""


def connect() -> duckdb.DuckDBPyConnection:
    """A database in memory that neither downloads extensions nor spills to the disk."""
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    database = duckdb.connect(config={**offline, "temp_directory": ""})
    database.execute("SET enable_progress_bar = false")
    return database


def read_csv(path: Path, file_format: FileFormat) -> Grid:
    _check_memory(path, _memory_for_csv(path))
    try:
        # Python decodes, since DuckDB knows few encodings and takes a path for a pattern.
        with connect() as database, path.open(encoding=file_format.encoding) as text:
            rows = database.read_csv(
                text,
                sep=file_format.separator,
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
            grid, multiline = _grid_of(database.execute("FROM cells"), len(rows.columns))
    except (UnicodeError, LookupError) as error:
        raise UsageError(
            f"cannot read {path} as {file_format.encoding} ({error}); name its encoding, as in "
            "--encoding cp1252 or --encoding utf-16"
        ) from error
    except duckdb.Error as error:
        hint = "; look for a stray quote or separator" if "sniffing" in str(error) else ""
        raise UsageError(f"cannot read {path} as CSV: {_gist(error)}{hint}") from error
    check_all_read(path, file_format.encoding, len(grid.cells), multiline)
    warn_of_quoted_rows(multiline, grid.cells.shape[1], file_format.separator)
    return grid


def read_parquet(path: Path) -> dict[str, Array]:
    """Columns by name, as floats or else as text."""
    literal = glob.escape(str(path.resolve()))
    try:
        with connect() as database:
            rows = database.read_parquet(literal, hive_partitioning=False)
            _check_memory(path, _memory_for_parquet(database, literal))
            columns = rows.select(*_plain_columns(rows)).fetchnumpy()
            names = dict(zip(rows.columns, _parquet_names(database, literal), strict=True))
            if len(set(names.values())) < len(names):
                raise UsageError(f"columns of {path} share a name; give each a name of its own")
            return {names[name]: _filled(columns.pop(name)) for name in list(columns)}
    except duckdb.Error as error:
        raise UsageError(f"cannot read {path} as Parquet: {_gist(error)}") from error


def read_workbook(path: Path, file_format: FileFormat) -> Grid:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            _check_memory(path, 4 * sum(member.file_size for member in archive.infolist()))
        # Its warnings are of styles and drawings.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheet = _sheet_of(book, file_format.sheet)
            sheet.reset_dimensions()  # some programs record a wrong size
            rows = [[_typed(cell, file_format) for cell in row] for row in sheet.values]
    except (zipfile.BadZipFile, KeyError, SyntaxError, ValueError) as error:
        raise UsageError(f"cannot read {path} as an xlsx workbook: {error}") from error
    width = max(map(len, rows), default=0)
    _check_memory(path, len(rows) * width * _BYTES_PER_TEXT_CELL)
    cells = np.array([row + [""] * (width - len(row)) for row in rows], TEXT)
    return Grid(np.strings.strip(cells).reshape(len(rows), width), np.full(len(rows), width))


def _grid_of(rows: duckdb.DuckDBPyConnection, width: int) -> tuple[Grid, list[str]]:
    """The grid, and its cells that have a line break.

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
    """As the file has them: DuckDB renames those that differ only in letter case."""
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


def _sheet_of(book: Any, name: str | None) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if name is None:
        visible = [title for title, sheet in sheets.items() if sheet.sheet_state == "visible"]
        name = (visible or list(sheets))[0]
        if len(visible) > 1:
            print_warning(
                f"reading sheet {name!r}, the first of {len(visible)}; --sheet picks another"
            )
    if name not in sheets:
        raise UsageError(f"no sheet {name!r}; {suggestion(name, sheets)}")
    return sheets[name]


def _typed(cell: object, file_format: FileFormat) -> str:
    """As one would type it, so that numbers stored as text and true ones read alike."""
    if isinstance(cell, float):
        return repr(cell).replace(".", file_format.decimal)
    return "" if cell is None else str(cell)


def _memory_for_csv(path: Path) -> float:
    with path.open("rb") as file:
        start = file.read(2**16)
    cells_per_byte = sum(map(start.count, b",;\t|\n")) / max(len(start), 1)
    return path.stat().st_size * (4 + cells_per_byte * _BYTES_PER_TEXT_CELL)


def _memory_for_parquet(database: duckdb.DuckDBPyConnection, literal: str) -> float:
    query = "SELECT sum(num_values * ? + total_uncompressed_size) FROM parquet_metadata(?)"
    return float(database.execute(query, [_BYTES_PER_NUMBER, literal]).fetchall()[0][0] or 0)


@cache
def _memory_limit() -> int:
    """DuckDB's own, which heeds that of a container or a batch job."""
    with connect() as database:
        return parse_bytes(database.sql("SELECT current_setting('memory_limit')").fetchall()[0][0])


def _check_memory(path: Path, needed: float) -> None:
    available = min(_memory_limit(), psutil.virtual_memory().available)
    if needed > available:
        raise UsageError(
            f"{path} would need about {format_bytes(int(needed))} of memory, and "
            f"{format_bytes(available)} is available; use a sample of its rows or fewer columns"
        )


def _gist(error: duckdb.Error) -> str:
    """DuckDB's message without its advice, which is about its own options."""
    cause = re.split(r"Possible (?:fixes|Solution)|The search space", str(error))[0]
    cause = re.sub(r'Invalid Input Error: | "DUCKDB_INTERNAL[^"]*"', "", cause)
    return "; ".join(line.rstrip(".")[:200] for line in cause.splitlines() if line.strip())


def check_all_read(path: Path, encoding: str, n_rows: int, multiline: list[str]) -> None:
    """``multiline`` are the cells with a line break. Reading ends at a quote that stays open."""
    n_read = n_rows + sum(len(_LINE_BREAKS.findall(cell)) for cell in multiline)
    with path.open(encoding=encoding) as text:
        filled = (number for number, line in enumerate(text, 1) if not line.isspace())
        unread = next(islice(filled, n_read, None), None)
    if unread is not None:
        raise UsageError(
            f"cannot read {path} from line {unread:,} on: a quote there or just before is "
            "never closed; close or remove it"
        )


def warn_of_quoted_rows(multiline: list[str], width: int, separator: str | None) -> None:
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
