"""Provides the splitters that go by each row's time, and attaches that time to the data."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.model_selection import BaseCrossValidator, TimeSeriesSplit

from dcv.core.arrays import IntArray
from dcv.core.dataset import Dataset
from dcv.core.docstrings import with_shared_text
from dcv.core.optional_pandas import pd
from dcv.core.rows import count_rows, dense, index_of, row_hashes, sliceable
from dcv.core.timeline import Timeline

Ranks = tuple[int, int]
"""A (start, stop) range of positions in ``Timeline.moments``: one side of a split."""


class TimeSplitter(BaseCrossValidator):
    """Makes splits that each train on one range of time and test a later one."""

    __metadata_request__split: ClassVar[dict[str, bool]] = {"time": True}

    @with_shared_text
    def split(
        self, X: Any, y: Any = None, groups: Any = None, time: Any = None
    ) -> Iterator[tuple[IntArray, IntArray]]:
        """Yield the training and the test rows of each split, earliest first.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The rows to split.
        {split_arguments}

        Yields
        ------
        train : ndarray of int
            The positions of the training rows.
        test : ndarray of int
            The positions of the test rows.

        Examples
        --------
        >>> import dcv
        >>> years = [2020, 2020, 2021, 2022, 2022]
        >>> for train, test in dcv.TimeSplit(2021, horizon=1).split(range(5), time=years):
        ...     print(train, test)
        [0 1] [2]
        [0 1 2] [3 4]
        """
        timeline = self._timeline(X, groups if time is None else time)
        for train, test in self._ranks(timeline):
            yield timeline.rows_between(*train), timeline.rows_between(*test)

    @with_shared_text
    def get_n_splits(
        self, X: Any = None, y: Any = None, groups: Any = None, time: Any = None
    ) -> int:
        """Count the splits.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features), default=None
            The rows to split. They are needed only if their index holds the times.
        {split_arguments}

        Returns
        -------
        int
            The number of periods that have rows to test.

        Examples
        --------
        >>> import dcv
        >>> dcv.TimeSplit(2021, horizon=1).get_n_splits(time=[2020, 2020, 2021, 2022, 2022])
        2
        """
        return len(self._ranks(self._timeline(X, groups if time is None else time)))

    def _ranks(self, timeline: Timeline) -> list[tuple[Ranks, Ranks]]:
        """Return the training range and the test range of each split."""
        raise NotImplementedError

    def _timeline(self, X: Any, time: Any) -> Timeline:
        """Return the given times as a ``Timeline``, or else those in X's index of dates."""
        if time is None and not isinstance(time := index_of(X), pd.DatetimeIndex | pd.PeriodIndex):
            raise ValueError(
                f"{type(self).__name__} needs each row's time. Pass time=, or to scikit-learn's "
                "own functions groups=; or give X an index of dates."
            )
        timeline = Timeline.of(time)
        if X is not None and len(timeline) != count_rows(X):
            raise ValueError(f"There are {len(timeline)} times for {count_rows(X)} rows of X.")
        return timeline


class TimeSplit(TimeSplitter):
    """Test one period after another, each with a model trained on the time before it.

    Split k tests ``[start + k * horizon, start + (k + 1) * horizon)``, until the data ends. A
    period without rows is skipped. Each row's time comes from the ``time`` argument of the call
    that is given this splitter, or else from X's index of dates or periods.

    Parameters
    ----------
    start : number, date, period or str
        The beginning of the first period. A date without a time zone is in that of the rows.
    horizon : number, Timedelta, DateOffset or str
        The length of each period. If the times are numbers, it is a number. For dates it is a
        Timedelta, a DateOffset, or text such as "12h", "30D", "2W", "3M" (months) or "1Y". For
        periods it may also be a count of them.
    gap : number, Timedelta, DateOffset or str, default=0
        Training ends this long before each period begins. Splits inside a model keep the gap too.
    window : number, Timedelta, DateOffset or str, default=None
        How far back from its end the training set reaches; by default to the first row. A final
        fit, such as a search's ``best_estimator_``, uses the last ``window`` of the data.

    Examples
    --------
    >>> import dcv
    >>> import pandas as pd
    >>> days = pd.date_range("2024-01-01", "2024-04-30")
    >>> cv = dcv.TimeSplit("2024-03-01", horizon="1M", gap="7D")
    >>> for train, test in cv.split(days, time=days):
    ...     print(f"Train to {days[train[-1]]:%d %b}, and test {len(test)} days")
    Train to 22 Feb, and test 31 days
    Train to 24 Mar, and test 30 days
    """

    def __init__(self, start: Any, horizon: Any, gap: Any = 0, window: Any = None) -> None:
        self.start, self.horizon, self.gap, self.window = start, horizon, gap, window

    def _ranks(self, timeline: Timeline) -> list[tuple[Ranks, Ranks]]:
        shift, rank_at, ranks = timeline.shift, timeline.rank_at, []
        for begin, end in self._periods(timeline):
            stop = min(shift(begin, self.gap, -1), shift(begin, timeline.gap, -1))
            first = 0 if self.window is None else rank_at(shift(stop, self.window, -1))
            if first == rank_at(stop):
                raise ValueError(
                    f"The period from {begin} has no rows to train on; the data begins at "
                    f"{timeline.moments[0]}. Use a later start, a shorter gap or a longer window."
                )
            ranks.append(((first, rank_at(stop)), (rank_at(begin), rank_at(end))))
        return ranks

    def _periods(self, timeline: Timeline) -> Iterator[tuple[Any, Any]]:
        """Yield the beginning and the end of each period that has rows."""
        start, moments = timeline.as_moment(self.start), timeline.moments
        self._check(timeline, start)

        def boundary(k: int) -> Any:
            return timeline.shift(start, self.horizon, k)

        k = 0
        while (rank := timeline.rank_at(boundary(k))) < len(moments):
            # Search for the next period with a row, since there may be very many without.
            leap = 1
            while boundary(k + leap) <= moments[rank]:
                leap *= 2
            k += bisect_right(range(k, k + leap), moments[rank], key=boundary)
            yield boundary(k - 1), boundary(k)

    def _check(self, timeline: Timeline, start: Any) -> None:
        if not start <= timeline.moments[-1]:
            raise ValueError(f"start, {start}, is after the last time, {timeline.moments[-1]}.")
        for name, length in (("horizon", self.horizon), ("window", self.window)):
            is_unset = name == "window" and length is None
            if not (is_unset or timeline.shift(start, length, 1) > start):
                raise ValueError(f"{name} must be a positive length of time; got {length!r}.")
        if not timeline.shift(start, self.gap, 1) >= start:
            raise ValueError(f"gap must not be negative; got {self.gap!r}.")


class ForwardSplit(TimeSplitter):
    """Applies a ``TimeSeriesSplit`` to the distinct times rather than to the rows."""

    def __init__(self, cv: Any) -> None:
        self.cv = cv

    def _ranks(self, timeline: Timeline) -> list[tuple[Ranks, Ranks]]:
        n_moments, ranks = len(timeline.moments), []
        if n_moments <= self.cv.n_splits:
            raise ValueError(
                f"{self.cv.n_splits} forward splits need {self.cv.n_splits + 1} different times, "
                f"and there are {n_moments}. Use fewer splits."
            )
        for train, test in self.cv.split(range(n_moments)):
            stop = min(train[-1] + 1, timeline.training_stop(test[0]))
            if stop <= train[0]:
                raise ValueError(
                    f"After a gap of {timeline.gap}, the first of {self.cv.n_splits} forward "
                    "splits has no rows to train on. Use fewer splits, or more time to train on."
                )
            ranks.append(((train[0], stop), (test[0], test[-1] + 1)))
        return ranks


def forward(cv: Any) -> Any:
    """Return the splitter by time that a number of folds, or a ``TimeSeriesSplit``, stands for."""
    if cv is None or isinstance(cv, Integral):
        cv = TimeSeriesSplit(5 if cv is None else int(cv))
    return ForwardSplit(cv) if isinstance(cv, TimeSeriesSplit) else cv


def with_time(data: Dataset, time: Any, cv: Any, *, or_groups: bool = False) -> Dataset:
    """Attach each row's time to the data, with what ``cv`` says of gaps, windows and periods.

    With ``or_groups``, a splitter that needs the time may take it from the groups, which is
    how scikit-learn's functions can pass it.
    """
    if time is None and isinstance(cv, TimeSplitter):
        time = cv._timeline(data.X, data.groups if or_groups else None)
    if time is None:
        return data
    timeline = Timeline.of(time := sliceable(time))
    data.check_rows({"time": time})
    if timeline.places is None:
        timeline = replace(timeline, places=_places(timeline, data))
    if isinstance(cv, TimeSplit):
        periods = _labels(timeline, [begin for begin, _ in cv._periods(timeline)])
        timeline = replace(timeline, gap=timeline.gap or cv.gap, window=cv.window, periods=periods)
    return replace(data, time=timeline)


def _places(timeline: Timeline, data: Dataset) -> IntArray | None:
    """Return each row's place in the order of time, or None if no two times are equal.

    Ties are broken by group and then by content, never by position. Forests, SGD and any model that
    samples rows depend on their order, and shuffling the data should not change a result.
    """
    if len(timeline.moments) == data.n_samples:
        return None
    keys = [row_hashes(part) for part in (data.y, data.X) if part is not None]
    if data.groups is not None and (groups := dense(data.groups)).size == data.n_samples:
        keys.append(pd.factorize(groups.ravel(), sort=True)[0])
    return np.argsort(np.lexsort([*keys, timeline.ranks]))


def _labels(timeline: Timeline, beginnings: list[Any]) -> pd.Index:
    """Label the splits by the beginnings of their periods, as pandas periods if the times are."""
    labels = pd.Index(beginnings, name="period")
    if isinstance(timeline.values, pd.PeriodIndex):
        as_periods = labels.to_period(timeline.values.freq)
        return as_periods if as_periods.is_unique else labels
    return labels
