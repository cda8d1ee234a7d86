"""Tells the user how each model was run: in the notes of ``result.work``, and by two warnings.

One says that a shortcut has gone wrong and given way to refits. The other says, once, that a long
run would gain from a higher level. It goes by measured fits, so a short run never gets it.
"""

from collections import Counter
from collections.abc import Sequence

from dcv.core.errors import term, warn
from dcv.core.forecast import Forecast
from dcv.core.model import Model
from dcv.core.notes import Code, Note, Reason
from dcv.core.options import ShortcutLevel
from dcv.core.outcome import Outcome
from dcv.fitting.job import JobResult
from dcv.shortcuts.base import Cost
from dcv.shortcuts.base.costs import N_AUDITED
from dcv.shortcuts.run.messages import NotApplicable

_SECONDS_TO_JUDGE_BY = 2.0
_LONG_RUN_SECONDS = 30.0
_NOTHING_MISSED = Code.NO_FAMILY, Code.TOO_FEW_SPLITS, Code.NO_QUICKER, Code.NO_GAIN_AT_LEVEL
_FAULTS = {Code.RAISED: "it raised {}", Code.FAILED_AUDIT: "it failed its audit ({})"}
_WHAT_IT_GIVES = {
    "solver": "the fully converged result of every split",
    "all": "results with the same distribution as refits, though not the same numbers",
}


class WorkNotes:
    """Keeps each model's latest note, for one run."""

    def __init__(self, models: Sequence[Model]) -> None:
        self._models = models
        self._reasons: dict[int, list[Reason]] = {}
        self._final: dict[int, Reason] = {}
        self._path_failures: dict[int, Reason] = {}
        self._unreported: dict[int, Reason] = {}
        self.by_model: dict[int, Note] = {}

    def write(self, model: int, reasons: list[Reason]) -> None:
        """Replace a model's note."""
        if model in self._final:
            reasons = [self._final[model]]
        self._reasons[model] = reasons
        if failure := self._path_failures.get(model):
            retracted = Reason(Code.NO_SHARED_FIT, f"its grid, as {_fault(failure)}")
            reasons = [retracted if each.code is Code.SHARED_FIT else each for each in reasons]
        self.by_model[model] = _worded(reasons)

    def write_final(self, model: int, reason: Reason) -> None:
        """Give a model a note that stays, however its few remaining splits are fitted."""
        self._final[model] = reason
        self.write(model, [])

    def family_failed(self, models: tuple[int, ...], reason: Reason) -> None:
        """Prepare one warning for the models of a solver that has given way to refits."""
        self._unreported[models[0]] = reason

    def path_failed(self, refusal: NotApplicable) -> None:
        """Retract the claim that these models share a fit, and prepare one warning for them."""
        if refusal.models[0] not in self._path_failures:
            self._unreported[refusal.models[0]] = refusal.reason
        for model in refusal.models:
            self._path_failures[model] = refusal.reason
            self.write(model, self._reasons[model])

    def observe_refit(self, outcome: Outcome) -> None:
        """Warn once a real fit succeeds. If those fail too, the shortcut was not at fault."""
        reason = self._unreported.pop(outcome.model, None) if len(outcome.splits) else None
        if reason and reason.code in _FAULTS:
            warn(
                f"The shortcut for {self._models[outcome.model].name!r} gives way to refits, as "
                f"{_fault(reason)}. The results are right, but take longer."
            )


def _worded(reasons: list[Reason]) -> Note:
    """Word a note so that it does not deny the splits that a shared fit answers."""
    note = Note.of(reasons)
    if not note.has(Code.SHARED_FIT):
        return note
    text = Note.of(reason for reason in reasons if reason.code not in _NOTHING_MISSED).text
    # All the codes stay, since a pilot's forecast goes by them.
    return Note(text.replace("no shortcut:", "no shortcut across splits:"), note.codes)


def _fault(reason: Reason) -> str:
    return _FAULTS.get(reason.code, "{}").format(reason.detail)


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
