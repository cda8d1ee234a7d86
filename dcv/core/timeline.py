"""Holds each row's time, and does the arithmetic on times that splits need."""

import re
from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import timedelta
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np

from dcv.core.arrays import IntArray
from dcv.core.errors import counted
from dcv.core.optional_pandas import pd
from dcv.core.splits import Splits

# These follow the calendar: a day that ends daylight saving is 25 hours, and a month has no length.
_CALENDAR = re.compile(r"(\d*)\s*(D|d|W|w|M|MS|Q|QS|Y|YS|(?:day|week|month|quarter|year)s?)")
_STEPS = {
    "d": ("days", 1),
    "w": ("days", 7),
    "m": ("months", 1),
    "q": ("months", 3),
    "y": ("months", 12),
}


@dataclass(frozen=True, eq=False)
class Timeline:
    """Holds each row's time. It is sliced by row like an array, so it can be a fit argument.

    A *moment* is one of the distinct times, and a row's *rank* is the position of its moment among
    them. Splits are made of whole moments, so rows of equal time are never parted.
    """

    values: pd.Index
    gap: Any = 0
    """Any split of these rows ends its training this long before its test rows begin."""
    window: Any = None
    """A fit on all the rows uses only this much of the latest time."""
    periods: pd.Index | None = None
    """The label of each split, if a ``TimeSplit`` made them."""
    places: IntArray | None = None
    """Each row's place in the order in which fits get the rows. It breaks ties in time."""

    @classmethod
    def of(cls, time: Any) -> "Timeline":
        return time if isinstance(time, Timeline) else cls(_as_index(time))

    @classmethod
    def of_positions(cls, n_samples: int) -> "Timeline":
        """Take the order of the rows for their time."""
        return cls(pd.RangeIndex(n_samples))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    def __getitem__(self, key: Any) -> "Timeline":
        rows = key[0] if isinstance(key, tuple) else key  # scikit-learn asks for [rows, ...]
        places = None if self.places is None else np.argsort(np.argsort(self.places[rows]))
        return Timeline(self.values[rows], self.gap, places=places)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def ranks(self) -> IntArray:
        """The position of each row's time in ``moments``, shape (n_rows,)."""
        return np.asarray(self.values.factorize(sort=True)[0])

    @cached_property
    def moments(self) -> pd.Index:
        """Return the distinct times in order. A period counts as its first instant."""
        distinct = self.values.unique().sort_values()
        return distinct.start_time if isinstance(distinct, pd.PeriodIndex) else distinct

    @property
    def has_dates(self) -> bool:
        return isinstance(self.values, pd.DatetimeIndex | pd.PeriodIndex)

    @property
    def sort_keys(self) -> IntArray:
        return self.ranks if self.places is None else self.places

    def in_order(self, rows: IntArray) -> IntArray:
        """Return these rows from the earliest to the latest."""
        return rows[np.argsort(self.sort_keys[rows], kind="stable")]

    def rank_at(self, moment: Any) -> int:
        """Return how many moments lie before this time."""
        return int(np.count_nonzero(self.moments < moment))

    def rows_between(self, start: int, stop: int) -> IntArray:
        """Return the rows whose rank is in ``range(start, stop)``."""
        return np.flatnonzero((self.ranks >= start) & (self.ranks < stop))

    def training_stop(self, first_tested: int) -> int:
        """Return the rank at which training must stop, to keep the gap before this rank."""
        return self.rank_at(self.shift(self.moments[first_tested], self.gap, -1))

    def final_rows(self) -> IntArray:
        """Return the rows that a model for the time after the data is fitted on.

        Those are the moments less than ``window`` before the last. Half a usual step is allowed
        for, since months differ in length and floats are rounded.
        """
        moments, last = self.moments, len(self.moments) - 1
        if self.window is None or not last:
            return np.arange(len(self))
        step = (moments[1:] - moments[:-1]).sort_values()[(last - 1) // 2]
        first = bisect_right(
            range(last),
            moments[last] + step / 2,
            key=lambda rank: self.shift(moments[rank], self.window, 1),
        )
        return self.rows_between(first, last + 1)

    def first_leak(self, splits: Splits) -> int | None:
        """Return the first split that trains on a time at or after one that it tests, if any."""
        for number, (train, test) in zip(splits.numbers, splits, strict=True):
            if self.ranks[train].max() >= self.ranks[test].min():
                return int(number)
        return None

    def as_moment(self, value: Any) -> Any:
        """Return a time that the user gave, in a form that can be compared with ``moments``."""
        if isinstance(value, Real) == self.has_dates:
            kind = "a date" if self.has_dates else "a number"
            raise ValueError(f"start must be {kind}, as the rows' times are; got {value!r}.")
        if not self.has_dates:
            return value
        moment = value.start_time if isinstance(value, pd.Period) else pd.Timestamp(value)
        zone = self.moments.tz
        if moment.tz is not None and zone is None:
            raise ValueError(f"start, {value}, has a time zone, and the rows' times have none.")
        return moment.tz_localize(zone) if moment.tz is None else moment.tz_convert(zone)

    def shift(self, moment: Any, length: Any, times: int) -> Any:
        """Return ``moment + times * length``."""
        if not times or (isinstance(length, Real) and not length):
            return moment
        if not self.has_dates:
            if not isinstance(length, Real):
                raise ValueError(f"The rows' times are numbers, so {length!r} must be one too.")
            # Python's own numbers, since a narrow or unsigned integer would wrap around.
            return np.asarray(moment).item() + times * np.asarray(length).item()
        if isinstance(length, Integral) and isinstance(self.values, pd.PeriodIndex):
            return (pd.Period(moment, self.values.freq) + times * int(length)).start_time
        step = _step(length, times)
        if isinstance(step, pd.Timedelta):
            return moment + step
        on_the_clock = moment.tz_localize(None) + step
        return on_the_clock.tz_localize(moment.tz, ambiguous=True, nonexistent="shift_forward")


def follows(time: Timeline | None, splits: Splits) -> bool:
    """Tell whether each split trains only on its past: by the time, or else by the rows' order."""
    return splits.is_time_ordered if time is None else time.first_leak(splits) is None


def _step(length: Any, times: int) -> Any:
    """Return a multiple of a length of time, as a Timedelta or as a step on the calendar."""
    if isinstance(length, pd.offsets.BaseOffset):
        return length * times
    if isinstance(length, str) and (match := _CALENDAR.fullmatch(length.strip())):
        unit, size = _STEPS[match[2][0].lower()]
        return pd.DateOffset(**{unit: int(match[1] or 1) * size * times})
    has_unit = isinstance(length, str) and re.search("[a-zA-Z:]", length)
    if has_unit or isinstance(length, timedelta | np.timedelta64):
        with suppress(ValueError):
            return pd.Timedelta(length) * times
    raise ValueError(
        f"{length!r} is not a length of time. The rows' times are dates, so give one such as "
        '"30D", "2W", "3M" (months), "12h" or a Timedelta.'
    )


def _as_index(time: Any) -> pd.Index:
    """Check the user's times, and return them as an index of numbers, dates or periods."""
    if np.ndim(time) != 1:
        got = repr(time) if np.ndim(time) == 0 else f"shape {np.shape(time)}"
        raise ValueError(f"time must hold one time for each row, such as X['date']; got {got}.")
    library = type(time).__module__.partition(".")[0]
    if library in ("polars", "pyarrow"):  # a NumPy array of such a column would lose its time zone
        time = time.to_list() if library == "polars" else time.to_pandas()
    index = pd.Index(time, copy=True).rename(None)
    if missing := int(np.sum(index.isna())):
        raise ValueError(f"time has {counted(missing, 'missing value')}; leave those rows out.")
    if not (isinstance(index, pd.DatetimeIndex | pd.PeriodIndex) or index.dtype in (int, float)):
        index = pd.Index(index.tolist())  # unwrap objects, categories and Arrow's types
    if isinstance(index, pd.DatetimeIndex):
        return pd.DatetimeIndex(index, freq=None)
    if isinstance(index, pd.PeriodIndex) or (
        index.dtype.kind in "iuf" and np.isfinite(index).all()
    ):
        return index
    if index.inferred_type in ("string", "date", "datetime"):
        with suppress(ValueError):
            return pd.to_datetime(index, format="ISO8601")
    raise ValueError(
        "time must hold finite numbers, dates in one time zone or none, or periods; its first "
        f"value is {index[0]!r}. Convert text with pd.to_datetime, and mixed zones with utc=True."
    )
