"""Asking for one score over all the out-of-fold predictions."""

from dataclasses import dataclass
from typing import Any

from dcv.scoring.metric import Metric, NotPerSplit


@dataclass(frozen=True, repr=False)
class Pooled(NotPerSplit):
    """Wraps a metric to be pooled. It is not callable, so a tool that scores splits refuses it."""

    scoring: Any

    def __repr__(self) -> str:
        return f"pooled({self.scoring!r})"


def pooled(scoring: Any) -> Pooled:
    """Score all the out-of-fold predictions at once, instead of averaging the splits' scores.

    For ``GridSearchCV``, ``RandomizedSearchCV`` and ``permutation_test_score``. It is the way to
    tune or test by R² (Q²), RMSE, F1 or AUC where test sets are tiny, as in leave-one-out. A sample
    that is tested several times counts each time.

    Parameters
    ----------
    scoring : str or scorer
        A metric's name, or the result of ``sklearn.metrics.make_scorer``.

    Examples
    --------
    >>> from sklearn.cross_decomposition import PLSRegression
    >>> from sklearn.datasets import load_linnerud
    >>> from dcv import GridSearchCV
    >>> grid = {"n_components": [1, 2, 3]}
    >>> search = GridSearchCV(PLSRegression(), grid, cv="loo", scoring=pooled("r2"))
    >>> search.fit(*load_linnerud(return_X_y=True)).best_params_
    {'n_components': 1}
    """
    if Metric.of(scoring).needs_model:
        raise ValueError(
            f"{scoring!r} scores a fitted model, and pooled predictions come from many. Name a "
            "metric, or use sklearn.metrics.make_scorer."
        )
    return Pooled(scoring)
