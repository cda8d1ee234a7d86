"""The process in which isolated fits run. It may die at any moment, so it reports every piece."""

import faulthandler
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from time import perf_counter
from typing import Any

import cloudpickle
import numpy as np
from threadpoolctl import ThreadpoolController

from dcv.core.outcome import Failure
from dcv.execution.environment import unpickling_advice
from dcv.execution.payload import ReceivedPayload
from dcv.fitting.batch import Batch, run_batch
from dcv.fitting.workload import WorkerState

BEGUN, FINISHED = 1, 2
_MOST_REPLY_BYTES = 50_000_000


def serve(
    supervisor: Connection, payloads: list[ReceivedPayload], traceback_pipe: Connection
) -> None:
    """For each batch send BEGUN, a pickled reply per piece, and FINISHED or a ``Failure``.

    If the payloads cannot be unpickled, send a string that says why, and end.
    """
    _prepare_for_crash(traceback_pipe)
    np.random.seed()  # every fork would otherwise draw the same "random" numbers
    state: Any = None
    try:
        for header, content, rows in payloads:
            state = header.unpack(content, rows, state)
    except Exception as error:
        supervisor.send(unpickling_advice(error))
        return
    with suppress(EOFError, OSError):
        while True:
            batch = pickle.loads(supervisor.recv_bytes())
            with native_threads(batch):
                supervisor.send(BEGUN)
                for message in _run(state, batch):
                    sys.stdout.flush()
                    supervisor.send(message)


class _NativeThreads:
    """Lets BLAS and OpenMP use a batch's threads, where it has more than a worker's one.

    OpenMP's limit is a thread's own. That of BLAS is the process's, so the first batch sets it and
    the last restores it.
    """

    def __init__(self) -> None:
        self._lock, self._n_batches = threading.Lock(), 0
        self._blas: Any = None

    @contextmanager
    def __call__(self, batch: Batch) -> Iterator[None]:
        if (batch.threads or 1) == 1:
            yield
            return
        pools = ThreadpoolController()
        with self._lock:
            if not self._n_batches:
                limit = partial(pools.select(user_api="blas").limit, limits=batch.threads)
                self._blas = _in_own_thread(limit)
            self._n_batches += 1
        try:
            with pools.select(user_api="openmp").limit(limits=batch.threads):
                yield
        finally:
            with self._lock:
                self._n_batches -= 1
                if not self._n_batches:
                    _in_own_thread(self._blas.restore_original_limits)


def _in_own_thread(call: Callable[[], Any]) -> Any:
    """Change a limit of BLAS, which threadpoolctl reserves for the first thread while it lives."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(call).result()


native_threads = _NativeThreads()


def _run(state: WorkerState, batch: Batch) -> Iterator[bytes | Failure | int]:
    """Yield each piece's pickled reply, until one fails or the batch's time or bytes run out."""
    deadline, size = perf_counter() + batch.seconds, 0
    for piece in batch.pieces():
        reply = _reply(state, replace(batch, jobs=[piece]))
        yield reply
        if isinstance(reply, Failure):
            return
        size += len(reply)
        if perf_counter() > deadline or size > _MOST_REPLY_BYTES:
            break
    yield FINISHED


def _reply(state: WorkerState, batch: Batch) -> bytes | Failure:
    try:
        (reply,) = run_batch(state, batch)
    except BaseException as error:
        return Failure.of(error, 0)
    try:
        return bytes(cloudpickle.dumps(reply))
    except Exception as error:
        return pickling_failure(error)


def pickling_failure(error: Exception) -> Failure:
    """Return the failure of a fit whose reply cannot be pickled or unpickled."""
    failure = Failure.of(error, 0, in_fit=False)
    message = f"The fitted model or its extract does not survive pickling. {failure.message}"
    return replace(failure, message=message)


def _prepare_for_crash(traceback_pipe: Connection) -> None:
    """Leave a traceback behind, and be the kernel's first choice when memory runs out."""
    if os.name == "posix":
        faulthandler.enable(traceback_pipe.fileno(), all_threads=False)
        faulthandler.register(
            signal.SIGTERM, traceback_pipe.fileno(), all_threads=False, chain=True
        )
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
