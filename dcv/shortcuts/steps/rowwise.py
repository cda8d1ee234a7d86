"""Covers the steps that learn nothing, so that one transform of all the rows serves every split."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.preprocessing import Binarizer, FunctionTransformer, Normalizer, PolynomialFeatures

from dcv.core.rows import own_copy
from dcv.shortcuts.family import StepRule
from dcv.shortcuts.parameters import NoShortcut, anything, count, either, flag, free, unset
from dcv.shortcuts.problem import Features


def _transform(step: Any, features: Features, weights: Any) -> Features:
    try:
        return Features(clone(step).fit_transform(own_copy(features.matrix)))
    except (TypeError, ValueError):
        raise NoShortcut(f"{type(step).__name__} refuses some of the rows") from None


def _is_elementwise(function: Any) -> bool:
    return isinstance(function, np.ufunc) and function.signature is None


def _are_degrees(degrees: Any) -> bool:
    return isinstance(degrees, tuple) and len(degrees) == 2 and count(degrees[1])


RULES = [
    StepRule(
        {
            Binarizer: {"threshold": anything, "copy": flag},
            Normalizer: {"norm": anything, "copy": flag},
            PolynomialFeatures: {
                "degree": either(count, _are_degrees),
                **free("interaction_only include_bias order"),
            },
            FunctionTransformer: {
                **dict.fromkeys(["func", "inverse_func"], either(unset, _is_elementwise)),
                "kw_args": unset,
                **free("validate accept_sparse check_inverse feature_names_out inv_kw_args"),
            },
        },
        _transform,
    )
]
