"""A forest's labels are read off its probabilities, and must be those of its own predict."""

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.model_selection import KFold

import dcv
from tests.learners import refit_loop


class Contrary(RandomForestClassifier):
    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmin(axis=1)]


@pytest.mark.filterwarnings("ignore:Number of classes")
@pytest.mark.parametrize("forest", [RandomForestClassifier, ExtraTreesClassifier, Contrary])
def test_labels_with_ties_and_a_class_missing_from_a_fold(forest, X):
    y = np.array(["a", *np.random.default_rng(0).choice(list("bcd"), len(X) - 1)])
    model, cv = forest(2, random_state=0), KFold(3)
    result = dcv.evaluate(model, X, y, cv=cv, n_jobs=1)
    assert np.any(result.oof(method="predict_proba").max(axis=1) == 0.5)
    np.testing.assert_array_equal(
        result.oof(method="predict"), refit_loop(model, X, y, cv.split(X)), strict=True
    )


def test_labels_of_several_outputs(X):
    y, model, cv = (X > 0).astype(int), RandomForestClassifier(2, random_state=0), KFold(3)
    result = dcv.evaluate(model, X, y, cv=cv, n_jobs=1)
    np.testing.assert_array_equal(
        result.oof(method="predict"), refit_loop(model, X, y, cv.split(X))
    )
