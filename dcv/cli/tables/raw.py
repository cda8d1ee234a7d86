"""One column as the file has it, before its type is decided.

Text is dictionary-encoded, so that parsing costs one step per distinct cell and not one per row.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Self

import numpy as np
import pandas as pd

from dcv.core.arrays import Array, FloatArray, IntArray

NO_VALUE = frozenset({"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "?"})


@dataclass(frozen=True)
class Texts:
    """A dictionary-encoded column: row i holds ``table[codes[i]]``."""

    codes: IntArray
    """Shape (n_rows,)."""
    table: Array
    """The distinct texts as Python objects. Some row holds each of them."""

    @classmethod
    def of(cls, cells: Array) -> Self:
        """Encode strings or numbers as text without the blanks around it."""
        codes, table = pd.factorize(cells, use_na_sentinel=False)
        merged, table = pd.factorize(
            np.strings.strip(table.astype(np.dtypes.StringDType())).astype(object)
        )
        return cls(merged[codes], table)

    @property
    def cells(self) -> Array:
        return np.asarray(self.table.take(self.codes))  # several times as fast as indexing

    def take(self, at: IntArray) -> Self:
        codes, used = pd.factorize(self.codes[at])
        return type(self)(codes, self.table[used])

    def where(self, test: Callable[[str], object]) -> Array:
        """Tell for each row whether its text passes a test, shape (n_rows,)."""
        passes = np.fromiter(map(test, self.table), bool, len(self.table))
        return passes[self.codes] if passes.any() else np.zeros(len(self.codes), bool)


@dataclass(frozen=True)
class RawColumn:
    """A column's text, and its numbers if the reader found nothing else in it."""

    texts: Callable[[], Texts]
    """Fetches the text. That may parse the file again, which a column of numbers seldom needs."""
    numbers: FloatArray | None = None
    """Finite numbers, with NaN for a gap, shape (n_rows,)."""
    first_texts: list[str] | None = None
    """How the first ``numbers`` were written, without the gaps."""

    @property
    def is_typed(self) -> bool:
        """Whether the file stores numbers as such, as Parquet does, and not as text."""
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
