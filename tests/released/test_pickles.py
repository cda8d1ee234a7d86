"""What users pickled or stored with a release opens, whole. ``record.py`` wrote the files."""

import io
import json
import pickle
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from pandas.testing import assert_frame_equal
from sklearn.base import clone

import dcv
from dcv.results import pickling
from dcv.results.result import contents_of
from tests.released.cases import CASES, FRAME, REAL, STORED_RUNS, WORDS, X, plain

HERE = Path(__file__).parent
PICKLES = sorted(HERE.glob("*/*.pkl"))
# The predictions from which these answers are derived are still compared.
NOW_DERIVED_OTHERWISE = {
    "result_shuffled": ["pooled"],  # a sample counts once, however many splits test it
}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:1 fit failed")


def pickles(*prefixes):
    paths = [path for path in PICKLES if path.stem.startswith(prefixes)]
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda p: f"{p.parent.name}-{p.stem}")


def check_libraries(path):
    """Skips a pickle that holds objects of a library which is now at another minor version."""
    versions = json.loads(path.with_name("versions.json").read_text())
    for name, then in versions.items():
        is_held = name != "python" and name.encode() in path.read_bytes()
        if is_held and import_module(name).__version__.split(".")[:2] != then.split(".")[:2]:
            pytest.skip(f"It holds objects of {name} {then}, whose pickles dcv cannot promise.")


def load(path):
    check_libraries(path)
    with path.open("rb") as file:
        return pickle.load(file)


def assert_holds(found, recorded, where=""):
    """Compares numbers up to rounding, and lets a table gain columns."""
    if isinstance(recorded, dict):
        for key, entry in recorded.items():
            assert_holds(found[key], entry, f"{where}/{key}")
    elif isinstance(recorded, list):
        for place, pair in enumerate(zip(found, recorded, strict=True)):
            assert_holds(*pair, f"{where}/{place}")
    elif isinstance(recorded, float):
        assert found == pytest.approx(recorded, rel=1e-6, abs=1e-9), where
    else:
        assert found == recorded, where


def recorded_answers(path):
    recorded = json.loads(path.with_name("answers.json").read_text())[path.stem]
    for key in NOW_DERIVED_OTHERWISE.get(path.stem, ()):
        del recorded[key]
    return recorded


def assert_answers_as_recorded(value, path):
    _, read = CASES[path.stem]
    assert_holds(plain(read(value)), recorded_answers(path))


@pickles("")
def test_it_answers_as_it_did_and_can_be_pickled_again(path):
    value = load(path)
    assert_answers_as_recorded(value, path)
    assert_answers_as_recorded(pickle.loads(pickle.dumps(value)), path)


# The libraries are imported once. Each pickle then gets a process that has not yet seen dcv.
LOAD_EACH_AFRESH = """
import os, pickle, sys
import distributed, lightgbm, pandas, sklearn.ensemble, xgboost
for path in sys.argv[1:]:
    if not os.fork():
        with open(path, "rb") as file:
            assert "dcv" not in sys.modules
            pickle.load(file)
        os._exit(0)
    if os.wait()[1]:
        sys.exit(f"{path} does not load.")
"""


@pytest.mark.slow
def test_each_loads_in_a_program_that_has_not_imported_dcv():
    for path in PICKLES:
        check_libraries(path)
    subprocess.run(
        [sys.executable, "-c", LOAD_EACH_AFRESH, *PICKLES], cwd=HERE.parents[1], check=True
    )


@pickles("stack_classifier", "stack_regressor", "search_randomized", "search_pooled")
def test_an_estimator_can_be_shown_cloned_and_fitted_again(path):
    old = load(path)
    assert type(old).__name__ in repr(old)
    data = (FRAME, WORDS) if hasattr(old, "classes_") else (X, REAL)
    assert_answers_as_recorded(clone(old).fit(*data), path)
    assert_answers_as_recorded(old.fit(*data), path)


def named_in(pickled):
    """Lists what a pickle imports from dcv."""
    names = set()

    class Spy(pickle.Unpickler):
        def find_class(self, module, name):
            names.update([name] * module.startswith("dcv"))
            return super().find_class(module, name)

    Spy(io.BytesIO(pickled)).load()
    return names


@pytest.mark.slow
@pickles("result_")
def test_a_result_now_pickles_without_naming_an_internal_class(path):
    make, read = CASES[path.stem]
    for result in (load(path), make()):
        assert {"Result"} <= named_in(pickle.dumps(result)) <= set(dcv.__all__)
        assert_holds(plain(read(pickle.loads(pickle.dumps(result)))), plain(read(result)))


@pytest.mark.slow
@pickles("result_")
def test_the_same_call_still_gives_the_same_result(path):
    """Only the work that it takes may change."""
    make, read = CASES[path.stem]
    recorded = recorded_answers(path)
    recorded.pop("work", None)
    assert_holds(plain(read(make())), recorded)


def test_a_result_that_was_pickled_again_can_be_stacked_and_shares_its_splits():
    result = CASES["result_regression"][0]()
    again = pickle.loads(pickle.dumps(result))
    np.testing.assert_allclose(*(dcv.stack(each).predict(X) for each in (result, again)))
    contents = contents_of(again)
    assert all(record.splits is contents.splits for record in contents.records.values())


def test_a_result_of_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pickling, "VERSION", pickling.VERSION + 1)
        pickled = pickle.dumps(CASES["result_regression"][0]())
    with pytest.raises(ValueError, match="upgrade dcv"):
        pickle.loads(pickled)


@pickles("result_")
def test_a_result_concludes_what_a_new_one_does(path):
    old, new = load(path), CASES[path.stem][0]()
    assert_frame_equal(old.summary(), new.summary())
    assert list(old.work) == list(new.work)
    assert all(model in repr(old) for model in old.models)


@pytest.mark.slow
@pickles("result_regression", "result_classification", "result_leave_one_out")
def test_a_result_can_be_stacked_and_the_stack_assessed(path):
    old, new = load(path), CASES[path.stem][0]()
    rows = X if old.classes is None else FRAME
    arguments = {"final_estimator": dcv.ConvexWeights(), "models": old.models[:2], "n_jobs": 1}
    stacks = [dcv.stack(result, **arguments) for result in (old, new)]
    np.testing.assert_allclose(*(stack.transform(rows) for stack in stacks))
    np.testing.assert_allclose(*(stack.weights_ for stack in stacks), atol=1e-6)
    assert_frame_equal(*(dcv.assess_stack(result, **arguments).scores() for result in (old, new)))


@pickles("result_regression")
def test_a_result_combines_with_a_new_one(path):
    both = dcv.combine(old=load(path), new=CASES[path.stem][0]()).oof_matrix().to_numpy()
    np.testing.assert_allclose(both[:, :2], both[:, 2:])


@pytest.mark.slow
@pickles("result_classification", "result_assessed")
def test_a_result_can_be_reported(path, tmp_path):
    old = load(path)
    dcv.report(old, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert all(model in page for model in old.models)


@pytest.mark.parametrize("store", sorted(HERE.glob("*/runs.dcv")), ids=lambda p: p.parent.name)
@pytest.mark.slow
def test_a_store_answers_as_it_did_and_takes_new_runs(store, tmp_path):
    copy = shutil.copy(store, tmp_path)
    before = dcv.runs(copy)
    for name, recorded in json.loads(store.with_name("runs.json").read_text()).items():
        make, read = STORED_RUNS[name]
        again = make(store=copy, run_name="again")
        if store.parent.name == "0.2.0":  # it fitted some calls wrongly, so none of its fits counts
            assert not again.work["restored"].any()
        assert_holds(plain(read(dcv.load(copy, name))), recorded)
    assert dcv.runs(copy).iloc[: len(before)].equals(before)
