"""Joins the results of separate runs, after checking that their predictions can be lined up."""

import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count

import numpy as np
import pandas as pd

from dcv.core.arrays import Array
from dcv.core.dataset import compare_indexes
from dcv.core.docstrings import with_shared_text
from dcv.core.errors import counted, warn
from dcv.engine.record import Record
from dcv.results.contents import ResultContents, RunInputs
from dcv.results.result import Result, contents_of
from dcv.scoring.metric import Metric, score_method_of

Runs = Mapping[str | int, ResultContents]

_SAME_SPLITS = "Give both runs the same cv, with a fixed random_state if it shuffles."


@with_shared_text
def combine(*results: Result, **named: Result) -> Result:
    """Make one result from runs with the same y and splits, whose features may differ.

    Parameters
    ----------
    *results : Result
        Their models keep their names, and are numbered where a name repeats: "ridge-1", "ridge-2".
    **named : Result
        Their models get the keyword as a prefix: ``raw=result`` gives "raw/ridge".

    Returns
    -------
    Result
        Its main metric is the first result's. A stack of it predicts from one frame with every
        run's columns, or from a dict that has each run's X under its keyword or its position.

    Raises
    ------
    ValueError
        If y, the splits, the groups, the score weights or the rows of ``X_new`` differ, or if the
        results have the same index labels in different orders.

    Examples
    --------
    {iris_and_bayes}
    >>> sepals = dcv.evaluate(GaussianNB(), X[:, :2], y, n_jobs=1)
    >>> petals = dcv.evaluate(GaussianNB(), X[:, 2:], y, n_jobs=1)
    >>> dcv.combine(sepals=sepals, petals=petals).pooled().round(2)
                       accuracy
    model
    sepals/gaussiannb      0.79
    petals/gaussiannb      0.96
    """
    runs: Runs = {
        **dict(enumerate(map(contents_of, results))),
        **{k: contents_of(r) for k, r in named.items()},
    }
    if not runs:
        raise ValueError("combine needs at least one result.")
    alike = list(runs.values())
    _check_alike(alike, [repr(key) if key in named else f"result {int(key) + 1}" for key in runs])
    metrics, names = _common_metrics(alike), _new_names(runs)
    models = [(run, old, names[key]) for key, run in runs.items() for old in run.records]
    combined = replace(
        alike[0],
        records={new[old]: _renamed_record(run, old, metrics, new) for run, old, new in models},
        metrics=metrics,
        settings={new[old]: run.settings[old] for run, old, new in models if old in run.settings},
        groups=next((run.groups for run in alike if run.groups is not None), None),
        time=next((run.time for run in alike if run.time is not None), None),
        index=next((run.index for run in alike if run.index is not None), None),
        new_index=next((run.new_index for run in alike if run.new_index is not None), None),
        splitter=next((run.splitter for run in alike if run.splitter), ""),
        inputs=None,
        parts=_parts(runs, names, metrics),
    )
    return Result(combined)


def _new_names(runs: Runs) -> dict[str | int, dict[str, str]]:
    """Return for each run what each of its models is to be called."""
    prefixes = {key: f"{key}/" * isinstance(key, str) for key in runs}
    distinct = iter(
        _distinct([prefixes[key] + old for key, run in runs.items() for old in run.records])
    )
    return {key: {old: next(distinct) for old in run.records} for key, run in runs.items()}


def _parts(
    runs: Runs, names: Mapping[str | int, Mapping[str, str]], metrics: tuple[Metric, ...]
) -> tuple[RunInputs, ...]:
    """Return the inputs of the runs that have any, each under a name of its own."""
    parts = [(key, run, part) for key, run in runs.items() for part in run.all_inputs]
    wanted = [key if run.inputs else _nested(key, part.name) for key, run, part in parts]
    texts = _distinct(list(map(str, wanted)))
    return tuple(
        replace(
            own := part.with_models(names[key]),
            workload=replace(own.workload, metrics=metrics),
            name=name if str(name) == text else text,
        )
        for (key, _, part), name, text in zip(parts, wanted, texts, strict=True)
    )


def _nested(key: str | int, name: str | int) -> str:
    """Name a part of a result that was itself combined, and is now given under ``key``."""
    return name if isinstance(key, int) and isinstance(name, str) else f"{key}/{name}"


def _distinct(names: Sequence[str]) -> list[str]:
    """Number the names that repeat, as "ridge-1" and "ridge-2", avoiding names that are taken."""
    counts, taken, distinct = Counter(names), set(names), []
    for name in names:
        numbered = (f"{name}-{number}" for number in count(1))
        distinct.append(name if counts[name] == 1 else next(n for n in numbered if n not in taken))
        taken.add(distinct[-1])
    return distinct


def _common_metrics(runs: Sequence[ResultContents]) -> tuple[Metric, ...]:
    """Return the metrics that every model has: from its predictions, or from its own run."""
    metrics: dict[str, Metric] = {}
    for metric in (metric for contents in runs for metric in contents.metrics):
        if metric.is_own_score and not _share_a_score_method(runs):
            continue
        if not metric.needs_model or all(_was_scored(contents, metric) for contents in runs):
            metrics.setdefault(metric.name, metric)
    if not metrics:
        raise ValueError(
            "Cannot combine these results: their scorers take the fitted model and are not the "
            "same, so there is no score in common. Evaluate them with the same scoring."
        )
    return tuple(metrics.values())


def _share_a_score_method(runs: Sequence[ResultContents]) -> bool:
    models = (
        model for contents in runs if contents.inputs for model in contents.inputs.workload.models
    )
    return len({score_method_of(model.estimator) for model in models}) <= 1


def _was_scored(contents: ResultContents, metric: Metric) -> bool:
    """Tell whether the run had the same scorer under the same name."""
    return any(own.name == metric.name and _are_same(own, metric) for own in contents.metrics)


def _are_same(a: Metric, b: Metric) -> bool:
    return a.standard == b.standard and (a.standard is not None or a.scorer == b.scorer)


def _renamed_record(
    contents: ResultContents, name: str, metrics: Sequence[Metric], names: Mapping[str, str]
) -> Record:
    """Copy a record, without the scores whose name now stands for another scorer."""
    record = copy.copy(contents.records[name])
    valid = {metric.name for metric in metrics if _was_scored(contents, metric)}
    record.scores = {key: scores for key, scores in record.scores.items() if key in valid}
    record.failures = [f for f in record.failures if f.metric is None or f.metric in valid]
    if (arguments := record.stack_arguments) is not None:
        record.stack_arguments = {
            **arguments,
            "models": [names.get(m) for m in arguments["models"]],
        }
    return record


def _check_alike(runs: Sequence[ResultContents], titles: Sequence[str]) -> None:
    """Raise on the first difference between two runs. Each ``_in_*`` function words one kind."""
    checks = _in_target, _in_row_order, _in_splits, _in_groups, _in_weights, _in_new_rows
    # Every pair, since the first result may lack the groups or new rows that two others have.
    for at, contents in enumerate(runs):
        for earlier, title in zip(runs[:at], titles, strict=False):
            for check in checks:
                if difference := check(earlier, contents):
                    raise ValueError(f"Cannot combine {title} with {titles[at]}: {difference}")
    first, *others = [contents.index for contents in runs if contents.index is not None] or [None]
    if not all(other.equals(first) for other in others):
        warn("These results have different indexes, and their rows are matched by position.")


def _in_target(a: ResultContents, b: ResultContents) -> str | None:
    if a.splits.n_samples != b.splits.n_samples:
        return f"y differs: they have {a.splits.n_samples:,} and {b.splits.n_samples:,} samples."
    if a.target.task != b.target.task:
        return f"their tasks differ: {a.target.task} and {b.target.task}."
    if a.target.y is None or b.target.y is None:
        return None if a.target.y is b.target.y else "only one of them has a y."
    where = _where_unequal(a.target.values, b.target.values)
    return where and f"y differs {where}. Use the same y, with its rows in the same order."


def _in_row_order(a: ResultContents, b: ResultContents) -> str | None:
    # y can be equal all the same, if both are sorted by class. Pairs of models and stacks would
    # then match the predictions of different samples.
    if compare_indexes(a.index, b.index) != "reordered":
        return None
    return (
        "they have the same index labels in different orders. Evaluate both on rows in one order, "
        "as with X.loc[other.index]; or, to match by position, evaluate one on X.to_numpy()."
    )


def _in_splits(a: ResultContents, b: ResultContents) -> str | None:
    ours, theirs = a.splits, b.splits
    if ours.fingerprint == theirs.fingerprint:
        return None
    prints = f"fingerprints {ours.fingerprint[:8]} and {theirs.fingerprint[:8]}"
    if len(ours) != len(theirs):
        counts = f"{counted(len(ours), 'split')} against {len(theirs):,}"
        return f"the splits differ ({prints}): {counts}. {_SAME_SPLITS}"
    tests = (at for at in range(len(ours)) if not np.array_equal(ours.test(at), theirs.test(at)))
    first = next(tests, None)
    what = "the training rows" if first is None else f"the test rows of split {ours.numbers[first]}"
    return f"the splits differ ({prints}) in {what}. {_SAME_SPLITS}"


def _in_groups(a: ResultContents, b: ResultContents) -> str | None:
    if a.groups is None or b.groups is None:
        return None
    where = _where_unequal(a.groups, b.groups)
    return where and f"the groups differ {where}."


def _in_weights(a: ResultContents, b: ResultContents) -> str | None:
    if a.score_weights is None or b.score_weights is None:
        return None if a.score_weights is b.score_weights else "only one has score_weights."
    where = _where_unequal(a.score_weights, b.score_weights)
    return where and f"the score_weights differ {where}."


def _in_new_rows(a: ResultContents, b: ResultContents) -> str | None:
    ours, theirs = _count_new_rows(a), _count_new_rows(b)
    if ours and theirs and ours != theirs:
        return f"X_new differs: it has {counted(ours, 'row')} against {theirs:,}."
    if a.new_index is None or b.new_index is None or a.new_index.equals(b.new_index):
        return None
    return "X_new differs in its index. Give both runs the same rows, in the same order."


def _count_new_rows(contents: ResultContents) -> int:
    tallies = (tally for record in contents.records.values() for tally in record.new.values())
    return next((len(tally.total) for tally in tallies), 0)


def _where_unequal(a: Array, b: Array) -> str | None:
    """Return a phrase that says where two arrays differ, or None. Missing values are equal."""
    if a.shape != b.shape:
        return f"in shape, {a.shape} against {b.shape}"
    if a.dtype.names:  # pandas 2 cannot look for gaps in records
        a, b = a.astype(object), b.astype(object)
    is_missing = pd.isna(a), pd.isna(b)
    is_unequal, present = is_missing[0] != is_missing[1], ~(is_missing[0] | is_missing[1])
    is_unequal[present] = a[present] != b[present]
    rows = np.flatnonzero(is_unequal.reshape(len(a), -1).any(axis=1))
    if not len(rows):
        return None
    ours, theirs = (values[rows[:1]].tolist()[0] for values in (a, b))
    return f"in {counted(len(rows), 'row')}, first in row {rows[0]} ({ours!r} against {theirs!r})"
