"""Each model's score within each site, subject or other label."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from dcv.core.arrays import offsets_of
from dcv.results.contents import ResultContents
from dcv.results.inference import layout
from dcv.results.inference.bootstrap import shown_progress
from dcv.results.inference.caveats import caveats, caveats_of
from dcv.results.inference.intervals import Estimate, check_level
from dcv.results.inference.methods import Pooled, pooled_method
from dcv.results.inference.pool import Pool
from dcv.results.labels import coded
from dcv.results.scores import check_replayable
from dcv.scoring.formulas import is_undefined_on_one_row
from dcv.scoring.metric import Metric


def breakdown_table(
    contents: ResultContents, labels: Any, metric: Metric, level: float
) -> pd.DataFrame:
    check_level(level)
    check_replayable(metric)
    codes, distinct = coded(contents, labels)
    layout.warn_of_pooled_ranks(contents, metric)
    pool = Pool.of(contents)
    order = np.argsort(codes[pool.samples], kind="stable")
    tested, sizes = np.unique(codes[pool.samples], return_counts=True)
    parts = np.split(order, offsets_of(sizes)[1:])[:-1]
    by_label = []
    with (
        shown_progress(contents, len(contents.records) * len(parts)) as progress,
        warnings.catch_warnings(action="ignore"),  # what is undefined is noted in its row
    ):
        for part in parts:
            method = pooled_method(pool.part(part), metric, progress)
            notes = _caveats(method, pool)
            by_label.append([_row(method, model, level, notes) for model in contents.records])
    rows = [row for of_model in zip(*by_label, strict=True) for row in of_model]
    index = pd.MultiIndex.from_product([pd.Index(contents.records, name="model"), distinct[tested]])
    return pd.DataFrame(rows, index, ["score", "low", "high", "method", "samples", "note"])


def _caveats(method: Pooled, whole: Pool) -> list[str]:
    if method.pool.unit_name == whole.unit_name:
        return caveats(method)
    within = f"All in one {whole.unit_name}, whose rows the interval takes as independent."
    return [within, *caveats(method)]


def _row(method: Pooled, model: str, level: float, notes: list[str]) -> tuple[Any, ...]:
    answered = method.pool.answered(model, method.metric)
    found = method.interval(model, level) if _is_defined(method) else Estimate(method=method.name)
    if not answered.all():
        found = found.noting(f"No prediction for {np.sum(~answered):,} of {len(answered):,} rows.")
    if answered.any() and np.isnan(found.value):
        found = found.noting(f"{method.metric.name} cannot be computed on these rows.")
    samples = len(np.unique(method.pool.samples[answered]))
    note = " ".join([*found.notes, *caveats_of(method, model), *notes])
    return found.value, found.low, found.high, found.method, samples, note


def _is_defined(method: Pooled) -> bool:
    """Where y is constant, scikit-learn makes up an R² of 0 or 1."""
    if not is_undefined_on_one_row(method.metric.standard):
        return True
    truth = method.contents.target.values[method.pool.samples]
    return bool(np.any(truth != truth[0]))
