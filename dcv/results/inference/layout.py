"""What the structure of the splits says about the scores, whichever splitter made them."""

import itertools
import math
from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy.special import betainc

from dcv.core.arrays import BoolArray, FloatArray, IntArray, Ragged
from dcv.core.dataset import Target
from dcv.core.errors import warn
from dcv.core.rebalancing import rebalance, shortfalls
from dcv.core.splits import Splits, TrainForm
from dcv.core.timeline import Timeline, follows
from dcv.fitting.warning_log import catching
from dcv.results.contents import ResultContents
from dcv.results.inference.pairs import Pairs
from dcv.scoring.metric import Metric
from dcv.scoring.outputs import has_class_axis
from dcv.scoring.predictions import Predictions

_FEWEST_FOR_A_SCORE = 5  # rows or groups
# On k independent values, R² overstates the unexplained share by a factor of about k / (k - 3).
_FEWEST_FOR_A_VARIANCE = 20
_BY_CHANCE = 0.001
_MOST_COLUMNS = 50
_ROWS_TRIED = 300
_tried: WeakKeyDictionary[Metric, bool] = WeakKeyDictionary()

POOLED_RANKS = (
    "This metric compares the predictions of different fits, since the test sets are too small "
    "to be scored one by one, and it is biased down. Prefer repeated folds."
)


def splits_run(contents: ResultContents) -> BoolArray:
    """Mark the splits that some model was run on. A pilot or an interrupted run has others."""
    by_model = [record.is_run for record in contents.records.values()]
    return np.asarray(np.logical_or.reduce([np.zeros(len(contents.splits), bool), *by_model]))


def split_of_rows(splits: Splits) -> IntArray:
    """Return the position of the split for each entry of ``splits.tests.values``."""
    return np.repeat(np.arange(len(splits)), splits.tests.sizes)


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
    splits, groups = contents.splits, _whole_groups(contents)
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
    pairs = split_of_rows(splits) * len(sizes) + codes[splits.tests.values]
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


def can_average(contents: ResultContents, metric: Metric) -> bool:
    """Tell whether the mean of the test sets' scores means what the metric does on new data.

    This is the one rule for averaging or pooling. It reads y, the groups and the splits, so it can
    be asked before any fit.
    """
    if (metric.needs_model and not metric.lacks_code) or len(contents.splits) == 1:
        return True
    if (pairs := left_out_pairs(contents)) and (metric.info.is_auc or pairs.is_mixed.all()):
        return metric.info.is_auc  # to any other metric, the two classes seem equally common
    if metric.info.is_mean_of_rows:
        return True
    if _are_large(contents, metric) and _are_varied(contents, metric).all():
        return True
    return _are_enough(contents, metric) and compares_rows(metric, contents.target)


def scorable(contents: ResultContents, metric: Metric) -> BoolArray:
    """Mark the splits to average: all, but for those on which a ranking metric is undefined."""
    can_rank = _can_rank(contents, metric)
    is_ranking = not can_rank.all() and compares_rows(metric, contents.target)
    return can_rank if is_ranking else np.ones_like(can_rank)


def must_pool(contents: ResultContents, metric: Metric) -> bool:
    """Tell whether a summary scores all the predictions at once.

    It does wherever it cannot average. It also does where the splits would give a poor interval:
    if there is one, if each tests one sample or group, or if a few rows would count as a whole
    split. A ranking metric is spared that, since pooling it compares different fits.
    """
    if (metric.needs_model and not metric.lacks_code) or pairs_for(contents, metric):
        return False
    if np.count_nonzero(splits_run(contents)) == 1 or len(contents.splits) == 1:
        return True
    if not can_average(contents, metric):
        return True
    sizes, groups = contents.splits.tests.sizes, _whole_groups(contents)
    n_units = sizes if groups is None else kinds_per_split(contents.splits, groups)
    is_lopsided = sizes.min() < min(_FEWEST_FOR_A_SCORE, np.median(sizes) / 2)
    return bool(n_units.max() == 1 or is_lopsided) and not compares_rows(metric, contents.target)


def left_out_pairs(contents: ResultContents) -> Pairs | None:
    """Return the pairs, if each split tests two samples or two groups and y has two classes."""
    target, splits = contents.target, contents.splits
    if not (target.is_single_label and len(target.classes) == 2 and len(splits) > 1):
        return None
    groups = _whole_groups(contents)
    return Pairs.of(contents, np.arange(splits.n_samples) if groups is None else groups)


def pairs_for(contents: ResultContents, metric: Metric) -> Pairs | None:
    """Return the left-out pairs, if there are any and the metric is the AUC."""
    return left_out_pairs(contents) if metric.info.is_auc else None


def pools_ranks(contents: ResultContents, metric: Metric) -> bool:
    """Tell whether a metric has to compare the predictions of different fits."""
    return not can_average(contents, metric) and compares_rows(metric, contents.target)


def can_rebalance(contents: ResultContents) -> bool:
    """Tell whether each row has one class, and each split trains on all that it does not test."""
    splits = contents.splits
    is_whole = np.all(splits.train_sizes + splits.tests.sizes == splits.n_samples)
    return contents.target.is_single_label and bool(is_whole) and not overlaps(splits)


def needs_rebalancing(contents: ResultContents, metric: Metric) -> bool:
    """Tell whether a metric compares fits whose class counts depend on what they left out."""
    if contents.is_rebalanced or not (can_rebalance(contents) and pools_ranks(contents, metric)):
        return False
    return any(shortfalls(contents.splits, _classes_to_balance(contents.target)))


def rebalanced_splits(contents: ResultContents, metric: Metric) -> Splits | None:
    """Return the rebalanced splits if the metric needs them. They have the same test sets."""
    return draw_rebalanced(contents) if needs_rebalancing(contents, metric) else None


def draw_rebalanced(contents: ResultContents) -> Splits:
    groups = _whole_groups(contents)
    units = np.arange(contents.splits.n_samples) if groups is None else groups
    return rebalance(contents.splits, _classes_to_balance(contents.target), units)


def _classes_to_balance(target: Target) -> IntArray:
    """Set unlabelled rows apart, since leaving one out makes no class rarer."""
    return np.where(target.is_labelled, target.codes, -1)


def pooling_caveat(contents: ResultContents, metric: Metric) -> str:
    """Say so if a summary pools a ranking, and rebalancing cannot correct it."""
    is_corrected = can_rebalance(contents) or contents.splits.is_rebalanced
    is_biased = not is_corrected and pools_ranks(contents, metric) and not follows_time(contents)
    return POOLED_RANKS * is_biased


def warn_of_pooled_ranks(contents: ResultContents, metric: Metric) -> None:
    if caveat := pooling_caveat(contents, metric):
        warn(caveat)


def compares_rows(metric: Metric, target: Target) -> bool:
    """Tell whether the metric compares predictions, as ranks and correlations do."""
    if metric.standard or metric.needs_model or metric.lacks_code or target.y is None:
        return metric.info.ranks_rows
    if metric not in _tried:
        _tried[metric] = _ignores_a_shift(metric, target)
    return _tried[metric]


def _ignores_a_shift(metric: Metric, target: Target) -> bool:
    """Try a metric on made-up predictions: does it notice their order, but not a common shift?"""
    method, n_samples = metric.methods[0], len(target.values)
    if method == "predict" and target.has_classes:
        return False
    rng = np.random.default_rng(0)
    rows = np.sort(rng.permutation(n_samples)[:_ROWS_TRIED])
    if has_class_axis(target, method):
        made_up = rng.dirichlet(np.ones(len(target.classes)), len(rows))
    else:
        made_up = rng.random((len(rows), *target.values.shape[1:] * (target.task != "other")))
    tried = np.concatenate(
        [made_up, (made_up + made_up.mean()) / 2, made_up[::-1], np.roll(made_up, 1, 0)]
    )
    with catching():
        predictions = Predictions(target, Ragged.of([rows] * 4), {method: tried})
        first, shifted, *reordered = predictions.score(metric).values
    is_moved = [not np.isclose(first, score, 1e-9, 0) for score in (shifted, *reordered)]
    return not is_moved[0] and any(is_moved)


def _whole_groups(contents: ResultContents) -> IntArray | None:
    """Return the groups as codes, if the splits keep them whole."""
    if contents.groups is None or contents.groups.size != contents.splits.n_samples:
        return None
    codes: IntArray = pd.factorize(contents.groups.ravel(), use_na_sentinel=False)[0]
    return codes if tests_whole(contents.splits, codes) else None


def _are_large(contents: ResultContents, metric: Metric) -> bool:
    """Tell whether every test set has enough rows and, where y goes by group, enough groups."""
    sizes = contents.splits.tests.sizes
    fewest = _FEWEST_FOR_A_VARIANCE if metric.info.is_skill else _FEWEST_FOR_A_SCORE
    if sizes.min() < np.clip(np.median(sizes) / 2, _FEWEST_FOR_A_SCORE, fewest):
        return False
    groups = _whole_groups(contents)
    if groups is None or not _goes_by_group(contents.target, groups):
        return True
    return bool(kinds_per_split(contents.splits, groups).min() >= fewest)


def _goes_by_group(target: Target, groups: IntArray) -> bool:
    """Tell whether y clearly differs between the groups, by a one-way analysis of variance."""
    n_rows, sizes = len(groups), np.bincount(groups)
    if not 1 < len(sizes) < n_rows:
        return False
    for column in _columns(target):
        centred = column - column.mean()
        between, total = np.sum(np.bincount(groups, centred) ** 2 / sizes), centred @ centred
        # By chance alone, the share of the variance that lies within groups has a beta law.
        within = np.clip(1 - between / total, 0, 1) if total else 1
        if betainc((n_rows - len(sizes)) / 2, (len(sizes) - 1) / 2, within) < _BY_CHANCE:
            return True
    return False


def _columns(target: Target) -> Iterator[FloatArray]:
    """Yield the first columns of y as numbers, or an indicator for each of its first classes."""
    if target.is_single_label:
        in_order = pd.unique(target.codes)[:_MOST_COLUMNS]
        yield from ((target.codes == code).astype(np.float64) for code in in_order)
    elif target.y is not None and target.values.dtype.kind in "biuf":
        columns = target.values.reshape(len(target.values), -1).T[:_MOST_COLUMNS]
        yield from (column.astype(np.float64) for column in columns)


def _are_varied(contents: ResultContents, metric: Metric) -> BoolArray:
    """Mark the test sets that have the different values of y that the metric needs."""
    target, splits = contents.target, contents.splits
    is_varied = np.ones(len(splits), bool)
    if metric.standard and metric.info.on_one_row == "valid":
        return is_varied
    if target.is_single_label:
        n_tested = len(pd.unique(target.codes[splits.tests.values]))
        return np.asarray(kinds_per_split(splits, target.codes) >= max(n_tested, 2))
    if target.has_classes or metric.info.on_one_row != "altered":
        for column in _columns(target):
            truth, starts = column[splits.tests.values], splits.tests.offsets[:-1]
            if truth.min() < truth.max():
                is_varied &= np.minimum.reduceat(truth, starts) < np.maximum.reduceat(truth, starts)
    return is_varied


def _can_rank(contents: ResultContents, metric: Metric) -> BoolArray:
    """Mark the test sets that can carry a ranking metric. One pair gives an unbiased AUC."""
    fewest = 2 if metric.info.is_mean_of_pairs else _FEWEST_FOR_A_SCORE
    return _are_varied(contents, metric) & (contents.splits.tests.sizes >= fewest)


def _are_enough(contents: ResultContents, metric: Metric) -> bool:
    """Tell whether several test sets can rank, and hold half the rows of the rarest class."""
    can_rank, tests = _can_rank(contents, metric), contents.splits.tests
    is_ranked = np.repeat(can_rank, tests.sizes)
    if contents.target.is_single_label:
        codes = pd.factorize(contents.target.codes[tests.values])[0]
        is_ranked = is_ranked[codes == np.bincount(codes).argmin()]
    return bool(can_rank.sum() > 1 and is_ranked.mean() >= 0.5)


def kinds_per_split(splits: Splits, codes: IntArray) -> IntArray:
    """Count the distinct codes in each test set."""
    n_codes = int(codes.max()) + 1
    pairs = pd.unique(split_of_rows(splits) * n_codes + codes[splits.tests.values])
    return np.bincount(pairs // n_codes, minlength=len(splits))
