"""The file that ``--save`` writes, which every later release must open.

It is a pickle of a dict of built-in types. Each model in it is pickled again on its own, so the
format and the library versions can be read where the models no longer load. No class of dcv's is
in it, but in a model with a threshold or a calibration. To change what a key means, raise
``_VERSION`` and go on reading the earlier ones.
"""

import pickle
import platform
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import cloudpickle
import numpy as np
import pandas as pd
import sklearn

import dcv
from dcv.boosters.labels import EncodedLabels
from dcv.cli.messages import UsageError
from dcv.cli.tables.columns import Column
from dcv.cli.tables.dataset import TabularData
from dcv.cli.tables.table import check_is_file
from dcv.core.arrays import Array, FloatArray
from dcv.core.class_columns import on_classes
from dcv.final.intervals import error_rank, out_of_fold_errors
from dcv.results.result import Result, contents_of

_FORMAT = "dcv model"
_VERSION = 1
_HEAD_BYTES = 64  # enough for the first key and its value


@dataclass(frozen=True)
class Member:
    name: str
    weight: float
    estimator: Any
    predicts_codes: bool
    """Whether it was fitted on the positions of the labels among the classes."""

    @classmethod
    def of(cls, name: str, weight: float, fitted: Any) -> Self:
        is_encoded = isinstance(fitted, EncodedLabels)
        return cls(name, float(weight), fitted.estimator if is_encoded else fitted, is_encoded)

    def predict(self, X: pd.DataFrame, classes: Array | None) -> Array:
        answers = np.ravel(self.estimator.predict(X))
        return classes[answers] if self.predicts_codes and classes is not None else answers

    def probabilities(self, X: pd.DataFrame, classes: Array) -> FloatArray:
        if hasattr(self.estimator, "predict_proba"):
            known = np.arange(len(classes)) if self.predicts_codes else classes
            raw = self.estimator.predict_proba(X)
            return np.asarray(on_classes(known, raw, "predict_proba", self.estimator), float)
        return np.asarray(self.predict(X, classes)[:, np.newaxis] == classes, float)


@dataclass(frozen=True)
class OofErrors:
    """Holds a regressor's absolute out-of-fold errors, from which its intervals are made.

    An interval is centred on the saved model. CV+ would need every split's model in the file.
    """

    ascending: bytes
    n_samples: int
    caveat: str

    @classmethod
    def of(cls, result: Result, name: str) -> Self:
        errors, _, n_samples, caveat = out_of_fold_errors(contents_of(result), name)
        return cls(np.sort(errors[0]).astype("<f8").tobytes(), n_samples, caveat)

    def half_width(self, level: float) -> float:
        errors = np.frombuffer(self.ascending, "<f8")
        return float(errors[error_rank(level, self.n_samples, len(errors))])


@dataclass(frozen=True)
class SavedModel:
    """A weighted mean of fitted models: of their numbers, or of their classes' probabilities."""

    target: str
    classes: list[Any] | None
    columns: list[Column]
    members: list[Member]
    is_stack: bool
    """A stack names the likeliest class, even if it has one member with a threshold of its own."""
    errors: OofErrors | None = None

    @classmethod
    def of_final(cls, final: Any, data: TabularData) -> Self:
        """Save a classifier from ``finalize`` whole, since its rule has the last word."""
        member = Member(final.model_, 1.0, final, predicts_codes=False)
        return cls(str(data.y.name), data.classes, data.columns, [member], is_stack=False)

    @classmethod
    def of(cls, stack: Any, data: TabularData, is_stack: bool, errors: OofErrors | None) -> Self:
        weights = stack.weights_[stack.weights_ > 0]
        members = [
            Member.of(n, weight, stack.named_estimators_[n]) for n, weight in weights.items()
        ]
        return cls(str(data.y.name), data.classes, data.columns, members, is_stack, errors)

    @classmethod
    def load(cls, path: Path) -> Self:
        content = _content_of(path)
        try:
            members = [
                Member(**member | {"estimator": pickle.loads(member["estimator"])})
                for member in content["members"]
            ]
        except Exception as error:
            versions = ", ".join(f"{name} {v}" for name, v in content["written_with"].items())
            raise UsageError(
                f"the models in {path} do not load here ({type(error).__name__}: {error}); "
                f"install what they need: they were saved with {versions}"
            ) from error
        columns = [Column(**column) for column in content["columns"]]
        errors = OofErrors(**content["errors"]) if content.get("errors") else None
        return cls(
            content["target"], content["classes"], columns, members, content["is_stack"], errors
        )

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
            "is_stack": self.is_stack,
            "errors": self.errors and asdict(self.errors),
            "members": [
                vars(member) | {"estimator": cloudpickle.dumps(member.estimator, protocol=5)}
                for member in self.members
            ],
        }
        return pickle.dumps(content, protocol=5)

    def predict(self, X: pd.DataFrame) -> pd.DataFrame:
        """Return the prediction, and each class's probability unless a lone model has none."""
        if self.classes is None:
            mean = sum(member.weight * member.predict(X, None) for member in self.members)
            return pd.DataFrame({"prediction": mean}, X.index)
        classes, first = np.array(self.classes), self.members[0]
        shares = np.sum([m.weight * m.probabilities(X, classes) for m in self.members], axis=0)
        is_alone = not self.is_stack
        labels = first.predict(X, classes) if is_alone else classes[shares.argmax(axis=1)]
        columns = {"prediction": labels}
        if not is_alone or hasattr(first.estimator, "predict_proba"):
            titles = [f"probability:{label}" for label in self.classes]
            columns |= dict(zip(titles, np.minimum(shares, 1).T, strict=True))
        return pd.DataFrame(columns, X.index)


class _PlainUnpickler(pickle.Unpickler):
    """Someone else's pickle, passed by mistake, is refused rather than run."""

    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError(f"it holds a {module}.{name}")


def _content_of(path: Path) -> dict[str, Any]:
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
