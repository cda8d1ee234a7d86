"""What the searches have in common: try the candidates, refit the best, and predict with it."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.pipeline import FeatureUnion
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from dcv.compat.arguments import check_arguments
from dcv.compat.cv_setup import CallOptions, CVSetup, Settings
from dcv.compat.metadata import Metadata, is_routing, router_of, scorer_of
from dcv.compat.score_matrix import ErrorScore, ScoreMatrix
from dcv.compat.scorers import Scorers
from dcv.core.docstrings import with_shared_text
from dcv.core.limits import check_search
from dcv.core.options import RunOptionsMixin
from dcv.core.remote import RemoteRows
from dcv.core.splitting import split_arguments
from dcv.core.time_splits import TimeSplit
from dcv.engine.record import Record
from dcv.engine.run import Round, Run
from dcv.fitting.scores import call_scorer
from dcv.tuning.callbacks import (
    CallbackSupportMixin,
    reporting_fit,
    reporting_fits,
    reporting_search,
    with_callbacks,
)
from dcv.tuning.dropping import DropRule
from dcv.tuning.racing import start
from dcv.tuning.search_results import search_results


def check_refits(search: Any, wanted: str) -> None:
    if not search.refit:
        raise AttributeError(
            f"This {type(search).__name__} instance was initialized with `refit=False`. {wanted} "
            "is available only after refitting on the best parameters, which are in `best_params_`."
        )


def _best_has(name: str) -> Callable[[Any], bool]:
    """Raises AttributeError with the reason, which ``available_if`` shows as the cause."""

    def check(search: Any) -> bool:
        check_refits(search, name)
        getattr(getattr(search, "best_estimator_", search.estimator), name)
        return True

    return check


def _delegated(name: str, shape: str, example_shape: str, *, supervised: bool = True) -> Any:
    def method(self: Any, X: Any) -> Any:
        check_is_fitted(self)
        return getattr(self.best_estimator_, name)(X)

    rows = "search.transform(X)" if name == "inverse_transform" else "X"
    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"""Call ``{name}`` of ``best_estimator_``.

    The search has this method if it refits, and if its estimator has it.

    Parameters
    ----------
    X : array-like, sparse matrix or data frame of shape (n_samples, n_columns)
        The rows, as the estimator's method takes them.

    Returns
    -------
    array-like of shape {shape}
        What that method returns.

    Examples
    --------
    {{{"fitted_search" if supervised else "fitted_unsupervised_search"}}}
    >>> search.{name}({rows}).shape
    {example_shape}
    """
    return available_if(_best_has(name))(with_shared_text(method))


class ActsAsBestEstimator:
    estimator: Any
    best_estimator_: Any

    predict = _delegated("predict", "(n_samples,) or (n_samples, n_outputs)", "(150,)")
    predict_proba = _delegated("predict_proba", "(n_samples, n_classes)", "(150, 3)")
    predict_log_proba = _delegated("predict_log_proba", "(n_samples, n_classes)", "(150, 3)")
    decision_function = _delegated(
        "decision_function", "(n_samples,) or (n_samples, n_classes)", "(150, 3)"
    )
    score_samples = _delegated("score_samples", "(n_samples,)", "(150,)", supervised=False)
    transform = _delegated("transform", "(n_samples, n_features_out)", "(150, 2)", supervised=False)
    inverse_transform = _delegated(
        "inverse_transform", "(n_samples, n_features)", "(150, 4)", supervised=False
    )

    @property
    def classes_(self) -> Any:
        """The labels that ``best_estimator_`` was fitted on."""
        check_refits(self, "classes_")
        return self.best_estimator_.classes_

    @property
    def n_features_in_(self) -> Any:
        """The number of features that ``best_estimator_`` was fitted on."""
        return self.best_estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> Any:
        """The names of the features that ``best_estimator_`` was fitted on."""
        return self.best_estimator_.feature_names_in_

    def _sk_visual_block_(self) -> Any:
        """In a notebook, draw the best estimator once there is one."""
        role = "best_estimator_" if hasattr(self, "best_estimator_") else "estimator"
        shown = getattr(self, role)
        return FeatureUnion([(f"{role}: {type(shown).__name__}", shown)])._sk_visual_block_()

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)  # type: ignore[misc]
        for name in ("estimator_type", "classifier_tags", "regressor_tags"):
            setattr(tags, name, copy.deepcopy(getattr(inner, name)))
        tags.input_tags.pairwise = inner.input_tags.pairwise
        tags.input_tags.sparse = inner.input_tags.sparse
        tags.target_tags.multi_output = inner.target_tags.multi_output
        return tags


class BaseSearch(
    RunOptionsMixin,
    ActsAsBestEstimator,
    MetaEstimatorMixin,
    CallbackSupportMixin,
    BaseEstimator,
    ABC,
):
    scoring: Any
    refit: Any
    cv: Any
    verbose: int
    error_score: ErrorScore
    return_train_score: bool
    race: bool = False  # a search that was pickled by 0.1.0 has none of its own

    @abstractmethod
    def _candidates(self, y: Any) -> list[Settings]: ...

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
        setup = self._prepare(X, y, params)
        with reporting_fit(self, X, y, params) as root:
            setup, task = reporting_fits(self, root, setup)
            with setup.open_run() as run:
                with reporting_search(self, task):
                    start(run, round := self._round(setup), self._drop_rule(setup))
                    if other := setup.other_splits and replace(round, splits=setup.other_splits):
                        run.submit(other)
                    setup.finish(run)
                self._conclude(setup, round.records, other.records if other else ())
                if self.refit:
                    self._refit(run, setup)
        return self

    @with_shared_text
    def score(self, X: Any, y: Any = None, **params: Any) -> Any:
        """Score ``best_estimator_`` on these rows by the metric that chose it.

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
        check_refits(self, "score")
        check_is_fitted(self)
        if params and not is_routing():
            raise ValueError(
                f"Passing {sorted(params)} to score is only supported if metadata routing is on: "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        if self.multimetric_ and callable(self.refit):
            raise ValueError("With several metrics, score needs refit to name one of them.")
        params = process_routing(self, "score", **params).scorer["score"]
        if isinstance(self.scorer_, dict):
            params = process_routing(self._scorers().combined, "score", **params)[self.refit].score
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
        return router_of(self, self.estimator, self.cv, self._scorers())

    def _scorers(self) -> Scorers:
        return Scorers.of(self.estimator, self.scoring, overall=True)

    def _check_can_race(self, scorers: Scorers) -> None:
        if callable(self.refit):
            raise ValueError(
                "A race drops the candidates that cannot have the best score, but a function as "
                "refit may choose any of them. Pass race=False, or leave the choice to the score."
            )
        if scorers.are_several and not isinstance(self.refit, str):
            raise ValueError("A race is run on one metric: name it as refit, or pass race=False.")

    def _prepare(self, X: Any, y: Any, params: Mapping[str, Any]) -> CVSetup:
        """Check the arguments, and draw the candidates and the splits."""
        check_arguments(type(self).__name__, self.get_params(deep=False))
        scorers = self._scorers()
        if scorers.are_several:
            self._check_refit_names_one([metric.name for metric in scorers.metrics])
        if self.race:
            self._check_can_race(scorers)
        check_search(self)
        metadata = Metadata.of_search(self, scorers, params)
        # A store keeps random candidates by the target, but that of a backtest grows.
        is_backtest = metadata.time is not None or isinstance(self.cv, TimeSplit)
        candidates = self._candidates(None if is_backtest else y)
        if not candidates:
            raise ValueError("No fits were performed: there are no candidates to search.")
        deciding = self.refit if isinstance(self.refit, str) else "score"
        call = CallOptions(self._run_options(), self.verbose, self.error_score, deciding, self.race)
        setup = CVSetup.of(self.estimator, X, y, self.cv, scorers, metadata, call, candidates)
        _check_number_of_splits(setup, metadata)
        if self.refit:
            _check_can_refit(setup.workload.data.X)
        if self.verbose:
            n_splits, n_candidates = len(setup.splits), len(candidates)
            print(
                f"Fitting {n_splits} folds for each of {n_candidates} candidates, "
                f"totalling {n_splits * n_candidates} fits"
            )
        return setup

    def _round(self, setup: CVSetup) -> Round:
        return setup.round(setup.outputs(train_scores=self.return_train_score))

    def _drop_rule(self, setup: CVSetup) -> DropRule | None:
        if not self.race:
            return None
        metric = setup.deciding_metric
        return DropRule(setup.workload, setup.splits, metric, is_pooled=metric.is_pooled)

    def _conclude(
        self, setup: CVSetup, records: Sequence[Record], others: Sequence[Record] = ()
    ) -> None:
        """Set every fitted attribute but those of the refit."""
        scorers, candidates = self._scorers(), setup.candidates
        matrix = ScoreMatrix.of(records, scorers, self.error_score)
        are_several = scorers.are_several or list(matrix.names) != ["score"]
        if are_several:
            self._check_refit_names_one(matrix.names)
        results = search_results(matrix, setup, others, self.return_train_score)
        if callable(self.refit):
            self.best_index_ = _checked_index(self.refit(results), len(candidates))
        elif self.refit or not are_several:
            means = results[f"mean_test_{self.refit if are_several else 'score'}"]
            self.best_index_ = _winner(means, matrix, setup)
            self.best_score_ = means[self.best_index_]
        if self.refit or not are_several:
            self.best_params_ = candidates[self.best_index_]
        named = {metric.name: scorer_of(metric, self.estimator) for metric in scorers.metrics}
        self.scorer_ = named if scorers.are_several else named["score"]
        self.cv_results_, self.multimetric_ = results, are_several
        self.n_splits_ = len(setup.splits)

    def _check_refit_names_one(self, names: Sequence[str]) -> None:
        if not (self.refit is False or callable(self.refit) or self.refit in names):
            raise ValueError(
                "For multi-metric scoring, the parameter refit must be set to a scorer key or a "
                f"callable to refit the best, or else to False. {self.refit!r} was passed, and "
                f"the keys are {list(names)}."
            )

    def _refit(self, run: Run, setup: CVSetup) -> None:
        """Refit the best here, with every core, unless a cluster was named for the work."""
        round = Round.refit([setup.workload.models[self.best_index_]], setup.workload.data)
        run.complete(round := replace(round, runs_on_driver=True))
        (record,) = round.records
        self.best_estimator_ = setup.handed_back(record.fitted[0], self.best_index_)
        self.refit_time_ = float(record.fit_seconds[0])


def _check_can_refit(X: Any) -> None:
    if isinstance(X, RemoteRows) and (obstacle := X.too_large()):
        raise ValueError(
            f"Refitting the best candidate needs all the rows in one place, but {obstacle}. Pass "
            "refit=False to get the scores and best_params_ alone."
        )


def _check_number_of_splits(setup: CVSetup, metadata: Metadata) -> None:
    data = setup.workload.data
    if not hasattr(setup.splitter, "get_n_splits") or data.target.is_partly_labelled:
        return
    params = {"groups": data.groups} if metadata.split is None else metadata.split
    params = split_arguments(setup.splitter, data, params)
    X = data.X_for(setup.splitter)
    if (expected := setup.splitter.get_n_splits(X, data.y, **params)) != len(setup.splits):
        raise ValueError(
            "cv.split and cv.get_n_splits return inconsistent results. "
            f"Expected {expected} splits, got {len(setup.splits)}."
        )


def _checked_index(index: Any, n_candidates: int) -> Any:
    if not isinstance(index, Integral):
        raise TypeError(f"best_index_ returned is not an integer: refit gave {index!r}.")
    if not 0 <= int(index) < n_candidates:
        raise IndexError(f"best_index_ index out of range: refit gave {index} of {n_candidates}.")
    return index


def _winner(means: Any, matrix: ScoreMatrix, setup: CVSetup) -> Any:
    known = np.flatnonzero(~np.isnan(means))
    if len(known):
        return known[means[known].argmax()]
    failure = next((failure for record in matrix.records for failure in record.failures), None)
    cause = f"the first failure was {failure.message}" if failure else setup.why_undefined()
    raise ValueError(f"Every candidate's score is NaN, so none is best: {cause}")
