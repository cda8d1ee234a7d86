"""The scheduler alone: every split is refitted, on warm clusters."""

import os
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
from sklearn.preprocessing import MinMaxScaler, StandardScaler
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
    """A worker whose environment has SLOWNESS takes that many times as long."""

    def __init__(self, seconds: float = 0.05) -> None:
        self.seconds = seconds

    def fit(self, X: Any, y: Any) -> "Sleeper":
        time.sleep(self.seconds * float(os.environ.get("SLOWNESS", "1")))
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


def small_table() -> Iterator[Row]:
    X, y = make_classification(1200, 15, random_state=0)
    model = make_pipeline(MinMaxScaler(), LogisticRegression())
    theirs = partial(cross_val_score, model, X, y, cv=LeaveOneOut(), n_jobs=2)
    ours = {
        "": partial(by_dcv, model, X, y, "loo"),
        ", as a drop-in": partial(dcv.cross_val_score, *theirs.args, **theirs.keywords),
    }
    for manner, run in ours.items():
        work = f"Leave-one-out, 1,200 × 15, MinMax + logistic regression{manner}"
        yield from race(work, run, Peer("scikit-learn", theirs, 1.15), rounds=7)


def forest() -> Iterator[Row]:
    model, (X, y) = RandomForestClassifier(random_state=0), load_digits(return_X_y=True)
    theirs = Peer("scikit-learn", partial(cross_val_score, model, X, y, cv=10, n_jobs=2), 0.95)
    work = "10-fold random forest on digits"
    yield from race(work, partial(by_dcv, model, X, y, 10), theirs, rounds=7)
    yield from against_the_limit(work, model, X, y, StratifiedKFold(10))


def seconds_asleep(client: Any, n_fits: int, seconds: float) -> float:
    """Time a leave-one-out run of fits that only sleep, and check its answers."""
    X, y = np.zeros((n_fits, 1)), np.arange(float(n_fits))
    job = partial(dcv.evaluate, Sleeper(seconds), X, y, cv="loo", client=client, progress=False)
    taken, result = timed(job)
    assert_close(result.oof(), (y.sum() - y) / (n_fits - 1))
    return taken


def many_slots(slots: int, n_fits: int, seconds: float) -> Iterator[Row]:
    """Dask's profiler samples every thread. It is on by default, and off in dcv's recipes."""
    import dask
    import distributed  # noqa: F401  (its defaults must be in place before one is changed)

    work = f"{slots:,} slots, {n_fits:,} fits that sleep {seconds:g} s"
    ideal = n_fits * seconds / slots
    for name, is_on in ("on", True), ("off", False):
        with (
            dask.config.set({"distributed.worker.profile.enabled": is_on}),
            dask_client(workers=4, threads=slots // 4) as client,
        ):
            taken = float(np.median([seconds_asleep(client, n_fits, seconds) for _ in range(3)]))
        measure = f"% of the ideal rate, profiler {name}"
        yield Row(work, measure, 100 * ideal / taken, 85, detail=f"{taken:.3g} s")


def run() -> Iterator[Row]:
    warm_up()
    yield from leave_one_out()
    yield from small_table()
    yield from forest()
    yield from many_slots(64, 6400, 0.05)
    yield from many_slots(1000, 10_000, 2)
