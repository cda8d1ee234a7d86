"""A grid over a path's parameters takes one fit per split, and one more as a check."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import Lasso, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import dcv
from dcv.core.notes import Code
from dcv.fitting.job import Outputs
from dcv.shortcuts.base import Path, PathSolver
from dcv.shortcuts.models.neighbors.path import Neighbors
from dcv.shortcuts.registry import find
from tests.shortcuts.sharing_harness import WITH_PATHS, Case, classification, counting, regression

X, y = regression()
EVERY_RESPONSE = Outputs(responses=True, scores=True, train_scores=True, new=True)
VALUES = [3, 1, 4, 2, 5]
# An SVM is fitted for every candidate, on a shared kernel matrix, and a tree has no largest value.
ONE_FIT = [k for k in WITH_PATHS if k.__module__.split(".")[1] not in ("svm", "tree")]


def parameter_of(kind):
    return find(Path, PCA(1) if kind is PCA else kind()).parameters[0]


def grid(estimator, values=VALUES):
    parameter = parameter_of(type(estimator))
    return [clone(estimator).set_params(**{parameter: value}) for value in values]


def fits_of(kind, case):
    case.checked()
    with counting(kind, "fit_transform" if kind is PCA else "fit") as counter:
        case.shared()
    return counter["calls"]


@pytest.mark.parametrize("has_prefix", [False, True])
@pytest.mark.parametrize("kind", [kind for kind in ONE_FIT if kind is not PCA])
def test_a_grid_takes_one_fit_per_split(kind, has_prefix):
    X, y = classification() if is_classifier(kind()) else regression()
    models = [make_pipeline(StandardScaler(), m) if has_prefix else m for m in grid(kind())]
    case = Case(models, X, y, EVERY_RESPONSE, X_new=X[:4] + 0.1)
    assert fits_of(kind, case) == 3 + 1
    run = case.shared()
    assert run.n_derived == 3 * (4 + find(Path, kind()).solver.checks_rows)
    assert f"shared fit across {parameter_of(kind)}" in run.notes.pop()


@pytest.mark.parametrize("solver", ["auto", "full", "covariance_eigh"])
@pytest.mark.slow
def test_pca_components_and_the_penalties_behind_them_are_both_shared(solver):
    reducers = grid(PCA(svd_solver=solver))
    models = [make_pipeline(pca, ridge) for pca in reducers for ridge in grid(Ridge())]
    case = Case(models, X, y, EVERY_RESPONSE, X_new=X[:4])
    assert fits_of(PCA, case) == 3 + 1
    assert fits_of(Ridge, case) == 5 * (3 + 1)


@pytest.mark.parametrize("output", ["default", "pandas"])
@pytest.mark.parametrize("solver", ["full", "covariance_eigh"])
def test_trees_behind_pca_predict_the_very_same_numbers(solver, output):
    reducers = grid(PCA(svd_solver=solver, whiten=True).set_output(transform=output))
    case = Case([make_pipeline(pca, DecisionTreeRegressor()) for pca in reducers], np.round(X), y)
    assert fits_of(PCA, case) == 3 + 1


def test_pca_members_for_which_auto_is_randomized_are_fitted():
    models = [make_pipeline(pca, Lasso()) for pca in grid(PCA(), [2, 3, 36, 38, 40])]
    assert fits_of(PCA, Case(models, *regression(60, 501))) == 3 * (2 + 1) + 1


def test_each_setting_of_the_other_parameters_is_a_grid_of_its_own():
    models = [*grid(Ridge()), *grid(Ridge(fit_intercept=False))]
    assert fits_of(Ridge, Case(models, X, y)) == 2 * (3 + 1)


@pytest.mark.parametrize("alphas", [VALUES, np.logspace(-1, 3, 12)])
def test_weighted_and_wide_ridge_is_shared(alphas):
    X, y = classification(30, 50)
    models = grid(RidgeClassifier(class_weight="balanced"), alphas)
    case = Case(models, X, y, params={"sample_weight": np.arange(30.0)})
    assert fits_of(RidgeClassifier, case) == 3 + 1


class MyRidge(Ridge):
    pass


@pytest.mark.parametrize(
    "models",
    [
        [MyRidge(alpha) for alpha in VALUES],
        grid(Ridge(solver="lsqr")),
        grid(Ridge(), [np.array([1.0]), np.array([2.0])]),
        grid(GradientBoostingRegressor(n_iter_no_change=2)),
        grid(RandomForestRegressor(oob_score=True)),
        [make_pipeline(pca, Lasso()) for pca in grid(PCA(svd_solver="randomized"))],
    ],
)
def test_what_is_not_understood_is_fitted_separately(models):
    assert Case(models, X, y).checked().notes == {""}


def test_invalid_members_fail_alone():
    run = Case(grid(PLSRegression(), [0, 1, 2, 3, 6]), X, y).checked()
    assert {failure[0] for failure in run.failures} == {0, 4}
    assert run.n_derived == 2 * 3


def test_ill_conditioned_members_are_fitted():
    collinear = np.column_stack([X, X[:, 0]])
    assert Case(grid(Ridge(), [1e-9, 1, 2]), collinear, y).checked().n_derived == 3
    exhausted = grid(PLSRegression(), [4, 5, 6, 7])
    run = Case(exhausted, np.column_stack([collinear, X[:, 1]]), y).checked()
    assert run.n_derived == 2 * 3


def neighbour_grid(kind, sizes=VALUES):
    return [kind(size, weights=weights) for size in sizes for weights in ("uniform", "distance")]


@pytest.mark.parametrize("kind", [KNeighborsClassifier, KNeighborsRegressor])
@pytest.mark.parametrize(
    ("sizes", "varied"), [(VALUES, "n_neighbors and weights"), ([3], "weights")]
)
def test_neighbours_and_their_weights_take_one_fit_per_split(kind, sizes, varied):
    X, y = classification() if is_classifier(kind()) else regression()
    models = [make_pipeline(StandardScaler(), each) for each in neighbour_grid(kind, sizes)]
    case = Case(models, X, y, EVERY_RESPONSE, X_new=X[:4] + 0.1)
    assert fits_of(kind, case) == 3 + 1
    run = case.shared()
    assert run.n_derived == 3 * len(models)
    assert run.notes == {f"shared pipeline steps; shared fit across {varied}"}


@pytest.mark.parametrize("kind", [KNeighborsClassifier, KNeighborsRegressor])
@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_array])
def test_neighbours_and_their_weights_equal_refits_among_duplicates(kind, form):
    X, y = classification() if is_classifier(kind()) else regression()
    X[-3:], y[-3:] = X[:3], y[:3]
    assert Case(neighbour_grid(kind), form(X), y).checked().n_derived > 3 * 2


def test_a_search_over_neighbours_and_weights_equals_that_of_scikit_learn():
    arguments = KNeighborsRegressor(), {"n_neighbors": VALUES, "weights": ["distance", "uniform"]}
    with counting(KNeighborsRegressor) as counter:
        ours = dcv.GridSearchCV(*arguments, refit=False, n_jobs=1).fit(X, y).cv_results_
    theirs = GridSearchCV(*arguments, refit=False).fit(X, y).cv_results_
    np.testing.assert_allclose(ours["mean_test_score"], theirs["mean_test_score"], rtol=1e-10)
    assert counter["calls"] == 5 + 1  # and one to check both parameters


def test_the_audit_checks_each_parameter_of_a_path(monkeypatch):
    """Only the unweighted votes are wrong, and neither the first nor the fitted one has those."""
    responses = Neighbors.responses

    def wrong(self, X, methods):
        for (_, weights), own in zip(
            self.grid.candidates, responses(self, X, methods), strict=True
        ):
            yield {"predict": own["predict"] + (weights == "uniform")}

    monkeypatch.setattr(Neighbors, "responses", wrong)
    case = Case(neighbour_grid(KNeighborsRegressor)[::-1], X, y)
    run = case.checked()
    assert [message.reason.code for message in run.messages] == [Code.FAILED_AUDIT]
    assert run.n_derived == 0


@pytest.mark.parametrize(("wanted", "n_fitted"), [([], 1), ([0, 2], 2)])
def test_a_solver_chooses_its_real_fits(wanted, n_fitted, monkeypatch):
    def start(self, grid):
        PathSolver.__init__(self, grid)
        self._model = KNeighborsRegressor(max(VALUES)).fit(grid.X, grid.y)
        self._classes, self._targets = None, grid.y
        for at in wanted:
            grid.fit(at)

    monkeypatch.setattr(Neighbors, "__init__", start)
    monkeypatch.setattr(Neighbors, "checks_rows", False)
    assert Case(grid(KNeighborsRegressor()), X, y).checked().n_derived == 3 * (5 - n_fitted)


@pytest.mark.slow
def test_scorers_find_the_response_that_they_prefer():
    scoring = ["roc_auc", "neg_log_loss", "f1"]
    X, y = classification(classes=2)
    for kind in (kind for kind in ONE_FIT if is_classifier(kind())):
        outputs = Outputs(scores=True, train_scores=True)
        case = Case(grid(kind()), X, (y == "ant").astype(int), outputs, scoring=scoring)
        assert case.checked().n_derived >= 3 * 4


def test_a_grid_steps_aside_with_a_note_when_models_are_needed():
    models = [make_pipeline(StandardScaler(), ridge) for ridge in grid(Ridge())]
    case = Case(models, X, y, Outputs(fitted=True))
    assert (fits_of(StandardScaler, case), fits_of(Ridge, case)) == (3, 3 * 5)
    assert case.shared().notes == {
        "shared pipeline steps; no shared fit across alpha: it cannot serve fitted models"
    }


def _seeded_by_size(fit):
    def changed(self, X, y):
        self.random_state += self.n_estimators
        return fit(self, X, y)

    return changed


def _penalised_twice(fit):
    def changed(self, X, y):
        self.alpha *= 2
        return fit(self, X, y)

    return changed


@pytest.mark.parametrize(
    ("kind", "change"), [(RandomForestRegressor, _seeded_by_size), (Ridge, _penalised_twice)]
)
def test_a_change_in_scikit_learn_is_noticed_and_the_grid_fitted_separately(
    kind, change, monkeypatch
):
    monkeypatch.setattr(kind, "fit", change(kind.fit))
    case = Case(grid(kind()), X, y)
    shared, separate = case.shared(), case.separate()
    [message] = shared.messages
    assert message.reason.code is Code.FAILED_AUDIT
    for model in range(len(VALUES)):
        [ours], [theirs] = shared.of(model), separate.of(model)
        np.testing.assert_array_equal(ours.responses["predict"], theirs.responses["predict"])
