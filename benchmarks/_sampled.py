"""Times dcv's whole leave-one-out against scikit-learn on a sample of the splits."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import cross_validate

import dcv
from benchmarks.harness import Row, timed

PEER_SECONDS, N_ROUNDS = 1.5, 3
# The peer's iterative solvers stop short of the converged answer, and its forests draw other trees.
AGREEMENT = {"exact": 1e-7, "solver": 0.03, "all": 0.4}


def method_of(model: Any) -> str:
    methods = ("predict_proba", "decision_function") if is_classifier(model) else ()
    return next((method for method in methods if hasattr(model, method)), "predict")


def first_number(model: Any, X: Any, y: Any) -> float:
    return float(np.ravel(getattr(model, method_of(model))(X))[0])


def peer(model: Any, X: Any, y: Any, count: int) -> tuple[float, Any, Any]:
    """Return the time that all the splits would take, some rows, and the responses on them."""
    rows = np.unique(np.linspace(0, len(y) - 1, min(count, len(y)), dtype=int))
    cv = [(np.delete(np.arange(len(y)), row), [row]) for row in rows]
    found = cross_validate(model, X, y, cv=cv, scoring=first_number, n_jobs=2)
    # Only the time inside the fits counts, since a small sample would overstate joblib's overhead.
    seconds = (found["fit_time"] + found["score_time"]).sum() / 2
    return seconds * len(y) / len(rows), rows, found["test_score"]


def against_sample(
    work: str, model: Any, data: Any, level: Any, at_least: float | None = None
) -> Iterator[Row]:
    (X, y), method, rounds = data, method_of(model), []
    scoring = "accuracy" if is_classifier(model) else "neg_mean_squared_error"
    options = {"shortcuts": level, "scoring": scoring, "n_jobs": 2, "progress": False}
    count = 2 * max(2, int(PEER_SECONDS * len(y) / peer(model, X, y, 4)[0] / 2))
    for _ in range(N_ROUNDS):
        with warnings.catch_warnings(action="ignore"):
            ours, result = timed(lambda: dcv.evaluate(model, X, y, cv="loo", **options))
        theirs, rows, expected = peer(model, X, y, count)
        found = np.asarray(result.oof(method=method)).reshape(len(y), -1)[rows, 0]
        scale = max(1, np.abs(expected).max())
        np.testing.assert_allclose(found, expected, rtol=0, atol=AGREEMENT[level] * scale)
        count = max(count, 2 * int(PEER_SECONDS * len(y) / theirs / 2))
        rounds.append((theirs / ours, ours, theirs))
    ratio, ours, theirs = np.median(rounds, axis=0)
    (done,) = result.work.itertuples()
    detail = (
        f"{level}; {done.shortcut / len(y):.0%} without refits; {ours:.2g} s against {theirs:.3g} s"
    )
    row = Row(work, "× scikit-learn", ratio, at_least, detail=detail)
    yield row if done.shortcut else replace(row, detail=f"{detail}; {done.note}")
