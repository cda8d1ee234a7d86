"""The notes that say when a score or its interval is unreliable.

Each ``_of_*`` function checks for one cause, and returns its note in a list, or an empty list.
docs/reference/results.md explains the causes.
"""

import math

import numpy as np

from dcv.core.arrays import BoolArray
from dcv.core.errors import first_few
from dcv.core.optional_pandas import pd
from dcv.results.contents import ResultContents
from dcv.results.inference import structure
from dcv.results.inference.intervals import DeLong, IntervalMethod, PooledMethod
from dcv.results.rebalancing import pooled_ranking_caveat
from dcv.scoring.metric import Metric
from dcv.scoring.outputs import output_names
from dcv.scoring.predictions import Predictions

# Rules of thumb that flag the cases in which benchmarks/coverage.py finds too little coverage.
_FEWEST_OF_A_CLASS = 20
_FEWEST_FOR_A_LOSS = 100
_MOST_SKEW = 0.3

_CLASSES_SHOWN = 5
_ACCURACY = Metric.of("accuracy")


def general_caveats(method: IntervalMethod) -> list[str]:
    """Return the notes that hold for every model."""
    is_pooled = isinstance(method, PooledMethod)
    notes = split_caveats(method.contents, method.metric, is_pooled)
    return notes + _of_skipped_splits(method) + rare_class_caveats(method)


def _of_skipped_splits(method: IntervalMethod) -> list[str]:
    if method.scorable.all() or isinstance(method, DeLong):
        return []
    return [
        f"The mean is over the {method.scorable.sum():,} of {len(method.scorable):,} test sets "
        f"that have enough different values of y for {method.metric.name}."
    ]


def split_caveats(contents: ResultContents, metric: Metric, is_pooled: bool) -> list[str]:
    """Return the notes that follow from the splits, whichever rows are scored."""
    notes = []
    if structure.overlaps(contents.splits):
        notes.append("Some splits test rows that they trained on, so the scores are too good.")
    if contents.pilot_of is not None:
        notes.append(f"A pilot, on {len(contents.splits):,} of {contents.pilot_of:,} splits.")
    if structure.follows_time(contents):
        notes.append("With time-ordered splits the interval is approximate: it assumes no drift.")
    elif contents.time is not None:
        notes.append("Some splits train on the future, so the scores do not hold for a forecast.")
    elif contents.splits.looks_like_a_backtest:
        notes.append(
            "The splits look like a backtest, but not in the order of the rows, so neighbours in "
            "time count as independent and the interval may be too narrow: pass time=."
        )
    if not structure.follows_time(contents) and structure.cuts_groups(contents):
        notes.append(
            "The splits put rows of one group in both training and test, so the scores do not "
            "hold for new groups: pass a number or a group splitter as cv."
        )
    if is_pooled and (caveat := pooled_ranking_caveat(contents, metric)):
        notes.append(caveat)
    if metric.needs_model and contents.splits.tests.sizes.min() == 1:
        notes.append(
            "This scorer takes the model, so it cannot be pooled, and on one row it may mean "
            "little. Name a metric or use make_scorer."
        )
    return notes


def model_caveats(method: IntervalMethod, model: str) -> list[str]:
    """Return the notes that hold for one model's own score."""
    if not method.scored(model).any():
        return []
    checks = _of_averaged_outputs, _of_unpredicted_classes, _of_long_tail, _of_leave_out_bias
    return [note for check in checks for note in check(method, model)]


def _of_averaged_outputs(method: IntervalMethod, model: str) -> list[str]:
    contents = method.contents
    everything = Predictions(
        contents.target, contents.splits.tests, contents.records[model].responses
    )
    if not everything.is_averaged(method.metric):
        return []
    return [
        f"The score is the mean over {math.prod(everything.output_shape):,} predictions of each "
        "sample: pooled(per_output=True) gives each its own."
    ]


def _of_unpredicted_classes(method: IntervalMethod, model: str) -> list[str]:
    """Explain a metric of labels that is low because a class is never predicted."""
    metric, target, pool = method.metric, method.contents.target, method.pool
    is_by_class = metric.info.on_one_row == "altered" or not metric.standard
    if not (target.has_classes and metric.methods == ("predict",) and is_by_class):
        return []
    predictions = pool.predictions(model, metric, pool.answered(model, metric))
    if "predict" not in predictions.responses:
        return []
    truth, y_pred = target.values[predictions.tests.values], predictions.responses["predict"]
    if target.is_single_label:
        missed = pd.Index(pd.unique(truth)).difference(pd.unique(y_pred.ravel())).tolist()
        if metric.info.is_of_one_class:
            of_positives = metric.info.of_negatives is None
            missed = [label for label in missed if (label == metric.positive_class) == of_positives]
    else:
        is_missed = (truth == 1).any(axis=0) & ~(y_pred == 1).any(axis=0)
        names = output_names(target, predictions.responses)
        missed = [names[at] for at in np.flatnonzero(is_missed)]
    if not missed:
        return []
    listed = first_few(map(repr, missed), _CLASSES_SHOWN)
    return [
        f"The model never predicts the class{'es' * (len(missed) > 1)} {listed}, which holds "
        f"{metric.name} down. Weight the classes, move the threshold, or score the probabilities."
    ]


def _of_leave_out_bias(method: IntervalMethod, model: str) -> list[str]:
    """Explain a pooled accuracy below that of guessing."""
    contents = method.contents
    is_pooled = isinstance(method, PooledMethod) and len(contents.splits) > 1
    if not (is_pooled and contents.target.is_single_label) or contents.is_rebalanced:
        return []
    predictions = method.pool.predictions(model, _ACCURACY, method.scored(model))
    if not predictions.score(_ACCURACY).values[0] < 1 / len(contents.target.classes):
        return []
    return [
        "Worse than guessing, perhaps only because leaving rows out makes their class rarer in "
        "training: prefer stratified folds."
    ]


def _of_long_tail(method: IntervalMethod, model: str) -> list[str]:
    """Warn that a loss may have rare large errors, which a t interval does not cover."""
    if method.metric.info.limits != (-np.inf, 0):
        return []
    kept = method.pool.answered(model, method.metric)
    # A small sample has most likely missed the rare large errors, so it cannot show them.
    if len(pd.unique(method.pool.samples[kept])) < _FEWEST_FOR_A_LOSS:
        cause = f"With under {_FEWEST_FOR_A_LOSS} samples, rare large errors may have been missed"
    elif _skew_of_loss(method, model, kept) > _MOST_SKEW:
        cause = "A few large errors dominate this loss"
    else:
        return []
    return [f"{cause}: the true score may lie below the interval."]


def rare_class_caveats(method: IntervalMethod) -> list[str]:
    """Return a note if a metric such as AUC or F1 rests on a few samples of some class."""
    target, metric = method.contents.target, method.metric
    if not (target.is_single_label and metric.standard) or metric.info.is_mean_of_rows:
        return []
    sizes = np.bincount(target.codes[pd.unique(method.pool.samples)])
    if np.all((sizes == 0) | (sizes >= _FEWEST_OF_A_CLASS)):
        return []
    return [f"A class has under {_FEWEST_OF_A_CLASS} tested samples: intervals may be too narrow."]


def _skew_of_loss(method: IntervalMethod, model: str, kept: BoolArray) -> float:
    """Return the skewness of the mean loss: 0 if it is normal, 1 if one sample makes it all.

    It is ``Σ d³ / (Σ d²)^1.5``, where d is a sample's weighted loss less the mean.
    """
    predictions = method.pool.predictions(model, method.metric, kept)
    sums = predictions.sums(method.metric)
    if sums is None:
        return np.nan
    losses, weights = np.abs(sums.terms).sum(axis=1), predictions.weights(method.metric)
    with np.errstate(all="ignore"):
        deviations = losses - np.average(losses, weights=weights)
        parts = np.bincount(
            pd.factorize(predictions.tests.values)[0],
            deviations if weights is None else deviations * weights,
        )
        return float(np.sum(parts * parts * parts) / np.sum(parts * parts) ** 1.5)
