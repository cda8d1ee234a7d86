"""The ways in which a permutation test permutes a target: by row, within groups, or by group.

A permutation is an array ``order`` of shape (n_samples,): sample ``i`` takes the target of sample
``order[i]``. Below, ``members`` lists the samples of each group.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from dcv.core.arrays import IntArray, Ragged
from dcv.core.dataset import Target
from dcv.core.errors import warn
from dcv.core.rows import dense, take_rows
from dcv.core.splits import Splits

Shuffle = Callable[[np.random.RandomState], IntArray]
"""Draws one permutation."""


def choose_shuffle(permute: str, target: Target, groups: Any) -> Shuffle:
    """Return the shuffle that the ``permute`` argument of ``permutation_test_score`` asks for."""
    if target.is_partly_labelled:
        return _among_labelled(permute, target, groups)
    n_samples = len(target.values)
    if permute == "rows" or (permute == "auto" and groups is None):
        return lambda generator: generator.permutation(n_samples)
    members = _members(groups, permute, n_samples)
    is_constant_in_groups = _is_constant_in_groups(members, target)
    if permute == "groups" or (permute == "auto" and is_constant_in_groups):
        return _whole_groups(members, target)
    if is_constant_in_groups:
        warn(
            "y has a single value within each group, so permuting within groups changes nothing "
            "and the p-value says nothing. Pass permute='groups' to permute whole groups."
        )
    return lambda generator: _within_groups(members, generator)


def _among_labelled(permute: str, target: Target, groups: Any) -> Shuffle:
    """Leave unlabelled rows as they are, so that every permutation tests the same rows."""
    rows, identity = np.flatnonzero(target.is_labelled), np.arange(len(target.values))
    labelled = Target(target.values[rows], target.task)
    shuffle = choose_shuffle(permute, labelled, take_rows(groups, rows))

    def permuted(generator: np.random.RandomState) -> IntArray:
        order = identity.copy()
        order[rows] = rows[shuffle(generator)]
        return order

    return permuted


def _members(groups: Any, permute: str, n_samples: int) -> Ragged:
    """List each group's samples, with the groups in sorted order."""
    if groups is None:
        raise ValueError(f"permute={permute!r} needs groups.")
    labels = dense(groups).ravel()
    if len(labels) != n_samples or pd.isna(labels).any():
        raise ValueError(f"groups must hold one label for each of the {n_samples} samples.")
    return Splits.leave_one_label_out(np.unique(labels, return_inverse=True)[1]).tests


def _is_constant_in_groups(members: Ragged, target: Target) -> bool:
    first_of_group = np.repeat(members.values[members.offsets[:-1]], members.sizes)
    return bool(np.array_equal(target.values[members.values], target.values[first_of_group]))


def _within_groups(members: Ragged, generator: np.random.RandomState) -> IntArray:
    # Going group by group draws the permutations that scikit-learn draws from the same seed.
    groups = np.split(members.values, members.offsets[1:-1])
    return _order(members, np.concatenate([generator.permutation(rows) for rows in groups]))


def _whole_groups(members: Ragged, target: Target) -> Shuffle:
    if _is_constant_in_groups(members, target):
        firsts = members.values[members.offsets[:-1]]
        return lambda rng: _order(members, np.repeat(rng.permutation(firsts), members.sizes))
    if len(set(members.sizes.tolist())) > 1:
        raise ValueError(
            "Whole groups can be permuted only if y has one value in each, or if they have one "
            "size. Here neither holds; permute='within_groups' suits a y that varies in a group."
        )
    return lambda rng: _order(members, members.take(rng.permutation(len(members))).values)


def _order(members: Ragged, sources: IntArray) -> IntArray:
    """Return the permutation in which ``members.values[i]`` takes the target of ``sources[i]``."""
    order = np.empty_like(members.values)
    order[members.values] = sources
    return order
