"""What the driver asks of another process, and the answers that it can get."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dcv.core.outcome import Failure
from dcv.fitting.batch import Batch


@dataclass(frozen=True, eq=False)
class BatchRequest:
    """A request gives a batch, and says how carefully to run it."""

    batch: Batch
    is_isolated: bool = False
    """If true, it runs in a child process, piece by piece, so that a fault has one culprit."""
    timeout: float | None = None
    n_losses: int = 0
    """It has been lost this often, with no telling whose fault that was."""


@dataclass(frozen=True)
class IsolatedReply:
    """This has a pickled reply for each piece that finished, and the failure of the next."""

    replies: Sequence[bytes]
    failure: Failure | None = None
    is_certain: bool = True
    """This is false if the process ended by a signal that someone else may have sent."""


@dataclass(frozen=True)
class LostBatch:
    """The batch gave nothing, and any of its fits or none may be to blame."""

    cause: str


@dataclass(frozen=True)
class VersionWarnings:
    """The batch was not begun, so that the caller is warned now and not after a long fit."""

    warnings: Mapping[str, str]
    """The keys name a package and its version, so that many workers give one warning."""


# A string says why that process can run no batch at all; it needs no dcv to be made or read.
Answer = IsolatedReply | LostBatch | VersionWarnings | str
