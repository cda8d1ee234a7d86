"""What the user of a long run should hear while there is still time to stop it."""

from collections.abc import Mapping

from dcv.core.outcome import Outcome
from dcv.engine.plan import Plan
from dcv.scheduler.progress import Progress
from dcv.shortcuts.planner import is_near_miss

_MOST_REMARKS = 8
_MANY_SPLITS = 100


class Commentary:
    """A short run says nothing here, since its warnings and its result come soon enough."""

    def __init__(self, plan: Plan, progress: Progress) -> None:
        self._plan, self._progress = plan, progress
        self._failures: dict[int, str] = {}
        self._said: set[str] = set()

    def observe(self, outcome: Outcome) -> None:
        if outcome.failures:
            first = outcome.failures[0]
            message = first.message.partition("\n")[0]
            self._failures.setdefault(outcome.model, f"failed on split {first.split}: {message}")

    def speak(self, notes: Mapping[int, str]) -> None:
        if len(self._said) >= _MOST_REMARKS or not self._progress.has_long_to_go:
            return
        remarks = list(self._failures.items())
        if self._plan.n_splits >= _MANY_SPLITS:
            remarks += [(model, note) for model, note in notes.items() if is_near_miss(note)]
        for model, remark in remarks:
            if remark not in self._said and len(self._said) < _MOST_REMARKS:
                self._said.add(remark)
                self._progress.remark(f"{self._plan.workload.models[model].name}: {remark}")
