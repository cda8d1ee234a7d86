"""No fit waits behind a long one, fits get spare threads, and searches use every slot."""

import os
import time

import dask
import numpy as np
import pytest
from distributed import Client
from joblib import Parallel, delayed, effective_n_jobs
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_info

import dcv
from dcv.core.dataset import Dataset
from dcv.fitting.batch import Batch, _callers_settings
from dcv.fitting.workload import WorkerState, Workload
from tests.clusters import wait_until
from tests.execution.faulty import assert_undisturbed, in_thread, leave_one_out
from tests.learners import Mean, logged_fits, numbered_rows

LIMIT = 240


class Stuck(Mean):
    """Logs the row that is held out, and waits for ``gate`` if that is one of ``rows``."""

    def __init__(self, rows=(), gate=None, log=None):
        super().__init__(log=log)
        self.rows, self.gate = rows, gate

    def fit(self, X, y):
        (row,) = set(range(len(y) + 1)) - set(y)
        with self.log.open("a") as log:
            log.write(f"{row}\n")
        while row in self.rows and self.gate.exists():
            time.sleep(0.02)
        self.mean_ = np.mean(y)
        return self


@pytest.mark.slow
@pytest.mark.parametrize("timeout", [None, 600], ids=["in the worker", "isolated"])
def test_every_other_fit_runs_once_while_long_ones_last(four, gate, log, timeout):
    with dask.config.set({"dcv.copies": 0}):
        model = Stuck([100, 101, 250], gate, log)
        run = in_thread(leave_one_out, model, 400, client=four.address, timeout=timeout)
        wait_until(lambda: len(logged_fits(log)) >= 400 or run.done())
    gate.unlink()
    assert_undisturbed(run.result(LIMIT))
    assert sorted(logged_fits(log)) == list(range(400))


@pytest.mark.slow
def test_no_fit_waits_behind_the_task_of_another_client(four, gate, log):
    def occupy():
        while gate.exists():
            time.sleep(0.02)

    with Client(four.address, set_as_default=False) as other:
        held = [other.submit(occupy, workers=at, pure=False) for at in list(other.nthreads())[:2]]
        wait_until(lambda: sum(map(len, other.processing().values())) == 2)
        with dask.config.set({"dcv.copies": 0}):
            run = in_thread(leave_one_out, Stuck(log=log), 40, client=four.address)
            assert_undisturbed(run.result(LIMIT))
        assert not any(future.done() for future in held)
    assert sorted(logged_fits(log)) == list(range(40))


@pytest.mark.slow
@pytest.mark.parametrize("kind", [GridSearchCV, dcv.GridSearchCV])
def test_finalize_spreads_a_search_over_the_workers(four, log, kind):
    X, y = numbered_rows(30)
    search = kind(Mean(log=log), {"seconds": [0.02, 0.03, 0.04]}, cv=4)
    result = dcv.evaluate(search, X, y, cv=2, client=four.address)
    log.unlink()
    final = dcv.finalize(result).estimator_
    assert len(set(logged_fits(log))) > 1
    alone = search.set_params(n_jobs=1).fit(X, y)
    assert type(final) is kind
    assert final.best_params_ == alone.best_params_
    np.testing.assert_allclose(*(s.cv_results_["mean_test_score"] for s in (final, alone)))
    np.testing.assert_array_equal(final.predict(X), alone.predict(X))


@pytest.mark.parametrize(
    ("threads", "n_jobs", "prefer", "expected"),
    [
        (1, 3, "threads", 3),
        (1, -1, "threads", 1),
        (1, None, "threads", 1),
        (1, 3, None, 1),
        (5, -1, None, 5),
        (5, -2, "threads", 4),
        (5, None, "threads", 1),
    ],
)
def test_the_threads_of_a_joblib_loop_in_a_fit(threads, n_jobs, prefer, expected):
    state = WorkerState(Workload(Dataset.of(*numbered_rows(3), "regression"), [], 0))
    with _callers_settings(state, Batch([], 0, threads)), Parallel(n_jobs, prefer=prefer) as loop:
        assert loop._effective_n_jobs() == expected
        assert set(loop(delayed(os.getpid)() for _ in range(3))) == {os.getpid()}


def blas_threads():
    return max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")


class Counting(Mean):
    def fit(self, X, y):
        self.threads_ = effective_n_jobs(-1), blas_threads()
        return super().fit(X, y)


@pytest.mark.slow
def test_spare_threads_of_a_remote_worker_go_to_the_fits(cluster):
    cluster.add_worker("--no-nanny", threads=4, env={"OMP_NUM_THREADS": "1"})
    with Client(cluster.address, set_as_default=False) as client:
        client.wait_for_workers(1, timeout=LIMIT)
        for n_folds, threads in (2, 2), (8, 1):
            options = {"cv": n_folds, "client": client, "keep_models": True}
            result = dcv.evaluate(Counting(0.2), *numbered_rows(16), **options)
            kept = dcv.results.result.contents_of(result).records["counting"].fitted
            assert {model.threads_ for model in kept.values()} == {(threads, threads)}
            assert list(client.run(blas_threads).values()) == [1]
