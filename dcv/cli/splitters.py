"""Turns ``--cv`` and the flags about time into the ``cv`` argument of ``evaluate``.

The library's own forms ("5x3", "shuffle:20", "loo" and "lpo") are passed on as text. The command
line differs in two ways. A plain number K means "Kx1", which shuffles, since a file is often sorted
by one of its columns. And splits in time name a column, which only a table has.
"""

import re
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dcv.cli.messages import UsageError
from dcv.cli.options import Timing
from dcv.cli.tables.dataset import TabularData
from dcv.cli.tables.dates import first_day
from dcv.core.arrays import IntArray
from dcv.core.dataset import Dataset
from dcv.core.errors import counted
from dcv.core.random_splits import RepeatedFolds, Shuffles, parse_random_splits
from dcv.core.splitting import folds_for, is_split_name
from dcv.core.time_splits import TimeSplit, TimeSplitter, forward

_NUMBER = re.compile(r"(\d+)(?:x1)?", re.IGNORECASE)
_TIME = re.compile(r"time(?::(\d+)(?::(.+))?)?", re.IGNORECASE)


@dataclass(frozen=True)
class SplitSpec:
    """The splits that the flags ask for, checked before the file is read."""

    cv: str | int | None
    """One of the library's forms, a number of folds, or None for the default number."""
    timing: Timing
    is_in_time: bool


@dataclass(frozen=True)
class Splitter:
    """The ``cv`` for one table, and what the command needs to know of it before the run."""

    cv: Any
    description: str
    n_splits: int
    test_share: float
    """Roughly the share of the rows that one split tests."""
    first_training: IntArray | None = None
    """The row positions of the earliest training set, if the splits follow time."""


def parse_split_spec(text: str | None, timing: Timing) -> SplitSpec:
    """Read ``--cv`` together with the flags about time."""
    spec = SplitSpec(None, Timing(), False) if text is None else _parse_cv(text.strip())
    if spec.timing.column and timing.column:
        raise UsageError("--cv and --time both name a column of times; name it only once")
    timing = replace(timing, column=timing.column or spec.timing.column)
    if timing != Timing(timing.column):
        if not (timing.column and timing.start and timing.horizon):
            raise UsageError("testing period after period needs --time, --start and --horizon")
        if spec.is_in_time or spec.cv not in (None, 5):
            raise UsageError("--start and --horizon make the splits; leave out --cv")
    goes_forward = bool(timing.column) and not isinstance(spec.cv, str)
    return SplitSpec(spec.cv, timing, spec.is_in_time or goes_forward)


def _parse_cv(text: str) -> SplitSpec:
    if re.match(r"(time:)?0*[01]($|[x:])", text, re.IGNORECASE):
        raise UsageError(f"--cv {text} needs 2 folds or more; shuffle:1 is a single split")
    if match := _NUMBER.fullmatch(text):
        return SplitSpec(int(match[1]), Timing(), False)
    if match := _TIME.fullmatch(text):
        return SplitSpec(int(match[1] or 5), Timing(match[2]), True)
    if is_split_name(text):
        return SplitSpec(text.lower(), Timing(), False)
    raise UsageError(
        f"no --cv {text!r}; its forms are 10, 5x3, loo, lpo, shuffle:20, shuffle:20:0.1, time:5 "
        "and time:5:COLUMN"
    )


def choose_splitter(spec: SplitSpec, data: TabularData, seed: int) -> Splitter:
    if spec.is_in_time:
        return _periods(spec.timing, data) if spec.timing.start else _forward_folds(spec, data)
    rows = Dataset.of(np.zeros(len(data.y)), data.y, data.task, data.groups)
    text = spec.cv if isinstance(spec.cv, str) else f"{spec.cv or folds_for(None, rows).n_splits}x1"
    if (form := parse_random_splits(text)) is None:
        return _leave_out(text, data)
    splitter = _shuffles(text, form) if isinstance(form, Shuffles) else _folds(text, form, rows)
    stratified = ", stratified" if form.is_stratified(rows) else ""
    grouped = "" if data.groups is None else f", grouped by {data.groups.name!r}"
    description = f"{splitter.description}{stratified}{grouped}, shuffled with seed {seed}"
    return replace(splitter, description=description)


def _leave_out(text: str, data: TabularData) -> Splitter:
    unit = "row" if data.groups is None else repr(data.groups.name)
    labels = data.y if data.groups is None else data.y[~data.groups.duplicated()]
    if text == "loo":
        return Splitter(text, f"leave one {unit} out", len(labels), 1 / len(labels))
    n_first = int((labels == labels.iloc[0]).sum())
    n_pairs = max(n_first * (len(labels) - n_first), 1)
    return Splitter(text, f"leave out one {unit} of each class", n_pairs, 2 / len(labels))


def _folds(text: str, form: RepeatedFolds, rows: Dataset) -> Splitter:
    if form.n_folds > rows.n_samples:
        raise UsageError(
            f"{form.n_folds} folds are too many for {counted(rows.n_samples, 'row')}; "
            "pass a smaller --cv, or --cv loo"
        )
    title = f"{form.n_folds} folds" + (f", {form.n_repeats} times" if form.n_repeats > 1 else "")
    return Splitter(text, title, form.n_folds * form.n_repeats, 1 / form.n_folds)


def _shuffles(text: str, form: Shuffles) -> Splitter:
    title = f"{counted(form.n_splits, 'random split')} with {100 * form.test_size:g}% held out"
    return Splitter(text, title, form.n_splits, form.test_size)


def _forward_folds(spec: SplitSpec, data: TabularData) -> Splitter:
    if data.groups is not None:
        raise UsageError("--cv time cannot keep groups together as well; leave out --group")
    folds = forward(spec.cv)
    order = "the file" if spec.timing.column is None else repr(spec.timing.column)
    title = f"{folds.cv.n_splits} folds in the order of {order}, trained on the past"
    if data.times is None:
        return replace(_in_time(folds, title, np.arange(len(data.y))), cv=folds.cv)
    return _in_time(folds, title, data.times)


def _periods(timing: Timing, data: TabularData) -> Splitter:
    typed = {name: text for name, text in asdict(timing).items() if text and name != "column"}
    values: dict[str, Any] = dict(typed)
    are_dates = isinstance(data.times, pd.DatetimeIndex)
    try:
        if are_dates:
            values["start"] = pd.to_datetime(first_day(typed["start"]), format="ISO8601", utc=True)
        else:
            values = {name: float(text) for name, text in typed.items()}
    except ValueError as error:
        wanted = "a date such as 2024-03-31" if are_dates else "a number, as must the lengths"
        raise UsageError(f"--start must be {wanted}") from error
    settings = ", ".join(f"{name} {text}" for name, text in typed.items())
    return _in_time(TimeSplit(**values), f"periods of {timing.column!r}: {settings}", data.times)


def _in_time(cv: TimeSplitter, description: str, times: Any) -> Splitter:
    n_splits, (first, _) = cv.get_n_splits(time=times), next(cv.split(times, time=times))
    return Splitter(cv, description, n_splits, 1 / (n_splits + 1), first)
