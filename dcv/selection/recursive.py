"""Recursive elimination: fit, drop the least important columns, and fit again.

Each split has its own chain of fits, and a last chain on all the rows gives the ranking. A chain's
*level* is the number of steps that it has taken. Every fit is a round of its own, so no chain waits
for another, and a store can resume one in the middle.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dcv.compat.cv_setup import CVSetup
from dcv.compat.score_matrix import check_no_dict
from dcv.core.arrays import FloatArray, IntArray
from dcv.core.outcome import Outcome
from dcv.core.splits import Splits
from dcv.engine.record import Record
from dcv.engine.run import Round, Run
from dcv.fitting.job import Outputs
from dcv.selection.importances import SquaredImportances
from dcv.selection.selection import Selection
from dcv.shortcuts.run.subset_scores import Estimates
from dcv.shortcuts.run.subsets import SubsetShortcut

_NEVER = np.iinfo(np.intp).max


@dataclass(eq=False)
class _Chain:
    """The elimination on the split at ``position`` of ``splits``."""

    splits: Splits
    position: int
    shortcut: SubsetShortcut | None
    dropped_at: IntArray
    """The last level at which each column was fitted, or ``_NEVER``; shape (n_columns,)."""
    end: int
    """The level at which it stops."""
    level: int = 0

    def columns(self, level: int) -> IntArray:
        return np.flatnonzero(self.dropped_at >= level)

    def ranking(self, level: Any) -> IntArray:
        """Return 1 for the columns of this level, and one more for each step since a drop."""
        return np.asarray(1 + np.maximum(level - self.dropped_at, 0))

    def drop(self, columns: IntArray) -> None:
        self.dropped_at[columns] = self.level
        self.level += 1


class RecursiveSelection(Selection):
    """Takes each chain as far as the shortcut is sure, and past each doubt by one real fit."""

    def __init__(self, setup: CVSetup, run: Run, may_derive: bool) -> None:
        importances = setup.workload.extract
        assert isinstance(importances, SquaredImportances)
        reads_coefficients = importances.reads_coefficients(setup.workload.models[0].estimator)
        super().__init__(setup, run, may_derive and reads_coefficients)
        self._shortcut = self._shortcut_on(setup.splits)
        self._n_columns: int = setup.workload.data.X.shape[1]
        self._waiting: dict[Round, tuple[_Chain, int]] = {}  # with the level of each fit

    def select(self, sizes: IntArray, is_verbose: bool) -> dict[str, Any]:
        """Return the selector's fitted attributes. ``sizes`` has each level's number of columns."""
        splits, n_levels = self._setup.splits, len(sizes)
        self._sizes, self._counts = sizes, np.append(-np.diff(sizes), 0).tolist()
        self._is_verbose = is_verbose
        self._found = Estimates.unknown(len(splits), n_levels)
        self._pooled = [Record(splits) for _ in sizes] if self._overall.metric.is_pooled else []
        self._is_fitted, shortcut = np.zeros((len(splits), n_levels), bool), self._shortcut
        self._chains = [self._chain(splits, at, shortcut, n_levels) for at in range(len(splits))]
        refit = Round.refit([self._model], self._setup.workload.data)
        last = self._chain(refit.splits, 0, self._shortcut_on(refit.splits), n_levels - 1)

        # How far the last chain must go is not yet known, but a spare slot can take it all the way.
        has_spare_slot = shortcut is None and self._run.slots > len(splits)
        self._complete([*self._chains, last] if has_spare_slot else self._chains)
        if shortcut is not None:
            shortcut.audit()
            self._refit(np.flatnonzero(np.isnan(self._totals().scores)))
        last.end = best = self._best_level()
        self._complete([last])

        refit = replace(refit, columns=last.columns(best), runs_on_driver=True)
        self._run.complete(refit)
        self._count_fits(refit.records)
        return {
            "support_": last.ranking(best) == 1,
            "ranking_": last.ranking(best),
            "n_features_": int(sizes[best]),
            "estimator_": self._setup.without_seeds(refit.records[0].fitted[0]),
            "cv_results_": self._results(),
            "n_fits_": self._n_fits,
        }

    def _chain(
        self, splits: Splits, position: int, shortcut: SubsetShortcut | None, end: int
    ) -> _Chain:
        return _Chain(splits, position, shortcut, np.full(self._n_columns, _NEVER), end)

    def _complete(self, chains: list[_Chain]) -> None:
        """Take these chains to their ends."""
        self._run.expect(sum(max(chain.end - chain.level, 0) for chain in chains))
        for chain in chains:
            self._advance(chain, is_alone=len(chains) == 1)
        for round, outcome in self._run.as_completed():
            chain = self._receive(round, outcome)
            weakest: IntArray = np.empty(0, np.intp)
            if count := self._counts[chain.level]:
                order = outcome.extracts[0]["importances"].argsort(kind="stable")
                weakest = chain.columns(chain.level)[order[:count]]
            self._drop(chain, weakest)
            self._advance(chain, is_alone=len(chains) == 1)

    def _advance(self, chain: _Chain, is_alone: bool) -> None:
        """Take the steps that the shortcut is sure of, and submit the fit of the next."""
        if chain.shortcut is not None and chain.level < chain.end:
            start, counts = chain.level, self._counts[chain.level : chain.end]
            dropped, found = chain.shortcut.eliminating(
                chain.position, chain.columns(start), counts
            )
            for columns in dropped:
                self._drop(chain, columns)
            self._run.expect(-len(dropped))
            if self._is_scored(chain):
                at = chain.position, slice(start, chain.level)
                self._found.scores[at], self._found.errors[at] = found
        if chain.level < chain.end:
            self._run.expect(-1)  # the run counts the round again
            self._submit(chain, chain.level, self._counts[chain.level] > 0, runs_on_driver=is_alone)

    def _drop(self, chain: _Chain, columns: IntArray) -> None:
        if self._is_verbose:
            print(f"Fitting estimator with {self._sizes[chain.level]} features.")
        chain.drop(columns)

    def _is_scored(self, chain: _Chain) -> bool:
        return chain.splits is self._setup.splits

    def _submit(
        self, chain: _Chain, level: int, extracts: bool, runs_on_driver: bool = False
    ) -> None:
        outputs = self._setup.outputs() if self._is_scored(chain) else Outputs()
        round = Round(
            [self._model],
            chain.splits.take(np.array([chain.position])),
            replace(outputs, extracts=extracts),
            runs_on_driver=runs_on_driver,
            columns=chain.columns(level),
        )
        self._waiting[round] = chain, level
        self._run.submit(round)

    def _receive(self, round: Round, outcome: Outcome) -> _Chain:
        """Keep a fit's score, or its responses if they are to be pooled. Return its chain."""
        chain, level = self._waiting.pop(round)
        self._count_fits(round.records)
        if not self._is_scored(chain):
            return chain
        self._is_fitted[chain.position, level] = True
        if self._pooled:
            self._pooled[level].add(replace(outcome, extracts=()))
        else:
            check_no_dict(list(outcome.scores))
            self._found.scores[chain.position, level] = outcome.scores["score"][0]
            self._found.errors[chain.position, level] = 0
        return chain

    def _refit(self, levels: IntArray) -> None:
        """Replace what the shortcut gave at these levels by real fits."""
        for position, at in np.argwhere(~self._is_fitted[:, levels]).tolist():
            self._submit(self._chains[position], int(levels[at]), extracts=False)
        for round, outcome in self._run.as_completed():
            self._receive(round, outcome)

    def _totals(self) -> Estimates:
        """Return each level's pooled score, or the sum over the splits that scikit-learn takes."""
        if self._pooled:
            by_level = map(self._pooled_score, range(len(self._sizes)))
            return Estimates(*map(np.concatenate, zip(*by_level, strict=True)))
        if not self._overall.averaged.any():
            return Estimates.unknown(len(self._sizes))
        return Estimates(*(each[self._overall.averaged].sum(axis=0) for each in self._found))

    def _pooled_score(self, level: int) -> Estimates:
        if self._shortcut is not None and not self._is_fitted[:, level].all():
            return self._shortcut.pooled(int(self._sizes[level]))
        score = self._overall.score(self._pooled[level], self._setup.workload.data.target)
        return Estimates(np.array([score]), np.zeros(1))

    def _best_level(self) -> int:
        """Return the level with the best score. In a tie, that is the one with fewest columns."""
        levels = np.arange(len(self._sizes))[::-1]

        def refitted(positions: IntArray) -> FloatArray:
            self._refit(levels[positions])
            return self._totals().scores[levels[positions]]

        totals = Estimates(*(each[levels] for each in self._totals()))
        return int(levels[self._best(totals, refitted)])

    def _results(self) -> dict[str, Any]:
        """Return ``cv_results_``, whose arrays run from the fewest columns to the most."""
        scores, levels = self._found.scores[:, ::-1], np.arange(len(self._sizes))[::-1]
        averaged = scores[self._overall.averaged]
        means = self._totals().scores[levels] / (1 if self._pooled else len(averaged))
        rankings = [chain.ranking(levels[:, None]) for chain in self._chains]
        return {
            "mean_test_score": means,
            "std_test_score": averaged.std(axis=0),
            **{f"split{at}_test_score": row for at, row in enumerate(scores)},
            **{f"split{at}_ranking": ranking for at, ranking in enumerate(rankings)},
            **{f"split{at}_support": ranking == 1 for at, ranking in enumerate(rankings)},
            "n_features": self._sizes[levels],
        }
