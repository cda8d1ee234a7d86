"""Telling the caller, once, about the fits and scores that failed."""

from collections import Counter
from collections.abc import Iterable

from sklearn.exceptions import FitFailedWarning

from dcv.core.errors import counted, warn
from dcv.core.failure import Failure

_CAUSES_SHOWN = 5

NamedFailure = tuple[str, Failure]


def complain(failures: Iterable[NamedFailure], n_fits: int, advice: str) -> None:
    """Warn of failures, each with its model's name, or raise if no fit succeeded."""
    ordered = sorted(failures, key=lambda named: named[1].split)
    lost = [(name, failure) for name, failure in ordered if failure.kind != "scoring"]
    unscored = [(name, failure) for name, failure in ordered if failure.kind == "scoring"]
    if lost and len(lost) == n_fits:
        message = f"All the {n_fits} fits failed.\n{_causes(lost)}"
        raise ValueError(message) from lost[0][1].exception()
    if lost:
        failed = f"{counted(len(lost), 'fit')} failed out of a total of {n_fits:,}"
        warn(f"{failed}. {advice}\n{_causes(lost)}", FitFailedWarning)
    if unscored:
        failed = f"Scoring failed {counted(len(unscored), 'time')}, and those scores are missing"
        warn(f"{failed}. {advice}\n{_causes(unscored)}")


def _causes(failures: list[NamedFailure]) -> str:
    counts = Counter((name, failure.metric, failure.message) for name, failure in failures)
    lines = [
        f"  {name}{f', {metric}' if metric else ''}, {counted(count, 'split')}: {message}"
        for (name, metric, message), count in counts.most_common(_CAUSES_SHOWN)
    ]
    others = len(counts) - len(lines)
    return "\n".join(lines + ([f"  and {others:,} more"] if others else []))
