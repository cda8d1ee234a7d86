"""Finds the row that names the columns, and checks that the rows below it fit those names.

A file may begin with a title or notes. The header is the first row that names the columns that the
user asked for. A row's width is its number of fields.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dcv.cli.messages import UsageError, print_message, print_warning
from dcv.cli.tables.numbers import DecimalMark, is_number
from dcv.cli.tables.raw import RawColumn, filled_rows
from dcv.core.arrays import Array, IntArray
from dcv.core.errors import closest, counted, suggestion

_ROWS_SEARCHED = 100
_NO_HEADER = "if the file has no header, pass --no-header, which numbers the columns from 1"


@dataclass(frozen=True)
class Grid:
    """A text file or a sheet, of which only the first rows, ``top``, have been read."""

    top: list[list[str]]
    mark: DecimalMark
    separator: str | None
    columns_from: Callable[[int, int], tuple[list[RawColumn], IntArray]]
    """Takes the first row and the number of columns. Returns the columns, and each row's width."""


def named_columns(
    grid: Grid, wanted: Sequence[str], has_header: bool
) -> tuple[dict[str, RawColumn], int]:
    """Return the columns by name, and the number of rows."""
    top = padded(grid.top)
    if not (top != "").any():
        return {}, 0
    at = _header_row(top[:_ROWS_SEARCHED], wanted if has_header else ())
    start, width = at + has_header, max(map(len, grid.top[at:]))
    below = top[start:][:_ROWS_SEARCHED]
    sample = _DataSample(below[(below != "").any(axis=1)], grid.mark.sign)
    if has_header:
        _check_is_header(top[: at + 1], sample, wanted)
    else:
        _check_no_data(top[:at], sample, "remove it, or fill it up with separators")
    columns, widths = _without_blank_lines(*grid.columns_from(start, width))
    if has_header:
        names = [" ".join(name.split()) for name in top[at, :width]]
        names = ["", *names[:-1]] if _has_row_labels(len(grid.top[at]), widths, columns) else names
    else:
        names = [str(n) if column.is_filled().any() else "" for n, column in enumerate(columns, 1)]
    _check_names(names, wanted, sample.looks_like_data(top[at]))
    _check_unnamed(names, columns)
    _check_widths(names, len(grid.top[at]), widths, columns)
    if n_skipped := int((top[:at] != "").any(axis=1).sum()):
        print_message(f"skipping {counted(n_skipped, 'row')} above the table")
    return {name: column for name, column in zip(names, columns, strict=True) if name}, len(widths)


def padded(rows: list[list[str]], width: int | None = None) -> Array:
    """Return rows as an array of stripped texts, shape (n_rows, width), padded with empty ones."""
    cells = np.full((len(rows), width or max(map(len, rows), default=0)), "", object)
    for at, row in enumerate(rows):
        cells[at, : len(row)] = [cell.strip() for cell in row]
    return cells


def _without_blank_lines(
    columns: list[RawColumn], widths: IntArray
) -> tuple[list[RawColumn], IntArray]:
    """Drop blank lines, and empty rows at the end. Bare separators amid the data stay a row."""
    is_filled = filled_rows(columns)
    if is_filled.all():
        return columns, widths
    end = len(np.trim_zeros(is_filled, "b"))
    rows = np.flatnonzero((is_filled | (widths > 1))[:end])
    return [column.take(rows) for column in columns], widths[rows]


def name_key(name: str) -> str:
    """Return what names are matched by: no letter case, spaces or punctuation.

    Digits stay apart, so x1_1 does not match x11.
    """
    folded = unicodedata.normalize("NFKC", name).casefold()
    folded = re.sub(r"(?<=\d)[-\s_.()\[\]]+(?=\d)", "/", folded)
    return re.sub(r"[\s_.()\[\]]+|(?<=\w)-(?=\w)", "", folded) or folded


class _DataSample:
    """The first rows of data, by which to tell whether another row is data too."""

    def __init__(self, cells: Array, decimal: str) -> None:
        self.cells, self._decimal = cells, decimal
        self._is_used = (cells != "").any(axis=0)
        self._is_numeric = 2 * self._are_numbers(cells).sum(axis=0) > (cells != "").sum(axis=0)

    def is_wide(self, row: Array) -> bool:
        """Tell whether a row fills most of the columns that the data uses."""
        return bool(2 * (row != "")[self._is_used].sum() > self._is_used.sum())

    def looks_like_data(self, row: Array) -> bool:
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
        return np.asarray(np.vectorize(is_number, [bool])(cells, self._decimal))


def _header_row(cells: Array, wanted: Sequence[str]) -> int:
    """Find the first row to name the most wanted columns. A lone cell is only ever a title."""
    sought, sizes = set(map(name_key, wanted)), (cells != "").sum(axis=1)
    hits = np.zeros(len(cells), int)
    for at in np.flatnonzero(sizes >= min(2, sizes.max())):
        hits[at] = len(sought.intersection(map(name_key, filter(None, cells[at]))))
        if hits[at] == len(sought):
            break
    return int(hits.argmax() if hits.any() else (sizes > sizes.max() / 2).argmax())


def _check_is_header(top: Array, sample: _DataSample, wanted: Sequence[str]) -> None:
    """Refuse a row of data that was taken for the header, since it holds a wanted name."""
    *above, header = top
    is_wanted = np.isin([name_key(cell) for cell in header], [name_key(name) for name in wanted])
    if is_wanted.any() and sample.looks_like_data(header):
        name, rival = str(header[is_wanted][0]), next(filter(sample.is_wide, above), None)
        if rival is not None and not sample.looks_like_data(rival):
            column = str(rival[is_wanted][0])
            raise UsageError(f"{name!r} is no column, but a value in the column {column!r}")
        if rival is not None or (sample.cells == header)[:, is_wanted].any():
            raise UsageError(f"{name!r} is no column, but a value; {_NO_HEADER}")
    _check_no_data(top[:-1], sample, "remove it, or move it below the header")


def _check_no_data(skipped: Array, sample: _DataSample, remedy: str) -> None:
    """Refuse to skip a row that looks like data."""
    for number, row in enumerate(skipped, 1):
        if sample.looks_like_data(row) and not sample.could_be_title(row):
            raise UsageError(f"row {number} looks like data, but lies above the table; {remedy}")


def _has_row_labels(header_width: int, widths: IntArray, columns: list[RawColumn]) -> bool:
    """Tell whether each row begins with a label that the header has no field for, as R writes."""
    if not (len(widths) and (widths == header_width + 1).all() and columns[-1].is_filled().any()):
        return False
    labels = columns[0].texts().cells.tolist()
    if all(map(str.isdecimal, labels)):  # a decimal comma also gives every row one more field
        return bool((np.diff(np.array(labels, float)) > 0).all())
    return len(set(labels)) == len(labels)


def _check_names(names: list[str], wanted: Sequence[str], look_like_data: bool) -> None:
    """Refuse a header that has none of the wanted names, or one name twice, with the cause."""
    present = [name for name in names if name]
    unsplit = next((name for name in present if re.search("[,;|]", name)), None)
    if not set(map(name_key, wanted)).intersection(map(name_key, present)):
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
    """Refuse values in a column without a name, unless it is the first, which has row labels."""
    for number in (number for number, name in enumerate(names) if not name):
        filled = np.flatnonzero(columns[number].is_filled())
        if len(filled) and number == 0:
            print_warning("the first column has no name, and is left out as row labels")
        elif len(filled):
            value = columns[number].texts().cells[filled[0]]
            raise UsageError(
                f"data row {filled[0] + 1:,} has {value!r} in column "
                f"{number + 1}, which has no name; name the column, or put quotes around values "
                "that contain the separator"
            )


def check_long_rows(widths: IntArray, usual: int) -> None:
    """Refuse the first row that has more fields than ``usual``."""
    if len(long := np.flatnonzero(widths > usual)):
        raise UsageError(
            f"data row {long[0] + 1:,} has {widths[long[0]]} fields where {usual} are expected; "
            "remove the extra separator, or put quotes around the value that contains it"
        )


def _check_widths(
    names: list[str], header_width: int, widths: IntArray, columns: list[RawColumn]
) -> None:
    """Refuse rows with an extra field, unless all have it, and warn of short rows.

    Even an empty extra field may have shifted the others.
    """
    if header_width < len(columns):
        is_filled = filled_rows(columns)
        whole = widths[is_filled & (widths >= header_width)]
        usual = whole.min() if 2 * len(whole) > is_filled.sum() else header_width
        check_long_rows(widths * is_filled, usual)
    last = max(number for number, name in enumerate(names) if name)
    if len(short := np.flatnonzero(widths <= last)):
        value = columns[0].texts().cells[short[0]]
        print_warning(
            f"the header has more fields than {counted(len(short), 'row')} (first data row "
            f"{short[0] + 1:,}: {value!r}); their last cells count as empty"
        )
