"""Fits all the rows, and steps from there to each split's optimum."""

from collections.abc import Callable
from inspect import signature

import numpy as np
from scipy import linalg
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.base.parameters import NoShortcut
from dcv.shortcuts.base.problem import Problem
from dcv.shortcuts.linalg.active_set import Programs
from dcv.shortcuts.linalg.blocks import all_finite, lengths, times
from dcv.shortcuts.linalg.column_maps import ALL_ROWS, ColumnMap
from dcv.shortcuts.linalg.downdate import Downdate
from dcv.shortcuts.linalg.moments import EPS
from dcv.shortcuts.models.logistic.descent import MOST_STEPS, minimise
from dcv.shortcuts.models.logistic.objective import Objective
from dcv.shortcuts.models.logistic.settings import Settings

_Gradient = Callable[[Array, IntArray], Array]

_SETTLED = 1e-9
_LEAST_SLACK = 1e-6
_WORST_CONDITION = 1e13


class Columns:
    """Maps between the shared columns and those of some splits. Both end in the constant."""

    def __init__(self, column_map: ColumnMap, left_out: IntArray, settings: Settings) -> None:
        self._column_map, self._constant = column_map, settings.constant
        factors, offsets = column_map.terms(left_out)
        self.is_sure: Array = all_finite(factors)
        self._factors = np.nan_to_num(factors)
        self._offsets = np.nan_to_num(offsets[:, None]) * (not settings.has_free_intercept)

    def own(self, shared: Array, at: IntArray | slice = np.s_[:]) -> Array:
        """Map rows, or gradients, of shape (splits, vectors, shared columns)."""
        last = shared[..., -1:]
        columns = (
            self._column_map.forward(self._factors[at], shared[..., :-1]) + last * self._offsets[at]
        )
        return np.concatenate([columns, last * self._constant], axis=2)

    def shared(self, own: Array, at: IntArray | slice = np.s_[:]) -> Array:
        """Map parameters of shape (splits, contrasts, columns)."""
        last = own[..., -1:] * self._constant + own[..., :-1] @ self._offsets[at].mT
        return np.concatenate(
            [self._column_map.backward(self._factors[at], own[..., :-1]), last], axis=2
        )


class Fits:
    """Serves one classifier: all the classes together, or one of them against the rest."""

    def __init__(self, problem: Problem, settings: Settings, X: Array, codes: IntArray) -> None:
        """``X`` has the shared columns."""
        self._problem, self._settings, weights = problem, settings, _weights(problem)
        own = Columns(problem.features.shared, ALL_ROWS, settings).own(X[None])[0]
        is_penalised = np.append(np.ones(own.shape[1] - 1), not settings.has_free_intercept)
        self._l1, self._l2 = settings.l1 * is_penalised, settings.l2 * is_penalised
        self._l2[-1] += not settings.constant  # that column is then empty
        self.shared = Objective(X, codes, weights, settings.is_hinge)
        self._own = Objective(own, codes, weights, settings.is_hinge)
        self._solution, self._hessian = self._own.minimum(self._l1, self._l2)
        self._whiten = None if settings.l1 else _whitening(self._hessian, not settings.l2)

    def of(self, left_out: IntArray, columns: Columns, rows: Array) -> tuple[Array, Array]:
        """Return each split's parameters, and their error on its (splits, rows, columns)."""
        factors = _class_factors(self._problem, left_out)
        weights = self.shared.weights[left_out]
        weights = weights * np.take_along_axis(factors, self.shared.codes[left_out], axis=1)

        def gradient(parameters: Array, at: IntArray) -> Array:
            shared = columns.shared(parameters, at)
            parts = self.shared.gradients(shared)
            total = sum(factors[at, code, None, None] * part for code, part in parts)
            total -= self.shared.gradient_of(left_out[at], shared, weights[at])
            return np.asarray(columns.own(np.asarray(total), at) + self._l2 * parameters)

        removed = self._own.curvature(self._solution, left_out)
        solve = self._proximal_steps if self._whiten is None else self._newton_steps
        parameters, errors = solve(gradient, removed, rows)
        # This is the error of stopping, which is far above that of rounding. If each step is at
        # most 0.9 times the last, those not taken add up to less than 10 times the last. The rate
        # is not checked: the audit tests it.
        return parameters, np.where(columns.is_sure[:, None], 10 * errors + _SETTLED, np.nan)

    def _newton_steps(
        self, gradient: _Gradient, removed: Array, rows: Array
    ) -> tuple[Array, Array]:
        """A split's *move* is in coordinates in which the full fit's Hessian is the identity."""
        whiten, shape = self._whiten, self._solution.shape
        assert whiten is not None

        def parameters(moves: Array) -> Array:
            return np.asarray(self._solution + (moves @ whiten.T).reshape(-1, *shape))

        def whitened(moves: Array, at: IntArray) -> Array:
            return np.asarray(gradient(parameters(moves), at).reshape(len(at), -1) @ whiten)

        # How far a move of length 1 can take the log-odds of each row.
        reach = np.sqrt(sum(lengths(times(rows, part)) ** 2 for part in whiten.reshape(*shape, -1)))
        guess, enough = Downdate(times(removed, whiten)), _SETTLED / np.maximum(reach.max(1), EPS)
        first = whitened(np.zeros((len(rows), len(whiten))), np.arange(len(rows)))
        moves, last_steps = minimise(whitened, first, guess, enough)
        last_steps[~(guess.slack > _LEAST_SLACK)] = np.nan
        return parameters(moves), reach * last_steps[:, None]

    def _proximal_steps(
        self, gradient: _Gradient, removed: Array, rows: Array
    ) -> tuple[Array, Array]:
        """Each step solves a lasso, with the full fit's Hessian less the left-out rows."""
        H, x = self._hessian - removed.mT @ removed, np.tile(self._solution, (len(rows), 1))
        errors, at = np.full(rows.shape[:2], np.inf), np.arange(len(rows))
        tolerance = np.broadcast_to(self._own.tolerance(self._hessian), x.shape)
        targets = np.empty_like(x)
        for _ in range(MOST_STEPS):
            own = H[at]
            targets[at] = (own @ x[at, :, None])[..., 0] - gradient(x[at, None], at)[:, 0]
            steps = Programs(own, targets[at], self._l1, tolerance[at]).solve(x[at]).x - x[at]
            x[at] += steps
            size = np.sqrt(np.abs(steps[:, None] @ own @ steps[..., None]))
            errors[at] = (np.abs(rows[at] @ steps[..., None]) + size)[..., 0]
            if not len(at := at[errors[at].max(axis=1) > 100 * _SETTLED]):
                break
        reach = Programs(H, targets, self._l1, tolerance).reach(np.nan_to_num(x), rows)
        return x[:, None], errors + reach


def _whitening(hessian: Array, is_unpenalised: bool) -> Array:
    scales = np.sqrt(np.diag(hessian))
    if is_unpenalised and not np.linalg.cond(hessian / np.outer(scales, scales)) < _WORST_CONDITION:
        raise NoShortcut("the columns are collinear, and there is no penalty")
    return np.asarray(linalg.solve_triangular(linalg.cholesky(hessian), np.eye(len(hessian))))


def _weights(problem: Problem) -> Array:
    class_weight = problem.estimator.class_weight
    if class_weight == "balanced":
        heeds_weights = "sample_weight" in signature(compute_class_weight).parameters  # not in 1.6
        if problem.features.weights is not None and not heeds_weights:
            raise NoShortcut("balanced class weights meet sample weights")
        return np.asarray(problem.weights * _balance(problem.class_totals)[problem.codes])
    return np.asarray(problem.weights * compute_sample_weight(class_weight, problem.target.values))


def _class_factors(problem: Problem, left_out: IntArray) -> Array:
    """Return each split's class weights, divided by the full fit's."""
    totals = problem.class_totals - problem.class_totals_of(left_out)
    if problem.estimator.class_weight != "balanced":
        return np.ones_like(totals)
    return np.asarray(_balance(totals) / _balance(problem.class_totals))


def _balance(totals: Array) -> Array:
    return np.asarray(totals.mean(axis=-1, keepdims=True) / totals)
