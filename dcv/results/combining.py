"""Joins the results of separate runs."""

import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count

from dcv.core.docstrings import with_shared_text
from dcv.core.errors import warn
from dcv.engine.record import Record
from dcv.results.contents import ResultContents, RunInputs
from dcv.results.differences import difference_between
from dcv.results.result import Result, contents_of
from dcv.scoring.metric import Metric, score_method_of

Runs = Mapping[str | int, ResultContents]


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
        records={new[old]: _adopted(run, old, metrics, new) for run, old, new in models},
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
    return name if isinstance(key, int) and isinstance(name, str) else f"{key}/{name}"


def _check_alike(runs: Sequence[ResultContents], titles: Sequence[str]) -> None:
    # Every pair, since the first result may lack the groups or new rows that two others have.
    for at, contents in enumerate(runs):
        for earlier, title in zip(runs[:at], titles, strict=False):
            if difference := difference_between(earlier, contents):
                raise ValueError(f"Cannot combine {title} with {titles[at]}: {difference}")
    first, *others = [contents.index for contents in runs if contents.index is not None] or [None]
    if not all(other.equals(first) for other in others):
        warn("These results have different indexes, and their rows are matched by position.")


def _distinct(names: Sequence[str]) -> list[str]:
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
    return any(own.name == metric.name and _are_same(own, metric) for own in contents.metrics)


def _are_same(a: Metric, b: Metric) -> bool:
    return a.standard == b.standard and (a.standard is not None or a.scorer == b.scorer)


def _adopted(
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
