"""format_1.dcv was written by ``write`` and is never replaced: every release must read it all."""

import shutil
import sqlite3
import warnings
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import TimeSeriesSplit

import dcv
from dcv.store import documents
from dcv.store.codec import _BUILDERS
from dcv.store.database import FORMAT, Database
from dcv.store.documents import SavedOutcome
from tests.learners import Mean, numbered_rows
from tests.store.checks import ROOT, assert_same, assert_same_numbers
from tests.store.test_codec import COLUMNS, SCALARS

FIXTURE = Path(__file__).with_name("format_1.dcv")
VALUES = "e424b301719c0857e3576d3ba8254b5980b872ed1e5fae1b581fd7bb303bd8e9"
X, Y = numbered_rows(12)
DAYS = pd.date_range("2020-01-01", periods=12, unit="us", name="day")
LABELS = pd.Series(pd.Categorical(list("abbabbabbaab")), DAYS, name="kind")
RECORDS = np.array([(1, [2.0, 3.0])], [("a", "i1"), ("b", "f4", 2)])
LEVELS = pd.DataFrame({"a": [1, 2]}, pd.MultiIndex.from_arrays([["x", "y"], [3, 4]]))


class Threshold(ClassifierMixin, BaseEstimator):
    def __init__(self, at=0):
        self.at = at

    def fit(self, X, y):
        warnings.warn("It learns nothing.", stacklevel=1)
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return np.where(np.asarray(X) > self.at, [0.25, 0.75], [0.875, 0.125])

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


def rows(fitted, X, y):
    return float(len(X))


LABELLED = {
    "models": dcv.grid(Threshold(), {"at": [2, 7]}),
    "X": pd.DataFrame(X, DAYS),
    "y": LABELS,
    "cv": 2,
    "groups": np.array(["p", "q"]).repeat(6),
    "score_weights": Y + 1,
    "X_new": pd.DataFrame(X[1::4], ["u", "v", "w"]),
    "extract": lambda fitted, X, y: {"at": fitted.at, "rows": np.asarray(X)[:, 0]},
}
NUMBERED = {"X": X, "y": Y, "scoring": "neg_mean_absolute_error"}
CALLS = {
    "labels": LABELLED | {"scoring": {"accuracy": "accuracy", "rows": rows}},
    "rescored": LABELLED | {"scoring": "balanced_accuracy"},
    "pilot": NUMBERED | {"models": Mean(), "cv": "loo", "pilot": 3},
    "resumed": NUMBERED | {"models": {"a": Mean(), "b": Mean(fail_without=5)}, "cv": "loo"},
    "ranges": NUMBERED | {"models": Mean(), "cv": TimeSeriesSplit(3)},
    "listed": NUMBERED | {"models": Mean(), "cv": [([7, 1, 4], [0, 9]), ([3, 2], [9, 11])]},
}


def evaluated(name, **more):
    with warnings.catch_warnings(action="always", record=True):
        return dcv.evaluate(**CALLS[name], n_jobs=1, shortcuts="off", **more)


def write(store):
    """Returns the address of a document with every kind of value."""
    fields = documents._fields

    def without_paths(record, names):
        found = fields(record, names).items()
        return {k: v.replace(f"{ROOT}/", "") if isinstance(v, str) else v for k, v in found}

    with patch.object(documents, "_fields", without_paths):
        for name in CALLS:
            evaluated(name, store=store, run_name=name)
        dcv.learning_curve(Mean(), X, Y, cv=2, train_sizes=[3, 4], shuffle=True, store=store)
        with pytest.raises(ArithmeticError):
            dcv.evaluate(Mean(fail_without=11), X, Y, cv=3, on_error="raise", store=store, n_jobs=1)
    values = [SCALARS, list(map(pd.Series, COLUMNS)), RECORDS, LEVELS, sparse.csr_array(X)]
    with closing(Database(store)) as database, database.writing():
        return database.put(values)


@pytest.fixture
def store(store):
    return shutil.copy(FIXTURE, store)


@pytest.mark.parametrize("name", CALLS)
def test_each_result_is_what_its_call_gives(store, name):
    assert_same_numbers(dcv.load(store, name), evaluated(name))


def test_how_the_results_came_about(store):
    work = dcv.load(store, "resumed").work
    assert work[["fitted", "restored", "failed"]].to_numpy().tolist() == [[9, 3, 0], [11, 0, 1]]
    assert "ArithmeticError: no row 5" in dcv.load(store, "resumed").failures["traceback"].item()
    assert dcv.load(store, "pilot").pilot["splits"].item() == 12
    with pytest.warns(UserWarning, match="Run 8 is unfinished"):
        assert_same(dcv.load(store).oof(), np.repeat([7.5, 5.5, np.nan], 4))
    table = dcv.runs(store)
    assert table["name"].tolist() == [*CALLS, None, None]
    assert table["done"].tolist() == [4, 4, 3, 23, 3, 2, 4, 2]


def test_every_outcome_and_every_kind_of_value(store):
    with closing(Database(store)) as database, database.reading():
        addresses = database.execute("SELECT document FROM outcomes").fetchall()
        saved = [SavedOutcome.of(database.get(address), 0, 0) for (address,) in addresses]
        scalars, columns, records, levels, matrix = database.get(VALUES)
    assert {w.message for one in saved for w in one.warnings} == {"It learns nothing."}
    assert sum(len(one.outcome.train_scores.get("score", ())) for one in saved) == 4
    # Later releases may add to the ends of these two lists.
    assert repr(scalars) == repr(SCALARS[: len(scalars)])
    assert_same(columns, list(map(pd.Series, COLUMNS[: len(columns)])))
    assert_same([records, levels, matrix.toarray()], [RECORDS, LEVELS, X])


def test_runs_can_be_added_and_dropped(store):
    added = evaluated("ranges", store=store)
    dcv.drop_run(store, "labels")
    assert_same_numbers(dcv.load(store), added)
    assert_same_numbers(dcv.load(store, "rescored"), evaluated("rescored"))


def schema(store):
    with closing(sqlite3.connect(store)) as connection:
        version = connection.execute("PRAGMA user_version").fetchone()[0]
        return version, connection.execute("SELECT sql FROM sqlite_master").fetchall()


def test_reading_leaves_the_format_and_writing_brings_it_up_to_date(store, tmp_path):
    dcv.load(store, "labels"), dcv.runs(store)
    assert Path(store).read_bytes() == FIXTURE.read_bytes()
    for each in store, tmp_path / "new.dcv":
        evaluated("listed", store=each)
    assert schema(store) == schema(tmp_path / "new.dcv")
    assert schema(store)[0] == FORMAT


def test_the_docs_name_every_column_field_and_kind_of_value(store):
    with closing(sqlite3.connect(store)) as connection:
        query = """SELECT c.name FROM sqlite_master t, pragma_table_info(t.name) c
            WHERE t.name NOT LIKE 'sqlite%'
            UNION SELECT key FROM documents, json_each(documents.json)
            WHERE documents.json LIKE '{%'"""
        names = [name for (name,) in connection.execute(query)]
    page = (ROOT / "docs/reference/store-format.md").read_text("utf-8")
    assert [name for name in [*names, *_BUILDERS] if f"`{name}`" not in page] == []
