"""Stacks over different features, kept models, and the handling of a library of runs."""

import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import dcv

rng = np.random.default_rng(0)
table, new = (pd.DataFrame(rng.normal(size=(n, 4)), columns=list("abcd")) for n in (80, 9))
y = table.a + np.sin(2 * table.c) + 0.3 * rng.normal(size=80)
LEFT, RIGHT = ["a", "b"], ["c", "d", "b"]
MODELS = {"left": (Ridge(), LEFT), "right": (KNeighborsRegressor(), RIGHT)}


def library(to_part=lambda frame: frame, **options):
    runs = {
        part: dcv.evaluate(
            {"m": model}, to_part(table[own]), y, X_new=to_part(new[own]), n_jobs=1, **options
        )
        for part, (model, own) in MODELS.items()
    }
    return dcv.combine(**runs)


def in_one_run(**options):
    """The oracle: the same models, each behind a step that picks its columns."""
    models = {
        f"{part}/m": make_pipeline(ColumnTransformer([("own", "passthrough", own)]), model)
        for part, (model, own) in MODELS.items()
    }
    return dcv.evaluate(models, table, y, X_new=new, n_jobs=1, **options)


@pytest.mark.parametrize("meta", [None, LinearRegression()])
@pytest.mark.slow
def test_a_stack_of_parts_is_the_stack_of_one_run(meta):
    expected = dcv.stack(in_one_run(), meta).predict(new)
    stack = pickle.loads(pickle.dumps(dcv.stack(library(), meta)))
    assert_allclose(stack.predict(new[["d", "c", "b", "a"]].assign(id=1)), expected)
    assert_allclose(stack.predict({"left": new[LEFT], "right": new[RIGHT]}), expected)
    assert_allclose(clone(stack).fit(table, y).predict(new), expected)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The stack and its base models")
@pytest.mark.parametrize("cv", [4, "loo"])
def test_parts_are_assessed_as_one_run_is(cv):
    found, expected = dcv.assess_stack(library(cv=cv)), dcv.assess_stack(in_one_run(cv=cv))
    assert found.models == ["left/m", "right/m", "stack"]
    pd.testing.assert_frame_equal(found.oof_matrix(), expected.oof_matrix())
    assert_allclose(found.new("stack"), dcv.blend(found.select(found.models[:2])).new())


def test_a_stack_of_parts_refits_no_fold(monkeypatch):
    combined, sizes, fit = library(), [], Ridge.fit
    monkeypatch.setattr(Ridge, "fit", lambda self, X, y: sizes.append(len(X)) or fit(self, X, y))
    dcv.stack(combined)
    assert sizes == [80]


def test_arrays_are_given_by_keyword_or_position():
    expected, arrays = dcv.stack(in_one_run()).predict(new), [new[LEFT].values, new[RIGHT].values]
    named = dcv.stack(library(pd.DataFrame.to_numpy))
    assert_allclose(named.predict(dict(zip(MODELS, arrays, strict=True))), expected)
    runs = [dcv.evaluate(m, table[own].values, y, n_jobs=1) for m, own in MODELS.values()]
    assert_allclose(dcv.stack(dcv.combine(*runs)).predict(dict(enumerate(arrays))), expected)
    with pytest.raises(ValueError, match="a dict with each part's X"):
        named.predict(new.to_numpy())
    with pytest.raises(ValueError, match="no entry for the part 'right'"):
        named.predict({"left": arrays[0]})


def test_one_frame_is_refused_where_a_name_stands_for_two_columns():
    parts = {"raw": table, "cubed": table**3}
    both = dcv.combine(**{key: dcv.evaluate(Ridge(), X, y, n_jobs=1) for key, X in parts.items()})
    for fitted in dcv.stack(both), dcv.finalize(both):
        with pytest.raises(ValueError, match="columns of the same name"):
            fitted.predict(new)
    expected = Ridge().fit(table**3, y).predict(new**3)
    assert_allclose(dcv.finalize(both, "cubed/ridge").predict(new**3), expected)
    with pytest.raises(ValueError, match="passthrough needs one X"):
        dcv.stack(both, Ridge(), passthrough=True)


def test_a_missing_column_is_named():
    with pytest.raises(ValueError, match="lacks the column 'd', of the part 'right'"):
        dcv.stack(library()).predict(new.drop(columns="d"))


def test_the_advice_for_loaded_runs_works(tmp_path):
    store = tmp_path / "runs.dcv"
    first = library(store=store)
    loaded = dcv.load(store, run={"left": 1, "right": 2})
    pd.testing.assert_frame_equal(loaded.oof_matrix(), first.oof_matrix())
    assert dcv.load(store, run=dcv.runs(store).index).models == ["m-1", "m-2"]
    for result in loaded, pickle.loads(pickle.dumps(first)):
        with pytest.raises(ValueError, match="repeat each evaluate with the same store"):
            dcv.stack(result)
    again = library(store=store)
    assert not again.work["fitted"].any()
    assert_allclose(dcv.stack(again).predict(new), dcv.stack(first).predict(new))


def test_select():
    result = dcv.evaluate(dcv.grid(Ridge(), {"alpha": [1, 10, 100]}), table, y, n_jobs=1)
    names = result.models[:0:-1]
    part = result.select(names)
    assert part.models == names and part.summary()["param_alpha"].tolist() == [10, 100]
    assert dcv.assess_stack(part).models == [*names, "stack"]
    with pytest.raises(ValueError, match="ridge"):
        result.select(["ridge"])


@pytest.mark.slow
def test_an_assessed_stack_predicts_new_classes():
    labels = np.where(y > 0, "up", "down")
    result = dcv.evaluate([LogisticRegression(), SVC()], table, labels, X_new=new, n_jobs=1)
    assessed, blend = dcv.assess_stack(result), dcv.blend(result)
    for method in "predict", "predict_proba":
        assert_array_equal(assessed.new("stack", method), blend.new(method))


def test_kept_models_predict_later_rows_with_no_fit(place, monkeypatch):
    models = {"ridge": Ridge(), "near": KNeighborsRegressor()}
    result = dcv.evaluate(models, table, y, X_new=new, keep_models=True, **place)
    by_fold = [Ridge().fit(table.iloc[a], y.iloc[a]).predict(new) for a, _ in KFold().split(y)]
    result = pickle.loads(pickle.dumps(result))
    monkeypatch.setattr(Ridge, "fit", lambda *_: pytest.fail("refitted"))
    assert_allclose(dcv.finalize(result, "ridge", refit=False).predict(new), np.mean(by_fold, 0))
    stack = pickle.loads(pickle.dumps(dcv.stack(result, refit=False)))
    assert_allclose(stack.predict(new), dcv.blend(result).new())


def test_kept_classifiers_give_mean_probabilities_or_vote():
    labels = np.digitize(y, [-0.5, 0.5]).astype(str)
    models = {"linear": LogisticRegression(), "svm": SVC()}
    result = dcv.evaluate(models, table, labels, X_new=new, keep_models=True, n_jobs=1)
    linear, svm = (dcv.finalize(result, name, refit=False) for name in models)
    assert_allclose(linear.predict_proba(new), result.new("linear", "predict_proba"))
    assert_array_equal(linear.predict(new), linear.classes_[linear.predict_proba(new).argmax(1)])
    assert_array_equal(svm.predict(new), result.new("svm"))
    assert not hasattr(svm, "predict_proba")


def test_a_store_gets_the_predictions_and_never_the_models(tmp_path):
    options = {"store": tmp_path / "runs.dcv", "n_jobs": 1}
    for _ in range(2):
        kept = dcv.evaluate(Ridge(), table, y, keep_models=True, **options)
        assert kept.work["fitted"].item() == 5
    assert_array_equal(dcv.load(options["store"]).oof(), kept.oof())
    restored = dcv.evaluate(Ridge(), table, y, **options)
    assert restored.work["restored"].item() == 5
    with pytest.raises(ValueError, match="keep_models=True"):
        dcv.finalize(restored, refit=False)


class Heavy(DummyRegressor):
    n_fits = 0

    def fit(self, X, y):
        Heavy.n_fits += 1
        self.load_ = np.zeros(2**20)
        return super().fit(X, y)


@pytest.mark.filterwarnings("error")
def test_too_many_models_for_the_memory_are_foreseen(monkeypatch):
    dcv.evaluate(Heavy(), table, y, cv=10, keep_models=True, n_jobs=1)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=2**28))
    Heavy.n_fits = 0
    with pytest.raises(UserWarning, match=r"about 6\d\d\.\d+ MiB more"):
        dcv.evaluate(Heavy(), table, y, cv="loo", keep_models=True, n_jobs=1)
    assert Heavy.n_fits < 5


@pytest.mark.parametrize("make", [dcv.finalize, dcv.stack])
@pytest.mark.parametrize("name", ["groups", "time"])
def test_fit_asks_for_what_the_run_was_split_by(X, y_real, make, name):
    given = {name: np.arange(len(X)) // 3}
    fitted = make(dcv.evaluate(Ridge(), X, y_real, n_jobs=1, **given))
    with pytest.raises(ValueError, match=f"Give fit the {name}= of these rows, or call set_params"):
        fitted.fit(X, y_real)
    fitted.fit(X, y_real, **given).set_params(cv=5).fit(X, y_real)


def test_a_stack_insists_on_the_sample_weights_of_its_run(X, y_real):
    weights = {"sample_weight": np.arange(len(X)) % 3 + 1.0}
    result = dcv.evaluate([Ridge(), DummyRegressor()], X, y_real, cv=3, params=weights, n_jobs=1)
    for fitted in dcv.stack(result), dcv.finalize(dcv.assess_stack(result), "stack"):
        expected = fitted.predict(X)
        with pytest.raises(ValueError, match="learnt with sample_weight"):
            fitted.fit(X, y_real)
        assert_allclose(fitted.fit(X, y_real, **weights, score_weights=None).predict(X), expected)
        fitted.fit(X, y_real, sample_weight=None)
