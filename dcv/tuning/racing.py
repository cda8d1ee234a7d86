"""A race: a round that is fitted in stages, and drops the models that cannot win.

``results.inference.dropping`` says what the stages are and which models to drop. This module asks
for the fits. While a stage waits for its last fits, idle workers start on later stages for the
models that are ahead. Such an outcome is held back until its stage comes, and is thrown away if its
model is dropped first. So the result is the same on any number of workers.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from dcv.core.arrays import BoolArray
from dcv.core.outcome import Outcome
from dcv.engine.run import Round, Run
from dcv.tuning.dropping import Defeat, DropRule, Standing, scored_by_any


def start(
    run: Run, round: Round, rule: DropRule | None, on_done: Callable[[], None] | None = None
) -> None:
    """Submit a round, as a race if there is a ``rule``. ``on_done`` is called when it ends."""
    if rule is not None:
        Race(run, round, rule, on_done).start()
    else:
        run.submit(round, on_done=on_done)


class Race:
    """Fills the records of ``round``, as submitting it would, but leaves out the dropped fits.

    Models go by their position in the round, whose splits must be a whole set.
    """

    def __init__(
        self, run: Run, round: Round, rule: DropRule, on_done: Callable[[], None] | None = None
    ) -> None:
        self._run, self._round, self._rule, self._on_done = run, round, rule, on_done
        n_models, self._stage_of = len(round.models), rule.stage_of_splits
        self._stage, self._last_stage = 0, int(self._stage_of.max())
        self._running = set(range(n_models))
        self._defeats: dict[int, Defeat] = {}
        self._asked = np.zeros((n_models, len(round.splits)), bool)
        self._n_kept = np.zeros(n_models, int)
        self._is_scorable = rule.scorable
        self._standings: dict[int, Standing] = {}
        self._ahead: dict[int, list[Round]] = defaultdict(list)
        self._held: dict[int, list[Outcome]] = defaultdict(list)

    def start(self) -> None:
        self._run.declare(self._round)
        self._run.when_idle(self._work_ahead)
        self._begin_stage()

    def _begin_stage(self) -> None:
        """Ask for what the running models lack, in as few rounds as can be, to share work."""
        self._due: BoolArray = self._stage_of <= self._stage
        self._n_due, self._standings = int(self._due.sum()), {}
        alike = defaultdict(list)
        for model in sorted(self._running):
            alike[np.packbits(self._due & ~self._asked[model]).tobytes()].append(model)
        for models in alike.values():
            if (missing := self._due & ~self._asked[models[0]]).any():
                self._ask(models, missing)
        for model in sorted(self._running):
            self._keep_what_is_due(model)

    def _ask(self, models: list[int], wanted: BoolArray) -> Round:
        round = self._round
        part = replace(
            round,
            models=[round.models[model] for model in models],
            splits=round.splits.take(np.flatnonzero(wanted)),
        )
        self._asked[models] |= wanted
        self._run.submit_part(part, partial(self._receive, models))
        return part

    def _work_ahead(self) -> bool:
        """Ask for a later stage of one model, the best first. Tell whether there was any."""
        for stage in range(self._stage + 1, self._last_stage + 1):
            splits = self._stage_of == stage
            for model in sorted(self._running, key=self._rank):
                if (missing := splits & ~self._asked[model]).any():
                    self._ahead[model].append(self._ask([model], missing))
                    return True
        return False

    def _rank(self, model: int) -> tuple[float, int]:
        history = self._round.records[model].race
        score = history[-1][1] if history else np.nan
        if not history and model in self._standings:
            score = self._standings[model].score
        return -float(np.nan_to_num(score, nan=-np.inf)), model

    def _receive(self, models: list[int], outcome: Outcome) -> None:
        model = models[outcome.model]
        self._held[model].append(replace(outcome, model=model))
        self._keep_what_is_due(model)
        while self._running and len(self._standings) == len(self._running):
            self._end_stage()

    def _keep_what_is_due(self, model: int) -> None:
        for outcome in self._held.pop(model, []):
            if self._due[outcome.settled].all():
                self._n_kept[model] += outcome.n_settled
                self._run.deliver(self._round, outcome)
            else:
                self._held[model].append(outcome)
        # Models are scored as they finish, so that little is left to do between two stages.
        if self._n_kept[model] == self._n_due and model not in self._standings:
            record = self._round.records[model]
            self._standings[model] = self._rule.standing(model, record)

    def _end_stage(self) -> None:
        if returning := self._no_longer_beaten():
            self._rejoin(returning)
            return
        is_to_come = ~self._due & self._rule.scorable
        self._is_scorable = is_to_come | scored_by_any(self._standings.values())
        for model, standing in self._standings.items():
            self._round.records[model].race += ((self._n_due, standing.score),)
        if self._stage == self._last_stage:
            self._finish()
            return
        for model, defeat in self._rule.losers(self._standings).items():
            self._drop(model, defeat)
        if len(self._running) == 1:  # nothing is left to decide
            self._stage = self._last_stage
        else:
            self._stage += 1
        self._begin_stage()

    def _no_longer_beaten(self) -> list[int]:
        """List the dropped models that lost to one that failed, or to a lead that is gone."""
        expected = self._due & self._is_scorable
        scores = {m: s.score for m, s in self._standings.items() if s.is_whole(expected)}
        failed, best = self._standings.keys() - scores, max(scores.values(), default=np.inf)
        return [m for m, lost in self._defeats.items() if lost.by in failed or best < lost.bar]

    def _drop(self, model: int, defeat: Defeat | None) -> None:
        self._running.remove(model)
        self._round.records[model].is_dropped = True
        if defeat is not None:
            self._defeats[model] = defeat
        for part in self._ahead.pop(model, []):
            self._run.cancel(part)
        self._asked[model] = self._due
        for outcome in self._held[model]:
            self._asked[model, outcome.settled] = True
        self._run.expect(self._n_due - len(self._due))

    def _rejoin(self, models: Iterable[int]) -> None:
        for model in models:
            del self._defeats[model]
            self._running.add(model)
            self._round.records[model].is_dropped = False
            self._run.expect(len(self._due) - int(self._n_kept[model]))
        self._begin_stage()

    def _finish(self) -> None:
        self._running.clear()
        if self._round.subset is None:
            self._run.save_race(self._round)
        if self._on_done is not None:
            self._on_done()
