"""The fingerprints under which a run's outcomes are kept and looked up."""

import hashlib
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
from dcv.store.fingerprint import Fingerprinter, NoFingerprint

_DISPLAY_SETTINGS = ("display", "print_changed_only")


@dataclass(frozen=True)
class Digest:
    """A fingerprint, or why there is none."""

    digest: str | None
    obstacle: str = ""


@dataclass(frozen=True, eq=False)
class ModelKeys:
    """``fit`` stands for the model's fits, and the others for what is asked of them."""

    fit: Digest
    metrics: Sequence[tuple[Metric, Digest]]
    new: Digest
    extract: Digest

    def in_round(self, variant: str) -> str | None:
        digest = self.fit.digest
        return digest and hashlib.sha256(f"{digest} {variant}".encode()).hexdigest()


class RunKeys:
    """Fingerprints the data once, and each model when it is first asked for."""

    def __init__(
        self, workload: Workload, level: ShortcutLevel, fingerprint: Fingerprinter
    ) -> None:
        self._workload, self._level, self._fingerprint = workload, level, fingerprint
        self._known: dict[int, ModelKeys] = {}

    def of(self, model: int) -> ModelKeys:
        """A model's name and its place among the others do not count."""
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
        if within and not within.digest:
            return within
        try:
            return Digest(self._fingerprint(within and within.digest, *values))
        except NoFingerprint as error:
            return Digest(None, f"{what} has no fingerprint ({error})")


def target_key(y: Any) -> str | None:
    """What runs have in common whose splits and seed can be the same."""
    try:
        return Fingerprinter()(None if y is None else dense(y))
    except NoFingerprint:
        return None


def variant_of(round: RoundPart) -> str:
    """What sets a round's fits apart, other than the rows of its splits."""
    order = round.target_order
    order = None if order is None else np.asarray(order, np.int64)
    limit = round.splits.train_limit
    return Fingerprinter()(order, None if limit is None else int(limit))


def _cloned(estimator: Any) -> Any:
    """A clone, which has lost whatever an earlier fit left on the caller's estimator."""
    try:
        return clone(estimator)
    except Exception:  # every fit will fail and say why
        return estimator


def _sorted(params: Params) -> Any:
    return sorted(params.per_row.items()), sorted(params.fixed.items())
