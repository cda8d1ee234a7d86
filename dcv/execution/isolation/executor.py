"""Run jobs one at a time in a child of the caller's process, in the order given."""

from collections.abc import Iterable
from functools import cached_property

from dcv.core.errors import ClusterError
from dcv.execution.environment import CallerContext
from dcv.execution.executor import InProcessExecutor
from dcv.execution.isolation.pool import SupervisorPool
from dcv.execution.payload import ReceivedPayload, RunPayloads, segment_joiner
from dcv.execution.retries import RetryPolicy
from dcv.execution.settings import Settings
from dcv.execution.shared_memory import HAS_NAMELESS_FILES
from dcv.fitting.job import JobResult
from dcv.fitting.workload import Workload


class IsolatedExecutor(InProcessExecutor):
    """The ``Executor`` for fits in the caller that need a timeout, or may crash."""

    def __init__(self, workload: Workload, settings: Settings, timeout: float | None) -> None:
        super().__init__(workload)
        self._policy = RetryPolicy(settings, timeout, self._jobs.appendleft)
        self._received: list[ReceivedPayload] = []
        self._pool: SupervisorPool | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._jobs or self._policy.retries)

    def advance(self, patience: float) -> Iterable[JobResult]:
        policy = self._policy
        request = policy.retries.popleft() if policy.retries else policy.request(self._next_batch())
        if policy.is_given_up(request):
            return policy.give_up(request)
        for payload in self._payloads.up_to_date()[len(self._received) :]:
            joined = segment_joiner(payload.header, payload.size)(payload.segments())
            self._received.append((payload.header, joined.content, None))
        self._pool = self._pool or SupervisorPool(self._received)
        answer = self._pool.run(request)
        if isinstance(answer, str):
            raise ClusterError(f"A new Python process {answer}")
        return policy.receive(request, answer)

    def close(self) -> None:
        super().close()
        if self._pool is not None:
            self._pool.close()
            self._payloads.close()

    @cached_property
    def _payloads(self) -> RunPayloads:
        # A file with a name would outlive a driver that is killed.
        directory = "" if HAS_NAMELESS_FILES else None
        return RunPayloads(self._state.workload, CallerContext.here(), directory)
