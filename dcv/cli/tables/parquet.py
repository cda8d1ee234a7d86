"""Reads Parquet files with DuckDB."""

import glob
import re
from functools import cache, partial
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from dcv.cli.messages import UsageError, print_warning
from dcv.cli.tables.memory import check_memory
from dcv.cli.tables.raw import RawColumn, Texts

_BYTES_PER_NUMBER = 32
_NUMBER_TYPES = re.compile(r"U?(TINY|SMALL|BIG)INT|U?INTEGER|FLOAT|DOUBLE")
_NESTED_TYPES = re.compile(r".*\]|(STRUCT|MAP|UNION)\(.*|BLOB")


def connect() -> duckdb.DuckDBPyConnection:
    """Open a database in memory that neither downloads extensions nor spills to the disk."""
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    database = duckdb.connect(config={**offline, "temp_directory": ""})
    database.execute("SET enable_progress_bar = false")
    return database


def read_parquet(path: Path) -> tuple[dict[str, RawColumn], int]:
    """Return the columns by name, and their length."""
    literal = glob.escape(str(path.resolve()))  # DuckDB would take it for a pattern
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
        raise UsageError(f"cannot read {path} as Parquet: {error}") from error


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
    """Select each column as numbers or as text, and leave out nested ones."""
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
    """Convert one of DuckDB's masked arrays, whose masked cells are gaps."""
    values, kind, is_gap = np.ma.getdata(column), column.dtype.kind, np.ma.getmaskarray(column)
    # As floats, long ids would merge.
    if kind == "f" or (kind in "iu" and (np.abs(values.astype(float)) < 2**53).all()):
        return RawColumn.of_numbers(np.where(is_gap, np.nan, values.astype(float)))
    return RawColumn(cache(partial(Texts.of, np.where(is_gap, "", values.astype(object)))))


def _memory_for_parquet(database: duckdb.DuckDBPyConnection, literal: str) -> float:
    query = "SELECT sum(num_values * ? + total_uncompressed_size) FROM parquet_metadata(?)"
    return float(database.execute(query, [_BYTES_PER_NUMBER, literal]).fetchall()[0][0] or 0)
