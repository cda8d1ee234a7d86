"""The scheduler alone: every split is refitted, on warm clusters."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.datasets import load_digits, make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneOut, StratifiedKFold, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import dcv
from benchmarks.harness import (
    Peer,
    Row,
    assert_close,
    dask_client,
    on_joblib_dask,
    race,
    timed,
    warm_up,
)

SHORT_FITS = {
    "scaler + logistic regression": make_pipeline(StandardScaler(), LogisticRegression()),
    "GaussianNB": GaussianNB(),
    "depth-2 tree": DecisionTreeClassifier(max_depth=2, random_state=0),
}


class Sleeper(RegressorMixin, BaseEstimator):
    def fit(self, X: Any, y: Any) -> "Sleeper":
        time.sleep(0.05)
        self.mean_ = y.mean()
        return self

    def predict(self, X: Any) -> Any:
        return np.full(len(X), self.mean_)


def by_dcv(model: Any, X: Any, y: Any, cv: Any, **options: Any) -> Any:
    result = dcv.evaluate(model, X, y, cv=cv, n_jobs=2, shortcuts="off", progress=False, **options)
    return result.scores()["accuracy"].to_numpy()


def by_bare_loop(model: Any, X: Any, y: Any, cv: Any) -> Any:
    """The limit: two processes, each given half of the splits once."""
    halves = Parallel(2)(delayed(_half_of_the_splits)(model, X, y, cv, half) for half in (0, 1))
    return np.column_stack(halves).ravel()


def _half_of_the_splits(model: Any, X: Any, y: Any, cv: Any, half: int) -> list[float]:
    return [
        np.mean(clone(model).fit(X[train], y[train]).predict(X[test]) == y[test])
        for number, (train, test) in enumerate(cv.split(X, y))
        if number % 2 == half
    ]


def against_the_limit(work: str, *job: Any) -> Iterator[Row]:
    ours = partial(by_dcv, *job, response_methods="predict")
    yield from race(work, ours, Peer("a bare loop", partial(by_bare_loop, *job), 0.9), rounds=7)


def leave_one_out() -> Iterator[Row]:
    X, y = make_classification(2000, 20, random_state=0)
    with dask_client() as client:
        for name, model in SHORT_FITS.items():
            theirs = partial(cross_val_score, model, X, y, cv=LeaveOneOut())
            yield from race(
                f"Leave-one-out, 2,000 × 20, {name}",
                partial(by_dcv, model, X, y, "loo"),
                Peer("scikit-learn", partial(theirs, n_jobs=2), 1.2),
                Peer("joblib on Dask", on_joblib_dask(client, partial(theirs, n_jobs=-1)), 2.5),
            )
    for name, model in SHORT_FITS.items():
        yield from against_the_limit(
            f"Leave-one-out, 2,000 × 20, {name}", model, X, y, LeaveOneOut()
        )


def forest() -> Iterator[Row]:
    model, (X, y) = RandomForestClassifier(random_state=0), load_digits(return_X_y=True)
    theirs = Peer("scikit-learn", partial(cross_val_score, model, X, y, cv=10, n_jobs=2), 0.95)
    work = "10-fold random forest on digits"
    yield from race(work, partial(by_dcv, model, X, y, 10), theirs, rounds=7)
    yield from against_the_limit(work, model, X, y, StratifiedKFold(10))


def many_slots() -> Iterator[Row]:
    X, y = np.zeros((6400, 1)), np.arange(6400.0)
    with dask_client(workers=4, threads=16) as client:
        job = partial(dcv.evaluate, Sleeper(), X, y, cv="loo", client=client, progress=False)
        runs = [timed(job) for _ in range(5)]
    assert_close(runs[0][1].oof(), (y.sum() - y) / (len(y) - 1))
    seconds = float(np.median([seconds for seconds, _ in runs]))
    work = "64 slots, 6,400 fits that sleep 50 ms"
    yield Row(work, "% of the ideal 5 s", 500 / seconds, at_least=80, detail=f"{seconds:.3g} s")


def run() -> Iterator[Row]:
    warm_up()
    yield from leave_one_out()
    yield from forest()
    yield from many_slots()
