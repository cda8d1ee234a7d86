"""Builds stacks and blends from the predictions that a result already has."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Unpack

import pandas as pd

from dcv.core.errors import check_choice
from dcv.core.model import RESPONSE_METHODS
from dcv.core.options import RunKeywords
from dcv.engine.run import Run
from dcv.fitting.responses import respond
from dcv.results.contents import ResultContents
from dcv.results.oof import for_new_rows, labelled
from dcv.results.result import Result, contents_of
from dcv.stacking.estimators import StackingClassifier, StackingRegressor
from dcv.stacking.features import Column
from dcv.stacking.meta import MetaModel, MetaModelSpec
from dcv.stacking.oof_table import OofTable, columns_for, inputs_of, spec_for
from dcv.stacking.training import refit_round
from dcv.stacking.weights import MetaTarget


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

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn.neighbors import KNeighborsRegressor
    >>> import dcv
    >>> X, y = load_diabetes(return_X_y=True)
    >>> models = {"ridge": Ridge(0.1), "near": KNeighborsRegressor(15)}
    >>> result = dcv.evaluate(models, X, y, n_jobs=1)
    >>> dcv.stack(result).predict(X[:2]).shape
    (2,)
    """
    contents = contents_of(result)
    spec = spec_for(contents, final_estimator, passthrough)
    columns = columns_for(contents, spec, models)
    inputs, members = inputs_of(contents, columns)
    options = inputs.options.updated(**run_options)
    meta = _meta_model(contents, spec, columns, inputs.workload.data.X)
    with Run(inputs.for_further_fits(), options) as run:
        run.complete(whole := refit_round(meta, members, inputs.workload.data))
    fitted = {name: record.fitted[0] for name, record in whole.by_name.items()}
    kind = StackingClassifier if spec.is_classifier else StackingRegressor
    unfitted = kind(
        [(model.name, model.estimator) for model in members],
        spec.estimator,
        cv=inputs.splitter,
        passthrough=passthrough,
        **{field.name: getattr(options, field.name) for field in fields(options)},
    )
    return unfitted._adopt((meta, fitted), inputs.workload.data)


@dataclass(frozen=True, eq=False, repr=False)
class Blend:
    """Holds a fitted meta-model, and applies it to a result's predictions for ``X_new``."""

    _study: ResultContents  # pickles hold it under this name
    _meta: MetaModel

    @property
    def final_estimator(self) -> Any:
        """Return the fitted meta-model."""
        return self._meta.estimator

    @property
    def weights(self) -> pd.Series | None:
        """Return each model's weight under ConvexWeights or GreedyWeights, or else None."""
        return self._meta.weights

    def new(self, method: str = "predict") -> Any:
        """Predict ``X_new`` from each base model's mean response over the folds."""
        contents, meta = self._study, self._meta
        check_choice("method", method, [m for m in RESPONSE_METHODS if hasattr(meta.estimator, m)])
        responses = {c.name: for_new_rows(contents, c.name, c.method) for c in meta.columns}
        answers = respond(meta.estimator, [method], meta.features(responses), contents.target)
        return labelled(answers[method], method, contents.target, contents.new_index)

    def __repr__(self) -> str:
        if self.weights is None:
            return f"Blend by {self.final_estimator!r}"
        return f"Blend with weights\n{self.weights.to_string(header=False, float_format='%.3f')}"


def blend(
    result: Result, final_estimator: Any = None, *, models: Sequence[str] | None = None
) -> Blend:
    """Fit a meta-model on a result's predictions, to predict ``X_new`` with no further fit.

    It needs neither data nor models, so combined and loaded results will do.

    Parameters
    ----------
    result : Result
        To predict anything, it must come from an ``evaluate`` that was given ``X_new``.
    final_estimator, models
        These are as for ``stack``.

    Returns
    -------
    Blend
        It has ``weights``, ``final_estimator`` and ``new(method="predict")``.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn.neighbors import KNeighborsRegressor
    >>> import dcv
    >>> X, y = load_diabetes(return_X_y=True)
    >>> models = {"ridge": Ridge(0.1), "near": KNeighborsRegressor(15)}
    >>> result = dcv.evaluate(models, X, y, X_new=X[:2], n_jobs=1)
    >>> dcv.blend(result).new().shape
    (2,)
    """
    contents = contents_of(result)
    spec = spec_for(contents, final_estimator, passthrough=False)
    return Blend(contents, _meta_model(contents, spec, columns_for(contents, spec, models)))


def _meta_model(
    contents: ResultContents, spec: MetaModelSpec, columns: Sequence[Column], X: Any = None
) -> MetaModel:
    spec.warn_of_leak(contents.splits)
    table = OofTable.of(contents.records, columns).for_training(contents.time)
    truth = MetaTarget(
        contents.target, table.samples, contents.score_weights, contents.groups, contents.time
    )
    return spec.fit(columns, table.responses, truth, X)
