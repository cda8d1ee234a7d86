"""Numbers as people write them: with either decimal mark, and with marks between thousands."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

CLOCK = re.compile(r"(\d{1,3}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?: ?([ap])m)?", re.IGNORECASE)
TRUTH = {"true": 1.0, "false": 0.0}
AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 3,600 is a fraction or thousands

_AS_ASCII = str.maketrans("−－．，\u00a0\u202f\u2009’", "--.,   '")  # float() knows all digits
# By decimal mark. India has groups of two, as in 12,34,567.
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([, '])(\d{3}\1|\d\d,)*\d{3}(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([. '])(\d{3}\1)*\d{3}(,\d*)?"),
}
_FEWEST_WITH_COMMAS = 6


@dataclass(frozen=True)
class DecimalMark:
    """A file's decimal mark, and what is known of numbers such as 3,600 and 3.600 in it."""

    sign: str = "."
    has_thousands: bool = False
    """Whether the other mark is known to separate thousands."""
    is_given: bool = False
    is_uncertain: bool = False
    """Whether semicolons hint at decimal commas, and no number says otherwise."""

    @property
    def other(self) -> str:
        return "," if self.sign == "." else "."


def find_decimal_mark(cells: Iterable[str], given: str | None, separator: str) -> DecimalMark:
    """Take the mark that is given, or else that of most cells which can have only one."""
    if given is not None:
        return DecimalMark(given, has_thousands=True, is_given=True)
    unambiguous = {c for c in cells if ("," in c or "." in c) and not AMBIGUOUS.fullmatch(c)}
    if separator != ";" and not any("," in cell for cell in unambiguous):
        return DecimalMark()
    points, commas = ([c for c in unambiguous if is_number(c, sign)] for sign in ".,")
    # A few such as "1,2" may be lists of answers.
    if len(commas) > len(points) and (separator == ";" or len(commas) >= _FEWEST_WITH_COMMAS):
        return DecimalMark(",", shows_thousands(commas, "."))
    return DecimalMark(".", shows_thousands(points, ","), False, separator == ";" and not points)


def shows_thousands(numbers: Iterable[str], mark: str) -> bool:
    """Tell whether a mark surely separates thousands, as the comma in 3,600.0 or 1,000,000."""
    return any(mark in text and not AMBIGUOUS.fullmatch(text) for text in numbers)


def is_number(text: str, decimal: str) -> bool:
    return not math.isnan(as_number(text, decimal))


def as_number(text: str, decimal: str) -> float:
    """Read a finite number, true or false, or a time of day in hours. All else is NaN."""
    if clock := CLOCK.fullmatch(text):
        hours = int(clock[1]) % 12 + 12 * (clock[4] in "pP") if clock[4] else int(clock[1])
        return hours + int(clock[2]) / 60 + float(clock[3] or 0) / 3600
    if not text.isascii():
        text = text.translate(_AS_ASCII)
    if grouped := _GROUPED[decimal].fullmatch(text):
        text = text.replace(grouped[1], "")
    if "_" in text or (decimal == "," and "." in text):  # float() would misread both
        return math.nan
    try:
        number = float(text.replace(decimal, "."))
    except ValueError:
        return TRUTH.get(text.lower(), math.nan)
    return number if math.isfinite(number) else math.nan
