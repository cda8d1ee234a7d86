"""Estimators for which one fit answers for every smaller value of a parameter."""

from typing import Any

from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from dcv.core.model import Params
from dcv.sharing.families.boosting import Stages
from dcv.sharing.families.family import Family
from dcv.sharing.families.forests import Trees
from dcv.sharing.families.neighbors import Neighbors
from dcv.sharing.families.pca import PrincipalComponents
from dcv.sharing.families.pls import LatentComponents
from dcv.sharing.families.ridge import Penalties

FAMILIES: dict[type, type[Family]] = {
    ExtraTreesClassifier: Trees,
    ExtraTreesRegressor: Trees,
    GradientBoostingClassifier: Stages,
    GradientBoostingRegressor: Stages,
    KNeighborsClassifier: Neighbors,
    KNeighborsRegressor: Neighbors,
    PCA: PrincipalComponents,
    PLSRegression: LatentComponents,
    RandomForestClassifier: Trees,
    RandomForestRegressor: Trees,
    Ridge: Penalties,
    RidgeClassifier: Penalties,
}


def family_of(step: Any, params: Params, is_final: bool) -> type[Family] | None:
    """The step's family, if that understands all of its settings."""
    family = FAMILIES.get(type(step))
    if family is None or family.transforms == is_final:
        return None
    if params.fixed or params.per_row.keys() - {"sample_weight"}:
        return None
    return family if family.understands(step) else None
