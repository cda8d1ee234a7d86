"""The index of a pandas object, and tables that are not pandas'."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context, model_selection
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.metrics import get_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dcv
from tests.versions import needs_scikit_learn

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["a", "b"])
Y = FRAME["a"] + np.cos(np.arange(30))
REORDERED = pd.Series(np.arange(1, 31)).sample(frac=1, random_state=0)
STACK = dcv.StackingRegressor([("ridge", Ridge())])


def evaluate(X=FRAME, y=Y, model=None, **arguments):
    return dcv.evaluate(model or Ridge(), X, y, n_jobs=1, on_error="raise", **arguments)


def weigh_only_the_scores():
    with config_context(enable_metadata_routing=True):
        scorer = get_scorer("r2").set_score_request(sample_weight=True)
        model, params = Ridge().set_fit_request(sample_weight=False), {"sample_weight": REORDERED}
        dcv.cross_val_score(model, FRAME, Y, scoring=scorer, params=params)


@pytest.mark.parametrize(
    "call",
    [
        lambda: evaluate(y=REORDERED),
        lambda: evaluate(groups=REORDERED),
        lambda: evaluate(time=REORDERED),
        lambda: evaluate(score_weights=REORDERED),
        lambda: evaluate(params={"sample_weight": REORDERED}),
        lambda: evaluate(FRAME.to_numpy(), groups=REORDERED),
        lambda: dcv.cross_val_predict(Ridge(), FRAME, REORDERED),
        lambda: dcv.GridSearchCV(Ridge(), {}).fit(FRAME, Y, sample_weight=REORDERED),
        lambda: STACK.fit(FRAME, REORDERED),
        lambda: STACK.fit(FRAME, Y, sample_weight=REORDERED),
        weigh_only_the_scores,
    ],
)
def test_the_same_labels_in_another_order_are_refused(call):
    with pytest.raises(ValueError, match=r"different orders.*\.loc\[[Xy]\.index\].*to_numpy"):
        call()


@pytest.mark.parametrize(
    "index", [pd.MultiIndex.from_product([range(15), ["a", "b"]]), pd.Index([0, "a", None] * 10)]
)
def test_so_are_those_of_any_index(index):
    with pytest.raises(ValueError, match="different orders"):
        evaluate(FRAME.set_axis(index), Y.set_axis(index)[::-1])


@needs_scikit_learn("1.7")
def test_an_arrow_table_with_dates_is_as_good_as_a_frame():
    frame = FRAME.assign(day=pd.Timestamp("2024") + pd.to_timedelta(np.arange(30) // 2, "D"))
    table = pa.Table.from_pandas(frame)
    model = make_pipeline(make_column_transformer((StandardScaler(), ["a", "b"])), Ridge())
    expected = model_selection.cross_val_score(model, frame, Y)
    assert_allclose(dcv.cross_val_score(model, table, Y), expected)
    ours, theirs = (
        evaluate(X, Y.to_numpy(), model, cv=2, time=X["day"], X_new=X[:3]) for X in (table, frame)
    )
    assert_allclose(ours.new(), theirs.new())
    assert_allclose(ours.summary()["score"], theirs.summary()["score"])
    stack = dcv.StackingRegressor([("m", model)], model, cv=2, passthrough=True)
    assert_allclose(stack.fit(table, Y).predict(table), stack.fit(frame, Y).predict(frame))
