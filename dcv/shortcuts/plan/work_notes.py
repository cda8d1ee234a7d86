"""Says for ``result.work`` how each model was run, and warns of a shortcut that has gone wrong."""

from collections.abc import Sequence

from dcv.core.errors import warn
from dcv.core.model import Model
from dcv.core.notes import Code, Note, Reason
from dcv.core.outcome import Outcome
from dcv.shortcuts.run.messages import NotApplicable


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
        self.by_model[model] = Note.of(reasons)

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
        if reason and reason.code in (Code.FAILED_AUDIT, Code.RAISED):
            warn(
                f"The shortcut for {self._models[outcome.model].name!r} gives way to refits, as "
                f"{_fault(reason)}. The results are right, but take longer."
            )


def _fault(reason: Reason) -> str:
    wording = "it raised {}" if reason.code is Code.RAISED else "it failed its audit ({})"
    return wording.format(reason.detail)
