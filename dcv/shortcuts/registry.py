"""Finds the family, the path or the step rule that covers an estimator.

All that dcv knows of an estimator is in one module or package of ``models`` or ``steps``, under
the names ``FAMILY``, ``PATHS`` and ``RULES``. Each is imported only when a run needs it.
"""

from collections.abc import Iterable
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

from dcv.core.notes import Code, Reason
from dcv.core.options import ShortcutLevel
from dcv.shortcuts.base import Family, NoShortcut, Path, StepRule, check_parameters
from dcv.shortcuts.base.family import allows
from dcv.shortcuts.models import own

Entry = TypeVar("Entry", Family, Path, StepRule)

# Our modules, by the package that their estimators come from. If several entries of one kind list
# a type, the first that covers its parameters is taken.
_MODULES = {
    "catboost": ["models.boosting"],
    "dcv": ["models.linear.ridge_cv"],
    "lightgbm": ["models.boosting"],
    "xgboost": ["models.boosting"],
    "sklearn.cross_decomposition": ["models.pls"],
    "sklearn.decomposition": ["steps.pca"],
    "sklearn.discriminant_analysis": ["models.discriminant"],
    "sklearn.dummy": ["models.dummy"],
    "sklearn.ensemble": ["models.boosting", "models.forests"],
    "sklearn.feature_selection": ["steps.selectors"],
    "sklearn.gaussian_process": ["models.kernel_ridge"],
    "sklearn.impute": ["steps.imputers"],
    "sklearn.kernel_ridge": ["models.kernel_ridge"],
    "sklearn.linear_model": [
        "models.linear.lasso",
        "models.linear.ridge_cv",
        "models.linear",
        "models.logistic",
        "models.iterations",
    ],
    "sklearn.model_selection": ["models.linear.ridge_cv"],
    "sklearn.naive_bayes": ["models.discrete_naive_bayes", "models.gaussian_naive_bayes"],
    "sklearn.neighbors": ["models.neighbors"],
    "sklearn.neural_network": ["models.iterations"],
    "sklearn.preprocessing": ["steps.encoders", "steps.rowwise", "steps.scalers"],
    "sklearn.svm": ["models.svm", "models.logistic", "models.iterations"],
    "sklearn.tree": ["models.forests"],
}


def find(kind: type[Entry], estimator: Any, level: ShortcutLevel = "exact") -> Entry:
    """Return the entry of this kind that covers the estimator, or raise ``NoShortcut``.

    Types must match exactly, since a subclass may do anything. Paths that are looser than ``level``
    are passed over.
    """
    cls = type(estimator)
    if isinstance(own.FAMILY, kind) and own.METHOD in vars(cls):
        return own.FAMILY
    reason = Reason(Code.NO_FAMILY, cls.__name__)
    if kind is StepRule:
        reason = Reason(Code.NOT_COVERED, f"the step {cls.__name__} is not covered")
    keys: set[Any] = {cls, f"{cls.__module__}.{cls.__name__}"}
    for entry in _of_kind(kind, [cls.__module__]):
        if isinstance(entry, Path) and not allows(level, entry.level):
            continue
        for key in keys & entry.estimators.keys():
            try:
                check_parameters(estimator, entry.estimators[key])
            except NoShortcut as uncovered:
                reason = uncovered.reason
            else:
                return entry
    raise NoShortcut(reason.detail, reason.code)


def covered_types(kind: type[Entry]) -> list[type]:
    """List the estimator types that have an entry of this kind, except those named as text."""
    keys = (key for entry in _of_kind(kind, _MODULES) for key in entry.estimators)
    return list(dict.fromkeys(key for key in keys if isinstance(key, type)))


def _of_kind(kind: type[Entry], packages: Iterable[str]) -> list[Entry]:
    return [entry for package in packages for entry in _entries(package) if isinstance(entry, kind)]


@cache
def _entries(estimator_module: str) -> list[Family | Path | StepRule]:
    """Import and return the entries that may cover an estimator defined in this module."""
    entries: list[Family | Path | StepRule] = []
    for package, names in _MODULES.items():
        if f"{estimator_module}.".startswith(f"{package}."):
            for name in names:
                defined = vars(import_module(f"dcv.shortcuts.{name}"))
                entries += [defined["FAMILY"]] if "FAMILY" in defined else []
                entries += [*defined.get("PATHS", ()), *defined.get("RULES", ())]
    return entries
