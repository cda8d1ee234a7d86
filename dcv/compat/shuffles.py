"""The ways to permute a target. In an order, sample ``i`` takes the target of ``order[i]``."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from dcv.core.arrays import IntArray, Ragged
from dcv.core.errors import warn
from dcv.core.rows import dense
from dcv.core.splits import Splits
from dcv.core.target import Target

Shuffle = Callable[[np.random.RandomState], IntArray]


def choose_shuffle(permute: str, target: Target, groups: Any) -> Shuffle:
    n_samples = len(target.values)
    if permute == "rows":
        return lambda generator: generator.permutation(n_samples)
    members = _members(groups, permute, n_samples)
    if permute == "groups":
        return _of_whole_groups(members, target)
    if _has_one_value_each(members, target):
        warn(
            "y has a single value within each group, so permuting within groups changes nothing "
            "and the p-value says nothing. Pass permute='groups' to permute whole groups."
        )
    return lambda generator: _within(members, generator)


def _members(groups: Any, permute: str, n_samples: int) -> Ragged:
    """Each group's samples, the groups in sorted order."""
    if groups is None:
        raise ValueError(f"permute={permute!r} needs groups.")
    labels = dense(groups).ravel()
    if len(labels) != n_samples or pd.isna(labels).any():
        raise ValueError(f"groups must hold one label for each of the {n_samples} samples.")
    return Splits.leave_one_label_out(np.unique(labels, return_inverse=True)[1]).tests


def _first_of_own_group(members: Ragged) -> IntArray:
    return np.repeat(members.values[members.offsets[:-1]], members.sizes)


def _has_one_value_each(members: Ragged, target: Target) -> bool:
    values = target.values
    return bool(np.array_equal(values[members.values], values[_first_of_own_group(members)]))


def _within(members: Ragged, generator: np.random.RandomState) -> IntArray:
    # Group by group, which draws the permutations that scikit-learn draws from the same seed.
    return _order(members, np.concatenate([generator.permutation(rows) for rows in _each(members)]))


def _each(members: Ragged) -> list[IntArray]:
    return np.split(members.values, members.offsets[1:-1])


def _of_whole_groups(members: Ragged, target: Target) -> Shuffle:
    if _has_one_value_each(members, target):
        firsts = members.values[members.offsets[:-1]]
        return lambda rng: _order(members, np.repeat(rng.permutation(firsts), members.sizes))
    if len(set(members.sizes.tolist())) > 1:
        raise ValueError(
            "Whole groups can be permuted only if y has one value in each, or if they have one "
            "size. Here neither holds; permute='within_groups' suits a y that varies in a group."
        )
    return lambda rng: _order(members, members.take(rng.permutation(len(members))).values)


def _order(members: Ragged, donors: IntArray) -> IntArray:
    order = np.empty_like(members.values)
    order[members.values] = donors
    return order
