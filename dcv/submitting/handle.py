"""The ``SubmittedRun`` that ``submit`` and ``attach`` return."""

import math
import time
from concurrent.futures import CancelledError
from contextlib import closing
from dataclasses import dataclass
from html import escape
from numbers import Real
from typing import Literal, Protocol

from dcv.core.docstrings import with_shared_text
from dcv.core.errors import ClusterError, counted
from dcv.execution.progress import Progress
from dcv.results.result import Result

Status = Literal["running", "finished", "failed", "cancelled"]

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


@dataclass(frozen=True)
class State:
    status: Status
    n_settled: int
    n_fits: int
    error: str = ""


class Source(Protocol):
    """Where a submitted run is: see ``BackgroundRun`` and ``RemoteRun``."""

    @property
    def name(self) -> str | None: ...

    @property
    def place(self) -> str: ...

    def state(self) -> State: ...

    def wait(self, seconds: float) -> None:
        """Pause for this long, or less if the run ends."""

    def partial(self) -> Result: ...

    def result(self) -> Result:
        """Raise the warnings of a finished run, and return its result."""

    def error(self) -> BaseException:
        """Return what ended a failed run."""

    def cancel(self) -> None: ...

    def close(self) -> None:
        """Let go of any connection until the next use. An idle one breaks as a laptop sleeps."""


@with_shared_text
class SubmittedRun:
    """Follow a run that ``submit`` has started, and collect its result.

    Printing it, or showing it in a notebook, gives its progress at that moment. The run goes on
    whether or not this object is kept.

    Parameters
    ----------
    source : object
        Where the run is. This is internal: get a run from ``submit`` or ``attach``.
    progress : bool, default=None
        Whether ``result`` shows a bar while it waits.

    Examples
    --------
    {submitted}
    >>> running.result().models
    ['ridge']
    >>> running
    Run 'first' in this process: finished, 5 of 5 fits
    """

    def __init__(self, source: Source, progress: bool | None = None) -> None:
        self._source, self._progress = source, progress
        self._finished: tuple[State, Result] | None = None

    @property
    @with_shared_text
    def name(self) -> str | None:
        """The ``run_name``, by which ``attach`` finds the run. A cluster makes one up if need be.

        Examples
        --------
        {submitted}
        >>> running.name
        'first'
        """
        return self._source.name

    @property
    @with_shared_text
    def status(self) -> Status:
        """One of "running", "finished", "failed" and "cancelled".

        A run that waits for a worker is running. Fits that fail do not make a run fail, unless
        ``on_error`` is "raise".

        Examples
        --------
        {submitted}
        >>> result = running.result()
        >>> running.status
        'finished'
        """
        return self._state().status

    @with_shared_text
    def partial(self) -> Result:
        """Return a result of the fits that have finished, whatever the run's status.

        Returns
        -------
        Result
            It does not change as the run goes on. Each model's score is over its own finished
            splits; its rank and its difference from another are over the splits that both have.

        Examples
        --------
        {submitted}
        >>> running.partial().models
        ['ridge']
        """
        with closing(self._source):
            return self._finished[1] if self._finished else self._source.partial()

    @with_shared_text
    def result(self, timeout: float | None = None) -> Result:
        """Wait for the run to end, and return what ``evaluate`` would, or raise what it would.

        The warnings of the fits are raised now. Ctrl-C ends the wait, and not the run.

        Parameters
        ----------
        timeout : float, default=None
            The most seconds to wait. By default there is no limit.

        Returns
        -------
        Result
            Every model's predictions and scores on every split.

        Raises
        ------
        TimeoutError
            If the run is still going after ``timeout`` seconds.
        concurrent.futures.CancelledError
            If the run was cancelled.
        ClusterError
            If the cluster could not finish the run, has lost it, or cannot be reached.

        Examples
        --------
        {submitted}
        >>> running.result(timeout=60).pooled().round(2)
                 r2
        model
        ridge  0.42
        """
        limit: object = timeout
        if limit is not None and not (isinstance(limit, Real) and float(limit) >= 0):
            raise ValueError(f"timeout must be a number of seconds, or None; got {timeout!r}.")
        if self._finished is None:
            with closing(self._source):
                state = self._wait(math.inf if timeout is None else timeout)
                if state.status != "finished":
                    raise self._error(state)
                self._finished = state, self._source.result()
        return self._finished[1]

    @with_shared_text
    def cancel(self) -> None:
        """Start no more fits. Those that have finished stay, for ``partial``.

        It does nothing to a run that has ended. A fit that has begun may run to its end.

        Examples
        --------
        {submitted}
        >>> result = running.result()
        >>> running.cancel()
        >>> running.status
        'finished'
        """
        if self._finished is None:
            with closing(self._source):
                self._source.cancel()

    def __repr__(self) -> str:
        return self._describe()[0]

    def _repr_html_(self) -> str:
        text, state = self._describe()
        bar = state and f'<progress value="{state.n_settled}" max="{state.n_fits}"></progress> '
        return f"<p>{bar or ''}{escape(text)}</p>"

    def _state(self) -> State:
        with closing(self._source):
            return self._finished[0] if self._finished else self._source.state()

    def _describe(self) -> tuple[str, State | None]:
        title = " ".join(filter(None, ["Run", self.name and repr(self.name), self._source.place]))
        try:
            state = self._state()
        except ClusterError as error:  # debuggers and notebooks call repr unasked
            return f"{title}: {error}", None
        text = f"{title}: {state.status}, {_fits(state)}"
        return f"{text}. {state.error}" if state.error else text, state

    def _wait(self, timeout: float) -> State:
        """Return the run's state once it has ended, or the time is up."""
        started, state = time.monotonic(), self._source.state()
        with closing(Progress(state.n_fits, self._progress)) as progress:
            progress.skip(state.n_settled)
            while state.status == "running" and (waited := time.monotonic() - started) < timeout:
                pause = min(max(waited / 100, _SHORTEST_PAUSE), _LONGEST_PAUSE)
                self._source.wait(min(pause, timeout - waited))
                before, state = state, self._source.state()
                progress.expect(state.n_fits - before.n_fits)
                gain = state.n_settled - before.n_settled  # a new coordinator counts anew
                (progress.advance if gain >= 0 else progress.skip)(gain)
        return state

    def _error(self, state: State) -> BaseException:
        if state.status == "running":
            return TimeoutError(
                f"The run is still going, with {_fits(state)}, which partial() has."
            )
        if state.status == "cancelled":
            return CancelledError(f"The run was cancelled after {_fits(state)}; see partial().")
        error = self._source.error()
        if isinstance(error, ClusterError):
            error.result = self.partial()
        return error


def _fits(state: State) -> str:
    return f"{state.n_settled:,} of {counted(state.n_fits, 'fit')}"
