"""Provides scikit-learn's stacking estimators, with their fits run by dcv's engine."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from dcv.core.errors import check_choice
from dcv.core.model import RESPONSE_METHODS
from dcv.core.options import ShortcutLevel, StorePath
from dcv.core.rows import dense, sliceable
from dcv.stacking.base import BaseStacking, final_has
from dcv.stacking.meta import MetaModelSpec


class StackingClassifier(ClassifierMixin, BaseStacking):
    """Stack base models under a classifier that learns from their out-of-fold predictions.

    Parameters
    ----------
    estimators : list of (name, estimator)
        ``"drop"`` in place of an estimator leaves it out.
    final_estimator : classifier, ConvexWeights or GreedyWeights, optional
        By default logistic regression.
    cv : int, "loo", "prefit", splitter or iterable of (train, test), optional
        By default 5 stratified folds, which keep groups whole if ``fit`` is given any. The test
        sets need not cover each sample exactly once.
    stack_method : {"auto", "predict_proba", "decision_function", "predict"}
        What the meta-model reads; "auto" is the first of the three that a base model has.
    passthrough : bool, default=False
        Whether the meta-model also reads X.
    verbose : int, default=0
        Above 0, shows the progress bar.
    n_jobs, client, store, timeout, shortcuts, progress
        As for ``evaluate``, but by default ``n_jobs`` means what it does to scikit-learn.

    Attributes
    ----------
    estimators_, named_estimators_, final_estimator_, stack_method_, classes_
        As in scikit-learn. A base model with no weight counts as dropped.
    weights_ : Series
        Each base model's weight, under ConvexWeights or GreedyWeights.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> models = [("bayes", GaussianNB()), ("near", KNeighborsClassifier())]
    >>> StackingClassifier(models).fit(X, y).predict(X[:2])
    array([0, 0])
    """

    def __init__(
        self,
        estimators: Any,
        final_estimator: Any = None,
        *,
        cv: Any = None,
        stack_method: str = "auto",
        n_jobs: int | None = None,
        passthrough: bool = False,
        verbose: int = 0,
        client: Any = None,
        store: StorePath | None = None,
        timeout: float | None = None,
        shortcuts: ShortcutLevel = "exact",
        progress: bool | None = None,
    ) -> None:
        self.estimators, self.final_estimator, self.cv = estimators, final_estimator, cv
        self.stack_method, self.passthrough, self.verbose = stack_method, passthrough, verbose
        self.n_jobs, self.client, self.store = n_jobs, client, store
        self.timeout, self.shortcuts, self.progress = timeout, shortcuts, progress

    @available_if(final_has("predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        """Return a probability for each class or, for a multilabel target, for each label."""
        features = self._features(X)
        found = self.final_estimator_.predict_proba(features)
        if isinstance(found, list) and all(len(known) <= 2 for known in self.classes_):
            outputs = zip(found, self.classes_, strict=True)
            if all(np.isin(known, (0, 1)).all() for known in self.classes_):
                return np.column_stack([part @ known for part, known in outputs])
        return found

    @available_if(final_has("decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Any:
        """Return the meta-model's decision values."""
        features = self._features(X)
        return self.final_estimator_.decision_function(features)

    def _checked_target(self, y: Any) -> Any:
        y = _as_array(y)
        check_classification_targets(y)
        return y

    def _wanted_methods(self, spec: MetaModelSpec) -> tuple[str, ...]:
        usable = spec.methods if spec.is_mean else RESPONSE_METHODS
        check_choice("stack_method", self.stack_method, ("auto", *usable))
        return spec.methods if self.stack_method == "auto" else (self.stack_method,)


class StackingRegressor(RegressorMixin, BaseStacking):
    """Stack base models under a regressor that learns from their out-of-fold predictions.

    It has the parameters and attributes of ``StackingClassifier``, less ``stack_method`` and
    ``classes_``. The default meta-model is ``RidgeCV``, and the default folds are not stratified.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn.neighbors import KNeighborsRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> models = {"ridge": Ridge(0.1), "near": KNeighborsRegressor(15)}
    >>> StackingRegressor(list(models.items())).fit(X, y).transform(X).shape
    (442, 2)
    """

    def __init__(
        self,
        estimators: Any,
        final_estimator: Any = None,
        *,
        cv: Any = None,
        n_jobs: int | None = None,
        passthrough: bool = False,
        verbose: int = 0,
        client: Any = None,
        store: StorePath | None = None,
        timeout: float | None = None,
        shortcuts: ShortcutLevel = "exact",
        progress: bool | None = None,
    ) -> None:
        self.estimators, self.final_estimator, self.cv = estimators, final_estimator, cv
        self.passthrough, self.verbose = passthrough, verbose
        self.n_jobs, self.client, self.store = n_jobs, client, store
        self.timeout, self.shortcuts, self.progress = timeout, shortcuts, progress

    def _checked_target(self, y: Any) -> Any:
        return _as_array(y)


def _as_array(y: Any) -> Any:
    if y is None:
        raise ValueError("A stack requires y to be passed, but the target y is None.")
    y = dense(sliceable(y))
    if y.dtype.kind in "fc":
        check_array(y, ensure_2d=False, input_name="y")
    return y if y.ndim == 2 and y.shape[1] > 1 else column_or_1d(y, warn=True)
