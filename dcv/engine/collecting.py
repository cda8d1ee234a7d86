"""Running a plan into one record per round and model."""

from typing import Literal

from dcv.core.options import RunOptions
from dcv.core.outcome import Outcome
from dcv.engine.plan import Plan
from dcv.engine.run import Keep, run_plan
from dcv.fitting.job import RoundPart
from dcv.results.record import Record

OnError = Literal["record", "raise"]


class Collector:
    """Keeps what has arrived even if the run ends in an exception."""

    def __init__(self, plan: Plan, on_error: OnError) -> None:
        self._plan, self._on_error = plan, on_error
        self._records: dict[int, list[Record]] = {}

    def run(self, options: RunOptions, tell: Keep = lambda round, outcome: None) -> "Collector":
        """``tell`` is shown each outcome once it is kept."""

        def keep(round: RoundPart, outcome: Outcome) -> None:
            self._keep(round, outcome)
            tell(round, outcome)

        notes = run_plan(self._plan, options, keep)
        for records in self._records.values():
            for model, note in notes.items():
                records[model].note = note
        return self

    def records(self, round: RoundPart) -> list[Record]:
        """One for each model."""
        if round.number not in self._records:
            self._records[round.number] = [Record(round.splits) for _ in self._plan.workload.models]
        return self._records[round.number]

    def _keep(self, round: RoundPart, outcome: Outcome) -> None:
        if self._on_error == "raise":
            raise_any_failure(self._plan, round, outcome)
        self.records(round)[outcome.model].add(outcome)


def raise_any_failure(plan: Plan, round: RoundPart, outcome: Outcome) -> None:
    if outcome.failures:
        failure, model = outcome.failures[0], plan.workload.models[outcome.model]
        error = failure.exception()
        where = f"split {failure.split}" if len(round.splits.tests.values) else "all the data"
        error.add_note(f"Raised by model {model.name!r} on {where}.")
        raise error
