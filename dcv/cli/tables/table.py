"""Reads a file of any format into a ``Table``, which finds its columns by name."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from dcv.cli.messages import UsageError, print_warning
from dcv.cli.options import FileFormat, entries
from dcv.cli.tables.cells import Cells
from dcv.cli.tables.delimited import DECOMPRESSORS, read_delimited
from dcv.cli.tables.header import Grid, name_key, named_columns
from dcv.cli.tables.numbers import DecimalMark
from dcv.cli.tables.parquet import read_parquet
from dcv.cli.tables.raw import RawColumn
from dcv.core.arrays import IntArray
from dcv.core.errors import closest, counted, suggestion

_TEXT_SUFFIXES = ".csv", ".tsv", ".txt", ".tab", ".data", ".dat"
_SAVED_INDEX = re.compile(r"__index_level_\d+__|Unnamed: 0")
_LINE_BREAKS = re.compile(r"[\r\n]\s*")


@dataclass(frozen=True)
class Table:
    columns: dict[str, RawColumn]
    n_rows: int
    mark: DecimalMark
    date_format: str | None

    @cached_property
    def rows(self) -> IntArray:
        """The data rows' numbers, as messages and outputs give them."""
        return np.arange(1, self.n_rows + 1)

    @cached_property
    def _cells(self) -> dict[str, Cells]:
        return {
            name: Cells(name, raw, self.rows, self.mark, self.date_format)
            for name, raw in self.columns.items()
        }

    def cells(self, typed: str) -> Cells:
        """Return the column that the user means by this name."""
        return self._cells[self.name_of(typed)]

    def name_of(self, typed: str) -> str:
        """Find the column of this name, or else the one that is spelled much like it."""
        if typed in self.columns:
            return typed
        alike = [name for name in self.columns if name_key(name) == name_key(typed)]
        if len(alike) != 1:
            raise UsageError(f"no column {typed!r}; {suggestion(typed, self.columns)}")
        return alike[0]

    def stand_in(self, name: str, others: Iterable[str]) -> str:
        """Find the column for a saved model's ``name``, unless one of ``others`` may mean it."""
        found = self.name_of(name)
        if found != name:
            if any(other != name and name_key(other) == name_key(name) for other in others):
                raise UsageError(f"no column {name!r}, which the model tells apart from {found!r}")
            print_warning(f"there is no column {name!r}, so {found!r} is read in its place")
        return found

    def names_of(self, typed: list[str]) -> list[str]:
        """Find the columns that a flag lists between commas, which a name may contain too."""
        lists = ([value] if value in self.columns else entries([value]) for value in typed)
        return [self.name_of(name) for names in lists for name in names]


def read_table(
    path: Path, file_format: FileFormat, wanted: Sequence[str], trusted: Collection[str] = ()
) -> Table:
    """Read a file. ``wanted`` names help to find the header; ``trusted`` ones may span lines."""
    check_is_file(path)
    if path.suffix.lower() == ".parquet":
        mark, separator = DecimalMark(file_format.decimal or "."), None
        columns, n_rows = read_parquet(path)
    else:
        grid = _grid(path, file_format, wanted)
        mark, separator = grid.mark, grid.separator
        columns, n_rows = named_columns(grid, wanted, file_format.has_header)
    for name in list(filter(_SAVED_INDEX.fullmatch, columns)):
        if name not in wanted:
            print_warning(f"column {name!r} is left out, as the row labels that pandas saves")
            del columns[name]
    if not columns or not n_rows:
        raise UsageError(f"{path} has no rows of data")
    if separator is not None:
        _check_quotes(columns, separator, set(map(name_key, [*trusted, *entries(list(trusted))])))
    return Table(columns, n_rows, mark, file_format.date_format)


def _grid(path: Path, file_format: FileFormat, wanted: Sequence[str]) -> Grid:
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        from dcv.cli.tables.workbook import read_workbook  # openpyxl is slow to import

        return read_workbook(path, file_format)
    if suffix in _TEXT_SUFFIXES or suffix in DECOMPRESSORS:
        return read_delimited(path, file_format, wanted)
    raise UsageError(f"{path} must end in {', '.join(_TEXT_SUFFIXES)}, .gz, .xlsx or .parquet")


def _check_quotes(columns: dict[str, RawColumn], separator: str, trusted: set[str]) -> None:
    """Refuse rows that stray quotes have joined into one cell.

    In prose a few cells look so by chance, so most of a column's multi-line cells must.
    """
    for name, column in columns.items():
        if column.numbers is not None or name_key(name) in trusted:
            continue
        multiline = [cell for cell in column.texts().table if "\n" in cell or "\r" in cell]
        suspects = [cell for cell in multiline if _holds_rows(cell, separator, len(columns))]
        if len(columns) > 1 and 2 * len(suspects) > len(multiline):
            n_lost = sum(len(_LINE_BREAKS.findall(cell)) for cell in suspects)
            raise UsageError(
                f"stray quotes seem to have swallowed {counted(n_lost, 'row')}: all between two "
                f"quotes is one cell, as is {suspects[0][:40]!r}; remove the quotes, or if they "
                f"are meant pass --trust {name!r}"
            )


def _holds_rows(cell: str, separator: str, width: int) -> bool:
    """Tell whether most lines of a cell have the separators of a row, or one more for a label."""
    first, *inner, last = _LINE_BREAKS.split(cell)
    fits = [0 <= line.count(separator) - (width - 1) <= 1 for line in inner or [first + last]]
    return 2 * sum(fits) > len(fits)


def check_is_file(path: Path) -> None:
    if path.is_file():
        return
    if re.match(r"\w\w+:[/\\]", str(path)):
        raise UsageError("dcv reads local files, not URLs; download the file first")
    if path.exists():
        raise UsageError(f"{path} is not a regular file")
    beside = sorted(other.name for other in path.parent.glob("*") if other.is_file())
    hint = f"; {suggestion(path.name, beside)}" if closest(path.name, beside) else ""
    raise UsageError(f"no file {str(path)!r}{hint}")
