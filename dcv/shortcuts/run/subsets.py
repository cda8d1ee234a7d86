"""Scores a whole step of a feature selection, without a candidate or an outcome for each subset.

The selector asks this first, and submits to the run the subsets that it leaves unknown. Any method
may raise ``NoShortcut``, which voids all the answers so far.
"""

from collections.abc import Sequence

import numpy as np

from dcv.core.arrays import BoolArray, IntArray
from dcv.core.options import ShortcutLevel
from dcv.core.splits import Splits
from dcv.fitting.workload import Workload
from dcv.scoring.metric import Metric
from dcv.shortcuts.base.subsets import SubsetFits
from dcv.shortcuts.run.subset_scores import Estimates, SubsetScorer
from dcv.shortcuts.run.subset_solvers import SubsetSolvers, quietly

_CELLS_AT_ONCE = 2**20


class SubsetShortcut:
    """Scores subsets of the columns for the workload's first model, on these splits."""

    def __init__(
        self, workload: Workload, splits: Splits, metric: Metric, level: ShortcutLevel
    ) -> None:
        self._solvers, self._splits = SubsetSolvers(workload, splits, level), splits
        estimator, target = workload.models[0].estimator, workload.data.target
        self._scorer = SubsetScorer(metric, estimator, target, self._solvers.scale)
        self._is_pooled = metric.is_pooled
        self._to_pool: dict[int, dict[int, SubsetFits]] = {}  # by number of columns, and split

    def changing(
        self, columns: IntArray, changed: IntArray, is_adding: bool, averaged: BoolArray
    ) -> Estimates:
        """Score ``columns`` with, or else without, each one of ``changed``.

        Each score is pooled if the metric is, or else the mean over the splits in ``averaged``.
        """
        positions: list[int] = np.flatnonzero(averaged).tolist()
        pools = [positions] if self._is_pooled else [[position] for position in positions]
        found = Estimates.unknown(len(changed), len(pools))
        with quietly():
            for at, pool in enumerate(pools):
                rows = np.concatenate([self._splits.test(position) for position in pool])
                step = max(1, _CELLS_AT_ONCE // (len(rows) * len(self._solvers.scale)))
                for block in (slice(start, start + step) for start in range(0, len(changed), step)):
                    change = columns, changed[block], is_adding
                    fits = [self._solvers.changing(position, *change) for position in pool]
                    estimates = self._scorer.estimates(rows, _joined(fits))
                    found.scores[block, at], found.errors[block, at] = estimates
            return Estimates(found.scores.mean(axis=1), found.errors.mean(axis=1))

    def eliminating(
        self, position: int, columns: IntArray, counts: Sequence[int]
    ) -> tuple[list[IntArray], Estimates]:
        """On one split, fit ``columns`` and drop those with the smallest coefficients, repeatedly.

        Each step drops as many as ``counts`` says. It stops before a step whose choice is unsure,
        and returns each step's dropped columns, and its score before they were dropped. If the
        metric is pooled, those scores are unknown, and ``pooled`` gives that of all the splits.
        """
        rows, found = self._splits.test(position), Estimates.unknown(len(counts))
        dropped: list[IntArray] = []
        with quietly():
            while len(dropped) < len(counts):
                steps, fits = self._solvers.eliminating(position, columns, counts[len(dropped) :])
                if not steps:
                    break
                if self._is_pooled:
                    self._keep(position, len(columns), steps, fits)
                elif len(rows):
                    at = slice(len(dropped), len(dropped) + len(steps))
                    found.scores[at], found.errors[at] = self._scorer.estimates(rows, fits)
                dropped += steps
                columns = np.setdiff1d(columns, np.concatenate(steps))
        return dropped, Estimates(*(each[: len(dropped)] for each in found))

    def pooled(self, n_columns: int) -> Estimates:
        """Score together every split's elimination at this many columns. The shape is (1,)."""
        if len(fits := self._to_pool.get(n_columns, {})) < len(self._splits):
            return Estimates.unknown(1)
        with quietly():
            joined = _joined([fits[position] for position in sorted(fits)])
            return self._scorer.estimates(self._splits.tests.values, joined)

    def audit(self) -> None:
        """Check the last answer against a real fit."""
        with quietly():
            self._solvers.audit()

    def _keep(self, position: int, n_columns: int, steps: list[IntArray], fits: SubsetFits) -> None:
        """Keep the fits of some steps, of which the first had ``n_columns``, for ``pooled``."""
        for at, dropped in enumerate(steps):
            one = SubsetFits(fits.values[at : at + 1], fits.errors[at : at + 1])
            self._to_pool.setdefault(n_columns, {})[position] = one
            n_columns -= len(dropped)


def _joined(by_split: Sequence[SubsetFits]) -> SubsetFits:
    """Join the test rows of several splits."""
    if len(by_split) == 1:
        return by_split[0]
    values, errors = zip(*by_split, strict=True)
    return SubsetFits(np.concatenate(values, axis=1), np.max(errors, axis=0))
