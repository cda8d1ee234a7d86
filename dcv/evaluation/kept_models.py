"""Warns, as the first fitted models arrive, if keeping them all would exhaust the memory."""

import cloudpickle
from dask.utils import format_bytes

from dcv.core.errors import warn
from dcv.core.forecast import Forecast
from dcv.core.outcome import Outcome
from dcv.engine.run import Round
from dcv.execution.processes import available_memory

_NEGLIGIBLE_BYTES = 2**26


class MemoryWatch:
    """Measures the first fitted copy of each model, and forecasts the size of the others."""

    def __init__(self, round: Round) -> None:
        self._round, self._has_warned = round, False
        self._bytes = Forecast()

    def observe(self, outcome: Outcome) -> None:
        if self._has_warned or not outcome.fitted or self._bytes.has_measured(outcome.model):
            return
        self._bytes.add(outcome.model, _size_of(outcome.fitted[0]))
        n_to_come = [len(record.splits) - len(record.fitted) for record in self._round.records]
        needed = int(sum(self._bytes.cost(m, n, default=0) for m, n in enumerate(n_to_come)))
        if needed > _NEGLIGIBLE_BYTES and needed > (available := available_memory()):
            self._has_warned = True
            warn(
                f"keep_models=True will need about {format_bytes(needed)} more for the fitted "
                f"models, and {format_bytes(max(available, 0))} of memory is available. Stop the "
                "run, and use fewer splits or models, or leave keep_models out."
            )


class _ByteCounter:
    """A file that only counts what is written to it."""

    n_bytes = 0

    def write(self, data: bytes) -> None:
        self.n_bytes += memoryview(data).nbytes


def _size_of(fitted: object) -> int:
    """Return the size of a model's pickle, without holding the pickle."""
    try:
        cloudpickle.dump(fitted, counter := _ByteCounter(), protocol=5)
    except Exception:  # a model that was fitted in this process need not pickle
        return 0
    return counter.n_bytes
