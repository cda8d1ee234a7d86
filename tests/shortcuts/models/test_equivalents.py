"""Candidates whose parameters give the same fit are fitted once, and once more as a check."""

import numpy as np
import pytest
from sklearn.base import clone, is_classifier
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.model_selection import ParameterGrid
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, NuSVR

from dcv.core.notes import Code
from dcv.core.splits import Splits
from dcv.fitting.job import Outputs
from dcv.shortcuts.models import equivalents
from tests.shortcuts.sharing_harness import Case, classification, counting, regression

BOOSTER = GradientBoostingRegressor(n_estimators=2, subsample=0.7)  # unseeded


def case(estimator, grid, *before, **arguments):
    models = [clone(estimator).set_params(**each) for each in ParameterGrid(grid)]
    data = classification(30) if is_classifier(estimator) else regression(30)
    models = [make_pipeline(*before, model) for model in models]
    return Case(models, *data, **{"cv": 2, **arguments})


def fits_of(kind, case):
    with counting(kind) as counter:
        shared = case.shared()
    case.assert_equal(shared, case.separate())
    assert not shared.messages
    return counter["calls"]


@pytest.mark.parametrize(
    ("estimator", "grid"),
    [
        (SVC(kernel="linear"), {"gamma": ["auto", 0.1], "degree": [2, 3], "coef0": [-1]}),
        (NuSVR(), {"degree": [1, 2], "coef0": [0, 1.5]}),
        (BOOSTER, {"max_features": ["sqrt", "log2", 2, 0.5]}),
        (BOOSTER, {"min_samples_leaf": [3], "min_samples_split": [2, 5, 6]}),
        (KNeighborsRegressor(metric="manhattan"), {"p": [1, 2, 3]}),
    ],
)
def test_equivalent_candidates_take_one_fit_on_each_split(estimator, grid):
    assert fits_of(type(estimator), case(estimator, grid, StandardScaler())) == 2 + 1


def test_equal_candidates_need_no_check():
    equal = case(SVC(), {"C": [2, 2, 2]})
    assert fits_of(SVC, equal) == 2
    assert equal.shared().notes == {"shared fit across equal models"}


def test_equivalents_share_a_path_and_one_check():
    both = case(BOOSTER, {"n_estimators": [1, 2, 3], "max_features": [None, 1.0, 5]})
    assert fits_of(GradientBoostingRegressor, both) == 2 + 1
    assert both.shared().notes == {"shared fit across n_estimators and max_features"}


@pytest.mark.parametrize(
    "grid",
    [
        {"max_features": [1, 1.0]},
        {"min_samples_leaf": [3], "min_samples_split": [6, 7]},
        {"min_samples_leaf": [3], "min_samples_split": [2, 1.0]},
    ],
)
def test_candidates_that_only_look_alike_are_fitted(grid):
    assert fits_of(GradientBoostingRegressor, case(BOOSTER, grid)) == 2 * 2


def test_a_share_of_the_columns_is_not_counted_behind_a_step_that_may_drop_some():
    behind = case(BOOSTER, {"max_features": [0.4, 2]}, SimpleImputer())
    behind.workload.data.X[:, 0] = np.nan
    assert fits_of(GradientBoostingRegressor, behind) == 2 * 2


@pytest.mark.parametrize(
    ("estimator", "grid"),
    [
        (SVC(kernel="linear"), {"gamma": [-1, "best", None, 1, 2]}),
        (BOOSTER, {"min_samples_leaf": [3], "min_samples_split": [1, 0, True, 2, 3]}),
        (BOOSTER, {"max_features": [0.0, 1.01, "auto", 0.1, 1]}),
    ],
)
def test_invalid_values_fail_although_the_fit_would_ignore_them(estimator, grid):
    run = case(estimator, grid).checked()
    assert {model for model, *_ in run.failures} == {0, 1, 2}
    assert run.n_derived == 2


def test_each_equivalent_candidate_fails_where_the_fit_does():
    one_class = case(
        SVC(kernel="linear"), {"gamma": [1, 2]}, cv=Splits.of([np.array([[0], [1]])], 30)
    )
    assert len(one_class.checked().failures) == 2


def test_decisions_between_pairs_of_classes_are_refused_as_for_a_fitted_model():
    X, y = classification(30)
    y[0] = "drone"
    models = [SVC(kernel="linear", gamma=g, decision_function_shape="ovo") for g in (1, 2)]
    assert Case(models, X, y, cv=2).checked().failures


def test_equivalent_candidates_are_each_fitted_if_the_models_are_wanted():
    wanted = case(SVC(kernel="linear"), {"gamma": [1, 2]}, outputs=Outputs(fitted=True))
    assert [outcome.fitted[0][-1].gamma for outcome in wanted.shared().outcomes] == [1, 2]


def test_a_false_equivalence_fails_the_audit(monkeypatch):
    monkeypatch.setitem(equivalents._RULES, "SVC", lambda model, _: [("gamma", "scale")])
    run = case(SVC(), {"gamma": [0.01, 10]}).checked()
    assert [message.reason.code for message in run.messages] == [Code.FAILED_AUDIT]
