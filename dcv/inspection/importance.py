"""``dcv.importance``, which measures how much a model's score depends on each column."""

import math
from numbers import Integral
from typing import Any, Literal, Unpack

import pandas as pd

from dcv.core.docstrings import with_shared_text
from dcv.core.errors import check_choice
from dcv.core.limits import Limit
from dcv.core.options import RunKeywords
from dcv.engine.notices import warn_failures
from dcv.inspection.column_sets import ColumnSet, column_sets
from dcv.inspection.dropping import by_dropping
from dcv.inspection.permuting import by_permuting
from dcv.inspection.study import Findings, Study
from dcv.inspection.table import importance_table
from dcv.results.contents import ResultContents, check_replayable
from dcv.results.inference.estimates import check_level
from dcv.results.inference.intervals import suitable_method
from dcv.results.inference.ranking import ranked
from dcv.results.rebalancing import check_one_label
from dcv.results.result import Result, contents_of
from dcv.scoring.metric import Metric

_MOST_REPEATS = 5
_ENOUGH_PREDICTIONS = 10_000  # for each column, beyond which more permutations gain little


@with_shared_text
def importance(
    result: Result,
    model: str | None = None,
    *,
    method: Literal["permute", "drop"] = "permute",
    columns: Any = None,
    scoring: Any = None,
    level: float = 0.95,
    n_repeats: int | None = None,
    **run_options: Unpack[RunKeywords],
) -> pd.DataFrame:
    """Measure how far a model's cross-validated score falls without each column of X.

    The columns are your own, before any step of a pipeline encodes them. The splits, groups, time,
    weights and seed are those of the result, and the intervals are those of ``Result.compare``.

    Parameters
    ----------
    result : Result
        It must hold its data and models, as a result of ``evaluate`` or its pickle does. One from
        ``load`` does not.
    model : str, default=None
        A model's name; by default the best model's.
    method : {"permute", "drop"}, default="permute"
        "permute" gives each test row another row's value, and finds what the fitted models rely on.
        It takes one fit for each split, or none after ``keep_models=True``. "drop" fits each split
        again without the column, and finds what no other column can replace.
    columns : list or dict, default=None
        The names or positions of the columns to measure; by default all. A dict gives named sets,
        such as ``{"size": ["height", "weight"]}``, whose columns are permuted or dropped together.
    scoring : str or scorer, default=None
        One metric; by default the run's main one.
    {level}
    n_repeats : int, default=None
        The number of permutations to average. By default it is 5, and falls to 1 as the splits'
        test rows go from 2,500 to 10,000 in all.
    {run_options}

    Returns
    -------
    DataFrame
        It has a row for each column or set, largest first, and these columns. Its ``attrs`` hold
        the ``model``, ``metric``, ``method`` and ``level``.

        importance
            The model's score less its score without the column. It is positive if the column helps.
        low, high
            Its confidence interval. A ``low`` above zero is evidence that the column helps.
            ``high`` is never below zero, so the interval does not show that a column does harm.
        note
            Any reason to doubt the row.

    See Also
    --------
    dcv.plot.importance : Draw the table.

    References
    ----------
    Breiman (2001). Random forests. Machine Learning 45, 5-32.

    Lei, G'Sell, Rinaldo, Tibshirani and Wasserman (2018). Distribution-free predictive inference
    for regression. Journal of the American Statistical Association 113, 1094-1111.

    Examples
    --------
    {diabetes}
    >>> result = dcv.evaluate(Ridge(0.1), X, y, random_state=0, n_jobs=1)
    >>> dcv.importance(result)[["importance", "low", "high"]].head(3).round(2)
            importance   low  high
    column
    2             0.19  0.09  0.30
    8             0.16  0.10  0.21
    3             0.07  0.03  0.12
    >>> sets = {"body": [2, 3], "blood": range(4, 10)}
    >>> dcv.importance(result, method="drop", columns=sets)["importance"].round(2)
    column
    body     0.13
    blood    0.11
    Name: importance, dtype: float64
    """
    contents = contents_of(result)
    check_choice("method", method, ("permute", "drop"))
    check_level(level)
    _check_repeats(n_repeats, method)
    study = _study_of(contents, model, contents.metric_for(scoring), run_options)
    sets = column_sets(study.workload.data.X, columns)
    n_entries = len(contents.splits.tests.values)
    usual = min(math.ceil(_ENOUGH_PREDICTIONS / n_entries), _MOST_REPEATS)
    n_repeats = 1 if method == "drop" else int(n_repeats or usual)
    Limit.PREDICTIONS.check(len(sets) * n_repeats * n_entries * _values_per_entry(study))
    found = by_dropping(study, sets) if method == "drop" else by_permuting(study, sets, n_repeats)
    _warn_of_failures(study, sets, found)
    table = importance_table(study, sets, found, level)
    table.attrs.update(model=study.model.name, metric=study.metric.name, method=method, level=level)
    return table


def _check_repeats(n_repeats: object, method: str) -> None:
    if n_repeats is None:
        return
    if isinstance(n_repeats, bool) or not isinstance(n_repeats, Integral) or int(n_repeats) < 1:
        raise ValueError(f"n_repeats must be a whole number from 1 up; got {n_repeats!r}.")
    if method == "drop":
        raise ValueError('n_repeats counts permutations; with method="drop", leave it out.')


def _study_of(
    contents: ResultContents, name: str | None, metric: Metric, changes: RunKeywords
) -> Study:
    """Pick the model, and refuse one that cannot be fitted or scored again."""
    metric.check_higher_is_better("measure importance")
    if name is None:
        has_choice = len(contents.records) > 1 and contents.all_inputs
        name = _best(contents, metric) if has_choice else next(iter(contents.records))
    contents = contents.only([name])
    inputs = next((part for part in contents.all_inputs if part.workload.models), None)
    if inputs is None:
        raise ValueError(_why_no_inputs(contents, name))
    inputs.check_unchanged()
    if inputs.workload.models[0].is_pairwise:
        raise ValueError(
            f"Model {name!r} takes a precomputed kernel, whose columns are samples. Evaluate one "
            "that computes its kernel from the features."
        )
    if not contents.records[name].done.any():
        raise ValueError(f"Model {name!r} has no fit that succeeded; {contents.why_empty(name)}.")
    if metric.lacks_code:
        check_replayable(metric)
    check_one_label(contents, metric)
    return Study(contents, inputs, metric, inputs.options.updated(**changes))


def _best(contents: ResultContents, metric: Metric) -> str:
    """Name the best model by this metric, or by the run's own if this one needs the models."""
    by = contents.metrics[0] if metric.needs_model and metric not in contents.metrics else metric
    with suitable_method(contents, by) as method:
        return ranked(method)[0]


def _why_no_inputs(contents: ResultContents, name: str) -> str:
    if contents.is_per_unit:
        return "A result of per_unit has no X. Pass the result that it was made from."
    if contents.records[name].stack_weights is not None:
        return (
            f"{name!r} is an assessed stack, which has only predictions. Name one of its base "
            "models, or evaluate a StackingClassifier or StackingRegressor of them."
        )
    return (
        "Importance needs X and the model, which this result lacks: a store holds neither, nor "
        "does the pickle of a combined result or of data on a cluster. Repeat evaluate and pass "
        "its result; with the same store, that fits nothing."
    )


def _values_per_entry(study: Study) -> int:
    kept = (r for name, r in study.record.responses.items() if name in study.model.methods)
    return max(sum(response[0:1].size for response in kept), 1)


def _warn_of_failures(study: Study, sets: list[ColumnSet], found: Findings) -> None:
    """Warn of the fits that failed, or raise if no column could be measured."""
    name = study.model.name
    failures = [] if found.whole is study.record else [(name, f) for f in found.whole.failures]
    records = [without[0] for without in found.without]
    for each, record in zip(sets, records, strict=True):
        failures += [(f"{name} without {each.name}", failure) for failure in record.failures]
    if failures and not any(record.done.any() for record in records):
        culprit, first = failures[0]
        message = f"No column could be measured: {culprit} failed with {first.message}"
        raise ValueError(message) from first.exception()
    is_permuted = not any(record.failures for record in records)
    n_fits = found.whole.n_run + (0 if is_permuted else sum(record.n_run for record in records))
    warn_failures(failures, n_fits, "The table's notes say on how many splits each row rests.")
