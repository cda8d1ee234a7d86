"""The summary's test of every model against the best."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.metrics import get_scorer, make_scorer

import dcv
from dcv.results.inference import simultaneous
from dcv.results.inference.estimates import StandardError
from dcv.results.inference.intervals import CorrectedT
from dcv.results.result import contents_of
from tests.results.runs import Believes, Says, beliefs, interrupted, noisy, run

MAE = "neg_mean_absolute_error"


def by_units(result, a, b):
    contents = contents_of(result)
    return CorrectedT(contents, contents.metrics[0]).error_by_units(a, b)


@pytest.mark.slow
def test_clearly_worse_ridges_are_told_from_the_best_of_many():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 10))
    y = X.sum(axis=1) / np.sqrt(10) + rng.normal(size=400)
    models = dcv.grid(Ridge(), {"alpha": np.geomspace(0.1, 1e5, 60)})
    table = dcv.evaluate(models, X, y, n_jobs=1).summary()
    assert table.distinguishable[table.difference < -0.2].all() and table.score.min() < 0.01
    assert not table.distinguishable[table.difference > -0.01].any()
    assert table.distinguishable.equals(table.difference_high < 0)
    assert_allclose(table.difference, table.score - table.score.max(), atol=1e-12)


@pytest.mark.parametrize("is_grouped", [False, True])
@pytest.mark.parametrize("is_own", [False, True])
def test_a_mean_over_rows_goes_by_the_paired_losses_of_its_units(is_own, is_grouped):
    y = noisy(np.zeros(40), 1, seed=0)
    a, b, units = noisy(y, 2, seed=1), noisy(y, 1, seed=2), np.arange(40) // (1 + is_grouped)
    result = run(
        {"a": Says(a), "b": Says(b)},
        y,
        groups=units if is_grouped else None,
        scoring=make_scorer(lambda y, p: -np.abs(y - p).mean()) if is_own else MAE,
    )
    gaps = np.bincount(units, np.abs(b - y) - np.abs(a - y)) / np.bincount(units)
    se = by_units(result, "a", "b")
    assert se.value == pytest.approx(stats.sem(gaps) * np.sqrt(1 + 40 / 32))
    assert se.dof == pytest.approx(len(gaps) - 1)


@pytest.mark.parametrize("scoring", ["roc_auc", "f1"])
def test_any_other_metric_goes_by_its_jackknife(scoring):
    y, rows = np.arange(24) % 2, np.arange(24)[:, None]
    models = {name: Believes(beliefs(y, 0.5, seed)).fit(rows, y) for seed, name in enumerate("ab")}

    def gap(test):
        a, b = (get_scorer(scoring)(model, rows[test], y[test]) for model in models.values())
        return a - b

    pseudo = []
    for test in np.split(np.arange(24), 2):
        without = np.array([gap(np.delete(test, at)) for at in range(12)])
        pseudo += list(gap(test) + 11 * (without.mean() - without))
    se = by_units(run(models, y, cv=2, scoring=scoring), "a", "b")
    assert se.value == pytest.approx(stats.sem(pseudo) * np.sqrt(3))


@pytest.mark.parametrize("n_units", [6, 200])
@pytest.mark.slow
def test_the_simulated_allowance_is_that_of_equal_models(n_units):
    rng, smallest = np.random.default_rng(0), []
    for losses in rng.normal(size=(600, 10, n_units)):
        first, second = np.triu_indices(10, 1)
        smallest.append(stats.ttest_rel(losses[first], losses[second], axis=1).pvalue.min())
    gaps = losses[1:] - losses[0]
    errors = [StandardError(1, n_units - 1, row - row.mean()) for row in gaps]
    threshold = simultaneous._MinP(45, simultaneous._smallest_p_values(errors)).alpha_per_pair(0.2)
    assert 0.15 < np.mean(np.array(smallest) < threshold) < 0.25


@pytest.mark.parametrize(("cv", "scoring"), [(5, MAE), (20, MAE), ("loo", MAE), ("loo", "r2")])
def test_copies_of_a_model_cost_nothing(y_real, cv, scoring):
    good, poor = Says(noisy(y_real, 1, seed=0)), Says(noisy(y_real, 1.6, seed=1))
    two, many = (
        run([good] + [poor] * n, y_real, cv=cv, scoring=scoring).summary().iloc[-1] for n in (1, 12)
    )
    assert many.difference_high - many.difference == pytest.approx(
        two.difference_high - two.difference, rel=0.05
    )


def test_luck_that_a_whole_fit_shares_is_not_taken_for_a_difference():
    y, offsets = noisy(np.zeros(5000), 1, seed=0), np.random.default_rng(1).normal(size=(20, 5))
    result = run([Says(np.repeat(own, 1000)) for own in offsets], y, scoring=MAE)
    table = result.summary()
    worst = by_units(result, table.index[-1], table.index[0])
    assert table.difference.iloc[-1] < -10 * worst.value and not table.distinguishable.any()


@pytest.mark.parametrize("scoring", [MAE, "r2"])
def test_a_model_with_one_split_is_compared_on_that_split(scoring):
    y = noisy(np.zeros(1000), 1, seed=0)
    scales = {"good": 0.5, "same": 0.5, "poor": 1.5}
    models = {name: Says(noisy(y, s, seed)) for seed, (name, s) in enumerate(scales.items(), 11)}
    table = interrupted(run(models, y, scoring=scoring), same=[1], poor=[1]).summary()
    assert list(table.distinguishable) == [False, False, True]
    assert (table.low < table.score).all() and (table.difference_low[1:] < 0).all()


def test_a_score_below_chance_under_leave_one_out_counts_as_chance():
    y = np.arange(60) % 2
    models = {"coin": Believes(np.arange(60) // 2 % 2), "tilted": Believes(1.0 - y)}
    assert not run(models, y, cv="loo").summary().distinguishable.any()
    table = run(models | {"skilled": Believes(1.0 * y)}, y, cv="loo").summary()
    assert list(table.distinguishable) == [False, True, True]
