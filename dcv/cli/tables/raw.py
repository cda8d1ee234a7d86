"""One column as a file has it, held so that the work on it goes by its different cells."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Self

import numpy as np
import pandas as pd

from dcv.core.arrays import Array, FloatArray, IntArray

TEXT = np.dtypes.StringDType()
NO_VALUE = frozenset({"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "?"})


@dataclass(frozen=True)
class Texts:
    """Holds a table of texts, and for each cell its place in that table."""

    codes: IntArray
    table: Array
    """These are Python objects, and each is in use."""

    @classmethod
    def of(cls, cells: Array) -> Self:
        """Encode strings or numbers as text without the blanks around it."""
        codes, table = pd.factorize(cells, use_na_sentinel=False)
        merged, table = pd.factorize(stripped(table))
        return cls(merged[codes], table)

    @property
    def cells(self) -> Array:
        return np.asarray(self.table.take(self.codes))  # several times as fast as indexing

    def take(self, at: IntArray) -> Self:
        codes, used = pd.factorize(self.codes[at])
        return type(self)(codes, self.table[used])

    def where(self, test: Callable[[str], object]) -> Array:
        """Tell for each cell whether its text passes a test."""
        passes = np.fromiter(map(test, self.table), bool, len(self.table))
        return passes[self.codes] if passes.any() else np.zeros(len(self.codes), bool)


@dataclass(frozen=True)
class RawColumn:
    """Holds a column's text, and its numbers if the reader found nothing else in it."""

    texts: Callable[[], Texts]
    """This fetches the text, which a column of numbers seldom needs."""
    numbers: FloatArray | None = None
    """Each cell is then a finite number, or NaN for a gap."""
    first_texts: list[str] | None = None
    """Beside ``numbers``, these are the file's first cells that are no gaps, as written."""

    @property
    def is_declared(self) -> bool:
        """Whether the file holds the numbers themselves, and nobody wrote them as text."""
        return self.numbers is not None and self.first_texts is None

    @classmethod
    def of_numbers(cls, numbers: FloatArray) -> Self:
        texts = cache(partial(Texts.of, numbers))
        return cls(texts) if np.isinf(numbers).any() else cls(texts, numbers)

    def take(self, at: IntArray) -> Self:
        numbers = None if self.numbers is None else self.numbers[at]
        return type(self)(cache(lambda: self.texts().take(at)), numbers, self.first_texts)

    def is_filled(self) -> Array:
        return self.texts().where(bool) if self.numbers is None else ~np.isnan(self.numbers)


def filled_rows(columns: list[RawColumn]) -> Array:
    """Tell for each row whether some cell of it holds anything."""
    is_filled = columns[0].is_filled()
    for column in columns[1:]:
        if not is_filled.all():
            is_filled = is_filled | column.is_filled()
    return is_filled


def stripped(cells: Array) -> Array:
    """Return cells as Python's strings, without the blanks around them."""
    return np.asarray(np.strings.strip(cells.astype(TEXT)).astype(object))
