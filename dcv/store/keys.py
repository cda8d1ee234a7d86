"""Computes the fingerprints under which a run's outcomes are saved and looked up."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone

from dcv.core.model import Params
from dcv.core.options import ShortcutLevel
from dcv.core.rows import dense
from dcv.fitting.cloning import SeededCloner
from dcv.fitting.job import RoundPart
from dcv.fitting.workload import Workload
from dcv.scoring.metric import Metric
from dcv.store.code_hash import core_versions
from dcv.store.fingerprint import Fingerprinter, NoFingerprint, fingerprint_or_none

_DISPLAY_SETTINGS = ("display", "print_changed_only")


@dataclass(frozen=True)
class Digest:
    """Holds a fingerprint, or the reason why there is none."""

    value: str | None
    obstacle: str = ""


@dataclass(frozen=True, eq=False)
class ModelKeys:
    """Holds the fingerprint of a model's fits, and of each output that may be asked of them."""

    fit: Digest
    metrics: Sequence[tuple[Metric, Digest]]
    new: Digest
    extract: Digest

    def in_round(self, variant: str) -> str | None:
        """Return the key of the model's outcomes in a round, given the round's ``variant_of``."""
        return self.fit.value and Fingerprinter()(self.fit.value, variant)


class RunKeys:
    """Fingerprints the data once, and each model when it is first asked for."""

    def __init__(
        self, workload: Workload, level: ShortcutLevel, fingerprint: Fingerprinter
    ) -> None:
        self._workload, self._level, self._fingerprint = workload, level, fingerprint
        self._known: dict[int, ModelKeys] = {}

    def of(self, model: int) -> ModelKeys:
        """Return a model's keys. They depend neither on its name nor on its position."""
        if model not in self._known:
            self._known[model] = self._keys(model)
        return self._known[model]

    def _keys(self, index: int) -> ModelKeys:
        workload, of = self._workload, self._digest
        model = workload.models[index]
        seed = workload.seed if SeededCloner(model.estimator).unseeded else None
        parts = _cloned(model.estimator), _sorted(model.params), seed, workload.around_fit
        fit = of("the model", *parts, within=self._data)
        metrics = [
            (m, of(f"the scorer {m.name!r}", m.name, m.standard or m.scorer, _sorted(m.params)))
            for m in workload.metrics_for(index)
            if not m.is_pooled
        ]
        new = of("X_new", workload.data.X_new, sorted(model.methods))
        return ModelKeys(fit, metrics, new, of("extract", workload.extract))

    @cached_property
    def _data(self) -> Digest:
        data, settings = self._workload.data, self._workload.sklearn_config
        config = {name: value for name, value in settings.items() if name not in _DISPLAY_SETTINGS}
        setting = core_versions(), sorted(config.items()), self._level
        return self._digest("the data", data.X, data.y, data.target.task, setting)

    def _digest(self, what: str, *values: Any, within: Digest | None = None) -> Digest:
        if within and not within.value:
            return within
        try:
            return Digest(self._fingerprint(within and within.value, *values))
        except NoFingerprint as error:
            return Digest(None, f"{what} has no fingerprint ({error})")


def target_key(y: Any) -> str | None:
    """Fingerprint y. Unseeded runs on the same y share their splits and their seed."""
    return fingerprint_or_none(None if y is None else dense(y))


def variant_of(round: RoundPart) -> str:
    """Fingerprint what else changes a round's fits: a permuted y, or a shortened training set."""
    order = round.target_order
    order = None if order is None else np.asarray(order, np.int64)
    limit = round.splits.train_limit
    return Fingerprinter()(order, None if limit is None else int(limit))


def _cloned(estimator: Any) -> Any:
    """Return a clone, which lacks whatever an earlier fit left on the caller's estimator."""
    try:
        return clone(estimator)
    except Exception:  # every fit will fail and say why
        return estimator


def _sorted(params: Params) -> Any:
    return sorted(params.per_row.items()), sorted(params.fixed.items())
