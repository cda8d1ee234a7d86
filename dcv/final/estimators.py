"""Provides the two estimators that ``finalize`` returns."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, MetaEstimatorMixin, RegressorMixin
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from dcv.core.arrays import FloatArray
from dcv.core.class_columns import on_classes
from dcv.core.docstrings import with_shared_text
from dcv.core.model import has_response
from dcv.evaluation.evaluate import evaluate
from dcv.final.decisions import DecisionRule
from dcv.final.exporting import exported
from dcv.final.intervals import CVPlus
from dcv.final.learning import Choice
from dcv.results.result import contents_of
from dcv.stacking.base import BaseStacking
from dcv.stacking.features import with_unseen_classes_last
from dcv.stacking.mixins import FromResult

_LEFT_OUT = "a scorer that the pickle left out"


class _Final(MetaEstimatorMixin, FromResult):
    """Holds a fitted model. Its learnt attributes, such as ``coef_``, are this estimator's too."""

    estimator_: Any
    model_: str

    def __init__(
        self,
        estimator: Any,
        *,
        cv: Any = 5,
        scoring: Any = None,
        keep_models: bool = False,
        refit: bool = True,
        calibrate: str | None = None,
        threshold: Any = None,
    ) -> None:
        self.estimator, self.cv, self.scoring = estimator, cv, scoring
        self.keep_models, self.refit = keep_models, refit
        self.calibrate, self.threshold = calibrate, threshold

    @with_shared_text
    def fit(self, X: Any, y: Any, *, groups: Any = None, time: Any = None, **params: Any) -> Self:
        """Learn everything again from other data, by ``evaluate`` and ``finalize``.

        The fits run in this process. With this method the whole procedure can itself be
        cross-validated.

        Parameters
        ----------
        {X, y}
        groups : array-like of shape (n_samples,), default=None
            Each row's group, as for ``evaluate``.
        {time}
        **params : dict
            ``score_weights``, as for ``evaluate``, and arguments for the model's ``fit``. Those
            with a value per row that the first run learnt with are needed again; None waives one.

        Returns
        -------
        self
            The estimator, fitted anew.

        Examples
        --------
        {diabetes}
        >>> final = dcv.finalize(dcv.evaluate(Ridge(0.1), X[:100], y[:100], n_jobs=1))
        >>> final.fit(X, y).predict(X[:3]).round()
        array([200.,  73., 173.])
        """
        if self.threshold == _LEFT_OUT:
            raise ValueError("A pickle leaves out your scorer; give it to set_params(threshold=).")
        self._check_splittable(self.cv, X, groups, time)
        fit_params = self._with_required(params)
        score_weights = fit_params.pop("score_weights", None)
        if isinstance(self.estimator, BaseStacking) and (required := self.estimator._required):
            # The stack insists on its weights too, or on None.
            fit_params |= {name: params.get(name) for name in (*required, "score_weights")}
        result = evaluate(
            self.estimator,
            X,
            y,
            cv=self.cv,
            groups=groups,
            time=time,
            scoring=self.scoring,
            score_weights=score_weights,
            params=fit_params,
            keep_models=self.keep_models,
            on_error="raise",
            n_jobs=1,
        )
        choice = Choice.of(contents_of(result), None, self.refit, self.calibrate, self.threshold)
        return self._adopt(choice.learn())

    @with_shared_text
    def to_sklearn(self) -> Any:
        """Return a model that predicts the same, and whose pickle loads without dcv.

        It includes any calibration and threshold, but not ``predict_interval``. It is for
        predicting: to learn again from other data, use this estimator's ``fit``.

        Returns
        -------
        estimator
            A copy of the fitted model: for a search its best estimator, and for ``EarlyStopping``
            its booster. A stack or a calibration is a frozen pipeline, and a threshold a
            ``FixedThresholdClassifier``.

        Raises
        ------
        ValueError
            If scikit-learn's classes cannot express some part of the model. It names that part.

        Examples
        --------
        {diabetes}
        >>> search = dcv.GridSearchCV(Ridge(), {"alpha": [0.1, 10]})
        >>> dcv.finalize(dcv.evaluate(search, X, y, n_jobs=1)).to_sklearn().alpha
        0.1
        """
        check_is_fitted(self)
        return exported(self.estimator_, vars(self).get("_rule"))

    def _adopt(self, learnt: Mapping[str, Any]) -> Self:
        """Take these fitted attributes, in place of any earlier ones."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self.__dict__.update(learnt)
        return self

    def __getstate__(self) -> dict[str, Any]:
        # Predicting needs no scorer, and its code may not exist where the pickle is opened.
        is_used_up = callable(self.threshold) and "estimator_" in vars(self)
        return {**super().__getstate__(), **({"threshold": _LEFT_OUT} if is_used_up else {})}

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and not name.startswith("_") and "estimator_" in vars(self):
            return getattr(self.estimator_, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags, tags.target_tags = inner.input_tags, inner.target_tags
        return tags


def _has_method(method: str) -> Callable[[Any], bool]:
    """Return the check for ``available_if``. A calibrated model has probabilities alone."""

    def check(final: Any) -> bool:
        if final.calibrate is not None:
            return method == "predict_proba"
        return has_response(getattr(final, "estimator_", final.estimator), method)

    return check


@with_shared_text
class FinalClassifier(ClassifierMixin, _Final):
    """Classify with a fitted model, and any calibration and threshold.

    ``finalize`` returns one, already fitted. Its parameters say how ``fit`` would learn it again.

    Parameters
    ----------
    {final_parameters, final_refit, calibrate, threshold}

    Attributes
    ----------
    {final_attributes}
    classes_ : ndarray of shape (n_classes,)
        The labels, in the order of the columns of ``predict_proba``.
    threshold_ : float
        The probability or decision value from which a row is positive. This and the next three need
        a ``threshold``.
    positive_class_ : label
        The class that the threshold is about.
    threshold_metric_ : str
        The name of the metric that chose the threshold. For a fixed one it is the run's first
        metric of labels, or else accuracy.
    threshold_score_ : float
        That metric out of fold. Each fold is labelled by the calibration and threshold learnt from
        the other folds, or in time order from the earlier ones.

    Examples
    --------
    {final_classifier}
    >>> final.model_, final.positive_class_, final.threshold_metric_
    ('gaussiannb', 1, 'f1')
    """

    _rule: DecisionRule | None

    @property
    def classes_(self) -> Any:
        """The labels, in the order of the columns of ``predict_proba``."""
        classes = self.estimator_.classes_ if self._rule is None else self._rule.classes
        # scikit-learn's scorers take them for sorted. Several outputs have a list of them.
        return np.sort(classes) if isinstance(classes, np.ndarray) else classes

    @with_shared_text
    def predict(self, X: Any) -> Any:
        """Return each row's class, by the calibration and the threshold if there are any.

        Parameters
        ----------
        {new_X}

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_outputs)
            The labels.

        Examples
        --------
        {final_classifier}
        >>> final.predict(X[18:21])
        array([0, 1, 1])
        """
        check_is_fitted(self)
        if self._rule is None:
            return self.estimator_.predict(X)
        return self._rule.labels(self._response(self._rule.method, X))

    @available_if(_has_method("predict_proba"))  # type: ignore[untyped-decorator]
    @with_shared_text
    def predict_proba(self, X: Any) -> Any:
        """Return the probabilities, calibrated if that was asked for.

        Parameters
        ----------
        {new_X}

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            A probability for each of ``classes_``.

        Examples
        --------
        {final_classifier}
        >>> final.predict_proba(X[18:20]).round(2)
        array([[0.99, 0.01],
               [0.04, 0.96]])
        """
        check_is_fitted(self)
        if self._rule is None or self._rule.calibrator is None:
            return self._response("predict_proba", X)
        return self._rule.probabilities(self._response(self._rule.method, X))

    @available_if(_has_method("decision_function"))  # type: ignore[untyped-decorator]
    @with_shared_text
    def decision_function(self, X: Any) -> Any:
        """Return the model's own decision values, which a threshold does not move.

        A calibrated classifier does not have this method.

        Parameters
        ----------
        {new_X}

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            A value for each of ``classes_``, or for the second of two.

        Examples
        --------
        {iris}
        >>> from sklearn.linear_model import RidgeClassifier
        >>> final = dcv.finalize(dcv.evaluate(RidgeClassifier(), X, y, n_jobs=1))
        >>> final.decision_function(X[:1]).round(1)
        array([[ 1. , -0.7, -1.2]])
        """
        check_is_fitted(self)
        return self._response("decision_function", X)

    def _response(self, method: str, X: Any) -> Any:
        """Call the model, and put its columns in the order of ``classes_``."""
        response = getattr(self.estimator_, method)(X)
        if self._rule is None:
            if isinstance(classes := getattr(self, "classes_", None), np.ndarray):
                return on_classes(classes, response, method, self.estimator_)
            return response
        response = on_classes(self._rule.classes, response, method, self.estimator_)
        return with_unseen_classes_last(response) if response.ndim == 2 else response


@with_shared_text
class FinalRegressor(RegressorMixin, _Final):
    """Predict with a fitted model, and give prediction intervals.

    ``finalize`` returns one, already fitted. Its parameters say how ``fit`` would learn it again.

    Parameters
    ----------
    {final_parameters, final_refit}
    calibrate, threshold : None, default=None
        These are for classifiers, and must be None.

    Attributes
    ----------
    {final_attributes}

    Examples
    --------
    {regression_result}
    >>> final = dcv.finalize(result)
    >>> final.model_, final.coef_[:3].round()
    ('ridge', array([   1., -207.,  490.]))
    """

    _intervals: CVPlus | None

    @with_shared_text
    def predict(self, X: Any) -> Any:
        """Return each row's prediction.

        Parameters
        ----------
        {new_X}

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_outputs)
            The predictions of ``estimator_``.

        Examples
        --------
        {regression_result}
        >>> dcv.finalize(result).predict(X[:3]).round()
        array([200.,  73., 173.])
        """
        check_is_fitted(self)
        return self.estimator_.predict(X)

    @with_shared_text
    def predict_interval(self, X: Any, level: float = 0.9) -> FloatArray:
        """Give each row an interval that should hold its true y, by CV+ or the jackknife+.

        After a backtest it is the prediction ± a quantile of the backtest's errors.

        The coverage is an average over new rows, and assumes that they are like the tested ones.
        With groups or time order they need not be, so it then warns.

        Parameters
        ----------
        {new_X}
        level : float, default=0.9
            The share of new rows whose y is to lie in its interval. The method guarantees about ``2
            * level - 1``, and in practice gives about ``level``.

        Returns
        -------
        ndarray of shape (n_samples, 2) or (n_samples, n_outputs, 2)
            The lower and the upper bound. Beyond this answer, memory does not grow with the number
            of rows.

        Raises
        ------
        ValueError
            If the run neither kept its models, nor was leave-one-out of ridge or least squares, nor
            a backtest; if a backtest's model was not refitted; or if the run tested too few rows
            for the level: 0.9 needs 9, and 0.99 needs 99.

        References
        ----------
        Barber, Candès, Ramdas and Tibshirani (2021). Predictive inference with the jackknife+.
        Annals of Statistics 49, 486-507.

        Examples
        --------
        {regressors}
        >>> result = dcv.evaluate(models, X[2:], y[2:], keep_models=True, n_jobs=1)
        >>> dcv.finalize(result, "near").predict_interval(X[:2], level=0.8).round()
        array([[120., 267.],
               [ 22., 169.]])
        """
        check_is_fitted(self)
        if self._intervals is None:
            raise ValueError(
                "An interval needs the model of every split. Pass keep_models=True to evaluate; "
                'only ridge and least squares under cv="loo", behind at most a scaler, can do '
                "without. After a backtest it needs only refit=True in finalize."
            )
        return self._intervals.predict(X, level)
