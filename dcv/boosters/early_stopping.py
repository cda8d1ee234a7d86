"""Stops boosting early, on validation rows that come out of the model's own training rows."""

import math
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import GroupShuffleSplit, ShuffleSplit, StratifiedShuffleSplit
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from dcv.boosters.adapters import Adapter, FitData, ValidationScore, adapter_for
from dcv.boosters.predicting import call_method
from dcv.boosters.rankers import check_side_by_side, is_ranker, queries_of, with_queries
from dcv.core.arrays import Array, IntArray
from dcv.core.class_columns import on_classes
from dcv.core.dataset import Dataset
from dcv.core.docstrings import with_shared_text
from dcv.core.errors import check_choice
from dcv.core.model import Params, final_step, task_of
from dcv.core.parts import walk
from dcv.core.rows import dense
from dcv.core.splits import Splits
from dcv.core.time_splits import with_time
from dcv.core.timeline import Timeline
from dcv.inner_splits import InnerSplits
from dcv.scoring.metric import Metric


def _booster_has(method: str) -> Any:
    return available_if(lambda self: hasattr(self.estimator, method))


def _has_score(wrapper: Any) -> bool:
    """Of the rankers, only XGBoost's can score rows without being told their queries."""
    return not is_ranker(wrapper.estimator, {"LGBMRanker", "CatBoostRanker"})


@with_shared_text
class EarlyStopping(MetaEstimatorMixin, BaseEstimator):
    """Stop a booster when it no longer improves on rows held out of its training data.

    Use it in place of an ``eval_set`` in ``params``, which leaks if it consists of rows of X.

    Parameters
    ----------
    estimator : LightGBM, XGBoost, CatBoost or HistGradientBoosting model, or Pipeline
        A pipeline, from scikit-learn or imbalanced-learn, must end in such a model. Its other steps
        learn from the remaining rows alone, and then transform the validation rows, which are never
        resampled. The booster's number of rounds is the most that it may use. "dart" boosting is
        refused, since its later rounds reweight the earlier ones.
    validation_fraction : float, default=0.1
        The share of the rows, or of the groups, to hold out.
    patience : int, default=20
        How many rounds without improvement end the fit. It replaces the booster's own patience.
        Its other settings for stopping hold, such as ``first_metric_only`` or a minimum gain.
    hold_out : {"auto", "random", "groups", "time"}, default="auto"
        Which rows validate. "random" is stratified for classifiers, "groups" holds out whole
        groups, and "time" the latest rows. "auto" goes by time if ``fit`` is given one or the
        splits of ``evaluate`` are in the order of the rows, and otherwise by groups if there are
        any.
    random_state : int or RandomState, default=None
        It seeds the choice of validation rows. With an int, random rows are those of
        ``train_test_split``, which depend on how the labels sort. Otherwise the names of the
        classes change nothing.
    scoring : str or scorer, default=None
        The metric to stop on, by name or from ``make_scorer``; by default the booster's own. With a
        metric given here CatBoost fits all its rounds and is then cut back, so it saves no time.
        For a ranker it is the mean over the queries.
    refit : bool, default=False
        Whether to fit again on all the rows, validation rows included, for the best number of
        rounds.

    Attributes
    ----------
    estimator_ : estimator
        The fitted booster or pipeline.
    best_iteration_ : int
        The number of rounds at which validation was best. Unless it is refitted,
        HistGradientBoosting or XGBoost's "gblinear" keeps the rounds after it; the others predict
        without them.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels of the training rows, for a classifier whose y is one column.
    n_features_in_ : int
        The number of features that ``estimator_`` was fitted on.

    Examples
    --------
    {fitted_booster}
    >>> model.best_iteration_ < 1000
    True
    """

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True, "time": True}
    # Pickles from 0.1.0 lack these.
    scoring: Any = None
    refit: bool = False

    def __init__(
        self,
        estimator: Any,
        *,
        validation_fraction: float = 0.1,
        patience: int = 20,
        hold_out: str = "auto",
        random_state: Any = None,
        scoring: Any = None,
        refit: bool = False,
    ) -> None:
        self.estimator = estimator
        self.validation_fraction = validation_fraction
        self.patience = patience
        self.hold_out = hold_out
        self.random_state = random_state
        self.scoring = scoring
        self.refit = refit

    @with_shared_text
    def fit(
        self,
        X: Any,
        y: Any,
        *,
        groups: Any = None,
        time: Any = None,
        sample_weight: Any = None,
        **params: Any,
    ) -> Self:
        """Hold out validation rows, and fit on the others until the booster stops improving.

        Parameters
        ----------
        {X, y}
        groups : array-like of shape (n_samples,), default=None
            Each row's group. Under ``hold_out="auto"`` or ``"groups"``, groups are held out whole.
        time : array-like of shape (n_samples,), default=None
            Each row's time. Without it, ``hold_out="time"`` goes by the order of the rows.
        sample_weight : array-like of shape (n_samples,), default=None
            It weights the booster's training and validation rows.
        **params : dict
            Arguments for the estimator's ``fit``. Those with a value per row, such as the offsets
            ``init_score``, ``base_margin`` and ``baseline``, are divided as the rows are. A
            ranker's queries stay whole.

        Returns
        -------
        self
            The fitted model.

        Examples
        --------
        {fitted_booster}
        >>> model.fit(X, y, groups=[row % 10 for row in range(150)]).classes_
        array([0, 1, 2])
        """
        self._check_parameters(params)
        labels = dense(y)
        labels = labels.ravel() if labels.size == len(labels) else labels
        if sample_weight is not None:
            params["sample_weight"] = np.asarray(sample_weight)
        data = with_time(Dataset.of(X, labels, task_of(self), groups), time, None)
        model = _BoosterPipeline(self.estimator, data, params)
        train, valid = map(data.for_fit, self._train_and_validation_rows(data, model.queries))
        self.estimator_, booster, training, validation = model.fit_steps(train, valid)
        self.best_iteration_ = self._fit_stopping(booster, training, validation)
        if self.refit:
            settings = booster.settings_for(self.best_iteration_)
            every_row = data.for_fit(np.arange(len(labels)))
            self.estimator_, booster, training, _ = model.fit_steps(every_row)
            booster.model.set_params(**settings)
            booster.fit(*self._encode(booster, training))
        return self

    @with_shared_text
    def predict(self, X: Any, **params: Any) -> Any:
        """Return the booster's predictions.

        Parameters
        ----------
        {new_X}
        **params : dict
            Arguments for the booster's ``predict``. If ``fit`` was given an offset, give these
            rows' offset under the same name: ``init_score``, ``base_margin`` or ``baseline``.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_outputs)
            Each row's label or number.

        Examples
        --------
        {fitted_booster}
        >>> model.predict(X[[0, 50, 100]])
        array([0, 1, 2])
        """
        return self._respond("predict", X, params)

    @_booster_has("predict_proba")  # type: ignore[untyped-decorator]
    @with_shared_text
    def predict_proba(self, X: Any, **params: Any) -> Any:
        """Return the booster's probabilities.

        Parameters
        ----------
        {new_X}
        **params : dict
            Arguments for the booster's ``predict_proba``, or an offset as in ``predict``.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            A probability for each of ``classes_``.

        Examples
        --------
        {fitted_booster}
        >>> model.predict_proba(X[:1]).round(1)
        array([[1., 0., 0.]])
        """
        return self._respond("predict_proba", X, params)

    @_booster_has("decision_function")  # type: ignore[untyped-decorator]
    @with_shared_text
    def decision_function(self, X: Any, **params: Any) -> Any:
        """Return the booster's decision values, if it has any.

        Parameters
        ----------
        {new_X}
        **params : dict
            Arguments for the booster's ``decision_function``, or an offset as in ``predict``.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            A value for each of ``classes_``, or for the second of two.

        Examples
        --------
        {fitted_booster}
        >>> model.decision_function(X).shape
        (150, 3)
        """
        return self._respond("decision_function", X, params)

    @available_if(_has_score)  # type: ignore[untyped-decorator]
    @with_shared_text
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of a classifier, the R² of a regressor, or an XGBRanker's score.

        Parameters
        ----------
        {new_X, y}
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight in the score.

        Returns
        -------
        float
            The score. It does not follow ``scoring``, which only decides when to stop.

        Examples
        --------
        {fitted_booster}
        >>> round(model.score(X, y), 1)
        1.0
        """
        if is_ranker(self.estimator):
            return float(self._fitted().score(X, y))
        metric = accuracy_score if is_classifier(self) else r2_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))

    @property
    def n_features_in_(self) -> int:
        """The number of features that ``estimator_`` was fitted on."""
        return int(self._fitted().n_features_in_)

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.estimator)

    def _fitted(self) -> Any:
        check_is_fitted(self)
        return self.estimator_

    def _respond(self, method: str, X: Any, params: dict[str, Any]) -> Any:
        """Ask the booster, and answer in the labels and the order of ``classes_``."""
        response = call_method(self._fitted(), method, X, **params)
        if self._is_encoded:
            return self.classes_[response] if method == "predict" else response
        if hasattr(self, "classes_"):
            return on_classes(self.classes_, response, method, self.estimator_)
        return response

    def _check_parameters(self, params: dict[str, Any]) -> None:
        check_choice("hold_out", self.hold_out, ("auto", "random", "groups", "time"))
        check_choice("refit setting", self.refit, (True, False))
        fraction: object = self.validation_fraction
        if not (isinstance(fraction, Real) and 0 < float(fraction) < 1):
            raise ValueError(f"validation_fraction must be between 0 and 1; got {fraction!r}.")
        patience: object = self.patience
        if not (isinstance(patience, Integral) and int(patience) > 0):
            raise ValueError(f"patience must be a positive number of rounds; got {patience!r}.")
        if own := [key for key in params if key.endswith(("eval_set", "eval_X", "X_val"))]:
            raise ValueError(f"EarlyStopping chooses the validation rows; leave out {own[0]}.")

    def _train_and_validation_rows(self, data: Dataset, queries: Any) -> tuple[IntArray, IntArray]:
        """Return the training and the validation rows. A ranker's queries stay whole."""
        labels, groups = data.y, data.groups
        rows, size = np.arange(len(labels)), math.ceil(len(labels) * self.validation_fraction)
        if self.hold_out == "time" or (self.hold_out == "auto" and data.time is not None):
            return _hold_out_latest(data.time or Timeline.of_positions(len(rows)), size, queries)
        units = groups if groups is not None and self.hold_out != "random" else queries
        if units is not None or self.hold_out == "groups":
            kind = GroupShuffleSplit
        else:
            can_stratify = is_classifier(self) and _can_stratify(labels, size)
            kind = StratifiedShuffleSplit if can_stratify else ShuffleSplit
            if can_stratify and not isinstance(self.random_state, Integral):
                # Number the classes as they first appear, so that their names do not count.
                _, firsts, codes = np.unique(labels, return_index=True, return_inverse=True)
                labels = firsts[codes]
        splitter = kind(1, test_size=self.validation_fraction, random_state=self.random_state)
        train, valid = next(splitter.split(rows, labels, units))
        return train, valid

    def _fit_stopping(self, booster: Adapter, train: FitData, valid: FitData) -> int:
        """Return the best number of rounds. Rows of a class that training lacks do not validate."""
        if is_classifier(self) and train.y.ndim == 1:
            known = np.flatnonzero(np.isin(valid.y, train.y))
            if not len(known):
                raise ValueError(
                    "The validation rows have no class in common with the training rows."
                )
            valid = valid.take(known)
        score = (
            None if self.scoring is None else ValidationScore(self._metric(), self, train, valid)
        )
        train, valid = self._encode(booster, train, valid)
        return booster.fit_stopping(train, valid, int(self.patience), score)

    def _metric(self) -> Metric:
        metric = Metric.of(self.scoring)
        if metric.needs_model:
            raise ValueError(
                "EarlyStopping scores each round's predictions, so its scoring must be the name of "
                f"a metric or come from make_scorer; got {self.scoring!r}."
            )
        metric.check_higher_is_better("stop a fit")
        return metric

    def _encode(self, booster: Adapter, *parts: FitData) -> tuple[FitData, ...]:
        """Learn the classes from the first part, and encode all labels if the booster needs it."""
        has_classes = is_classifier(self) and parts[0].y.ndim == 1
        self._is_encoded = has_classes and booster.takes_codes
        if has_classes:
            self.classes_ = np.unique(parts[0].y)
        if not self._is_encoded:
            return parts
        _encode_class_weights(booster.model, self.classes_)
        return tuple(replace(part, y=np.searchsorted(self.classes_, part.y)) for part in parts)


class _BoosterPipeline:
    """Fits the steps before a booster, if any, and divides the fit arguments between them.

    A pipeline's own ``fit`` would hand the validation rows to the booster untransformed.
    """

    def __init__(self, estimator: Any, data: Dataset, params: dict[str, Any]) -> None:
        self._estimator, X, y = estimator, data.X, data.y
        own = _pop_booster_arguments(estimator, params)
        self._inner = InnerSplits(estimator, data.groups, data.time)
        self._step_params = Params.of(self._inner.params() | params, len(y))
        self._booster_params = Params.of(with_queries(estimator, own, len(y)), len(y))
        queries = queries_of(estimator, self._booster_params, X)
        self._data = FitData(X, y, self._booster_params.per_row, queries)
        self.queries = None if queries is None else queries.ids
        if queries is not None:
            check_side_by_side(queries, data.for_fit(np.arange(len(y))))

    def fit_steps(
        self, train: IntArray, valid: IntArray | None = None
    ) -> tuple[Any, Adapter, FitData, Any]:
        """Clone the estimator, and fit all its steps but the booster on ``train``.

        Returns the clone, the adapter of its booster, and the training and validation data as they
        reach the booster.
        """
        estimator = self._inner.bind(clone(self._estimator), train)
        training = self._data.take(train)
        validation = None if valid is None else self._data.take(valid)
        last, params = estimator, self._step_params.for_rows(train)
        while _is_plain_pipeline(last):  # the last step may be a pipeline in turn
            name, recorder = last.steps[-1][0], _Recorder()
            passed_on = _pop_prefixed(params, f"{name}__")
            head = type(last)([*last.steps[:-1], (name, recorder)], memory=last.memory)
            head.fit(training.X, training.y, **params)
            if training.arguments and any(hasattr(s, "fit_resample") for _, s in head.steps):
                raise ValueError(
                    f"{next(iter(training.arguments))} cannot follow the rows through resampling. "
                    "Leave out either it or the sampler."
                )
            training = replace(training, X=recorder.X_, y=dense(recorder.y_))
            if validation is not None:
                validation = replace(validation, X=head.transform(validation.X))
            last.steps[:-1] = head.steps[:-1]
            last, params = last.steps[-1][1], passed_on
        self._inner.unbind(estimator)
        fixed = Params(fixed=self._booster_params.fixed).for_rows(train)
        return estimator, adapter_for(last, fixed | params), training, validation


class _Recorder(BaseEstimator):
    """Stands in for a pipeline's last step, and keeps what the steps before it have made."""

    def fit(self, X: Any, y: Any) -> Self:
        self.X_, self.y_ = X, y
        return self

    def transform(self, X: Any) -> Any:
        return X


def _is_plain_pipeline(estimator: Any) -> bool:
    """Tell whether this is exactly a Pipeline. A subclass may do more than fit its steps."""
    kind = type(estimator)
    return kind is Pipeline or (kind.__module__, kind.__name__) == ("imblearn.pipeline", "Pipeline")


def _pop_booster_arguments(estimator: Any, params: dict[str, Any]) -> dict[str, Any]:
    """Take out the booster's arguments, which may come with or without the name of its step."""
    prefix, booster = "", final_step(estimator)
    while isinstance(estimator, Pipeline) and estimator.steps:
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    bare = {name: params.pop(name) for name in list(params) if has_fit_parameter(booster, name)}
    return bare | _pop_prefixed(params, prefix)


def _pop_prefixed(params: dict[str, Any], prefix: str) -> dict[str, Any]:
    names = [name for name in params if name.startswith(prefix)]
    return {name.removeprefix(prefix): params.pop(name) for name in names}


def _hold_out_latest(time: Timeline, size: int, queries: Any) -> tuple[IntArray, IntArray]:
    """Hold out the latest ``size`` rows, and those that share a time or a query with them."""
    first = int(np.partition(time.ranks, -size)[-size])
    if queries is not None:
        first = int(time.ranks[np.isin(queries, queries[time.ranks >= first])].min())
    train = time.rows_between(0, time.training_stop(first))
    if not len(train):
        raise ValueError(
            "No rows are left to train on before EarlyStopping's validation rows and the gap. "
            "Lower validation_fraction, or train on more time."
        )
    return train, time.rows_between(first, len(time.moments))


def follow_time_order(estimators: Iterable[Any], data: Dataset, splits: Splits) -> None:
    """Have each ``EarlyStopping`` hold out its latest rows, if the splits go forward in time."""
    for _, part in walk(list(estimators)):
        if isinstance(part, EarlyStopping) and part.hold_out == "auto":
            part.hold_out = "time" if data.time is not None or splits.is_time_ordered else "auto"


def _encode_class_weights(booster: Any, classes: Array) -> None:
    if isinstance(weights := getattr(booster, "class_weight", None), dict):
        booster.class_weight = {code: weights.get(label, 1) for code, label in enumerate(classes)}


def _can_stratify(labels: Array, held_out: int) -> bool:
    counts = np.unique(labels, return_counts=True)[1]
    sides = min(held_out, len(labels) - held_out)
    return labels.ndim == 1 and bool(counts.min() > 1) and len(counts) <= sides
