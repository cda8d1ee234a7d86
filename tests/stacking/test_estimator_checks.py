"""scikit-learn's checks of what any estimator must do."""

import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

import dcv

CLASSIFIERS = [("linear", LogisticRegression()), ("tree", DecisionTreeClassifier(random_state=0))]
REGRESSORS = [("linear", Ridge()), ("tree", DecisionTreeRegressor(random_state=0))]


@parametrize_with_checks(
    [dcv.StackingClassifier(CLASSIFIERS, cv=2), dcv.StackingRegressor(REGRESSORS, cv=2)]
)
@pytest.mark.filterwarnings("ignore")
def test_estimator_checks(estimator, check):
    check(estimator)
