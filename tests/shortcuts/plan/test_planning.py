"""When a shortcut is taken, when it steps aside, and what ``result.work`` says of it."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneGroupOut, LeaveOneOut, ShuffleSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import Normalizer, PolynomialFeatures, PowerTransformer, StandardScaler
from sklearn.svm import SVC

import dcv
from dcv.core import parts
from dcv.shortcuts.plan import work_notes
from tests.learners import refit_loop


def loo(models, X, y, **options):
    return dcv.evaluate(models, X, y, **{"cv": "loo", "n_jobs": 1, **options})


def work_of(result):
    (row,) = result.work[["fitted", "shortcut", "note"]].itertuples(index=False, name=None)
    return row


@pytest.mark.parametrize(
    ("model", "note"),
    [
        (LinearRegression(), "downdated least squares"),
        (make_pipeline(PolynomialFeatures(), StandardScaler(), Ridge()), "downdated least squares"),
        (RidgeClassifier(), "downdated least squares"),
        (KernelRidge(kernel="rbf"), "downdated kernel inverse"),
        (make_pipeline(StandardScaler(), KNeighborsClassifier()), "one neighbour search"),
        (KNeighborsRegressor(weights="distance"), "one neighbour search"),
        (GaussianNB(), "downdated class moments"),
        (LinearDiscriminantAnalysis(), "downdated class scatter"),
        (DummyClassifier(), "downdated target statistics"),
        (DummyRegressor(), "downdated target statistics"),
    ],
    ids=str,
)
@pytest.mark.slow
def test_ordinary_leave_one_out_needs_only_the_audits_fits(model, note, X, y_binary, fits):
    frame = pd.DataFrame(X, columns=list("abc"))
    loo(model, frame, y_binary)  # a family may probe scikit-learn with a fit, once per process
    made = fits(type(model[-1] if isinstance(model, Pipeline) else model))
    result = loo(model, frame, y_binary)
    assert work_of(result) == (0, 60, note)
    assert made in ([59] * 2, [59] * 3)
    assert_allclose(result.oof(), refit_loop(model, frame, y_binary, LeaveOneOut().split(X)))


@pytest.mark.parametrize("cv", [KFold(20), ShuffleSplit(30, random_state=0), LeaveOneGroupOut()])
def test_other_splits_take_it_too(cv, X, y_real):
    model = make_pipeline(StandardScaler(), Ridge())
    groups = np.arange(60) % 25 if isinstance(cv, LeaveOneGroupOut) else None
    result = loo(model, X, y_real, cv=cv, groups=groups)
    assert work_of(result)[0] == 0
    expected = refit_loop(model, X, y_real, cv.split(X, groups=groups))
    assert_allclose(result.predictions()["prediction"], expected)


class ShiftedRidge(Ridge):
    def predict(self, X):
        return super().predict(X) + 1


class ShiftedPipeline(Pipeline):
    def predict(self, X):
        return super().predict(X) + 1


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (ShiftedRidge(), "none is known for ShiftedRidge"),
        (ShiftedPipeline([("ridge", Ridge())]), "ShiftedPipeline"),
        (Ridge(solver="lsqr"), "Ridge(solver='lsqr') is not covered"),
        (Ridge(positive=True), "Ridge(positive=True) is not covered"),
        (KNeighborsRegressor(metric="canberra"), "KNeighborsRegressor(metric='canberra') is not"),
        (make_pipeline(PowerTransformer(), Ridge()), "the step PowerTransformer is not covered"),
        (make_pipeline(StandardScaler(), Normalizer(), Ridge()), "input of Normalizer"),
        (make_pipeline(StandardScaler(), KernelRidge()), "input of KernelRidge"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_understood_is_refitted(model, reason, X, y_real):
    X, y = X[:20], y_real[:20]
    result = loo(model, X, y)
    fitted, shortcut, note = work_of(result)
    assert (fitted, shortcut) == (20, 0)
    assert note.startswith("no shortcut: ") and reason in note
    assert_allclose(result.oof(), refit_loop(model, X, y, LeaveOneOut().split(X)))


def test_a_parameter_of_a_future_release_means_refit(X, y_real, monkeypatch):
    known = Ridge._get_param_names()
    monkeypatch.setattr(parts, "_PARAMETER_NAMES", {})
    monkeypatch.setattr(Ridge, "_get_param_names", classmethod(lambda _: [*known, "robust"]))
    monkeypatch.setattr(Ridge, "robust", True, raising=False)
    monkeypatch.setattr(Ridge, "__sklearn_clone__", lambda self: Ridge(self.alpha))
    expected = 60, 0, "no shortcut: Ridge(robust=True) is not covered"
    assert work_of(loo(Ridge(), X, y_real)) == expected


@pytest.mark.parametrize(
    ("options", "note"),
    [
        ({"cv": 5}, "no shortcut: too few splits to gain from one"),
        ({"shortcuts": "off"}, ""),
        (
            {"scoring": lambda model, X, y: model.intercept_},
            "no shortcut: it cannot serve a scorer that takes the model",
        ),
    ],
)
def test_a_run_that_cannot_use_one_says_why(options, note, X, y_real):
    assert work_of(loo(Ridge(), X, y_real, **options))[1:] == (0, note)


@pytest.mark.parametrize(
    ("model", "is_bound"),
    [
        (make_pipeline(StandardScaler(), RidgeClassifier()), True),
        (make_pipeline(Nystroem(n_components=5), RidgeClassifier()), False),
        (LogisticRegression(), False),
    ],
)
def test_a_pilots_time_is_an_upper_bound_only_if_the_job_has_a_shortcut(
    model, is_bound, X, y_binary, tmp_path
):
    result = loo(model, X, y_binary, pilot=5, store=tmp_path / "runs")
    for each in (result, pickle.loads(pickle.dumps(result)), dcv.load(tmp_path / "runs")):
        assert each.pilot["upper_bound"].item() is is_bound
        assert each.work["note"].equals(result.work["note"])


def test_ridge_on_sparse_rows_iterates_and_so_waits_for_the_solver_level(X, y_real):
    exact, solver = (
        loo(Ridge(), sparse.csr_array(X), y_real, shortcuts=s) for s in ("exact", "solver")
    )
    assert work_of(exact) == (60, 0, 'no shortcut: shortcuts="solver" has one')
    assert work_of(solver) == (0, 60, "downdated least squares")
    assert_allclose(solver.oof(), refit_loop(Ridge(), X, y_real, LeaveOneOut().split(X)))


@pytest.mark.parametrize("search", [GridSearchCV, dcv.GridSearchCV])
@pytest.mark.slow
def test_a_nested_search_of_ridge_says_what_it_chose(search, X, y_real):
    grid = {"alpha": np.geomspace(0.01, 10, 4)}
    model = search(Ridge(), grid, cv=LeaveOneOut(), scoring="neg_mean_absolute_error")
    ours, plain = (loo(model, X[:10], y_real[:10], shortcuts=level) for level in ("exact", "off"))
    assert work_of(ours)[:2] == (0, 10)
    assert_allclose(ours.oof(), plain.oof())
    pd.testing.assert_frame_equal(ours.chosen(), plain.chosen())


@pytest.mark.parametrize("shape", ["ovr", "ovo"])
@pytest.mark.slow
def test_one_kernel_serves_a_grid_of_svms_on_wide_folds(shape):
    X, y = np.random.default_rng(0).normal(size=(90, 5000)), np.arange(90) % 3
    X[:, :300] += y[:, None] / 2
    models = dcv.grid(SVC(decision_function_shape=shape), {"C": [1, 3, 10, 30, 100, 300]})
    ours, plain = (loo(models, X, y, cv=5, shortcuts=level) for level in ("exact", "off"))
    assert ours.work["shortcut"].sum() >= 15
    for name in models:
        assert_allclose(*(r.oof(name, "decision_function") for r in (ours, plain)), atol=1e-8)


def test_extract_gets_real_fits(X, y_real):
    result = loo(Ridge(), X, y_real, extract=lambda model, X, y: {"intercept": model.intercept_})
    assert work_of(result) == (60, 0, "no shortcut: it cannot serve extract")
    expected = [Ridge().fit(X[rows], y_real[rows]).intercept_ for rows, _ in LeaveOneOut().split(X)]
    assert_allclose(result.extracted()["intercept"], expected)


def test_new_rows_are_predicted_as_the_refits_would(X, y_real):
    result = loo(Ridge(), X, y_real, X_new=2 * X[:4])
    assert work_of(result) == (0, 60, "downdated least squares")
    models = (Ridge().fit(X[rows], y_real[rows]) for rows, _ in LeaveOneOut().split(X))
    assert_allclose(result.new(), np.mean([model.predict(2 * X[:4]) for model in models], axis=0))


def test_only_the_split_in_doubt_is_refitted(X, y_real):
    X = np.column_stack([X, np.arange(60) == 7])
    result = loo(LinearRegression(), X, y_real)
    assert work_of(result) == (1, 59, "downdated least squares")
    assert_allclose(result.oof(), refit_loop(LinearRegression(), X, y_real, LeaveOneOut().split(X)))


@pytest.mark.filterwarnings("ignore:.*failed")
def test_an_invalid_value_fails_as_its_refits_do(X, y_real):
    result = loo([Ridge(max_iter=-1), Ridge()], X[:20], y_real[:20])
    assert result.work[["shortcut", "failed"]].to_numpy().tolist() == [[0, 20], [20, 0]]
    assert result.failures["message"].str.contains("'max_iter' parameter of Ridge").all()


@pytest.mark.slow
def test_models_that_only_print_alike_do_not_share_an_answer(X, y_binary):
    models = [GaussianNB(priors=np.array([p, 1 - p])) for p in (0.5, 0.52, 0.501)]
    with np.printoptions(precision=1):
        result = loo(models, X, y_binary)
    assert result.work["shortcut"].tolist() == [60] * 3
    for name, model in zip(result.models, models, strict=True):
        expected = refit_loop(model, X, y_binary, LeaveOneOut().split(X), "predict_proba")
        assert_allclose(result.oof(name, "predict_proba"), expected)


def test_the_callers_arrays_are_not_written_to(X, y_real):
    X.flags.writeable = y_real.flags.writeable = False
    model = make_pipeline(StandardScaler(copy=False), Ridge(copy_X=False))
    assert work_of(loo(model, X, y_real))[1] == 60


@pytest.mark.slow
def test_logistic_regression_waits_for_the_solver_level(X, y_binary):
    model = make_pipeline(StandardScaler(), LogisticRegression())
    with warnings.catch_warnings(action="error"):  # a short run gets no hint
        exact, solver = (loo(model, X, y_binary, shortcuts=level) for level in ("exact", "solver"))
    assert work_of(exact) == (60, 0, 'no shortcut: shortcuts="solver" has one')
    assert work_of(solver) == (0, 60, "Newton steps from the full fit")
    converged = clone(model).set_params(
        logisticregression__solver="newton-cholesky", logisticregression__tol=1e-12
    )
    expected = refit_loop(converged, X, y_binary, LeaveOneOut().split(X), "predict_proba")
    assert_allclose(solver.oof(method="predict_proba"), expected, atol=1e-8)


@pytest.mark.parametrize(
    ("solver", "level", "n_hints"),
    [("lbfgs", "exact", 1), ("lbfgs", "off", 0), ("lbfgs", "solver", 0)],
)
@pytest.mark.slow
def test_a_long_run_is_told_of_the_solver_level_once(
    solver, level, n_hints, X, y_binary, monkeypatch
):
    monkeypatch.setattr(work_notes, "_SECONDS_TO_JUDGE_BY", 1e-9)
    monkeypatch.setattr(work_notes, "_LONG_RUN_SECONDS", 0)
    models = [LogisticRegression(C=C, solver=solver) for C in (1, 2)]
    with warnings.catch_warnings(record=True, action="always") as caught:
        loo(models, X, y_binary, shortcuts=level)
    assert sum('shortcuts="solver"' in str(warning.message) for warning in caught) == n_hints


@pytest.mark.slow
def test_the_hint_names_the_level_that_a_forest_needs(X, y_real, monkeypatch):
    monkeypatch.setattr(work_notes, "_SECONDS_TO_JUDGE_BY", 1e-9)
    monkeypatch.setattr(work_notes, "_LONG_RUN_SECONDS", 0)
    with pytest.warns(UserWarning, match='shortcuts="all" would save about'):
        loo(RandomForestRegressor(3), X, y_real, shortcuts="solver")
