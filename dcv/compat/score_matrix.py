"""Arranges a run's scores and times as matrices, and reports failures in scikit-learn's words."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.exceptions import FitFailedWarning

from dcv.compat.overall import OverallScore
from dcv.compat.scorers import Scorers
from dcv.core.arrays import FloatArray
from dcv.core.dataset import Target
from dcv.core.errors import warn
from dcv.core.outcome import Failure
from dcv.engine.record import Record
from dcv.fitting.warning_log import catching
from dcv.scoring.metric import Metric
from dcv.scoring.predictions import NotANumberError

ErrorScore = float | str

_CAUSES_SHOWN = 5
_REMEDY = "Pass error_score='raise' to stop at the first failure."


def _report_failures(records: Sequence[Record], error_score: ErrorScore) -> None:
    """Warn once of failed fits and once of failed scores. Raise if no fit succeeded."""
    failures = [f for record in records for f in sorted(record.failures, key=lambda f: f.split)]
    unfitted = [failure for failure in failures if failure.in_fit]
    n_fits = sum(record.n_run for record in records)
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
    _report_failed_scores([failure for failure in failures if not failure.in_fit], error_score)


def _report_failed_scores(failures: Sequence[Failure], error_score: ErrorScore) -> None:
    """Warn of scorers that raised. One that returned no number is an error, as in scikit-learn."""
    for failure in failures:
        if isinstance(error := failure.exception(), NotANumberError):
            raise error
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


@dataclass(frozen=True, eq=False)
class ScoreMatrix:
    """Gives arrays of shape (n_records, n_splits), with ``error_score`` for what failed."""

    records: Sequence[Record]
    names: Sequence[str]
    error_score: ErrorScore

    @classmethod
    def of(cls, records: Sequence[Record], scorers: Scorers, error_score: ErrorScore) -> Self:
        """Report the failures, and name the scores: by metric, or by key of a scorer's dict."""
        _report_failures(records, error_score)
        names = [metric.name for metric in scorers.metrics]
        found = list(dict.fromkeys(name for record in records for name in record.scores))
        if not scorers.are_several:
            return cls(records, found or names, error_score)
        check_no_dict(found, names)
        return cls(records, names, error_score)

    @property
    def fit_seconds(self) -> FloatArray:
        return np.array([_nan_if_dropped(record, record.fit_seconds) for record in self.records])

    @property
    def score_seconds(self) -> FloatArray:
        return np.array([_nan_if_dropped(record, record.score_seconds) for record in self.records])

    def test(self, name: str = "score") -> FloatArray:
        return np.array([self._row(record, record.scores, name) for record in self.records])

    def train(self, name: str = "score") -> FloatArray:
        return np.array([self._row(record, record.train_scores, name) for record in self.records])

    def pooled(self, overall: OverallScore, target: Target) -> FloatArray:
        """Return the pooled scores, shape (n_records,). A record that lacks a split has failed."""
        scores, failures = np.empty(len(self.records)), []
        for at, record in enumerate(self.records):
            if not record.done.all():
                scores[at] = np.nan if record.is_dropped else self.error_score
                continue
            try:
                scores[at] = overall.score(record, target)
            except Exception as error:
                if self.error_score == "raise":
                    raise
                scores[at] = self.error_score
                failures.append(Failure.of(error, 0, metric=overall.metric.name))
        _report_failed_scores(failures, self.error_score)
        return scores

    def test_from_predictions(self, metric: Metric, target: Target) -> FloatArray:
        """Score each split by a pooled metric. These pick no winner, so they give no warnings."""
        rows = self.test(metric.name)
        with catching():
            for row, record in zip(rows, self.records, strict=True):
                if record.done.any():
                    row[record.done] = record.predictions(target).score(metric).values
        return rows

    def _row(self, record: Record, scores: Mapping[str, FloatArray], name: str) -> FloatArray:
        row = np.array(scores[name]) if name in scores else np.full(len(record.splits), np.nan)
        for failure in record.failures:
            affects_score = failure.metric == name or failure.metric not in self.names
            # A scorer may have failed on only one of the training and the test rows.
            if affects_score and np.isnan(row[failure.split]):
                row[failure.split] = self.error_score
        return row


def _nan_if_dropped(record: Record, values: FloatArray) -> FloatArray:
    """Put NaN for the splits that a model missed because a race dropped it."""
    return np.where(record.done, values, np.nan) if record.is_dropped else values


def check_no_dict(found: Sequence[str], expected: Sequence[str] = ("score",)) -> None:
    """Raise if there are scores by unexpected names, which means that a scorer returned a dict."""
    if keys := [name for name in found if name not in expected]:
        raise NotANumberError(
            f"scoring must return a number, got a dict with the keys {keys} instead. Only "
            "cross_validate and the searches take such a scorer, and only as their one scorer."
        )
