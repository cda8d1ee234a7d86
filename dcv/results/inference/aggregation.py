"""The one rule for averaging the splits' scores or pooling their predictions.

The mean of the splits' scores estimates a metric only if every test set is large and varied enough
to compute it on. R² on one row, or F1 on a test set with one class, is not. The metric is then
*pooled*: computed once over the predictions of all the splits.

Pooling has a bias of its own for a *ranking metric*, such as the AUC, since it then compares the
predictions of different fits. So a ranking metric is averaged over the test sets that define it, as
long as there are enough of those.

Summaries, searches, races and permutation tests all ask here, so they agree. The thresholds are in
docs/reference/results.md, under "Averaged or pooled".
"""

from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import betainc

from dcv.core.arrays import BoolArray, FloatArray, IntArray, Ragged
from dcv.core.dataset import Target
from dcv.core.optional_pandas import factorize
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
_SIGNIFICANCE = 0.001
_MOST_COLUMNS = 50
_ROWS_TRIED = 300
_is_ranking: WeakKeyDictionary[Metric, bool] = WeakKeyDictionary()


def can_average(contents: ResultContents, metric: Metric) -> bool:
    """Tell whether the mean of the splits' scores estimates the metric on new data.

    This reads only y, the groups and the splits, so it can be asked before any fit.
    """
    if (metric.needs_model and not metric.lacks_code) or len(contents.splits) == 1:
        return True
    if (pairs := left_out_pairs(contents)) and (metric.info.is_auc or pairs.is_mixed.all()):
        return metric.info.is_auc  # any other metric would see a prevalence of one half
    if metric.info.is_mean_of_rows:
        return True
    if _are_large(contents, metric) and _y_varies(contents, metric).all():
        return True
    return _can_mostly_rank(contents, metric) and is_ranking_metric(metric, contents.target)


def must_pool(contents: ResultContents, metric: Metric) -> bool:
    """Tell whether a summary pools the predictions.

    It does wherever it cannot average. It also does where the splits' scores would give a poor
    interval: if there is one split, if each tests one sample or group, or if some test set is tiny
    beside the others. The last two do not apply to a ranking metric, which pooling would bias.
    """
    if (metric.needs_model and not metric.lacks_code) or pairs_for(contents, metric):
        return False
    if np.count_nonzero(splits_run(contents)) == 1 or len(contents.splits) == 1:
        return True
    # A slope that is fitted to each test set alone is biased up.
    if not can_average(contents, metric) or metric.info.ideal is not None:
        return True
    sizes, groups = contents.splits.tests.sizes, whole_groups(contents)
    n_units = sizes if groups is None else contents.splits.tests.count_distinct(groups)
    is_lopsided = sizes.min() < min(_FEWEST_FOR_A_SCORE, np.median(sizes) / 2)
    return bool(n_units.max() == 1 or is_lopsided) and not is_ranking_metric(
        metric, contents.target
    )


def scorable(contents: ResultContents, metric: Metric) -> BoolArray:
    """Mark the splits to average, shape (n_splits,): all but those that cannot be ranked."""
    can_rank = _can_rank(contents, metric)
    is_ranking = not can_rank.all() and is_ranking_metric(metric, contents.target)
    return can_rank if is_ranking else np.ones_like(can_rank)


def pairs_for(contents: ResultContents, metric: Metric) -> Pairs | None:
    """Return the left-out pairs, if there are any and the metric is the AUC."""
    return left_out_pairs(contents) if metric.info.is_auc else None


def pools_ranking_metric(contents: ResultContents, metric: Metric) -> bool:
    """Tell whether this is a ranking metric that has to be pooled, which biases it."""
    return not can_average(contents, metric) and is_ranking_metric(metric, contents.target)


def is_ranking_metric(metric: Metric, target: Target) -> bool:
    """Tell whether the metric compares predictions with each other, as an AUC or a correlation.

    For a user's own scorer, that is found by trying it once.
    """
    if metric.standard or metric.needs_model or metric.lacks_code or target.y is None:
        return metric.info.ranks_rows
    if metric not in _is_ranking:
        _is_ranking[metric] = _is_shift_invariant(metric, target)
    return _is_ranking[metric]


def _is_shift_invariant(metric: Metric, target: Target) -> bool:
    """Tell whether the score of random predictions depends on their order, but not their level.

    It scores four test sets: the predictions, an increasing affine map of them, and two
    reorderings.
    """
    method, n_samples = metric.methods[0], len(target.values)
    if method == "predict" and target.has_classes:
        return False
    rng = np.random.default_rng(0)
    rows = np.sort(rng.permutation(n_samples)[:_ROWS_TRIED])
    if has_class_axis(target, method):
        response = rng.dirichlet(np.ones(len(target.classes)), len(rows))
    else:
        response = rng.random((len(rows), *target.values.shape[1:] * (target.task != "other")))
    tried = np.concatenate(
        [response, (response + response.mean()) / 2, response[::-1], np.roll(response, 1, 0)]
    )
    with catching():
        predictions = Predictions(target, Ragged.of([rows] * 4), {method: tried})
        first, shifted, *reordered = predictions.score(metric).values
    is_moved = [not np.isclose(first, score, 1e-9, 0) for score in (shifted, *reordered)]
    return not is_moved[0] and any(is_moved)


def _are_large(contents: ResultContents, metric: Metric) -> bool:
    """Tell whether every test set has enough rows and, if y differs by group, enough groups."""
    sizes = contents.splits.tests.sizes
    fewest = _FEWEST_FOR_A_VARIANCE if metric.info.is_skill else _FEWEST_FOR_A_SCORE
    if sizes.min() < np.clip(np.median(sizes) / 2, _FEWEST_FOR_A_SCORE, fewest):
        return False
    groups = whole_groups(contents)
    if groups is None or not _differs_by_group(contents.target, groups):
        return True
    return bool(contents.splits.tests.count_distinct(groups).min() >= fewest)


def _differs_by_group(target: Target, groups: IntArray) -> bool:
    """Tell whether a one-way analysis of variance finds that y differs between the groups."""
    n_rows, sizes = len(groups), np.bincount(groups)
    if not 1 < len(sizes) < n_rows:
        return False
    for column in _columns(target):
        centred = column - column.mean()
        between, total = np.sum(np.bincount(groups, centred) ** 2 / sizes), centred @ centred
        # Under the null hypothesis, the share of variance within groups has a beta distribution.
        within = np.clip(1 - between / total, 0, 1) if total else 1
        if betainc((n_rows - len(sizes)) / 2, (len(sizes) - 1) / 2, within) < _SIGNIFICANCE:
            return True
    return False


def _columns(target: Target) -> Iterator[FloatArray]:
    """Yield the first columns of y as numbers, or an indicator for each of its first classes."""
    if target.is_single_label:
        in_order = factorize(target.codes)[1][:_MOST_COLUMNS]
        yield from ((target.codes == code).astype(np.float64) for code in in_order)
    elif target.y is not None and target.values.dtype.kind in "biuf":
        columns = target.values.reshape(len(target.values), -1).T[:_MOST_COLUMNS]
        yield from (column.astype(np.float64) for column in columns)


def _y_varies(contents: ResultContents, metric: Metric) -> BoolArray:
    """Mark the test sets in which y varies enough for the metric, shape (n_splits,).

    A classifier's need every class. A regressor's need a y that is not constant, if the metric
    divides by its variance or ranks it.
    """
    target, splits = contents.target, contents.splits
    is_varied = np.ones(len(splits), bool)
    if metric.standard and metric.info.on_one_row == "valid":
        return is_varied
    if target.is_single_label:
        n_tested = len(factorize(target.codes[splits.tests.values])[1])
        return np.asarray(splits.tests.count_distinct(target.codes) >= max(n_tested, 2))
    if target.has_classes or metric.info.on_one_row != "altered":
        for column in _columns(target):
            truth, starts = column[splits.tests.values], splits.tests.offsets[:-1]
            if truth.min() < truth.max():
                is_varied &= np.minimum.reduceat(truth, starts) < np.maximum.reduceat(truth, starts)
    return is_varied


def _can_rank(contents: ResultContents, metric: Metric) -> BoolArray:
    """Mark the test sets that define a ranking metric. For an AUC, one pair is enough."""
    fewest = 2 if metric.info.is_mean_of_pairs else _FEWEST_FOR_A_SCORE
    return _y_varies(contents, metric) & (contents.splits.tests.sizes >= fewest)


def _can_mostly_rank(contents: ResultContents, metric: Metric) -> bool:
    """Tell whether several test sets can be ranked, and have half the rarest class's rows."""
    can_rank, tests = _can_rank(contents, metric), contents.splits.tests
    is_ranked = np.repeat(can_rank, tests.sizes)
    if contents.target.is_single_label:
        codes = factorize(contents.target.codes[tests.values])[0]
        is_ranked = is_ranked[codes == np.bincount(codes).argmin()]
    return bool(can_rank.sum() > 1 and is_ranked.mean() >= 0.5)
