"""A model whose fits a test lets through a few at a time, and the comparison of two results."""

import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin

N_ROWS = 12
X, Y = np.arange(N_ROWS, dtype=float)[:, None], np.arange(N_ROWS, dtype=float) ** 2
CALL = {"cv": "loo", "scoring": "neg_mean_absolute_error", "progress": False}


class Held(RegressorMixin, BaseEstimator):
    """Predicts the mean of y, and notes in ``folder`` which row of ``X`` each fit leaves out.

    A fit waits while the file "limit" there holds a number that is not above that row's.
    """

    def __init__(self, folder=None, crash_without=None):
        self.folder = folder
        self.crash_without = crash_without

    def fit(self, X, y):
        (row,) = set(range(N_ROWS)) - set(X[:, 0])
        if row == self.crash_without:
            os._exit(3)
        if self.folder is not None:
            with Path(self.folder, "rows").open("a") as rows:
                rows.write(f"{row}\n")
            limit = Path(self.folder, "limit")
            while limit.exists() and row >= int(limit.read_text() or 0):
                time.sleep(0.02)
            time.sleep(0.11)  # so that few fits share a batch
        self.mean_ = np.mean(y)
        return self

    def predict(self, X):
        return np.full(len(X), self.mean_)


def allow(folder, n_rows=N_ROWS):
    Path(folder, "limit").write_text(str(n_rows))


def take_fitted_rows(folder):
    """The rows whose fits have begun since the last call."""
    path = Path(folder, "rows")
    rows = [int(row) for row in path.read_text().split()] if path.exists() else []
    path.unlink(missing_ok=True)
    return rows


def done_rows(result, model=None):
    return set(result.scores().loc[model or result.models[0]].dropna().index)


def assert_left_out_means(result):
    np.testing.assert_allclose(result.oof(), (Y.sum() - Y) / (N_ROWS - 1))


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found.predictions(), expected.predictions())
    pd.testing.assert_frame_equal(found.scores(), expected.scores())
    columns = ["model", "split", "kind", "message"]
    ours, theirs = (r.failures[columns].sort_values(columns).to_numpy() for r in (found, expected))
    np.testing.assert_array_equal(ours, theirs)
    counts = [column for column in expected.work if "seconds" not in column]
    pd.testing.assert_frame_equal(found.work[counts], expected.work[counts])


def interrupt_after(n_fits):
    left = iter(range(n_fits))

    def extract(*_):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return {}

    return extract
