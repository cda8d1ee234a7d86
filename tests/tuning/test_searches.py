"""The searches, against scikit-learn's and as estimators in their own right."""

import os
import pickle

import numpy as np
import pandas as pd
import pytest
from distributed import Client
from numpy.testing import assert_allclose
from scipy.stats import loguniform
from sklearn import config_context, model_selection
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.decomposition import PCA
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import make_scorer, r2_score
from sklearn.model_selection import GroupKFold, LeaveOneOut
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import dcv
from tests.learners import Mean, logged_fits, numbered_rows
from tests.versions import needs_scikit_learn


def assert_same_search(ours, theirs):
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    for key, their in theirs.cv_results_.items():
        our = ours.cv_results_[key]
        if key.startswith("param"):
            assert repr(our) == repr(their)
        elif not key.endswith("_time"):
            assert_allclose(our, their, atol=1e-10, strict=True)
    for name in ("best_index_", "best_params_", "best_estimator_", "scorer_", "n_splits_"):
        assert repr(getattr(ours, name)) == repr(getattr(theirs, name))


def test_a_grid_over_a_pipeline(place, X, y_binary):
    frame = pd.DataFrame(X, columns=list("abc"))
    pipeline = Pipeline([("scale", StandardScaler()), ("cut", PCA()), ("model", SVC())])
    grid = [
        {"cut__n_components": [1, 2], "model__C": [0.1, 10]},
        {"cut": ["passthrough"], "model": [LogisticRegression()]},
    ]
    options = {"scoring": ["roc_auc", "f1"], "refit": "roc_auc", "return_train_score": True}
    ours = dcv.GridSearchCV(pipeline, grid, **options, **place).fit(frame, y_binary)
    theirs = model_selection.GridSearchCV(pipeline, grid, **options).fit(frame, y_binary)
    assert_same_search(ours, theirs)
    assert_allclose(ours.decision_function(frame), theirs.decision_function(frame))
    assert ours.score(frame, y_binary) == pytest.approx(theirs.score(frame, y_binary))
    assert list(ours.feature_names_in_) == list("abc")


def test_a_random_search_draws_the_same_candidates(place, X, y_real):
    arguments = Ridge(), {"alpha": loguniform(0.01, 100)}
    options = {"n_iter": 4, "random_state": 0, "refit": lambda results: 2}
    ours = dcv.RandomizedSearchCV(*arguments, **options, **place).fit(X, y_real)
    theirs = model_selection.RandomizedSearchCV(*arguments, **options).fit(X, y_real)
    assert_same_search(ours, theirs)
    assert not hasattr(ours, "best_score_")


def test_a_placeholder_step_is_scored_as_the_classifier_that_fills_it(X, y_binary):
    arguments = Pipeline([("model", "passthrough")]), {"model": [LogisticRegression(), SVC()]}
    ours = dcv.GridSearchCV(*arguments, scoring="roc_auc").fit(X, y_binary)
    theirs = model_selection.GridSearchCV(*arguments, scoring="roc_auc").fit(X, y_binary)
    assert_same_search(ours, theirs)


def test_routed_metadata(X, y_real):
    weights, groups = np.arange(1.0, 61), np.arange(60) % 6
    with config_context(enable_metadata_routing=True):
        scorer = make_scorer(r2_score).set_score_request(sample_weight=True)
        arguments = Ridge().set_fit_request(sample_weight=False), {"alpha": [1, 50]}
        ours, theirs = (
            home.GridSearchCV(*arguments, cv=GroupKFold(3), scoring={"r": scorer}, refit="r").fit(
                X, y_real, sample_weight=weights, groups=groups
            )
            for home in (dcv, model_selection)
        )
        assert_same_search(ours, theirs)
        expected = r2_score(y_real, ours.predict(X), sample_weight=weights)
        assert ours.score(X, y_real, sample_weight=weights) == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore")
def test_with_every_score_nan_there_is_no_winner(X, y_real):
    with pytest.raises(ValueError, match=r"score is NaN.*1 sample.*can pool"):
        dcv.GridSearchCV(Ridge(), {}, cv=LeaveOneOut(), scoring=lambda *_: np.nan).fit(X, y_real)
    with pytest.raises(ValueError, match=r"score is NaN.*ArithmeticError: no row"):
        dcv.GridSearchCV(Mean(), {"fail_without": [0, 11]}, cv=3).fit(*numbered_rows(12))


def test_a_candidate_that_failed_ranks_last():
    search = dcv.GridSearchCV(Mean(), {"fail_without": [0, None]}, cv=3)
    with pytest.warns(FitFailedWarning), pytest.warns(UserWarning, match="non-finite"):
        search.fit(*numbered_rows(12))
    assert search.cv_results_["rank_test_score"].tolist() == [2, 1]
    assert search.best_params_ == {"fail_without": None}


@pytest.mark.parametrize("name", ["GridSearchCV", "RandomizedSearchCV"])
def test_a_search_is_one_of_scikit_learns(name):
    assert issubclass(getattr(dcv, name), getattr(model_selection, name))


def test_a_search_is_of_its_estimators_kind():
    assert is_classifier(dcv.GridSearchCV(SVC(), {}))
    assert is_regressor(dcv.RandomizedSearchCV(Ridge(), {}))


def test_with_a_live_client_it_clones_pickles_and_fits_nothing_here(remote, tmp_path):
    X, y = numbered_rows(12)
    with Client(remote, set_as_default=False) as client:
        search = dcv.GridSearchCV(Mean(log=tmp_path / "log"), {"seconds": [0, 0.001]}, cv=3)
        twin = clone(search.set_params(client=client))
        assert twin.client is client
        restored = pickle.loads(pickle.dumps(twin.fit(X, y)))
    assert restored.client is None
    assert_allclose(restored.predict(X), y.mean())
    assert len(logged_fits(tmp_path / "log")) == 2 * 3 + 1
    assert os.getpid() not in logged_fits(tmp_path / "log")


def test_a_search_inside_a_pipeline_stays_in_its_worker(place, tmp_path):
    def stays(fitted, X, y):
        return set(logged_fits(tmp_path / str(os.getpid()))) == {os.getpid()}

    class Logged(Mean):
        def fit(self, X, y):
            self.log = tmp_path / str(os.getpid())
            return super().fit(X, y)

    # Behind a step, since a bare search has its inner fits spread over the outer run's workers.
    tuned = dcv.GridSearchCV(Logged(), {"seconds": [0, 0.001]}, cv=2, **place)
    search = make_pipeline("passthrough", tuned)
    assert dcv.cross_val_score(search, *numbered_rows(24), cv=6, scoring=stays, **place).all()
    logs = {int(log.name): len(logged_fits(log)) for log in tmp_path.iterdir()}
    assert sum(logs.values()) == 6 * (2 * 2 + 1)
    assert all(count % 5 == 0 for count in logs.values())


class Diary:
    """A callback that also reaches the estimators inside, and writes to a file from any process."""

    max_propagation_depth = None

    def __init__(self, path):
        self.path = path

    def setup(self, estimator, context):
        self.path.touch()

    def teardown(self, estimator, context):
        self.lines = sorted(self.path.read_text().splitlines())

    def on_fit_task_begin(self, estimator, context, *, y=None):
        with self.path.open("a") as file:
            file.write(f"{context!r} {np.shape(y)}\n")

    on_fit_task_end = on_fit_task_begin


@needs_scikit_learn("1.9")
@pytest.mark.parametrize("is_routing", [False, True])
def test_callbacks_follow_every_fit(place, is_routing, X, y_binary, tmp_path):
    from sklearn import callback

    # scikit-learn 1.10 wants these as bases; 1.9 goes by a callback's methods.
    names = "FitCallback", "AutoPropagatedCallbackMixin"
    bases = [getattr(callback, name) for name in names] if hasattr(callback, names[1]) else []

    class Callback(Diary, *bases):
        pass

    def diary_of(home, **options):
        diary, model = Callback(tmp_path / home.__name__), LogisticRegression()
        with config_context(enable_metadata_routing=is_routing):
            if is_routing:
                model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
            search = home.GridSearchCV(model, {"C": [0.1, 1]}, cv=2, **options)
            search.set_callbacks(diary).fit(X, y_binary, sample_weight=np.ones(len(X)))
        return diary.lines

    expected = diary_of(model_selection)
    assert any("LogisticRegression" in line for line in expected)
    assert diary_of(dcv, **place) == expected


@parametrize_with_checks(
    [
        dcv.GridSearchCV(LogisticRegression(), {"C": [0.1, 1]}, cv=2, error_score="raise"),
        dcv.RandomizedSearchCV(
            Ridge(), {"alpha": [0.1, 1]}, n_iter=2, cv=2, random_state=0, error_score="raise"
        ),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_estimator_checks(estimator, check):
    check(estimator)
