"""Decides what kind of values a column holds, and converts it to the values that models get.

Numbers and dates become floats, the latter as days since 1970. Categories and text stay strings.
"""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from dcv.cli.messages import listed, print_warning
from dcv.cli.tables.cells import Cells
from dcv.cli.tables.raw import Texts
from dcv.core.arrays import Array

Kind = Literal["number", "category", "date", "text"]

MOST_CATEGORIES = 50
SUBJECT_NAME = re.compile(
    r"(?i:(^|[\W_])id$|^(patient|subject|participant|person|customer|user|animal|speaker)"
    r"[\W_]?(id|no|nr|number|code)?$)|[a-z]I[dD]$"
)
_WORDS_OF_TEXT = 3
_FIRST_ROWS = 1000  # these rule most columns out quickly
_REMEDY = "correct or empty it, or name the column in --drop or --categorical"


@dataclass(frozen=True)
class Column:
    """What it takes to read the column again from another file. Saved models hold these fields."""

    name: str
    kind: Kind
    has_gaps: bool = False
    date_format: str | None = None
    categories: tuple[str, ...] = ()

    def read(self, cells: Cells) -> Array:
        """Read this column from a file other than the one that it was inferred from."""
        if self.kind == "number":
            return cells.numbers("correct or empty it")
        if self.kind == "date":
            date_format = cells.date_format(self.date_format) or str(self.date_format)
            return cells.days(date_format, is_known=True)
        if self.kind == "text":
            return _as_text(cells.labels(exact=True))
        labels = cells.labels(self.categories)
        if new := sorted(set(_distinct(labels)) - set(self.categories)):
            print_warning(f"column {cells.name!r} has new categories: {listed(map(repr, new))}")
        return labels.cells


def infer_column(cells: Cells) -> tuple[Column, Array]:
    """Try numbers, dates, text and categories in turn. Return the column, and its values."""
    if cells.are_numbers:
        numbers = cells.numbers(_REMEDY)
        merged = _may_be_codes(numbers[:_FIRST_ROWS]) and cells.merged_codes(sampled=True)
        if merged and _may_be_codes(numbers):
            print_warning(
                f"in column {cells.name!r}, {merged} are read as one number; "
                "if they are codes, name the column in --categorical"
            )
        return Column(cells.name, "number", bool(np.isnan(numbers).any())), numbers
    if date_format := cells.date_format():
        days = cells.days(date_format)
        return Column(cells.name, "date", bool(np.isnan(days).any()), date_format), days
    cells.check_not_formatted("name the column in --drop or --categorical")
    labels = cells.labels(exact=True)
    if _is_prose(_distinct(labels)):
        return Column(cells.name, "text"), _as_text(labels)
    return category_column(cells.name, cells.labels(cells.code_like_gaps()))


def category_column(name: str, labels: Texts) -> tuple[Column, Array]:
    return Column(name, "category", categories=tuple(sorted(_distinct(labels)))), labels.cells


def is_numbered_id(cells: Cells) -> bool:
    """Tell whether whole numbers that repeat are named like an id, and so are no quantity."""
    if not (SUBJECT_NAME.search(cells.name) and cells.are_numbers):
        return False
    numbers = cells.as_numbers[~np.isnan(cells.as_numbers)]
    return are_whole(numbers) and 2 * len(pd.unique(numbers)) <= len(numbers)


def are_plain_numbers(columns: list[Column]) -> bool:
    """Tell whether all columns are numbers without gaps, which need no preprocessing."""
    return all(column.kind == "number" and not column.has_gaps for column in columns)


def are_whole(numbers: Array) -> bool:
    """Tell whether all the numbers are whole, apart from gaps."""
    return not (np.floor(numbers) < numbers).any()


def frame_of(values: dict[str, Array], rows: Array) -> pd.DataFrame:
    """Make X without copying. Labels stay Python objects, whatever pandas' default for strings."""
    index = pd.Index(rows, name="Data row")
    return pd.DataFrame(
        {name: pd.Series(v, index, v.dtype, copy=False) for name, v in values.items()}, copy=False
    )


def _distinct(labels: Texts) -> list[str]:
    return list(pd.unique(labels.table[pd.notna(labels.table)]))


def _may_be_codes(numbers: Array) -> bool:
    distinct = pd.unique(numbers[~np.isnan(numbers)])
    return len(distinct) <= MOST_CATEGORIES or are_whole(distinct)


def _is_prose(texts: list[str]) -> bool:
    n_words = sum(len(text.split()) for text in texts)
    return len(texts) > MOST_CATEGORIES and n_words >= _WORDS_OF_TEXT * len(texts)


def _as_text(labels: Texts) -> Array:
    return Texts(labels.codes, np.where(pd.isna(labels.table), "", labels.table)).cells
