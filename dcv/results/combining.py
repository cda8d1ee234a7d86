"""Joining the results of separate runs."""

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from dcv.core.errors import warn
from dcv.results.contents import ResultContents
from dcv.results.differences import difference_between
from dcv.results.record import Record
from dcv.results.result import Result, contents_of
from dcv.scoring.metric import Metric, score_method_of


def combine(*results: Result, **named: Result) -> Result:
    """One result from runs with the same y and splits. Their features may differ.

    Parameters
    ----------
    *results : Result
        Models keep their names, and are numbered where a name repeats: "ridge-1", "ridge-2".
    **named : Result
        Models get the keyword as a prefix: ``raw=result`` gives "raw/ridge".

    Returns
    -------
    Result
        Its main metric is the first result's. It has no features, so nothing can be refitted
        from it; ``blend`` needs none.

    Raises
    ------
    ValueError
        If y, the splits, the groups, the score weights or the rows of ``X_new`` differ.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from dcv import evaluate
    >>> X, y = load_iris(return_X_y=True)
    >>> sepals, petals = (evaluate(GaussianNB(), x, y, n_jobs=1) for x in (X[:, :2], X[:, 2:]))
    >>> combine(sepals=sepals, petals=petals).best().model
    'petals/gaussiannb'
    """
    studies = [contents_of(result) for result in (*results, *named.values())]
    if not studies:
        raise ValueError("combine needs at least one result.")
    titles = [*(f"result {at + 1}" for at in range(len(results))), *map(repr, named)]
    _check_alike(studies, titles)
    prefixes = [""] * len(results) + [f"{key}/" for key in named]
    metrics = _common_metrics(studies)
    models = [(contents, name) for contents in studies for name in contents.records]
    wanted = [
        p + name for p, contents in zip(prefixes, studies, strict=True) for name in contents.records
    ]
    sources = dict(zip(_distinct(wanted), models, strict=True))
    combined = replace(
        studies[0],
        records={
            new: _rescored(contents, old, metrics) for new, (contents, old) in sources.items()
        },
        metrics=metrics,
        settings={new: s.settings[old] for new, (s, old) in sources.items() if old in s.settings},
        groups=next((s.groups for s in studies if s.groups is not None), None),
        time=next((s.time for s in studies if s.time is not None), None),
        index=next((s.index for s in studies if s.index is not None), None),
        new_index=next((s.new_index for s in studies if s.new_index is not None), None),
        inputs=None,
    )
    return Result(combined)


def _check_alike(studies: Sequence[ResultContents], titles: Sequence[str]) -> None:
    # Every pair, since the first result may lack the groups or new rows that two others have.
    for at, contents in enumerate(studies):
        for earlier, title in zip(studies[:at], titles, strict=False):
            if difference := difference_between(earlier, contents):
                raise ValueError(f"Cannot combine {title} with {titles[at]}: {difference}")
    first, *others = [contents.index for contents in studies if contents.index is not None] or [
        None
    ]
    if not all(other.equals(first) for other in others):
        warn("These results have different indexes, and their rows are matched by position.")


def _distinct(names: Sequence[str]) -> list[str]:
    counts, taken, distinct = Counter(names), set(names), []
    for name in names:
        numbered = (f"{name}-{number}" for number in count(1))
        distinct.append(name if counts[name] == 1 else next(n for n in numbered if n not in taken))
        taken.add(distinct[-1])
    return distinct


def _common_metrics(studies: Sequence[ResultContents]) -> tuple[Metric, ...]:
    """Those that can be had for every model: from its predictions, or from its own run."""
    metrics: dict[str, Metric] = {}
    for metric in (metric for contents in studies for metric in contents.metrics):
        if metric.is_own_score and not _share_a_score_method(studies):
            continue
        if not metric.needs_model or all(_was_scored(contents, metric) for contents in studies):
            metrics.setdefault(metric.name, metric)
    if not metrics:
        raise ValueError(
            "Cannot combine these results: their scorers take the fitted model and are not the "
            "same, so there is no score in common. Evaluate them with the same scoring."
        )
    return tuple(metrics.values())


def _share_a_score_method(studies: Sequence[ResultContents]) -> bool:
    models = (
        model
        for contents in studies
        if contents.inputs
        for model in contents.inputs.workload.models
    )
    return len({score_method_of(model.estimator) for model in models}) <= 1


def _was_scored(contents: ResultContents, metric: Metric) -> bool:
    return any(own.name == metric.name and _are_same(own, metric) for own in contents.metrics)


def _are_same(a: Metric, b: Metric) -> bool:
    return a.standard == b.standard and (a.standard is not None or a.scorer == b.scorer)


def _rescored(contents: ResultContents, name: str, metrics: Sequence[Metric]) -> Record:
    """Without the scores whose name now stands for another scorer."""
    record = copy.copy(contents.records[name])
    valid = {metric.name for metric in metrics if _was_scored(contents, metric)}
    record.scores = {key: scores for key, scores in record.scores.items() if key in valid}
    record.failures = [f for f in record.failures if f.metric is None or f.metric in valid]
    return record
