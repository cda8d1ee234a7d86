"""Each private name of scikit-learn that dcv uses still means what dcv takes it to mean."""

import ast
import re
from pathlib import Path

import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss, make_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler

import dcv
from dcv.core import sklearn_private

NAMES = {
    "_init_callback_context",
    "_kwargs",
    "_response_method",
    "_safe_indexing",
    "_score_func",
    "_sign",
    "_sklearn_output_config",
    "_skl_callbacks",
}


def test_safe_indexing_takes_rows_of_a_list_and_columns_by_name():
    assert sklearn_private.safe_indexing(["a", "b", "c"], [2, 0]) == ["c", "a"]
    frame = pd.DataFrame({"a": [1], "b": [2]})
    assert list(sklearn_private.safe_indexing(frame, ["b"], axis=1)) == ["b"]


def test_a_scorer_comes_apart_into_the_arguments_that_made_it():
    scorer = make_scorer(
        log_loss, greater_is_better=False, response_method="predict_proba", labels=[0, 1]
    )
    parts = log_loss, {"labels": [0, 1]}, False, "predict_proba"
    assert sklearn_private.scorer_parts(scorer) == parts
    assert sklearn_private.scorer_parts(lambda model, X, y: 0).function is None


def test_the_setting_of_set_output_is_read():
    scaler = StandardScaler()
    assert sklearn_private.transform_output_of(scaler) is None
    assert sklearn_private.transform_output_of(scaler.set_output(transform="pandas")) == "pandas"


def test_callbacks_are_read_and_given_a_context():
    search = GridSearchCV(Ridge(), {"alpha": [1]})
    assert not sklearn_private.callbacks_of(search)
    if hasattr(search, "set_callbacks"):  # from scikit-learn 1.9 on
        assert sklearn_private.root_callback_context(search, 2).max_subtasks == 2
        from sklearn.callback import ProgressBar

        search.set_callbacks(bar := ProgressBar())
        assert list(sklearn_private.callbacks_of(search)) == [bar]


def private_names(source):
    """Yield the private imports from scikit-learn, and uses of its known private attributes."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names) | ast.ImportFrom(names=names):
                paths = [f"{getattr(node, 'module', '')}.{n.name}".lstrip(".") for n in names]
                yield from (path for path in paths if re.match(r"sklearn\b.*\._[^_]", path))
            case ast.Attribute(value=ast.Name("self")):
                pass
            case ast.Attribute(attr=name) | ast.Constant(str(name)) if name in NAMES:
                yield name


@pytest.mark.parametrize(
    "source",
    [
        "from sklearn.utils import _testing",
        "from sklearn.utils._tags import Tags",
        "import sklearn.utils._tags",
        "scorer._sign",
        "getattr(scorer, '_kwargs')",
    ],
)
def test_the_guard_sees_a_private_name(source):
    assert list(private_names(source))


@pytest.mark.slow
def test_no_other_module_uses_a_private_name():
    suspect = re.compile(rf"\b({'|'.join(NAMES)})\b|import sklearn|from sklearn")
    sources = {path: path.read_text("utf-8") for path in Path(dcv.__file__).parent.rglob("*.py")}
    users = [
        p.name for p, text in sources.items() if suspect.search(text) and any(private_names(text))
    ]
    assert users == ["sklearn_private.py"]
