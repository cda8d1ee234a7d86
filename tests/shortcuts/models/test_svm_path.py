"""SVMs on a shared kernel matrix are libsvm's own models, bit for bit."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_blobs
from sklearn.model_selection import GridSearchCV, ParameterGrid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, NuSVC, NuSVR

import dcv
from dcv.core.notes import Code
from dcv.fitting import memory
from dcv.fitting.job import Outputs
from dcv.shortcuts.base import Fit, Grid
from dcv.shortcuts.models.svm import matrices, path
from dcv.shortcuts.models.svm.matrices import KernelFunction, TrainingKernels
from tests.clusters import CommandLineCluster
from tests.shortcuts.sharing_harness import Case, classification, regression

pytestmark = pytest.mark.skipif(
    not all(
        matrices.matches_libsvm(kernel, True, width)
        for kernel in ("rbf", "poly", "sigmoid")
        for width in (5, None)
    ),
    reason="this build of libsvm rounds in its own way, so its grids are fitted separately",
)

X, y = classification(120)
EVERYTHING = Outputs(responses=True, scores=True, train_scores=True, new=True)
KERNELS = [
    {"kernel": ["rbf"], "gamma": ["scale", 0.03, 50.0]},
    {"kernel": ["linear"]},
    {"kernel": ["poly"], "gamma": ["auto"], "degree": [2, 5], "coef0": [0.5]},
    {"kernel": ["sigmoid"], "gamma": [0.05], "coef0": [-0.2]},
]


def models(estimator, kernels=({"gamma": ["scale", 0.03]},)):
    name, values = "C", [0.1, 0.3, 1, 3]
    if isinstance(estimator, NuSVC):
        name, values = "nu", [0.4, 0.5, 0.6, 0.7]
    points = ParameterGrid([{**kernel, name: values} for kernel in kernels])
    return [clone(estimator).set_params(**point) for point in points]


def identical(case):
    """Return the shared run, whose every number is that of a separate fit."""
    shared, separate = case.shared(), case.separate()
    case.assert_equal(shared, separate)
    assert not shared.messages
    found = case._values(shared)
    for key, expected in case._values(separate).items():
        np.testing.assert_array_equal(found[key], expected, err_msg=str(key))
    return shared


def unsorted(X):
    X = sparse.csr_array(np.where(np.abs(X) < 0.5, 0, X)[:, ::-1])
    return sparse.csr_array((X.data, X.shape[1] - 1 - X.indices, X.indptr), X.shape)


FORMS = {
    "dense": np.asarray,
    "float32": np.float32,
    "sparse": unsorted,
    "very sparse": lambda X: unsorted(np.pad(X, [(0, 0), (0, 300)])),
    "duplicates": lambda X: np.tile(X[:40], (3, 1)),
    "integers": lambda X: pd.DataFrame(np.round(X).astype(int)).add_prefix("x"),
    "wide": lambda X: np.asfortranarray(np.sin(X @ np.arange(5 * 37).reshape(5, 37))),
}


@pytest.mark.parametrize(
    ("kind", "form"),
    [
        (SVC, "duplicates"),
        *(
            pytest.param(kind, form, marks=pytest.mark.slow)
            for kind, forms in {
                SVC: ["float32", "sparse", "wide"],
                SVR: ["very sparse", "integers"],
            }.items()
            for form in forms
        ),
        *(pytest.param(kind, "dense", marks=pytest.mark.slow) for kind in (NuSVC, NuSVR)),
    ],
)
@pytest.mark.slow
def test_every_kernel_gives_the_numbers_of_separate_fits(kind, form):
    target = y if is_classifier(kind()) else regression(120)[1]
    candidates = models(kind(), KERNELS)
    run = identical(Case(candidates, FORMS[form](X), target, cv=2))
    assert run.n_derived >= 2 * (len(candidates) - 6)  # a sigmoid's matrix may not pay


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"class_weight": "balanced", "break_ties": True},
        {"class_weight": {"ant": 3}, "shrinking": False, "tol": 0.1},
        {"decision_function_shape": "ovo"},
        {"max_iter": 5},
    ],
    ids=str,
)
def test_options_weights_and_every_set_of_rows(options):
    weights = {"svc__sample_weight": np.linspace(0.1, 3, len(y))}
    pipelines = [make_pipeline(StandardScaler(), each) for each in models(SVC(**options))]
    case = Case(pipelines, X, y, EVERYTHING, cv=2, params=weights, X_new=np.tile(X, (3, 1)) + 0.1)
    assert identical(case).n_derived >= 2 * 6


@pytest.mark.parametrize("seed", [None, pytest.param(3, marks=pytest.mark.slow)])
def test_probabilities_are_calibrated_on_the_same_inner_splits(seed):
    case = Case(models(SVC(probability=True, random_state=seed)), X, y, cv=2)
    run = case.checked()
    assert "predict_proba" in run.outcomes[0].responses
    assert run.n_derived >= 2 * 6


def test_decision_values_that_only_rounding_keeps_from_zero():
    """Far from all training rows the kernel underflows, and even classes leave no intercept."""
    candidates = models(SVC(), [{"gamma": [30.0, 3000.0]}])
    run = identical(Case(candidates, X, np.arange(len(X)) % 2, cv=2))
    assert run.n_derived >= 2 * 6
    assert min(np.abs(o.responses["decision_function"]).min() for o in run.outcomes) < 1e-30


@pytest.mark.slow
def test_what_a_matrix_cannot_serve_is_fitted_separately():
    candidates, weights = models(SVC()), {"sample_weight": np.arange(len(y)) % 4}
    assert identical(Case(candidates, X, y, cv=2, params=weights)).n_derived == 0
    gap = X.copy()
    gap[0, 0] = np.nan
    assert len(Case(candidates, gap, y, cv=2).checked().failures) == 2 * len(candidates)
    twice = sparse.csr_array(
        (X.ravel(), np.tile([0, 0, 1, 2, 3], len(X)), np.arange(0, X.size + 1, 5))
    )
    Case(candidates, twice, y, cv=2).checked()


def test_an_infeasible_nu_fails_alone():
    candidates = [NuSVC(nu=nu) for nu in (0.2, 0.3, 0.35, 0.4, 0.45, 0.5, 0.99)]
    run = identical(Case(candidates, X, np.arange(len(X)) % 3 == 0, cv=2))
    assert {failure[0] for failure in run.failures} == {6}
    assert run.n_derived >= 2 * 4


def test_few_support_vectors_do_not_pay_for_a_matrix():
    X, y = make_blobs(400, centers=[[0, 0], [9, 9]], random_state=0)
    assert Case([SVC(C=C) for C in (1, 2, 4, 8)], X, y, cv=2).shared().n_derived == 0


def test_a_kernel_that_is_not_that_of_libsvm_is_noticed(monkeypatch):
    exact = KernelFunction.__call__
    monkeypatch.setattr(KernelFunction, "__call__", lambda *given: exact(*given) * (1 + 1e-15))
    assert not matrices.matches_libsvm.__wrapped__("rbf", False, 5)
    monkeypatch.setattr(KernelFunction, "__call__", lambda *given: exact(*given) ** 1.1)
    monkeypatch.setattr(path, "matches_libsvm", lambda *_: True)
    run = Case(models(SVC()), X, y, cv=2).checked()
    assert [message.reason.code for message in run.messages] == [Code.FAILED_AUDIT]
    assert run.n_derived == 0


def test_past_the_bound_on_memory_each_candidate_is_fitted(monkeypatch):
    monkeypatch.setattr(memory, "_MOST_BYTES", TrainingKernels.n_bytes(60))
    assert Case(models(SVC()), X, y, cv=2).shared().n_derived > 0
    assert Case(models(SVC()), X, y, cv=3).shared().n_derived == 0


@pytest.mark.slow
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_solver_keeps_within_the_memory_that_it_states(form):
    X, y = classification(1500)
    X, candidates = form(X), models(SVC(tol=0.5), [KERNELS[1], {"gamma": [0.1, 1]}])
    settings = [path.PATHS[0].setting(each) for each in candidates]
    fit = Fit(SVC(tol=0.5).fit(X, y), None, y)
    grid = Grid(candidates[0], settings, X, y, None, lambda at: fit, candidates.__getitem__)
    tracemalloc.start()
    try:
        found = list(path.SharedKernels(grid).responses(X, ["predict"]))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sum(map(bool, found)) == len(candidates) - 1
    assert 0.7 < peak / TrainingKernels.n_bytes(1500) < 1


@pytest.mark.slow
def test_the_threads_of_a_worker_divide_its_memory(tmp_path):
    with CommandLineCluster(tmp_path) as cluster:
        cluster.add_worker("--memory-limit", "1GB", "--no-nanny", threads=8)
        options = {"client": cluster.address, "extract": lambda *_: {"spare": memory.spare_bytes()}}
        result = dcv.evaluate(SVC(), X, y, cv=2, **options)
    assert result.extracted()["spare"].between(1e9 / 8 / 5, 1e9 / 8 / 4).all()


@pytest.mark.slow
def test_a_search_equals_that_of_scikit_learn():
    X, y = classification(150, classes=2)
    X = np.round(X)  # equal rows have equal decision values, which matters to a ranking
    grid = {"C": [0.1, 1, 10], "gamma": ["scale", 20], "kernel": ["rbf", "linear"]}
    options = {"scoring": ["accuracy", "roc_auc"], "refit": False, "cv": 3}
    ours = dcv.GridSearchCV(SVC(), grid, **options, n_jobs=1).fit(X, y).cv_results_
    theirs = GridSearchCV(SVC(), grid, **options).fit(X, y).cv_results_
    for name in ("mean_test_accuracy", "mean_test_roc_auc"):
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-12)
