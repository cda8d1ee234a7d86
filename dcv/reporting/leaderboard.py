"""The top of the report: which model to choose, and all the models in order."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from dcv.core.errors import counted
from dcv.core.notes import Code
from dcv.reporting import charts
from dcv.reporting.blocks import PageBlock, TableColumn, Text, aside, caution, long_table, picture
from dcv.reporting.charts.models import stacks
from dcv.reporting.view import ResultView
from dcv.reporting.wording import MISSING, duration, listed, number_format, shortened
from dcv.results.inference.bootstrap import Bootstrap
from dcv.results.inference.intervals import suitable_method
from dcv.results.selection import best
from dcv.results.summary import grouped_notes
from dcv.results.tables import pilot_table
from dcv.scoring.metric import Metric

# The most predictions, over all the models, that a bootstrap scores in a second or two.
_QUICK_BY_SUMS, _QUICK_BY_RANKS = 10_000_000, 50_000
# The same for models × bundles × columns of ``Sums``. A model's fixed cost is that of 50 columns.
_QUICK_TO_RESAMPLE, _SUMS_TO_START = 3_000_000, 50


def verdict(view: ResultView) -> list[PageBlock]:
    """State the best model, its close rivals, and anything that went wrong."""
    metric = shortened(view.metric.name, 60)
    if not view.can_score(view.metric):
        return [Text(f"The models cannot be ranked by {metric}.", "lead"), *_alerts(view)]
    scored = view.summary.dropna(subset="score")
    if scored.empty:
        return [Text(f"No model has a score for {metric}.", "lead"), *_alerts(view)]
    first, format_score = scored.iloc[0], score_format(scored)
    name, score = shortened(first.name, 120), format_score(first["score"])
    lead = f"{name} has the best {metric}: {score}"
    if len(scored) == 1:
        lead = f"{name} scores {score} in {metric}"
    if not np.isnan(first["low"]):
        lead += f" (95% interval {format_score(first['low'])} to {format_score(first['high'])})"
    blocks: list[PageBlock] = [Text(f"{lead}.", "lead")]
    if len(scored) > 1:
        blocks.append(Text(f"{_rivals(scored)} {_correction(view, scored)}"))
    if higher := list(
        scored.index[scored["splits"].lt(first["splits"]) & scored["score"].gt(first["score"])]
    ):
        blocks.append(Text(f"Higher, but on fewer splits and so ranked lower: {listed(higher)}."))
    return [*blocks, *_alerts(view)]


def _rivals(scored: pd.DataFrame) -> str:
    """Say which models cannot be told apart from the best. ``scored`` has rows of the summary."""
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


def _correction(view: ResultView, scored: pd.DataFrame) -> str:
    """Say what ``best`` expects of the winner on new data or, if that is slow, to call it."""
    picked = f"Being picked from {len(scored):,} flatters its score"
    if not _is_quick_to_correct(view, scored.index[0]):
        return f"{picked}; result.best() corrects for that."
    corrected = best(view.contents, view.metric, view.level)
    if np.isnan(corrected.score):
        return f"{picked}, by an amount that these results cannot tell."
    format_score = score_format(scored)
    if format_score(corrected.score) == format_score(corrected.raw_score):
        return "Correcting for having picked the winner leaves its score as it is."
    return f"{picked}: on new data, expect about {format_score(corrected.score)}."


def _is_quick_to_correct(view: ResultView, model: str) -> bool:
    """Tell whether the bootstrap of ``best`` would take only a second or two."""
    contents, metric = view.contents, view.metric
    size = len(contents.records) * len(contents.splits.tests.values)
    if metric.needs_model or contents.target.y is None:
        is_partition = contents.splits.test_counts.max() <= 1
        return bool(metric.needs_model and not metric.lacks_code and is_partition)
    if metric.info.ranks_rows:
        return (
            size <= _QUICK_BY_RANKS
            and metric.info.area is not None
            and len(contents.target.classes) == 2
        )
    if size * contents.target.values[:1].size > _QUICK_BY_SUMS:
        return False
    sums = contents.predictions(model).sums(metric)
    n_bundles = len(contents.records) * Bootstrap(contents.splits.n_samples).n_bundles
    if sums is None or n_bundles * (sums.terms.shape[1] + _SUMS_TO_START) > _QUICK_TO_RESAMPLE:
        return False
    # Where the sums give no number, as for R² on a constant output, every resample is rescored.
    with np.errstate(all="ignore"):
        return bool(np.isfinite(sums.score(np.reshape(sums.terms.mean(axis=0), (1, -1)))).all())


def _alerts(view: ResultView) -> list[PageBlock]:
    """Warn of whatever makes the run incomplete: a pilot, failures, or fits not yet made."""
    contents, alerts = view.contents, []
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
    if unscored := sum(f.kind == "scoring" for record in records for f in record.failures):
        alerts.append(f"{counted(unscored, 'score')} could not be computed; see Failures below.")
    if waiting := sum(int(np.sum(~record.done)) for record in records) - failed:
        alerts.append(f"The run is unfinished: {waiting:,} of {n_fits} have not been made.")
    if any(contents.records[name].note.has(Code.MERGED_SPLITS) for name in stacks(view)):
        alerts.append(
            f"To assess the stack, the run's splits were merged into {len(contents.splits)} folds. "
            "Every figure on this page is from those, and can differ from the run's own."
        )
    return [caution(alert) for alert in alerts]


_SHOWN, _MOST_MODELS = 20, 1000
_MOST_OTHER_METRICS = 6
_MOST_NOTES = 12


def models(view: ResultView) -> list[PageBlock]:
    """Give the plot and the table of the summary, with its notes."""
    if reason := view.why_no_score(view.metric):
        return [caution(reason)]
    table = view.summary
    if table["score"].isna().all():
        return _notes(table)
    how = f"Intervals: {'; '.join(table.dropna(subset='score')['method'].unique())}."
    if len(table) > 1:
        how += " Differences are paired, and their p-values allow for the number of models."
    return [
        picture(charts.summary, view),
        *long_table(_columns(view), _SHOWN, _MOST_MODELS, "models"),
        aside(how),
        *_notes(table),
    ]


def score_format(summary: pd.DataFrame) -> Callable[[float], str]:
    """Return a format with as many digits as the best model's interval warrants."""
    first = summary.iloc[0]
    half_width = (first["high"] - first["low"]) / 2
    return number_format(np.fmax(abs(first["score"]), half_width), half_width)


def _columns(view: ResultView) -> list[TableColumn]:
    table, format_score = view.summary, score_format(view.summary)
    rows = list(table.itertuples())
    intervals = [
        MISSING if np.isnan(row.low) else f"{format_score(row.low)} to {format_score(row.high)}"
        for row in rows
    ]
    columns = [
        TableColumn("#", range(1, len(table) + 1)),
        TableColumn("Model", list(table.index), is_numeric=False),
        TableColumn(view.metric.name, [format_score(row.score) for row in rows]),
        TableColumn("95% interval", intervals),
    ]
    if len(table) > 1:
        columns += [
            TableColumn("Difference", ["", *(format_score(row.difference) for row in rows[1:])]),
            TableColumn("p", ["", *(_p_value(row.p_value) for row in rows[1:])]),
            TableColumn(
                "Against the best", ["best", *map(_against_best, rows[1:])], is_numeric=False
            ),
        ]
    others = [metric for metric in view.contents.metrics[1:] if view.can_score(metric)]
    columns += [_other_metric(view, metric) for metric in others[:_MOST_OTHER_METRICS]]
    total = len(view.contents.splits)
    if (table["splits"] < total).any():
        columns.append(TableColumn("Splits", [f"{row.splits:,} of {total:,}" for row in rows]))
    return columns


def _other_metric(view: ResultView, metric: Metric) -> TableColumn:
    """List the scores that a summary by this metric would give."""
    with suitable_method(view.contents, metric) as method:
        scores = [method.score(name, method.scored(name)) for name in view.summary.index]
    return TableColumn(metric.name, list(map(number_format(scores[0]), scores)))


def _p_value(p: float) -> str:
    if np.isnan(p):
        return MISSING
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def _against_best(row: pd.Series) -> str:
    if np.isnan(row.p_value):
        return "no score" if np.isnan(row.score) else "unknown"
    if not row.distinguishable:
        return "within the noise"
    return "worse" if row.difference < 0 else "better, where scored"


def _notes(table: pd.DataFrame) -> list[PageBlock]:
    general, others = grouped_notes(table["note"])
    own = [f"{listed(names)}: {note}" for note, names in others.items()]
    if len(own) > _MOST_NOTES:
        own[_MOST_NOTES:] = [f"result.summary() has {len(own) - _MOST_NOTES:,} more notes."]
    return [caution(note) for note in [general, *own] if note]
