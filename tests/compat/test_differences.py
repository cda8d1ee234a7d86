"""Where scikit-learn's number is wrong, the drop-ins give the right one."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, model_selection
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import ConvergenceWarning, UndefinedMetricWarning
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import average_precision_score, log_loss, make_scorer
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, ShuffleSplit, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import dcv
from tests.learners import refit_loop
from tests.versions import needs_scikit_learn


def test_a_class_absent_from_a_fold_has_no_decision_value(X):
    y = np.array([1, *([0, 2, 3] * 20)[1:]])
    with pytest.warns(RuntimeWarning, match="Number of classes") as caught:
        values = dcv.cross_val_predict(
            LogisticRegression(), X, y, cv=KFold(3), method="decision_function"
        )
    assert len(caught) == 1
    assert np.isnan(values[:20, 1]).all()
    expected = LogisticRegression().fit(X[20:], y[20:]).decision_function(X[:20])
    assert_allclose(values[:20, [0, 2, 3]], expected)


def test_log_loss_is_against_all_the_classes(X):
    y, train, test = np.repeat([0, 1, 2], 20), np.arange(30, 60), np.arange(30)
    with pytest.warns(RuntimeWarning):
        (score,) = dcv.cross_val_score(
            LogisticRegression(), X, y, cv=[(train, test)], scoring="neg_log_loss"
        )
    seen = LogisticRegression().fit(X[train], y[train]).predict_proba(X[test])
    assert score == pytest.approx(-log_loss(y[test], np.c_[np.zeros(30), seen], labels=[0, 1, 2]))


@pytest.mark.parametrize("labels", [[1, 2], ["a", "b"]])
def test_class_weights_go_by_the_labels_as_given(X, y_binary, labels):
    y, model = np.array(labels)[y_binary], LogisticRegression(class_weight={labels[0]: 50})
    ours = dcv.cross_val_predict(model, X, y, cv=KFold(3), method="predict_proba")
    assert_allclose(ours, refit_loop(model, X, y, KFold(3).split(X), "predict_proba"))


def test_groups_reach_a_grouped_search_inside(X, y_real):
    groups = np.arange(60) % 10
    search = dcv.GridSearchCV(Ridge(), {"alpha": [0.1, 30]}, cv=GroupKFold(3))
    ours = dcv.cross_val_score(search, X, y_real, groups=groups, cv=GroupKFold(3))
    by_hand = {"groups": groups, "cv": GroupKFold(3), "params": {"groups": groups}}
    assert_allclose(ours, model_selection.cross_val_score(search, X, y_real, **by_hand))


@pytest.mark.parametrize(
    "scoring", [None, "r2", "explained_variance", "neg_root_mean_squared_error", "roc_auc"]
)
def test_leave_one_out_warns_once_and_names_evaluate(X, y_binary, scoring):
    model = LogisticRegression() if scoring == "roc_auc" else Ridge()
    with pytest.warns(UndefinedMetricWarning, match="dcv.evaluate") as caught:
        scores = dcv.cross_val_score(model, X, y_binary, cv=LeaveOneOut(), scoring=scoring)
    assert len(caught) == 1
    assert np.isnan(scores).all() == (scoring != "neg_root_mean_squared_error")


@pytest.mark.filterwarnings("error")
@pytest.mark.slow
def test_leave_one_out_with_a_mean_of_rows_is_quiet(X, y_real):
    options = {"cv": LeaveOneOut(), "scoring": "neg_mean_squared_error"}
    expected = model_selection.cross_val_score(Ridge(), X, y_real, **options)
    assert_allclose(dcv.cross_val_score(Ridge(), X, y_real, **options), expected)


def test_leave_one_out_predictions_take_memory_linear_in_the_rows():
    y = np.arange(2000.0)
    tracemalloc.start()
    predicted = dcv.cross_val_predict(DummyRegressor(), y[:, None], y, cv=LeaveOneOut())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(predicted, (y.sum() - y) / 1999)
    assert peak < 2000**2 * 8 / 4


def test_different_indexes_are_matched_by_position_with_a_warning(X, y_real):
    frame = pd.DataFrame(X, index=np.arange(60) + 1)
    with pytest.warns(UserWarning, match="different indexes"):
        ours = dcv.cross_val_score(Ridge(), frame, pd.Series(y_real))
    assert_allclose(ours, model_selection.cross_val_score(Ridge(), X, y_real))


@needs_scikit_learn("1.7")  # whose searches were the first to weight their scores
def test_sample_weight_reaches_the_scorer_only_in_a_search(X, y_real):
    weights = np.arange(1.0, 61) ** 2
    plain = dcv.cross_val_score(Ridge(), X, y_real, params={"sample_weight": weights}).mean()
    ours, theirs = (
        home.GridSearchCV(Ridge(), {}).fit(X, y_real, sample_weight=weights).best_score_
        for home in (dcv, model_selection)
    )
    assert ours == pytest.approx(theirs) != plain


def test_a_fit_that_writes_to_its_input_harms_nothing(X, y_real):
    original, options = X.copy(), {"return_train_score": True}
    ours = dcv.cross_validate(LinearRegression(copy_X=False), X + 5, y_real, **options)
    safe = model_selection.cross_validate(LinearRegression(), X + 5, y_real, **options)
    assert_allclose(ours["train_score"], safe["train_score"])
    dcv.GridSearchCV(LinearRegression(copy_X=False), {}).fit(X, y_real)
    assert_array_equal(X, original)


def test_workers_warnings_arrive_once_with_a_count(place, X, y_binary):
    with pytest.warns(ConvergenceWarning, match="raised 5 times") as caught:
        dcv.cross_val_score(LogisticRegression(max_iter=1), X, y_binary, **place)
    assert sum(warning.category is ConvergenceWarning for warning in caught) == 1


def test_the_callers_configuration_holds_on_workers(place, X, y_real):
    by_name = FunctionTransformer(lambda frame: frame[["x0", "x1"]])
    model = make_pipeline(StandardScaler(), by_name, Ridge())
    with config_context(transform_output="pandas"):
        ours = dcv.cross_val_score(model, X, y_real, **place)
        assert_allclose(ours, model_selection.cross_val_score(model, X, y_real))


def test_scorers_with_different_positive_labels_do_not_mix(X, y_binary):
    scoring = {
        str(label): make_scorer(
            average_precision_score, response_method="predict_proba", pos_label=label
        )
        for label in (1, 0)
    }
    arguments, cv = (LogisticRegression(), X, y_binary), StratifiedKFold(3)
    ours = dcv.cross_validate(*arguments, cv=cv, scoring=scoring)
    for name, scorer in scoring.items():
        alone = model_selection.cross_val_score(*arguments, cv=cv, scoring=scorer)
        assert_allclose(ours[f"test_{name}"], alone)


def test_predictions_from_overlapping_test_sets_are_refused_with_a_remedy(X, y_real):
    with pytest.raises(ValueError, match=r"only works for partitions.*evaluate"):
        dcv.cross_val_predict(Ridge(), X, y_real, cv=ShuffleSplit())


def test_every_value_of_a_curve_gets_the_same_splits(X, y_real):
    same = {"param_name": "alpha", "param_range": [1, 1], "cv": KFold(shuffle=True)}
    _, test = dcv.validation_curve(Ridge(), X, y_real, **same)
    assert_array_equal(test[0], test[1])
