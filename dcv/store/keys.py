"""Compute the fingerprints under which a run's outcomes are saved and looked up.

A model's key covers all that decides its fits: the data, the estimator, its fit parameters, the
seed if it needs one, and the versions and settings. Splits and outputs are not part of it. They are
matched afterwards (restore.py), so that more splits or a new metric can reuse the old fits.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone

from dcv.core.dataset import Dataset
from dcv.core.model import Params
from dcv.core.options import ShortcutLevel
from dcv.core.rows import dense
from dcv.core.splits import Splits
from dcv.fitting.cloning import SeededCloner
from dcv.fitting.job import RoundPart
from dcv.fitting.workload import Workload
from dcv.scoring.metric import Metric
from dcv.store.backtest_keys import BacktestTags, per_row_inputs
from dcv.store.code_hash import core_versions
from dcv.store.fingerprint import Fingerprinter, NoFingerprint, fingerprint_or_none

_DISPLAY_SETTINGS = ("display", "print_changed_only")


@dataclass(frozen=True)
class Digest:
    """A fingerprint, or the reason why there is none."""

    value: str | None
    no_key_reason: str = ""
    has_own_code: bool = False
    """Whether it covers code of the user's, which may read more than a fingerprint can see."""


@dataclass(frozen=True, eq=False)
class ModelKeys:
    """The fingerprint of a model's fits, and of each output that may be asked of them."""

    fit: Digest
    metrics: Sequence[tuple[Metric, Digest]]
    new: Digest
    extract: Digest

    @property
    def has_own_code(self) -> bool:
        digests = self.fit, self.extract, *(digest for _, digest in self.metrics)
        return any(digest.has_own_code for digest in digests)

    def in_round(self, variant: str) -> str | None:
        """Return the key of the model's outcomes in a round, given the round's ``variant_of``."""
        return self.fit.value and Fingerprinter()(self.fit.value, variant)


class RunKeys:
    """Fingerprints the data once, and each model when it is first asked for."""

    def __init__(
        self, workload: Workload, level: ShortcutLevel, fingerprint: Fingerprinter
    ) -> None:
        self._workload, self._level, self._fingerprint = workload, level, fingerprint
        self.known: dict[int, ModelKeys] = {}
        self._backtest_tags = BacktestTags(workload.data)

    def of(self, model: int) -> ModelKeys:
        """Return a model's keys. They depend neither on its name nor on its position."""
        if model not in self.known:
            self.known[model] = self._keys(model)
        return self.known[model]

    def rows(self, model: int, splits: Splits, data: Dataset) -> dict[int, str] | None:
        """Return each split's tag by its number (backtest_keys.py); None if not a backtest."""
        if not (self._workload.is_backtest and self.of(model).fit.value):
            return None
        # A nested search's rounds see only some of the rows.
        if self._backtest_tags.data is not data:
            self._backtest_tags = BacktestTags(data)
        tags = self._backtest_tags.tags(self._workload.models[model], splits)
        return dict(zip(splits.numbers.tolist(), tags, strict=True))

    def _keys(self, index: int) -> ModelKeys:
        workload, digest = self._workload, self._digest
        model = workload.models[index]
        seed = workload.seed if SeededCloner(model.estimator).unseeded else None
        params = sorted(model.params.per_row), sorted(model.params.fixed.items())
        parts: tuple[Any, ...]
        parts = _cloned(model.estimator), params, seed, workload.around_fit, self._settings
        parts = parts if model.columns is None else (*parts, model.columns)
        parts = (*parts, "constant", model.constant_columns) if model.constant_columns else parts
        fit = digest("the model", *parts, per_row_inputs(model, workload.data), within=self._data)
        if fit.value and workload.is_backtest:  # ``rows`` stands for the data instead
            fit = digest("the model", *parts, workload.data.target.classes)
        metrics = [(m, self._metric(m)) for m in workload.metrics_for(index) if not m.is_pooled]
        new = digest("X_new", workload.data.X_new, sorted(model.methods))
        return ModelKeys(fit, metrics, new, digest("extract", workload.extract))

    def _metric(self, metric: Metric) -> Digest:
        parts = metric.name, metric.standard or metric.scorer, _sorted(metric.params)
        # Weights belong to rows by position, which a backtest's own key does not fix.
        data = self._data.value if metric.params.per_row else None
        return self._digest(f"the scorer {metric.name!r}", *parts, data)

    @cached_property
    def _data(self) -> Digest:
        data = self._workload.data
        return self._digest("the data", data.X, data.y, data.time and data.time.sort_keys)

    @cached_property
    def _settings(self) -> Any:
        task, settings = self._workload.data.target.task, self._workload.sklearn_config
        config = {name: value for name, value in settings.items() if name not in _DISPLAY_SETTINGS}
        # dcv's version is among them, since a release may fit the same call differently.
        return task, core_versions(), sorted(config.items()), self._level

    def _digest(self, what: str, *values: Any, within: Digest | None = None) -> Digest:
        """Fingerprint the values together with ``within``. ``what`` names them in the reason."""
        if within and not within.value:
            return within
        try:
            value = self._fingerprint(within and within.value, *values)
        except NoFingerprint as error:
            return Digest(None, f"{what} has no fingerprint ({error})")
        return Digest(value, has_own_code=self._fingerprint.has_own_code)


def target_key(y: Any) -> str | None:
    """Fingerprint y. Unseeded runs on the same y share their splits and their seed."""
    return fingerprint_or_none(None if y is None else dense(y))


def variant_of(round: RoundPart, y: Any) -> str:
    """Fingerprint what else changes a round's fits: a permuted y, or fewer rows or columns."""
    order = round.target_order
    # A permutation brings values of y into a split from outside it.
    permuted = None if order is None else (np.asarray(order, np.int64), target_key(y))
    limit = round.splits.train_limit
    subset = round.subset
    within = () if subset is None else (subset.rows.astype(np.int64), subset.level)
    columns = () if round.columns is None else (round.columns.astype(np.int64),)
    return Fingerprinter()(permuted, None if limit is None else int(limit), *within, *columns)


def _cloned(estimator: Any) -> Any:
    """Return a clone, which lacks whatever an earlier fit left on the caller's estimator."""
    try:
        return clone(estimator)
    except Exception:  # every fit will fail and say why
        return estimator


def _sorted(params: Params) -> Any:
    return sorted(params.per_row.items()), sorted(params.fixed.items())
