"""`timeout=` ends a hung fit wherever it runs, and changes nothing else."""

import dask
import numpy as np
import psutil
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import dcv
from tests.clusters import wait_until
from tests.execution.faulty import Faulty, SlowStep, assert_undisturbed, failed, leave_one_out
from tests.learners import logged_fits

pytestmark = pytest.mark.slow


def test_hung_fits_are_ended(place, log):
    models = {"asleep": Faulty("sleep", [2]), "holds the GIL": Faulty("gil", [9], log=log)}
    with dask.config.set({"dcv.copies": 0}):  # or an overdue batch may be copied, and counted twice
        result = leave_one_out(models, 20, timeout=2, **place)
    assert failed(result) == {("asleep", 2): "timeout", ("holds the GIL", 9): "timeout"}
    assert_undisturbed(result, "asleep", but=[2])
    assert_undisturbed(result, "holds the GIL", but=[9])
    assert all("faulty.py" in traceback for traceback in result.failures.traceback)
    assert len(logged_fits(log)) == 20 + ("client" in place)  # a second worker tries the hung one
    wait_until(lambda: not any(map(psutil.pid_exists, logged_fits(log))))


def test_the_limit_is_for_each_fit_and_not_for_their_sum():
    assert_undisturbed(leave_one_out(Faulty(seconds=0.2), 12, timeout=1.5, n_jobs=1))


def test_in_shared_work_the_limit_is_still_for_each_fit():
    lasts = {f"m{at}": Faulty(seconds=0.4 + at / 1000) for at in range(4)}
    lasts["hung"] = Faulty("sleep", [1])
    models = {name: make_pipeline(SlowStep(), last) for name, last in lasts.items()}
    assert failed(leave_one_out(models, 2, timeout=1.5, n_jobs=1)) == {("hung", 1): "timeout"}


def test_raises_timeout_error_on_request():
    with pytest.raises(TimeoutError, match="after 0.5 s"):
        leave_one_out(Faulty("sleep", [0]), 3, timeout=0.5, n_jobs=1, on_error="raise")


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_results_are_those_of_a_run_without(n_jobs, X, y_real):
    def run(**options):
        models = [RandomForestRegressor(2), Ridge()]
        options |= {"scoring": "neg_mean_squared_error", "random_state": 0}
        return dcv.evaluate(models, X, y_real, cv="loo", X_new=X[:5], **options)

    ours, reference = run(timeout=60, n_jobs=n_jobs), run(n_jobs=1)
    assert ours.predictions().equals(reference.predictions())
    assert ours.scores().equals(reference.scores())
    np.testing.assert_array_equal(ours.new("ridge"), reference.new("ridge"))
