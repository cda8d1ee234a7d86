"""Lists every family, path and step rule, and finds the one that covers an estimator."""

from collections.abc import Iterable
from functools import cache
from pkgutil import resolve_name
from typing import Any, TypeVar

from dcv.core.notes import Code, Reason
from dcv.shortcuts.base.family import Family, Path
from dcv.shortcuts.base.parameters import NoShortcut, check_parameters
from dcv.shortcuts.base.step_rule import StepRule
from dcv.shortcuts.models import own

Entry = TypeVar("Entry", Family, Path, StepRule)

# Entries are listed under their estimators' package, so that a run imports only those that it may
# need. Of several of one kind for one type, the first that covers the parameters is taken.
_BY_PACKAGE = {
    "catboost": ["models.boosting:PATHS"],
    "dcv": ["models.linear.tuned:FAMILY"],
    "lightgbm": ["models.boosting:PATHS"],
    "xgboost": ["models.boosting:PATHS"],
    "sklearn.cross_decomposition": ["models.pls.leave_out:FAMILY", "models.pls.path:PATH"],
    "sklearn.decomposition": ["steps.pca_path:PATH", "steps.pca:RULES"],
    "sklearn.discriminant_analysis": ["models.discriminant:FAMILY"],
    "sklearn.dummy": ["models.dummy:FAMILY"],
    "sklearn.ensemble": [
        "models.forests.leave_out:FAMILY",
        "models.boosting:PATHS",
        "models.forests.path:PATH",
    ],
    "sklearn.feature_selection": ["steps.selectors:RULES"],
    "sklearn.gaussian_process": ["models.kernel_ridge:FAMILY"],
    "sklearn.impute": ["steps.imputers:RULES"],
    "sklearn.kernel_ridge": ["models.kernel_ridge:FAMILY"],
    "sklearn.linear_model": [
        "models.linear.lasso:FAMILY",
        "models.linear.tuned:FAMILY",
        "models.linear:FAMILY",
        "models.logistic:FAMILY",
        "models.linear.path:PATH",
    ],
    "sklearn.model_selection": ["models.linear.tuned:FAMILY"],
    "sklearn.naive_bayes": [
        "models.discrete_naive_bayes:FAMILY",
        "models.gaussian_naive_bayes:FAMILY",
    ],
    "sklearn.neighbors": ["models.neighbors:FAMILY", "models.neighbors.path:PATH"],
    "sklearn.preprocessing": ["steps.encoders:RULES", "steps.rowwise:RULES", "steps.scalers:RULES"],
    "sklearn.svm": ["models.svm:FAMILY", "models.logistic:FAMILY"],
}


@cache
def _entries(module: str) -> list[Any]:
    """Import the entries that may cover an estimator of this module."""
    packages = (package for package in _BY_PACKAGE if f"{module}.".startswith(f"{package}."))
    found = (resolve_name(f"dcv.shortcuts.{name}") for p in packages for name in _BY_PACKAGE[p])
    return [entry for each in found for entry in (each if isinstance(each, Iterable) else [each])]


def find(kind: type[Entry], estimator: Any) -> Entry:
    """Return the entry of this kind that covers the estimator, or raise ``NoShortcut``.

    Types must match exactly, since a subclass may do anything.
    """
    if isinstance(own.FAMILY, kind) and own.METHOD in vars(type(estimator)):
        return own.FAMILY
    name = type(estimator).__name__
    reason = Reason(Code.NO_FAMILY, name)
    if kind is StepRule:
        reason = Reason(Code.NOT_COVERED, f"the step {name} is not covered")
    keys: set[Any] = {type(estimator), f"{type(estimator).__module__}.{name}"}
    for entry in (each for each in _entries(type(estimator).__module__) if isinstance(each, kind)):
        for key in keys & entry.estimators.keys():
            try:
                check_parameters(estimator, entry.estimators[key])
            except NoShortcut as uncovered:
                reason = uncovered.reason
            else:
                return entry
    raise NoShortcut(reason.detail, reason.code)


def covered_types(kind: type[Entry]) -> list[type]:
    """List the estimator types that have an entry of this kind, but for those named as text."""
    entries = (
        each for package in _BY_PACKAGE for each in _entries(package) if isinstance(each, kind)
    )
    keys = (key for entry in entries for key in entry.estimators)
    return list(dict.fromkeys(key for key in keys if isinstance(key, type)))
