"""Reads an xlsx sheet. Time and memory depend on its filled cells, not on its formatted ones."""

import warnings
import zipfile
from collections.abc import Iterator
from datetime import timedelta
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from dcv.cli.messages import UsageError, print_warning
from dcv.cli.options import FileFormat
from dcv.cli.tables.header import Grid
from dcv.cli.tables.memory import BYTES_PER_TEXT_CELL, check_memory
from dcv.cli.tables.numbers import find_decimal_mark
from dcv.cli.tables.raw import RawColumn, Texts
from dcv.core.arrays import IntArray
from dcv.core.errors import suggestion

_MOST_ROWS = 2**20  # Excel's own limit
_FIRST_ROWS = 300
_NUMBERED_COLUMNS = 100  # these keep their places even if empty, since messages count them


def read_workbook(path: Path, file_format: FileFormat) -> Grid:
    try:
        with zipfile.ZipFile(path) as archive:
            check_memory(path, 4 * sum(member.file_size for member in archive.infolist()))
        # Its warnings are of styles and drawings.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            filled = list(_filled_cells(_sheet_of(book, file_format.sheet)))
    except (zipfile.BadZipFile, KeyError, SyntaxError, ValueError) as error:
        raise UsageError(f"cannot read {path} as an xlsx workbook: {error}") from error
    rows, columns, values = zip(*filled, strict=True) if filled else ([0], [0], [""])
    kept = np.union1d(columns, np.arange(min(max(columns), _NUMBERED_COLUMNS)))
    check_memory(path, (max(rows) + 1) * len(kept) * BYTES_PER_TEXT_CELL)
    cells = np.full((max(rows) + 1, len(kept)), "", object)
    first = [_typed(v, ".") for row, v in zip(rows, values, strict=True) if row < _FIRST_ROWS]
    mark = find_decimal_mark(first, file_format.decimal, ",")
    texts = [_typed(value, mark.sign) for value in values]
    cells[rows, np.searchsorted(kept, columns)] = np.array(texts, object)

    def columns_from(start: int, width: int) -> tuple[list[RawColumn], IntArray]:
        below = [RawColumn(cache(partial(Texts.of, column))) for column in cells[start:].T]
        return below, np.full(len(cells) - start, width)

    return Grid(cells[:_FIRST_ROWS].tolist(), mark, None, columns_from)


class _Parser(WorkSheetParser):
    """Reads cells without padding the rows, and refuses a formula that has no saved value.

    openpyxl's own rows are padded to their last formatted cell, and show such a formula as a gap.
    """

    def parse_cell(self, element: Any) -> Any:
        cell = super().parse_cell(element)
        is_unsaved = cell["value"] is None and element.get("t") != "str"
        if is_unsaved and element.find(FORMULA_TAG) is not None:
            raise UsageError(
                f"the formula in cell {element.get('r')} has no saved value; open the workbook "
                "in a spreadsheet program, recalculate it and save it"
            )
        return cell


def _filled_cells(sheet: Any) -> Iterator[tuple[int, int, object]]:
    """Yield the row, the column and the value of each cell that is not empty."""
    book = sheet.parent
    formats = {"date_formats": book._date_formats, "timedelta_formats": book._timedelta_formats}
    with sheet._get_source() as source:
        parser = _Parser(source, sheet._shared_strings, data_only=True, epoch=book.epoch, **formats)
        for row, cells in parser.parse():
            for cell in cells:
                if _typed(cell["value"], "."):
                    if not 0 < row <= _MOST_ROWS:
                        raise ValueError(
                            f"it has a row {row:,}, and a sheet ends at {_MOST_ROWS:,}"
                        )
                    yield row - 1, cell["column"] - 1, cell["value"]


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


def _typed(value: object, decimal: str) -> str:
    """Write a value as one would type it, so that numbers stored as text read like true ones."""
    if isinstance(value, timedelta):
        value = value / timedelta(hours=1)
    if isinstance(value, float):
        return repr(value).replace(".", decimal)
    return "" if value is None else str(value).strip()
