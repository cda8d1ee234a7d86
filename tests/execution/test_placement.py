"""Where a run goes when its caller already has threads, processes or a client of its own."""

import multiprocessing
import os
import threading

import joblib
import pytest

from tests.execution.faulty import Faulty, assert_undisturbed, leave_one_out
from tests.learners import logged_fits


def fits_in_this_process(log, **options):
    assert_undisturbed(leave_one_out(Faulty(log=log), 4, **options))
    return set(logged_fits(log)) == {os.getpid()}


def in_forked_child(function, *arguments, **options):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(function, arguments, options).get(120)


@pytest.mark.parametrize(
    "backend", ["threading", "multiprocessing", pytest.param("loky", marks=pytest.mark.slow)]
)
@pytest.mark.slow
def test_a_worker_of_joblib_starts_no_cluster(backend, tmp_path):
    calls = [joblib.delayed(fits_in_this_process)(tmp_path / name, n_jobs=2) for name in "ab"]
    assert joblib.Parallel(2, backend=backend)(calls) == [True, True]


def test_a_plain_loop_of_joblib_leaves_the_cores_to_dcv(log):
    assert joblib.Parallel(1)([joblib.delayed(fits_in_this_process)(log, n_jobs=2)]) == [False]


def test_under_joblibs_threads_a_model_need_not_pickle():
    class Locked(Faulty):
        lock = threading.Lock()

    with joblib.parallel_config(backend="threading"):
        assert_undisturbed(leave_one_out(Locked(), 4, n_jobs=2))


def test_a_forked_child_ignores_the_client_that_it_inherited(client, log):
    with client.as_current():
        assert in_forked_child(fits_in_this_process, log, n_jobs=2)


def test_a_forked_child_that_names_the_inherited_client_connects_anew(client, log):
    child = multiprocessing.get_context("fork").Process(
        target=fits_in_this_process, args=(log,), kwargs={"client": client}, daemon=True
    )
    child.start()
    child.join(120)
    assert child.exitcode == 0
    assert set(logged_fits(log)) <= set(client.run(os.getpid).values())
