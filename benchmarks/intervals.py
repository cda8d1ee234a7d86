"""Prediction intervals: their coverage, their agreement with MAPIE's, and their speed."""

import tracemalloc
from collections.abc import Iterator

import numpy as np
from mapie.regression import CrossConformalRegressor
from sklearn import datasets
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, LeaveOneOut, train_test_split
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

import dcv
from benchmarks.harness import Peer, Row, race
from dcv.final.finalizing import final_model
from dcv.results.result import contents_of

N_DATA_SETS = 100
QUIET = {"n_jobs": 1, "progress": False}


def diabetes(seed):
    return datasets.load_diabetes(return_X_y=True)


def friedman(seed):
    return datasets.make_friedman1(800, noise=1.0, random_state=seed)


def uneven(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(800, 4))
    return X, X[:, 0] + np.exp(X[:, 1] / 2) * rng.standard_t(3, 800)


def run() -> Iterator[Row]:
    yield from speed()
    yield agreement()
    yield from coverage("Diabetes, ridge, jackknife+", diabetes, Ridge(0.1), cv="loo")
    kept = {"cv": 10, "keep_models": True}
    yield from coverage("Friedman 1, neighbours, CV+", friedman, KNeighborsRegressor(), **kept)
    tree = DecisionTreeRegressor(min_samples_leaf=20)
    yield from coverage("Uneven heavy-tailed noise, a tree, CV+", uneven, tree, **kept)


def coverage(work, draw, model, **options) -> Iterator[Row]:
    """Half of each data set is held out. ``dcv predict`` centres its intervals on the refit."""
    shares = []
    for seed in range(N_DATA_SETS):
        X, X_new, y, y_new = train_test_split(*draw(seed), test_size=0.5, random_state=seed)
        result = dcv.evaluate({"m": model}, X, y, random_state=seed, **options, **QUIET)
        finals = dcv.finalize(result), final_model(contents_of(result), "m", centred_intervals=True)
        bounds = [final.predict_interval(X_new, 0.9).T for final in finals]
        shares.append([np.mean((low <= y_new) & (y_new <= high)) for low, high in bounds])
    for measure, share in zip(["coverage", "of dcv predict"], np.mean(shares, 0), strict=True):
        yield Row(work, measure, share, at_least=0.88, at_most=0.93)


def by_mapie(model, X, y, X_new, cv):
    peer = CrossConformalRegressor(model, 0.9, method="plus", cv=cv, n_jobs=2)
    return peer.fit_conformalize(X, y).predict_interval(X_new)[1][..., 0]


def by_dcv(model, X, y, X_new, **options):
    return dcv.finalize(dcv.evaluate(model, X, y, **options, **QUIET)).predict_interval(X_new)


def agreement() -> Row:
    (X, y), X_new = friedman(0), friedman(1)[0]
    model, cv = KNeighborsRegressor(), KFold(10, shuffle=True, random_state=0)
    ours = by_dcv(model, X, y, X_new, cv=cv, keep_models=True)
    distance = np.abs(ours - by_mapie(model, X, y, X_new, cv)).max()
    return Row("CV+, neighbours, 10-fold", "largest distance from MAPIE", distance, at_most=1e-9)


def speed() -> Iterator[Row]:
    rows, y = datasets.make_regression(6000, 30, noise=10, random_state=0)
    data, work = (rows[:5000], y[:5000], rows[5000:]), "Jackknife+, ridge, 5,000 × 30"
    yield from race(
        f"{work}, 1,000 new rows",
        lambda: by_dcv(Ridge(), *data, cv="loo"),
        Peer("MAPIE", lambda: by_mapie(Ridge(), *data, LeaveOneOut()), at_least=50),
    )
    final = dcv.finalize(dcv.evaluate(Ridge(), *data[:2], cv="loo", **QUIET))
    for copies in 1, 100:
        X_new = np.tile(data[2], (copies, 1))
        tracemalloc.start()
        final.predict_interval(X_new)
        yield Row(
            f"{work}, {len(X_new):,} new rows", "MB", tracemalloc.get_traced_memory()[1] / 1e6
        )
        tracemalloc.stop()
