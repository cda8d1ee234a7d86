"""Values that differ never share a fingerprint, and equal ones do, in any process."""

import collections
import functools
import importlib
import os
import sys
from decimal import Decimal
from importlib import import_module, invalidate_caches
from pathlib import Path
from textwrap import dedent

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from lightgbm import LGBMRegressor
from scipy import sparse, special
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import Ridge
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBRegressor

from dcv.store.fingerprint import Fingerprinter, NoFingerprint
from tests.learners import Mean
from tests.store.checks import output_of, python


def adder(amount):
    return lambda x: x + amount


def arrow_categories(codes, categories):
    return pd.arrays.ArrowExtensionArray(pa.DictionaryArray.from_arrays(codes, categories))


class Tagged(np.ndarray):
    """Its attributes are not pickled."""

    def tagged(self, tag):
        self.tag = tag
        return self


def distinct_values():
    square, days = np.arange(4).reshape(2, 2), pd.date_range("2020", periods=2)
    rows = np.arange(2000.0)
    columns = [
        *([1, 2], [1.0, 2.0], ["a", "b"], ["a", None], ["a", "nan"], days, days.tz_localize("UTC")),
        *(days.tz_localize("UTC").tz_convert("CET"), days.to_period("D"), days.to_period("M")),
        *(pd.array([1, 2]), pd.array([1, None]), pd.array([None, 1]), pd.array([1, 0])),
        *(pd.array([2**60, None]), pd.array([2**60 + 1, None]), pd.array([1, 2], "int64[pyarrow]")),
        *(pd.Categorical(["a", "b"], order) for order in (["a", "b"], ["b", "a"], list("abc"))),
        *(pd.Categorical(["a", "b"], ordered=True), pd.arrays.SparseArray([1, 2])),
        *(arrow_categories([0, 1], ["a", "b"]), arrow_categories([1, 0], ["b", "a"])),
    ]
    return [
        *(None, 0, False, 0.0, -0.0, "", b"", "0", (), [], {}, set(), np.int64(0), np.int32(0)),
        *(["ab", "c"], ["a", "bc"], [["a"], "b"], [["a", "b"]], {"a": "b"}, [("a", "b")]),
        *(["ab", "c"] * 50, ["a", "bc"] * 50, [1.0] * 100, [1] * 100, {"a", "b", "c", "d"}),
        *({"a": 1, "b": 2}, {"b": 2, "a": 1}, collections.OrderedDict(a=1, b=2), Decimal(0)),
        *(square, square.T, square.ravel(), square.view(float), square.astype(object)),
        *(np.ma.array(square, mask=square == at) for at in (0, 1)),
        *(rows, np.where(rows == 1000, 0, rows), np.zeros((0, 2)), np.zeros((2, 0))),
        *(sparse.csr_array(square), sparse.csr_matrix(square), sparse.csr_array(square.T)),
        *(pd.DataFrame({"a": column}) for column in columns),
        *(pd.DataFrame({"b": [1, 2]}), pd.DataFrame({"a": [1, 2]}, [1, 0]), pd.Series([1, 2])),
        *(pl.DataFrame({name: [1, last]}) for name in "ab" for last in (2, 3)),
        *(pl.Series(["a", last], dtype=pl.Categorical) for last in "bc"),
        *(np.log, np.log1p, np.mean, np.median, len, "a".join, "b".join, float, np.float64),
        *(special.expit, special.logit, np.vectorize(adder(1)), np.vectorize(adder(2))),
        *(square.view(Tagged).tagged(tag) for tag in "ab"),
        *(adder(1), adder(2), lambda x: x + 1, lambda x: x - 1, lambda x, y=1: x, lambda x, y=2: x),
        *(functools.partial(max, 1), functools.partial(max, 2), Path("a"), Path("b")),
        *(np.random.RandomState(0), np.random.RandomState(1), np.random.default_rng(0)),
        *(Ridge(), Ridge(1), Ridge(2.0), Mean(), RBF(1), RBF(2), LGBMRegressor(), XGBRegressor()),
        *(LGBMRegressor(max_bin=9), XGBRegressor(max_bin=9)),
        *(StandardScaler(), StandardScaler().set_output(transform="pandas")),
        *(make_pipeline(FunctionTransformer(adder(n)), Ridge()) for n in (1, 2)),
        *(make_column_transformer(("drop", make_column_selector(name))) for name in "ab"),
        *(FrozenEstimator(DecisionTreeRegressor(random_state=0).fit(square, y)) for y in square),
        *(make_scorer(fbeta_score, beta=beta) for beta in (1, 2)),
    ]


def fingerprints():
    return [Fingerprinter()(value) for value in distinct_values()]


def test_distinct_values_have_distinct_fingerprints():
    alike = collections.defaultdict(list)
    for value, digest in zip(distinct_values(), fingerprints(), strict=True):
        alike[digest].append(value)
    assert [values for values in alike.values() if len(values) > 1] == []


@pytest.mark.slow
def test_another_process_finds_the_same_in_any_order():
    script = f"from {__name__} import *; print(*map(Fingerprinter(), distinct_values()[::-1]))"
    theirs = output_of(python("-c", script, PYTHONHASHSEED="7")).split()
    assert theirs[::-1] == fingerprints()


def test_layout_and_sharing_do_not_count(X):
    assert Fingerprinter()(X, X) == Fingerprinter()(np.asfortranarray(X), X.copy())


def test_cycles_end_and_count():
    outer, inner = [1, [2]], [1, [2]]
    outer[1].append(outer)
    inner[1].append(inner[1])
    assert Fingerprinter()(outer) != Fingerprinter()(inner)


@pytest.mark.parametrize(
    "value",
    [
        *((x for x in ()), sys.__stdin__, np.frompyfunc(adder(1), 1, 1)),
        *(lambda name: globals()[name], lambda: __import__("os"), lambda: sys.modules[__name__]),
        *(lambda name: import_module(name), lambda name: importlib.import_module(name)),
    ],
)
def test_what_cannot_be_read_has_none(value):
    with pytest.raises(NoFingerprint):
        Fingerprinter()([value])


FILES = {
    "their_model": """
        import dataclasses, enum, functools, logging
        import their_tools
        from sklearn.base import BaseEstimator, TransformerMixin
        from their_tools import Base

        SCALE = {"by": 10}
        log = logging.getLogger(__name__)

        class Mode(enum.Enum):
            FAST = 11

        @dataclasses.dataclass
        class Settings:
            depth: int = 12

        @functools.cache
        def cached(x):
            return x + 13

        def helper(x, default=14):
            log.debug("called")
            return [cached(item) * SCALE["by"] for item in x] if x else helper([15])

        def unused():
            return 90

        class Model(TransformerMixin, Base, BaseEstimator):
            limit = 16

            def fit(self, X, y=None, sample_weight=None):
                from their_late import late
                self.made_ = Mode.FAST, Settings(), helper([]), late(), their_tools.tool()
                return super().fit(X)

            def transform(self, X):
                return 17

            @property
            def size(self):
                return 18

            @staticmethod
            def static():
                return 19
    """,
    "their_tools": """
        class Base:
            def fit(self, X):
                return 20

        def tool():
            return 21

        def other():
            return 91
    """,
    "their_late": """
        def late():
            return 22
    """,
}


@pytest.fixture
def model_after(tmp_path, monkeypatch):
    """The user's model, imported afresh after an edit."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in FILES:
            sys.modules.pop(name, None)

    def imported(old="", new=""):
        forget()
        for name, source in FILES.items():
            (tmp_path / f"{name}.py").write_text(dedent(source).replace(old, new))
        invalidate_caches()
        return import_module("their_model").Model()

    yield imported
    forget()


@pytest.mark.parametrize("constant", range(10, 23))
def test_an_edit_to_any_code_in_use_counts(model_after, constant):
    assert Fingerprinter()(model_after()) != Fingerprinter()(model_after(str(constant), "99"))


@pytest.mark.parametrize("edit", [("90", "99"), ("91", "99"), ("\nclass", "\n# A remark.\nclass")])
def test_other_edits_do_not(model_after, edit):
    assert Fingerprinter()(model_after()) == Fingerprinter()(model_after(*edit))


def test_having_been_used_does_not_count(model_after):
    model = model_after()
    before = Fingerprinter()(model)
    for _ in range(50):
        type(model)().fit([[1]])
    assert Fingerprinter()(model) == before


def test_a_library_counts_by_its_version(monkeypatch):
    before = Fingerprinter()(LGBMRegressor())
    monkeypatch.setattr("lightgbm.__version__", "99")
    assert Fingerprinter()(LGBMRegressor()) != before


def test_a_patch_to_a_librarys_estimator_counts(monkeypatch):
    found = {Fingerprinter()(Ridge())}
    for amount in (1, 2):
        monkeypatch.setattr(Ridge.__base__, "predict", adder(amount), raising=False)
        found.add(Fingerprinter()(Ridge()))
    assert len(found) == 3


@pytest.mark.parametrize(
    "function", [lambda: os.environ["DEPTH"], lambda: [os.getenv("DEPTH", 3) for _ in "ab"]]
)
def test_an_environment_variable_counts_if_it_is_named(monkeypatch, function):
    before = Fingerprinter()(function)
    monkeypatch.setenv("ANOTHER", "1")
    assert Fingerprinter()(function) == before
    monkeypatch.setenv("DEPTH", "5")
    assert Fingerprinter()(function) != before


@pytest.mark.parametrize(
    "function",
    [
        lambda name: os.environ[name],
        lambda name: os.environ.get(name, "DEFAULT"),
        lambda name: os.getenv(f"MODEL_{name}"),
        lambda: dict(os.environ),
    ],
)
def test_an_environment_variable_that_is_not_named_leaves_no_fingerprint(function):
    with pytest.raises(NoFingerprint, match="looks up names"):
        Fingerprinter()(function)


def test_the_command_line_counts_if_it_is_read(monkeypatch):
    functions = lambda: sys.argv[1], lambda: sys.maxsize
    before = list(map(Fingerprinter(), functions))
    monkeypatch.setattr(sys, "argv", ["script.py", "5"])
    assert np.equal(before, list(map(Fingerprinter(), functions))).tolist() == [False, True]


@pytest.mark.slow
def test_a_script_resumes_until_its_class_is_edited(tmp_path, store):
    script = tmp_path / "script.py"
    source = f"""
        import dcv
        from sklearn.base import BaseEstimator, RegressorMixin
        from sklearn.model_selection import KFold

        class Constant(RegressorMixin, BaseEstimator):
            def __init__(self, random_state=None):
                self.random_state = random_state
            def fit(self, X, y):
                return self
            def predict(self, X):
                return [1.5] * len(X)

        X, y, cv = [[0]] * 6, range(6), KFold(3, shuffle=True)
        result = dcv.evaluate(Constant(), X, list(y), cv=cv, store={str(store)!r}, n_jobs=1)
        print(result.work["fitted"].item(), result.oof()[0])
    """
    printed = []
    for text in (source, "\n" + source + source.replace("1.5", "2.5")):
        script.write_text(dedent(text))
        printed += output_of(python(script)).splitlines()
    assert printed == ["3 1.5", "0 1.5", "3 2.5"]
