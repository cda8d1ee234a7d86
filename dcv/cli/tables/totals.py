"""Finds the rows that are no data: totals, subtotals, and notes below the table.

A row of totals among the data would be a huge outlier, and ruin the scores. But dropping a true row
is an error too. So a row is left out only if its numbers are the others' sums or averages.
"""

import re
from collections.abc import Collection

import numpy as np

from dcv.cli.messages import listed, print_warning
from dcv.cli.tables.cells import Cells
from dcv.cli.tables.raw import RawColumn, filled_rows
from dcv.cli.tables.table import Table
from dcv.core.arrays import Array, FloatArray, IntArray
from dcv.core.errors import counted

_WORDS = (
    "(sub|grand |overall )?totals?|totale|totaal|totalt|sum|summe|suma|somme|(ins)?gesamt"
    "|(gesamt|zwischen)summe|average|mean|median|итого|всего|合计|总计|小计|合計|小計|합계"
)
_LABEL = re.compile(rf"({_WORDS})\W*", re.IGNORECASE)
_IN_LABEL = re.compile(rf"({_WORDS})\b.{{0,40}}|.{{0,40}}\b({_WORDS})\W*", re.IGNORECASE)
_COLUMNS_WITH_LABELS = 3  # the first ones of text
_FEWEST_TERMS = 5
_FEWEST_VALUES = 10


def without_totals(table: Table, target: str, dropped: Collection[str]) -> IntArray:
    """Return the numbers of the data rows to use, and say which are left out."""
    finder = _Finder(table, target, dropped)
    found = {"a note below the table": finder.notes(), "totals": finder.totals()}
    for what, places in found.items():
        if places:
            rows = listed(f"{at + 1:,}" for at in sorted(places))
            print_warning(f"leaving out {counted(len(places), 'row')} as {what} (data row {rows})")
    return table.rows if finder.is_kept.all() else table.rows[finder.is_kept]


class _Finder:
    """Takes rows out of ``is_kept`` as it finds them. A place is a row's position, from 0."""

    def __init__(self, table: Table, target: str, dropped: Collection[str]) -> None:
        self._columns = [table.cells(name) for name in table.columns]
        self._is_filled = filled_rows(list(table.columns.values()))
        self._texts = [c.raw for c in self._columns if c.raw.numbers is None][:_COLUMNS_WITH_LABELS]
        used = [c for c in self._columns if c.name not in dropped and c.are_numbers]
        self._numbers, self._target = {c.name: c.as_numbers for c in used}, target
        self._sums = {name: _sum(values) for name, values in self._numbers.items()}
        self._is_labelled = np.zeros(table.n_rows, bool)
        for column in self._texts:
            self._is_labelled |= column.texts().where(_IN_LABEL.fullmatch)
        self.is_kept = np.ones(table.n_rows, bool)

    def notes(self) -> list[int]:
        """Find the last rows that have words in their first cell, and nothing else."""
        first, *others = self._columns
        if len(others) < 2 or first.raw.numbers is not None:
            return []
        has_more = filled_rows([cells.raw for cells in others])
        below = range(len(np.trim_zeros(has_more, "b")), len(has_more)) if has_more.any() else ()
        return self._taken([at for at in below if _is_note(first, at)])

    def totals(self) -> list[int]:
        """Find labelled subtotals anywhere, then totals at the bottom and at the top."""
        found = self._taken(self._labelled())
        for is_last in True, False:
            while np.count_nonzero(is_left := self.is_kept & self._is_filled) > _FEWEST_TERMS:
                at = int(len(is_left) - 1 - is_left[::-1].argmax() if is_last else is_left.argmax())
                if not self._is_total(at):
                    break
                found += self._taken([at])
        return found

    def _taken(self, places: list[int]) -> list[int]:
        """Mark these rows as left out, and return them."""
        self.is_kept[places] = False
        return places

    def _labelled(self) -> list[int]:
        """Find the rows with a label such as "North total", if most of them do add up."""
        places = np.flatnonzero(self._is_labelled & self.is_kept)
        if not len(places) or not self._numbers:
            return []
        n_sums, n_filled = np.sum([_subtotals(v, places) for v in self._numbers.values()], axis=0)
        add_up = (n_sums > 0) & (2 * n_sums >= n_filled)
        return [*map(int, places)] if 2 * add_up.sum() > len(places) else []

    def _is_total(self, at: int) -> bool:
        """Tell whether a row sums the others in the target, or in half of its numbers.

        With a label such as "Total" or "Mean", one sum is enough, or averages in most of its
        numbers. The label alone is not: Total is also a brand.
        """
        is_other = self.is_kept.copy()
        is_other[at] = False
        filled = {name: v for name, v in self._numbers.items() if not np.isnan(v[at])}
        left_out = np.flatnonzero(~is_other)
        evidence = {
            name: _evidence_of_sum(v[at], self._sums[name] - _sum(v[left_out]), v, is_other)
            for name, v in filled.items()
        }
        is_half = 2 * sum(map(bool, evidence.values())) >= len(filled)
        if evidence.get(self._target) == 2 or (is_half and sum(evidence.values()) >= 2):
            return True
        if not any(_has_label(column, at) for column in self._texts):
            return False
        is_other &= ~self._is_labelled  # a mean is not taken over the total above it
        pairs = [(v[at], v[is_other & ~np.isnan(v)]) for v in filled.values()]
        pairs = [(value, others) for value, others in pairs if len(others) > 1]
        has_sum = any(value and _is_rounded(value, others.sum()) for value, others in pairs)
        return has_sum or 2 * sum(_is_average(*pair) for pair in pairs) > len(filled)


def _is_average(value: float, others: FloatArray) -> bool:
    return _is_rounded(value, others.mean()) or _is_rounded(value, float(np.median(others)))


def _is_rounded(value: float, exact: float) -> bool:
    """Tell whether a cell shows this number, perhaps rounded or computed from unrounded terms."""
    roundings = [round(exact, digits) for digits in range(4)]
    return bool(abs(value - exact) <= 1e-3 * abs(exact) or np.isclose(roundings, value).any())


def _is_note(cells: Cells, at: int) -> bool:
    return bool(np.isnan(cells.as_numbers[at]) and _lone_text(cells.raw, at))


def _has_label(column: RawColumn, at: int) -> bool:
    """Tell whether a cell is a word such as "Total", which the column has only once."""
    texts = column.texts()
    return bool(_LABEL.fullmatch(texts.table[texts.codes[at]]) and _lone_text(column, at))


def _lone_text(column: RawColumn, at: int) -> str:
    """Return a cell's text if no other cell of the column has it."""
    texts = column.texts()
    is_lone = np.count_nonzero(texts.codes == texts.codes[at]) == 1
    return str(texts.table[texts.codes[at]]) if is_lone else ""


def _sum(values: FloatArray) -> float:
    """Sum all but the gaps. ``np.nansum`` would copy the column."""
    total = values.sum()
    return float(values.sum(where=~np.isnan(values)) if np.isnan(total) else total)


def _evidence_of_sum(value: float, total: float, values: FloatArray, is_other: Array) -> int:
    """Return 2 if ``value`` is surely the others' ``total``, 1 if that may be chance, or else 0."""
    if not value or abs(total / value - 1) > 1e-3:  # the terms may have been rounded since
        return 0
    terms = values[is_other & (values != 0) & ~np.isnan(values)]
    if len(terms) >= _FEWEST_TERMS and abs(value) > 2 * np.abs(terms).max():
        return 2
    if len(np.unique(terms)) < _FEWEST_VALUES:
        return 0
    return 2 if value % 1 and abs(total / value - 1) < 1e-9 else 1


def _subtotals(values: FloatArray, places: IntArray) -> tuple[Array, Array]:
    """Tell for the cells at these places which are sums, and which hold a number other than 0.

    A sum is that of the other cells: since the last such place, up to the next one, or of all.
    """
    terms = np.nan_to_num(values)
    own, terms[places] = terms[places], 0
    edges = np.concatenate([[0], np.cumsum(terms)[places], [terms.sum()]])
    blocks, is_filled = np.diff(edges), own != 0
    lengths = np.diff(places, prepend=-1, append=len(terms)) - 1
    blocks[lengths < 2] = np.nan  # one term is no sum
    sums = [blocks[:-1], blocks[1:], np.full(len(own), edges[-1])]
    return np.isclose(sums, own, rtol=1e-3, atol=0).any(axis=0) & is_filled, is_filled
