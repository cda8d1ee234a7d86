"""Running jobs on a Dask cluster, with a bounded number of batches in flight."""

import pickle
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any

from dcv.core.errors import ClusterError, warn
from dcv.execution.batching import Backlog
from dcv.execution.dask.cluster import Site
from dcv.execution.dask.tasks import Demand, Tasks
from dcv.execution.messages import Lost, Order, Remarks
from dcv.execution.payload import Parcel
from dcv.execution.retries import Triage
from dcv.execution.settings import Settings
from dcv.fitting.job import Done, Job
from dcv.fitting.workload import Workload

_SECONDS_BEFORE_DEMAND = 2.0
_MOST_RESTARTS = 10


class OnCluster:
    """Touches the cluster only once it has a job for it."""

    def __init__(
        self,
        workload: Workload,
        site: Site,
        settings: Settings,
        timeout: float | None,
        say: Callable[[str | None], None],
    ) -> None:
        self._workload, self._site, self._say = workload, site, say
        self._backlog = Backlog()
        self._triage = Triage(settings, timeout, self.add)
        self._link: tuple[Tasks, Demand] | None = None
        self._threads = 1
        self._started = time.monotonic()
        self._restarts = self._losses = 0  # since the last answer
        self._remarks: set[str] = set()
        self._has_withdrawn = False

    @property
    def slots(self) -> int:
        return self._site.slots()

    @property
    def is_busy(self) -> bool:
        return bool(self._backlog or self._triage.retries or (self._link and self._link[0]))

    @property
    def wants_more(self) -> bool:
        return self._backlog.wants_more(self.slots)

    def add(self, job: Job) -> None:
        self._backlog.add(job)

    def advance(self, patience: float) -> list[Done]:
        tasks, demand = self._link = self._link or self._connect()
        finished = self._watch(tasks, demand) + self._dispatch(tasks)
        finished += self._receive(tasks, tasks.arrivals(0.0 if finished else patience))
        # Before the caller turns to the outcomes, so that no worker idles.
        return finished + self._dispatch(tasks)

    def close(self) -> None:
        abandoned = self._has_withdrawn
        if self._link is not None:
            tasks, demand = self._link
            demand.close()
            abandoned |= bool(tasks.withdraw_all())
        self._site.leave(abandoned)

    @property
    def _window(self) -> int:
        return 2 * self.slots + 1

    def _connect(self) -> tuple[Tasks, Demand]:
        site = self._site
        parcel = Parcel(self._workload, site.surroundings)
        # Fixed for the run, since the number of threads can change a result's last digits.
        self._threads = site.threads_per_fit(self._backlog.n_strides)
        tasks = Tasks(site.client, parcel, site.census)
        return tasks, Demand(site.client, tasks.run)

    def _watch(self, tasks: Tasks, demand: Demand) -> list[Done]:
        census, backlog = self._site.census, self._backlog
        self._site.check()
        if not census.update():
            return []
        self._say(census.notice())
        is_long = time.monotonic() > self._started + _SECONDS_BEFORE_DEMAND
        if self._site.may_grow and (is_long or not census.workers) and self._is_connected:
            unseen = tasks.n_strides - len(tasks)  # Dask takes a batch for one fit
            seconds = backlog.seconds + (0 if census.workers else unseen)
            demand.show(seconds, backlog.n_strides + unseen, census.slots)
        if tasks.is_parcel_stranded:
            self._restart(tasks, "The worker that had the data went away.")
        gone = Lost("Its worker went away.")
        return [done for order in tasks.withdraw_stranded() for done in self._settle(order, gone)]

    @property
    def _is_connected(self) -> bool:
        return bool(self._site.client.status == "running")

    def _dispatch(self, tasks: Tasks) -> list[Done]:
        triage, orders, given_up = self._triage, list[Order](), []
        room = self._window - len(tasks) if self._is_connected else 0
        while len(orders) < room and (triage.retries or self._backlog):
            if triage.retries:
                order = triage.retries.popleft()
            else:
                order = triage.order(self._backlog.next_batch(self.slots, self._threads))
            if triage.is_hopeless(order):
                given_up += triage.give_up(order)
            else:
                orders.append(order)
        try:
            tasks.submit(orders)
        except Exception as error:
            raise ClusterError(f"The Dask scheduler cannot be given tasks: {error}") from error
        return given_up

    def _receive(self, tasks: Tasks, arrivals: list[tuple[Order, Any]]) -> list[Done]:
        finished, interruption = [], None
        for order, sent in arrivals:
            if _needs_new_parcel(sent):
                self._triage.hand_back(order)
                interruption = sent
            else:
                finished += self._settle(order, _opened(sent))
        if interruption is not None:
            self._restart(tasks, interruption)
        for order in tasks.withdraw(self._triage.is_hopeless) if finished else ():
            self._has_withdrawn |= not order.is_isolated
            finished += self._triage.give_up(order)
        return finished

    def _settle(self, order: Order, answer: Any) -> list[Done]:
        if isinstance(answer, str):
            raise ClusterError(answer)
        if isinstance(answer, Remarks):
            self._warn(answer)
            self._triage.hand_back(order)
            return []
        if isinstance(answer, Lost):
            self._count_loss(answer)
        else:
            self._restarts = self._losses = 0
        finished = self._triage.receive(order, answer)
        for done in finished:
            if done.seconds:
                self._backlog.learn(done)
        return finished

    def _warn(self, remarks: Remarks) -> None:
        for warning in remarks.warnings:
            if (difference := warning.partition(" has ")[2]) not in self._remarks:
                self._remarks.add(difference)
                warn(warning, RuntimeWarning)

    def _count_loss(self, lost: Lost) -> None:
        self._losses += 1
        if self._losses > 20 + 5 * self._window:
            raise ClusterError(
                f"{self._losses} tasks in a row were lost, and none finished. {lost.cause} See the "
                "workers' logs; they may have too little memory for the data."
            )

    def _restart(self, tasks: Tasks, cause: object) -> None:
        self._restarts += 1
        if self._restarts > _MOST_RESTARTS:
            raise ClusterError(
                f"The data was sent {self._restarts} times, and no fit finished. The workers may "
                f"have too little memory for it. Last time: {cause}"
            )
        for order in tasks.withdraw_all():
            self._triage.hand_back(order)


def _needs_new_parcel(sent: Any) -> bool:
    """Whether Dask has dropped the run's tasks, or given up on the task that delivers the data."""
    if isinstance(sent, bytes):
        return False
    from distributed import KilledWorker

    if isinstance(sent, KilledWorker):
        return "dcv-fit" not in str(sent.task)
    return isinstance(sent, CancelledError)


def _opened(sent: Any) -> Any:
    if isinstance(sent, bytes):
        try:
            return pickle.loads(sent)
        except Exception as error:
            return Lost(f"Its result could not be unpickled: {error!r}.")
    from distributed import KilledWorker

    if isinstance(sent, KilledWorker):
        return Lost(f"Worker {sent.last_worker.address} died while it had the task.")
    if isinstance(sent, OSError):
        return Lost(f"Its result could not be fetched: {sent}.")
    remedy = " Install dcv on the workers." if isinstance(sent, ImportError) else ""
    raise ClusterError(f"A task failed on the cluster: {sent!r}.{remedy}") from sent
