"""Fits the steps before a booster, so that they learn nothing from its validation rows.

A pipeline's own ``fit`` would hand the validation rows to the booster untransformed. So the steps
are fitted here on the training rows alone, and then transform the validation rows.
"""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from dcv.boosters.adapters import Adapter, adapter_for
from dcv.boosters.rankers import check_side_by_side, queries_of, with_queries
from dcv.boosters.validation import FitData
from dcv.core.arrays import IntArray
from dcv.core.dataset import Dataset
from dcv.core.model import Params, final_step
from dcv.core.rows import dense
from dcv.inner_splits import InnerSplits


class BoosterPipeline:
    """Fits the steps before a booster, if any, and divides the fit arguments between them."""

    def __init__(self, estimator: Any, data: Dataset, params: dict[str, Any]) -> None:
        self._estimator, X, y = estimator, data.X, data.y
        own = _pop_booster_arguments(estimator, params)
        self._inner = InnerSplits(estimator, data.groups, data.time)
        self._step_params = Params.of(self._inner.params() | params, len(y))
        self._booster_params = Params.of(with_queries(estimator, own, len(y)), len(y))
        queries = queries_of(estimator, self._booster_params, X)
        self._data = FitData(X, y, self._booster_params.per_row, queries)
        self.queries = None if queries is None else queries.ids
        if queries is not None:
            check_side_by_side(queries, data.for_fit(np.arange(len(y))))

    def fit_steps(
        self, train: IntArray, valid: IntArray | None = None
    ) -> tuple[Any, Adapter, FitData, Any]:
        """Clone the estimator, and fit all its steps but the booster on ``train``.

        Returns the clone, the adapter of its booster, and the training and validation data as they
        reach the booster.
        """
        estimator = self._inner.bind(clone(self._estimator), train)
        training = self._data.take(train)
        validation = None if valid is None else self._data.take(valid)
        last, params = estimator, self._step_params.for_rows(train)
        while _is_plain_pipeline(last):  # the last step may be a pipeline in turn
            name, recorder = last.steps[-1][0], _Recorder()
            passed_on = _pop_prefixed(params, f"{name}__")
            head = type(last)([*last.steps[:-1], (name, recorder)], memory=last.memory)
            head.fit(training.X, training.y, **params)
            if training.arguments and any(hasattr(s, "fit_resample") for _, s in head.steps):
                raise ValueError(
                    f"{next(iter(training.arguments))} cannot follow the rows through resampling. "
                    "Leave out either it or the sampler."
                )
            training = replace(training, X=recorder.X_, y=dense(recorder.y_))
            if validation is not None:
                validation = replace(validation, X=head.transform(validation.X))
            last.steps[:-1] = head.steps[:-1]
            last, params = last.steps[-1][1], passed_on
        self._inner.unbind(estimator)
        fixed = Params(fixed=self._booster_params.fixed).for_rows(train)
        return estimator, adapter_for(last, fixed | params), training, validation


class _Recorder(BaseEstimator):
    """Stands in for a pipeline's last step, and keeps what the steps before it have made."""

    def fit(self, X: Any, y: Any) -> Self:
        self.X_, self.y_ = X, y
        return self

    def transform(self, X: Any) -> Any:
        return X


def _is_plain_pipeline(estimator: Any) -> bool:
    """Tell whether this is exactly a Pipeline. A subclass may do more than fit its steps."""
    kind = type(estimator)
    return kind is Pipeline or (kind.__module__, kind.__name__) == ("imblearn.pipeline", "Pipeline")


def _pop_booster_arguments(estimator: Any, params: dict[str, Any]) -> dict[str, Any]:
    """Take out the booster's arguments, which may come with or without the name of its step."""
    prefix, booster = "", final_step(estimator)
    while isinstance(estimator, Pipeline) and estimator.steps:
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    bare = {name: params.pop(name) for name in list(params) if has_fit_parameter(booster, name)}
    return bare | _pop_prefixed(params, prefix)


def _pop_prefixed(params: dict[str, Any], prefix: str) -> dict[str, Any]:
    names = [name for name in params if name.startswith(prefix)]
    return {name.removeprefix(prefix): params.pop(name) for name in names}
