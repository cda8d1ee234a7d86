"""``TransformedTargetRegressor`` with a function and its inverse that both work row by row.

The shortcut runs on the transformed target, and its predictions pass through the inverse. That may
magnify their errors, and the risk grows by as much: equation (3.10).
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from dcv.core.arrays import Array
from dcv.core.dataset import Target
from dcv.shortcuts.base import TOLERANCE, Answer, NoShortcut, Problem, typical_sizes, worst
from dcv.shortcuts.steps.rowwise import check_rowwise, is_elementwise, refusing_on_error


class TargetFunction:
    """Turns the user's ``outer`` target into the ``inner`` one that the wrapped regressor sees.

    ``wrapper`` is the ``TransformedTargetRegressor``. If it is None, nothing changes.
    """

    def __init__(self, wrapper: Any, target: Target) -> None:
        self._wrapper, self.outer, self.inner = wrapper, target, target
        if wrapper is not None:
            if np.ndim(target.y) != 1 or target.values.dtype.kind not in "iuf":
                raise NoShortcut("a transformed target is not one column of numbers")
            values = _checked_call(wrapper.func, target.values[:, None])
            _checked_call(wrapper.inverse_func, values)
            self.inner = Target(values[:, 0], target.task)

    @cached_property
    def scale(self) -> Array:
        """The typical size of the outer target, against which its errors are judged."""
        return typical_sizes(self.outer.values[:, None])

    def undone(self, answer: Answer, problem: Problem) -> Answer:
        """Turn an answer for the inner target into one for the outer."""
        if self._wrapper is None:
            return answer
        values, growth = self._inverse(answer.responses["predict"], problem)
        answer = replace(answer, responses={"predict": values})
        if answer.new:
            values, of_new = self._inverse(answer.new["predict"], problem)
            answer, growth = replace(answer, new={"predict": values}), np.maximum(growth, of_new)
        return replace(answer, risk=answer.risk * growth)

    def _inverse(self, inner: Array, problem: Problem) -> tuple[Array, Array]:
        """Return the outer values, and the factor by which each split's risk grows."""

        def inverse(values: Array) -> Array:
            return np.reshape(self._wrapper.inverse_func(values.reshape(-1, 1).copy()), inner.shape)

        values, precise = inverse(inner), inner.astype(np.float64)
        allowed = TOLERANCE * np.maximum(np.abs(precise), problem.scale)
        change = np.abs(inverse(precise + allowed) - inverse(precise))
        growth = change / (TOLERANCE * np.maximum(np.abs(values), self.scale))
        return values, np.maximum(worst(growth), 1)


def _checked_call(function: Callable[[Array], Any], values: Array) -> Array:
    """Return ``function(values)``, or refuse unless it keeps the shape and works row by row."""
    with refusing_on_error("the target's function"):
        result = np.asarray(function(values.copy()))
        if not is_elementwise(function):
            check_rowwise(lambda rows: np.asarray(function(rows)), values, result)
    if result.shape != values.shape:
        raise NoShortcut("the target's function changes its shape")
    return result
