"""Whether leave-pair-out finds the true AUC, and how often its interval holds it."""

from collections.abc import Iterator

from sklearn.metrics import get_scorer

from benchmarks._worlds import World
from benchmarks.coverage import _evaluate, _means
from benchmarks.harness import Row

N_DATA_SETS = {30: 500, 100: 200}


def run() -> Iterator[Row]:
    for n_rows, count in N_DATA_SETS.items():
        for kind in [{}, {"structure": "rare class"}, {"signal": 0}]:
            yield from coverage(World(True, n_rows=n_rows, **kind), count)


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
