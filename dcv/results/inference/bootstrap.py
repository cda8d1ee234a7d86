"""Seeded resamples of a pool's units, the same for every model so that scores pair up."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property

import numpy as np

from dcv.core.arrays import BoolArray, FloatArray, IntArray
from dcv.execution.progress import Progress
from dcv.results.contents import ResultContents
from dcv.results.inference.pool import Pool
from dcv.scoring.metric import Metric
from dcv.scoring.reweighting import Reweighting

N_RESAMPLES = 1000
_MOST_BUNDLES = 2000
_SEED = 0


class Resamples:
    """How often each unit is drawn in each resample.

    Many units are first dealt at random into bundles, which are as independent as the units are.
    The bootstrap then estimates the same variance, at a cost that no longer grows with the data.
    """

    def __init__(self, n_units: int) -> None:
        self._n_units, self.n_bundles = n_units, min(n_units, _MOST_BUNDLES)

    @cached_property
    def bundle_of(self) -> IntArray:
        return np.random.default_rng([_SEED, 0]).permutation(self._n_units) % self.n_bundles

    @cached_property
    def counts(self) -> FloatArray:
        """A row for each resample and a column for each bundle."""
        n = self.n_bundles
        draws = np.random.default_rng([_SEED, 1]).integers(n, size=(N_RESAMPLES, n))
        cells = draws + n * np.arange(N_RESAMPLES)[:, None]
        return np.bincount(cells.ravel(), minlength=cells.size).reshape(-1, n).astype(np.float64)


class Bootstrap:
    def __init__(self, pool: Pool, metric: Metric, progress: Progress) -> None:
        self._pool, self._metric, self._progress = pool, metric, progress
        self.resamples = Resamples(pool.n_units)

    def scores(self, name: str, kept: BoolArray, whole: float, counts: FloatArray) -> FloatArray:
        """For each row of ``counts``, the score of the entries kept, whose own is ``whole``."""
        predictions = self._pool.predictions(name, self._metric, kept)
        bundles = self.resamples.bundle_of[self._pool.units[kept]]
        parts = []
        rows = Reweighting(predictions, self._metric, bundles, self.resamples.n_bundles, whole)
        for scores in rows.scores(counts):
            parts.append(scores)
            self._progress.advance(len(scores))
        return np.concatenate(parts)


@contextmanager
def shown_progress(contents: ResultContents, n_bootstraps: int) -> Iterator[Progress]:
    """A display that stays out of sight while the work is quick, or if the run had none."""
    is_off = contents.inputs is not None and contents.inputs.options.progress is False
    wanted = False if is_off or not n_bootstraps else None
    with closing(Progress(n_bootstraps * N_RESAMPLES, wanted, "resample")) as progress:
        yield progress
