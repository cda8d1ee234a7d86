"""The selectors choose as scikit-learn's do, with real fits wherever those run."""

import os

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn import feature_selection
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import check_estimator

import dcv
from tests.selection.comparing import FOLDS, labels, recursive, sequential, table

TREE = DecisionTreeRegressor(max_depth=4, random_state=0)
X, Y = table(n_columns=4)
GROUPS = np.arange(len(X)) % 6
BOTH = pytest.mark.parametrize("kind", [dcv.SequentialFeatureSelector, dcv.RFECV])


class Fragile(Ridge):
    """Fails in the way that ``fault`` names if it is given the first column of X."""

    def __init__(self, fault="raise"):
        super().__init__()
        self.fault = fault

    def fit(self, rows, y):
        if np.isin(rows, X[:, 0]).any():
            if self.fault == "crash":
                os._exit(1)
            raise ArithmeticError("the first column")
        return super().fit(rows, y)


@pytest.mark.slow
def test_they_choose_alike_wherever_they_run(place):
    assert sequential(TREE, X, Y, options=place).n_fits_ == (4 + 3) * 3
    recursive(TREE, X, Y, options=place)


def test_each_step_shows_its_column_and_score():
    selector = sequential(TREE, X, Y, direction="backward")
    steps = selector.cv_results_
    assert steps["n_features"].tolist() == [3, 2]
    assert sorted(steps["feature"]) == np.flatnonzero(~selector.support_).tolist()
    first = dcv.cross_val_score(TREE, np.delete(X, steps["feature"][0], axis=1), Y, cv=FOLDS)
    assert steps["mean_test_score"][0] == first.mean()


@pytest.mark.slow
@pytest.mark.parametrize("step", [2, 0.5])
def test_an_elimination_in_larger_steps_on_sparse_rows(step):
    rows, y = table(n_columns=7)
    tree = DecisionTreeClassifier(random_state=0)
    recursive(tree, sparse.csr_array(rows), labels(y), step=step, min_features_to_select=2)


@BOTH
def test_a_frame_keeps_its_names_and_is_matched_by_its_index(kind):
    frame, y = pd.DataFrame(X, columns=list("abcd")), pd.Series(Y)
    selector = kind(Ridge()).set_output(transform="pandas").fit(frame, y)
    assert list(selector.transform(frame)) == list(frame.columns[selector.support_])
    with pytest.raises(ValueError, match="different orders"):
        selector.fit(frame, y[::-1])


@BOTH
@pytest.mark.parametrize("by", ["groups", "time"])
def test_a_number_of_folds_follows_groups_and_time(kind, by):
    given = {by: GROUPS if by == "groups" else np.arange(len(X))[::-1]}
    found = dcv.cross_validate(Ridge(), X, Y, cv=3, return_indices=True, **given)["indices"]
    splits = list(zip(found["train"], found["test"], strict=True))
    ours, expected = kind(Ridge(), cv=3).fit(X, Y, **given), kind(Ridge(), cv=splits).fit(X, Y)
    plain = kind(Ridge(), cv=3).fit(X, Y)
    scores = [each.cv_results_["mean_test_score"] for each in (ours, expected, plain)]
    np.testing.assert_allclose(scores[0], scores[1])
    assert not np.allclose(scores[0], scores[2])


@pytest.mark.slow
@BOTH
@pytest.mark.parametrize("by", ["groups", "time"])
def test_as_a_step_it_selects_in_each_training_fold_by_its_groups_and_time(kind, by):
    values = GROUPS if by == "groups" else np.arange(len(X))[::-1]
    model = make_pipeline(kind(Ridge(), cv=2), Ridge())
    options = {"cv": 2, "return_indices": True, "return_estimator": True}
    found = dcv.cross_validate(model, X, Y, **options, **{by: values})
    for fitted, train in zip(found["estimator"], found["indices"]["train"], strict=True):
        expected = kind(Ridge(), cv=2).fit(X[train], Y[train], **{by: values[train]})
        for name in "mean_test_score", "n_features":
            np.testing.assert_allclose(fitted[0].cv_results_[name], expected.cv_results_[name])


@pytest.mark.slow
@BOTH
def test_evaluate_gives_what_a_loop_over_scikit_learns_selector_gives(kind, place):
    ours = make_pipeline(kind(Ridge(), cv=GroupKFold(2)), Ridge())
    result = dcv.evaluate(ours, X, Y, groups=GROUPS, cv=GroupKFold(3), **place)
    theirs = make_pipeline(
        getattr(feature_selection, kind.__name__)(Ridge(), cv=GroupKFold(2)), Ridge()
    )
    with sklearn.config_context(enable_metadata_routing=True):
        expected = cross_val_predict(theirs, X, Y, cv=GroupKFold(3), params={"groups": GROUPS})
    np.testing.assert_allclose(result.oof(), expected)


@pytest.mark.slow
@BOTH
def test_a_store_spares_the_fits_of_a_second_call(kind, tmp_path):
    first, second = (kind(TREE, cv=2, store=tmp_path / "runs.dcv").fit(X, Y) for _ in range(2))
    assert first.n_fits_ > 8
    assert second.n_fits_ == (kind is dcv.RFECV)  # its estimator_
    np.testing.assert_equal(second.cv_results_, first.cv_results_)
    np.testing.assert_array_equal(second.support_, first.support_)


@pytest.mark.slow
def test_an_unseeded_forest_gives_one_answer_wherever_it_runs(remote):
    def results(**options):
        np.random.seed(0)
        selector = dcv.RFECV(RandomForestRegressor(3), cv=2, **options).fit(X, Y)
        assert selector.estimator_.random_state is None
        return selector.cv_results_, selector.ranking_

    np.testing.assert_equal(results(client=remote), results())


@pytest.mark.parametrize("fault", ["raise", pytest.param("crash", marks=pytest.mark.slow)])
def test_a_subset_whose_fits_fail_is_never_chosen(fault):
    timeout = 60 if fault == "crash" else None  # which isolates the fits
    selector = dcv.SequentialFeatureSelector(Fragile(fault), n_features_to_select=1, cv=2)
    with pytest.warns(FitFailedWarning, match="2 fits failed"):
        selector.set_params(timeout=timeout).fit(X, X[:, 0])
    assert not selector.support_[0]


def test_a_failed_fit_ends_an_elimination():
    with pytest.raises(ArithmeticError, match="the first column"):
        dcv.RFECV(Fragile()).fit(X, Y)


@pytest.mark.slow
def test_leave_one_out_is_pooled_and_takes_a_family():
    model = KNeighborsRegressor(3)
    selector = dcv.SequentialFeatureSelector(model, cv="loo").fit(X, Y)
    expected = dcv.evaluate(model, selector.transform(X), Y, cv="loo", n_jobs=1, shortcuts="off")
    score = sklearn.metrics.r2_score(Y, expected.oof())
    assert selector.cv_results_["mean_test_score"][-1] == pytest.approx(score)
    assert selector.n_fits_ < len(X)


@pytest.mark.parametrize(
    ("selector", "message"),
    [
        (dcv.RFECV(Ridge(), step=0), "'step' parameter"),
        (dcv.RFECV(Ridge(), step=1.5), "'step' parameter"),
        (dcv.RFECV(Ridge(), scoring=["r2"]), "one metric"),
        (dcv.RFECV(Ridge(), scoring=dcv.pooled("r2")), "does not take dcv.pooled"),
        (dcv.RFECV(KNeighborsRegressor()), "should have `coef_`"),
        (dcv.RFECV(Ridge(), importance_getter=lambda m: m.coef_[1:]), "3 values for 4 columns"),
        (dcv.RFECV(SVR(kernel="precomputed")), "precomputed kernel"),
        (dcv.RFECV(Ridge(), scoring=lambda *_: np.nan), "Every subset's score is NaN"),
        (dcv.RFECV(Ridge(tol="small")), "'tol' parameter of Ridge"),
        (dcv.SequentialFeatureSelector(Ridge(-1)), "first failure was .*'alpha' parameter"),
        (dcv.SequentialFeatureSelector(Ridge(), direction="up"), "'direction' parameter"),
        (dcv.SequentialFeatureSelector(Ridge(), n_features_to_select=0), "'n_features_to_select'"),
        (dcv.SequentialFeatureSelector(Ridge(), scoring=lambda *_: {"a": 1}), "got a dict"),
        (dcv.SequentialFeatureSelector(Ridge(), scoring="calibration_slope"), "choose columns"),
        (
            dcv.SequentialFeatureSelector(Ridge(), n_features_to_select=0.1, direction="backward"),
            "keeps none of 4 columns",
        ),
    ],
)
def test_a_bad_argument_is_named(selector, message):
    with pytest.raises(ValueError, match=message):
        selector.fit(X, Y)


@BOTH
def test_an_estimator_that_picks_columns_is_refused(kind):
    first = make_pipeline(make_column_transformer(("passthrough", [0])), Ridge())
    with pytest.raises(ValueError, match="picks columns through a ColumnTransformer"):
        kind(first).fit(X, Y)
    with pytest.raises(ValueError, match="picks columns through categorical_features"):
        kind(HistGradientBoostingRegressor(categorical_features=[0])).fit(X, Y)


def test_an_estimator_that_treats_columns_alike_is_not():
    every = make_column_transformer(("passthrough", lambda rows: list(range(rows.shape[1]))))
    boosting = HistGradientBoostingRegressor(max_iter=1, interaction_cst="pairwise")
    selector = dcv.SequentialFeatureSelector(make_pipeline(every, boosting), cv=2)
    assert selector.fit(X[:, :2], Y).n_features_to_select_ == 1


@BOTH
def test_text_is_refused_with_a_remedy(kind):
    with pytest.raises(ValueError, match="'red'. Encode the text first"):
        kind(Ridge()).fit(pd.DataFrame({"size": X[:, 0], "colour": "red"}), Y)


def test_an_elimination_reads_the_booster_inside_early_stopping():
    lightgbm = pytest.importorskip("lightgbm")
    booster = lightgbm.LGBMRegressor(n_estimators=2, min_child_samples=3, n_jobs=1, verbose=-1)
    selector = dcv.RFECV(dcv.EarlyStopping(booster, random_state=0), cv=2, step=3)
    found = selector.fit(X, Y).cv_results_["split0_ranking"]
    selector.set_params(importance_getter="estimator_.feature_importances_")
    assert np.array_equal(found, selector.fit(X, Y).cv_results_["split0_ranking"])


def test_too_many_subsets_are_refused_before_any_fit():
    with pytest.raises(ValueError, match="subsets of the columns to fit"):
        dcv.SequentialFeatureSelector(Fragile(), cv=2).fit(np.eye(20, 1000), np.arange(20) % 7)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@BOTH
def test_scikit_learns_checks_of_an_estimator(kind):
    check_estimator(kind(Ridge(), cv=2))
