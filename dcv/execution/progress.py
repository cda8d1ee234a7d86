"""Show a run's progress: a bar in a terminal or a notebook, and elsewhere a line a minute."""

import sys
import time
from datetime import timedelta
from typing import Any

_SECONDS_BEFORE_BAR = 1.0
_SECONDS_BETWEEN_LINES = 60.0
_SECONDS_BEFORE_ESTIMATE = 5.0
_LONG_WAIT = 60.0


class Progress:
    """Counts finished work, and shows the count on standard error.

    ``wanted`` is True for a bar, False for silence, or None to choose by the kind of output.
    """

    def __init__(self, total: int, wanted: bool | None, unit: str = "fit") -> None:
        self._total, self._unit = total, unit
        self._done = self._skipped = 0
        self._is_silent = wanted is False
        self._notice: str | None = None
        self._started = time.monotonic()
        self._bar = _bar(total, unit) if wanted or (wanted is None and _is_interactive()) else None
        has_lines = wanted is None and self._bar is None
        self._next_line = self._started + _SECONDS_BETWEEN_LINES if has_lines else float("inf")

    @property
    def counts(self) -> tuple[int, int]:
        """Return the work that is done, and the total."""
        return self._done, self._total

    def expect(self, count: int) -> None:
        """Add work to the total, or with a negative count take some away."""
        self._total += count
        if self._bar is not None:
            self._bar.total = self._total

    def advance(self, count: int = 0) -> None:
        self._done += count
        if self._bar is not None:
            self._bar.update(count)
        elif time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            print(self._line(), file=sys.stderr, flush=True)

    def skip(self, count: int) -> None:
        """Count work that took no time, and so says nothing about the time left."""
        self._skipped += count
        if self._bar is not None:
            self._bar.initial += count
        self.advance(count)

    def report_wait(self, notice: str | None) -> None:
        """Print what the run is waiting for, each time that changes. None means nothing."""
        if notice and notice != self._notice:
            self.remark(notice)
        self._notice = notice

    def remark(self, text: str) -> None:
        """Print a line without breaking the bar."""
        if not self._is_silent:
            write = print if self._bar is None else self._bar.write
            write(f"dcv: {text}", file=sys.stderr)

    @property
    def has_long_to_go(self) -> bool:
        """Return whether over a minute is left, once there is a fair estimate."""
        has_estimate = time.monotonic() - self._started >= _SECONDS_BEFORE_ESTIMATE
        return has_estimate and (self._seconds_left() or 0.0) > _LONG_WAIT

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _line(self) -> str:
        elapsed, left = time.monotonic() - self._started, self._seconds_left()
        line = f"dcv: {self._done:,} of {self._total:,} {self._unit}s in {duration(elapsed)}"
        return line if left is None else f"{line}, about {duration(left)} left"

    def _seconds_left(self) -> float | None:
        elapsed, timed = time.monotonic() - self._started, self._done - self._skipped
        return elapsed / timed * (self._total - self._done) if timed else None


def _bar(total: int, unit: str) -> Any:
    from tqdm import tqdm

    return tqdm(
        total=total,
        desc="dcv",
        unit=unit,
        delay=_SECONDS_BEFORE_BAR,
        miniters=0,
        smoothing=0,
        dynamic_ncols=True,
    )


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def duration(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))
