"""The forms of ``--cv``."""

import re
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn import model_selection

from dcv.cli.messages import UsageError
from dcv.cli.options import Timing
from dcv.cli.tables.dataset import TabularData
from dcv.core.errors import counted
from dcv.core.time_splits import TimeSplit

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
    count: int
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


def parse_split_spec(text: str, timing: Timing) -> SplitSpec:
    """Read ``--cv`` together with the flags about time."""
    spec = _parse_form(text)
    if spec.timing.column and timing.column:
        raise UsageError("--cv and --time both name a column of times; name it only once")
    timing = replace(timing, column=timing.column or spec.timing.column)
    if timing != Timing(timing.column):
        if not (timing.column and timing.start and timing.horizon):
            raise UsageError("testing period after period needs --time, --start and --horizon")
        if spec != _parse_form("5"):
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
    groups, y = data.groups, data.y
    n_units, unit = (len(y), "row") if groups is None else (groups.nunique(), "group")
    if spec.count > n_units:
        raise UsageError(
            f"{spec.count} folds are too many for {counted(n_units, unit)}; "
            "pass a smaller --cv, or --cv loo"
        )
    is_stratified = data.task == "classification" and y.value_counts().max() >= spec.count
    kind = {
        (False, False): model_selection.KFold,
        (True, False): model_selection.StratifiedKFold,
        (False, True): model_selection.GroupKFold,
        (True, True): model_selection.StratifiedGroupKFold,
    }[bool(is_stratified), groups is not None]
    # One generator for all repeats, as in scikit-learn's repeated splitters.
    folds = kind(spec.count, shuffle=True, random_state=np.random.RandomState(seed))
    splits = [pair for _ in range(spec.repeats) for pair in folds.split(y, y, groups)]
    title = f"{spec.count} folds" + (f", {spec.repeats} times" if spec.repeats > 1 else "")
    return Splitter(
        splits, _described(title, data, is_stratified, seed), len(splits), 1 / spec.count
    )


def _shuffles(spec: SplitSpec, data: TabularData, seed: int) -> Splitter:
    has_classes = data.task == "classification" and data.y.value_counts().min() > 1
    is_stratified = has_classes and data.groups is None
    kind = model_selection.StratifiedShuffleSplit if is_stratified else model_selection.ShuffleSplit
    if data.groups is not None:
        kind = model_selection.GroupShuffleSplit
    title = f"{counted(spec.count, 'random split')} with {100 * spec.share:g}% held out"
    cv = kind(spec.count, test_size=spec.share, random_state=seed)
    return Splitter(cv, _described(title, data, is_stratified, seed), spec.count, spec.share)


def _in_time(spec: SplitSpec, data: TabularData) -> Splitter:
    """Rows of the same time stay together, so that no model is tested on its own present."""
    if data.groups is not None:
        raise UsageError("--cv time cannot keep groups together as well; leave out --group")
    times = np.arange(len(data.y)) if data.times is None else data.times
    moment_of_row, moments = pd.factorize(times, sort=True)
    if spec.count >= len(moments):
        raise UsageError(
            f"{spec.count} folds in time need {spec.count + 1} different times, and there are "
            f"{len(moments)}; pass fewer folds"
        )
    splits = [
        tuple(np.flatnonzero(np.isin(moment_of_row, part)) for part in pair)
        for pair in model_selection.TimeSeriesSplit(spec.count).split(moments)
    ]
    order = "the file" if spec.timing.column is None else repr(spec.timing.column)
    title = f"{spec.count} folds in the order of {order}, trained on the past"
    return Splitter(splits, title, spec.count, 1 / (spec.count + 1))


def _periods(timing: Timing, data: TabularData) -> Splitter:
    typed = {name: text for name, text in asdict(timing).items() if text and name != "column"}
    values: dict[str, Any] = dict(typed)
    are_dates = isinstance(data.times, pd.DatetimeIndex)
    try:
        if are_dates:
            values["start"] = pd.to_datetime(timing.start, format="ISO8601", utc=True)
        else:
            values = {name: float(text) for name, text in typed.items()}
    except ValueError as error:
        wanted = "a date such as 2024-03-31" if are_dates else "a number, as must the lengths"
        raise UsageError(f"--start must be {wanted}") from error
    settings = ", ".join(f"{name} {text}" for name, text in typed.items())
    n_splits = (cv := TimeSplit(**values)).get_n_splits(
        time=data.times
    )  # refuses what it cannot use
    return Splitter(cv, f"periods of {timing.column!r}: {settings}", n_splits, 1 / (n_splits + 1))


def _described(title: str, data: TabularData, is_stratified: bool, seed: int) -> str:
    stratified = ", stratified" if is_stratified else ""
    grouped = "" if data.groups is None else f", grouped by {data.groups.name!r}"
    return f"{title}{stratified}{grouped}, shuffled with seed {seed}"
