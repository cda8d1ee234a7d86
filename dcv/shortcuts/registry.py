"""Lists every family, path and step rule, and finds the one that covers an estimator."""

from collections.abc import Iterable
from functools import cache
from pkgutil import resolve_name
from typing import Any, TypeVar

from dcv.core.notes import Code, Reason
from dcv.shortcuts.families import own
from dcv.shortcuts.family import Family, Path
from dcv.shortcuts.parameters import NoShortcut, check_parameters
from dcv.shortcuts.steps.rule import StepRule

Entry = TypeVar("Entry", Family, Path, StepRule)

# Entries are listed under their estimators' package, so that a run imports only those that it may
# need. Of several of one kind for one type, the first that covers the parameters is taken.
_BY_PACKAGE = {
    "catboost": ["paths.boosting:PATHS"],
    "dcv": ["families.linear.tuned:FAMILY"],
    "lightgbm": ["paths.boosting:PATHS"],
    "xgboost": ["paths.boosting:PATHS"],
    "sklearn.cross_decomposition": ["families.pls:FAMILY", "paths.pls:PATH"],
    "sklearn.decomposition": ["paths.pca:PATH", "steps.pca:RULES"],
    "sklearn.discriminant_analysis": ["families.discriminant:FAMILY"],
    "sklearn.dummy": ["families.dummy:FAMILY"],
    "sklearn.ensemble": ["families.forests:FAMILY", "paths.boosting:PATHS", "paths.forests:PATH"],
    "sklearn.feature_selection": ["steps.selectors:RULES"],
    "sklearn.gaussian_process": ["families.kernel_ridge:FAMILY"],
    "sklearn.impute": ["steps.imputers:RULES"],
    "sklearn.kernel_ridge": ["families.kernel_ridge:FAMILY"],
    "sklearn.linear_model": [
        "families.linear.lasso:FAMILY",
        "families.linear.tuned:FAMILY",
        "families.linear:FAMILY",
        "families.logistic:FAMILY",
        "paths.ridge:PATH",
    ],
    "sklearn.model_selection": ["families.linear.tuned:FAMILY"],
    "sklearn.naive_bayes": ["families.counts:FAMILY", "families.naive_bayes:FAMILY"],
    "sklearn.neighbors": ["families.neighbors:FAMILY", "paths.neighbors:PATH"],
    "sklearn.preprocessing": ["steps.encoders:RULES", "steps.rowwise:RULES", "steps.scalers:RULES"],
    "sklearn.svm": ["families.svm:FAMILY", "families.logistic:FAMILY"],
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
