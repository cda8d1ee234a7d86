"""What permuting and dropping share: one model of a result, and the rounds that ask it again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from dcv.core.model import Model
from dcv.core.options import RunOptions
from dcv.core.splits import Splits
from dcv.engine.record import Record
from dcv.engine.run import Round, Run
from dcv.fitting.job import Outputs
from dcv.fitting.workload import Workload
from dcv.results.contents import ResultContents, RunInputs
from dcv.results.rebalancing import rebalanced_splits
from dcv.scoring.metric import Metric
from dcv.scoring.outputs import output_shape


class Findings(NamedTuple):
    """A model's records with all its columns, and without each set of them."""

    whole: Record
    without: Sequence[Sequence[Record]]
    """For each set of columns, a record for each repeat."""
    notes: Sequence[str] = ()
    own_notes: Mapping[int, str] = {}
    """Notes on single sets, by their positions."""


@dataclass(frozen=True, eq=False)
class Study:
    """One model and one metric. ``contents`` and ``inputs`` have only that model."""

    contents: ResultContents
    inputs: RunInputs
    metric: Metric
    options: RunOptions

    @property
    def record(self) -> Record:
        return next(iter(self.contents.records.values()))

    @cached_property
    def model(self) -> Model:
        """The model, keeping only the responses that the metric needs."""
        kept = self.record.responses
        methods = (method,) if (method := self.metric.method_in(kept)) else self.metric.methods
        if methods and output_shape(self.contents.target, kept):
            methods = tuple(dict.fromkeys([*methods, "predict"]))  # which tells the outputs' shape
        return replace(self.inputs.workload.models[0], methods=methods)

    @cached_property
    def splits(self) -> Splits:
        """The result's splits or, if the metric needs those, the rebalanced ones."""
        return rebalanced_splits(self.contents, self.metric) or self.contents.splits

    @property
    def is_rebalanced(self) -> bool:
        return self.splits is not self.contents.splits

    @property
    def workload(self) -> Workload:
        metrics = (self.metric,) if self.metric.needs_model else ()
        return replace(self.inputs.for_further_fits(), metrics=metrics)

    def fit(self, run: Run, models: Sequence[Model]) -> list[Record]:
        """Fit these models on the splits on which the result's own model has succeeded."""
        has_extract = run.workload.extract is not None
        outputs = Outputs(responses=True, scores=self.metric.needs_model, extracts=has_extract)
        round = Round(models, self.splits, outputs, "record")
        run.submit_where(round, [self.record.done] * len(models))
        run.complete()
        return round.records
