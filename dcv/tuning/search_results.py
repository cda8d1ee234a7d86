"""Builds a search's ``cv_results_``, a dict of columns of shape (n_candidates,)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.stats import rankdata

from dcv.compat.cv_setup import Candidate, CVSetup
from dcv.compat.overall import OverallScore
from dcv.compat.score_matrix import ScoreMatrix
from dcv.core.arrays import Array, FloatArray
from dcv.core.dataset import Target
from dcv.core.errors import warn
from dcv.engine.record import Record


def search_results(
    matrix: ScoreMatrix, setup: CVSetup, second: Sequence[Record], with_train: bool
) -> dict[str, Any]:
    """Return ``cv_results_``. ``second`` holds the records on ``setup.second_splits``, if any."""
    candidates = setup.candidates
    results = _times("fit_time", matrix.fit_seconds) | _times("score_time", matrix.score_seconds)
    dropped_after = np.array([record.dropped_after for record in matrix.records], float)
    finished = np.isnan(dropped_after)
    for name in dict.fromkeys(name for settings in candidates for name in settings):
        results[f"param_{name}"] = _param_column(name, candidates)
    results["params"] = candidates
    for name in matrix.names:
        overall = setup.overall.get(name)  # None for a key of a scorer's dict
        is_second = overall and overall.splits.is_rebalanced != setup.splits.is_rebalanced
        own = replace(matrix, records=second) if is_second else matrix
        results |= _test_scores(own, name, overall, setup.workload.data.target)
        _warn_unless_finite("test", results[f"mean_test_{name}"][finished])
        results[f"rank_test_{name}"] = _ranks(results[f"mean_test_{name}"], own.records)
        if with_train:
            results |= _by_split(f"train_{name}", own.train(name))
            _warn_unless_finite("train", results[f"mean_train_{name}"][finished])
    if matrix.records[0].race:
        results["dropped_after"] = dropped_after
    return results


def _test_scores(
    matrix: ScoreMatrix, name: str, overall: OverallScore | None, target: Target
) -> dict[str, Any]:
    """Return the columns of one metric's test scores, all but the ranks."""
    key = f"test_{name}"
    if overall is None:
        return _by_split(key, matrix.test(name))
    if not overall.metric.is_pooled:
        scores = matrix.test(name)
        return _by_split(key, scores) | _mean_and_std(key, scores[:, overall.averaged])
    pooled = {f"mean_{key}": matrix.pooled(overall, target)}
    if overall.is_auto_pooled:  # the caller may expect all of scikit-learn's columns
        return _by_split(key, matrix.test_from_predictions(overall.metric, target)) | pooled
    return pooled | {f"std_{key}": np.full(len(matrix.records), np.nan)}


def _times(key: str, seconds: FloatArray) -> dict[str, Any]:
    """Summarise the times, without the NaN of splits that a candidate dropped in a race missed."""
    known = np.ma.masked_invalid(seconds)
    return {name: values.filled(0.0) for name, values in _mean_and_std(key, known).items()}


def _mean_and_std(key: str, values: FloatArray) -> dict[str, Any]:
    with np.errstate(invalid="ignore"):
        return {f"mean_{key}": values.mean(axis=1), f"std_{key}": values.std(axis=1)}


def _by_split(key: str, scores: FloatArray) -> dict[str, Any]:
    columns = {f"split{split}_{key}": column for split, column in enumerate(scores.T)}
    return columns | _mean_and_std(key, scores)


def _warn_unless_finite(rows: str, means: FloatArray) -> None:
    if not np.isfinite(means).all():
        warn(f"One or more of the {rows} scores are non-finite: {means}")


def _ranks(means: FloatArray, records: Sequence[Record]) -> Array:
    """Rank the candidates from 1. Equal scores share a rank, and NaN comes after every number."""
    known = ~np.isnan(means)
    # Between the two come those that a race dropped, by how long they ran and then by their score.
    dropped = [at for at, r in enumerate(records) if r.is_dropped and not r.failures]
    dropped.sort(key=lambda at: records[at].race[-1], reverse=True)
    ranks = np.full(len(means), known.sum() + len(dropped) + 1, np.int32)
    ranks[dropped] = known.sum() + 1 + np.arange(len(dropped))
    ranks[known] = rankdata(-means[known], method="min")
    return ranks


def _param_column(name: str, candidates: Sequence[Candidate]) -> Any:
    """Return a parameter's values, masked where a candidate does not set it."""
    given = {at: settings[name] for at, settings in enumerate(candidates) if name in settings}
    are_numbers = all(
        isinstance(value, int | float | np.number | np.bool_) for value in given.values()
    )
    dtype = np.array(list(given.values())).dtype if are_numbers else object
    column = np.ma.masked_array(np.zeros(len(candidates), dtype), mask=True)
    for at, value in given.items():
        column[at] = value
    return column
