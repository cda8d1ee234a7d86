"""What the reader should take away, at the top of the page."""

import numpy as np
import pandas as pd

from dcv.core.errors import counted
from dcv.reporting.blocks import Block, Text, caution
from dcv.reporting.charts.stacks import stacks
from dcv.reporting.sections.models import score_format
from dcv.reporting.subject import Subject
from dcv.reporting.wording import duration, listed, shortened
from dcv.results.inference.bootstrap import Resamples
from dcv.results.selection import best
from dcv.results.tables import pilot_table
from dcv.scoring.formulas import ranks_rows
from dcv.scoring.sums import as_sums

# Predictions, over all the models, that a bootstrap gets through in a second or two.
_QUICK_BY_SUMS, _QUICK_BY_RANKS = 10_000_000, 50_000
# Likewise, models × bundles × sums; each model costs about as much as 50 sums before its first.
_QUICK_TO_RESAMPLE, _SUMS_TO_START = 3_000_000, 50


def verdict(subject: Subject) -> list[Block]:
    metric = shortened(subject.metric.name, 60)
    if not subject.can_score(subject.metric):
        return [Text(f"The models cannot be ranked by {metric}.", "lead"), *_alerts(subject)]
    scored = subject.summary.dropna(subset="score")
    if scored.empty:
        return [Text(f"No model has a score for {metric}.", "lead"), *_alerts(subject)]
    first, written = scored.iloc[0], score_format(scored)
    name, score = shortened(first.name, 120), written(first["score"])
    lead = f"{name} has the best {metric}: {score}"
    if len(scored) == 1:
        lead = f"{name} scores {score} in {metric}"
    if not np.isnan(first["low"]):
        lead += f" (95% interval {written(first['low'])} to {written(first['high'])})"
    blocks: list[Block] = [Text(f"{lead}.", "lead")]
    if len(scored) > 1:
        blocks.append(Text(f"{_rivals(scored)} {_correction(subject, scored)}"))
    if higher := list(
        scored.index[scored["splits"].lt(first["splits"]) & scored["score"].gt(first["score"])]
    ):
        blocks.append(Text(f"Higher, but on fewer splits and so ranked lower: {listed(higher)}."))
    return [*blocks, *_alerts(subject)]


def _rivals(scored: pd.DataFrame) -> str:
    others = scored.iloc[1:]
    is_tested = others["p_value"].notna()
    if close := list(others.index[is_tested & ~others["distinguishable"]]):
        text = f"The evidence does not separate it from {listed(close)}."
        if (others.loc[close, "high"] < scored["low"].iloc[0]).any():
            text += " With so many comparisons, even wide gaps need more splits to be confirmed."
        return text
    if is_tested.all() and (others["difference"] < 0).all():
        return "It is clearly ahead of every other model with a score."
    return "The table below says how far the others can be compared with it."


def _correction(subject: Subject, scored: pd.DataFrame) -> str:
    picked = f"Being picked from {len(scored):,} flatters its score"
    if not _is_quick_to_correct(subject, scored.index[0]):
        return f"{picked}; result.best() corrects for that."
    corrected = best(subject.contents, subject.metric, subject.level)
    if np.isnan(corrected.score):
        return f"{picked}, by an amount that these results cannot tell."
    written = score_format(scored)
    if written(corrected.score) == written(corrected.raw_score):
        return "Correcting for having picked the winner leaves its score as it is."
    return f"{picked}: on new data, expect about {written(corrected.score)}."


def _is_quick_to_correct(subject: Subject, model: str) -> bool:
    contents, metric = subject.contents, subject.metric
    size = len(contents.records) * len(contents.splits.tests.values)
    if metric.needs_model or contents.target.y is None:
        is_partition = contents.splits.test_counts.max() <= 1
        return bool(metric.needs_model and not metric.lacks_code and is_partition)
    if ranks_rows(metric.standard):
        return size <= _QUICK_BY_RANKS and metric.standard in ("roc_auc", "average_precision")
    if size * contents.target.values[:1].size > _QUICK_BY_SUMS:
        return False
    sums = as_sums(contents.predictions(model), metric)
    n_bundles = len(contents.records) * Resamples(contents.splits.n_samples).n_bundles
    if sums is None or n_bundles * (sums.terms.shape[1] + _SUMS_TO_START) > _QUICK_TO_RESAMPLE:
        return False
    # Where the sums give no number, as for R² on a constant output, every resample is rescored.
    with np.errstate(all="ignore"):
        return bool(np.isfinite(sums.score(np.reshape(sums.terms.mean(axis=0), (1, -1)))).all())


def _alerts(subject: Subject) -> list[Block]:
    contents, alerts = subject.contents, []
    records = contents.records.values()
    n_fits = counted(len(records) * len(contents.splits), "fit")
    if contents.pilot_of is not None:
        seconds = pilot_table(contents)["core_hours"].sum() * 3600
        alerts.append(
            f"This is a pilot, on {len(contents.splits):,} of {contents.pilot_of:,} splits. "
            f"The whole job would take about {duration(seconds)} on one core."
        )
    if failed := sum(record.n_failed for record in records):
        alerts.append(f"{failed:,} of {n_fits} failed; see Failures below.")
    if unscored := sum(len(record.failures) for record in records) - failed:
        alerts.append(f"{counted(unscored, 'score')} could not be computed; see Failures below.")
    if waiting := sum(int(np.sum(~record.done)) for record in records) - failed:
        alerts.append(f"The run is unfinished: {waiting:,} of {n_fits} have not been made.")
    if any("too many pairs" in contents.records[name].note for name in stacks(subject)):
        alerts.append(
            f"To assess the stack, the run's splits were merged into {len(contents.splits)} folds. "
            "Every figure on this page is from those, and can differ from the run's own."
        )
    return [caution(alert) for alert in alerts]
