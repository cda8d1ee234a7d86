"""Tells the user, once, that a long run would gain from the solver level."""

from collections import Counter
from collections.abc import Sequence

from dcv.core.errors import warn
from dcv.fitting.job import JobResult

SOLVER_LEVEL = 'shortcuts="solver"'
_SECONDS_TO_JUDGE_BY = 2.0
_LONG_RUN_SECONDS = 30.0


class SolverHint:
    """Goes by measured fits, so that it never speaks up in a run that turns out short."""

    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._expected: Counter[int] = Counter()
        self._n_fits, self._seconds = 0, 0.0
        self._is_given = False

    def expect(self, models: Sequence[int], n_splits: int) -> None:
        self._expected.update(dict.fromkeys(models, n_splits))

    def observe(self, done: JobResult) -> None:
        for outcome in done.outcomes:
            if outcome.model in self._expected:
                self._n_fits += len(outcome.splits)
                self._seconds += float(outcome.fit_seconds.sum())
        if self._is_given or self._seconds < _SECONDS_TO_JUDGE_BY:
            return
        seconds = self._seconds / self._n_fits * self._expected.total() / self._slots
        if seconds > _LONG_RUN_SECONDS:
            self._is_given = True
            warn(
                f"These refits take about {seconds:,.0f} s. With {SOLVER_LEVEL}, dcv would find "
                "the fully converged result of every split from a single fit, far sooner."
            )
