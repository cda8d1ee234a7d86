"""Stacks and blends from the predictions that a result already has."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Unpack

import pandas as pd

from dcv.core.errors import check_choice
from dcv.core.model import RESPONSE_METHODS
from dcv.core.options import RunKeywords
from dcv.fitting.responses import respond
from dcv.results.contents import Study
from dcv.results.oof import for_new_rows, labelled
from dcv.results.result import Result, study_of
from dcv.stacking.estimators import StackingClassifier, StackingRegressor
from dcv.stacking.features import Column
from dcv.stacking.meta import MetaModel, Recipe
from dcv.stacking.oof_table import Pool, columns_for, recipe_for, source_of
from dcv.stacking.refitting import narrowed, refit
from dcv.stacking.weights import Truth


def stack(
    result: Result,
    final_estimator: Any = None,
    *,
    passthrough: bool = False,
    models: Sequence[str] | None = None,
    **run_options: Unpack[RunKeywords],
) -> StackingClassifier | StackingRegressor:
    """Fit a meta-model on a result's predictions, and its base models on all the data.

    No fold is fitted again. To learn whether the stack is worth having, see ``assess_stack``.

    Parameters
    ----------
    result : Result
        From ``evaluate``. Its ``score_weights`` also weight the meta-model's fit.
    final_estimator : estimator, ConvexWeights or GreedyWeights, optional
        By default ``ConvexWeights()``; with ``passthrough``, logistic regression or ``RidgeCV``.
    passthrough : bool
        Whether the meta-model also reads X.
    models : list of str, optional
        The base models; by default all that have no failed split.
    **run_options
        ``client``, ``n_jobs`` and the others, where they are to differ from the result's.

    Returns
    -------
    StackingClassifier or StackingRegressor
        Fitted. It predicts and pickles without a cluster.
    """
    study = study_of(result)
    recipe = recipe_for(study, final_estimator, passthrough)
    columns = columns_for(study, recipe, models)
    source, members = source_of(study, columns)
    options = source.options.updated(**run_options)
    meta = _meta_model(study, recipe, columns, source.workload.data.X)
    needed = {column.name for column in meta.columns}
    fitted = refit(narrowed(source.workload, [m for m in members if m.name in needed]), options)
    kind = StackingClassifier if recipe.is_classifier else StackingRegressor
    unfitted = kind(
        [(model.name, model.estimator) for model in members],
        recipe.estimator,
        cv=source.splitter,
        passthrough=passthrough,
        **{field.name: getattr(options, field.name) for field in fields(options)},
    )
    return unfitted._adopt((meta, fitted), source.workload.data)


@dataclass(frozen=True, eq=False, repr=False)
class Blend:
    """What ``blend`` returns."""

    _study: Study
    _meta: MetaModel

    @property
    def final_estimator(self) -> Any:
        """The fitted meta-model."""
        return self._meta.estimator

    @property
    def weights(self) -> pd.Series | None:
        """Each model's weight, under ConvexWeights or GreedyWeights."""
        return self._meta.weights

    def new(self, method: str = "predict") -> Any:
        """The meta-model's predictions for ``X_new``, from each model's mean over the folds."""
        study, meta = self._study, self._meta
        check_choice("method", method, [m for m in RESPONSE_METHODS if hasattr(meta.estimator, m)])
        responses = {c.name: for_new_rows(study, c.name, c.method) for c in meta.columns}
        answers = respond(meta.estimator, [method], meta.features(responses), study.target)
        return labelled(answers[method], method, study.target, study.new_index)

    def __repr__(self) -> str:
        if self.weights is None:
            return f"Blend by {self.final_estimator!r}"
        return f"Blend with weights\n{self.weights.to_string(header=False, float_format='%.3f')}"


def blend(
    result: Result, final_estimator: Any = None, *, models: Sequence[str] | None = None
) -> Blend:
    """Fit a meta-model on a result's predictions, to predict ``X_new`` with no further fit.

    It needs neither data nor models, so combined and loaded results will do.
    ``final_estimator`` and ``models`` are as for ``stack``.

    Returns
    -------
    Blend
        With ``weights``, ``final_estimator`` and ``new(method="predict")``.
    """
    study = study_of(result)
    recipe = recipe_for(study, final_estimator, passthrough=False)
    return Blend(study, _meta_model(study, recipe, columns_for(study, recipe, models)))


def _meta_model(
    study: Study, recipe: Recipe, columns: Sequence[Column], X: Any = None
) -> MetaModel:
    recipe.warn_of_leak(study.splits)
    pool = Pool.of(study.records, columns).for_training()
    truth = Truth(study.target, pool.samples, study.score_weights)
    return recipe.fit(columns, pool.responses, truth, X)
