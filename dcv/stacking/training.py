"""Fitting a whole stack from data: folds, meta-model and refits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, RegressorMixin, is_regressor
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from dcv.core.arrays import Array, FloatArray
from dcv.core.dataset import Dataset
from dcv.core.model import Model
from dcv.core.options import RunOptions
from dcv.core.rows import dense, own_copy
from dcv.core.splits import Splits
from dcv.engine.collecting import Collector
from dcv.engine.plan import Plan
from dcv.fitting.job import Outputs, RoundPart
from dcv.fitting.workload import Workload
from dcv.stacking.features import Column
from dcv.stacking.meta import MetaModel, MetaModelSpec
from dcv.stacking.oof_table import OofTable
from dcv.stacking.refitting import fitted_models, for_any_meta_model, narrowed, refit, refit_round
from dcv.stacking.weights import MetaTarget

Trained = tuple[MetaModel, Mapping[str, Any]]
"""The meta-model, and the fitted base models that it reads."""


@dataclass(frozen=True, eq=False)
class Training:
    """Each model keeps one response, which is the one that the meta-model reads."""

    data: Dataset
    models: Sequence[Model]
    spec: MetaModelSpec
    sample_weight: FloatArray | None

    def on_folds(self, splits: Splits, options: RunOptions) -> Trained:
        self.spec.warn_of_leak(splits)
        models = tuple(for_any_meta_model(self._on_codes(model), options) for model in self.models)
        workload = Workload(self.data, models, self.spec.seed)
        folds, whole = RoundPart(0, splits, Outputs(responses=True)), refit_round(workload, 1)
        # Weights may spare some models their refit. Otherwise refits run beside the folds.
        rounds = [folds] if self.spec.is_mean else [whole, folds]
        collector = Collector(Plan.of(workload, *rounds), "raise").run(options)
        names = [model.name for model in self.models]
        records = dict(zip(names, collector.records(folds), strict=True))
        meta = self._meta_model(OofTable.of(records, self._columns).for_training())
        if self.spec.is_mean:
            kept = [workload.models[names.index(column.name)] for column in meta.columns]
            fitted = refit(narrowed(workload, kept), options)
        else:
            fitted = fitted_models(workload, collector, whole)
        return meta, {name: _unwrapped(estimator) for name, estimator in fitted.items()}

    def on_prefit(self, X: Any) -> Trained:
        fitted = {model.name: model.estimator for model in self.models}
        for model in self.models:
            check_is_fitted(model.estimator)
            self._check_same_classes(model)
        responses = {c.name: getattr(fitted[c.name], c.method)(own_copy(X)) for c in self._columns}
        every = np.arange(self.data.n_samples)
        return self._meta_model(OofTable(responses, every, np.ones(len(every), bool))), fitted

    @property
    def _columns(self) -> list[Column]:
        target = self.data.target
        classes = target.classes_by_output if target.has_classes else None
        return [
            Column(model.name, model.methods[0], None if is_regressor(model.estimator) else classes)
            for model in self.models
        ]

    def _meta_model(self, table: OofTable) -> MetaModel:
        truth = MetaTarget(self.data.target, table.samples, self.sample_weight)
        return self.spec.fit(self._columns, table.responses, truth, self.data.X)

    def _on_codes(self, model: Model) -> Model:
        target = self.data.target
        if not (target.is_single_label and is_regressor(model.estimator)):
            return model
        if np.array_equal(target.classes, np.arange(len(target.classes))):
            return model
        return replace(model, estimator=_RegressorOnCodes(model.estimator, target.classes))

    def _check_same_classes(self, model: Model) -> None:
        target, seen = self.data.target, getattr(model.estimator, "classes_", None)
        must_agree = self.spec.is_mean or model.methods == ("predict",)
        is_comparable = target.is_single_label and seen is not None
        if must_agree and is_comparable and not np.array_equal(np.asarray(seen), target.classes):
            raise ValueError(
                f"{model.name} was fitted on the classes {seen}, but y has {target.classes}."
            )


class _RegressorOnCodes(MetaEstimatorMixin, RegressorMixin, BaseEstimator):
    """A regressor under a classifier, which predicts the position of the label among classes."""

    def __init__(self, estimator: Any, classes: Array) -> None:
        self.estimator = estimator
        self.classes = classes

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        self.estimator.fit(X, np.searchsorted(self.classes, dense(y).ravel()), **params)
        return self

    def predict(self, X: Any) -> Any:
        return self.estimator.predict(X)

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.estimator)


def _unwrapped(fitted: Any) -> Any:
    return fitted.estimator if isinstance(fitted, _RegressorOnCodes) else fitted
