"""Describes the parameter values that a shortcut covers. Any other value means refits.

A ``ParamSpec`` has a check for every parameter of an estimator, for example
``{"alpha": at_least(0), "solver": one_of("auto", "svd"), **free("tol random_state")}``. A parameter
that it does not list, such as one that a later scikit-learn adds, is not covered.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from dcv.core.notes import Code, Reason
from dcv.core.parts import own_params

Check = Callable[[Any], bool]
ParamSpec = Mapping[str, Check]


class NoShortcut(Exception):
    """Raised where a model must be refitted. ``detail`` says why, in words for ``result.work``."""

    def __init__(self, detail: str = "", code: Code = Code.NOT_COVERED) -> None:
        super().__init__(detail)
        self.reason = Reason(code, detail)


@dataclass(frozen=True)
class Required:
    """Marks a parameter that must be set, where ``get_params`` omits unset ones, as CatBoost's."""

    check: Check

    def __call__(self, value: Any) -> bool:
        return value is not None and self.check(value)


def anything(value: Any) -> bool:
    """Allow any value. If it is invalid, the audit's fit says so."""
    return True


def free(names: str) -> ParamSpec:
    """Allow any value for each of these parameters, whose names are separated by spaces."""
    return dict.fromkeys(names.split(), anything)


def one_of(*choices: str | float | None) -> Check:
    return lambda value: isinstance(value, str | Real | np.bool_ | None) and value in choices


def at_least(lowest: float) -> Check:
    """Allow a finite number from ``lowest`` up."""
    return lambda value: isinstance(value, Real) and lowest <= float(value) < math.inf


def positive(value: Any) -> bool:
    return at_least(0)(value) and bool(value > 0)


def count(value: Any) -> bool:
    """Allow an integer from 1 up."""
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0


def either(*checks: Check) -> Check:
    return lambda value: any(check(value) for check in checks)


flag = one_of(True, False)
unset = one_of(None)
class_weights = either(one_of(None, "balanced"), lambda given: isinstance(given, dict))


def check_parameters(estimator: Any, covered: ParamSpec) -> None:
    """Raise ``NoShortcut`` unless each parameter is known and has a value that is covered."""
    kind = type(estimator).__name__
    required = (name for name, check in covered.items() if isinstance(check, Required))
    params = dict.fromkeys(required) | own_params(estimator)
    for name, value in params.items():
        if name not in covered or not covered[name](value):
            shown = repr(value) if isinstance(value, str | Real | None) else "..."
            raise NoShortcut(f"{kind}({name}={shown}) is not covered")
    others = vars(estimator).keys() - params.keys()
    if any("callback" in name or hasattr(type(estimator), name) for name in others):
        raise NoShortcut(f"this {kind} has callbacks or replaced methods")
