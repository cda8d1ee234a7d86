"""How evenly fits that sleep are spread over a cluster, against `Client.map` of the same fits.

The workers are threads of this process, so that starting twenty of them takes no processor time.
"""

import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, clone

import dcv
from benchmarks.harness import Row, assert_close, timed

_begun: list[float] = []
"""The length of every fit that has begun."""


class Napper(RegressorMixin, BaseEstimator):
    """Sleeps for ``seconds[i]`` if row i is left out, and predicts the mean of y."""

    def __init__(self, seconds: tuple[float, ...]) -> None:
        self.seconds = seconds

    def fit(self, X: Any, y: Any) -> "Napper":
        (row,) = set(range(len(self.seconds))) - set(y)
        _begun.append(self.seconds[row])
        time.sleep(self.seconds[row])
        self.mean_ = y.mean()
        return self

    def predict(self, X: Any) -> Any:
        return np.full(len(X), self.mean_)


def by_dcv(client: Any, models: list[Napper], **options: Any) -> Any:
    y = np.arange(float(len(models[0].seconds)))
    named = {str(at): model for at, model in enumerate(models)}
    options |= {"cv": "loo", "scoring": "neg_mean_absolute_error", "progress": False}
    result = dcv.evaluate(named, y[:, None], y, client=client, **options)
    return np.concatenate([result.oof(name) for name in named])


def by_map(client: Any, models: list[Napper]) -> Any:
    fits = [(model, row) for model in models for row in range(len(model.seconds))]
    return client.gather(client.map(_fit, *zip(*fits, strict=True), pure=False))


def _fit(model: Napper, row: int) -> float:
    y = np.delete(np.arange(float(len(model.seconds))), row)
    return float(clone(model).fit(y[:, None], y).predict([[row]])[0])


@contextmanager
def _cluster(n_workers: int) -> Iterator[Any]:
    import dask
    from distributed import Client, LocalCluster

    unwatched = {"worker.profile.enabled": False, "admin.tick.interval": "1s"}
    unwatched |= {"admin.system-monitor.interval": "5s"}
    loopback: Any = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    light: Any = {"threads_per_worker": 1, "processes": False, "memory_limit": 0}
    with (
        dask.config.set({f"distributed.{name}": value for name, value in unwatched.items()}),
        LocalCluster(n_workers=n_workers, silence_logs=50, **light, **loopback) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        if n_workers:
            by_dcv(client, [Napper((0.05,) * 2 * n_workers)])
        yield client


def _ratio(work: str, ours: tuple[float, Any], theirs: tuple[float, Any], most: float) -> Row:
    assert_close(ours[1], theirs[1])
    detail = f"{ours[0]:.3g} s against {theirs[0]:.3g} s"
    return Row(work, "time ÷ Client.map's", ours[0] / theirs[0], at_most=most, detail=detail)


def adaptive() -> Iterator[Row]:
    def from_nothing(contender: Any) -> tuple[float, Any]:
        with _cluster(0) as client:
            client.cluster.adapt(minimum=0, maximum=20)
            return timed(lambda: contender(client, [Napper((15.0,) * 20)]))

    work = "20 fits of 15 s, a cluster that adapts from 0"
    yield _ratio(work, from_nothing(by_dcv), from_nothing(by_map), 1.1)


def one_slow_model() -> Iterator[Row]:
    quick, slow = [Napper((0.1,) * 10)] * 30, [Napper((10.0,) * 10)]
    with _cluster(16) as client:
        for place, models in ("first", slow + quick), ("last", quick + slow):
            work = f"A model of 10 s, listed {place}, and 30 of 0.1 s; 10 folds, 16 workers"
            theirs = timed(lambda: by_map(client, models))  # noqa: B023
            yield _ratio(work, timed(lambda: by_dcv(client, models)), theirs, 1.05)  # noqa: B023


def a_few_long_fits(n_fits: int = 400) -> Iterator[Row]:
    seconds = np.where(np.random.default_rng(0).permutation(n_fits) % 20, 0.1, 5.0)
    models, work = [Napper(tuple(seconds))], f"{n_fits} fits of 0.1 s, 1 in 20 of 5 s; 16 workers"
    with _cluster(16) as client:
        theirs = timed(lambda: by_map(client, models))
        _begun.clear()
        yield _ratio(work, timed(lambda: by_dcv(client, models)), theirs, 1.05)
        yield Row(work, "needless copies of long fits", _begun.count(5) - n_fits // 20, at_most=3)


def shared_cluster(n_workers: int = 8) -> Iterator[Row]:
    """The other user's run of 2 s fits has the cluster first, and outlasts the measured one."""
    from distributed import Client

    with (
        _cluster(n_workers) as client,
        Client(client.cluster, set_as_default=False) as other,
        ThreadPoolExecutor(1) as thread,
    ):
        long_run = thread.submit(by_dcv, other, [Napper((2.0,) * 6 * n_workers)])
        time.sleep(3)
        seconds, _ = timed(lambda: by_dcv(client, [Napper((0.1,) * 200)]))
        assert not long_run.done()
    work = f"200 fits of 0.1 s beside a run of 2 s fits, {n_workers} workers"
    share = 200 * 0.1 / (n_workers * seconds)
    yield Row(work, "share of the cluster", share, at_least=0.33, detail=f"{seconds:.3g} s")


def invalid_candidates() -> Iterator[Row]:
    """Every fit of half of the candidates fails at its end."""
    valid, invalid = [Napper((0.2,) * 5)] * 20, [_Failing((0.2,) * 5)] * 20
    with _cluster(8) as client, warnings.catch_warnings(action="ignore"):
        _begun.clear()
        y = np.arange(5.0)
        models = {str(at): model for at, model in enumerate(valid + invalid)}
        result = dcv.evaluate(models, y[:, None], y, cv="loo", client=client, progress=False)
    assert (result.failures.kind == "error").sum() == 100
    work = "20 valid and 20 invalid candidates, 5 folds, 8 workers"
    yield Row(work, "attempts for each fit that fails", len(_begun) / 100 - 1, at_most=2)


class _Failing(Napper):
    def fit(self, X: Any, y: Any) -> Napper:
        super().fit(X, y)
        raise ValueError("Invalid.")


def run() -> Iterator[Row]:
    yield from adaptive()
    yield from one_slow_model()
    yield from a_few_long_fits()
    yield from shared_cluster()
    yield from invalid_candidates()
