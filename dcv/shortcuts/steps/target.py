"""Covers ``TransformedTargetRegressor`` with a function and its inverse, both of single rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from dcv.core.arrays import Array
from dcv.core.dataset import Target
from dcv.shortcuts.base.answers import TOLERANCE, Answer, worst
from dcv.shortcuts.base.parameters import NoShortcut
from dcv.shortcuts.base.problem import Problem, typical_sizes
from dcv.shortcuts.steps.rowwise import check_rowwise, is_elementwise


class TargetFunction:
    """Gives the estimator its target, and maps its answers back. ``wrapper`` may be None."""

    def __init__(self, wrapper: Any, target: Target) -> None:
        self._wrapper, self.outer, self.inner = wrapper, target, target
        if wrapper is not None:
            if np.ndim(target.y) != 1 or target.values.dtype.kind not in "iuf":
                raise NoShortcut("a transformed target is not one column of numbers")
            values = _checked(wrapper.func, target.values[:, None])
            _checked(wrapper.inverse_func, values)
            self.inner = Target(values[:, 0], target.task)

    @cached_property
    def scale(self) -> Array:
        return typical_sizes(self.outer.values[:, None])

    def undone(self, answer: Answer, problem: Problem) -> Answer:
        if self._wrapper is None:
            return answer
        values, growth = self._inverse(answer.responses["predict"], problem)
        answer = replace(answer, responses={"predict": values})
        if answer.new:
            values, of_new = self._inverse(answer.new["predict"], problem)
            answer, growth = replace(answer, new={"predict": values}), np.maximum(growth, of_new)
        return replace(answer, risk=answer.risk * growth)

    def _inverse(self, inner: Array, problem: Problem) -> tuple[Array, Array]:
        """Return the outer values, and how much each split's relative errors grow on the way."""
        moved = inner + TOLERANCE * np.maximum(np.abs(inner), problem.scale).astype(np.float64)
        values, *ends = (
            np.reshape(self._wrapper.inverse_func(each.reshape(-1, 1).copy()), inner.shape)
            for each in (inner, inner.astype(np.float64), moved)
        )
        growth = np.abs(ends[1] - ends[0]) / (TOLERANCE * np.maximum(np.abs(values), self.scale))
        return values, np.maximum(worst(growth), 1)


def _checked(function: Callable[[Array], Any], values: Array) -> Array:
    try:
        result = np.asarray(function(values.copy()))
        if not is_elementwise(function):
            check_rowwise(lambda rows: np.asarray(function(rows)), values, result)
    except NoShortcut:
        raise
    except Exception as error:  # it is the user's, and the refits will show it
        raise NoShortcut(f"the target's function raised {type(error).__name__}") from None
    if result.shape != values.shape:
        raise NoShortcut("the target's function changes its shape")
    return result
