"""Spells the library's splitters as ``--cv``. The library chooses the kind of folds."""

import re
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn import model_selection

from dcv.cli.messages import UsageError
from dcv.cli.options import Timing
from dcv.cli.tables.dataset import TabularData
from dcv.cli.tables.dates import first_day
from dcv.core.arrays import IntArray
from dcv.core.dataset import Dataset
from dcv.core.errors import counted
from dcv.core.splitting import folds_for
from dcv.core.time_splits import TimeSplit, TimeSplitter, forward

_FORMS = {
    "loo": r"loo",
    "lpo": r"lpo",
    "folds": r"(?P<count>\d+)(?:x(?P<repeats>[1-9]\d*))?",
    "shuffle": r"shuffle(?::(?P<count>[1-9]\d*)(?::(?P<share>0?\.\d*[1-9]\d*))?)?",
    "time": r"time(?::(?P<count>\d+)(?::(?P<column>.+))?)?",
}


@dataclass(frozen=True)
class SplitSpec:
    form: str
    count: int | None
    """This is the number of folds or shuffles, or None for the library's default."""
    repeats: int
    share: float
    """Of the rows or groups that a shuffle tests."""
    timing: Timing

    @property
    def is_in_time(self) -> bool:
        return self.form in ("time", "periods")


@dataclass(frozen=True)
class Splitter:
    cv: Any
    description: str
    n_splits: int
    test_share: float
    """This is roughly the share of the rows that one split tests."""
    first_training: IntArray | None = None
    """If the splits follow time, these are the positions of the earliest training set."""


def parse_split_spec(text: str | None, timing: Timing) -> SplitSpec:
    """Read ``--cv`` together with the flags about time."""
    spec = SplitSpec("folds", None, 1, 0.2, Timing()) if text is None else _parse_form(text)
    if spec.timing.column and timing.column:
        raise UsageError("--cv and --time both name a column of times; name it only once")
    timing = replace(timing, column=timing.column or spec.timing.column)
    if timing != Timing(timing.column):
        if not (timing.column and timing.start and timing.horizon):
            raise UsageError("testing period after period needs --time, --start and --horizon")
        if spec.count is not None and spec != _parse_form("5"):
            raise UsageError("--start and --horizon make the splits; leave out --cv")
        return replace(spec, form="periods", timing=timing)
    is_forward = timing.column and spec.form == "folds" and spec.repeats == 1
    return replace(spec, form="time" if is_forward else spec.form, timing=timing)


def _parse_form(text: str) -> SplitSpec:
    for form, pattern in _FORMS.items():
        if match := re.fullmatch(pattern, text.strip(), re.IGNORECASE):
            part = match.groupdict().get
            count = int(part("count") or (20 if form == "shuffle" else 5))
            if count < 2 and form != "shuffle":
                raise UsageError(f"--cv {text} needs 2 folds or more; shuffle:1 is a single split")
            repeats, share = int(part("repeats") or 1), float(part("share") or 0.2)
            return SplitSpec(form, count, repeats, share, Timing(part("column")))
    raise UsageError(
        f"no --cv {text!r}; its forms are 10, 5x3, loo, lpo, shuffle:20, shuffle:20:0.1, time:5 "
        "and time:5:COLUMN"
    )


def choose_splitter(spec: SplitSpec, data: TabularData, seed: int) -> Splitter:
    if spec.form == "time":
        return _in_time(spec, data)
    if spec.form == "periods":
        return _periods(spec.timing, data)
    unit = "row" if data.groups is None else repr(data.groups.name)
    labels = data.y if data.groups is None else data.y[~data.groups.duplicated()]
    if spec.form == "loo":
        return Splitter("loo", f"leave one {unit} out", len(labels), 1 / len(labels))
    if spec.form == "lpo":
        n_first = int((labels == labels.iloc[0]).sum())
        n_pairs = max(n_first * (len(labels) - n_first), 1)
        return Splitter("lpo", f"leave out one {unit} of each class", n_pairs, 2 / len(labels))
    return (_shuffles if spec.form == "shuffle" else _folds)(spec, data, seed)


def _folds(spec: SplitSpec, data: TabularData, seed: int) -> Splitter:
    """Take the library's folds and shuffle them, since a file is often sorted by some column."""
    groups, y = data.groups, data.y
    if spec.count is not None and spec.count > len(y):
        raise UsageError(
            f"{spec.count} folds are too many for {counted(len(y), 'row')}; "
            "pass a smaller --cv, or --cv loo"
        )
    is_stratified = data.task == "classification" and y.value_counts().max() >= (spec.count or 5)
    labels = y if is_stratified else None
    rows = Dataset.of(np.zeros(len(y)), labels, data.task if is_stratified else "other", groups)
    usual = folds_for(spec.count, rows)
    kind: Any = type(usual)
    shuffled = partial(kind, usual.n_splits, shuffle=True)
    cv, title = shuffled(random_state=seed), f"{usual.n_splits} folds"
    if spec.repeats > 1:  # one generator for all repeats, as in scikit-learn's repeated splitters
        folds = shuffled(random_state=np.random.RandomState(seed))
        cv = [pair for _ in range(spec.repeats) for pair in folds.split(y, y, groups)]
        title += f", {spec.repeats} times"
    description = _described(title, data, is_stratified, seed)
    return Splitter(cv, description, usual.n_splits * spec.repeats, 1 / usual.n_splits)


def _shuffles(spec: SplitSpec, data: TabularData, seed: int) -> Splitter:
    assert spec.count is not None
    has_classes = data.task == "classification" and data.y.value_counts().min() > 1
    is_stratified = has_classes and data.groups is None
    kind = model_selection.StratifiedShuffleSplit if is_stratified else model_selection.ShuffleSplit
    if data.groups is not None:
        kind = model_selection.GroupShuffleSplit
    title = f"{counted(spec.count, 'random split')} with {100 * spec.share:g}% held out"
    cv = kind(spec.count, test_size=spec.share, random_state=seed)
    return Splitter(cv, _described(title, data, is_stratified, seed), spec.count, spec.share)


def _in_time(spec: SplitSpec, data: TabularData) -> Splitter:
    if data.groups is not None:
        raise UsageError("--cv time cannot keep groups together as well; leave out --group")
    folds = forward(spec.count)
    order = "the file" if spec.timing.column is None else repr(spec.timing.column)
    title = f"{folds.cv.n_splits} folds in the order of {order}, trained on the past"
    if data.times is None:
        return replace(_following_time(folds, title, np.arange(len(data.y))), cv=folds.cv)
    return _following_time(folds, title, data.times)


def _following_time(cv: TimeSplitter, description: str, times: Any) -> Splitter:
    n_splits, (first, _) = cv.get_n_splits(time=times), next(cv.split(times, time=times))
    return Splitter(cv, description, n_splits, 1 / (n_splits + 1), first)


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
    title = f"periods of {timing.column!r}: {settings}"
    return _following_time(TimeSplit(**values), title, data.times)


def _described(title: str, data: TabularData, is_stratified: bool, seed: int) -> str:
    stratified = ", stratified" if is_stratified else ""
    grouped = "" if data.groups is None else f", grouped by {data.groups.name!r}"
    return f"{title}{stratified}{grouped}, shuffled with seed {seed}"
