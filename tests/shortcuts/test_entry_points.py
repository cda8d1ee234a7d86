"""Shortcuts under the drop-ins, the stacks and the store: the same numbers from a few fits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import LeaveOneOut
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dcv
from tests.learners import refit_loop

MSE = "neg_mean_squared_error"


def test_cross_val_score_with_weights(X, y_real, fits):
    options = {"cv": LeaveOneOut(), "scoring": MSE, "params": {"sample_weight": np.arange(60.0)}}
    expected = model_selection.cross_val_score(Ridge(), X, y_real, **options)
    made = fits(Ridge)
    assert_allclose(dcv.cross_val_score(Ridge(), X, y_real, **options), expected)
    assert len(made) <= 3


def test_cross_val_predict_of_probabilities(X, y_binary, fits):
    y, options = np.array(["no", "yes"])[y_binary], {"cv": LeaveOneOut(), "method": "predict_proba"}
    expected = model_selection.cross_val_predict(GaussianNB(), X, y, **options)
    made = fits(GaussianNB)
    assert_allclose(dcv.cross_val_predict(GaussianNB(), X, y, **options), expected)
    assert len(made) <= 3


def test_cross_validate_refits_for_train_scores_and_estimators(X, y_real):
    options = {"cv": 12, "return_train_score": True, "return_estimator": True}
    ours = dcv.cross_validate(Ridge(), X, y_real, **options)
    theirs = model_selection.cross_validate(Ridge(), X, y_real, **options)
    assert_allclose(ours["train_score"], theirs["train_score"])
    assert_allclose(*([model.coef_ for model in each["estimator"]] for each in (ours, theirs)))


@pytest.mark.parametrize(
    ("final", "grid", "scoring"),
    [
        (Ridge(), {"ridge__alpha": [10, 0.01, 100, 0, 1]}, MSE),
        (KNeighborsClassifier(), {"kneighborsclassifier__n_neighbors": [4, 1, 9]}, "accuracy"),
    ],
)
@pytest.mark.slow
def test_a_search_is_one_solve_one_audit_and_the_refit(final, grid, scoring, X, y_binary, fits):
    X, y = X[:30], y_binary[:30]
    arguments = make_pipeline(StandardScaler(), final), grid
    theirs = model_selection.GridSearchCV(*arguments, cv=LeaveOneOut(), scoring=scoring).fit(X, y)
    made = fits(type(final))
    ours = dcv.GridSearchCV(*arguments, cv=LeaveOneOut(), scoring=scoring).fit(X, y)
    assert made in ([29, 29, 30], [29, 29, 29, 30])
    for column in ("mean_test_score", "split7_test_score", "rank_test_score"):
        assert_allclose(ours.cv_results_[column], theirs.cv_results_[column])
    assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize(
    ("model", "cv"),
    [
        (RidgeClassifier(class_weight={1: 2}), LeaveOneOut()),
        (KNeighborsClassifier(3), LeaveOneOut()),
        (GaussianNB(), 5),
    ],
)
@pytest.mark.slow
def test_permutations_are_answered_for_their_own_targets(model, cv, X, y_binary, fits):
    X, y = X[:20], y_binary[:20]
    options = {"cv": cv, "n_permutations": 60 if cv == 5 else 12, "random_state": 0}
    theirs = model_selection.permutation_test_score(model, X, y, **options)
    made = fits(type(model))
    ours = dcv.permutation_test_score(model, X, y, **options)
    assert_allclose(np.hstack(ours), np.hstack(theirs))
    assert len(made) < 30  # of about 300


def test_a_stack_gets_its_meta_features_by_shortcut(X, y_real, fits):
    members = [("ridge", Ridge()), ("near", KNeighborsRegressor())]
    arguments = {"final_estimator": dcv.ConvexWeights(), "cv": LeaveOneOut()}
    theirs = dcv.StackingRegressor(members, **arguments, shortcuts="off").fit(X, y_real)
    made = fits(Ridge), fits(KNeighborsRegressor)
    ours = dcv.StackingRegressor(members, **arguments).fit(X, y_real)
    assert max(map(len, made)) <= 4
    assert_allclose(ours.predict(X), theirs.predict(X))


@pytest.mark.slow
def test_a_result_stacks_and_is_assessed_as_a_refitted_one(X, y_real):
    X, y, models = X[:30], y_real[:30], [Ridge(), KNeighborsRegressor()]
    quick, slow = (
        dcv.evaluate(models, X, y, cv=15, scoring=MSE, n_jobs=1, shortcuts=level)
        for level in ("exact", "off")
    )
    assert quick.work["shortcut"].tolist() == [15, 15]
    assert_allclose(dcv.stack(quick).predict(X), dcv.stack(slow).predict(X))
    assert_allclose(*(dcv.assess_stack(each).oof("stack") for each in (quick, slow)))


@pytest.mark.slow
def test_a_store_restores_them_and_a_grid_can_grow(X, y_real, tmp_path):
    def run(*alphas):
        models = dcv.grid(Ridge(), {"alpha": alphas})
        return dcv.evaluate(models, X, y_real, cv="loo", n_jobs=1, store=tmp_path / "runs")

    first = run(1, 10)
    assert dcv.load(tmp_path / "runs").work.equals(first.work)
    assert run(1, 10).work["restored"].tolist() == [60, 60]
    grown = run(1, 3, 10)
    assert grown.work[["shortcut", "restored"]].to_numpy().tolist() == [[0, 60], [60, 0], [0, 60]]
    for name, alpha in zip(grown.models, (1, 3, 10), strict=True):
        expected = refit_loop(Ridge(alpha), X, y_real, LeaveOneOut().split(X))
        assert_allclose(grown.oof(name), expected)


def test_a_pilots_splits_are_kept_and_the_rest_follow(X, y_real, tmp_path):
    options = {"cv": "loo", "n_jobs": 1, "store": tmp_path / "runs"}
    dcv.evaluate(Ridge(), X, y_real, pilot=20, **options)
    result = dcv.evaluate(Ridge(), X, y_real, **options)
    assert result.work[["shortcut", "restored"]].to_numpy().tolist() == [[40, 20]]
    assert_allclose(result.oof(), refit_loop(Ridge(), X, y_real, LeaveOneOut().split(X)))
