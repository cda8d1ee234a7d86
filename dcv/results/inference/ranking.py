"""Orders the models, where some may lack scores that others have.

Means over different splits cannot be compared, and a model could gain by failing on a hard fold. So
two models are compared on the splits that they share, and one that failed cannot come first.
"""

from functools import cmp_to_key, partial

import numpy as np

from dcv.results.inference.estimates import beyond_rounding
from dcv.results.inference.intervals import IntervalMethod

# Shared splits can rank two models if they test this many rows, or this share of either's rows.
_ENOUGH_ROWS, _ENOUGH_SHARE = 20, 0.1


def ranked(method: IntervalMethod) -> list[str]:
    """Order the models best first: contenders, then failed or dropped ones, then the unscored."""
    first, models = contenders(method), method.contents.records
    second = [model for model in models if model not in first and method.scored(model).any()]
    unscored = [model for model in models if not method.scored(model).any()]
    order = cmp_to_key(partial(_compared, method))
    return [*sorted(first, key=order), *sorted(second, key=order), *unscored]


def contenders(method: IntervalMethod) -> list[str]:
    """List the models that can win.

    A model that failed where another has a score cannot, or it would gain by skipping a hard fold.
    Nor can one that a race dropped. A split that a model has not run yet is not held against it.
    """
    records = method.contents.records
    anywhere = np.logical_or.reduce([method.scored(model) for model in records])
    return [
        model
        for model, record in records.items()
        if method.scored(model).any()
        and not record.is_dropped
        and not np.any(anywhere & method.tried(model) & ~method.scored(model))
    ]


def _compared(method: IntervalMethod, a: str, b: str) -> int:
    """Return a negative number if ``a`` comes first, and zero for a tie.

    Their scores on the splits that they share decide. If those are too few, the model that has more
    entries comes first.
    """
    ours, theirs = method.scored(a), method.scored(b)
    shared, sizes = ours & theirs, (0, 0)
    if not np.array_equal(ours, theirs):
        sizes = method.count_rows(ours), method.count_rows(theirs)
        if method.count_rows(shared) < min(_ENOUGH_ROWS, _ENOUGH_SHARE * max(sizes)):
            return sizes[1] - sizes[0]
    score, other = method.score(a, shared), method.score(b, shared)
    if (ideal := method.metric.info.ideal) is not None:
        score, other = -abs(score - ideal), -abs(other - ideal)
    gap = beyond_rounding(other - score, score)
    # A tie goes to the model with more rows, or the earlier one, and not to the order of summation.
    return int(np.sign(gap)) or sizes[1] - sizes[0]
