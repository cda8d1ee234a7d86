"""A file's columns by name."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dcv.cli.messages import UsageError, print_warning
from dcv.cli.options import FileFormat, entries
from dcv.cli.tables import reading
from dcv.cli.tables.cells import Cells
from dcv.cli.tables.reading import Grid
from dcv.core.arrays import Array, IntArray
from dcv.core.errors import counted, suggestion

_GRID_READERS = {
    ".csv": reading.read_csv,
    ".tsv": reading.read_csv,
    ".txt": reading.read_csv,
    ".xlsx": reading.read_workbook,
}
_ROWS_SEARCHED = 100
_SAVED_INDEX = re.compile(r"__index_level_\d+__|Unnamed: 0")


@dataclass(frozen=True)
class Table:
    columns: dict[str, Array]
    file_format: FileFormat

    @property
    def n_rows(self) -> int:
        return len(next(iter(self.columns.values())))

    @property
    def rows(self) -> IntArray:
        """The data rows' numbers, as messages and outputs give them."""
        return np.arange(1, self.n_rows + 1)

    def cells(self, typed: str) -> Cells:
        name = self.name_of(typed)
        return Cells(name, self.columns[name], self.rows, self.file_format)

    def name_of(self, typed: str) -> str:
        """The column meant: the one of this name, or else the one spelled much like it."""
        if typed in self.columns:
            return typed
        alike = [name for name in self.columns if _bare(name) == _bare(typed)]
        if len(alike) != 1:
            raise UsageError(f"no column {typed!r}; {suggestion(typed, self.columns)}")
        return alike[0]

    def stand_in(self, name: str, others: Iterable[str]) -> str:
        """The column for a saved model's, which must not be one that ``others`` may mean."""
        found = self.name_of(name)
        if found != name:
            if any(other != name and _bare(other) == _bare(name) for other in others):
                raise UsageError(f"no column {name!r}, which the model tells apart from {found!r}")
            print_warning(f"there is no column {name!r}, so {found!r} is read in its place")
        return found

    def names_of(self, typed: list[str]) -> list[str]:
        """For a flag that lists columns between commas, which a name may contain as well."""
        lists = ([value] if value in self.columns else entries([value]) for value in typed)
        return [self.name_of(name) for names in lists for name in names]


def read_table(path: Path, file_format: FileFormat, wanted: Sequence[str]) -> Table:
    """The header is the row that names the ``wanted`` columns; rows above it are a title."""
    check_is_file(path)
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        columns = reading.read_parquet(path)
    elif suffix in _GRID_READERS:
        columns = _columns_of(_GRID_READERS[suffix](path, file_format), wanted)
    else:
        raise UsageError(f"{path} must end in {', '.join(_GRID_READERS)} or .parquet")
    for name in list(filter(_SAVED_INDEX.fullmatch, columns)):
        if name not in wanted:
            print_warning(f"column {name!r} is left out, as the row labels that pandas saves")
            del columns[name]
    table = Table(columns, file_format)
    if not columns or not table.n_rows:
        raise UsageError(f"{path} has no rows of data")
    return table


def check_is_file(path: Path) -> None:
    if path.is_file():
        return
    if re.match(r"\w\w+:[/\\]", str(path)):
        raise UsageError("dcv reads local files, not URLs; download the file first")
    if path.exists():
        raise UsageError(f"{path} is not a regular file")
    beside = sorted(other.name for other in path.parent.glob("*") if other.is_file())
    hint = suggestion(path.name, beside)
    raise UsageError(f"no file {str(path)!r}" + (f"; {hint}" if hint.endswith("?") else ""))


def _columns_of(grid: Grid, wanted: Sequence[str]) -> dict[str, Array]:
    is_filled = grid.cells != ""
    filled_rows = np.flatnonzero(is_filled.any(axis=1))
    if not len(filled_rows):
        return {}
    at, end = _header_row(grid.cells[:_ROWS_SEARCHED], wanted), filled_rows[-1] + 1
    names = [" ".join(name.split()) for name in grid.cells[at]]
    # Bare separators amid the data are a row, as in a spreadsheet; a blank line is not.
    rows = at + 1 + np.flatnonzero((is_filled.any(axis=1) | (grid.widths > 1))[at + 1 : end])
    _check_header(names, wanted)
    _check_unnamed(names, grid.cells, rows)
    _check_long_rows(grid, at, rows, is_filled.any(axis=1)[rows])
    _check_widths(names, grid, rows)
    unbroken = slice(at + 1, end) if len(rows) == end - at - 1 else rows  # a slice copies nothing
    return {name: grid.cells[unbroken, number] for number, name in enumerate(names) if name}


def _header_row(cells: Array, wanted: Sequence[str]) -> int:
    """The first row to name the most wanted columns. A lone cell is a title, whatever it says."""
    sought, sizes = set(map(_bare, wanted)), (cells != "").sum(axis=1)
    hits = np.array([len(sought.intersection(map(_bare, row[row != ""]))) for row in cells])
    hits[sizes < min(2, sizes.max())] = 0
    return int(hits.argmax() if hits.any() else (sizes > sizes.max() / 2).argmax())


def _check_header(names: list[str], wanted: Sequence[str]) -> None:
    """Without this, a missing header would be reported as its first odd consequence."""
    present = [name for name in names if name]
    if not set(map(_bare, wanted)).intersection(map(_bare, present)):
        unsplit = next((name for name in present if re.search("[,;|]", name)), None)
        advice = f"if {unsplit[:40]!r} is several columns, pass --separator" if unsplit else ""
        hint = suggestion(wanted[0], present)
        raise UsageError(f"no column {wanted[0]!r}; {hint if hint[-1] == '?' else advice or hint}")
    name, count = Counter(present).most_common(1)[0]
    if count > 1:
        raise UsageError(f"{count} columns are named {name!r}; give each a name of its own")


def _check_unnamed(names: list[str], cells: Array, rows: Array) -> None:
    for number in (number for number, name in enumerate(names) if not name):
        filled = np.flatnonzero(cells[rows, number] != "")
        if len(filled) and number == 0:
            print_warning("the first column has no name, and is left out as row labels")
        elif len(filled):
            raise UsageError(
                f"data row {filled[0] + 1:,} has {cells[rows[filled[0]], number]!r} in column "
                f"{number + 1}, which has no name; name the column, or put quotes around values "
                "that contain the separator"
            )


def _check_long_rows(grid: Grid, header: int, rows: Array, is_filled: Array) -> None:
    """A field too many shifts the others even if the last is empty, unless every row has it."""
    widths = grid.widths[rows]
    whole = widths[is_filled & (widths >= grid.widths[header])]
    usual = whole.min() if 2 * len(whole) > is_filled.sum() else grid.widths[header]
    if len(long := np.flatnonzero(is_filled & (widths > usual))):
        raise UsageError(
            f"data row {long[0] + 1:,} has {widths[long[0]]} fields where {usual} are expected; "
            "remove the extra separator, or put quotes around the value that contains it"
        )


def _check_widths(names: list[str], grid: Grid, rows: Array) -> None:
    last = max(number for number, name in enumerate(names) if name)
    short = np.flatnonzero(grid.widths[rows] <= last)
    if len(short):
        print_warning(
            f"the header has more fields than {counted(len(short), 'row')} (first data row "
            f"{short[0] + 1:,}: {grid.cells[rows[short[0]], 0]!r}); their last cells count as empty"
        )


def _bare(name: str) -> str:
    """A name without its letter case, spaces and punctuation, but with its numbers kept apart."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    folded = re.sub(r"(?<=\d)[-\s_.()\[\]]+(?=\d)", "/", folded)
    return re.sub(r"[\s_.()\[\]]+|(?<=\w)-(?=\w)", "", folded) or folded
