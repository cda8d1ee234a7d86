"""Many small convex problems minimised side by side, each from a good guess of its Hessian."""

from collections.abc import Callable

import numpy as np

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.linalg.blocks import lengths
from dcv.shortcuts.linalg.downdate import Downdate

MOST_STEPS = 40


def minimise(
    gradient_at: Callable[[Array, IntArray], Array], first: Array, guess: Downdate, enough: Array
) -> tuple[Array, Array]:
    """BFGS from the origin, where the gradients are ``first``, until a step is short ``enough``.

    ``gradient_at(points, problems)`` is asked only about problems that are still open. Returns
    the points, and the length of each one's last step.
    """
    points, gradients = np.zeros_like(first), first
    history: list[tuple[Array, Array, Array]] = []
    last = np.full(len(first), np.inf)
    is_open = np.ones(len(first), dtype=bool)
    for _ in range(MOST_STEPS):
        steps = np.where(is_open[:, None], -_newton_like(gradients, guess, history), 0)
        points += steps
        last[is_open] = lengths(steps[is_open])
        is_open &= last > enough
        if not is_open.any():
            break
        before, gradients = gradients, gradients.copy()
        gradients[is_open] = gradient_at(points[is_open], np.flatnonzero(is_open))
        bend = _dots(steps, gradients - before)
        history.append((steps, gradients - before, np.where(bend > 0, 1 / bend, 0)))
    return points, np.where(is_open, np.inf, last)


def _newton_like(
    gradients: Array, guess: Downdate, history: list[tuple[Array, Array, Array]]
) -> Array:
    """Multiply the gradients by the inverse Hessians: a guess, corrected by each step so far."""
    amounts = []
    for step, change, weight in reversed(history):
        amounts.append(weight * _dots(step, gradients))
        gradients = gradients - amounts[-1] * change
    directions: Array = guess.solve(gradients[:, None])[:, 0]
    for step, change, weight in history:
        directions += (amounts.pop() - weight * _dots(change, directions)) * step
    return directions


def _dots(left: Array, right: Array) -> Array:
    return np.asarray(np.einsum("si,si->s", left, right))[:, None]
