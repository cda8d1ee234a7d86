"""Pipeline steps that several models begin with are fitted once per split."""

import threading
import time
import warnings
import weakref

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression
from sklearn.model_selection import KFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KernelCenterer,
    OneHotEncoder,
    StandardScaler,
    TargetEncoder,
)
from sklearn.random_projection import GaussianRandomProjection
from sklearn.svm import SVR
from sklearn.tree import ExtraTreeRegressor

from dcv.core.splits import Splits
from dcv.fitting.job import Outputs
from tests.shortcuts.sharing_harness import Case, classification, counting, regression

X, y = regression()
EVERY_RESPONSE = Outputs(responses=True, scores=True, train_scores=True, new=True)


class Step(TransformerMixin, BaseEstimator):
    def __init__(self, on_fit=None, on_transform=None):
        self.on_fit = on_fit
        self.on_transform = on_transform

    def fit(self, X, y=None):
        self.found_ = self.on_fit and self.on_fit(X, y)
        return self

    def transform(self, X):
        return self.on_transform(X) if self.on_transform else X


class Vandal(RegressorMixin, BaseEstimator):
    """Writes to everything that it is given."""

    def fit(self, X, y):
        self.level_ = sum(np.sum(row) for row in X) + y.sum()
        self.predict(X)
        y += 100
        return self

    def predict(self, X):
        for row in X:
            row[0] += 100
        return np.array([row[0] for row in X]) + self.level_


def behind(*prefix, finals=None):
    finals = finals or [LinearRegression(), Lasso(0.1), ExtraTreeRegressor()]
    return [make_pipeline(*prefix, final) for final in finals]


def fits_of(kind, case, method="fit"):
    case.checked()
    with counting(kind, method) as counter:
        case.shared()
    return counter["calls"]


def test_a_prefix_is_fitted_once_per_split_and_transforms_each_set_of_rows_once():
    case = Case(behind(Step()), X, y, EVERY_RESPONSE, X_new=X[:4])
    assert fits_of(Step, case) == 3
    assert fits_of(Step, case, "transform") == 3 * 4
    assert case.shared().notes == {"shared pipeline steps"}


def test_prefixes_are_shared_as_far_as_they_agree():
    models = [
        *behind(Step(), "passthrough", GaussianRandomProjection(2)),
        *behind(Step(), "passthrough", GaussianRandomProjection(3)),
        Pipeline([("renamed", Step()), ("last", Lasso())]),
    ]
    case = Case(models, X, y)
    assert fits_of(Step, case) == 3
    assert fits_of(GaussianRandomProjection, case) == 2 * 3


def test_training_rows_are_cross_fitted_by_fit_transform():
    models = behind(TargetEncoder(target_type="continuous", cv=KFold(4, shuffle=True)))
    case = Case(models, np.round(X), y, EVERY_RESPONSE, X_new=np.round(X[:4]))
    assert fits_of(TargetEncoder, case, "fit_transform") == 3


@pytest.mark.parametrize("container", [None, np.ndarray.tolist])
def test_a_step_that_writes_to_its_input_harms_no_other(container):
    models = behind(Step(on_transform=container), finals=[Vandal(), Vandal(), Vandal()])
    assert fits_of(Step, Case(models, X, y, EVERY_RESPONSE, X_new=X[:4])) == 3


def test_what_a_step_writes_to_y_reaches_its_own_later_steps_only():
    doubling = Step(on_fit=lambda X, y: np.multiply(y, 2, out=y))
    case = Case([*behind(Step(), doubling), *behind(Step())], X, y)
    assert fits_of(Step, case) == 2 * 3


@pytest.mark.slow
def test_data_frames_text_kernels_and_no_target():
    frame = pd.DataFrame({"size": X[:, 0], "kind": np.resize(list("abc"), len(X))})
    columns = make_column_transformer((OneHotEncoder(sparse_output=False), ["kind"]))
    with config_context(transform_output="pandas"):
        assert fits_of(OneHotEncoder, Case(behind(columns), frame, y)) == 3
    text = [f"word{i % 7} word{i % 5}" for i in range(len(y))]
    assert fits_of(TfidfVectorizer, Case(behind(TfidfVectorizer()), text, y), "fit_transform") == 3
    machines = behind(KernelCenterer(), finals=[SVR(kernel="precomputed", C=C) for C in (1, 2)])
    assert fits_of(KernelCenterer, Case(machines, X @ X.T, y)) == 3
    clusterers = behind(Step(), finals=[KMeans(2), KMeans(3)])
    assert fits_of(Step, Case(clusterers, X, None, Outputs(scores=True))) == 3


def test_fit_parameters_reach_their_step_and_part_prefixes_that_get_different_ones():
    weights, others = np.arange(1.0, 61), np.arange(60.0, 0, -1)
    models = [Pipeline([("scale", StandardScaler()), ("last", Lasso(0.1))])] * 4
    params = [
        {"scale__sample_weight": weights, "last__sample_weight": weights},
        {"scale__sample_weight": weights, "last__sample_weight": others},
        {"scale__sample_weight": others},
        None,
    ]
    assert fits_of(StandardScaler, Case(models, X, y, params=params)) == 3 * 3


def test_routed_fit_parameters_keep_pipelines_whole():
    with config_context(enable_metadata_routing=True):
        finals = [Lasso(alpha).set_fit_request(sample_weight=True) for alpha in (0.1, 0.2)]
        models = behind(Step(), finals=finals)
        routed = Case(models, X, y, params={"sample_weight": np.arange(60.0)})
        assert fits_of(Step, routed) == 2 * 3
        assert not routed.shared().failures
        assert fits_of(Step, Case(models, X, y)) == 3


class Halving(Pipeline):
    def fit(self, X, y):
        return super().fit(X, y / 2)


@pytest.mark.parametrize(
    "build",
    [
        Halving,
        lambda steps: Pipeline(steps, verbose=True),
        lambda steps: Pipeline(steps, memory="cache"),
        lambda steps: Pipeline(steps, transform_input=["sample_weight"]),
        lambda steps: Pipeline([("same", step) for _, step in steps]),
        lambda steps: Pipeline([("bad__" + name, step) for name, step in steps]),
        lambda steps: Pipeline([("predictor", Lasso()), *steps]),
    ],
)
def test_only_plain_and_valid_pipelines_are_taken_apart(build, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models = [build([("step", Step()), ("last", Lasso(alpha))]) for alpha in (0.1, 0.2)]
    assert Case(models, X, y).checked().notes == {""}


def test_a_parameter_for_no_step_fails_as_in_scikit_learn():
    run = Case(behind(Step()), X, y, params={"sample_weight": np.ones(60)}).checked()
    assert len(run.failures) == 9


def _fail(*_):
    raise ValueError("no good")


def _fail_on_test_rows(X):
    return X if len(X) == 40 else _fail()


@pytest.mark.parametrize(
    ("step", "in_fit"),
    [(Step(_fail), True), (Step(None, _fail), True), (Step(None, _fail_on_test_rows), False)],
)
def test_a_failure_in_a_prefix_is_a_failure_of_each_model_behind_it(step, in_fit):
    run = Case([*behind(Step(), step), *behind(Step())], X, y).checked()
    assert run.failures == [
        (model, split, "error", in_fit, "ValueError: no good")
        for model in range(3)
        for split in range(3)
    ]


def test_a_failing_final_step_fails_alone():
    run = Case(behind(Step(), finals=[Lasso(-1), Lasso()]), X, y).checked()
    assert {failure[0] for failure in run.failures} == {0}


@pytest.mark.parametrize("action", ["always", "error"])
def test_warnings_of_a_prefix_survive(action):
    models = behind(Step(lambda X, y: warnings.warn("look out", stacklevel=1)))
    with warnings.catch_warnings(action=action):
        run = Case(models, X, y).checked()
    assert (len(run.warnings), len(run.failures)) == ((1, 0) if action == "always" else (0, 9))


@pytest.mark.parametrize("labels", [np.array(["c", "a", "b"]), np.arange(3)])
@pytest.mark.parametrize("outputs", [Outputs(responses=True), Outputs(extracts=True)])
def test_xgboost_and_its_prefix_see_label_codes(labels, outputs):
    xgboost = pytest.importorskip("xgboost")
    y = labels[[0] * 10 + [1, 2] * 25]  # the first training fold lacks a class
    shift = Step(lambda X, y: [*y[:1]])
    boosters = [xgboost.XGBClassifier(n_estimators=n, n_jobs=1) for n in (2, 3)]
    models = behind(shift, SelectKBest(k=2), finals=[*boosters, LogisticRegression()])

    def extract(fitted, X, y):
        return {"first label": fitted[0].found_, "predicted": fitted.predict(X)}

    case = Case(models, X, y, outputs, extract=extract)
    assert fits_of(Step, case) == (2 * 3 if labels.dtype.kind == "U" else 3 + 2)
    assert not case.shared().failures


def test_scorers_and_extracts_get_whole_models_of_their_own():
    def extract(fitted, X, y):
        fitted[0].mean_ += 1
        return {"mean": fitted[0].mean_, "names": list(fitted.named_steps)}

    outputs = Outputs(scores=True, train_scores=True, extracts=True)
    scoring = {"own": lambda fitted, X, y: fitted.score(X, y)}
    case = Case(behind(StandardScaler()), X, y, outputs, scoring=scoring, extract=extract)
    assert fits_of(StandardScaler, case) == 3
    assert not case.shared().failures


def test_a_refit_returns_whole_fitted_pipelines():
    X, y = classification()
    finals = [LogisticRegression(C=C) for C in (1, 0.1)]
    models = behind(GaussianRandomProjection(3), None, finals=finals)
    case = Case(models, X, y, Outputs(fitted=True), cv=Splits.refit(60))
    assert fits_of(GaussianRandomProjection, case) == 1
    for ours, theirs in zip(case.shared().outcomes, case.separate().outcomes, strict=True):
        [ours], [theirs] = ours.fitted, theirs.fitted
        assert repr(ours) == repr(theirs)
        np.testing.assert_array_equal(ours.predict_proba(X), theirs.predict_proba(X))


def test_what_cannot_be_copied_is_made_again_for_each_model():
    locked = behind(Step(lambda X, y: threading.Lock()))
    assert not Case(locked, X, y, Outputs(fitted=True)).checked().failures
    gather = FunctionTransformer(lambda rows: np.array(list(rows)))
    lazy = behind(Step(None, lambda X: (row for row in X)), gather)
    assert not Case(lazy, X, y).checked().failures


def test_only_one_branch_is_in_memory_at_a_time():
    alive, most = weakref.WeakSet(), []

    class Branch(Step):
        def fit(self, X, y):
            alive.add(self)
            most.append(len(alive))
            return self

    branches = [Branch(on_fit=number) for number in range(5)]
    run = Case([m for branch in branches for m in behind(Step(), branch)], X, y).shared()
    assert not run.failures
    assert most == [1] * 5 * 3


def test_the_seconds_of_a_prefix_are_divided_among_its_models():
    case = Case(behind(Step(lambda X, y: time.sleep(0.1))), X, y)
    started = time.perf_counter()
    seconds = np.array([outcome.fit_seconds for outcome in case.shared().outcomes])
    assert (seconds >= 0.1 / 3).all()
    assert seconds.sum() <= time.perf_counter() - started
