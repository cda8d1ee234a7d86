"""Builds stacks and blends from the predictions that a result already has."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self, Unpack

import pandas as pd

from dcv.boosters.offsets import refuse_offsets
from dcv.core.arrays import Array
from dcv.core.docstrings import with_shared_text
from dcv.core.errors import check_choice
from dcv.core.options import RunKeywords
from dcv.core.remote import on_driver
from dcv.engine.record import Record
from dcv.engine.run import Round, Run
from dcv.fitting.responses import respond
from dcv.results.contents import ResultContents, RunInputs
from dcv.results.oof import for_new_rows, labelled
from dcv.results.result import Result, contents_of
from dcv.stacking.estimators import StackingClassifier, StackingRegressor
from dcv.stacking.features import Column
from dcv.stacking.members import MeanOfSplits, PartFinder
from dcv.stacking.meta import MetaModel, MetaModelSpec
from dcv.stacking.nesting import leak_free_folds
from dcv.stacking.oof_table import OofTable, columns_for, inputs_of, models_of, spec_for
from dcv.stacking.training import Trained, member_records
from dcv.stacking.weights import MetaTarget
from dcv.tuning.nested import spread_search


@with_shared_text
def stack(
    result: Result,
    final_estimator: Any = None,
    *,
    passthrough: bool = False,
    models: Sequence[str] | None = None,
    refit: bool = True,
    **run_options: Unpack[RunKeywords],
) -> StackingClassifier | StackingRegressor:
    """Fit a meta-model on a result's predictions, and its base models on all the data.

    No fold is fitted again. Only leave-one-out, which would tell the target to any meta-model but a
    weighted mean, is then replaced by up to 10 folds.

    Parameters
    ----------
    result : Result
        It must come from ``evaluate``, or from ``combine`` of such results. Its ``score_weights``
        also weight the meta-model's fit.
    {meta_model, passthrough, base_models}
    refit : bool, default=True
        If False, nothing is fitted but the meta-model. Each base model is then the mean of its
        splits' models, which ``evaluate`` must have kept by ``keep_models=True``.
    {run_options}

    Returns
    -------
    StackingClassifier or StackingRegressor
        The fitted stack, which predicts and pickles without a cluster. For a combined result it
        takes a frame with every part's columns, or a dict of each part's X.

    See Also
    --------
    assess_stack : Find out whether the stack is worth having.
    blend : Fit only the meta-model, to predict ``X_new``.

    References
    ----------
    {wolpert_1992}

    Examples
    --------
    {regression_result}
    >>> stack = dcv.stack(result)
    >>> stack.weights_.round(2).to_dict()
    {'ridge': 0.72, 'near': 0.28}
    >>> stack.predict(X[:3]).round()
    array([199.,  82., 167.])
    """
    check_choice("refit setting", refit, (True, False))
    contents = contents_of(result)
    plan = StackPlan.of(contents, final_estimator, passthrough, models, run_options)
    meta = plan.meta_model(contents)
    needed = [column.name for column in meta.columns]
    return plan.assembled(meta, fitted_models(contents, plan.parts, needed, refit=refit))


def fitted_models(
    contents: ResultContents, parts: Sequence[RunInputs], names: Sequence[str], *, refit: bool
) -> dict[str, Any]:
    """Fit these models on all the rows or, without ``refit``, average their kept models."""
    fitted: dict[str, Any] = {}
    for part in parts:
        wanted = [model for model in part.workload.models if model.name in names]
        refuse_offsets(wanted, "a final model or a stack")
        if not refit:
            fitted |= {model.name: MeanOfSplits.of(contents, model) for model in wanted}
        elif wanted:
            with Run(part.for_further_fits(), part.options, spread=spread_search) as run:
                run.complete(whole := Round.refit(wanted, part.workload.data))
            fitted |= {name: record.fitted[0] for name, record in whole.by_name.items()}
    return fitted


@dataclass(frozen=True, eq=False)
class StackPlan:
    """The checked arguments of ``stack`` and ``assess_stack``."""

    spec: MetaModelSpec
    columns: Sequence[Column]
    parts: Sequence[RunInputs]
    """The runs that the base models come from, with the options for further fits."""
    finder: PartFinder
    has_score_weights: bool

    @classmethod
    def of(
        cls,
        contents: ResultContents,
        final_estimator: Any,
        passthrough: bool,
        models: Sequence[str] | None,
        run_options: RunKeywords,
    ) -> Self:
        spec = spec_for(contents, final_estimator, passthrough)
        columns = columns_for(contents, spec, models)
        parts = inputs_of(contents, [column.name for column in columns])
        parts = [replace(part, options=part.options.updated(**run_options)) for part in parts]
        finder = PartFinder(contents)
        if passthrough and finder.reads != "all":
            raise ValueError(
                "passthrough needs one X, and these results have different features. Leave it "
                "off, and add a run of a model that reads all the features."
            )
        return cls(spec, columns, parts, finder, contents.score_weights is not None)

    @property
    def X(self) -> Any:
        """The features that ``passthrough`` shows the meta-model."""
        X = self.parts[0].workload.data.X
        return on_driver(X, "passthrough") if self.spec.passthrough else X

    @property
    def _weight_arguments(self) -> tuple[str, ...]:
        """The arguments of the stack's ``fit`` that carry the weights that the run had."""
        per_row = [
            name for model in models_of(self.parts).values() for name in model.params.per_row
        ]
        has_weights = {
            "sample_weight": any(name.endswith("sample_weight") for name in per_row),
            "score_weights": self.has_score_weights,
        }
        return tuple(name for name in has_weights if has_weights[name])

    def meta_model(self, contents: ResultContents) -> MetaModel:
        """Fit the meta-model. If the result's splits would leak, first fit other folds."""
        if (folds := leak_free_folds(contents, self.spec)) is not None:
            records: dict[str, Record] = {}
            for part in self.parts:
                with Run(part.for_further_fits(), part.options, spread=spread_search) as run:
                    records |= member_records(run, part, self.columns, folds)
            contents = replace(contents, splits=folds, records=records)
        return _meta_model(contents, self.spec, self.columns, self.X)

    def assembled(
        self, meta: MetaModel, fitted: Mapping[str, Any]
    ) -> StackingClassifier | StackingRegressor:
        """Return the fitted Stacking estimator that has this meta-model and these base models."""
        first, models, wrap = self.parts[0], models_of(self.parts), self.finder.wrap
        kind = StackingClassifier if self.spec.is_classifier else StackingRegressor
        unfitted = kind(
            [(c.name, wrap(c.name, models[c.name].estimator)) for c in self.columns],
            self.spec.estimator,
            cv=first.splitter,
            passthrough=self.spec.passthrough,
            **{field.name: getattr(first.options, field.name) for field in fields(first.options)},
        )
        members = {name: wrap(name, estimator) for name, estimator in fitted.items()}
        unfitted._required = self._weight_arguments
        return unfitted._adopt(Trained(meta, members), first.workload.data.target)


@dataclass(frozen=True, eq=False, repr=False)
@with_shared_text
class Blend:
    """Hold a fitted meta-model, and apply it to a result's predictions for ``X_new``.

    ``blend`` returns one.

    Examples
    --------
    {regression_result}
    >>> dcv.blend(result)
    Blend with weights
    ridge   0.720
    near    0.280
    """

    _study: ResultContents  # pickles hold it under this name
    _meta: MetaModel

    @property
    @with_shared_text
    def final_estimator(self) -> Any:
        """The fitted meta-model.

        Returns
        -------
        estimator
            It takes the base models' predictions as its features.

        Examples
        --------
        {regression_result}
        >>> dcv.blend(result, Ridge()).final_estimator.coef_.round(2)
        array([0.68, 0.46])
        """
        return self._meta.estimator

    @property
    @with_shared_text
    def weights(self) -> pd.Series | None:
        """Each base model's weight.

        Returns
        -------
        Series of shape (n_models,) or None
            The weights by name, which sum to 1. It is None unless the meta-model is
            ``ConvexWeights`` or ``GreedyWeights``.

        Examples
        --------
        {regression_result}
        >>> dcv.blend(result).weights.round(2).to_dict()
        {'ridge': 0.72, 'near': 0.28}
        """
        return self._meta.weights

    @with_shared_text
    def new(self, method: str = "predict") -> Any:
        """Predict ``X_new`` from each base model's mean response over the folds.

        Parameters
        ----------
        method : {"predict", "predict_proba", "decision_function"}, default="predict"
            The meta-model's method to call.

        Returns
        -------
        ndarray, Series or DataFrame of shape (n_new,) or (n_new, n_columns)
            The meta-model's answer, which is pandas if ``X_new`` was.

        Examples
        --------
        {classifiers}
        >>> result = dcv.evaluate(models, X[1:], y[1:], X_new=X[:1], n_jobs=1)
        >>> dcv.blend(result).new("predict_proba").round(2)
        array([[1., 0., 0.]])
        """
        contents, meta = self._study, self._meta
        check_choice("method", method, meta.methods)
        answers = new_responses(contents, meta, [method])
        return labelled(answers[method], method, contents.target, contents.new_index)

    def __repr__(self) -> str:
        if self.weights is None:
            return f"Blend by {self.final_estimator!r}"
        return f"Blend with weights\n{self.weights.to_string(header=False, float_format='%.3f')}"


@with_shared_text
def blend(
    result: Result, final_estimator: Any = None, *, models: Sequence[str] | None = None
) -> Blend:
    """Fit a meta-model on a result's predictions, to predict ``X_new`` with no further fit.

    It needs neither data nor models, so combined and loaded results will do. The exception is
    leave-one-out under a meta-model that is not a weighted mean, as for ``stack``.

    Parameters
    ----------
    result : Result
        To predict anything, it must come from an ``evaluate`` that was given ``X_new``.
    final_estimator : estimator, ConvexWeights or GreedyWeights, default=None
        The meta-model. By default it is ``ConvexWeights()``.
    {base_models}

    Returns
    -------
    Blend
        It has the ``weights`` and the ``final_estimator``, and its ``new`` method predicts
        ``X_new``.

    See Also
    --------
    stack : Fit the base models too, to predict any rows.

    Examples
    --------
    {regressors}
    >>> result = dcv.evaluate(models, X[3:], y[3:], X_new=X[:3], n_jobs=1)
    >>> dcv.blend(result).new().round()
    array([198.,  81., 169.])
    """
    contents = contents_of(result)
    spec = spec_for(contents, final_estimator, passthrough=False)
    if leak_free_folds(contents, spec) is None:
        return Blend(contents, _meta_model(contents, spec, columns_for(contents, spec, models)))
    if not contents.all_inputs:
        raise ValueError(
            "Leave-one-out shifts each prediction against its own target, which "
            f"{type(spec.estimator).__name__} would learn to read, and this result has no data to "
            "fit other folds on. Blend by dcv.ConvexWeights(), or evaluate on 5 or 10 folds."
        )
    plan = StackPlan.of(contents, final_estimator, False, models, {})
    return Blend(contents, plan.meta_model(contents))


def new_responses(
    contents: ResultContents, meta: MetaModel, methods: Sequence[str], X_new: Any = None
) -> dict[str, Array]:
    """Apply a meta-model to its base models' mean responses on ``X_new``."""
    responses = {c.name: for_new_rows(contents, c.name, c.method) for c in meta.columns}
    return respond(meta.estimator, methods, meta.features(responses, X_new), contents.target)


def _meta_model(
    contents: ResultContents, spec: MetaModelSpec, columns: Sequence[Column], X: Any = None
) -> MetaModel:
    """Fit the meta-model on all the out-of-fold predictions."""
    table = OofTable.of(contents.records, columns).for_training(contents.time)
    return spec.fit(columns, table.responses, MetaTarget.of(contents, table.samples), X)
