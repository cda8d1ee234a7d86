"""The file that ``--save`` writes: a model from ``finalize``, and how to read a table for it.

It is a pickle of a dict of built-in types. The model in it is pickled again on its own, so that the
format and the library versions can be read even where the model no longer loads. Every later
release must open the file: to change what a key means, raise ``_VERSION`` and add a migration.
"""

import pickle
import platform
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import cloudpickle
import numpy as np
import sklearn

import dcv
from dcv.boosters.labels import EncodedLabels
from dcv.cli.messages import UsageError
from dcv.cli.tables.columns import Column
from dcv.cli.tables.table import check_is_file
from dcv.core.dataset import Target
from dcv.final.estimators import FinalClassifier, FinalRegressor
from dcv.final.intervals import CVPlus, FittedModels
from dcv.stacking.estimators import stack_with_weights

_FORMAT = "dcv model"
_VERSION = 2
_HEAD_BYTES = 64  # enough for the first key and its value


@dataclass(frozen=True)
class SavedModel:
    final: Any
    """A ``FinalClassifier`` or ``FinalRegressor``, which takes a frame of the ``columns``."""
    columns: list[Column]
    target: str
    classes: list[Any] | None
    """The target's labels. A model that was fitted on the last window may know fewer."""

    @classmethod
    def load(cls, path: Path) -> Self:
        content = _content_of(path)
        try:
            is_old = content["version"] == 1
            final = _from_format_1(content) if is_old else pickle.loads(content["model"])
        except Exception as error:
            versions = ", ".join(f"{name} {v}" for name, v in content["written_with"].items())
            raise UsageError(
                f"the models in {path} do not load here ({type(error).__name__}: {error}); "
                f"install what they need: they were saved with {versions}"
            ) from error
        columns = [Column(**column) for column in content["columns"]]
        return cls(final, columns, content["target"], content["classes"])

    def dumps(self) -> bytes:
        content = {
            "format": _FORMAT,
            "version": _VERSION,
            "written_with": {
                "python": platform.python_version(),
                "dcv": dcv.__version__,
                "scikit-learn": sklearn.__version__,
                "numpy": np.__version__,
            },
            "target": self.target,
            "classes": self.classes,
            "columns": list(map(asdict, self.columns)),
            "model": cloudpickle.dumps(self.final, protocol=5),  # with the classes of FILE.py
        }
        return pickle.dumps(content, protocol=5)


class _PlainUnpickler(pickle.Unpickler):
    """Loads built-in types only, so that another pickle, passed by mistake, runs no code."""

    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError(f"it holds a {module}.{name}")


def _content_of(path: Path) -> dict[str, Any]:
    """Return the file's dict, having checked that this release can read its format."""
    check_is_file(path)
    foreign = UsageError(f"{path} is no model that 'dcv run --save' wrote")
    with path.open("rb") as file:
        try:
            content = _PlainUnpickler(file).load()
        except Exception as error:
            file.seek(0)
            if _FORMAT.encode() in file.read(_HEAD_BYTES):
                raise UsageError(f"{path} is damaged; copy it again, or save it anew") from error
            raise foreign from error
    if not isinstance(content, dict) or content.get("format") != _FORMAT:
        raise foreign
    if content["version"] > _VERSION:
        raise UsageError(
            f"{path} has format {content['version']}, and this dcv reads up to {_VERSION}; "
            "upgrade dcv"
        )
    return content


def _from_format_1(content: dict[str, Any]) -> Any:
    """Build the final model that predicts as a file of dcv 0.1.0 or 0.2.0 did.

    Such a file has ``members``: fitted models with weights. One with a threshold or a calibration
    is a final model already. From 0.2.0 on, a regressor also has its out-of-fold ``errors``.
    """
    classes = None if content["classes"] is None else np.array(content["classes"])
    members = {member["name"]: _member_model(member, classes) for member in content["members"]}
    name, model = next(iter(members.items()))
    if content["is_stack"]:
        weights = np.array([member["weight"] for member in content["members"]])
        target = Target(classes, "regression" if classes is None else "classification")
        name, model = "stack", stack_with_weights(members, weights, target)
    if isinstance(model, FinalClassifier):
        return model
    learnt = {"model_": name, "estimator_": model}
    if classes is not None:
        return FinalClassifier(model)._adopt(learnt | {"_rule": None})
    intervals = None
    if saved := content.get("errors"):
        errors = np.frombuffer(saved["ascending"], "<f8")
        sizes, n_samples = np.array([len(errors)]), saved["n_samples"]
        intervals = CVPlus(FittedModels([model]), errors[None], sizes, n_samples, saved["caveat"])
    return FinalRegressor(model)._adopt(learnt | {"_intervals": intervals})


def _member_model(member: dict[str, Any], classes: Any) -> Any:
    model = pickle.loads(member["estimator"])
    if member["predicts_codes"]:  # it was fitted on the labels' positions in ``classes``
        model = EncodedLabels(model)
        model.classes_ = classes
    return model
