"""The examples in the docstrings run, their lint can fail, and the API page lists every name."""

import doctest
import inspect
import re
import subprocess
import sys

import matplotlib
import pytest
from lightgbm import LGBMClassifier
from matplotlib import pyplot
from numpydoc.docscrape import NumpyDocString
from sklearn.base import BaseEstimator, is_classifier
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.naive_bayes import GaussianNB

import dcv
from tests.lint_docstrings import faults
from tests.pages import ROOT, equal_but_for_rounding
from tests.public import public_objects

PUBLIC = public_objects()
WITH_EXAMPLES = [name for name, value in PUBLIC.items() if ">>>" in (value.__doc__ or "")]


class RoundingChecker(doctest.OutputChecker):
    def check_output(self, want, got, optionflags):
        return super().check_output(want, got, optionflags) or equal_but_for_rounding(want, got)


@pytest.mark.slow
@pytest.mark.every_version
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_example_runs_alone_and_prints_what_it_shows(name):
    matplotlib.use("agg")
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {}, name, None, 0)
    flags = doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS
    runner = doctest.DocTestRunner(RoundingChecker(), optionflags=flags)
    failed = runner.run(example).failed
    pyplot.close("all")
    assert not failed
    assert any(step.want for step in example.examples)


def test_methods_plots_and_returned_objects_count_as_public():
    assert PUBLIC.keys() >= {
        "dcv.GridSearchCV.fit",
        "dcv.Result.pilot",
        "dcv.final.estimators.FinalRegressor.predict_interval",
        "dcv.plot.roc",
        "dcv.results.summary.Comparison",
    }


@pytest.mark.parametrize(
    ("name", "old", "new", "fault"),
    [
        ("dcv.evaluate", "    pilot : int, default=None\n", "", "{'pilot'} not documented"),
        ("dcv.evaluate", "int, default=-1", "int, default=1", "should have the default -1"),
        ("dcv.evaluate", "Parameters\n", "{client}\n", "lacks @with_shared_text"),
        ("dcv.Result.oof", "Examples\n", "", "EX01"),
        ("dcv.results.selection.Best", "raw_score :", "raw :", '"raw_score" is not documented'),
    ],
)
def test_the_lint_finds_a_fault(name, old, new, fault, monkeypatch):
    value = PUBLIC[name]
    assert faults(name, value) == []
    monkeypatch.setattr(value, "__doc__", value.__doc__.replace(old.strip(" "), new))
    assert any(fault in found for found in faults(name, value))


def fitted_estimators():
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    X, y, grid = X.iloc[::8, :2], y[::8], {"priors": [None]}
    for unfitted in [
        dcv.GridSearchCV(GaussianNB(), grid, cv=2),
        dcv.RandomizedSearchCV(GaussianNB(), grid, n_iter=1, cv=2),
        dcv.SequentialFeatureSelector(GaussianNB(), cv=2),
        dcv.RFECV(RidgeClassifier(), cv=2),
        dcv.StackingClassifier([("bayes", GaussianNB())], cv=2),
        dcv.StackingRegressor([("ridge", Ridge())], cv=2),
        dcv.EarlyStopping(LGBMClassifier(n_estimators=2, n_jobs=1, verbose=-1)),
    ]:
        yield unfitted.fit(X, y)
    for model in GaussianNB(), Ridge():
        result = dcv.evaluate(model, X, y, cv=2, n_jobs=1)
        yield dcv.finalize(result, threshold="f1" if is_classifier(model) else None)


@pytest.mark.slow
def test_every_fitted_attribute_is_described():
    fitted = {type(estimator): estimator for estimator in fitted_estimators()}
    estimators = [v for v in PUBLIC.values() if inspect.isclass(v) and issubclass(v, BaseEstimator)]
    assert fitted.keys() == {kind for kind in estimators if hasattr(kind, "fit")}
    for kind, estimator in fitted.items():
        described = {entry.name for entry in NumpyDocString(inspect.getdoc(kind))["Attributes"]}
        learnt = {name for name in dir(estimator) if name.endswith("_") and name[0] != "_"}
        assert learnt - described == set(), kind


@pytest.mark.slow
def test_dcv_works_without_docstrings():
    code = """
import dcv
from sklearn.linear_model import Ridge
everything = [getattr(dcv, name) for name in dcv.__all__]
print(dcv.evaluate.__doc__, dcv.evaluate(Ridge(), [[1]] * 10, range(10), n_jobs=1).models)
"""
    done = subprocess.run([sys.executable, "-OO", "-c", code], capture_output=True, text=True)
    assert done.stdout.strip() == "None ['ridge']", done.stderr


def test_the_api_page_lists_every_public_name_once():
    page = (ROOT / "docs" / "reference" / "api.md").read_text()
    # A method is shown on the page of its class.
    names = [name for name in PUBLIC if not inspect.isclass(PUBLIC.get(name.rpartition(".")[0]))]
    assert sorted(re.findall(r"^- `(.*)`$", page, re.MULTILINE)) == sorted(names)
