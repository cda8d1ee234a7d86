"""No frozen or slow worker holds up a run, and a fit that is merely long is not copied for ever."""

import os
import signal
import time
from collections import Counter

import dask
import numpy as np
import psutil
import pytest

import dcv
from dcv.execution.dask import stragglers
from tests.clusters import wait_until
from tests.execution.faulty import Faulty, assert_undisturbed, in_thread, leave_one_out
from tests.learners import Mean, logged_fits

pytestmark = pytest.mark.slow

LIMIT = 120  # Dask itself would remove a frozen worker after five minutes


@pytest.fixture
def freeze():
    frozen = []
    yield lambda worker: (frozen.append(worker), worker.send_signal(signal.SIGSTOP))
    for worker in frozen:
        worker.send_signal(signal.SIGCONT)


class Hindered(Faulty):
    """Waits for ``gate`` only on the first worker to begin a fit, or only if it holds out row 0."""

    def fit(self, X, y):
        with self.log.open("a") as log:
            log.write(f"{os.getpid() if self.fault == 'worker' else int(0 not in y)}\n")
        is_hit = logged_fits(self.log)[0] == os.getpid() if self.fault == "worker" else 0 not in y
        while is_hit and self.gate.exists():
            time.sleep(0.02)
        self.mean_ = np.mean(y)
        return self


def test_a_worker_that_freezes_during_a_run(four, freeze, log):
    run = in_thread(leave_one_out, Faulty(seconds=0.05, log=log), 100, client=four.address)
    pid = wait_until(lambda: logged_fits(log))[0]
    freeze(next(worker for worker in four.workers if worker.pid == pid))
    assert_undisturbed(run.result(LIMIT))


@pytest.mark.parametrize("n_columns", [1, 100_000], ids=["small data", "data in segments"])
def test_the_only_sound_worker_gets_the_data_that_a_frozen_one_was_sent(four, freeze, n_columns):
    for worker in four.workers[1:] if n_columns == 1 else four.workers[:-1]:
        freeze(worker)
    X, y = np.zeros((12, n_columns)), np.arange(12.0)
    options = {"cv": "loo", "scoring": "neg_mean_absolute_error", "client": four.address}
    assert_undisturbed(in_thread(dcv.evaluate, Mean(), X, y, **options).result(LIMIT))


@pytest.mark.parametrize("is_foreseen", [True, False], ids=["before the copy", "after it"])
def test_data_that_only_a_frozen_worker_has_is_sent_again_and_costs_no_copy(
    four, freeze, gate, log, monkeypatch, is_foreseen
):
    other_way = "_awaits_silent" if is_foreseen else "_only_silent_have"
    monkeypatch.setattr(stragglers, other_way, lambda *_: False)
    X, y = np.zeros((4, 1)), np.arange(4.0)
    options = {"cv": [([0, 1, 2], [3])], "scoring": "neg_mean_absolute_error"}
    with dask.config.set({"dcv.copies": 1}):
        model = Hindered("worker", log=log, gate=gate)
        run = in_thread(dcv.cross_val_score, model, X, y, client=four.address, **options)
        pid = wait_until(lambda: logged_fits(log))[0]
    freeze(next(worker for worker in four.workers if worker.pid == pid))
    assert run.result(LIMIT).tolist() == [-2.0]
    assert len(logged_fits(log)) == 2


def test_a_slow_worker_that_still_sends_heartbeats(four, gate, log):
    run = in_thread(leave_one_out, Hindered("worker", log=log, gate=gate), 40, client=four.address)
    assert_undisturbed(run.result(LIMIT))


@pytest.mark.parametrize("copies", [0, 1])
def test_a_long_fit_is_copied_only_so_often(four, gate, log, copies):
    with dask.config.set({"dcv.copies": copies}):
        run = in_thread(leave_one_out, Hindered("row", log=log, gate=gate), 8, client=four.address)
        wait_until(lambda: sum(logged_fits(log)) > copies)
    time.sleep(4)  # long enough for one more
    gate.unlink()
    assert_undisturbed(run.result(LIMIT))
    assert Counter(logged_fits(log))[1] == 1 + copies


def test_copying_stops_while_no_copy_wins(four, gate, log):
    models = Hindered("row", log=log, gate=gate)

    def long_fits():
        return sum(logged_fits(log))

    with dask.config.set({"dcv.copies": 9}), pytest.MonkeyPatch.context() as patch:
        patch.setattr(stragglers, "_COPIES_ON_TRUST", 1)
        run = in_thread(leave_one_out, models, 8, client=four.address)
        wait_until(lambda: long_fits() > 1)
    time.sleep(4)  # long enough for one more
    gate.unlink()
    assert_undisturbed(run.result(LIMIT))
    assert long_fits() == 2


@pytest.mark.parametrize("timeout", [None, 600])
def test_a_frozen_local_worker_is_replaced(gate, log, timeout):
    run = in_thread(leave_one_out, Faulty(log=log, gate=gate), 2, n_jobs=2, timeout=timeout)
    fit = psutil.Process(wait_until(lambda: logged_fits(log))[0])
    (fit if timeout is None else fit.parent().parent()).suspend()
    gate.unlink()
    assert_undisturbed(run.result(LIMIT))
