"""The two views that plots are made from: a result's ranking, and one model's predictions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from dcv.core.arrays import Array, FloatArray, IntArray
from dcv.core.errors import check_choice
from dcv.core.splits import entry_weights
from dcv.reporting.wording import distinct, shortened
from dcv.results.contents import ResultContents
from dcv.results.inference.aggregation import must_pool
from dcv.results.inference.intervals import suitable_method
from dcv.results.inference.ranking import ranked
from dcv.results.rebalancing import CannotRebalance, for_metric, rebalanced
from dcv.results.result import Result, contents_of
from dcv.results.summary import summary_table
from dcv.scoring import outputs
from dcv.scoring.metric import Metric

_LABEL_WIDTH = 44


class NothingToShow(ValueError):
    """The result does not have what this plot or table is made from."""


@dataclass(frozen=True, eq=False)
class ResultView:
    """A result with one metric. It computes the ranking and the summary once for all the plots."""

    contents: ResultContents
    metric: Metric
    level: float = 0.95

    @classmethod
    def of(cls, result: Result, scoring: Any = None, level: float = 0.95) -> Self:
        contents = contents_of(result)
        return cls(contents, contents.metric_for(scoring), level)

    def can_score(self, metric: Metric) -> bool:
        return not self.why_no_score(metric)

    def why_no_score(self, metric: Metric) -> str:
        """Say why there can be no summary by this metric, or return "" if there can."""
        if metric.lacks_code and must_pool(self.contents, metric):
            return (
                f"These splits need {metric.name} to be computed over all predictions, and a store "
                "does not hold the code of your scorer. Repeat evaluate with the same store, which "
                "fits nothing, and report on its result."
            )
        try:
            for_metric(self.contents, metric)
        except CannotRebalance as error:
            return str(error)
        return ""

    @cached_property
    def summary(self) -> pd.DataFrame:
        return summary_table(self.contents, self.metric, self.level)

    @cached_property
    def ranking(self) -> list[str]:
        """The order of the summary, without the cost of its intervals."""
        if not self.can_score(self.metric):
            return list(self.contents.records)
        with suitable_method(self.contents, self.metric) as method:
            return ranked(method)

    @cached_property
    def working(self) -> list[str]:
        """The models of which some fit succeeded, best first."""
        return [name for name in self.ranking if self.contents.records[name].done.any()]

    def model(self, name: str | None) -> str:
        """Return the model that is named, or else the best."""
        return self.models(None if name is None else [name], 1)[0]

    def models(self, names: str | Sequence[str] | None, most: int) -> list[str]:
        """Return the models that are named, or else the best few."""
        if names is None:
            if not self.working:
                raise NothingToShow("No fit succeeded; see the failures.")
            return self.working[:most]
        chosen = list(dict.fromkeys([names] if isinstance(names, str) else names))
        if not chosen:
            raise ValueError("models is empty; name at least one, or leave it out for the best.")
        for name in chosen:
            check_choice("model", name, self.contents.records)
        return chosen

    def label(self, name: str) -> str:
        """Shorten a name for a plot. If that makes two alike, each gets its rank beside it."""
        return self._labels[name]

    def among(self, shown: Sequence[str]) -> str:
        """Return the end of a title, which says how many models are left out."""
        total = len(self.contents.records)
        return f" ({len(shown):,} of {total:,} models)" if len(shown) < total else ""

    @cached_property
    def _labels(self) -> dict[str, str]:
        return dict(zip(self.ranking, distinct(self.ranking, _LABEL_WIDTH), strict=True))


def output_names(contents: ResultContents) -> list[Any]:
    """List the outputs: the columns of y, or the several predictions that are made of one y."""
    target = contents.target
    if target.y is None or target.task == "other" or target.values.dtype.names:
        raise NothingToShow("Only classifiers and regressors have predictions to set against y.")
    kept = [record.responses for record in contents.records.values() if record.responses] or [{}]
    if len({outputs.output_shape(target, responses) for responses in kept}) > 1:
        raise NothingToShow("The models' predictions differ in shape; evaluate them separately.")
    return outputs.output_names(target, kept[0])


def output_position(contents: ResultContents, output: Any) -> int:
    """Return the position of the output that the user gave by name or by position."""
    names = output_names(contents)
    if output is None:
        if len(names) > 1:
            raise ValueError(
                f"There are {len(names):,} outputs; choose one, as in output={names[0]!r}."
            )
        return 0
    if output not in names and isinstance(output, Integral) and 0 <= int(output) < len(names):
        return int(output)
    check_choice("output", output, names)
    return names.index(output)


@dataclass(frozen=True, eq=False)
class OofView:
    """Sets one model's out-of-fold predictions beside one output of y.

    Its arrays have a row for each entry, that is, for each (split, sample). Averaging a sample's
    entries would make an ensemble, and flatter the model.
    """

    contents: ResultContents
    model: str
    output: int
    rows: IntArray
    """The places in the responses of the entries to show: those that succeeded and have weight."""

    @classmethod
    def of(cls, contents: ResultContents, model: str, output: int) -> Self:
        tests = contents.splits.tests
        kept = np.repeat(contents.records[model].done, tests.sizes)
        if contents.score_weights is not None:
            kept &= contents.score_weights[tests.values] > 0
        if not kept.any():
            raise NothingToShow(f"Model {model!r} has no predictions; see the failures.")
        return cls(contents, model, output, np.flatnonzero(kept))

    def rebalanced(self) -> "OofView":
        """Return the view for a ROC curve, which under leave-one-out is of the rebalanced round."""
        try:
            contents = rebalanced(self.contents.only([self.model]))
        except CannotRebalance as error:
            raise NothingToShow(str(error)) from None
        return OofView.of(contents, self.model, self.output)

    @cached_property
    def samples(self) -> IntArray:
        return self.contents.splits.tests.values[self.rows]

    @cached_property
    def weights(self) -> FloatArray:
        """Each entry's weight: its sample's, divided among that sample's entries."""
        weights, once = self.contents.score_weights, entry_weights(self.samples)
        return once if weights is None else once * weights[self.samples]

    @cached_property
    def truth(self) -> Array:
        values = self.contents.target.values
        return (values if values.ndim == 1 else self._column(values))[self.samples]

    @cached_property
    def predicted(self) -> Array:
        return self._column(self._response("predict"))[self.rows]

    @cached_property
    def residuals(self) -> FloatArray:
        """The truth less the prediction."""
        return self.truth.astype(np.float64) - self.predicted.astype(np.float64)

    @property
    def classes(self) -> Array:
        if not self.contents.target.has_classes:
            raise NothingToShow("This plot is for classifiers; for regressors, plot residuals.")
        target = self.contents.target
        return target.classes_by_output[0 if target.is_single_label else self.output]

    @cached_property
    def true_codes(self) -> IntArray:
        return np.asarray(pd.Index(self.classes).get_indexer(self.truth))

    @cached_property
    def predicted_codes(self) -> IntArray:
        """Each predicted label's position among the classes, or -1 if y does not have it."""
        return np.asarray(pd.Index(self.classes).get_indexer(self.predicted))

    def has(self, method: str) -> bool:
        return method in self.contents.records[self.model].responses

    def by_class(self, method: str) -> FloatArray:
        """Return probabilities or decision values, shape (n_entries, n_classes)."""
        n_classes, response = len(self.classes), self._response(method)
        shape = outputs.output_shape(
            self.contents.target, self.contents.records[self.model].responses
        )
        response = response.reshape(len(response), math.prod(shape), -1)[self.rows, self.output]
        if response.shape[1] == 1 and n_classes <= 2:
            response = np.hstack([(method == "predict_proba") - response, response])
        elif not self.contents.target.is_single_label:
            return np.asarray(response[:, :n_classes])
        if response.shape[1] != n_classes:
            raise NothingToShow(f"The {method} of model {self.model!r} is not one for each class.")
        return response

    def titled(self, label: str) -> str:
        """Add the output to ``label``, if there are several."""
        names = output_names(self.contents)
        return label if len(names) == 1 else f"{label}, output {shortened(names[self.output], 20)}"

    def _column(self, values: Array) -> Array:
        return values.reshape(len(values), -1)[:, self.output]

    def _response(self, method: str) -> Array:
        if not self.has(method):
            raise NothingToShow(f"Model {self.model!r} has no {method}, or it was not kept.")
        return self.contents.records[self.model].responses[method]
