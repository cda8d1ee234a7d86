"""L2 logistic regression: Newton-like steps from the full fit, for many splits at once."""

import numpy as np
from scipy import linalg
from sklearn.linear_model import LogisticRegression
from sklearn.utils.class_weight import compute_sample_weight

from dcv.core.arrays import Array, IntArray
from dcv.shortcuts.answers import Answer, from_log_odds
from dcv.shortcuts.costs import CALL, ELEMENT, FLOP, Cost, Size, per_block
from dcv.shortcuts.downdate import Downdate, lengths, times
from dcv.shortcuts.families.logistic.descent import minimise
from dcv.shortcuts.families.logistic.objective import ROWS_AT_ONCE, Objective
from dcv.shortcuts.family import Family, Variation
from dcv.shortcuts.moments import EPS
from dcv.shortcuts.parameters import (
    NoShortcut,
    at_least,
    count,
    either,
    flag,
    free,
    one_of,
    positive,
)
from dcv.shortcuts.problem import Problem

_SETTLED = 1e-9
_ALLOWED = 1e-7
_MOST_COEFFICIENTS = 4000


class _Solver:
    """A split's *move* from the full fit is in coordinates in which that fit's Hessian is 1."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        X, penalty = _design(problem)
        if X.shape[1] * (problem.n_classes - 1) > _MOST_COEFFICIENTS:
            raise NoShortcut(f"there are more than {_MOST_COEFFICIENTS:,} coefficients")
        self._objective = objective = Objective(X, problem.codes, _weights(problem), penalty)
        self._solution, factor = objective.minimum()
        self._whiten = linalg.solve_triangular(factor, np.eye(len(factor)))
        self._by_class = np.zeros((problem.n_classes, *objective.shape))
        for code, gradient in objective.gradients(self._solution):
            self._by_class[code] += gradient

    def block_size(self, n_left_out: int) -> int:
        k, rows = self._problem.n_classes, min(len(self._problem.codes), ROWS_AT_ONCE)
        return min(per_block(rows * (k - 1)), 16 * per_block(n_left_out * k * self._solution.size))

    def answer(self, left_out: IntArray) -> list[Answer]:
        problem, objective = self._problem, self._objective
        rows = objective.X[left_out]
        # How far a move of length 1 can take the log-odds of each row.
        by_contrast = self._whiten.reshape(*objective.shape, -1)
        reach = np.sqrt(sum(lengths(times(rows, part)) ** 2 for part in by_contrast))
        moves, last_steps = self._moves(left_out, _SETTLED / np.maximum(reach.max(axis=1), EPS))
        scores = rows @ self._parameters(moves).mT
        if problem.n_classes > 2:
            scores = scores @ objective.contrasts.T
        # This is the error of stopping, which is far above that of rounding. If each step is at
        # most 0.9 times the last, those not taken add up to less than 10 times the last. The rate
        # is not checked: the audit tests it.
        errors = (10 * reach * last_steps[:, None] + _SETTLED)[..., None]
        return [from_log_odds(problem, scores, errors, _ALLOWED)] * len(problem.estimators)

    def _parameters(self, moves: Array) -> Array:
        change = (moves @ self._whiten.T).reshape(-1, *self._objective.shape)
        return np.asarray(self._solution + change)

    def _moves(self, left_out: IntArray, enough: Array) -> tuple[Array, Array]:
        objective = self._objective
        factors, penalties = self._class_factors(left_out), self._penalties(left_out)
        weights = objective.weights[left_out] * np.take_along_axis(
            factors, objective.codes[left_out], axis=1
        )

        def completed(of_all_rows: Array, parameters: Array, at: IntArray | slice) -> Array:
            gradient = of_all_rows + penalties[at] * parameters
            gradient -= objective.gradient_of(left_out[at], parameters, weights[at])
            return np.asarray(gradient.reshape(len(gradient), -1) @ self._whiten)

        def gradient_at(moves: Array, at: IntArray) -> Array:
            parameters = self._parameters(moves)
            parts = objective.gradients(parameters)
            of_all_rows = sum(factors[at, code, None, None] * part for code, part in parts)
            return completed(np.asarray(of_all_rows), parameters, at)

        first = completed(np.tensordot(factors, self._by_class, 1), self._solution, slice(None))
        guess = Downdate(times(objective.curvature(self._solution, left_out), self._whiten))
        return minimise(gradient_at, first, guess, enough)

    def _class_factors(self, left_out: IntArray) -> Array:
        """Return each split's class weights, divided by the full fit's."""
        problem = self._problem
        totals = problem.class_totals - problem.class_totals_of(left_out)
        if problem.estimator.class_weight != "balanced":
            return np.ones_like(totals)
        return np.asarray(_balance(totals) / _balance(problem.class_totals))

    def _penalties(self, left_out: IntArray) -> Array:
        """To divide a column by another scale is to multiply its penalty."""
        penalties = np.tile(self._objective.penalty, (len(left_out), 1))
        if (scaling := self._problem.features.scaling) is not None:
            penalties[:, : len(scaling.scale)] *= scaling.ratios(left_out)
        return penalties[:, None]


def _design(problem: Problem) -> tuple[Array, Array]:
    """Return the rows, with a last column of ones for an intercept, and each column's penalty."""
    features, estimator = problem.features, problem.estimator
    if features.centring is not None and not estimator.fit_intercept:
        raise NoShortcut("the scaler centres the rows, and there is no intercept")
    X = features.moments.deviations(features.X) if estimator.fit_intercept else features.X
    X = X / (np.ones(1) if features.scaling is None else features.scaling.scale)
    # From scikit-learn 1.10, alpha takes the place of C.
    strength = estimator.alpha if estimator.C == "deprecated" else 1 / estimator.C
    penalty = np.full(X.shape[1], strength, np.float64)
    if not estimator.fit_intercept:
        return X, penalty
    return np.column_stack([X, np.ones(len(X))]), np.append(penalty, 0)


def _weights(problem: Problem) -> Array:
    class_weight = problem.estimator.class_weight
    if class_weight == "balanced":
        return np.asarray(problem.weights * _balance(problem.class_totals)[problem.codes])
    return np.asarray(problem.weights * compute_sample_weight(class_weight, problem.target.values))


def _balance(totals: Array) -> Array:
    return np.asarray(totals.mean(axis=-1, keepdims=True) / totals)


def _cost(size: Size) -> Cost:
    n, contrasts = size.rows, max(1, size.outputs - 1)
    coefficients = (size.columns + 1) * contrasts
    gradient = n * (4 * coefficients * FLOP + 3 * contrasts * ELEMENT)
    newton = 10 * (CALL / 3 + n * contrasts * coefficients**2 * FLOP + coefficients**3 * FLOP)
    rows = size.left_out * contrasts
    guess = 2 * rows * coefficients**2 * FLOP + 20 * min(rows, coefficients) ** 3 * FLOP
    split = 8 * (gradient + 4 * coefficients**2 * FLOP) + guess + 2e-5
    # The setup includes the audit's converged refits, which cost far more than the user's.
    return Cost(3 * CALL + 100 * gradient, 4 * newton, size.models * split)


FAMILY = Family(
    "Newton steps from the full fit",
    {
        LogisticRegression: {
            "alpha": positive,
            "C": either(positive, one_of("deprecated")),
            "penalty": one_of("deprecated", "l2"),
            "l1_ratio": lambda ratio: ratio is None or ratio == 0,
            "dual": one_of(False, "deprecated"),
            "multi_class": one_of("deprecated"),
            "fit_intercept": flag,
            # liblinear penalises the intercept.
            "solver": one_of("auto", "lbfgs", "newton-cg", "newton-cholesky", "sag", "saga"),
            "max_iter": count,
            "tol": at_least(0),
            **free("class_weight intercept_scaling random_state verbose warm_start n_jobs"),
        }
    },
    _Solver,
    _cost,
    absorbs=Variation.SCALES,
    level="solver",
    converged={"solver": "newton-cholesky", "tol": 1e-11, "max_iter": 1000},
)
