"""The caller's end of a run on a cluster: send it, and later rebuild its result from the log.

The store is the caller's file, which the cluster cannot see. So what it has is restored here and
sent as the start of the log, and the log is saved to it whenever a result is rebuilt.
"""

import math
import time
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import cloudpickle
import numpy as np

from dcv.core.errors import ClusterError, warn
from dcv.core.model import has_response
from dcv.core.remote import RemoteRows
from dcv.core.unpickling import unpickle
from dcv.engine.journal import Journal
from dcv.engine.run import Replay
from dcv.evaluation.plan import Plan
from dcv.evaluation.running import Evaluation
from dcv.execution.environment import modules_of, versions_of
from dcv.execution.submitted.link import Facts, Link
from dcv.results.result import Result
from dcv.store.runs import is_saved_whole, keep_fullest
from dcv.store.writer import now
from dcv.submitting.handle import State
from dcv.submitting.messages import History, Submission, Update, software

_COORDINATOR = "dcv.submitting.coordinator"
_ENTRIES_PER_UPDATE = 16


class RemoteRun:
    """The ``Source`` of a run that a scheduler holds."""

    def __init__(self, link: Link, client: Any, id: str, name: str) -> None:
        """``client`` is the cluster as the user gave it, for the result's further fits."""
        self._link, self._client, self._id, self.name = link, client, id, name
        self.place = f"on {link.address}"
        self._history, self._n_saved = History(), -1
        self._sent: list[bytes] = []  # which spares the sender a download

    @classmethod
    def submit(cls, plan: Plan, client: Any) -> Self:
        _check_can_leave(plan)
        submission, known = _with_stored_fits(plan)
        most = submission.settings.scheduler_memory or math.inf
        parts, log = submission.pickled(most), [cloudpickle.dumps(update) for update in known]
        history = History()
        history.count(entry for update in known for entry in update.entries)
        n_fits = len(plan.workload.models) * len(plan.contents.splits)
        counts = history.counts(min(history.n_done, n_fits), n_fits)
        n_bytes = sum(map(len, parts)) + max(sum(map(len, log)), _bytes_of_outcomes(plan))
        facts, contents = _facts(submission.plan), {"plan": parts, "log": log}
        with closing(Link(client)) as link:
            sent = link.submit(facts, contents, counts, _COORDINATOR, n_bytes, most)
        run = cls(link, client, *sent)
        run._sent = parts
        return run

    @classmethod
    def attach(cls, link: Link, client: Any, facts: Facts) -> Self:
        if facts["software"] != software():
            raise ClusterError(
                f"Run {facts['name']!r} was submitted with {facts['software']}, and this is "
                f"{software()}. Attach to it with the same versions."
            )
        return cls(link, client, facts["id"], facts["name"])

    def state(self) -> State:
        found = self._link.ask("describe", self._id)
        return State(found["state"], found["settled"], found["fits"], found["error"])

    def wait(self, seconds: float) -> None:
        time.sleep(seconds)

    def partial(self) -> Result:
        return self._replay()[0].partial()

    def result(self) -> Result:
        evaluation, is_complete = self._replay()
        if not is_complete:
            error = ClusterError(
                f"Run {self.name!r} has finished, but its race takes another course in this "
                "process. Use the versions of the workers, and a scorer without unseeded draws."
            )
            error.result = evaluation.partial()
            raise error
        self._history.warnings.repeat()
        result = evaluation.finish()
        self._history = History()  # the result has all of it
        return result

    def error(self) -> BaseException:
        self._replay()
        failure = self._history.error
        return failure.exception() if failure else ClusterError(self.state().error)

    def cancel(self) -> None:
        self._link.ask("cancel", self._id)

    def close(self) -> None:
        self._link.close()

    @cached_property
    def _submission(self) -> Submission:
        """The submission, with the cluster and the store as this process can reach them."""
        parts = self._sent or self._link.read(self._id, "plan")
        submission: Submission = unpickle(b"".join(parts), self._id)
        self._sent, plan = [], submission.plan
        options = replace(plan.options, client=self._client)
        if options.store is not None and not Path(options.store).is_file():
            warn(f"This machine has no store {options.store}, so the run is not saved there.")
            options = replace(options, store=None)
        assert plan.contents.inputs is not None
        contents = replace(plan.contents, inputs=replace(plan.contents.inputs, options=options))
        label = replace(plan.label, name=self.name)
        return replace(
            submission, plan=replace(plan, options=options, contents=contents, label=label)
        )

    def _replay(self) -> tuple[Evaluation, bool]:
        """Fetch the news, and take the run as far as the log goes. Say if that is to its end."""
        submission, history = self._submission, self._history
        history.read(self._link.read(self._id, "log", history.n_updates))
        plan = replace(submission.plan, on_error="record")
        store, label = plan.options.store, plan.label
        if store and (history.n_updates == self._n_saved or is_saved_whole(store, label)):
            store = None
        options = replace(plan.options, store=store, progress=False)
        with (
            submission.as_caller(),
            Replay(plan.workload, options, label, None, history.journal()) as run,
        ):
            run.write_store(submission.keys)
            evaluation = plan.evaluation(run)
            evaluation.fit()
            is_complete = run.is_complete
        if store is not None:
            keep_fullest(store, label)
            self._n_saved = history.n_updates
        return evaluation, is_complete


def _check_can_leave(plan: Plan) -> None:
    if isinstance(X := plan.workload.data.X, RemoteRows):
        X.release()
        raise TypeError(
            "X is a Dask object, which the cluster would lose with this process or with a worker. "
            "Pass its value, such as X.compute(); or use evaluate, which leaves X where it is."
        )
    if plan.trial is not None:
        raise ValueError(
            "An Optuna trial lives in this process, so a run on a cluster cannot go on without "
            "it. Use evaluate, or leave out trial=."
        )


def _with_stored_fits(plan: Plan) -> tuple[Submission, list[Update]]:
    """Return the submission, and the updates that hold what its store has already."""
    plan = replace(plan, label=replace(plan.label, started=now()))
    if plan.options.store is None:
        return Submission(plan), []
    options = replace(plan.options, store=Path(plan.options.store).expanduser().absolute())
    journal, quiet = Journal(), replace(options, progress=False)
    with Replay(plan.workload, quiet, plan.label, None, journal) as run:
        keys, warnings = run.read_store(), list[Any]()
        run.on_step = lambda: warnings.extend(run.warnings.take())
        replace(plan, race=False, on_error="record").evaluation(run).fit()
    # This has each worker confirm that it runs the code that the keys stand for.
    workload = replace(plan.workload, on_arrival=run.workload.on_arrival)
    entries, step = journal.take_new(), _ENTRIES_PER_UPDATE
    updates = [Update(entries[at : at + step]) for at in range(0, len(entries), step)]
    submission = Submission(replace(plan, workload=workload, options=options), keys=keys)
    return submission, [Update([], warnings=warnings), *updates]


def _facts(plan: Plan) -> Facts:
    """Return what can be known of a run without unpickling it."""
    models, splits = plan.workload.models, plan.contents.splits
    return {
        "name": plan.label.name,
        "started": plan.label.started,
        "models": [model.name for model in models],
        "metric": plan.contents.metrics[0].name,
        "samples": int(splits.n_samples),
        "splits": len(splits),
        "pilot_of": plan.label.pilot_of,
        "software": software(),
        "versions": versions_of(modules_of(models)),
    }


def _bytes_of_outcomes(plan: Plan) -> int:
    """Estimate the size of the predictions and the scores, at eight bytes a number."""
    target, splits = plan.contents.target, plan.contents.splits
    n_outputs = 1 if target.y is None else math.prod(np.shape(target.y)[1:])
    n_classes = len(target.classes) if target.is_single_label else n_outputs
    widths = {"predict": n_outputs, "decision_function": 1 if n_classes == 2 else n_classes}
    n_columns = sum(
        widths.get(method, n_classes)
        for model in plan.workload.models
        for method in model.methods
        if has_response(model.estimator, method)
    )
    per_split = len(plan.workload.models) * (4 + len(plan.workload.metrics))
    return 8 * (n_columns * len(splits.tests.values) + per_split * len(splits))
