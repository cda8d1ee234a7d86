"""Fits the rebalanced round: behind a run's own round, ahead of it, or later on demand."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.exceptions import FitFailedWarning

from dcv.core.arrays import BoolArray
from dcv.core.errors import counted, term, warn
from dcv.core.model import Model
from dcv.core.outcome import Outcome
from dcv.core.remote import RemoteRows
from dcv.engine.run import OnError, Round, Run
from dcv.fitting.job import Outputs
from dcv.results.contents import ResultContents
from dcv.results.rebalancing import draw_rebalanced, lacking, needs_rebalancing


class Rounds:
    """Holds a run's own round, and fits the rebalanced one with it if a metric needs that.

    One of the two leads, and the other is then fitted on the splits that the leader has run.
    """

    def __init__(self, run: Run, own: Round, contents: ResultContents, is_steered: bool) -> None:
        """``is_steered`` says whether a race or a pruner reads the main metric during the run."""
        self._run, self._own = run, own
        self._contents = replace(contents, records=own.by_name)
        self._rebalanced: Round | None = None
        if is_steered and needs_rebalancing(contents, contents.metrics[0]):
            self._rebalanced = _rebalanced_round(contents, own.models, own.on_error)
        self.leader = self._rebalanced or own

    def follow(self) -> None:
        """Submit the other round, now that the leader has finished."""
        own, contents = self._own, self._contents
        if self.leader is not own:
            for record, raced in zip(own.records, self.leader.records, strict=True):
                record.race, record.is_dropped = raced.race, raced.is_dropped
            _submit_where(self._run, own, [record.is_run for record in self.leader.records])
            return
        X = self._run.workload.data.X
        if not any(needs_rebalancing(contents, metric) for metric in contents.metrics):
            return
        # No worker could hold such an X for a refit, and the run's own round must not be lost.
        if (names := lacking(contents)) and not (isinstance(X, RemoteRows) and X.too_large()):
            models = [model for model in own.models if model.name in names]
            self._rebalanced = _rebalanced_round(contents, models, own.on_error)
            _submit_where(self._run, self._rebalanced, [contents.records[n].done for n in names])

    def finish(self) -> None:
        if self._rebalanced is not None:
            _keep(self._rebalanced, self._contents)


def fit_rebalanced(contents: ResultContents) -> None:
    """Give each record its rebalanced round. Each part of a combined result has its own run."""
    for part in contents.all_inputs:
        part.check_unchanged()
        round = _rebalanced_round(contents, part.workload.models, "record")
        with Run(part.for_further_fits(), part.options) as run:
            _submit_where(run, round, [contents.records[model.name].done for model in round.models])
            run.complete()
        _keep(round, contents)


def _rebalanced_round(
    contents: ResultContents, models: Sequence[Model], on_error: OnError
) -> Round:
    return Round(models, draw_rebalanced(contents), Outputs(responses=True), on_error)


def _keep(round: Round, contents: ResultContents) -> None:
    for name, record in round.by_name.items():
        contents.records[name].rebalanced = record
    failures = [(name, f) for name, record in round.by_name.items() for f in record.failures]
    if failures:
        warn(
            f"{counted(len(failures), 'rebalanced fit')} failed, which ranking metrics need. Those "
            f"leave out a further row of each class. See {term('result.failures')}.",
            FitFailedWarning,
        )


def _submit_where(run: Run, round: Round, wanted: Sequence[BoolArray]) -> None:
    """Submit a round, but fit each model only on the splits that its mask marks."""

    def receive(positions: list[int], outcome: Outcome) -> None:
        run.deliver(round, replace(outcome, model=positions[outcome.model]))

    alike = defaultdict(list)
    for position, mask in enumerate(wanted):
        alike[np.packbits(mask).tobytes()].append(position)
    run.declare(round)
    run.expect(-sum(int(np.sum(~mask)) for mask in wanted))
    for positions in alike.values():
        if (mask := wanted[positions[0]]).any():
            splits = round.splits if mask.all() else round.splits.take(np.flatnonzero(mask))
            part = replace(round, models=[round.models[at] for at in positions], splits=splits)
            run.submit_part(part, partial(receive, positions))
