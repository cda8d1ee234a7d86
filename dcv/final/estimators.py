"""Provides the two estimators that ``finalize`` returns."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, RegressorMixin
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from dcv.core.arrays import Array, FloatArray
from dcv.core.model import has_response
from dcv.core.rows import dense
from dcv.evaluation.evaluate import evaluate
from dcv.final.decisions import DecisionRule
from dcv.final.intervals import CVPlus

_LEFT_OUT = "a scorer that the pickle left out"


class _Final(MetaEstimatorMixin, BaseEstimator):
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

    def fit(self, X: Any, y: Any, *, groups: Any = None, time: Any = None, **params: Any) -> Self:
        """Learn everything again from other data, by ``evaluate`` and ``finalize``."""
        from dcv.final.finalizing import finalize  # which builds this class

        if self.threshold == _LEFT_OUT:
            raise ValueError("A pickle leaves out your scorer; give it to set_params(threshold=).")
        given = self.get_params(deep=False)
        options = {name: given[name] for name in ("cv", "scoring", "keep_models")}
        options |= {"groups": groups, "time": time, "params": params}
        result = evaluate(self.estimator, X, y, on_error="raise", n_jobs=1, **options)
        final = finalize(result, **{n: given[n] for n in ("refit", "calibrate", "threshold")})
        self.__dict__.update(vars(final) | given)
        return self

    def __getstate__(self) -> dict[str, Any]:
        # Predicting needs no scorer, and its code may not exist where the pickle is opened.
        is_done_with_it = callable(self.threshold) and "estimator_" in vars(self)
        return {**super().__getstate__(), **({"threshold": _LEFT_OUT} if is_done_with_it else {})}

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and not name.startswith("_") and "estimator_" in vars(self):
            return getattr(self.estimator_, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags, tags.target_tags = inner.input_tags, inner.target_tags
        return tags


def _gives(method: str) -> Callable[[Any], bool]:
    def check(final: Any) -> bool:
        if final.calibrate is not None:
            return method == "predict_proba"
        return has_response(getattr(final, "estimator_", final.estimator), method)

    return check


class FinalClassifier(ClassifierMixin, _Final):
    """Classifies with a fitted model, and any calibration and threshold. See ``finalize``."""

    _rule: DecisionRule | None

    def predict(self, X: Any) -> Any:
        """Return each row's class."""
        check_is_fitted(self)
        if self._rule is None:
            return self.estimator_.predict(X)
        return self._rule.labels(self._response(X))

    @available_if(_gives("predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        """Return a probability for each of ``classes_``."""
        check_is_fitted(self)
        if self._rule is None or self._rule.calibrator is None:
            return self.estimator_.predict_proba(X)
        return self._rule.probabilities(self._response(X))

    @available_if(_gives("decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Any:
        """Return the model's own decision values, which a threshold does not move."""
        check_is_fitted(self)
        return self.estimator_.decision_function(X)

    def _response(self, X: Any) -> Array:
        assert self._rule is not None
        return np.asarray(dense(getattr(self.estimator_, self._rule.method)(X)))


class FinalRegressor(RegressorMixin, _Final):
    """Predicts with a fitted model, and gives prediction intervals. See ``finalize``."""

    _intervals: CVPlus | None

    def predict(self, X: Any) -> Any:
        """Return each row's prediction."""
        check_is_fitted(self)
        return self.estimator_.predict(X)

    def predict_interval(self, X: Any, level: float = 0.9) -> FloatArray:
        """Give each row an interval that should hold its true y, by CV+ or the jackknife+.

        Parameters
        ----------
        X : anything that ``predict`` takes
            The new rows. Memory does not grow with their number, beyond that of the answer.
        level : float, default=0.9
            The share of new rows whose y is to lie in its interval. The method guarantees about
            ``2 * level - 1``, and in practice gives about ``level``.

        Returns
        -------
        ndarray of shape (rows, 2), or (rows, outputs, 2)
            The lower and the upper bound.

        Raises
        ------
        ValueError
            If the run neither kept its models nor was leave-one-out of a linear model.

        References
        ----------
        Barber, Candès, Ramdas and Tibshirani, "Predictive inference with the jackknife+", 2021.
        """
        check_is_fitted(self)
        if self._intervals is None:
            raise ValueError(
                "An interval needs the model of every split. Pass keep_models=True to evaluate; "
                'only ridge and least squares under cv="loo", behind at most a scaler, can do '
                "without."
            )
        return self._intervals.predict(X, level)
