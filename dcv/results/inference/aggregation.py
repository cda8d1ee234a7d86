"""The one rule for averaging the splits' scores or pooling their predictions."""

from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy.special import betainc

from dcv.core.arrays import BoolArray, FloatArray, IntArray, Ragged
from dcv.core.dataset import Target
from dcv.fitting.warning_log import catching
from dcv.results.contents import ResultContents
from dcv.results.inference.delong import Pairs
from dcv.results.inference.structure import (
    left_out_pairs,
    splits_run,
    whole_groups,
)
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
    return _are_enough(contents, metric) and is_ranking_metric(metric, contents.target)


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
    sizes, groups = contents.splits.tests.sizes, whole_groups(contents)
    n_units = sizes if groups is None else contents.splits.tests.count_distinct(groups)
    is_lopsided = sizes.min() < min(_FEWEST_FOR_A_SCORE, np.median(sizes) / 2)
    return bool(n_units.max() == 1 or is_lopsided) and not is_ranking_metric(
        metric, contents.target
    )


def scorable(contents: ResultContents, metric: Metric) -> BoolArray:
    """Mark the splits to average: all, but for those on which a ranking metric is undefined."""
    can_rank = _can_rank(contents, metric)
    is_ranking = not can_rank.all() and is_ranking_metric(metric, contents.target)
    return can_rank if is_ranking else np.ones_like(can_rank)


def pairs_for(contents: ResultContents, metric: Metric) -> Pairs | None:
    """Return the left-out pairs, if there are any and the metric is the AUC."""
    return left_out_pairs(contents) if metric.info.is_auc else None


def pools_ranking_metric(contents: ResultContents, metric: Metric) -> bool:
    """Tell whether a metric has to compare the predictions of different fits."""
    return not can_average(contents, metric) and is_ranking_metric(metric, contents.target)


def is_ranking_metric(metric: Metric, target: Target) -> bool:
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


def _are_large(contents: ResultContents, metric: Metric) -> bool:
    """Tell whether every test set has enough rows and, where y goes by group, enough groups."""
    sizes = contents.splits.tests.sizes
    fewest = _FEWEST_FOR_A_VARIANCE if metric.info.is_skill else _FEWEST_FOR_A_SCORE
    if sizes.min() < np.clip(np.median(sizes) / 2, _FEWEST_FOR_A_SCORE, fewest):
        return False
    groups = whole_groups(contents)
    if groups is None or not _goes_by_group(contents.target, groups):
        return True
    return bool(contents.splits.tests.count_distinct(groups).min() >= fewest)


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
        return np.asarray(splits.tests.count_distinct(target.codes) >= max(n_tested, 2))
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
