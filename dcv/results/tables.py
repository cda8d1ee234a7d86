"""The scores, predictions, failures and work of a result as pandas tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dcv.core.arrays import Array, FloatArray
from dcv.core.errors import joined, warn
from dcv.core.forecast import Forecast
from dcv.core.notes import Code
from dcv.core.optional_pandas import pd
from dcv.core.outcome import Origin
from dcv.engine.record import Record
from dcv.results.contents import (
    ResultContents,
    check_replayable,
    pooled_score,
    split_scores,
    with_warning,
)
from dcv.results.entries import counted_once
from dcv.results.inference import aggregation, structure
from dcv.results.oof import columns_of
from dcv.results.rebalancing import needs_rebalancing, warn_of_pooled_ranking
from dcv.scoring.metric import Metric
from dcv.scoring.outputs import output_names


def scores_table(contents: ResultContents, metrics: Sequence[Metric]) -> pd.DataFrame:
    """Build the table of ``Result.scores``: a row per (model, split), a column per metric."""
    names = list(contents.records)
    index = pd.MultiIndex.from_product([model_index(contents), contents.split_labels])
    columns = {
        metric.name: np.concatenate([split_scores(contents, name, metric) for name in names])
        for metric in metrics
    }
    return pd.DataFrame(columns, index)


def pooled_table(
    contents: ResultContents, metrics: Sequence[Metric], per_output: bool = False
) -> pd.DataFrame:
    """Build the table of ``Result.pooled``: a row per model, or per (model, output)."""
    for metric in metrics:
        check_replayable(metric)
        _warn_of_ranking_bias(contents, metric)
    _warn_of_missing_splits(contents)
    if per_output:
        return _per_output_table(contents, metrics)
    columns = {
        m.name: [pooled_score(contents, name, m) for name in contents.records] for m in metrics
    }
    return pd.DataFrame(columns, model_index(contents))


def _per_output_table(contents: ResultContents, metrics: Sequence[Metric]) -> pd.DataFrame:
    parts, models, outputs = [], [], []
    for name, record in contents.records.items():
        own = output_names(contents.target, record.responses)
        predictions = contents.predictions(name)
        scores = np.full((len(own), len(metrics)), np.nan)
        for at, metric in enumerate(metrics if record.done.any() else ()):
            once = counted_once(metric, predictions.tests.values, contents.splits.n_samples)
            scores[:, at] = with_warning(predictions.score_outputs(once), name, metric, "output")
        parts.append(scores)
        models += [name] * len(own)
        outputs += own
    levels = pd.Index(models, name="model"), pd.Index(outputs, name="output", tupleize_cols=False)
    names = [metric.name for metric in metrics]
    return pd.DataFrame(np.vstack(parts), pd.MultiIndex.from_arrays(levels), names)


def _warn_of_ranking_bias(contents: ResultContents, metric: Metric) -> None:
    if aggregation.pairs_for(contents, metric) or needs_rebalancing(contents, metric):
        warn(
            f"This is the raw {metric.name}, which ranks the predictions of different fits and is "
            "biased down. summary() gives the figure without that bias."
        )
    warn_of_pooled_ranking(contents, metric)


def _warn_of_missing_splits(contents: ResultContents) -> None:
    wanted = structure.splits_run(contents)
    lacking = [name for name, r in contents.records.items() if 0 < r.done.sum() < wanted.sum()]
    if lacking:
        warn(
            f"The pooled score of {joined(map(repr, lacking), 5)} leaves out splits that "
            "failed or were not run, which may be the hard ones. summary() allows for that."
        )


def predictions_table(contents: ResultContents) -> pd.DataFrame:
    parts = [_predictions_of(contents, name) for name in contents.records]
    return pd.concat([part for part in parts if len(part)] or parts, ignore_index=True)


def failures_table(contents: ResultContents) -> pd.DataFrame:
    rows = [
        (name, each.split, each.kind, prefix + each.message, each.traceback, each.worker)
        for name, record in contents.records.items()
        for prefix, own in (("", record), ("When rebalanced: ", record.rebalanced))
        for each in sorted(own.failures if own else [], key=lambda failure: failure.split)
    ]
    return pd.DataFrame(rows, columns=["model", "split", "kind", "message", "traceback", "worker"])


def work_table(contents: ResultContents) -> pd.DataFrame:
    """Build the table of ``Result.work``, without the columns that no model has a use for."""
    records = contents.records.values()
    is_used = {
        "inner_fits": any(record.chosen for record in records),
        "rebalanced": any(record.rebalanced for record in records),
        "dropped_after": any(record.race for record in records),
    }
    table = pd.DataFrame(list(map(_work_of, records)), model_index(contents))
    return table[[column for column in table if is_used.get(column, True)]]


def pilot_table(contents: ResultContents) -> pd.DataFrame:
    """Project the mean time of the fits that succeeded onto every split of the whole job."""
    records = contents.records.values()
    forecast = Forecast()
    for name, record in contents.records.items():
        forecast.add(name, _seconds(record)[record.done])
    hours = [forecast.cost(name, contents.pilot_of or 0) / 3600 for name in contents.records]
    table = pd.DataFrame(
        {"sampled": len(contents.splits), "splits": contents.pilot_of}, model_index(contents)
    )
    # A shortcut does most of its work once, so its time grows far more slowly than the splits.
    too_small = Code.TOO_FEW_SPLITS, Code.NO_QUICKER
    is_bound = [Origin.SHORTCUT in r.origins or r.note.has(*too_small) for r in records]
    return table.assign(core_hours=hours, upper_bound=is_bound)


def extracts_table(contents: ResultContents, name: str) -> pd.DataFrame:
    record = contents.records[name]
    if not record.extracts and record.done.any():
        raise ValueError("Nothing was extracted; pass extract= to evaluate.")
    numbers = sorted(record.extracts)
    rows = [
        {key: value[()] if value.ndim == 0 else value for key, value in record.extracts[n].items()}
        for n in numbers
    ]
    return pd.DataFrame(rows, pd.Index(numbers, name="split"))


def chosen_table(contents: ResultContents, name: str) -> pd.DataFrame:
    chosen = contents.records[name].chosen
    if not chosen:
        raise ValueError(
            f"Model {name!r} chose no parameters: it is no search, or none of its fits succeeded."
        )
    numbers = pd.Index(sorted(chosen), name="split")
    return pd.DataFrame(parameter_columns({n: chosen[n] for n in numbers}, numbers), numbers)


def parameter_columns(
    settings: Mapping[Any, Mapping[str, Any]], index: pd.Index, prefix: str = ""
) -> dict[str, pd.Series]:
    """Return a column for each parameter in ``settings``, which maps row labels to parameters."""
    columns = {}
    for key in dict.fromkeys(key for values in settings.values() for key in values):
        values = [settings.get(row, {}).get(key, np.nan) for row in index]
        column = pd.Series(values, index, dtype=object)
        # Inferring would turn a depth of 3 beside a None into 3.0 beside a NaN.
        are_alike = len({type(value) for value in values}) == 1
        columns[prefix + key] = column.infer_objects() if are_alike else column
    return columns


def model_index(contents: ResultContents) -> pd.Index:
    return pd.Index(list(contents.records), name="model")


def _predictions_of(contents: ResultContents, name: str) -> pd.DataFrame:
    predictions = contents.predictions(name)
    samples = predictions.tests.values.astype(np.intp)
    numbers = contents.splits.numbers[contents.records[name].done]
    columns: dict[str, Any] = {
        "model": name,
        "split": np.repeat(numbers, predictions.tests.sizes),
        "sample": samples,
    }
    groups = contents.groups
    columns |= {"group": None} if groups is None else _by_output("group", groups[samples])
    if contents.target.y is not None:
        columns |= _by_output("truth", contents.target.values[samples])
    if "predict" in predictions.responses:
        columns |= _by_output("prediction", predictions.responses["predict"])
    return pd.DataFrame(columns)


def _by_output(title: str, values: Array) -> dict[str, Array]:
    """Split values into columns named ``title``, or ``title_0`` and so on if there are several."""
    return {f"{title}_{key}" if key else title: own for key, own in columns_of(values).items()}


def _seconds(record: Record) -> FloatArray:
    """Return the time spent on each split, in both rounds."""
    further = _seconds(record.rebalanced) if record.rebalanced else 0
    return record.fit_seconds + record.score_seconds + further


def _work_of(record: Record) -> dict[str, Any]:
    counts = np.bincount(record.origins, minlength=max(Origin) + 1)
    return {
        **{origin.name.lower(): counts[origin] for origin in Origin},
        "failed": record.n_failed,
        "inner_fits": record.inner_fits,
        "rebalanced": record.rebalanced.done.sum() if record.rebalanced else 0,
        "dropped_after": record.dropped_after or np.nan,
        "seconds": _seconds(record).sum(),
        "note": record.note.text,
    }
