"""Steps count as the same only if their fits cannot differ."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_selector
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from dcv.shortcuts.parsing.estimator_keys import key_of


class Alike:
    """Looks the same as any other, by every test but its content."""

    def __init__(self, content):
        self.content = content

    def __repr__(self):
        return "Alike()"

    def __eq__(self, other):
        return True

    def __hash__(self):
        return 0


class Unpicklable(Alike):
    def __reduce__(self):
        raise TypeError("no")

    def __deepcopy__(self, memo):
        return Unpicklable(self.content)


class Forgetful(Unpicklable):
    def __reduce__(self):
        return Forgetful, (None,)


def adding(amount):
    return lambda X: X + amount


def namesake():
    class Scaler(StandardScaler):
        pass

    return Scaler()


def used(state):
    state.rand()
    return state


def key_with(value):
    return key_of(clone(FunctionTransformer(kw_args={"value": value})))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (1, 1.0),
        (1, True),
        (0.0, -0.0),
        ([1], (1,)),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        (np.zeros(4), np.zeros(4, dtype=np.int64)),
        (np.zeros(5000), np.eye(1, 5000, 2500)[0]),
        (np.random.RandomState(0), used(np.random.RandomState(0))),
        (adding(1), adding(2)),
        (partial(adding(1)), partial(adding(2))),
        (Alike(1), Alike(2)),
        (Unpicklable(1), Unpicklable(2)),
        (Alike(Forgetful(1)), Alike(Forgetful(2))),
        (namesake(), namesake()),
        (StandardScaler(), StandardScaler().set_output(transform="pandas")),
        tuple(FrozenEstimator(StandardScaler().fit([[mean]])) for mean in (1, 2)),
    ],
)
def test_different_parameters_have_different_keys(one, other):
    assert key_with(one) != key_with(other)


@pytest.mark.parametrize(
    "value",
    [
        float("nan"),
        np.arange(5),
        np.float64(0.5),
        np.random.RandomState(0),
        pd.Index(["a", "b"]),
        slice(2),
        np.log1p,
        adding(1),
        partial(adding(1)),
        make_column_selector(dtype_include=np.number),
        [("scale", StandardScaler(), ["a"])],
        FrozenEstimator(StandardScaler().fit([[1]])),
    ],
)
def test_clones_have_one_key(value):
    assert len({key_with(value), key_with(value)}) == 1
