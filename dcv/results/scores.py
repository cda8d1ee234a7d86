"""A model's score on each split, and over all its predictions."""

import numpy as np

from dcv.core.arrays import FloatArray
from dcv.core.errors import counted, warn
from dcv.results.contents import ResultContents
from dcv.scoring.metric import Metric
from dcv.scoring.predictions import Predictions


def split_scores(contents: ResultContents, name: str, metric: Metric) -> FloatArray:
    """NaN where the fit or the scorer failed."""
    record = contents.records[name]
    scores = np.full(len(contents.splits), np.nan)
    if metric in contents.metrics and (metric.name in record.scores or metric.needs_model):
        return record.scores.get(metric.name, scores)
    if record.done.any():
        scores[record.done] = score_sets(contents.predictions(name), name, metric)
    return scores


def pooled_score(contents: ResultContents, name: str, metric: Metric) -> float:
    """One score over a row for each (split, sample)."""
    if not contents.records[name].done.any():
        return np.nan
    return float(score_sets(contents.predictions(name).pooled(), name, metric)[0])


def check_replayable(metric: Metric) -> None:
    if metric.lacks_code:
        raise ValueError(
            f"The scorer {metric.name!r} is your own, and a store holds no code: only its score on "
            "each split is known, which scores() gives. Pass the scorer as scoring=, or name "
            "another metric."
        )
    if metric.needs_model:
        raise ValueError(
            f"The scorer {metric.name!r} takes the fitted model, so it cannot be computed from "
            "kept predictions. Name a metric or use make_scorer; for its score on each split, "
            "pass it to evaluate."
        )


def score_sets(predictions: Predictions, name: str, metric: Metric) -> FloatArray:
    check_replayable(metric)
    scores = predictions.score(metric)
    if scores.errors:
        error = next(iter(scores.errors.values()))
        warn(
            f"{metric.name} is missing for model {name!r} on "
            f"{counted(len(scores.errors), 'test set')}: {type(error).__name__}: {error}"
        )
    return scores.values
