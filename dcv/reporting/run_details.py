"""The report's sections on the run: its data, its splits, its time and its failures."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dcv.core.errors import counted
from dcv.core.outcome import Failure
from dcv.core.rows import names_of_columns
from dcv.reporting import charts
from dcv.reporting.blocks import Details, PageBlock, TableColumn, Text, aside, long_table, picture
from dcv.reporting.view import ResultView
from dcv.reporting.wording import duration, listed, shortened
from dcv.results.contents import ResultContents
from dcv.results.inference.structure import follows_time, independent_units
from dcv.results.methods_text import methods_text, span, split_sizes
from dcv.results.tables import work_table


def target_name(contents: ResultContents) -> str:
    """Return the names of y's columns, for the page's title, or "" if it has none."""
    y = contents.target.y
    names = names_of_columns(y) or [getattr(y, "name", None)]
    return "" if names == [None] else listed(names, 3)


def facts(contents: ResultContents) -> list[str]:
    """List the short facts below the page's title, such as "150 samples"."""
    target = contents.target
    task = [] if target.task == "other" else [target.task.capitalize()]
    if target.is_single_label:
        task.append(f"{len(target.classes):,} classes")
    elif task and target.y is not None and target.values.ndim > 1:
        task.append(counted(target.values.shape[1], "output"))
    return [
        *task,
        counted(contents.splits.n_samples, "sample"),
        counted(len(contents.records), "model"),
        counted(len(contents.splits), "split"),
        *["Weighted samples"] * (contents.score_weights is not None),
        *_positive_classes(contents),
    ]


def _positive_classes(contents: ResultContents) -> list[str]:
    """Name the class that recall and the like are about, without which they mean little."""
    if not contents.target.is_single_label or len(contents.target.classes) != 2:
        return []
    about: dict[object, list[str]] = {}
    for metric in contents.metrics:
        if metric.info.is_of_one_class:
            about.setdefault(metric.positive_class, []).append(metric.name)
    return [f"Positive class of {listed(names)}: {listed([c])}" for c, names in about.items()]


def scores(view: ResultView) -> list[PageBlock]:
    return [picture(charts.scores, view)]


def splits(view: ResultView) -> list[PageBlock]:
    contents = view.contents
    return [Text(f"{_sizes(contents)} {_coverage(contents)}"), picture(charts.splits, contents)]


def _sizes(contents: ResultContents) -> str:
    order = "the data" if contents.time is None else "time"
    text = (
        f"{split_sizes(contents)}{f', which all come later in {order}' * follows_time(contents)}."
    )
    if contents.groups is not None and independent_units(contents)[0] == "group":
        n_groups = len(pd.unique(contents.groups.ravel()))
        text += f" Each of the {n_groups:,} groups is tested whole."
    return text


def _coverage(contents: ResultContents) -> str:
    counts = contents.splits.test_counts
    tested, never = counts[counts > 0], int(np.sum(counts == 0))
    times = "once" if tested.max() == 1 else f"{span(tested)} times"
    if never:
        return f"Never tested: {counted(never, 'sample')}. The rest are tested {times}."
    return f"Every sample is tested {times}."


def methods(view: ResultView) -> list[PageBlock]:
    summaries = {view.metric: view.summary} if view.can_score(view.metric) else {}
    return [Text(methods_text(view.contents, summaries, view.level))]


_SHOWN, _MOST_MODELS = 10, 500
_MOST_CAUSES = 20
_LONGEST_TRACEBACK = 6000


def time(view: ResultView) -> list[PageBlock]:
    table = work_table(view.contents).sort_values("seconds", ascending=False, kind="stable")
    columns = [
        TableColumn("Model", list(table.index), is_numeric=False),
        TableColumn("Time", [duration(seconds) for seconds in table["seconds"]]),
        *(
            TableColumn(way.replace("_", " ").capitalize(), list(map(_count, table[way])))
            for way in ("fitted", "shortcut", "restored", "failed", "inner_fits", "dropped_after")
            if way in table and table[way].any()
        ),
        *[TableColumn("Note", list(table["note"]), is_numeric=False)] * any(table["note"]),
    ]
    pictures = [picture(charts.race, view)] if "dropped_after" in table else []
    pictures.append(picture(charts.work, view))
    return [*pictures, *long_table(columns, _SHOWN, _MOST_MODELS, "models")]


def _count(count: float) -> str:
    return "" if np.isnan(count) else f"{count:,.0f}"


def failures(view: ResultView) -> list[PageBlock]:
    """Group the failures by their message, commonest first."""
    by_cause: dict[tuple[str, str], list[tuple[str, Failure]]] = {}
    for name, record in view.contents.records.items():
        for failure in sorted(record.failures, key=lambda failure: failure.split):
            by_cause.setdefault((failure.kind, failure.message), []).append((name, failure))
    if not by_cause:
        return [aside("Nothing failed.")]
    causes = sorted(by_cause.values(), key=len, reverse=True)
    blocks: list[PageBlock] = [_cause(cases) for cases in causes[:_MOST_CAUSES]]
    if rest := sum(map(len, causes[_MOST_CAUSES:])):
        blocks.append(aside(f"And {counted(rest, 'failure')} more, which result.failures lists."))
    return blocks


def _cause(cases: Sequence[tuple[str, Failure]]) -> Details:
    """Describe failures with the same message, given as (model, failure), by one traceback."""
    names = list(dict.fromkeys(name for name, _ in cases))
    splits, first = sorted({failure.split for _, failure in cases}), cases[0][1]
    where = f"Kind: {first.kind}. Split{'s' * (len(splits) > 1)} {listed(splits, 12)}."
    headline = first.message.strip().partition("\n")[0]
    title = f"{listed(names, 3)} ({len(cases):,}×): {shortened(headline, 200)}"
    trace = shortened(first.traceback or first.message, _LONGEST_TRACEBACK)
    return Details(title, [Text(where), Text(trace, "code")])
