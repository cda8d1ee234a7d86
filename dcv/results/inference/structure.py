"""Finds what kind of splits a result has: k-fold, by group, forward in time, or left-out pairs.

The right interval depends on that, and a user's splitter or list of splits does not say. So every
answer here is read from the rows that the splits train on and test, never from a splitter's type.
"""

import itertools
import math

import numpy as np

from dcv.core.arrays import BoolArray, IntArray
from dcv.core.optional_pandas import factorize
from dcv.core.splits import Splits, TrainForm
from dcv.core.timeline import Timeline, follows
from dcv.results.contents import ResultContents
from dcv.results.inference.delong import Pairs


def splits_run(contents: ResultContents) -> BoolArray:
    """Mark the splits that some model was run on, shape (n_splits,). Interrupted runs lack some."""
    by_model = [record.is_run for record in contents.records.values()]
    return np.asarray(np.logical_or.reduce([np.zeros(len(contents.splits), bool), *by_model]))


def partitions(splits: Splits) -> list[range]:
    """Return the positions of each repeat of k-fold, or an empty list if these are other splits.

    A repeat is a range of consecutive splits that together test every sample once.
    """
    ends = np.flatnonzero(splits.tests.offsets % splits.n_samples == 0)
    if not splits.trains_on_the_rest or ends[-1] != len(splits):
        return []
    runs = [range(start, stop) for start, stop in itertools.pairwise(ends)]
    is_partition = (np.all(splits.take(slice(r.start, r.stop)).test_counts == 1) for r in runs)
    return runs if all(is_partition) else []


def follows_time(contents: ResultContents) -> bool:
    """Tell whether every split trains only on rows that are earlier than those it tests."""
    # Of a single split, the order of the rows alone does not show that it was meant as time.
    is_evident = contents.time is not None or len(contents.splits) > 1
    return is_evident and follows(contents.time, contents.splits)


def independent_units(contents: ResultContents) -> tuple[str, IntArray]:
    """Return what counts as an independent observation, and each sample's, shape (n_samples,).

    It is a "group" if groups are tested whole, a "block" of consecutive times if the splits follow
    time, and otherwise a "sample".
    """
    splits, groups = contents.splits, whole_groups(contents)
    if groups is not None:
        return "group", groups
    if follows_time(contents):
        # Errors at nearby times are correlated. Blocks of √n times trade off the bias of short
        # blocks against the variance of few.
        ranks = (contents.time or Timeline.of_positions(splits.n_samples)).ranks
        is_tested = np.bincount(ranks, splits.test_counts) > 0
        earlier: IntArray = np.cumsum(is_tested) - is_tested
        return "block", earlier[ranks] // math.isqrt(int(is_tested.sum()))
    return "sample", np.arange(splits.n_samples)


def tests_whole(splits: Splits, codes: IntArray) -> bool:
    """Tell whether no test set has only part of a unit. ``codes`` has each sample's unit."""
    sizes = np.bincount(codes)
    pairs = splits.tests.owners * len(sizes) + codes[splits.tests.values]
    found, counts = np.unique(pairs, return_counts=True)
    return bool(np.all(counts >= sizes[found % len(sizes)]))


def cuts_groups(contents: ResultContents) -> bool:
    """Tell whether some split trains on a group that it tests."""
    if (codes := _group_codes(contents)) is None:
        return False
    if contents.splits.trains_on_the_rest:
        return not tests_whole(contents.splits, codes)
    return any(np.isin(codes[test], codes[train]).any() for train, test in contents.splits)


def overlaps(splits: Splits) -> bool:
    """Tell whether some split trains on a row that it tests."""
    listed = np.flatnonzero(np.isin(splits.forms, (TrainForm.RANGE, TrainForm.LISTED)))
    return any(np.isin(splits.test(at), splits.train(at)).any() for at in listed.tolist())


def left_out_pairs(contents: ResultContents) -> Pairs | None:
    """Return the pairs, if each split tests two samples or two groups and y has two classes."""
    target, splits = contents.target, contents.splits
    if not (target.is_single_label and len(target.classes) == 2 and len(splits) > 1):
        return None
    return Pairs.of(contents, groups_or_samples(contents))


def whole_groups(contents: ResultContents) -> IntArray | None:
    """Return each sample's group as a code, if every group is tested whole; otherwise None."""
    codes = _group_codes(contents)
    return codes if codes is not None and tests_whole(contents.splits, codes) else None


def groups_or_samples(contents: ResultContents) -> IntArray:
    """Return each sample's group if groups are tested whole, and otherwise its own number."""
    groups = whole_groups(contents)
    return np.arange(contents.splits.n_samples) if groups is None else groups


def _group_codes(contents: ResultContents) -> IntArray | None:
    if contents.groups is None or contents.groups.size != contents.splits.n_samples:
        return None
    return np.asarray(factorize(contents.groups.ravel())[0])
