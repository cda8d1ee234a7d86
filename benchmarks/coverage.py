"""Whether the intervals, the tests and the corrected scores hold up, in seeded simulations.

The true risk is the score, on fresh rows, of the model fitted on a whole data set. Data sets have
60 rows unless stated, since small ones are the hard case.
"""

import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.metrics import get_scorer
from sklearn.model_selection import RepeatedKFold, ShuffleSplit, TimeSeriesSplit

import dcv
from benchmarks._worlds import World
from benchmarks.harness import Row

N_DATA_SETS = 500
MSE = "neg_mean_squared_error"
SHORT = {MSE: "MSE", "r2": "R²", "roc_auc": "AUC", "f1": "F1", "neg_log_loss": "log loss"}

SPLITTERS = {
    "5-fold": 5,
    "10-fold": 10,
    "10 × 10-fold": RepeatedKFold(n_splits=10, n_repeats=10),
    "15 shuffles": ShuffleSplit(15, test_size=0.1),
    "one split": ShuffleSplit(1, test_size=0.25),
    "leave-one-out": "loo",
    "leave-pair-out": "lpo",
    "group 5-fold": 5,
    "leave-one-group-out": "loo",
    "leave one of 4 sites out": "loo",
    "time series": TimeSeriesSplit(5),
}
REGRESSION, CLASSIFICATION = World(False), World(True)
OF_ROWS = ["5-fold", "10 × 10-fold", "15 shuffles", "one split", "leave-one-out"]
OF_GROUPS = ["group 5-fold", "leave-one-group-out"]
_NUMBERS, _CLASSES = [MSE, "r2"], ["accuracy", "neg_log_loss", "roc_auc", "f1"]

COVERAGE = {
    REGRESSION: dict.fromkeys(OF_ROWS, _NUMBERS),
    CLASSIFICATION: dict.fromkeys(OF_ROWS, _CLASSES)
    | dict.fromkeys(["10 × 10-fold", "15 shuffles"], _CLASSES[:2]),
    World(False, "grouped"): dict.fromkeys(OF_GROUPS, _NUMBERS),
    World(True, "grouped"): dict.fromkeys(OF_GROUPS, _CLASSES),
    World(False, "four sites"): {"leave one of 4 sites out": _NUMBERS},
    World(True, "four sites"): {"leave one of 4 sites out": ["accuracy", "roc_auc"]},
    World(False, "time series"): {"time series": _NUMBERS},
    World(True, "time series"): {"time series": ["accuracy"]},
    World(False, signal=0): {"leave-one-out": _NUMBERS},
    World(True, signal=0): {"leave-one-out": ["accuracy", "roc_auc"]},
    World(False, "heavy tails"): dict.fromkeys(["5-fold", "leave-one-out"], _NUMBERS),
    World(True, "rare class"): dict.fromkeys(["5-fold", "leave-one-out"], _CLASSES),
    World(False, n_rows=300): dict.fromkeys(["10-fold", "10 × 10-fold"], _NUMBERS),
    World(True, n_rows=300): {"10-fold": _CLASSES[:2], "10 × 10-fold": _CLASSES[:2]},
    World(False, "heavy tails", n_rows=300): {"10-fold": _NUMBERS},
}


def run() -> Iterator[Row]:
    for world, metrics in COVERAGE.items():
        yield from coverage(world, metrics)
    for world, splitters in [
        (REGRESSION, OF_ROWS),
        (World(True, signal=0), ["5-fold", "leave-one-out"]),
        (World(False, "grouped"), OF_GROUPS),
    ]:
        yield from false_rejections(world, splitters, n_models=2)
    yield from false_rejections(World(True, signal=0), ["5-fold"], n_models=20)
    yield from false_rejections(REGRESSION, ["5-fold", "one split", "leave-one-out"], n_models=20)
    yield from power()
    yield from selection()


def coverage(world, metrics, count=N_DATA_SETS) -> Iterator[Row]:
    """``metrics`` lists those to check for each splitter. The figure is the worse learner's."""
    means = _means(count, _covered, world, metrics)
    for splitter, metric in means.index.droplevel([2, 3]).unique():
        of = means.xs((splitter, metric), level=[0, 1])
        detail = ", ".join(f"{name} {share:.3f}" for name, share in of["covers"].items())
        if of["covers"].min() < 0.9:
            noted = of["misses with a note"].sum() / (1 - of["covers"]).sum()
            detail += f"; {noted:.0%} of the misses had a note"
        work = f"{splitter}, {SHORT.get(metric, metric)}{_unusual(world)}"
        yield Row(work, "coverage", of["covers"].min(), at_least=0.9, detail=detail)


def false_rejections(world, splitters, n_models, count=N_DATA_SETS) -> Iterator[Row]:
    """Each model has two features of its own, and all the features are equally useful."""
    world = replace(world, n_features=2 * n_models)
    asked = "compare" if n_models == 2 else f"summary of {n_models}"
    for (splitter, metric), share in _means(count, _rejected, world, splitters).items():
        work = f"{asked}, {splitter}, {SHORT.get(metric, metric)}{_unusual(world)}"
        yield Row(work, "false rejections", share, at_most=0.07)


def power(count=N_DATA_SETS) -> Iterator[Row]:
    """Without it, a test that never rejects would pass."""
    for splitter, share in _means(count, _told_apart).items():
        yield Row(f"compare, 5 useful features against 2, {splitter}, MSE", "rejections", share)


def selection(count=N_DATA_SETS) -> Iterator[Row]:
    means = _means(count, _picked_from_noise)
    work, detail = "best of 50 on noise, accuracy", f"the raw best is {means['raw']:.3f}"
    yield Row(work, "distance from chance", abs(means["score"] - 0.5), at_most=0.02, detail=detail)
    yield Row(work, "coverage", means["covers"], at_least=0.9)


def _means(count, trial, *arguments):
    with warnings.catch_warnings(action="ignore"):
        outcomes = [trial(np.random.default_rng(seed), *arguments) for seed in range(count)]
    return pd.Series({key: np.mean([one[key] for one in outcomes]) for key in outcomes[0]})


def _evaluate(models, data, splitter, rng):
    X, y, groups = data
    options = {"random_state": int(rng.integers(2**31)), "n_jobs": 1, "progress": False}
    return dcv.evaluate(models, X, y, cv=SPLITTERS[splitter], groups=groups, **options)


def _covered(rng, world, metrics):
    n_fresh = 20_000 if world.structure == "heavy tails" else 5000
    data, fresh = world.draw(rng), world.draw(rng, n_fresh)
    models = {name: world.learner(name).fit(*data[:2]) for name in ("linear", "neighbours")}
    truths = {
        metric: {name: get_scorer(metric)(model, *fresh[:2]) for name, model in models.items()}
        for metric in set().union(*metrics.values())
    }
    found = {}
    for splitter, wanted in metrics.items():
        result = _evaluate(models, data, splitter, rng)
        for metric in wanted:
            found |= _checked(splitter, metric, result.summary(metric), truths[metric])
        if splitter == "leave-one-group-out":
            site = result.summary_by(data[2] % 2, wanted[0]).xs(0, level=1)
            found |= _checked("summary_by, half of the groups", wanted[0], site, truths[wanted[0]])
        if splitter == "leave-one-group-out" and MSE in wanted:
            of_units = {name: _mse_of_units(model, *fresh) for name, model in models.items()}
            found |= _checked("per_unit", MSE, result.per_unit().summary(MSE), of_units)
    return found


def _checked(splitter, metric, table, truths):
    found = {}
    for name, truth in truths.items():
        covers = table.low[name] <= truth <= table.high[name]
        found[splitter, metric, "covers", name] = covers
        found[splitter, metric, "misses with a note", name] = not covers and bool(table.note[name])
    return found


def _mse_of_units(model, X, y, groups):
    return -np.mean(pd.Series(model.predict(X) - y).groupby(groups).mean() ** 2)


def _equals(world):
    return [world.learner("linear", [at, at + 1]) for at in range(0, world.n_features, 2)]


def _rejected(rng, world, splitters):
    data, found = world.draw(rng), {}
    for splitter in splitters:
        result = _evaluate(_equals(world), data, splitter, rng)
        for metric in ["accuracy"] if world.is_classification else _NUMBERS:
            if len(result.models) == 2:
                found[splitter, metric] = result.compare(*result.models, metric).distinguishable
            else:
                found[splitter, metric] = result.summary(metric).distinguishable.any()
    return found


def _told_apart(rng):
    data = REGRESSION.draw(rng)
    models = {"all": REGRESSION.learner("linear"), "two": REGRESSION.learner("linear", [0, 1])}
    return {
        splitter: _evaluate(models, data, splitter, rng).compare(*models, MSE).distinguishable
        for splitter in ("5-fold", "15 shuffles", "leave-one-out")
    }


def _picked_from_noise(rng):
    world = World(True, n_features=100, signal=0)
    X, y = world.draw(rng, 100)[0], rng.permutation(100) % 2
    best = _evaluate(_equals(world), (X, y, None), "5-fold", rng).best()
    return {"score": best.score, "raw": best.raw_score, "covers": best.low <= 0.5 <= best.high}


def _unusual(world):
    """What the splitter's name does not already say of the data."""
    remarks = {
        "pure noise": not world.signal,
        world.structure: world.structure in ("heavy tails", "rare class"),
        f"{world.n_rows} rows": world.n_rows != REGRESSION.n_rows,
    }
    return "".join(f", {remark}" for remark, holds in remarks.items() if holds)
