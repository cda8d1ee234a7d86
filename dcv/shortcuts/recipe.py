"""Taking a model apart, to see whether a shortcut covers all of it."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    Binarizer,
    FunctionTransformer,
    Normalizer,
    PolynomialFeatures,
    StandardScaler,
)

from dcv.core.model import Model, final_step
from dcv.core.notes import Code
from dcv.fitting.workload import Workload
from dcv.sharing.identity import Same, key_of
from dcv.shortcuts.families import FAMILY_OF
from dcv.shortcuts.family import Family
from dcv.shortcuts.parameters import (
    NoShortcut,
    Understood,
    anything,
    count,
    either,
    flag,
    instance_of,
    one_of,
    understood_parameters,
    unset,
)
from dcv.shortcuts.problem import Steps


def _is_elementwise(function: Any) -> bool:
    return isinstance(function, np.ufunc) and function.signature is None


def _are_degrees(degrees: Any) -> bool:
    return isinstance(degrees, tuple) and len(degrees) == 2 and count(degrees[1])


_STATELESS: dict[type, Understood] = {
    Binarizer: {"threshold": anything, "copy": flag},
    Normalizer: {"norm": anything, "copy": flag},
    PolynomialFeatures: {
        "degree": either(count, _are_degrees),
        "interaction_only": flag,
        "include_bias": flag,
        "order": anything,
    },
    FunctionTransformer: {
        "func": either(unset, _is_elementwise),
        "inverse_func": either(unset, _is_elementwise),
        "kw_args": unset,
        **dict.fromkeys(["validate", "accept_sparse", "check_inverse"], flag),
        **dict.fromkeys(["feature_names_out", "inv_kw_args"], anything),
    },
}
_SCALER: Understood = {"copy": flag, "with_mean": flag, "with_std": flag}
_PIPELINE: Understood = {
    "steps": instance_of(list),
    "memory": anything,
    "verbose": one_of(False),
    "transform_input": lambda names: names in (None, ("X_val",)),  # the defaults
}


def family_of(model: Model) -> Family:
    kind = type(final_step(model.estimator))
    if kind not in FAMILY_OF:
        raise NoShortcut(kind.__name__, Code.NO_FAMILY)
    return FAMILY_OF[kind]


@dataclass(frozen=True, eq=False)
class Recipe:
    """Steps that learn nothing, then perhaps a scaler, then an estimator of a known family."""

    family: Family
    steps: Steps
    estimator: Any
    key: Hashable
    """Equal for models that can share a solver."""

    @classmethod
    def of(cls, workload: Workload, index: int) -> Self:
        model = workload.models[index]
        family = family_of(model)
        parts = list(_parts(model.estimator, ""))
        *before, (_, estimator) = parts
        if model.is_pairwise and before:
            raise NoShortcut("steps come before a precomputed kernel")
        parameters = understood_parameters(estimator, family.estimators[type(estimator)])
        parameters.pop(family.varies or "", None)
        described = [_described(step, last=step is before[-1][1]) for _, step in before]
        steps = _steps(workload, model, parts)
        if steps.scaler is not None and not family.takes_scaler:
            raise NoShortcut("the scaler changes the kernel in every split")
        weights = Same(steps.weights), Same(steps.scaler_weights)
        key = key_of([type(estimator), described, parameters, model.methods]), *weights
        return cls(family, steps, estimator, key)

    @property
    def setting(self) -> Any:
        """The value of the parameter in which the models of one solver differ."""
        return getattr(self.estimator, self.family.varies or "", 0)

    def columns_from(self, columns: int) -> int:
        """About how many columns the final estimator sees."""
        for step in self.steps.stateless:
            if type(step) is PolynomialFeatures:
                degree = int(np.max(step.degree))
                products = sum(math.comb(columns, size) for size in range(degree + 1))
                columns = products if step.interaction_only else math.comb(columns + degree, degree)
        return min(columns, 2**31)


def _parts(estimator: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """The steps of nested pipelines in a row, each with the prefix of its fit parameters."""
    if type(estimator) is not Pipeline:
        if isinstance(estimator, Pipeline):
            raise NoShortcut(f"{type(estimator).__name__} is not a plain Pipeline")
        yield prefix, estimator
        return
    for name, step in understood_parameters(estimator, _PIPELINE)["steps"]:
        if not one_of(None, "passthrough")(step):
            yield from _parts(step, f"{prefix}{name}__")


def _described(step: Any, *, last: bool) -> tuple[type, dict[str, Any]]:
    kind = type(step)
    if kind is StandardScaler and not last:
        raise NoShortcut("StandardScaler is not the last step before the estimator")
    if kind is not StandardScaler and kind not in _STATELESS:
        raise NoShortcut(f"{kind.__name__} may learn from the rows")
    return kind, understood_parameters(step, _STATELESS.get(kind, _SCALER))


def _steps(workload: Workload, model: Model, parts: list[tuple[str, Any]]) -> Steps:
    *before, (prefix, _) = parts
    if model.params and prefix and workload.sklearn_config["enable_metadata_routing"]:
        raise NoShortcut("fit parameters are routed")
    unclaimed = dict(model.params.per_row)
    weights = unclaimed.pop(f"{prefix}sample_weight", None)
    scaler = scaler_weights = None
    if before and type(before[-1][1]) is StandardScaler:
        scaler_prefix, scaler = before.pop()
        scaler_weights = unclaimed.pop(f"{scaler_prefix}sample_weight", None)
    if others := [*unclaimed, *model.params.fixed]:
        raise NoShortcut(f"the fit parameter {others[0]} is not covered")
    return Steps(tuple(step for _, step in before), scaler, scaler_weights, weights)
