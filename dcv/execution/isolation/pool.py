"""Start supervisors, send them a run's payloads, and have them run batches."""

import atexit
import math
import os
import pickle
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from dcv.execution.environment import CallerContext
from dcv.execution.messages import BatchRequest, IsolatedReply, LostBatch
from dcv.execution.payload import ReceivedPayload
from dcv.execution.processes import kill_process_tree, start_module

_SECONDS_TO_END = 1.0


class SupervisorPool:
    """A run's supervisors in this process: one for each thread that runs a batch."""

    def __init__(self, payloads: list[ReceivedPayload], memory_limit: float = math.inf) -> None:
        """``payloads`` may grow; a supervisor is sent the new ones before its next batch."""
        self._payloads, self._memory_limit = payloads, memory_limit
        self._context = CallerContext.here()
        # A supervisor takes seconds to start, so later runs reuse it, but not on a user's cluster.
        self._keeps_spares = payloads[0][0].context is not None
        self._idle: list[_SupervisorHandle] = []

    def run(
        self, request: BatchRequest, is_wanted: Callable[[int | None], bool] = lambda _: True
    ) -> IsolatedReply | LostBatch | str:
        """Run a batch in a child, and end it early once ``is_wanted`` returns False.

        That is told how many pieces have begun, or None while the batch may still begin more.
        A string in place of a reply says why no batch at all can be isolated here.
        """
        supervisor = _pop_alive(self._idle)
        try:
            supervisor = supervisor or _pop_alive(_spares) or _SupervisorHandle()
            self._load(supervisor)
            supervisor.send(
                "run", pickle.dumps(request.batch), request.batch.seconds, request.timeout
            )
            while isinstance(answer := supervisor.receive(), int | None):
                if not is_wanted(answer):
                    supervisor.end()
                    return LostBatch("The task was cancelled.")
        except BaseException as error:
            if supervisor is None:
                raise
            status = supervisor.end()
            if not isinstance(error, OSError | EOFError | pickle.UnpicklingError):
                raise
            if status > 0:
                return "cannot run fits in a child process; the traceback is on its stderr."
            return LostBatch("The process that watched the fit was killed.")
        self._idle.append(supervisor)
        return answer

    def close(self) -> None:
        while supervisor := _pop_alive(self._idle):
            if self._keeps_spares:
                with suppress(OSError):
                    supervisor.send("unload")
                supervisor.n_payloads = 0
                _spares.append(supervisor)
            else:  # this may be a worker's event loop, which must not wait
                threading.Thread(target=supervisor.end).start()

    def _load(self, supervisor: "_SupervisorHandle") -> None:
        """Send a supervisor the payloads that it lacks."""
        for header, *content in self._payloads[supervisor.n_payloads :]:
            header = replace(header, context=self._context)
            supervisor.send("load", header, *content, self._memory_limit)
            supervisor.n_payloads += 1


class _SupervisorHandle:
    """The caller's end of a ``dcv.execution.isolation.supervisor`` process."""

    def __init__(self) -> None:
        self._process: Any = start_module("dcv.execution.isolation.supervisor")
        self.n_payloads = 0

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def send(self, *request: object) -> None:
        pickle.dump(request, self._process.stdin, protocol=5)
        self._process.stdin.flush()

    def receive(self) -> IsolatedReply | LostBatch | str | int | None:
        """Return the next answer. A heartbeat is a count of pieces, or None."""
        answer: IsolatedReply | LostBatch | str | int | None = pickle.load(self._process.stdout)
        return answer

    def end(self) -> int:
        """Close its pipes, on which it cleans up and ends, and return its exit status."""
        for pipe in (self._process.stdin, self._process.stdout):
            with suppress(OSError):
                pipe.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_END)
        return kill_process_tree(self._process)


def _pop_alive(supervisors: list[_SupervisorHandle]) -> _SupervisorHandle | None:
    """Remove and return a living supervisor, if any. Other threads may pop at the same time."""
    with suppress(IndexError):
        while not (supervisor := supervisors.pop()).is_alive:
            supervisor.end()
        return supervisor
    return None


@atexit.register
def _end_spares() -> None:
    while supervisor := _pop_alive(_spares):
        supervisor.end()


_spares: list[_SupervisorHandle] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_spares.clear)
