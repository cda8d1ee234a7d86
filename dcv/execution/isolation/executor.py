"""Running jobs one at a time in a child of the caller's process, in the order given."""

from dcv.core.errors import ClusterError
from dcv.execution.environment import Surroundings
from dcv.execution.executor import InProcess
from dcv.execution.isolation.pool import Isolation
from dcv.execution.payload import Parcel, joiner
from dcv.execution.retries import Triage
from dcv.execution.settings import Settings
from dcv.fitting.job import Done
from dcv.fitting.workload import Workload


class InChild(InProcess):
    def __init__(self, workload: Workload, settings: Settings, timeout: float | None) -> None:
        super().__init__(workload)
        self._triage = Triage(settings, timeout, self._jobs.appendleft)
        self._isolation: Isolation | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._jobs or self._triage.retries)

    def advance(self, patience: float) -> list[Done]:
        triage = self._triage
        order = triage.retries.popleft() if triage.retries else triage.order(self._next_batch())
        if triage.is_hopeless(order):
            return triage.give_up(order)
        self._isolation = self._isolation or _isolation_of(self._workspace.workload)
        answer = self._isolation.run(order)
        if isinstance(answer, str):
            raise ClusterError(f"A new Python process {answer}")
        return triage.receive(order, answer)

    def close(self) -> None:
        super().close()
        if self._isolation is not None:
            self._isolation.close()


def _isolation_of(workload: Workload) -> Isolation:
    parcel = Parcel(workload, Surroundings.here())
    return Isolation(parcel.label, joiner(parcel.label, parcel.size)(parcel.chunks()).content)
