"""The parameter values that a shortcut understands. Any other means refit."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from dcv.core.notes import Code, Reason

Check = Callable[[Any], bool]
Understood = Mapping[str, Check]


class NoShortcut(Exception):
    """Says, in words for ``result.work``, why a model must be refitted."""

    def __init__(self, detail: str = "", code: Code = Code.NOT_COVERED) -> None:
        super().__init__(detail)
        self.reason = Reason(code, detail)


def anything(value: Any) -> bool:
    """For a parameter with no effect on predictions. If it is invalid, the audit's fit says so."""
    return True


def one_of(*choices: str | bool | None) -> Check:
    return lambda value: isinstance(value, str | bool | np.bool_ | None) and value in choices


def at_least(lowest: float) -> Check:
    return lambda value: isinstance(value, Real) and lowest <= float(value) < math.inf


def positive(value: Any) -> bool:
    return at_least(0)(value) and bool(value > 0)


def count(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0


def either(*checks: Check) -> Check:
    return lambda value: any(check(value) for check in checks)


def instance_of(kind: type) -> Check:
    return lambda value: isinstance(value, kind)


flag = one_of(True, False)
unset = one_of(None)


def understood_parameters(estimator: Any, understood: Understood) -> dict[str, Any]:
    """The estimator's parameters, provided that each is known and has a value that is covered."""
    kind = type(estimator).__name__
    parameters: dict[str, Any] = estimator.get_params(deep=False)
    for name, value in parameters.items():
        if name not in understood or not understood[name](value):
            shown = repr(value) if isinstance(value, str | Real | None) else "..."
            raise NoShortcut(f"{kind}({name}={shown}) is not covered")
    if any("callback" in name or hasattr(type(estimator), name) for name in vars(estimator)):
        raise NoShortcut(f"this {kind} has callbacks or replaced methods")
    return parameters
