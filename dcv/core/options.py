"""Says where and how a run happens, as one value or as the parameters of an estimator."""

import copy
import os
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, Literal, TypedDict, Unpack

from dcv.core.errors import check_choice

ShortcutLevel = Literal["off", "exact", "solver", "all"]
"""How far a shortcut may be from a refit. Each level allows all that those before it do."""
StorePath = str | os.PathLike[str]


class RunKeywords(TypedDict, total=False):
    """Types the run options as keyword arguments, for entry points that pass them on."""

    client: Any
    n_jobs: int | None
    store: StorePath | None
    timeout: float | None
    shortcuts: ShortcutLevel
    progress: bool | None


@dataclass(frozen=True)
class RunOptions:
    """Holds the options that every entry point that fits takes. ``evaluate`` describes them."""

    client: Any = None
    n_jobs: int | None = None
    store: StorePath | None = None
    timeout: float | None = None
    shortcuts: ShortcutLevel = "exact"
    progress: bool | None = None

    def __post_init__(self) -> None:
        check_choice("shortcuts level", self.shortcuts, ("exact", "solver", "all", "off"))
        check_choice("progress setting", self.progress, (None, True, False))
        n_jobs: object = self.n_jobs
        if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
            raise ValueError(
                f"n_jobs must be a number of workers, or -1 for one per core; got {n_jobs!r}."
            )
        timeout: object = self.timeout
        if timeout is not None and not (isinstance(timeout, Real) and float(timeout) > 0):
            raise ValueError(f"timeout must be a positive number of seconds; got {timeout!r}.")
        if not isinstance(self.store, str | os.PathLike | None):
            raise TypeError(f"store must be the path of a file; got {self.store!r}.")

    def updated(self, **changes: Unpack[RunKeywords]) -> "RunOptions":
        """Return a copy with these changes. A new ``n_jobs`` also drops the old client."""
        return replace(replace(self, client=None) if "n_jobs" in changes else self, **changes)

    def with_bar_if(self, is_wanted: bool) -> "RunOptions":
        """Turn the progress bar on if it is wanted, unless ``progress`` was given."""
        return replace(self, progress=True) if is_wanted and self.progress is None else self

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "client": portable_client(self.client)}


def portable_client(client: Any) -> Any:
    """Return an address or a path as it is, and None for a connection, which cannot be pickled."""
    return client if isinstance(client, str | os.PathLike) else None


class RunOptionsMixin:
    """A mixin for estimators that take the run options as parameters. List it before BaseEstimator.

    A Dask client can be neither copied nor pickled, so a clone shares it and a pickle leaves it
    out.
    """

    client: Any

    def _run_options(self) -> RunOptions:
        return RunOptions(**{field.name: getattr(self, field.name) for field in fields(RunOptions)})

    def __getstate__(self) -> dict[str, Any]:
        state: Any = super().__getstate__()
        return {**state, "client": portable_client(self.client)}

    def __sklearn_clone__(self) -> Any:
        cloned = super(RunOptionsMixin, copy.copy(self)).__sklearn_clone__()  # type: ignore[misc]
        cloned.client = self.client
        return cloned
