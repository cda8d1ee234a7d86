"""Lists every family, path and step rule, and finds the one that covers an estimator."""

from typing import Any, TypeVar

from dcv.core.notes import Code, Reason
from dcv.shortcuts.families import (
    counts,
    discriminant,
    dummy,
    forests,
    kernel_ridge,
    linear,
    logistic,
    naive_bayes,
    neighbors,
    own,
    pls,
    svm,
)
from dcv.shortcuts.families.linear import lasso, tuned
from dcv.shortcuts.family import Family, Path
from dcv.shortcuts.parameters import NoShortcut, check_parameters
from dcv.shortcuts.paths import boosting, pca, ridge
from dcv.shortcuts.paths import forests as tree_counts
from dcv.shortcuts.paths import neighbors as neighbor_counts
from dcv.shortcuts.paths import pls as pls_components
from dcv.shortcuts.steps import encoders, imputers, rowwise, scalers, selectors
from dcv.shortcuts.steps import pca as components
from dcv.shortcuts.steps.rule import StepRule

Entry = TypeVar("Entry", Family, Path, StepRule)

# Of several entries of one kind for one type, the first that covers the parameters is taken.
_ENTRIES: list[Family | Path | StepRule] = [
    counts.FAMILY,
    discriminant.FAMILY,
    forests.FAMILY,
    pls.FAMILY,
    lasso.FAMILY,
    svm.FAMILY,
    tuned.FAMILY,
    dummy.FAMILY,
    kernel_ridge.FAMILY,
    linear.FAMILY,
    logistic.FAMILY,
    naive_bayes.FAMILY,
    neighbors.FAMILY,
    *boosting.PATHS,
    tree_counts.PATH,
    neighbor_counts.PATH,
    pca.PATH,
    pls_components.PATH,
    ridge.PATH,
    *components.RULES,
    *encoders.RULES,
    *imputers.RULES,
    *rowwise.RULES,
    *scalers.RULES,
    *selectors.RULES,
]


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
    for entry in (entry for entry in _ENTRIES if isinstance(entry, kind)):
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
    entries = (entry for entry in _ENTRIES if isinstance(entry, kind))
    keys = (key for entry in entries for key in entry.estimators)
    return list(dict.fromkeys(key for key in keys if isinstance(key, type)))
