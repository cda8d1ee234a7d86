"""Runs BFGS on many small convex problems at once, each from a good estimate of its Hessian."""

from collections.abc import Callable

import numpy as np

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.linalg.blocks import lengths
from dcv.shortcuts.linalg.downdate import Downdate

MAX_STEPS = 40

_History = list[tuple[Array, Array, Array]]
"""For each step so far: the step s, the change y in the gradient, and rho = 1 / (y's)."""


def minimise(
    gradient_at: Callable[[Array, IntArray], Array],
    first: Array,
    hessians: Downdate,
    tolerance: Array,
) -> tuple[Array, Array]:
    """Step from the origin until each problem's step is no longer than its ``tolerance``.

    ``first`` has the gradients at the origin, shape (n_problems, n_parameters). Later ones come
    from ``gradient_at(points, problems)``, which is asked only about unfinished problems. There is
    no line search, since the start is close to the minimum.

    Returns the points, and the length of each one's last step, which is infinite if it has not
    converged.
    """
    points, gradients = np.zeros_like(first), first
    history: _History = []
    last_lengths = np.full(len(first), np.inf)
    is_open = np.ones(len(first), dtype=bool)
    for _ in range(MAX_STEPS):
        steps = np.where(is_open[:, None], -_two_loop_recursion(gradients, hessians, history), 0)
        points += steps
        last_lengths[is_open] = lengths(steps[is_open])
        is_open &= last_lengths > tolerance
        if not is_open.any():
            break
        before, gradients = gradients, gradients.copy()
        gradients[is_open] = gradient_at(points[is_open], np.flatnonzero(is_open))
        curvature = _dots(steps, gradients - before)
        history.append((steps, gradients - before, np.where(curvature > 0, 1 / curvature, 0)))
    return points, np.where(is_open, np.inf, last_lengths)


def _two_loop_recursion(gradients: Array, hessians: Downdate, history: _History) -> Array:
    """Multiply the gradients by the inverse Hessians, as updated by BFGS for each step so far."""
    alphas = []
    for step, change, rho in reversed(history):
        alphas.append(rho * _dots(step, gradients))
        gradients = gradients - alphas[-1] * change
    directions: Array = hessians.solve(gradients[:, None])[:, 0]
    for step, change, rho in history:
        directions += (alphas.pop() - rho * _dots(change, directions)) * step
    return directions


def _dots(left: Array, right: Array) -> Array:
    return np.asarray(np.einsum("si,si->s", left, right))[:, None]
