"""Defines a job, which is one strategy applied to part of a round, and its result."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from dcv.core.arrays import IntArray
from dcv.core.dataset import Dataset, Target
from dcv.core.outcome import Outcome
from dcv.core.splits import Splits
from dcv.fitting.warning_log import WarningRecord
from dcv.fitting.workload import Subset, WorkerState, Workload


@dataclass(frozen=True)
class Outputs:
    """Says what is wanted of each fit. The names are those of ``Outcome``."""

    responses: bool = False
    scores: bool = False
    train_scores: bool = False
    new: bool = False
    extracts: bool = False
    fitted: bool = False
    responses_optional: bool = False
    """If True, ``responses`` are wanted only for later use, so an error in them fails no fit."""


@dataclass(frozen=True, eq=False)
class RoundPart:
    """Holds some or all of the splits of a round, and what is wanted of their fits."""

    number: int
    splits: Splits
    outputs: Outputs
    target_order: IntArray | None = None
    """If given, sample ``i`` takes the target of sample ``target_order[i]``."""
    subset: Subset | None = None
    """If given, ``splits`` number the rows of this subset."""
    columns: IntArray | None = None
    """If given, the fits see only these columns of X."""
    stops_at_failure: bool = False
    """Whether the first failure ends the run, as with ``on_error="raise"``."""

    def target(self, data: Dataset) -> Target:
        return data.target if self.target_order is None else data.target.take(self.target_order)


class PlannerMessage:
    """Carries something other than an outcome from a strategy back to the planner."""


class Strategy(Hashable, Protocol):
    """Gets the outcomes of some models. It must be small, since it travels with every task."""

    @property
    def models(self) -> tuple[int, ...]:
        """The positions in the workload of the models that it covers."""

    @property
    def piece_size(self) -> int:
        """The number of splits that one ``run`` takes: 1 for a refit, many for a shortcut."""

    def run(self, state: WorkerState, job: "Job") -> Sequence[Outcome | PlannerMessage]: ...


@dataclass(frozen=True, eq=False)
class Job:
    """Pairs a strategy with the part of a round that it is to cover."""

    strategy: Strategy
    round: RoundPart
    runs_on_driver: bool = False
    """If True, an entry point wants these fits in its own process, unless a cluster was named."""
    seconds: float | None = None
    """The strategy's estimate of the job's time on one core, if it has one."""
    failed_on: str | None = None
    """The worker on which these fits have failed, if the job is to try them on another."""

    @property
    def splits(self) -> Splits:
        return self.round.splits

    @property
    def outputs(self) -> Outputs:
        return self.round.outputs

    @property
    def n_pieces(self) -> int:
        return -(-len(self.splits) // self.strategy.piece_size)

    def part(self, positions: IntArray | slice) -> "Job":
        """Return the job for the splits at these positions, with their share of the time."""
        part = replace(self.round, splits=self.splits.take(positions))
        seconds = self.seconds and self.seconds * len(part.splits) / len(self.splits)
        return Job(self.strategy, part, self.runs_on_driver, seconds, self.failed_on)

    def pieces(self) -> Iterator["Job"]:
        size = self.strategy.piece_size
        return (self.part(slice(at, at + size)) for at in range(0, len(self.splits), size))


@dataclass(frozen=True, eq=False)
class JobResult:
    """Holds a finished job, with its outcomes, messages and warnings."""

    job: Job
    outcomes: Sequence[Outcome]
    messages: Sequence[PlannerMessage] = ()
    warnings: Sequence[WarningRecord] = ()
    seconds: float = 0.0
    is_lost: bool = False
    """If True, the job crashed or overran, and gave neither outcomes nor messages.

    The planner then gives each of its models a ``Refit``, which finds the fit at fault. A ``Refit``
    is never lost: its crash comes back as a failed outcome.
    """


def needs_fitted_model(workload: Workload, model: int, outputs: Outputs) -> str | None:
    """Name an output that predictions on the test rows cannot give, or return None."""
    wanted = {
        "fitted models": outputs.fitted,
        "extract": outputs.extracts,
        "X_new": outputs.new,
        "train scores": outputs.train_scores,
        "a scorer that takes the model": outputs.scores
        and any(metric.needs_model for metric in workload.metrics_for(model)),
    }
    return next((what for what, is_wanted in wanted.items() if is_wanted), None)
