"""Checks the arguments that scikit-learn checks, before anything is split or fitted."""

from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

_Rule = tuple[str, Callable[[Any], bool]]
"""What an argument must be, in words, and the test of that."""


class InvalidArgument(ValueError, TypeError):
    """Is both kinds of error, like scikit-learn's, so that a handler of either catches it."""


def _one_of(*choices: str) -> _Rule:
    wanted = "one of " + ", ".join(map(repr, choices))
    return wanted, lambda value: isinstance(value, str) and value in choices


_FLAG: _Rule = "True or False", lambda value: isinstance(value, bool | np.bool_)
_COUNT: _Rule = "an int of at least 1", lambda value: isinstance(value, Integral) and int(value) > 0
_VALUES: _Rule = (
    "a list or an array with at least one value",
    lambda value: hasattr(value, "__len__") and not isinstance(value, str) and len(value) > 0,
)
_COUNT_OR_SHARE: _Rule = (
    "an int of at least 1, or a float between 0 and 1",
    lambda value: _COUNT[1](value) or (isinstance(value, Real) and 0 < float(value) < 1),
)
_GRID: _Rule = "a dict or a list of dicts", lambda value: isinstance(value, dict | list)
_RULES: dict[str, _Rule] = {
    "direction": _one_of("forward", "backward"),
    "error_score": (
        "'raise' or a number",
        lambda value: value == "raise" if isinstance(value, str) else isinstance(value, Real),
    ),
    "estimator": (
        "an instance with a fit method",
        lambda value: hasattr(value, "fit") and not isinstance(value, type),
    ),
    "exploit_incremental_learning": _FLAG,
    "importance_getter": ("a str or a callable", lambda v: isinstance(v, str) or callable(v)),
    "method": _one_of("predict", "predict_proba", "predict_log_proba", "decision_function"),
    "min_features_to_select": _COUNT,
    "n_features_to_select": (
        f"'auto', {_COUNT_OR_SHARE[0]}",
        lambda value: _COUNT_OR_SHARE[1](value) or (np.isscalar(value) and value in ("auto", 1.0)),
    ),
    "n_iter": _COUNT,
    "n_permutations": _COUNT,
    "param_distributions": _GRID,
    "param_grid": _GRID,
    "param_name": ("a str", lambda value: isinstance(value, str)),
    "param_range": _VALUES,
    "params": ("a dict or None", lambda value: isinstance(value, dict | None)),
    "permute": _one_of("auto", "rows", "within_groups", "groups"),
    "pre_dispatch": ("an int or a str", lambda value: isinstance(value, Integral | str | None)),
    "race": _FLAG,
    "refit": (
        "True, False, a metric's name or a callable",
        lambda value: isinstance(value, bool | np.bool_ | str) or callable(value),
    ),
    "return_estimator": _FLAG,
    "return_indices": _FLAG,
    "return_times": _FLAG,
    "return_train_score": _FLAG,
    "shuffle": _FLAG,
    "step": _COUNT_OR_SHARE,
    "tol": (
        "a finite number or None",
        lambda value: value is None or (isinstance(value, Real) and np.isfinite(float(value))),
    ),
    "train_sizes": _VALUES,
    "verbose": (
        "an int of at least 0",
        lambda value: isinstance(value, Integral | np.bool_) and int(value) >= 0,
    ),
}


def check_arguments(caller: str, arguments: Mapping[str, Any]) -> None:
    """Raise if an argument breaks its rule. Others are checked where they are used."""
    for name, value in arguments.items():
        if name in _RULES and not _RULES[name][1](value):
            raise InvalidArgument(
                f"The {name!r} parameter of {caller} must be {_RULES[name][0]}. "
                f"Got {value!r} instead."
            )
