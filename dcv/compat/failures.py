"""Failures as scikit-learn reports them: its categories, and the phrases that filters match."""

from collections import Counter
from collections.abc import Iterable, Sequence

from sklearn.exceptions import FitFailedWarning

from dcv.core.errors import warn
from dcv.core.failure import Failure
from dcv.results.record import Record
from dcv.scoring.replay import NOT_A_NUMBER

ErrorScore = float | str

_CAUSES_SHOWN = 5
_REMEDY = "Pass error_score='raise' to stop at the first failure."


def report_failures(records: Sequence[Record], error_score: ErrorScore) -> None:
    """Warn once of failed fits and once of failed scores. Raise if no fit succeeded."""
    failures = [f for record in records for f in sorted(record.failures, key=lambda f: f.split)]
    unfitted = [failure for failure in failures if failure.in_fit]
    n_fits = sum(len(record.splits) for record in records)
    if len(unfitted) == n_fits:
        raise ValueError(
            f"\nAll the {n_fits} fits failed. Either the data does not suit it, or your model is "
            f"misconfigured. {_REMEDY}\n{_causes(unfitted, 'fits')}"
        )
    if unfitted:
        warn(
            f"\n{len(unfitted)} fits failed out of a total of {n_fits}.\nThe score on these "
            f"train-test partitions for these parameters will be set to {error_score}. {_REMEDY}\n"
            + _causes(unfitted, "fits"),
            FitFailedWarning,
        )
    report_unscored([failure for failure in failures if not failure.in_fit], error_score)


def report_unscored(failures: Sequence[Failure], error_score: ErrorScore) -> None:
    for failure in failures:
        if NOT_A_NUMBER in failure.message:  # a faulty scorer, which no error_score covers
            raise failure.exception()
    if failures:
        warn(
            "Scoring failed. The score on this train-test partition for these parameters will be "
            f"set to {error_score}. Details: \n{_causes(failures, 'scores')}"
        )


def _causes(failures: Iterable[Failure], what: str) -> str:
    counts = Counter(failure.traceback or failure.message for failure in failures)
    shown = [
        f"\n{count} {what} failed with the following error:\n{cause}"
        for cause, count in counts.most_common(_CAUSES_SHOWN)
    ]
    others = len(counts) - len(shown)
    return "".join(shown) + (f"\nand there are {others:,} other causes" if others else "")
