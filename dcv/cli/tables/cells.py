"""Reads one column as numbers, dates or labels, and names the first cell that does not fit.

Every conversion works on the column's distinct texts, and is then spread over the rows.
"""

import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from dcv.cli.messages import UsageError, print_warning
from dcv.cli.tables import dates
from dcv.cli.tables.numbers import (
    AMBIGUOUS,
    CLOCK,
    TRUTH,
    DecimalMark,
    as_number,
    is_number,
    shows_thousands,
)
from dcv.cli.tables.raw import NO_VALUE, RawColumn, Texts
from dcv.core.arrays import Array, BoolArray, FloatArray, IntArray
from dcv.core.errors import counted

# These can be labels, but stand for no number or date.
_NO_QUANTITY = frozenset({*map(str.lower, NO_VALUE), "none", "nat", "-", "--", "–", "—", "."})
_FORMATTED_NUMBER = re.compile(
    r"[-+−(<>~$€£¥\s]*\d+([.,'’\s]\d{2,3})*([.,]\d+)?([eE][-+]?\d+)?\s?[^\d\s]{0,8}[23]?"
)
_BELOW_A_THOUSAND = re.compile(r"-?\d{1,3}")
_CODE = re.compile(r"[A-Z]{2,5}")
_CENTURY = 36_525  # days
_SAMPLE_SIZE = 200
_LONGEST_CODE = 2
_FEW_VALUES = 5


@dataclass(frozen=True)
class Cells:
    """One column in some of the rows, with what the file says of decimal marks and dates."""

    name: str
    raw: RawColumn
    rows: IntArray
    """The number of each cell's data row, counted from 1, shape (n_rows,)."""
    mark: DecimalMark
    given_date_format: str | None

    def take(self, rows: IntArray) -> Self:
        """Return the cells in these data rows. Call it only on a whole column."""
        if rows is self.rows or np.array_equal(rows, self.rows):
            return self
        return replace(self, raw=self.raw.take(rows - 1), rows=rows)

    @cached_property
    def is_missing(self) -> BoolArray:
        if self.raw.numbers is not None:
            return np.asarray(np.isnan(self.raw.numbers))
        return self._texts.where(NO_VALUE.__contains__)

    @property
    def _texts(self) -> Texts:
        return self.raw.texts()

    # Numbers

    @property
    def are_numbers(self) -> bool:
        """Whether most cells are numbers, or nearly all different ones, as beside many ``<LOD``."""
        if self.raw.numbers is not None:
            return not self.is_missing.all()
        if np.isnan(self._table_as_numbers).all():
            return False
        is_read = np.isfinite(self.as_numbers)
        n_distinct, strays = (
            len(pd.unique(self.as_numbers[is_read])),
            self._strays(self.as_numbers),
        )
        if n_distinct <= _FEW_VALUES and any(map(CLOCK.fullmatch, self._sample)):
            return False  # a few such as 1:10 and 1:20 may as well be ratios
        if is_read.sum() > len(strays):
            return True
        return n_distinct > _FEW_VALUES * len(set(self._texts.take(strays).table))

    @property
    def has_words(self) -> bool:
        """Whether some cell is neither a number nor a gap."""
        return bool(len(self._strays(self.as_numbers)))

    @property
    def are_truths(self) -> bool:
        """Whether the sampled cells are all true or false."""
        return all(text.lower() in TRUTH for text in self._sample)

    def numbers(self, remedy: str) -> FloatArray:
        """Return floats with NaN for gaps. Refuse a stray cell, with this remedy in the message."""
        if self.raw.numbers is None:
            self._check_strays(self.as_numbers, "number", self._decimal_advice() or remedy)
        self._check_thousands()
        return self.as_numbers

    def merged_codes(self, sampled: bool = False) -> str | None:
        """Name two cells that differ as labels but not as numbers, such as 1.1 and 1.10."""
        if self.raw.is_typed:
            return None
        first: dict[float, str] = {}
        for text in map(_tidy, dict.fromkeys(self._sample if sampled else self._texts.table)):
            number = as_number(text, self.mark.sign)
            is_code = not np.isnan(number) and text.lower() not in TRUTH
            if is_code and first.setdefault(number, text) != text:
                return f"{first[number]!r} and {text!r}"
        return None

    def check_not_formatted(self, alternative: str) -> None:
        """Refuse to take as labels what are numbers with a decimal comma, a symbol or a unit."""
        sample = self._sample
        formatted = list(filter(_FORMATTED_NUMBER.fullmatch, sample))
        if 2 * len(formatted) <= len(sample):
            return
        if len(set(formatted)) > _FEW_VALUES or self._decimal_advice():
            self.numbers(f"write numbers without units, symbols or separators, or {alternative}")
        print_warning(
            f"column {self.name!r} is read as labels, though it has the like of {formatted[0]!r}"
        )

    @cached_property
    def as_numbers(self) -> FloatArray:
        """Each cell as a number, or as NaN if it is none, shape (n_rows,)."""
        if self.raw.numbers is not None:
            return self.raw.numbers
        return np.asarray(self._table_as_numbers[self._texts.codes])

    @cached_property
    def _table_as_numbers(self) -> FloatArray:
        return np.array([as_number(text, self.mark.sign) for text in self._texts.table])

    def _check_thousands(self) -> None:
        """Refuse the like of 3,600 unless the file shows whether it is a fraction or thousands."""
        if self.raw.is_typed or self.mark.is_given:
            return
        if ambiguous := self._ambiguous_as_thousands() or self._ambiguous_as_fraction():
            sign, other = (",", ".") if "," in ambiguous else (".", ",")
            at = int(self._texts.where(ambiguous.__eq__).argmax())
            raise UsageError(
                f"{self._describe(at)}, which is an ambiguous number; if the {sign!r} marks "
                f"thousands pass --decimal {other} and else --decimal {sign}"
            )

    def _ambiguous_as_thousands(self) -> str | None:
        """Return a cell that was read as thousands, if nothing in the file confirms that."""
        if self.raw.numbers is not None or self.mark.has_thousands:
            return None
        grouped = [text for text in self._texts.table if self.mark.other in text]
        grouped = [text for text in grouped if text.lower() not in _NO_QUANTITY]
        return grouped[0] if grouped and not shows_thousands(grouped, self.mark.other) else None

    def _ambiguous_as_fraction(self) -> str | None:
        """Return a cell that was read as a fraction, if the column hints at thousands.

        No program writes both 950 and 3.750 for fractions, but many do for thousands.
        """
        sample = self._sample
        long = [text for text in sample if self.mark.sign in text and AMBIGUOUS.fullmatch(text)]
        small = list(filter(_BELOW_A_THOUSAND.fullmatch, sample))
        if not long or len(long) + len(small) < len(sample):
            return None
        is_odd = any(text.endswith("0") for text in long) and any(map(int, small))
        return long[0] if is_odd or self.mark.is_uncertain else None

    def _decimal_advice(self) -> str | None:
        """Suggest the other decimal mark, if it would make numbers of the strays."""
        strays = self._strays(self.as_numbers)[:_SAMPLE_SIZE]
        if not all(is_number(self._text_at(at), self.mark.other) for at in strays):
            return None
        word = "comma" if self.mark.other == "," else "point"
        return f"if the file has decimal {word}s throughout, pass --decimal {self.mark.other}"

    # Dates

    def date_format(self, known: str | None = None) -> str | None:
        """Find the format that reads most cells, if any does. Refuse two that disagree."""
        sample = self._sample
        for given in filter(None, (self.given_date_format, known)):
            if dates.reads_most(sample, given):
                return given
        readings = {form: self._as_days(form) for form in dates.likely_formats(sample)}
        fewest = min((np.isnan(days).sum() for days in readings.values()), default=0)
        best = [form for form, days in readings.items() if np.isnan(days).sum() == fewest]
        for rival in best[1:]:
            differing = np.flatnonzero(np.abs(readings[rival] - readings[best[0]]) > 0)
            if len(differing):
                raise UsageError(
                    f"{self._describe(differing[0])}, which is an ambiguous date; "
                    f"pass --date-format '{best[0]}' or --date-format '{rival}'"
                )
        return best[0] if best else None

    def days(self, date_format: str, is_known: bool = False) -> FloatArray:
        """Return days since 1970 in UTC, with the time as their fraction. Refuse a stray cell."""
        days = self._as_days(date_format)
        self._check_strays(days, f"date like the others ({date_format})", "correct or empty it")
        if "%y" in date_format and not is_known and date_format != self.given_date_format:
            self._check_centuries(days, date_format)
        return days

    def _as_days(self, date_format: str) -> FloatArray:
        return np.asarray(dates.as_days(self._texts.table, date_format)[self._texts.codes])

    def _check_centuries(self, days: FloatArray, date_format: str) -> None:
        """Refuse two-digit years unless the cut between 68 and 69 falls in their widest gap."""
        gaps = np.diff(np.unique(days[np.isfinite(days)]))
        if len(gaps) and _CENTURY - gaps.sum() <= max(gaps.max(), 366):
            raise UsageError(
                f"{self._describe(int(np.nanargmax(days)))}, whose century is unclear; write 4 "
                f"digits, or pass --date-format '{date_format}' if 00 to 68 are 2000 to 2068"
            )

    # Labels

    def labels(self, known: Collection[str] = (), exact: bool = False) -> Texts:
        """Return strings, with NaN where missing. Unless ``exact``, near spellings become one.

        A word for a gap, such as NA, is a label if it is among the ``known`` ones.
        """
        codes, written = self._texts.codes, self._texts.table
        texts = self._tidy_table
        if not exact:
            texts = self._respelled(texts, known)
        gaps = NO_VALUE.difference(filter(None, known))
        return Texts(codes, np.where([text in gaps for text in written], np.nan, texts))

    def gap_words(self) -> dict[str, int]:
        """Count the cells of each word that stands for a gap, such as NA."""
        words = [text for text in self._texts.table if text and text in NO_VALUE]
        return {word: int(self._texts.where(word.__eq__).sum()) for word in words}

    def code_like_gaps(self) -> list[str]:
        """List the words for a gap that have the form of the other labels, as NA beside ZA."""
        if self.raw.numbers is not None or not (words := self.gap_words()):
            return []
        others = [text for text in self._texts.table if text not in NO_VALUE]
        if not others or not all(text.isalpha() for text in others):
            return []
        if all(map(_CODE.fullmatch, others)):
            return [word for word in words if _CODE.fullmatch(word)]
        forms = {(len(text), text.islower()) for text in others}
        return [
            word
            for word in words
            if word.isalpha() and forms == {(len(word), True)} and word.islower()
        ]

    @cached_property
    def _tidy_table(self) -> Array:
        return np.array([_tidy(text) for text in self._texts.table], object)

    def _respelled(self, texts: Array, known: Iterable[str]) -> Array:
        """Give each label its known spelling, or else its commonest one."""
        known, usual = set(known), dict[str, str]()
        spellings = {*known, *texts}
        if len(set(map(_folded, spellings))) == len(spellings):
            return texts
        counts = np.bincount(self._texts.codes)
        for text in [*sorted(known), *texts[np.argsort(-counts, kind="stable")]]:
            usual.setdefault(_folded(text), text)
        odd = {t: usual[_folded(t)] for t in texts if t not in known and t not in NO_VALUE}
        odd = {text: label for text, label in odd.items() if text != label}
        # In a short code the case may be the meaning, as in the genotypes AA and Aa.
        merged = {text: label for text, label in odd.items() if len(label) > _LONGEST_CODE}
        self._warn_of_spellings(merged, "is read as")
        self._warn_of_spellings(
            {t: label for t, label in odd.items() if t not in merged}, "is kept apart from"
        )
        return np.array([merged.get(text, text) for text in texts], object)

    def _warn_of_spellings(self, pairs: dict[str, str], verb: str) -> None:
        if pairs:
            text, label = next(iter(pairs.items()))
            others = f", and likewise {len(pairs) - 1:,} more" if len(pairs) > 1 else ""
            print_warning(f"in column {self.name!r}, {text!r} {verb} {label!r}{others}")

    # Cells that do not fit

    @cached_property
    def _sample(self) -> list[str]:
        """Up to a few hundred cells that are no gaps, as text."""
        if self.raw.first_texts is not None:
            return self.raw.first_texts
        present = (
            np.flatnonzero(~self.is_missing) if self.is_missing.any() else range(len(self.rows))
        )
        chosen = np.array(present[:: len(present) // _SAMPLE_SIZE + 1], int)
        if self.raw.is_typed:
            return list(map(str, self.as_numbers[chosen].tolist()))
        texts = self._texts.table[self._texts.codes[chosen]]
        return [text for text in texts if text.lower() not in _NO_QUANTITY]

    def _strays(self, parsed: FloatArray) -> IntArray:
        """Return the positions of the cells that are no gaps, yet are NaN in ``parsed``."""
        unread = np.flatnonzero(np.isnan(parsed) & ~self.is_missing)
        if not len(unread):
            return unread
        is_stray = self._texts.take(unread).where(lambda text: text.lower() not in _NO_QUANTITY)
        return np.asarray(unread[is_stray])

    def _check_strays(self, parsed: FloatArray, what: str, remedy: str) -> None:
        if len(strays := self._strays(parsed)):
            others = f" (nor are {counted(len(strays) - 1, 'other')})" if len(strays) > 1 else ""
            raise UsageError(f"{self._describe(strays[0])}, which is no {what}{others}; {remedy}")

    def _describe(self, at: int) -> str:
        return f"column {self.name!r} has {self._text_at(at)[:40]!r} in data row {self.rows[at]:,}"

    def _text_at(self, at: int) -> str:
        return str(self._texts.table[self._texts.codes[at]])


def _tidy(text: str) -> str:
    """Drop invisible characters and write 1.0 as 1, as another program would save a label."""
    text = " ".join(unicodedata.normalize("NFC", text).replace("\x00", "").split())
    return re.sub(r"^(-?\d+)\.0$", r"\1", text) if text.endswith(".0") else text


def _folded(text: str) -> str:
    """Return what spellings of one label have in common."""
    return unicodedata.normalize("NFKC", text).casefold().rstrip(".")
