"""The forms of ``--cv``."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import model_selection

from dcv.cli.messages import Mistake
from dcv.cli.tables.dataset import Problem
from dcv.core.errors import counted

_FORMS = {
    "loo": r"loo",
    "folds": r"(?P<count>\d+)(?:x(?P<repeats>[1-9]\d*))?",
    "shuffle": r"shuffle(?::(?P<count>[1-9]\d*)(?::(?P<share>0?\.\d*[1-9]\d*))?)?",
    "time": r"time(?::(?P<count>\d+)(?::(?P<column>.+))?)?",
}


@dataclass(frozen=True)
class Scheme:
    form: str
    count: int
    repeats: int
    share: float
    """Of the rows or groups that a shuffle tests."""
    time_column: str | None


@dataclass(frozen=True)
class Splitter:
    cv: Any
    description: str


def parse_scheme(text: str) -> Scheme:
    for form, pattern in _FORMS.items():
        if match := re.fullmatch(pattern, text.strip(), re.IGNORECASE):
            part = match.groupdict().get
            count = int(part("count") or (20 if form == "shuffle" else 5))
            if count < 2 and form != "shuffle":
                raise Mistake(f"--cv {text} needs 2 folds or more; shuffle:1 is a single split")
            repeats, share = int(part("repeats") or 1), float(part("share") or 0.2)
            return Scheme(form, count, repeats, share, part("column"))
    raise Mistake(
        f"no --cv {text!r}; its forms are 10, 5x3, loo, shuffle:20, shuffle:20:0.1, time:5 "
        "and time:5:COLUMN"
    )


def choose_splitter(scheme: Scheme, problem: Problem, seed: int) -> Splitter:
    if scheme.form == "time":
        return _in_time(scheme, problem)
    if scheme.form == "loo":
        unit = "row" if problem.groups is None else repr(problem.groups.name)
        return Splitter("loo", f"leave one {unit} out")
    return (_shuffles if scheme.form == "shuffle" else _folds)(scheme, problem, seed)


def _folds(scheme: Scheme, problem: Problem, seed: int) -> Splitter:
    groups, y = problem.groups, problem.y
    n_units, unit = (len(y), "row") if groups is None else (groups.nunique(), "group")
    if scheme.count > n_units:
        raise Mistake(
            f"{scheme.count} folds are too many for {counted(n_units, unit)}; "
            "pass a smaller --cv, or --cv loo"
        )
    is_stratified = problem.task == "classification" and y.value_counts().max() >= scheme.count
    kind = {
        (False, False): model_selection.KFold,
        (True, False): model_selection.StratifiedKFold,
        (False, True): model_selection.GroupKFold,
        (True, True): model_selection.StratifiedGroupKFold,
    }[bool(is_stratified), groups is not None]
    # One generator for all repeats, as in scikit-learn's repeated splitters.
    folds = kind(scheme.count, shuffle=True, random_state=np.random.RandomState(seed))
    splits = [pair for _ in range(scheme.repeats) for pair in folds.split(y, y, groups)]
    title = f"{scheme.count} folds" + (f", {scheme.repeats} times" if scheme.repeats > 1 else "")
    return Splitter(splits, _described(title, problem, is_stratified, seed))


def _shuffles(scheme: Scheme, problem: Problem, seed: int) -> Splitter:
    has_classes = problem.task == "classification" and problem.y.value_counts().min() > 1
    is_stratified = has_classes and problem.groups is None
    kind = model_selection.StratifiedShuffleSplit if is_stratified else model_selection.ShuffleSplit
    if problem.groups is not None:
        kind = model_selection.GroupShuffleSplit
    title = f"{counted(scheme.count, 'random split')} with {100 * scheme.share:g}% held out"
    cv = kind(scheme.count, test_size=scheme.share, random_state=seed)
    return Splitter(cv, _described(title, problem, is_stratified, seed))


def _in_time(scheme: Scheme, problem: Problem) -> Splitter:
    """Rows of the same time stay together, so that no model is tested on its own present."""
    if problem.groups is not None:
        raise Mistake("--cv time cannot keep groups together as well; leave out --group")
    times = np.arange(len(problem.y)) if problem.times is None else problem.times
    moments, moment_of_row = np.unique(times, return_inverse=True)
    if scheme.count >= len(moments):
        raise Mistake(
            f"{scheme.count} folds in time need {scheme.count + 1} different times, and there are "
            f"{len(moments)}; pass fewer folds"
        )
    splits = [
        tuple(np.flatnonzero(np.isin(moment_of_row, part)) for part in pair)
        for pair in model_selection.TimeSeriesSplit(scheme.count).split(moments)
    ]
    order = "the file" if scheme.time_column is None else repr(scheme.time_column)
    return Splitter(splits, f"{scheme.count} folds in the order of {order}, trained on the past")


def _described(title: str, problem: Problem, is_stratified: bool, seed: int) -> str:
    stratified = ", stratified" if is_stratified else ""
    grouped = "" if problem.groups is None else f", grouped by {problem.groups.name!r}"
    return f"{title}{stratified}{grouped}, shuffled with seed {seed}"
