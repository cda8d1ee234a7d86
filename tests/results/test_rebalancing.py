"""Ranking metrics under leave-one-out come from a round whose training sets are balanced alike."""

import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import make_scorer, roc_auc_score
from sklearn.model_selection import LeaveOneOut, ShuffleSplit, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

import dcv
from dcv.core.outcome import Origin
from dcv.core.rebalancing import rebalance
from dcv.core.splits import Splits
from dcv.results.result import contents_of

X, Y = make_classification(40, 5, random_state=0)
TIMID, PRIOR = RidgeClassifier(1e6), DummyClassifier()


def evaluate(models, X=X, y=Y, **options):
    return dcv.evaluate(models, X, y, **{"cv": "loo", "n_jobs": 1} | options)


def auc(result, scoring="roc_auc"):
    return result.summary(scoring)["score"].iloc[0]


def second_round(result, name=None):
    contents = contents_of(result)
    return contents.records[contents.name_of(name)].rebalanced


@cache
def by_refits():
    splits = list(rebalance(Splits.leave_one_label_out(np.arange(40)), Y, np.arange(40)))
    return roc_auc_score(Y, cross_val_predict(TIMID, X, Y, cv=splits, method="decision_function"))


@pytest.mark.parametrize("group_sizes", [[1] * 30, [3] * 12, [1, 5, 2, 7, 3, 3, 4, 1, 2, 6, 2, 2]])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_every_training_set_has_the_same_counts_and_no_test_row(group_sizes, n_classes):
    groups = np.repeat(np.arange(len(group_sizes)), group_sizes)
    y, plain = groups % n_classes, Splits.leave_one_label_out(groups)
    splits = rebalance(plain, y, groups)
    assert len({tuple(np.bincount(y[train])) for train, _ in splits}) == 1
    for at, (train, test) in enumerate(splits):
        assert_array_equal(test, plain.test(at))
        assert_array_equal(np.sort(np.r_[train, splits.left_out[at]]), np.arange(len(y)))
        assert len(train) == splits.train_sizes[at]
        if len(set(group_sizes)) == 1:
            assert len(set(groups[train])) == len(group_sizes) - n_classes
    assert rebalance(plain, n_classes - 1 - y, groups).fingerprint == splits.fingerprint


def test_the_summary_is_rebalanced_on_demand_and_the_predictions_stay_as_they_were():
    result = evaluate(TIMID)
    before = result.oof(method="decision_function")
    repr(result), result.summary()
    assert "rebalanced" not in result.work
    assert auc(result) == pytest.approx(by_refits()) and by_refits() > 0.85
    made = second_round(result)
    assert result.best("roc_auc").raw_score == auc(result)
    assert "rebalanced" in result.summary("roc_auc").method.item()
    assert "same class counts" in result.methods("roc_auc")
    assert second_round(result) is made and result.work["rebalanced"].item() == 40
    assert_array_equal(result.oof(method="decision_function"), before)
    with pytest.warns(UserWarning, match="raw roc_auc.*summary"):
        assert result.pooled("roc_auc").iloc[0, 0] == 0


@pytest.mark.filterwarnings("ignore:Only one class")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"groups": np.arange(40) % 9 * 2 + Y},
        {"cv": ShuffleSplit(20, test_size=1, random_state=0)},
        {"y": np.arange(40) % 3, "scoring": "roc_auc_ovr"},
        {"pilot": 20},
    ],
)
def test_a_model_that_knows_only_the_prior_is_at_chance(options):
    assert auc(evaluate(PRIOR, **{"scoring": "roc_auc"} | options), None) == 0.5


def test_subjects_are_rebalanced_too():
    result = evaluate(PRIOR, groups=np.arange(40) % 9 * 2 + Y)
    assert auc(result.per_unit().select("dummyclassifier")) == 0.5
    assert auc(pickle.loads(pickle.dumps(result.per_unit()))) == 0.5


def test_it_outlasts_a_store_a_pickle_and_a_combination(tmp_path):
    store, right = tmp_path / "runs.dcv", pytest.approx(by_refits())
    plain = evaluate(TIMID, store=store)
    with pytest.raises(ValueError, match="biased down.*Repeat the run with roc_auc"):
        auc(dcv.load(store))
    result = evaluate(TIMID, store=store, scoring=["accuracy", "roc_auc"])
    again = evaluate(TIMID, store=store, scoring="roc_auc")
    assert set(second_round(again).origins) == {Origin.RESTORED}
    for loaded in dcv.load(store, 2), dcv.load(store), pickle.loads(pickle.dumps(result)):
        assert second_round(loaded) and auc(loaded) == right
        assert_array_equal(
            loaded.oof(method="decision_function"), plain.oof(method="decision_function")
        )
    joined = dcv.combine(a=dcv.load(store), b=plain, c=evaluate(PRIOR))
    assert joined.summary("roc_auc")["score"].tolist() == [right, right, 0.5]
    assert joined.compare("b/ridgeclassifier", "c/dummyclassifier", "roc_auc").distinguishable


@pytest.mark.slow
def test_a_race_is_judged_on_the_rebalanced_round(tmp_path):
    X, y = make_classification(160, 5, flip_y=0, class_sep=2, random_state=0)
    models = {"prior": PRIOR, "timid": TIMID}
    result = evaluate(models, X, y, scoring="roc_auc", race=True, store=tmp_path / "runs.dcv")
    for each in result, dcv.load(tmp_path / "runs.dcv"):
        assert each.best().model == "timid" and each.best().raw_score > 0.9
        work = each.work
        assert work.loc["prior", "dropped_after"] == work.loc["prior", "rebalanced"] < 160
        assert_array_equal(work["fitted"] + work["shortcut"], work["rebalanced"])


def test_a_large_job_is_spared_the_round_only_where_the_bias_is_negligible():
    X, y = make_classification(3000, 5, random_state=0)
    result = evaluate(
        {"lda": LinearDiscriminantAnalysis(), "timid": RidgeClassifier(1e9)},
        X,
        y,
        scoring="roc_auc",
    )
    assert result.work["rebalanced"].tolist() == [0, 3000]
    assert set(second_round(result, "timid").origins) == {Origin.SHORTCUT}
    assert len(second_round(result, "timid").splits.trains.values) == 3000


@pytest.mark.slow
def test_a_trial_is_told_the_rebalanced_score():
    study = pytest.importorskip("optuna").create_study(direction="maximize")
    evaluate(TIMID, scoring="roc_auc", trial=study.ask())
    assert study.trials[0].intermediate_values[39] == pytest.approx(by_refits())


@pytest.mark.slow
def test_several_labels_are_refused():
    result = evaluate(KNeighborsClassifier(), y=np.column_stack([Y, Y[::-1]]))
    with pytest.raises(ValueError, match="several labels.*repeated folds"):
        auc(result)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # of single rows
def test_a_ranking_metric_of_ones_own_is_rebalanced():
    own = make_scorer(
        lambda y, p: np.mean(p[y == 1, None] > p[y == 0]), response_method="decision_function"
    )
    assert auc(evaluate(TIMID, scoring=own), None) == pytest.approx(by_refits())


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        LinearDiscriminantAnalysis(),
        GaussianNB(),
        KNeighborsClassifier(),
        RidgeClassifier(),
        LogisticRegression(tol=1e-10),
    ],
)
def test_shortcuts_answer_the_round_as_refits_do(model):
    X, y = make_classification(90, 6, n_informative=6, n_redundant=0, n_classes=3, random_state=0)
    result = evaluate(model, X, y, shortcuts="solver")
    dcv.plot.roc(result)
    found = second_round(result)
    assert np.mean(found.origins == Origin.SHORTCUT) > 0.5
    method = "predict_proba" if hasattr(model, "predict_proba") else "decision_function"
    right = cross_val_predict(clone(model), X, y, cv=list(found.splits), method=method)
    assert_allclose(found.responses[method], right, atol=1e-3)


@pytest.mark.slow
def test_the_report_draws_the_rebalanced_curve_or_says_why_not(tmp_path):
    result = evaluate(TIMID, cv=LeaveOneOut(), store=tmp_path / "runs.dcv")
    dcv.report(dcv.load(tmp_path / "runs.dcv"), tmp_path / "report.html")
    assert "Repeat the run with roc_auc" in (tmp_path / "report.html").read_text("utf-8")
    old = evaluate(TIMID, scoring="roc_auc")
    contents_of(old).records["ridgeclassifier"].rebalanced = None
    dcv.report(dcv.Result(replace(contents_of(old), inputs=None)), tmp_path / "report.html")
    assert "cannot be ranked by roc_auc" in (tmp_path / "report.html").read_text("utf-8")
    assert f"AUC {by_refits():.3f}" in dcv.plot.roc(result).get_legend().get_texts()[0].get_text()


@pytest.mark.slow
def test_the_weights_of_the_classes_are_evened_out_too():
    weights = np.random.default_rng(0).uniform(0.5, 2, len(Y))
    result = evaluate(TIMID, params={"sample_weight": weights}, scoring="roc_auc")
    assert auc(result) == pytest.approx(auc(evaluate(TIMID)), abs=0.03)


def test_rounding_in_the_weights_gives_the_prior_no_skill():
    weights = np.random.default_rng(0).uniform(0.5, 2, len(Y))
    assert auc(evaluate(PRIOR, params={"sample_weight": weights}, scoring="roc_auc")) == 0.5


def test_a_store_lists_the_splits_once(tmp_path):
    evaluate(TIMID, scoring="roc_auc", store=tmp_path / "runs.dcv")
    assert dcv.runs(tmp_path / "runs.dcv")[["splits", "done"]].values.tolist() == [[40, 80]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scoring", ["roc_auc", "average_precision", "f1", "balanced_accuracy"])
def test_test_sets_of_one_class_cause_no_warning_but_in_a_drop_in(scoring):
    subjects = np.argsort(np.argsort(Y, kind="stable")) // 4
    assert evaluate(GaussianNB(), groups=subjects, scoring=scoring).summary()["score"].item() > 0.5
    with pytest.warns(UserWarning, match="class|label|true|samples"):
        dcv.cross_val_score(GaussianNB(), X, Y, groups=subjects, cv="loo", scoring=scoring)
