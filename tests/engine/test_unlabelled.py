"""Semi-supervised models train on rows whose y is -1, and are scored on the others."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import model_selection as ms
from sklearn.datasets import make_classification
from sklearn.metrics import get_scorer
from sklearn.naive_bayes import GaussianNB
from sklearn.semi_supervised import LabelSpreading, SelfTrainingClassifier

import dcv

pytestmark = pytest.mark.filterwarnings("error")

X, TRUTH = make_classification(90, 4, class_sep=2, random_state=0)
Y = np.where(np.arange(90) % 5 < 2, TRUTH, -1)
MODEL = SelfTrainingClassifier(GaussianNB(), max_iter=2)


def on_labelled(splitter, **groups):
    return [(train, test[Y[test] >= 0]) for train, test in splitter.split(X, Y, **groups)]


SPLITS = on_labelled(ms.StratifiedKFold(3))


@pytest.mark.parametrize("scoring", ["accuracy", "roc_auc", "neg_log_loss"])
def test_only_labelled_rows_are_scored(scoring):
    expected = ms.cross_val_score(MODEL, X, Y, cv=SPLITS, scoring=scoring)
    found = dcv.cross_validate(
        MODEL, X, Y, cv=3, scoring=scoring, return_train_score=True, return_estimator=True
    )
    assert_allclose(found["test_score"], expected)
    rows = SPLITS[0][0][Y[SPLITS[0][0]] >= 0]
    on_train = get_scorer(scoring)(found["estimator"][0], X[rows], Y[rows])
    assert found["train_score"][0] == pytest.approx(on_train)
    search = dcv.GridSearchCV(MODEL, {}, cv=3, scoring=scoring, refit=False)
    assert search.fit(X, Y).best_score_ == pytest.approx(expected.mean())


@pytest.mark.parametrize("y", [Y, np.array(["no", "yes", -1], object)[Y]], ids=["numbers", "texts"])
def test_a_result_has_no_class_for_them(y, tmp_path):
    expected = ms.cross_val_score(MODEL, X, Y, cv=SPLITS).mean()
    result = dcv.evaluate(MODEL, X, y, cv=3, n_jobs=1, store=tmp_path / "store")
    for each in (result, dcv.load(tmp_path / "store"), pickle.loads(pickle.dumps(result))):
        assert each.summary()["score"].item() == pytest.approx(expected)
        assert each.pooled("roc_auc").iloc[0, 0] > 0.9
    assert set(dcv.finalize(result, calibrate="sigmoid").predict(X)) == set(y[Y >= 0])


@pytest.mark.parametrize("y", [Y, np.array(["no", "yes", -1], object)[Y]], ids=["numbers", "texts"])
def test_a_fitted_search_scores_only_labelled_rows(y):
    search = dcv.GridSearchCV(MODEL, {}, cv=3).fit(X, y)
    assert search.score(X, y) == np.mean(search.predict(X[Y >= 0]) == y[Y >= 0])


def test_unlabelled_rows_of_a_tested_group_do_not_train():
    groups, indices = np.arange(90) // 30, {"cv": "loo", "return_indices": True}
    trains = dcv.cross_validate(MODEL, X, Y, groups=groups, **indices)["indices"]["train"]
    assert [len(rows) for rows in trains] == [60] * 3


def test_leave_one_out_leaves_out_labelled_rows():
    assert len(dcv.cross_val_score(LabelSpreading(), X[:20], Y[:20], cv="loo")) == 8


def test_every_row_is_predicted_and_a_stack_learns_from_the_labelled():
    assert dcv.cross_val_predict(MODEL, X, Y, cv=2, method="predict_proba").shape == (90, 2)
    stack = dcv.StackingClassifier([("a", MODEL)], cv=2).fit(X, Y)
    assert stack.classes_.tolist() == [0, 1]
    assert stack.score(X, TRUTH) > 0.9


def test_a_supervised_rival_is_refused_and_alone_has_the_class():
    with pytest.raises(ValueError, match="GaussianNB would learn as a class"):
        dcv.evaluate([MODEL, GaussianNB()], X, Y)
    assert_allclose(dcv.cross_val_score(GaussianNB(), X, Y), ms.cross_val_score(GaussianNB(), X, Y))


def test_a_permutation_test_permutes_only_labels():
    score, null, _ = dcv.permutation_test_score(MODEL, X, Y, cv=SPLITS, n_permutations=1)
    y = Y.copy()
    y[Y >= 0] = np.random.RandomState(0).permutation(Y[Y >= 0])
    assert_allclose(null, ms.cross_val_score(MODEL, X, y, cv=SPLITS).mean())
    assert score > 0.9


def test_rebalancing_leaves_out_labelled_rows():
    """So wide a kernel predicts little but the classes' shares, which any imbalance would flip."""
    result = dcv.evaluate(LabelSpreading(gamma=1e-4), X, Y, cv="loo", scoring="roc_auc", n_jobs=1)
    assert result.summary().score.iloc[0] > 0.9
