"""The models in order, with their intervals."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from dcv.reporting import charts
from dcv.reporting.blocks import Block, Column, aside, caution, long_table, picture
from dcv.reporting.subject import Subject
from dcv.reporting.wording import MISSING, figures, listed
from dcv.results.inference.methods import suitable_method
from dcv.scoring.metric import Metric

_SHOWN, _MOST_MODELS = 20, 1000
_MOST_OTHER_METRICS = 6
_MOST_NOTES = 12


def models(subject: Subject) -> list[Block]:
    if not subject.can_score(subject.metric):
        return [
            caution(
                f"These splits need {subject.metric.name} to be computed over all predictions, and "
                "a store does not hold the code of your scorer. Repeat evaluate with the same "
                "store, which fits nothing, and report on its result."
            )
        ]
    table = subject.summary
    if table["score"].isna().all():
        return _notes(table)
    how = f"Intervals: {'; '.join(table.dropna(subset='score')['method'].unique())}."
    if len(table) > 1:
        how += " Differences are paired, and their p-values allow for the number of models."
    return [
        picture(charts.summary, subject),
        *long_table(_columns(subject), _SHOWN, _MOST_MODELS, "models"),
        aside(how),
        *_notes(table),
    ]


def score_format(summary: pd.DataFrame) -> Callable[[float], str]:
    first = summary.iloc[0]
    half_width = (first["high"] - first["low"]) / 2
    return figures(np.fmax(abs(first["score"]), half_width), half_width)


def _columns(subject: Subject) -> list[Column]:
    table, written = subject.summary, score_format(subject.summary)
    rows = list(table.itertuples())
    intervals = [
        MISSING if np.isnan(row.low) else f"{written(row.low)} to {written(row.high)}"
        for row in rows
    ]
    columns = [
        Column("#", range(1, len(table) + 1)),
        Column("Model", list(table.index), is_numeric=False),
        Column(subject.metric.name, [written(row.score) for row in rows]),
        Column("95% interval", intervals),
    ]
    if len(table) > 1:
        columns += [
            Column("Difference", ["", *(written(row.difference) for row in rows[1:])]),
            Column("p", ["", *(_p_value(row.p_value) for row in rows[1:])]),
            Column("Against the best", ["best", *map(_standing, rows[1:])], is_numeric=False),
        ]
    others = [metric for metric in subject.contents.metrics[1:] if subject.can_score(metric)]
    columns += [_other_metric(subject, metric) for metric in others[:_MOST_OTHER_METRICS]]
    total = len(subject.contents.splits)
    if (table["splits"] < total).any():
        columns.append(Column("Splits", [f"{row.splits:,} of {total:,}" for row in rows]))
    return columns


def _other_metric(subject: Subject, metric: Metric) -> Column:
    """The score that a summary by this metric would give."""
    with suitable_method(subject.contents, metric) as method:
        scores = [method.score(name, method.scored(name)) for name in subject.summary.index]
    return Column(metric.name, list(map(figures(scores[0]), scores)))


def _p_value(p: float) -> str:
    if np.isnan(p):
        return MISSING
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def _standing(row: pd.Series) -> str:
    if np.isnan(row.p_value):
        return "no score" if np.isnan(row.score) else "unknown"
    if not row.distinguishable:
        return "within the noise"
    return "worse" if row.difference < 0 else "better, where scored"


def _notes(table: pd.DataFrame) -> list[Block]:
    """Each sentence once, with the models it is about unless that is all of them."""
    about: dict[str, list[str]] = {}
    for model, note in table["note"].items():
        for sentence in re.split(r"(?<=\.) (?=[A-Z])", note) if note else ():
            about.setdefault(sentence, []).append(model)
    general = " ".join(text for text, names in about.items() if len(names) == len(table))
    own = [f"{listed(names)}: {text}" for text, names in about.items() if len(names) < len(table)]
    if len(own) > _MOST_NOTES:
        own[_MOST_NOTES:] = [f"result.summary() has {len(own) - _MOST_NOTES:,} more notes."]
    return [caution(note) for note in [general, *own] if note]
