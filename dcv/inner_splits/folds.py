"""Draws the splits that a part is to use, from the groups or time of the rows of its fit."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import ceil
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import BaseCrossValidator, GroupShuffleSplit, check_cv

from dcv.core.arrays import IntArray
from dcv.core.dataset import Dataset, Target
from dcv.core.rows import count_rows, dense
from dcv.core.splitting import ShuffledFolds, folds_for, takes_groups
from dcv.core.time_splits import forward
from dcv.inner_splits import detection
from dcv.inner_splits.detection import is_a
from dcv.inner_splits.routing import routed_names
from dcv.inner_splits.row_data import RowData, value_hashes
from dcv.scoring.metric import Metric

Pairs = list[tuple[IntArray, IntArray]]
"""The (train, test) positions of each split."""


class InnerCV(BaseCrossValidator):
    """Stands in for a ``cv`` during one fit, with the splits of that fit's rows."""

    def __init__(self, pairs: Pairs, n_rows: int) -> None:
        self.pairs, self.n_rows = pairs, n_rows

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return len(self.pairs)

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Any:
        if count_rows(X) != self.n_rows:
            raise ValueError(
                f"An estimator was fitted on {self.n_rows} rows and splits {count_rows(X)}, whose "
                "groups and time are not known. Give it a splitter that needs neither as cv."
            )
        return iter(self.pairs)

    def __repr__(self) -> str:
        # An estimator that takes only a number as cv shows this in its error.
        return "<the splitter that dcv passes as cv, to follow the groups or time>"


def splits_for(part: Any, rows: RowData, X: Any, y: Any, params: Mapping[str, Any]) -> Pairs | None:
    """Return the splits of a part's fit, or None if it makes none or may draw its own.

    A splitter that ignores the groups is run here too, since the parts inside this one are
    recognised by their training sets.
    """
    cv = detection.cv_of(part)
    if detection.leaves_splits_open(part):
        if not detection.needs_row_data(part, rows):
            return None
        data = as_dataset(part, rows, X, y)
        if isinstance(cv, float):
            return [hold_out(data, cv, getattr(part, "random_state", 0))]
        return _scorable_folds(part, cv.n_splits if isinstance(cv, ShuffledFolds) else cv, data)
    if isinstance(cv, Sequence) and not isinstance(cv, str):
        return list(check_cv(cv).split())
    if not hasattr(cv, "get_n_splits"):
        return None
    if routed := routed_names(cv, "split", params):
        return list(cv.split(X, y, **{name: params[name] for name in routed}))
    if rows.time is not None and detection.splits_by_time(part):
        return list(forward(cv).split(X, y, time=rows.time))
    return list(cv.split(X, y, groups=rows.groups) if takes_groups(cv) else cv.split(X, y))


def as_dataset(part: Any, rows: RowData, X: Any, y: Any) -> Dataset:
    """Return the data of a part's fit, in the form that ``folds_for`` takes."""
    # A feature selector is no classifier, but stratifies if its estimator is one.
    has_classes = any(
        hasattr(each, "__sklearn_tags__") and is_classifier(each)
        for each in (part, getattr(part, "estimator", None))
    )
    target = Target(y, "classification" if has_classes else "other")
    time = rows.time if rows.has_several_times else None
    return Dataset(X, target, count_rows(X) or 0, rows.groups, time=time)


def hold_out(data: Dataset, size: float, seed: Any) -> tuple[IntArray, IntArray]:
    """Return one split, which tests a share or a number of rows: the latest, or whole groups."""
    share = size / data.n_samples if isinstance(size, Integral) else size
    if (time := data.time) is None:
        splitter = GroupShuffleSplit(1, test_size=share, random_state=seed)
        train, valid = next(splitter.split(data.groups, groups=data.groups))
        return train, valid
    first = max(int(np.sort(time.ranks)[-ceil(share * data.n_samples)]), 1)
    if not (stop := time.training_stop(first)):
        raise ValueError(
            f"The {len(time.moments)} times of a training set leave no room for a split inside "
            "the model that goes forward and keeps the gap. Train on more time."
        )
    return time.rows_between(0, stop), time.rows_between(first, len(time.moments))


def _folds(number: int | None, data: Dataset) -> Pairs:
    """Return that many folds, or as many as a short training set has room for."""
    if data.time is None:
        return list(folds_for(number, data, is_inner=True).split(data.X, data.y, data.groups))
    for count in range(5 if number is None else number, 1, -1):
        with suppress(ValueError):
            return list(folds_for(count, data, is_inner=True).split(data.X, time=data.time))
    return [hold_out(data, 1, None)]  # the latest time alone


def _scorable_folds(part: Any, number: int | None, data: Dataset) -> Pairs:
    """Return folds whose test sets have as many distinct values of y as the part needs.

    On a test set of one group with one value, every candidate ties and a calibration is flat.
    Forward folds like that are left out, and folds of groups are made fewer and larger.
    """
    pairs, needed = _folds(number, data), _distinct_values_needed(part, data)
    if needed < 2:
        return pairs
    values = value_hashes(dense(data.y).reshape(data.n_samples, -1))
    needed = min(needed, len(np.unique(values)))

    def fewest_values(folds: Pairs) -> int:
        return min(needed, *(len(np.unique(values[test])) for _, test in folds))

    if data.time is not None:
        return [pair for pair in pairs if fewest_values([pair]) == needed] or pairs
    if fewest_values(pairs) < needed:
        fewer = (_folds(count, data) for count in range(len(pairs) - 1, 1, -1))
        pairs = max([pairs, *fewer], key=fewest_values)  # a tie goes to the most folds
    if fewest_values(pairs) < min(needed, 2):
        raise ValueError(
            f"{type(part).__name__} needs different values of y in each of its test sets, and the "
            "groups of this training set are too few for that. Use dcv's searches or dcv.finalize, "
            "which pool the folds, or a metric such as accuracy or neg_mean_squared_error."
        )
    return pairs


def _distinct_values_needed(part: Any, data: Dataset) -> int:
    """Count the distinct values of y that a part needs in a test set, to score or calibrate."""
    if data.y is None:
        return 1
    target, by_group = data.target, data.time is None
    every_class = len(target.classes) if target.is_single_label else 2
    if is_a(part, "CalibratedClassifierCV"):
        return every_class if by_group and part.ensemble else 1
    if (metric := _deciding_metric(part)) is None:
        return 1
    if metric.info.on_one_row == "undefined":  # such as R² and AUC
        return every_class
    return 2 if by_group and target.has_classes and metric.info.on_one_row == "altered" else 1


def _deciding_metric(part: Any) -> Metric | None:
    """Return the metric by which a part chooses, or None if dcv does not know it."""
    if not hasattr(part, "scoring") or (is_a(part, "RidgeCV") and not (part.cv or part.scoring)):
        return None
    scoring = part.scoring
    if isinstance(scoring, Mapping | list | tuple | set):
        if not isinstance(name := getattr(part, "refit", None), str):
            return None
        scoring = scoring.get(name) if isinstance(scoring, Mapping) else name
    try:
        return Metric.of(scoring).for_estimator(getattr(part, "estimator", part))
    except (TypeError, ValueError):  # another library's name, or a mistake that the part reports
        return None
