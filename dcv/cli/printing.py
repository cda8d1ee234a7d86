"""Shows the plain values of ``summary`` as text for a person, or as JSON for a program."""

import json
import math
import re
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from dcv.cli.messages import listed, printable
from dcv.core.errors import counted
from dcv.reporting.wording import duration

Row = dict[str, Any]

_WIDTH = 100
_MOST_COLUMNS = 50
_KINDS = {"number": "numbers", "category": "categories", "date": "dates", "text": "text"}


def as_json(value: Any) -> str:
    return json.dumps(_finite(value), indent=2, allow_nan=False)


def as_table(rows: Sequence[Sequence[object]], left: Sequence[int] = (0,)) -> str:
    """Align rows in columns: to the right, but for the column numbers in ``left``."""
    texts = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    aligns = [f"{'<' if at in left else '>'}{width}" for at, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, row, aligns)).rstrip() for row in texts)


def setting_as_text(setting: Row) -> str:
    classes, left_out = setting["classes"], setting["rows_without_target"]
    facts = {
        "file": f"{setting['file']}: {counted(setting['rows'], 'row')}"
        + (f", and {left_out:,} without a target" if left_out else ""),
        "task": f"{setting['task']} of {setting['target']!r}"
        + (f" into {listed(classes)}" if classes else ""),
        **{
            title: listed(names)
            for kind, title in _KINDS.items()
            if (names := [name for name, its in setting["columns"].items() if its == kind])
        },
        "splits": setting["cv"],
        "metric": setting["metric"]
        + ("" if setting["positive"] is None else f"; positive class {setting['positive']!r}"),
    }
    return "\n".join(_wrapped(text, f"{title:<12}") for title, text in facts.items()) + "\n"


def scores_as_text(scores: Row) -> str:
    stack, models = scores["stack"], scores["models"]
    is_apart = stack is not None and stack["splits"] != scores["splits"]
    parts = [_ranking([row for row in models if not (is_apart and row["model"] == "stack")])]
    if scores["best"] is not None and len(models) > 1:
        parts.append(_best(scores["best"]))
    if is_apart:
        heading = f"The stack and its models, assessed on {stack['splits']} folds:"
        parts.append(f"{heading}\n\n{_ranking(stack['models'])}")
    if stack is not None:
        parts.append(_stack(stack))
    if scores["threshold"] is not None:
        parts.append(_threshold(scores["threshold"]))
    if scores["importance"] is not None:
        parts.append(_importance(scores["importance"]))
    if scores["pilot"] is not None:
        parts.append(_pilot(scores["pilot"]))
    return "\n\n".join(parts)


def _ranking(rows: list[Row]) -> str:
    spec = _number_format(rows[0]["score"])
    lines = [["model", *rows[0]["scores"], "95% interval", "against the best"]]
    for row in rows:
        scores = [_figure(score, spec) for score in row["scores"].values()]
        behind = "" if row is rows[0] else _behind(row, spec)
        lines.append([row["model"], *scores, _interval(row, spec), behind])
    # The interval is that of the first metric, so it goes beside it.
    lines = [[*line[:2], *line[-2:], *line[2:-2]] for line in lines]
    return "\n".join([as_table(lines, left=(0, 3)), "", *_notes(rows)])


def _behind(row: Row, spec: str) -> str:
    """Describe a model's difference from the best one."""
    if math.isnan(row["difference"]):
        return ""
    finding = "distinguishable" if row["distinguishable"] else "within the noise"
    return f"{row['difference']:+{spec}}  {finding}"


def _notes(rows: list[Row]) -> list[str]:
    """Give each sentence once, with the models that it is about unless that is all of them."""
    about = defaultdict(list)
    for row in rows:
        sentences = [f"Interval by {row['method']}.", *re.split(r"(?<=\.) (?=[A-Z])", row["note"])]
        if row["shortcut"]:
            sentences.append("A shortcut stood in for refitting.")
        for sentence in filter(None, sentences):
            about[sentence].append(row["model"])
    return [
        _wrapped(text if len(models) == len(rows) else f"{listed(models)}: {text}")
        for text, models in about.items()
    ]


def _best(best: Row) -> str:
    if math.isnan(best["score"]):
        return _wrapped(f"Best: {best['model']}. Its score on new data cannot be estimated.")
    spec = _number_format(best["score"])
    return _wrapped(
        f"Best: {best['model']}. Allowing for its having been picked, expect "
        f"{_figure(best['score'], spec)} ({_interval(best, spec)}) on new data."
    )


def _stack(stack: Row) -> str:
    row = next(row for row in stack["models"] if row["model"] == "stack")
    spec = _number_format(row["score"])
    weights = [f"{name} {weight:.3f}" for name, weight in stack["weights"].items() if weight]
    return (
        _wrapped(
            f"Stack: held-out {next(iter(row['scores']))} {_figure(row['score'], spec)} "
            f"({_interval(row, spec)}), on rows that it never saw."
        )
        + "\n"
        + _wrapped(f"Weights: {listed(weights)}.")
    )


def _threshold(cut: Row) -> str:
    return _wrapped(
        f"Threshold: {cut['model']} predicts {cut['positive']!r} from {cut['value']:.4g} up. That "
        f"gives {cut['metric']} {_figure(cut['score'], _number_format(cut['score']))}, on rows "
        "that did not help to choose it."
    )


def _importance(found: Row) -> str:
    rows, n_more = found["columns"][:_MOST_COLUMNS], len(found["columns"]) - _MOST_COLUMNS
    spec = _number_format(rows[0]["importance"])
    lines = [["column", "importance", "95% interval", ""]]
    for row in rows:
        name, finding = row["column"].replace("\n", r"\n"), "helps" * (row["low"] > 0)
        lines.append([name, _figure(row["importance"], spec), _interval(row, spec), finding])
    heading = f"How far the {found['metric']} of {found['model']} falls when a column is permuted:"
    rest = [f"and {n_more:,} more; --json lists them all"] * (n_more > 0)
    notes = [_wrapped(note) for note in dict.fromkeys(row["note"] for row in rows) if note]
    table = "\n".join([as_table(lines, left=(0, 3)), *rest])
    return "\n\n".join([_wrapped(heading), table, *notes])


def _pilot(pilot: Row) -> str:
    rows = [[row["model"], _core_time([row])] for row in pilot["models"]]
    if len(rows) > 1:
        rows.append(["in all", _core_time(pilot["models"])])
    heading = f"The full run of {counted(pilot['splits'], 'split')} would take, on one core:"
    return f"{heading}\n\n{as_table([['model', 'time'], *rows])}"


def _core_time(rows: list[Row]) -> str:
    """Add up the models' projected times. A model whose fits all failed has none."""
    hours = [row["core_hours"] for row in rows if not math.isnan(row["core_hours"])]
    bound = "at most " if any(row["upper_bound"] for row in rows) else ""
    return bound + duration(3600 * sum(hours)) if hours else "unknown"


def _interval(row: Row, spec: str) -> str:
    if math.isnan(row["low"]) and math.isnan(row["high"]):
        return "none"
    return f"{_figure(row['low'], spec)} to {_figure(row['high'], spec)}"


def _number_format(typical: float) -> str:
    """Choose the format specification for figures of this size."""
    if 100 <= abs(typical) < 1e9:
        return ",.1f"
    return ".3e" if 0 < abs(typical) < 0.01 or abs(typical) >= 1e9 else ".4f"


def _figure(value: float, spec: str) -> str:
    return "none" if math.isnan(value) else format(value, spec)


def _wrapped(text: str, title: str = "") -> str:
    return textwrap.fill(
        printable(text),
        _WIDTH,
        initial_indent=title,
        subsequent_indent=" " * (len(title) or 2),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _finite(value: Any) -> Any:
    """Replace NaN and infinity, which JSON lacks, by None."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
