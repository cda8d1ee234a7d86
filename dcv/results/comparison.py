"""Two models, side by side."""

from dataclasses import dataclass, replace

import numpy as np

from dcv.core.errors import counted
from dcv.results.contents import ResultContents
from dcv.results.inference.caveats import caveats
from dcv.results.inference.intervals import check_level
from dcv.results.inference.methods import suitable_method
from dcv.scoring.metric import Metric


@dataclass(frozen=True)
class Comparison:
    """What ``Result.compare`` returns.

    Attributes
    ----------
    a, b, metric : str
        What was compared.
    difference : float
        The score of ``a`` less that of ``b``, on the splits where both have one.
    low, high : float
        Its confidence interval.
    p_value : float
        Two-sided, against the two being equally good.
    distinguishable : bool
        Whether the interval leaves out zero.
    method, note : str
        How the interval was made, and any reason to doubt it.
    """

    a: str
    b: str
    metric: str
    difference: float
    low: float
    high: float
    p_value: float
    distinguishable: bool
    method: str
    note: str


def compare(contents: ResultContents, a: str, b: str, metric: Metric, level: float) -> Comparison:
    check_level(level)
    pair = replace(contents, records={name: contents.records[name] for name in (a, b)})
    with suitable_method(pair, metric) as method:
        found = method.difference(a, b, level)
        shared, total = (
            method.count_splits(method.scored(a) & method.scored(b)),
            len(contents.splits),
        )
    if np.isnan(found.value):
        raise ValueError(
            f"There is no split on which both {a!r} and {b!r} have a score for {metric.name}; "
            "see result.failures and result.scores()."
        )
    if shared < total:
        found = found.noting(f"Both have a score on only {shared:,} of {counted(total, 'split')}.")
    return Comparison(
        a,
        b,
        metric.name,
        found.value,
        found.low,
        found.high,
        found.p_value,
        found.p_value < 1 - level,
        found.method,
        " ".join([*found.notes, *caveats(method)]),
    )
