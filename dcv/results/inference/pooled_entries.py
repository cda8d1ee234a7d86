"""The entries of all the splits taken as one test set, each with its independent unit."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from dcv.core.arrays import BoolArray, FloatArray, IntArray, Ragged
from dcv.core.splits import entry_weights
from dcv.results.contents import ResultContents
from dcv.results.inference import structure
from dcv.results.inference.estimates import nadeau_bengio_factor
from dcv.scoring.metric import Metric
from dcv.scoring.outputs import output_shape
from dcv.scoring.predictions import Predictions


@dataclass(frozen=True, eq=False)
class PooledEntries:
    """Lists the entries that are scored together. Its arrays have shape (n_entries,)."""

    contents: ResultContents
    rows: IntArray
    """Each entry's place in ``splits.tests.values``, and so in the responses."""
    split_of: IntArray
    """The position of each entry's split, ascending."""
    units: IntArray
    """Each entry's unit, numbered from 0 without a gap. The entries of a sample share one."""
    unit_name: str
    inflation: float
    """The ``nadeau_bengio_factor`` of the splits."""
    counts_once: bool = False
    """Whether a sample's entries share its weight, as they do in a pooled score."""

    @classmethod
    def of(cls, contents: ResultContents) -> Self:
        """Pool every split that some model was run on."""
        splits = contents.splits
        rows = splits.tests.places(np.flatnonzero(structure.splits_run(contents)))
        samples = splits.tests.values[rows]
        unit_name, units = structure.independent_units(contents)
        inflation = nadeau_bengio_factor(np.bincount(samples), splits.train_sizes)
        split_of = splits.tests.owners[rows]
        units = np.unique(units[samples], return_inverse=True)[1]
        return cls(contents, rows, split_of, units, unit_name, inflation)

    @cached_property
    def samples(self) -> IntArray:
        return self.contents.splits.tests.values[self.rows]

    @cached_property
    def n_units(self) -> int:
        return int(self.units.max(initial=-1)) + 1

    def part(self, places: IntArray) -> "PooledEntries":
        """Take some of the entries. Within a single group, the samples become the units."""
        units, unit_name = self.units[places], self.unit_name
        if np.all(units == units[0]):
            units, unit_name = self.samples[places], "sample"
        return replace(
            self,
            rows=self.rows[places],
            split_of=self.split_of[places],
            units=np.unique(units, return_inverse=True)[1],
            unit_name=unit_name,
        )

    def shares(self, kept: BoolArray | slice) -> FloatArray:
        """Return the weights of the kept entries, scaled to sum to 1."""
        weights, samples = self.contents.score_weights, self.samples[kept]
        weights = np.ones(len(samples)) if weights is None else weights[samples]
        if self.counts_once:
            weights = weights * entry_weights(self.samples)[kept]
        return np.asarray(weights / weights.sum())

    def answered(self, name: str, metric: Metric) -> BoolArray:
        """Mark the entries of the splits on which all the model's responses are finite."""
        record = self.contents.records[name]
        kept: BoolArray = record.origins[self.split_of] != 0
        response = record.responses.get(metric.method_in(record.responses) or "")
        if response is not None and response.dtype.kind == "f":
            is_blank = ~np.isfinite(response[self.rows]).all(axis=tuple(range(1, response.ndim)))
            kept &= ~np.isin(self.split_of, self.split_of[is_blank])
        return kept

    def predictions(self, name: str, metric: Metric, kept: BoolArray | slice) -> Predictions:
        """Return the kept entries as one test set, with the responses that the metric needs."""
        rows, responses = self.rows[kept], self.contents.records[name].responses
        has_outputs = bool(output_shape(self.contents.target, responses))
        methods = (*metric.methods, *["predict"] * has_outputs)  # which tells the outputs' shape
        needed = {key: responses[key][rows] for key in methods if key in responses}
        return Predictions(self.contents.target, Ragged.of([self.samples[kept]]), needed)
