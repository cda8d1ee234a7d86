"""How often ``importance`` finds a useless column to matter, and how often it finds a real one.

Each data set has 100 rows, 3 real columns, and 5 of noise with the same groups or order in time.
"""

from collections.abc import Iterator

import numpy as np
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier

import dcv
from benchmarks._worlds import World
from benchmarks.coverage import MSE, SHORT, SPLITTERS, _means
from benchmarks.harness import Row

N_DATA_SETS = 80
N_REAL, N_NOISE, N_ROWS = 3, 5, 100
MODELS = {
    "ridge": Ridge(),
    "neighbours": KNeighborsRegressor(algorithm="brute"),
    "ridge classifier": RidgeClassifier(),
    "tree": DecisionTreeClassifier(),
}
DESIGNS = [
    ("independent", "5-fold", "ridge", "r2"),
    ("independent", "15 shuffles", "ridge", MSE),
    ("independent", "leave-one-out", "ridge", MSE),
    ("independent", "5-fold", "neighbours", "r2"),
    ("independent", "5-fold", "tree", "accuracy"),
    ("independent", "5-fold", "ridge classifier", "roc_auc"),
    ("grouped", "group 5-fold", "ridge", MSE),
    ("grouped", "leave-one-group-out", "ridge", MSE),
    ("time series", "time series", "ridge", MSE),
]


def run() -> Iterator[Row]:
    for design in DESIGNS:
        yield from alarms(*design)


def alarms(structure, splitter, model, metric, count=N_DATA_SETS) -> Iterator[Row]:
    means = _means(count, _trial, structure, splitter, model, metric)
    for method, found in means.unstack().iterrows():
        work = f"{structure}, {splitter}, {model}, {SHORT.get(metric, metric)}, {method}"
        detail = "power {power:.2f}; upper end raised to zero {raised:.2f}".format(**found)
        yield Row(work, "false alarms", found["alarms"], at_most=0.07, detail=detail)


def _trial(rng, structure, splitter, model, metric):
    world = World(metric in ("accuracy", "roc_auc"), structure, N_REAL, n_rows=N_ROWS)
    X, y, groups = world.draw(rng)
    noise = World(False, structure, N_NOISE, n_rows=N_ROWS).draw(rng)[0]
    if groups is not None:
        noise = (rng.normal(size=noise.shape) + rng.normal(size=noise.shape)[groups]) / np.sqrt(2)
    options = {"random_state": int(rng.integers(2**31)), "n_jobs": 1, "progress": False}
    result = dcv.evaluate(
        MODELS[model], np.c_[X, noise], y, cv=SPLITTERS[splitter], groups=groups, **options
    )
    found = {}
    for method in "permute", "drop":
        table = dcv.importance(result, method=method, scoring=metric).sort_index()
        real, useless = table[:N_REAL], table[N_REAL:]
        found[method, "power"] = np.mean(real["low"] > 0)
        found[method, "alarms"] = np.mean((useless["low"] > 0) | (useless["high"] < 0))
        found[method, "raised"] = np.mean((useless["high"] == 0) & (useless["importance"] < 0))
    return found
