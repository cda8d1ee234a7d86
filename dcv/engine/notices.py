"""Tells the user of failed fits and missed shortcuts: during a long run, and at its end."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from sklearn.exceptions import FitFailedWarning

from dcv.core.errors import counted, warn
from dcv.core.model import Model
from dcv.core.notes import Code, Note
from dcv.core.outcome import Failure, Outcome
from dcv.execution.progress import Progress

_MOST_NOTICES = 8
_MANY_SPLITS = 100  # from here on, a missed shortcut is worth a notice
_CAUSES_SHOWN = 5
# A change to the model or the call might give these a shortcut.
_NEAR_MISSES = Code.NOT_COVERED, Code.UNSURE, Code.FAILED_AUDIT, Code.RAISED

NamedFailure = tuple[str, Failure]


class EarlyNotices:
    """Shows, beside the progress, why a user might want to stop a long run and change the call.

    A short run shows nothing here, since its warnings and its result come soon enough.
    """

    def __init__(self, models: Sequence[Model], progress: Progress) -> None:
        self._models, self._progress = models, progress
        self.n_splits = 0
        self._failures: dict[int, str] = {}  # each model's first
        self._shown: set[str] = set()

    def observe(self, outcome: Outcome) -> None:
        if outcome.failures:
            first = outcome.failures[0]
            message = first.message.partition("\n")[0]
            self._failures.setdefault(outcome.model, f"failed on split {first.split}: {message}")

    def show(self, notes: Mapping[int, Note]) -> None:
        """Show what is new. ``notes`` say, by model, why it has no shortcut."""
        if len(self._shown) >= _MOST_NOTICES or not self._progress.has_long_to_go:
            return
        notices = list(self._failures.items())
        if self.n_splits >= _MANY_SPLITS:
            notices += [(model, n.text) for model, n in notes.items() if n.has(*_NEAR_MISSES)]
        for model, notice in notices:
            if notice not in self._shown and len(self._shown) < _MOST_NOTICES:
                self._shown.add(notice)
                self._progress.remark(f"{self._models[model].name}: {notice}")


def warn_failures(failures: Iterable[NamedFailure], n_fits: int, advice: str) -> None:
    """Warn of failures, each with its model's name, or raise if no fit succeeded."""
    ordered = sorted(failures, key=lambda named: named[1].split)
    lost = [(name, failure) for name, failure in ordered if failure.loses_split]
    if lost and len(lost) == n_fits:
        message = f"All the {n_fits} fits failed.\n{_causes(lost)}"
        raise ValueError(message) from lost[0][1].exception()
    if lost:
        failed = f"{counted(len(lost), 'fit')} failed out of a total of {n_fits:,}"
        warn(f"{failed}. {advice}\n{_causes(lost)}", FitFailedWarning)
    for kind, what, outputs in ("scoring", "Scoring", "scores"), ("extract", "extract", "values"):
        if partial := [(name, failure) for name, failure in ordered if failure.kind == kind]:
            failed = f"{what} failed {counted(len(partial), 'time')}"
            warn(f"{failed}, and those {outputs} are missing. {advice}\n{_causes(partial)}")


def _causes(failures: list[NamedFailure]) -> str:
    """List the commonest causes, each with its model, its metric and its number of splits."""
    # A message may quote the estimator, whose seeds differ from split to split.
    first_of_kind: dict[str, str] = {}
    counts: Counter[tuple[str, str | None, str]] = Counter()
    for name, failure in failures:
        kind = " ".join(re.sub(r"random_state=\d+", "", failure.message).split())
        counts[name, failure.metric, first_of_kind.setdefault(kind, failure.message)] += 1
    lines = [
        f"  {name}{f', {metric}' if metric else ''}, {counted(count, 'split')}: {message}"
        for (name, metric, message), count in counts.most_common(_CAUSES_SHOWN)
    ]
    others = len(counts) - len(lines)
    return "\n".join(lines + ([f"  and {others:,} more"] if others else []))
