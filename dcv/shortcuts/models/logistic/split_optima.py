"""Fits all the rows, and steps from there to each split's optimum.

The equations are those of docs/internals/mathematics.md.
"""

from collections.abc import Callable
from dataclasses import replace
from inspect import signature

import numpy as np
from scipy import linalg
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base import NoShortcut, Problem
from dcv.shortcuts.linalg.active_set import Programs
from dcv.shortcuts.linalg.blocks import all_finite, lengths, times
from dcv.shortcuts.linalg.column_maps import ALL_ROWS, ColumnMap
from dcv.shortcuts.linalg.downdate import Downdate
from dcv.shortcuts.linalg.moments import EPS
from dcv.shortcuts.models.logistic.objective import Objective, Settings

_History = list[tuple[Array, Array, Array]]
"""For each step so far: the step s, the change y in the gradient, and rho = 1 / (y's)."""
_Gradient = Callable[[Array, IntArray], Array]
"""It takes the parameters of some splits, and their positions in the block."""

_CONVERGED = 1e-9
"""The steps end with one that moves no score by more than this."""
_MAX_STEPS = 40
_MIN_EIGENVALUE = 1e-6
_MAX_CONDITION = 1e13


class SplitColumns:
    """Maps between the shared columns and each split's own. Both end in the constant.

    ``at`` picks some of the splits. Offsets are left out where a free intercept would absorb them.
    """

    def __init__(self, column_map: ColumnMap, left_out: IntArray, settings: Settings) -> None:
        self._column_map, self._constant = column_map, settings.constant
        factors, offsets = column_map.terms(left_out)
        self.is_sure: Array = all_finite(factors)
        self._factors = np.nan_to_num(factors)
        self._offsets = np.nan_to_num(offsets[:, None]) * (not settings.has_free_intercept)

    def from_shared(self, shared: Array, at: IntArray | slice = np.s_[:]) -> Array:
        """Map rows or gradients, shape (n_splits, n_vectors, n_shared), to the splits' columns."""
        columns = self._column_map.forward(self._factors[at], shared[..., :-1])
        last = shared[..., -1:]
        return np.concatenate([columns + last * self._offsets[at], last * self._constant], axis=2)

    def to_shared(self, own: Array, at: IntArray | slice = np.s_[:]) -> Array:
        """Map parameters, shape (n_splits, n_contrasts, n_columns), to the shared columns."""
        coefficients = self._column_map.backward(self._factors[at], own[..., :-1])
        intercepts = own[..., -1:] * self._constant + own[..., :-1] @ self._offsets[at].mT
        return np.concatenate([coefficients, intercepts], axis=2)


class SplitOptima:
    """Finds each split's optimum: for all the classes together, or for one against the rest.

    ``X`` has the shared columns, in which the gradients of all the splits are one matrix product.
    The penalty and the Hessian are in a split's own columns.
    """

    def __init__(self, problem: Problem, settings: Settings, X: Array, codes: IntArray) -> None:
        self._balanced = _problem_to_balance(problem)
        weights = problem.weights * _class_weights(problem, self._balanced)
        own = SplitColumns(problem.features.shared, ALL_ROWS, settings).from_shared(X[None])[0]
        self._l1, self._l2 = settings.by_column(own.shape[1])
        self._shared = Objective(X, codes, weights, settings.is_hinge)
        self._own = Objective(own, codes, weights, settings.is_hinge)
        self.contrasts = self._own.contrasts
        self._solution, self._hessian = self._own.minimum(self._l1, self._l2)
        self._whiten = (
            None if settings.l1 else _inverse_cholesky_factor(self._hessian, not settings.l2)
        )

    def solve(self, left_out: IntArray, columns: SplitColumns, rows: Array) -> tuple[Array, Array]:
        """Return each split's parameters, and the error of its score on each of ``rows``.

        ``rows`` has shape (n_splits, n_rows, n_columns), in the splits' own columns.
        """
        factors = self._class_factors(left_out)
        weights = self._shared.weights[left_out]
        weights = weights * np.take_along_axis(factors, self._shared.codes[left_out], axis=1)

        def gradient(parameters: Array, at: IntArray) -> Array:
            shared = columns.to_shared(parameters, at)
            parts = self._shared.gradients(shared)
            total = sum(factors[at, code, None, None] * part for code, part in parts)
            total -= self._shared.gradient_of(left_out[at], shared, weights[at])
            return np.asarray(columns.from_shared(np.asarray(total), at) + self._l2 * parameters)

        removed = self._own.hessian_factors(self._solution, left_out)
        take_steps = self._proximal_steps if self._whiten is None else self._bfgs_steps
        parameters, errors = take_steps(gradient, removed, rows)
        # Equation (13.4): if each step is at most 0.9 times the one before, those not taken add up
        # to less than 10 times the last. The rate is not checked, but the audit tests the result.
        return parameters, np.where(columns.is_sure[:, None], 10 * errors + _CONVERGED, np.nan)

    def _class_factors(self, left_out: IntArray) -> Array:
        """Return each split's class weights over the full fit's, shape (n_splits, n_classes)."""
        if (problem := self._balanced) is None:
            return np.ones((len(left_out), self._own.n_classes))
        totals = problem.class_totals - problem.class_totals_of(left_out)
        return np.asarray(_balanced_weights(totals) / _balanced_weights(problem.class_totals))

    def _bfgs_steps(self, gradient: _Gradient, removed: Array, rows: Array) -> tuple[Array, Array]:
        """Run BFGS from the Hessians (13.2), in coordinates in which the full one is I."""
        whiten, shape = self._whiten, self._solution.shape
        assert whiten is not None

        def parameters(moves: Array) -> Array:
            return np.asarray(self._solution + (moves @ whiten.T).reshape(-1, *shape))

        def whitened(moves: Array, at: IntArray) -> Array:
            return np.asarray(gradient(parameters(moves), at).reshape(len(at), -1) @ whiten)

        # How far a move of length 1 can change the score of each row.
        by_contrast = whiten.reshape(*shape, -1)
        sensitivity = np.sqrt(sum(lengths(times(rows, part)) ** 2 for part in by_contrast))
        hessians = Downdate(times(removed, whiten))
        tolerance = _CONVERGED / np.maximum(sensitivity.max(axis=1), EPS)
        first = whitened(np.zeros((len(rows), len(whiten))), np.arange(len(rows)))
        moves, last_steps = _bfgs(whitened, first, hessians, tolerance)
        last_steps[~(hessians.slack > _MIN_EIGENVALUE)] = np.nan
        return parameters(moves), sensitivity * last_steps[:, None]

    def _proximal_steps(
        self, gradient: _Gradient, removed: Array, rows: Array
    ) -> tuple[Array, Array]:
        """Take the steps (13.3): each solves a lasso, with the Hessian less the left-out rows."""
        H, x = self._hessian - removed.mT @ removed, np.tile(self._solution, (len(rows), 1))
        errors, at = np.full(rows.shape[:2], np.inf), np.arange(len(rows))
        tolerance = np.broadcast_to(self._own.tolerance(self._hessian), x.shape)
        targets = np.empty_like(x)
        for _ in range(_MAX_STEPS):
            own = H[at]
            targets[at] = (own @ x[at, :, None])[..., 0] - gradient(x[at, None], at)[:, 0]
            steps = Programs(own, targets[at], self._l1, tolerance[at]).solve(x[at]).x - x[at]
            x[at] += steps
            size = np.sqrt(np.abs(steps[:, None] @ own @ steps[..., None]))
            errors[at] = (np.abs(rows[at] @ steps[..., None]) + size)[..., 0]
            if not len(at := at[errors[at].max(axis=1) > 100 * _CONVERGED]):
                break
        of_lasso = Programs(H, targets, self._l1, tolerance).error_bound(np.nan_to_num(x), rows)
        return x[:, None], errors + of_lasso


def _inverse_cholesky_factor(hessian: Array, is_unpenalised: bool) -> Array:
    """Return R⁻¹, where R'R is the Hessian."""
    scales = np.sqrt(np.diag(hessian))
    if is_unpenalised and not np.linalg.cond(hessian / np.outer(scales, scales)) < _MAX_CONDITION:
        raise NoShortcut("the columns are collinear, and there is no penalty")
    return np.asarray(linalg.solve_triangular(linalg.cholesky(hessian), np.eye(len(hessian))))


def _problem_to_balance(problem: Problem) -> Problem | None:
    """Under ``class_weight="balanced"``, return the problem whose class totals are evened out."""
    if problem.estimator.class_weight != "balanced":
        return None
    if "sample_weight" in signature(compute_class_weight).parameters:
        return problem
    return replace(problem, features=replace(problem.features, weights=None))  # 1.6 counts rows


def _class_weights(problem: Problem, balanced: Problem | None) -> Array:
    """Return the weight of each row's class in the fit on all the rows."""
    if balanced is not None:
        return np.asarray(_balanced_weights(balanced.class_totals)[problem.codes])
    return np.asarray(compute_sample_weight(problem.estimator.class_weight, problem.target.values))


def _balanced_weights(totals: Array) -> Array:
    return np.asarray(totals.mean(axis=-1, keepdims=True) / totals)


def _bfgs(
    gradient_at: _Gradient,
    first: Array,
    hessians: Downdate,
    tolerance: Array,
) -> tuple[Array, Array]:
    """Run BFGS on many problems, from the origin until each step is within its ``tolerance``.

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
    for _ in range(_MAX_STEPS):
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
