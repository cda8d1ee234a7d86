import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, ShuffleSplit
from sklearn.tree import ExtraTreeRegressor

import dcv
from tests.learners import Mean, numbered_rows, refit_loop
from tests.store.checks import assert_same, assert_same_numbers, assert_same_result, computed


@pytest.mark.slow
def test_the_full_run_reuses_the_pilots_fits(run, store, X, y_real):
    arguments = {"cv": "loo", "random_state": 0, "X_new": X[:3]}
    pilot, larger = (run(ExtraTreeRegressor(), X, y_real, pilot=n, **arguments) for n in (8, 12))
    full = run(ExtraTreeRegressor(), X, y_real, **arguments)
    assert [computed(result) for result in (pilot, larger, full)] == [[8], [4], [48]]
    assert full.pilot is None
    assert_same_numbers(full, run(ExtraTreeRegressor(), X, y_real, store=None, **arguments))
    tested = pilot.test_counts == 1
    assert np.flatnonzero(tested).tolist() != list(range(8))
    np.testing.assert_array_equal(pilot.oof()[tested], full.oof()[tested])
    assert_same_result(dcv.load(store, 1), pilot)
    assert_same(dcv.load(store, 1).pilot, pilot.pilot)


def test_unseeded_splits_are_those_of_the_pilot(run, X, y_real):
    run(ExtraTreeRegressor(), X, y_real, cv=ShuffleSplit(10), pilot=3)
    assert computed(run(ExtraTreeRegressor(), X, y_real, cv=ShuffleSplit(10))) == [7]


def test_the_projection_scales_the_measured_time_and_shows(run):
    result = run(Mean(seconds=0.036), *numbered_rows(1000), cv="loo", pilot=4, store=None)
    (row,) = result.pilot.itertuples()
    assert (row.sampled, row.splits) == (4, 1000)
    assert row.core_hours == pytest.approx(result.work["seconds"].sum() * 250 / 3600)
    assert row.core_hours >= 0.01
    for shown in (repr(result), result._repr_html_()):
        assert f"PILOT of a job of 1,000 splits, about {row.core_hours:.2g} core-hours" in shown
    assert "A pilot, on 4 of 1,000 splits" in result.summary()["note"].item()


@pytest.mark.slow
def test_a_shortcut_completes_its_pilot_whose_projection_is_a_bound(run):
    X = np.random.default_rng(0).normal(size=(300, 3))
    job = Ridge(), X, X[:, 0] ** 3
    assert "at most" in repr(run(*job, cv="loo", pilot=100))
    assert run(*job, cv="loo", pilot=3, store=None).pilot["upper_bound"].item()
    full = run(*job, cv="loo")
    assert full.work[["shortcut", "restored"]].to_numpy().tolist() == [[200, 100]]
    np.testing.assert_allclose(full.oof(), refit_loop(*job, LeaveOneOut().split(X)), atol=1e-9)


def test_a_pilot_larger_than_the_job_is_the_job(run, X, y_real):
    assert run(Mean(), X, y_real, pilot=99).pilot["sampled"].item() == 5


@pytest.mark.parametrize("pilot", [0, -1, 0.1, True, "yes"])
def test_a_pilot_is_a_count(run, X, y_real, pilot):
    with pytest.raises(ValueError, match="pilot must be a number of splits"):
        run(Mean(), X, y_real, pilot=pilot)
