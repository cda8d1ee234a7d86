"""format_2.dcv was written by ``write`` and is never replaced: every release must read it all."""

import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier
from sklearn.semi_supervised import SelfTrainingClassifier

import dcv
from dcv.results.result import contents_of
from dcv.store.database import Database
from tests.store.checks import assert_same_numbers
from tests.store.test_format_1 import schema

FIXTURE = Path(__file__).with_name("format_2.dcv")
X = 1.3 ** np.arange(16.0)[:, None]  # no two distances are equal
Y = np.array([0, 0, 1, 0, 0, 0, 1, 0, 1, 0, 1, 1, 0, 1, 1, 0])
NEIGHBOURS = KNeighborsClassifier(3)
CALLS = {
    "rebalanced": {"models": NEIGHBOURS, "y": Y, "cv": "loo", "scoring": ["roc_auc", "accuracy"]},
    "partly labelled": {
        "models": SelfTrainingClassifier(NEIGHBOURS),
        "y": np.where(np.isin(np.arange(16), [1, 4, 9, 12]), -1, Y),
        "cv": [(np.arange(at, 16, 2), np.arange(1 - at, 16, 2)) for at in (0, 1)],
        "scoring": "accuracy",
    },
}


def evaluated(name, **more):
    return dcv.evaluate(X=X, **CALLS[name], n_jobs=1, shortcuts="off", random_state=0, **more)


def write(store):
    for name in CALLS:
        evaluated(name, store=store, run_name=name)


@pytest.fixture
def store(store):
    return shutil.copy(FIXTURE, store)


@pytest.mark.parametrize("name", CALLS)
def test_each_result_is_what_its_call_gives(store, name):
    assert_same_numbers(dcv.load(store, name), evaluated(name))
    assert Path(store).read_bytes() == FIXTURE.read_bytes()


def test_it_holds_all_that_format_2_added(store):
    assert schema(store)[0] == 2
    with closing(Database(store)) as database, database.reading():
        addresses = database.rows("SELECT sha256 FROM documents")
        documents = [database.get(address) for (address,) in addresses]
    assert any(3 in document["forms"] for document in documents if "forms" in document)
    metrics = [m for document in documents if "versions" in document for m in document["metrics"]]
    assert [metric["limits"] for metric in metrics] == [["0.0", "1.0"]] * 3
    assert contents_of(dcv.load(store, "partly labelled")).target.is_partly_labelled
    assert dcv.runs(store)["done"].tolist() == [32, 2]
