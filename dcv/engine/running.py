"""Running a plan."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing

from dcv.core.options import RunOptions
from dcv.core.outcome import Outcome
from dcv.engine.plan import Plan
from dcv.fitting.batch import inside_fit
from dcv.fitting.caught import WarningLog
from dcv.fitting.job import Job, Round
from dcv.scheduler.progress import Progress
from dcv.scheduler.scheduler import Scheduler
from dcv.shortcuts.planner import Planner

Keep = Callable[[Round, Outcome], None]


def run_plan(plan: Plan, options: RunOptions, keep: Keep) -> dict[int, str]:
    """Hand each outcome to ``keep`` as it arrives. Returns a note on how each model was run."""
    rounds, warnings = _OpenRounds(plan), WarningLog()
    with ExitStack() as stack:
        shown = False if inside_fit.get() else options.progress
        progress = stack.enter_context(closing(Progress(plan.n_fits, shown)))
        scheduler = stack.enter_context(closing(Scheduler(plan.workload, options, progress)))
        planner = Planner(plan.workload, options.shortcuts, scheduler.slots)
        models = range(len(plan.workload.models))
        for done in scheduler.run(job for r in rounds for job in planner.jobs(r, models)):
            warnings.add(done.warnings)
            for item in planner.receive(done):
                if isinstance(item, Job):
                    scheduler.add(item)
                else:
                    keep(rounds.settle(item), item)
                    progress.advance(item.n_settled)
    rounds.check_all_settled()
    warnings.repeat()
    return planner.notes


class _OpenRounds:
    """The plan's rounds, each remembered from when it is drawn until its last outcome."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._rounds: dict[int, Round] = {}
        self._owed: dict[int, int] = {}

    def __iter__(self) -> Iterator[Round]:
        for round in self._plan.rounds:
            self._rounds[round.number] = round
            self._owed[round.number] = len(round.splits) * len(self._plan.workload.models)
            yield round

    def settle(self, outcome: Outcome) -> Round:
        round = self._rounds[outcome.round]
        self._owed[round.number] -= outcome.n_settled
        if not self._owed[round.number]:
            del self._rounds[round.number], self._owed[round.number]
        return round

    def check_all_settled(self) -> None:
        if any(self._owed.values()):
            raise RuntimeError(f"This is a bug in dcv: outcomes owed by round are {self._owed}.")
