"""Prints a result: quickly, without warnings or fits, and no wider than a terminal.

Notebooks and debuggers call ``repr`` unasked. So this shows the summary only where that is cheap,
and otherwise the scores alone, or just a pointer to ``summary()``.
"""

import textwrap
from dataclasses import replace
from html import escape

from dcv.core.errors import counted
from dcv.core.optional_pandas import pd
from dcv.fitting.warning_log import catching
from dcv.results.contents import ResultContents
from dcv.results.inference.aggregation import must_pool
from dcv.results.inference.caveats import general_caveats
from dcv.results.inference.intervals import suitable_method
from dcv.results.inference.ranking import ranked
from dcv.results.summary import grouped_notes, missing_splits, summary_table
from dcv.results.tables import pilot_table

_WIDTH = 100
_NAME_WIDTH = 34
_MOST_MODELS = 20
_MOST_POOLED_PREDICTIONS = 2_000_000


def as_text(contents: ResultContents) -> str:
    table, footnotes = _overview(contents)
    lines = textwrap.wrap(_heading(contents), _WIDTH)
    if table is not None:
        lines.append(table.rename(index=_shortened).to_string())
    lines += [textwrap.fill(footnote, _WIDTH, subsequent_indent="  ") for footnote in footnotes]
    return "\n".join(lines)


def as_html(contents: ResultContents) -> str:
    table, footnotes = _overview(contents)
    heading, *rest = (f"<p>{escape(text)}</p>" for text in [_heading(contents), *footnotes])
    return "".join([heading, "" if table is None else table.to_html(), *rest])


def _heading(contents: ResultContents) -> str:
    return _of_pilot(contents) + (
        f"{counted(len(contents.records), 'model')}, {counted(len(contents.splits), 'split')} of "
        f"{counted(contents.splits.n_samples, 'sample')}, scored by {contents.metrics[0].name}"
    )


def _of_pilot(contents: ResultContents) -> str:
    """Return the start of the heading for a pilot, with the projected cost, or else ""."""
    if contents.pilot_of is None:
        return ""
    table = pilot_table(contents)
    hours, is_bound = table["core_hours"].sum(min_count=1), table["upper_bound"].any()
    figure = f"{hours:,.0f}" if hours >= 100 else f"{hours:.2g}"
    cost = f"{'at most' if is_bound else 'about'} {figure} core-hours"
    return f"PILOT of a job of {counted(contents.pilot_of, 'split')}, {cost}. Ran "


def _overview(contents: ResultContents) -> tuple[pd.DataFrame | None, list[str]]:
    """Return the table to print, if there is one, and the lines to put below it."""
    try:
        with catching():
            table, footnotes = _quick_summary(replace(contents, inputs=None, parts=()))
    except Exception as error:  # debuggers and notebooks call repr unasked
        return None, [f"summary() fails with {type(error).__name__}: {error}"]
    if table is None:
        return None, footnotes
    shown = table.head(_MOST_MODELS)
    if len(table) > len(shown):
        footnotes.insert(0, f"And {len(table) - len(shown):,} more: see summary().")
    if others := ", ".join(metric.name for metric in contents.metrics[1:]):
        footnotes.append(f"Also scored by {others}: name one in summary().")
    return _formatted(shown), footnotes + _notes(shown["note"])


def _quick_summary(contents: ResultContents) -> tuple[pd.DataFrame | None, list[str]]:
    metric = contents.metrics[0]
    if must_pool(contents, metric):
        if len(contents.records) * len(contents.splits.tests.values) > _MOST_POOLED_PREDICTIONS:
            return None, ["summary() gives the pooled scores and their intervals."]
        if not (metric.info.is_mean_of_rows and _has_formulas(contents)):
            return _scores_alone(contents), ["Pooled scores; summary() adds bootstrap intervals."]
    table = summary_table(contents, metric, 0.95)
    return table, [f"95% intervals: {'; '.join(table['method'].unique())}."]


def _has_formulas(contents: ResultContents) -> bool:
    return contents.target.is_single_label or contents.target.task == "regression"


def _scores_alone(contents: ResultContents) -> pd.DataFrame:
    """Rank the models by their pooled scores, without the bootstrap that intervals would need."""
    with suitable_method(contents, contents.metrics[0]) as method:
        models, rows, shared = ranked(method), [], general_caveats(method)
        for model in models:
            _, failed, notes = missing_splits(method, model)
            score = method.score(model, method.scored(model))
            rows.append({"score": score, "failed": failed, "note": notes + shared})
    return pd.DataFrame(rows, pd.Index(models, name="model"))


def _formatted(table: pd.DataFrame) -> pd.DataFrame:
    columns = ["score", "low", "high", *(["difference", "distinguishable"] * (len(table) > 1))]
    figures = table.filter(columns).rename_axis(index=None)
    sizes = table["score"].abs()
    is_plain = sizes.between(1e-2, 1e3).any() or not (sizes > 0).any()
    for column in figures.select_dtypes(float):
        figures[column] = figures[column].map(("{:.4f}" if is_plain else "{:.3e}").format)
    return figures


def _notes(notes: pd.Series) -> list[str]:
    general, others = grouped_notes(notes)
    own = [f"{', '.join(map(_shortened, names))}: {note}" for note, names in others.items()]
    return [general] * bool(general) + own


def _shortened(name: str) -> str:
    """Cut out the middle of a long name, since the names of a grid differ at the end."""
    return name if len(name) <= _NAME_WIDTH else f"{name[:8]}…{name[9 - _NAME_WIDTH :]}"
