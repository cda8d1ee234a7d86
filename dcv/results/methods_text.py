"""Writes the paragraph that tells a paper's readers how a result was made.

The design is read from the splits themselves, so it is right for any splitter. The rest comes from
each record's ``description``, and is left out where that is empty, as in a store of version 0.1.0.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dcv.core.arrays import IntArray
from dcv.core.errors import counted, joined
from dcv.core.optional_pandas import pd
from dcv.core.outcome import Origin
from dcv.engine.record import Record
from dcv.fitting.warning_log import catching
from dcv.results.contents import ResultContents
from dcv.results.inference import structure
from dcv.results.inference.intervals import suitable_method
from dcv.scoring.metric import Metric

_MOST_NAMED = 12
_LIBRARY_NAMES = {"python": "Python", "sklearn": "scikit-learn", "numpy": "NumPy", "scipy": "SciPy"}


def methods_text(
    contents: ResultContents, summaries: Mapping[Metric, pd.DataFrame], level: float
) -> str:
    """Describe the run, and the intervals of these tables from ``summary``."""
    sentences = [
        *_design(contents),
        *_models(contents),
        *_tuning(contents),
        *_fits(contents),
    ]
    for metric, table in summaries.items():
        sentences += _scores(contents, metric, table, level)
    return " ".join([*sentences, *_comparison(contents), *_software(contents)])


def split_sizes(contents: ResultContents) -> str:
    """Say how many rows the splits train on and test."""
    splits = contents.splits
    return (
        f"{'Each' if len(splits) > 1 else 'The one'} split trains on {span(splits.train_sizes)} "
        f"samples and tests {span(splits.tests.sizes)}"
    )


def span(values: IntArray) -> str:
    """Write the range of some counts, as "40" or "39 to 40"."""
    low, high = values.min(), values.max()
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


def _design(contents: ResultContents) -> Iterator[str]:
    splits, splitter = contents.splits, f" ({contents.splitter})" * bool(contents.splitter)
    yield (
        f"We evaluated {counted(len(contents.records), 'model')} on {_data(contents)} by "
        f"{_scheme(contents)}{splitter}."
    )
    if contents.pilot_of is not None:
        yield f"This was a pilot, on a sample of {len(splits):,} of {contents.pilot_of:,} splits."
    if contents.is_per_unit:
        yield (
            "A sample here is a unit of several rows: the models were fitted on the rows, and "
            "their predictions were averaged within each unit."
        )
    ending = ", all later than its training samples" * structure.follows_time(contents)
    yield f"{split_sizes(contents)}{ending}."
    if structure.overlaps(splits):
        yield "Some splits test samples that they also train on."
    if contents.groups is not None and structure.cuts_groups(contents):
        yield "The splits do not keep groups apart: some train and test on the same group."
    elif contents.groups is not None:
        yield "No split trains and tests on the same group."


def _data(contents: ResultContents) -> str:
    target, details = contents.target, []
    if widths := _recorded(contents, lambda about: about.get("n_features")):
        details.append(f"{span(np.array(widths))} feature{'s' * (widths != [1])}")
    if contents.groups is not None and contents.groups.ndim == 1:
        details.append(counted(len(pd.unique(contents.groups)), "group"))
    if target.is_single_label and len(target.classes) <= _MOST_NAMED:
        counts = zip(
            np.bincount(target.codes[target.is_labelled]), target.classes.tolist(), strict=True
        )
        details.append(joined(f"{count:,} of class {label!r}" for count, label in counts))
    elif target.is_single_label:
        details.append(f"{len(target.classes):,} classes")
    text = counted(contents.splits.n_samples, "sample")
    return f"{text} ({'; '.join(details)})" if details else text


def _scheme(contents: ResultContents) -> str:
    """Name the kind of splits, such as "5-fold cross-validation"."""
    splits, (unit, codes) = contents.splits, structure.independent_units(contents)
    count, times = len(splits), np.unique(splits.test_counts)
    if structure.follows_time(contents):
        return f"{counted(count, 'split')} in time order"
    if splits.trains_on_the_rest:
        most = splits.tests.count_distinct(codes).max()
        if most == 1 and count > 1 and times.max() == 1 and (times.min() or contents.pilot_of):
            return f"leave-one-{'group-' * (unit == 'group')}out cross-validation"
        if len(times) == 1 and (repeats := structure.partitions(splits)):
            sizes = span(np.array(list(map(len, repeats))))
            return (
                f"{len(repeats)} repeats of " * (len(repeats) > 1)
                + f"{sizes}-fold cross-validation"
            )
        if structure.left_out_pairs(contents):
            return f"leave-pair-out cross-validation on {counted(count, 'pair')}"
    return f"{counted(count, 'split')} into training and test samples"


def _models(contents: ResultContents) -> Iterator[str]:
    known = {n: r.description for n, r in contents.records.items() if "estimator" in r.description}
    if not known:
        yield f"The models are {_names(contents.records)}; their parameters were not recorded."
        return
    is_long = len(contents.records) > _MOST_NAMED
    in_grids = [name for name in known if is_long and contents.settings.get(name)]
    alone = [name for name in contents.records if name not in set(in_grids)]
    for name in alone[:_MOST_NAMED]:
        text = known[name]["estimator"] if name in known else "of unrecorded parameters"
        yield f"The model {name!r} is {text}."
    if rest := alone[_MOST_NAMED:]:
        yield f"The description of {counted(len(rest), 'further model')} is left out here."
    yield from _grids(contents, in_grids)
    yield "Parameters that are not shown have their defaults."
    arguments = {argument for about in known.values() for argument in about["fit_arguments"]}
    for argument in sorted(arguments):
        given = [name for name, about in known.items() if argument in about["fit_arguments"]]
        yield f"The fits of {_among(contents, given)} were given {argument}."


def _grids(contents: ResultContents, names: Sequence[str]) -> Iterator[str]:
    """Describe many candidates by one of them, and by the values that their parameters take."""
    grids: dict[tuple[str, ...], list[str]] = {}
    for name in names:
        kind = contents.records[name].description["estimator"].partition("(")[0]
        grids.setdefault((kind, *sorted(contents.settings[name])), []).append(name)
    for (_, *parameters), members in grids.items():
        ranges = (f"{p} {_values([contents.settings[m][p] for m in members])}" for p in parameters)
        first = contents.records[members[0]].description["estimator"]
        yield f"There are {len(members):,} candidates such as {first}, with {joined(ranges)}."


def _values(values: Sequence[Any]) -> str:
    """Describe the values that a grid gives one parameter: by listing them, or by their range."""
    texts = list(dict.fromkeys(map(str, values)))
    if len(texts) > _MOST_NAMED and pd.api.types.is_any_real_numeric_dtype(pd.Series(values)):
        return f"from {min(values):.4g} to {max(values):.4g}"
    return f"in {{{', '.join(texts)}}}" if len(texts) <= _MOST_NAMED else f"of {len(texts):,} kinds"


def _tuning(contents: ResultContents) -> Iterator[str]:
    if tuned := _models_with(contents, lambda r: r.chosen or r.description.get("has_search")):
        yield (
            f"The parameters of {_among(contents, tuned)} were tuned by a search within each "
            "training set (nested cross-validation)."
        )
    if any(record.race for record in contents.records.values()):
        dropped = _models_with(contents, lambda record: record.is_dropped)
        yield (
            f"The models were raced: {len(dropped):,} of them could no longer be expected to win, "
            "and were dropped before the last split."
        )


def _fits(contents: ResultContents) -> Iterator[str]:
    if seeds := _recorded(contents, lambda about: about.get("seed")):
        yield f"Estimators without a seed of their own were seeded from {joined(map(str, seeds))}."
    if by_shortcut := _models_with(contents, lambda record: Origin.SHORTCUT in record.origins):
        levels = {contents.records[name].description.get("shortcuts") for name in by_shortcut}
        limit = "to rounding error" if levels == {"exact"} else "to a converged solver's tolerance"
        limit += " or, for trees and forests, in distribution" * ("all" in levels)
        yield (
            f"Predictions of {_among(contents, by_shortcut)} were computed in part or whole by a "
            f"shortcut that equals refitting {limit}, and that was checked against real fits."
        )
    restored = _models_with(contents, lambda record: Origin.RESTORED in record.origins)
    if restored and _recorded(contents, lambda about: about.get("shortcuts")) != ["off"]:
        yield (
            f"Predictions of {_among(contents, restored)} were reused from an earlier run, in "
            "which shortcuts that equal refitting were allowed."
        )
    if failed := _models_with(contents, lambda record: record.n_failed):
        count = sum(contents.records[name].n_failed for name in failed)
        yield f"{counted(count, 'fit')} of {_names(failed)} failed, and gave no score."
    n_splits = len(contents.splits)
    if unfinished := _models_with(contents, lambda r: r.n_run < n_splits and not r.is_dropped):
        yield f"The run was not completed for {_among(contents, unfinished)}."


def _scores(
    contents: ResultContents, metric: Metric, table: pd.DataFrame, level: float
) -> Iterator[str]:
    with catching(), suitable_method(contents, metric) as method:  # the summary has warned
        score, interval, usual = method.describe()
    weighted = ", with sample weights" * (contents.score_weights is not None)
    yield f"The score {metric.name} is {score}{weighted}."
    used = table["method"][table["low"].notna()]
    if (used == usual).any():
        yield f"Its {level * 100:g}% confidence intervals are {interval}."
    for other, models in used[used != usual].groupby(used):
        yield (
            f"For {_among(contents, list(models.index))}, whose scores hardly vary, the "
            f'{level * 100:g}% interval was made by the method that dcv calls "{other}".'
        )


def _comparison(contents: ResultContents) -> Iterator[str]:
    if len(contents.records) == 2:
        yield "The two models were compared by a paired test."
    elif len(contents.records) > 2:
        yield (
            "Each model was compared with the best by a paired test, with a simultaneous "
            "adjustment for all the pairs (Westfall and Young, 1993)."
        )
    if len(contents.records) > 1:
        yield "The best model was picked on these same splits, so its score is optimistic."


def _software(contents: ResultContents) -> Iterator[str]:
    used = dict.fromkeys(
        f"{_LIBRARY_NAMES.get(name, name)} {version}"
        for record in contents.records.values()
        for key in ("versions", "libraries")
        for name, version in record.description.get(key, {}).items()
    )
    yield f"We used {joined(used)}." if used else "The software's versions were not recorded."


def _models_with(contents: ResultContents, holds: Callable[[Record], object]) -> list[str]:
    return [name for name, record in contents.records.items() if holds(record)]


def _recorded(contents: ResultContents, read: Callable[[Mapping[str, Any]], Any]) -> list[Any]:
    """Return the distinct values that ``read`` finds in the models' descriptions, sorted."""
    return sorted({read(record.description) for record in contents.records.values()} - {None})


def _among(contents: ResultContents, names: Sequence[str]) -> str:
    return "every model" if len(names) == len(contents.records) > 1 else _names(names)


def _names(names: Iterable[str]) -> str:
    return joined(map(repr, names), _MOST_NAMED)
