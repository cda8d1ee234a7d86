"""The scheduler's part: hold each submitted run, and keep one coordinator going for it.

The scheduler executes this file's text, so nothing here may import dcv.

Dask would restart a lost task itself, but only ``allowed-failures`` times, and a queue's wall-time
limit ends every worker in turn. So each *attempt* is a new task. Only the latest attempt may write
to the log, since an earlier one may be alive behind a broken link.
"""

import asyncio
import itertools
import time
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from distributed import Client, SchedulerPlugin, Security

HANDLER = "dcv_runs_1"
"""The name of the scheduler's new operation. Its number changes with the messages."""
_MOST_IDLE_ATTEMPTS = 20
_BYTES_PER_READ = 8_000_000
_SECONDS_BETWEEN_POLLS = 0.1
_SECONDS_BEFORE_MOVE = 5.0
_PRIORITY = 1_000_000


@dataclass(eq=False)
class _Run:
    id: str
    caller: str
    """The id of the client that sends it."""
    facts: dict[str, Any]
    launcher: tuple[str, bytes]
    """The text of launcher.py, and its argument."""
    expected_bytes: int
    most_bytes: float
    number: int
    plan: list[bytes] = field(default_factory=list)
    log: list[bytes] = field(default_factory=list)
    n_bytes: int = 0
    state: str = "sending"
    error: str = ""
    finished: float | None = None
    counts: dict[str, int] = field(default_factory=dict)
    attempt: int = 0
    n_idle_attempts: int = 0
    """The number of attempts since one last finished a fit."""
    has_reported: bool = False
    heard: float = 0.0
    """When the current attempt began or last reported."""
    silent: set[str] = field(default_factory=set)
    """The workers on which an attempt has gone silent."""
    unsuitable: dict[str, str] = field(default_factory=dict)
    """For each worker that cannot coordinate it, the reason."""

    @property
    def claimed_bytes(self) -> int:
        return self.n_bytes if self.finished else max(self.n_bytes, self.expected_bytes)

    def end(self, state: str, error: str = "") -> None:
        if self.finished is None:
            self.state, self.error, self.finished = state, error, time.time()

    def describe(self) -> dict[str, Any]:
        names = "id", "number", "state", "error", "finished", "n_bytes", "n_idle_attempts"
        return {name: getattr(self, name) for name in names} | self.counts


class Registry(SchedulerPlugin):
    """Holds the runs of one scheduler. Each ``on_`` method answers a message of a ``Link``."""

    longest_silence = 600.0
    """Seconds without a report after which a coordinator is taken to be frozen."""

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._runs: dict[str, _Run] = {}
        self._numbers = itertools.count(1)
        self._keepers: set[asyncio.Task[None]] = set()

    def handle(self, action: str, run: str | None, arguments: dict[str, Any]) -> dict[str, Any]:
        """Answer with the scheduler's id, and with no ``value`` if there is no such run."""
        answer = {"scheduler": self._scheduler.id}
        if run is None or run in self._runs:
            subject = [] if run is None else [self._runs[run]]
            answer["value"] = getattr(self, f"on_{action}")(*subject, **arguments)
        return answer

    def on_list(self) -> list[dict[str, Any]]:
        runs = (run for run in self._runs.values() if run.state != "sending")
        return [run.facts | run.describe() for run in runs]

    def on_describe(self, run: _Run) -> dict[str, Any]:
        return run.describe()

    def on_reserve(self, **fields: Any) -> dict[str, Any]:
        """Claim a name and room for a run. Return its name, or else what stands in the way."""
        if any(run.facts["name"] == fields["facts"]["name"] for run in self._runs.values()):
            return {"is_taken": True}
        if self._held_bytes + fields["expected_bytes"] > fields["most_bytes"]:
            return {"held_bytes": self._held_bytes}
        run = _Run(**fields, number=next(self._numbers))
        taken = {other.facts["name"] for other in self._runs.values()}
        free = (f"run-{n}" for n in itertools.count(run.number) if f"run-{n}" not in taken)
        run.facts["name"] = run.facts["name"] or next(free)
        self._runs[run.id] = run
        return {"name": run.facts["name"]}

    def on_send(self, run: _Run, part: str, content: bytes) -> None:
        getattr(run, part).append(content)
        run.n_bytes += len(content)

    def on_start(self, run: _Run, counts: dict[str, int]) -> None:
        run.state, run.counts = "running", counts
        self._keepers.add(keeper := asyncio.create_task(self._keep_going(run)))
        keeper.add_done_callback(self._keepers.discard)

    def on_read(self, run: _Run, part: str, start: int) -> list[bytes]:
        """Return some items of the plan or the log, from position ``start``. None means the end."""
        found, size = [], 0
        for content in itertools.islice(getattr(run, part), start, None):
            found.append(content)
            if (size := size + len(content)) >= _BYTES_PER_READ:
                break
        return found

    def on_report(
        self,
        run: _Run,
        attempt: int,
        content: bytes,
        has_fits: bool,
        counts: dict[str, int],
        state: str,
        error: str,
    ) -> bool:
        """Add to the log. Return whether this coordinator is to go on."""
        if run.finished or attempt != run.attempt:
            return False
        if content:
            self.on_send(run, "log", content)
        run.counts, run.has_reported, run.heard = counts, True, time.monotonic()
        run.n_idle_attempts = 0 if has_fits else run.n_idle_attempts
        if state != "running":
            run.end(state, error)
        elif run.n_bytes > run.expected_bytes and self._held_bytes > run.most_bytes:
            run.end(
                "failed",
                f"The submitted runs on this scheduler came to hold over {run.most_bytes:,.0f} "
                "bytes, which is the limit. Drop the runs that you have collected, keep less of "
                "each fit, or raise dcv.scheduler-memory.",
            )
        return not run.finished

    def on_cancel(self, run: _Run) -> None:
        run.end("cancelled")

    def on_drop(self, run: _Run) -> None:
        self._runs.pop(run.id).end("cancelled")

    # Dask calls the next two.

    def remove_client(self, scheduler: Any, client: str) -> None:
        for run in list(self._runs.values()):
            if run.state == "sending" and run.caller == client:
                self.on_drop(run)

    async def before_close(self) -> None:
        for run in self._runs.values():
            run.end("failed", "The scheduler was closed.")
        if self._keepers:
            await asyncio.wait(self._keepers, timeout=2)

    @property
    def _held_bytes(self) -> int:
        return sum(run.claimed_bytes for run in self._runs.values())

    async def _keep_going(self, run: _Run) -> None:
        scheduler = self._scheduler

        class OwnCertificate(Security):  # a scheduler need not have been given a client's
            def get_connection_args(self, role: str) -> Any:
                return scheduler.connection_args

        try:
            async with Client(
                scheduler.address,
                asynchronous=True,
                set_as_default=False,
                security=OwnCertificate(),  # type: ignore[no-untyped-call]
            ) as client:
                while worker := await self._wait_for_worker(client, run):
                    await self._attempt(client, run, worker)
        except Exception as error:
            run.end("failed", f"The scheduler cannot start the run's coordinator: {error!r}.")

    async def _wait_for_worker(self, client: Any, run: _Run) -> Any:
        """Return the worker for the next attempt, or None once the run has ended."""
        demand = None
        while not run.finished:
            if worker := self._best_worker(run):
                return worker
            present = self._scheduler.workers.keys()
            if present and present <= run.unsuitable.keys() and not run.has_reported:
                run.end("failed", run.unsuitable[min(present)])
            elif not present and (demand is None or demand.done()):
                demand = client.submit(int, pure=False)  # an adaptive cluster then starts one
            await asyncio.sleep(_SECONDS_BETWEEN_POLLS)
        return None

    def _best_worker(self, run: _Run) -> Any:
        """Prefer a worker with a free thread, and then the one farthest from a wall-time limit."""
        workers = self._scheduler.workers.values()
        able = (
            w for w in workers if w.status.name == "running" and w.address not in run.unsuitable
        )
        ranks = {w: (w.address not in run.silent, _is_free(w), self._joined(w)) for w in able}
        return max(ranks, key=ranks.__getitem__, default=None)

    def _joined(self, worker: Any) -> float:
        """Return when a worker joined, or 0 if the scheduler has forgotten."""
        events = self._scheduler.get_events(worker.address)
        return float(
            max((t for t, event in events if event == {"action": "add-worker"}), default=0)
        )

    async def _attempt(self, client: Any, run: _Run, worker: Any) -> None:
        """Run a coordinator on this worker, until it ends or is lost."""
        run.attempt, run.heard = run.attempt + 1, time.monotonic()
        run.n_idle_attempts += 1
        text, argument = run.launcher
        # As text, since bytecode would crash a worker that has another version of Python.
        scope = {"__name__": "dcv_launcher", "arguments": (text, argument, run.id, run.attempt)}
        task = partial(exec, f"{text}\nlaunch(*arguments)", scope)
        key = f"dcv-run-{run.id}-{run.attempt}"
        future = client.submit(task, key=key, workers=[worker.address], priority=_PRIORITY)
        try:
            cause = await self._watch(run, worker, future)
        finally:
            future.release()
        if cause is None:
            run.n_idle_attempts -= 1
        elif run.n_idle_attempts >= _MOST_IDLE_ATTEMPTS:
            run.end(
                "failed",
                f"The run's coordinator was lost {_MOST_IDLE_ATTEMPTS} times in a row, and no fit "
                "finished. The workers may have too little memory for the data, or too little "
                f"time for a fit; see their logs. Last time, worker {worker.address} {cause}",
            )

    async def _watch(self, run: _Run, worker: Any, future: Any) -> str | None:
        """Wait for an attempt to end, and return how it was lost; or None if it had not begun."""
        while not run.finished:
            if self._scheduler.workers.get(worker.address) is not worker:
                return "went away."
            if future.done():
                error = await future.exception() if future.status == "error" else None
                if isinstance(error, ImportError):
                    run.unsuitable[worker.address] = f"Worker {worker.address} {error}"
                return str(error or "was told to stop.")
            has_begun = any(task.key == future.key for task in worker.long_running)
            if (silence := time.monotonic() - run.heard) > self.longest_silence:
                run.silent.add(worker.address)
                return "went silent." if has_begun else None
            is_stuck = silence > _SECONDS_BEFORE_MOVE and not (has_begun or _is_free(worker))
            if is_stuck and (best := self._best_worker(run)) and _is_free(best):
                return None
            await asyncio.sleep(_SECONDS_BETWEEN_POLLS)
        return None


def _is_free(worker: Any) -> bool:
    """Go by the worker's own count, which includes the fits that a lost coordinator left."""
    counts = worker.metrics.get("task_counts", {})
    return bool(counts.get("executing", 0) + counts.get("cancelled", 0) < worker.nthreads)


def install(scheduler: Any) -> None:
    """Give the scheduler a registry, unless it has one."""
    if HANDLER not in scheduler.handlers:
        registry = Registry(scheduler)
        scheduler.add_plugin(registry, name=HANDLER)
        scheduler.handlers[HANDLER] = registry.handle
