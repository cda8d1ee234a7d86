"""The worker's part: a task that starts a run's coordinator in a child process, and waits for it.

A worker executes this file's text, and the child runs it as a script, so nothing here may import
dcv at the top. In the worker itself the coordinator would stall, and the whole cluster with it,
whenever a fit there held the GIL. The task gives up its thread, so one worker is enough for a run.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
from importlib import import_module
from pathlib import Path
from typing import Any

_UNSUITABLE = "unsuitable.txt"


def launch(text: str, argument: bytes, run: str, attempt: int) -> None:
    """Raise ImportError if this worker cannot coordinate the run, and else if the child crashed."""
    import dask
    from distributed import get_worker, secede

    worker = get_worker()
    secede()
    # Another run may have put its dcv on the path, and will remove the files when it ends.
    borrowed = getattr(vars(sys).get("_dcv_from_drivers"), "path", None)
    path = [entry for entry in sys.path if entry != borrowed]
    link = worker.scheduler.address, worker.security
    with tempfile.TemporaryDirectory(prefix="dcv-run-", dir=worker.local_directory) as directory:
        script = Path(directory, "dcv_coordinator.py")
        script.write_text(text, encoding="utf-8")
        with subprocess.Popen([sys.executable, script], stdin=subprocess.PIPE) as child:
            assert child.stdin is not None
            for each in path, (dask.config.config, argument, (*link, run, attempt)):
                pickle.dump(each, child.stdin)
            child.stdin.flush()
            code = child.wait()
        if (reason := Path(directory, _UNSUITABLE)).exists():
            raise ImportError(f"cannot coordinate the run: {reason.read_text(encoding='utf-8')}")
    if code:
        raise RuntimeError(f"lost the coordinator's process, with exit code {code}.")


def _coordinate() -> None:
    directory = Path(sys.argv[0]).parent
    sys.path[:] = pickle.load(sys.stdin.buffer)
    config, argument, arguments = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_worker, daemon=True).start()
    import_module("dask.config").config.update(config)
    loader_text, code, module = pickle.loads(argument)
    loader: dict[str, Any] = {"__name__": "dcv_loader"}
    exec(loader_text, loader)
    try:
        _lease = loader["load"](code, str(directory))
        import_module(module).coordinate(*arguments)
    except ImportError as error:
        advice = ". Install it there." if error.name else ""
        (directory / _UNSUITABLE).write_text(f"{error}{advice}", encoding="utf-8")


def _end_with_worker() -> None:
    os.read(0, 1)  # which returns when the worker's end of the pipe closes
    os._exit(1)


if __name__ == "__main__":
    _coordinate()
