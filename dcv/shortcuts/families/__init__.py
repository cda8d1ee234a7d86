"""The families of models that have a shortcut. A new one is a module here and a line below."""

from dcv.shortcuts.families import (
    discriminant,
    dummy,
    kernel_ridge,
    linear,
    logistic,
    naive_bayes,
    neighbors,
)

_FAMILIES = (
    discriminant.FAMILY,
    dummy.FAMILY,
    kernel_ridge.FAMILY,
    linear.FAMILY,
    logistic.FAMILY,
    naive_bayes.FAMILY,
    neighbors.FAMILY,
)
FAMILY_OF = {kind: family for family in _FAMILIES for kind in family.estimators}
