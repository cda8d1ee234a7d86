"""The bootstrap (Efron, 1979) that intervals, ``best`` and races all use.

A resample draws n of the n independent units with replacement. It is held as the number of times
that each unit was drawn, so that most metrics score all the resamples by one matrix product. The
draws are seeded, and every model gets the same ones, so differences between models are paired.

Past 2,000 units, the units are dealt at random into that many *bundles*, and bundles are drawn.
They are as independent as the units, so the variance is the same and the cost stops growing.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from dcv.core.arrays import BoolArray, FloatArray, IntArray
from dcv.execution.progress import Progress
from dcv.fitting.warning_log import catching
from dcv.results.contents import ResultContents
from dcv.scoring.metric import Metric
from dcv.scoring.predictions import Predictions
from dcv.scoring.resampling import ResampleScorer

N_RESAMPLES = 1000
_MOST_BUNDLES = 2000
_SEED = 0


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """Draws resamples of the units ``0..n_units - 1``, and computes statistics on each."""

    n_units: int
    n_resamples: int = N_RESAMPLES
    out_of_bag: bool = False
    """Whether as many rows of ``counts`` follow, with the bundles that each resample missed."""
    progress: Progress | None = None

    @property
    def n_bundles(self) -> int:
        return min(self.n_units, _MOST_BUNDLES)

    @cached_property
    def bundle_of(self) -> IntArray:
        """Each unit's bundle, shape (n_units,)."""
        return np.random.default_rng([_SEED, 0]).permutation(self.n_units) % self.n_bundles

    @cached_property
    def counts(self) -> FloatArray:
        """How often each resample has each bundle, shape (n_resamples, n_bundles)."""
        n = self.n_bundles
        draws = np.random.default_rng([_SEED, 1]).integers(n, size=(self.n_resamples, n))
        cells = draws + n * np.arange(self.n_resamples)[:, None]
        counts = np.bincount(cells.ravel(), minlength=cells.size).reshape(-1, n).astype(np.float64)
        return np.vstack([counts, counts == 0]) if self.out_of_bag else counts

    def scores(
        self, predictions: Predictions, metric: Metric, units: IntArray, observed: float
    ) -> FloatArray:
        """Score one test set for each row of ``counts``, with NaN where the metric is undefined.

        ``units`` has the unit of each of its rows, and ``observed`` is its score as it stands.
        """
        scorer = ResampleScorer(
            predictions, metric, self.bundle_of[units], self.n_bundles, observed
        )
        parts = []
        with catching():  # a resample may lack a class
            for scores in scorer.scores(self.counts):
                parts.append(scores)
                if self.progress is not None:
                    self.progress.advance(len(scores))
        return np.concatenate(parts)

    def means(self, values: FloatArray, kept: BoolArray) -> FloatArray:
        """Average the kept ``values``, shape (n_units,), for each row of ``counts``."""
        totals, sizes = (np.bincount(self.bundle_of, np.where(kept, v, 0)) for v in (values, 1))
        with np.errstate(invalid="ignore"):
            return np.asarray((self.counts @ totals) / (self.counts @ sizes))

    def means_of_pairs(
        self, values: FloatArray, weights: FloatArray, units: IntArray
    ) -> FloatArray:
        """Average the values of pairs of units for each row of ``counts``.

        ``units`` has shape (2, n_pairs). A pair counts by its weight times both its units' counts.
        """

        def total(by_pair: FloatArray) -> FloatArray:
            cells = by_pair, tuple(self.bundle_of[units])
            by_bundles = sparse.csr_array(cells, (self.n_bundles, self.n_bundles))
            return np.asarray((self.counts @ by_bundles * self.counts).sum(axis=1))

        with np.errstate(invalid="ignore"):
            return total(weights * values) / total(weights)


@contextmanager
def shown_progress(contents: ResultContents, n_bootstraps: int) -> Iterator[Progress]:
    """Show progress once the work turns out slow, unless the run had it turned off."""
    is_off = contents.inputs is not None and contents.inputs.options.progress is False
    wanted = False if is_off or not n_bootstraps else None
    with closing(Progress(n_bootstraps * N_RESAMPLES, wanted, "resample")) as progress:
        yield progress
