"""What the stacking classifier and regressor share: ``fit``, ``transform`` and ``predict``."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import (
    TransformerMixin,
    is_classifier,
    is_regressor,
)
from sklearn.model_selection import GroupKFold
from sklearn.utils import Bunch
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from dcv.core.arrays import Array
from dcv.core.class_columns import on_classes
from dcv.core.dataset import Dataset, Target, check_same_order
from dcv.core.docstrings import with_shared_text
from dcv.core.errors import check_choice
from dcv.core.model import Params
from dcv.core.options import RunOptionsMixin
from dcv.core.remote import on_driver
from dcv.core.rows import index_of, own_copy
from dcv.core.splitting import follows_groups
from dcv.core.time_splits import with_time
from dcv.engine.preparing import make_model
from dcv.engine.unlabelled import with_unlabelled
from dcv.execution.dask.dask_rows import resolve_dask_inputs
from dcv.inner_splits import ask_for_row_data, without_time
from dcv.stacking.features import choose_method
from dcv.stacking.meta import MetaModel, MetaModelSpec, default_estimator, weight_argument
from dcv.stacking.mixins import FromResult, WithMembers
from dcv.stacking.training import Trained, Training
from dcv.stacking.weights import Weighting


def final_has(method: str) -> Callable[[Any], bool]:
    """Return the check for ``available_if`` that the meta-model has this method."""

    def check(stack: Any) -> bool:
        final = getattr(stack, "final_estimator_", None)
        if final is None:
            final = stack._final_estimator()
        if isinstance(final, Weighting):
            return method != "decision_function"
        getattr(final, method)  # its AttributeError becomes the cause of the stack's
        return True

    return check


class BaseStacking(RunOptionsMixin, TransformerMixin, WithMembers, FromResult):
    final_estimator: Any
    cv: Any
    passthrough: bool
    verbose: int

    @with_shared_text
    def fit(self, X: Any, y: Any, **fit_params: Any) -> Self:
        """Fit the base models on the folds and on all the data, and the meta-model.

        Parameters
        ----------
        {X, y}
        **fit_params : dict
            ``sample_weight`` goes to every model, and ``groups`` to the splitter and to base models
            that split by group. ``time`` is as for ``evaluate``. ``score_weights`` weight only the
            meta-model; a stack from a result that had them needs them again, or None. Other
            arguments need scikit-learn's metadata routing.

        Returns
        -------
        self
            The fitted stack.

        Examples
        --------
        {regressors}
        >>> stack = dcv.StackingRegressor(list(models.items()), dcv.ConvexWeights())
        >>> stack.fit(X, y).weights_.round(2).to_dict()
        {'ridge': 0.72, 'near': 0.28}
        """
        fit_params, time = without_time(self._with_required(fit_params), self.cv, self)
        self._check_splittable(self.cv, X, fit_params.get("groups"), time)
        weights = fit_params.pop("score_weights", fit_params.get("sample_weight"))
        self._check_fit_params(fit_params)
        members = self._checked_members()
        options = self._run_options().with_bar_if(bool(self.verbose))
        spec = MetaModelSpec(self._final_estimator(), is_classifier(self), self.passthrough)
        check_choice("passthrough", self.passthrough, (True, False))
        task: Any = "classification" if spec.is_classifier else "regression"
        X, (y, groups) = resolve_dask_inputs(X, [y, fit_params.get("groups")], options)
        data = Dataset.of(X, self._checked_target(y), task, groups)
        check_same_order("y", index_of(y), "X", index_of(X))  # the checked target has no index
        data = with_time(with_unlabelled(data, members.values()), time, self.cv, or_groups=True)
        data.check_rows({"weights": weights if np.ndim(weights) else None})
        training = self._training(data, members, spec, fit_params, weights)
        if self._is_prefit:
            return self._adopt(training.on_prefit(on_driver(X, "the prefit models")), data.target)
        return self._adopt(training.on_folds(self.cv, options), data.target)

    @with_shared_text
    def transform(self, X: Any) -> Any:
        """Return the matrix that the meta-model reads for these rows.

        Parameters
        ----------
        {new_X}

        Returns
        -------
        ndarray, sparse matrix or DataFrame of shape (n_samples, n_columns)
            The base models' predictions, followed with ``passthrough`` by the columns of X.

        Examples
        --------
        {regressors}
        >>> dcv.StackingRegressor(list(models.items())).fit(X, y).transform(X[:2]).round()
        array([[200., 197.],
               [ 73., 104.]])
        """
        return self._features(X)

    @available_if(final_has("predict"))  # type: ignore[untyped-decorator]
    @with_shared_text
    def predict(self, X: Any, **predict_params: Any) -> Any:
        """Return the meta-model's predictions.

        Parameters
        ----------
        {new_X}
        **predict_params : dict
            Arguments for the meta-model's ``predict``.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_outputs)
            Each row's label or number.

        Examples
        --------
        {fitted_stack}
        >>> stack.predict(X[[0, 50, 100]])
        array([0, 1, 2])
        """
        features = self._features(X)
        if predict_params and get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "predict", **predict_params)
            predict_params = routed.final_estimator_["predict"]
        return self.final_estimator_.predict(features, **predict_params)

    @property
    def n_features_in_(self) -> int:
        """The number of features that the first base model was fitted on."""
        if not hasattr(self, "estimators_"):
            raise AttributeError(f"{type(self).__name__} object has no attribute n_features_in_")
        return int(self.estimators_[0].n_features_in_)

    @property
    def weights_(self) -> Any:
        """Each base model's weight, if the meta-model is a weighted mean."""
        if (weights := self._meta.weights) is None:
            raise AttributeError("Only ConvexWeights and GreedyWeights give a stack weights_.")
        return weights

    @with_shared_text
    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the columns of ``transform``.

        Parameters
        ----------
        input_features : array-like of str of shape (n_features,), default=None
            The names of the columns of X, which ``passthrough`` adds. They must equal
            ``feature_names_in_`` if there is one. By default they are those, or else "x0", "x1" and
            so on.

        Returns
        -------
        ndarray of str of shape (n_columns,)
            A name for each column.

        Examples
        --------
        {regressors}
        >>> dcv.StackingRegressor(list(models.items())).fit(X, y).get_feature_names_out().tolist()
        ['stackingregressor_ridge', 'stackingregressor_near']
        """
        check_is_fitted(self)
        known = getattr(self, "feature_names_in_", None)
        if input_features is not None:
            if known is not None and not np.array_equal(known, input_features):
                raise ValueError("input_features is not equal to feature_names_in_")
            if len(input_features) != self.n_features_in_:
                raise ValueError(
                    f"input_features should have length equal to {self.n_features_in_}"
                )
            known = input_features
        if self.passthrough and known is None:
            known = [f"x{column}" for column in range(self.n_features_in_)]
        passed = list(known if known is not None and self.passthrough else ())
        return np.array([*self._meta.names, *passed], dtype=object)

    @with_shared_text
    def get_metadata_routing(self) -> Any:
        """Say where ``fit`` and ``predict`` send metadata.

        Returns
        -------
        MetadataRouter
            What scikit-learn consults when its metadata routing is on.

        Examples
        --------
        {fitted_stack}
        >>> stack.get_metadata_routing().consumes("fit", ["groups"])
        {'groups'}
        """
        router = MetadataRouter(owner=self)
        for name, member in self._members().items():
            router.add(**{name: member}, method_mapping=_calling("fit", "fit"))
        # A number of folds and "loo" ask for the groups, as GroupKFold does.
        splitter = GroupKFold() if follows_groups(self.cv) else self.cv
        if hasattr(splitter, "get_n_splits"):
            router.add(cv=splitter, method_mapping=_calling("fit", "split"))
        ask_for_row_data(router, self)
        final = getattr(self, "final_estimator_", self.final_estimator)
        return router.add(final_estimator_=final, method_mapping=_calling("predict", "predict"))

    @property
    def _is_prefit(self) -> bool:
        return isinstance(self.cv, str) and self.cv == "prefit"

    def _final_estimator(self) -> Any:
        given = self.final_estimator
        return default_estimator(is_classifier(self)) if given is None else given

    def _checked_target(self, y: Any) -> Any:
        raise NotImplementedError

    def _wanted_methods(self, spec: MetaModelSpec) -> tuple[str, ...]:
        """Return the response methods to look for in a base model, best first."""
        return spec.methods

    def _check_fit_params(self, fit_params: Mapping[str, Any]) -> None:
        others = fit_params.keys() - {"sample_weight", "groups"}
        if others and not get_config()["enable_metadata_routing"]:
            raise ValueError(
                f"Passing {sorted(others)} to {type(self).__name__}.fit is only supported if "
                "enable_metadata_routing=True; see sklearn.set_config."
            )

    def _training(
        self,
        data: Dataset,
        members: Mapping[str, Any],
        spec: MetaModelSpec,
        given: Mapping[str, Any],
        weights: Any,
    ) -> Training:
        """Route the arguments of ``fit`` to the base models and the meta-model."""
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **given)
            params = {name: routed[name]["fit"] for name in members}
        elif given.get("sample_weight") is None or self._is_prefit:
            params = {name: {} for name in members}
        else:
            params = {
                n: {weight_argument(n, m): given["sample_weight"]} for n, m in members.items()
            }
        models = [
            make_model(name, member, params[name], [self._method_of(name, member, spec)], data)
            for name, member in members.items()
        ]
        if weights is not None:
            weights = np.broadcast_to(np.asarray(weights, np.float64), data.n_samples)
        others = {k: v for k, v in given.items() if k not in ("sample_weight", "groups")}
        spec = replace(spec, params=Params.of(others, data.n_samples))
        return Training(data, models, spec, weights)

    def _method_of(self, name: str, member: Any, spec: MetaModelSpec) -> str:
        """Check a base model's kind, and choose the response that the meta-model will read."""
        must_match = spec.is_mean or not spec.is_classifier
        if not hasattr(member, "fit") or (
            must_match and is_regressor(member) == is_classifier(self)
        ):
            kind = "classifier" if spec.is_classifier else "regressor"
            raise ValueError(f"The estimator {type(member).__name__} should be a {kind}.")
        return choose_method(name, lambda m: hasattr(member, m), self._wanted_methods(spec))

    def _adopt(self, trained: Trained, target: Target) -> Self:
        """Set the fitted attributes."""
        self._meta: MetaModel = trained.meta
        fitted = {column.name: trained.members[column.name] for column in self._meta.columns}
        self.final_estimator_ = self._meta.estimator
        self.estimators_ = list(fitted.values())
        self.named_estimators_ = Bunch(**{n: fitted.get(n, "drop") for n in self._members()})
        self.stack_method_ = [column.method for column in self._meta.columns]
        self.__dict__.pop("feature_names_in_", None)
        for estimator in self.estimators_:
            if hasattr(estimator, "feature_names_in_"):
                self.feature_names_in_ = estimator.feature_names_in_
        if target.has_classes:
            self.classes_ = target.classes
        return self

    def _features(self, X: Any) -> Any:
        """Return the meta-model's input for these rows, shape (n_rows, n_columns)."""
        check_is_fitted(self)
        members = zip(self._meta.columns, self.estimators_, strict=True)
        # Each gets a copy, as in training, since a model may write to its input.
        responses = {c.name: self._response(m, c.method, own_copy(X)) for c, m in members}
        return self._meta.features(responses, X)

    def _response(self, model: Any, method: str, X: Any) -> Any:
        """Call a model, and put its columns in the order of ``classes_``, as in training."""
        response, classes = getattr(model, method)(X), getattr(self, "classes_", None)
        # Prefit models may know other classes, and a meta-model learns what their columns mean.
        is_prefit_member = self._is_prefit and model is not self.final_estimator_
        if (is_prefit_member and self._meta.weights is None) or not isinstance(classes, np.ndarray):
            return response
        return on_classes(classes, response, method, model)


def _calling(caller: str, callee: str) -> Any:
    return MethodMapping().add(caller=caller, callee=callee)
