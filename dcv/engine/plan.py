"""What a run is to compute."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from dcv.fitting.job import RoundPart
from dcv.fitting.workload import Workload
from dcv.store.writer import RunLabel


@dataclass(frozen=True, eq=False)
class Plan:
    """Every model of the workload on every split of every round. ``rounds`` may be lazy."""

    workload: Workload
    rounds: Iterable[RoundPart]
    n_splits: int
    """Over all the rounds, for the progress bar."""
    label: RunLabel = field(default_factory=RunLabel)

    @classmethod
    def of(cls, workload: Workload, *rounds: RoundPart) -> Self:
        return cls(workload, rounds, sum(len(round.splits) for round in rounds))

    @property
    def n_fits(self) -> int:
        return self.n_splits * len(self.workload.models)
