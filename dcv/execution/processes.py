"""Start and end dcv's own subprocesses, in the same way on every operating system.

They import this module first, so it must not import the numerical libraries.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import IO

import psutil

CAN_FORK = sys.platform == "linux"
"""Windows has no fork, and the system libraries of macOS do not survive one."""


def available_memory() -> int:
    """Return how many more bytes this process can use, also inside a container or a batch job."""
    from distributed.system import MEMORY_LIMIT

    unused = MEMORY_LIMIT - psutil.Process().memory_info().rss
    return int(min(unused, psutil.virtual_memory().available))


def start_module(
    *command: str, env: dict[str, str] | None = None, stderr: int | None = None
) -> subprocess.Popen[bytes]:
    """Run a module in a new Python that has our import path, and pipes for input and output."""
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    return subprocess.Popen(
        [sys.executable, "-P", "-W", "ignore:resource_tracker", "-m", *command],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=stderr,
        env={**os.environ, **(env or {}), "PYTHONPATH": path},
        # Out of reach of the terminal's Ctrl-C, which is the driver's to handle.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def take_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Return the pipes of ``start_module``, moved to where nothing else reads or prints.

    On Windows, a thread that waits on descriptor 0 would also block the import of NumPy for ever.
    """
    pipes = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return pipes


def kill_process_tree(process: subprocess.Popen[bytes]) -> int:
    """Kill a process of ``start_module`` and all that it started, and return its exit status."""
    with suppress(OSError, psutil.Error):
        if sys.platform != "win32":
            os.killpg(process.pid, signal.SIGKILL)
        elif process.poll() is None:
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
    process.kill()
    return process.wait()
