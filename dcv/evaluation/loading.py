"""``dcv.load``, which reads a run's result from a store, without the run's data or code."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any
from uuid import uuid4

import numpy as np

from dcv.core.dataset import Target
from dcv.core.docstrings import with_shared_text
from dcv.core.errors import counted, warn
from dcv.core.notes import Note
from dcv.core.options import StorePath
from dcv.core.outcome import Outcome
from dcv.core.timeline import Timeline
from dcv.engine.naming import numbered
from dcv.engine.record import Record
from dcv.evaluation.running import result_of
from dcv.results.combining import combine
from dcv.results.contents import ResultContents, weighted
from dcv.results.result import Result
from dcv.scoring.metric import AbsentScorer, Metric
from dcv.store.database import Database
from dcv.store.runs import StoredRun, read_run

RunName = int | str


@with_shared_text
def load(
    store: StorePath, run: RunName | Iterable[RunName] | Mapping[str, RunName] | None = None
) -> Result:
    """Read the result of a run in a store, without X or the models' code.

    Parameters
    ----------
    {existing_store}
    run : int, str, or a list or dict of them, default=None
        A number from ``runs``, or a ``run_name``, which stands for the latest run of that name. By
        default it is the latest run that has a result. An unfinished run gives what it has so far,
        with a warning. Several runs are joined by ``combine``, with a dict's keys as keywords.

    Returns
    -------
    Result
        Of a scorer of your own it has the score on each split; to pool, pass the scorer again.
        Nothing can be refitted from it.

    See Also
    --------
    runs : List the runs in a store.

    Examples
    --------
    {filled_store}
    >>> dcv.load(store, "first").pooled("neg_mean_absolute_error").round(1)
           neg_mean_absolute_error
    model
    ridge                    -48.9
    >>> folder.cleanup()
    """
    if isinstance(run, Mapping):
        return combine(**{str(key): _load(store, each) for key, each in run.items()})
    if isinstance(run, str) or not isinstance(run, Iterable):
        return _load(store, run)
    if not (runs := list(dict.fromkeys(run))):
        raise ValueError("run is empty; name at least one, or leave it out for the latest.")
    return combine(*(_load(store, each) for each in runs))


def _load(store: StorePath, run: RunName | None) -> Result:
    with closing(Database(store)) as database:
        stored = read_run(database, run)
        records = _records(stored)
    if not stored.is_finished:
        settled = sum(record.n_run for record in records.values())
        warn(
            f"Run {stored.number} is unfinished, with {settled:,} of "
            f"{counted(len(records) * len(stored.splits), 'fit')}: it is still going, or was cut "
            "short. Repeating its call completes it."
        )
    return result_of(_empty_contents(stored), records)


def _records(stored: StoredRun) -> dict[str, Record]:
    records = _empty_records(stored)
    position_in_race = np.argsort(stored.splits.sampling_order)

    def is_kept(outcome: Outcome) -> bool:
        """Leave out what idle workers fitted ahead, for a model that a race then dropped."""
        n_run = records[outcome.model].dropped_after
        return n_run is None or all(position_in_race[outcome.settled] < n_run)

    for outcome in filter(is_kept, stored.outcomes):
        records[outcome.model].add(outcome)
    for outcome in filter(is_kept, stored.rebalanced):
        record = records[outcome.model]
        record.rebalanced = record.rebalanced or Record(stored.splits)
        record.rebalanced.add(outcome)
    return dict(zip(numbered([name for name, _ in stored.models]), records, strict=True))


def _empty_records(stored: StoredRun) -> list[Record]:
    """Return a record for each model with its note, description and race, but no outcomes."""
    records = [Record(stored.splits) for _ in stored.models]
    for record, (_, note) in zip(records, stored.models, strict=True):
        record.note = Note.stored(note)
    shared = {key: stored.setup.get(key) for key in ("versions", "seed", "shortcuts", "n_features")}
    # Version 0.1.0 did not describe its models.
    described = stored.setup.get("models") or [{}] * len(records)
    for record, own in zip(records, described, strict=False):
        record.description = shared | own
    for entry in stored.setup.get("race", ()):
        record = records[entry["model"]]
        record.race, record.is_dropped = tuple(map(tuple, entry["stages"])), entry["dropped"]
    return records


def _empty_contents(stored: StoredRun) -> ResultContents:
    samples, weights = stored.samples, stored.samples["score_weights"]
    time = samples.get("time")  # 0.1.0 saved none
    return ResultContents(
        Target(samples["y"], samples["task"], samples.get("is_partly_labelled", False)),
        stored.splits,
        {},
        tuple(weighted(_metric(metric), weights) for metric in stored.setup["metrics"]),
        groups=samples["groups"],
        time=None if time is None else Timeline(time, periods=samples["periods"]),
        score_weights=weights,
        index=samples["index"],
        new_index=samples["new_index"],
        settings=stored.setup["settings"],
        pilot_of=stored.pilot_of,
        seed=stored.setup["seed"],
        splitter=stored.setup.get("splitter", ""),
    )


def _metric(stored: dict[str, Any]) -> Metric:
    """Rebuild a metric from its name or, for a user's own scorer, make a placeholder."""
    scorer = AbsentScorer(stored["fingerprint"] or uuid4().hex, tuple(stored["methods"]))
    lowest, highest = map(float, stored.get("limits", ("-inf", "inf")))
    own = Metric(stored["name"], scorer, own_limits=(lowest, highest))
    return Metric.of_standard(stored["standard"], stored["name"]) or own
