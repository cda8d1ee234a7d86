"""A model on some of the columns must equal that model on a table of only those columns."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LinearRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

from dcv.core.dataset import Dataset
from dcv.core.model import Model, task_of
from dcv.core.options import RunOptions
from dcv.core.outcome import Origin
from dcv.core.rows import take_columns
from dcv.engine.preparing import prepare
from dcv.engine.run import Round, Run
from dcv.fitting.job import Outputs
from tests.learners import refit_loop

SUBSETS = [[0], [2, 1], [0, 2]]
TREE = DecisionTreeRegressor(max_depth=2, random_state=0)


def records_of(estimator, X, y, cv, subsets=SUBSETS, **options):
    """Return the records of the estimator on each subset, after checking them against refits."""
    options = RunOptions(**({"n_jobs": 1} if "client" not in options else {}) | options)
    models = list(map(Model("m", estimator).on_columns, subsets))
    setup = prepare(Dataset.of(X, y, task_of(estimator)), models, cv, options)
    round = Round(models, setup.splits, Outputs(responses=True))
    with Run(setup.workload, options) as run:
        run.complete(round)
    for columns, record in zip(subsets, round.records, strict=True):
        expected = refit_loop(estimator, take_columns(X, np.array(columns)), y, cv.split(X))
        np.testing.assert_allclose(record.responses["predict"], expected, atol=1e-9, strict=True)
    return round.records


def test_columns_are_taken_wherever_the_fits_run(X, y_real, place):
    records_of(TREE, X, y_real, KFold(2), **place)


@pytest.mark.parametrize("container", [pd.DataFrame, sparse.csr_array])
def test_a_first_step_is_not_shared_between_subsets(X, y_real, container):
    model = make_pipeline(StandardScaler(with_mean=False), TREE)
    records_of(model, container(X), y_real, KFold(2))


def test_a_nested_search_sees_only_its_columns(X, y_real, no_small_jobs):
    search = GridSearchCV(TREE, {"max_depth": [1, 3]}, cv=2)
    records_of(search, X, y_real, KFold(2), n_jobs=2)


@pytest.mark.slow
def test_a_family_answers_for_a_subset(X, y_real):
    for record in records_of(Ridge(), X, y_real, LeaveOneOut()):
        assert (record.origins == Origin.SHORTCUT).any()


@pytest.mark.parametrize(
    ("estimator", "target", "copies", "origin"),
    [
        (make_pipeline(StandardScaler(), Ridge()), lambda y: y, 0, Origin.SHORTCUT),
        (LinearRegression(), lambda y: y[:, None], 0, Origin.SHORTCUT),
        (Ridge(), lambda y: y[:, None], 0, Origin.SHORTCUT),
        (RidgeClassifier(), lambda y: 3 + 4 * (y > 0), 0, Origin.SHORTCUT),
        (LinearRegression(), lambda y: y, 1, Origin.FITTED),
    ],
)
def test_one_gram_matrix_drops_each_column(X, y_real, estimator, target, copies, origin):
    frame = pd.DataFrame(np.c_[X, X**2, X[:, :copies]])
    subsets = [np.delete(frame.columns, at) for at in frame.columns]
    for record in records_of(estimator, frame, target(y_real), KFold(2), subsets):
        assert (record.origins == origin).all()


def test_the_store_tells_subsets_apart(X, y_real, tmp_path):
    records_of(TREE, X, y_real, KFold(2), store=tmp_path / "runs.dcv")
    for record in records_of(TREE, X, y_real, KFold(2), store=tmp_path / "runs.dcv"):
        assert (record.origins == Origin.RESTORED).all()


def test_a_precomputed_kernel_has_no_columns_to_select():
    with pytest.raises(ValueError, match="precomputed kernel"):
        Model("svr", SVR(kernel="precomputed")).on_columns([0])
