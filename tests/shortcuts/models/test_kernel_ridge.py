"""Kernel ridge behind steps that give each split a kernel of its own."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import make_friedman1
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import KFold, LeaveOneOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import dcv
from dcv.shortcuts.models import kernel_ridge
from tests.shortcuts.harness import assert_like_refits, whatever_the_cost
from tests.shortcuts.hostile import DAMAGES

X, y = make_friedman1(40, 5, noise=1, random_state=0)
SPLITS = list(LeaveOneOut().split(X))


def scaled(**parameters):
    return make_pipeline(StandardScaler(), KernelRidge(**parameters))


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_weights_several_outputs_and_several_rows_left_out(kernel):
    weights = {"kernelridge__sample_weight": 0.5 + np.arange(40) % 3}
    targets, splits = np.column_stack([y, 1e6 * X[:, 0]]), KFold(20).split(X)
    run = assert_like_refits(scaled(kernel=kernel), X, targets, splits, weights)
    assert len(run.by_shortcut) == 20


def test_an_imputer_and_a_rotation_may_come_first():
    gappy = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X * 2.0 ** np.r_[:5])
    model = make_pipeline(SimpleImputer(), PCA(3), KernelRidge(kernel="rbf", gamma=0.02))
    assert len(assert_like_refits(model, gappy, y, SPLITS).by_shortcut) == 40


def test_a_row_far_from_all_the_others_is_refitted():
    with_outlier = X.copy()
    with_outlier[7, :2] = 30
    run = assert_like_refits(scaled(kernel="poly", alpha=0.01), with_outlier, y, SPLITS)
    assert sorted(run.by_shortcut) == [split for split in range(40) if split != 7]


@pytest.mark.slow
def test_hostile_columns_and_small_penalties():
    rng, n_answered = np.random.default_rng(0), 0
    for damage in DAMAGES.values():
        for kernel in "linear", "poly", "rbf":
            model = scaled(kernel=kernel, alpha=rng.choice([1, 1e-2, 1e-4, 1e-7]))
            run = assert_like_refits(model, damage(X.copy(), rng), y, SPLITS[::4])
            assert "audit" not in run.note and "raised" not in run.note
            n_answered += len(run.by_shortcut)
    assert n_answered >= 0.4 * len(DAMAGES) * 3 * 10


def test_a_huge_constant_column_is_left_to_refits_whose_scaler_rounds_it():
    run = assert_like_refits(scaled(), np.column_stack([X, np.full(40, 2e11 / 3)]), y, SPLITS)
    assert not run.by_shortcut and "mean is too large" in run.note


def test_a_grid_of_penalties_gives_each_its_own_answer():
    models = {str(alpha): scaled(kernel="rbf", alpha=alpha) for alpha in (0.01, 10)}
    with whatever_the_cost():
        result = dcv.evaluate(models, X, y, cv="loo", n_jobs=1)
    assert result.work["shortcut"].tolist() == [40, 40]
    for name, model in models.items():
        assert_allclose(result.oof(name), cross_val_predict(model, X, y, cv=SPLITS), rtol=1e-8)


def test_steps_that_fit_alike_on_most_splits_keep_the_closed_form(monkeypatch):
    monkeypatch.delattr(kernel_ridge, "Iterative")
    model = make_pipeline(MinMaxScaler(), KernelRidge(kernel="rbf"))
    assert len(assert_like_refits(model, X, y, SPLITS).by_shortcut) >= 30
