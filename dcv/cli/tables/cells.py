"""One column's cells, as numbers, dates or labels."""

import math
import re
import unicodedata
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from dcv.cli.messages import UsageError, print_warning
from dcv.cli.options import FileFormat
from dcv.cli.tables.raw import NO_VALUE, RawColumn, Texts
from dcv.core.arrays import Array, BoolArray, FloatArray, IntArray
from dcv.core.errors import counted

# These can be labels, but stand for no number or date.
_NO_QUANTITY = frozenset({*map(str.lower, NO_VALUE), "none", "nat", "-", "--", "–", "—", "."})
_AS_ASCII = str.maketrans("−－．，", "--.,")  # float() knows the digits of every script
_TRUTH = {"true": 1.0, "false": 0.0}
_FORMATTED_NUMBER = re.compile(
    r"[-+−(<>~$€£¥\s]*\d+([.,'’\s]\d{2,3})*([.,]\d+)?([eE][-+]?\d+)?\s?[^\d\s]{0,8}[23]?"
)
_CLOCK = re.compile(r"(\d{1,3}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?: ?([ap])m)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_BELOW_A_THOUSAND = re.compile(r"-?\d{1,3}")
_SHORT_YEAR_FORMATS = [
    mark.join(order.split())
    for order in ("%d %m %y", "%m %d %y", "%y %m %d", "%d %b %y", "%y %b %d")
    for mark in "/-."
]
_CENTURY = 36_525  # days
_SAMPLE_SIZE = 200
_LONGEST_CODE = 2
_FEW_VALUES = 5


@dataclass(frozen=True)
class Cells:
    name: str
    raw: RawColumn
    rows: IntArray
    """The cells' places among the file's data rows, from 1."""
    file_format: FileFormat

    def take(self, rows: IntArray) -> Self:
        """These rows of a whole column."""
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
        is_number = np.isfinite(self.as_numbers)
        n_distinct, strays = (
            len(pd.unique(self.as_numbers[is_number])),
            self._strays(self.as_numbers),
        )
        if n_distinct <= _FEW_VALUES and any(map(_CLOCK.fullmatch, self._sample)):
            return False  # a few such as 1:10 and 1:20 may as well be ratios
        if is_number.sum() > len(strays):
            return True
        return n_distinct > _FEW_VALUES * len(set(self._texts.take(strays).table))

    @property
    def has_words(self) -> bool:
        return bool(len(self._strays(self.as_numbers)))

    @property
    def are_truths(self) -> bool:
        return all(text.lower() in _TRUTH for text in self._sample)

    def numbers(self, remedy: str) -> FloatArray:
        if self.raw.numbers is None:
            self._check_strays(self.as_numbers, "number", self._decimal_advice() or remedy)
        self._remark_on_thousands()
        return self.as_numbers

    def merged_codes(self, sampled: bool = False) -> str | None:
        """Two cells that differ as labels and not as numbers, such as 1.1 and 1.10, in words."""
        if self.raw.is_declared:
            return None
        first: dict[float, str] = {}
        for text in map(_tidy, dict.fromkeys(self._sample if sampled else self._texts.table)):
            number = _number(text, self.file_format.decimal)
            is_code = not math.isnan(number) and text.lower() not in _TRUTH
            if is_code and first.setdefault(number, text) != text:
                return f"{first[number]!r} and {text!r}"
        return None

    def check_not_formatted(self, alternative: str) -> None:
        """Numbers must not become labels because of a decimal comma, a symbol or a unit."""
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
        """Read each cell as a number, or as NaN if it is none."""
        if self.raw.numbers is not None:
            return self.raw.numbers
        return np.asarray(self._table_as_numbers[self._texts.codes])

    @cached_property
    def _table_as_numbers(self) -> FloatArray:
        return np.array([_number(text, self.file_format.decimal) for text in self._texts.table])

    def _remark_on_thousands(self) -> None:
        """No program writes both 950 and 3.750 for fractions, but many do for thousands."""
        if self.raw.is_declared:
            return
        sample = self._sample
        grouped = list(filter(_THOUSANDS.fullmatch, sample))
        small = list(filter(_BELOW_A_THOUSAND.fullmatch, sample))
        is_padded = any(text.endswith("0") for text in grouped)
        if is_padded and any(map(int, small)) and len(grouped) + len(small) == len(sample):
            print_warning(
                f"column {self.name!r} has {grouped[0]!r}, which is read as a fraction; "
                f"if the {self.file_format.decimal!r} marks thousands, remove it"
            )

    def _decimal_advice(self) -> str | None:
        other = "," if self.file_format.decimal == "." else "."
        strays = self._strays(self.as_numbers)[:_SAMPLE_SIZE]
        if any(math.isnan(_number(self._text_at(at), other)) for at in strays):
            return None
        mark = "comma" if other == "," else "point"
        return f"remove the {mark} if it marks thousands, or else pass --decimal {other}"

    # Dates

    def date_format(self, known: str | None = None) -> str | None:
        """Find the format that reads most cells, if any does. Refuse two that disagree."""
        sample = self._sample
        for given in filter(None, (self.file_format.date_format, known)):
            if _reads_most(sample, given):
                return given
        likely = [form for form in _date_formats(sample) if _reads_most(sample, form)]
        readings = {form: self._as_days(form) for form in likely}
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

    def days(self, date_format: str) -> FloatArray:
        """Days since 1970 in UTC, with the time as their fraction."""
        days = self._as_days(date_format)
        self._check_strays(days, f"date like the others ({date_format})", "correct or empty it")
        if "%y" in date_format:
            self._remark_on_centuries(days)
        return days

    def _as_days(self, date_format: str) -> FloatArray:
        return np.asarray(_days(self._texts.table, date_format)[self._texts.codes])

    def _remark_on_centuries(self, days: FloatArray) -> None:
        """Two digits put the years on a circle, and the cut at 69 is safe in its widest gap."""
        gaps = np.diff(np.unique(days[np.isfinite(days)]))
        if len(gaps) and _CENTURY - gaps.sum() <= max(gaps.max(), 366):
            print_warning(
                f"{self._describe(int(np.nanargmax(days)))}, which is read as its latest date, "
                "since the years 00 to 68 count as 2000 to 2068; if that is wrong, write 4 digits"
            )

    # Labels

    def labels(self, known: Iterable[str] = (), exact: bool = False) -> Texts:
        """Return strings, with NaN where missing. Unless ``exact``, near spellings become one."""
        codes, written = self._texts.codes, self._texts.table
        texts = self._tidy_table
        if not exact:
            texts = self._respelled(texts, known)
        return Texts(codes, np.where([text in NO_VALUE for text in written], np.nan, texts))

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
        self._remark(merged, "is read as")
        self._remark(
            {t: label for t, label in odd.items() if t not in merged}, "is kept apart from"
        )
        return np.array([merged.get(text, text) for text in texts], object)

    def _remark(self, pairs: dict[str, str], verb: str) -> None:
        if pairs:
            text, label = next(iter(pairs.items()))
            others = f", and likewise {len(pairs) - 1:,} more" if len(pairs) > 1 else ""
            print_warning(f"in column {self.name!r}, {text!r} {verb} {label!r}{others}")

    # Cells that do not fit

    @cached_property
    def _sample(self) -> list[str]:
        """Pick cells that hold something, from all over the column."""
        gaps = np.flatnonzero(self.is_missing)
        n_present = len(self.rows) - len(gaps)
        nth = np.arange(0, n_present, n_present // _SAMPLE_SIZE + 1)
        chosen = nth + np.searchsorted(gaps - np.arange(len(gaps)), nth, "right")
        if self.raw.is_declared:
            return list(map(str, self.as_numbers[chosen].tolist()))
        if self.raw.texts_at is not None:
            return self.raw.texts_at(chosen)
        texts = self._texts.table[self._texts.codes[chosen]]
        return [text for text in texts if text.lower() not in _NO_QUANTITY]

    def _strays(self, parsed: FloatArray) -> IntArray:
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


def _number(text: str, decimal: str) -> float:
    """Read a finite number, true or false, or a time of day in hours. All else is NaN."""
    if clock := _CLOCK.fullmatch(text):
        hours = int(clock[1]) % 12 + 12 * (clock[4] in "pP") if clock[4] else int(clock[1])
        return hours + int(clock[2]) / 60 + float(clock[3] or 0) / 3600
    if not text.isascii():
        text = text.translate(_AS_ASCII)
    if "_" in text or (decimal == "," and "." in text):  # float() would misread both
        return math.nan
    try:
        number = float(text.replace(decimal, "."))
    except ValueError:
        return _TRUTH.get(text.lower(), math.nan)
    return number if math.isfinite(number) else math.nan


def _date_formats(sample: list[str]) -> list[str]:
    dated = [text for text in sample if len(text) < 40 and re.search(r"\d", text)]
    if 2 * len(dated) <= len(sample):
        return []
    with warnings.catch_warnings(action="ignore"):  # pandas warns when dayfirst cannot hold
        guesses = [
            guess_datetime_format(text, dayfirst)
            for text in dated[:: len(dated) // 5 + 1]
            for dayfirst in (True, False)
        ]
    # Nobody writes the year, then the day, then the month.
    sound = [f for f in guesses if f and "%Y" in f and not re.match(r"%Y\W?%d", f)]
    return list(dict.fromkeys(["ISO8601", *sound, *_SHORT_YEAR_FORMATS]))


def _reads_most(sample: list[str], date_format: str) -> bool:
    return bool(2 * np.isfinite(_days(np.array(sample, object), date_format)).sum() > len(sample))


def _days(values: Array, date_format: str) -> FloatArray:
    # At these two words pandas would look at the clock.
    texts = np.where((values == "now") | (values == "today"), "", values)
    try:
        moments = pd.to_datetime(texts, format=date_format, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise UsageError(f"{date_format!r} is no date format: {error}") from error
    days = (moments - pd.Timestamp(0, unit="s", tz="UTC")) / pd.Timedelta(days=1)
    return np.where(moments.year > 0, days, np.nan)  # pandas reads -999 as a year, and .5 as a May


def _tidy(text: str) -> str:
    """Drop invisible characters and write 1.0 as 1, as another program would save a label."""
    text = " ".join(unicodedata.normalize("NFC", text).replace("\x00", "").split())
    return re.sub(r"^(-?\d+)\.0$", r"\1", text) if text.endswith(".0") else text


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().rstrip(".")
