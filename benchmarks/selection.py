"""The feature selectors against scikit-learn's, which must choose the same columns."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn import feature_selection
from sklearn.datasets import make_classification, make_regression
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge

import dcv
from benchmarks.harness import Peer, Row, dask_client, on_joblib_dask, race, warm_up

Work = Callable[..., Any]


class SleepingRidge(Ridge):
    """Stands for a slow model, so that two cores can serve as many slots."""

    def fit(self, X: Any, y: Any) -> Any:
        time.sleep(0.1)
        return super().fit(X, y)


def run() -> Iterator[Row]:
    yield from linear()
    yield from forests()
    yield from sleeping()


def linear() -> Iterator[Row]:
    """Both sides run in this process: on fits so brief, workers only slow scikit-learn down."""
    ridge = _sequential(Ridge(), _numbers(60, 20), 10)
    yield from _in_process("Sequential, ridge, 10 of 60", ridge, 100)
    yield from _in_process("RFECV, ridge, 265", _recursive(Ridge(), _numbers(265, 40)), 10)
    logistic = _sequential(LogisticRegression(), _classes(1000, 56, 12), 6)
    yield from _in_process("Sequential, logistic, 6 of 56", logistic, 15, shortcuts="solver")


def forests() -> Iterator[Row]:
    warm_up()
    forest = RandomForestClassifier(random_state=0)
    for name, work in {
        "Sequential, forest, 2 of 5": _sequential(forest, _classes(300, 5, 3), 2),
        "RFECV, forest, 10": _recursive(forest, _classes(300, 10, 4)),
    }.items():
        peer = Peer("scikit-learn n_jobs=2", lambda w=work: w(feature_selection, n_jobs=2), 1)
        yield from race(name, lambda w=work: w(dcv, n_jobs=2, progress=False), peer, agree=_same)


def sleeping() -> Iterator[Row]:
    work = _recursive(SleepingRidge(), _numbers(20, 10))
    with dask_client(workers=2, threads=8) as client:
        on_dask = on_joblib_dask(client, lambda: work(feature_selection, n_jobs=-1))
        yield from race(
            "RFECV, fits of 0.1 s, 20, on 16 slots",
            lambda: work(dcv, client=client, progress=False),
            Peer("joblib on Dask", on_dask, at_least=1),
            agree=_same,
        )


def _in_process(name: str, work: Work, at_least: float, **options: Any) -> Iterator[Row]:
    peer = Peer("scikit-learn", lambda: work(feature_selection), at_least)
    yield from race(name, lambda: work(dcv, progress=False, **options), peer, agree=_same)


def _sequential(model: Any, data: Any, count: int) -> Work:
    def work(home: Any, **options: Any) -> Any:
        selector = home.SequentialFeatureSelector(model, n_features_to_select=count, **options)
        return selector.fit(*data).support_

    return work


def _recursive(model: Any, data: Any) -> Work:
    return lambda home, **options: home.RFECV(model, **options).fit(*data).ranking_


def _numbers(n_columns: int, n_informative: int) -> Any:
    return make_regression(1000, n_columns, n_informative=n_informative, noise=30, random_state=0)


def _classes(n_rows: int, n_columns: int, n_informative: int) -> Any:
    settings = {"n_informative": n_informative, "n_redundant": 0, "random_state": 0}
    return make_classification(n_rows, n_columns, **settings)


_same = np.testing.assert_array_equal
