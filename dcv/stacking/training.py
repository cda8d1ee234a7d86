"""Fits a whole stack from data: the base models' folds, the meta-model and the refits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, RegressorMixin, clone, is_regressor
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from dcv.boosters.offsets import refuse_offsets
from dcv.core.arrays import Array, FloatArray
from dcv.core.class_columns import on_classes
from dcv.core.dataset import Dataset
from dcv.core.model import Model, task_of
from dcv.core.options import RunOptions
from dcv.core.rows import dense, take_rows
from dcv.core.splits import Splits
from dcv.engine.preparing import prepare
from dcv.engine.record import Record
from dcv.engine.run import Round, Run
from dcv.fitting.job import Outputs
from dcv.results.contents import ResultContents, RunInputs
from dcv.stacking.features import Column
from dcv.stacking.meta import MetaModel, MetaModelSpec
from dcv.stacking.nesting import leak_free_folds
from dcv.stacking.oof_table import OofTable, models_of
from dcv.stacking.weights import MetaTarget
from dcv.tuning.nested import spread_search


class Trained(NamedTuple):
    meta: MetaModel
    members: Mapping[str, Any]
    """The fitted base models by name."""


@dataclass(frozen=True, eq=False)
class Training:
    """One fit of a Stacking estimator. Each model's ``methods`` is what the meta-model reads."""

    data: Dataset
    models: Sequence[Model]
    spec: MetaModelSpec
    sample_weight: FloatArray | None

    def on_folds(self, cv: Any, options: RunOptions) -> Trained:
        """Cross-validate the base models for the meta-model, and refit them on all the rows."""
        refuse_offsets(self.models, "the stack")
        copies = [replace(model, estimator=clone(model.estimator)) for model in self.models]
        models = [_for_any_meta_model(self._on_codes(model), options) for model in copies]
        setup = prepare(self.data, models, cv, options, also_seeded=[self.spec.estimator])
        spec = replace(self.spec, seed=setup.workload.seed)
        contents = ResultContents.before_fits(self.data, setup.splits)
        splits = leak_free_folds(contents, spec) or setup.splits
        folds = Round(models, splits, Outputs(responses=True))
        whole = Round.refit(models, self.data)
        with Run(setup.workload, options, spread=spread_search) as run:
            # Weights may spare some models their refit. Otherwise refits run beside the folds.
            run.complete(*([folds] if spec.is_mean else [whole, folds]))
            table = OofTable.of(folds.by_name, self._columns).for_training(self.data.time)
            meta = self._meta_model(spec, table)
            if spec.is_mean:
                run.complete(whole := _refit_round(meta, models, self.data))
        members = {name: _unwrapped(record.fitted[0]) for name, record in whole.by_name.items()}
        return Trained(meta, members)

    def on_prefit(self, X: Any) -> Trained:
        """Fit only the meta-model, on the responses of base models that are fitted already."""
        fitted = {model.name: model.estimator for model in self.models}
        for model in self.models:
            check_is_fitted(model.estimator)
            self._check_same_classes(model)
        target, responses = self.data.target, {}
        rows = self.data.for_fit(target.labelled(np.arange(self.data.n_samples)))
        for name, method, _ in self._columns:
            responses[name] = getattr(fitted[name], method)(take_rows(X, rows))
            if self.spec.is_mean and target.is_single_label:
                responses[name] = on_classes(target.classes, responses[name], method, fitted[name])
        table = OofTable(responses, rows, np.ones(len(rows), bool))
        return Trained(self._meta_model(self.spec, table), fitted)

    @property
    def _columns(self) -> list[Column]:
        classes = self.data.target.class_lists
        return [
            Column(model.name, model.methods[0], None if is_regressor(model.estimator) else classes)
            for model in self.models
        ]

    def _meta_model(self, spec: MetaModelSpec, table: OofTable) -> MetaModel:
        truth = MetaTarget(
            self.data.target, table.samples, self.sample_weight, self.data.groups, self.data.time
        )
        return spec.fit(self._columns, table.responses, truth, self.data.X)

    def _on_codes(self, model: Model) -> Model:
        """Wrap a regressor in a classifier's stack, unless the labels are 0, 1, ... already."""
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
        if (
            must_agree
            and is_comparable
            and not np.array_equal(np.sort(np.asarray(seen)), target.classes)
        ):
            raise ValueError(
                f"{model.name} was fitted on the classes {seen}, but y has {target.classes}."
            )


def member_records(
    run: Run, part: RunInputs, columns: Sequence[Column], splits: Splits
) -> dict[str, Record]:
    """Fit a run's base models on further splits, for the responses that the meta-model reads."""
    own = models_of([part])
    members = (replace(own[c.name], methods=(c.method,)) for c in columns if c.name in own)
    models = [_for_any_meta_model(member, part.options) for member in members]
    if not models:
        return {}
    run.complete(round := Round(models, splits, Outputs(responses=True), "record"))
    for name, record in round.by_name.items():
        if not record.done.any():
            message = f"Model {name!r} failed on every inner split; leave it out with models=."
            raise ValueError(message) from record.failures[0].exception()
    return round.by_name


def _for_any_meta_model(model: Model, options: RunOptions) -> Model:
    """With a store, also keep the responses that another meta-model would read, for reuse."""
    if options.store is None or task_of(model.estimator) != "classification":
        return model
    others: tuple[str, ...] = ("decision_function", "predict")
    if hasattr(model.estimator, "predict_proba"):
        others = ("predict_proba",)
    return replace(model, methods=tuple(dict.fromkeys([*model.methods, *others])))


def _refit_round(meta: MetaModel, models: Sequence[Model], data: Dataset) -> Round:
    """Return the round that fits on all the rows those of the models that ``meta`` reads."""
    needed = {column.name for column in meta.columns}
    return Round.refit([model for model in models if model.name in needed], data)


class _RegressorOnCodes(MetaEstimatorMixin, RegressorMixin, BaseEstimator):
    """Lets a regressor serve in a classifier's stack, by fitting it on the labels' codes."""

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
