"""How often ``summary`` tells equal models from the best, and how often it tells worse ones.

Beside each figure stands that of Bonferroni's correction of ``compare`` for all the pairs.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from sklearn.linear_model import Ridge

import dcv
from benchmarks._worlds import Regressor, World
from benchmarks.coverage import MSE, SHORT, _equals, _evaluate, _means, _unusual
from benchmarks.harness import Row
from dcv.results.inference.intervals import suitable_method
from dcv.results.result import contents_of

N_DATA_SETS = {20: 300, 200: 100}
EQUALS = [
    (World(False), "5-fold", [MSE, "r2"]),
    (World(False, "heavy tails"), "5-fold", [MSE]),
    (World(True, signal=0), "5-fold", ["accuracy", "roc_auc"]),
    (World(False, "grouped"), "group 5-fold", [MSE]),
    (World(False, "four sites"), "leave one of 4 sites out", [MSE]),
    (World(False, "time series"), "time series", [MSE]),
]
ONLY_OF_20 = [
    (World(True, "rare class", n_rows=200), "5-fold", ["f1", "roc_auc"]),
    (World(False), "leave-one-out", [MSE, "r2"]),
    (World(True, signal=0), "leave-one-out", ["accuracy"]),
]


class Unsteady(Regressor):
    """Every fit has an offset of its own, as a network's has the luck of its seed."""

    def fit(self, X, y):
        self.offset_ = np.random.default_rng([*self.columns, abs(hash(y.sum()))]).normal()
        return super().fit(X, y)

    def predict(self, X):
        return super().predict(X) + self.offset_


def run() -> Iterator[Row]:
    for n_models, count in N_DATA_SETS.items():
        for world, splitter, metrics in EQUALS + ONLY_OF_20 * (n_models == 20):
            yield from false_alarms(world, splitter, metrics, n_models, count)
        yield from false_alarms_of_unsteady_fits(n_models, count)
        yield from power(n_models, count)


def false_alarms(world, splitter, metrics, n_models, count) -> Iterator[Row]:
    """Each model has two features of its own, and all the features are equally useful."""
    world = replace(world, n_features=2 * n_models)

    def trial(rng):
        result = _evaluate(_equals(world), world.draw(rng), splitter, rng)
        return {(m, test): told.any() for m in metrics for test, told in _told(result, m).items()}

    shares = _means(count, trial)
    for metric in metrics:
        work = f"{n_models} equal models, {splitter}, {SHORT.get(metric, metric)}{_unusual(world)}"
        yield _row(work, "false alarms", shares[metric], at_most=0.07)


def false_alarms_of_unsteady_fits(n_models, count) -> Iterator[Row]:
    world = World(False, n_features=n_models, signal=0, n_rows=1000)
    models = [Unsteady("linear", [at]) for at in range(n_models)]

    def trial(rng):
        result = _evaluate(models, world.draw(rng), "5-fold", rng)
        return {test: told.any() for test, told in _told(result, MSE).items()}

    work = f"{n_models} equal models, 5-fold, MSE, unsteady fits, 1000 rows"
    yield _row(work, "false alarms", _means(count, trial), at_most=0.07)


def power(n_models, count) -> Iterator[Row]:
    """Of ridge models with R² from 0.5 to 0, count the share told apart of those 0.1 behind."""
    world = World(False, n_features=10, signal=1, n_rows=400)
    models = dcv.grid(Ridge(), {"alpha": np.geomspace(0.1, 1e5, n_models)})

    def of_ridges(rng):
        result = _evaluate(models, world.draw(rng), "5-fold", rng)
        scores = result.scores()["r2"].groupby("model").mean()
        behind = scores.index[scores < scores.max() - 0.1]
        return {test: told[behind].mean() for test, told in _told(result, "r2").items()}

    work = f"{n_models} ridge models, 5-fold, R², 400 rows: of those 0.1 behind"
    yield _row(work, "told apart", _means(count // 5, of_ridges))
    wide = World(False, n_features=2 * n_models, signal=0, n_rows=200)

    def of_one_better(rng):
        X, noise, _ = wide.draw(rng)
        result = _evaluate(_equals(wide), (X, X[:, 0] + noise, None), "5-fold", rng)
        return {test: told.sum() / (n_models - 1) for test, told in _told(result, MSE).items()}

    work = f"{n_models} models, one with R² 0.5, 5-fold, MSE, 200 rows: of the rest"
    yield _row(work, "told apart", _means(count // 5, of_one_better))


def _told(result, metric):
    """Mark the models that each of the two tests tells from the best."""
    table = result.summary(metric)
    best, n_pairs = table.index[0], math.comb(len(table), 2)
    contents = contents_of(result)
    with suitable_method(contents, contents.metric_for(metric)) as method:  # as compare does
        alone = table.index.to_series().map(lambda m: method.difference(m, best, 0.95).p_value)
    return {"summary": table["distinguishable"], "Bonferroni": alone * n_pairs < 0.05}


def _row(work, measure, shares, **target):
    detail = f"Bonferroni {shares['Bonferroni']:.3f}"
    return Row(work, measure, shares["summary"], detail=detail, **target)
