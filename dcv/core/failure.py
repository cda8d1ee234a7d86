"""A fit that went wrong, as a value that can travel and be kept."""

import pickle
import traceback
from dataclasses import dataclass
from typing import Literal, Self

import cloudpickle

FailureKind = Literal["error", "scoring", "exit", "crash", "memory", "timeout"]


@dataclass(frozen=True)
class Failure:
    """Why a split gave nothing or, for the kind ``"scoring"``, no value of one metric."""

    split: int
    kind: FailureKind
    message: str
    traceback: str = ""
    pickled_error: bytes | None = None
    metric: str | None = None
    in_fit: bool = True
    """False if the model was fitted, and then failed to predict, score or extract."""

    @classmethod
    def of(
        cls, error: BaseException, split: int, *, metric: str | None = None, in_fit: bool = True
    ) -> Self:
        message = f"{type(error).__name__}: {error}"
        text = "".join(traceback.format_exception(error))
        kind = _kind_of(error) if metric is None else "scoring"
        return cls(split, kind, message, text, _pickled(error), metric, in_fit and metric is None)

    def exception(self) -> Exception:
        """The original exception if it survives pickling, or else one that quotes it."""
        error = _unpickled(self.pickled_error)
        if not isinstance(error, Exception):
            error = (TimeoutError if self.kind == "timeout" else RuntimeError)(self.message)
        if self.traceback:
            error.__cause__ = FitTraceback(f"\n{self.traceback}")
        return error


class FitTraceback(Exception):
    """Shows where an exception was raised, which may have been in another process."""


def _kind_of(error: BaseException) -> FailureKind:
    if isinstance(error, SystemExit):
        return "exit"
    return "memory" if isinstance(error, MemoryError) else "error"


def _pickled(error: BaseException) -> bytes | None:
    try:
        return bytes(cloudpickle.dumps(error))
    except Exception:
        return None


def _unpickled(pickled: bytes | None) -> object:
    try:
        return pickle.loads(pickled) if pickled else None
    except Exception:
        return None
