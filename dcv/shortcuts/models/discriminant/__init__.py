"""Linear discriminant analysis, from each class's sums less those of the left-out rows.

``downdated`` takes the rows out of one inverse of the within-class scatter, and serves the default
settings. ``per_split`` forms and decomposes each split's own covariance, which shrinkage, wide data
and steps that combine columns need. ``conventions`` has what both must know of scikit-learn.
Equation numbers refer to docs/internals/mathematics.md, section 9.
"""

from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from dcv.shortcuts.base import (
    CALL,
    ELEMENT,
    FLOP,
    Cost,
    Family,
    NoShortcut,
    Problem,
    Size,
    Solver,
    Sums,
    Variation,
    at_least,
    either,
    free,
    one_of,
    unset,
)
from dcv.shortcuts.models.discriminant.downdated import Downdated
from dcv.shortcuts.models.discriminant.per_split import Pseudoinverse, Shrunk


def _solver(problem: Problem) -> Solver:
    features, estimator = problem.features, problem.estimator
    if estimator.solver != "svd":
        return Shrunk(problem)
    if estimator.shrinkage is not None:
        raise NoShortcut("the svd solver takes no shrinkage")
    is_tall = features.shared.n_columns < len(problem.codes) - problem.n_classes
    has_every_row = features.counts is None or features.counts.all()
    can_downdate = is_tall and has_every_row and not features.is_combined
    return Downdated(problem) if can_downdate else Pseudoinverse(problem)


def _cost(size: Size) -> Cost:
    n, p, m, k = size.rows, size.columns, size.left_out, size.outputs
    side = min(m, p)
    refit = 1.5 * CALL + (n - m) * p * (30 * ELEMENT + 15 * min(n, p) * FLOP)
    setup = CALL + n * p * (10 * ELEMENT + p * FLOP) + 10 * p**3 * FLOP
    if size.estimator.solver != "svd":
        rows = (size.estimator.shrinkage == "auto") * n * p * 5 * ELEMENT
        return Cost(refit + 30 * p**3 * FLOP, setup, k * p**2 * 12 * ELEMENT + p**3 * FLOP + rows)
    if size.combined or p >= n - k:
        rank = min(n, p)
        return Cost(refit, CALL, rank * (p * (8 * ELEMENT + 2 * rank * FLOP) + rank * 1e-7))
    split = (m + k) * p * (15 * ELEMENT + 4 * p * FLOP) + (side**2 + k**2) * 1e-7
    return Cost(refit, setup, split + 20 * side**3 * FLOP)


FAMILY = Family(
    "downdated class scatter",
    {
        LinearDiscriminantAnalysis: {
            "solver": one_of("svd", "lsqr", "eigen"),
            "tol": at_least(0),
            "shrinkage": either(at_least(0), one_of(None, "auto")),
            "covariance_estimator": unset,
            **free("priors n_components store_covariance"),
        }
    },
    _solver,
    _cost,
    accepts=Variation.LINEAR_MAPS,
    sums=Sums(),
)
