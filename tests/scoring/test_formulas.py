"""Each named metric, computed from kept predictions, against scikit-learn's scorer."""

import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.linear_model import LogisticRegression, SGDRegressor
from sklearn.metrics import get_scorer, get_scorer_names

import dcv

LOGISTIC = LogisticRegression(max_iter=1000)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.slow
def test_every_named_scorer_equals_scikit_learns(task, X, y_real):
    y = {"binary": y_real > 0, "multiclass": np.digitize(y_real, [-1, 1])}.get(task, y_real + 20)
    model = SGDRegressor(random_state=0) if task == "regression" else LOGISTIC
    splits = list(ms.StratifiedKFold(3).split(X, np.digitize(y_real, [-1, 1])))
    result = dcv.evaluate(model, X, y, cv=splits, n_jobs=1)
    fitted = ms.cross_validate(model, X, y, cv=splits, return_estimator=True)["estimator"]
    compared = 0
    for name in get_scorer_names():
        try:
            expected = [
                get_scorer(name)(f, X[t], y[t]) for f, (_, t) in zip(fitted, splits, strict=True)
            ]
        except (AttributeError, TypeError, ValueError):
            continue
        np.testing.assert_allclose(result.scores(name)[name], expected, atol=1e-12, err_msg=name)
        compared += 1
    assert compared > 12
