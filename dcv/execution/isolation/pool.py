"""Running batches in child processes, which can crash or be killed at no cost to this one."""

import atexit
import math
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from dcv.core.arrays import Array
from dcv.execution.environment import Surroundings
from dcv.execution.messages import Lost, Order, Transcript
from dcv.execution.payload import Label

_SECONDS_TO_END = 1.0


class Isolation:
    """One parcel's keepers in this process: one for each thread that runs a batch."""

    def __init__(self, label: Label, content: Array, memory_limit: float = math.inf) -> None:
        self._load = replace(label, surroundings=Surroundings.here()), content, memory_limit
        # A keeper takes seconds to start, but on someone else's machine a run leaves nothing.
        self._leaves_spares = label.surroundings is not None
        self._idle: list[_Keeper] = []

    def run(
        self, order: Order, is_wanted: Callable[[], bool] = lambda: True
    ) -> Transcript | Lost | str:
        """A string ends the sentence that says why this process can isolate nothing."""
        keeper = _take(self._idle)
        try:
            if keeper is None:
                keeper = _take(_spares) or _Keeper()
                keeper.send("load", *self._load)
            keeper.send("run", pickle.dumps(order.batch), order.timeout)
            while (answer := keeper.receive()) is None:
                if not is_wanted():
                    keeper.end()
                    return Lost("The task was cancelled.")
        except BaseException as error:
            if keeper is None:
                raise
            status = keeper.end()
            if not isinstance(error, OSError | EOFError | pickle.UnpicklingError):
                raise
            if status > 0:
                return "cannot run fits in a child process; the traceback is on its stderr."
            return Lost("The process that watched the fit was killed.")
        self._idle.append(keeper)
        return answer

    def close(self) -> None:
        while keeper := _take(self._idle):
            if self._leaves_spares:
                with suppress(OSError):
                    keeper.send("unload")
                _spares.append(keeper)
            else:  # this may be a worker's event loop, which must not wait
                threading.Thread(target=keeper.end).start()


class _Keeper:
    """This end of a ``dcv.execution.isolation.supervisor`` process."""

    def __init__(self) -> None:
        self._process: Any = start_module("dcv.execution.isolation.supervisor")

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def send(self, *request: object) -> None:
        pickle.dump(request, self._process.stdin, protocol=5)
        self._process.stdin.flush()

    def receive(self) -> Transcript | Lost | str | None:
        """None is a heartbeat."""
        answer: Transcript | Lost | str | None = pickle.load(self._process.stdout)
        return answer

    def end(self) -> int:
        """Its exit status. It cleans up by itself once its pipes close."""
        for pipe in (self._process.stdin, self._process.stdout):
            with suppress(OSError):
                pipe.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_END)
        if hasattr(os, "killpg"):
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        return int(self._process.wait())


def start_module(*command: str, env: dict[str, str] | None = None) -> subprocess.Popen[bytes]:
    """A Python process with our import path, and pipes for its input and output."""
    return subprocess.Popen(
        [sys.executable, "-P", "-W", "ignore:resource_tracker", "-m", *command],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, **(env or {}), "PYTHONPATH": os.pathsep.join(Surroundings.here().path)},
        # Out of reach of the terminal's Ctrl-C, which is the caller's to handle.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def _take(keepers: list[_Keeper]) -> _Keeper | None:
    with suppress(IndexError):
        while not (keeper := keepers.pop()).is_alive:
            keeper.end()
        return keeper
    return None


@atexit.register
def _end_spares() -> None:
    while keeper := _take(_spares):
        keeper.end()


_spares: list[_Keeper] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_spares.clear)
