"""A race: a round that is fitted in stages, and drops the models that cannot win.

``drop_rule`` says what the stages are and which models to drop. This module submits the fits.

While a stage waits for its last fits, idle workers start on later stages for the leading models.
Such an outcome is held back until its stage comes, and is discarded if its model is dropped first.
So the result is the same on any number of workers.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from dcv.core.arrays import BoolArray
from dcv.core.outcome import Outcome
from dcv.engine.run import Round, Run, group_by_mask
from dcv.tuning.drop_rule import DropReason, DropRule, InterimScore, scored_by_any


def submit_or_race(
    run: Run, round: Round, rule: DropRule | None, on_done: Callable[[], None] | None = None
) -> None:
    """Submit a round, as a race if there is a ``rule``. ``on_done`` is called when it ends."""
    if rule is not None:
        Race(run, round, rule, on_done).start()
    else:
        run.submit(round, on_done=on_done)


class Race:
    """Fills the records of ``round``, as submitting it would, but leaves out the dropped fits.

    A model is known by its position in the round, whose splits must be numbered from 0. The splits
    that are *due* are those of the current stage and of the stages before it.
    """

    def __init__(
        self, run: Run, round: Round, rule: DropRule, on_done: Callable[[], None] | None = None
    ) -> None:
        self._run, self._round, self._rule, self._on_done = run, round, rule, on_done
        n_models, self._stage_of = len(round.models), rule.stage_of_splits
        self._stage, self._last_stage = 0, int(self._stage_of.max())
        self._running = set(range(n_models))
        self._reasons: dict[int, DropReason] = {}  # of the dropped models that may return
        self._is_submitted = np.zeros((n_models, len(round.splits)), bool)
        self._n_delivered = np.zeros(n_models, int)
        self._is_scorable = rule.scorable  # and not one on which every model has failed
        self._scores: dict[int, InterimScore] = {}  # of the models that have finished this stage
        self._ahead: dict[int, list[Round]] = defaultdict(list)  # submitted for later stages
        self._held: dict[int, list[Outcome]] = defaultdict(list)  # received for later stages

    def start(self) -> None:
        self._run.declare(self._round)
        subset = self._round.subset
        # At a looser level, a model fitted alone gets other numbers than it does in its grid.
        if (subset.level if subset else self._run.options.shortcuts) in ("off", "exact"):
            self._run.when_idle(self._work_ahead)
        self._begin_stage()

    def _begin_stage(self) -> None:
        """Submit the due splits that the running models lack."""
        self._due: BoolArray = self._stage_of <= self._stage
        self._n_due, self._scores = int(self._due.sum()), {}
        missing = (
            (model, self._due & ~self._is_submitted[model]) for model in sorted(self._running)
        )
        for models, mask in group_by_mask(missing):
            self._submit(models, mask)
        for model in sorted(self._running):
            self._deliver_due(model)

    def _submit(self, models: list[int], wanted: BoolArray) -> Round:
        part = self._round.part(models, wanted)
        self._is_submitted[models] |= wanted
        self._run.submit_part(part, partial(self._receive, models))
        return part

    def _work_ahead(self) -> bool:
        """Submit one later stage of one model, the best first. Return False if none is left."""
        for stage in range(self._stage + 1, self._last_stage + 1):
            splits = self._stage_of == stage
            for model in sorted(self._running, key=self._rank):
                if (missing := splits & ~self._is_submitted[model]).any():
                    self._ahead[model].append(self._submit([model], missing))
                    return True
        return False

    def _rank(self, model: int) -> tuple[float, int]:
        """Return a sort key that puts the model with the best latest score first."""
        history = self._round.records[model].race
        score = history[-1][1] if history else np.nan
        if not history and model in self._scores:
            score = self._scores[model].score
        return -float(np.nan_to_num(score, nan=-np.inf)), model

    def _receive(self, models: list[int], outcome: Outcome) -> None:
        model = models[outcome.model]
        self._held[model].append(replace(outcome, model=model))
        self._deliver_due(model)
        while self._running and len(self._scores) == len(self._running):
            self._end_stage()

    def _deliver_due(self, model: int) -> None:
        """Move a model's held outcomes to its record, if their splits are due."""
        for outcome in self._held.pop(model, []):
            if self._due[outcome.settled].all():
                self._n_delivered[model] += outcome.n_settled
                self._run.deliver(self._round, outcome)
            else:
                self._held[model].append(outcome)
        # Models are scored as they finish, so that little is left to do between two stages.
        if self._n_delivered[model] == self._n_due and model not in self._scores:
            record = self._round.records[model]
            self._scores[model] = self._rule.interim_score(model, record)

    def _end_stage(self) -> None:
        """Bring back dropped models, which must then catch up; or else drop some, and go on."""
        if returning := self._no_longer_beaten():
            self._rejoin(returning)
            return
        is_to_come = ~self._due & self._rule.scorable
        self._is_scorable = is_to_come | scored_by_any(self._scores.values())
        for model, interim in self._scores.items():
            self._round.records[model].race += ((self._n_due, interim.score),)
        if self._stage == self._last_stage:
            self._finish()
            return
        for model, reason in self._rule.to_drop(self._scores).items():
            self._drop(model, reason)
        if len(self._running) == 1:  # nothing is left to decide
            self._stage = self._last_stage
        else:
            self._stage += 1
        self._begin_stage()

    def _no_longer_beaten(self) -> list[int]:
        """List the dropped models whose leader has since failed, or has lost its lead."""
        expected = self._due & self._is_scorable
        scores = {m: s.score for m, s in self._scores.items() if s.is_complete(expected)}
        failed, best = self._scores.keys() - scores, max(scores.values(), default=np.inf)
        return [m for m, r in self._reasons.items() if r.leader in failed or best < r.threshold]

    def _drop(self, model: int, reason: DropReason | None) -> None:
        self._running.remove(model)
        self._round.records[model].is_dropped = True
        if reason is not None:
            self._reasons[model] = reason
        for part in self._ahead.pop(model, []):
            self._run.cancel(part)
        # If it returns, the cancelled fits must be submitted again.
        self._is_submitted[model] = self._due
        for outcome in self._held[model]:
            self._is_submitted[model, outcome.settled] = True
        self._run.expect(self._n_due - len(self._due))

    def _rejoin(self, models: Iterable[int]) -> None:
        for model in models:
            del self._reasons[model]
            self._running.add(model)
            self._round.records[model].is_dropped = False
            self._run.expect(len(self._due) - int(self._n_delivered[model]))
        self._begin_stage()

    def _finish(self) -> None:
        self._running.clear()
        if self._round.subset is None:
            self._run.save_race(self._round)
        if self._on_done is not None:
            self._on_done()
