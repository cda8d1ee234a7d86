"""A jackknife standard error for the mean of a few splits' scores.

Five folds give a t test four degrees of freedom, too few to compare many models. The test sets hold
many more units than that. Leaving one out, with share w of the weight, gives it the *pseudo-value*
``score + (1 - w) / w · (score - score without it)``. Pseudo-values vary as independent losses
would, whatever the metric. For a mean over rows they are the units' mean losses.

This sees the noise of the test rows, but not that of the fits; ``simultaneous`` adds that.
"""

from functools import cached_property, lru_cache

import numpy as np

from dcv.core.arrays import FloatArray, IntArray, sums_by
from dcv.fitting.warning_log import catching
from dcv.results.inference.estimates import (
    StandardError,
    effective_sample_size,
    nadeau_bengio_factor,
)
from dcv.results.inference.pooled_entries import PooledEntries
from dcv.scoring.metric import Metric
from dcv.scoring.resampling import ResampleScorer

MOST_SPLITS = 19
"""More splits than this have enough degrees of freedom of their own."""

# Units are left out in this many bundles: by array operations, or else by a call of the scorer.
_BUNDLES_IF_QUICK, _BUNDLES_IF_SLOW = 500, 50
_MOST_SCORER_CALLS = 100


class Jackknife:
    """Leaves each bundle of units out of each test set in turn, and scores the rest."""

    def __init__(self, pool: PooledEntries, metric: Metric) -> None:
        self._pool, self._metric = pool, metric
        # Every model is compared with the same best one, whose splits thus stay in the cache.
        self._within = lru_cache(3 * MOST_SPLITS)(self._within_split)

    def standard_error(
        self, scores: dict[str, FloatArray], positions: IntArray
    ) -> StandardError | None:
        """Return the standard error of one model's mean score, or of the difference of two.

        ``scores`` holds their scores on the splits at ``positions``. The answer is None if the
        metric is undefined without some bundle, or would take too long.
        """
        if not self.is_quick and self._count_scorer_calls(positions) > _MOST_SCORER_CALLS:
            return None
        shares = np.array([self._shares(at) for at in positions.tolist()])
        influence = np.zeros(shares.shape[1])
        for sign, (model, own) in zip((1, -1), scores.items(), strict=False):
            within = sum(map(self._within, [model] * len(own), positions.tolist(), own.tolist()))
            influence += sign * (within + (own - own.mean()) @ shares) / len(own)
        dof = effective_sample_size(shares.mean(axis=0)) - 1
        if not (np.isfinite(influence).all() and dof >= 1):
            return None
        splits = self._pool.contents.splits
        test_counts = np.bincount(splits.tests.take(positions).values)
        inflation = nadeau_bengio_factor(test_counts, splits.train_sizes[positions])
        error = np.linalg.norm(influence) * np.sqrt(inflation * (dof + 1) / dof)
        return StandardError(float(error), dof, influence)

    @cached_property
    def is_quick(self) -> bool:
        """Whether array operations give the metric, to judge by one model on one split."""
        name, record = max(self._pool.contents.records.items(), key=lambda r: r[1].done.sum())
        rows = self._rows(int(record.done.argmax()))
        predictions = self._pool.predictions(name, self._metric, rows)
        with catching():
            whole = predictions.score(self._metric).values[0]
        one_unit = np.zeros(len(predictions.tests.values), np.intp)
        return ResampleScorer(predictions, self._metric, one_unit, 1, whole).is_quick

    @cached_property
    def _bundles(self) -> IntArray:
        """Each entry's bundle. Units that are first tested together are bundled together."""
        pool = self._pool
        first_split = np.empty(pool.n_units)
        first_split[pool.units[::-1]] = pool.split_of[::-1]
        ranks = np.empty(pool.n_units, np.int64)
        order = np.argsort(first_split + np.random.default_rng(0).random(pool.n_units))
        ranks[order] = np.arange(pool.n_units)
        n_bundles = min(pool.n_units, _BUNDLES_IF_QUICK if self.is_quick else _BUNDLES_IF_SLOW)
        return (ranks * n_bundles // pool.n_units)[pool.units]

    @cached_property
    def _n_bundles(self) -> int:
        return int(self._bundles.max()) + 1

    def _rows(self, position: int) -> slice:
        """Return the entries of the split at this position."""
        return slice(*np.searchsorted(self._pool.split_of, [position, position + 1]))

    def _count_scorer_calls(self, positions: IntArray) -> int:
        return sum(int(np.count_nonzero(self._shares(at))) for at in positions.tolist())

    def _shares(self, position: int) -> FloatArray:
        """Return each bundle's share of the weight of one test set, shape (n_bundles,)."""
        rows = self._rows(position)
        return sums_by(self._bundles[rows], self._pool.shares(rows), self._n_bundles)

    def _within_split(self, model: str, position: int, score: float) -> FloatArray:
        """Return ``share · (pseudo-value - score)`` for each bundle, centred to sum to zero."""
        rows, shares = self._rows(position), self._shares(position)
        influence, tested = np.zeros(len(shares)), np.flatnonzero(shares)
        if len(tested) > 1:
            predictions = self._pool.predictions(model, self._metric, rows)
            counts = np.arange(len(shares)) != tested[:, None]
            resamples = ResampleScorer(
                predictions, self._metric, self._bundles[rows], len(shares), score
            )
            with catching():  # what is left may lack a class
                without = np.concatenate(list(resamples.scores(counts.astype(np.float64))))
            influence[tested] = (1 - shares[tested]) * (score - without)
        return np.asarray(influence - shares * influence.sum())
