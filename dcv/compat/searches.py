"""``GridSearchCV`` and ``RandomizedSearchCV``."""

from typing import Any

import numpy as np
from sklearn.model_selection import ParameterGrid, ParameterSampler

from dcv.compat.base_search import BaseSearch
from dcv.compat.cv_setup import Settings
from dcv.compat.score_matrix import ErrorScore
from dcv.core.options import ShortcutLevel, StorePath
from dcv.engine.preparing import resumable


class GridSearchCV(BaseSearch):
    """Tune an estimator by cross-validating every combination of some parameters' values.

    The arguments are those of ``sklearn.model_selection.GridSearchCV``, and the run
    options of ``evaluate``: ``client``, ``store``, ``timeout``, ``shortcuts`` and ``progress``.

    Parameters
    ----------
    scoring : str, scorer, the result of ``pooled``, list or dict, optional
        For a pooled metric ``cv_results_`` has the one score as ``mean_test_*``, NaN as
        ``std_test_*``, and no test score by split.
    race : bool
        Whether to stop fitting a candidate once it is clear that it cannot win. Such a candidate
        has NaN for its mean and for the splits it missed, ranks behind those that ran longer, and
        has the number of its splits in ``cv_results_["dropped_after"]``.

    Attributes
    ----------
    cv_results_, best_estimator_, best_params_, best_score_, best_index_, scorer_, n_splits_, \
refit_time_, multimetric_, classes_, n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.svm import SVC
    >>> GridSearchCV(SVC(), {"C": [0.1, 10]}).fit(*load_iris(return_X_y=True)).best_params_
    {'C': 10}
    """

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        *,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        error_score: ErrorScore = np.nan,
        return_train_score: bool = False,
        race: bool = False,
        client: Any = None,
        store: StorePath | None = None,
        timeout: float | None = None,
        shortcuts: ShortcutLevel = "exact",
        progress: bool | None = None,
    ) -> None:
        self.estimator, self.param_grid = estimator, param_grid
        self.scoring, self.refit, self.cv, self.race = scoring, refit, cv, race
        self.verbose, self.pre_dispatch = verbose, pre_dispatch
        self.error_score, self.return_train_score = error_score, return_train_score
        self.client, self.n_jobs, self.store = client, n_jobs, store
        self.timeout, self.shortcuts, self.progress = timeout, shortcuts, progress

    def _candidates(self, y: Any) -> list[Settings]:
        return list(ParameterGrid(self.param_grid))


class RandomizedSearchCV(BaseSearch):
    """Tune an estimator by cross-validating values of its parameters that are drawn at random.

    The arguments are those of ``sklearn.model_selection.RandomizedSearchCV``, and the run
    options of ``evaluate``: ``client``, ``store``, ``timeout``, ``shortcuts`` and ``progress``.
    Pooled metrics, ``race`` and the fitted attributes are as in ``GridSearchCV``.

    Examples
    --------
    >>> from scipy.stats import loguniform
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.svm import SVC
    >>> search = RandomizedSearchCV(SVC(), {"C": loguniform(0.1, 10)}, n_iter=4, random_state=0)
    >>> len(search.fit(*load_iris(return_X_y=True)).cv_results_["params"])
    4
    """

    def __init__(
        self,
        estimator: Any,
        param_distributions: Any,
        *,
        n_iter: int = 10,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        random_state: Any = None,
        error_score: ErrorScore = np.nan,
        return_train_score: bool = False,
        race: bool = False,
        client: Any = None,
        store: StorePath | None = None,
        timeout: float | None = None,
        shortcuts: ShortcutLevel = "exact",
        progress: bool | None = None,
    ) -> None:
        self.estimator, self.param_distributions = estimator, param_distributions
        self.n_iter, self.random_state = n_iter, random_state
        self.scoring, self.refit, self.cv, self.race = scoring, refit, cv, race
        self.verbose, self.pre_dispatch = verbose, pre_dispatch
        self.error_score, self.return_train_score = error_score, return_train_score
        self.client, self.n_jobs, self.store = client, n_jobs, store
        self.timeout, self.shortcuts, self.progress = timeout, shortcuts, progress

    def _candidates(self, y: Any) -> list[Settings]:
        seed = resumable(self.random_state, y, self._run_options())
        return list(ParameterSampler(self.param_distributions, self.n_iter, random_state=seed))
