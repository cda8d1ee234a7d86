"""Data, labels and parameters of the kinds that cross-validation tends to get wrong."""

import tracemalloc

import dask.array
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import config_context
from sklearn import model_selection as ms
from sklearn.cluster import KMeans
from sklearn.datasets import make_multilabel_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import average_precision_score, log_loss, make_scorer, r2_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from xgboost import XGBClassifier

import dcv
from tests.learners import Mean


def evaluate(*arguments, **keywords):
    return dcv.evaluate(*arguments, **{"n_jobs": 1, "on_error": "raise", **keywords})


def test_columns_follow_the_classes_when_a_fold_lacks_one(X):
    y = np.array([1, 2, 3] + [0, 2, 3] * 19)
    with pytest.warns(RuntimeWarning, match="Number of classes") as caught:
        result = evaluate(LogisticRegression(), X, y, cv=ms.KFold(3), scoring="neg_log_loss")
    assert len(caught) == 1
    first = LogisticRegression().fit(X[20:], y[20:]).predict_proba(X[:20])
    probabilities = result.oof(method="predict_proba")
    np.testing.assert_allclose(probabilities[:20], np.insert(first, 1, 0, axis=1))
    assert np.isnan(result.oof(method="decision_function")[:20, 1]).all()
    folds = np.split(np.arange(60), 3)
    losses = [log_loss(y[rows], probabilities[rows], labels=[0, 1, 2, 3]) for rows in folds]
    np.testing.assert_allclose(result.scores().neg_log_loss, np.negative(losses))


def test_class_weights_refer_to_the_users_labels(X, y_binary):
    model, y = LogisticRegression(class_weight={"a": 50}), np.array(["a", "b"])[y_binary]
    np.testing.assert_array_equal(evaluate(model, X, y).oof(), ms.cross_val_predict(model, X, y))


def test_xgboost_takes_text_labels(place, X, y_binary):
    model, labels = XGBClassifier(n_estimators=3), np.array(["no", "yes"])
    ours = dcv.evaluate(model, X, labels[y_binary], **place).oof()
    np.testing.assert_array_equal(ours, labels[ms.cross_val_predict(model, X, y_binary)])


@pytest.mark.parametrize("cv", [3, "loo"])
def test_groups_stay_in_one_fold(cv, X, y_binary):
    table = evaluate(
        LogisticRegression(), X, y_binary, cv=cv, groups=np.arange(60) % 6
    ).predictions()
    assert table.groupby("group").split.nunique().tolist() == [1] * 6


def test_a_grouped_search_inside_gets_its_training_rows_groups(X, y_real):
    search = ms.GridSearchCV(Ridge(), {"alpha": [0.1, 10]}, cv=ms.LeaveOneGroupOut())
    result = evaluate(
        make_pipeline(StandardScaler(), search),
        X,
        y_real,
        cv="loo",
        groups=np.arange(60) % 4,
        extract=lambda fitted, *_: {"inner": fitted[-1].n_splits_},
    )
    assert result.extracted().inner.tolist() == [3] * 4


@pytest.mark.slow
def test_leave_one_out_holds_no_training_indices():
    tracemalloc.start()
    evaluate(Mean(), np.zeros((2000, 1)), np.arange(2000.0), cv="loo")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 2000 * 8 / 4


def test_pandas_is_sliced_by_position_and_keeps_its_index(X, y_real):
    frame = pd.DataFrame(X, index=np.arange(60)[::-1] + 1)
    with pytest.warns(UserWarning, match="different indexes"):
        oof = evaluate(Ridge(), frame, pd.Series(y_real, name="price")).oof()
    expected = pd.Series(ms.cross_val_predict(Ridge(), X, y_real), frame.index, name="price")
    pd.testing.assert_series_equal(oof, expected)


@pytest.mark.parametrize(
    "container", [sparse.coo_matrix, np.ndarray.tolist, pl.DataFrame, dask.array.from_array]
)
def test_containers(container, X, y_real):
    ours = evaluate(Ridge(tol=1e-12), container(X), pd.DataFrame({"y": y_real})).oof()
    np.testing.assert_allclose(np.ravel(ours), ms.cross_val_predict(Ridge(), X, y_real), atol=1e-8)


def test_text(y_binary):
    texts = [("good fine" if label else "bad poor") for label in y_binary]
    model = make_pipeline(CountVectorizer(), LogisticRegression())
    np.testing.assert_array_equal(evaluate(model, texts, y_binary).oof(), y_binary)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_multilabel(container):
    class Densifying(RandomForestClassifier):
        def fit(self, X, y):
            return super().fit(X, y.toarray() if sparse.issparse(y) else y)

    X, y = make_multilabel_classification(60, n_classes=3, random_state=0)
    model = Densifying(3, random_state=0)
    result = evaluate(model, X, container(y), scoring="f1_micro")
    expected = ms.cross_val_predict(model, X, y, method="predict_proba")
    np.testing.assert_allclose(result.oof(method="predict_proba"), expected)
    expected = ms.cross_val_score(model, X, y, scoring="f1_micro")
    np.testing.assert_allclose(result.scores().f1_micro, expected)


def test_no_target(X):
    model = KMeans(2, random_state=0)
    np.testing.assert_allclose(evaluate(model, X).scores().score, ms.cross_val_score(model, X))


def test_a_precomputed_kernel_is_sliced_on_both_axes(X, y_binary):
    ours = evaluate(SVC(kernel="precomputed"), X @ X.T, y_binary, X_new=X[:5] @ X.T)
    linear = evaluate(SVC(kernel="linear"), X, y_binary, X_new=X[:5])
    np.testing.assert_allclose(
        ours.oof(method="decision_function"), linear.oof(method="decision_function")
    )
    np.testing.assert_allclose(
        ours.new(method="decision_function"), linear.new(method="decision_function")
    )


def test_sample_weight_weights_fits_and_score_weights_weight_scores(X, y_real):
    weights = np.linspace(0.1, 5, 60)
    oof = ms.cross_val_predict(Ridge(), X, y_real, params={"sample_weight": weights})
    for score_weights in None, weights:
        params = {"sample_weight": weights}
        result = evaluate(Ridge(), X, y_real, params=params, score_weights=score_weights)
        expected = r2_score(y_real, oof, sample_weight=score_weights)
        assert result.pooled().r2.item() == pytest.approx(expected)


def test_parameters_for_one_model_and_parameters_passed_whole(X, y_real):
    class Noting(Mean):
        def fit(self, X, y, table=()):
            self.length_ = len(table)
            return super().fit(X, y)

    result = evaluate(
        {"none": Noting(), "sliced": Noting(), "whole": Noting()},
        X,
        y_real,
        model_params={"sliced": {"table": y_real}, "whole": {"table": dcv.whole(y_real)}},
        extract=lambda fitted, *_: {"length": fitted.length_},
    )
    assert [result.extracted(name).length[0] for name in result.models] == [0, 48, 60]


def test_models_share_the_splits_of_an_unseeded_splitter(X, y_real):
    result = evaluate([Mean(), Mean()], X, y_real, cv=ms.KFold(shuffle=True))
    np.testing.assert_array_equal(result.oof("mean-1"), result.oof("mean-2"))


def test_a_fit_that_writes_to_its_input_harms_nothing(place, X, y_real):
    class Vandal(Ridge):
        def fit(self, X, y):
            super().fit(X, y)
            X += 100
            y += 100
            return self

    expected, original = ms.cross_val_predict(Ridge(), X, y_real), X.copy()
    np.testing.assert_allclose(dcv.evaluate(Vandal(), X, y_real, **place).oof(), expected)
    np.testing.assert_array_equal(X, original)


def test_a_pipeline_subclass_is_not_taken_apart(X, y_real):
    class Shifted(Pipeline):
        def fit(self, X, y):
            return super().fit(X, y + 5)

    model = Shifted([("scale", StandardScaler()), ("ridge", Ridge())])
    result = evaluate(dcv.grid(model, {"ridge__alpha": [1, 2]}), X, y_real)
    np.testing.assert_allclose(result.oof("ridge(alpha=1)"), ms.cross_val_predict(model, X, y_real))


def test_a_warning_reaches_the_caller_once_with_a_count(place, X, y_binary):
    with pytest.warns(ConvergenceWarning, match="raised 5 times") as caught:
        dcv.evaluate(LogisticRegression(max_iter=1), X, y_binary, **place)
    assert len(caught) == 1


def test_scikit_learns_config_reaches_the_fits(place, X, y_real):
    model = make_pipeline(StandardScaler(), Ridge())
    with config_context(transform_output="pandas"):
        result = dcv.evaluate(
            model, X, y_real, extract=lambda f, *_: {"names": f[-1].feature_names_in_}, **place
        )
    assert list(result.extracted().names[0]) == ["x0", "x1", "x2"]


def test_scorers_with_different_positive_labels_do_not_mix(X, y_binary):
    scorers = {
        str(label): make_scorer(
            average_precision_score, response_method="predict_proba", pos_label=label
        )
        for label in (1, 0)
    }
    scores = evaluate(LogisticRegression(), X, y_binary, scoring=scorers).scores()
    for name, scorer in scorers.items():
        alone = ms.cross_val_score(LogisticRegression(), X, y_binary, scoring=scorer)
        np.testing.assert_allclose(scores[name], alone)


def test_new_rows_get_the_mean_and_the_vote_of_the_folds_models(place, X, y_binary):
    model, y, X_new = LogisticRegression(), np.array(["no", "yes"])[y_binary], X[:20] / 20
    fitted = ms.cross_validate(model, X, y, return_estimator=True)["estimator"]
    result = dcv.evaluate(model, X, y, X_new=X_new, **place)
    mean = np.mean([each.predict_proba(X_new) for each in fitted], axis=0)
    np.testing.assert_allclose(result.new(method="predict_proba"), mean)
    share = np.mean([each.predict(X_new) == "yes" for each in fitted], axis=0)
    np.testing.assert_array_equal(result.new() == "yes", share > 0.5)


def test_later_changes_to_y_do_not_change_a_result(X, y_real):
    result = evaluate(Ridge(), X, y_real)
    before = result.pooled("neg_max_error")
    y_real += 100
    assert result.pooled("neg_max_error").equals(before)
