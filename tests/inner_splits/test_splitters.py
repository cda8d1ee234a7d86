"""Models that split their training rows again get the groups of those rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import clone, config_context
from sklearn import linear_model as lm
from sklearn import model_selection as ms
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import StackingRegressor, VotingRegressor
from sklearn.feature_selection import RFECV, SelectFromModel, SequentialFeatureSelector
from sklearn.multioutput import RegressorChain
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dcv
from tests.versions import has_scikit_learn

GROUPS = np.arange(60) % 6
ALPHAS = [0.01, 0.1, 0.3, 1]


def lasso(cv):
    return lm.LassoCV(alphas=ALPHAS, cv=cv)


HAVE_A_CV = {
    "lasso": lasso,
    "ridge": lambda cv: lm.RidgeCV(ALPHAS, cv=cv),
    "lars": lambda cv: lm.LarsCV(cv=cv),
    "search": lambda cv: ms.GridSearchCV(lm.Lasso(), {"alpha": ALPHAS[::3]}, cv=cv),
    "calibrated": lambda cv: CalibratedClassifierCV(lm.RidgeClassifier(), cv=cv),
    "stack": lambda cv: StackingRegressor([("a", lm.Ridge())], lasso(cv), cv=cv),
    "rfe": lambda cv: make_pipeline(RFECV(lm.Ridge(), cv=cv), lasso(cv)),
    "forward": lambda cv: make_pipeline(SequentialFeatureSelector(lm.Ridge(), cv=cv), lm.Ridge()),
    "selected": lambda cv: make_pipeline(SelectFromModel(lasso(cv)), lm.Ridge()),
    "wrapped": lambda cv: TransformedTargetRegressor(VotingRegressor([("a", lasso(cv))])),
    "chain": lambda cv: RegressorChain(lm.Ridge(), cv=cv),
}


def by_hand(build, X, y, inner=None):
    predicted = np.empty(y.shape)
    for train, test in ms.GroupKFold(2).split(X, y, GROUPS):
        splits = list((inner or ms.GroupKFold(2)).split(X[train], groups=GROUPS[train]))
        predicted[test] = build(splits).fit(X[train], y[train]).predict(X[test])
    return predicted


def evaluate(models, X, y, **arguments):
    usual = {"cv": ms.GroupKFold(2), "groups": GROUPS, "n_jobs": 1, "on_error": "raise"}
    return dcv.evaluate(models, X, y, **usual | arguments)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("name", HAVE_A_CV)
def test_a_group_splitter_equals_its_splits_as_a_list(name, routing, X, y_real, y_binary):
    if name == "chain" and routing and not has_scikit_learn("1.6.1"):
        pytest.skip("scikit-learn 1.6.0 cannot fit this chain with routing")
    y = {"calibrated": y_binary, "chain": np.c_[y_real, y_real**2]}.get(name, y_real)
    expected = by_hand(HAVE_A_CV[name], X, y)
    with config_context(enable_metadata_routing=routing):
        assert_allclose(evaluate(HAVE_A_CV[name](ms.GroupKFold(2)), X, y).oof(), expected)


def test_pipelines_that_share_a_step_get_their_groups_too(X, y_real):
    def build(cv):
        return make_pipeline(StandardScaler(), lasso(cv))

    result = evaluate({"a": build(ms.GroupKFold(2)), "b": build(ms.GroupKFold(3))}, X, y_real)
    assert "share" in result.work.note["a"]
    assert_allclose(result.oof("a"), by_hand(build, X, y_real))


def test_a_part_inside_a_search_gets_the_groups_of_that_searchs_rows(X, y_real):
    search = ms.GridSearchCV(lasso(ms.GroupKFold(2)), {"tol": [1e-4]}, cv=ms.LeaveOneGroupOut())
    assert_allclose(evaluate(search, X, y_real).oof(), by_hand(lasso, X, y_real))


def test_a_users_own_splitter_gets_the_groups(X, y_real):
    class Own:
        def get_n_splits(self, X=None, y=None, groups=None):
            return 2

        def split(self, X, y=None, groups=None):
            return ms.GroupKFold(2).split(X, y, groups)

    assert_allclose(evaluate(lasso(Own()), X, y_real).oof(), by_hand(lasso, X, y_real))


def test_a_returned_model_has_its_own_splitter(X, y_real):
    model = lasso(ms.GroupShuffleSplit(2))
    fitted = dcv.cross_validate(
        model, X, y_real, groups=GROUPS, cv=ms.GroupKFold(2), return_estimator=True
    )["estimator"][0]
    assert type(fitted.cv) is ms.GroupShuffleSplit
    assert fitted.cv.random_state is None


SUBJECTS = np.repeat(np.arange(20), 6)
IDENTITY = SUBJECTS[:, None] + np.random.default_rng(0).normal(0, 0.01, (120, 1))
DIAGNOSIS = np.random.default_rng(0).permutation(np.arange(20) % 2)[SUBJECTS]
NEAREST = KNeighborsClassifier(1)
ENTRY_POINTS = {
    "score": lambda cv, **kw: dcv.cross_val_score(NEAREST, IDENTITY, DIAGNOSIS, cv=cv, **kw),
    "predict": lambda cv, **kw: dcv.cross_val_predict(NEAREST, IDENTITY, DIAGNOSIS, cv=cv, **kw),
    "permutation": lambda cv, **kw: dcv.permutation_test_score(
        NEAREST, IDENTITY, DIAGNOSIS, cv=cv, n_permutations=1, permute="groups", **kw
    )[0],
    "learning": lambda cv, **kw: dcv.learning_curve(
        NEAREST, IDENTITY, DIAGNOSIS, cv=cv, train_sizes=[1.0], **kw
    )[2],
    "search": lambda cv, params=None, **kw: (
        (
            dcv.GridSearchCV(NEAREST, {"p": [2]}, cv=cv).fit(IDENTITY, DIAGNOSIS, **params or kw)
        ).best_score_
    ),
    "stack": lambda cv, params=None, **kw: (
        (
            dcv.StackingClassifier([("a", NEAREST)], cv=cv).fit(IDENTITY, DIAGNOSIS, **params or kw)
        ).final_estimator_.coef_
    ),
}


@pytest.mark.filterwarnings("ignore:Under leave-one-out")
@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_loo_leaves_out_a_group_at_every_entry_point(name):
    expected = ENTRY_POINTS[name](ms.LeaveOneGroupOut(), groups=SUBJECTS)
    assert_allclose(ENTRY_POINTS[name]("loo", groups=SUBJECTS), expected)
    with config_context(enable_metadata_routing=True):
        assert_allclose(ENTRY_POINTS[name]("loo", params={"groups": SUBJECTS}), expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    ("build", "cv"),
    [
        (lambda cv: dcv.GridSearchCV(lm.Lasso(), {"alpha": ALPHAS}, cv=cv), "loo"),
        (lambda cv: dcv.StackingRegressor([("a", lm.Ridge())], lm.Ridge(), cv=cv), "loo"),
        (
            lambda cv: make_pipeline(dcv.StackingRegressor([("a", lm.Ridge())], lm.Ridge(), cv=cv)),
            None,
        ),
    ],
)
def test_dcvs_own_estimators_split_by_group_inside(build, cv, routing, X, y_real):
    expected = by_hand(build, X, y_real, inner=ms.LeaveOneGroupOut())
    with config_context(enable_metadata_routing=routing):
        assert_allclose(evaluate(build(cv), X, y_real).oof(), expected)


def test_a_meta_model_gets_the_groups(X, y_real):
    result = evaluate([lm.Ridge(), lm.Lasso()], X, y_real)
    expected = lasso(list(ms.GroupKFold(3).split(X, groups=GROUPS)))
    expected.fit(np.c_[result.oof("ridge"), result.oof("lasso")], y_real)
    stack = dcv.stack(result, lasso(ms.GroupKFold(3)))
    assert_allclose(stack.final_estimator_.mse_path_, expected.mse_path_)
    assert_allclose(clone(stack).fit(X, y_real, groups=GROUPS).predict(X), stack.predict(X))


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(StandardScaler(), lasso(ms.KFold(2))),
        lm.RidgeCV(store_cv_results=True),
        lm.SGDRegressor(early_stopping=True),
    ],
)
def test_a_choice_to_split_without_the_groups_stands_with_one_warning(model, X, y_real):
    with pytest.warns(UserWarning, match="without regard to the groups") as caught:
        evaluate([model, model], X, y_real)
    assert len(caught) == 1
