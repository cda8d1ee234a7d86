"""``GridSearchCV`` and ``RandomizedSearchCV``."""

from typing import Any

import numpy as np
from sklearn.model_selection import ParameterGrid, ParameterSampler

from dcv.compat.cv_setup import Settings
from dcv.compat.score_matrix import ErrorScore
from dcv.core.docstrings import with_shared_text
from dcv.core.options import ShortcutLevel, StorePath
from dcv.engine.preparing import resumable
from dcv.tuning.base_search import BaseSearch


@with_shared_text
class GridSearchCV(BaseSearch):
    """Tune an estimator by cross-validating every combination of some parameters' values.

    It takes the place of ``sklearn.model_selection.GridSearchCV``. The arguments from ``race`` on
    are dcv's own. For an honest score of the tuned model, pass the search to ``evaluate``.

    Parameters
    ----------
    {estimator}
    param_grid : dict or list of dicts
        A list of values for each parameter's name. Every combination within a dict is a candidate.
    {search_scoring, n_jobs, search_refit, cv, verbose, pre_dispatch, error_score}
    {return_train_score, search_race, client, store, timeout, shortcuts, progress}

    Attributes
    ----------
    {search_attributes}

    See Also
    --------
    RandomizedSearchCV : Try a sample of the combinations.
    grid : Make the candidates models of ``evaluate``, to get intervals or to stack them.

    Examples
    --------
    {diabetes}
    >>> search = dcv.GridSearchCV(Ridge(), {"alpha": [0.01, 0.1, 1]}).fit(X, y)
    >>> search.best_params_
    {'alpha': 0.01}
    >>> search.cv_results_["mean_test_score"].round(3)
    array([0.481, 0.48 , 0.41 ])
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


@with_shared_text
class RandomizedSearchCV(BaseSearch):
    """Tune an estimator by cross-validating values of its parameters that are drawn at random.

    It takes the place of ``sklearn.model_selection.RandomizedSearchCV``. The arguments from
    ``race`` on are dcv's own. For an honest score of the tuned model, pass the search to
    ``evaluate``.

    Parameters
    ----------
    {estimator}
    param_distributions : dict or list of dicts
        For each parameter's name, a list of values or a distribution with an ``rvs`` method, as in
        ``scipy.stats``. Given several dicts, each candidate comes from one of them.
    n_iter : int, default=10
        How many candidates to draw.
    {search_scoring, n_jobs, search_refit, cv, verbose, pre_dispatch}
    random_state : int or RandomState, default=None
        The seed of the draw. Without one, a store remembers the draw, so that a search can resume.
    {error_score, return_train_score, search_race, client, store, timeout, shortcuts, progress}

    Attributes
    ----------
    {search_attributes}

    See Also
    --------
    GridSearchCV : Try every combination.

    References
    ----------
    Bergstra and Bengio (2012). Random search for hyper-parameter optimization. Journal of Machine
    Learning Research 13, 281-305.

    Examples
    --------
    {diabetes}
    >>> from scipy.stats import loguniform
    >>> space = {"alpha": loguniform(0.01, 10)}
    >>> search = dcv.RandomizedSearchCV(Ridge(), space, n_iter=4, random_state=0).fit(X, y)
    >>> print(f"{search.best_params_['alpha']:.2f} scored {search.best_score_:.2f}")
    0.43 scored 0.46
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
