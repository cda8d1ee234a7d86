"""A fit that converged answers for every ``max_iter`` that it stayed under, and for no other."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.svm import LinearSVC

from dcv.core.splits import Splits
from dcv.fitting.job import Outputs
from tests.shortcuts.sharing_harness import Case, classification, regression

TRAIN = np.arange(45)
SPLIT = Splits.of([(TRAIN, np.arange(45, 60))], 60)


@pytest.mark.parametrize(
    ("estimator", "form"),
    [
        (LogisticRegression(solver="lbfgs"), np.asarray),
        (LogisticRegression(solver="liblinear"), sparse.csr_matrix),
        (LogisticRegression(solver="newton-cg"), np.asarray),
        (LogisticRegression(solver="saga", tol=0.01), np.float32),
        (LinearSVC(dual=True, C=0.1), np.asarray),
        (MLPClassifier(hidden_layer_sizes=[3], tol=0.01), np.asarray),
        (MLPRegressor(hidden_layer_sizes=[2], solver="lbfgs", tol=0.5), np.asarray),
    ],
)
def test_limits_above_the_iterations_taken_are_derived(estimator, form):
    X, y = classification(classes=2) if is_classifier(estimator) else regression()
    estimator = clone(estimator).set_params(random_state=0)
    taken = int(np.max(clone(estimator).fit(form(X[TRAIN]), y[TRAIN]).n_iter_))
    limits = [-1, taken - 1, taken, taken + 1, taken + 2, 1000]
    models = [clone(estimator).set_params(max_iter=limit) for limit in limits]
    run = Case(models, form(X), y, Outputs(True, True, True), cv=SPLIT).checked()
    assert (run.n_derived, run.messages) == (2, [])
    assert {model for model, *_ in run.failures} == {0}


def test_nothing_is_derived_from_a_fit_that_stopped_short():
    run = Case([LogisticRegression(max_iter=n) for n in (1, 2)], *classification()).checked()
    assert run.n_derived == 0
    assert run.warnings
