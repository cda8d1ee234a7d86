"""Linear discriminant analysis, from each class's sums less the left-out rows.

``downdated`` updates one inverse for all the splits, and ``direct`` takes the cases that it cannot.
"""

from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from dcv.shortcuts.base.costs import CALL, ELEMENT, FLOP, Cost, Size
from dcv.shortcuts.base.family import Family, Sums, Variation
from dcv.shortcuts.base.parameters import at_least, either, free, one_of, unset
from dcv.shortcuts.base.problem import Problem
from dcv.shortcuts.models.discriminant.direct import Direct
from dcv.shortcuts.models.discriminant.downdated import Downdated


def _solver(problem: Problem) -> Direct | Downdated:
    features, estimator = problem.features, problem.estimator
    is_plain = (
        estimator.solver == "svd" and estimator.shrinkage is None and not features.is_combined
    )
    is_tall = len(features.shared.index) < len(problem.codes) - problem.n_classes
    has_every_row = features.counts is None or features.counts.all()
    return Downdated(problem) if is_plain and is_tall and has_every_row else Direct(problem)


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
