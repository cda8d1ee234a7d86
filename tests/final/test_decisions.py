"""Calibration and thresholds, against scikit-learn and against plain loops."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import (
    balanced_accuracy_score,
    f1_score,
    make_scorer,
    roc_auc_score,
)
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC

import dcv
from tests.versions import has_scikit_learn

X, y = make_classification(160, 6, weights=[0.75], flip_y=0.15, random_state=0)
new = X[:25] + 0.3


def evaluated(model, y=y, **options):
    return dcv.evaluate(model, X, y, n_jobs=1, **options)


def best_of_all_cuts(score, y, values):
    return max(score(y, values >= cut) for cut in [*values, np.inf])


def test_by_default_it_is_the_best_model_refitted():
    result = evaluated({"blind": LogisticRegression(C=1e-9), "good": LogisticRegression()})
    final, plain = pickle.loads(pickle.dumps(dcv.finalize(result))), LogisticRegression().fit(X, y)
    assert final.model_ == "good" and is_classifier(final)
    assert final.score(X, y) == plain.score(X, y) and final.n_features_in_ == 6
    assert_allclose(final.coef_, plain.coef_)
    assert_allclose(final.predict_proba(new), plain.predict_proba(new))


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
@pytest.mark.parametrize("model", [GaussianNB(), SVC(), LogisticRegression()], ids=repr)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_calibration_is_scikit_learns(model, method, n_classes):
    if has_scikit_learn("1.10") and hasattr(model, "predict_proba"):
        pytest.skip("from 1.10, scikit-learn calibrates other scores of this model")
    labels = np.array(["a", "b", "c"])[y + (n_classes > 2) * y * (X[:, 0] > 0)]
    final = dcv.finalize(evaluated(model, labels), calibrate=method)
    theirs = CalibratedClassifierCV(model, method=method, ensemble=False).fit(X, labels)
    assert_allclose(final.predict_proba(new), theirs.predict_proba(new), atol=1e-9)
    assert_array_equal(final.predict(new), theirs.predict(new))


def profit(y, predicted):
    return 5 * np.sum(predicted & (y == 1)) - np.sum(predicted & (y == 0))


@pytest.mark.parametrize(
    ("threshold", "score"),
    [
        ("f1", f1_score),
        ("balanced_accuracy", balanced_accuracy_score),
        (make_scorer(lambda y, predicted: profit(y, predicted == 1)), profit),
    ],
)
@pytest.mark.slow
def test_no_threshold_does_better_out_of_fold(threshold, score):
    result = evaluated(GaussianNB())
    final = pickle.loads(pickle.dumps(dcv.finalize(result, threshold=threshold)))
    oof = result.oof(method="predict_proba")[:, 1]
    assert score(y, oof >= final.threshold_) == pytest.approx(best_of_all_cuts(score, y, oof))
    assert_array_equal(final.predict(X), final.predict_proba(X)[:, 1] >= final.threshold_)


@pytest.mark.slow
def test_each_fold_is_scored_at_the_threshold_of_the_others():
    result, labels = evaluated(SVC()), np.empty(len(y), bool)
    oof = result.oof(method="decision_function")
    for others, own in StratifiedKFold().split(X, y):
        values = np.unique(oof[others])
        cuts = (values[1:] + values[:-1]) / 2
        merits = np.array([f1_score(y[others], oof[others] >= cut) for cut in cuts])
        best = cuts[merits >= merits.max() - 1e-12]
        labels[own] = oof[own] >= best[len(best) // 2]
    final = dcv.finalize(result, threshold="f1")
    assert final.threshold_score_ == pytest.approx(f1_score(y, labels))
    assert final.threshold_score_ < best_of_all_cuts(f1_score, y, oof)


def test_a_threshold_is_about_the_metrics_class_also_after_another_fit():
    labels = np.where(y == 1, "fraud", "good")
    result = evaluated(GaussianNB(), labels, scoring=make_scorer(f1_score, pos_label="fraud"))
    final = dcv.finalize(result, threshold=0.2, calibrate="sigmoid")
    again = clone(final).fit(X, labels)
    for each in final, again:
        assert each.positive_class_ == "fraud"
        assert_array_equal(each.predict(X) == "fraud", final.predict_proba(X)[:, 0] >= 0.2)


@pytest.mark.slow
def test_a_stack_learns_from_its_assessed_predictions():
    result = evaluated([GaussianNB(), LogisticRegression()])
    assessed = dcv.assess_stack(result)
    final = dcv.finalize(assessed, "stack", threshold="f1")
    oof = assessed.oof("stack", "predict_proba")[:, 1]
    assert f1_score(y, oof >= final.threshold_) == pytest.approx(best_of_all_cuts(f1_score, y, oof))
    assert_allclose(final.predict_proba(new), dcv.stack(result).predict_proba(new))
    with pytest.raises(ValueError, match="select those too"):
        dcv.finalize(assessed.select("stack"))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (GaussianNB(), {"threshold": "roc_auc"}, "not a metric of predicted labels"),
        (GaussianNB(), {"threshold": 30}, "from 0 to 1"),
        (GaussianNB(), {"calibrate": "platt"}, "sigmoid"),
        (GaussianNB(), {"model": "gaussian"}, "gaussiannb"),
        (Ridge(), {"threshold": 0.5}, "two classes"),
        (Ridge(), {"calibrate": "sigmoid"}, "for classifiers"),
    ],
)
def test_mistakes(model, options, message):
    with pytest.raises(ValueError, match=message):
        dcv.finalize(evaluated(model), **options)


def test_left_out_pairs_count_each_sample_once():
    y = np.arange(30) < 4
    X = np.random.default_rng(0).normal(y[:, None], size=(30, 2))
    result = dcv.evaluate(LinearDiscriminantAnalysis(), X, y, cv="lpo", n_jobs=1)
    calibrated = dcv.finalize(result, calibrate="sigmoid")
    assert calibrated.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), abs=0.04)
    final = dcv.finalize(result, threshold="accuracy")
    assert final.predict(X).mean() < 0.2 and final.threshold_score_ > 0.75


def test_a_calibration_that_would_reverse_the_scores_is_refused():
    flipped = np.where(np.arange(160) < 80, y, 1 - y)
    with pytest.raises(ValueError, match="reverse or erase"):
        dcv.finalize(evaluated(GaussianNB(), flipped, cv=KFold(2)), calibrate="sigmoid")


@pytest.mark.parametrize("model", [None, pytest.param("stack", marks=pytest.mark.slow)])
def test_another_fit_needs_the_score_weights_again(model):
    weights = 1.0 + 9 * y
    result = evaluated(GaussianNB(), score_weights=weights)
    final = dcv.finalize(dcv.assess_stack(result) if model else result, model, threshold="accuracy")
    with pytest.raises(ValueError, match="learnt with score_weights"):
        clone(final).fit(X, y)
    assert clone(final).fit(X, y, score_weights=weights).threshold_ == final.threshold_
    assert clone(final).fit(X, y, score_weights=None).threshold_ > final.threshold_


def test_another_fit_needs_the_fit_weights_and_the_groups_of_listed_splits():
    given = {"groups": np.arange(160) % 8, "sample_weight": 1.0 + y}
    cv = list(GroupKFold().split(X, y, given["groups"]))
    params = {"sample_weight": given["sample_weight"]}
    final = dcv.finalize(evaluated(GaussianNB(), cv=cv, groups=given["groups"], params=params))
    for missing in given:
        with pytest.raises(ValueError, match=missing):
            clone(final).fit(X, y, **{name: given[name] for name in given.keys() - {missing}})
    assert_allclose(clone(final).fit(X, y, **given).predict_proba(new), final.predict_proba(new))


class Backwards(GaussianNB):
    """Lists its classes in descending order."""

    def fit(self, X, y):
        super().fit(X, y)
        for name in "classes_", "theta_", "var_", "class_prior_":
            setattr(self, name, getattr(self, name)[::-1])
        return self


@pytest.mark.parametrize(
    "finish",
    [
        lambda result: dcv.finalize(result, calibrate="sigmoid"),
        lambda result: dcv.finalize(result, threshold="f1"),
        lambda result: dcv.finalize(result, refit=False),
        dcv.stack,
        lambda result: dcv.stack(result, dcv.finalize(result).estimator),
    ],
)
def test_the_order_of_a_models_classes_changes_nothing(finish):
    ours, plain = (finish(evaluated(m, keep_models=True)) for m in (Backwards(), GaussianNB()))
    assert_array_equal(ours.classes_, plain.classes_)
    assert_allclose(ours.predict_proba(new), plain.predict_proba(new))
    assert_array_equal(ours.predict(new), plain.predict(new))


@pytest.mark.parametrize("share", [0.5, pytest.param(0.8, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_leave_one_out_does_not_reverse_what_is_learnt(share):
    X, y = make_classification(1040, 5, weights=[share], n_clusters_per_class=1, random_state=0)
    past, (new, truth) = (X[:40], y[:40]), (X[40:], y[40:])
    result = dcv.evaluate(LogisticRegression(C=1e-3), *past, cv="loo", n_jobs=1)
    found = dcv.finalize(result, calibrate="sigmoid").predict_proba(new)[:, 1]
    assert roc_auc_score(truth, found) > 0.9
    assert found.mean() == pytest.approx(truth.mean(), abs=0.1)
    assert dcv.finalize(result, threshold="accuracy").score(new, truth) > 0.85


@pytest.mark.slow
def test_scores_that_hardly_vary_are_calibrated_after_left_out_pairs():
    y = np.arange(18) < 4
    X = np.random.default_rng(0).normal(2 * y[:, None], size=(18, 2))
    result = dcv.evaluate(LogisticRegression(C=1e-5, tol=1e-10), X, y, cv="lpo", n_jobs=1)
    found = dcv.finalize(result, calibrate="sigmoid").predict_proba(X)[:, 1]
    assert found[y].mean() > 0.5 > 0.2 > found[~y].mean()


def test_a_number_of_folds_follows_the_groups_of_another_fit():
    groups, final = np.arange(160) % 8, dcv.finalize(evaluated(GaussianNB(), cv=2), threshold="f1")
    grouped = dcv.finalize(evaluated(GaussianNB(), cv=2, groups=groups), threshold="f1")
    assert clone(final).fit(X, y, groups=groups).threshold_ == grouped.threshold_
