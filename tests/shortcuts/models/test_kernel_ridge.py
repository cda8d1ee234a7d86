"""Kernel ridge: a grid of penalties, and steps in front of it."""

from numpy.testing import assert_allclose
from sklearn.datasets import make_friedman1
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

import dcv
from tests.shortcuts.harness import assert_like_refits, whatever_the_cost

X, y = make_friedman1(40, 5, noise=1, random_state=0)
SPLITS = list(LeaveOneOut().split(X))


def test_a_grid_of_penalties_gives_each_its_own_answer():
    models = {str(alpha): KernelRidge(kernel="rbf", alpha=alpha) for alpha in (0.01, 10)}
    with whatever_the_cost():
        result = dcv.evaluate(models, X, y, cv="loo", n_jobs=1)
    assert result.work["shortcut"].tolist() == [40, 40]
    for name, model in models.items():
        assert_allclose(result.oof(name), cross_val_predict(model, X, y, cv=SPLITS), rtol=1e-8)


def test_steps_that_fit_alike_on_most_splits_keep_the_closed_form():
    model = make_pipeline(MinMaxScaler(), KernelRidge(kernel="rbf"))
    assert len(assert_like_refits(model, X, y, SPLITS).by_shortcut) >= 30
