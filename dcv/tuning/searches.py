"""The drop-ins ``GridSearchCV`` and ``RandomizedSearchCV``.

They derive from scikit-learn's classes, and inherit ``predict`` and the other methods that call
``best_estimator_``. Their ``fit`` is dcv's own, and its steps are in ``search_fit``.
"""

from typing import Any, Self

import numpy as np
from sklearn import model_selection
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.validation import check_is_fitted

from dcv.compat.metadata import is_routing, router_of
from dcv.compat.score_matrix import ErrorScore
from dcv.core.docstrings import with_shared_text
from dcv.core.options import RunOptionsMixin, ShortcutLevel, StorePath
from dcv.engine.unlabelled import labelled_only
from dcv.fitting.scores import call_scorer
from dcv.tuning.callbacks import SearchCallbacks, with_callbacks
from dcv.tuning.search_fit import SearchFit, scorers_of


class SearchMixin(RunOptionsMixin):
    """The methods in which dcv's searches differ from scikit-learn's."""

    estimator: Any
    refit: Any
    cv: Any
    race: bool = False  # a search that 0.1.0 pickled lacks this attribute
    best_estimator_: Any
    best_index_: int
    multimetric_: bool
    scorer_: Any

    @with_callbacks  # type: ignore[untyped-decorator]
    @with_shared_text
    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Cross-validate every candidate, and refit the best on all the data.

        Parameters
        ----------
        {X, optional_y}
        **params : dict
            Arguments for the estimator's ``fit``, but ``groups`` goes to the splitter, and
            ``sample_weight`` to the scorers too. With metadata routing on, each gets what it
            requests. ``time`` is as for ``evaluate``, unless the estimator's own ``fit`` takes it.

        Returns
        -------
        self
            The fitted search.

        Examples
        --------
        {diabetes}
        >>> search = dcv.GridSearchCV(Ridge(), {"alpha": [0.1, 10]}, cv="loo")
        >>> search.fit(X, y, groups=[row % 3 for row in range(442)]).n_splits_
        3
        """
        fit = SearchFit(self, self._run_options(), X, y, params)
        callbacks = SearchCallbacks(self, X, y, params)
        with callbacks.fit_task():
            fit.setup = callbacks.attach(fit.setup)
            with fit.setup.open_run() as run:
                with callbacks.search_task():
                    rounds = fit.cross_validate(run)
                vars(self).update(fit.choose_best(*rounds))
                if self.refit:
                    vars(self).update(fit.refit(run, self.best_index_))
        return self

    @with_shared_text
    def score(self, X: Any, y: Any = None, **params: Any) -> Any:
        """Score ``best_estimator_`` on these rows by the metric that chose it.

        A semi-supervised model is scored only on the rows that have a label.

        Parameters
        ----------
        {new_X, optional_y}
        **params : dict
            Arguments for the scorer. They need metadata routing to be on.

        Returns
        -------
        float
            The score, where higher is better.

        Examples
        --------
        {diabetes}
        >>> search = dcv.GridSearchCV(Ridge(), {"alpha": [0.1, 10]}).fit(X[:300], y[:300])
        >>> print(round(search.score(X[300:], y[300:]), 2))
        0.51
        """
        if not self.refit:
            raise AttributeError(
                f"This {type(self).__name__} instance was initialized with `refit=False`. score is "
                "available only after refitting on the best parameters, which are in "
                "`best_params_`."
            )
        check_is_fitted(self)
        if params and not is_routing():
            raise ValueError(
                f"Passing {sorted(params)} to score is only supported if metadata routing is on: "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        if self.multimetric_ and callable(self.refit):
            raise ValueError("With several metrics, score needs refit to name one of them.")
        params = process_routing(self, "score", **params).scorer["score"]
        X, y, params = labelled_only(self.best_estimator_, X, y, params)
        if isinstance(self.scorer_, dict):
            params = process_routing(scorers_of(self).combined, "score", **params)[self.refit].score
            return call_scorer(self.scorer_[self.refit], self.best_estimator_, X, y, **params)
        score = call_scorer(self.scorer_, self.best_estimator_, X, y, **params)
        return score[self.refit] if self.multimetric_ else score

    def get_metadata_routing(self) -> Any:
        """Say how metadata is routed to the estimator, the scorers and the splitter.

        Returns
        -------
        MetadataRouter
            What scikit-learn consults when its metadata routing is on.

        Examples
        --------
        >>> import dcv
        >>> from sklearn.linear_model import Ridge
        >>> search = dcv.GridSearchCV(Ridge(), {"alpha": [0.1, 10]}, cv="loo")
        >>> search.get_metadata_routing().consumes("fit", ["groups"])
        {'groups'}
        """
        return router_of(self, self.estimator, self.cv, scorers_of(self))

    @property
    def feature_names_in_(self) -> Any:
        """The names of the features that ``best_estimator_`` was fitted on."""
        return self.best_estimator_.feature_names_in_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.target_tags.multi_output = get_tags(self.estimator).target_tags.multi_output
        tags.array_api_support = False
        return tags


@with_shared_text
class GridSearchCV(SearchMixin, model_selection.GridSearchCV):
    """Tune an estimator by cross-validating every combination of some parameters' values.

    It is a subclass of ``sklearn.model_selection.GridSearchCV``. The arguments from ``race`` on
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


@with_shared_text
class RandomizedSearchCV(SearchMixin, model_selection.RandomizedSearchCV):
    """Tune an estimator by cross-validating values of its parameters that are drawn at random.

    It is a subclass of ``sklearn.model_selection.RandomizedSearchCV``. The arguments from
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
