"""Picks the best model, and corrects its score for having been picked.

The best of many noisy scores is optimistic. Bootstrap bias correction (BBC-CV; Tsamardinos et al.,
2018) repeats the choice on resamples of the out-of-fold predictions, and scores each resample's
winner on the units that are *out of bag*: those that the resample missed. It needs no fit, and
allows only for the models in the result.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from dcv.core.arrays import BoolArray, FloatArray
from dcv.core.docstrings import with_shared_text
from dcv.core.errors import counted
from dcv.execution.progress import Progress
from dcv.results.contents import ResultContents
from dcv.results.inference.bootstrap import Bootstrap, shown_progress
from dcv.results.inference.caveats import general_caveats, model_caveats
from dcv.results.inference.estimates import beyond_rounding, check_level
from dcv.results.inference.intervals import (
    CorrectedT,
    DeLong,
    IntervalMethod,
    pooled_method,
    suitable_method,
)
from dcv.results.inference.ranking import contenders, ranked
from dcv.results.summary import missing_splits
from dcv.scoring.metric import Metric

_MOST_SPREAD = 2  # the ratio of a rival's deviations to the winner's

Deviations = Callable[[str, BoolArray], FloatArray]
"""Takes a model and a mask of items, and returns its score on each resample less that on all.

The shape is (2, n_resamples): in the bag, and out of it.
"""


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


def best(contents: ResultContents, metric: Metric, level: float) -> Best:
    """Return the first model of the summary, with its score and interval less the optimism."""
    check_level(level)
    with suitable_method(contents, metric) as method:
        models = [model for model in ranked(method) if method.scored(model).any()]
        if not models:
            raise ValueError(_why_no_winner(contents, metric))
        winner, *others = models
        raw = method.interval(winner, level).with_notes(*model_caveats(method, winner))
    dropped = [model for model in others if contents.records[model].is_dropped]
    can_win = {*(contenders(method) or models), *dropped}
    rivals = [model for model in others if model in can_win]
    notes = [*missing_splits(method, winner)[2], *raw.notes, *general_caveats(method)]
    if dropped:
        notes.append(f"It allows for {counted(len(dropped), 'model')} dropped from the race.")
    if left_out := len(contents.records) - 1 - len(rivals):
        notes.append(f"{counted(left_out, 'model')} with missing scores could not win.")
    if rivals and metric.info.ideal is not None:
        rivals = []
        notes.append(f"It is the nearest to {metric.info.ideal}; its score is not corrected.")
    optimism = _optimism(method, winner, rivals) if rivals else 0.0
    if np.isnan(optimism):
        notes.append("The models share too few scores to correct for the choice among them.")
    elif rivals and metric.lacks_code:
        notes.append("The store lacks the scorer's code, so splits were resampled, not rows.")
    limits = metric.info.limits
    corrected = raw.shifted_to(raw.value - optimism).clipped(*limits)
    return Best(
        winner,
        metric.name,
        float(np.clip(corrected.value, *limits)),
        corrected.low,
        corrected.high,
        raw.value,
        f"BBC-CV; {raw.method}",
        " ".join(notes),
    )


def simplest_good(
    contents: ResultContents, metric: Metric, level: float, names: Sequence[str]
) -> Best:
    """Return the first of these models that is within one standard error of the best, or else it.

    This is the rule of Breiman et al. (1984), with the error of the paired difference.
    """
    if isinstance(names, str) or not (names := [contents.name_of(name) for name in names]):
        raise ValueError("simplest must be a list of the models' names, from simple to complex.")
    metric.check_higher_is_better("say which models are as good as the best")
    winner = best(contents, metric, level)
    with suitable_method(contents, metric) as method:
        can_win = contenders(method)
        gaps = ((n, method.difference(winner.model, n, level)) for n in names if n in can_win)
        name = next((n for n, gap in gaps if gap.value <= (gap.se.value if gap.se else 0)), None)
        if name in (None, winner.model):
            return winner
        raw = method.interval(name, level).with_notes(*model_caveats(method, name))
    # It was picked too, and cannot be expected to beat the winner's corrected score.
    found = raw.shifted_to(float(np.fmin(raw.value, winner.score))).clipped(*metric.info.limits)
    notes = [*missing_splits(method, name)[2], *raw.notes, *general_caveats(method)]
    note = " ".join([f"It is within one standard error of the best, {winner.model!r}.", *notes])
    how = f"one-standard-error rule; {raw.method}"
    return Best(name, metric.name, found.value, found.low, found.high, raw.value, how, note)


def _optimism(method: IntervalMethod, winner: str, rivals: list[str]) -> float:
    """Return the mean out-of-bag score of the overall winner less that of a resample's winner.

    Plain BBC-CV reports the second score itself. The difference on the same units cancels the noise
    of the draw, and the bias that a metric has on a smaller test set. So a model that wins every
    resample keeps its score exactly.
    """
    with shown_progress(method.contents, 2 * (1 + len(rivals))) as progress:
        scores = _resampled(method, winner, rivals, _deviations_for(method, progress))
    is_defined = ~np.isnan(scores).any(axis=(0, 1))
    if not is_defined.any():
        return np.nan
    in_bag, out_of_bag = scores[:, :, is_defined].swapaxes(0, 1)
    picked = out_of_bag[in_bag.argmax(axis=0), np.arange(in_bag.shape[1])]
    return max(0.0, float(np.mean(out_of_bag[0] - picked)))


def _resampled(
    method: IntervalMethod, winner: str, rivals: list[str], deviations: Deviations
) -> FloatArray:
    """Return the resampled scores less the winner's own, shape (n_models, 2, n_resamples).

    The winner comes first. A rival trails it as in the summary, on the splits that the two share.
    If those are only some, the noise of that gap is scaled to what all would have had.
    """
    of_winner = cache(lambda mask: deviations(winner, np.frombuffer(mask, bool)))
    everywhere = method.scored(winner)
    rows = [of_winner(everywhere.tobytes())]
    for rival in rivals:
        shared = everywhere & method.scored(rival)
        score = method.score(winner, shared)
        gap = method.score(rival, shared) - score
        if np.isnan(gap) or beyond_rounding(gap, score) > 0:
            continue  # it ranks lower for its missing splits, and not for its score
        ours, theirs = of_winner(shared.tobytes()), deviations(rival, shared)
        if np.isinf(method.metric.info.limits).any():
            theirs = _capped(ours, theirs)
        noise, share = theirs - ours, shared.sum() / everywhere.sum()
        rows.append(rows[0] + gap + (noise if share == 1 else np.nan_to_num(noise) * share**0.5))
    # Rounded, so that a tie goes to the better model and not to the order of summation.
    unit = 1e-10 * np.abs(np.nan_to_num(rows[0])).max() or 1e-15
    return np.asarray(np.round(np.array(rows) / unit) * unit)


def _capped(winner: FloatArray, rival: FloatArray) -> FloatArray:
    """Shrink a rival's deviations to at most twice the norm of the winner's.

    A rival with one huge error wins the resamples that miss that row, and is then scored on it.
    That says nothing of the winner, whose optimism can only come from its own noise.
    """
    ours, theirs = (np.linalg.norm(np.nan_to_num(drawn)) for drawn, _ in (winner, rival))
    most = _MOST_SPREAD * ours
    return np.asarray(rival * (most / theirs)) if theirs > most else rival


def _deviations_for(method: IntervalMethod, progress: Progress) -> Deviations:
    """Resample the units or, if the scorer takes the model and cannot rescore them, the splits."""
    if isinstance(method, DeLong):
        return _over_pairs(method)
    if isinstance(method, CorrectedT) and method.metric.needs_model:
        return _over_splits(method)
    return _over_units(method, progress)


def _over_units(method: IntervalMethod, progress: Progress) -> Deviations:
    pooled = pooled_method(method.pool, method.metric)
    pool, metric = pooled.pool, pooled.metric
    bootstrap = Bootstrap(pool.n_units, out_of_bag=True, progress=progress)

    def deviations(model: str, kept: BoolArray) -> FloatArray:
        entries = method.entries(kept)
        if np.isnan(observed := pooled.score(model, entries)):
            return np.full((2, bootstrap.n_resamples), np.nan)
        predictions = pool.predictions(model, metric, entries)
        scores = bootstrap.scores(predictions, metric, pool.units[entries], observed)
        return (scores - observed).reshape(2, -1)

    return deviations


def _over_splits(method: CorrectedT) -> Deviations:
    splits = method.contents.splits
    bootstrap = Bootstrap(len(splits), out_of_bag=True)
    # Splits that test each sample r times tell no more than 1/r as many independent ones would.
    overlap = np.sqrt(len(splits.tests.values) / np.count_nonzero(splits.test_counts))

    def deviations(model: str, kept: BoolArray) -> FloatArray:
        centred = method.by_split(model) - method.score(model, kept)
        return np.asarray(overlap * bootstrap.means(centred, kept)).reshape(2, -1)

    return deviations


def _over_pairs(method: DeLong) -> Deviations:
    pairs = method.pairs
    bootstrap = Bootstrap(pairs.n_units, out_of_bag=True)

    def deviations(model: str, kept: BoolArray) -> FloatArray:
        centred = method.by_split(model)[kept] - method.score(model, kept)
        means = bootstrap.means_of_pairs(centred, pairs.weights[kept], pairs.units[:, kept])
        return means.reshape(2, -1)

    return deviations


def _why_no_winner(contents: ResultContents, metric: Metric) -> str:
    failures = (f for record in contents.records.values() for f in record.failures)
    first = next((f for f in failures if f.loses_split or f.metric == metric.name), None)
    cause = "See result.scores()." if first is None else f"The first failure: {first.message}"
    return f"No model has a score for {metric.name}, so there is no best one. {cause}"
