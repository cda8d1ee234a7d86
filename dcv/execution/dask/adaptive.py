"""Show an adaptive cluster how much work a run has left.

Dask sizes a cluster by the tasks that it knows of, and a run submits only a few batches at a time.
So empty tasks stand for the rest. They ask for a resource that no worker has, and so never run.
"""

import itertools
import math
import uuid
from typing import Any

_SECONDS_PER_TASK = 0.5  # what Dask assumes of a task that has never run
_MOST_TASKS = 2000
_MOST_TASKS_PER_SLOT = 20  # enough to double the cluster, at Dask's default target-duration


class AdaptiveDemand:
    """Keeps empty tasks on the scheduler, in proportion to the work that remains."""

    def __init__(self, client: Any) -> None:
        self._client = client
        group = f"dcv-backlog-{uuid.uuid4().hex}"
        self._keys = ((group, number) for number in itertools.count())
        self._tasks: list[Any] = []

    def show(self, seconds: float, n_fits: int, slots: int) -> None:
        """Match the tasks to ``seconds`` of work, with at most one for each fit."""
        most = min(n_fits, max(_MOST_TASKS, _MOST_TASKS_PER_SLOT * slots))
        wanted = min(math.ceil(seconds / _SECONDS_PER_TASK), most)
        self._keep(wanted)
        if wanted > 1.25 * len(self._tasks):
            keys = list(itertools.islice(self._keys, wanted - len(self._tasks)))
            self._tasks += self._client.map(
                int, range(len(keys)), key=keys, resources={"dcv-backlog": 1}
            )

    def close(self) -> None:
        self._keep(0)

    def _keep(self, count: int) -> None:
        while len(self._tasks) > count:
            self._tasks.pop().release()
