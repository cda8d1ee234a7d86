"""Dates, and periods such as quarters, as days since 1970."""

import re
import warnings
from datetime import date

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from dcv.cli.messages import UsageError
from dcv.core.arrays import Array, FloatArray

PERIOD = "period"  # stands for a format, in saved models too
_PERIODS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?P<year>[12]\d{3})[-/_.: ]?(?P<unit>[HQMW])(?P<number>\d\d?)",
        r"(?P<unit>[HQMW])(?P<number>\d\d?)[-/_., ]+(?P<year>[12]\d{3})",
        r"(?P<number>\d)(?P<unit>[HQ])[-/_. ]?(?P<year>[12]\d{3})",
    )
]
_MONTHS = {"H": 6, "Q": 3, "M": 1}
_SHORT_YEAR_FORMATS = [
    mark.join(order.split())
    for order in ("%d %m %y", "%m %d %y", "%y %m %d", "%d %b %y", "%y %b %d")
    for mark in "/-."
]


def likely_formats(sample: list[str]) -> list[str]:
    """List the formats that read most of these texts."""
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
    if reads_most(sample, PERIOD):  # pandas would take the Q of 2019-Q1 for a mere separator
        return [PERIOD]
    formats = dict.fromkeys(["ISO8601", *sound, *_SHORT_YEAR_FORMATS])
    return [form for form in formats if reads_most(sample, form)]


def reads_most(sample: list[str], date_format: str) -> bool:
    return bool(2 * np.isfinite(as_days(np.array(sample, object), date_format)).sum() > len(sample))


def as_days(texts: Array, date_format: str) -> FloatArray:
    """Return days since 1970 in UTC, with the time as their fraction, or else NaN."""
    if date_format == PERIOD:
        texts, date_format = np.array(list(map(first_day, texts)), object), "ISO8601"
    # At these two words pandas would look at the clock.
    texts = np.where((texts == "now") | (texts == "today"), "", texts)
    try:
        moments = pd.to_datetime(texts, format=date_format, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise UsageError(f"{date_format!r} is no date format: {error}") from error
    days = (moments - pd.Timestamp(0, unit="s", tz="UTC")) / pd.Timedelta(days=1)
    return np.where(moments.year > 0, days, np.nan)  # pandas reads -999 as a year, and .5 as a May


def first_day(text: str) -> str:
    """Turn a half-year, quarter, month or ISO week, as 2019Q1, into a date. Other text stays."""
    for pattern in _PERIODS:
        if match := pattern.fullmatch(text):
            year, unit, number = int(match["year"]), match["unit"].upper(), int(match["number"])
            try:
                if unit == "W":
                    return date.fromisocalendar(year, number, 1).isoformat()
                return date(year, 1 + (number - 1) * _MONTHS[unit], 1).isoformat()
            except ValueError:
                break
    return text
