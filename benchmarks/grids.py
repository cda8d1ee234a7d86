"""Grids behind a costly step, on many splits, and on more slots than splits."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from lightgbm import LGBMRegressor
from sklearn.cross_decomposition import PLSRegression
from sklearn.datasets import load_digits, make_regression
from sklearn.decomposition import KernelPCA
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dcv
from benchmarks.harness import Peer, Row, dask_client, race, warm_up


@dataclass(frozen=True)
class Search:
    """Each contender returns the mean test score of every candidate, and refits none."""

    estimator: Any
    grid: dict[str, Any]
    X: Any
    y: Any
    cv: Any
    scoring: str = "accuracy"

    def by_dcv(self) -> Any:
        models = dcv.grid(self.estimator, self.grid)
        result = dcv.evaluate(
            models, self.X, self.y, cv=self.cv, scoring=self.scoring, n_jobs=2, progress=False
        )
        return result.scores().to_numpy().reshape(len(models), -1).mean(axis=1)

    def by_scikit_learn(self) -> Any:
        return self._by(GridSearchCV, n_jobs=2)

    def by_dask_ml(self, client: Any) -> Any:
        from dask_ml.model_selection import GridSearchCV as DaskGridSearchCV

        with client.as_current():
            return self._by(DaskGridSearchCV, scheduler=client, iid=False)

    def _by(self, search: Any, **options: Any) -> Any:
        options |= {"cv": self.cv, "scoring": self.scoring, "refit": False}
        fitted = search(self.estimator, self.grid, **options).fit(self.X, self.y)
        return fitted.cv_results_["mean_test_score"]


def kernel_pca_and_ridge() -> Search:
    pipeline = make_pipeline(StandardScaler(), KernelPCA(40, kernel="rbf"), RidgeClassifier())
    grid = {"ridgeclassifier__alpha": np.logspace(-3, 3, 12)}
    return Search(pipeline, grid, *load_digits(return_X_y=True), KFold(5))


def spectra() -> Search:
    """Mixtures of twelve overlapping bands, with noise; the target is the share of one."""
    rng = np.random.default_rng(0)
    bands = np.exp(-(((np.linspace(0, 1, 400) - rng.random((12, 1))) / 0.08) ** 2))
    shares = rng.random((80, 12))
    X = shares @ bands + rng.normal(scale=0.01, size=(80, 400))
    grid = {"n_components": list(range(1, 16))}
    return Search(PLSRegression(), grid, X, shares[:, 0], LeaveOneOut(), "neg_mean_squared_error")


def _make_fits_sleep() -> None:
    """In this worker, have LightGBM take 0.1 s for each round."""
    fit = LGBMRegressor.fit

    def sleeping(self: Any, X: Any, y: Any) -> Any:
        time.sleep(0.1 * self.n_estimators)
        return fit(self, X, y)

    LGBMRegressor.fit = sleeping


def on_idle_slots() -> Iterator[Row]:
    """Fits that sleep let two cores stand for 16. Every tree reaches its limit on leaves."""
    X, y = make_regression(400, 3, random_state=0)
    booster = LGBMRegressor(n_estimators=10, min_child_samples=2, n_jobs=1, verbose=-1)
    grids = {
        "3 sizes": {"n_estimators": [5, 10, 20]},
        "8 sizes": {"n_estimators": range(2, 17, 2)},
        "3 sizes × 6 limits": {"n_estimators": [2, 5, 10], "num_leaves": range(2, 8)},
        "9 limits, which share nothing": {"num_leaves": range(2, 11)},
    }
    with dask_client(2, 8) as client:
        client.run(_make_fits_sleep)

        def scores(grid: dict[str, Any], level: str) -> Any:
            search = dcv.GridSearchCV(booster, grid, refit=False, client=client, shortcuts=level)
            return search.fit(X, y).cv_results_["mean_test_score"]

        for name, grid in grids.items():
            separate = Peer('shortcuts="off"', partial(scores, grid, "off"), at_least=0.95)
            work = f"Sleeping fits, 5 folds on 16 slots: {name}"
            yield from race(work, partial(scores, grid, "exact"), separate)


def run() -> Iterator[Row]:
    yield from on_idle_slots()
    warm_up()
    with dask_client() as client:
        for work, search, over_scikit_learn, over_dask_ml in (
            (
                "Digits, scaler + KernelPCA + 12 ridge alphas, 5-fold",
                kernel_pca_and_ridge(),
                None,
                1,
            ),
            ("PLS, 80 × 400, 1 to 15 components, leave-one-out", spectra(), 8, None),
        ):
            yield from race(
                work,
                search.by_dcv,
                Peer("scikit-learn", search.by_scikit_learn, over_scikit_learn),
                Peer("dask-ml", lambda search=search: search.by_dask_ml(client), over_dask_ml),
            )
