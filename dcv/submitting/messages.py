"""What the scheduler holds of a run: a ``Submission``, and a log of ``Update``s, both pickled."""

import pickle
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import cloudpickle
from dask.base import annotate, get_annotations
from sklearn import config_context

from dcv.core.notes import Note
from dcv.core.outcome import Failure
from dcv.core.unpickling import unpickle
from dcv.engine.journal import Entry, Journal
from dcv.evaluation.plan import Plan
from dcv.execution.settings import Settings
from dcv.execution.submitted.link import too_large
from dcv.fitting.warning_log import WarningLog, WarningRecord
from dcv.store.keys import ModelKeys

_PART_BYTES = 8_000_000


@dataclass(frozen=True, eq=False)
class Submission:
    """A plan, with what else its caller had set when it was submitted."""

    plan: Plan
    settings: Settings = field(default_factory=Settings.read)
    annotations: dict[str, Any] = field(default_factory=get_annotations)
    keys: dict[int, ModelKeys] = field(default_factory=dict)
    """The models' keys in the store. Their code may have been edited by the time it is filled."""

    @contextmanager
    def as_caller(self) -> Iterator[None]:
        """Put the caller's settings in force, for this thread only."""
        config = self.plan.workload.sklearn_config
        with self.settings.in_force(), annotate(**self.annotations), config_context(**config):
            yield

    def pickled(self, most_bytes: float) -> list[bytes]:
        """Return the pickle in parts. Data past the limit is refused before it is copied."""
        parts, size = [bytearray()], 0

        def write(content: Any) -> None:
            nonlocal size
            view = pickle.PickleBuffer(content).raw()
            if (size := size + view.nbytes) > most_bytes:
                raise _TooLarge
            for start in range(0, view.nbytes, _PART_BYTES):
                if len(parts[-1]) >= _PART_BYTES:
                    parts.append(bytearray())
                parts[-1] += view[start : start + _PART_BYTES]

        try:
            cloudpickle.dump(self, SimpleNamespace(write=write), protocol=5)
        except _TooLarge:
            raise too_large(size, most_bytes) from None
        except Exception as error:
            raise pickle.PicklingError(
                f"The models, the scorers and the data must be pickled to reach the cluster: "
                f"{error}. Create locks, files and connections inside fit."
            ) from error
        return [bytes(parts.pop(0)) for _ in range(len(parts))]


class _TooLarge(Exception):
    """Ends the pickling of a submission."""


@dataclass(frozen=True, eq=False)
class Update:
    """What a coordinator has learnt since its last report."""

    entries: list[Entry]
    notes: dict[int, Note] = field(default_factory=dict)
    warnings: list[WarningRecord] = field(default_factory=list)
    error: Failure | None = None
    """What ended the run, if it failed."""


class History:
    """The sum of a run's updates."""

    def __init__(self) -> None:
        self.n_updates = self.n_done = self.n_failed = 0
        self.entries: list[Entry] = []
        self.notes: dict[int, Note] = {}
        self.warnings = WarningLog()
        self.error: Failure | None = None

    def read(self, log: Iterable[bytes]) -> None:
        for content in log:
            update: Update = unpickle(content)
            self.n_updates += 1
            self.count(update.entries)
            self.entries += update.entries
            self.notes |= update.notes
            self.warnings.add(update.warnings)
            self.error = update.error

    def count(self, entries: Iterable[Entry]) -> None:
        """Add to the numbers of fits that succeeded and that failed, as a store counts them."""
        for _, saved in entries:
            self.n_done += len(saved.outcome.splits)
            self.n_failed += saved.outcome.n_settled - len(saved.outcome.splits)

    def journal(self) -> Journal:
        return Journal(self.entries, dict(self.notes))

    def counts(self, n_settled: int, n_fits: int) -> dict[str, int]:
        """Return the figures that the scheduler shows of the run."""
        return {"done": self.n_done, "failed": self.n_failed, "settled": n_settled, "fits": n_fits}


def software() -> str:
    """Name the versions that a process must share with the caller to read these pickles."""
    return "dcv {} on Python {}.{}".format(import_module("dcv").__version__, *sys.version_info)
