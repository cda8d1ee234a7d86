"""The process that watches isolated fits: ``python -m dcv.execution.isolation.supervisor``.

It holds the libraries and the payloads, so it forks a new child in milliseconds. It runs none of
the user's code, so no fit can hang it. Requests and answers are pickles on its standard streams.
When its caller ends, even by a kill, it ends the child and itself.
"""

import importlib
import math
import multiprocessing
import os
import pickle
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

import psutil

from dcv.core.arrays import Array
from dcv.core.outcome import Failure, FailureKind
from dcv.execution.isolation.child import serve
from dcv.execution.messages import IsolatedReply, LostBatch
from dcv.execution.payload import PayloadHeader, ReceivedPayload
from dcv.execution.processes import CAN_FORK, take_standard_streams

_SECONDS_BETWEEN_POLLS = 0.05
_SENT_FROM_OUTSIDE = {"SIGTERM", "SIGKILL", "SIGINT", "SIGHUP"}
# Windows has no signals. A crash gives an exit status of the form 0xC......., or one of these.
_WINDOWS_CRASHES = {
    0x80000003: "a breakpoint",
    0xC0000005: "an access violation",
    0xC00000FD: "a stack overflow",
    0xC0000409: "an abort",
    0xE06D7363: "an uncaught C++ exception",
}


class _Child:
    """One child process (child.py), with the means to end it and to explain how it ended."""

    def __init__(self, payloads: list[ReceivedPayload]) -> None:
        context: Any = multiprocessing.get_context("fork" if CAN_FORK else "spawn")
        self.pipe, its_pipe = context.Pipe()
        self._traceback_pipe, its_traceback_pipe = context.Pipe(duplex=False)
        self._process = context.Process(target=serve, args=(its_pipe, payloads, its_traceback_pipe))
        self._process.start()
        its_pipe.close()
        its_traceback_pipe.close()
        self._usage = psutil.Process(self._process.pid)

    @property
    def is_alive(self) -> bool:
        return bool(self._process.is_alive())

    def memory(self) -> int:
        with suppress(psutil.Error):
            return int(self._usage.memory_info().rss)
        return 0

    def stop(self) -> None:
        """End the child and every process that it started."""
        with suppress(psutil.Error):
            for child in self._usage.children(recursive=True):
                child.kill()
        self._process.terminate()  # which makes it write its traceback
        self._process.join(0.2)
        self._process.kill()
        self._process.join()

    def stop_for(self, kind: FailureKind, message: str) -> IsolatedReply:
        """End the child for overrunning a limit, and return that failure."""
        self.stop()
        return IsolatedReply((), self._failure(kind, message))

    def explain_death(self) -> IsolatedReply:
        """Return the failure that the exit status of a dead child stands for."""
        self._process.join(5)  # its pipe closes a moment before it has a status
        self.stop()
        status = self._process.exitcode
        if status in _WINDOWS_CRASHES or status >> 28 == 0xC:
            name = _WINDOWS_CRASHES.get(status, "an exception")
            message = f"The process died of {name} (0x{status:X})."
            return IsolatedReply((), self._failure("crash", message))
        if status >= 0:
            return IsolatedReply(
                (), self._failure("exit", f"The process exited with status {status}.")
            )
        name = {member.value: member.name for member in signal.Signals}.get(-status, str(-status))
        if name == "SIGKILL":
            failure = self._failure("memory", "The process was killed, most likely for its memory.")
        else:
            failure = self._failure("crash", f"The process died of signal {name}.")
        return IsolatedReply((), failure, is_certain=name not in _SENT_FROM_OUTSIDE)

    def _failure(self, kind: FailureKind, message: str) -> Failure:
        """Return a failure with the traceback that the child wrote as it died, if it did."""
        has_traceback = os.name == "posix" and self._traceback_pipe.poll()
        stack = os.read(self._traceback_pipe.fileno(), 2**16) if has_traceback else b""
        return Failure(0, kind, message, stack.decode(errors="replace"))


class _Supervisor:
    """The payloads and the current child. Each public method is a request of the caller's."""

    def __init__(self, heartbeat: Callable[[int | None], None]) -> None:
        self._heartbeat = heartbeat
        self._payloads: list[ReceivedPayload] = []
        self._child: _Child | None = None
        self._memory_limit = math.inf

    def load(self, header: PayloadHeader, content: Array, rows: Any, memory_limit: float) -> None:
        """Add a payload, for every later child to unpack."""
        assert header.context is not None
        header.context.adopt()
        for module in header.modules:  # imported once here, and not by each child that is forked
            if module.startswith("sklearn."):
                with suppress(ImportError):
                    importlib.import_module(module)
        self._stop_child()  # the next one starts with every payload
        self._payloads.append((header, content, rows))
        self._memory_limit = memory_limit

    def unload(self) -> None:
        self._stop_child()
        self._payloads.clear()

    def _stop_child(self) -> None:
        if self._child is not None:
            self._child.stop()
        self._child = None

    def run(
        self, batch: bytes, seconds: float, timeout: float | None
    ) -> IsolatedReply | LostBatch | str:
        """Have the child run a pickled batch of so many seconds, with a timeout for each piece."""
        if self._child is None or not self._child.is_alive:
            self._child = _Child(self._payloads)
        child = self._child
        with suppress(OSError):  # listening finds out why
            child.pipe.send_bytes(batch)
        first = self._listen(child, None)
        if isinstance(first, str):
            return first
        if isinstance(first, IsolatedReply):
            assert first.failure is not None
            cause = f"cannot load the models and data. {first.failure.message}"
            return cause if first.is_certain else LostBatch(first.failure.message)
        replies: list[bytes] = []
        ends = time.monotonic() + seconds

        def n_begun() -> int | None:  # once its time is up, the child begins no further piece
            return len(replies) + 1 if time.monotonic() > ends + _SECONDS_BETWEEN_POLLS else None

        while isinstance(message := self._listen(child, timeout, n_begun), bytes):
            replies.append(message)
        if isinstance(message, IsolatedReply):
            return replace(message, replies=replies)
        return IsolatedReply(replies, message if isinstance(message, Failure) else None)

    def _listen(
        self, child: _Child, timeout: float | None, n_begun: Callable[[], int | None] = lambda: None
    ) -> Any:
        """Return the child's next message, or the reply that says how it ended."""
        deadline = time.monotonic() + (timeout or math.inf)
        pipe: Connection = child.pipe
        while True:
            left = max(deadline - time.monotonic(), 0)
            try:
                if pipe.poll(min(left, _SECONDS_BETWEEN_POLLS)):
                    return pipe.recv()
                has_died = not child.is_alive and not pipe.poll()  # its own child holds the pipe
            except (EOFError, OSError):  # on Windows, even polling a closed pipe raises
                has_died = True
            if has_died:
                return child.explain_death()
            if not left:
                return child.stop_for("timeout", f"The fit was ended after {timeout:g} s.")
            if child.memory() > self._memory_limit:
                limit = f"{self._memory_limit / 1e9:.3g} GB"
                return child.stop_for("memory", f"The fit outgrew the worker's limit of {limit}.")
            self._heartbeat(n_begun())


def main() -> None:
    (from_caller, to_caller), caller = take_standard_streams(), os.getppid()
    if CAN_FORK:  # the caller learns of our death when the last copy closes
        os.register_at_fork(after_in_child=lambda: os.dup2(0, to_caller.fileno()))

    def send(answer: object) -> None:
        if os.getppid() != caller:
            raise EOFError
        try:
            pickle.dump(answer, to_caller)
            to_caller.flush()
        except OSError as error:  # Windows does not call it a BrokenPipeError
            raise EOFError from error

    supervisor = _Supervisor(heartbeat=send)
    try:
        while True:
            _handle_request(supervisor, pickle.load(from_caller), send)
    except (EOFError, pickle.UnpicklingError):
        pass
    finally:
        supervisor.unload()
    if hasattr(os, "killpg"):
        os.killpg(os.getpid(), signal.SIGKILL)  # along with whatever a crashed fit had started
    os._exit(0)  # without another try at an answer that nobody reads


def _handle_request(
    supervisor: _Supervisor, request: tuple[Any, ...], send: Callable[[object], None]
) -> None:
    """Call the method that a request names. As a function, it lets go of the arguments."""
    method, *arguments = request
    if (answer := getattr(supervisor, method)(*arguments)) is not None:
        send(answer)


if __name__ == "__main__":
    main()
