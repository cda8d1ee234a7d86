"""Scores with their intervals: for each model, for a pair of models, and within labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dcv.core.arrays import offsets_of
from dcv.core.docstrings import with_shared_text
from dcv.core.errors import counted
from dcv.core.optional_pandas import pd
from dcv.fitting.warning_log import catching
from dcv.results.contents import ResultContents, check_replayable, combination_codes
from dcv.results.inference.bootstrap import shown_progress
from dcv.results.inference.caveats import (
    general_caveats,
    model_caveats,
    rare_class_caveats,
    split_caveats,
)
from dcv.results.inference.estimates import Estimate, check_level
from dcv.results.inference.intervals import (
    IntervalMethod,
    PooledMethod,
    pooled_method,
    suitable_method,
)
from dcv.results.inference.pooled_entries import PooledEntries
from dcv.results.inference.ranking import ranked
from dcv.results.inference.simultaneous import against_best
from dcv.results.rebalancing import for_metric, warn_of_pooled_ranking
from dcv.results.tables import parameter_columns
from dcv.scoring.metric import Metric


def summary_table(contents: ResultContents, metric: Metric, level: float) -> pd.DataFrame:
    """Build the table of ``Result.summary``, but with a list of sentences in each ``note``."""
    check_level(level)
    with suitable_method(contents, metric) as method:
        models = ranked(method)
        behind, shared = against_best(method, models[0], level), general_caveats(method)
        is_scored = method.scored(models[0]).any()
        behind[models[0]] = Estimate(0.0, 0.0, 0.0, p_value=1.0) if is_scored else Estimate()
        rows = [_row(method, model, models[0], behind[model], level, shared) for model in models]
    table = pd.DataFrame(rows, pd.Index(models, name="model"))
    return table.assign(**parameter_columns(contents.settings, table.index, "param_"))


def grouped_notes(notes: pd.Series) -> tuple[str, dict[str, list[str]]]:
    """Return the notes that all the models have as one text, and each other with its models."""
    about: dict[str, list[str]] = {}
    for model, own in notes.items():
        for note in own:
            about.setdefault(note, []).append(model)
    general = " ".join(note for note, models in about.items() if len(models) == len(notes))
    return general, {note: models for note, models in about.items() if len(models) < len(notes)}


def missing_splits(method: IntervalMethod, model: str) -> tuple[int, int, list[str]]:
    """Return the numbers of splits with a score and with a failure, and notes on those missing."""
    record, total = method.contents.records[model], int(method.scorable.sum())
    scored = method.count_splits(method.scored(model))
    failed = record.n_failed + int(record.done[method.scorable].sum()) - scored
    notes = [f"No score on {failed:,} of {counted(total, 'split')}."] if failed else []
    if record.is_dropped:
        notes.append(f"Dropped from the race after {record.n_run:,} of {counted(total, 'split')}.")
    elif (waiting := total - scored - failed) > 0:
        notes.append(f"Not run on {waiting:,} of {counted(total, 'split')}.")
    return scored, failed, notes


def _row(
    method: IntervalMethod, model: str, best: str, behind: Estimate, level: float, shared: list[str]
) -> dict[str, Any]:
    """Build a model's row. ``behind`` is its difference from the best model."""
    own = method.interval(model, level).with_notes(*model_caveats(method, model))
    scored, failed, notes = missing_splits(method, model)
    against = _notes_on_difference(method, model, best, behind)
    return {
        "score": own.value,
        "low": own.low,
        "high": own.high,
        "difference": behind.value,
        "difference_low": behind.low,
        "difference_high": behind.high,
        "p_value": behind.p_value,
        "distinguishable": behind.p_value < 1 - level,
        "method": own.method,
        "splits": scored,
        "failed": failed,
        "note": list(dict.fromkeys([*notes, *own.notes, *against, *shared])),
    }


def _notes_on_difference(
    method: IntervalMethod, model: str, best: str, behind: Estimate
) -> list[str]:
    """Say if the difference uses fewer splits, or it would seem at odds with the two scores."""
    ours, theirs = method.scored(model), method.scored(best)
    if np.isnan(behind.value) or np.array_equal(ours, theirs):
        return list(behind.notes)
    splits = counted(method.count_splits(ours & theirs), "split")
    return [f"The difference is over the {splits} shared with the best.", *behind.notes]


@dataclass(frozen=True)
@with_shared_text
class Comparison:
    """Hold the paired difference of two models, as ``Result.compare`` returns it.

    Attributes
    ----------
    a, b : str
        The names of the two models.
    metric : str
        The name of the metric that they were compared by.
    difference : float
        The score of ``a`` less that of ``b``, on the splits where both have one.
    low, high : float
        Its confidence interval.
    p_value : float
        The two-sided test of the two being equally good.
    distinguishable : bool
        Whether ``p_value`` is below ``1 - level``. False does not show that the two are equal.
    method : str
        How the interval was made.
    note : str
        Any reason to doubt it.

    Examples
    --------
    {regression_result}
    >>> found = result.compare("ridge", "near")
    >>> found.metric, found.method, bool(found.distinguishable)
    ('r2', 'corrected t', False)
    """

    a: str
    b: str
    metric: str
    difference: float
    low: float
    high: float
    p_value: float
    distinguishable: bool
    method: str
    note: str


def compare(contents: ResultContents, a: str, b: str, metric: Metric, level: float) -> Comparison:
    """Estimate the paired difference ``a - b``, with no adjustment for other models."""
    check_level(level)
    pair = contents.only([a, b])
    with suitable_method(pair, metric) as method:
        found = method.difference(a, b, level)
    shared = method.count_splits(method.scored(a) & method.scored(b))
    total = int(method.scorable.sum())
    if np.isnan(found.value):
        raise ValueError(
            f"There is no split on which both {a!r} and {b!r} have a score for {metric.name}; "
            "see result.failures and result.scores()."
        )
    if shared < total:
        found = found.with_notes(
            f"Both have a score on only {shared:,} of {counted(total, 'split')}."
        )
    return Comparison(
        a,
        b,
        metric.name,
        found.value,
        found.low,
        found.high,
        found.p_value,
        found.p_value < 1 - level,
        found.method,
        " ".join([*found.notes, *general_caveats(method)]),
    )


def breakdown_table(
    contents: ResultContents, labels: Any, metric: Metric, level: float
) -> pd.DataFrame:
    """Build the table of ``Result.summary_by``: the pooled score within each label."""
    check_level(level)
    check_replayable(metric)
    codes, distinct = combination_codes(contents, labels)
    contents = for_metric(contents, metric)
    warn_of_pooled_ranking(contents, metric)
    pool = PooledEntries.of(contents)
    order = np.argsort(codes[pool.samples], kind="stable")
    tested, sizes = np.unique(codes[pool.samples], return_counts=True)
    parts = np.split(order, offsets_of(sizes)[1:])[:-1]
    by_label, shared = [], split_caveats(contents, metric, is_pooled=True)
    with (
        shown_progress(contents, len(contents.records) * len(parts)) as progress,
        catching(),  # what is undefined is noted in its row
    ):
        for part in parts:
            method = pooled_method(pool.part(part), metric, progress)
            notes = [*_within_a_unit(method, pool), *shared, *rare_class_caveats(method)]
            by_label.append(
                [_row_of_label(method, model, level, notes) for model in contents.records]
            )
    columns = ["score", "low", "high", "method", "samples", "note"]
    tables = {
        model: pd.DataFrame([rows[at] for rows in by_label], distinct[tested], columns)
        for at, model in enumerate(contents.records)
    }
    return pd.concat(tables, names=["model"])


def _within_a_unit(method: PooledMethod, whole: PooledEntries) -> list[str]:
    """Return a note if a label has one group or block, so that its samples became the units."""
    if method.pool.unit_name == whole.unit_name:
        return []
    return [f"All in one {whole.unit_name}, whose rows the interval takes as independent."]


def _row_of_label(
    method: PooledMethod, model: str, level: float, notes: list[str]
) -> tuple[Any, ...]:
    answered = method.pool.answered(model, method.metric)
    found = method.interval(model, level) if _is_defined(method) else Estimate(method=method.name)
    if not answered.all():
        found = found.with_notes(
            f"No prediction for {np.sum(~answered):,} of {len(answered):,} rows."
        )
    if answered.any() and np.isnan(found.value):
        found = found.with_notes(f"{method.metric.name} cannot be computed on these rows.")
    samples = len(np.unique(method.pool.samples[answered]))
    note = " ".join([*found.notes, *model_caveats(method, model), *notes])
    return found.value, found.low, found.high, found.method, samples, note


def _is_defined(method: PooledMethod) -> bool:
    """Tell whether y varies enough. Where it is constant, scikit-learn makes up an R²."""
    if method.metric.info.on_one_row != "undefined":
        return True
    truth = method.contents.target.values[method.pool.samples]
    return bool(np.any(truth != truth[0]))
