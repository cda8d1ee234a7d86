"""One column as a file has it, held so that the work on it goes by its different cells."""

from collections.abc import Callable
from dataclasses import dataclass, replace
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
    """These are Python objects. Each is in use, and they are in the order of their first use."""

    @classmethod
    def of(cls, cells: Array) -> Self:
        """Encode strings or numbers as text without the blanks around it."""
        codes, table = pd.factorize(cells, use_na_sentinel=False)
        return cls(codes, stripped(table))

    @property
    def cells(self) -> Array:
        return np.asarray(self.table[self.codes])

    def take(self, at: IntArray | slice) -> Self:
        codes, used = pd.factorize(self.codes[at])
        return type(self)(codes, self.table[used])

    def where(self, test: Callable[[str], object]) -> Array:
        """Tell for each cell whether its text passes a test."""
        return np.asarray(np.fromiter(map(test, self.table), bool, len(self.table))[self.codes])


@dataclass(frozen=True)
class RawColumn:
    """Holds a column's text, and its numbers if the reader found nothing else in it."""

    texts: Callable[[], Texts]
    """This fetches the text, which a column of numbers seldom needs."""
    numbers: FloatArray | None = None
    """Each cell is then a finite number, or NaN for a gap."""
    spread: pd.Series | None = None
    """Beside ``numbers``, this is the text of some cells all over the column, by data row."""
    is_declared: bool = False
    """If true, the file holds the numbers themselves, and nobody wrote them as text."""

    @classmethod
    def of_numbers(cls, numbers: FloatArray) -> Self:
        texts = cache(partial(Texts.of, numbers))
        return cls(texts) if np.isinf(numbers).any() else cls(texts, numbers, is_declared=True)

    def take(self, at: IntArray) -> Self:
        texts, numbers = self.texts, None if self.numbers is None else self.numbers[at]
        return replace(self, texts=cache(lambda: texts().take(at)), numbers=numbers)


def stripped(cells: Array) -> Array:
    """Return cells as Python's strings, without the blanks around them."""
    return np.asarray(np.strings.strip(cells.astype(TEXT)).astype(object))
