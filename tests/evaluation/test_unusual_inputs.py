"""Containers, groups and responses that are not the usual arrays."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection as ms
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, make_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import dcv


class Columns(dict):
    """Named arrays that are sliced together, as skorch takes its inputs."""

    def __len__(self):
        return len(self["a"])

    @property
    def shape(self):
        return (len(self),)

    def __getitem__(self, key):
        if isinstance(key, str):
            return super().__getitem__(key)
        return Columns({name: values[key] for name, values in self.items()})


def side_by_side(columns):
    columns["a"][:] += 1
    return np.c_[columns["a"], columns["b"]]


def test_a_dict_with_a_shape_has_rows(X, y_real):
    columns, model = Columns(a=X[:, 0].copy(), b=X[:, 1:]), Ridge()
    model = make_pipeline(FunctionTransformer(side_by_side), model)
    expected = ms.cross_val_score(model, columns, y_real, cv=3)
    result = dcv.evaluate(model, columns, y_real, cv=3, X_new=columns, n_jobs=1)
    assert_allclose(result.scores().r2, expected)
    assert result.new().shape == (60,)
    assert_array_equal(columns["a"], X[:, 0])


@pytest.mark.parametrize("cv", [ms.GroupKFold(3), ms.LeaveOneGroupOut()])
def test_groups_may_have_several_levels(cv, X, y_real, tmp_path):
    groups = pd.MultiIndex.from_arrays([np.arange(60) % 3, np.tile(["a", "b"], 30)])
    expected = ms.cross_val_score(Ridge(), X, y_real, groups=groups.factorize(True)[0], cv=cv)
    assert_allclose(dcv.cross_val_score(Ridge(), X, y_real, groups=groups, cv=cv), expected)
    store = tmp_path / "runs.dcv"
    search = ms.GridSearchCV(Ridge(), {"alpha": [1.0]}, cv=ms.GroupKFold(2))
    result = dcv.evaluate(search, X, y_real, groups=groups, cv=cv, n_jobs=1, store=store)
    for each in (result, dcv.load(store)):
        assert_allclose(each.scores().r2, expected)
        assert each.predictions().group.nunique() == 6
        assert np.isfinite(each.summary().low).all()
    dcv.permutation_test_score(Ridge(), X, y_real, groups=groups, cv=cv, n_permutations=2)


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        (pd.DataFrame({"a": np.arange(60) % 3, "b": 1}), "MultiIndex.from_frame"),
        (pd.MultiIndex.from_tuples([(1, 2), (2, None)] * 30), "has missing values"),
    ],
)
def test_groups_that_are_no_labels_are_refused(groups, cause, X, y_real):
    with pytest.raises(ValueError, match=cause):
        dcv.evaluate(Ridge(), X, y_real, groups=groups, cv="loo")


@pytest.mark.filterwarnings("error")
def test_a_frozen_model_may_know_a_class_that_y_lacks(X, y_binary):
    frozen = FrozenEstimator(LogisticRegression().fit(X, np.where(X[:, 2] > 1, -1, y_binary)))
    loss = make_scorer(log_loss, response_method="predict_proba", labels=[-1, 0, 1])
    scoring = {"accuracy": "accuracy", "loss": loss}
    expected = ms.cross_validate(frozen, X, y_binary, scoring=scoring, return_train_score=True)
    result = dcv.evaluate(frozen, X, y_binary, scoring=scoring, X_new=X, n_jobs=1)
    ours = dcv.cross_validate(frozen, X, y_binary, scoring=scoring, return_train_score=True)
    for name in scoring:
        assert_allclose(result.scores()[name], expected[f"test_{name}"])
        assert_allclose(ours[f"train_{name}"], expected[f"train_{name}"])
    assert_array_equal(result.oof(), frozen.predict(X))
