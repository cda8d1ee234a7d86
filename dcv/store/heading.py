"""What a store knows of a run before its first outcome."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dcv.core.arrays import FloatArray
from dcv.core.rows import dense, index_of
from dcv.core.splits import Splits
from dcv.fitting.workload import Workload
from dcv.scoring.metric import Metric
from dcv.store.database import Database
from dcv.store.documents import Document, put_splits
from dcv.store.fingerprint import Fingerprinter, NoFingerprint
from dcv.store.keys import target_key
from dcv.store.libraries import core_versions


@dataclass(frozen=True, eq=False)
class Label:
    """What only the caller can say of a run."""

    name: str | None = None
    settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    pilot_of: int | None = None
    """If the run's splits are a sample: of how many."""
    is_aside: bool = False
    """Whether the run is only a step of another call, so that ``load`` should pass it over."""


@dataclass(frozen=True, eq=False)
class Heading:
    workload: Workload
    level: str
    label: Label
    n_splits: int
    splits: Splits | None
    """Those of the run's ``Result``, if it has one."""

    def insert(self, database: Database, started: str) -> int:
        """Add the run and its models, and return its number."""
        data, splits = self.workload.data, self.splits
        run: int = database.insert(
            "runs",
            name=self.label.name,
            started=started,
            n_samples=data.n_samples,
            n_splits=self.n_splits,
            pilot_of=self.label.pilot_of,
            target=target_key(data.y),
            setup=database.put(self._setup()),
            samples=None if splits is None else database.put(self._samples()),
            splits=None if splits is None else put_splits(database, splits),
        )
        for position, model in enumerate(self.workload.models):
            database.insert("models", run=run, position=position, name=model.name, note="")
        return run

    def _setup(self) -> Document:
        workload = self.workload
        by_model = [workload.metrics_for(model) for model in range(len(workload.models))]
        return {
            "versions": core_versions(),
            "seed": workload.seed,
            "shortcuts": self.level,
            "metrics": [self._metric(forms) for forms in zip(*by_model, strict=True)],
            "settings": {name: dict(values) for name, values in self.label.settings.items()},
        }

    def _metric(self, forms: Sequence[Metric]) -> Document:
        """``forms`` are one metric as each model takes it, since each has its own ``score``."""
        first, weights = forms[0], self._weights()
        own_weights = first.params.per_row.get("sample_weight")
        is_standard = (
            len({form.standard for form in forms}) == 1
            and not first.params.fixed
            and first.params.per_row.keys() <= {"sample_weight"}
            and np.array_equal(own_weights, weights)  # type: ignore[arg-type]
        )
        return {
            "name": first.name,
            "standard": first.standard if is_standard else None,
            "methods": list(first.methods),
            "fingerprint": _fingerprint_of(forms),
        }

    def _weights(self) -> FloatArray | None:
        weights = self.workload.metrics[0].params.per_row.get("sample_weight")
        return None if weights is None else np.asarray(weights, np.float64)

    def _samples(self) -> Document:
        data = self.workload.data
        return {
            "task": data.target.task,
            "y": _portable(data.y),
            "groups": None if data.groups is None else dense(data.groups),
            "score_weights": self._weights(),
            "index": data.index,
            "new_index": index_of(data.X_new),
        }


def _fingerprint_of(forms: Sequence[Metric]) -> str | None:
    scorers = {id(form.scorer): form.scorer for form in forms}
    try:
        return Fingerprinter()(*scorers.values(), forms[0].params)
    except NoFingerprint:
        return None


def _portable(y: Any) -> Any:
    is_kept = y is None or isinstance(y, pd.DataFrame | pd.Series) or sparse.issparse(y)
    return y if is_kept else dense(y)
