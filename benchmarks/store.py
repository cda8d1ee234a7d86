"""What a run store costs: in time, on disk and to load; and what a killed driver loses."""

import multiprocessing
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from time import sleep, thread_time, time
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import Ridge

import dcv
from benchmarks.harness import Peer, Row, race, timed, warm_up
from dcv.results.result import contents_of

MILLION = 1_000_000


class Busy(RegressorMixin, BaseEstimator):
    """A fit of 2 ms that keeps its core, so that the store's work cannot hide in a sleep."""

    def fit(self, X: Any, y: Any) -> "Busy":
        end = thread_time() + 0.002
        self.mean_ = np.mean(y)
        while thread_time() < end:
            pass
        return self

    def predict(self, X: Any) -> Any:
        return np.full(len(X), self.mean_)


def overhead(folder: Path, n_jobs: int) -> Iterator[Row]:
    X, y = np.zeros((2000 * n_jobs, 1)), np.arange(2000.0 * n_jobs)
    stores = (folder / f"overhead-{n_jobs}-{number}.dcv" for number in count())

    def job(store: Path | None) -> Any:
        result = dcv.evaluate(Busy(), X, y, cv="loo", n_jobs=n_jobs, store=store, progress=False)
        assert result.work["fitted"].item() == len(y)
        return result.oof()

    work = f"{len(y):,} fits of 2 ms, " + ("in process" if n_jobs == 1 else "on two workers")
    for row in race(work, lambda: job(next(stores)), Peer("", partial(job, None)), rounds=5):
        percent = 100 * (1 / row.value - 1)
        yield Row(work, "% longer with a store", percent, at_most=5, detail=row.detail)


def _median_seconds(call: Callable[[], Any]) -> float:
    return float(np.median([timed(call)[0] for _ in range(5)]))


def million(folder: Path) -> Iterator[Row]:
    random = np.random.default_rng(0)
    X = random.normal(size=(MILLION, 10))
    y = X @ random.normal(size=10) + random.normal(size=MILLION)
    store, raw = folder / "million.dcv", folder / "million.npz"
    scoring = "neg_mean_squared_error"
    job = partial(dcv.evaluate, Ridge(), X, y, cv="loo", scoring=scoring, n_jobs=1, progress=False)
    first, live = timed(partial(job, store=store))
    (record,) = contents_of(live).records.values()
    outcomes = record.responses["predict"], record.scores[scoring]
    arrays = *outcomes, record.fit_seconds, record.score_seconds
    np.savez(raw, *arrays)

    work, size = "A million leave-one-out outcomes", store.stat().st_size
    raw_size = sum(array.nbytes for array in arrays)
    detail = f"{size / 1e6:.0f} MB, with y, against {raw_size / 1e6:.0f} MB"
    yield Row(work, "size ÷ raw arrays", size / raw_size, at_most=3, detail=detail)

    np.testing.assert_array_equal(dcv.load(store).oof(), live.oof())
    ours = _median_seconds(partial(dcv.load, store))
    theirs = _median_seconds(lambda: dict(np.load(raw)))
    limit = max(10 * theirs, 1.0)
    yield Row(work, "seconds to load", ours, at_most=limit, detail=f"NumPy takes {theirs:.2g} s")

    again, restored = timed(partial(job, store=store))
    assert restored.work["restored"].item() == MILLION
    np.testing.assert_array_equal(restored.oof(), live.oof())
    yield Row(work, "seconds to repeat the call", again, detail=f"the first took {first:.2g} s")


class Stamped(Busy):
    """Notes when it predicts each row, whose number is its one feature."""

    def __init__(self, log: Path) -> None:
        self.log = log

    def predict(self, X: Any) -> Any:
        with self.log.open("a") as log:
            log.write(f"{X[0, 0]} {time()}\n")
        return super().predict(X)


def _drive(store: Path, log: Path) -> None:
    y = np.arange(50_000.0)
    dcv.evaluate(Stamped(log), y[:, None], y, cv="loo", n_jobs=1, store=store, progress=False)


def _seconds_lost(store: Path, log: Path, moment: float) -> float:
    """How long before a kill the oldest fit ended that the store does not have."""
    driver = multiprocessing.get_context("spawn").Process(target=_drive, args=(store, log))
    driver.start()
    while driver.is_alive() and not log.exists():
        sleep(0.01)
    sleep(moment)
    driver.kill()
    killed = time()
    driver.join()
    rows, ended = np.loadtxt(log).T
    with warnings.catch_warnings(action="ignore"):
        is_lost = np.isnan(dcv.load(store).oof()[rows.astype(int)])
    return float(killed - ended[is_lost].min(initial=killed))


def kills(folder: Path) -> Iterator[Row]:
    moments = np.random.default_rng(0).uniform(2, 4, size=5)
    lost = [_seconds_lost(folder / f"{at}.dcv", folder / f"{at}.log", at) for at in moments]
    work = f"kill -9 at {len(moments)} random moments"
    yield Row(work, "seconds of fits lost, at most", max(lost), at_most=2)


def run() -> Iterator[Row]:
    warm_up()
    # Here, since the system's temporary directory may be in memory.
    with TemporaryDirectory(dir=".") as folder:
        yield from overhead(Path(folder), 1)
        yield from overhead(Path(folder), 2)
        yield from million(Path(folder))
        yield from kills(Path(folder))
