"""What the structure of the splits says about the scores, whichever splitter made them."""

import itertools
import math

import numpy as np
import pandas as pd

from dcv.core.arrays import BoolArray, IntArray
from dcv.core.splits import Splits, TrainForm
from dcv.core.timeline import Timeline, follows
from dcv.results.contents import ResultContents
from dcv.results.inference.delong import Pairs


def splits_run(contents: ResultContents) -> BoolArray:
    """Mark the splits that some model was run on. A pilot or an interrupted run has others."""
    by_model = [record.is_run for record in contents.records.values()]
    return np.asarray(np.logical_or.reduce([np.zeros(len(contents.splits), bool), *by_model]))


def partitions(splits: Splits) -> list[range]:
    """Divide the splits into runs that each test every sample once, or return an empty list."""
    ends = np.flatnonzero(splits.tests.offsets % splits.n_samples == 0)
    if not splits.trains_on_the_rest or ends[-1] != len(splits):
        return []
    runs = [range(start, stop) for start, stop in itertools.pairwise(ends)]
    is_partition = (np.all(splits.take(slice(r.start, r.stop)).test_counts == 1) for r in runs)
    return runs if all(is_partition) else []


def follows_time(contents: ResultContents) -> bool:
    # Of a single split, the order of the rows alone does not show that it was meant as time.
    is_evident = contents.time is not None or len(contents.splits) > 1
    return is_evident and follows(contents.time, contents.splits)


def independent_units(contents: ResultContents) -> tuple[str, IntArray]:
    """Return the name of an independent observation, and the one that each sample is in."""
    splits, groups = contents.splits, whole_groups(contents)
    if groups is not None:
        return "group", groups
    if follows_time(contents):
        # Neighbours in time err alike. Blocks of √n times are the usual balance.
        ranks = (contents.time or Timeline.of_positions(splits.n_samples)).ranks
        is_tested = np.bincount(ranks, splits.test_counts) > 0
        earlier: IntArray = np.cumsum(is_tested) - is_tested
        return "block", earlier[ranks] // math.isqrt(int(is_tested.sum()))
    return "sample", np.arange(splits.n_samples)


def tests_whole(splits: Splits, codes: IntArray) -> bool:
    """Tell whether each test set holds all of the samples with a code, or none."""
    sizes = np.bincount(codes)
    pairs = splits.tests.owners * len(sizes) + codes[splits.tests.values]
    found, counts = np.unique(pairs, return_counts=True)
    return bool(np.all(counts >= sizes[found % len(sizes)]))


def cuts_groups(contents: ResultContents) -> bool:
    """Tell whether some split trains on a group that it tests."""
    if contents.groups is None or contents.groups.size != contents.splits.n_samples:
        return False
    codes = pd.factorize(contents.groups.ravel(), use_na_sentinel=False)[0]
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
    groups = whole_groups(contents)
    return Pairs.of(contents, np.arange(splits.n_samples) if groups is None else groups)


def whole_groups(contents: ResultContents) -> IntArray | None:
    """Return the groups as codes, if the splits keep them whole."""
    if contents.groups is None or contents.groups.size != contents.splits.n_samples:
        return None
    codes: IntArray = pd.factorize(contents.groups.ravel(), use_na_sentinel=False)[0]
    return codes if tests_whole(contents.splits, codes) else None
