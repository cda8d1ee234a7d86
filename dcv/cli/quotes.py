"""Checks that no stray quote has swallowed rows of a CSV file, which DuckDB lets pass."""

import re
from itertools import islice
from pathlib import Path

from dcv.cli.messages import Mistake, caution
from dcv.core.errors import counted

_LINE_BREAKS = re.compile(r"\n(?:\s*\n)?")  # with the blank lines that follow


def check_all_read(path: Path, encoding: str, n_rows: int, multiline: list[str]) -> None:
    """``multiline`` are the cells with a line break. Reading ends at a quote that stays open."""
    n_read = n_rows + sum(len(_LINE_BREAKS.findall(cell)) for cell in multiline)
    with path.open(encoding=encoding) as text:
        filled = (number for number, line in enumerate(text, 1) if not line.isspace())
        unread = next(islice(filled, n_read, None), None)
    if unread is not None:
        raise Mistake(
            f"cannot read {path} from line {unread:,} on: a quote there or just before is "
            "never closed; close or remove it"
        )


def warn_of_quoted_rows(multiline: list[str], width: int, separator: str | None) -> None:
    """Among many cells of prose, a few look like rows by chance."""
    marks = [separator] if separator else list(",;|\t")
    suspects = [cell for cell in multiline if any(_holds_rows(cell, m, width) for m in marks)]
    if width > 1 and 2 * len(suspects) > len(multiline):
        n_lost = sum(cell.count("\n") for cell in suspects)
        caution(
            f"stray quotes seem to have swallowed {counted(n_lost, 'row')}: all between two "
            f"quotes is one cell, as is {suspects[0][:40]!r}; remove the quotes"
        )


def _holds_rows(cell: str, separator: str, width: int) -> bool:
    first, *inner, last = _LINE_BREAKS.split(cell)
    fits = [line.count(separator) == width - 1 for line in inner or [first + last]]
    return 2 * sum(fits) > len(fits)
