"""Warns, as the first fitted models arrive, if keeping them all would exhaust the memory."""

import cloudpickle
from dask.utils import format_bytes

from dcv.core.errors import warn
from dcv.core.outcome import Outcome
from dcv.engine.run import Round
from dcv.execution.processes import available_memory

_NEGLIGIBLE_BYTES = 2**26


class MemoryForecast:
    """Takes the size of each model's first fit for that of its others."""

    def __init__(self, round: Round) -> None:
        self._round, self._has_warned = round, False
        self._sizes: dict[int, int] = {}

    def observe(self, outcome: Outcome) -> None:
        if self._has_warned or not outcome.fitted or outcome.model in self._sizes:
            return
        self._sizes[outcome.model] = _size_of(outcome.fitted[0])
        n_splits, records = len(self._round.splits), self._round.records
        needed = sum(size * (n_splits - len(records[m].fitted)) for m, size in self._sizes.items())
        if needed > _NEGLIGIBLE_BYTES and needed > (available := available_memory()):
            self._has_warned = True
            warn(
                f"keep_models=True will need about {format_bytes(needed)} more for the fitted "
                f"models, and {format_bytes(max(available, 0))} of memory is available. Stop the "
                "run, and use fewer splits or models, or leave keep_models out."
            )


class _Counter:
    n_bytes = 0

    def write(self, data: bytes) -> None:
        self.n_bytes += memoryview(data).nbytes


def _size_of(fitted: object) -> int:
    """Return the size of a model's pickle, without holding the pickle."""
    try:
        cloudpickle.dump(fitted, counter := _Counter(), protocol=5)
    except Exception:  # a model that was fitted in this process need not pickle
        return 0
    return counter.n_bytes
