"""A connection to a scheduler's registry of submitted runs, which is made anew when it breaks."""

import math
import os
import pickle
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from importlib.resources import files
from types import SimpleNamespace
from typing import Any

from dask.utils import format_bytes

from dcv.core.errors import ClusterError
from dcv.execution.dask.external import ExternalClusterHandle
from dcv.execution.dask.loader import pack
from dcv.execution.dask.monitor import in_background

_LONGEST_SILENCE = 300.0
_REPEATABLE = ("list", "describe", "read", "cancel")

Facts = dict[str, Any]


class Link:
    """Sends messages to the registry (registry.py), which it installs if there is none."""

    def __init__(self, given: Any, security: Any = None) -> None:
        """``given`` is anything that ``client=`` takes. ``security`` goes with an address."""
        if security is not None:
            given = SimpleNamespace(scheduler_address=given, security=security)
        self._scheduler_id: str | None = None
        self._is_installed = False
        self._connect(given)
        self._borrowed = given if self.client is given else None
        self.address: str = self.client.scheduler.address
        # A client closes for good once its laptop has slept, and a scheduler file may be rewritten.
        own = SimpleNamespace(scheduler_address=self.address, security=self.client.security)
        self._given = given if isinstance(given, str | os.PathLike) else own

    def close(self) -> None:
        """Let go of the connection. The next message opens another."""
        self._leave()

    def ask(self, action: str, run: str | None = None, **arguments: Any) -> Any:
        """Return the registry's answer about the run with this id, or about none."""
        self._reconnect_if_closed()
        try:
            answer = self._exchange(action, run, arguments)
        except ClusterError:
            if action not in _REPEATABLE:
                raise
            self.close()
            self._reconnect_if_closed()
            answer = self._exchange(action, run, arguments)
        self._scheduler_id = self._scheduler_id or answer["scheduler"]
        if "value" in answer:
            return answer["value"]
        if answer["scheduler"] == self._scheduler_id:
            raise ClusterError(f"The run has been dropped from the scheduler at {self.address}.")
        raise ClusterError(
            f"The scheduler at {self.address} has been restarted, and the run was lost with it. "
            "Submit it again; with the same store, the fits that you had collected are reused."
        )

    def read(self, run: str, part: str, start: int = 0) -> Iterator[bytes]:
        """Yield the items of a run's "plan" or "log", from position ``start`` to the end."""
        while found := self.ask("read", run, part=part, start=start):
            yield from found
            start += len(found)

    def submit(
        self,
        facts: Facts,
        parts: Mapping[str, Iterable[bytes]],
        counts: dict[str, int],
        coordinator: str,
        expected_bytes: int,
        most_bytes: float,
    ) -> tuple[str, str]:
        """Send a run's plan and the start of its log, set it going, and return its id and name.

        ``coordinator`` names the module whose ``coordinate`` runs it.
        """
        run = uuid.uuid4().hex
        answer = self.ask(
            "reserve",
            id=run,
            caller=self.client.id,
            facts=facts,
            launcher=(_text_of("launcher.py"), pickle.dumps((*pack(), coordinator))),
            expected_bytes=expected_bytes,
            most_bytes=most_bytes,
        )
        if "is_taken" in answer:
            raise ValueError(
                f"The scheduler at {self.address} already has a run named {facts['name']!r}. Get "
                "it with dcv.attach, free the name with dcv.drop_run, or choose another run_name."
            )
        if "held_bytes" in answer:
            raise too_large(expected_bytes, most_bytes, answer["held_bytes"])
        try:
            for part, contents in parts.items():
                for content in contents:
                    self.ask("send", run, part=part, content=content)
            self.ask("start", run, counts=counts)
        except BaseException:
            with suppress(ClusterError):
                self.ask("drop", run)
            raise
        return run, answer["name"]

    def _connect(self, given: Any) -> None:
        handle = ExternalClusterHandle(given, math.inf)
        self.client, self._leave = handle.client, weakref.finalize(self, handle.leave)
        self._leave.atexit = False  # Dask closes its clients then

    def _reconnect_if_closed(self) -> None:
        if not self._leave.alive or self.client.status != "running":
            self.close()
            can_borrow = self._borrowed is not None and self._borrowed.status == "running"
            self._connect(self._borrowed if can_borrow else self._given)

    def _exchange(self, action: str, run: str | None, arguments: dict[str, Any]) -> Any:
        from dcv.execution.submitted.registry import HANDLER

        client, needs_registry = self.client, not self._is_installed

        async def exchange() -> Any:
            if needs_registry:
                await client.run_on_scheduler(_installer(), _text_of("registry.py"))
            send = getattr(client.scheduler, HANDLER)
            return await send(action=action, run=run, arguments=arguments)

        asking = in_background(client, exchange())
        try:
            answer = asking.result(_LONGEST_SILENCE)
        except (OSError, CancelledError) as error:
            raise ClusterError(
                f"The Dask scheduler at {self.address} did not answer: {error!r}."
            ) from error
        finally:
            asking.cancel()
        if answer is None:  # Dask's answer to an unknown operation
            self._is_installed = False
            raise ClusterError(f"The scheduler at {self.address} has been restarted.")
        self._is_installed = True
        return answer


def too_large(n_bytes: int, most_bytes: float, held_bytes: int = 0) -> ValueError:
    """Return the error for a run that the scheduler has no room for."""
    others = f", beside the {format_bytes(held_bytes)} of other runs" if held_bytes else ""
    drop = "Drop the runs that you have collected, or use" if held_bytes else "Use"
    return ValueError(
        f"The scheduler would have to hold {format_bytes(n_bytes)} or more for this run's data and "
        f"predictions{others}, and the limit is {format_bytes(int(most_bytes))}. {drop} evaluate, "
        "which keeps them in this process. If the scheduler has the memory, raise "
        "dcv.scheduler-memory in Dask's configuration."
    )


def is_in_this_process(client: Any) -> bool:
    """Return whether the cluster is one of threads, which no other process can reach."""
    scheduler = getattr(client, "scheduler", None)
    address = getattr(client, "scheduler_address", None) or getattr(scheduler, "address", client)
    return str(address).startswith("inproc://")


def _text_of(file: str) -> str:
    return (files("dcv.execution.submitted") / file).read_text("utf-8")


def _installer() -> Callable[..., None]:
    """Return a closure, which is pickled by value and so reaches a scheduler that lacks dcv."""

    def install_dcv_registry(text: str, dask_scheduler: Any) -> None:
        scope: dict[str, Any] = {"__name__": "dcv_registry"}
        exec(text, scope)
        scope["install"](dask_scheduler)

    return install_dcv_registry
