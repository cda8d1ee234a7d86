"""Turns a round into jobs, and finished jobs into outcomes to keep."""

from collections.abc import Iterator, Sequence

from dcv.core.options import ShortcutLevel
from dcv.core.outcome import Outcome
from dcv.fitting.job import Done, Job, Round
from dcv.fitting.refit import Refit
from dcv.fitting.workload import Workload
from dcv.sharing.grouping import fitting_methods


class Planner:
    """Lives on the driver for one run."""

    def __init__(self, workload: Workload, level: ShortcutLevel, slots: int) -> None:
        self._workload, self._level, self._slots = workload, level, slots
        self.notes: dict[int, str] = {}
        """For each model: which shortcut it took, or why none."""

    def jobs(self, round: Round, models: Sequence[int]) -> Iterator[Job]:
        """Jobs for these models on the round's splits, which may be a part of the whole set."""
        if self._level == "off":
            yield from (Job(Refit(model), round) for model in models)
            return
        for method, note in fitting_methods(self._workload, round, models, self._slots):
            self.notes.update(dict.fromkeys(method.models, note))
            yield Job(method, round)

    def receive(self, done: Done) -> Iterator[Outcome | Job]:
        """The outcomes that can now be kept, and any further jobs that have become necessary."""
        if done.is_lost:
            yield from (Job(Refit(model), done.job.round) for model in done.job.method.models)
        yield from done.outcomes
