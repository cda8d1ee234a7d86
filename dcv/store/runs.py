"""List a store's runs, read one, or drop one."""

from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from numbers import Integral

from dcv.core.errors import suggestion
from dcv.core.optional_pandas import pd
from dcv.core.options import StorePath
from dcv.core.outcome import Outcome
from dcv.core.splits import Splits
from dcv.store.database import Database, Unavailable
from dcv.store.documents import Document, SavedOutcome, splits_from
from dcv.store.writer import RunLabel

COLUMNS = {
    "run": "int64",
    "name": object,
    "started": "datetime64[ms, UTC]",
    "finished": "datetime64[ms, UTC]",
    "models": object,
    "metric": object,
    "samples": "int64",
    "splits": "int64",
    "pilot_of": "Int64",
    "done": "int64",
    "failed": "int64",
    "has_result": bool,
}
_LISTING = """
    SELECT runs.id, name, started, finished, setup, n_samples, n_splits, pilot_of,
        coalesce(sum(n_done), 0), coalesce(sum(n_failed), 0), samples IS NOT NULL
    FROM runs LEFT JOIN entries ON run = runs.id GROUP BY runs.id ORDER BY runs.id
"""
_COPIES = """
    SELECT runs.id, finished FROM runs LEFT JOIN entries ON run = runs.id
    WHERE name = ? AND started = ? GROUP BY runs.id
    ORDER BY finished IS NULL, sum(n_done + n_failed) DESC, runs.id DESC
"""
_DELETE_UNUSED = (
    "DELETE FROM draws WHERE target = :target AND :target NOT IN"
    " (SELECT target FROM runs WHERE target IS NOT NULL)",
    "DELETE FROM outcomes WHERE id NOT IN (SELECT outcome FROM entries)",
    """DELETE FROM documents WHERE sha256 NOT IN (
        SELECT setup FROM runs
        UNION SELECT samples FROM runs WHERE samples IS NOT NULL
        UNION SELECT splits FROM runs WHERE splits IS NOT NULL
        UNION SELECT splits FROM outcomes
        UNION SELECT document FROM outcomes
        UNION SELECT revision FROM entries WHERE revision IS NOT NULL
        UNION SELECT document FROM draws
    )""",
)


def list_runs(store: StorePath) -> pd.DataFrame:
    """Return the table of ``dcv.runs`` for a store."""
    with closing(Database(store)) as database, database.reading():
        found = database.rows(_LISTING)
        rows = [(*row[:4], *_names_in(database, row[0], row[4]), *row[5:]) for row in found]
    return pd.DataFrame(rows, columns=list(COLUMNS), dtype=object).astype(COLUMNS).set_index("run")


def drop_stored_run(store: StorePath, run: int | str) -> None:
    """Delete a run, with the outcomes and the data that no other run uses."""
    with closing(Database(store)) as database:
        with database.reading():
            number, *others = _numbers_of(database, run)
        if others:
            listed = ", ".join(map(str, sorted([number, *others])))
            raise ValueError(f"Runs {listed} are all named {run!r}; drop one by its number.")
        with database.writing():
            _delete(database, number)
        database.shrink()


def is_saved_whole(store: StorePath, label: RunLabel) -> bool:
    """Return whether the store has a finished copy of the submitted run with this label."""
    with suppress(Unavailable), closing(Database(store)) as database, database.reading():
        return any(finished for _, finished in database.rows(_COPIES, label.name, label.started))
    return False


def keep_fullest(store: StorePath, label: RunLabel) -> None:
    """Keep one copy of a submitted run, which is saved anew each time that it is collected."""
    with suppress(Unavailable), closing(Database(store)) as database, database.writing():
        for number, _ in database.rows(_COPIES, label.name, label.started)[1:]:
            _delete(database, number)


def _delete(database: Database, number: int) -> None:
    target = database.value("SELECT target FROM runs WHERE id = ?", number)
    database.execute("DELETE FROM runs WHERE id = ?", (number,))
    for statement in _DELETE_UNUSED:
        database.execute(statement, {"target": target})


@dataclass(frozen=True, eq=False)
class StoredRun:
    """A run as it was saved, from which ``load`` builds a result."""

    number: int
    is_finished: bool
    pilot_of: int | None
    setup: Document
    samples: Document
    splits: Splits
    models: list[tuple[str, str]]
    """(name, note) of each model."""
    outcomes: Iterator[Outcome]
    """Each is read when it is needed, in a transaction of its own, so that no writer waits."""
    rebalanced: Iterator[Outcome]
    """The outcomes of the run's rebalanced round, if it had one."""


def read_run(database: Database, run: int | str | None) -> StoredRun:
    """Read a run; by default, the latest that has a result."""
    with database.reading():
        number = _run_with_result(database, run)
        sql = "SELECT finished, pilot_of, setup, samples, splits FROM runs WHERE id = ?"
        finished, pilot_of, *addresses = database.rows(sql, number)[0]
        setup, samples, splits = map(database.get, addresses)
        models = _models(database, number)
        sql = """SELECT splits, model, document, revision FROM entries
            LEFT JOIN outcomes ON outcome = outcomes.id WHERE run = ? AND model < ?
            ORDER BY entries.id"""  # later models are the candidates of nested searches
        entries = database.rows(sql, number, len(models))
        own = splits_from(splits)
        # A search may have rebalanced splits as its own, and then has no second round.
        others = set() if own.is_rebalanced else {row[0] for row in entries} - {None, addresses[2]}
        second = {each for each in others if splits_from(database.get(each)).is_rebalanced}
    outcomes = (_outcome(database, number, *row[1:]) for row in entries if row[0] not in second)
    rebalanced = (_outcome(database, number, *row[1:]) for row in entries if row[0] in second)
    return StoredRun(
        number, bool(finished), pilot_of, setup, samples, own, models, outcomes, rebalanced
    )


def _outcome(
    database: Database, run: int, model: int, address: str, revision: str | None
) -> Outcome:
    with database.reading():
        if not database.has_row("runs", run):
            raise ValueError(f"Run {run} was dropped from {database.path} while it was being read.")
        saved = SavedOutcome.of(database.get(address), model, 0)
        return saved.outcome if revision is None else saved.revised(database.get(revision))


def _run_with_result(database: Database, run: int | str | None) -> int:
    """Return the latest run that ``run`` can mean and that ``load`` can open."""
    for number in _numbers_of(database, run):
        if database.value("SELECT samples FROM runs WHERE id = ?", number):
            return number
    raise ValueError(
        f"{'No run' if run is None else f'Run {run!r}'} in {database.path} has "
        f"{'a' if run is None else 'no'} Result. One comes of scoring one pass over the splits, "
        "as evaluate, cross_validate and the searches do. To get back the answer of any other "
        "call, repeat it with this store."
    )


def _numbers_of(database: Database, run: int | str | None) -> list[int]:
    """List the runs that ``run`` can mean, latest first."""
    if isinstance(run, bool) or not isinstance(run, Integral | str | None):
        raise TypeError(f"run must be a run's number or name; got {run!r}.")
    names = dict(database.rows("SELECT id, name FROM runs ORDER BY id DESC"))
    if not names:
        raise ValueError(f"The store {database.path} holds no runs.")
    if numbers := [number for number, name in names.items() if run in (None, number, name)]:
        return numbers
    named = [name for name in names.values() if name]
    hint = suggestion(run, named if named and isinstance(run, str) else sorted(names))
    raise ValueError(f"There is no run {run!r} in {database.path}; {hint}")


def _models(database: Database, run: int) -> list[tuple[str, str]]:
    return database.rows("SELECT name, note FROM models WHERE run = ? ORDER BY position", run)


def _names_in(database: Database, run: int, setup: str) -> tuple[list[str], str | None]:
    """Return the names of a run's models, and of its first metric."""
    metrics = database.get(setup)["metrics"]
    return [name for name, _ in _models(database, run)], metrics[0]["name"] if metrics else None
