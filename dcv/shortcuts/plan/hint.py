"""Tells the user, once, that a long run would gain from a higher level of shortcuts.

The length of the run is forecast from measured fits, so a run that is short gets no hint.
"""

from collections import Counter
from collections.abc import Sequence

from dcv.core.errors import term, warn
from dcv.core.forecast import Forecast
from dcv.core.options import ShortcutLevel
from dcv.fitting.job import JobResult
from dcv.shortcuts.base.costs import N_AUDITED, Cost

_SECONDS_TO_JUDGE_BY = 2.0
_LONG_RUN_SECONDS = 30.0
_WHAT_IT_GIVES = {
    "solver": "the fully converged result of every split",
    "all": "results with the same distribution as refits, though not the same numbers",
}


class LevelHint:
    """Watches the refits of the models that have a shortcut at a higher level."""

    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._expected: Counter[int] = Counter()
        self._spared: dict[int, float] = {}  # the share of a model's time that its shortcut saves
        self._level = "solver"
        self._forecast = Forecast()
        self._is_given = False

    def expect(
        self, models: Sequence[int], n_splits: int, level: ShortcutLevel, cost: Cost
    ) -> None:
        """Note that these models will be refitted, though ``level`` has a shortcut of this cost."""
        self._expected.update(dict.fromkeys(models, n_splits))
        in_fits = cost.seconds(n_splits) / cost.refit + N_AUDITED
        self._spared |= dict.fromkeys(models, max(0, 1 - in_fits / (n_splits * len(models))))
        self._level = "all" if level == "all" else self._level

    def observe(self, done: JobResult) -> None:
        """Take in the times of some refits, and warn if the run now looks long."""
        forecast = self._forecast
        for outcome in done.outcomes:
            if outcome.model in self._expected:
                forecast.add(outcome.model, outcome.fit_seconds)
        if self._is_given or forecast.spent < _SECONDS_TO_JUDGE_BY:
            return
        usual = forecast.mean
        seconds = {m: forecast.cost(m, n, usual) / self._slots for m, n in self._expected.items()}
        if (total := sum(seconds.values())) > _LONG_RUN_SECONDS:
            self._is_given = True
            saved = sum(own * self._spared[model] for model, own in seconds.items())
            warn(
                f"These refits take about {total:,.0f} s, of which "
                f'{term("shortcuts=")}"{self._level}" would '
                f"save about {saved:,.0f} s. It gives {_WHAT_IT_GIVES[self._level]}."
            )
