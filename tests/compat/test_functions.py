"""The functions return what scikit-learn's return, wherever they run."""

import inspect

import numpy as np
import pandas as pd
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context, model_selection
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge, SGDRegressor
from sklearn.metrics import make_scorer, mean_absolute_error, r2_score
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import dcv
from tests.learners import Mean, numbered_rows

NAMES = [
    *("cross_val_score", "cross_validate", "cross_val_predict", "learning_curve"),
    *("validation_curve", "permutation_test_score", "GridSearchCV", "RandomizedSearchCV"),
]
RUN_OPTIONS = {"client", "store", "timeout", "shortcuts", "progress"}


def agree(name, *args, place=None, **kwargs):
    theirs = getattr(model_selection, name)(*args, **kwargs)
    ours = getattr(dcv, name)(*args, **kwargs, **place or {})
    assert type(ours) is type(theirs)
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        scores = [key for key in theirs if key.startswith(("test_", "train_"))]
        pairs = [(ours[key], theirs[key]) for key in scores]
    else:
        pairs = zip(ours, theirs, strict=True)
    for our, their in pairs:
        assert_allclose(our, their, rtol=1e-9, atol=1e-12, strict=True)
    return ours, theirs


@pytest.mark.parametrize("name", NAMES)
def test_the_signature_is_the_original_and_the_run_options(name):
    ours = inspect.signature(getattr(dcv, name)).parameters
    theirs = dict(inspect.signature(getattr(model_selection, name)).parameters)
    theirs.pop("fit_params", None)  # deprecated, and gone from scikit-learn 1.8
    assert list(ours)[: len(theirs)] == list(theirs)
    assert set(ours) - set(theirs) - {"permute", "time", "race"} == RUN_OPTIONS
    for key, parameter in theirs.items():
        assert ours[key].kind == parameter.kind
        np.testing.assert_equal(ours[key].default, parameter.default)


def test_cross_validate_with_every_output(place, X, y_binary):
    def size_of_weights(fitted, X, y):
        return np.abs(fitted.coef_).sum()

    ours, theirs = agree(
        "cross_validate",
        *(LogisticRegression(), X, np.array(["no", "yes"])[y_binary]),
        cv=ShuffleSplit(4, test_size=0.3, random_state=0),
        scoring={"auc": "roc_auc", "loss": "neg_log_loss", "own": None, "size": size_of_weights},
        params={"sample_weight": np.arange(60.0)},
        return_train_score=True,
        return_estimator=True,
        return_indices=True,
        place=place,
    )
    for our, their in zip(ours["estimator"], theirs["estimator"], strict=True):
        assert our.get_params() == their.get_params()
        assert_allclose(our.coef_, their.coef_)
    np.testing.assert_equal(ours["indices"], theirs["indices"])


@pytest.mark.parametrize("method", ["predict", "predict_proba", "decision_function"])
def test_cross_val_predict(place, X, y_real, method):
    y, cv = np.digitize(y_real, [-1, 1]), KFold(4, shuffle=True, random_state=0)
    agree("cross_val_predict", LogisticRegression(), X, y, cv=cv, method=method, place=place)


def test_curves(place, X, y_real):
    shuffled = {"shuffle": True, "random_state": 3, "params": {"sample_weight": np.arange(1.0, 61)}}
    agree("learning_curve", Ridge(), X, y_real, **shuffled, place=place)
    alphas = {"param_name": "alpha", "param_range": np.logspace(-2, 2, 4)}
    agree("validation_curve", Ridge(), X, y_real, **alphas, place=place)


def test_routed_metadata_reaches_fit_splitter_and_each_scorer(place, X, y_real):
    weights, groups = np.arange(1.0, 61), np.arange(60) % 6
    with config_context(enable_metadata_routing=True):
        scoring = {
            "weighted": make_scorer(r2_score).set_score_request(sample_weight="importance"),
            "plain": make_scorer(mean_absolute_error).set_score_request(sample_weight=False),
        }
        agree(
            "cross_validate",
            *(Ridge().set_fit_request(sample_weight=True), X, y_real),
            cv=GroupKFold(3),
            scoring=scoring,
            params={"sample_weight": weights, "importance": weights[::-1], "groups": groups},
            return_train_score=True,
            place=place,
        )


def test_incremental_learning_is_left_to_scikit_learn(X, y_real):
    arguments = SGDRegressor(random_state=0), X, y_real
    agree("learning_curve", *arguments, exploit_incremental_learning=True)
    with pytest.raises(ValueError, match="timeout= cannot apply"):
        dcv.learning_curve(*arguments, exploit_incremental_learning=True, timeout=5)


@pytest.mark.parametrize("error_score", [np.nan, -1.0])
def test_a_failed_fit_gets_the_error_score_and_an_unfitted_estimator(place, error_score):
    with pytest.warns(FitFailedWarning, match="(?s)1 fits failed out of a total of 3.*no row 0"):
        ours, _ = agree(
            "cross_validate",
            *(Mean(fail_without=0), *numbered_rows(9)),
            cv=3,
            error_score=error_score,
            return_train_score=True,
            return_estimator=True,
            place=place,
        )
    assert [hasattr(fitted, "mean_") for fitted in ours["estimator"]] == [False, True, True]


def test_raise_gives_the_original_exception(place):
    with pytest.raises(ArithmeticError, match="no row 0"):
        dcv.cross_val_score(Mean(fail_without=0), *numbered_rows(9), error_score="raise", **place)


def test_a_scorer_that_fails_on_test_rows_keeps_its_train_score(X, y_real):
    def needs_many(fitted, X, y):
        return 1 / (len(y) > 20)

    options = {"scoring": needs_many, "error_score": -5.0, "return_train_score": True}
    with pytest.warns(UserWarning, match="Scoring failed"):
        ours, _ = agree("cross_validate", Ridge(), X, y_real, **options)
    assert (ours["train_score"][0], ours["test_score"][0]) == (1, -5)


@pytest.mark.parametrize("value", ["text", {"a": 1.0}, [1, 2]])
def test_a_scorer_must_return_a_number(X, y_real, value):
    with pytest.raises(ValueError, match="scoring must return a number"):
        dcv.cross_val_score(Ridge(), X, y_real, scoring=lambda *_: value)


@pytest.mark.parametrize(
    "bad", [{"error_score": "rase"}, {"params": [1]}, {"verbose": -1}, {"scoring": ["r2"]}]
)
@pytest.mark.parametrize("kind", [ValueError, TypeError])
def test_a_bad_argument_is_named(X, y_real, bad, kind):
    with pytest.raises(kind, match=f"The '{next(iter(bad))}' parameter of cross_val_score must"):
        dcv.cross_val_score(Ridge(), X, y_real, **bad)


@pytest.mark.slow
def test_unusual_shapes_of_data(X, y_real, y_binary):
    labels = np.column_stack([y_binary, X[:, 0] > 0]).astype(int)
    agree("cross_val_score", Ridge(), sparse.coo_array(X), y_real)
    agree("cross_val_score", Ridge(), X.tolist(), pd.DataFrame({"y": y_real}))
    agree("cross_val_predict", Ridge(), X, np.column_stack([y_real, -y_real]))
    agree("cross_val_score", KMeans(2, random_state=0), X)
    agree("cross_val_score", SVC(kernel="precomputed"), X @ X.T, y_binary)
    for scoring in (None, "f1_macro", "roc_auc"):
        agree("cross_val_score", KNeighborsClassifier(), X, labels, scoring=scoring)
    tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    agree("cross_val_predict", tree, X, labels, method="predict_proba")


def test_a_run_follows_the_global_seed_at_any_number_of_workers(place, X, y_binary):
    def run(**options):
        np.random.seed(0)
        forest, cv = RandomForestClassifier(3), KFold(shuffle=True)
        return dcv.cross_val_predict(forest, X, y_binary, cv=cv, method="predict_proba", **options)

    assert_array_equal(run(**place), run())


def test_by_default_no_process_is_started(X, y_real):
    before = set(psutil.Process().children(recursive=True))
    dcv.cross_val_score(Ridge(), X, y_real)
    assert set(psutil.Process().children(recursive=True)) <= before
