"""Picking the best model, and correcting its score for having been picked."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from dcv.core.arrays import BoolArray, FloatArray
from dcv.core.docstrings import with_shared_text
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
@with_shared_text
class Best:
    """Hold the best model and its corrected score, as ``Result.best`` returns them.

    Attributes
    ----------
    model : str
        The winner's name.
    metric : str
        The name of the metric that it won on.
    score : float
        What to expect of it on new data: its score, corrected for having been picked.
    low, high : float
        The confidence interval of the summary, moved by the same correction.
    raw_score : float
        Its score in the summary, which is optimistic.
    method : str
        How the figures were made.
    note : str
        Any reason to doubt them.

    Examples
    --------
    {regression_result}
    >>> best = result.best()
    >>> print(f"{best.model}: {best.metric} from {best.low:.2f} to {best.high:.2f}")
    ridge: r2 from 0.38 to 0.58
    """

    model: str
    metric: str
    score: float
    low: float
    high: float
    raw_score: float
    method: str
    note: str


@dataclass(frozen=True)
class _Rivals:
    finished: list[str]
    """The winner comes first."""
    dropped: list[str]


def best(contents: ResultContents, metric: Metric, level: float) -> Best:
    check_level(level)
    with suitable_method(contents, metric) as method:
        models = [model for model in ranked(method) if method.scored(model).any()]
        if not models:
            raise ValueError(_why_no_winner(contents, metric))
        raw = method.interval(models[0], level).noting(*caveats_of(method, models[0]))
    complete = complete_models(method) or models
    dropped = [m for m in models if contents.records[m].is_dropped and m not in complete]
    rivals = _Rivals([model for model in models if model in complete], dropped)
    notes = [*gaps(method, models[0])[2], *raw.notes, *caveats(method)]
    if dropped:
        notes.append(f"It allows for {counted(len(dropped), 'model')} dropped from the race.")
    if left_out := len(contents.records) - len(complete) - len(dropped):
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


def _optimism(method: IntervalMethod, rivals: _Rivals) -> tuple[float, list[str]]:
    if len(rivals.finished) + len(rivals.dropped) == 1:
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


def _over_units(contents: ResultContents, metric: Metric, rivals: _Rivals) -> float:
    names = [*rivals.finished, *rivals.dropped]
    pool = PooledRows.of(
        replace(contents, records={name: contents.records[name] for name in names})
    )
    with shown_progress(contents, 2 * len(names)) as progress:
        method, bootstrap = pooled_method(pool, metric, progress), Bootstrap(pool, metric, progress)
        counts = _drawn_then_left_out(bootstrap.resamples)

        def scores(model: str, kept: BoolArray) -> FloatArray:
            if np.isnan(whole := method.score(model, kept)):
                return np.full(1 + len(counts), np.nan)
            return np.append(whole, bootstrap.scores(model, kept, whole, counts))

        return _lost_by_picking(_scores_of(rivals, method, scores))


def _over_splits(method: OverSplits, rivals: _Rivals) -> float:
    shared = _shared(method, rivals.finished)
    if not shared.any():
        return np.nan
    resamples = Resamples(int(shared.sum()))
    counts = np.vstack([np.ones(resamples.n_bundles), _drawn_then_left_out(resamples)])

    def scores(model: str, kept: BoolArray) -> FloatArray:
        totals, sizes = (
            np.bincount(resamples.bundle_of, np.where(kept, values, 0)[shared])
            for values in (method.by_split(model), 1)
        )
        with np.errstate(invalid="ignore"):
            return np.asarray(counts @ totals / (counts @ sizes))

    return _lost_by_picking(_scores_of(rivals, method, scores))


def _scores_of(
    rivals: _Rivals, method: IntervalMethod, scores: Callable[[str, BoolArray], FloatArray]
) -> FloatArray:
    """Return a row for each model: its score, and then its score in each resample.

    A dropped model has only its gap to the winner on the splits that it ran. That gap stands in
    for the whole, and its noise is scaled down to what the full set of splits would have had.
    """
    shared = _shared(method, rivals.finished)
    rows = [scores(model, shared) for model in rivals.finished]
    winner_on = cache(lambda mask: scores(rivals.finished[0], np.frombuffer(mask, bool)))
    for model in rivals.dropped:
        kept = shared & method.scored(model)
        gaps = scores(model, kept) - winner_on(kept.tobytes())
        if gaps[0] < 0:
            noise = np.nan_to_num(gaps - gaps[0]) * np.sqrt(kept.sum() / shared.sum())
            rows.append(rows[0] + gaps[0] + noise)
    return np.array(rows)


def _over_pairs(method: OverPairs, rivals: _Rivals) -> float:
    resamples = Resamples(method.pairs.n_units)
    counts = np.vstack([np.ones(resamples.n_bundles), _drawn_then_left_out(resamples)])

    def scores(model: str, kept: BoolArray) -> FloatArray:
        by_split = method.by_split(model)[kept]
        return method.pairs.resampled(by_split, kept, resamples.bundle_of, counts)

    return _lost_by_picking(_scores_of(rivals, method, scores))


def _shared(method: IntervalMethod, models: list[str]) -> BoolArray:
    return np.asarray(np.logical_and.reduce([method.scored(model) for model in models]))


def _drawn_then_left_out(resamples: Resamples) -> FloatArray:
    return np.vstack([resamples.counts, resamples.counts == 0])


def _lost_by_picking(scores: FloatArray) -> float:
    """Measure how far a resample's winner falls behind the overall one on the units left out.

    This is the bootstrap bias correction of Tsamardinos et al. (BBC-CV). Measuring against the
    overall winner on the same units cancels the noise of the draw, and the bias that a metric
    has on a smaller test set: a model that wins every resample keeps its score exactly.
    """
    whole, (drawn, left_out) = scores[:, 0], np.split(scores[:, 1:], 2, axis=1)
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
