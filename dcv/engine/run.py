"""Running a plan."""

from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import chain

from dcv.core.options import RunOptions
from dcv.core.outcome import Outcome
from dcv.engine.caching import NoStore, Share, open_store, store_of
from dcv.engine.notices import EarlyNotices
from dcv.engine.plan import Plan
from dcv.execution.dispatch import Dispatcher
from dcv.execution.progress import Progress
from dcv.fitting.batch import inside_fit
from dcv.fitting.job import Job, RoundPart
from dcv.fitting.warning_log import WarningLog
from dcv.shortcuts.planner import Planner

Keep = Callable[[RoundPart, Outcome], None]


def run_plan(plan: Plan, options: RunOptions, keep: Keep) -> dict[int, str]:
    """Hand each outcome to ``keep`` as it arrives. Returns a note on how each model was run."""
    shown = False if inside_fit.get() else options.progress
    with (
        closing(open_store(plan, options)) as store,
        closing(Progress(plan.n_fits, shown)) as progress,
    ):
        run = _Run(plan, keep, store, progress)
        try:
            notes = store.finish(run.complete(options))
        except KeyboardInterrupt as interruption:
            if store_of(options) is not None:
                interruption.add_note("Finished fits are in the store; repeat the call to go on.")
            raise
    run.warnings.repeat()
    return notes


class _Run:
    def __init__(self, plan: Plan, keep: Keep, store: NoStore, progress: Progress) -> None:
        self._workload, self._rounds = store.workload, _OpenRounds(plan)
        self._keep, self._store, self._progress = keep, store, progress
        self._notices = EarlyNotices(plan, progress)
        self.warnings = WarningLog()

    def complete(self, options: RunOptions) -> dict[int, str]:
        shares = self._shares_to_fit()
        # No cluster is started or reached until there is something to fit.
        first = next(shares, None)
        notes = {} if first is None else self._fit(chain([first], shares), options)
        self._rounds.check_all_settled()
        return notes

    def _shares_to_fit(self) -> Iterator[Share]:
        for round in self._rounds:
            for part in self._store.divide(round, self.warnings):
                if isinstance(part, Outcome):
                    self._keep(self._rounds.settle(part), part)
                    self._progress.skip(part.n_settled)
                else:
                    yield part

    def _fit(self, shares: Iterator[Share], options: RunOptions) -> dict[int, str]:
        with closing(Dispatcher(self._workload, options, self._progress)) as dispatcher:
            planner = Planner(self._workload, options.shortcuts, dispatcher.slots)
            for done in dispatcher.run(job for share in shares for job in planner.jobs(*share)):
                self.warnings.add(done.warnings)
                self._store.hear(done)
                for item in planner.receive(done):
                    if isinstance(item, Job):
                        dispatcher.add(item)
                    else:
                        self._keep(self._rounds.settle(item), self._store.save(item))
                        self._progress.advance(item.n_settled)
                        self._notices.observe(item)
                self._notices.speak(planner.notes)
                self._store.commit_if_due()
        return planner.notes


class _OpenRounds:
    """The plan's rounds, each remembered from when it is drawn until its last outcome."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._rounds: dict[int, RoundPart] = {}
        self._owed: dict[int, int] = {}

    def __iter__(self) -> Iterator[RoundPart]:
        for round in self._plan.rounds:
            self._rounds[round.number] = round
            self._owed[round.number] = len(round.splits) * len(self._plan.workload.models)
            yield round

    def settle(self, outcome: Outcome) -> RoundPart:
        round = self._rounds[outcome.round]
        self._owed[round.number] -= outcome.n_settled
        if not self._owed[round.number]:
            del self._rounds[round.number], self._owed[round.number]
        return round

    def check_all_settled(self) -> None:
        if any(self._owed.values()):
            raise RuntimeError(f"This is a bug in dcv: outcomes owed by round are {self._owed}.")
