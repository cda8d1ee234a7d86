"""Random splits that ``cv`` names by a short text, such as "5x10" or "shuffle:20:0.1".

The text says how many splits there are. The data decides the kind: whole groups if it has any, and
stratified if its classes are large enough. The splitters are unseeded, so the run seeds them.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import model_selection
from sklearn.utils import check_random_state

from dcv.core.arrays import IntArray
from dcv.core.dataset import Dataset

_REPEATED = re.compile(r"(\d+)x([1-9]\d*)", re.IGNORECASE)
_SHUFFLE = re.compile(r"shuffle(?::([1-9]\d*)(?::(0?\.\d*[1-9]\d*))?)?", re.IGNORECASE)


@dataclass(frozen=True)
class RepeatedFolds:
    """The form "KxR": K folds, shuffled anew R times."""

    n_folds: int
    n_repeats: int

    def is_stratified(self, data: Dataset) -> bool:
        return bool(_class_sizes(data).max() >= self.n_folds)

    def splitter(self, data: Dataset) -> Any:
        stratify = self.is_stratified(data)
        if data.groups is not None:
            return RepeatedGroupKFold(self.n_folds, self.n_repeats, stratify)
        if self.n_repeats == 1:
            once = model_selection.StratifiedKFold if stratify else model_selection.KFold
            return once(self.n_folds, shuffle=True)
        kind = (
            model_selection.RepeatedStratifiedKFold if stratify else model_selection.RepeatedKFold
        )
        return kind(n_splits=self.n_folds, n_repeats=self.n_repeats)


@dataclass(frozen=True)
class Shuffles:
    """The form "shuffle:N:SHARE": N independent splits, each testing a share of rows or groups."""

    n_splits: int
    test_size: float

    def is_stratified(self, data: Dataset) -> bool:
        return data.groups is None and bool(_class_sizes(data).min() > 1)

    def splitter(self, data: Dataset) -> Any:
        if data.groups is not None:
            kind = model_selection.GroupShuffleSplit
        elif self.is_stratified(data):
            kind = model_selection.StratifiedShuffleSplit
        else:
            kind = model_selection.ShuffleSplit
        return kind(self.n_splits, test_size=self.test_size)


def parse_random_splits(cv: object) -> RepeatedFolds | Shuffles | None:
    """Return the random splits that ``cv`` names, or None if it is no such text."""
    if not isinstance(cv, str):
        return None
    if match := _REPEATED.fullmatch(cv):
        return RepeatedFolds(int(match[1]), int(match[2]))
    if match := _SHUFFLE.fullmatch(cv):
        return Shuffles(int(match[1] or 20), float(match[2] or 0.2))
    return None


class RepeatedGroupKFold(model_selection.BaseCrossValidator):
    """``GroupKFold`` or ``StratifiedGroupKFold``, shuffled anew for each repeat."""

    __metadata_request__split = {"groups": True}  # noqa: RUF012

    def __init__(
        self, n_splits: int, n_repeats: int, stratify: bool, random_state: Any = None
    ) -> None:
        self.n_splits, self.n_repeats = n_splits, n_repeats
        self.stratify, self.random_state = stratify, random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits * self.n_repeats

    def split(
        self, X: Any, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[IntArray, IntArray]]:
        kind = model_selection.StratifiedGroupKFold if self.stratify else model_selection.GroupKFold
        # One generator serves all the repeats, as in scikit-learn's repeated splitters.
        generator = check_random_state(self.random_state)
        for _ in range(self.n_repeats):
            yield from kind(self.n_splits, shuffle=True, random_state=generator).split(X, y, groups)


def _class_sizes(data: Dataset) -> IntArray:
    """Count the rows of each class. A target that cannot be stratified gives one count of 0."""
    if not data.target.is_single_label:
        return np.zeros(1, np.intp)
    return np.unique(data.target.for_splitter, return_counts=True)[1]
