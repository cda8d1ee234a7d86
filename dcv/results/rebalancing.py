"""Decides when a metric needs the rebalanced round, fits it, and gives its predictions.

A pooled ranking metric is biased down when the training sets' class counts depend on what was left
out; ``core.rebalancing`` draws splits without that fault. A run fits them if its own metrics need
it. Otherwise they are fitted on first use, the only time that a question to a result costs fits.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import logit
from sklearn.exceptions import FitFailedWarning

from dcv.core.arrays import BoolArray, FloatArray, IntArray
from dcv.core.dataset import Target
from dcv.core.errors import counted, term, warn
from dcv.core.model import Model
from dcv.core.rebalancing import rebalance, shortfalls
from dcv.core.splits import Splits
from dcv.engine.record import Record
from dcv.engine.run import OnError, Round, Run
from dcv.fitting.job import Outputs
from dcv.results.contents import ResultContents
from dcv.results.inference.aggregation import pools_ranking_metric
from dcv.results.inference.structure import follows_time, groups_or_samples, overlaps
from dcv.scoring.metric import Metric

_AUC = Metric.of("roc_auc_ovr")

_LARGE_JOB = 1000  # splits, from which the second round is skipped if it would change nothing
_NEGLIGIBLE = 0.001  # of an AUC
_BELOW_CHANCE = 0.45


_POOLED_RANKING = (
    "This metric compares the predictions of different fits, since the test sets are too small "
    "to be scored one by one, and it is biased down. Prefer repeated folds."
)


class CannotRebalance(ValueError):
    """A ranking would be biased, and the fits that correct it cannot be made."""


def can_rebalance(contents: ResultContents) -> bool:
    """Tell whether each row has one class, and each split trains on all that it does not test."""
    splits = contents.splits
    is_whole = np.all(splits.train_sizes + splits.tests.sizes == splits.n_samples)
    return contents.target.is_single_label and bool(is_whole) and not overlaps(splits)


def needs_rebalancing(contents: ResultContents, metric: Metric) -> bool:
    """Tell whether a ranking metric is pooled over training sets with unequal class counts."""
    if contents.is_rebalanced or not (
        can_rebalance(contents) and pools_ranking_metric(contents, metric)
    ):
        return False
    return any(shortfalls(contents.splits, _classes_to_balance(contents.target)))


def rebalanced_splits(contents: ResultContents, metric: Metric) -> Splits | None:
    """Return the rebalanced splits if the metric needs them. They have the same test sets."""
    return draw_rebalanced(contents) if needs_rebalancing(contents, metric) else None


def draw_rebalanced(contents: ResultContents) -> Splits:
    """Return the rebalanced splits, leaving out whole groups where the splits do."""
    units = groups_or_samples(contents)
    return rebalance(contents.splits, _classes_to_balance(contents.target), units)


def _classes_to_balance(target: Target) -> IntArray:
    """Return each sample's class, or -1 if unlabelled: leaving that out makes no class rarer."""
    return np.where(target.is_labelled, target.codes, -1)


def pooled_ranking_caveat(contents: ResultContents, metric: Metric) -> str:
    """Return a note if a ranking metric is pooled and cannot be rebalanced, or else ""."""
    is_corrected = can_rebalance(contents) or contents.splits.is_rebalanced
    is_biased = (
        not is_corrected and pools_ranking_metric(contents, metric) and not follows_time(contents)
    )
    return _POOLED_RANKING * is_biased


def warn_of_pooled_ranking(contents: ResultContents, metric: Metric) -> None:
    if caveat := pooled_ranking_caveat(contents, metric):
        warn(caveat)


def rebalanced(contents: ResultContents) -> ResultContents:
    """Return the contents from which to draw a ROC curve, or to learn a calibration."""
    return for_metric(contents, _AUC) if contents.target.is_single_label else contents


def for_metric(contents: ResultContents, metric: Metric) -> ResultContents:
    """Return the contents with the rebalanced predictions if the metric needs those.

    Any that are lacking are fitted first. Raise ``CannotRebalance`` if that is impossible.
    """
    check_one_label(contents, metric)
    if not needs_rebalancing(contents, metric):
        return contents
    make_rebalanced(contents, lacking(contents))
    if all(record.rebalanced is None for record in contents.records.values()):
        return contents
    records = {
        name: _with_rebalanced_predictions(record) for name, record in contents.records.items()
    }
    return replace(contents, records=records, is_rebalanced=True)


def lacking(contents: ResultContents) -> list[str]:
    """List the models that need the rebalanced round, and do not have it."""
    return [
        name
        for name, record in contents.records.items()
        if record.rebalanced is None
        and record.done.any()
        and not _is_bias_negligible(contents, name)
    ]


def make_rebalanced(contents: ResultContents, names: Sequence[str]) -> None:
    """Fit the rebalanced round of these models, and keep it in their records."""
    known = {model.name for part in contents.all_inputs for model in part.workload.models}
    for name in (name for name in names if name not in known):
        record = contents.records[name]
        if record.rebalance is None:
            raise CannotRebalance(_why_no_rebalancing(name, record))
        record.rebalanced = record.rebalance()
    if own := [name for name in names if name in known]:
        _fit_rebalanced(contents.only(own))


def _fit_rebalanced(contents: ResultContents) -> None:
    """Open a run for the rebalanced round, or one for each part of a combined result."""
    for part in contents.all_inputs:
        part.check_unchanged()
        round = rebalanced_round(contents, part.workload.models, "record")
        with Run(part.for_further_fits(), part.options) as run:
            run.submit_where(round, [contents.records[model.name].done for model in round.models])
            run.complete()
        keep_rebalanced(round, contents)


def rebalanced_round(contents: ResultContents, models: Sequence[Model], on_error: OnError) -> Round:
    return Round(models, draw_rebalanced(contents), Outputs(responses=True), on_error)


def keep_rebalanced(round: Round, contents: ResultContents) -> None:
    """Attach a finished rebalanced round to the models' records, and warn of its failures."""
    for name, record in round.by_name.items():
        contents.records[name].rebalanced = record
    if n_failed := sum(len(record.failures) for record in round.records):
        warn(
            f"{counted(n_failed, 'rebalanced fit')} failed, which ranking metrics need. Those "
            f"leave out a further row of each class. See {term('result.failures')}.",
            FitFailedWarning,
        )


def _why_no_rebalancing(name: str, record: Record) -> str:
    cause = (
        "These test sets are too small to rank, and leaving rows out makes their class rarer in "
        f"training, so a pooled ranking by {name!r} would be biased down."
    )
    if record.stack_weights is not None:
        return f"{cause} Assess the stack on stratified folds, such as {term('cv=')}5."
    return (
        f"{cause} The fits that correct it need the data and the model, which this result lacks. "
        f"Repeat the run with roc_auc in {term('scoring=').strip()}; with the same store, only "
        "those fits are made."
    )


def check_one_label(contents: ResultContents, metric: Metric) -> None:
    """Refuse a ranking metric under leave-one-out of a small data set with several labels a row."""
    target, splits = contents.target, contents.splits
    is_small_job = splits.is_leave_one_out and splits.n_samples < _LARGE_JOB
    has_several = target.has_classes and not target.is_single_label
    if is_small_job and has_several and pools_ranking_metric(contents, metric):
        raise CannotRebalance(
            f"Under leave-one-out {metric.name} is biased down, and rows with several labels "
            "cannot be rebalanced. Evaluate on repeated folds, or on one label at a time."
        )


def _with_rebalanced_predictions(record: Record) -> Record:
    """Return a model's record with the rebalanced predictions in place of its own."""
    if (other := record.rebalanced) is None:
        return record
    swapped = copy.copy(record)
    swapped.origins, swapped.responses, swapped.scores = other.origins, other.responses, {}
    waiting = set(record.splits.numbers[~other.is_run].tolist())
    unfitted = [f for f in record.failures if f.split in waiting and f.loses_split]
    swapped.failures = unfitted + other.failures
    return swapped


def _is_bias_negligible(contents: ResultContents, name: str) -> bool:
    """Tell whether a job is large, and rebalancing would hardly move this model's AUC."""
    if len(contents.splits) < _LARGE_JOB:
        return False
    predictions = contents.predictions(name)
    codes = contents.target.codes
    sizes = np.bincount(codes[contents.target.is_labelled])
    tested, left_out = codes[predictions.tests.values], contents.splits.tests.sizes.max()
    if predictions.output_shape or sizes.min() <= left_out:
        return False
    # Leaving out m of a class's n rows lowers its log odds by about log(n / (n - m)).
    shifts = -np.log1p(-left_out / sizes) - np.log1p(-left_out / (sizes.sum() - sizes))
    for method in predictions.responses.keys() & {"predict_proba", "decision_function"}:
        scores = predictions.responses[method].reshape(len(tested), -1).astype(np.float64)
        scores = logit(scores) if method == "predict_proba" else scores
        columns = [(1, scores[:, -1])] if len(sizes) == 2 else enumerate(scores.T)
        is_by_class = len(sizes) in (2, scores.shape[1])
        if not (is_by_class and all(_is_auc_stable(s, tested == c, shifts[c]) for c, s in columns)):
            return False
    return True


def _is_auc_stable(log_odds: FloatArray, is_positive: BoolArray, shift: float) -> bool:
    """Tell whether raising the positives' log odds by up to ``2 · shift`` barely changes the AUC.

    An AUC below chance fails too: it marks a model whose answer flips with the majority class.
    """
    positives, negatives = np.sort(log_odds[is_positive]), np.sort(log_odds[~is_positive])
    if not (len(positives) and len(negatives)):
        return False
    below = np.searchsorted(negatives, positives).mean()
    not_above, near = (
        np.searchsorted(negatives, positives + by, "right").mean() for by in (0, 2 * shift)
    )
    auc = (below + not_above) / 2 / len(negatives)
    at_stake = (near - not_above) / 2 / len(negatives)
    return bool(at_stake < _NEGLIGIBLE and auc > _BELOW_CHANCE)
