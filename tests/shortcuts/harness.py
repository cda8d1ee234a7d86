"""Running a model through dcv and through a plain refit loop, and comparing the two."""

import warnings
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

import numpy as np
from scipy.linalg import LinAlgWarning
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LogisticRegression

from dcv.core.dataset import Dataset
from dcv.core.model import RESPONSE_METHODS, Model, Params, final_step, task_of
from dcv.core.options import RunOptions
from dcv.core.outcome import Origin
from dcv.core.rows import take_rows
from dcv.core.splits import Splits
from dcv.engine import run as engine
from dcv.fitting.job import Outputs
from dcv.fitting.workload import Workload
from dcv.shortcuts.costs import Cost


@contextmanager
def whatever_the_cost():
    """Take every shortcut that there is, however small the job."""
    with mock.patch.object(Cost, "pays", return_value=True):
        yield


@dataclass
class Run:
    responses: dict
    """By split, then method."""
    failures: dict
    by_shortcut: list
    note: str
    warnings: set


def through_dcv(estimator, X, y, pairs, params=None):
    model = Model("model", estimator, Params.of(params, len(y)))
    workload = Workload(Dataset.of(X, y, task_of(estimator)), (model,), seed=0, warning_filters=())
    splits = Splits.of(pairs, len(y))
    round = engine.Round([model], splits, Outputs(responses=True), "record")
    options = RunOptions(n_jobs=1, shortcuts="solver", progress=False)
    with (
        whatever_the_cost(),
        warnings.catch_warnings(record=True, action="always") as caught,
        engine.Run(workload, options) as open_run,
    ):
        open_run.submit(round)
        outcomes = [outcome for _, outcome in open_run.as_completed()]
    run = Run({}, {}, [], round.records[0].note.text, {warning.category for warning in caught})
    for outcome in outcomes:
        offsets = splits.numbered(outcome.splits).tests.offsets
        for split, start, stop in zip(outcome.splits, offsets, offsets[1:], strict=False):
            run.responses[split] = {m: rows[start:stop] for m, rows in outcome.responses.items()}
        run.failures |= {failure.split: failure.message for failure in outcome.failures}
        if outcome.origin == Origin.SHORTCUT:
            run.by_shortcut += outcome.splits.tolist()
    return run


def refit(estimator, X, y, train, test, params=None):
    """The responses of one fit, made with nothing of dcv's but its slicing.

    None if an iterative solver gave up, since its numbers are then no oracle.
    """
    estimator = clone(estimator)
    X_train, X_test = take_rows(X, train), take_rows(X, test)
    if is_iterative(estimator):
        final_step(estimator).set_params(solver="newton-cholesky", tol=1e-13, max_iter=1000)
        X_train, X_test = np.asarray(X_train, float), np.asarray(X_test, float)
    sliced = {name: values[train] for name, values in (params or {}).items()}
    with warnings.catch_warnings(record=True, action="always") as caught:
        estimator.fit(X_train, take_rows(y, train), **sliced)
        methods = [method for method in RESPONSE_METHODS if hasattr(estimator, method)]
        responses = {method: np.asarray(getattr(estimator, method)(X_test)) for method in methods}
    gave_up = is_iterative(estimator) and any(w.category is LinAlgWarning for w in caught)
    return None if gave_up else responses


def is_iterative(estimator):
    return isinstance(final_step(estimator), LogisticRegression)


def assert_like_refits(estimator, X, y, pairs, params=None):
    """Every split that the shortcut answered is what a refit gives. Returns the run."""
    pairs = list(pairs)
    run = through_dcv(estimator, X, y, pairs, params)
    assert sorted([*run.responses, *run.failures]) == list(range(len(pairs)))
    expected = {split: refit(estimator, X, y, *pairs[split], params) for split in run.by_shortcut}
    expected = {split: responses for split, responses in expected.items() if responses}
    for method in next(iter(expected.values()), ()):
        ours = np.concatenate([run.responses[split][method] for split in expected])
        theirs = np.concatenate([responses[method] for responses in expected.values()])
        assert ours.shape == theirs.shape
        if is_classifier(estimator) and method == "predict":
            np.testing.assert_array_equal(ours, theirs)
            continue
        assert ours.dtype == theirs.dtype or is_iterative(estimator)
        distance = np.abs(ours.astype(float) - theirs).max()
        if distance > _tolerance(estimator, X, y) * _scale(estimator, theirs, y):
            shuffled = [_shuffled(*pairs[split]) for split in expected]
            again = np.concatenate([refit(estimator, X, y, *s, params)[method] for s in shuffled])
            assert distance <= 10 * np.abs(again.astype(float) - theirs).max(), method
    return run


def _shuffled(train, test):
    return np.random.default_rng(0).permutation(train), test


def _tolerance(estimator, X, y):
    if np.float32 in (np.asarray(X).dtype, np.asarray(y).dtype):
        return 1e-5
    return 1e-6 if is_iterative(estimator) else 1e-8


def _scale(estimator, responses, y):
    typical = 1 if is_classifier(estimator) else np.median(np.abs(y))
    return max(np.abs(responses).max(), typical)
