"""The models that ``--models`` names: built-in ones, and the user's own."""

import importlib.util
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import pandas as pd
from sklearn import dummy, ensemble, linear_model, neighbors, tree
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

from dcv.cli.messages import UsageError
from dcv.cli.splitters import Splitter
from dcv.cli.tables.columns import MOST_CATEGORIES, Kind, are_plain_numbers
from dcv.cli.tables.dataset import TabularData
from dcv.cli.tables.table import check_is_file
from dcv.core.arrays import FloatArray
from dcv.core.errors import suggestion
from dcv.core.model import task_of
from dcv.core.parts import walk

_MOST_WORDS = 300
_FEWEST_VALUES, _LEAST_SHARE = 30, 0.001  # of a column's rows, for every random split to have some
_YEAR, _WEEK, _DAY = 365.2425, 7.0, 1.0
_HARMONICS = 3  # enough to give each day of the week a value of its own
_ROWS_PER_WAVE = 10


class _Family(NamedTuple):
    classifier: Any
    regressor: Any
    needs_scaling: bool = False


_BUILT_IN = {
    "baseline": _Family(dummy.DummyClassifier, dummy.DummyRegressor),
    "linear": _Family(
        partial(linear_model.LogisticRegression, max_iter=1000), linear_model.LinearRegression, True
    ),
    "ridge": _Family(linear_model.RidgeClassifier, linear_model.Ridge, True),
    "knn": _Family(neighbors.KNeighborsClassifier, neighbors.KNeighborsRegressor, True),
    "tree": _Family(tree.DecisionTreeClassifier, tree.DecisionTreeRegressor),
    "forest": _Family(ensemble.RandomForestClassifier, ensemble.RandomForestRegressor),
    "boosting": _Family(
        ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor
    ),
}
DEFAULT_MODELS = ["baseline", "linear", "knn", "forest", "boosting"]
_RESERVED = ("stack", "row", "group", "truth")  # the other columns of --oof


def build_models(names: list[str], data: TabularData, splitter: Splitter) -> dict[str, Any]:
    models: dict[str, Any] = {}
    for entry in names or DEFAULT_MODELS:
        named = (
            _own(entry, data, splitter)
            if ".py" in entry
            else {entry: _built_in(entry, data, splitter)}
        )
        for name, model in named.items():
            if name in models or name in _RESERVED:
                raise UsageError(f"the name {name!r} is taken; give the model in {entry} another")
            models[name] = model
    return models


def source_files(names: list[str]) -> list[Path]:
    return [Path(entry.rpartition(":")[0]) for entry in names if ".py:" in entry]


def check_model_names(names: list[str]) -> None:
    """Check all that can be checked without the data, which may take long to read."""
    for entry in names:
        if ".py" in entry:
            file = entry.rpartition(":")[0]
            if not file.endswith(".py"):
                raise UsageError(f"name the model in the file, as in --models {entry}:model")
            check_is_file(Path(file))
        elif entry.lower() not in _BUILT_IN:
            raise UsageError(
                f"no model {entry!r}; {suggestion(entry, [*_BUILT_IN, 'FILE.py:NAME'])}"
            )


def _built_in(name: str, data: TabularData, splitter: Splitter) -> Any:
    family = _BUILT_IN[name.lower()]
    model = family.classifier() if data.task == "classification" else family.regressor()
    if name.lower() == "boosting":
        return _prepared_for_boosting(model, data, splitter)
    return (
        model
        if name.lower() == "baseline"
        else prepared(model, data, splitter, family.needs_scaling)
    )


def _own(entry: str, data: TabularData, splitter: Splitter) -> dict[str, Any]:
    """``file.py:name`` is an estimator, a dict of them, or a function that returns either."""
    file, _, name = entry.rpartition(":")
    try:
        value = _attribute(_imported(Path(file).resolve()), name)
        value = value() if callable(value) and not _is_estimator(value) else value
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"{entry} raised {type(error).__name__}: {error}") from error
    named = value if isinstance(value, Mapping) and value else {name: value}
    return {key: _suited(key, model, data, splitter) for key, model in named.items()}


def _imported(path: Path) -> ModuleType:
    """Run a user's file. Its classes travel by value, so that nothing needs the file later."""
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("__file__") == str(path):
            return module
    name = f"{path.stem.replace('.', '_')}_for_dcv"
    while name in sys.modules:
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))  # for the modules beside it
    spec.loader.exec_module(module)
    cloudpickle.register_pickle_by_value(module)
    return module


def _attribute(module: ModuleType, name: str) -> Any:
    if not hasattr(module, name):
        public = [other for other in vars(module) if not other.startswith("_")]
        raise UsageError(f"no {name!r} in {module.__file__}; {suggestion(name, public)}")
    return getattr(module, name)


def _is_estimator(value: Any) -> bool:
    return hasattr(value, "fit") and hasattr(value, "get_params") and not isinstance(value, type)


def _suited(name: object, model: Any, data: TabularData, splitter: Splitter) -> Any:
    """A model with a ColumnTransformer picks and prepares its columns itself."""
    if not isinstance(name, str) or not _is_estimator(model):
        raise UsageError(
            f"{name!r} must name a scikit-learn estimator; it is {type(model).__name__}"
        )
    if task_of(model) not in (data.task, "other"):
        raise UsageError(
            f"model {name!r} is for {task_of(model)}, and the task is {data.task}; "
            f"pass another model, or --task {task_of(model)}"
        )
    prepares = any(isinstance(part, ColumnTransformer) for _, part in walk(model))
    return model if prepares else prepared(model, data, splitter, scaled=False)


def prepared(model: Any, data: TabularData, splitter: Splitter, scaled: bool) -> Any:
    """Put before a model the steps that its columns need. Plain numbers need at most a scaler."""
    if are_plain_numbers(data.columns):
        return make_pipeline(StandardScaler(), model) if scaled else model
    numbers = [_imputer(), StandardScaler()] if scaled else [_imputer()]
    categories = OneHotEncoder(
        max_categories=MOST_CATEGORIES, handle_unknown="infrequent_if_exist", sparse_output=False
    )
    parts = [
        ("numbers", make_pipeline(*numbers), _named(data, "number") + _named(data, "date")),
        ("categories", categories, _named(data, "category")),
    ]
    return make_pipeline(_with_cycles_and_words(parts, data, splitter), model)


def _prepared_for_boosting(model: Any, data: TabularData, splitter: Splitter) -> Any:
    """Boosting splits on categories and gaps itself. It takes a new category for a gap."""
    if are_plain_numbers(data.columns):
        return model
    categories, numbers = _named(data, "category"), _named(data, "number") + _named(data, "date")
    codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
    if any(len(column.categories) > model.max_bins for column in data.columns):
        codes.set_params(max_categories=model.max_bins)  # only then, since counting is slow
    filled = [name for name in numbers if _may_be_all_gaps(data.X[name], data, splitter)]
    parts = [
        ("categories", codes, categories),
        ("numbers", "passthrough", sorted(set(numbers) - set(filled))),
        ("filled", _imputer(), filled),
    ]
    model.set_params(categorical_features=list(range(len(categories))) or None)
    return make_pipeline(_with_cycles_and_words(parts, data, splitter), model)


def _may_be_all_gaps(values: pd.Series, data: TabularData, splitter: Splitter) -> bool:
    """Tell whether a training set might have no value of a column, at which boosting fails."""
    if splitter.first_training is not None or data.groups is not None:
        return bool(values.hasnans)
    # The limits are for training on half of the rows, and a shuffle may train on fewer.
    n_values = values.count() * min(2 * (1 - splitter.test_share), 1)
    return bool(n_values < max(_FEWEST_VALUES, _LEAST_SHARE * len(values)))


def _imputer() -> Any:
    return SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)


def _with_cycles_and_words(
    parts: Sequence[tuple[str, Any, Any]], data: TabularData, splitter: Splitter
) -> Any:
    words = [(f"words{at}", _words(), name) for at, name in enumerate(_named(data, "text"))]
    return ColumnTransformer([*parts, *_cycles(data, splitter), *words], sparse_threshold=0)


def _named(data: TabularData, kind: Kind) -> list[str]:
    return sorted(column.name for column in data.columns if column.kind == kind)


def _words() -> Any:
    return TfidfVectorizer(max_features=_MOST_WORDS, token_pattern=r"\w+", sublinear_tf=True)


def _cycles(data: TabularData, splitter: Splitter) -> Iterator[tuple[str, Any, list[str]]]:
    """Encode as waves a date's place in the cycles that every training set can teach."""
    rows = slice(None) if splitter.first_training is None else splitter.first_training
    for at, name in enumerate(_named(data, "date")):
        if not (frequencies := _frequencies(data.X[name].iloc[rows].dropna().to_numpy())):
            continue
        rates = np.array([[2 * np.pi * k / days for k, days in frequencies]])
        waves = make_pipeline(
            SimpleImputer(strategy="median", keep_empty_features=True),
            FunctionTransformer(np.dot, kw_args={"b": rates}),
            make_union(FunctionTransformer(np.sin), FunctionTransformer(np.cos)),
        )
        yield f"cycles{at}", waves, [name]


def _frequencies(days: FloatArray) -> list[tuple[int, float]]:
    """List the waves that these dates determine, as (harmonic, length of the cycle in days).

    Over part of a cycle its waves are nearly collinear, and a linear model that is fitted to them
    predicts wildly for the rest of it. So the dates must span the cycle, and tell its parts apart.
    """
    if len(moments := np.unique(days)) < 2:
        return []
    step = np.diff(moments).min()
    harmonics = {
        _YEAR: min(_HARMONICS, int(1.05 * _YEAR / (2 * step))),  # two for quarters, none for years
        _WEEK: _HARMONICS if step < 28 else 0,
        _DAY: _HARMONICS if np.ptp(moments % 1) > 1 / 23 else 0,  # more than daylight saving
    }
    return [
        (k, cycle)
        for cycle, n in harmonics.items()
        if np.ptp(moments) + step >= 0.95 * cycle and len(days) >= 2 * n * _ROWS_PER_WAVE
        for k in range(1, n + 1)
    ]
