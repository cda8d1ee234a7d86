"""Runs a model through dcv and through a plain loop of refits, and compares the two."""

import warnings
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

import numpy as np
from scipy.linalg import LinAlgWarning
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import ElasticNet, LogisticRegression
from sklearn.svm import SVC, SVR, LinearSVC

from dcv.core.dataset import Dataset
from dcv.core.model import RESPONSE_METHODS, Model, Params, final_step, task_of
from dcv.core.options import RunOptions
from dcv.core.outcome import Origin
from dcv.core.rows import dense, take_rows
from dcv.core.splits import Splits
from dcv.engine import run as engine
from dcv.fitting.job import Outputs
from dcv.fitting.workload import Workload
from dcv.shortcuts.base import Cost


@contextmanager
def whatever_the_cost():
    """Take every shortcut that there is, however small the job."""
    with mock.patch.object(Cost, "pays", return_value=True), mock.patch.object(Cost, "fewest", 2):
        yield


@dataclass
class Run:
    """What dcv gave for each split, and which splits a shortcut answered."""

    responses: dict
    """By split, then method."""
    failures: dict
    by_shortcut: list
    note: str
    warnings: set
    new: list
    """The shortcut's sums over its splits of the responses on X_new, by method."""


def through_dcv(estimator, X, y, pairs, params=None, X_new=None):
    """Run the model on these (train, test) pairs, with every shortcut up to the solver level."""
    model = Model("model", estimator, Params.of(params, len(y)))
    data = Dataset.of(X, y, task_of(estimator), X_new=X_new)
    workload = Workload(data, (model,), seed=0, warning_filters=())
    splits = Splits.of(pairs, len(y))
    round = engine.Round([model], splits, Outputs(responses=True, new=X_new is not None), "record")
    options = RunOptions(n_jobs=1, shortcuts="solver", progress=False)
    with (
        whatever_the_cost(),
        warnings.catch_warnings(record=True, action="always") as caught,
        engine.Run(workload, options) as open_run,
    ):
        open_run.submit(round)
        outcomes = [outcome for _, outcome in open_run.as_completed()]
    run = Run({}, {}, [], round.records[0].note.text, {warning.category for warning in caught}, [])
    for outcome in outcomes:
        offsets = splits.numbered(outcome.splits).tests.offsets
        for split, start, stop in zip(outcome.splits, offsets, offsets[1:], strict=False):
            run.responses[split] = {m: rows[start:stop] for m, rows in outcome.responses.items()}
        run.failures |= {failure.split: failure.message for failure in outcome.failures}
        if outcome.origin == Origin.SHORTCUT:
            run.by_shortcut += outcome.splits.tolist()
            run.new.append({method: tally.total for method, tally in outcome.new.items()})
    return run


def refit(estimator, X, y, train, test, params=None, X_new=None):
    """Return the responses of one fit, made with nothing of dcv's but its slicing.

    Returns None if an iterative solver gave up, since its numbers are then no oracle.
    """
    estimator, converges = clone(estimator), _converged_settings(estimator, X)
    X_train, X_test = take_rows(X, train), take_rows(X, test) if X_new is None else X_new
    if converges:
        final_step(estimator).set_params(**converges)
        X_train, X_test = map(_in_double, (X_train, X_test))
    sliced = {name: values[train] for name, values in (params or {}).items()}
    with warnings.catch_warnings(record=True, action="always") as caught:
        estimator.fit(X_train, take_rows(y, train), **sliced)
        methods = [method for method in RESPONSE_METHODS if hasattr(estimator, method)]
        responses = {method: np.asarray(getattr(estimator, method)(X_test)) for method in methods}
    gave_up = converges and any(w.category in (LinAlgWarning, ConvergenceWarning) for w in caught)
    return None if gave_up else responses


def _in_double(X):
    return X.astype(float) if getattr(X, "dtype", None) == np.float32 else X


def _converged_settings(estimator, X):
    """Return the parameters that make an iterative solver converge, or none for other models."""
    final = final_step(estimator)
    if isinstance(final, LogisticRegression) and final.solver == "lbfgs":
        return {"solver": "newton-cholesky", "tol": 1e-13, "max_iter": 1000}
    if isinstance(final, LogisticRegression):
        return {"tol": 1e-9, "max_iter": 20_000}
    if isinstance(final, LinearSVC):
        return {"dual": False, "tol": 1e-12, "max_iter": 5000}
    if isinstance(final, ElasticNet):
        return {"tol": 1e-14, "max_iter": 50_000}
    if isinstance(final, SVC | SVR) and X.shape[1] < 200:  # on wide data the shortcut runs libsvm
        return {"tol": 1e-9, "max_iter": 10**6}
    return {}


def assert_like_refits(estimator, X, y, pairs, params=None, X_new=None):
    """Check each split that a shortcut answered against a refit, and return the run."""
    pairs = list(pairs)
    run = through_dcv(estimator, X, y, pairs, params, X_new)
    assert sorted([*run.responses, *run.failures]) == list(range(len(pairs)))
    expected = {split: refit(estimator, X, y, *pairs[split], params) for split in run.by_shortcut}
    expected = {split: responses for split, responses in expected.items() if responses}
    for split, responses in expected.items():
        for method, theirs in responses.items():
            ours = run.responses[split][method]
            assert ours.shape == theirs.shape
            if is_classifier(estimator) and method == "predict":
                np.testing.assert_array_equal(ours, theirs)
                continue
            assert ours.dtype == theirs.dtype or _converged_settings(estimator, X)
            allowed = _allowed(estimator, X, y, theirs)
            if (error := _error(ours, theirs, allowed)) > 1:
                # No shortcut can be closer to a refit than refits are to each other.
                again = (refit(estimator, X, y, *s, params) for s in _shuffles(*pairs[split]))
                noise = (_error(other[method], theirs, allowed) for other in again if other)
                assert any(error <= 10 * each for each in noise), (method, split, error)
    if X_new is not None and expected and len(expected) == len(run.by_shortcut):
        _assert_new_rows(run, estimator, X, y, [pairs[split] for split in expected], params, X_new)
    return run


def _assert_new_rows(run, estimator, X, y, pairs, params, X_new):
    """Check the mean response on X_new against the mean of the refits' responses."""
    each = [refit(estimator, X, y, *pair, params, X_new) for pair in pairs]
    method = "decision_function" if is_classifier(estimator) else "predict"
    ours = sum(part[method] for part in run.new) / len(pairs)
    theirs = np.mean([responses[method] for responses in each if responses], 0, dtype=float)
    error = _error(ours, theirs, _allowed(estimator, X, y, theirs))
    assert error <= (1000 if _is_single(X, y) else 1)


def _shuffles(train, test):
    return ((np.random.default_rng(seed).permutation(train), test) for seed in range(5))


def _error(ours, theirs, allowed):
    """The largest error, as a multiple of what its own row is allowed. NaN counts as infinite."""
    return np.nan_to_num(np.abs(ours.astype(float) - theirs) / allowed, nan=np.inf).max()


def _is_single(X, y):
    return np.float32 in (np.asarray(dense(X)).dtype, np.asarray(y).dtype)


def _tolerance(estimator, X, y):
    final, converges = final_step(estimator), _converged_settings(estimator, X)
    if converges and not (isinstance(final, ElasticNet) or "solver" in converges):
        return 1e-3 if isinstance(final, SVC | SVR) else 1e-4  # as far as these solvers converge
    return 1e-5 if _is_single(X, y) else 1e-6 if converges else 1e-8


def _allowed(estimator, X, y, responses):
    """Return each row's allowed error, by its own size, so that an extreme row hides no other."""
    typical = 1 if is_classifier(estimator) else np.median(np.abs(y)) or 1
    sizes = np.abs(responses).max(axis=tuple(range(1, responses.ndim)), keepdims=True)
    return _tolerance(estimator, X, y) * np.maximum(sizes, typical, dtype=float)
