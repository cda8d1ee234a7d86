"""The drop-ins ``SequentialFeatureSelector`` and ``RFECV``.

They derive from scikit-learn's classes, and inherit ``transform`` and the other methods that use
the chosen columns. Their ``fit`` is dcv's own.
"""

from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn import feature_selection
from sklearn.base import is_classifier
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MethodMapping

from dcv.compat.arguments import InvalidArgument, check_arguments
from dcv.compat.metadata import router_of
from dcv.compat.scorers import Scorers
from dcv.core.arrays import IntArray
from dcv.core.docstrings import with_shared_text
from dcv.core.errors import warn
from dcv.core.options import RunOptionsMixin, ShortcutLevel, StorePath
from dcv.core.rows import sliceable
from dcv.scoring.metric import Pooled
from dcv.selection.checks import validated
from dcv.selection.importances import SquaredImportances
from dcv.selection.recursive import RecursiveSelection
from dcv.selection.selection import set_up
from dcv.selection.sequential import SequentialSelection


@with_shared_text
class SequentialFeatureSelector(RunOptionsMixin, feature_selection.SequentialFeatureSelector):
    """Choose columns one at a time, each by the cross-validated score that it leads to.

    It is a subclass of ``sklearn.feature_selection.SequentialFeatureSelector``. The arguments from
    ``client`` on are dcv's own. For an honest score, make it a step of a pipeline, and pass that
    to ``evaluate``.

    Parameters
    ----------
    {estimator}
    n_features_to_select : "auto", int or float, default="auto"
        The number of columns to keep, or their share. "auto" lets ``tol`` decide, and without one
        keeps half.
    tol : float, default=None
        With "auto", stop before a step that gains less than this. Going backward it may be
        negative, which accepts a small loss.
    direction : {"forward", "backward"}, default="forward"
        Whether to start from no column and add, or from all and drop.
    {scorer}
    cv : int, "loo", splitter or iterable of (train, test), default=5
        The splits, as for ``GridSearchCV``. Every subset is scored on the same ones.
    {n_jobs, client, store, timeout, shortcuts, progress}

    Attributes
    ----------
    support_ : ndarray of shape (n_features,)
        Marks the chosen columns.
    n_features_to_select_ : int
        Their number.
    cv_results_ : dict of ndarrays of shape (n_steps,)
        For each step, the position of the "feature" that was added or dropped, the "n_features"
        after it, and their "mean_test_score". These scores made the choice, so they are too high.
    {selector_attributes}

    See Also
    --------
    RFECV : Drop columns by a model's own importances, in far fewer fits.

    Examples
    --------
    {diabetes}
    >>> selector = dcv.SequentialFeatureSelector(Ridge(0.1), n_features_to_select=3).fit(X, y)
    >>> selector.cv_results_["feature"]
    array([2, 8, 3])
    >>> selector.cv_results_["mean_test_score"].round(2)
    array([0.32, 0.44, 0.46])
    """

    def __init__(
        self,
        estimator: Any,
        *,
        n_features_to_select: str | float = "auto",
        tol: float | None = None,
        direction: str = "forward",
        scoring: Any = None,
        cv: Any = 5,
        n_jobs: int | None = None,
        client: Any = None,
        store: StorePath | None = None,
        timeout: float | None = None,
        shortcuts: ShortcutLevel = "exact",
        progress: bool | None = None,
    ) -> None:
        self.estimator, self.n_features_to_select = estimator, n_features_to_select
        self.tol, self.direction, self.scoring, self.cv = tol, direction, scoring, cv
        self.client, self.n_jobs, self.store = client, n_jobs, store
        self.timeout, self.shortcuts, self.progress = timeout, shortcuts, progress

    @with_shared_text
    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Choose the columns.

        Parameters
        ----------
        {X, optional_y, selector_params}

        Returns
        -------
        self
            The fitted selector.

        Examples
        --------
        {diabetes}
        >>> selector = dcv.SequentialFeatureSelector(Ridge(0.1), n_features_to_select=3)
        >>> selector.fit(X, y, groups=[row % 20 for row in range(442)]).get_support(indices=True)
        array([2, 3, 8])
        """
        check_arguments(type(self).__name__, self.get_params(deep=False))
        X, allows_nan = sliceable(X), get_tags(self).input_tags.allow_nan
        checked = validated(self, X, ensure_all_finite=not allows_nan)
        n_steps, is_forward = self._n_steps(checked.shape[1]), self.direction == "forward"
        tol = self.tol if self.n_features_to_select == "auto" else None
        scorers = _scorers(self, self.scoring)
        setup = set_up(self, self._run_options(), scorers, X, y, checked, params)
        self.__dict__.update(
            SequentialSelection.run(setup, lambda loop: loop.select(is_forward, n_steps, tol))
        )
        return self

    def get_metadata_routing(self) -> Any:
        """Say how metadata is routed to the estimator, the scorer and the splitter.

        Returns
        -------
        MetadataRouter
            What scikit-learn consults when its metadata routing is on.

        Examples
        --------
        >>> import dcv
        >>> from sklearn.linear_model import Ridge
        >>> selector = dcv.SequentialFeatureSelector(Ridge())
        >>> selector.get_metadata_routing().consumes("fit", ["groups"])
        {'groups'}
        """
        return router_of(self, self.estimator, self.cv, _scorers(self, self.scoring))

    def _n_steps(self, n_columns: int) -> int:
        """Return how many columns to add or drop, unless ``tol`` ends it sooner."""
        wanted, is_forward = self.n_features_to_select, self.direction == "forward"
        if self.tol is not None and self.tol < 0 and is_forward:
            raise ValueError("tol must be strictly positive when doing forward selection.")
        if isinstance(wanted, str):
            return n_columns // 2 if self.tol is None else n_columns - 1
        if isinstance(wanted, Integral) and wanted >= n_columns:
            raise ValueError(f"n_features_to_select must be < n_features, which is {n_columns}.")
        count = int(wanted if isinstance(wanted, Integral) else wanted * n_columns)
        if not (count or is_forward):
            raise ValueError(
                f"n_features_to_select={wanted} keeps none of {n_columns} columns. Pass a number."
            )
        return count if is_forward else n_columns - count


@with_shared_text
class RFECV(RunOptionsMixin, feature_selection.RFECV):
    """Drop the least important columns in turn, and keep the number that cross-validates best.

    It is a subclass of ``sklearn.feature_selection.RFECV``. The arguments from ``client`` on are
    dcv's own. For an honest score, pass it, or a pipeline that has it, to ``evaluate``.

    Parameters
    ----------
    estimator : estimator
        The model. Once fitted, it must say how important each column is.
    step : int or float, default=1
        The number of columns to drop after each fit, or their share of all the columns.
    min_features_to_select : int, default=1
        The fewest columns to try.
    {cv}
    scoring : str or callable, default=None
        A metric's name, or a function ``scorer(estimator, X, y)``. Higher is better. By default it
        is accuracy for a classifier, and otherwise R².
    verbose : int, default=0
        From 1, print a line for each step.
    {n_jobs}
    importance_getter : str or callable, default="auto"
        The path of the attribute that holds the importances, such as
        ``"named_steps.ridge.coef_"``, or a function of the fitted model. "auto" reads ``coef_`` or
        ``feature_importances_``.
    {client, store, timeout, shortcuts, progress}

    Attributes
    ----------
    support_ : ndarray of shape (n_features,)
        Marks the chosen columns.
    n_features_ : int
        Their number.
    ranking_ : ndarray of shape (n_features,)
        1 for a chosen column, 2 for those dropped last, and so on.
    estimator_ : estimator
        The model, fitted on the chosen columns of all the rows.
    classes_ : ndarray of shape (n_classes,)
        Its classes, if it is a classifier.
    cv_results_ : dict of ndarrays
        For each of "n_features", in ascending order: "mean_test_score", "std_test_score", and for
        each split "split0_test_score", "split0_ranking", "split0_support" and so on.
    {selector_attributes}

    See Also
    --------
    SequentialFeatureSelector : Choose by the score alone, for any model.

    References
    ----------
    Guyon, Weston, Barnhill and Vapnik (2002). Gene selection for cancer classification using
    support vector machines. Machine Learning 46, 389-422.

    Examples
    --------
    {diabetes}
    >>> dcv.RFECV(Ridge(0.1)).fit(X, y).ranking_
    array([6, 1, 1, 1, 2, 5, 1, 3, 1, 4])
    """

    def __init__(
        self,
        estimator: Any,
        *,
        step: float = 1,
        min_features_to_select: int = 1,
        cv: Any = None,
        scoring: Any = None,
        verbose: int = 0,
        n_jobs: int | None = None,
        importance_getter: Any = "auto",
        client: Any = None,
        store: StorePath | None = None,
        timeout: float | None = None,
        shortcuts: ShortcutLevel = "exact",
        progress: bool | None = None,
    ) -> None:
        self.estimator, self.importance_getter = estimator, importance_getter
        self.step, self.min_features_to_select = step, min_features_to_select
        self.cv, self.scoring, self.verbose = cv, scoring, verbose
        self.client, self.n_jobs, self.store = client, n_jobs, store
        self.timeout, self.shortcuts, self.progress = timeout, shortcuts, progress

    @with_shared_text
    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        """Choose the columns, and fit the estimator on them.

        Parameters
        ----------
        {X, y, selector_params}

        Returns
        -------
        self
            The fitted selector.

        Examples
        --------
        {diabetes}
        >>> dcv.RFECV(Ridge(0.1)).fit(X, y, groups=[row % 20 for row in range(442)]).n_features_
        5
        """
        check_arguments(type(self).__name__, self.get_params(deep=False))
        X, y = sliceable(X), sliceable(y)
        checked, _ = validated(self, X, y, ensure_all_finite=False, multi_output=True)
        sizes = self._sizes(checked.shape[1])
        setup = set_up(self, self._run_options(), self._scorers(), X, y, checked, params)
        extract = SquaredImportances(self.importance_getter)
        setup = replace(setup, workload=replace(setup.workload, extract=extract))
        self.__dict__.update(
            RecursiveSelection.run(setup, lambda loop: loop.select(sizes, self.verbose > 0))
        )
        return self

    def get_metadata_routing(self) -> Any:
        """Say how metadata is routed to the estimator, the scorer and the splitter.

        Returns
        -------
        MetadataRouter
            What scikit-learn consults when its metadata routing is on.

        Examples
        --------
        >>> import dcv
        >>> from sklearn.linear_model import Ridge
        >>> dcv.RFECV(Ridge()).get_metadata_routing().consumes("fit", ["groups"])
        {'groups'}
        """
        mapping = MethodMapping().add(caller="fit", callee="fit")
        mapping.add(caller="predict", callee="predict")
        router = router_of(self, self.estimator, self.cv, self._scorers())
        return router.add(estimator=self.estimator, method_mapping=mapping)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = get_tags(self.estimator).target_tags.multi_output
        return tags

    def _scorers(self) -> Scorers:
        default = "accuracy" if is_classifier(self.estimator) else "r2"
        return _scorers(self, default if self.scoring is None else self.scoring)

    def _sizes(self, n_columns: int) -> IntArray:
        """Return the number of columns in each fit of an elimination, from all to the fewest."""
        if (fewest := self.min_features_to_select) > n_columns:
            warn(
                f"Found min_features_to_select={fewest} > n_features={n_columns}. There will be no "
                "feature selection and all features will be kept."
            )
        step = int(max(1, self.step * n_columns) if self.step < 1 else self.step)
        return np.append(np.arange(n_columns, fewest, -step), min(fewest, n_columns))


def _scorers(selector: Any, scoring: Any) -> Scorers:
    name = type(selector).__name__
    if isinstance(scoring, Pooled):
        raise InvalidArgument(
            f"{name} does not take dcv.pooled. Pass the metric itself, which is pooled wherever "
            "the test sets are too small for it."
        )
    return Scorers.single(name, selector.estimator, scoring, overall=True)
