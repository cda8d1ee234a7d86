"""Picking the best model, and correcting its score for having been picked."""

from dataclasses import dataclass, replace

import numpy as np

from dcv.core.arrays import BoolArray, FloatArray
from dcv.core.errors import counted
from dcv.results.contents import ResultContents
from dcv.results.inference.caveats import caveats, caveats_of
from dcv.results.inference.estimates import check_level
from dcv.results.inference.intervals import (
    IntervalMethod,
    OverPairs,
    OverSplits,
    complete_models,
    pooled_method,
    ranked,
    suitable_method,
)
from dcv.results.inference.pooled_rows import Bootstrap, PooledRows, Resamples, shown_progress
from dcv.results.summary import gaps
from dcv.scoring.metric import Metric


@dataclass(frozen=True)
class Best:
    """Holds the best model and its corrected score, as ``Result.best`` returns them.

    Attributes
    ----------
    model, metric : str
        The winner, and what it won on.
    score : float
        What to expect of it on new data: its score, corrected for having been picked.
    low, high : float
        The confidence interval of the summary, moved by the same correction.
    raw_score : float
        Its score in the summary, which is optimistic.
    method, note : str
        How the figures were made, and any reason to doubt them.
    """

    model: str
    metric: str
    score: float
    low: float
    high: float
    raw_score: float
    method: str
    note: str


def best(contents: ResultContents, metric: Metric, level: float) -> Best:
    check_level(level)
    with suitable_method(contents, metric) as method:
        models = [model for model in ranked(method) if method.scored(model).any()]
        if not models:
            raise ValueError(_why_no_winner(contents, metric))
        raw = method.interval(models[0], level).noting(*caveats_of(method, models[0]))
    rivals = complete_models(method) or models
    notes = [*gaps(method, models[0])[2], *raw.notes, *caveats(method)]
    if left_out := len(contents.records) - len(rivals):
        notes.append(f"{counted(left_out, 'model')} with missing scores could not win.")
    optimism, more_notes = _optimism(method, rivals)
    limits = metric.info.limits
    corrected = raw.moved_to(raw.value - optimism).within(*limits)
    return Best(
        models[0],
        metric.name,
        float(np.clip(corrected.value, *limits)),
        corrected.low,
        corrected.high,
        raw.value,
        f"BBC-CV; {raw.method}",
        " ".join([*notes, *more_notes]),
    )


def _optimism(method: IntervalMethod, rivals: list[str]) -> tuple[float, list[str]]:
    if len(rivals) == 1:
        return 0.0, []
    notes = []
    if isinstance(method, OverPairs):
        optimism = _over_pairs(method, rivals)
    elif isinstance(method, OverSplits) and method.metric.needs_model:
        if method.metric.lacks_code:
            notes.append("The store lacks the scorer's code, so splits were resampled, not rows.")
        optimism = _over_splits(method, rivals)
        if method.contents.splits.test_counts.max() > 1:
            notes.append(
                "This scorer takes the model, so splits were resampled, and as their test sets "
                "overlap the correction is too small. Name a metric or use make_scorer."
            )
    else:
        optimism = _over_units(method.contents, method.metric, rivals)
    if np.isnan(optimism):
        return optimism, ["The models share too few scores to correct for the choice among them."]
    return optimism, notes


def _over_units(contents: ResultContents, metric: Metric, rivals: list[str]) -> float:
    pool = PooledRows.of(
        replace(contents, records={model: contents.records[model] for model in rivals})
    )
    with shown_progress(contents, 2 * len(rivals)) as progress:
        method, bootstrap = pooled_method(pool, metric, progress), Bootstrap(pool, metric, progress)
        kept = _shared(method, rivals)
        whole = {model: method.score(model, kept) for model in rivals}
        if np.isnan(list(whole.values())).any():
            return np.nan
        counts = _drawn_then_left_out(bootstrap.resamples)
        scores = [bootstrap.scores(model, kept, whole[model], counts) for model in rivals]
    return _lost_by_picking(np.array(list(whole.values())), np.array(scores))


def _over_splits(method: OverSplits, rivals: list[str]) -> float:
    kept = _shared(method, rivals)
    if not kept.any():
        return np.nan
    scores = np.array([method.by_split(model)[kept] for model in rivals])
    resamples = Resamples(scores.shape[1])
    counts, bundles = _drawn_then_left_out(resamples), resamples.bundle_of
    totals = np.array([np.bincount(bundles, row) for row in scores])
    with np.errstate(invalid="ignore"):
        means = totals @ counts.T / (counts @ np.bincount(bundles))
    return _lost_by_picking(scores.mean(axis=1), means)


def _over_pairs(method: OverPairs, rivals: list[str]) -> float:
    kept, resamples = _shared(method, rivals), Resamples(method.pairs.n_units)
    counts, bundles = _drawn_then_left_out(resamples), resamples.bundle_of
    means = [
        method.pairs.resampled(method.by_split(m)[kept], kept, bundles, counts) for m in rivals
    ]
    return _lost_by_picking(np.array([method.score(m, kept) for m in rivals]), np.array(means))


def _shared(method: IntervalMethod, models: list[str]) -> BoolArray:
    return np.asarray(np.logical_and.reduce([method.scored(model) for model in models]))


def _drawn_then_left_out(resamples: Resamples) -> FloatArray:
    return np.vstack([resamples.counts, resamples.counts == 0])


def _lost_by_picking(whole: FloatArray, resampled: FloatArray) -> float:
    """Measure how far a resample's winner falls behind the overall one on the units left out.

    This is the bootstrap bias correction of Tsamardinos et al. (BBC-CV). Measuring against the
    overall winner on the same units cancels the noise of the draw, and the bias that a metric
    has on a smaller test set: a model that wins every resample keeps its score exactly.
    """
    drawn, left_out = np.split(resampled, 2, axis=1)
    is_defined = ~np.isnan(drawn + left_out).any(axis=0)
    if not is_defined.any():
        return np.nan
    drawn, left_out = drawn[:, is_defined], left_out[:, is_defined]
    picked = left_out[drawn.argmax(axis=0), np.arange(drawn.shape[1])]
    return max(0.0, float(np.mean(left_out[whole.argmax()] - picked)))


def _why_no_winner(contents: ResultContents, metric: Metric) -> str:
    failures = (f for record in contents.records.values() for f in record.failures)
    first = next((f for f in failures if f.metric in (None, metric.name)), None)
    cause = "See result.scores()." if first is None else f"The first failure: {first.message}"
    return f"No model has a score for {metric.name}, so there is no best one. {cause}"
