"""Describes a step as a member of a grid: its path, and its parameters in a standard form."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from dcv.core.options import ShortcutLevel
from dcv.shortcuts.base import NoShortcut, Path, PathSolver, Setting
from dcv.shortcuts.models.equivalents import standard_form
from dcv.shortcuts.registry import find

# The path of an estimator that has none. Its grids hold only equivalent candidates.
_NO_PATH = Path((), {}, PathSolver)


@dataclass(frozen=True, eq=False)
class Variant:
    """One of the user's steps, beside an equivalent ``estimator`` in the standard form."""

    path: Path
    estimator: Any
    setting: Setting
    changes: Mapping[str, Any]
    """The standard values of the parameters that have any."""
    given: Mapping[str, Any]
    """The user's values of those parameters."""

    @classmethod
    def of(cls, step: Any, level: ShortcutLevel, n_columns: int | None) -> Self:
        """Raise ``NoShortcut`` for a step that has neither a path nor a standard form."""
        changes = standard_form(step, n_columns)
        estimator = with_params(copy.copy(step), changes) if changes else step
        try:
            path = find(Path, estimator, level)
        except NoShortcut:
            if changes is None:
                raise
            path = _NO_PATH
        given = {name: getattr(step, name) for name in changes or ()}
        return cls(path, estimator, path.setting(estimator), changes or {}, given)

    def differences(self, other: "Variant") -> list[str]:
        """Name the parameters to which the user gave other values, with the same standard form."""
        common = (
            name for name, value in self.changes.items() if (name, value) in other.changes.items()
        )
        return [name for name in common if self.given[name] != other.given[name]]


def with_params(estimator: Any, params: Mapping[str, Any]) -> Any:
    """Set parameters in place, without the inspection that makes ``set_params`` slow."""
    for name, value in params.items():
        setattr(estimator, name, value)
    return estimator


def count_columns(X: Any) -> int | None:
    if isinstance(X, list) and X and isinstance(X[0], list | tuple):
        return len(X[0])
    shape: tuple[int, ...] = getattr(X, "shape", ())
    return int(shape[1]) if len(shape) == 2 else None
