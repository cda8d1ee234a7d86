"""A pytest plugin that runs scikit-learn's own tests on dcv's objects.

    pytest -p tests.compat.swap_plugin --pyargs sklearn.model_selection.tests.test_search

It swaps the objects in before the tests are collected, and with ``--outcomes FILE`` writes how
each case ended that failed, or that passed and called one of them.
"""

import functools
import json
from pathlib import Path

import pytest
import sklearn.ensemble
import sklearn.feature_selection
import sklearn.model_selection

import dcv

FUNCTIONS = (
    "cross_val_predict",
    "cross_val_score",
    "cross_validate",
    "learning_curve",
    "permutation_test_score",
    "validation_curve",
)
ESTIMATORS = {
    "GridSearchCV": sklearn.model_selection,
    "RandomizedSearchCV": sklearn.model_selection,
    "RFECV": sklearn.feature_selection,
    "SequentialFeatureSelector": sklearn.feature_selection,
    "StackingClassifier": sklearn.ensemble,
    "StackingRegressor": sklearn.ensemble,
}

calls = []
outcomes = {}


def counting(function):
    @functools.wraps(function)
    def counted(*args, **kwargs):
        # dcv hands this one to scikit-learn, so it proves nothing.
        if not kwargs.get("exploit_incremental_learning"):
            calls.append(function.__name__)
        return function(*args, **kwargs)

    return counted


def pytest_addoption(parser):
    parser.addoption("--outcomes", type=Path, help="where to write how the cases ended, as JSON")


def pytest_configure():
    # Everything is imported first: dcv itself must keep scikit-learn's own objects.
    ours = {name: getattr(dcv, name) for name in (*FUNCTIONS, *ESTIMATORS)}
    for name in FUNCTIONS:
        setattr(sklearn.model_selection, name, counting(ours[name]))
    for name, module in ESTIMATORS.items():
        ours[name].fit = counting(ours[name].fit)
        setattr(module, name, ours[name])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.when == "setup":
        calls.clear()
    if report.failed or (report.when == "call" and report.passed and calls):
        outcomes[item.name] = report.longreprtext if report.failed else None
    return report


def pytest_sessionfinish(session):
    if path := session.config.getoption("outcomes"):
        path.write_text(json.dumps(outcomes))
