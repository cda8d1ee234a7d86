"""What the driver asks of another process, and the answers that it can get."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dcv.core.outcome import Failure
from dcv.fitting.batch import Batch


@dataclass(frozen=True, eq=False)
class BatchRequest:
    """A batch, and how to run it."""

    batch: Batch
    is_isolated: bool = False
    """Whether it runs in a child process, piece by piece, so that a crash is traced to one."""
    timeout: float | None = None
    """Seconds allowed for each piece."""
    n_losses: int = 0
    """How often it was lost from an unknown cause. It counts on only for a single piece."""


@dataclass(frozen=True)
class IsolatedReply:
    """A pickled ``Reply`` for each piece that finished, and the failure of the next, if any."""

    replies: Sequence[bytes]
    failure: Failure | None = None
    is_certain: bool = True
    """False if the process ended by a signal that may have come from outside, like SIGKILL."""


@dataclass(frozen=True)
class LostBatch:
    """The answer for a batch that gave no reply. The cause may or may not be one of its fits."""

    cause: str
    worker: str | None = None
    """The worker that went with it, if that is known."""


@dataclass(frozen=True)
class VersionWarnings:
    """A worker's answer before it begins, so that the warnings do not wait for a long fit."""

    warnings: Mapping[str, str]
    """Messages by "package version", so that many workers give one warning."""


# A string says why that process can run no batch at all; it needs no dcv to be made or read.
Answer = IsolatedReply | LostBatch | VersionWarnings | str
