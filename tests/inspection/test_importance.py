"""What both methods share: the results that they take, the store, failures and bad input."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import FitFailedWarning
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import dcv

METHODS = pytest.mark.parametrize("method", ["permute", "drop"])


def evaluated(model, X, y, **arguments):
    return dcv.evaluate(model, X, y, **{"cv": 3, "n_jobs": 1, "random_state": 0} | arguments)


@pytest.fixture
def result(X, y_real):
    models = {"mean": DummyRegressor(), "ridge": Ridge()}
    return evaluated(models, pd.DataFrame(X, columns=["age", "dose", "mass"]), y_real)


@METHODS
def test_the_best_models_columns_come_largest_first_also_for_a_loss(result, method):
    found = dcv.importance(result, method=method, scoring="neg_mean_absolute_error")
    assert found.index.tolist() == ["dose", "age", "mass"]
    assert found.loc["dose", "importance"] > 0.5
    assert (found.attrs["model"], found.attrs["method"]) == ("ridge", method)


@pytest.mark.slow
@METHODS
def test_pickled_and_combined_results_give_the_same(result, X, y_real, method):
    expected = dcv.importance(result, method=method)
    assert_frame_equal(dcv.importance(pickle.loads(pickle.dumps(result)), method=method), expected)
    both = dcv.combine(few=evaluated(Ridge(), X[:, :1], y_real), all=result)
    assert_frame_equal(dcv.importance(both, method=method), expected)


def test_a_row_does_not_depend_on_which_others_are_asked_for(result):
    assert_frame_equal(dcv.importance(result, columns="age"), dcv.importance(result).loc[["age"]])


@pytest.mark.slow
@METHODS
def test_labels_and_outputs_of_any_kind_are_scored(X, y_real, method):
    codes = np.digitize(y_real, [-1, 1])
    for scoring in "f1_macro", "neg_log_loss":
        named, coded = (
            dcv.importance(evaluated(GaussianNB(), X, y, scoring=scoring), method=method)
            for y in (np.array(["z", "b", "a"], object)[codes], codes)
        )
        assert_frame_equal(named, coded)
    twice = dcv.importance(evaluated(Ridge(), X, np.c_[y_real, 2 * y_real]), method=method)
    assert_frame_equal(twice, dcv.importance(evaluated(Ridge(), X, y_real), method=method))


@pytest.mark.slow
@METHODS
def test_a_store_answers_the_same_call_and_no_other(X, y_real, tmp_path, method, unchecked_store):
    store, fits = tmp_path / "runs.dcv", tmp_path / "fits"

    def logged(rows, path=str(fits)):
        with open(path, "a") as file:  # noqa: PTH123
            file.write(".")
        return rows

    result = evaluated(make_pipeline(FunctionTransformer(logged), Ridge()), X, y_real, store=store)
    first, before = dcv.importance(result, method=method, columns=[0]), fits.read_text()
    assert_frame_equal(dcv.importance(result, method=method, columns=[0]), first)
    assert fits.read_text() == before
    other = dcv.importance(result, method=method, columns=[1])
    assert_frame_equal(other, dcv.importance(result, method=method, columns=[1], store=None))
    assert_frame_equal(dcv.load(store).summary(), result.summary())
    with pytest.raises(ValueError, match="Repeat evaluate"):
        dcv.importance(dcv.load(store), method=method)


@pytest.mark.slow
@METHODS
def test_a_model_that_lost_a_race_is_measured_on_its_own_splits(X, y_real, method):
    models = {"good": Ridge(), "poor": Ridge(1000)}
    result = evaluated(models, X, y_real, cv="3x10", race=True, shortcuts="off")
    n_run = result.work.loc["poor", "dropped_after"]
    found = dcv.importance(result, "poor", method=method)
    assert n_run < 30
    assert found["note"].str.startswith(f"Measured on {n_run:.0f} of 30 splits.").all()


def test_a_column_without_which_the_fits_fail_gets_no_figure(X, y_real):
    def varied(rows):
        if not np.ptp(rows[:, 0]):
            raise ValueError("flat")
        return rows

    result = evaluated(make_pipeline(FunctionTransformer(varied), Ridge()), X, y_real)
    with pytest.warns(FitFailedWarning, match="ridge without 0, 3 splits: ValueError: flat"):
        found = dcv.importance(result, method="drop")
    assert found["importance"].isna().to_dict() == {1: False, 2: False, 0: True}
    assert found.loc[0, "note"] == "Measured on 0 of 3 splits."
    with pytest.raises(ValueError, match=r"No column could be measured.*flat"):
        dcv.importance(result, method="drop", columns=[0])


def test_a_model_that_refuses_permuted_rows_says_why(X, y_real):
    def paired(rows):
        assert np.array_equal(rows[:, 0], rows[:, 1]), "unequal"
        return rows

    result = evaluated(make_pipeline(FunctionTransformer(paired), Ridge()), X[:, [1, 1]], y_real)
    with pytest.raises(ValueError, match=r"No column could be measured.*unequal"):
        dcv.importance(result)
    assert dcv.importance(result, columns={"both": [0, 1]}).loc["both", "importance"] > 0.5


@pytest.mark.slow
@METHODS
def test_the_columns_of_a_deeper_array_are_its_channels(X, y_real, method):
    model = make_pipeline(FunctionTransformer(np.mean, kw_args={"axis": 2}), Ridge())
    found = dcv.importance(evaluated(model, X[:, :, None] + [-1, 1], y_real), method=method)
    expected = dcv.importance(evaluated(Ridge(), X, y_real), method=method)
    assert_frame_equal(found.drop(columns="note"), expected.drop(columns="note"))


def test_numbers_that_label_columns_are_not_positions(X, y_real):
    result = evaluated(Ridge(), pd.DataFrame(X, columns=[1, 0, 7]), y_real)
    assert dcv.importance(result, columns=[0, 1]).index.tolist() == [0, 1]
    with pytest.raises(ValueError, match="X has no column 2"):
        dcv.importance(result, columns=[2])


def test_bad_arguments_are_refused(result):
    for arguments, message in [
        ({"model": "rige"}, "did you mean 'ridge'"),
        ({"method": "permutation"}, "did you mean 'permute'"),
        ({"columns": ["doze"]}, "did you mean 'dose'"),
        ({"columns": [3]}, "X has 3 columns"),
        ({"columns": []}, "columns is empty"),
        ({"columns": {"none": []}}, "The set 'none'"),
        ({"columns": [["age", "dose"]]}, "dict of named sets"),
        ({"columns": [True, False, True]}, "dict of named sets"),
        ({"scoring": ["r2", "neg_max_error"]}, "one metric at a time"),
        ({"level": 95}, "between 0 and 1"),
        ({"n_repeats": 0}, "from 1 up"),
        ({"n_repeats": 10**7}, "the limit is 250,000,000"),
        ({"n_repeats": 2, "method": "drop"}, "leave it out"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            dcv.importance(result, **arguments)


@pytest.mark.slow
def test_results_that_cannot_be_measured_are_refused(result, X, y_real):
    lengths = make_pipeline(FunctionTransformer(lambda rows: [[len(r)] for r in rows]), Ridge())
    picks = make_pipeline(make_column_transformer(("passthrough", [0])), Ridge())
    wide, changed = evaluated(picks, np.zeros((6, 5001)), y_real[:6]), X.copy()
    stale = evaluated(Ridge(), changed, y_real)
    changed += 1
    for refused, arguments, message in [
        (evaluated(KernelRidge(kernel="precomputed"), X @ X.T, y_real), {}, "precomputed kernel"),
        (evaluated(lengths, ["a", "bc"] * 30, y_real), {}, "has no columns"),
        (evaluated(Ridge(), X, y_real, groups=np.arange(60) // 2).per_unit(), {}, "per_unit"),
        (dcv.assess_stack(result), {"model": "stack"}, "one of its base models"),
        (evaluated(GaussianNB(), X, y_real > 0), {"scoring": "calibration_slope"}, "importance"),
        (evaluated(KMeans(2), X, None), {"method": "drop"}, "has no y"),
        (
            evaluated(FrozenEstimator(Ridge().fit(X, y_real)), X, y_real),
            {"method": "drop"},
            "frozen",
        ),
        (stale, {}, "changed in place"),
        (wide, {"method": "drop"}, "the limit is 25,000,000"),
    ]:
        with pytest.raises(ValueError, match=message):
            dcv.importance(refused, **arguments)
