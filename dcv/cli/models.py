"""The models that ``--models`` names: built-in ones, and the user's own."""

import importlib.util
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import cloudpickle
from sklearn import dummy, ensemble, linear_model, neighbors, tree
from sklearn.compose import ColumnTransformer

from dcv.cli.messages import UsageError
from dcv.cli.preprocessing import prepared, prepared_for_boosting
from dcv.cli.splitters import Splitter
from dcv.cli.tables.dataset import TabularData
from dcv.cli.tables.table import check_is_file
from dcv.core.errors import suggestion
from dcv.core.model import task_of
from dcv.core.parts import walk


class _BuiltIn(NamedTuple):
    classifier: Any
    regressor: Any
    needs_scaling: bool = False


_BUILT_IN = {
    "baseline": _BuiltIn(dummy.DummyClassifier, dummy.DummyRegressor),
    "linear": _BuiltIn(
        partial(linear_model.LogisticRegression, max_iter=1000), linear_model.LinearRegression, True
    ),
    "ridge": _BuiltIn(linear_model.RidgeClassifier, linear_model.Ridge, True),
    "knn": _BuiltIn(neighbors.KNeighborsClassifier, neighbors.KNeighborsRegressor, True),
    "tree": _BuiltIn(tree.DecisionTreeClassifier, tree.DecisionTreeRegressor),
    "forest": _BuiltIn(ensemble.RandomForestClassifier, ensemble.RandomForestRegressor),
    "boosting": _BuiltIn(
        ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor
    ),
}
DEFAULT_MODELS = ["baseline", "linear", "knn", "forest", "boosting"]
_RESERVED = ("stack", "row", "group", "truth")  # the other columns of --oof


def build_models(names: list[str], data: TabularData, splitter: Splitter) -> dict[str, Any]:
    models: dict[str, Any] = {}
    for entry in names or DEFAULT_MODELS:
        if ".py" in entry:
            named = _from_file(entry, data, splitter)
        else:
            named = {entry: _built_in(entry.lower(), data, splitter)}
        for name, model in named.items():
            if name in models or name in _RESERVED:
                raise UsageError(f"the name {name!r} is taken; give the model in {entry} another")
            models[name] = model
    return models


def source_files(names: list[str]) -> list[Path]:
    """Return the Python files that ``--models`` names."""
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
    kinds = _BUILT_IN[name]
    model = kinds.classifier() if data.task == "classification" else kinds.regressor()
    if name == "baseline":  # which looks at no feature
        return model
    if name == "boosting":
        return prepared_for_boosting(model, data, splitter)
    return prepared(model, data, splitter, kinds.needs_scaling)


def _from_file(entry: str, data: TabularData, splitter: Splitter) -> dict[str, Any]:
    """Load ``file.py:name``: an estimator, a dict of them, or a function that returns either."""
    file, _, name = entry.rpartition(":")
    try:
        value = _attribute(_imported(Path(file).resolve()), name)
        value = value() if callable(value) and not _is_estimator(value) else value
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"{entry} raised {type(error).__name__}: {error}") from error
    named = value if isinstance(value, Mapping) and value else {name: value}
    return {key: _checked_and_prepared(key, model, data, splitter) for key, model in named.items()}


def _imported(path: Path) -> ModuleType:
    """Run a user's file once. Its classes are pickled by value, so nothing needs the file later."""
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


def _checked_and_prepared(name: object, model: Any, data: TabularData, splitter: Splitter) -> Any:
    """Check a user's model, and put preprocessing before it unless it has a ColumnTransformer."""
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
