"""What the structure of the splits says about the scores, whichever splitter made them."""

import itertools
import math

import numpy as np
import pandas as pd

from dcv.core.arrays import BoolArray, IntArray, Ragged
from dcv.core.dataset import Target
from dcv.core.errors import warn
from dcv.core.splits import Splits, TrainForm
from dcv.core.timeline import Timeline, follows
from dcv.fitting.warning_log import catching
from dcv.results.contents import ResultContents
from dcv.results.inference.pairs import Pairs
from dcv.scoring.metric import Metric
from dcv.scoring.outputs import has_class_axis
from dcv.scoring.predictions import Predictions

_FEWEST_ROWS_FOR_A_SCORE = 5
_ROWS_TRIED = 300

POOLED_RANKS = (
    "Pooled over splits, AUC and average precision are biased down: under leave-one-out, a "
    "model that predicts the training prior has an AUC of 0, not 0.5. Prefer repeated "
    'stratified folds, or for the AUC of two classes cv="lpo".'
)
POOLED_PAIRS = (
    "This pools the predictions of all the left-out pairs, so it ranks those of different fits "
    "and is biased down. summary() gives the leave-pair-out AUC."
)
POOLED_OWN_METRIC = (
    "This metric is pooled over small test sets. If it ranks or correlates the predictions, as a "
    "concordance does, it compares those of different fits and can be far off. Prefer repeated "
    "folds, which are scored one by one."
)


def splits_run(contents: ResultContents) -> BoolArray:
    """Mark the splits that some model was run on. A pilot or an interrupted run has others."""
    records = contents.records.values()
    failed = np.isin(
        contents.splits.numbers, [f.split for record in records for f in record.failures]
    )
    return np.asarray(failed | np.logical_or.reduce([record.done for record in records]))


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
    listed = np.flatnonzero(splits.forms != TrainForm.COMPLEMENT)
    return any(np.isin(splits.test(at), splits.train(at)).any() for at in listed.tolist())


def must_pool(contents: ResultContents, metric: Metric) -> bool:
    """Tell whether the splits are too few, or their test sets too small, to average."""
    if metric.needs_model and not metric.lacks_code:
        return False
    if pairs_for(contents, metric):
        return False
    return np.count_nonzero(splits_run(contents)) == 1 or _are_too_small(contents, metric)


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


def pooling_caveat(contents: ResultContents, metric: Metric) -> str:
    """Say what is wrong with pooling this metric over these splits, if anything may be."""
    if pairs_for(contents, metric):
        return POOLED_PAIRS
    is_of_labels = metric.methods == ("predict",) and contents.target.has_classes
    may_rank = metric.info.ranks_rows if metric.standard else not is_of_labels
    if not (may_rank and len(contents.splits) > 1 and _are_too_small(contents, metric)):
        return ""
    return POOLED_RANKS if metric.standard else POOLED_OWN_METRIC


def warn_of_pooled_ranks(contents: ResultContents, metric: Metric) -> None:
    """Warn where the caveat is known to apply."""
    if (caveat := pooling_caveat(contents, metric)) and compares_rows(metric, contents.target):
        warn(caveat)


def compares_rows(metric: Metric, target: Target) -> bool:
    """Tell whether the metric compares predictions with each other, as ranks and correlations do.

    A user's metric is tried on made-up predictions. It compares rows if it notices their order,
    but not that they are all shifted and scaled.
    """
    if metric.standard or metric.needs_model or metric.lacks_code or target.y is None:
        return metric.info.ranks_rows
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


def _are_too_small(contents: ResultContents, metric: Metric) -> bool:
    splits, groups = contents.splits, _whole_groups(contents)
    sizes = splits.tests.sizes
    if sizes.max() == 1 or (groups is not None and kinds_per_split(splits, groups).max() == 1):
        return True
    if metric.info.is_mean_of_rows:
        return False
    is_tiny = sizes.min() == 1 or np.median(sizes) < _FEWEST_ROWS_FOR_A_SCORE
    return bool(is_tiny) or _lack_variety(contents, metric)


def _lack_variety(contents: ResultContents, metric: Metric) -> bool:
    """Tell whether a test set lacks the different values of y that the metric compares."""
    target, splits = contents.target, contents.splits
    if target.is_single_label and metric.standard:
        needed = len(target.classes) if metric.info.ranks_rows else 2
        return bool(kinds_per_split(splits, target.codes).min() < needed)
    if target.task != "regression" or metric.info.on_one_row != "undefined":
        return False
    truth, starts = target.values[splits.tests.values], splits.tests.offsets[:-1]
    is_constant = np.minimum.reduceat(truth, starts) == np.maximum.reduceat(truth, starts)
    return bool(is_constant.any())


def kinds_per_split(splits: Splits, codes: IntArray) -> IntArray:
    """Count the distinct codes in each test set."""
    n_codes = int(codes.max()) + 1
    pairs = pd.unique(split_of_rows(splits) * n_codes + codes[splits.tests.values])
    return np.bincount(pairs // n_codes, minlength=len(splits))
