"""The contents of a ``Result``."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from dcv.core.arrays import Array, FloatArray
from dcv.core.dataset import Target
from dcv.core.errors import check_choice
from dcv.core.model import Params
from dcv.core.options import RunOptions
from dcv.core.splits import Splits
from dcv.fitting.workload import Workload
from dcv.results.record import Record
from dcv.scoring.metric import Metric, parse_scoring
from dcv.scoring.predictions import Predictions
from dcv.scoring.suitability import check_suits


@dataclass(frozen=True, eq=False)
class RunInputs:
    """What further fits need: the inputs of a run, and where it ran."""

    workload: Workload
    options: RunOptions
    glimpse: Any
    """``Dataset.glimpse`` as it was when the run began."""
    splitter: Any = None
    """None if the splits were listed, and so belong to these rows alone."""


@dataclass(frozen=True, eq=False)
class ResultContents:
    """Models' records on the same target and splits, with the labels that tables show."""

    target: Target
    splits: Splits
    records: Mapping[str, Record]
    metrics: tuple[Metric, ...]
    """The run's own, the main one first. Records hold their scores under their names."""
    groups: Array | None = None
    score_weights: FloatArray | None = None
    index: pd.Index | None = None
    new_index: pd.Index | None = None
    settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """For the models that came from a grid, the values of its parameters."""
    inputs: RunInputs | None = None
    pilot_of: int | None = None
    """If ``splits`` are a sample: of how many."""
    seed: int = 0
    """The run's, which also seeds a meta-model."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"inputs" if name == "source" else name: v for name, v in state.items()})

    def name_of(self, model: str | None) -> str:
        """A model's name, which the user may leave out if there is only one."""
        if model is None:
            if len(self.records) > 1:
                raise ValueError(f"Name one of the models: {', '.join(self.records)}.")
            return next(iter(self.records))
        check_choice("model", model, self.records)
        return model

    def predictions(self, name: str) -> Predictions:
        return self.records[name].predictions(self.target)

    def metrics_for(self, scoring: Any) -> tuple[Metric, ...]:
        """The metrics that ``scoring`` asks for. A name may be one that the run gave a scorer."""
        if scoring is None:
            return self.metrics
        own = {metric.name: metric for metric in self.metrics}
        entries = scoring if isinstance(scoring, list | tuple) else [scoring]
        if entries and all(isinstance(entry, str) for entry in entries):
            return tuple(own.get(entry) or self._adopted(Metric.of(entry)) for entry in entries)
        return tuple(self._adopted(metric) for metric in parse_scoring(scoring))

    def _adopted(self, metric: Metric) -> Metric:
        check_suits(metric, self.target)
        return weighted(metric, self.score_weights)


def weighted(metric: Metric, weights: FloatArray | None) -> Metric:
    return metric if weights is None else replace(metric, params=Params({"sample_weight": weights}))
