"""Finds the row that names the columns, and checks that the rows below it fit those names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np

from dcv.cli.messages import UsageError, print_message, print_warning
from dcv.cli.options import FileFormat
from dcv.cli.tables.cells import Cells
from dcv.cli.tables.grid import Grid
from dcv.cli.tables.raw import RawColumn, Texts
from dcv.core.arrays import Array, IntArray
from dcv.core.errors import closest, counted, suggestion

_ROWS_SEARCHED = 100
_NO_HEADER = "if the file has no header, pass --no-header, which numbers the columns from 1"


def named_columns(
    grid: Grid, wanted: Sequence[str], file_format: FileFormat
) -> tuple[dict[str, RawColumn], int]:
    """Return the columns by name, and their length. The header names most of the ``wanted``."""
    is_filled = grid.is_filled
    if not is_filled.any():
        return {}, 0
    end = len(is_filled) - is_filled[::-1].argmax()
    top = grid.cells(np.arange(min(len(is_filled), _ROWS_SEARCHED)))
    at = _header_row(top, wanted if file_format.has_header else ())
    start = at + file_format.has_header
    # Bare separators amid the data are a row, as in a spreadsheet; a blank line is not.
    rows = start + np.flatnonzero((is_filled | (grid.widths > 1))[start:end])
    sample = _Sample(grid.cells(rows[:_ROWS_SEARCHED]), file_format)
    columns = grid.columns(rows, file_format.decimal)
    if file_format.has_header:
        names = [" ".join(name.split()) for name in top[at]]
        _check_is_header(top[: at + 1], sample, wanted)
        names = ["", *names[:-1]] if _has_row_labels(grid, at, rows, columns) else names
    else:
        is_used = [column.numbers is not None or _are_filled(column).any() for column in columns]
        names = [str(number) if used else "" for number, used in enumerate(is_used, 1)]
        _check_no_data(top[:at], sample, "remove it, or fill it up with separators")
    _check_names(names, wanted, sample.could_hold(top[at]))
    _check_unnamed(names, columns)
    _check_long_rows(grid, at, rows, is_filled[rows])
    _check_widths(names, grid, rows)
    if n_skipped := int(is_filled[:at].sum()):
        print_message(f"skipping {counted(n_skipped, 'row')} above the table")
    return {name: column for name, column in zip(names, columns, strict=True) if name}, len(rows)


def bare(name: str) -> str:
    """Return a name without its letter case, spaces and punctuation. Numbers are kept apart."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    folded = re.sub(r"(?<=\d)[-\s_.()\[\]]+(?=\d)", "/", folded)
    return re.sub(r"[\s_.()\[\]]+|(?<=\w)-(?=\w)", "", folded) or folded


class _Sample:
    """Holds the first rows of data, to tell whether another row could be one of them."""

    def __init__(self, cells: Array, file_format: FileFormat) -> None:
        self.cells, self._format = cells, file_format
        self._is_used = (cells != "").any(axis=0)
        self._is_numeric = 2 * self._are_numbers(cells).sum(axis=0) > (cells != "").sum(axis=0)

    def is_wide(self, row: Array) -> bool:
        return bool(2 * (row != "")[self._is_used].sum() > self._is_used.sum())

    def could_hold(self, row: Array) -> bool:
        """Tell whether a row has numbers where the data has them, or else the data's labels."""
        numeric = row[self._is_numeric & (row != "")]
        if len(numeric):
            return self.is_wide(row) and 2 * self._are_numbers(numeric).sum() > len(numeric)
        return self.is_wide(np.where((self.cells == row).any(axis=0), row, ""))

    def could_be_title(self, row: Array) -> bool:
        """Tell whether a row could be words and a year that a comma parts, as in "Sales, 2020"."""
        words, *rest = row[row != ""]
        is_year = len(rest) == 1 and re.fullmatch(r"\s*(19|20)\d\d", rest[0])
        return bool(is_year and rest[0] not in self.cells and words not in self.cells)

    def _are_numbers(self, cells: Array) -> Array:
        column = RawColumn(cache(lambda: Texts.of(cells.ravel())))
        flat = Cells("", column, np.arange(cells.size), self._format)
        return np.asarray(np.isfinite(flat.as_numbers).reshape(cells.shape))


def _header_row(cells: Array, wanted: Sequence[str]) -> int:
    """Find the first row to name the most wanted columns. A lone cell is only ever a title."""
    sought, sizes = set(map(bare, wanted)), (cells != "").sum(axis=1)
    hits = np.zeros(len(cells), int)
    for at in np.flatnonzero(sizes >= min(2, sizes.max())):
        hits[at] = len(sought.intersection(map(bare, filter(None, cells[at]))))
        if hits[at] == len(sought):
            break
    return int(hits.argmax() if hits.any() else (sizes > sizes.max() / 2).argmax())


def _check_is_header(top: Array, sample: _Sample, wanted: Sequence[str]) -> None:
    """Refuse a row of data that was taken for the header, since it holds a wanted name."""
    *above, header = top
    is_wanted = np.isin([bare(cell) for cell in header], [bare(name) for name in wanted])
    if is_wanted.any() and sample.could_hold(header):
        name, rival = str(header[is_wanted][0]), next(filter(sample.is_wide, above), None)
        if rival is not None and not sample.could_hold(rival):
            column = str(rival[is_wanted][0])
            raise UsageError(f"{name!r} is no column, but a value in the column {column!r}")
        if rival is not None or (sample.cells == header)[:, is_wanted].any():
            raise UsageError(f"{name!r} is no column, but a value; {_NO_HEADER}")
    _check_no_data(top[:-1], sample, "remove it, or move it below the header")


def _check_no_data(skipped: Array, sample: _Sample, remedy: str) -> None:
    for number, row in enumerate(skipped, 1):
        if sample.could_hold(row) and not sample.could_be_title(row):
            raise UsageError(f"row {number} looks like data, but lies above the table; {remedy}")


def _are_filled(column: RawColumn) -> Array:
    if column.numbers is not None and np.isfinite(column.numbers).all():
        return np.ones(len(column.numbers), bool)
    return column.texts().where(bool)


def _has_row_labels(grid: Grid, header: int, rows: IntArray, columns: list[RawColumn]) -> bool:
    """Tell whether each row begins with a label that the header has no field for, as R writes."""
    width = grid.widths[header] + 1
    is_one_short = len(rows) and width <= grid.n_columns and (grid.widths[rows] == width).all()
    if not (is_one_short and _are_filled(columns[-1]).all()):
        return False
    labels = columns[0].texts().cells.tolist()
    if all(map(str.isdecimal, labels)):  # a decimal comma also gives every row one more field
        return bool((np.diff(np.array(labels, float)) > 0).all())
    return len(set(labels)) == len(labels)


def _check_names(names: list[str], wanted: Sequence[str], look_like_data: bool) -> None:
    """Report a missing header as such, and not by its first odd consequence."""
    present = [name for name in names if name]
    unsplit = next((name for name in present if re.search("[,;|]", name)), None)
    if not set(map(bare, wanted)).intersection(map(bare, present)):
        hint = suggestion(wanted[0], present)
        if len(present) == 1 and not unsplit:
            hint += "; if spaces part the columns, pass --separator whitespace"
        elif closest(wanted[0], present) is None and unsplit:
            hint = f"if {unsplit[:40]!r} is several columns, pass --separator"
        elif look_like_data and present[0] != "1":
            hint = _NO_HEADER
        raise UsageError(f"no column {wanted[0]!r}; {hint}")
    name, count = Counter(present).most_common(1)[0]
    if count > 1:
        remedy = _NO_HEADER if look_like_data else "give each a name of its own"
        raise UsageError(f"{count} columns are named {name!r}; {remedy}")


def _check_unnamed(names: list[str], columns: list[RawColumn]) -> None:
    for number in (number for number, name in enumerate(names) if not name):
        filled = np.flatnonzero(_are_filled(columns[number]))
        if len(filled) and number == 0:
            print_warning("the first column has no name, and is left out as row labels")
        elif len(filled):
            value = columns[number].texts().cells[filled[0]]
            raise UsageError(
                f"data row {filled[0] + 1:,} has {value!r} in column "
                f"{number + 1}, which has no name; name the column, or put quotes around values "
                "that contain the separator"
            )


def _check_long_rows(grid: Grid, header: int, rows: Array, is_filled: Array) -> None:
    """Refuse a field too many, which shifts the others even if it is empty, unless all have it."""
    if grid.widths[header] == grid.n_columns:
        return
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
        value = grid.cells(rows[short[:1]])[0, 0]
        print_warning(
            f"the header has more fields than {counted(len(short), 'row')} (first data row "
            f"{short[0] + 1:,}: {value!r}); their last cells count as empty"
        )
