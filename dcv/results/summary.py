"""One row per model, best first."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dcv.core.errors import counted
from dcv.results.contents import ResultContents
from dcv.results.inference.caveats import caveats, caveats_of
from dcv.results.inference.intervals import Estimate, check_level
from dcv.results.inference.methods import Method, suitable_method
from dcv.results.inference.ranking import ranked
from dcv.scoring.metric import Metric


def summary_table(contents: ResultContents, metric: Metric, level: float) -> pd.DataFrame:
    check_level(level)
    with suitable_method(contents, metric) as method:
        models = ranked(method)
        # The best was picked by looking at every pair, so every pair counts as a test.
        n_pairs = max(1, math.comb(sum(1 for model in models if method.scored(model).any()), 2))
        shared = caveats(method)
        rows = [_row(method, model, models[0], level, n_pairs, shared) for model in models]
    table = pd.DataFrame(rows, pd.Index(models, name="model"))
    return table.assign(**_parameter_columns(contents.settings, table.index))


def gaps(method: Method, model: str) -> tuple[int, int, list[str]]:
    """How many splits the model has a score on, how many it failed on, and that in words."""
    record, total = method.contents.records[model], len(method.contents.splits)
    scored = method.count_splits(method.scored(model))
    failed = record.n_failed + int(record.done.sum()) - scored
    notes = [f"No score on {failed:,} of {counted(total, 'split')}."] if failed else []
    if (waiting := total - scored - failed) > 0:
        notes.append(f"Not run on {waiting:,} of {counted(total, 'split')}.")
    return scored, failed, notes


def _row(
    method: Method, model: str, best: str, level: float, n_pairs: int, shared: Sequence[str]
) -> dict[str, Any]:
    own = method.interval(model, level).noting(*caveats_of(method, model))
    if model == best and not np.isnan(own.value):
        behind = Estimate(0.0, 0.0, 0.0, p_value=1.0)
    else:
        behind = method.difference(model, best, 1 - (1 - level) / n_pairs)
    p_value = float(np.minimum(behind.p_value * n_pairs, 1))
    scored, failed, notes = gaps(method, model)
    against = _notes_on_difference(method, model, best, behind)
    return {
        "score": own.value,
        "low": own.low,
        "high": own.high,
        "difference": behind.value,
        "difference_low": behind.low,
        "difference_high": behind.high,
        "p_value": p_value,
        "distinguishable": p_value < 1 - level,
        "method": own.method,
        "splits": scored,
        "failed": failed,
        "note": " ".join(dict.fromkeys([*notes, *own.notes, *against, *shared])),
    }


def _notes_on_difference(method: Method, model: str, best: str, behind: Estimate) -> list[str]:
    """Without a word on the splits that it uses, it would seem at odds with the two scores."""
    ours, theirs = method.scored(model), method.scored(best)
    if np.isnan(behind.value) or np.array_equal(ours, theirs):
        return list(behind.notes)
    splits = counted(method.count_splits(ours & theirs), "split")
    return [f"The difference is over the {splits} shared with the best.", *behind.notes]


def _parameter_columns(
    settings: Mapping[str, Mapping[str, Any]], models: pd.Index
) -> dict[str, pd.Series]:
    columns = {}
    for key in dict.fromkeys(key for values in settings.values() for key in values):
        values = [settings.get(model, {}).get(key, np.nan) for model in models]
        column = pd.Series(values, models, dtype=object)
        # Inferring would turn a depth of 3 beside a None into 3.0 beside a NaN.
        columns[f"param_{key}"] = column.infer_objects() if _are_alike(values) else column
    return columns


def _are_alike(values: Sequence[Any]) -> bool:
    return len({type(value) for value in values}) == 1
