"""The functions that dcv's Dask tasks run.

Each is a closure, which is pickled by value, so neither the scheduler nor a worker needs dcv to
unpickle it. They must not refer to this module's globals, and so import what they use.
"""

from collections.abc import Callable
from typing import Any

from dcv.execution.dask.loader import pack


def batch_task() -> Callable[..., bytes]:
    """Return the function of every batch's task. It is short, since each task pickles it."""

    def fit(request: bytes, rows: Any, *payloads: Any) -> Any:
        first = payloads[0]
        return (first.opened or first.open(first))(payloads, rows, request)

    return fit


def batch_cutter() -> Callable[..., list[int | None]]:
    """Return the function by which a worker cuts batches short, outside any task.

    For each task it returns the most pieces that it will have begun, or None if it was not cut. The
    task's side of this is ``worker._Progress``.
    """

    def cut_dcv_batches(
        limits: list[tuple[Any, float]], n_waiting: int, dask_worker: Any
    ) -> list[int | None]:
        from time import monotonic

        counts: dict[Any, int] = {}
        for key, limit in reversed(limits):
            if (task := dask_worker.state.tasks.get(key)) is None:
                continue
            notes = task.metadata
            if task.state in ("ready", "constrained") and n_waiting > 0:
                notes["dcv-cut"], counts[key] = "all", 0
                n_waiting -= 1
            elif "dcv-begun" in notes and monotonic() > notes["dcv-since"] + limit:
                notes["dcv-cut"] = "rest"
                counts[key] = notes["dcv-begun"]
        return [counts.get(key) for key, _ in limits]

    return cut_dcv_batches  # Dask logs the name


def run_opener(sends_code: bool) -> Callable[[Any], Any]:
    """Return the function by which a worker loads dcv, and opens the run of a first payload."""
    import_dcv = _dcv_importer("dcv.execution.dask.worker", sends_code)

    def open_run(first: Any) -> Any:
        module, lease, error = import_dcv()
        return (lambda *_: error) if error else module.open_run(first, lease)

    return open_run


def chunk_task(
    versions: dict[str, str],
) -> tuple[Callable[[], Any], Callable[[Any, Any, bytes], bytes]]:
    """Return the function of the one task that carries dcv's code, and that of each chunk's."""
    name = "dcv.execution.dask.chunk_tasks"
    import_dcv = _dcv_importer(name, sends_code=True)

    def make_state() -> Any:
        from types import SimpleNamespace

        return SimpleNamespace(import_dcv=import_dcv, leases={})

    def read(state: Any, chunk: Any, request: bytes) -> Any:
        from importlib import import_module

        from distributed import get_worker

        worker = f"Worker {get_worker().address}"
        if worker not in state.leases:  # Dask copies the state from one worker to another
            _, lease, error = state.import_dcv()
            if error:
                return error
            state.leases[worker] = lease
        return import_module(name).answer(chunk, request, versions, worker)

    return make_state, read


def _dcv_importer(module: str, sends_code: bool) -> Callable[[], tuple[Any, Any, bytes | None]]:
    """Return a function that imports one of dcv's modules on a worker.

    It returns (module, lease, error). With ``sends_code``, the driver's dcv stays importable while
    the lease lives; see loader.py. ``error`` is None, or the pickled answer that says what failed.
    """
    text, code = pack() if sends_code else (None, None)

    def import_dcv() -> tuple[Any, Any, bytes | None]:
        import pickle
        from importlib import import_module

        from distributed import get_worker

        worker, lease = get_worker(), None
        try:
            if text is not None:
                scope: dict[str, Any] = {"__name__": "dcv_loader"}
                exec(text, scope)
                lease = scope["load"](code, worker.local_directory)
            return import_module(module), lease, None
        except ImportError as error:
            problem = f"cannot run dcv: {error}. Install it there." if error.name else error
            return None, None, pickle.dumps(f"Worker {worker.address} {problem}")

    return import_dcv
