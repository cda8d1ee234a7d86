"""``to_sklearn``: the same answers, from a pickle that loads where dcv cannot be imported."""

import pickle
import subprocess
import sys
import sysconfig
from warnings import catch_warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.base import BaseEstimator, ClassifierMixin, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LassoCV, LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import f1_score, make_scorer
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

import dcv

RNG = np.random.default_rng(0)
X, NEW = (pd.DataFrame(RNG.normal(size=(n, 3)), columns=list("abc")) for n in (90, 200))
NUMBER = (X["a"] - X["b"] ** 2 + RNG.normal(size=90) / 2).to_numpy()
TWO = np.where(NUMBER > -0.5, "ill", "well")
THREE = np.array(["z", "x", "y"])[np.digitize(NUMBER, [-1.5, 0])]
PAIR = np.column_stack([NUMBER, X["c"] ** 2])

CLASSIFIERS = {"linear": LogisticRegression(), "near": KNeighborsClassifier(10)}
CLASSIFIERS["margin"] = RidgeClassifier()
# The scaler writes to its input, which must not reach the next model.
REGRESSORS = {"ridge": make_pipeline(StandardScaler(copy=False), Ridge())}
REGRESSORS["near"] = KNeighborsRegressor()
SEARCH = dcv.GridSearchCV(Ridge(), {"alpha": [0.1, 100]}, cv=2)
LIGHTGBM = {"n_estimators": 8, "min_child_samples": 5, "verbose": -1}
OF_ILL = make_scorer(f1_score, pos_label="ill")


def final(models, y, name=None, *, evaluate=None, **options):
    result = dcv.evaluate(models, X, y, **{"cv": 3, "n_jobs": 1} | (evaluate or {}))
    return dcv.finalize(result, name, **options)


def kept(models, y, **options):
    return final(models, y, evaluate={"keep_models": True}, refit=False, **options)


def stacked(models, y, meta=None, passthrough=False, **options):
    result = dcv.evaluate(models, X, y, cv=3, keep_models=True, n_jobs=1)
    assessed = dcv.assess_stack(result, meta, passthrough=passthrough)
    return dcv.finalize(assessed, "stack", **options)


def combined():
    parts = [dcv.evaluate({c: Ridge()}, X[[c, "c"]], NUMBER, cv=3, n_jobs=1) for c in "ab"]
    return dcv.finalize(dcv.assess_stack(dcv.combine(*parts), Ridge()), "stack")


def classifier_stack(**options):
    return dcv.StackingClassifier(list(CLASSIFIERS.items()), cv=2, **options)


QUICK = {
    "plain": lambda: final(REGRESSORS, NUMBER, "ridge"),
    "search in a pipeline": lambda: final(make_pipeline(StandardScaler(), SEARCH), NUMBER),
    "calibrated and cut": lambda: final(GaussianNB(), TWO, calibrate="sigmoid", threshold=OF_ILL),
    "cut on a tie": lambda: final(CLASSIFIERS, TWO, "near", threshold=0.3),
    "weighted classifiers": lambda: stacked(CLASSIFIERS, THREE),
    "regressors under a model": lambda: stacked(REGRESSORS, NUMBER, Ridge(), passthrough=True),
}
MORE = {
    "search": lambda: final(SEARCH, NUMBER),
    "search in a wrapper": lambda: final(TransformedTargetRegressor(SEARCH), NUMBER),
    "search by dcv's metric": lambda: final(
        CalibratedClassifierCV(
            dcv.GridSearchCV(LogisticRegression(), {"C": [1, 2]}, scoring="npv", cv=2), cv=2
        ),
        TWO == "ill",
    ),
    "selectors": lambda: final(
        make_pipeline(
            dcv.RFECV(Ridge(), min_features_to_select=2, cv=2),
            dcv.SequentialFeatureSelector(Ridge(), cv=2),
            Ridge(),
        ),
        NUMBER,
    ),
    "splitter in a part": lambda: final(
        LassoCV(cv=dcv.TimeSplit(10, 10)), NUMBER, evaluate={"time": np.arange(90)}
    ),
    "isotonic": lambda: final(CLASSIFIERS, THREE, "margin", calibrate="isotonic"),
    "sigmoid of three": lambda: final(GaussianNB(), THREE, calibrate="sigmoid"),
    "cut of decisions": lambda: final(RidgeClassifier(), TWO, threshold=OF_ILL),
    "encoded labels": lambda: final(XGBClassifier(n_estimators=5), THREE),
    "encoded and cut": lambda: final(XGBClassifier(n_estimators=5), TWO, threshold=OF_ILL),
    "stopped": lambda: final(dcv.EarlyStopping(LGBMRegressor(**LIGHTGBM)), NUMBER),
    "stopped on booleans": lambda: final(
        dcv.EarlyStopping(make_pipeline(StandardScaler(), LGBMClassifier(**LIGHTGBM))), TWO == "ill"
    ),
    "stopped and calibrated": lambda: final(
        dcv.EarlyStopping(XGBClassifier(n_estimators=30), patience=2), THREE, calibrate="sigmoid"
    ),
    "weighted regressors": lambda: stacked(REGRESSORS, NUMBER),
    "weighted outputs": lambda: stacked(REGRESSORS, PAIR),
    "weighted and cut": lambda: stacked(CLASSIFIERS, TWO, dcv.GreedyWeights(), threshold=0.4),
    "classifiers under a model": lambda: stacked(CLASSIFIERS, THREE, LogisticRegression()),
    "calibrated stack": lambda: stacked(CLASSIFIERS, TWO, RidgeClassifier(), calibrate="sigmoid"),
    "stack of kept models": lambda: stacked(CLASSIFIERS, TWO, LogisticRegression(), refit=False),
    "stack of labels": lambda: final(classifier_stack(stack_method="predict"), THREE),
    "weighted labels": lambda: final(
        classifier_stack(stack_method="predict", final_estimator=dcv.ConvexWeights()), THREE
    ),
    "stack in a wrapper": lambda: final(CalibratedClassifierCV(classifier_stack(), cv=2), TWO),
    "combined": combined,
    "kept outputs": lambda: kept(Ridge(), PAIR),
    "kept probabilities": lambda: kept(GaussianNB(), THREE),
    "kept votes": lambda: kept(RidgeClassifier(), THREE),
    "kept and calibrated": lambda: kept(LogisticRegression(), TWO, calibrate="isotonic"),
    "final in a final": lambda: final(final(GaussianNB(), TWO, threshold=0.2), TWO),
}


def answers(model):
    methods = ["predict", *["predict_proba"] * hasattr(model, "predict_proba")]
    return {method: getattr(model, method)(NEW.copy()) for method in methods}


def assert_same(found, expected):
    for method, values in expected.items():
        assert found[method].shape == values.shape
        if values.dtype.kind == "f":
            np.testing.assert_allclose(found[method], values, rtol=1e-12, atol=1e-14)
        else:
            assert found[method].tolist() == values.tolist()
            assert found[method].dtype.kind == values.dtype.kind


@pytest.mark.parametrize("case", QUICK)
def test_the_export_answers_the_same_and_names_nothing_of_dcv(case):
    model = QUICK[case]()
    expected, plain = answers(model), model.to_sklearn()
    assert b"dcv." not in pickle.dumps(plain)
    assert_same(answers(plain), expected)
    assert_same(answers(model), expected)
    assert is_classifier(plain) == is_classifier(model)
    with sklearn.config_context(transform_output="pandas"), catch_warnings(action="ignore"):
        assert len(plain.predict(NEW.iloc[:1].copy())) == 1


class Unprintable(GaussianNB):
    def __repr__(self):
        raise AssertionError("printed")


def test_printing_does_not_descend_into_the_models():
    """Each level of nesting multiplies the time that scikit-learn takes to print."""
    assert "FrozenEstimator" in repr(final(Unprintable(), TWO, calibrate="sigmoid").to_sklearn())


LOADER = """
import importlib.util, pickle, sys
sys.path.append(sys.argv[1])
assert importlib.util.find_spec("dcv") is None
models, X, methods = pickle.load(sys.stdin.buffer)
found = {k: {m: getattr(models[k], m)(X.copy()) for m in methods[k]} for k in models}
pickle.dump(found, open("found.pickle", "wb"))
"""


@pytest.mark.slow
@pytest.mark.every_version
def test_every_kind_loads_where_dcv_is_not_installed(tmp_path):
    models = {case: make() for case, make in (QUICK | MORE).items()}
    expected = {case: answers(model) for case, model in models.items()}
    plain = {case: model.to_sklearn() for case, model in models.items()}
    methods = {case: list(own) for case, own in expected.items()}
    # Without the site module, the file that puts dcv on the path is not read.
    command = [sys.executable, "-I", "-S", "-c", LOADER, sysconfig.get_path("purelib")]
    subprocess.run(command, input=pickle.dumps((plain, NEW, methods)), cwd=tmp_path, check=True)
    found = pickle.loads((tmp_path / "found.pickle").read_bytes())
    for case in models:
        print(case)
        assert_same(found[case], expected[case])


class Reversed(ClassifierMixin, BaseEstimator):
    """A logistic regression whose classes, and so its columns, are in descending order."""

    def fit(self, X, y):
        self.model_ = LogisticRegression().fit(X, y)
        self.classes_ = self.model_.classes_[::-1]
        return self

    def predict(self, X):
        return self.model_.predict(X)

    def predict_proba(self, X):
        return self.model_.predict_proba(X)[:, ::-1]

    def decision_function(self, X):
        decisions = self.model_.decision_function(X)
        return -decisions if decisions.ndim == 1 else decisions[:, ::-1]


@pytest.mark.parametrize("y", [TWO, THREE])
def test_classes_in_another_order_are_lined_up(y):
    for model in final(Reversed(), y, calibrate="sigmoid"), kept(Reversed(), y):
        assert_same(answers(model.to_sklearn()), answers(model))


class OwnSearch(dcv.GridSearchCV):
    pass


def test_what_cannot_be_expressed_is_refused_by_name():
    with pytest.raises(ValueError, match="OwnSearch: it derives from a class of dcv's"):
        final(OwnSearch(Ridge(), {"alpha": [1]}, cv=2), NUMBER).to_sklearn()
    stack = dcv.StackingRegressor([("ridge", Ridge())], cv=2)
    with pytest.raises(ValueError, match="StackingRegressor: a stack can only be the last step"):
        final(make_pipeline(stack, Ridge()), NUMBER).to_sklearn()
    with pytest.raises(ValueError, match="several columns of labels"):
        stacked({"near": KNeighborsClassifier()}, (PAIR > 0.3).astype(int)).to_sklearn()
