"""evaluate against scikit-learn and against a plain loop."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import model_selection as ms
from sklearn.datasets import load_iris, make_blobs
from sklearn.linear_model import LogisticRegression, SGDRegressor
from sklearn.neighbors import KNeighborsClassifier

import dcv
from dcv.core.dataset import Dataset
from dcv.core.model import Model
from dcv.core.splitting import make_splits
from dcv.engine.record import Record
from dcv.fitting.batch import Batch, run_batch
from dcv.fitting.job import Job, Outputs, RoundPart
from dcv.fitting.refit import Refit
from dcv.fitting.workload import WorkerState, Workload
from tests.learners import refit_loop

IRIS = load_iris(return_X_y=True)
LOGISTIC = LogisticRegression(max_iter=1000)


@pytest.mark.filterwarnings("ignore:Number of classes")
def test_unshuffled_folds_of_iris_score_zero():
    result = dcv.evaluate(LOGISTIC, *IRIS, cv=ms.KFold(3), n_jobs=1)
    assert result.scores()["accuracy"].tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    "cv",
    [
        5,
        ms.KFold(3, shuffle=True, random_state=0),
        pytest.param(ms.LeaveOneOut(), marks=pytest.mark.slow),
        ms.ShuffleSplit(10, train_size=0.5, test_size=0.5, random_state=0),
    ],
    ids=lambda cv: type(cv).__name__,
)
@pytest.mark.slow
def test_iris_scores_equal_scikit_learns(cv):
    ours = dcv.evaluate(LOGISTIC, *IRIS, cv=cv, n_jobs=2).scores()["accuracy"]
    np.testing.assert_allclose(ours, ms.cross_val_score(LOGISTIC, *IRIS, cv=cv))


def test_twelve_samples_in_four_groups():
    X, y = make_blobs(12, random_state=0)
    arguments = {"groups": [0, 0, 0, 1, 1, 1, 1, 2, 2, 3, 3, 3], "cv": ms.GroupKFold(3)}
    ours = dcv.evaluate(LOGISTIC, X, y, n_jobs=1, **arguments).scores()["accuracy"]
    np.testing.assert_allclose(ours, ms.cross_val_score(LOGISTIC, X, y, **arguments))


def test_blobs_per_fold_and_pooled(place):
    X, y = make_blobs(1000, centers=2, n_features=100, cluster_std=20, random_state=0)
    model, folds = KNeighborsClassifier(), ms.KFold(10, shuffle=True, random_state=0)
    result = dcv.evaluate(model, X, y, cv=folds, **place)
    expected = ms.cross_val_predict(model, X, y, cv=folds)
    np.testing.assert_array_equal(result.oof(), expected)
    np.testing.assert_allclose(result.scores().accuracy, ms.cross_val_score(model, X, y, cv=folds))
    assert result.pooled().accuracy.item() == pytest.approx(np.mean(expected == y))


seeds, counts = st.integers(0, 99), st.integers(2, 6)
splitters = st.one_of(
    st.builds(ms.KFold, counts, shuffle=st.just(True), random_state=seeds),
    st.builds(ms.RepeatedKFold, n_splits=counts, n_repeats=st.just(2), random_state=seeds),
    st.builds(ms.ShuffleSplit, counts, train_size=counts, test_size=counts, random_state=seeds),
    st.builds(ms.TimeSeriesSplit, counts, max_train_size=st.none() | counts, gap=st.integers(0, 1)),
    st.builds(ms.LeaveOneOut),
)


@settings(max_examples=40)
@given(splitters, st.integers(1, 7), seeds)
@pytest.mark.slow
def test_any_batch_size_and_arrival_order_equals_a_plain_loop(splitter, batch_size, seed):
    X, y = np.random.default_rng(seed).normal(size=(2, 20, 1))
    model = SGDRegressor(max_iter=3, tol=None, shuffle=False)  # it depends on the order of rows
    data = Dataset.of(X, y.ravel(), "regression")
    splits = make_splits(splitter, data)
    job = Job(Refit(0), RoundPart(0, splits, Outputs(responses=True)))
    parts = [job.part(slice(at, at + batch_size)) for at in range(0, len(splits), batch_size)]
    random.Random(seed).shuffle(parts)
    record, state = Record(splits), WorkerState(Workload(data, (Model("sgd", model),), 0))
    for reply in run_batch(state, Batch(parts, np.inf)):
        for outcome in reply.outcomes:
            record.add(outcome)
    expected = refit_loop(model, X, y.ravel(), splitter.split(X))
    np.testing.assert_array_equal(record.responses["predict"], expected)


@settings(max_examples=25)
@given(splitters, seeds, st.sampled_from([1, 2]))
@pytest.mark.slow
def test_oof_is_each_samples_mean_prediction_or_missing(splitter, seed, n_jobs):
    X, y = np.random.default_rng(seed).normal(size=(2, 20, 1))
    model, totals, tested = (
        SGDRegressor(max_iter=3, tol=None, shuffle=False),
        np.zeros(20),
        np.zeros(20),
    )
    for train, test in splitter.split(X):
        totals[test] += refit_loop(model, X, y.ravel(), [(train, test)])
        tested[test] += 1
    result = dcv.evaluate(model, X, y.ravel(), cv=splitter, n_jobs=n_jobs)
    np.testing.assert_array_equal(result.test_counts, tested)
    np.testing.assert_allclose(result.oof(), totals / np.where(tested, tested, np.nan))
