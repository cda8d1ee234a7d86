"""Notes on what a reader must know of an interval before trusting it."""

import numpy as np

from dcv.core.arrays import BoolArray
from dcv.results.inference import layout
from dcv.results.inference.intervals import IntervalMethod, PooledMethod
from dcv.scoring.metric import Metric

# Rules of thumb that flag the cases in which benchmarks/coverage.py finds too little coverage.
_FEWEST_OF_A_CLASS = 20
_FEWEST_FOR_A_LOSS = 100
_MOST_SKEW = 0.3

_ACCURACY = Metric.of("accuracy")


def caveats(method: IntervalMethod) -> list[str]:
    """Return the notes that hold for every model."""
    contents, metric, notes = method.contents, method.metric, []
    if contents.pilot_of is not None:
        notes.append(f"A pilot, on {len(contents.splits):,} of {contents.pilot_of:,} splits.")
    if layout.follows_time(contents.splits):
        notes.append("With time-ordered splits the interval is approximate: it assumes no drift.")
    elif layout.cuts_groups(contents):
        notes.append(
            "The splits put rows of one group in both training and test, so the scores do not "
            "hold for new groups: pass a number or a group splitter as cv."
        )
    if isinstance(method, PooledMethod) and layout.pools_ranks(contents, metric):
        notes.append(layout.POOLED_RANKS)
    if metric.needs_model and contents.splits.tests.sizes.min() == 1:
        notes.append(
            "This scorer takes the model, so it cannot be pooled, and on one row it may mean "
            "little. Name a metric or use make_scorer."
        )
    return notes + _of_rare_class(method)


def caveats_of(method: IntervalMethod, model: str) -> list[str]:
    """Return the notes that hold for one model's own score."""
    if not method.scored(model).any():
        return []
    return _of_long_tail(method, model) + _of_tilted_classes(method, model)


def _of_tilted_classes(method: IntervalMethod, model: str) -> list[str]:
    contents = method.contents
    is_pooled = isinstance(method, PooledMethod) and len(contents.splits) > 1
    if not (is_pooled and contents.target.is_single_label):
        return []
    predictions = method.pool.predictions(model, _ACCURACY, method.scored(model))
    if not predictions.score(_ACCURACY).values[0] < 1 / len(contents.target.classes):
        return []
    return [
        "Worse than guessing, perhaps only because leaving rows out makes their class rarer in "
        "training: prefer stratified folds."
    ]


def _of_long_tail(method: IntervalMethod, model: str) -> list[str]:
    if method.metric.info.limits != (-np.inf, 0):
        return []
    kept = method.pool.answered(model, method.metric)
    # A small sample has most likely missed the rare large errors, so it cannot show them.
    if np.count_nonzero(np.bincount(method.pool.samples[kept])) < _FEWEST_FOR_A_LOSS:
        cause = f"With under {_FEWEST_FOR_A_LOSS} samples, rare large errors may have been missed"
    elif _skew_of_loss(method, model, kept) > _MOST_SKEW:
        cause = "A few large errors dominate this loss"
    else:
        return []
    return [f"{cause}: the true score may lie below the interval."]


def _of_rare_class(method: IntervalMethod) -> list[str]:
    target, metric = method.contents.target, method.metric
    if not (target.is_single_label and metric.standard) or metric.info.is_mean_of_rows:
        return []
    sizes = np.bincount(target.codes[np.flatnonzero(np.bincount(method.pool.samples))])
    if np.all((sizes == 0) | (sizes >= _FEWEST_OF_A_CLASS)):
        return []
    return [f"A class has under {_FEWEST_OF_A_CLASS} tested samples: intervals may be too narrow."]


def _skew_of_loss(method: IntervalMethod, model: str, kept: BoolArray) -> float:
    """Return the skewness of the mean loss: 0 if it is normal, 1 if one sample makes it all."""
    predictions = method.pool.predictions(model, method.metric, kept)
    sums = predictions.sums(method.metric)
    if sums is None:
        return np.nan
    losses, weights = np.abs(sums.terms).sum(axis=1), predictions.weights(method.metric)
    with np.errstate(all="ignore"):
        deviations = losses - np.average(losses, weights=weights)
        parts = np.bincount(
            predictions.tests.values, deviations if weights is None else deviations * weights
        )
        return float(np.sum(parts * parts * parts) / np.sum(parts * parts) ** 1.5)
