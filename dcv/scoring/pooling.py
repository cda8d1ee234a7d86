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

    It is the way to tune or test by R² (Q²), RMSE, F1 or AUC where test sets are tiny, as in
    leave-one-out. A sample that is tested several times counts each time.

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
    >>> search = dcv.GridSearchCV(Ridge(), {"alpha": [0.1, 10]}, cv="loo", scoring=q2).fit(X, y)
    >>> search.cv_results_["mean_test_score"].round(2)
    array([0.49, 0.18])
    """
    if Metric.of(scoring).needs_model:
        raise ValueError(
            f"{scoring!r} scores a fitted model, and pooled predictions come from many. Name a "
            "metric, or use sklearn.metrics.make_scorer."
        )
    return Pooled(scoring)
