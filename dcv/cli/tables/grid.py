"""The cells of a CSV file or a sheet as text, header and all, in a table of DuckDB's."""

from collections.abc import Iterable
from functools import cache, partial

import duckdb
import numpy as np
import pandas as pd

from dcv.cli.tables.raw import NO_VALUE, RawColumn, Texts, stripped
from dcv.core.arrays import Array, FloatArray, IntArray

_ROWS_SPREAD = 1000
_BLANK = r"[\s\pZ\x00\x0b\x1c-\x1f\x85]"


class Grid:
    """Answers questions about all the cells, so that few of them become Python's strings."""

    def __init__(self, database: duckdb.DuckDBPyConnection, rows: duckdb.DuckDBPyRelation) -> None:
        rows.create("cells")
        self._database, self._names = database, rows.columns
        self.n_columns = len(self._names)
        self._all = ", ".join(self._names)
        width = f"""CASE WHEN {self._names[-1]} IS NOT NULL THEN {self.n_columns}
            ELSE list_count([{self._all}]) END"""
        is_filled = f"""CASE WHEN ascii({self._names[0]}) BETWEEN 33 AND 126 THEN true
            ELSE NOT regexp_full_match(concat({self._all}), '{_BLANK}*') END"""
        # A row's width is the number of fields that it had before it was padded.
        self.widths, self.is_filled = self._select([width, is_filled])

    def cells(self, rows: IntArray) -> Array:
        """Return the text of a few rows, whose numbers must ascend."""
        query = f"FROM cells WHERE rowid IN ({', '.join(map(str, [-1, *rows]))})"
        cells = np.array(self._database.execute(query).fetchall(), object)
        cells[np.equal(cells, np.array(None))] = ""
        return stripped(cells.reshape(len(rows), self.n_columns))

    def multiline_cells(self) -> list[str]:
        """List the cells that have a line break."""
        query = f"""SELECT unnest([{self._all}]) FROM cells
            WHERE contains(concat({self._all}), chr(10))"""
        cells = self._database.execute(query).fetchall()
        return [cell for (cell,) in cells if cell and "\n" in cell]

    def remove_last_row(self, first_cell: str) -> bool:
        """Remove the last row if it begins with this cell, and tell whether it did."""
        last = len(self.widths) - 1
        if last < 0 or self.cells(np.array([last]))[0, 0] != first_cell:
            return False
        self.widths, self.is_filled = self.widths[:last], self.is_filled[:last]
        return True

    def columns(self, rows: IntArray, decimal: str) -> list[RawColumn]:
        """Return these rows of each column."""
        step = len(rows) // _ROWS_SPREAD + 1
        spread, data_rows = self.cells(rows[::step]), pd.RangeIndex(1, len(rows) + 1, step)
        is_unbroken = len(rows) and rows[-1] - rows[0] == len(rows) - 1
        at = slice(rows[0], rows[-1] + 1) if is_unbroken else rows  # a slice copies nothing
        by_name = dict(zip(self._names, spread.T, strict=True))
        if step == 1:  # the spread is all there is
            return [RawColumn(cache(partial(Texts.of, cells))) for cells in spread.T]
        likely = [name for name, cells in by_name.items() if _may_be_numbers(cells)]
        numbers = self._numbers(likely, at, decimal)
        return [
            RawColumn(
                cache(partial(self._texts, name, at)),
                numbers.get(name),
                pd.Series(cells, data_rows, object) if name in numbers else None,
            )
            for name, cells in by_name.items()
        ]

    def _numbers(
        self, names: list[str], at: IntArray | slice, decimal: str
    ) -> dict[str, FloatArray]:
        """Read those of the columns that hold only plain numbers and gaps."""
        found = self._select(_as_number(name, decimal) for name in names) if names else []
        taken = {name: numbers[at] for name, numbers in zip(names, found, strict=True)}
        return {name: numbers for name, numbers in taken.items() if not np.isinf(numbers).any()}

    def _texts(self, name: str, at: IntArray | slice) -> Texts:
        text, kind = f"coalesce({name}, '')", f"texts_of_{name}"
        self._database.execute(f"CREATE TYPE {kind} AS ENUM (SELECT DISTINCT {text} FROM cells)")
        (codes,) = self._select([f"enum_code({text}::{kind})"])
        (table,) = self._database.sql(f"SELECT enum_range(NULL::{kind})").fetchall()[0]
        return Texts(codes, stripped(np.array(table, object))).take(at)

    def _select(self, expressions: Iterable[str]) -> list[Array]:
        named = ", ".join(f"{sql} AS value{at}" for at, sql in enumerate(expressions))
        return list(self._database.execute(f"SELECT {named} FROM cells").fetchnumpy().values())


def _may_be_numbers(cells: Array) -> bool:
    """Rule out a column that is plainly not worth DuckDB's trying."""
    return not "".join(cell for cell in cells if cell not in NO_VALUE).strip("0123456789.,+-eE")


def _as_number(name: str, decimal: str) -> str:
    """Write SQL that gives a plain number as it is, NaN for a gap and infinity for all else."""
    text = name if decimal == "." else f"replace(replace({name}, '.', 'x'), ',', '.')"
    number = f"try_cast({text} AS DOUBLE)"
    gaps = ", ".join(f"'{gap}'" for gap in sorted(NO_VALUE))
    # DuckDB would read 1_0 as 10, and +-1 as -1.
    return f"""CASE WHEN contains({name}, '_') OR contains({name}, '+-') THEN 'inf'::DOUBLE
        WHEN isfinite({number}) THEN {number}
        WHEN {name} IS NULL OR list_contains([{gaps}], trim({name})) THEN 'nan'::DOUBLE
        ELSE 'inf'::DOUBLE END"""
