"""Whether leave-pair-out and rebalanced leave-one-out find the true AUC, and cover it."""

from collections.abc import Iterator

import numpy as np
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import get_scorer

from benchmarks._worlds import World
from benchmarks.coverage import _evaluate, _means
from benchmarks.harness import Row

N_DATA_SETS = {30: 500, 100: 200}


def run() -> Iterator[Row]:
    for n_rows, count in N_DATA_SETS.items():
        for kind in [{}, {"structure": "rare class"}, {"signal": 0}]:
            yield from coverage(World(True, n_rows=n_rows, **kind), count)
    yield from rebalanced()


def rebalanced(count=100) -> Iterator[Row]:
    """A strong penalty leaves little but the intercept, so the bias of leave-one-out is worst."""
    worlds = {
        "40 rows of noise": World(True, n_rows=40, signal=0),
        "40 rows": World(True, n_rows=40),
        "60 rows, rare class": World(True, "rare class"),
    }
    for name, world in worlds.items():
        yield from _bias(name, world.draw, count)
    yield from _bias("20 subjects with one label each", _subjects, count)


def _subjects(rng, n=20):
    groups = np.repeat(np.arange(n), rng.integers(2, 9, n))
    X = rng.normal(size=(n, 5))[groups] + rng.normal(size=(len(groups), 5)) / 2
    return X + (groups % 2)[:, None] / 2, groups % 2, groups


def _bias(work, draw, count) -> Iterator[Row]:
    def trial(rng):
        data, fresh = draw(rng), draw(rng, 5000)
        models = {f"alpha {a:g}": RidgeClassifier(a).fit(*data[:2]) for a in (1, 100, 1e4)}
        result = _evaluate(models, data, "leave-one-out", rng)
        table, raw = result.summary("roc_auc"), result.pooled("roc_auc")["roc_auc"]
        found = {}
        for name, model in models.items():
            truth, row = get_scorer("roc_auc")(model, *fresh[:2]), table.loc[name]
            found[name, "covers"] = row.low <= truth <= row.high
            found[name, "bias"], found[name, "raw"] = row.score - truth, raw[name] - truth
        return found

    for name, means in _means(count, trial).unstack().iterrows():
        detail = "raw bias {raw:+.3f}; coverage {covers:.2f}".format(**means)
        yield Row(
            f"{work}, ridge with {name}", "rebalanced bias", means["bias"], -0.06, 0.06, detail
        )


def coverage(world, count) -> Iterator[Row]:
    """The truth is the AUC, on fresh rows, of the model fitted on the whole data set."""

    def trial(rng):
        data, fresh = world.draw(rng), world.draw(rng, 5000)
        models = {name: world.learner(name).fit(*data[:2]) for name in ("linear", "neighbours")}
        table = _evaluate(models, data, "leave-pair-out", rng).summary()
        pooled = _evaluate(models, data, "leave-one-out", rng).pooled("roc_auc")["roc_auc"]
        found = {}
        for name, model in models.items():
            truth, row = get_scorer("roc_auc")(model, *fresh[:2]), table.loc[name]
            found[name, "covers"] = row.low <= truth <= row.high
            found[name, "width"] = row.high - row.low
            found[name, "bias"] = row.score - truth
            found[name, "pooled"] = pooled[name] - truth
        return found

    for name, means in _means(count, trial).unstack().iterrows():
        work = f"{world.n_rows} rows, {world.structure if world.signal else 'pure noise'}, {name}"
        detail = "width {width:.2f}; bias {bias:+.3f}, of pooled leave-one-out {pooled:+.3f}"
        yield Row(work, "coverage", means["covers"], at_least=0.92, detail=detail.format(**means))
