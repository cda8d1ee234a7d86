"""Linear models with a squared loss. This module has the family of least squares and ridge.

Its usual solver, in ``solver``, decomposes the ``design`` once, as ``tall`` or ``wide``, and
corrects the fits for each split's scaler. Behind other steps, ``normal_equations`` solves each
split anew. ``responses`` converts from and to what the estimators take and return.

``ridge_cv`` and ``lasso`` have families of their own, and ``path`` and ``lasso_path`` answer a
grid of penalties on one split. Equation numbers refer to docs/internals/mathematics.md,
sections 5 to 7.
"""

from sklearn.linear_model import LinearRegression, Ridge, RidgeClassifier

from dcv.shortcuts.base import (
    CALL,
    ELEMENT,
    FLOP,
    Cost,
    Family,
    ParamSpec,
    Problem,
    Size,
    Sums,
    Variation,
    at_least,
    class_weights,
    flag,
    free,
    one_of,
)
from dcv.shortcuts.models.linear.normal_equations import NormalEquations
from dcv.shortcuts.models.linear.path import PATHS as PATHS
from dcv.shortcuts.models.linear.solver import LeastSquares
from dcv.shortcuts.models.linear.subsets import GramSubsets


def _solver(problem: Problem) -> LeastSquares | NormalEquations:
    features = problem.features
    # Without an intercept each split's shift matters, and only centring has a closed form.
    is_shifted = features.column_map is not None and features.centring is None
    if features.is_combined or (is_shifted and not problem.estimator.fit_intercept):
        return NormalEquations(problem)
    return LeastSquares(problem)


def _cost(size: Size) -> Cost:
    n, p, m = size.rows, size.columns, size.left_out
    rank = min(n, p)
    passes = 16 if size.scaled else 6
    refit = CALL + (n - m) * p * (passes * ELEMENT + rank * FLOP) + rank**3 * FLOP
    setup = CALL + n * p * (6 * ELEMENT + (1 if n > p else 30) * rank * FLOP) + 60 * rank**3 * FLOP
    if size.combined:  # without a penalty, an eigendecomposition takes the place of a solve
        solve = p**2 * (8 * ELEMENT + (6 if hasattr(size.estimator, "alpha") else 60) * p * FLOP)
        return Cost(refit, setup, size.models * (solve + m * p**2 * 6 * FLOP + 2e-6))
    side = min(m, rank)  # of the matrix that a downdate inverts
    each = m * rank * (ELEMENT + 2 * side * FLOP) + (m > 1) * (side**2 * 1e-7 + 20 * side**3 * FLOP)
    if size.scaled:  # some eight steps of the correction for the scaler
        each += 8 * size.outputs * p * (8 * ELEMENT + 4 * rank * FLOP)
    return Cost(refit, setup, m * p * (3 * ELEMENT + 2 * rank * FLOP) + size.models * each)


_COMMON: ParamSpec = {"fit_intercept": flag, "copy_X": flag, "positive": one_of(False)}
RIDGE: ParamSpec = {
    **_COMMON,
    "alpha": at_least(0),
    "solver": one_of("auto", "cholesky", "svd"),  # the others iterate, and stop short
    **free("max_iter tol random_state"),
}

FAMILY = Family(
    "downdated least squares",
    {
        LinearRegression: {**_COMMON, "tol": at_least(0), **free("n_jobs")},
        Ridge: RIDGE,
        RidgeClassifier: {**RIDGE, "class_weight": class_weights},
    },
    _solver,
    _cost,
    accepts=Variation.LINEAR_MAPS,
    sparse_level="solver",  # scikit-learn iterates there
    predicts_new=True,
    ignores_empty_columns=True,
    varies="alpha",
    sums=Sums(),
    subsets=GramSubsets,
)
