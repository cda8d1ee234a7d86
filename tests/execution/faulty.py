"""An estimator that takes its process down on request, and checks on what that has cost."""

import ctypes
import os
import resource
import signal
import sys
import threading
import time
import warnings
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import psutil
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin
from sklearn.exceptions import FitFailedWarning

import dcv
from tests.learners import logged_fits, numbered_rows


class LockedError(Exception):
    def __init__(self):
        super().__init__("holds a lock")
        self.lock = threading.Lock()


def segfault():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


def fill_memory():
    blocks = []
    for _ in range(60):  # 3 GB at most, should nothing step in
        blocks.append(np.ones(50_000_000, np.uint8))
        time.sleep(0.05)


def raise_error(error):
    raise error


FAULTS = {
    "segfault": segfault,
    "os._exit": lambda: os._exit(1),
    "os._exit(0)": lambda: os._exit(0),
    "sys.exit": lambda: sys.exit(3),
    "sigkill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "memory": fill_memory,
    "sleep": lambda: time.sleep(600),
    "gil": lambda: ctypes.PyDLL(None).sleep(600),
    "locked error": lambda: raise_error(LockedError()),
    "generator exit": lambda: raise_error(GeneratorExit()),
}


class Faulty(RegressorMixin, BaseEstimator):
    """Predicts the mean of y. On numbered rows, it misbehaves if one of ``rows`` is held out.

    While the file ``gate`` exists, every fit waits but the first ``gated`` in the ``log``.
    """

    def __init__(self, fault=None, rows=(), seconds=0.0, log=None, gate=None, gated=0):
        self.fault = fault
        self.rows = rows
        self.seconds = seconds
        self.log = log
        self.gate = gate
        self.gated = gated

    def fit(self, X, y):
        held_out = set(range(len(X) + 1)) - set(X[:, 0])
        if self.log:
            with Path(self.log).open("a") as log:
                log.write(f"{os.getpid()}\n")
        is_gated = self.gate and (not self.gated or len(logged_fits(self.log)) > self.gated)
        while is_gated and Path(self.gate).exists():
            time.sleep(0.02)
        if held_out.intersection(self.rows):
            FAULTS[self.fault]()
        time.sleep(self.seconds)
        self.mean_ = np.mean(y)
        return self

    def predict(self, X):
        return np.full(len(X), self.mean_)


class SlowStep(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        time.sleep(0.01)
        return self

    def transform(self, X):
        return X


def leave_one_out(models, n, **options):
    """Split i holds out row i."""
    with warnings.catch_warnings(action="ignore", category=FitFailedWarning):
        scoring = "neg_mean_absolute_error"
        return dcv.evaluate(models, *numbered_rows(n), cv="loo", scoring=scoring, **options)


def in_thread(run, *arguments, **options):
    """A future of the call, so that the test can do harm meanwhile."""
    future = Future()

    def call():
        try:
            future.set_result(run(*arguments, **options))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return future


def failed(result):
    """The kind of each failure, by model and split."""
    rows = result.failures[["model", "split", "kind"]].itertuples(index=False)
    kinds = {(model, split): kind for model, split, kind in rows}
    assert len(kinds) == len(result.failures)
    return kinds


def assert_undisturbed(result, model=None, but=()):
    """Every prediction is the mean of the other rows, and only those of ``but`` are missing."""
    found = np.asarray(result.oof(model), dtype=float)
    rows = np.arange(len(found), dtype=float)
    expected = np.array([np.delete(rows, row).mean() for row in range(len(rows))])
    expected[list(but)] = np.nan
    np.testing.assert_array_equal(found, expected)


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
