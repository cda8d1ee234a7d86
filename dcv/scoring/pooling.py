"""Asking for one score over all the out-of-fold predictions."""

from dataclasses import dataclass
from typing import Any

from dcv.core.docstrings import with_shared_text
from dcv.scoring.metric import Metric, NotPerSplit


@dataclass(frozen=True, repr=False)
class Pooled(NotPerSplit):
    """Wraps a metric to be pooled. It is not callable, so a tool that scores splits refuses it."""

    scoring: Any

    def __repr__(self) -> str:
        return f"pooled({self.scoring!r})"


@with_shared_text
def pooled(scoring: Any) -> Pooled:
    """Score all the out-of-fold predictions at once, instead of averaging the splits' scores.

    Searches and permutation tests pool by themselves where the test sets cannot carry a metric, as
    in leave-one-out. This has them pool on any splits. A sample counts once, however many splits
    test it.

    Parameters
    ----------
    scoring : str or scorer
        A metric's name, or the result of ``sklearn.metrics.make_scorer``.

    Returns
    -------
    object
        A marker to pass as ``scoring`` to ``GridSearchCV``, ``RandomizedSearchCV`` or
        ``permutation_test_score``. Other functions refuse it; after ``evaluate``, call
        ``Result.pooled``.

    Examples
    --------
    {diabetes}
    >>> q2 = dcv.pooled("r2")
    >>> search = dcv.GridSearchCV(Ridge(), {"alpha": [0.1, 10]}, scoring=q2).fit(X, y)
    >>> search.cv_results_["mean_test_score"].round(2)
    array([0.49, 0.15])
    """
    if Metric.of(scoring).needs_model:
        raise ValueError(
            f"{scoring!r} scores a fitted model, and pooled predictions come from many. Name a "
            "metric, or use sklearn.metrics.make_scorer."
        )
    return Pooled(scoring)
