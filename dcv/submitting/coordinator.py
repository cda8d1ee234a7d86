"""The driver of a submitted run, in a process beside one of the cluster's workers.

It opens the run as ``evaluate`` does, with the scheduler's log as its journal, and reports what is
new between the run's steps. It keeps nothing that a successor would need.
"""

from contextlib import closing, suppress
from dataclasses import replace
from importlib import import_module
from time import monotonic
from typing import Any

import cloudpickle

from dcv.core.errors import ClusterError, warn
from dcv.core.outcome import Failure
from dcv.core.unpickling import unpickle
from dcv.engine.run import Run
from dcv.execution.environment import unpickling_advice, version_warnings
from dcv.execution.submitted.link import Facts, Link
from dcv.fitting.warning_log import WarningLog, catching
from dcv.submitting.messages import History, Submission, Update, software

_SHARE_OF_TIME = 0.02
_LONGEST_WAIT = 0.5
_ATTEMPTS_BEFORE_ISOLATION = 3


class _Dismissed(BaseException):
    """The run was cancelled or has failed, or another coordinator has it."""


def coordinate(address: str, security: Any, id: str, attempt: int) -> None:
    """Take a run to its end. Raise ImportError if this worker lacks what that needs."""
    with closing(Link(address, security)) as link, suppress(_Dismissed):
        facts = next((facts for facts in link.ask("list") if facts["id"] == id), None)
        if facts is None:
            return
        submission, history, doubts = _load(link, facts)
        if facts["n_idle_attempts"] >= _ATTEMPTS_BEFORE_ISOLATION:
            # A fit that kills its worker may have taken each earlier coordinator with it.
            submission = replace(submission, settings=replace(submission.settings, isolate=True))
        plan = submission.plan
        options = replace(plan.options, client=link.client, store=None, progress=False)
        plan = replace(plan, options=options)
        with submission.as_caller(), catching(plan.workload.warning_filters) as warnings:
            reporter = _Reporter(link, id, attempt, history, warnings)
            run = plan.open(reporter.journal)
            try:
                with run:
                    for doubt in doubts:
                        warn(doubt, RuntimeWarning)
                    run.on_step = lambda: reporter.report_if_due(run)
                    plan.evaluation(run).fit()
            except Exception as error:
                if reporter.is_cut_off or options.client.status != "running":
                    raise  # it is no fault of the run's, so a successor goes on
                reporter.report(run, "failed", Failure.of(error, 0))
            else:
                reporter.report(run, "finished")


def _load(link: Link, facts: Facts) -> tuple[Submission, History, list[str]]:
    """Return the submission, its history, and warnings of versions that differ here."""
    if facts["software"] != software():
        raise ImportError(f"it has {software()}, and the caller has {facts['software']}.")
    try:
        doubts = [text for _, text in version_warnings(facts["versions"], "The coordinator")]
    except ClusterError as error:
        raise ImportError(str(error)) from error
    plan, log = b"".join(link.read(facts["id"], "plan")), list(link.read(facts["id"], "log"))
    try:
        submission: Submission = unpickle(plan, facts["id"])
        (history := History()).read(log)
    except Exception as error:
        raise ImportError(f"it {unpickling_advice(error)}") from error
    if submission.plan.race:
        import_module("pandas")  # which the rule that drops models needs
    return submission, history, doubts


class _Reporter:
    """Sends a run's news to the scheduler, as often as it can within a small share of its time."""

    def __init__(
        self, link: Link, id: str, attempt: int, history: History, warnings: WarningLog
    ) -> None:
        self._link, self._id, self._attempt = link, id, attempt
        self._history, self._warnings = history, warnings
        self.journal = history.journal()
        self.is_cut_off = False
        self._earliest = self._latest = 0.0  # times of the next report

    def report_if_due(self, run: Run) -> None:
        self._warnings.add(run.warnings.take())
        if monotonic() >= (self._earliest if self.journal.has_new else self._latest):
            self.report(run, "running")

    def report(self, run: Run, state: str, error: Failure | None = None) -> None:
        started, history = monotonic(), self._history
        notes = {m: note for m, note in run.notes.items() if history.notes.get(m) != note}
        update = Update(self.journal.take_new(), notes, self._warnings.take(), error)
        history.notes |= notes
        history.count(update.entries)
        has_news = update.entries or notes or update.warnings or error
        content = cloudpickle.dumps(update) if has_news else b""
        self.is_cut_off = True
        is_wanted = self._link.ask(
            "report",
            self._id,
            attempt=self._attempt,
            content=content,
            has_fits=bool(update.entries),
            counts=history.counts(*run.n_fits),
            state=state,
            error=error.message if error else "",
        )
        self.is_cut_off = False
        if not is_wanted:
            raise _Dismissed
        ended = monotonic()
        self._latest = ended + _LONGEST_WAIT
        self._earliest = min(started + (ended - started) / _SHARE_OF_TIME, self._latest)
