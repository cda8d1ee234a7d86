"""Provides scikit-learn's stacking estimators, with their fits run by dcv's engine."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from dcv.core.arrays import Array
from dcv.core.dataset import Target
from dcv.core.docstrings import with_shared_text
from dcv.core.errors import check_choice
from dcv.core.model import RESPONSE_METHODS
from dcv.core.options import ShortcutLevel, StorePath
from dcv.core.rows import dense, sliceable
from dcv.stacking.base import BaseStacking, final_has
from dcv.stacking.features import Column
from dcv.stacking.meta import MetaModelSpec, weighted_mean
from dcv.stacking.training import Trained
from dcv.stacking.weights import ConvexWeights


@with_shared_text
class StackingClassifier(ClassifierMixin, BaseStacking):
    """Stack base models under a classifier that learns from their out-of-fold predictions.

    It takes the place of ``sklearn.ensemble.StackingClassifier``. The arguments from ``client`` on
    are dcv's own.

    Parameters
    ----------
    {estimators}
    final_estimator : classifier, ConvexWeights or GreedyWeights, default=None
        The meta-model. By default it is logistic regression.
    cv : int, "loo", "prefit", splitter or iterable of (train, test), default=None
        The splits whose predictions the meta-model learns from. They need not test each sample
        exactly once. A number, by default 5, means stratified folds, which keep groups whole if
        ``fit`` is given any. With "prefit" the base models are taken as they are, already fitted.
        Leave-one-out becomes up to 10 folds, unless the meta-model is a weighted mean.
    stack_method : {"auto", "predict_proba", "decision_function", "predict"}, default="auto"
        What the meta-model reads; "auto" is the first of the three that a base model has.
        ``ConvexWeights`` and ``GreedyWeights`` read no decision values.
    {n_jobs, passthrough, stack_verbose, client, store, timeout, shortcuts, progress}

    Attributes
    ----------
    {stack_attributes}
    classes_ : ndarray of shape (n_classes,), or list of them
        The sorted labels, or those of each output.

    See Also
    --------
    stack : Make a stack from a result, without fitting its folds again.

    References
    ----------
    {wolpert_1992}

    Examples
    --------
    {fitted_stack}
    >>> stack.predict(X[[0, 50, 100]])
    array([0, 1, 2])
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
    @with_shared_text
    def predict_proba(self, X: Any) -> Any:
        """Return the meta-model's probabilities.

        Parameters
        ----------
        {new_X}

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            A probability for each of ``classes_`` or, for a multilabel target, that each label is
            present.

        Examples
        --------
        {fitted_stack}
        >>> stack.predict_proba(X[:1]).round(2)
        array([[0.97, 0.02, 0.02]])
        """
        features = self._features(X)
        found = self._response(self.final_estimator_, "predict_proba", features)
        if isinstance(found, list) and all(len(known) <= 2 for known in self.classes_):
            outputs = zip(found, self.classes_, strict=True)
            if all(np.isin(known, (0, 1)).all() for known in self.classes_):
                return np.column_stack([part @ known for part, known in outputs])
        return found

    @available_if(final_has("decision_function"))  # type: ignore[untyped-decorator]
    @with_shared_text
    def decision_function(self, X: Any) -> Any:
        """Return the meta-model's decision values.

        Parameters
        ----------
        {new_X}

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            A value for each of ``classes_``, or for the second of two.

        Examples
        --------
        {fitted_stack}
        >>> stack.decision_function(X[:1]).round()
        array([[ 3., -1., -1.]])
        """
        features = self._features(X)
        return self._response(self.final_estimator_, "decision_function", features)

    def _checked_target(self, y: Any) -> Any:
        y = _as_array(y)
        check_classification_targets(y)
        return y

    def _wanted_methods(self, spec: MetaModelSpec) -> tuple[str, ...]:
        usable = spec.methods if spec.is_mean else RESPONSE_METHODS
        check_choice("stack_method", self.stack_method, ("auto", *usable))
        return spec.methods if self.stack_method == "auto" else (self.stack_method,)


@with_shared_text
class StackingRegressor(RegressorMixin, BaseStacking):
    """Stack base models under a regressor that learns from their out-of-fold predictions.

    It takes the place of ``sklearn.ensemble.StackingRegressor``. The arguments from ``client`` on
    are dcv's own.

    Parameters
    ----------
    {estimators}
    final_estimator : regressor, ConvexWeights or GreedyWeights, default=None
        The meta-model. By default it is ``RidgeCV``.
    cv : int, "loo", "prefit", splitter or iterable of (train, test), default=None
        The splits whose predictions the meta-model learns from. They need not test each sample
        exactly once. A number, by default 5, means unshuffled folds, which keep groups whole if
        ``fit`` is given any. With "prefit" the base models are taken as they are, already fitted.
        Leave-one-out becomes up to 10 folds, unless the meta-model is a weighted mean.
    {n_jobs, passthrough, stack_verbose, client, store, timeout, shortcuts, progress}

    Attributes
    ----------
    {stack_attributes}

    See Also
    --------
    stack : Make a stack from a result, without fitting its folds again.

    References
    ----------
    {wolpert_1992}

    Examples
    --------
    {regressors}
    >>> stack = dcv.StackingRegressor(list(models.items())).fit(X, y)
    >>> stack.predict(X[:3]).round()
    array([207.,  79., 169.])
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


def stack_with_weights(
    members: Mapping[str, Any], weights: Array, target: Target
) -> StackingClassifier | StackingRegressor:
    """Return the fitted stack that is this weighted mean of fitted models, with one output."""
    classes = target.class_lists
    columns = [
        Column(name, "predict_proba" if hasattr(model, "predict_proba") else "predict", classes)
        for name, model in members.items()
    ]
    meta = weighted_mean(columns, weights, len(classes[0]) if classes else 1, classes)
    kind = StackingClassifier if classes else StackingRegressor
    return kind(list(members.items()), ConvexWeights())._adopt(Trained(meta, members), target)


def _as_array(y: Any) -> Any:
    if y is None:
        raise ValueError("A stack requires y to be passed, but the target y is None.")
    y = dense(sliceable(y))
    if y.dtype.kind in "fc":
        check_array(y, ensure_2d=False, input_name="y")
    return y if y.ndim == 2 and y.shape[1] > 1 else column_or_1d(y, warn=True)
