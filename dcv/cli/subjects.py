"""A warning about a column that seems to say whose rows these are: a patient's, a shop's."""

import re

import numpy as np
import pandas as pd

from dcv.cli.columns import Column
from dcv.cli.messages import caution
from dcv.cli.problem import Problem
from dcv.core.arrays import Array

_FEWEST_SUBJECTS = 10
_FEWEST_REPEATS = 10
_SUBJECT_NAME = re.compile(
    r"(?i:(^|[\W_])id$|^(patient|subject|participant|person|customer|user|animal|speaker)"
    r"[\W_]?(id|no|nr|number|code)?$)|[a-z]I[dD]$"
)
_SERIAL = re.compile(r"[^\W\d]+[-_ ]?\d+")


def warn_of_subjects(problem: Problem) -> None:
    for column in problem.columns:
        values = problem.X[column.name]
        if _may_be_ids(column, values) and _are_subjects(column, values.dropna(), problem):
            caution(
                f"column {column.name!r} looks like a subject id ({values.nunique():,} values in "
                f"{len(values):,} rows); if it is, models are tested on subjects that they know, "
                f"and score too well even without the column; pass --group {column.name!r}"
            )


def _may_be_ids(column: Column, values: pd.Series) -> bool:
    is_whole = column.kind == "number" and (values.dropna() % 1 == 0).all()
    if column.kind != "category" and not is_whole:
        return False
    return bool(_FEWEST_SUBJECTS <= values.nunique() <= values.count() - _FEWEST_REPEATS)


def _are_subjects(column: Column, values: pd.Series, problem: Problem) -> bool:
    if problem.groups is not None and problem.groups.groupby(values).nunique().max() == 1:
        return False  # the groups keep them together already
    is_serial = column.kind == "category" and all(map(_SERIAL.fullmatch, column.categories))
    if _SUBJECT_NAME.search(column.name) or (is_serial and _is_in_runs(values)):
        return True
    within, between = _unlikeness(values, problem)
    # A measurement can settle the target too, but then neighbouring values have like targets.
    return within < 0.2 and (column.kind == "category" or between > 0.5 or _is_in_runs(values))


def _is_in_runs(values: pd.Series) -> bool:
    """Whether the file has the rows of each value together."""
    in_file = values.sort_index().to_numpy()
    return bool(np.count_nonzero(in_file[1:] != in_file[:-1]) < values.nunique())


def _unlikeness(values: pd.Series, problem: Problem) -> tuple[float, float]:
    """Of the targets of rows with equal values, and with neighbouring ones; 1 is as by chance."""
    random = np.random.default_rng(0)
    codes = pd.factorize(values, sort=True)[0]
    order = np.lexsort((random.random(len(codes)), codes))
    y = problem.y.loc[values.index].to_numpy()[order]

    def gaps(targets: Array) -> Array:
        ours, theirs = targets[1:], targets[:-1]
        return np.asarray((ours - theirs) ** 2 if problem.task == "regression" else ours != theirs)

    # A rare class leaves too few unlike pairs to judge by.
    by_chance, is_same = gaps(random.permutation(y)), np.diff(codes[order]) == 0
    if np.mean(by_chance > 0) * is_same.sum() < _FEWEST_REPEATS:
        return 1, 1
    relative = gaps(y) / by_chance.mean()
    return float(relative[is_same].mean()), float(relative[~is_same].mean())
