"""The predictions of all splits taken as one test set, and seeded resamples of it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from dcv.core.arrays import BoolArray, FloatArray, IntArray, Ragged
from dcv.core.splits import entry_weights
from dcv.execution.progress import Progress
from dcv.fitting.warning_log import catching
from dcv.results.contents import ResultContents
from dcv.results.inference import layout
from dcv.scoring.metric import Metric
from dcv.scoring.outputs import output_shape
from dcv.scoring.predictions import Predictions
from dcv.scoring.reweighting import Reweighting


@dataclass(frozen=True, eq=False)
class PooledRows:
    """Lists the (split, sample) entries that are scored together, with the unit of each."""

    contents: ResultContents
    rows: IntArray
    """Places in ``splits.tests.values``, and so in the responses."""
    split_of: IntArray
    units: IntArray
    """Numbered from 0 without a gap. All the predictions for a sample share one."""
    unit_name: str
    inflation: float
    """What the variance is multiplied by because the tested rows also trained the models."""
    counts_once: bool = False
    """Whether a sample's entries share its weight, as they do in a pooled score."""

    @classmethod
    def of(cls, contents: ResultContents) -> Self:
        """Pool every split that some model was run on."""
        splits = contents.splits
        rows = splits.tests.places(np.flatnonzero(layout.splits_run(contents)))
        samples = splits.tests.values[rows]
        unit_name, units = layout.independent_units(contents)
        n_tested = np.count_nonzero(np.bincount(samples))
        inflation = float(1 + n_tested / splits.train_sizes.mean())
        split_of = layout.split_of_rows(splits)[rows]
        return cls(contents, rows, split_of, _renumbered(units[samples]), unit_name, inflation)

    @cached_property
    def samples(self) -> IntArray:
        return self.contents.splits.tests.values[self.rows]

    @cached_property
    def n_units(self) -> int:
        return int(self.units.max(initial=-1)) + 1

    def part(self, places: IntArray) -> "PooledRows":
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
        """Mark the entries of the splits on which the model gave numbers for the metric."""
        record = self.contents.records[name]
        kept: BoolArray = record.origins[self.split_of] != 0
        response = record.responses.get(metric.method_among(record.responses.__contains__) or "")
        if response is not None and response.dtype.kind == "f":
            is_blank = ~np.isfinite(response[self.rows]).all(axis=tuple(range(1, response.ndim)))
            kept &= ~np.isin(self.split_of, self.split_of[is_blank])
        return kept

    def predictions(self, name: str, metric: Metric, kept: BoolArray | slice) -> Predictions:
        rows, responses = self.rows[kept], self.contents.records[name].responses
        has_outputs = bool(output_shape(self.contents.target, responses))
        methods = (*metric.methods, *["predict"] * has_outputs)  # which tells the outputs' shape
        needed = {key: responses[key][rows] for key in methods if key in responses}
        return Predictions(self.contents.target, Ragged.of([self.samples[kept]]), needed)


def _renumbered(codes: IntArray) -> IntArray:
    return np.asarray(np.cumsum(np.bincount(codes) > 0) - 1)[codes]


N_RESAMPLES = 1000
_MOST_BUNDLES = 2000
_SEED = 0


class Resamples:
    """Says how often each unit is drawn in each resample, alike for every model.

    Many units are first dealt at random into bundles, which are as independent as the units are.
    The bootstrap then estimates the same variance, at a cost that no longer grows with the data.
    """

    def __init__(self, n_units: int, n_resamples: int = N_RESAMPLES) -> None:
        self._n_units, self._n_resamples = n_units, n_resamples
        self.n_bundles = min(n_units, _MOST_BUNDLES)

    @cached_property
    def bundle_of(self) -> IntArray:
        return np.random.default_rng([_SEED, 0]).permutation(self._n_units) % self.n_bundles

    @cached_property
    def counts(self) -> FloatArray:
        """The draws, with a row for each resample and a column for each bundle."""
        n = self.n_bundles
        draws = np.random.default_rng([_SEED, 1]).integers(n, size=(self._n_resamples, n))
        cells = draws + n * np.arange(self._n_resamples)[:, None]
        return np.bincount(cells.ravel(), minlength=cells.size).reshape(-1, n).astype(np.float64)


class Bootstrap:
    """Scores a model's pooled predictions on each resample."""

    def __init__(self, pool: PooledRows, metric: Metric, progress: Progress) -> None:
        self._pool, self._metric, self._progress = pool, metric, progress
        self.resamples = Resamples(pool.n_units)

    def scores(self, name: str, kept: BoolArray, whole: float, counts: FloatArray) -> FloatArray:
        """Score the kept entries for each row of ``counts``. Their own score is ``whole``."""
        predictions = self._pool.predictions(name, self._metric, kept)
        bundles = self.resamples.bundle_of[self._pool.units[kept]]
        parts = []
        rows = Reweighting(predictions, self._metric, bundles, self.resamples.n_bundles, whole)
        with catching():  # a resample may lack a class
            for scores in rows.scores(counts):
                parts.append(scores)
                self._progress.advance(len(scores))
        return np.concatenate(parts)


@contextmanager
def shown_progress(contents: ResultContents, n_bootstraps: int) -> Iterator[Progress]:
    """Show progress once the work turns out slow, unless the run had it turned off."""
    is_off = contents.inputs is not None and contents.inputs.options.progress is False
    wanted = False if is_off or not n_bootstraps else None
    with closing(Progress(n_bootstraps * N_RESAMPLES, wanted, "resample")) as progress:
        yield progress
