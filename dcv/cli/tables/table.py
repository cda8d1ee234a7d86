"""A file's columns by name."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from dcv.cli.messages import UsageError, print_warning
from dcv.cli.options import FileFormat, entries
from dcv.cli.tables import reading
from dcv.cli.tables.cells import Cells
from dcv.cli.tables.header import bare, named_columns
from dcv.cli.tables.raw import RawColumn
from dcv.core.arrays import IntArray
from dcv.core.errors import closest, suggestion

_TEXT_SUFFIXES = ".csv", ".tsv", ".txt", ".tab", ".data", ".dat"
_SAVED_INDEX = re.compile(r"__index_level_\d+__|Unnamed: 0")


@dataclass(frozen=True)
class Table:
    columns: dict[str, RawColumn]
    n_rows: int
    file_format: FileFormat

    @cached_property
    def rows(self) -> IntArray:
        """The data rows' numbers, as messages and outputs give them."""
        return np.arange(1, self.n_rows + 1)

    def cells(self, typed: str) -> Cells:
        name = self.name_of(typed)
        return Cells(name, self.columns[name], self.rows, self.file_format)

    def name_of(self, typed: str) -> str:
        """Find the column of this name, or else the one that is spelled much like it."""
        if typed in self.columns:
            return typed
        alike = [name for name in self.columns if bare(name) == bare(typed)]
        if len(alike) != 1:
            raise UsageError(f"no column {typed!r}; {suggestion(typed, self.columns)}")
        return alike[0]

    def stand_in(self, name: str, others: Iterable[str]) -> str:
        """Find the column for a saved model's. It must not be one that ``others`` may mean."""
        found = self.name_of(name)
        if found != name:
            if any(other != name and bare(other) == bare(name) for other in others):
                raise UsageError(f"no column {name!r}, which the model tells apart from {found!r}")
            print_warning(f"there is no column {name!r}, so {found!r} is read in its place")
        return found

    def names_of(self, typed: list[str]) -> list[str]:
        """Find the columns that a flag lists between commas, which a name may contain too."""
        lists = ([value] if value in self.columns else entries([value]) for value in typed)
        return [self.name_of(name) for names in lists for name in names]


def read_table(path: Path, file_format: FileFormat, wanted: Sequence[str]) -> Table:
    """The header is the row that names the ``wanted`` columns; rows above it are a title."""
    check_is_file(path)
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        columns, n_rows = reading.read_parquet(path)
    elif suffix == ".xlsx":
        from dcv.cli.tables.workbook import read_workbook  # openpyxl is slow to import

        columns, n_rows = named_columns(read_workbook(path, file_format), wanted, file_format)
    elif suffix in _TEXT_SUFFIXES or suffix in reading.DECOMPRESSORS:
        columns, n_rows = named_columns(reading.read_csv(path, file_format), wanted, file_format)
    else:
        raise UsageError(f"{path} must end in {', '.join(_TEXT_SUFFIXES)}, .gz, .xlsx or .parquet")
    for name in list(filter(_SAVED_INDEX.fullmatch, columns)):
        if name not in wanted:
            print_warning(f"column {name!r} is left out, as the row labels that pandas saves")
            del columns[name]
    if not columns or not n_rows:
        raise UsageError(f"{path} has no rows of data")
    return Table(columns, n_rows, file_format)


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
